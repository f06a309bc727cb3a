"""Circles and helices on matplotlib's axes: a labelled point for each token."""

from typing import Any

import numpy as np
from matplotlib.patheffects import withStroke

from numberform.report.plots import style
from numberform.report.plots.charts import SMALL, draw_legend, escape_text
from numberform.report.plots.style import GREY, Panel

SYMBOLS = "os^D"
AXIS_DASHES = (":", "--", "-.")
HALO = [withStroke(linewidth=2.5, foreground="white")]
DIRECTIONS = np.array([(np.cos(a), np.sin(a)) for a in np.arange(16) * np.pi / 8])
# As fractions of the largest coordinate, in the smallest panel: one above a legend.
CHARACTER_WIDTH, LINE_HEIGHT, MARKER_RADIUS = 0.085, 0.14, 0.06
LABEL_GAPS = np.array([0.09, 0.22, 0.38, 0.55])
LABEL_LIMITS = 1.9, 1.3  # a panel is wider than its square axes


def _draw_labels(axes: Any, panel: Panel, flat: np.ndarray, reach: float) -> None:
    """Put each label at the nearest position where its box overlaps no marker and no label."""
    centres = points = flat / reach
    half_sizes = np.full(points.shape, MARKER_RADIUS)
    gaps = LABEL_GAPS.repeat(len(DIRECTIONS))
    directions = np.tile(DIRECTIONS, (len(LABEL_GAPS), 1))
    for index in panel["labelled"]:
        label, point = escape_text(panel["labels"][index]), points[index]
        half_size = np.array([CHARACTER_WIDTH * len(label), LINE_HEIGHT]) / 2
        anchors = point + gaps[:, None] * directions
        candidates = anchors + half_size * np.clip(2 * directions, -1, 1)
        separations = (abs(candidates[:, None] - centres) - half_size - half_sizes).max(2)
        overlaps = np.maximum(0.02 - separations, 0).sum(1)
        overflows = np.maximum(abs(candidates) + half_size - LABEL_LIMITS, 0).sum(1)
        best = np.argmin(10 * (overlaps + overflows) + gaps - directions @ point / 30)
        centres = np.vstack([centres, candidates[best]])
        half_sizes = np.vstack([half_sizes, half_size])
        if gaps[best] > LABEL_GAPS[0]:
            axes.plot(*(reach * np.array([point, anchors[best]])).T, color=GREY, lw=0.5)
        options = {"ha": "center", "va": "center", "fontsize": SMALL + 1, "path_effects": HALO}
        axes.text(*reach * candidates[best], label, zorder=2.5, **options)  # below the markers


def _draw_helix_lines(axes: Any, panel: Panel, flat: np.ndarray, reach: float) -> dict[str, Any]:
    """The three axes and the line through the points. Returns the axes, for the legend."""
    tips = style.project_points(reach * np.eye(3), panel["turn"], panel["tilt"])
    # The legend names the axes, since a name beside one can collide with the points' labels.
    entries = {
        name: axes.plot([0, x], [0, y], dash, color=GREY, lw=0.8)[0]
        for (x, y), name, dash in zip(tips, panel["axes"], AXIS_DASHES, strict=True)
    }
    joined = flat[np.argsort(panel["places"])]
    axes.plot(*joined.T, color=GREY, lw=min(1.3, 45 / len(flat) + 0.2))
    return entries


def draw_tokens(axes: Any, panel: Panel) -> None:
    if not panel["points"]:
        return
    panel = style.style_tokens(panel)
    flat = style.get_opening_points(panel)
    reach = float(abs(flat).max(initial=1e-9))
    entries = _draw_helix_lines(axes, panel, flat, reach) if panel["kind"] == "helix" else {}
    colours, size = np.array(panel["colours"]), np.clip(1200 / len(flat), 4, 55)
    groups = np.array(panel.get("groups") or [""] * len(flat))
    for number, group in enumerate(dict.fromkeys(groups)):
        symbol, members = SYMBOLS[number % len(SYMBOLS)], groups == group
        axes.scatter(*flat[members].T, size, colours[members], marker=symbol, zorder=3, lw=0)
        if group:
            entries[group] = axes.plot([], [], symbol, color=GREY)[0]
    _draw_labels(axes, panel, flat, reach)
    ends = (-1.25 * reach, 1.25 * reach)
    axes.set(xlim=ends, ylim=ends, xticks=[], yticks=[], aspect="equal", frame_on=False)
    axes.set_xlabel(escape_text(style.get_colour_key(panel), 56), fontsize=SMALL, color="0.35")
    if len(entries) > 1:
        draw_legend(axes, entries)
