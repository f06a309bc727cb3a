"""The sources, cases and per-seed helpers that several claims share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import getitem
from typing import Any

import numpy as np
import pytest

from numberform.evidence import Evidence
from numberform.fits.helix import helix_basis, is_vacuous
from numberform.judging.claim import Source, claim
from numberform.judging.conditions import Invalid, Missing
from numberform.measures import helices
from numberform.store.run import Run

DAWES = Source(
    "Cutter Dawes",
    "Recurrent Networks Add Using a Helix",
    "https://cutterdawes.github.io/blog/2025-10-03-addition-activations",
)
BAGARIA = Source(
    "Sarthak Bagaria",
    "Understanding Neural Networks with Geometry",
    "https://www.sarthakbagaria.com/blog/machinelearninggeometry",
)

BASES = range(3, 11)
TESTABLE_BASES = range(5, 11)  # a centred helix fits three or four digits in any order
CARRY_TABLE_BASES = (3, 4, 5)
UNIT_LIMITS = (0, 1)  # of an axis of accuracies
each_testable_base = pytest.mark.parametrize("base", TESTABLE_BASES, indirect=True)
each_side = pytest.mark.parametrize("side", helices.SIDES)

VACUOUS_REASON = "the basis has as many columns as there are digits, so it fits any order perfectly"


def report_if_vacuous(evidence: Evidence, base: int) -> bool:
    """Judge the case vacuous if a helix fits any order in `base`, and return whether it does."""
    has_full_rank = is_vacuous(helix_basis(base))
    if has_full_rank:
        evidence.vacuous(VACUOUS_REASON)
    return has_full_rank


def map_runs(measure: Callable[..., Any], runs: Iterable[Any], *arguments: Any) -> list[Any]:
    """`measure(run, *arguments)` of each run. A `Missing` in place of a run keeps its index."""
    return [run if isinstance(run, Missing) else measure(run, *arguments) for run in runs]


def collect_columns(rows: Sequence[Any], *names: str) -> dict[str, list[Any]]:
    """Per-seed dicts as one list per name. A `Missing` row stands for each of its values."""
    first = next((row for row in rows if not isinstance(row, Missing)), None)
    if first is None:
        return defaultdict(lambda: list(rows))
    return {name: map_runs(getitem, rows, name) for name in names or first}


def measure_columns(
    measure: Callable[..., Any], runs: Iterable[Any], *arguments: Any
) -> dict[str, list[Any]]:
    return collect_columns(map_runs(measure, runs, *arguments))


def show_columns(evidence: Evidence, columns: dict[str, list[Any]], *names: str) -> None:
    evidence.show(**{name: columns[name] for name in names})


def invalidate(values: Iterable[Any], is_valid: Iterable[bool], reason: str) -> list[Any]:
    """`values`, with `Invalid(reason)` for each seed that is not valid."""
    pairs = zip(values, is_valid, strict=True)
    return [value if valid else Invalid(reason) for value, valid in pairs]


def get_median_run(runs: Sequence[Run], values: Sequence[Any], missing: float = np.inf) -> Run:
    """The run whose value is the middle one, for plotting. A `Missing` sorts as `missing`."""
    keys = [missing if isinstance(value, Missing) else value for value in values]
    return runs[int(np.argsort(keys, kind="stable")[(len(keys) - 1) // 2])]


def mark_study(test: Any, **changes: Any) -> pytest.MarkDecorator:
    """Mark the study `ID-varied` of the claim `test`, whose source and measure it inherits."""
    [original] = (mark.args[0] for mark in test.pytestmark if mark.name == "claim")
    inherited = {"source": original.source, "ours": original.ours}
    inherited |= {name: original.by_case[name] for name in ("measure", "published")}
    return claim(f"{original.id}-varied", varies=original.id, **inherited | changes)
