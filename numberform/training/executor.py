"""Gets the requested runs into the store, for `train`, `check` and `sweep` alike.

Locks only prevent repeated work. Correctness rests on the keys and on the store's atomic rename.
"""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

lazy import torch

from numberform import locks, processes, progress
from numberform.errors import TrainingError
from numberform.files import write_atomically
from numberform.models.experiment import Experiment
from numberform.progress import Advance, Notify
from numberform.serialisation import Payload, make_copy
from numberform.store.digests import get_import_times
from numberform.store.files import CorruptRunError, Store, read_header
from numberform.store.inventory import UnkeyedRuns, mark_used
from numberform.store.keys import (
    hash_source,
    hash_values,
    inspect_code,
    list_source_modules,
    make_key,
)
from numberform.store.run import Run
from numberform.training import cost, machine
from numberform.training.jobs import Job, SharedStateError, train_in_worker, train_job
from numberform.training.requests import Request, Task
from numberform.training.validation import compute_trial_logits, wrap_user_errors
from numberform.training.workers import (
    STARTING_SECONDS,
    PoolWorker,
    Worker,
    WorkerDiedError,
    distribute_tasks,
    make_start_check,
)
lazy from numberform.training.cluster import Cluster

MAX_WORKERS, CLUSTER_JOBS = 1024, 256  # each job on a cluster holds a thread and an open lock
LONG_JOB_SECONDS = 30
MIN_THREADED_FLOPS = 1e6  # in a smaller step, threads only wait for each other
UNKEYED_NOTICE = (
    "runs of your own code are not reused or resumed by a later command, since they have no cache "
    'key: give cache_key="v1" or --cache-key v1'
)


