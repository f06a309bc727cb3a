"""Panels: the plain data from which the report's page and the still figures are both drawn.

Hand them to `evidence.figure`, to `figure` for a matplotlib figure, or to `save` for a file.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from numberform.files import ensure_writable_directory, write_atomically
from numberform.report.plots.style import TILT, TURN, Panel
lazy from numberform.report.plots import stills

FORMATS = ("png", "svg", "pdf", "html")
MAX_STEPS = 400
Intervals = Mapping[str, tuple[Any, Any]]


class Axes(TypedDict, total=False):
    """What every panel with axes takes."""

    title: str
    xlabel: str
    ylabel: str
    log: Literal["x", "y", "xy"]  # the logarithmic axes
    ylim: Sequence[float]
    levels: Mapping[str, float]  # named heights
    marks: Mapping[str, float]  # named positions along x, such as a step
    highlights: Mapping[str, Any]  # named points [count, 2]


def _make_panel(kind: str, axes: Axes, **data: Any) -> Panel:
    unknown = axes.keys() - Axes.__annotations__.keys()
    if unknown:
        raise TypeError(f"draw.{kind} takes {', '.join(Axes.__annotations__)}, not {min(unknown)}")
    return {"kind": kind, **axes, **data}


def _to_array(values: Any) -> np.ndarray:
    """An array of floats, from an array, a tensor or lists. None and `Missing` become NaN."""
    if hasattr(values, "tolist"):
        return _to_array(values.tolist())
    if isinstance(values, list | tuple):
        return np.array([v if type(v) is float else _to_array(v) for v in values], float)
    return np.array(values, float)


def _make_series(name: str, x: Any, values: Any) -> Panel:
    y = _to_array(values)
    y[np.isinf(y)] = np.nan
    if y.ndim not in (1, 2) or y.shape[-1] != len(x):
        raise ValueError(f"{name!r} must be [{len(x)}] or [seeds, {len(x)}], not {list(y.shape)}")
    if y.ndim == 1:
        return {"name": name, "x": x, "y": y}
    with warnings.catch_warnings(action="ignore"):  # an x at which no seed has a value is a gap
        return {"name": name, "x": x, "y": np.nanmedian(y, 0), "seeds": y}


def _add_intervals(all_series: list[Panel], intervals: Intervals | None) -> list[Panel]:
    by_name = {series["name"]: series for series in all_series}
    for name, ends in (intervals or {}).items():
        if name not in by_name:
            raise ValueError(f"there is an interval for {name!r}, but no series of that name")
        low, high = (_to_array(end).ravel() for end in ends)
        if not len(low) == len(high) == len(by_name[name]["x"]):
            raise ValueError(f"the interval of {name!r} needs a low and a high end for each x")
        by_name[name] |= {"low": low, "high": high}
    return all_series


def _to_points(points: ArrayLike, columns: int) -> np.ndarray:
    array = _to_array(points)
    if array.size and array.shape[1:] != (columns,):
        raise ValueError(f"points must be [count, {columns}], not {list(array.shape)}")
    return array.reshape(-1, columns)


def lines(
    x: Any, series: Mapping[str, Any], intervals: Intervals | None = None, **axes: Unpack[Axes]
) -> Panel:
    """Each series is [len(x)], or [seeds, len(x)] for every seed and their median.

    `intervals` gives some of the series a (low, high), each of [len(x)].
    """
    all_series = [_make_series(name, list(x), y) for name, y in series.items()]
    return _make_panel("lines", axes, series=_add_intervals(all_series, intervals))


def _thin_steps(steps: np.ndarray) -> np.ndarray:
    """At most `MAX_STEPS` of `steps`, for an axis that is linear or logarithmic."""
    spaced = (spacing(1, len(steps), MAX_STEPS // 2) for spacing in (np.linspace, np.geomspace))
    indices = np.unique(np.round(np.concatenate([*spaced]))).astype(int) - 1
    return steps if len(steps) <= MAX_STEPS else steps[indices]


def curves(runs: Mapping[str, Iterable[Any]], *names: str, **axes: Unpack[Axes]) -> Panel:
    """These of `run.curves` against the training step, for every seed of each group of runs.

    A seed that stopped early keeps its last value in the median, which would else be that of the
    slower seeds alone.
    """
    series = []
    for group, members in runs.items():
        histories = [run.curves for run in members]
        steps = _thin_steps(np.unique(np.concatenate([history["step"] for history in histories])))
        is_running = np.array([steps <= history["step"][-1] for history in histories])
        for name in names:
            curve_label = name.replace("_", " ") if len(names) > 1 or not group else ""
            label = ": ".join(filter(None, [group, curve_label]))
            extended = [np.interp(steps, history["step"], history[name]) for history in histories]
            seeds = np.where(is_running, extended, np.nan)
            series.append(_make_series(label, steps, np.array(extended)) | {"seeds": seeds})
    defaults: Axes = {"xlabel": "training step", "log": "x"}
    return _make_panel("lines", defaults | axes, series=series)


def _make_star(published: Any) -> dict[str, Any]:
    values = _to_array(published)
    if values.shape not in ((), (3,)) or not np.isfinite(values).all():
        raise ValueError(f"published needs a number or (low, value, high), not {published!r}")
    low, value, high = np.sort(values) if values.ndim else (None, values, None)
    return {"kind": "published", "y": value, "low": low, "high": high}


def dots(
    series: Mapping[str, Mapping[Any, Any]],
    intervals: Intervals | None = None,
    ceiling: float | None = None,
    published: Mapping[str, Mapping[Any, Any]] | None = None,
    **axes: Unpack[Axes],
) -> Panel:
    """Each series maps an x, which may be a name, to any number of values: dots and their median.

    With a `ceiling`, such as the budget of steps, infinity means "not by then". Such values are
    marked at the ceiling, and count in the median as larger than any other.

    `published` maps a series' name and an x to a value, or to (low, value, high), for a star.
    """
    all_series: list[Panel] = []
    for name, groups in series.items():
        columns = [_to_array(values).ravel() for values in groups.values()]
        counted = [y[np.isfinite(y) | (np.isposinf(y) & (ceiling is not None))] for y in columns]
        medians = [float(np.median(y)) if len(y) else np.nan for y in counted]
        entry: Panel = {"name": name, "x": list(groups), "y": medians, "dots": columns}
        if ceiling is not None:
            counts = ({"count": np.isinf(y).sum(), "of": len(y)} for y in counted)
            entry["censored"] = [n | {"ceiling": ceiling} if n["count"] else None for n in counts]
        if published is not None:
            stars = published.get(name, {})
            entry["markers"] = [[_make_star(stars[x])] if x in stars else [] for x in groups]
        all_series.append(entry)
    for name, stars in (published or {}).items():
        for x in stars.keys() - series.get(name, {}).keys():
            raise ValueError(f"published has a value for {name!r} at {x!r}, but series has none")
    for entry in _add_intervals(all_series, intervals):
        if ceiling is not None and "high" in entry:
            entry["high"][np.isposinf(entry["high"])] = ceiling
    return _make_panel("lines", axes, series=all_series)


def point(
    x: float | str,
    series: Mapping[str, Any],
    intervals: Intervals | None = None,
    ceiling: float | None = None,
    published: Mapping[str, Any] | None = None,
    **axes: Unpack[Axes],
) -> Panel:
    """`dots` at one x. Cases that share a view join theirs into lines."""
    columns = {name: {x: values} for name, values in series.items()}
    stars = None if published is None else {name: {x: value} for name, value in published.items()}
    return dots(columns, intervals, ceiling, stars, **axes)


def bars(
    x: Any, series: Mapping[str, Any], intervals: Intervals | None = None, **axes: Unpack[Axes]
) -> Panel:
    """As `lines`, with a bar for each of `x`, which may be names."""
    return lines(x, series, intervals, **axes) | {"kind": "bars"}


def scatter(
    series: Mapping[str, ArrayLike],
    labels: Mapping[str, Sequence[object]] | None = None,
    **axes: Unpack[Axes],
) -> Panel:
    """Each series is [count, 2]. `labels` name its points when they are hovered."""
    all_series = []
    for name, points in series.items():
        x, y = _to_points(points, 2).T
        all_series.append({"name": name, "x": x, "y": y, "labels": (labels or {}).get(name)})
    return _make_panel("scatter", axes, series=all_series)


def heat(
    matrix: ArrayLike,
    scale: str = "",
    first: tuple[int, int] = (0, 0),
    floor: float | None = None,
    *,
    labels: tuple[Sequence[str], Sequence[str]] | None = None,
    limits: tuple[float, float] | None = None,
    **axes: Unpack[Axes],
) -> Panel:
    """A matrix with its first row on top. `scale` says what the colours measure.

    `first` is the (x, y) of the first cell. With a `floor`, the colours are logarithmic from it up.
    In a still figure, `labels` name the (columns, rows), and `limits` fix the range of the colours.
    """
    z = _to_array(matrix)
    if z.ndim != 2:
        raise ValueError(f"a heat map needs a matrix, not {list(z.shape)}")
    return _make_panel(
        "heat", axes, z=z, scale=scale, first=first, floor=floor, labels=labels, limits=limits
    )


def message(text: str, title: str = "") -> Panel:
    """Text in place of a picture, such as why there is none."""
    return {"kind": "message", "title": title, "text": text}


def table(rows: Sequence[Mapping[str, Any]], title: str = "") -> Panel:
    """One dict to a row, whose keys head the columns."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name) for name in columns] for row in rows]
    return {"kind": "table", "title": title, "columns": columns, "rows": cells}


