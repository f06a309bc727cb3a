"""The part of the plugin that follows a run: progress, results and the summary."""

import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from numberform.judging.reference import write_reference
from numberform.judging.results import CaseMetadata, Result, Results
from numberform.judging.verdicts import Verdict
from numberform.options import DEFAULT_SEEDS
from numberform.plugin import terminal
from numberform.plugin.journal import Journal
from numberform.plugin.plan import choose_seeds
from numberform.plugin.references import read_studies
from numberform.plugin.story import read_story
from numberform.plugin.watching import ProgressWatcher
from numberform.plugin.worker import WORKER_CRASH_REASON, build_error_result, get_report_directory
from numberform.report.writing import write_results
from numberform.text import format_count
from numberform.training import machine
from numberform.training.workers import MAX_DEATHS

RETIRED = "retired"  # the subdirectory for the references of claims that no test has
CRASH = "???"  # the phase that xdist gives the report of a dead worker's test


class Controller:
    def __init__(self, config: pytest.Config, journal: Journal) -> None:
        self.config, self.journal = config, journal
        self.started = time.time()
        self.found: dict[str, Result] = {}
        self.seconds: Counter[str] = Counter()
        self.crashes: Counter[str] = Counter()
        self.skipped: dict[str, str] = {}
        self.uncollected = False
        self.vanished: list[dict[str, Any]] = []
        self.recorded: dict[str, Path] = {}  # the references written, by their claim's id
        self.retired: list[Path] = []
        self.failures: list[str] = []
        self.gathered: Results | None = None
        self.page: Path | None = None
        self.watcher = ProgressWatcher(journal, self.found.__len__)
        config.add_cleanup(self.watcher.stream.close)
        if getattr(config.option, "maxschedchunk", 0) is None:
            config.option.maxschedchunk = 1  # keeps the order, so headline verdicts come first

    @property
    def plan(self) -> dict[str, Any]:
        """Empty if no test is to be run. Every worker writes the same, before its first test."""
        return next(iter(self.journal.read("plan")), {})

    @cached_property
    def cases(self) -> dict[str, CaseMetadata]:
        return {node: CaseMetadata.from_json(c) for node, c in self.plan.get("cases", {}).items()}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["numberform"] = str(self.journal.path)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        for refusal in self.journal.read("refused"):
            raise pytest.UsageError(refusal)

    def pytest_runtest_logstart(self) -> None:
        if self.watcher.ident or not self.plan.get("cases"):
            return
        plan, reporter = self.plan, self.config.pluginmanager.get_plugin("terminalreporter")
        devices = ", ".join(f"{n.upper()}: {b}" for n, b in plan["backends"].items())
        if devices and reporter:
            due = f"{format_count(plan['pending'], 'run')} to train in {plan['store']}"
            reporter.write_line(f"{devices}; {due}")
            reporter.flush()
        self.watcher.start()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        """A claim whose worker died goes back in the queue.

        It gets one more try than a job of training, in which the executor names the job at fault.
        """
        if crashitem not in self.cases:
            return
        self.crashes[crashitem] += 1
        if self.crashes[crashitem] > MAX_DEATHS:
            self.found[crashitem] = build_error_result(self.cases[crashitem], WORKER_CRASH_REASON)
            self.journal.write("crashed", crashitem)
            return
        self.journal.write("notice", f"a worker died in {crashitem}, which was queued again")
        with suppress(NotImplementedError):  # --dist loadfile and its like have queued it already
            sched.mark_test_pending(crashitem)
        report.outcome = "passed"  # counted nowhere: the claim is unfinished until it reports

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.seconds[report.nodeid] += report.duration  # type: ignore[assignment]
        if hasattr(report, "judged"):
            self.found[report.nodeid] = Result.from_json(json.loads(report.judged))
            if self.config.option.update_reference:
                self._record_reference(self.found[report.nodeid].id)
        elif report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            self.skipped[report.nodeid] = why.removeprefix("Skipped: ")
        if report.failed and self.config.option.maxfail:
            self.journal.write("stop")

    def _record_reference(self, id: str) -> None:
        """Write a claim's reference once its last case is in, so that a stopped study keeps it.

        With an error among its cases, the claim keeps its old file.
        """
        nodes = [node for node, about in self.cases.items() if about.id == id]
        if any(n not in self.found or self.found[n].verdict == Verdict.ERROR for n in nodes):
            return
        path, whole = self.plan["references"][id]
        try:
            write_reference(Path(path), [self.found[node] for node in nodes], whole)
            self.recorded[id] = Path(path)
        except (OSError, ValueError) as error:
            self.failures.append(str(error))

    def _finish_recording(self) -> None:
        """Move aside the files of claims that are gone, and note the claims left unrecorded."""
        for path in (Path(gone["path"]) for gone in self.plan["vanished"] if gone["case"] is None):
            try:
                (path.parent / RETIRED).mkdir(exist_ok=True)
                self.retired.append(path.replace(path.parent / RETIRED / path.name))
            except OSError as error:
                self.failures.append(str(error))
        unwritten = {about.id for about in self.cases.values()} - self.recorded.keys()
        if unrecorded := unwritten.union(self.plan["skipped"]):
            self.failures.append(
                f"Not recorded in full: {', '.join(sorted(unrecorded))}. "
                "Each has a case that was skipped, had an error or was not reached."
            )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.uncollected = True
            self.journal.write("notice", f"{report.nodeid} could not be collected, so was not run")

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if hasattr(report, "is_interim") or (report.when == CRASH and report.passed):
            return "", "", ""
        answer = getattr(report, "answer", None)
        if not answer:
            return None
        if answer == Verdict.ERROR:
            return "error", "E", "ERROR"
        if report.failed:
            return "failed", "F", "FAILED"
        if not report.skipped:
            return "passed", ".", answer.upper()
        if hasattr(report, "wasxfail"):
            return "xfailed", "x", answer.upper()
        return "skipped", "?", answer.upper()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.journal.write("stop")
        self.watcher.stop()
        if not self.plan or self.journal.read("refused") or self.config.option.setuponly:
            return
        if not self.config.option.update_reference:
            self.vanished = self.plan["vanished"]
        elif session.exitstatus != pytest.ExitCode.USAGE_ERROR:
            self._finish_recording()
        waiting = self.cases.keys() - self.found.keys() - self.skipped.keys()
        if (waiting or self.failures or self.vanished) and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if not self.cases:
            return
        self.gathered = self._gather_results(int(session.exitstatus))
        try:
            self.page = write_results(self.gathered, get_report_directory(self.config))
        except OSError as error:
            self.failures.append(str(error))
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def _describe_invocation(self, status: int) -> dict[str, Any]:
        seeds = choose_seeds(self.config.option)
        stopped = status == pytest.ExitCode.INTERRUPTED or len(self.found) < len(self.cases)
        return {
            "started": datetime.fromtimestamp(self.started, UTC).isoformat(timespec="seconds"),
            "seconds": round(time.time() - self.started, 1),
            "seeds": len(seeds),
            "first_seed": seeds[0],
            "default_seeds": seeds == list(range(DEFAULT_SEEDS)),
            "max_seeds": self.config.option.max_seeds,
            "partial": self.plan["partial"] or stopped or self.uncollected,
            "exit_status": status,
        }

    def _gather_results(self, status: int) -> Results:
        plan, ids = self.plan, {about.id for about in self.cases.values()}
        trained = {name for names, _ in self.journal.read("trained") for name in names}
        used = {name for names in self.journal.read("used") for name in names}
        unfinished = []
        for node, about in self.cases.items():
            if node not in self.found:
                why = {"reason": self.skipped[node]} if node in self.skipped else {}
                unfinished.append({"id": about.id, "case": about.case} | why)
        return Results(
            environment=machine.describe_environment() | {"backends": plan["backends"]},
            invocation=self._describe_invocation(status),
            runs={"trained": len(trained), "reused": len(used - trained)},
            title=self.config.option.report_title,
            story=read_story(self.cases.values()) if plan["shipped"] else None,
            notices=list(dict.fromkeys(self.journal.read("notice"))),
            unfinished=unfinished,
            vanished=[{"id": gone["id"], "case": gone["case"]} for gone in self.vanished],
            claims=[
                replace(self.found[node], seconds=round(self.seconds[node], 2))
                for node in self.cases
                if node in self.found
            ],
            studies=read_studies(map(Path, plan["study_roots"]), ids),
        )

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.gathered:
            terminal.write_summary(terminalreporter, self.gathered)
        terminal.write_vanished(terminalreporter, self.vanished)
        for directory, count in Counter(path.parent for path in self.recorded.values()).items():
            terminalreporter.write_line(f"Recorded {format_count(count, 'claim')} in {directory}")
        for path in self.retired:
            line = f"No test has this claim any longer, so its reference was moved to {path}"
            terminalreporter.write_line(line)
        for failure in self.failures:
            terminalreporter.write_line(failure, red=True)
        if self.page:
            directory, line = get_report_directory(self.config), f"Report: {self.page}"
            if self.page.parent != directory:
                line += f" ({directory} keeps a fuller report, or files of your own)"
            terminalreporter.write_line(line)
