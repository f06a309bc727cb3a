"""What the page and the still figures agree on: colours, symbols, views and which labels to show.

Every function takes a panel as results.json keeps it, with lists for arrays and None for NaN.
"""

import colorsys
import math
import re
from typing import Any

import numpy as np

from numberform.text import format_case, format_number

Panel = dict[str, Any]

# Each can be told from the others, on a light page and on a dark one.
COLOURS = (
    "#2b7bd0", "#e2672a", "#1a9e63", "#9a63dc", "#c9a20e",
    "#e562a8", "#2cb9d0", "#96603f", "#858c96", "#8ab82b",
)  # fmt: skip
GREY = "#858c96"
MAX_CLASSES = 8  # a heat map of so few whole numbers gets a colour for each, and no scale
ALL_LABELLED = 24  # with more tokens, only those far enough apart are labelled
TURN, TILT = -20, 52  # in degrees: a tilt of 0 is from the side, and 90 along the axis
HELIX_AXES = ("nearest cos t", "nearest sin t", "nearest t")
FILM_TITLES = (
    "The best circle at this step", "Accuracy and circle score",
    "The first two principal components", "The embedding's spectrum",
)  # fmt: skip
FILM_CURVES = {
    "train_accuracy": "train", "test_accuracy": "test", "unseen_accuracy": "mirror-unseen",
    "score": "circle score",
}  # fmt: skip


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def capitalise_text(text: str) -> str:
    """Only a plain first word changes: λ is not Λ."""
    return re.sub(r"^[a-z](?=[a-z])|^a(?= )", lambda letter: letter[0].upper(), text)


def format_cell(value: Any) -> str:
    if isinstance(value, dict):
        return format_case(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return format_number(value) if isinstance(value, float | None) else str(value)


def convert_seeds_to_dots(series: Panel, kind: str) -> Panel:
    """A copy. Seeds that make no line of their own become `dots`, a list for each x."""
    if "seeds" not in series or (kind == "lines" and len(series["x"]) > 1):
        return dict(series)
    others = {name: value for name, value in series.items() if name != "seeds"}
    return others | {"dots": list(zip(*series["seeds"], strict=True))}


def count_classes(panel: Panel) -> int:
    """How many classes a heat map has, or 0 if its values need a scale."""
    values = {value for row in panel["z"] for value in row if value is not None} or {0}
    return int(max(values)) + 1 if values <= set(range(MAX_CLASSES)) else 0


def _format_colour(hue: float, saturation: float, lightness: float) -> str:
    channels = colorsys.hls_to_rgb(hue % 1, lightness, saturation)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def _get_token_colours(panel: Panel) -> list[str]:
    """Round the colour wheel once in each period, or from blue to red if there is none."""
    ranks = panel["places"]
    frequency = len(ranks) / panel["period"] if panel.get("period") else panel.get("frequency")
    if frequency is None:
        return [_format_colour(0.6 + 0.46 * rank / len(ranks), 0.62, 0.5) for rank in ranks]
    return [_format_colour(rank * frequency / len(ranks), 0.68, 0.5) for rank in ranks]


def get_colour_key(panel: Panel) -> str:
    if panel.get("key"):
        return panel["key"]
    if panel.get("period") or panel.get("frequency") is not None:
        return "Colour is the angle that a point should have."
    return "Colour runs from blue to red, in order."


def project_points(points: Any, turn: float, tilt: float) -> np.ndarray:
    """Points [count, 3] as seen on the page: [count, 2]."""
    (x, y, z), turn, tilt = np.array(points, float).T, math.radians(turn), math.radians(tilt)
    depth = x * math.sin(turn) + y * math.cos(turn)
    horizontal = x * math.cos(turn) - y * math.sin(turn)
    return np.column_stack([horizontal, z * math.cos(tilt) + depth * math.sin(tilt)])


def get_opening_points(panel: Panel) -> np.ndarray:
    """A circle's or a helix's points as they are first seen: [count, 2]."""
    points = np.nan_to_num(np.array(panel["points"], float))
    if panel["kind"] == "helix":
        return project_points(points.reshape(-1, 3), panel["turn"], panel["tilt"])
    return points.reshape(-1, 2)


def select_labelled_points(panel: Panel) -> list[int]:
    """Which of a circle's or a helix's points get a label. They keep it however they move."""
    if "labelled" in panel:
        return panel["labelled"]
    flat = get_opening_points(panel)
    if len(flat) <= ALL_LABELLED:
        return list(range(len(flat)))
    min_distance, chosen = abs(flat).max() / 3.5, [0]
    for index, point in enumerate(flat):
        if np.linalg.norm(flat[chosen] - point, axis=1).min() > min_distance:
            chosen.append(index)
    return chosen


def style_tokens(panel: Panel) -> Panel:
    """A circle or a helix with its `colours`, its `labelled` points, and a helix's defaults."""
    if panel["kind"] == "helix":
        panel = {"turn": TURN, "tilt": TILT, "axes": HELIX_AXES} | panel
    return panel | {"colours": _get_token_colours(panel), "labelled": select_labelled_points(panel)}


def make_last_frame(film: Panel) -> list[Panel]:
    """An animation as it ends, as the panels of a still figure."""
    tokens = {"kind": "circle"} | {name: film[name] for name in ("places", "labels", "frequency")}
    circle, leading = (tokens | {"points": film[name][-1]} for name in ("circle", "leading"))
    series = [
        {"name": name, "x": film["step"], "y": film[key], "dashed": key == "unseen_accuracy"}
        for key, name in FILM_CURVES.items()
        if film.get(key)
    ]
    curves = {"kind": "lines", "series": series, "xlabel": "training step", "log": "x"}
    curves |= {"ylim": [0, 1], "marks": film.get("marks", {}), "levels": film.get("levels", {})}
    shares = film["spectrum"][-1]
    bars = [{"name": "", "x": list(range(1, len(shares) + 1)), "y": shares}]
    spectrum = {
        "kind": "bars",
        "series": bars,
        "xlabel": "frequency",
        "ylabel": "share of variance",
    }
    panels: list[Panel] = [circle, curves, leading, spectrum]
    titles = [f"The circle at step {film['step'][-1]:,}", *FILM_TITLES[1:]]
    return [panel | {"title": title} for panel, title in zip(panels, titles, strict=True)]
