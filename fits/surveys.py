"""What the rows of a matrix hold: their periods and their shape, with a one-sentence reading."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from numberform.fits.matrices import as_matrix, build_slow_cosines, reduce_columns, spectrum
from numberform.fits.peaks import FLATTEST, bound_share, get_nuisance_basis, orthogonalise_waves
from numberform.fits.periods import (
    FEWEST_ROWS,
    LEVEL,
    NEAR,
    RULED_OUT_SHARE,
    Period,
    find_periods,
    weigh_periods,
)
from numberform.fits.rings import compute_ring_p_value, is_open_curve
from numberform.fits.units import fit_units
from numberform.text import format_list

MOST_NAMED = 6
TREND_LEVEL = UNIT_LEVEL = 0.01
FEWEST_UNITS, FEWEST_FREQUENCIES = 8, 3
TREND_SHUFFLES = 499
# A helix's line has this share of the variance, and this multiple of the residual's mean power.
MIN_AXIS_SHARE, MIN_AXIS_RATIO = 0.05, 4


@dataclass(frozen=True)
class Units:
    """Each column taken alone. A flat spectrum can hide a frequency in every one of them."""

    alive: int
    periodic: int  # those with most of their variance at one frequency of two turns or more
    frequencies: int  # how many different ones the periodic units have
    median_share: float  # of a unit's variance, at its own best frequency

    @property
    def stand_out(self) -> bool:
        enough = self.periodic >= max(self.alive / 2, FEWEST_UNITS)
        return enough and self.frequencies >= FEWEST_FREQUENCIES


def count_units(matrix: np.ndarray) -> Units:
    if len(matrix) < 2:
        raise ValueError("expected a matrix of two or more rows")
    fit, choices = fit_units(matrix), max((len(matrix) - 1) / 2, 1.5)
    by_chance = 1 - (UNIT_LEVEL / choices) ** (1 / (choices - 1))  # Fisher's test for white noise
    periodic = fit.alive & (fit.frequency >= 2) & (fit.share > max(by_chance, 0.5))
    kinds = len(set(fit.frequency[periodic]))
    return Units(int(fit.alive.sum()), int(periodic.sum()), kinds, fit.median_share)


def is_whole(number: float) -> bool:
    return abs(number - round(number)) < 1e-6


def name_periods(found: Sequence[Period]) -> str:
    """The strongest, as "periods 5 and 10"; or as frequencies, where only those are whole."""
    named = [p for p in found[:MOST_NAMED] if p.share >= found[0].share / 5]
    cyclic = sum(is_whole(p.frequency) - is_whole(p.period) for p in named) > len(named) / 2
    one, many = ("frequency", "frequencies") if cyclic else ("period", "periods")
    values = [f"{round(p.frequency if cyclic else p.period, 2):g}" for p in named]
    text = f"{many if len(named) > 1 else one} {format_list(values)}"
    weaker = len(found) - len(named)
    return f"{text} (and {weaker} weaker)" if weaker else text


@dataclass(frozen=True)
class Shape:
    """A "line" is any ordered, open curve. "undecided" means that the tests lack the power."""

    kind: Literal["helix", "ring", "line", "none", "undecided"]
    description: str  # a noun phrase
    period: float | None = None  # in rows
    p_value: float = 1  # of the period if there is one, else of the rows' order


def _compute_trend_p_value(matrix: np.ndarray) -> float:
    """A permutation test of the variance that the three slowest cosines explain."""
    cosines, rng = build_slow_cosines(len(matrix)), np.random.default_rng(0)
    bases = [cosines, *(rng.permutation(cosines) for _ in range(TREND_SHUFFLES))]
    explained = np.square(np.hstack(bases).T @ matrix).reshape(len(bases), -1).sum(1)
    return float(np.mean(explained >= explained[0] * (1 - 1e-9)))


def _classify_period(matrix: np.ndarray, period: Period, known: Sequence[float]) -> Shape:
    """A ring or a helix if the period spans a plane. `known` has every frequency that was found."""
    constant = get_nuisance_basis(len(matrix), [], line=False)
    peak = orthogonalise_waves(constant, [period.frequency])[0] @ matrix
    minor, major = np.linalg.eigvalsh(peak @ peak.T)
    spans = (get_nuisance_basis(len(matrix), known, line) for line in (False, True))
    without_line, with_line = (1 - np.square(span.T @ matrix).sum() for span in spans)
    residual_mean = with_line / max(len(matrix) - 2 * len(known) - 2, 1)
    has_axis = without_line - with_line > max(MIN_AXIS_SHARE, MIN_AXIS_RATIO * residual_mean)
    suffix, evidence = f"of period {period.period:.3g}", (period.period, period.p_value)
    if period.repeats and major > FLATTEST * minor:
        return Shape("none", f"an oscillation {suffix} along one axis", *evidence)
    others = [frequency for frequency in known if frequency != period.frequency]
    if has_axis and (period.repeats or compute_ring_p_value(matrix, 1, others) >= LEVEL):
        return Shape("helix", f"a helix {suffix}", *evidence)
    return Shape("ring", f"a closed ring {suffix}", *evidence)


def _classify_rows(matrix: np.ndarray, found: Sequence[Period], trend_p_value: float) -> Shape:
    """`matrix` is centred and has unit length."""
    if len(matrix) < FEWEST_ROWS:
        return Shape("undecided", "too few rows to test for a shape")
    if found:
        shapes = [_classify_period(matrix, p, [p.frequency for p in found]) for p in found]
        return min(shapes, key=lambda shape: shape.kind == "none")  # the strongest circle, if any
    if trend_p_value < TREND_LEVEL:
        if is_open_curve(matrix):
            return Shape("line", "an ordered, open curve", p_value=trend_p_value)
        description = "an ordered curve that may close into a ring, or go out and back"
        return Shape("undecided", description, p_value=trend_p_value)
    if bound_share(matrix, int(spectrum(matrix).argmax()), []) >= RULED_OUT_SHARE:
        return Shape("undecided", "too little data to rule out a circle", p_value=trend_p_value)
    return Shape("none", "no detectable shape", p_value=trend_p_value)


@dataclass(frozen=True)
class Survey:
    rows: int
    periodic: list[Period]  # strongest first
    trend: bool  # neighbouring rows are alike, but no single turn stands out
    units: Units
    shape: Shape
    asked: list[Period]  # the evidence for each period that was chosen beforehand

    @property
    def share(self) -> float:
        return min(sum(period.share for period in self.periodic), 1)

    @property
    def asked_only(self) -> list[Period]:
        """The chosen periods that stand out only because they need no allowance for the search."""
        found = [period.frequency for period in self.periodic]
        significant = (period for period in self.asked if period.p_value < LEVEL)
        return [p for p in significant if all(abs(p.frequency - f) > NEAR for f in found)]

    @property
    def reading(self) -> str:
        if self.rows < FEWEST_ROWS:
            return f"With fewer than {FEWEST_ROWS} rows, nothing can be told from chance."
        clauses = self._describe_periods() if self.periodic else []
        if self.asked_only:
            clauses.append(describe_asked_periods(self.asked_only))
        return "; ".join(clauses).capitalize() + "." if clauses else self._describe_no_period()

    def to_json(self) -> dict[str, Any]:
        return {
            "reading": self.reading,
            "shape": self.shape.kind,
            "periodic": [asdict(period) for period in self.periodic],
            "asked": [asdict(period) for period in self.asked],
            "trend": self.trend,
            "units": asdict(self.units) | {"stand_out": self.units.stand_out},
        }

    def _describe_periods(self) -> list[str]:
        share = f"{self.share:.0%}" if self.share >= 0.02 else f"{self.share:.1%}"
        verb = "stands" if len(self.periodic) == 1 else "stand"
        text = f"{name_periods(self.periodic)} {verb} out, with {share} of the variance"
        if self.shape.period == self.rows:
            shape = "a closed ring" if self.shape.kind == "ring" else "one turn of a helix"
            return [f"the rows form {shape}: {text}"]
        trend = "there is also a smooth trend, in which a single turn is undecided"
        return [text, trend] if self.trend else [text]

    def _describe_no_period(self) -> str:
        units, kind = self.units, self.shape.kind
        if units.stand_out:
            return (
                f"No period stands out overall, but {units.periodic:,} of {units.alive:,} "
                f"units are periodic, at {units.frequencies:,} different frequencies."
            )
        if kind == "line":
            return "The rows form an ordered, open curve, in which no period stands out."
        if self.trend:
            return (
                "The rows form an ordered curve whose ends are fairly close, but a ring is "
                "undecided: the curve may go out and back, or close by chance."
            )
        if kind == "undecided":
            return "Undecided: no period stands out, but the test lacks the power to rule one out."
        return "Nothing periodic stands out, and there is no smooth trend."


def describe_asked_periods(periods: Sequence[Period]) -> str:
    values = format_list([f"{round(period.period, 2):g}" for period in periods])
    subject = f"period {values} stands" if len(periods) == 1 else f"periods {values} stand"
    return f"{subject} out as chosen beforehand, but not in a search of all periods"


def survey(
    array: Any, order: ArrayLike | None = None, *, periods: Sequence[float] = (), searches: int = 1
) -> Survey:
    """Look for periods, a shape and periodic units, and weigh the `periods` chosen beforehand.

    `searches` is as for `find_periods`.
    """
    matrix = as_matrix(array, order)
    found = find_periods(matrix, searches=searches, level=LEVEL)
    asked = weigh_periods(matrix, periods, searches=searches) if len(periods) else []
    centred = reduce_columns(matrix - matrix.mean(0))
    centred /= np.linalg.norm(centred) or 1
    trend_p_value = _compute_trend_p_value(centred) if len(matrix) >= FEWEST_ROWS else 1
    trend = trend_p_value < TREND_LEVEL and all(period.repeats for period in found)
    shape = _classify_rows(centred, found, trend_p_value)
    return Survey(len(matrix), found, trend, count_units(matrix), shape, asked)


def classify_shape(array: Any, order: ArrayLike | None = None, *, searches: int = 1) -> Shape:
    """Whether the rows form a helix, a ring, an open curve or nothing, by the tests of `survey`."""
    return survey(array, order, searches=searches).shape
