"""One answer for each claim: what its cases measured, in words that say where it holds."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from numberform.judging.measurement import MATCHES, WITHIN, Measurement, has_value
from numberform.judging.results import Result
from numberform.judging.verdicts import AgreementState, Verdict, combine_verdicts
from numberform.report import wording
from numberform.report.case_labels import describe_cases, find_distinguishing_parameters
from numberform.report.plots.style import capitalise_text
from numberform.report.sensitivity import Sensitivity
from numberform.report.wording import WORDS, format_threshold, format_value, get_phrase
from numberform.text import format_case, format_count, format_list, format_range

MAX_BRIEF_LENGTH, FEW_CASES = 110, 4


def group_by[T, K](items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the order of each key's first item."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups


def get_current_reference(case: Result) -> Result | None:
    """None if the case has changed since its reference was recorded."""
    is_changed = case.agreement and case.agreement.state == AgreementState.CHANGED
    return None if is_changed else case.reference


def _get_margin(measurement: Measurement) -> float:
    value, threshold = measurement.value or 0, measurement.threshold
    if measurement.comparison == MATCHES:
        return -abs(value - threshold)
    if measurement.comparison == WITHIN:
        return 1 - abs(value) / threshold
    return value - threshold if ">" in measurement.comparison else threshold - value


@dataclass(frozen=True)
class Range:
    """One measured condition, in each of the cases that have it."""

    name: str
    cases: Sequence[tuple[Result, Measurement]]

    @property
    def share(self) -> float:
        """Of the seeds that meet it, averaged over the cases."""
        return fmean((one.passing or 0) / (len(one.per_seed) or 1) for _, one in self.cases)

    @property
    def _measured(self) -> list[tuple[Result, Measurement]]:
        """The cases that have a value, in its order."""
        measured = (pair for pair in self.cases if has_value(pair[1].value))
        return sorted(measured, key=lambda pair: pair[1].value or 0)

    @property
    def _tightest(self) -> tuple[Result, Measurement]:
        return min(self._measured, key=lambda pair: _get_margin(pair[1]), default=self.cases[0])

    @property
    def _has_one_threshold(self) -> bool:
        return len({one.threshold for _, one in self.cases}) == 1

    @property
    def text(self) -> str:
        """Each number is given with its case, so that two medians never read as an interval."""
        measured = self._measured
        if len(self.cases) == 1 or not measured:
            return wording.format_measurement(self.cases[0][1])
        if not self._has_one_threshold:
            case, tightest = self._tightest
            text = wording.format_measurement(tightest)
            return f"{text} ({format_case(case.case)}: the tightest case)"
        lowest, highest = measured[0][1], measured[-1][1]
        noun = "medians" if len(lowest.per_seed) else "values"
        needs = f"needs {format_threshold(lowest)}"
        if format_value(lowest) == format_value(highest) and len(measured) == len(self.cases):
            return f"all {noun} {format_value(lowest)}; {needs}"
        ends = [measured[0], measured[-1]][: len(measured)]
        named = [f"{format_value(one)} ({format_case(case.case)})" for case, one in ends]
        if len(self.cases) == 2 or len(named) == 1:
            return f"{noun} {format_list(named)}; {needs}"
        return f"{noun} from {named[0]} up to {named[1]}; {needs}"

    @property
    def medians(self) -> str:
        """The least to the greatest median, or the tightest case's if the thresholds differ."""
        _, tightest = self._tightest
        is_comparable = self._has_one_threshold or tightest.comparison == MATCHES
        if len(self._measured) < 2 or not is_comparable:
            return format_value(tightest)
        return format_range((one.value for _, one in self._measured), tightest.threshold)

    @property
    def threshold(self) -> str:
        """What `medians` must meet."""
        _, tightest = self._tightest
        return "to match" if tightest.comparison == MATCHES else format_threshold(tightest)


def _span_intervals(cases: Sequence[Result]) -> str:
    ends = (end for case in cases for end in case.finding.interval or ())
    return format_range(ends, cases[0].finding.threshold)


