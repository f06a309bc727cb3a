"""Charts and heat maps on matplotlib's axes. A chart is drawn from the page's own traces."""

import html
import textwrap
from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm, ListedColormap, LogNorm
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from numberform.report.plots import style, traces
from numberform.report.plots.style import COLOURS, Panel
from numberform.report.plots.traces import Trace

# Matplotlib's name for each of plotly's.
SYMBOLS = dict(zip(("", *traces.SYMBOLS), ".oDsXP^v*", strict=True))
DASHES = dict(zip(traces.DASHES, ("-", "--", ":", "-."), strict=True))
POINTS_PER_PIXEL = {"line": 0.8, "marker": 0.7, ".": 1.25, "*": 1}  # the last two glyphs are small
MAX_BARS = 100  # more are drawn as lines, which is far quicker
SMALL = 8  # points


def escape_text(value: Any, width: int = 44) -> str:
    """Wrapped, and with nothing left that matplotlib would read as mathematics."""
    lines = (textwrap.fill(line, width) for line in str(value).splitlines())
    return "\n".join(lines).replace("$", r"\$")


def draw_legend(axes: Any, entries: dict[str, Any]) -> None:
    """Under the axes, where it hides nothing."""
    labels = [escape_text(f" {name}", 46) for name in entries]  # a leading _ would hide one
    wraps = max((tick.get_text().count("\n") for tick in axes.get_xticklabels()), default=0)
    offset = (0.48 if axes.get_xlabel() else 0.28) + 0.17 * wraps  # inches
    axes.legend(
        entries.values(),
        labels,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=axes.transAxes + ScaledTranslation(0, -offset, axes.figure.dpi_scale_trans),
        ncols=2 if max(map(len, labels)) < 32 else 1,
        frameon=False,
        fontsize=SMALL,
        handletextpad=0.2,
    )


def _label_axes(axes: Any, panel: Panel) -> None:
    axes.set_xlabel(escape_text(panel.get("xlabel", "")))
    axes.set_ylabel(escape_text(panel.get("ylabel", ""), 36))


def _convert_line(line: dict[str, Any]) -> dict[str, Any]:
    width = POINTS_PER_PIXEL["line"] * line.get("width", 2)
    return {"color": line["color"], "lw": width, "ls": DASHES[line.get("dash", "solid")]}


def _convert_marker(marker: dict[str, Any]) -> dict[str, Any]:
    name = marker.get("symbol", "")
    symbol = SYMBOLS[name.removesuffix("-open")]
    size = marker["size"] * POINTS_PER_PIXEL.get(symbol, POINTS_PER_PIXEL["marker"])
    options = {
        "color": marker["color"],
        "marker": symbol,
        "ms": size,
        "alpha": marker.get("opacity"),
    }
    if "line" in marker:
        outline = {"fillstyle": "none"} if name.endswith("-open") else {"mec": "black"}
        return options | outline | {"mew": 0.7, "zorder": 4}
    return options | {"mew": 1 if name else 0}


def _draw_trace(axes: Any, trace: Trace, x: np.ndarray, bar_width: float) -> Any:
    """Returns the artist that stands for `trace` in the legend."""
    y, marker = np.array(trace["y"], float), trace.get("marker", {})
    if trace.get("type") == "bar":
        if len(x) > MAX_BARS:
            return axes.vlines(x, 0, y, color=marker["color"], lw=0.8)
        return axes.bar(x, y, bar_width, color=marker["color"], alpha=marker["opacity"])
    if "fill" in trace:  # the outline goes out along the low ends, and back along the high ones
        (xs, _), (low, high) = np.split(x, 2), np.split(y, 2)
        return axes.fill_between(xs, low, high[::-1], color=trace["fillcolor"], lw=0)
    options = _convert_line(trace["line"]) if "lines" in trace["mode"] else {"ls": "none"}
    if "markers" in trace["mode"]:
        options |= _convert_marker(marker)
    if "text" in trace["mode"]:
        above = {"textcoords": "offset points", "ha": "center", "fontsize": 7}
        for text, *point in zip(trace["text"], x, y, strict=True):
            axes.annotate(text, point, (0, 6), color=marker["color"], **above)
    if "error_y" in trace:
        errors = np.array([trace["error_y"]["arrayminus"], trace["error_y"]["array"]])
        shown = errors.any(0)
        axes.errorbar(x[shown], y[shown], errors[:, shown], fmt="none", c="k", lw=0.7, capsize=2)
    # Each seed needs a line of its own, to be darker where it overlaps another.
    gaps = np.flatnonzero(np.isnan(x) & (trace["mode"] == "lines"))
    lines = [axes.plot(*part, **options)[0] for part in np.split(np.array([x, y]), gaps, 1)]
    return lines[0]


