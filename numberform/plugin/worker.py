"""The part of the plugin that runs tests: their plan, their seeds, and verdicts as outcomes."""

import json
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from numberform.evidence import Evidence, Judgement
from numberform.files import ensure_writable_directory
from numberform.judging.claim import Need
from numberform.judging.kinds.base import Finding
from numberform.judging.reference import get_reference_path
from numberform.judging.results import CaseMetadata, Result
from numberform.judging.verdicts import Verdict
from numberform.plugin import plan, references
from numberform.plugin.equal_starts import describe_equal_starts
from numberform.plugin.journal import Journal
from numberform.plugin.run_figures import draw_runs
from numberform.plugin.selection import Selection, is_shipped, serialise_case
from numberform.plugin.session_executor import SessionExecutor
from numberform.plugin.trial import Trial
from numberform.report.wording import WORDS
from numberform.store.digests import get_claims_directory
from numberform.training.trainer import Runs

WORKER_CRASH_REASON = "its worker died each time that it was run"
RUNS_NO_TEST = ("collectonly", "setupplan", "showfixtures", "show_fixtures_per_test", "dry_run")


def get_report_directory(config: pytest.Config) -> Path:
    given = config.option.report_dir or "reports"
    return config.invocation_params.dir / Path(given).expanduser()


def build_error_result(about: CaseMetadata, reason: str) -> Result:
    finding = Finding(kind="error", verdict=Verdict.ERROR, reason=reason)
    return about.with_finding(finding, surprise="an error always fails the run")


def judge_plain_assertions(item: pytest.Item, failure: AssertionError | None) -> Finding:
    """The finding of a claim that does not request `evidence`.

    A `failure` from outside the test's own file is a crash, and is raised again.
    """
    if not failure:
        return Finding(kind="assertion", verdict=Verdict.REPLICATED, reason="Its assertions pass.")
    info = pytest.ExceptionInfo.from_exception(failure)
    if info.traceback.filter(info)[-1].path != item.path:
        raise failure
    reason = " ".join(str(failure).split("\n +")[0].split()) or "An assertion fails."
    return Finding(kind="assertion", verdict=Verdict.NOT_REPLICATED, reason=reason)


