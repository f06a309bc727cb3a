"""Points for the picture of a helix or a circle, which draw none where there is none.

Any wide matrix has some directions in which its rows lie on a perfect helix. So these views stay
within a few leading principal components, which the rows' order does not choose, and only turn
that space: they stretch no direction. Rows keep the input's order; circles have an RMS radius of 1.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numberform.fits.matrices import as_matrix, build_waves, compute_components, validate_order

ROWS_PER_COMPONENT, MOST_COMPONENTS = 6, 32


def compute_leading_points(array: Any, count: int = 2) -> np.ndarray:
    """[rows, up to count]: the first principal components, in the matrix's own units."""
    matrix = as_matrix(array)
    leading = compute_components(matrix, count)
    return leading * np.linalg.norm(leading.T @ (matrix - matrix.mean(0)), axis=1)


def _prepare_view(matrix: np.ndarray, frequency: float, order: Any) -> tuple[np.ndarray, ...]:
    """The components that a view may turn, and a helix's centred cos, sin and line [rows, 3]."""
    rows = len(matrix)
    scores = compute_leading_points(
        matrix, max(3, min(rows // ROWS_PER_COMPONENT, MOST_COMPONENTS))
    )
    helix = np.column_stack([build_waves(rows, [frequency])[0], np.linspace(0, 1, rows)])
    return scores, (helix - helix.mean(0))[np.argsort(validate_order(order, rows))]


def _rotate_to_shape(scores: np.ndarray, shape: np.ndarray, axes: int) -> np.ndarray:
    """The rows on the perpendicular axes that best face the first columns of `shape`."""
    towards = np.linalg.pinv(shape, 1e-9)[:axes] @ scores
    left, _, right = np.linalg.svd(towards, full_matrices=False)
    points = scores @ (left @ right).T
    radius = np.square(points[:, :2]).sum(1).mean()
    return points / np.sqrt(max(radius, np.square(points).sum(1).mean() / 100))  # a line has none


def circle_points(array: Any, frequency: float, order: ArrayLike | None = None) -> np.ndarray:
    """[rows, 2]: the view in which to look for a circle of `frequency` turns over the rows.

    A line has a part at every frequency. Fitting one beside the circle shows a helix from its end,
    but tilts a plain circle towards any others. So this is the rounder of those two views. A
    search for the roundest of all would make a perfect circle of a polynomial.
    """
    scores, helix = _prepare_view(as_matrix(array), frequency, order)
    circle = helix[:, :2]
    views = (_rotate_to_shape(scores, shape, 2) for shape in (circle, helix))
    return min(views, key=lambda points: np.square(points - circle).sum())


def helix_points(
    array: Any, period: float | None = None, order: ArrayLike | None = None
) -> np.ndarray:
    """[rows, 3]: the view in which to look for a helix, whose axis would be the last column.

    The default period is one turn. Up to 23 rows, these are the first three principal components.
    """
    matrix = as_matrix(array)
    frequency = len(matrix) / period if period else 1
    scores, helix = _prepare_view(matrix, frequency, order)
    return _rotate_to_shape(scores, helix, 3)
