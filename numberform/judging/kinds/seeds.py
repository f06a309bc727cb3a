"""One value per seed, whose median must meet a threshold. Each seed may have its own protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from numberform.fits.intervals import MIN_VALUES, compute_median_rank
from numberform.judging.conditions import (
    NO_VALUE_ADVICE,
    Condition,
    LeftOut,
    Missing,
    combine_conditions,
)
from numberform.judging.kinds.base import Finding, build_from_keys
from numberform.judging.kinds.protocols import analyse_choices
from numberform.judging.sequential import compute_share_interval
from numberform.judging.vary import Vary
from numberform.judging.verdicts import judge_counts


@dataclass(frozen=True)
class Sample:
    """The seeds that must each give a value, if any, and the `Vary`s that drew their protocols.

    `rank(count)` places the ends of the median's interval among that many values.
    """

    seeds: Sequence[int] = ()
    rank: Callable[[int], int] = compute_median_rank
    drawn: Sequence[Vary] = ()


def get_reasons(
    conditions: Sequence[Condition], seeds: Sequence[int], kind: type[Missing]
) -> dict[int, str]:
    """The reason for each value of this kind, by its seed."""
    pairs = (pair for condition in conditions for pair in zip(seeds, condition.given, strict=True))
    return {seed: value.reason for seed, value in pairs if isinstance(value, kind)}


def split_left_out(
    conditions: Sequence[Condition], sample: Sample
) -> tuple[list[Condition], list[int], dict[int, str]]:
    """The conditions on the seeds that are judged, those seeds, and why each other is left out.

    Raises ValueError unless each condition has one value for every seed.
    """
    counts = {len(condition.given) for condition in conditions}
    if len(counts) != 1:
        raise ValueError(f"conditions need one value per seed each, not {sorted(counts)}")
    total = counts.pop()
    seeds = list(sample.seeds or range(total))
    if len(seeds) != total:
        raise ValueError(
            f"{total} values for {len(seeds)} seeds: no seed may be dropped. {NO_VALUE_ADVICE}"
        )
    if total < MIN_VALUES:
        raise ValueError(f"a 95% interval needs at least {MIN_VALUES} values, not {total}")
    left_out = get_reasons(conditions, seeds, LeftOut)
    is_kept = [seed not in left_out for seed in seeds]
    kept = [
        Condition(one.name, compress(one.given, is_kept), one.comparison, one.threshold)
        for one in conditions
    ]
    return kept, list(compress(seeds, is_kept)), left_out


def judge_seeds(conditions: Sequence[Condition], sample: Sample) -> Finding:
    """A seed passes if it meets every condition."""
    conditions, seeds, left_out = split_left_out(conditions, sample)
    count, has_several = len(seeds), len(conditions) > 1
    rank = sample.rank(count) if count >= MIN_VALUES else 0
    passing = int(np.all([condition.passes for condition in conditions], 0).sum())
    failing = int(np.any([condition.misses for condition in conditions], 0).sum())
    shown = combine_conditions(conditions) if has_several else conditions[0]
    choices, depends_on = analyse_choices(sample.drawn, seeds, left_out, conditions)
    return build_from_keys(
        Finding,
        vars(shown.build_measurement(rank)),
        kind="seeds",
        verdict=judge_counts(passing, failing, count, rank),
        rank=rank,
        condition=shown.name,
        passing=passing,
        invalid=count - passing - failing,
        share=compute_share_interval(passing, failing, count),
        seeds=seeds,
        own_values=not sample.seeds,
        missing=get_reasons(conditions, seeds, Missing),
        left_out=left_out,
        conditions=[condition.build_measurement(rank) for condition in conditions if has_several],
        depends_on=depends_on,
        choices=choices,
    ).refine_verdict()
