"""The `claim` decorator: what a test claims, on whose word, and which runs it needs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from numberform.fits.intervals import MIN_VALUES
from numberform.judging.results import CaseMetadata, Source
from numberform.judging.vary import Vary
from numberform.judging.verdicts import Record
from numberform.models.experiment import Experiment
from numberform.training.jobs import MAX_SEEDS, validate_seeds


@dataclass(frozen=True)
class Need:
    """Runs of a config or a `Vary`, for a claim that uses other seeds than the invocation's."""

    config: Experiment | Vary
    seeds: Sequence[int]

    def __post_init__(self) -> None:
        if not isinstance(self.config, Experiment | Vary):
            raise TypeError(f"expected a config or a Vary to train, not {self.config!r:.60}")
        object.__setattr__(self, "seeds", validate_seeds(self.seeds))

    @property
    def draws(self) -> list[tuple[Experiment, int, dict[str, Any]]]:
        """Each run's config, seed and choices."""
        given = self.config
        if isinstance(given, Vary):
            return [(given.config(seed), seed, given.draw(seed)) for seed in self.seeds]
        return [(given, seed, {}) for seed in self.seeds]


def planned[F: Callable[..., Any]](fixture: F) -> F:
    """Mark a fixture that only calls `trained` and returns the runs, so that they can be planned.

    The plugin also calls it at collection, with a `trained` that records and returns empty runs.
    """
    function: Any = inspect.unwrap(fixture)
    if inspect.isgeneratorfunction(function):
        raise TypeError(f"the @planned fixture {function.__name__} must return, and not yield")
    function.is_planned = True
    return fixture


def _resolve_for_case(given: Any, case: Mapping[str, Any]) -> Any:
    """`given` itself or, if it is a function, its answer for the parameters that it names."""
    if not callable(given):
        return given
    return given(**{n: case[n] for n in inspect.signature(given).parameters if n in case})


@dataclass(frozen=True, kw_only=True)
class Claim(CaseMetadata):
    """What a claim's cases share. `by_case` has the fields that may be functions of the case."""

    by_case: dict[str, Any]
    needs: Any
    draws: int | None

    def get_needs(self, case: Mapping[str, Any], seeds: Sequence[int]) -> Need | list[Need]:
        def make_need(item: object) -> Need:
            # A function in `needs` has been given the parameters, and has passed them on itself.
            if isinstance(item, Vary) and not callable(self.needs):
                item = item.bind_case(case)
            if not isinstance(item, Need | Experiment | Vary):
                raise ValueError(f"needs must give a config or a list of configs, not {item!r}")
            return item if isinstance(item, Need) else Need(item, seeds)

        declared = _resolve_for_case(self.needs, {"seeds": seeds, **case})
        if isinstance(declared, list | tuple):
            return [make_need(item) for item in declared]
        return make_need(declared)

    def resolve_fields(self, case: Mapping[str, Any]) -> dict[str, Any]:
        """The values of `by_case` for one case."""
        texts = {name: _resolve_for_case(given, case) for name, given in self.by_case.items()}
        record = texts.pop("recorded")
        if not isinstance(record, Record | None):
            raise ValueError(f"recorded must be REPLICATED or not_replicated(why), not {record!r}")
        return {name: str(text or "") for name, text in texts.items()} | {"recorded": record}


def claim(
    id: str,
    *,
    needs: Experiment | Vary | Need | Sequence[Experiment | Vary | Need] | Callable[..., Any] = (),
    source: Source | str | None = None,
    ours: bool = False,
    measure: str | Callable[..., str] = "",
    published: str | Callable[..., str] = "",
    why_not: str = "",
    recorded: Record | Callable[..., Record | None] | None = None,
    control: bool = False,
    textbook: bool = False,
    varies: str | None = None,
    draws: int | None = None,
) -> pytest.MarkDecorator:
    """Mark a test as a claim. Its docstring is the statement, then how the source is read.

    `needs`, `measure`, `published` and `recorded` may be functions of any of the test's parameters,
    and `needs` also of `seeds`. `ours` marks a question of our own about `source`, and `why_not`
    is shown if a case does not hold. `control` marks a check on our own method, and `textbook` a
    piece of known mathematics. `varies` is the id of the claim that this one repeats over drawn
    protocols, and `draws` is how many seeds it takes by default.
    """
    if not isinstance(id, str) or not id.strip():
        raise TypeError('a claim needs an id, as in @claim("my-claim")')
    if not isinstance(source, Source | str | None):
        raise TypeError(f"claim {id}: source must be a Source or a text, not {source!r}")
    if varies is not None and (not isinstance(varies, str) or varies == id):
        raise TypeError(f"claim {id}: varies must be the id of another claim, not {varies!r}")
    if draws is not None and (type(draws) is not int or not MIN_VALUES <= draws <= MAX_SEEDS):
        raise ValueError(
            f"claim {id}: draws must be from {MIN_VALUES} to {MAX_SEEDS:,}, not {draws!r}"
        )
    texts = {"measure": measure, "published": published, "why_not": why_not}
    declared = Claim(
        id=id,
        source=Source(source) if isinstance(source, str) else source,
        ours=bool(ours),
        control=bool(control),
        textbook=bool(textbook),
        varies=varies,
        by_case=texts | {"recorded": recorded},
        needs=needs,
        draws=draws,
    )
    return pytest.mark.claim(declared)
