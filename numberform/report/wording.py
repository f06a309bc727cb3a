"""The words for verdicts and measurements, which the terminal, the report and the docs all use."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from numberform.judging.kinds.base import Arm, Finding
from numberform.judging.kinds.protocols import has_enough_draws, passes_with_every_value
from numberform.judging.measurement import MATCHES, WITHIN, Measurement, has_value
from numberform.judging.results import CaseMetadata, Result
from numberform.judging.verdicts import MANY_SEEDS, NEARLY_ALL, AgreementState, Verdict
from numberform.text import SIGNS, format_count, format_list, format_number


@dataclass(frozen=True)
class Words:
    """A verdict's `name`, its mark, its CSS class, the words after a count, and its rule."""

    name: str
    mark: str
    css_class: str
    singular: str
    plural: str
    rule: str

    def get_predicate(self, count: int) -> str:
        return self.singular if count == 1 else self.plural


WORDS = {
    Verdict.REPLICATED: Words(
        "holds", "✓", "holds", "holds", "hold",
        "The median's whole 95% interval meets the threshold, a published value is a plausible "
        "draw from our seeds, an exact statement has no counterexample, or a test is significant. "
        f"A claim over drawn protocols also needs {NEARLY_ALL:.0%} of them to pass.",
    ),
    Verdict.DEPENDS: Words(
        "depends", "±", "depends", "depends", "depend",
        f"It holds in one case and not in another, or {MANY_SEEDS} or more seeds fall on both "
        "sides of the threshold, or the claim is over drawn protocols and a choice decides it.",
    ),
    Verdict.NOT_REPLICATED: Words(
        "not reproduced", "✗", "not_reproduced", "is not reproduced", "are not reproduced",
        "The median's whole 95% interval misses the threshold, a published value is outside our "
        "prediction interval, an exact statement has a counterexample, or a test is not "
        "significant.",
    ),
    Verdict.INCONCLUSIVE: Words(
        "undecided", "?", "undecided", "is undecided", "are undecided",
        "The seeds are too few to tell, or no difference was seen.",
    ),
    Verdict.VACUOUS: Words(
        "not tested", "∅", "vacuous", "is not tested", "are not tested",
        "The measure could not tell the claim from its opposite, so the case is not counted.",
    ),
    Verdict.ERROR: Words(
        "error", "!", "error", "has an error", "have errors",
        "Something went wrong before a verdict.",
    ),
}  # fmt: skip
CLAIM_RULE = (
    "A claim holds if most of its cases hold and none goes against it, and is not reproduced in "
    "the opposite event. It depends if its cases conflict. Otherwise it depends or is undecided, "
    "as more of its cases are."
)
AGREEMENT_RULE = (
    "A run agrees with the reference when its values could have come from the same study, "
    "whatever the answers are. Agreeing does not mean that a claim holds."
)
NO_DIFFERENCE = "no difference was seen"
MAX_SPARSE_VALUES = 3


def format_interval(ends: Sequence[float | None] | None, apart_from: float | None = None) -> str:
    """Such as "0.5 to 0.75", or "0.5 or more". Empty if neither end exists."""
    if not ends or not any(map(has_value, ends)):
        return ""
    low, high = ends
    if not has_value(high):
        return f"{format_number(low, apart_from)} or more"
    if not has_value(low):
        return f"{format_number(high, apart_from)} or less"
    return f"{format_number(low, apart_from)} to {format_number(high, apart_from)}"


def format_value(measurement: Measurement) -> str:
    if not has_value(measurement.value):
        return "no value"
    return f"{measurement.bound} {format_number(measurement.value, measurement.threshold)}".lstrip()


def format_value_interval(measurement: Measurement) -> str:
    return format_interval(measurement.interval, measurement.threshold)


def format_threshold(measurement: Measurement) -> str:
    """What follows "needs": such as "> 0.99", "within ±0.1" or "to match 0.883"."""
    prefixes = {WITHIN: "within ±", MATCHES: "to match "}
    prefix = prefixes.get(measurement.comparison) or f"{SIGNS[measurement.comparison]} "
    return f"{prefix}{measurement.threshold:g}"


def format_passing(measurement: Measurement) -> str:
    """Such as "9/10". Empty if no single seed passes or misses."""
    is_counted = measurement.passing is not None and measurement.per_seed
    return f"{measurement.passing}/{len(measurement.per_seed)}" if is_counted else ""


def format_measurement(measurement: Measurement) -> str:
    """Such as "median 2.3 (95% interval 2 to 2.5); needs > 1"."""
    text = format_value(measurement)
    if len(measurement.per_seed) and has_value(measurement.value):
        text = f"median {text}"
    if interval := format_value_interval(measurement):
        kind = "prediction interval" if measurement.comparison == MATCHES else "interval"
        text += f" (95% {kind} {interval})"
    return f"{text}; needs {format_threshold(measurement)}"


