"""Panels as a matplotlib figure, and a figure as the bytes of a file."""

import io
import math
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from numberform.jsonable import convert_to_json
from numberform.report.plots import charts, style, tokens
from numberform.report.plots.charts import SMALL, escape_text
from numberform.report.plots.style import Panel

PANEL_INCHES, ALONE_INCHES = (4.2, 3.9), (5.5, 4.1)
MAX_ROWS = 20
SIGNATURE = b"numberform"  # every file has it in `METADATA`
# Publishers refuse Type 3 fonts. With a fixed salt and no date, one figure is always one file.
SETTINGS: Any = {"pdf.fonttype": 42, "svg.hashsalt": "numberform"}
METADATA: dict[str, dict[str, str | None]] = {
    "svg": {"Creator": "numberform", "Date": None},
    "pdf": {"Creator": "numberform", "CreationDate": None},
    "png": {"Software": "numberform"},
}


class NotebookFigure(Figure):
    """A notebook draws a plain figure only once pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        return encode_figure(self, "png", dpi=90)


def _draw_table(axes: Any, panel: Panel) -> None:
    axes.set_axis_off()
    rows = panel["rows"][:MAX_ROWS]
    cells = [[escape_text(style.format_cell(cell)[:40]) for cell in row] for row in rows]
    if not (cells and panel["columns"]):
        return
    headings = [escape_text(name) for name in panel["columns"]]
    options = {"loc": "upper center", "cellLoc": "center", "edges": "horizontal"}
    axes.table(cells, colLabels=headings, **options).set_fontsize(SMALL)
    if omitted_count := len(panel["rows"]) - len(rows):
        axes.text(0.5, 0, f"and {omitted_count:,} more rows", ha="center", va="top", fontsize=SMALL)


def _draw_message(axes: Any, panel: Panel) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, escape_text(panel["text"], 36), ha="center", va="center", color="0.35")


DRAWERS = {
    "heat": charts.draw_heat_map,
    "circle": tokens.draw_tokens,
    "helix": tokens.draw_tokens,
    "table": _draw_table,
    "message": _draw_message,
}


def make_figure(panels: Sequence[Panel], title: str = "", note: str = "") -> Figure:
    """Up to three panels stand in a row, and four in a square. An animation gives its end."""
    static_panels: list[Panel] = []
    for panel in convert_to_json(panels):
        if "series" in panel:
            panel["series"] = [
                style.convert_seeds_to_dots(s, panel["kind"]) for s in panel["series"]
            ]
        static_panels += style.make_last_frame(panel) if panel["kind"] == "film" else [panel]
    columns = 2 if len(static_panels) == 4 else min(len(static_panels), 3)
    rows = math.ceil(len(static_panels) / columns)
    width, height = PANEL_INCHES if len(static_panels) > 1 else ALONE_INCHES
    canvas = NotebookFigure((width * columns, height * rows), layout="constrained")
    if title:
        canvas.suptitle(escape_text(title, round(11 * width * columns)), fontsize=11)
    if note:
        canvas.supxlabel(escape_text(note, round(15 * width * columns)), fontsize=SMALL)
    for index, panel in enumerate(static_panels, 1):
        axes = canvas.add_subplot(rows, columns, index)
        axes.set_title(escape_text(style.capitalise_text(panel.get("title", "")), 48), fontsize=10)
        if "series" in panel:
            charts.draw_chart(axes, panel, static_panels)
        else:
            DRAWERS[panel["kind"]](axes, panel)
    return canvas


def encode_figure(canvas: Figure, kind: str, dpi: int = 130) -> bytes:
    """`kind` is png, svg, pdf, or html for a page that holds the SVG."""
    if kind == "html":
        svg = encode_figure(canvas, "svg")
        return b'<!doctype html><meta charset="utf-8">' + svg[svg.index(b"<svg") :]
    file = io.BytesIO()
    with rc_context(SETTINGS):
        canvas.savefig(file, format=kind, dpi=dpi, metadata=METADATA[kind])
    return file.getvalue()
