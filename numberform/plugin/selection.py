"""Which claims and cases a run is about, and whether that is all of them."""

import difflib
import inspect
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from numberform.jsonable import convert_to_json
from numberform.judging.claim import Claim
from numberform.store.digests import get_claims_directory

STUDIES = "robustness"  # the subdirectory, beside a claim's file, that may hold its study
DEFAULT_DIRECTORIES = ("dawes", "bagaria", "mechanisms")  # of the shipped claims, in running order


def is_shipped(item: pytest.Item) -> bool:
    return item.path.resolve().is_relative_to(get_claims_directory())


def is_skipped(item: pytest.Item) -> bool:
    conditions = [c for mark in item.iter_markers("skipif") for c in mark.args]
    is_true = any(condition for condition in conditions if not isinstance(condition, str))
    return is_true or bool(item.get_closest_marker("skip"))


def get_parameters(item: Any) -> dict[str, Any]:
    """The case's parameters, in the order of the test's arguments."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    signature = inspect.signature(item.function).parameters
    return {name: given[name] for name in signature if name in given} | given


def serialise_case(item: Any) -> dict[str, Any]:
    """The parameters as JSON. One whose text holds an address is named by its index instead."""
    return {
        name: f"{name}{item.callspec.indices[name]}" if " at 0x" in str(value) else value
        for name, value in convert_to_json(get_parameters(item)).items()
    }


class Selection:
    """A plugin that follows pytest's collection. It holds only the items that are claims' cases."""

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.option = config, config.option
        self.collected: dict[pytest.Item, Claim] = {}
        self.selected: dict[pytest.Item, Claim] = {}
        self.runnable: dict[pytest.Item, Claim] = {}  # selected, and not marked as skipped
        self.mismarked: list[pytest.Item] = []
        self.deselected_studies: set[pytest.Item] = set()  # for lack of --robustness
        self.files: set[Path] = set()
        self.directories: set[Path] = set()

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        path, option = collection_path.resolve(), self.option
        if path.parent != get_claims_directory() or option.claim:
            return None
        is_asked = {"cited": option.cited, STUDIES: option.robustness}.get(path.name, True)
        return None if is_asked else True

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.passed and isinstance(collector, pytest.Module):
            self.files.add(collector.path)
        elif report.passed and isinstance(collector, pytest.Directory):
            self.directories.add(collector.path)
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        match item.get_closest_marker("claim"):
            case pytest.Mark(args=[Claim() as claim, *_]):
                self.collected[item] = claim
            case pytest.Mark():
                self.mismarked.append(item)

    def _matches_filters(self, item: pytest.Item) -> bool:
        """Whether --claim and --case select `item`. Two values for one name mean either."""
        claim, option = self.collected.get(item), self.option
        if not claim:
            return False
        names = {claim.id, claim.varies} if option.robustness else {claim.id}
        if option.claim and names.isdisjoint(option.claim):
            return False
        own = {f"{name}={value}" for name, value in serialise_case(item).items()}
        met = {word.partition("=")[0] for word in option.case if word in own}
        return met == {word.partition("=")[0] for word in option.case}

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        option = self.option
        studies = {item for item, claim in self.collected.items() if claim.varies}
        if not (option.robustness or option.claim or studies.issuperset(items)):
            self.deselected_studies = studies
        dropped = set(self.deselected_studies)
        if option.claim or option.case:
            dropped.update(item for item in items if not self._matches_filters(item))
        if dropped:
            self.config.hook.pytest_deselected(items=[item for item in items if item in dropped])
            items[:] = [item for item in items if item not in dropped]
        # pytest groups tests by their session-scoped parameters, which interleaves the claims.
        # That saves nothing for the shipped fixtures, which read their runs from the store.
        ranks = {name: rank for rank, name in enumerate(DEFAULT_DIRECTORIES)}
        shipped = {item for item in items if item in self.collected and is_shipped(item)}
        by_file = (item for item in self.collected if item in shipped)
        ordered = iter(sorted(by_file, key=lambda i: ranks.get(i.path.parent.name, len(ranks))))
        items[:] = [next(ordered) if item in shipped else item for item in items]
        items.sort(key=lambda item: not item.get_closest_marker("headline"))

    def finish_selection(self, items: list[pytest.Item]) -> None:
        """Refuses marks that are no claims, ids used twice, and options that match nothing."""
        self.selected = {item: self.collected[item] for item in items if item in self.collected}
        self.runnable = {i: claim for i, claim in self.selected.items() if not is_skipped(i)}
        if self.mismarked:
            test = next(iter(self.mismarked)).nodeid.partition("[")[0]
            raise ValueError(f'{test}: make a claim with @numberform.claim("its-id")')
        tests: dict[str, str] = {}
        studies: dict[str, str] = {}
        for item, claim in self.collected.items():
            test = item.nodeid.partition("[")[0]
            if tests.setdefault(claim.id, test) != test:
                raise ValueError(f"{tests[claim.id]} and {test} have the same id, {claim.id!r}")
            if claim.varies and studies.setdefault(claim.varies, test) != test:
                raise ValueError(
                    f"{studies[claim.varies]} and {test} both vary {claim.varies!r}: "
                    "make them cases of one study"
                )
        if unknown_ids := set(self.option.claim) - tests.keys():
            name = min(unknown_ids)
            close = difflib.get_close_matches(name, tests, 1)
            hint = f"did you mean {close[0]}?" if close else "--collect-only -q lists the claims"
            raise ValueError(f"unknown claim {name!r}: {hint}")
        if self.option.case and not any(map(self._matches_filters, self.collected)):
            ids = self.option.claim or tests
            cases = (serialise_case(i) for i, claim in self.collected.items() if claim.id in ids)
            example = [f"--case {name}={v}" for name, v in next(filter(None, cases), {}).items()]
            hint = f": try {' '.join(example)}" if example else ""
            raise ValueError(f"no case has {' and '.join(self.option.case)}{hint}")

    def _is_narrowed_by(self, separator: str) -> bool:
        """Whether --lf, or a node id with `separator`, may have kept tests from being collected."""
        return getattr(self.option, "lf", False) or any(separator in a for a in self.config.args)

    def get_complete_claims(self, among: dict[pytest.Item, Claim]) -> set[str]:
        """The ids of the claims that have every case `among` these."""
        incomplete = {claim.id for item, claim in self.collected.items() if item not in among}
        return set() if self._is_narrowed_by("[") else {c.id for c in among.values()} - incomplete

    def has_every_claim(self, among: dict[pytest.Item, Claim]) -> bool:
        """Whether every claim of the collected files is `among` these, but for unasked studies."""
        absent = self.collected.keys() - among.keys() - self.deselected_studies
        return not absent and not self._is_narrowed_by("::")

    @property
    def is_partial(self) -> bool:
        """Whether claims were left out, by selection or by naming only some shipped files."""
        files = {item.path.resolve() for item in self.runnable if is_shipped(item)}
        directories = (get_claims_directory() / name for name in DEFAULT_DIRECTORIES)
        default_files = {path for directory in directories for path in directory.glob("test_*.py")}
        return not self.has_every_claim(self.runnable) or bool(files and default_files - files)
