"""The checks and the linear algebra that every fit of an embedding starts from."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse.linalg import eigsh

MAX_ROWS, MAX_CELLS = 10_000, 50_000_000
RANK_TOLERANCE = 1e-9
NARROW_CELLS, NARROW_COLUMNS = 512_000, (128, 1024)
WHOLE_SPECTRUM_UP_TO = 1000  # past this many rows and columns, only the leading ones are found


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise ValueError(
            f"a {rows:,} x {columns:,} matrix is past the limit of {MAX_ROWS:,} rows and "
            f"{MAX_CELLS:,} cells: choose the rows that stand for numbers"
        )


def as_matrix(array: Any, order: ArrayLike | None = None) -> np.ndarray:
    """An array or tensor [tokens, columns] as float64, with row `order[k]` moved to index k."""
    if hasattr(array, "detach"):
        array = array.detach().cpu().double()
    array = np.asarray(array)
    if array.ndim != 2 or not array.size:
        raise ValueError(f"expected a matrix of tokens by columns, not the shape {array.shape}")
    if array.dtype.kind not in "fiub" and "float" not in array.dtype.name:
        raise ValueError(f"expected real numbers, not {array.dtype}")
    check_size(*array.shape)
    matrix = array.astype(float)
    bad = np.argwhere(~np.isfinite(matrix))
    if len(bad):
        row, column = bad[0]
        what = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        raise ValueError(f"the matrix holds {what} at row {row} of those given, column {column}")
    size = abs(matrix).max()
    if size >= 1e100 or 0 < size < 1e-100:
        raise ValueError(
            f"the matrix's largest value, {size:g}, is too extreme to square: rescale it"
        )
    if len(matrix) > 1 and (matrix == matrix[0]).all():
        raise ValueError(
            "the matrix is constant: every row is the same, so there is nothing to fit"
        )
    return matrix[validate_order(order, len(matrix))]


def validate_order(order: ArrayLike | None, rows: int) -> np.ndarray:
    order = np.arange(rows) if order is None else np.asarray(order)
    if order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), np.arange(rows)):
        raise ValueError(f"an order must name each of the rows 0 to {rows - 1} once")
    return order


def validate_periods(periods: ArrayLike) -> list[float]:
    chosen = np.ravel(periods).tolist()
    if not all(1 < period < np.inf for period in chosen):
        raise ValueError(f"every period must be a finite number above 1, not {chosen}")
    return chosen


def compute_column_space(matrix: np.ndarray) -> np.ndarray:
    """Orthonormal columns, strongest first, without the directions that hold only rounding."""
    vectors, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    return vectors[:, sizes > RANK_TOLERANCE * sizes[0]]


def reduce_columns(matrix: np.ndarray) -> np.ndarray:
    """The matrix, or a fixed random projection of a large one, which keeps its rows' distances."""
    rows, columns = matrix.shape
    kept = int(np.clip(NARROW_CELLS // rows, *NARROW_COLUMNS))
    if columns <= kept:
        return matrix
    return matrix @ np.random.default_rng(0).standard_normal((columns, kept)) / np.sqrt(kept)


def _compute_gram(centred: np.ndarray) -> np.ndarray:
    return centred @ centred.T if len(centred) <= centred.shape[1] else centred.T @ centred


def _is_large(matrix: np.ndarray, count: int) -> bool:
    return min(matrix.shape) > max(WHOLE_SPECTRUM_UP_TO, 10 * count)


def _compute_leading_eigenpairs(centred: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues and eigenvectors of the smaller Gram matrix, strongest first."""
    start = np.random.default_rng(0).standard_normal(min(centred.shape))
    variances, vectors = eigsh(_compute_gram(centred), count, v0=start, tol=1e-6)
    return variances[::-1], vectors[:, ::-1]


def compute_leading_variances(centred: np.ndarray, count: int) -> np.ndarray:
    """The sum of squares along each of the first `count` principal components."""
    if _is_large(centred, count):
        return _compute_leading_eigenpairs(centred, count)[0]
    return np.linalg.eigvalsh(_compute_gram(centred))[::-1][:count]


def compute_components(matrix: np.ndarray, count: int) -> np.ndarray:
    """Each token's score on up to `count` leading principal components, scaled to unit length."""
    centred = matrix - matrix.mean(0)
    if _is_large(centred, count):
        vectors = _compute_leading_eigenpairs(centred, count)[1]
        tall = len(centred) > centred.shape[1]
        return compute_column_space(centred @ (vectors if tall else centred.T @ vectors))
    if len(centred) > centred.shape[1]:
        return compute_column_space(centred)[:, :count]
    variances, vectors = np.linalg.eigh(centred @ centred.T)
    return vectors[:, variances > RANK_TOLERANCE * variances[-1]][:, ::-1][:, :count]


def build_waves(rows: int, frequencies: ArrayLike, order: ArrayLike | None = None) -> np.ndarray:
    """[frequencies, rows, 2]: the cos and sin that make so many turns over the rows, in `order`."""
    indices = np.arange(rows) if order is None else np.argsort(validate_order(order, rows))
    angles = 2 * np.pi * np.outer(np.asarray(frequencies), indices) / rows
    return np.stack([np.cos(angles), np.sin(angles)], 2)


def build_planes(rows: int, frequencies: ArrayLike, order: ArrayLike | None = None) -> np.ndarray:
    """[rows, 2 × frequencies]: those waves side by side."""
    return np.hstack([*build_waves(rows, frequencies, order)])


def build_slow_cosines(rows: int, count: int = 3) -> np.ndarray:
    """[rows, count]: a random walk's leading principal components, at unit length."""
    angles = np.pi * np.outer(np.arange(rows) + 0.5, np.arange(1, min(count, rows - 1) + 1)) / rows
    return np.cos(angles) * np.sqrt(2 / rows)


def compute_fourier_variances(matrix: np.ndarray) -> np.ndarray:
    """[frequency, column]: the variance at each frequency 0 to rows // 2, of which 0 has none."""
    variances = np.square(abs(np.fft.rfft(matrix - matrix.mean(0), axis=0))) / len(matrix) ** 2
    variances[0] = 0
    variances[: (len(matrix) + 1) // 2] *= 2  # every frequency but rows / 2 has a cos and a sin
    return variances


def spectrum(array: Any, order: ArrayLike | None = None) -> np.ndarray:
    """The share of variance at each frequency 0 to tokens // 2. Frequency 0 has none."""
    variances = compute_fourier_variances(as_matrix(array, order)).sum(1)
    return variances / variances.sum()
