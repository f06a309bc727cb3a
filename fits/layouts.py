"""Whether a matrix was read along the wrong axis, in the wrong order, or with extra rows."""

from dataclasses import dataclass, replace

import numpy as np

from numberform.fits.groups import is_prime, log_order
from numberform.fits.matrices import MAX_ROWS
from numberform.fits.peaks import get_nuisance_basis
from numberform.fits.periods import FEWEST_ROWS, Period, find_periods
from numberform.fits.surveys import count_units
from numberform.fits.units import fit_units

MOST_DROPPED, MOST_COLUMNS = 8, 256
SEARCHES = 5  # layouts tried, and more: a hint should be rare where there is nothing to find
SHARPER, STRAY = 1.05, 3


@dataclass(frozen=True)
class Layout:
    """The rows `start` to `stop`, out of `rows`, perhaps of the other axis or in log order."""

    rows: int
    start: int
    stop: int
    log: bool = False
    transpose: bool = False
    periodic: tuple[Period, ...] = ()
    strength: float = 0  # the share of the variance, or else of the units, that is periodic

    def select_rows(self, matrix: np.ndarray) -> np.ndarray:
        part = matrix[self.start : self.stop]
        return part[log_order(len(part) + 1)] if self.log else part

    def measure_strength(self, matrix: np.ndarray) -> Layout:
        part = self.select_rows(matrix)
        if (part == part[0]).all():
            return self
        found, units = find_periods(part, searches=SEARCHES), count_units(part)
        shares = sum(p.share for p in found), units.stand_out * units.periodic / units.alive
        return replace(self, periodic=tuple(found), strength=max(shares))

    def is_stronger_than(self, other: Layout) -> bool:
        return self.strength > 2 * other.strength + 0.1


def _compute_sharpness(part: np.ndarray) -> float:
    """Highest when the rows make a whole number of turns."""
    return 0 if (part == part[0]).all() else fit_units(part).median_share


def _is_dropped_row_outlier(matrix: np.ndarray, layout: Layout) -> bool:
    """Whether the first dropped row breaks the pattern, as "=" does and a further number not."""
    rows, kept = layout.rows, layout.stop
    span = get_nuisance_basis(rows, [p.frequency * rows / kept for p in layout.periodic], line=True)
    errors = np.square(matrix - span @ np.linalg.lstsq(span[:kept], matrix[:kept])[0]).sum(1)
    return not layout.periodic or errors[kept] > STRAY * np.median(errors[:kept])


def _find_best_layout(matrix: np.ndarray) -> Layout:
    """The best way to read this axis."""
    rows, varied = len(matrix), np.argsort(-matrix.var(0), kind="stable")
    matrix = matrix[:, varied[:MOST_COLUMNS]]
    stops = range(rows, max(rows - MOST_DROPPED, FEWEST_ROWS) - 1, -1)
    if not stops or rows > MAX_ROWS:
        return Layout(rows, 0, rows)
    best = Layout(rows, 0, rows).measure_strength(matrix)
    sharpness = {stop: _compute_sharpness(matrix[:stop]) for stop in stops}
    stop = max(stops, key=sharpness.__getitem__)
    if sharpness[stop] > SHARPER * sharpness[rows]:
        shorter = Layout(rows, 0, stop).measure_strength(matrix)
        is_strong = shorter.strength > max(best.strength - 0.1, 0.4)
        best = shorter if is_strong and _is_dropped_row_outlier(matrix, shorter) else best
    spans = [(start, stop) for stop in stops for start in (0, 1) if is_prime(stop - start + 1)]
    if logs := [Layout(rows, start, stop, log=True) for start, stop in spans]:
        sharpest = max(logs, key=lambda layout: _compute_sharpness(layout.select_rows(matrix)))
        log = sharpest.measure_strength(matrix)
        best = log if log.is_stronger_than(best) else best
    return best


def find_clearer_layout(matrix: np.ndarray) -> Layout | None:
    """Another way to read the matrix, if one shows far clearer structure."""
    best = _find_best_layout(matrix)
    if best.strength < 0.45:  # or no share could outdo it
        other = _find_best_layout(matrix.T)
        if other.is_stronger_than(best):
            return replace(other, transpose=True)
    return best if best.log or best.stop < best.rows else None
