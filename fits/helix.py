"""Least-squares helices, beside principal components and random orderings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import permutations
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from numberform.fits.matrices import (
    as_matrix,
    compute_column_space,
    compute_leading_variances,
    validate_order,
    validate_periods,
)
from numberform.fits.panels import MatrixFit
from numberform.fits.periods import Period, weigh_periods

ALL_ORDERINGS_UP_TO, SHUFFLES = 8, 2000
BASIS_NAMES = ("centred", "uncentred")
TIE_TOLERANCE = 1e-9
MAX_CHUNK_CELLS = 2**22


def helix_basis(
    rows: int, periods: Sequence[float] | None = None, basis: str = "centred"
) -> np.ndarray:
    """[rows, columns]: cos and sin of each period, then t = 2πk/rows, then 1 if "centred"."""
    if basis not in BASIS_NAMES:
        raise ValueError(f"basis must be centred or uncentred (with no constant), not {basis!r}")
    fitted_periods = [rows] if periods is None else validate_periods(periods)
    k = 2 * np.pi * np.arange(rows)
    waves = [wave(k / period) for period in fitted_periods for wave in (np.cos, np.sin)]
    constant = [np.ones(rows)] if basis == "centred" else []
    return np.stack([*waves, k / rows, *constant], 1)


def is_vacuous(design: np.ndarray) -> bool:
    """A basis with as many independent columns as rows fits every order perfectly."""
    return compute_column_space(design).shape[1] >= len(design)


@dataclass(frozen=True, repr=False)
class HelixFit(MatrixFit):
    """Every score of a vacuous fit is NaN. Arrays have the input's rows, in the input's order."""

    rank: int
    vacuous: bool
    fitted: np.ndarray = field(repr=False)
    coefficients: np.ndarray = field(repr=False)  # [basis column, column]
    design: np.ndarray = field(repr=False)
    # The rows in the basis's units. In a wide matrix, even noise looks like a helix in these.
    coordinates: np.ndarray = field(repr=False)
    matrix: np.ndarray = field(repr=False)
    order: np.ndarray = field(repr=False)
    periods: np.ndarray = field(repr=False)
    r2: float = math.nan
    rmse: float = math.nan
    pca_r2: float = math.nan  # with as many components as the basis has, its constant aside
    null_mean: float = math.nan
    null_low: float = math.nan  # to null_high: the middle 95% of random orderings
    null_high: float = math.nan
    p_value: float = math.nan
    least_p: float = math.nan  # the p-value of a perfect fit, which ties hold above zero
    beats: float = math.nan  # the share of orderings with a lower R², ties counting half

    def weigh(self) -> list[Period]:
        """The evidence for each period. `p_value` alone is small for any smooth curve."""
        return weigh_periods(self.matrix, self.periods.tolist(), self.order)


@cache
def _list_orderings(rows: int) -> np.ndarray:
    return np.array(list(permutations(range(rows))))


def _compute_explained_squares(
    span: np.ndarray, matrix: np.ndarray, orderings: np.ndarray
) -> np.ndarray:
    """The sum of squares that `span` takes from `matrix`, under each ordering of its rows."""
    chunk_count = math.ceil(orderings.size * span.shape[1] / MAX_CHUNK_CELLS)
    sums = []
    for part in np.array_split(orderings, min(chunk_count, len(orderings))):
        projections = span.T[:, part].reshape(-1, len(span)) @ matrix
        sums.append(np.square(projections).sum(1).reshape(-1, len(part)).sum(0))
    return np.concatenate(sums)


def fit_helix(
    array: Any,
    periods: Sequence[float] | None = None,
    *,
    basis: str = "centred",
    order: ArrayLike | None = None,
    shuffles: int = SHUFFLES,
    seed: int = 0,
) -> HelixFit:
    """Fit `helix_basis` to an array [tokens, columns], whose row `order[k]` stands for k.

    The null is every ordering up to 8 rows, else `shuffles` random ones; 0 leaves it out.
    No periods at all fits the line alone.
    """
    matrix = as_matrix(array)
    rows, centred = len(matrix), matrix - matrix.mean(0)
    order = validate_order(order, rows)
    design = helix_basis(rows, periods, basis)[np.argsort(order)]
    span, coefficients = compute_column_space(design), np.linalg.pinv(design, 1e-9) @ matrix
    fitted, rank = design @ coefficients, span.shape[1]
    shape, coordinates = slice(-1 if basis == "centred" else None), design.copy()
    coordinates[:, shape] += (matrix - fitted) @ np.linalg.pinv(coefficients[shape], 1e-9)
    fitted_periods = np.ravel(rows if periods is None else periods)
    arrays = fitted, coefficients, design, coordinates, matrix, order, fitted_periods
    if rank >= rows:
        return HelixFit(rank, True, *arrays)
    error, total = np.square(matrix - fitted).sum(), np.square(centred).sum()
    scores: dict[str, Any] = {
        "r2": 1 - error / total,
        "rmse": np.sqrt(error / matrix.size),
        "pca_r2": compute_leading_variances(centred, rank - (basis == "centred")).sum() / total,
    }
    if shuffles:
        target = centred if basis == "centred" else matrix
        if rows < target.shape[1]:
            target = np.linalg.qr(target.T).R.T  # the same sums from fewer columns
        exact = rows <= ALL_ORDERINGS_UP_TO
        shuffled = np.random.default_rng(seed).permuted(np.tile(range(rows), (shuffles, 1)), axis=1)
        explained = _compute_explained_squares(
            span, target, _list_orderings(rows) if exact else shuffled
        )
        null = 1 - (np.square(target).sum() - explained) / total
        lower, tied = null < scores["r2"] - TIE_TOLERANCE, abs(null - scores["r2"]) <= TIE_TOLERANCE
        observed_count = 0 if exact else 1  # a sample of orderings must count the observed one too
        scores["p_value"] = ((~lower).sum() + observed_count) / (len(null) + observed_count)
        scores["least_p"] = (tied.sum() + observed_count) / (len(null) + observed_count)
        scores["beats"], scores["null_mean"] = lower.mean() + tied.mean() / 2, null.mean()
        scores["null_low"], scores["null_high"] = np.quantile(null, [0.025, 0.975])
    return HelixFit(rank, False, *arrays, **scores)


def partial_r2(array: Any, part: Literal["circle", "line"]) -> tuple[float, float]:
    """The share of what the rest of the centred basis leaves that `part` explains, and chance's."""
    matrix = as_matrix(array)
    matrix -= matrix.mean(0)
    if part not in ("circle", "line"):
        raise ValueError(f"part must be circle or line, not {part!r}")
    design = helix_basis(len(matrix))
    if is_vacuous(design):
        return math.nan, math.nan
    rest = design[:, {"circle": [2, 3], "line": [0, 1, 3]}[part]]
    whole, without = (
        np.square(matrix - span @ (span.T @ matrix)).sum()
        for span in map(compute_column_space, (design, rest))
    )
    gained = 1 - whole / without if without > TIE_TOLERANCE * np.square(matrix).sum() else 0
    return float(gained), (design.shape[1] - rest.shape[1]) / (len(matrix) - rest.shape[1])


def has_same_fit(rows: int, order: ArrayLike) -> bool:
    """Whether the centred basis fits every matrix as well in `order` as in the natural order."""
    span = compute_column_space(helix_basis(rows))
    moved = span[validate_order(order, rows)]
    return bool(np.allclose(span @ span.T, moved @ moved.T))
