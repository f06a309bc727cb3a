"""The pictures of a matrix: its rows in three dimensions, their strongest circle, their spectrum.

In each function, row `order[k]` of the matrix stands for k.
"""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from numberform import draw
from numberform.fits.matrices import reduce_columns, spectrum
from numberform.fits.periods import Period
from numberform.fits.surveys import Survey, survey
from numberform.fits.views import circle_points, compute_leading_points, helix_points

DRAWN_EXACTLY = 1000  # rows; a larger matrix is drawn from a random projection of its columns
Labels = Sequence[object] | None


def _reduce_for_drawing(matrix: np.ndarray) -> np.ndarray:
    return reduce_columns(matrix) if len(matrix) > DRAWN_EXACTLY else matrix


def build_helix_panel(
    matrix: np.ndarray, order: Any = None, labels: Labels = None, name: str = "Leading components"
) -> draw.Panel:
    if len(matrix) < 4:
        return draw.message("Too few rows to look for a helix")
    points = helix_points(_reduce_for_drawing(matrix), order=order)
    return draw.helix(points, order, labels, f"{name}, joined in order")


def build_circle_panel(
    matrix: np.ndarray, found: Sequence[Period], order: Any = None, labels: Labels = None
) -> draw.Panel:
    """The strongest circle. Turned to face one that is not there, a smooth curve would close up."""
    if len(matrix) < 3:
        return draw.message("Too few rows to look for a circle")
    best = next((period for period in found if period.frequency < len(matrix) / 2), None)
    if best is None:
        leading = compute_leading_points(_reduce_for_drawing(matrix))
        points = np.pad(leading, [(0, 0), (0, 1)])[:, :2]
        return draw.circle(points, None, order, labels, "The first two principal components")
    points = circle_points(_reduce_for_drawing(matrix), best.frequency, order)
    title = f"Period {best.period:.3g} (frequency {best.frequency:.4g}), "
    title += f"with {best.share:.0%} of the variance"
    return draw.circle(points, best.frequency, order, labels, title)


def build_spectrum_panel(
    matrix: np.ndarray, found: Sequence[Period], order: Any = None
) -> draw.Panel:
    shares = spectrum(matrix, order)[1:]
    peaks = [(period.frequency, period.share) for period in found]
    return draw.bars(
        range(1, len(shares) + 1),
        {"": shares},
        title="Spectrum",
        xlabel=f"frequency, in turns over the {len(matrix):,} rows",
        ylabel="share of variance",
        highlights={"stands out": peaks} if peaks else {},
    )


def build_matrix_panels(
    matrix: np.ndarray, result: Survey, order: Any = None, labels: Labels = None
) -> list[draw.Panel]:
    """All three panels, which show the same periods as the survey's reading."""
    found = result.periodic + result.asked_only
    return [
        build_helix_panel(matrix, order, labels),
        build_circle_panel(matrix, found, order, labels),
        build_spectrum_panel(matrix, found, order),
    ]


class MatrixFit(draw.Drawable):
    """For a dataclass with `repr=False`, a `matrix`, and an `order` unless that is in order."""

    def __repr__(self: Any) -> str:
        values = {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.repr}
        texts = (f"{n}={v:.3g}" if isinstance(v, float) else f"{n}={v}" for n, v in values.items())
        return f"{type(self).__name__}({', '.join(texts)})"

    def get_scores(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if np.ndim(value) == 0}

    def _run_survey(self: Any) -> Survey:
        order, periods = getattr(self, "order", None), getattr(self, "periods", ())
        return survey(self.matrix, order, periods=periods)

    def get_figure_title(self) -> str:
        return self._run_survey().reading

    def panels(self: Any) -> list[draw.Panel]:
        return build_matrix_panels(self.matrix, self._run_survey(), getattr(self, "order", None))
