"""What the choices of drawn protocols do to a case."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from numberform.judging.conditions import Condition
from numberform.judging.dependence import find_influential_choices
from numberform.judging.kinds.base import Choice, ChoiceValue, Finding
from numberform.judging.measurement import Measurement, has_value
from numberform.judging.vary import Vary
from numberform.judging.verdicts import MANY_SEEDS, NEARLY_ALL


def _get_distinct_choices(drawn: Sequence[Vary]) -> dict[str, tuple[Vary, str]]:
    """Each choice's `Vary` and its name there. Arms share a choice if they list the same values."""
    found: dict[str, tuple[Vary, str]] = {}
    for arm, vary in enumerate(drawn, 1):
        for name in vary.choices:
            first, _ = found.setdefault(name, (vary, name))
            if first.get_option_labels(name) != vary.get_option_labels(name):
                found[f"{name} of arm {arm}"] = vary, name
    return found


def analyse_choices(
    drawn: Sequence[Vary],
    seeds: Sequence[int],
    left_out: Collection[int],
    conditions: Sequence[Condition],
) -> tuple[list[Choice], list[str]]:
    """Every choice, and the names of those that matter. `conditions` have a value for `seeds`."""
    if not drawn:
        return [], []
    choices = _get_distinct_choices(drawn)
    indices = {
        shown: np.array([vary.get_index(name, seed) for seed in seeds], int)
        for shown, (vary, name) in choices.items()
    }
    passes = np.all([condition.passes for condition in conditions], 0)
    judged = passes | np.any([condition.misses for condition in conditions], 0)
    measured = ~np.any([condition.invalid for condition in conditions], 0)
    usable = judged | measured
    scores = np.array([condition.values[usable] for condition in conditions])
    groups = {name: drawn_indices[usable] for name, drawn_indices in indices.items()}
    named = find_influential_choices(groups, scores, passes[usable])

    def summarise_choice(shown: str, vary: Vary, name: str) -> Choice:
        absent = Counter(vary.get_index(name, seed) for seed in left_out)
        values = []
        for index, option in enumerate(vary.choices[name]):
            here = indices[shown] == index
            own = conditions[0].values[here & ~conditions[0].invalid]
            value = ChoiceValue(
                label=option.label,
                why=option.why,
                count=int((here & judged).sum()),
                passing=int((here & passes).sum()),
                left_out=absent[index],
                median=float(np.median(own)) if len(own) else None,
            )
            values.append(value)
        return Choice(
            name=shown,
            reading=name not in vary.training,
            decides=named.get(shown, False),
            values=values,
            drawn=indices[shown].tolist(),
        )

    return [summarise_choice(shown, *source) for shown, source in choices.items()], list(named)


def passes_with_every_value(choices: Sequence[Choice]) -> bool:
    """Whether every value of every choice was judged, and most of its seeds pass."""
    values = [value for choice in choices for value in choice.values]
    return bool(values) and all(2 * value.passing > value.count for value in values)


def has_enough_draws(choice: Choice) -> bool:
    """Whether seeing no effect of `choice` means anything."""
    return len(choice.drawn) >= MANY_SEEDS and not any(value.is_sparse for value in choice.values)


def count_best_combination(finding: Finding) -> tuple[dict[str, str], int, int]:
    """The best label of each deciding choice, and the passing and total draws with all those."""
    passes = np.all([[bool(side) for side in one.passes] for one in finding.measurements], 0)
    by_name = {choice.name: choice for choice in finding.choices}
    inside, labels = np.ones(len(passes), bool), {}
    for name in finding.deciding:
        drawn = np.array(by_name[name].drawn)
        indices = sorted(set(drawn[inside].tolist()))
        best = indices[int(np.argmax([passes[inside & (drawn == i)].mean() for i in indices]))]
        inside &= drawn == best
        labels[name] = by_name[name].values[best].label
    return labels, int(passes[inside].sum()), int(inside.sum())


def get_extreme_thresholds(measurement: Measurement) -> list[float]:
    """The ends of the values that NEARLY_ALL draws are over, and under. Empty if none is judged."""
    worst = -np.inf if ">" in measurement.comparison else np.inf
    pairs = zip(measurement.per_seed, measurement.passes, strict=True)
    values = sorted(
        value if has_value(value) else worst for value, side in pairs if side is not None
    )
    spared_count = len(values) - int(np.ceil(NEARLY_ALL * len(values)))
    return [values[spared_count], values[-1 - spared_count]] if values else []