def _describe_counts(cases: Sequence[Result]) -> str:
    """Such as " (2 to 7 of 10 seeds pass)", for cases that have the same phrase."""
    findings = [case.finding for case in cases]
    first = findings[0]
    if len(cases) == 1:
        return wording.get_sentence(first).removeprefix(get_phrase(first))
    if first.passing is None or wording.get_sentence(first) == get_phrase(first):
        return ""
    if get_phrase(first) == wording.NO_DIFFERENCE:
        return f" (the medians could be {_span_intervals(cases)})"
    counts, unit = {len(finding.per_seed) for finding in findings}, wording.get_unit(first)
    if len(counts) == 1:
        passing = format_range(finding.passing for finding in findings)
        return f" ({passing} of {format_count(counts.pop(), unit)} pass)"
    shares = (round(100 * (f.passing or 0) / len(f.per_seed)) for f in findings if f.per_seed)
    return f" ({format_range(shares)}% of {unit}s pass)"


@dataclass(frozen=True)
class Answer:
    """What a claim's cases say together.

    Its `study` over drawn protocols gives its `sensitivity`, and never changes its `verdict`.
    """

    cases: Sequence[Result]
    study: Answer | None = None
    choice_descriptions: Mapping[str, str] = field(default_factory=dict)

    @property
    def first(self) -> Result:
        return self.cases[0]

    @property
    def id(self) -> str:
        return self.first.id

    @property
    def is_short(self) -> bool:
        return len(self.cases) <= FEW_CASES

    @property
    def alarms(self) -> list[Result]:
        """The cases that fail the run, its study's among them."""
        own = [case for case in self.cases if case.surprise]
        return own + (self.study.alarms if self.study else [])

    @cached_property
    def by_verdict(self) -> dict[Verdict, list[Result]]:
        found = {kind: [case for case in self.cases if case.verdict == kind] for kind in Verdict}
        return {kind: cases for kind, cases in found.items() if cases}

    @cached_property
    def verdict(self) -> Verdict:
        verdicts = [case.verdict for case in self.cases]
        return combine_verdicts(verdicts, is_decided_by_choice=bool(self._deciding))

    @property
    def words(self) -> wording.Words:
        return WORDS[self.verdict]

    @property
    def _deciding(self) -> list[str]:
        """The drawn choices that decide a case, those that decide most first."""
        names = Counter(name for case in self.cases for name in case.finding.deciding)
        return [name for name, _ in names.most_common()]

    @property
    def _tested(self) -> list[Result]:
        return [case for case in self.cases if case.verdict != Verdict.VACUOUS]

    @property
    def _is_published(self) -> bool:
        return all(case.finding.comparison == MATCHES for case in self._tested)

    @property
    def phrase(self) -> str:
        """The verdict with what it depends on, such as "depends on the base"."""
        phrases = {get_phrase(case.finding) for case in self._tested}
        if len(phrases) == 1:
            return phrases.pop()
        if self.verdict != Verdict.DEPENDS:
            return self.words.name
        holding, against = (
            [case.case for case in self.by_verdict.get(verdict, [])]
            for verdict in (Verdict.REPLICATED, Verdict.NOT_REPLICATED)
        )
        parameters = find_distinguishing_parameters(holding, holding + against)
        causes = [*self._deciding, *(f"the {name.replace('_', ' ')}" for name in parameters)]
        return f"depends on {format_list(causes or ['the seed'])}"

    @property
    def sentence(self) -> str:
        """Such as "holds in bases 4 to 10; depends on the seed in base 3 (20 of 30 seeds pass)"."""
        verdicts = sorted(self.by_verdict, key=lambda verdict: verdict != self.verdict)
        ordered = (case for verdict in verdicts for case in self.by_verdict[verdict])
        every, clauses = [case.case for case in self.cases], []
        for phrase, cases in group_by(ordered, lambda case: get_phrase(case.finding)).items():
            label = describe_cases([case.case for case in cases], every)
            clauses.append(f"{phrase} {label}".rstrip() + _describe_counts(cases))
        return "; ".join(clauses)

    @property
    def tally(self) -> str:
        """The sentence in short, such as "holds in 7 of 8 cases", of those that were tested."""
        total = len(self._tested)
        if total < 2:
            return self.phrase
        counted_verdict = Verdict.REPLICATED if self.verdict == Verdict.DEPENDS else self.verdict
        count = len(self.by_verdict.get(counted_verdict, []))
        if self._is_published and self.verdict == Verdict.DEPENDS:
            return f"{count} of {total} values match"
        if count == total:
            return f"{self.phrase} in {'both' if total == 2 else f'all {total}'} cases"
        if self.verdict != Verdict.DEPENDS:
            return f"{self.phrase} in {count} of {total} cases"
        return f"{self.phrase}: {count} of {total} cases hold"

    @property
    def headline(self) -> str:
        """Such as "Replicates in all 8 cases"."""
        if self.verdict != Verdict.REPLICATED:
            return capitalise_text(self.tally)
        return "Replicates" + self.tally.removeprefix(self.phrase)

    def format_brief(self, max_length: int = MAX_BRIEF_LENGTH) -> str:
        """The fullest wording of the answer that fits `max_length`."""
        texts = [self.sentence, self.tally, self.phrase]
        if self.phrase == wording.NO_DIFFERENCE:
            texts.insert(1, f"no difference seen: {_span_intervals(self._tested)}")
        if self._is_published:
            texts.insert(2, self.tally.replace(" values", ""))
        if self.verdict == Verdict.DEPENDS:
            texts.append(self.tally.replace(self.phrase, self.words.name))
        return next((text for text in texts if len(text) <= max_length), self.words.name)

    @property
    def ranges(self) -> list[Range]:
        pairs = ((case, one) for case in self.cases for one in case.measurements)
        by_name = group_by(pairs, lambda pair: (pair[1].name, pair[1].comparison))
        return [Range(name, cases) for (name, _), cases in by_name.items()]

    @property
    def main(self) -> Range | None:
        """The measured condition that fewest seeds meet."""
        return min(self.ranges, key=lambda one: one.share, default=None)

    def get_shared_text(self, get_text: Callable[[Result], str]) -> str:
        """The text that every tested case has. Empty if it differs between them."""
        texts = set(map(get_text, self._tested))
        return texts.pop() if len(texts) == 1 else ""

    @property
    def published_text(self) -> str:
        return self.get_shared_text(lambda case: case.published)

    @property
    def published(self) -> str:
        """What the source reports for the `main` condition, if its cases share that."""
        main = self.main
        if main and main.cases[0][1].comparison == MATCHES:
            return format_range(one.threshold for _, one in main.cases)
        return self.published_text

    @cached_property
    def reference(self) -> Answer | None:
        """What the reference says of the same cases, unless they have changed since."""
        recorded = [*filter(None, map(get_current_reference, self.cases))]
        return Answer(recorded) if len(recorded) == len(self.cases) else None

    @property
    def seed_counts(self) -> list[int]:
        """Of each case that has seeds, with those that were left out."""
        counts = (len(c.finding.per_seed) + len(c.finding.left_out) for c in self.cases)
        return [count for count in counts if count]

    @property
    def label(self) -> str:
        """Such as "this run (10 seeds)", or "reference (30 seeds)"."""
        origin = "reference" if self.first.is_recorded else "this run"
        unit = "draws" if any(case.finding.choices for case in self.cases) else "seeds"
        return f"{origin} ({format_range(self.seed_counts)} {unit})" if self.seed_counts else origin

    @cached_property
    def sensitivity(self) -> Sensitivity | None:
        """From its study or, for a claim that is itself over drawn protocols, its own cases."""
        drawn = [case.finding for case in (self.study or self).cases if case.finding.choices]
        return Sensitivity(drawn, self.choice_descriptions) if drawn else None
