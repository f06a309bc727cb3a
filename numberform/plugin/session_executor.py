"""The executor of one pytest process, which shares the session's jobs with the others."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial

import pytest

from numberform import locks, processes
from numberform.errors import TrainingError
from numberform.gpu import devices
from numberform.judging.claim import Need
from numberform.models.experiment import Experiment
from numberform.plugin.journal import Journal
from numberform.store.keys import inspect_code
from numberform.training import machine
from numberform.training.executor import Executor
from numberform.training.requests import Request, Task
from numberform.training.trainer import Draw, Runs
from numberform.training.workers import Worker

RUNS_IN_MEMORY = 40


class SessionExecutor(Executor):
    """`needs` are the planned runs, which an idle process trains for the others."""

    def __init__(
        self, config: pytest.Config, journal: Journal, needs: Sequence[Need], device: str
    ) -> None:
        option = config.option
        journal.write("began", time.time())  # the first process's time stands for all
        super().__init__(
            option.store,
            device,
            option.engine,
            scheduler=option.scheduler,
            retrain=option.retrain,
            invocation=journal.read("began")[0],
            notify=partial(journal.write, "notice"),
            cache_key=option.cache_key,
            compile=option.compile,
        )
        if not option.scheduler:
            machine.check_choice(device, option.engine, self.notify)
        self.journal, self.alone = journal, not hasattr(config, "workerinput")
        self._shipped: dict[tuple[type, Experiment, tuple[int, ...]], Request] = {}
        self._read = lru_cache(RUNS_IN_MEMORY)(self.read_run)
        self.planned = self._build_unique_requests(needs)
        self.due = list({t.lock: t for t in self._plan_requests(self.planned)}.values())
        self.warn_if_unkeyed(self.due)

    def _build_unique_requests(self, needs: Sequence[Need]) -> list[Request]:
        requests: dict[Request, None] = {}
        for need in needs:
            with suppress(TrainingError):  # the claim that needs it will report it
                requests |= {draw.request: None for draw in self._build_draws(need)}
        return list(requests)

    def _build_draws(self, need: Need) -> list[Draw]:
        """The seeds of one config share a request. A `Vary` has many configs."""
        draws = need.draws
        groups: dict[int, tuple[Experiment, list[int]]] = {}
        for config, seed, _ in draws:
            groups.setdefault(id(config), (config, []))[1].append(seed)
        requests = {key: self.make_request(*group) for key, group in groups.items()}
        return [Draw(requests[id(config)], seed, choices) for config, seed, choices in draws]

    def _plan_requests(self, requests: list[Request]) -> list[Task]:
        return [task for request in requests for task in self.plan_tasks(request)]

    def make_request(self, config: Experiment, seeds: Sequence[int], label: str = "") -> Request:
        """A user's code is looked at anew each time, since a fixture may have changed it."""
        if inspect_code(config).own_code:
            return super().make_request(config, seeds, label)
        asked = type(config), config, tuple(seeds)
        if asked not in self._shipped:
            self._shipped[asked] = super().make_request(config, seeds)
        return self._shipped[asked]

    def get_runs(self, needs: Sequence[Need]) -> list[Runs]:
        """Train what `needs` lack. While others hold those runs, train any other that is due."""
        draws = [self._build_draws(need) for need in needs]
        requests = list({draw.request: None for each in draws for draw in each})
        if self.scheduler:  # a cluster may have room for every claim's runs at once
            self.dispatch_tasks([task for task in self.due if self._is_current(task)])
            self.due = []
        if self.alone or self.scheduler:
            self.dispatch_tasks(self._plan_requests(requests))
        for request in requests:
            self.complete_request(request, self.run_pending_task)
            self.raise_failure(request)
        self.journal.write("used", [r.key.get_run_name(seed) for r in requests for seed in r.seeds])
        return [Runs(n.config, each, self._read) for n, each in zip(needs, draws, strict=True)]

    def train_added_needs(self, needs: Sequence[Need]) -> None:
        """Runs that the other workers did not plan, so that this one trains them on every core."""
        self.dispatch_tasks(self._plan_requests(self._build_unique_requests(needs)))

    def _is_current(self, task: Task) -> bool:
        """Whether the user's code is still as it was when the task was planned."""
        request = task.request
        if not request.key.code.own_code:
            return True
        return self.make_request(request.config, request.seeds).key == request.key

    def run_pending_task(self, gpu_only: bool = False) -> bool:
        """Do one planned job that nobody holds, and say whether there was one."""
        for task in list(self.due):
            if gpu_only and task.job.backend.device == "cpu":
                continue
            needed = not self.is_done(task) and locks.is_free(task.lock)
            if needed and (self._has_crashed_worker(task) or not self._is_current(task)):
                self.due.remove(task)
            elif needed and self._attempt_task(task):
                self.due.remove(task)
                return True
            elif self.is_done(task):
                self.due.remove(task)
        return False

    def _has_crashed_worker(self, task: Task) -> bool:
        """A config that has killed a worker is left to its own claims, and harms no other."""
        ended = set(self.journal.read("ended"))
        return any(
            lock not in ended and not processes.is_alive(pid)
            for lineage, lock, pid in self.journal.read("started")
            if lineage == task.job.key.lineage
        )

    def attempt_task(self, task: Task, worker: Worker | None = None) -> bool:
        """Start GPU jobs first, so that the GPU is not idle while the CPU jobs run."""
        if not self.alone and not worker and task.job.backend.device == "cpu":
            self.run_pending_task(gpu_only=True)
        return self._attempt_task(task, worker)

    def _attempt_task(self, task: Task, worker: Worker | None = None) -> bool:
        if not (self.alone or self.scheduler) and task.job.backend.device != "cpu":
            gpus = devices.list_usable_gpus(task.job.backend, self.notify)
            if gpus and not any(locks.is_free(gpu.lock) for gpu in gpus):
                return False
        return super().attempt_task(task, worker)

    def train_task(self, task: Task, worker: Worker | None) -> None:
        elsewhere = dict(self.journal.read("failed"))
        self.failures |= {n: TrainingError(elsewhere[n]) for n in task.names if n in elsewhere}
        if all(name in self.failures for name in task.names):
            return
        self.journal.write("started", [task.job.key.lineage, str(task.lock), os.getpid()])
        try:
            super().train_task(task, worker)
        except OSError as error:  # a full disk fails the claims that need these runs
            self.record_failure(task.names, TrainingError(str(error)))
        self.journal.write("ended", str(task.lock))
        if task.job.key is task.request.key and self.is_done(task):
            trained = [name for name in task.names if name not in self.failures]
            self.journal.write("trained", [trained, task.seconds])

    def record_failure(self, names: list[str], error: TrainingError) -> None:
        super().record_failure(names, error)
        for name in names:
            self.journal.write("failed", [name, str(error)])

    def log_wait(self, notice: str) -> None:
        self.journal.write("waiting", notice)