def _make_token_fields(points: np.ndarray, order: Any, labels: Sequence[object] | None) -> Panel:
    ranks = np.argsort(range(len(points)) if order is None else order)
    names = range(len(points)) if labels is None else labels
    if not len(ranks) == len(names) == len(points):
        raise ValueError(f"{len(points)} points need as many labels, and as many entries in order")
    return {"points": points, "places": ranks, "labels": names}


def helix(
    points: ArrayLike,
    order: Any = None,
    labels: Sequence[object] | None = None,
    title: str = "",
    *,
    period: float | None = None,
    groups: Sequence[str] | None = None,
    key: str = "",
    axes: Sequence[str] | None = None,
    turn: float = TURN,
    tilt: float = TILT,
) -> Panel:
    """Points [count, 3], as from `helix_points`, joined in `order`. The reader can turn them.

    Points a `period` apart share a colour, and `key` says what the colours mean. `groups` names
    each point's group, which gives its symbol. `axes` names the three axes. The view opens at
    `turn` and `tilt`, in degrees: a tilt of 0 is from the side, and 90 is along the axis.
    """
    tokens = _make_token_fields(_to_points(points, 3), order, labels)
    if groups is not None and len(groups) != len(tokens["points"]):
        raise ValueError(f"groups must name one group for each of {len(tokens['points'])} points")
    given = {"period": period, "groups": groups, "key": key, "axes": axes}
    options = {name: value for name, value in given.items() if value is not None}
    return {"kind": "helix", "title": title, "turn": turn, "tilt": tilt, **tokens, **options}


