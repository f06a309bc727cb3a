"""The summary at the end of a run: a line for each claim and, with -v, for each case."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pytest

from numberform.judging.results import CaseMetadata, Results
from numberform.judging.verdicts import AgreementState, Verdict
from numberform.report import wording
from numberform.report.answer import Answer, group_by
from numberform.report.overview import Overview
from numberform.report.wording import WORDS
from numberform.text import format_case, format_count, format_list

WIDTH, MAX_FAILURES = 120, 12
MAX_ID_WIDTH, MAX_CELL_WIDTH, MIN_ANSWER_WIDTH = 38, 22, 14
GAP, INDENT = "  ", "      "
COLOURS = {Verdict.REPLICATED: "green", Verdict.ERROR: "red"}
Terminal = pytest.TerminalReporter


def _truncate(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 1] + "…"


def _write_wrapped(terminal: Terminal, text: str, indent: str = "", **markup: bool) -> None:
    for line in textwrap.wrap(text, WIDTH, initial_indent=indent, subsequent_indent=indent + GAP):
        terminal.write_line(line, **markup)


def _format_reference(answer: Answer) -> str:
    """The reference's mark, and its medians of the condition that this run shows."""
    if not answer.reference:
        return ""
    name = answer.main and answer.main.name
    medians = (one.medians for one in answer.reference.ranges if one.name == name)
    return f"{answer.reference.words.mark} {next(medians, '')}"


def _build_columns(answers: Sequence[Answer]) -> list[list[str]]:
    """Each column's heading and cells, without the columns that are empty."""
    counts = {n for answer in answers if answer.reference for n in answer.reference.seed_counts}
    seeds = f" ({min(counts)}{'+' * (len(counts) > 1)} seeds)" if counts else ""
    mains = [answer.main for answer in answers]
    columns = {
        "published": [answer.published for answer in answers],
        "this run's median": [main.medians if main else "" for main in mains],
        "needs": [main.threshold if main else "" for main in mains],
        f"reference{seeds}": [_format_reference(answer) for answer in answers],
    }
    return [[heading, *cells] for heading, cells in columns.items() if any(cells)]


def _format_table(answers: Sequence[Answer]) -> list[str]:
    """A line of headings, and then a line of at most WIDTH characters for each answer."""
    marks = [" ", *(answer.words.mark for answer in answers)]
    ids = ["claim", *(_truncate(answer.id, MAX_ID_WIDTH) for answer in answers)]
    columns = [marks, ids, *_build_columns(answers)]
    widths = [max(map(len, column)) for column in columns]
    widths[2:] = [min(width, MAX_CELL_WIDTH) for width in widths[2:]]
    while (answer_width := WIDTH - sum(widths) - len(GAP) * len(widths) - 1) < MIN_ANSWER_WIDTH:
        widths[max(range(2, len(widths)), key=lambda i: widths[i] - len(columns[i][0]))] -= 1
    briefs = ["answer", *(answer.format_brief(answer_width) for answer in answers)]
    lines = []
    for *row, brief in zip(*columns, briefs, strict=True):
        cells = (_truncate(cell, n).ljust(n) for cell, n in zip(row, widths, strict=True))
        mark, *rest = cells
        lines.append(f"  {mark} {GAP.join([*rest, brief])}")
    return lines


def _write_cases(terminal: Terminal, answer: Answer) -> None:
    _write_wrapped(terminal, answer.first.statement, INDENT, light=True)
    for case in answer.cases:
        finding = case.finding
        line = ": ".join(filter(None, [format_case(case.case), wording.get_phrase(finding)]))
        if case.reference:
            reference = Answer([case.reference])
            line += f"; {reference.label}: {reference.sentence}"
        _write_wrapped(terminal, line, INDENT)
        for one in case.measurements:
            passing = wording.format_passing(one)
            text = f"{one.name}: {wording.format_measurement(one)}"
            _write_wrapped(terminal, text + (passing and f"; {passing} seeds pass"), INDENT + GAP)
        is_plain = finding.kind == "seeds" and case.verdict.is_decided
        if not is_plain or finding.missing or finding.choices:
            _write_wrapped(terminal, case.reason, INDENT + GAP)