def _set_scale(axes: Any, name: str, layout: dict[str, Any], panel: Panel) -> None:
    """A logarithmic axis gets plain numbers as ticks, and enough of them under two decades."""
    axis, ends = getattr(axes, f"{name}axis"), layout.get("range")
    is_log = layout.get("type") == "log"
    if is_log and np.isinf(axis.get_minpos()):  # with no positive value, the axis stays linear
        axes.set(**{f"{name}lim": panel.get(f"{name}lim")})
        return
    if is_log:
        getattr(axes, f"set_{name}scale")("log", nonpositive="mask")
    if ends:
        axes.set(**{f"{name}lim": np.power(10.0, ends) if is_log else ends})
    if is_log:
        decades = np.ptp(np.log10(getattr(axes, f"get_{name}lim")()))
        mantissas = range(1, 10) if decades < 0.65 else (1, 2, 5) if decades < 2.1 else (1,)
        axis.set(major_locator=LogLocator(subs=tuple(mantissas)), minor_formatter=NullFormatter())
        axis.set_major_formatter("{x:,g}")
    elif "tickvals" in layout:
        axis.set_ticks(layout["tickvals"], [f"{tick:,g}" for tick in layout["tickvals"]])


def draw_chart(axes: Any, panel: Panel, siblings: list[Panel]) -> None:
    """`siblings` are the panels of the figure."""
    chart = traces.convert_chart(panel, siblings)
    layout, xs = chart["layout"], [x for x in traces.list_x_values(panel) if x is not None]
    indices = {name: index for index, name in enumerate(layout["xaxis"].get("categoryarray", ()))}

    def get_positions(values: list[Any]) -> np.ndarray:
        return np.array([indices.get(value, value) for value in values], float)

    groups = list(dict.fromkeys(t["offsetgroup"] for t in chart["data"] if "offsetgroup" in t))
    spacing = 1 if indices else min(np.diff(np.unique(xs)), default=1)
    width = spacing * (1 - layout.get("bargap", 0.2)) / max(len(groups), 1)
    is_bars = panel["kind"] == "bars" and layout["xaxis"].get("type") != "log"
    artists = []
    for trace in chart["data"]:
        x = get_positions(trace["x"])
        if "offsetgroup" in trace and (is_bars or "scattermode" in layout):
            x += width * (groups.index(trace["offsetgroup"]) - (len(groups) - 1) / 2)
        artists.append(_draw_trace(axes, trace, x, width))
    for shape in layout["shapes"]:
        is_level = "xref" in shape
        position = shape["y0"] if is_level else get_positions([shape["x0"]])[0]
        draw_line = axes.axhline if is_level else axes.axvline
        artists.append(draw_line(position, **_convert_line(shape["line"])))
    if indices:
        labels = {traces.format_category(x): escape_text(x, max(40 // len(indices), 8)) for x in xs}
        axes.set_xticks(get_positions([*labels]), labels.values())
    elif all(x == int(x) for x in xs):
        axes.locator_params("x", integer=True, min_n_ticks=1)
    for name in "xy":
        _set_scale(axes, name, layout[f"{name}axis"], panel)
    _label_axes(axes, panel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    entries = {
        html.unescape(item["name"].replace("<br>", "\n ")): artist
        for item, artist in zip(chart["data"] + layout["shapes"], artists, strict=True)
        if item.get("showlegend", True)
    }
    if entries and layout["showlegend"]:
        draw_legend(axes, entries)


def draw_heat_map(axes: Any, panel: Panel) -> None:
    z = np.array(panel["z"], float)
    if not z.size:
        return
    present, ticks = z[np.isfinite(z)], None
    colours: dict[str, Any] = {}
    if floor := panel.get("floor"):
        z = np.maximum(z, floor)
        colours = {"norm": LogNorm(floor, present.max(initial=10 * floor))}
    elif panel.get("limits"):
        colours = dict(zip(("vmin", "vmax"), panel["limits"], strict=True))
    elif count := style.count_classes(panel):
        shades, ticks = ListedColormap(["#edeeef", *COLOURS][:count]), range(count)
        colours = {"cmap": shades, "vmin": -0.5, "vmax": count - 0.5}
    elif present.min() < 0 < present.max():
        colours = {"cmap": "RdBu_r", "norm": CenteredNorm()}
    (rows, columns), (left, top) = z.shape, panel.get("first", (0, 0))
    edges = np.array([left, left + columns, top + rows, top]) - 0.5
    aspect = "equal" if rows == columns else "auto"
    image = axes.imshow(z, extent=edges, aspect=aspect, interpolation="none", **colours)
    axes.figure.colorbar(image, label=escape_text(panel["scale"]), shrink=0.75, ticks=ticks)
    _label_axes(axes, panel)
    axes.locator_params(integer=True, min_n_ticks=1)
    for axis, names in zip((axes.xaxis, axes.yaxis), panel.get("labels") or (), strict=False):
        font_size = min(SMALL, 200 / len(names))
        axis.set_ticks(range(len(names)), map(escape_text, names), fontsize=font_size)
