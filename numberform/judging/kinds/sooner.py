"""Which of two arms gets somewhere sooner, when some seeds never do.

The arms are paired by seed, and each pair gives a ratio of steps. A seed that never gets there is
censored: it is later than its budget, so its pair gives a bound on the ratio. The interval takes
each bound at its widest, so censoring can cost a verdict, and never gives a wrong one.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from numberform.fits.intervals import MIN_VALUES, median_interval
from numberform.judging.conditions import (
    Between,
    Condition,
    Invalid,
    LeftOut,
    Missing,
    require_finite,
    require_value_list,
    unwrap_scalar,
)
from numberform.judging.kinds.base import Arm, Finding
from numberform.judging.kinds.seeds import Sample, judge_seeds
from numberform.judging.measurement import has_value
from numberform.store.run import Run


def get_bounds(pairs: Iterable[Sequence[float | None]]) -> list[str]:
    """The bound on each pair's ratio of steps, omitting the pairs in which neither step exists."""
    names = {(True, True): "", (True, False): "at least", (False, True): "at most"}
    reached = ((has_value(first), has_value(second)) for first, second in pairs)
    return [names[pair] for pair in reached if any(pair)]


@dataclass(frozen=True)
class _Time:
    """A seed got there after step `after`, and by step `by`, which is infinite if it never did."""

    after: float
    by: float


def _get_run_time(run: Run, curve: str, level: float) -> _Time:
    if curve not in run.curves:
        raise ValueError(f"the runs have no curve {curve!r}, only {', '.join(run.curves)}")
    # Step 0 counts as step 1, so that every ratio exists.
    steps, values = np.maximum(run.curves["step"], 1).tolist(), run.curves[curve]
    reached = np.flatnonzero(values <= level if curve.endswith("loss") else values >= level)
    if not len(reached):
        return _Time(steps[-1], math.inf)
    return _Time(steps[max(reached[0] - 1, 0)], steps[reached[0]])


def _parse_step(given: Any) -> float:
    if type(given) is Missing or unwrap_scalar(given) == math.inf:
        return math.inf
    try:
        step = require_finite(given, "a step")
    except ValueError as error:
        raise ValueError(f"{error}: give a run, a step, or math.inf for never") from None
    if step < 0:
        raise ValueError(f"a step cannot be {step:g}")
    return step or 1


def _get_times(
    arms: Sequence[list[Any]], curve: str, level: float, budget: float | None
) -> list[list[_Time | Missing]]:
    steps = (_parse_step(item) for item in chain(*arms) if not isinstance(item, Run | Missing))
    latest = max(filter(math.isfinite, steps), default=0)
    if budget is not None and require_finite(budget, "budget") < latest:
        raise ValueError(f"a seed got there at step {latest:g}, past the budget of {budget:g}")

    def get_time(item: Any) -> _Time | Missing:
        if isinstance(item, Invalid | LeftOut):
            return item
        if isinstance(item, Run):
            return _get_run_time(item, curve, level)
        step = _parse_step(item)
        return _Time(step if math.isfinite(step) else budget or latest, step)

    return [[get_time(item) for item in arm] for arm in arms]


def _compute_ratio(first: _Time | Missing, second: _Time | Missing, factor: float) -> Any:
    """The second's step over the first's, as far as it is known."""
    if isinstance(first, Missing) or isinstance(second, Missing):
        flawed = [time for time in (first, second) if isinstance(time, Missing)]
        return max(flawed, key=lambda time: isinstance(time, LeftOut))
    if first.by == second.by == math.inf:
        return LeftOut("neither arm got there")
    if second.by == math.inf:
        bound = second.after / first.by
        return Between(bound, bound, math.inf)
    if first.by == math.inf:
        bound = second.by / first.after if first.after else math.inf
        return Between(0, bound, bound)
    low, ratio, high = second.after / first.by, second.by / first.by, second.by / first.after
    # The scored steps are too far apart to say which side of the factor this pair is on.
    if low < factor < high:
        return Between(low, ratio, high)
    if ratio == factor == 1:
        return Between(math.nextafter(1, 0), 1, math.nextafter(1, 2))
    return ratio


def _summarise_arm(name: str, times: Sequence[_Time | Missing], given: Sequence[Any]) -> Arm:
    known = [time for time in times if isinstance(time, _Time)]
    steps = [time.by for time in known]
    budgets = [time.after for time in known if time.by == math.inf]
    rates = (max(run.curves.get("lr", [math.nan])) for run in given if isinstance(run, Run))
    return Arm(
        name=name,
        median=float(np.median(steps)) if steps else None,
        interval=median_interval(steps) if len(steps) >= MIN_VALUES else None,
        reached=sum(map(math.isfinite, steps)),
        steps=steps,
        budget=min(budgets, default=None),
        budgets=budgets,
        learning_rates=sorted({float(f"{rate:.6g}") for rate in rates if has_value(rate)}),
    )


def _format_target(curve: str, level: float) -> str:
    name = curve.replace("_", " ")
    return f"{100 * level:g}% {name}" if curve.endswith("accuracy") else f"{name} {level:g}"


def _check_pairs(arms: Sequence[list[Any]], seeds: Sequence[int]) -> None:
    if len(arms[0]) != len(arms[1]):
        raise ValueError(
            f"the arms are paired by seed, but have {len(arms[0])} and {len(arms[1])} values: "
            "use math.inf for a seed that never got there"
        )
    for index, pair in enumerate(zip(*arms, strict=True)):
        found = {item.seed for item in pair if isinstance(item, Run)}
        found.update(seeds[index : index + 1])
        if len(found) > 1:
            raise ValueError(f"the arms are paired by seed, but pair {index} has seeds {found}")


def judge_sooner(
    arms: Mapping[str, Any],
    sample: Sample,
    *,
    curve: str,
    level: float,
    factor: float,
    budget: float | None,
) -> Finding:
    """The value is the second arm's step over the first's. `arms` are by name."""
    level, factor = require_finite(level, "level"), require_finite(factor, "factor")
    if factor < 1:
        raise ValueError(f"factor is how many times sooner, so at least 1, and not {factor:g}")
    given = [require_value_list(arm) for arm in arms.values()]
    _check_pairs(given, sample.seeds)
    times = _get_times(given, curve, level, budget)
    ratios = [_compute_ratio(first, second, factor) for first, second in zip(*times, strict=True)]
    first, second = summaries = list(map(_summarise_arm, arms, times, given, strict=True))
    name = f"steps for {second.name} over steps for {first.name}"
    found = judge_seeds([Condition(name, ratios, ">" if factor == 1 else ">=", factor)], sample)
    pairs = (
        [1 if isinstance(ratio, Missing) else time.by for time in pair]
        for ratio, *pair in zip(ratios, *times, strict=True)
        if not isinstance(ratio, LeftOut)
    )
    has_runs = any(isinstance(item, Run) for item in chain(*given))
    target = _format_target(curve, level) if has_runs else ""
    found = replace(found, kind="sooner", arms=summaries, target=target, bounds=get_bounds(pairs))
    return found.refine_verdict()
