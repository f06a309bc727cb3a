"""A claim's figures, gathered from its cases into views that the reader chooses between."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from numberform import draw
from numberform.draw import Panel
from numberform.judging.results import Result
from numberform.report.plots.style import convert_seeds_to_dots, is_number
from numberform.text import format_case

SHARED_AXES = ("lines", "bars", "scatter")
PER_X = ("x", "y", "dots", "labels", "low", "high", "censored", "markers")  # a series' lists
# Earlier releases stored these figures, which default_figures.py now draws from the values.
SUPERSEDED = ("The value against each choice", "Which arm is sooner")
MAX_ROWS, MAX_COLUMNS = 1000, 100


@dataclass
class View:
    choice: dict[str, str]
    caption: str
    opening: bool = False
    notes: list[str] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)

    def add(self, panels: list[Panel], case: str) -> None:
        """A panel joins an earlier case's if their axes are the same, and else stands beside it."""
        earlier = {
            _get_axes_key(panel): panel for panel in self.panels if panel["kind"] in SHARED_AXES
        }
        for panel in panels:
            if panel["kind"] not in SHARED_AXES:
                self.panels.append(panel)
                continue
            shared = earlier.pop(_get_axes_key(panel), None)
            if shared is None:
                shared = panel | {"series": []}
                self.panels.append(shared)
            for series in panel["series"]:
                _join_series(shared["series"], convert_seeds_to_dots(series, panel["kind"]), case)

    @property
    def label(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.choice.items())

    @property
    def pictures(self) -> list[Panel]:
        return [panel for panel in self.panels if panel["kind"] not in ("table", "message")]


@dataclass
class Figure:
    title: str
    views: list[View]

    @property
    def opening(self) -> View:
        return next((view for view in self.views if view.opening), self.views[0])

    @property
    def selectors(self) -> dict[str, list[str]]:
        names = dict.fromkeys(name for view in self.views for name in view.choice)
        return {n: list(dict.fromkeys(v.choice.get(n, "") for v in self.views)) for n in names}

    @property
    def kinds(self) -> set[str]:
        return {panel["kind"] for view in self.views for panel in view.panels}


def _get_axes_key(panel: Panel) -> tuple[Any, ...]:
    return tuple(panel.get(name) for name in ("kind", "title", "xlabel", "ylabel"))


def _join_series(all_series: list[Panel], new: Panel, case: str) -> None:
    """A single point extends the series of its name. Anything else is a series of its own."""
    old = next((series for series in all_series if series["name"] == new["name"]), None)
    if old is None:
        all_series.append(new)
    elif len(new["x"]) == 1 and new["x"][0] not in old["x"] and old.keys() == new.keys():
        x = new["x"][0]
        later = sum(is_number(x) and is_number(other) and other > x for other in old["x"])
        index = len(old["x"]) - later
        for name in PER_X:
            if old.get(name) and new[name]:
                old[name] = [*old[name][:index], *new[name], *old[name][index:]]
    else:
        all_series.append(new | {"name": f"{new['name']} ({case})"})


def merge_views(calls: Iterable[tuple[Result, str, dict[str, Any]]]) -> list[Figure]:
    views_by_title: dict[str, dict[str, View]] = {}
    for case, title, call in calls:
        parameters = case.case if call["view"] is None else call["view"]
        choice = {name: str(value) for name, value in parameters.items()}
        view = views_by_title.setdefault(title, {}).setdefault(
            repr(choice), View(choice, call["caption"])
        )
        view.opening |= call.get("opening", False)
        if call["note"] and call["note"] not in view.notes:
            view.notes.append(call["note"])
        view.add(call["panels"], format_case(case.case))
    return [Figure(title, list(views.values())) for title, views in views_by_title.items()]


def _flatten_data(data: dict[str, Any], group: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        name = f"{group} {key}".replace("_", " ").strip()
        yield from _flatten_data(value, name) if isinstance(value, dict) else [(name, value)]


def _make_table(rows: list[dict[Any, Any]], title: str) -> Panel:
    truncated = [dict(list(row.items())[:MAX_COLUMNS]) for row in rows[:MAX_ROWS]]
    return draw.table(
        truncated, title if truncated == rows else f"{title}: a part of what results.json has"
    )


def _make_tables(data: dict[str, Any]) -> Iterator[Panel]:
    """Single values share a table, and so do lists of one length. A matrix has its own."""
    scalars, by_length = [], dict[int, dict[str, list[Any]]]()
    for name, value in _flatten_data(data):
        if not (isinstance(value, list) and value):
            scalars.append({"name": name, "value": value})
        elif all(isinstance(row, dict) for row in value):
            yield _make_table(value, name)
        elif all(isinstance(row, list) for row in value):
            yield _make_table([dict(enumerate(row)) for row in value], name)
        else:
            by_length.setdefault(len(value), {})[name] = value
    for columns in by_length.values():
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        yield _make_table(rows, ", ".join(columns))
    if scalars:
        yield _make_table(scalars, "Single values")


def read_stored_figures(cases: Sequence[Result]) -> list[Figure]:
    """From each call of `evidence.figure`. One with no panels left a dict of data."""
    return merge_views(
        (case, title, call)
        for case in cases
        for title, calls in case.finding.figures.items()
        if title not in SUPERSEDED
        for call in (calls if isinstance(calls, list) else [draw.view([*_make_tables(calls)])])
    )
