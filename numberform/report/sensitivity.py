"""What the choices of drawn protocols did to a claim, in words. It never changes an answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from numberform.judging.kinds.base import Finding
from numberform.judging.kinds.protocols import count_best_combination, get_extreme_thresholds
from numberform.judging.measurement import Measurement
from numberform.judging.verdicts import MANY_SEEDS, NEARLY_ALL
from numberform.report.wording import (
    describe_commonest_reason,
    describe_sparse_draws,
    describe_thresholds,
)
from numberform.text import format_list


@dataclass
class Count:
    """Of the `judged` draws with one value of a choice, `passing` pass."""

    why: str
    passing: int = 0
    judged: int = 0


@dataclass
class ChoiceRow:
    """One choice, with the count of cases whose answer it `decided`, or whose value it `moved`."""

    name: str
    decided: int = 0
    moved: int = 0
    values: dict[str, Count] = field(default_factory=dict)

    @property
    def contrast(self) -> str:
        """The best and the worst value, such as "47 of 53 pass with ReLU, 0 of 4 with tanh"."""
        judged = [(label, count) for label, count in self.values.items() if count.judged]
        judged.sort(key=lambda pair: -pair[1].passing / pair[1].judged)
        best, worst = (
            f"{count.passing} of {count.judged} with {f'“{label}”' if ' ' in label else label}"
            for label, count in (judged[0], judged[-1])
        )
        return f"{best.replace(' with ', ' pass with ', 1)}, {worst}"


@dataclass(frozen=True)
class Sensitivity:
    """Of the cases of one claim over drawn protocols. Counts are summed over `findings`.

    `descriptions` has a noun phrase for some of the choices, by name.
    """

    findings: Sequence[Finding]
    descriptions: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def rows(self) -> list[ChoiceRow]:
        """The choices that matter most come first."""
        rows: dict[str, ChoiceRow] = {}
        for finding in self.findings:
            for choice in finding.choices:
                rows.setdefault(choice.name, ChoiceRow(choice.name))
                for value in choice.values:
                    count = rows[choice.name].values.setdefault(value.label, Count(value.why))
                    count.passing += value.passing
                    count.judged += value.count
        decided = Counter(name for finding in self.findings for name in finding.deciding)
        named = Counter(name for finding in self.findings for name in finding.depends_on)
        for name, row in rows.items():
            row.decided, row.moved = decided[name], named[name] - decided[name]
        order = list(dict.fromkeys([*decided, *named, *rows]))  # ties go to the strongest
        return sorted(rows.values(), key=lambda r: (-r.decided, -r.moved, order.index(r.name)))

    @property
    def deciding(self) -> list[ChoiceRow]:
        return [row for row in self.rows if row.decided]

    @property
    def left_out(self) -> list[str]:
        """The reason for each draw that was left out."""
        return [why for finding in self.findings for why in finding.left_out.values()]

    def _list_wordings(self, judged_count: int) -> list[str]:
        """From the fullest to the shortest."""
        if self.deciding:
            first, *others = (self.descriptions.get(row.name, row.name) for row in self.deciding)
            contrast = self.deciding[0].contrast
            head = f"Sensitive to {first}" + (f" and {len(others)} more" if others else "")
            wordings = [
                f"{head}: {contrast}",
                f"{head}: {contrast.replace(' pass with ', ' with ', 1)}",
            ]
            if others:
                wordings.insert(
                    0, f"Sensitive to {first}: {contrast}; also to {format_list(others)}"
                )
                wordings.append(f"Sensitive to {format_list([first, *others])}")
            return [*wordings, head]
        counts = f"{sum(finding.passing or 0 for finding in self.findings)} of {judged_count} pass"
        if sparse := describe_sparse_draws(self.findings):
            return [f"Sensitivity: {counts}; {sparse}", f"Sensitivity: {counts}; too few draws"]
        return [f"Sensitivity: {counts}, and no one choice decides which"]

    def format_line(self, max_length: int | None = None) -> str:
        """One sentence, which drops detail to fit `max_length`, but never the draws left out."""
        left_out_count, case_count = len(self.left_out), len(self.findings)
        judged_count = sum(len(finding.per_seed) for finding in self.findings)
        pooled = f" in {case_count} cases" if case_count > 1 and not max_length else ""
        ending = f" ({left_out_count} of {left_out_count + judged_count} draws{pooled} left out)."
        lines = [text + ending for text in self._list_wordings(judged_count)]
        return next((line for line in lines if len(line) <= (max_length or len(line))), lines[-1])

    @property
    def line(self) -> str:
        """Such as "Sensitive to lr: 47 of 53 pass with 0.01, 0 of 4 with 0.1 (...)"."""
        return self.format_line()

    @property
    def left_out_reason(self) -> str:
        """A sentence on why draws were left out. Empty if none was."""
        reasons = self.left_out
        return f"Draws were left out {describe_commonest_reason(reasons)}." if reasons else ""


def describe_extreme_thresholds(measurement: Measurement) -> str:
    """The thresholds that nearly all draws meet, and that nearly all miss."""
    ends = get_extreme_thresholds(measurement)
    clauses = describe_thresholds(measurement, ends, ("meet", "miss"))
    on_measure = f" on “{measurement.name}”" if measurement.name else ""
    return clauses and f"{NEARLY_ALL:.0%} of the draws {clauses}{on_measure}."


def describe_choices(finding: Finding) -> list[str]:
    """The sentences that a case's reason gains from its choices."""
    deciding = Sensitivity([finding]).deciding
    sentences = [f"By {row.name}, {row.contrast}." for row in deciding]
    if len(deciding) > 1:
        labels, passing, count = count_best_combination(finding)
        best = format_list([f"{name} = {label}" for name, label in labels.items()])
        sentences.append(f"With {best} together, {passing} of {count} pass.")
    if moving := [name for name in finding.depends_on if name not in finding.deciding]:
        sentences.append(f"The value moves with {format_list(moving)}, but passing is not seen to.")
    if not finding.depends_on and len(finding.per_seed) >= MANY_SEEDS:
        sentences.append("No choice is seen to move the value.")
    is_short_of_draws = not finding.depends_on or len(finding.per_seed) >= MANY_SEEDS
    if is_short_of_draws and (sparse := describe_sparse_draws([finding])):
        sentences.append(f"There are {sparse}.")
    return sentences + list(filter(None, map(describe_extreme_thresholds, finding.measurements)))
