"""What a claim hands over: `judging` gives its verdict, and `report` the words for it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numberform import draw
from numberform.fits.intervals import compute_median_rank
from numberform.jsonable import convert_to_json
from numberform.judging.conditions import Condition, Values, require_value_list
from numberform.judging.kinds.base import Finding
from numberform.judging.kinds.equivalence import judge_equivalence
from numberform.judging.kinds.exact import judge_exact
from numberform.judging.kinds.published import judge_published
from numberform.judging.kinds.seeds import Sample, judge_seeds
from numberform.judging.kinds.significance import Test, judge_significance
from numberform.judging.kinds.sooner import judge_sooner
from numberform.judging.vary import Vary
from numberform.judging.verdicts import Verdict
from numberform.report.reasons import build_reason
from numberform.report.wording import format_measurement, get_phrase


@dataclass(frozen=True, repr=False)
class Judgement:
    """What a judging method returns, for `assert`. It is true unless the claim fails."""

    finding: Finding

    def __bool__(self) -> bool:
        return self.finding.verdict != Verdict.NOT_REPLICATED

    def __repr__(self) -> str:
        found = self.finding
        measured = [f"{one.name} {format_measurement(one)}".lstrip() for one in found.measurements]
        return " ".join(f"{get_phrase(found)}: {' | '.join(measured) or found.reason}".split())


class Evidence:
    """A claim calls one judging method, once; `show`, `figure` and `explain` are optional."""

    def __init__(
        self,
        seeds: Sequence[int] = (),
        rank: Callable[[int], int] = compute_median_rank,
        drawn: Sequence[Vary] = (),
    ) -> None:
        """`rank(count)` ranks the interval's ends. `drawn` gave the seeds their protocols."""
        self.seeds = list(seeds)
        self._sample = Sample(self.seeds, rank, drawn)
        self._finding: Finding | None = None
        self._details: dict[str, Any] = {}
        self._figures: dict[str, Any] = {}
        self._remarks: list[str] = []
        self.arms: dict[str, list[Any]] = {}  # what `sooner` was given, by name, for the figures

    def above(self, threshold: float, values: Values) -> Judgement:
        return self.all_of(Condition("", values, ">", threshold))

    def at_least(self, threshold: float, values: Values) -> Judgement:
        return self.all_of(Condition("", values, ">=", threshold))

    def below(self, threshold: float, values: Values) -> Judgement:
        return self.all_of(Condition("", values, "<", threshold))

    def at_most(self, threshold: float, values: Values) -> Judgement:
        return self.all_of(Condition("", values, "<=", threshold))

    def all_of(self, *conditions: Condition) -> Judgement:
        """A seed passes if it meets every condition."""
        if not conditions or not all(isinstance(c, Condition) for c in conditions):
            raise TypeError("all_of takes one or more Condition(name, values, '>', threshold)")
        return self._record_finding(judge_seeds(conditions, self._sample))

    def sooner(
        self,
        first: Iterable[Any],
        second: Iterable[Any],
        *,
        curve: str = "test_accuracy",
        level: float = 0.99,
        factor: float = 1,
        names: Sequence[str] = ("the first arm", "the second arm"),
        budget: float | None = None,
    ) -> Judgement:
        """`first` gets there sooner than `second`, by at least `factor`.

        An arm is runs, which get there when `curve` first rises to `level` (a loss, when it falls
        to it). Or it is one step per seed, with `math.inf` for "not within `budget`", which is
        taken to be the latest step if it is not given.
        """
        if isinstance(names, str) or len(names) != 2 or names[0] == names[1]:
            raise ValueError(f"names must be two different names, one for each arm, not {names!r}")
        given = require_value_list(first), require_value_list(second)
        arms = self.arms = dict(zip(map(str, names), given, strict=True))
        return self._record_finding(
            judge_sooner(arms, self._sample, curve=curve, level=level, factor=factor, budget=budget)
        )

    def is_equivalent(self, first: Values, second: Values, *, margin: float) -> Judgement:
        """The median of `first` minus `second`, paired by seed, is within `margin` of zero.

        `margin` is in the values' own unit. To compare ratios, give logarithms.
        """
        return self._record_finding(judge_equivalence(first, second, self._sample, margin))

    def matches_published(
        self, value: float, values: Values, *, max_width: float | None = None, rounding: float = 0
    ) -> Judgement:
        """The published `value`, of one network, is a plausible draw from the seeds' `values`.

        It must lie in their 95% prediction interval, or within `rounding` of it. An interval that
        holds it decides nothing if it is wider than `max_width`, by default half of the value.
        """
        found = judge_published(value, values, self._sample, max_width=max_width, rounding=rounding)
        return self._record_finding(found)

    def vacuous(self, why: str) -> Judgement:
        """The measure cannot tell the claim from its opposite in this case."""
        return self._record_finding(Finding(kind="vacuous", verdict=Verdict.VACUOUS, reason=why))

    def significant(self, test: Test, level: float = 0.01) -> Judgement:
        """A test of one matrix, which has no seeds: a fit, or a p-value of your own."""
        return self._record_finding(judge_significance(test, level))

    def for_all(self, holds: Callable[..., object], **strategies: Any) -> Judgement:
        """An exact statement: Hypothesis looks for arguments that make `holds` false."""
        return self._record_finding(judge_exact(holds, strategies))

    def show(self, **details: Any) -> None:
        """Further numbers to report: a number, a text, or one number per seed."""
        self._details |= convert_to_json(details, digits=6)

    def figure(self, name: str, *panels: draw.Panel, **data: Any) -> None:
        """A figure with the title `name`, made of panels from `numberform.draw`.

        `caption` says what is plotted and how to read it, and `note` is a line for this view alone.
        The reader chooses between views, which are the cases unless `view` names others, and
        starts at the `opening` one. Cases that give the same view are drawn on the same axes. With
        no panels, `data` is shown as a table.
        """
        if not panels:
            self._figures[name] = convert_to_json(data, digits=4)
        else:
            view = convert_to_json(draw.view(panels, **data), digits=4)
            self._figures.setdefault(name, []).append(view)

    def explain(self, remark: str) -> None:
        """A sentence to add to the verdict's reason."""
        self._remarks.append(remark)

    def _record_finding(self, finding: Finding) -> Judgement:
        if self._finding:
            raise RuntimeError("a case gets one verdict: join several conditions with all_of")
        self._finding = replace(finding, reason=build_reason(finding))
        return Judgement(self._finding)

    @property
    def verdict(self) -> Verdict | None:
        return self._finding.verdict if self._finding else None

    def get_finding(self) -> Finding:
        found = self._finding
        if not found:
            raise RuntimeError("the claim gave no evidence: call a method such as evidence.above")
        return replace(
            found,
            reason=" ".join([found.reason, *self._remarks]),
            remarks=self._remarks,
            details=found.details | self._details,
            figures=dict(self._figures),
        )
