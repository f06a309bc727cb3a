"""The answers as tables for a spreadsheet or a paper, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from numberform.files import escape_csv_cell
from numberform.jsonable import convert_to_json
from numberform.judging.kinds.base import Finding
from numberform.judging.results import Result, Results
from numberform.report import latex, wording
from numberform.report.answer import Answer
from numberform.report.overview import Overview
from numberform.report.plots.style import capitalise_text
from numberform.text import format_case, format_range

CLAIM_HEADINGS = ("Claim", "Statement", "Source", "Answer", "Sensitivity")
# Each heading, with its column's fraction of the line in LaTeX.
CASE_COLUMNS = {
    "Case": 0.17, "Answer": 0.17, "Measure": 0.23, "Median [95% interval]": 0.17, "Needs": 0.12,
    "Seeds passing": 0.13,
}  # fmt: skip
ARM_COLUMNS = {
    "Arm": 0.23, "Learning rate": 0.2, "Got there": 0.17, "Median step": 0.18, "95% interval": 0.21,
}  # fmt: skip
COLUMN_GAP = r"\setlength{\tabcolsep}{0.01\linewidth}"
CSV_COLUMNS = (
    "claim", "case", "verdict", "measure", "median", "low", "high", "comparison", "threshold",
    "passing", "seeds", "reference", "fails_the_run", "reason", "statement", "source", "bound",
    "left_out", "depends_on", "earlier_verdict", "claim_answer", "origin", "study_of",
    "sensitivity",
)  # fmt: skip
BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read the file as UTF-8


def _list_answers(results: Results) -> Iterator[Answer]:
    """In the page's order, with each study over protocols after its claim."""
    for _, answers in Overview.from_results(results).sections:
        for answer in answers:
            yield from filter(None, [answer, answer.study])


def _list_absent_cases(results: Results) -> Iterator[tuple[str, str, str]]:
    for state, entries in ("not run", results.unfinished), ("gone", results.vanished):
        for entry in entries:
            yield entry["id"], format_case(entry["case"] or {}), state


def _describe_origin(answer: Answer) -> str:
    varied = answer.first.varies
    return f"sensitivity study of {varied}, {answer.label}" if varied else answer.label


def _make_claim_row(answer: Answer) -> list[str]:
    first, sensitivity = answer.first, answer.sensitivity.line if answer.sensitivity else ""
    result = f"{answer.phrase}; {_describe_origin(answer)}"
    return [answer.id, first.statement, wording.format_credit(first), result, sensitivity]


def _make_case_rows(answer: Answer) -> Iterator[list[str]]:
    """A row for each condition of each case."""
    for case in answer.cases:
        finding = case.finding
        verdict = ", ".join(filter(None, [wording.get_phrase(finding), wording.get_alert(case)]))
        left_out = f"{len(finding.left_out)} left out" if finding.left_out else ""
        for measurement in case.measurements:
            interval = wording.format_value_interval(measurement)
            yield [
                format_case(case.case),
                verdict,
                measurement.name,
                wording.format_value(measurement) + (interval and f" [{interval}]"),
                wording.format_threshold(measurement),
                "; ".join(filter(None, [wording.format_passing(measurement), left_out])),
            ]
        if not case.measurements:
            yield [format_case(case.case), verdict, case.reason.partition("\n")[0], "", "", ""]


def _make_records(answer: Answer, case: Result) -> Iterator[dict[str, Any]]:
    """A CSV row for each of the case's conditions, or one row if it has none."""
    finding = case.finding
    shared = {
        "claim": case.id,
        "case": format_case(case.case),
        "verdict": wording.WORDS[case.verdict].name,
        "reference": case.agreement and (wording.get_alert(case) or case.agreement.state),
        "fails_the_run": case.surprise,
        "reason": case.reason,
        "statement": case.statement,
        "source": wording.format_credit(case),
        "left_out": len(finding.left_out) if finding.per_seed or finding.left_out else None,
        "depends_on": ", ".join(finding.depends_on),
        "earlier_verdict": case.reference and wording.WORDS[case.reference.verdict].name,
        "claim_answer": answer.phrase,
        "origin": "reference" if case.is_recorded else "this run",
        "study_of": case.varies,
        "sensitivity": answer.sensitivity and answer.sensitivity.line,
    }
    for measurement in case.measurements:
        low, high = measurement.interval or (None, None)
        record = {
            "measure": measurement.name,
            "median": measurement.value,
            "low": low,
            "high": high,
        }
        for name in "comparison", "threshold", "passing", "bound":
            record[name] = getattr(measurement, name)
        yield shared | convert_to_json(record) | {"seeds": len(measurement.per_seed) or None}
    if not case.measurements:
        yield shared


