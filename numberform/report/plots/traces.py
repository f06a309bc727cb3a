"""A panel as plotly takes it. The page adds the theme, and draws the panels that move.

`charts` draws a still figure from the same traces and layout, so the two cannot disagree.
"""

import html
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from numberform.report.plots import style
from numberform.report.plots.style import COLOURS, GREY, Panel, is_number

# Triangles and stars come last, since `MARKERS` has them too.
SYMBOLS = ("circle", "diamond", "square", "x", "cross", "triangle-up", "triangle-down", "star")
DASHES = ("solid", "dash", "dot", "dashdot")
# Each kind of point that is not a seed's exact value: its symbol, size in pixels, and legend label.
MARKERS = {
    "censored": ("triangle-up-open", 9, "seeds that never got there"),
    "at least": ("triangle-up-open", 7, "at least this"),
    "at most": ("triangle-down-open", 7, "at most this"),
    "median at least": ("triangle-up", 13, "the median is at least this"),
    "median at most": ("triangle-down", 13, "the median is at most this"),
    "published": ("star", 10, "published"),
}
MARKED_UP_TO = 16  # a longer line has no markers
MAX_TICKS, HOVER_WIDTH = 9, 28
Trace = dict[str, Any]


def escape_text(value: Any, width: int = 36) -> str:
    """Wrapped, and with nothing left that plotly would read as markup or as a template."""
    lines = (line for part in str(value).splitlines() for line in textwrap.wrap(part, width))
    return "<br>".join(html.escape(line, quote=False).replace("%", "&#37;") for line in lines)


def format_category(name: Any) -> str:
    return escape_text(name, 14)


def _make_hover_template(name: str, panel: Panel, last: str = "") -> str:
    lines = [f"<b>{escape_text(name, HOVER_WIDTH)}</b>" if name else ""]
    lines += [f"{escape_text(panel.get(f'{n}label', ''), HOVER_WIDTH)} %{{{n}}}" for n in "xy"]
    return "<br>".join(filter(None, [*lines, last])) + "<extra></extra>"


def _add_opacity(colour: str, opacity: float) -> str:
    return f"{colour}{round(255 * opacity):02x}"


def _has_dots(panel: Panel) -> bool:
    return any("dots" in series for series in panel["series"])


def _group_markers(series: Panel) -> dict[str, list[dict[str, Any]]]:
    """By key of `MARKERS`. Each has a `column` and a `y`, and may have a `text` or a bar."""
    markers = defaultdict(list)
    for column, censored in enumerate(series.get("censored") or ()):
        if censored:
            count = f"{censored['count']}/{censored['of']}"
            markers["censored"].append({"column": column, "y": censored["ceiling"], "text": count})
    for column, entries in enumerate(series.get("markers", ())):
        for entry in entries:
            markers[entry["kind"]].append(entry | {"column": column})
    return markers


def list_x_values(panel: Panel) -> list[Any]:
    return [key for series in panel["series"] for key in series["x"]]


def _list_y_values(panel: Panel) -> list[float]:
    """Every height that a chart's vertical axis must include, single seeds' curves aside."""
    values = [*panel.get("levels", {}).values()]
    values += [y for points in panel.get("highlights", {}).values() for _, y in points]
    for series in panel["series"]:
        columns = series["y"], series.get("low", ()), series.get("high", ())
        values += [y for group in (*columns, *series.get("dots", ())) for y in group]
        for markers in _group_markers(series).values():
            values += [marker.get(key) for marker in markers for key in ("y", "low", "high")]
    return [y for y in values if y is not None]


def _make_spread_traces(series: Panel, x: list[Any], colour: str, joined: bool) -> Iterator[Trace]:
    """Single seeds and intervals."""
    if seeds := series.get("seeds"):
        y = [value for seed in seeds for value in (*seed, None)]
        line = {"color": _add_opacity(colour, min(0.45, len(seeds) ** -0.45)), "width": 1}
        yield {"x": [*x, None] * len(seeds), "y": y, "mode": "lines", "line": line}
    if dots := series.get("dots"):
        xs = [key for key, values in zip(x, dots, strict=True) for _ in values]
        marker = {"color": colour, "size": 4, "opacity": 0.45}
        ys = [value for values in dots for value in values]
        yield {"x": xs, "y": ys, "mode": "markers", "marker": marker}
    if "low" in series and joined and len(x) > MARKED_UP_TO:
        fill = {"fill": "toself", "fillcolor": _add_opacity(colour, 0.18), "connectgaps": True}
        yield {"x": x + x[::-1], "y": series["low"] + series["high"][::-1], "mode": "none", **fill}
    elif "low" in series:
        ends = zip(series["low"], series["high"], strict=True)
        bars = {"x": [v for key in x for v in (key, key, key)], "mode": "lines"}
        yield bars | {"y": [v for pair in ends for v in (*pair, None)], "line": {"color": colour}}


