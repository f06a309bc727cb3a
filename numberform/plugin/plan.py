"""What a selected case is, and what it needs, known before any fixture runs."""

import hashlib
import inspect
import json
import os
import shlex
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from numberform.fits.intervals import MIN_VALUES
from numberform.judging.claim import Claim, Need
from numberform.judging.kinds.base import build_from_keys
from numberform.judging.reference import get_reference_path, read_reference
from numberform.judging.results import CaseMetadata, Result
from numberform.judging.vary import Vary
from numberform.options import DEFAULT_SEEDS, REFERENCE_FIRST_SEED, REFERENCE_SEEDS
from numberform.plugin.planned_fixtures import collect_planned_needs
from numberform.plugin.selection import (
    Selection,
    get_parameters,
    is_shipped,
    is_skipped,
    serialise_case,
)
from numberform.training.jobs import MAX_SEEDS, validate_seeds

REFERENCE_DRAWS = 200  # for a claim that says how many draws it takes
FINGERPRINTED_DRAWS = 32


class Needs:
    """What a case trains when its test runs on `seeds`."""

    def __init__(self, item: Any, claim: Claim, seeds: list[int]) -> None:
        self.seeds = seeds
        self.declared = claim.get_needs(get_parameters(item), seeds)
        listed = self.declared if isinstance(self.declared, list) else [self.declared]
        self.all = listed + collect_planned_needs(item, seeds)
        requested = seeds if "seeds" in item.fixturenames else []
        # Each of these must give a value. There are none if the claim brings values of its own.
        self.judged_seeds = self.all[0].seeds if self.all else requested
        judged = (need.config for need in self.all if need.seeds == self.judged_seeds)
        self.varies = [config for config in judged if isinstance(config, Vary)]
        # These are not judged, but the values may rest on them.
        used = {*requested, *(seed for need in self.all for seed in need.seeds)}
        self.other_seeds = sorted(used.difference(self.judged_seeds))


class Case:
    """One parametrisation of a claim. `reference` has the claim's recorded cases, by key."""

    def __init__(self, item: Any, claim: Claim, reference: dict[str, Result] | None) -> None:
        self.claim, self.reference, self.option = claim, reference, item.config.option
        seeds = choose_seeds(self.option, claim.draws)
        # Cached, since configs are unequal if each call defines the network anew.
        self.get_needs: Callable[[int], Needs] = cache(
            lambda count: Needs(item, claim, list(range(seeds[0], seeds[0] + count)))
        )
        try:
            self.needs = self.get_needs(len(seeds))  # those that it starts with
            for need in self.needs.all:
                need.draws  # noqa: B018 (a protocol that cannot be made is refused now)
            self.about = _build_metadata(item, claim, self.needs)
        except (ValueError, TypeError) as error:
            raise ValueError(f"claim {claim.id}: {error}") from None


def choose_seeds(option: Any, draws: int | None = None) -> list[int]:
    """The seeds of a claim that takes `draws` of them unless the options say otherwise."""
    count, first = draws or DEFAULT_SEEDS, 0
    if option.update_reference:
        count = max(draws, REFERENCE_DRAWS) if draws else REFERENCE_SEEDS
        first = REFERENCE_FIRST_SEED
    count = count if option.seeds is None else option.seeds
    first = first if option.first_seed is None else option.first_seed
    if count < MIN_VALUES:
        raise ValueError(f"--seeds {count} is too few: a 95% interval needs {MIN_VALUES} seeds")
    most = option.max_seeds
    if not draws and most is not None and not count <= most <= MAX_SEEDS:
        raise ValueError(f"--max-seeds must be from --seeds ({count}) to {MAX_SEEDS:,}, not {most}")
    return validate_seeds(range(first, first + count))


def _build_command(item: pytest.Item, claim: Claim, seeds: list[int]) -> str:
    """The command that runs this case again."""
    option = item.config.option
    here = os.path.relpath(item.path, item.config.invocation_params.dir)
    words = ["numberform", "check"] if is_shipped(item) else ["pytest", here]
    if not is_shipped(item) and "numberform.plugin" in item.config.invocation_params.args:
        words += ["-p", "numberform.plugin"]
    words += ["--claim", claim.id]
    for name, value in serialise_case(item).items():
        words += ["--case", f"{name}={value}"]
    settings = [
        ("--seeds", len(seeds), claim.draws or DEFAULT_SEEDS),
        ("--first-seed", seeds[0], 0),
        ("--max-seeds", option.max_seeds, None),
        ("--device", option.device, "auto"),
        ("--engine", option.engine, "auto"),
    ]
    for name, value, default in settings:
        if value != default:
            words += [name, str(value)]
    return shlex.join(words)


def _describe_need(need: Need) -> dict[str, Any]:
    """A `Vary` is known by its lists and by the configs of some fixed seeds."""
    given = need.config
    if not isinstance(given, Vary):
        return given.to_dict()
    configs = [given.config(seed).to_dict() for seed in range(FINGERPRINTED_DRAWS)]
    labels = {name: given.get_option_labels(name) for name in given.choices}
    return {"choices": labels, "configs": configs}


def _build_metadata(item: Any, claim: Claim, needs: Needs) -> CaseMetadata:
    paragraphs = (inspect.getdoc(item.function) or claim.id).split("\n\n")
    statement, reading, *_ = (" ".join(text.split()) for text in (*paragraphs, ""))
    # It covers every field of every config, so that a changed default shows too.
    configs = json.dumps([_describe_need(need) for need in needs.all], sort_keys=True)
    return build_from_keys(
        CaseMetadata,
        vars(claim) | claim.resolve_fields(get_parameters(item)),
        case=serialise_case(item),
        statement=statement,
        reading=reading,
        headline=bool(item.get_closest_marker("headline")),
        file=item.path.name,
        command=_build_command(item, claim, needs.seeds),
        configs=[repr(need.config) for need in needs.all],
        fingerprint=hashlib.sha256(configs.encode()).hexdigest()[:12],
    )


def plan_cases(selection: Selection) -> dict[str, Case]:
    """The case of each claim's item that is to run, by its node id."""

    @cache
    def read_recorded_cases(path: Path) -> dict[str, Result] | None:
        return {case.key: case for case in read_reference(path)} if path.exists() else None

    if selection.runnable:
        choose_seeds(selection.option)  # refuses bad options, whatever seeds the claims take
    return {
        item.nodeid: Case(item, claim, read_recorded_cases(get_reference_path(item.path, claim.id)))
        for item, claim in selection.runnable.items()
    }


def plan_ordinary_test(item: pytest.Item) -> list[Need]:
    """The needs of the `@planned` fixtures of a test that is not a claim."""
    if "trained" not in getattr(item, "fixturenames", ()) or is_skipped(item):
        return []
    try:
        return collect_planned_needs(item, choose_seeds(item.config.option))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{item.nodeid}: {error}") from None