def _write_answers(terminal: Terminal, overview: Overview) -> None:
    is_verbose = terminal.verbosity > 0
    tallies = {author.heading: author.sentence for author in overview.authors if author.name}
    for heading, answers in overview.sections:
        _write_wrapped(
            terminal, ": ".join(filter(None, [heading, tallies.get(heading)])), bold=True
        )
        headings, *lines = _format_table(answers)
        terminal.write_line(headings, light=True)
        for answer, line in zip(answers, lines, strict=True):
            terminal.write_line(line, **{COLOURS.get(answer.verdict, "yellow"): True})
            if answer.sensitivity:
                max_length = None if is_verbose else WIDTH - len(INDENT)
                _write_wrapped(terminal, answer.sensitivity.format_line(max_length), INDENT)
            if is_verbose:
                _write_cases(terminal, answer)
                if answer.study and answer.study.id in overview.answers:
                    _write_cases(terminal, answer.study)
    terminal.write_line("")
    if not is_verbose:
        legend = "A range runs from the lowest case's median to the highest. -v gives every case."
        terminal.write_line(legend, light=True)
        return
    shown = {answer.verdict for _, answers in overview.sections for answer in answers}
    for words in (WORDS[verdict] for verdict in Verdict if verdict in shown):
        _write_wrapped(terminal, f"{words.mark} {words.name}: {words.rule}", light=True)


def _format_totals(results: Results) -> str:
    tally = Counter(case.verdict for case in results.claims if not case.varies)
    counts = [f"{tally[v]} {WORDS[v].get_predicate(tally[v])}" for v in Verdict if tally[v]]
    if study_count := len(results.claims) - tally.total():
        counts.append(f"{study_count} measured sensitivity")
    if results.unfinished:
        counts.append(f"{len(results.unfinished)} did not run")
    trained, reused = format_count(results.runs["trained"], "run"), results.runs["reused"]
    return f"Cases: {format_list(counts)}. {trained} trained, {reused:,} reused."


def _write_agreement(terminal: Terminal, results: Results) -> None:
    compared = [(case, case.agreement) for case in results.claims if case.agreement]
    total = len(compared) + len(results.vanished)
    if not total:
        return
    agreeing = sum(one.state == AgreementState.AGREES for _, one in compared)
    terminal.write_line(
        f"Agreement with the reference: {agreeing} of {format_count(total, 'case')}."
    )
    paired, same = sum(one.paired for _, one in compared), sum(one.same for _, one in compared)
    if paired:
        terminal.write_line(f"On the recorded seeds, {same:,} of {paired:,} values are the same.")
    for case, one in compared:
        if one.state == AgreementState.SUSPECT:
            text = f"may differ from the reference: {one.reason}. Its seeds cannot settle that"
        elif one.same < one.paired and not one.fails:
            text = (
                f"gives {one.same} of the {one.paired} recorded values. Rounding on another "
                "machine, or chance that no seed fixes, could explain the others"
            )
        else:
            continue
        _write_wrapped(terminal, f"Notice: {case.title} {text}.", yellow=True)


def _write_failures(terminal: Terminal, results: Results) -> None:
    for reason, entries in group_by(results.unfinished, lambda e: e.get("reason", "")).items():
        ids = dict.fromkeys(entry["id"] for entry in entries)
        why = f" ({reason})" if reason else ""
        _write_wrapped(terminal, f"Not run in full: {', '.join(ids)}{why}", red=True)
    failing = [case for case in results.claims if case.surprise]
    shown = failing if terminal.verbosity > 0 else failing[:MAX_FAILURES]
    for case in shown:
        is_error = case.verdict == Verdict.ERROR
        label = "ERROR" if is_error else wording.get_alert(case).upper()
        why = case.reason if is_error else str(case.surprise)
        # These lines are not wrapped, so that they can be searched for and copied.
        first_line = why.partition("\n")[0]
        terminal.write_line(f"{label} {case.title}: {first_line}", red=True)
        terminal.write_line(f"  {case.command}")
    if omitted_count := len(failing) - len(shown):
        terminal.write_line(f"{omitted_count} more fail the run: -v lists them", red=True)


def write_summary(terminal: Terminal, results: Results) -> None:
    terminal.section("verdicts")
    _write_answers(terminal, Overview.from_results(results))
    _write_wrapped(terminal, _format_totals(results))
    _write_agreement(terminal, results)
    for notice in results.notices:
        terminal.write_line(f"Notice: {notice}", yellow=True)
    _write_failures(terminal, results)


def write_vanished(terminal: Terminal, vanished: Sequence[dict[str, Any]]) -> None:
    for gone in vanished:
        title = CaseMetadata(id=gone["id"], case=gone["case"] or {}).title
        what = "claim" if gone["case"] is None else "case"
        text = f"MISSING {title}: {gone['path']} records this {what}, but no test has it"
        terminal.write_line(text, red=True)
    if vanished:
        terminal.write_line("  If that is meant, run again with --update-reference.")
