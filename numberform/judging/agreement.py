"""Does a run agree with an earlier one? Values are compared, since verdicts turn on a seed or two.

Each condition's values, their ranks, and whether each seed passes get an exact permutation test.
Ten seeds can seldom clear the level of a whole run, so a suspect case is given more. Seeds that
both runs have are also compared one by one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from numberform.judging.kinds.base import Finding
from numberform.judging.measurement import MATCHES, Measurement
from numberform.judging.pairing import compare_pairs
from numberform.judging.results import Result
from numberform.judging.verdicts import Agreement, AgreementState, Verdict
from numberform.text import format_number

FALSE_ALARMS = 0.01  # for a whole run, averaged over the references that could have been recorded
CONFIRMING = (15, 20, 30, 50, 90, 160)  # the seeds that a case has at each further stage
# The changes that must be caught: a shift of so many deviations, and so large a share of a
# unanimous case's seeds. A case is suspect while either is within so many standard errors.
SHIFT, BROKEN, STANDARD_ERRORS = 2, 0.5, 2.3
# With many seeds those limits would near the change itself, and clear a case too readily.
LARGEST_CLEARED_SHIFT, LARGEST_CLEARED_SHARE = 1.15, 0.2
SUSPECT_P, LAST_BITS = 0.03, 1e-5
LEVELS, MAX_VALUES = 32, 200  # these bound the exact test's work


@dataclass(frozen=True)
class _PermutationTest:
    """`scores` are this run's `count` and then the earlier one's. A share's scores are 0 or 1."""

    text: str
    scores: np.ndarray
    count: int
    is_share: bool = False


def compute_exact_p_value(scores: np.ndarray, count: int) -> float:
    """The share of all choices of `count` scores whose sum is in as thin a tail as the first."""
    steps = np.rint((scores - scores.min()) / np.ptp(scores) * LEVELS).astype(int)
    steps //= np.gcd.reduce(steps)
    chosen = min(steps[:count], steps[count:], key=len)
    ways = np.zeros((len(chosen) + 1, len(chosen) * steps.max() + 1))  # [scores taken, their sum]
    ways[0, 0] = 1
    for step in steps:
        ways[1:, step:] += ways[:-1, : ways.shape[1] - step]
    chances = ways[-1] / ways[-1].sum()
    tails = np.minimum(chances.cumsum(), chances[::-1].cumsum()[::-1])
    return float(chances[tails <= tails[chosen.sum()] * (1 + 1e-9)].sum())


def _pool_values(current: Measurement, baseline: Measurement) -> np.ndarray:
    """Both conditions' values, with those that do not exist at the failing extreme."""
    new, old = (np.array(one.per_seed[:MAX_VALUES], float) for one in (current, baseline))
    # A value that seeds share may move in its last bits between machines, and is still a tie.
    values, counts = np.unique(old[np.isfinite(old)], return_counts=True)
    for shared in values[counts > 1]:
        near = LAST_BITS * max(abs(shared), abs(current.threshold))
        new[abs(new - shared) <= near] = shared
    pooled = np.concatenate([new, old])
    worst = -math.inf if ">" in current.comparison else math.inf
    return np.where(np.isfinite(pooled), pooled, worst)


def _flag_left_out(found: Finding) -> list[bool]:
    return [seed in found.left_out for seed in sorted([*found.seeds, *found.left_out])[:MAX_VALUES]]


def _build_tests(current: Result, baseline: Result) -> Iterator[_PermutationTest]:
    now, before = current.finding, baseline.finding
    count = min(len(now.per_seed), MAX_VALUES)
    if now.left_out or before.left_out:
        flags = _flag_left_out(now), _flag_left_out(before)
        shares = [f"{sum(left_out)} of {len(left_out)}" for left_out in flags]
        text = f"{shares[0]} seeds are left out, against {shares[1]}"
        yield _PermutationTest(text, np.concat(flags, dtype=float), len(flags[0]), is_share=True)
    if not (now.per_seed and before.per_seed):
        return
    passes = []
    for new, old in zip(current.measurements, baseline.measurements, strict=True):
        values = _pool_values(new, old)
        passes.append(new.meets_threshold(values))
        medians = format_number(new.value, old.value), format_number(old.value, new.value)
        text = f"the median of “{new.name}” is {medians[0]}, against {medians[1]}"
        _, indices, ties = np.unique(values, return_inverse=True, return_counts=True)
        yield _PermutationTest(text, (np.cumsum(ties) - ties / 2)[indices], count)
        present = values[np.isfinite(values)]
        if len(present):
            yield _PermutationTest(text, np.clip(values, present.min(), present.max()), count)
    if now.comparison == MATCHES:  # no seed passes or misses, so only the values are compared
        return
    shares = [f"{found.passing} of {len(found.per_seed)}" for found in (now, before)]
    text = f"{shares[0]} seeds pass, against {shares[1]}"
    yield _PermutationTest(text, np.all(passes, 0).astype(float), count, is_share=True)


