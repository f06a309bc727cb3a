"""Whether two things are the same to within a margin, by two one-sided tests of paired differences.

The median difference is judged, and not each seed's, so noise between seeds costs a verdict and
never gives a wrong one.
"""

from dataclasses import replace
from typing import Any

from numberform.fits.intervals import MIN_VALUES
from numberform.judging.conditions import (
    Condition,
    Invalid,
    LeftOut,
    Missing,
    Values,
    require_finite,
    require_value_list,
)
from numberform.judging.kinds.base import Finding
from numberform.judging.kinds.seeds import Sample, judge_seeds
from numberform.judging.measurement import WITHIN, has_value
from numberform.judging.verdicts import Verdict, judge_counts


def _subtract_pair(first: Any, second: Any) -> float | Missing:
    absent = [value for value in (first, second) if isinstance(value, Missing)]
    for kind in LeftOut, Invalid:
        for value in absent:
            if isinstance(value, kind):
                return value
    if len(absent) == 2:
        return Invalid(f"neither has a value ({first.reason})")
    if absent:
        return absent[0]
    return require_finite(first, "first") - require_finite(second, "second")


def judge_equivalence(first: Values, second: Values, sample: Sample, margin: float) -> Finding:
    """The value is `first` minus `second`. A pair with only one value is outside the margin."""
    margin = require_finite(margin, "margin")
    if margin <= 0:
        raise ValueError(f"margin must be positive, and is {margin:g}")
    firsts, seconds = require_value_list(first), require_value_list(second)
    if len(firsts) != len(seconds):
        raise ValueError(
            f"first and second are paired by seed, but have {len(firsts)} and {len(seconds)} values"
        )
    differences = list(map(_subtract_pair, firsts, seconds, strict=True))
    sides = Condition("", differences, "<=", margin), Condition("", differences, ">=", -margin)
    both = judge_seeds(sides, sample)
    upper, lower = both.conditions
    low, high = (lower.interval or (None, None))[0], (upper.interval or (None, None))[1]
    count = len(upper.per_seed)
    # A seed that is invalid is on neither side of either end of the margin.
    verdicts = {
        judge_counts(side.passes.count(True), side.passes.count(False), count, both.rank)
        for side in both.conditions
    }
    verdict = Verdict.INCONCLUSIVE
    if Verdict.NOT_REPLICATED in verdicts:
        verdict = Verdict.NOT_REPLICATED
    elif verdicts == {Verdict.REPLICATED}:
        verdict = Verdict.REPLICATED
    return replace(
        both,
        kind="equivalence",
        verdict=verdict,
        value=upper.value if has_value(upper.value) else None,
        interval=(low, high) if count >= MIN_VALUES else None,
        comparison=WITHIN,
        threshold=margin,
        condition="",
        per_seed=upper.per_seed,
        bound="",
        sides=upper.sides and [a and b for a, b in zip(upper.sides, lower.sides, strict=True)],
        conditions=(),
    ).refine_verdict()
