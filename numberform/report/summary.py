"""The filters that the page's templates apply to claims, cases and texts."""

import os
import re
import shlex
import tomllib
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import quote

from markupsafe import Markup, escape

from numberform.judging.measurement import Measurement
from numberform.judging.results import Result, reduce_to_median
from numberform.judging.verdicts import Verdict
from numberform.report.answer import Answer
from numberform.report.default_figures import get_axis_parameter
from numberform.report.overview import Overview
from numberform.report.plots.style import capitalise_text, format_cell
from numberform.report.wording import format_measurement, get_alert, get_sentence
from numberform.text import format_case, format_number

ABBREVIATIONS = {"r2": "R²", "pca": "PCA", "rmse": "RMSE", "llc": "LLC"}
BOUND_SIGNS = {"at least": "≥", "at most": "≤"}
TEMPLATES = Path(__file__).with_name("templates")
# The terms that a newcomer needs defined, each with the `pattern` of its uses and what it `means`.
TERMS = tomllib.loads((TEMPLATES / "terms.toml").read_text("utf-8"))


def make_anchor(id: str, case: dict[str, Any] | None = None) -> str:
    """The same in every report. With `case`, even an empty one, it is that case's."""
    encode = partial(quote, safe="", errors="replace")
    named = (f"{encode(n)}={encode(str(v))}" for n, v in sorted((case or {}).items()))
    return f"claim-{encode(id)}" + ("" if case is None else f"/{'/'.join(named)}")


def format_name(name: str) -> str:
    return " ".join(ABBREVIATIONS.get(word, word) for word in name.split("_"))


def render_prose(text: str, ids: Collection[str] = ()) -> Markup:
    """Escaped, with backticks as code, which is a link if it is one of these claims' `ids`."""
    pieces = re.split(r"`([^`]+)`", text)
    for i, piece in enumerate(pieces):
        pieces[i] = Markup("<code>{}</code>").format(piece) if i % 2 else escape(piece)
        if i % 2 and piece in ids:
            pieces[i] = Markup('<a href="#{}">{}</a>').format(make_anchor(piece), pieces[i])
    return Markup().join(pieces)


def format_sentence(text: str) -> str:
    return capitalise_text(text if text.endswith((".", "?", "!")) else f"{text}.")


def find_new_terms(texts: Sequence[str], defined: set[str]) -> list[str]:
    """The keys of `TERMS` that `texts` are the first to use. They are added to `defined`."""
    text = " ".join(texts)
    new = [n for n in TERMS if n not in defined and re.search(TERMS[n]["pattern"], text, re.I)]
    defined.update(new)
    return new


def filter_by_alert(cases: Sequence[Result], word: str) -> list[Result]:
    return [case for case in cases if get_alert(case) == word]


def list_details(case: Result) -> list[tuple[str, str]]:
    details = case.finding.details
    return [(format_name(name), format_cell(reduce_to_median(details[name]))) for name in details]


def format_tooltip(case: Result) -> str:
    """The answer with what was measured, which the worst margin of several conditions is not."""
    lines = [": ".join(filter(None, [format_case(case.case), get_sentence(case.finding)]))]
    measured = [f"{each.name}: {format_measurement(each)}" for each in case.measurements]
    lines += measured or [case.reason]
    lines.append("; ".join(f"{name} {value}" for name, value in list_details(case)[:4]))
    return "\n".join(filter(None, lines))


def format_seed_values(
    measurement: Measurement, bounds: Sequence[str] = ()
) -> Iterator[tuple[str, bool | None]]:
    """Each seed's value, with its sign if it is one of `bounds`, and whether it passes."""
    for value, passes, bound in zip_longest(measurement.per_seed, measurement.passes, bounds):
        yield BOUND_SIGNS.get(bound, "") + format_number(value, measurement.threshold), passes


def make_study_command(case: Result, claim_command: str) -> str:
    """The command that runs a recorded study's case, from that of the claim which it varies."""
    arguments = shlex.split(claim_command) if case.is_recorded else []
    if "--claim" not in arguments:
        return ""
    arguments = [*arguments[: arguments.index("--claim")], "--claim", case.id]
    if arguments[0] == "pytest":  # the study is in the claim's directory, or in one below it
        arguments[1] = os.path.dirname(arguments[1]) or "."
    for name, value in case.case.items():
        arguments += ["--case", f"{name}={value}"]
    if seeds := [*case.finding.seeds, *case.finding.left_out]:
        arguments += ["--seeds", str(len(seeds)), "--first-seed", str(min(seeds))]
    return shlex.join(arguments)


def get_explanation(case: Result) -> str:
    """What the claim's writer said of a case that does not hold, unless the run contradicts it."""
    if case.why_not:
        return case.why_not
    is_confirmed = not case.surprise and case.verdict != Verdict.VACUOUS
    return case.recorded.reason if case.recorded and is_confirmed else ""


def get_shared_explanation(answer: Answer) -> str:
    """One that differs between cases stays with its case."""
    doubts = answer.by_verdict.keys() - {Verdict.REPLICATED, Verdict.VACUOUS, Verdict.ERROR}
    return answer.get_shared_text(get_explanation) if doubts else ""


def group_cells(cases: Sequence[Result]) -> dict[str, list[tuple[str, Result]]]:
    """The cases as lines of cells: one parameter runs along a line, and the rest name it."""
    lines: dict[str, list[tuple[str, Result]]] = {}
    name = get_axis_parameter(cases)
    for case in cases:
        others = dict(case.case)
        value = others.pop(name, "")
        heading = filter(None, [format_case(others), "" if isinstance(value, str) else name])
        lines.setdefault(", ".join(heading), []).append((str(value), case))
    return lines


def group_headlines(overview: Overview, story: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The opening table's rows, by author, in the story's order.

    A row has what the source `says`, and what a `condition` has `measured`. The story's texts
    describe a claim's first condition.
    """
    by_author: dict[str, list[dict[str, Any]]] = {}
    ids = dict.fromkeys([*story.get("headline", ()), *overview.answers])
    for answer in filter(None, map(overview.answers.get, ids)):
        first, texts = answer.first, story.get("headline", {}).get(answer.id, {})
        if first.headline and not first.varies:
            condition = answer.ranges[0] if texts and answer.ranges else answer.main
            defaults = {"says": first.statement, "measured": condition.name if condition else ""}
            row = defaults | texts | {"answer": answer, "condition": condition}
            author = first.source.author if first.source and not first.ours else ""
            by_author.setdefault(author, []).append(row)
    return by_author
