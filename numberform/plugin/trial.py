"""One case's two questions: does the claim hold, and does this run agree with the reference?"""

from dataclasses import dataclass, replace
from typing import Any

from numberform.judging.agreement import confirm_agreement, describe_verdict_change
from numberform.judging.kinds.base import Finding
from numberform.judging.results import Result
from numberform.judging.sequential import compute_stage_rank, plan_stages
from numberform.judging.verdicts import (
    Agreement,
    AgreementState,
    Verdict,
    describe_unexpected_verdict,
)
from numberform.options import DEFAULT_SEEDS
from numberform.plugin.plan import Case, Needs
from numberform.training import cost, machine
from numberform.training.jobs import MAX_SEEDS

# The seeds that an undecided case of a reference study goes up to, if one is dear or cheap.
DEAR_SEEDS, CHEAP_SEEDS, CHEAP_SECONDS = 60, 160, 1.5
# Those of a default run: the most whose added training takes no more than ADDED_SECONDS. If every
# headline case took them, that would add a tenth to the training of `make headline`.
DEFAULT_MAX_SEEDS, ADDED_SECONDS = (40, 20), 17


@dataclass(frozen=True)
class Stage:
    """One run of a case's test, on so many seeds.

    Where seeds are added to decide it, `before` has the number of values at each earlier stage, of
    the `planned` ones.
    """

    seeds: int
    before: tuple[int, ...] = ()
    planned: int = 1

    def get_rank(self, count: int) -> int:
        return compute_stage_rank([*self.before, count], self.planned)


class _NotYetRunError(Exception):
    """The trial needs a stage that has not been run."""


class Trial:
    """A case's way to its result. `compared` cases of the run have a reference.

    Its test is run on `needs`, and `add_finding` is given the finding, until that returns a result.
    """

    def __init__(self, case: Case, compared: int, backends: dict[str, str]) -> None:
        self.case, self.option, self.compared, self.backends = case, case.option, compared, backends
        self.first = self.stage = Stage(len(case.needs.seeds))
        self.results: dict[Stage, Result] = {}

    @property
    def needs(self) -> Needs:
        return self.case.get_needs(self.stage.seeds)

    def add_finding(self, finding: Finding) -> Result | None:
        environment = self._describe_environment()
        self.results[self.stage] = self.case.about.with_finding(finding, environment=environment)
        try:
            return self._build_result()
        except _NotYetRunError:
            return None

    def _get_stage_result(self, stage: Stage) -> Result:
        if stage not in self.results:
            self.stage = stage
            raise _NotYetRunError
        return self.results[stage]

    def _describe_environment(self) -> dict[str, Any]:
        """What must be the same for a seed to give the same value again."""
        families = sorted({config.family for need in self.needs.all for config, *_ in need.draws})
        here = machine.describe_environment()
        return {
            "cpu": None if self.option.scheduler else here["cpu"],
            "backends": {family: self.backends.get(family, "") for family in families},
            "versions": {n: v for n, v in here["versions"].items() if n != "numberform"},
            "other_seeds": self.needs.other_seeds,
        }

    def _can_grow(self) -> bool:
        if not self.results[self.first].finding.has_seeds:
            return False
        doubled = self.case.get_needs(min(2 * self.first.seeds, MAX_SEEDS))
        return len(self.case.needs.judged_seeds) < len(doubled.judged_seeds)

    def _get_max_seeds(self) -> int:
        case, option, count = self.case, self.option, self.first.seeds
        if option.max_seeds or case.claim.draws:
            return min(option.max_seeds or count, MAX_SEEDS)
        configs = [need.draws[0][0] for need in case.needs.all]
        seconds = sum(map(cost.estimate_nominal_seconds, configs))
        if option.update_reference:
            return CHEAP_SEEDS if 0 < seconds <= CHEAP_SECONDS else DEAR_SEEDS
        # A user's code may cost anything, and --seeds asks for an exact number.
        is_cost_known = configs and all(config.family != "module" for config in configs)
        if option.seeds is not None or not is_cost_known or case.needs.varies:
            return count
        affordable = (n for n in DEFAULT_MAX_SEEDS if (n - count) * seconds <= ADDED_SECONDS)
        return next(affordable, count)

    def _add_seeds_until_decided(self, grows: bool) -> Result:
        result = self.results[self.first]
        stages = plan_stages(self.first.seeds, self._get_max_seeds()) if grows else []
        counts: list[int] = []
        for seeds in stages[1:]:
            found = result.finding
            if not found.is_median_test or found.verdict.is_decided or found.deciding:
                break
            counts.append(len(result.finding.per_seed))
            result = self._get_stage_result(Stage(seeds, tuple(counts), len(stages)))
        return result

    def _compare_with_reference(self, recorded: Result | None, grows: bool) -> Agreement:
        if not recorded:
            return Agreement(AgreementState.CHANGED, "it has gained this case")
        current = self.results[self.first]
        again = (lambda seeds: self._get_stage_result(Stage(seeds))) if grows else None
        agreement = confirm_agreement(current, recorded, self.compared, self.first.seeds, again)
        # With no reference this would fail the run, and no further seeds can excuse it.
        is_newly_negative = current.verdict == Verdict.NOT_REPLICATED != recorded.verdict
        has_moved = agreement.same < agreement.paired
        if is_newly_negative and has_moved and not grows and not agreement.fails:
            reason = describe_verdict_change(current, recorded)
            return replace(agreement, state=AgreementState.DISAGREES, reason=reason, p_value=None)
        return agreement

    def _build_result(self) -> Result:
        """The verdict never draws on the reference, nor on the seeds that were added to confirm a
        suspicion, since those were added because of what the first ones showed."""
        case, grows = self.case, self._can_grow()
        result = self._add_seeds_until_decided(grows)
        if self.option.update_reference:
            return result
        has_few_seeds = self.first.seeds < DEFAULT_SEEDS
        unexpected = describe_unexpected_verdict(result.verdict, result.recorded, has_few_seeds)
        if case.reference is None:
            return replace(result, surprise=unexpected)
        recorded = case.reference.get(result.key)
        agreement = self._compare_with_reference(recorded, grows)
        why = unexpected if result.recorded else None
        if agreement.state == AgreementState.CHANGED:
            why = (
                f"since the claim's reference was recorded, {agreement.reason}; "
                "record it again with --update-reference"
            )
        elif agreement.fails:
            why = f"it disagrees with the reference: {agreement}"
        return replace(result, reference=recorded, agreement=agreement, surprise=why)
