"""Fills in the page."""

import base64
import inspect
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from numberform import text
from numberform.judging.results import Results
from numberform.judging.verdicts import Verdict
from numberform.report import default_figures, exports, strips, summary, wording
from numberform.report.answer import Answer
from numberform.report.overview import Overview
from numberform.report.plots import style, traces

MAX_TITLE_FILES = 3
# Each public function of these modules is a filter under its own name.
FILTERS: dict[str, Callable[..., Any]] = {
    name: function
    for module in (text, style, default_figures, exports, strips, summary, wording)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
GLOBALS = {
    "Verdict": Verdict, "wording": wording, "style": style, "set": set, "TERMS": summary.TERMS,
    "Answer": Answer, "ARM_COLUMNS": exports.ARM_COLUMNS,
}  # fmt: skip


def _read_plotly_script() -> str:
    # Found without importing plotly, whose Python side the page does not use.
    package = Path(str(getattr(find_spec("plotly"), "origin", ""))).parent
    return (package / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _encode_downloads(results: Results) -> dict[str, tuple[str, str]]:
    """Each export's name, the name of its file, and its content as a data URL."""
    downloads = {}
    for name, (file, write) in exports.FORMATS.items():
        if write is not exports.export_arms or any(case.finding.arms for case in results.claims):
            content = base64.b64encode(write(results).encode(errors="replace")).decode()
            downloads[name] = file, f"data:text/plain;base64,{content}"
    return downloads


def _get_title(results: Results) -> str:
    files = list(dict.fromkeys(case.file for case in results.claims if case.file))
    is_listed = 0 < len(files) <= MAX_TITLE_FILES
    default = f"Claims in {text.format_list(files)}" if is_listed else "Claims"
    return results.title or (results.story or {}).get("title") or default


def render_page(results: Results) -> bytes:
    overview, plots = Overview.from_results(results), list[dict[str, Any]]()

    def register_plot(panel: style.Panel, siblings: list[style.Panel]) -> int:
        """Store `panel` for the page's script, and return its index."""
        plots.append(traces.convert_panel(panel, siblings))
        return len(plots) - 1

    jinja = Environment(
        loader=FileSystemLoader(summary.TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.policies["json.dumps_kwargs"] = {"separators": ",:"}
    jinja.filters |= FILTERS | {
        "render_prose": partial(summary.render_prose, ids=overview.answers),
        "register_plot": register_plot,
        "get_words": wording.WORDS.get,
    }
    jinja.globals |= GLOBALS | {"unfinished": Counter(entry["id"] for entry in results.unfinished)}
    page = jinja.get_template("page.html").render(
        results=results,
        overview=overview,
        title=_get_title(results),
        story=results.story or {},
        exports=_encode_downloads(results),
        plots=plots,
        plotly=_read_plotly_script,
    )
    return page.encode(errors="replace")