def describe_thresholds(
    measurement: Measurement, ends: Sequence[float | None] | None, verbs: tuple[str, str]
) -> str:
    """The thresholds that values between `ends` meet and miss, with `verbs` for the two."""
    if not ends or measurement.comparison in (WITHIN, MATCHES):
        return ""
    sides = list(zip(ends, ("under", "over"), strict=True))
    if "<" in measurement.comparison:
        sides.reverse()
    return ", and ".join(
        f"{verb} any threshold {side} {format_number(end, measurement.threshold)}"
        for verb, (end, side) in zip(verbs, sides, strict=True)
        if has_value(end)
    )


def describe_turning_points(measurement: Measurement) -> str:
    """The thresholds at which this condition alone would get another verdict."""
    clauses = describe_thresholds(measurement, measurement.interval, ("meets", "misses"))
    return clauses and f"The median {clauses}."


def format_median_step(arm: Arm) -> str:
    if has_value(arm.median):
        return format_number(arm.median)
    return f"over {format_number(arm.budget)}" if arm.budget else "not reached"


def format_reached(arm: Arm) -> str:
    return f"{arm.reached} of {len(arm.steps)}"


def describe_arm(arm: Arm) -> str:
    reached, step = format_reached(arm), format_median_step(arm)
    return f"For {arm.name}, {reached} seeds got there (median step: {step})."


def describe_commonest_reason(reasons: Iterable[str]) -> str:
    """Such as "most often because it did not learn"."""
    (commonest, _), *others = Counter(reasons).most_common()
    return f"{'most often ' if others else ''}because {commonest}"


def get_alert(case: Result) -> str:
    """How the case departs from its reference or its expected verdict. Empty if it does not."""
    if case.surprise and case.verdict != Verdict.ERROR:
        return "disagrees" if case.agreement and case.agreement.fails else "unexpected"
    is_suspect = case.agreement and case.agreement.state == AgreementState.SUSPECT
    return "may disagree" if is_suspect else ""


def format_credit(case: CaseMetadata) -> str:
    """Whose claim it is. A question of our own is never attributed to an author."""
    source = case.source
    cited = ", ".join(filter(None, [source.author, source.part])) if source else ""
    if case.ours:
        return f"our question, prompted by {cited}" if cited else "our question"
    return cited


def get_unit(finding: Finding) -> str:
    return "draw" if finding.choices else "seed"


def get_phrase(finding: Finding) -> str:
    """The verdict with what it depends on, such as "depends on the seed"."""
    verdict, choices = finding.verdict, finding.choices
    if finding.deciding:
        return f"depends on {format_list(finding.deciding)}"
    if verdict == Verdict.DEPENDS:
        return "depends on the seed" + (" or on several choices" if choices else "")
    if verdict == Verdict.INCONCLUSIVE and finding.shows_no_difference:
        return NO_DIFFERENCE
    if verdict == Verdict.INCONCLUSIVE and finding.comparison == MATCHES and finding.interval:
        return "too wide to tell"
    if verdict == Verdict.NOT_REPLICATED and finding.kind == "exact":
        return "false"
    if choices and all(map(has_enough_draws, choices)):
        if verdict == Verdict.REPLICATED and passes_with_every_value(choices):
            return "holds whatever we chose"
        if verdict == Verdict.NOT_REPLICATED and not finding.passing:
            return "not reproduced under any choice that we tried"
    return WORDS[verdict].name


def describe_sparse_draws(findings: Sequence[Finding]) -> str:
    """Such as "too few draws with activation = tanh". Empty if every value has enough."""
    if min(len(finding.per_seed) for finding in findings) < MANY_SEEDS:
        return "too few draws to tell whether a choice matters"
    sparse = {
        f"{choice.name} = {value.label}": None
        for finding in findings
        for choice in finding.choices
        for value in choice.values
        if value.is_sparse
    }
    if len(sparse) > MAX_SPARSE_VALUES:
        return f"too few draws with {len(sparse)} of the choices' values"
    return f"too few draws with {format_list(list(sparse))}" if sparse else ""


def get_sentence(finding: Finding) -> str:
    """The phrase with the counts behind it."""
    phrase, notes = get_phrase(finding), []
    is_decided = finding.verdict in (Verdict.REPLICATED, Verdict.NOT_REPLICATED)
    interval = format_interval(finding.interval, finding.threshold)
    if phrase == NO_DIFFERENCE:
        notes.append(f"the {'ratio' if finding.arms else 'median'} could be {interval}")
    elif finding.comparison == WITHIN and finding.verdict == Verdict.INCONCLUSIVE and interval:
        notes.append(f"the difference could be {interval}")
    elif finding.passing is not None and (finding.choices or finding.left_out or not is_decided):
        total = format_count(len(finding.per_seed), get_unit(finding))
        notes.append(f"{finding.passing} of {total} pass")
        if finding.choices and is_decided:
            notes.append(describe_sparse_draws([finding]))
        if finding.invalid:
            notes.append(f"{finding.invalid} could not be judged")
    if finding.left_out:
        notes.append(f"{len(finding.left_out)} more left out")
    return f"{phrase} ({'; '.join(filter(None, notes))})" if notes else phrase