class PytestWorker:
    def __init__(self, config: pytest.Config, journal: Journal, selection: Selection) -> None:
        self.config, self.journal, self.selection = config, journal, selection
        self.cases: dict[str, plan.Case] = {}
        self.needs: list[Need] = []  # of every selected test
        self.executors: dict[str, SessionExecutor] = {}  # by device
        self.backends: dict[str, str] = {}
        self.compared_count = 0  # how many cases share the run's chance of a false alarm
        # Of the case that is being run. Its test is run again for as long as it needs more seeds.
        self.trial: Trial | None = None
        self.result: Result | None = None
        self.needs_more = False
        # The value of the `seeds` fixture, and the function that tears it down.
        self._seeds_fixture: tuple[list[int], Callable[[], None]] | None = None

    @property
    def seeds(self) -> list[int]:
        return self.trial.needs.seeds if self.trial else plan.choose_seeds(self.config.option)

    def get_executor(self, device: str | None = None) -> SessionExecutor:
        """The executor for `device`. That of --device, the default, has the planned runs."""
        default_device = self.config.option.device
        device = device or default_device
        if device not in self.executors:
            planned = self.needs if device == default_device else []
            self.executors[device] = SessionExecutor(self.config, self.journal, planned, device)
        return self.executors[device]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        try:
            self.selection.finish_selection(session.items)
            self.cases = plan.plan_cases(self.selection)
            self.compared_count = sum(case.reference is not None for case in self.cases.values())
            self.needs = [need for case in self.cases.values() for need in case.needs.all]
            ordinary = (item for item in session.items if item not in self.selection.selected)
            self.needs += [need for item in ordinary for need in plan.plan_ordinary_test(item)]
            if not any(getattr(self.config.option, name) for name in RUNS_NO_TEST):
                self.journal.write("plan", self._prepare_plan())
        except (ValueError, OSError) as error:
            if not hasattr(self.config, "workerinput"):
                raise pytest.UsageError(str(error)) from None
            self.journal.write("refused", str(error))  # the controller reports it once
            self.cases, self.needs = {}, []
            session.items.clear()

    def _prepare_plan(self) -> dict[str, Any]:
        """Create the output directories, and return what is to be run, for the controller."""
        selection, claims = self.selection, self.selection.runnable
        planned: dict[str, Any] = {
            "cases": {nodeid: case.about.to_json() for nodeid, case in self.cases.items()},
            "vanished": list(references.find_vanished(selection)),
            "skipped": [
                claim.id for item, claim in selection.selected.items() if item not in claims
            ],
        }
        if not claims:
            return planned
        executor = self.get_executor()
        executor.store.create_directories()
        ensure_writable_directory(get_report_directory(self.config), "the report directory")
        complete = selection.get_complete_claims(claims)
        paths = {claim.id: get_reference_path(i.path, claim.id) for i, claim in claims.items()}
        if self.config.option.update_reference:
            for directory in {path.parent for path in paths.values()}:
                ensure_writable_directory(directory, "the reference directory")
        self.backends = {one.config.family: str(one.backend) for one in executor.planned}
        roots = {get_claims_directory() if is_shipped(i) else i.path.parent for i in claims}
        return planned | {
            "partial": selection.is_partial,
            "shipped": any(map(is_shipped, claims)),
            "study_roots": sorted(map(str, roots)),
            "references": {id: (str(path), id in complete) for id, path in paths.items()},
            "backends": self.backends,
            "store": str(executor.store.root),
            "pending": sum(len(task.missing_seeds) for task in executor.due),
            "seconds": sum(task.seconds for task in executor.due),
        }

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        """A case that needs more seeds goes through pytest again, with its fixtures."""
        if not self.needs_more:
            case = self.cases.get(item.nodeid)
            self.trial = Trial(case, self.compared_count, self.backends) if case else None
        self.needs_more = False
        outcome = yield
        if self.needs_more:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        return outcome

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: Any
    ) -> Generator[None, object, object]:
        if fixturedef.argname == "seeds":
            self._seeds_fixture = self.seeds, partial(fixturedef.finish, request)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        # --dist loadfile would reschedule such a claim indefinitely, and block its file.
        if item.nodeid in self.journal.read("crashed"):
            pytest.fail(WORKER_CRASH_REASON, pytrace=False)
        if self._seeds_fixture and self._seeds_fixture[0] != self.seeds:
            (_, tear_down), self._seeds_fixture = self._seeds_fixture, None
            tear_down()  # and with it, every fixture that asked for it
        if self.trial and self.trial.results:
            self.get_executor().train_added_needs(self.trial.needs.all)

    def _get_finding(self, item: pytest.Function, failure: AssertionError | None) -> Finding:
        """`failure` is raised again unless it is the claim's own assertion."""
        evidence = item.funcargs.get("evidence")
        if not isinstance(evidence, Evidence):  # a user's own fixture may have this name
            return judge_plain_assertions(item, failure)
        if failure and evidence.verdict != Verdict.NOT_REPLICATED:
            raise failure
        if not is_shipped(item):
            draw_runs(evidence, item, serialise_case(item))
            values = (v if isinstance(v, list) else [v] for v in item.funcargs.values())
            groups = [group for value in values for group in value if isinstance(group, Runs)]
            for remark in dict.fromkeys(filter(None, map(describe_equal_starts, groups))):
                evidence.explain(remark)
                self.journal.write("notice", f"{self.cases[item.nodeid].about.title}: {remark}")
        return evidence.get_finding()

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        if not self.trial:
            return (yield)
        outcome: object = True
        failure = None
        try:
            outcome = yield
        except AssertionError as error:
            failure = error
        result = self.result = self.trial.add_finding(self._get_finding(pyfuncitem, failure))
        if not result:
            self.needs_more = True
        elif result.surprise:
            text = f"{result.title}: {Judgement(result.finding)!r}, but {result.surprise}"
            pytest.fail(text, pytrace=False)
        # Raised here and not set as a mark, so that a crash can never pass for a verdict.
        elif result.verdict == Verdict.NOT_REPLICATED:
            pytest.xfail(result.reason)
        elif result.verdict.status == Verdict.INCONCLUSIVE:
            pytest.skip(result.reason)
        return outcome

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        result, self.result = self.result, None
        crashed = call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception)
        if self.trial and not result and call.excinfo and crashed:
            reason = call.excinfo.exconly().removeprefix("Failed: ")
            result, self.needs_more = build_error_result(self.trial.case.about, reason), False
        if result and result.surprise:
            report.outcome = "failed"  # even under an xfail mark
            vars(report).pop("wasxfail", None)
        if result:
            judged = json.dumps(result.to_json())  # xdist cannot send numpy's numbers
            vars(report).update(judged=judged, answer=WORDS[result.verdict].name)
        elif self.needs_more and call.when == "call":
            report.outcome = "passed"
            vars(report).pop("wasxfail", None)
            vars(report).update(is_interim=True)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """A worker with no tests left goes on training for the others."""
        outcome = yield
        if self.needs and hasattr(self.config, "workerinput"):
            while not (session.shouldfail or self.journal.read("stop")):
                if not self.get_executor().run_pending_task():
                    break
        return outcome


WORKER = pytest.StashKey[PytestWorker]()