def _make_legend_entry(kind: str, colour: str = GREY) -> Trace:
    """For a key of `MARKERS`. A filled symbol takes its outline's colour from the page's theme."""
    symbol, size, label = MARKERS[kind]
    marker = {"color": colour, "symbol": symbol, "size": size, "line": {"width": 0.8}}
    return {"name": label, "mode": "markers", "marker": marker, "x": [None], "y": [None]}


def _make_marker_traces(series: Panel, x: list[Any], colour: str) -> Iterator[Trace]:
    for kind, markers in _group_markers(series).items():
        trace = _make_legend_entry(kind, colour) | {"showlegend": False, "cliponaxis": False}
        trace |= {"x": [x[m["column"]] for m in markers], "y": [m["y"] for m in markers]}
        trace["hovertemplate"] = f"{trace['name']}: %{{y}}<extra></extra>"
        if kind == "censored":
            trace |= {"text": [m["text"] for m in markers], "textfont": {"size": 10}}
            trace |= {"mode": "markers+text", "textposition": "top center"}
        below, above = (
            [0 if m.get(end) is None else abs(m[end] - m["y"]) for m in markers]
            for end in ("low", "high")
        )
        if any(below + above):
            trace["error_y"] = {"array": above, "arrayminus": below, "thickness": 0.8, "width": 2}
        yield trace


