"""A finding: what every kind of evidence gives, and what results.json keeps of it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from numberform.fits.intervals import MIN_VALUES
from numberform.jsonable import convert_to_json
from numberform.judging.measurement import Measurement, has_value
from numberform.judging.verdicts import MANY_SEEDS, NEARLY_ALL, Verdict

MAX_EVEN_SHARE = 0.7  # with more seeds on one side, a difference is suggested and only unproven
MEDIAN_KINDS = ("seeds", "sooner", "equivalence")
# The keys that results.json has only for these kinds.
KINDS_BY_KEY = {"rank": MEDIAN_KINDS, "max_width": ["published"], "example_count": ["exact"]}
KINDS_BY_KEY |= dict.fromkeys(["arms", "target", "bounds"], ("sooner",))


def build_from_keys[T](kind: type[T], data: Mapping[str, Any], /, **typed: Any) -> T:
    """A dataclass from the keys of `data` that it knows, overridden by `typed`."""
    names = {known.name for known in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in data.items() if name in names} | typed)


@dataclass(frozen=True, kw_only=True)
class Arm:
    """`steps` has one for each seed, which does not exist if the seed never got there.

    The median counts such seeds as the latest. `budgets` has the last step of each of them, and
    `budget` is the least of those. `learning_rates` has the distinct peak rates of the arm's runs.
    """

    name: str
    median: float | None
    interval: Sequence[float | None] | None
    reached: int
    steps: Sequence[float | None]
    budget: float | None
    budgets: Sequence[float] = ()
    learning_rates: Sequence[float] = ()


@dataclass(frozen=True, kw_only=True)
class ChoiceValue:
    """One value of a choice. Of the `count` seeds that drew it and were judged, `passing` pass."""

    label: str
    why: str
    count: int
    passing: int
    left_out: int
    median: float | None  # of the case's first condition

    @property
    def is_sparse(self) -> bool:
        """Whether too few of its draws were judged to say anything of it."""
        return self.count < MIN_VALUES


@dataclass(frozen=True, kw_only=True)
class Choice:
    name: str
    reading: bool  # it is not a choice of training
    decides: bool
    values: Sequence[ChoiceValue]
    drawn: Sequence[int]  # the index among `values` of each of the case's seeds


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The measured part of a case. Its fields are keys of results.json.

    `reason` is left for `report.reasons` to write, unless it is given. `seeds` and `per_seed` lack
    the seeds that were left out.
    """

    kind: str
    verdict: Verdict
    reason: str = ""
    value: float | None = None
    interval: Sequence[float | None] | None = None
    comparison: str | None = None
    threshold: float | None = None
    condition: str = ""
    per_seed: Sequence[float | None] = ()
    passing: int | None = None
    invalid: int = 0
    share: Sequence[float] | None = None
    seeds: Sequence[int] = ()
    own_values: bool = False  # they have no seeds behind them, and are only numbered
    missing: dict[int, str] = field(default_factory=dict)
    left_out: dict[int, str] = field(default_factory=dict)
    bound: str = ""
    sides: Sequence[bool | None] = ()
    conditions: Sequence[Measurement] = ()
    remarks: Sequence[str] = ()
    details: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)
    rank: int = 0  # the interval runs from the `rank`-th smallest value to the `rank`-th largest
    depends_on: Sequence[str] = ()
    choices: Sequence[Choice] = ()
    arms: Sequence[Arm] = ()
    target: str = ""  # such as "99% test accuracy", or empty if the arms were given as steps
    bounds: Sequence[str] = ()  # for each of `per_seed`: "at least", "at most" or ""
    max_width: float | None = None
    example_count: int = 0

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        def build_list(kind: type, parent: Mapping[str, Any], key: str) -> list[Any]:
            return [build_from_keys(kind, part) for part in parent.get(key, ())]

        return build_from_keys(
            cls,
            entry,
            verdict=Verdict("vacuous" if entry["kind"] == "vacuous" else entry["verdict"]),
            missing={int(seed): why for seed, why in entry.get("missing", {}).items()},
            left_out={int(seed): why for seed, why in entry.get("left_out", {}).items()},
            conditions=build_list(Measurement, entry, "conditions"),
            arms=build_list(Arm, entry, "arms"),
            choices=[
                build_from_keys(Choice, choice, values=build_list(ChoiceValue, choice, "values"))
                for choice in entry.get("choices", ())
            ],
        ).refine_verdict()

    def to_json(self) -> dict[str, Any]:
        unused = [key for key, kinds in KINDS_BY_KEY.items() if self.kind not in kinds]
        unused += [] if self.choices else ["depends_on", "choices"]
        entry = {key: value for key, value in asdict(self).items() if key not in unused}
        return convert_to_json(entry | {"verdict": self.verdict.status, "answer": self.verdict})

    @property
    def measurements(self) -> list[Measurement]:
        """The measured conditions, be there none, one or several."""
        if self.conditions or self.threshold is None:
            return list(self.conditions)
        return [build_from_keys(Measurement, vars(self), name=self.condition)]

    @property
    def is_median_test(self) -> bool:
        return self.kind in MEDIAN_KINDS

    @property
    def has_seeds(self) -> bool:
        return bool(self.per_seed or self.left_out)

    @property
    def deciding(self) -> list[str]:
        """Those of `depends_on` that decide whether a seed passes, and do not only move values."""
        decides = {choice.name for choice in self.choices if choice.decides}
        return [name for name in self.depends_on if name in decides]

    @property
    def shows_no_difference(self) -> bool:
        """Whether the claim is of any difference, or ratio, and the interval includes none."""
        low, high = self.interval or (None, None)
        count, passing = len(self.per_seed), self.passing or 0
        is_lopsided = max(passing, count - passing - self.invalid) > MAX_EVEN_SHARE * count
        if self.conditions or is_lopsided or not (has_value(low) and has_value(high)):
            return False
        if self.arms:
            return low <= 1 <= high
        is_about_sign = self.comparison in (">", "<") and self.threshold in (0, 1)
        return is_about_sign and low < (self.threshold or 0) < high

    def refine_verdict(self) -> Self:
        """With the verdict that its data gives beyond its `status`, such as DEPENDS."""
        if self.deciding:
            return replace(self, verdict=Verdict.DEPENDS)
        # In an equivalence, single seeds outside the margin are noise.
        if self.kind not in ("seeds", "sooner"):
            return self
        count, passing = len(self.per_seed), self.passing or 0
        failing = count - passing - self.invalid
        # A claim over drawn protocols takes more than a majority of them.
        is_divided = self.choices and max(passing, failing) < NEARLY_ALL * (passing + failing)
        if self.verdict.is_decided and not is_divided:
            return self
        is_measured = count >= MANY_SEEDS and self.invalid <= min(passing, failing)
        depends = is_measured and not self.shows_no_difference
        return replace(self, verdict=Verdict.DEPENDS if depends else Verdict.INCONCLUSIVE)
