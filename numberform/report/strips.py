"""The geometry of a strip: every seed as a dot against the threshold, over the reference's."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from numberform.judging.measurement import MATCHES, WITHIN, Measurement, has_value
from numberform.judging.results import Result
from numberform.report.answer import get_current_reference, group_by
from numberform.report.wording import format_threshold
from numberform.text import format_number

LEFT, RIGHT, ROW, REFERENCE_ROW = 14, 226, 10, 23
WIDTH = LEFT + RIGHT
JITTER = (-4, 2, -2, 4, 0)
# The relative SVG path of each kind of seed, and its CSS class.
SHAPES = {
    "": ("h0", "dots"),
    "at least": ("m-3-3l6 3l-6 3z", "bounds"),
    "at most": ("m3-3l-6 3l6 3z", "bounds"),
    "missing": ("m-3-3l6 6m0-6l-6 6", "missing"),
}


def _get_thresholds(measurement: Measurement) -> list[float]:
    threshold = measurement.threshold
    return [-threshold, threshold] if measurement.comparison == WITHIN else [threshold]


def _get_extent(measurements: list[Measurement]) -> tuple[float, float]:
    values = [
        value
        for each in measurements
        for value in (*each.per_seed, each.value, *(each.interval or ()), *_get_thresholds(each))
        if has_value(value)
    ]
    return min(values), max(values)


def _make_strip(
    current: Measurement,
    reference: Measurement | None,
    bounds: Sequence[str],
    low: float,
    high: float,
) -> dict[str, Any]:
    """`bounds` says which of our seeds' values are only bounds. `paths` is by CSS class."""
    is_upward = ">" in current.comparison

    def to_x(value: float | None, default: int = LEFT - 9 if is_upward else RIGHT + 9) -> int:
        if not has_value(value):
            return default
        fraction = (value - low) / (high - low) if high > low else 0.5
        return round(LEFT + (RIGHT - LEFT) * fraction)

    rows = [(current, bounds, ROW if reference else (ROW + REFERENCE_ROW) // 2)]
    rows += [(reference, (), REFERENCE_ROW)] if reference else []
    paths: dict[str, str] = {}
    for measurement, kinds, y in rows:
        seeds = zip_longest(measurement.per_seed or [measurement.value], kinds)
        for index, (value, kind) in enumerate(seeds):
            shape, name = SHAPES[(kind or "") if has_value(value) else "missing"]
            name = "reference" if y == REFERENCE_ROW and name == "dots" else name
            start = f"M{to_x(value)} {y + JITTER[index % len(JITTER)]}"
            paths[name] = paths.get(name, "") + start + shape
    lines, interval = [*map(to_x, _get_thresholds(current))], None
    if current.interval and any(map(has_value, current.interval)):
        interval = to_x(current.interval[0], 0), to_x(current.interval[1], WIDTH)
    passing = {WITHIN: lines, MATCHES: interval or (0, 0)}.get(current.comparison)
    return {
        "thresholds": lines,
        "passing": passing or ((lines[0], WIDTH) if is_upward else (0, lines[0])),
        "interval": interval,
        "paths": paths,
        "ends": (format_number(low), format_number(high)),
    }


def _pair_with_reference(case: Result) -> list[tuple[Measurement, Measurement | None]]:
    current, reference = case.measurements, get_current_reference(case)
    recorded = reference.measurements if reference else []
    return list(zip_longest(current, recorded if len(recorded) == len(current) else ()))


def list_strips(cases: Sequence[Result]) -> Iterator[list[tuple[Any, ...]]]:
    """For each case: each condition, the reference's, and their strip.

    Cases share a measure's axis, unless it has two thresholds, and so may be two things.
    """
    paired = [*map(_pair_with_reference, cases)]
    by_name = group_by((pair for pairs in paired for pair in pairs), lambda pair: pair[0].name)
    extents = {}
    for name, pairs in by_name.items():
        measurements = [each for pair in pairs for each in pair if each]
        if len(set(map(format_threshold, measurements))) == 1:
            extents[name] = _get_extent(measurements)
    for case, pairs in zip(cases, paired, strict=True):
        rows = []
        for current, reference in pairs:
            ends = extents.get(current.name) or _get_extent([current, reference or current])
            rows.append(
                (current, reference, _make_strip(current, reference, case.finding.bounds, *ends))
            )
        yield rows