def embedding(
    matrix: Any, order: Any = None, labels: Sequence[object] | None = None, title: str = ""
) -> Panel:
    """A matrix [tokens, columns] in its first three principal components, joined in `order`."""
    rows = _to_array(matrix)
    if rows.ndim != 2 or not np.isfinite(rows).all() or (rows == rows[:1]).all():
        raise ValueError("an embedding must be a matrix of finite numbers, whose rows differ")
    scores, sizes, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    points = np.pad(scores * sizes, [(0, 0), (0, 3)])[:, :3]
    return helix(points, order, labels, title, axes=[f"component {n}" for n in (1, 2, 3)])


def circle(
    points: ArrayLike,
    frequency: float | None = 1,
    order: Any = None,
    labels: Sequence[object] | None = None,
    title: str = "",
) -> Panel:
    """Points [count, 2], as from `circle_points`, coloured by their phase at `frequency`.

    With no frequency, they are coloured by their order.
    """
    tokens = _make_token_fields(_to_points(points, 2), order, labels)
    return {"kind": "circle", "title": title, "frequency": frequency, **tokens}


def film(
    frames: Mapping[str, Any],
    marks: Mapping[str, float] | None = None,
    levels: Mapping[str, float] | None = None,
) -> Panel:
    """An animation of an embedding, from `numberform.measures.circles.film`.

    `marks` and `levels` go on the plot of its curves.
    """
    return {"kind": "film", **frames, "marks": marks or {}, "levels": levels or {}}


def _check_panels(panels: Sequence[Panel]) -> Sequence[Panel]:
    if not all(isinstance(panel, dict) and "kind" in panel for panel in panels):
        raise TypeError("a figure's panels come from numberform.draw, such as draw.lines(x, ...)")
    return panels


def view(
    panels: Sequence[Panel],
    caption: str = "",
    note: str = "",
    view: Mapping[str, Any] | None = None,
    opening: bool = False,
) -> dict[str, Any]:
    """One call of `evidence.figure`, as results.json keeps it."""
    texts = {"caption": str(caption), "note": str(note)}
    return {**texts, "view": view, "opening": bool(opening), "panels": _check_panels(panels)}


def figure(*panels: Panel, title: str = "") -> Any:
    """The panels as a matplotlib figure."""
    if not panels:
        raise ValueError("a figure needs at least one panel")
    return stills.make_figure(_check_panels(panels), title)


def check_target(path: str | Path) -> None:
    """Refuse a figure that could not be written, before the work that it would show."""
    if Path(path).suffix[1:].lower() not in FORMATS:
        raise ValueError(f"cannot plot to {path}: its name must end in .{', .'.join(FORMATS)}")
    ensure_writable_directory(Path(path).parent, "the plot's directory")


def save(path: str | Path, *panels: Panel, title: str = "") -> None:
    """Write the panels as one figure, in the format that the name ends in."""
    check_target(path)
    kind = Path(path).suffix[1:].lower()
    write_atomically(Path(path), stills.encode_figure(figure(*panels, title=title), kind))


class Drawable:
    """For a result that has `panels`. A notebook draws it by itself."""

    def panels(self) -> list[Panel]:
        raise NotImplementedError

    def get_figure_title(self) -> str:
        return ""

    def plot(self, path: str | Path | None = None) -> Any:
        """A matplotlib figure or, with a `path`, that file: PNG, SVG or PDF."""
        if path is None:
            return figure(*self.panels(), title=self.get_figure_title())
        return save(path, *self.panels(), title=self.get_figure_title())

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()