class Executor:
    """One command's training. `invocation` is its start time, and `workers` counts this process.

    `cache_key` and `compile` apply to every config that has user code.
    """

    def __init__(
        self,
        store: Store | str | Path | None = None,
        device: str = "auto",
        engine: str = "auto",
        workers: int | None = None,
        scheduler: str | None = None,
        retrain: bool = False,
        invocation: float | None = None,
        notify: Notify = progress.print_notice,
        cache_key: str | None = None,
        compile: bool = False,
    ) -> None:
        self.workers = machine.count_cores() if workers is None else workers
        if not 1 <= self.workers <= MAX_WORKERS:
            raise ValueError(f"workers must be from 1 to {MAX_WORKERS:,}, not {workers}")
        if scheduler and not find_spec("distributed"):
            raise ValueError('a scheduler needs Dask: install it with pip install ".[dask]"')
        if cache_key == "":
            raise ValueError("--cache-key must not be empty")
        self.store = store if isinstance(store, Store) else Store(store)
        self.device, self.engine, self.scheduler, self.retrain = device, engine, scheduler, retrain
        self.invocation, self.notify = invocation or time.time(), notify
        self.cache_key, self.compile = cache_key, compile
        self.failures: dict[str, TrainingError] = {}  # by the run's name
        self.advance: Advance = lambda seconds: None
        self.logged_notices: set[str] = set()

    def _log_once(self, notice: str) -> None:
        if notice not in self.logged_notices:
            self.logged_notices.add(notice)
            self.notify(notice)

    def make_request(self, config: Experiment, seeds: Sequence[int], label: str = "") -> Request:
        """`label` separates requests that differ only in something outside their code."""
        config = config.reload_warm_start()
        code = inspect_code(config)
        if self.compile and code.own_code and config.family == "module" and not config.compile:
            return Executor.make_request(self, replace(config, compile=True), seeds, label)
        code = replace(code, digest=hash_values(code.digest, label)) if label else code
        device, engine = self.device, self.engine
        if code.copy_error:
            device, engine = "cpu", "torch" if code.is_patched or engine == "torch" else "auto"
            self._log_once(
                f"the code of {config.network} cannot be copied ({code.copy_error}), so its seeds "
                "train on the CPU in this process, one after another, and are never reused"
            )
        backend = machine.select_backend(config, device, engine, bool(self.scheduler), self.notify)
        key = make_key(config, backend, code, self.invocation, self.cache_key)
        request = Request(config, seeds, backend, key)
        if code.copy_error or (code.own_code and self._get_order_marker(request).exists()):
            request.keep_in_order()
        elif self.scheduler and (code.variables or code.reads_arguments):
            request.portable = False
            self._log_once(
                f"the code of {config.network} reads environment variables or command-line "
                "arguments, which are not sent to a cluster, so it trains on this machine"
            )
        return request

    def _get_order_marker(self, request: Request) -> Path:
        """A file that exists if this code was seen to change state outside its module."""
        return self.store.root / "locks" / f"{request.key.lineage}.in-order"

    def _is_settled(self, name: str) -> bool:
        """Whether the run `name` is stored or has failed. Damage shows when it is read."""
        path = self.store.path(name)
        if name in self.failures or not self.retrain:
            return name in self.failures or path.exists()
        with suppress(CorruptRunError, FileNotFoundError):
            return read_header(path)["invocation"] >= self.invocation
        return False

    def _split_seeds(self, request: Request, seeds: list[int]) -> Iterable[tuple[tuple, tuple]]:
        """Each job's seeds, and those of them that are in `seeds`."""
        if request.key.in_order:
            yield request.key.in_order, request.key.in_order
            return
        with wrap_user_errors(request.config):
            size = request.backend.get_stack_size(request.config)
        # The size of a stack changes the last bit, so a shipped network's stack is always whole.
        is_whole = request.backend.engine == "torch" and not request.key.code.own_code
        for index, group in groupby(sorted(seeds), lambda seed: seed // size):
            missing = tuple(group)
            yield tuple(range(index * size, (index + 1) * size)) if is_whole else missing, missing

    def _make_job(self, request: Request, seeds: tuple[int, ...]) -> Job:
        config, key, backend = request.config, request.key, request.backend
        origin = {
            "invocation": self.invocation,
            "source": hash_source(backend, key.code.modules),
            "modules": key.code.modules,
            "own_code": key.code.own_code,
            "has_functions": bool(config.measures) or any(map(callable, vars(config).values())),
        }
        if key.code.own_code:
            origin |= {"cache_key": key.cache_key, "project": hash_values(os.getcwd())}
            origin["process"] = processes.HOST, processes.get_command_pid()
        files = get_import_times(*list_source_modules(backend, key.code.modules))
        return Job(seeds, backend, key, self.store, origin, self.retrain, files)

    def plan_tasks(self, request: Request) -> list[Task]:
        """The jobs that would complete `request`."""
        missing = [
            seed for seed in request.seeds if not self._is_settled(request.key.get_run_name(seed))
        ]
        try:
            groups = list(self._split_seeds(request, missing)) if missing else []
        except TrainingError as error:
            self.record_failure([request.key.get_run_name(seed) for seed in missing], error)
            return []
        return [
            Task(request, self._make_job(request, seeds), missing_seeds)
            for seeds, missing_seeds in groups
        ]

    def share_spare_threads(self, request: Request) -> None:
        """With fewer jobs than workers, divide torch's threads among the jobs of user code."""
        is_local_torch = str(request.backend) == "torch on cpu" and not self.scheduler
        if is_local_torch and request.key.code.own_code:
            with suppress(TrainingError):  # training reports it
                if cost.count_step_flops(request.config) < MIN_THREADED_FLOPS:
                    return
                job_count = len(list(self._split_seeds(request, list(request.seeds))))
                threads = max(1, min(self.workers, torch.get_num_threads()) // job_count)
                request.backend = replace(request.backend, threads=threads)

    def warn_if_unkeyed(self, tasks: list[Task], seconds: float | None = None) -> None:
        """`seconds` is the time that `tasks` take, if better known than by their rough times."""
        unkeyed = [t for t in tasks if t.job.key.command_id and not t.job.key.code.copy_error]
        times = [task.seconds for task in unkeyed]
        if unkeyed and (seconds or max(sum(times) / self.workers, *times)) > LONG_JOB_SECONDS:
            self._log_once(UNKEYED_NOTICE)

    def pack_request(self, request: Request) -> Payload | None:
        """The config and its code for the workers, as they were when this was first called."""
        if request.portable and not request.payload:
            with_context = request.key.code.own_code and not self.scheduler
            try:
                request.payload = Payload(request.config, with_context)
            except Exception:  # pickling runs the user's code, which may raise anything
                request.portable = False
            if request.key.code.packages:  # a worker imports them without the script's changes
                request.trial_logits = compute_trial_logits(request.config)
        return request.payload

    def is_done(self, task: Task) -> bool:
        """Whether its runs are stored or have failed, or its request has a new key."""
        return task.job.key is not task.request.key or all(map(self._is_settled, task.names))

    def attempt_task(self, task: Task, worker: Worker | None = None) -> bool:
        """Do `task`, unless another process is at it. Says whether it was free."""
        with locks.try_lock(task.lock) as is_acquired:
            if is_acquired and not self.is_done(task):
                self.train_task(task, worker)
        return is_acquired

    def train_task(self, task: Task, worker: Worker | None) -> None:
        if worker is None:
            self._train_in_process(task)
        elif task.request.portable:
            self._train_in_worker(task, worker)

    def _train_in_process(self, task: Task) -> None:
        request, job = task.request, task.job
        needs_copy = job.key.code.own_code and not job.key.in_order
        config = make_copy(request.config) if needs_copy else request.config
        unfinished = set(task.missing_seeds)

        def report_progress(fraction: float) -> None:
            self.advance(fraction * task.seconds)

        try:
            if needs_copy and config is request.config:
                raise SharedStateError
            for seed, file in train_job(config, job, report_progress, self.notify):
                unfinished.discard(seed)
                if isinstance(file, bytes):
                    self._store_run(job, seed, file)
                else:
                    self.record_failure([job.key.get_run_name(seed)], file)
        except SharedStateError:
            self._get_order_marker(request).touch()
            request.keep_in_order()
            self._log_once(
                f"the code of {config.network} has state outside its module, so its seeds "
                "train in this process, one after another, and cannot be resumed"
            )
        except TrainingError as error:
            self.record_failure([job.key.get_run_name(seed) for seed in unfinished], error)

    def _train_in_worker(self, task: Task, worker: Worker) -> None:
        """User code that fails in a worker is left for this process, which may have its files."""
        request = task.request
        try:
            arguments = request.payload, task.job, worker.remote, request.trial_logits
            files = worker.call(train_in_worker, *arguments)
        except WorkerDiedError as error:
            self.record_failure(
                task.names, TrainingError(f"{request.config} was not trained: {error}")
            )
            return
        if files is None:
            request.portable = False
            return
        for seed, file in files.items():
            if isinstance(file, bytes):
                self._store_run(task.job, seed, file)
            elif not task.job.key.code.own_code:
                self.record_failure([task.job.key.get_run_name(seed)], TrainingError(file))
        self.advance(task.seconds)

    @cached_property
    def _unkeyed_runs(self) -> UnkeyedRuns:
        return UnkeyedRuns(self.store)

    def _store_run(self, job: Job, seed: int, file: bytes) -> None:
        path = self.store.path(job.key.get_run_name(seed))
        write_atomically(path, file)
        if job.key.command_id:
            self._unkeyed_runs.remove_replaced(path)
        elif job.key.cache_key:
            mark_used(path)

    def record_failure(self, names: list[str], error: TrainingError) -> None:
        self.failures |= dict.fromkeys(names, error)

    def estimate_seconds(self, tasks: list[Task]) -> float:
        """Roughly how many seconds `tasks` take on this machine's cores."""
        seconds = [task.request.timed_seconds * len(task.missing_seeds) for task in tasks]
        return max([sum(seconds) / self.workers, *seconds])

    def acquire_pool_workers(self, task_count: int, in_process: bool) -> list[Worker]:
        return [PoolWorker() for _ in range(min(self.workers, task_count) - in_process)]

    def dispatch_tasks(
        self,
        tasks: list[Task],
        in_process: bool = True,
        on_start: Callable[[], None] = lambda: None,
    ) -> None:
        """Do the tasks that no other process holds. Unless `in_process`, this process does none.

        `on_start` is called while the workers are starting.
        """
        if not tasks:
            return
        self.store.create_directories()
        uses_workers = self.scheduler or not in_process or min(self.workers, len(tasks)) > 1
        portable = [task for task in tasks if uses_workers and self.pack_request(task.request)]
        if not portable:
            on_start()
        elif self.scheduler:
            cluster = [Cluster(self.scheduler)] * min(CLUSTER_JOBS, len(portable))
            distribute_tasks(
                portable, self.attempt_task, list(cluster), in_process=False, on_start=on_start
            )
        else:
            is_short = in_process and sum(task.seconds for task in portable) < STARTING_SECONDS
            engines = {t.job.backend.module for t in portable if t.job.backend.device == "cpu"}
            ready = make_start_check([train_in_worker.__module__, *engines], is_short)
            workers = self.acquire_pool_workers(len(portable), in_process)
            distribute_tasks(portable, self.attempt_task, workers, in_process, ready, on_start)

    def complete_request(
        self, request: Request, on_wait: Callable[[], bool] = lambda: False
    ) -> None:
        """Train here what `request` still lacks, and wait for what others are training."""
        wait = locks.LockWaiter(self.log_wait, self.logged_notices)
        while tasks := self.plan_tasks(request):
            self.store.create_directories()
            while tasks := [task for task in tasks if not self.attempt_task(task)]:
                self.advance(0)
                if not on_wait():
                    wait.pause(partial(_describe_locks, tasks))

    def log_wait(self, notice: str) -> None:
        self.notify(notice)

    def get_failure(self, request: Request, seed: int) -> TrainingError | None:
        return self.failures.get(request.key.get_run_name(seed))

    def raise_failure(self, request: Request) -> None:
        for seed in request.seeds:
            failure = self.get_failure(request, seed)
            if failure:
                raise failure

    def read_run(self, request: Request, seed: int) -> Run:
        """A run of a finished request. One that is damaged or has been deleted is trained again."""
        while not (failure := self.get_failure(request, seed)):
            path = self.store.path(request.key.get_run_name(seed))
            try:
                run = self.store.open(path.stem)
            except CorruptRunError as error:
                self.notify(f"{error}; training it again")
                path.unlink(missing_ok=True)
            except FileNotFoundError:
                pass
            else:
                for notice in run.origin["notices"]:
                    self._log_once(notice)
                if request.key.cache_key:
                    mark_used(path)
                return replace(run, config=request.config)  # the file only names the user's code
            self.complete_request(request)
        raise failure


def _describe_locks(tasks: list[Task]) -> dict[Path, object]:
    return {task.lock: f"{task.request.config} with seed {task.missing_seeds[0]}" for task in tasks}
