"""The references beside a run's claims: what they hold and the run does not."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from numberform.judging.reference import DIRECTORY, get_reference_path, read_valid_references
from numberform.judging.results import Result
from numberform.plugin.selection import STUDIES, Selection, serialise_case


def _find_vanished_claims(selection: Selection) -> Iterator[dict[str, Any]]:
    present = {get_reference_path(i.path, claim.id) for i, claim in selection.collected.items()}
    patterns = selection.config.getini("python_files")
    for directory in sorted(selection.directories | {path.parent for path in selection.files}):
        others = {*directory.glob(f"{DIRECTORY}/*.json")} - present
        uncollected = {*directory.glob("*.py")} - selection.files
        if any(fnmatch(path.name, pattern) for path in uncollected for pattern in patterns):
            continue
        for path, cases in read_valid_references(others).items():
            # A file with another name than a test's is only run when it is named.
            home = directory / (cases[0].file or "")
            if home in selection.files or not home.is_file():
                yield {"id": cases[0].id, "case": None, "path": str(path)}


def find_vanished(selection: Selection) -> Iterator[dict[str, Any]]:
    """The recorded claims and cases that no test has any longer, as far as this run can tell.

    A whole claim has None for its `case`.
    """
    option, selected = selection.option, selection.selected
    if selection.has_every_claim(selected) and not (option.claim or option.case):
        yield from _find_vanished_claims(selection)
    complete = selection.get_complete_claims(selected)
    keys = {replace(claim, case=serialise_case(item)).key for item, claim in selected.items()}
    paths = {get_reference_path(item.path, claim.id) for item, claim in selected.items()}
    for path, cases in read_valid_references(paths).items():
        gone = [case for case in cases if case.id in complete and case.key not in keys]
        yield from ({"id": case.id, "case": case.case, "path": str(path)} for case in gone)


def read_studies(directories: Iterable[Path], ids: set[str]) -> list[Result]:
    """The recorded studies over protocols of the claims `ids`, but for those among the claims."""
    searched = {path for directory in directories for path in (directory, directory / STUDIES)}
    paths = (path for directory in searched for path in directory.glob(f"{DIRECTORY}/*.json"))
    cases = (case for some in read_valid_references(paths).values() for case in some)
    return [case for case in cases if case.varies in ids and case.id not in ids]