def _make_series_traces(series: Panel, panel: Panel, index: int, named: bool) -> Iterator[Trace]:
    """`index` picks the colour, symbol and dashes. `named` is for a categorical x axis."""
    colour, kind, name = COLOURS[index % len(COLOURS)], panel["kind"], series["name"]
    x = [*map(format_category, series["x"])] if named else series["x"]
    group = {"legendgroup": str(index), "offsetgroup": str(index)}
    trace = group | {"name": escape_text(name), "showlegend": bool(name), "x": x, "y": series["y"]}
    if labels := series.get("labels"):
        trace["text"] = [escape_text(label, HOVER_WIDTH) for label in labels]
    trace["hovertemplate"] = _make_hover_template(name, panel, "%{text}" if labels else "")
    if kind == "bars":
        opacity = 0.6 if "dots" in series else 1
        yield trace | {"type": "bar", "marker": {"color": colour, "opacity": opacity}}
    for spread in _make_spread_traces(series, x, colour, joined=kind == "lines" and not named):
        yield group | spread | {"showlegend": False, "hoverinfo": "skip"}
    marker = {"color": colour, "symbol": SYMBOLS[index % len(SYMBOLS)], "size": 8}
    if kind == "scatter":
        marker |= {"size": 13} if len(x) == 1 else {"size": 7, "opacity": 0.7}
        yield trace | {"mode": "markers", "marker": marker}
    elif kind == "lines":
        # Without markers, a point between two gaps would not show.
        is_marked = len(x) <= MARKED_UP_TO or None in series["y"][1:]
        mode = "markers" if named else "lines+markers" if is_marked else "lines"
        # The dashes change when the colours run out.
        dash = DASHES[1 if series.get("dashed") else index // len(COLOURS) % len(DASHES)]
        line = {"color": colour, "dash": dash, "width": 1.5 if is_marked else 2.2}
        yield trace | {"mode": mode, "marker": marker, "line": line}
    for markers in _make_marker_traces(series, x, colour):
        yield group | markers


def _make_highlight_traces(panel: Panel) -> Iterator[Trace]:
    for name, points in panel.get("highlights", {}).items():
        marker = {"color": COLOURS[1], "symbol": "triangle-down", "size": 9}
        trace = {"x": [x for x, _ in points], "y": [y for _, y in points], "marker": marker}
        texts = {"name": escape_text(name), "hovertemplate": _make_hover_template(name, panel)}
        yield trace | texts | {"mode": "markers"}


def _make_reference_lines(panel: Panel, named: bool) -> list[dict[str, Any]]:
    """Levels run across the plot, and marks up it."""
    shapes: list[dict[str, Any]] = []
    for axis, other, key in ("y", "x", "levels"), ("x", "y", "marks"):
        for name, value in panel.get(key, {}).items():
            if value is None:
                continue
            position = format_category(value) if named and axis == "x" else value
            ends = {f"{axis}0": position, f"{axis}1": position, f"{other}0": 0, f"{other}1": 1}
            line = {"color": GREY, "width": 1.5, "dash": DASHES[1 + len(shapes) % 3]}
            rule = {"type": "line", f"{other}ref": "paper", "line": line, "layer": "above"}
            shapes.append(rule | ends | {"name": escape_text(name), "showlegend": True})
    return shapes


def _pad_range(values: Sequence[float], is_log: bool, fraction: float = 0.05) -> list[float]:
    """Plotly takes a logarithmic axis's range in powers of ten."""
    values = [math.log10(value) for value in values if value > 0] if is_log else values
    low, high = min(values, default=0), max(values, default=0)
    margin = fraction * (high - low) or 0.5
    return [low - margin, high + margin]


def _make_axis(panel: Panel, name: str, values: Sequence[Any]) -> dict[str, Any]:
    axis: dict[str, Any] = {"title": {"text": escape_text(panel.get(f"{name}label", ""))}}
    if not all(is_number(value) or value is None for value in values):
        return axis | {"type": "category"}
    axis["hoverformat"] = ",.4~r"
    present = [value for value in values if value is not None] or [0]
    if name in panel.get("log", ""):
        axis |= {"type": "log", "tickformat": ",~g"}
        powers = [math.log10(value) for value in present if value > 0] or [0]
        decades = max(powers) - min(powers)
        if decades < 1:
            return axis | {"nticks": 5}
        low, high = math.floor(min(powers)), math.ceil(max(powers))
        exponents = range(low, high + 1, (high - low) // 8 + 1)
        mantissas = (1, 2, 5) if decades < 2 else (1,)
        return axis | {"tickvals": [n * 10.0**p for p in exponents for n in mantissas]}
    extent = max(present) - min(present)
    if all(value == int(value) for value in present) and 0 < extent <= 12:
        axis["dtick"] = 1 if name == "x" or extent > 2 else None
    return axis


def _find_linked_panels(panel: Panel, charts: list[Panel], label: str) -> list[Panel]:
    """The panels whose axis has this one's label, and so should have its range."""
    return [p for p in charts if p is panel or (p.get(label) and p[label] == panel.get(label))]


def _make_x_axis(panel: Panel, charts: list[Panel]) -> dict[str, Any]:
    xs = list_x_values(panel)
    axis = _make_axis(panel, "x", xs)
    if axis.get("type") == "log":
        linked = (
            p for p in _find_linked_panels(panel, charts, "xlabel") if "x" in p.get("log", "")
        )
        xs = [x for p in linked for x in (*list_x_values(p), *p.get("marks", {}).values())]
        xs = [*filter(is_number, xs)]
        return _make_axis(panel, "x", xs) | {"range": _pad_range(xs, True, 0.025)}
    if axis.get("type") == "category":  # a column that has no point keeps its position
        names = list(dict.fromkeys(map(format_category, xs)))
        return axis | {"categoryarray": names, "range": [-0.5, len(names) - 0.5]}
    # Dots stand a little beside their x, so a few xs are themselves the ticks.
    if _has_dots(panel) and 0 < len(ticks := set(xs) - {None}) <= MAX_TICKS:
        return axis | {"tickvals": sorted(ticks), "dtick": None}
    return axis


def _make_y_axis(panel: Panel, charts: list[Panel]) -> dict[str, Any]:
    axis, is_log = _make_axis(panel, "y", _list_y_values(panel)), "y" in panel.get("log", "")
    if ends := panel.get("ylim"):
        axis["range"] = _pad_range([max(end, 1e-12) for end in ends] if is_log else ends, is_log)
    elif panel["kind"] == "lines" and _has_dots(panel):
        # Plotly would start at zero, and leave no margin beside a level.
        linked = _find_linked_panels(panel, charts, "ylabel")
        axis["range"] = _pad_range([y for other in linked for y in _list_y_values(other)], is_log)
    return axis


def convert_chart(panel: Panel, siblings: list[Panel]) -> dict[str, Any]:
    """A series keeps its colour in the panels of `siblings`, which share a figure."""
    charts = [sibling for sibling in siblings if "series" in sibling]
    names = list(dict.fromkeys(series["name"] for chart in charts for series in chart["series"]))
    x_axis, data = _make_x_axis(panel, charts), list[Trace]()
    named = x_axis.get("type") == "category"
    for series in panel["series"]:
        data += _make_series_traces(series, panel, names.index(series["name"]), named)
    marker_kinds = dict.fromkeys(kind for s in panel["series"] for kind in _group_markers(s))
    annotations = [*_make_highlight_traces(panel), *map(_make_legend_entry, marker_kinds)]
    shapes = _make_reference_lines(panel, named)
    layout: dict[str, Any] = {
        "xaxis": x_axis,
        "yaxis": _make_y_axis(panel, charts),
        "shapes": shapes,
    }
    # One series alone is named by its axis.
    layout["showlegend"] = len(panel["series"]) > 1 or bool(annotations or shapes)
    if _has_dots(panel) and x_axis.get("type") != "log":
        # The fraction of the distance between two xs that the series, side by side, leave empty.
        gap = 0.2 if panel["kind"] == "bars" else 0.4 if named or marker_kinds else 0.75
        layout |= {"scattermode": "group", "scattergap": gap, "bargap": gap}
    return {"kind": "chart", "data": data + annotations, "layout": layout}


def _convert_heat_map(panel: Panel) -> dict[str, Any]:
    z, (left, top), label = panel["z"], panel.get("first", (0, 0)), escape_text(panel["scale"])
    values = [value for row in z for value in row if value is not None]
    bar: dict[str, Any] = {"len": 0.7, "thickness": 9, "outlinewidth": 0, "xpad": 4}
    bar["title"] = {"text": label, "side": "right"}
    trace = {"type": "heatmap", "z": z, "x0": left, "y0": top, "colorscale": "Viridis"}
    floor, count = panel.get("floor"), style.count_classes(panel)
    hovered = f"{label} 10^%{{z:.2f}}" if floor else f"{label} %{{z}}"
    trace |= {"colorbar": bar, "hovertemplate": _make_hover_template("", panel, hovered)}
    if floor:
        trace["z"] = [[None if v is None else math.log10(max(v, floor)) for v in row] for row in z]
        bar["tickprefix"] = "10^"
    elif count:
        shades = enumerate([_add_opacity(GREY, 0.15), *COLOURS][:count])
        scale = [[(i + end) / count, shade] for i, shade in shades for end in (0, 1)]
        trace |= {"colorscale": scale, "zmin": -0.5, "zmax": count - 0.5}
        bar["dtick"] = 1
    elif min(values) < 0 < max(values):
        trace |= {"colorscale": "RdBu", "zmid": 0}
    no_grid = {"showgrid": False, "showline": False, "constrain": "domain"}
    x = _make_axis(panel, "x", range(len(z[0]) if z else 0)) | no_grid
    y = _make_axis(panel, "y", range(len(z))) | no_grid | {"autorange": "reversed"}
    if z and len(z[0]) == len(z):
        y["scaleanchor"] = "x"
    return {"kind": "chart", "data": [trace], "layout": {"xaxis": x, "yaxis": y}}


def convert_panel(panel: Panel, siblings: list[Panel]) -> dict[str, Any]:
    """A panel that moves gets all that does not depend on the reader's view."""
    if panel["kind"] == "heat":
        return _convert_heat_map(panel)
    if "series" in panel:
        return convert_chart(panel, siblings)
    if panel["kind"] == "film":
        circle, curves, leading, _ = style.make_last_frame(panel)
        rings = {"circle": circle, "leading": leading}
        labelled = {name: style.select_labelled_points(ring) for name, ring in rings.items()}
        panel = panel | {"curves": convert_chart(curves, [curves]), "labelled": labelled}
    else:
        panel = style.style_tokens(panel)
    texts = panel.keys() & {"labels", "groups", "axes"}
    return panel | {key: [*map(escape_text, panel[key])] for key in sorted(texts)}