def export_csv(results: Results) -> str:
    cases = ((answer, case) for answer in _list_answers(results) for case in answer.cases)
    rows = [row for answer, case in cases for row in _make_records(answer, case)]
    rows += [dict(zip(CSV_COLUMNS, row, strict=False)) for row in _list_absent_cases(results)]
    file = io.StringIO()
    table = csv.DictWriter(file, CSV_COLUMNS)
    table.writeheader()
    table.writerows({name: escape_csv_cell(cell) for name, cell in row.items()} for row in rows)
    return BYTE_ORDER_MARK + file.getvalue()


def _format_markdown_row(row: Sequence[str]) -> str:
    cells = (re.sub(r"[\\`*_[\]<>|&~$]", r"\\\g<0>", " ".join(cell.split())) for cell in row)
    return f"| {' | '.join(cells)} |\n"


def _format_markdown_table(headings: Sequence[str], rows: Iterable[list[str]]) -> str:
    head = _format_markdown_row(headings) + "|---" * len(headings) + "|\n"
    return head + "".join(map(_format_markdown_row, rows))


def export_markdown(results: Results) -> str:
    """A table of the claims, and one of their cases."""
    answers = list(_list_answers(results))
    rows = [
        [answer.id, *row, _describe_origin(answer)]
        for answer in answers
        for row in _make_case_rows(answer)
    ]
    rows += [[*row, "", "", "", "", ""] for row in _list_absent_cases(results)]
    claims = _format_markdown_table(CLAIM_HEADINGS, map(_make_claim_row, answers))
    return f"{claims}\n{_format_markdown_table(['Claim', *CASE_COLUMNS, 'Origin'], rows)}"


def export_latex(results: Results) -> str:
    """One long table, in which each claim heads its cases."""
    widths = CASE_COLUMNS.values()
    lines = [
        r"% Needs \usepackage{array, booktabs, longtable}",
        rf"\begingroup\footnotesize{COLUMN_GAP}",
        rf"\begin{{longtable}}{latex.format_columns(widths)}",
        rf"\toprule {latex.format_row([*CASE_COLUMNS])} \endhead",
    ]
    for answer in _list_answers(results):
        id, statement, credit, result, sensitivity = _make_claim_row(answer)
        heading = f"{id}: {statement} {credit and f'({credit})'} Answer: {result}. {sensitivity}"
        lines += [r"\midrule[0.1pt]", latex.format_spanning_row(heading, widths) + "*[1ex]"]
        previous_measure = None
        for case, verdict, measure, *values in _make_case_rows(answer):
            label = "as above" if measure == previous_measure else measure
            lines.append(latex.format_row([case, verdict, label, *values]))
            previous_measure = measure
    for id, case, state in _list_absent_cases(results):
        lines.append(latex.format_spanning_row(f"{id} {case}: {state}.", widths))
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}\endgroup", ""])


def make_arm_rows(finding: Finding) -> Iterator[list[str]]:
    """A row of `ARM_COLUMNS` for each arm, for the page and for LaTeX."""
    for arm in finding.arms:
        yield [
            arm.name,
            format_range(arm.learning_rates) if arm.learning_rates else "unknown",
            wording.format_reached(arm),
            wording.format_median_step(arm),
            wording.format_interval(arm.interval) or "unknown",
        ]


def export_arms(results: Results) -> str:
    """A short LaTeX table: each comparison's target, its arms, and their ratio."""
    cases, widths = [case for case in results.claims if case.finding.arms], ARM_COLUMNS.values()
    if not cases:
        raise ValueError("no case has arms to list: they come from evidence.sooner")
    lines = [r"% Needs \usepackage{array, booktabs}", rf"\begingroup\small{COLUMN_GAP}\noindent"]
    lines += [
        rf"\begin{{tabular}}{latex.format_columns(widths)}",
        r"\toprule",
        latex.format_row([*ARM_COLUMNS]),
    ]
    for case in cases:
        finding, (ratio,) = case.finding, case.measurements
        heading = f"Steps to {finding.target or 'the target'}: {case.title}"
        result = (
            f"{capitalise_text(ratio.name)}: {wording.format_measurement(ratio)}. "
            f"Answer: {wording.get_sentence(finding)}."
        )
        lines += [r"\midrule", latex.format_spanning_row(heading, widths), r"\addlinespace"]
        lines += map(latex.format_row, make_arm_rows(finding))
        lines.append(rf"\addlinespace {latex.format_spanning_row(result, widths)}")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}\endgroup", ""])


# Each format's name, the name of its file, and its writer.
FORMATS: dict[str, tuple[str, Callable[[Results], str]]] = {
    "CSV": ("verdicts.csv", export_csv),
    "Markdown": ("verdicts.md", export_markdown),
    "LaTeX": ("verdicts.tex", export_latex),
    "Arms": ("arms.tex", export_arms),
}
