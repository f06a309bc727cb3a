"""The figures that are drawn from a claim's stored values, so that they agree with its numbers."""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from numberform import draw
from numberform.draw import Panel
from numberform.jsonable import convert_to_json
from numberform.judging.kinds.base import Arm, Choice
from numberform.judging.measurement import MATCHES, WITHIN, Measurement, has_value
from numberform.judging.results import Result
from numberform.report import wording
from numberform.report.answer import Answer
from numberform.report.figures import Figure, merge_views, read_stored_figures
from numberform.report.plots.style import capitalise_text, is_number
from numberform.text import format_case, format_count, format_list

MAX_MEASURES, MAX_CHOICES = 4, 3
ARMS_TITLE, CHOICES_TITLE = "Steps for each arm", "The choices that matter"
ARMS_CAPTION = (
    "Small dots are seeds, large marks are medians, and upright lines are their 95% intervals. A "
    "seed that never got there is a triangle at its own budget, and counts in the median as later "
    "than any other. Its pair gives only a bound on the ratio."
)
CHOICES_CAPTION = (
    "Each small dot is one seed with the protocol that it drew, and large marks are medians. The "
    "counts are for the measure shown, and a seed with no value is not drawn and does not pass. "
    "Only the choices that are seen to move the result have a panel."
)
Column = dict[str, Any]  # one x of a series of dots: a value for each key of `figures.PER_X`


def get_axis_parameter(cases: Sequence[Result]) -> str:
    """The parameter for the x axis: the first that is a number, or else the last."""
    case = cases[0].case
    numeric = (name for name, value in case.items() if is_number(value))
    return next(numeric, next(reversed(case), ""))


def _make_column(
    x: Any, values: Sequence[Any], bounds: Sequence[str], centre: Any, centre_bound: str = ""
) -> Column:
    """`bounds` has "at least" or "at most" for each of `values` that is only a bound."""
    pairs = [(y, bound) for y, bound in zip(values, bounds, strict=True) if has_value(y)]
    markers = [{"kind": bound, "y": y} for y, bound in pairs if bound]
    if centre_bound in ("at least", "at most") and has_value(centre):
        markers.append({"kind": f"median {centre_bound}", "y": centre})
        centre = None
    return {"x": x, "y": centre, "dots": [y for y, bound in pairs if not bound], "markers": markers}


def _make_panel(columns: Sequence[Column], name: str = "", **axes: Any) -> Panel:
    series = {key: [column[key] for column in columns] for key in columns[0]}
    return {"kind": "lines", "series": [series | {"name": name}], **axes}


def _get_bounds(case: Result, measurement: Measurement) -> Sequence[str]:
    return case.finding.bounds or [""] * (len(measurement.per_seed) or 1)


def _get_levels(measurement: Measurement) -> dict[str, float]:
    threshold = measurement.threshold
    if measurement.comparison == WITHIN:
        return {f"needs ≤ {threshold:g}": threshold, f"needs ≥ {-threshold:g}": -threshold}
    if measurement.comparison == MATCHES:
        return {}
    return {f"needs {wording.format_threshold(measurement)}": threshold}


def _make_measured_column(x: Any, case: Result, measurement: Measurement) -> Column:
    values, bounds = measurement.per_seed or [measurement.value], _get_bounds(case, measurement)
    column = _make_column(x, values, bounds, measurement.value, measurement.bound)
    if measurement.comparison == MATCHES:
        column["markers"].append({"kind": "published", "y": measurement.threshold})
    return column


def _describe_absent(case: Result, measurement: Measurement) -> list[str]:
    """Sentences that count the seeds which a figure of `measurement` cannot show."""
    finding, sentences = case.finding, []
    total = format_count(
        len(measurement.per_seed) + len(finding.left_out), wording.get_unit(finding)
    )
    if finding.left_out:
        reason = wording.describe_commonest_reason(finding.left_out.values())
        sentences.append(f"Left out: {len(finding.left_out)} of {total}, {reason}.")
    if absent_count := sum(not has_value(value) for value in measurement.per_seed):
        sentences.append(f"No value to draw: {absent_count} of {total}.")
    return sentences


def _make_arm_column(arm: Arm) -> Column:
    reached = [step for step in arm.steps if has_value(step)]
    budgets: list[Any] = [*arm.budgets] or [arm.budget] * (len(arm.steps) - len(reached))
    bounds = [""] * len(reached) + ["at least"] * len(budgets)
    centre = (arm.median, "") if has_value(arm.median) else (arm.budget, "at least")
    label = f"{arm.name}\n{wording.format_reached(arm)}"
    column = _make_column(label, [*reached, *budgets], bounds, *centre)
    low, high = arm.interval or (None, None)
    return column | {"low": low, "high": high if has_value(high) else max(budgets, default=None)}


def _make_arms_view(case: Result) -> dict[str, Any]:
    finding, (ratio,) = case.finding, case.measurements
    steps = _make_panel(
        [_make_arm_column(arm) for arm in finding.arms],
        title=f"Steps to {finding.target or 'the target'}",
        xlabel="arm, and its seeds that got there",
        ylabel="steps",
        log="y",
    )
    low, high = ratio.interval or (None, None)
    column = _make_measured_column(format_count(len(ratio.per_seed), "pair"), case, ratio)
    ratios = _make_panel(
        [column | {"low": low, "high": high}],
        title=ratio.name,
        ylabel="ratio of steps",
        log="y",
        levels=_get_levels(ratio),
    )
    medians = format_list(
        [f"{wording.format_median_step(arm)} for {arm.name}" for arm in finding.arms]
    )
    note = [
        f"Median steps: {medians}. Ratio: {wording.format_measurement(ratio)}.",
        *_describe_absent(case, ratio),
    ]
    if any(arm.budget and not arm.budgets for arm in finding.arms):
        note.append("These results have only each arm's least budget, so its triangles are there.")
    return draw.view([steps, ratios], ARMS_CAPTION, " ".join(note))


