"""The sentences that say why a case got its verdict, which results.json keeps as `reason`."""

from collections import Counter
from collections.abc import Iterator, Mapping

from numberform.fits.intervals import MIN_VALUES, compute_median_rank
from numberform.judging.kinds.base import Finding
from numberform.judging.measurement import WITHIN
from numberform.judging.sequential import compute_share_interval, compute_tail_probability
from numberform.judging.verdicts import Verdict
from numberform.report import wording
from numberform.report.sensitivity import describe_choices
from numberform.text import format_count, format_number


def _get_commonest(reasons: Mapping[int, str]) -> str:
    (reason, _), *others = Counter(reasons.values()).most_common()
    return f"{reason}, among other reasons" if others else reason


def _describe_absent_values(finding: Finding) -> Iterator[str]:
    if finding.missing:
        yield f"No value for {len(finding.missing)}: {_get_commonest(finding.missing)}."
    if finding.invalid:
        yield f"Counted neither for the claim nor against it: {finding.invalid}."
    if finding.left_out:
        why = _get_commonest(finding.left_out)
        yield f"Left out, and not among those: {len(finding.left_out)} ({why})."


def _describe_share(finding: Finding) -> str:
    """The share of seeds that pass, with an interval that agrees with the verdict."""
    count, passing = len(finding.per_seed), finding.passing or 0
    failing = count - passing - finding.invalid
    text = f"{passing} of {format_count(count, wording.get_unit(finding))} pass"
    if count < MIN_VALUES:
        return f"{text}, and a verdict needs {MIN_VALUES}."
    if finding.rank == compute_median_rank(count):
        low, high = compute_share_interval(passing, failing, count)
        return f"{text} (95% interval {low:.0%} to {high:.0%})."
    low, high = compute_share_interval(
        passing, failing, count, compute_tail_probability(count, finding.rank)
    )
    return f"{text} (95% interval {low:.0%} to {high:.0%}, allowing for seeds added in stages)."


def _describe_median(finding: Finding) -> str:
    count, passing, threshold = len(finding.per_seed), finding.passing or 0, finding.threshold
    if count - passing < finding.rank:
        return f"The median's interval is on the claim's side of {threshold:g}."
    if passing + finding.invalid < finding.rank:
        return f"The median's interval is on the wrong side of {threshold:g}."
    if finding.shows_no_difference:
        interval = wording.format_interval(finding.interval, threshold)
        return f"No difference was seen: the median could be {interval}."
    if finding.invalid or finding.missing or count < MIN_VALUES:
        return f"That does not put the median on either side of {threshold:g}."
    return f"The median's interval straddles {threshold:g}."


def _describe_seeds(finding: Finding) -> Iterator[str]:
    yield from map(wording.describe_arm, finding.arms)
    if finding.arms or finding.comparison == WITHIN:
        name = "ratio of steps" if finding.arms else "difference, first minus second"
        yield f"The {name}: {wording.format_measurement(finding.measurements[0])}."
    if finding.comparison != WITHIN:
        yield _describe_share(finding)
        if not finding.conditions:
            yield _describe_median(finding)
    for condition in finding.conditions:
        if miss_count := condition.passes.count(False):
            yield f"{miss_count} miss “{condition.name} {wording.format_threshold(condition)}”."
    yield from _describe_absent_values(finding)
    if finding.choices:
        yield from describe_choices(finding)
    if finding.arms and finding.invalid > len(finding.missing):
        yield "A longer budget, or scoring more often, could decide those pairs."


def _describe_published(finding: Finding) -> Iterator[str]:
    if finding.interval:
        side = "outside" if finding.verdict == Verdict.NOT_REPLICATED else "inside"
        count = len(finding.per_seed) - len(finding.missing)
        interval = wording.format_interval(finding.interval, finding.threshold)
        yield (
            f"The published {finding.threshold:g} is {side} the 95% prediction interval of our "
            f"{count} seeds, {interval}."
        )
        if finding.verdict == Verdict.INCONCLUSIVE:
            limit = format_number(finding.max_width)
            yield f"That interval is too wide to mean anything: max_width is {limit}."
    else:
        yield f"A prediction interval needs {MIN_VALUES} seeds with a value."
    yield from _describe_absent_values(finding)


def build_reason(finding: Finding) -> str:
    """For a finding that was just judged. Other kinds bring their reason with them."""
    match finding:
        case Finding(is_median_test=True):
            return " ".join(_describe_seeds(finding))
        case Finding(kind="published"):
            return " ".join(_describe_published(finding))
        case Finding(kind="exact", verdict=Verdict.REPLICATED):
            return f"No counterexample in {format_count(finding.example_count, 'example')}."
        case Finding(kind="exact"):
            return f"Counterexample: {finding.reason}."
        case Finding(verdict=Verdict.VACUOUS):
            return f"Not tested: {finding.reason}."
    return finding.reason