def _is_large(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether the means differ by so much that a shift of SHIFT deviations is still plausible."""
    n, m = len(new), len(old)
    deviation = math.sqrt((n * new.var() + m * old.var()) / max(n + m - 2, 1))
    error = math.sqrt(1 / n + 1 / m + SHIFT**2 / (2 * (n + m)))
    cleared = min(SHIFT - STANDARD_ERRORS * error, LARGEST_CLEARED_SHIFT)
    return abs(new.mean() - old.mean()) > deviation * cleared


def _is_broken(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether so many seeds leave a unanimous case that a share of BROKEN is still plausible."""
    cleared = min(BROKEN - STANDARD_ERRORS * 0.5 / math.sqrt(len(new)), LARGEST_CLEARED_SHARE)
    return not np.ptp(old) and abs(new.mean() - old.mean()) > max(cleared, 0)


def _describe_change(current: Result, baseline: Result) -> str | None:
    is_same = list(current.configs) == list(baseline.configs)
    if current.fingerprint and baseline.fingerprint:
        is_same = current.fingerprint == baseline.fingerprint
    if not is_same:
        return "its configs have changed"
    now, before = (
        [f"{one.comparison} {one.threshold:g}" for one in case.measurements]
        for case in (current, baseline)
    )
    if now and before and now != before:
        return f"it needs {' and '.join(now)}, where it needed {' and '.join(before)}"
    return None


def describe_verdict_change(current: Result, baseline: Result) -> str:
    return f"its verdict is “{current.verdict}”, and was “{baseline.verdict}”"


def _is_opposite(current: Result, baseline: Result) -> bool:
    """Not if the values sit on the threshold, and differ only in their last bits."""
    if {current.verdict, baseline.verdict} != {Verdict.REPLICATED, Verdict.NOT_REPLICATED}:
        return False
    return any(np.ptp(test.scores) for test in _build_tests(current, baseline) if test.is_share)


def compare_stage(current: Result, baseline: Result, level: float) -> Agreement:
    """One stage of one case. If nothing has changed, `level` bounds its chance of disagreeing."""
    change = _describe_change(current, baseline)
    if change:
        return Agreement(AgreementState.CHANGED, change)
    if not (current.finding.has_seeds and baseline.finding.has_seeds):
        if current.verdict == baseline.verdict:
            return Agreement(AgreementState.AGREES)
        return Agreement(AgreementState.DISAGREES, describe_verdict_change(current, baseline))
    count, suspect = min(len(current.finding.per_seed), MAX_VALUES), []
    tests = list(_build_tests(current, baseline))
    for test in tests:
        new, old = test.scores[: test.count], test.scores[test.count :]
        error = test.scores.std() * math.sqrt(1 / len(new) + 1 / len(old))
        broken = test.is_share and _is_broken(new, old)
        if not np.ptp(test.scores) or (abs(new.mean() - old.mean()) < 2 * error and not broken):
            continue
        p_value = compute_exact_p_value(test.scores, test.count)
        # The tests of shares divide half of the level, and those of values the other half.
        alike = sum(other.is_share == test.is_share for other in tests)
        if p_value <= level / 2 / alike:
            return Agreement(AgreementState.DISAGREES, test.text, test.count, p_value)
        if broken or (p_value < SUSPECT_P and _is_large(new, old)):
            suspect.append(Agreement(AgreementState.SUSPECT, test.text, test.count, p_value))
    if suspect:
        return min(suspect, key=lambda one: one.p_value or 0)
    if _is_opposite(current, baseline):
        return Agreement(AgreementState.SUSPECT, describe_verdict_change(current, baseline), count)
    return Agreement(AgreementState.AGREES, "", count)


def confirm_agreement(
    current: Result,
    baseline: Result,
    cases: int,
    seeds: int,
    measure: Callable[[int], Result] | None,
) -> Agreement:
    """Compare one of a run's `cases`, which had `seeds` seeds, with more while it is suspect.

    `measure(count)` gives the case on that many seeds, and is None if it cannot have others.
    """
    later = [count for count in CONFIRMING if count > seeds] if measure else []
    level = FALSE_ALARMS / cases / (1 + len(later))
    paired, same, fault = 0, 0, None
    if not _describe_change(current, baseline):
        paired, same, fault = compare_pairs(current, baseline, level / 2)
    if paired:
        level /= 2  # the other half was for the pairs
    found = compare_stage(current, baseline, level)
    if fault and not found.fails:
        found = Agreement(AgreementState.DISAGREES, fault, found.seeds)
    while measure and later and found.state == AgreementState.SUSPECT:
        current = measure(later.pop(0))
        found = compare_stage(current, baseline, level)
    if found.state == AgreementState.SUSPECT and _is_opposite(current, baseline):
        reason = describe_verdict_change(current, baseline)
        found = Agreement(AgreementState.DISAGREES, reason, found.seeds)
    return replace(found, paired=paired, same=same)