def _make_choice_panel(case: Result, measurement: Measurement, choice: Choice) -> Panel:
    """A draw with no value counts in its column's median as the worst, as it does in the case's."""
    worst = -math.inf if ">" in measurement.comparison else math.inf
    bounds = _get_bounds(case, measurement)
    draws = list(zip(choice.drawn, measurement.per_seed, measurement.passes, bounds, strict=False))
    columns = []
    for index, option in enumerate(choice.values):
        matching = [row[1:] for row in draws if row[0] == index]
        values, sides, own_bounds = zip(*matching, strict=True) if matching else ((), (), ())
        judged = [side for side in sides if side is not None]
        label = f"{option.label}\n{sum(judged)}/{len(judged)} pass"
        if absent_count := sum(not has_value(value) for value in values):
            label += f"\n{absent_count} not drawn"
        ranked = [
            y if has_value(y) else worst for y, side, _ in matching if has_value(y) or side is False
        ]
        centre = median(ranked) if ranked else None
        # A bound may move the median only if it lies on the side that it can move away from.
        movable = {
            bound
            for y, _, bound in matching
            if bound and has_value(y) and has_value(centre)
            if (y <= centre if bound == "at least" else y >= centre)
        }
        centre_bound = movable.pop() if len(movable) == 1 else ""
        columns.append(_make_column(label, values, own_bounds, centre, centre_bound))
    return _make_panel(
        columns,
        title=f"{capitalise_text(measurement.name)} by {choice.name}",
        xlabel=choice.name,
        ylabel=measurement.name,
        levels=_get_levels(measurement),
        log="y" if case.finding.arms else "",
    )


def _make_choice_views(case: Result) -> Iterator[dict[str, Any]]:
    """A view for each condition. The one that fewest draws meet comes first."""
    finding, by_name = case.finding, {choice.name: choice for choice in case.finding.choices}
    names = list(dict.fromkeys([*finding.deciding, *finding.depends_on]))
    omitted = names[MAX_CHOICES:]
    if not names:
        return
    for measurement in sorted(case.measurements, key=lambda each: each.passing or 0):
        panels = [_make_choice_panel(case, measurement, by_name[n]) for n in names[:MAX_CHOICES]]
        note = _describe_absent(case, measurement)
        note += [f"The result also moves with {format_list(omitted)}."] if omitted else []
        measure = {"measure": measurement.name} if finding.conditions else {}
        yield draw.view(panels, CHOICES_CAPTION, " ".join(note), case.case | measure)


def make_default_figures(cases: Sequence[Result]) -> list[Figure]:
    """One figure of the arms that `cases` compare, and one of the drawn choices that matter."""
    compared = (case for case in cases if case.finding.arms and not case.is_recorded)
    views = [(case, ARMS_TITLE, _make_arms_view(case)) for case in compared]
    views += [(case, CHOICES_TITLE, view) for case in cases for view in _make_choice_views(case)]
    return merge_views((case, title, convert_to_json(view, 6)) for case, title, view in views)


def _make_seeds_view(case: Result, parameter: str, caption: str) -> dict[str, Any]:
    others = dict(case.case)
    x = others.pop(parameter, "")
    panels = [
        _make_panel(
            [_make_measured_column(x if is_number(x) else str(x), case, measurement)],
            format_case(others),
            title=measurement.name,
            xlabel=parameter,
            levels=_get_levels(measurement),
        )
        for measurement in case.measurements
    ]
    absent = dict.fromkeys(text for m in case.measurements for text in _describe_absent(case, m))
    note = f"{capitalise_text(format_case(case.case))}. {' '.join(absent)}" if absent else ""
    return convert_to_json(draw.view(panels, caption, note, view={}), digits=6)


def make_seeds_figure(cases: Sequence[Result]) -> list[Figure]:
    """Every seed against the threshold, unless `cases` have too many measures or thresholds."""
    measures = dict.fromkeys(
        (each.name, *_get_levels(each)) for case in cases for each in case.measurements
    )
    if not 0 < len(measures) == len({name for name, *_ in measures}) <= MAX_MEASURES:
        return []
    parameter = get_axis_parameter(cases)
    unit = next(wording.get_unit(case.finding) for case in cases if case.measurements)
    title = f"Every {unit} of {cases[0].id}" + (f", by {parameter}" if parameter else "")
    measured = [f"{name} ({format_list(needs)})" if needs else name for name, *needs in measures]
    caption = (
        f"What is measured: {format_list(measured)}. Small dots are {unit}s, and large marks "
        "are their medians."
    )
    return merge_views((case, title, _make_seeds_view(case, parameter, caption)) for case in cases)


def list_figures(answer: Answer) -> list[Figure]:
    """Its own, and its seeds unless the cases are few, or one figure compares them already."""
    own = make_default_figures(answer.cases) + read_stored_figures(answer.cases)
    is_compared = answer.is_short or any(not figure.selectors for figure in own)
    return own if is_compared else own + make_seeds_figure(answer.cases)
