"""A job is seeds of one config that train together. `train_job` gives their runs."""

import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from numberform import progress
from numberform.errors import TrainingError
from numberform.gpu import devices
from numberform.hashing import compute_digest, preserve_generators
from numberform.models.experiment import Experiment
from numberform.processes import HOST
from numberform.progress import Advance, Notify
from numberform.serialisation import Payload
from numberform.store.digests import is_any_file_edited
from numberform.store.files import Store, encode_run
from numberform.store.keys import Key
from numberform.store.snapshots import Snapshots
from numberform.training import machine
from numberform.training.engines.backend import Backend
from numberform.training.history import Arrays, History
from numberform.training.loop import train_stack
from numberform.training.recording import Measurer, get_token_layout, list_notices, make_run
from numberform.training.validation import (
    check_checkpoint_memory,
    matches_trial_logits,
    wrap_user_errors,
)

MAX_SEEDS, MAX_SEED = 10_000, 2**32 - 1
FIRST_STATE_CHECK = 8  # progress reports: by then some steps have been taken and scored
Trained = tuple[int, History, dict[str, Any]]  # a seed, its history, and its run's origin
# The global generators and torch's default dtype are shared by a Dask worker's threads.
_process_lock = threading.Lock()


def validate_seeds(seeds: int | Iterable[int]) -> list[int]:
    """A count n stands for the seeds 0 to n - 1."""
    if not isinstance(seeds, int | np.integer | Iterable):
        raise ValueError(f"seeds must be a count or a list of seeds, not {seeds!r}")
    given = range(seeds) if isinstance(seeds, int | np.integer) else seeds
    chosen = [seed for seed, _ in zip(given, range(MAX_SEEDS + 1), strict=False)]
    if not 0 < len(chosen) <= MAX_SEEDS:
        raise ValueError(f"the number of seeds must be from 1 to {MAX_SEEDS:,}")
    for seed in chosen:
        if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= seed <= MAX_SEED:
            raise ValueError(f"a seed must be a whole number from 0 to {MAX_SEED:,}, not {seed!r}")
    if len(set(chosen)) < len(chosen):
        raise ValueError("a seed is listed twice, which would count one run as two")
    return [int(seed) for seed in chosen]


@dataclass(frozen=True)
class Job:
    """`origin` is stored with each run. With `retrain`, earlier commands' snapshots are ignored.

    `files` are our source files, which must not have been edited since they were imported.
    """

    seeds: tuple[int, ...]
    backend: Backend
    key: Key
    store: Store
    origin: dict[str, Any]
    retrain: bool
    files: tuple[tuple[Path, int | None], ...]


class SharedStateError(CancelledError):
    """Training changed state outside the module, so each seed depends on those before it."""


class _StateMonitor:
    """Forwards progress, and checks at growing intervals that the config's pickle is unchanged."""

    def __init__(self, config: Experiment, advance: Advance) -> None:
        self.config, self.advance, self.digest = config, advance, compute_digest(config)
        self.call_count, self.next_check = 0, FIRST_STATE_CHECK

    def __call__(self, fraction: float) -> None:
        self.advance(fraction)
        self.call_count += 1
        if self.call_count == self.next_check:
            self.next_check *= 4
            self.check_state()

    def check_state(self) -> None:
        if compute_digest(self.config) != self.digest:
            raise SharedStateError


def _describe_failure(config: Experiment, seed: int, history: History) -> str | None:
    if history.error is not None:
        return f"{config.network} could not be trained with seed {seed}: {history.error}"
    if history.diverged is not None:
        return f"{config} diverged with seed {seed}: not finite by step {history.diverged}"
    return None


def _train_resumably(config: Experiment, job: Job, advance: Advance) -> list[History]:
    """Resume from the latest snapshot, and save new ones."""
    monitor = _StateMonitor(config, advance) if job.key.code.own_code else None
    snapshots = Snapshots(job.store, job.key, job.seeds, job.origin)
    final_snapshot = None

    def save_snapshot(snapshot: Arrays) -> None:
        nonlocal final_snapshot
        if monitor:  # a snapshot would lack the state that is kept outside the module
            monitor.check_state()
        final_snapshot = snapshot
        if snapshot["step"] < config.steps and not is_any_file_edited(job.files):
            snapshots.save_snapshot(snapshot)

    resume, measurer = snapshots.load_latest(job.retrain), Measurer(config, job.key.code.own_code)
    histories = train_stack(
        config, job.seeds, job.backend, monitor or advance, measurer, resume, save_snapshot
    )
    if monitor:
        monitor.check_state()
    run_names = {
        index: job.key.get_run_name(seed)
        for index, (seed, history) in enumerate(zip(job.seeds, histories, strict=True))
        if not _describe_failure(config, seed, history)
    }
    if final_snapshot and run_names and not is_any_file_edited(job.files):
        snapshots.save_snapshot(final_snapshot, run_names)
    return histories


def _train_seeds(config: Experiment, job: Job, advance: Advance) -> Iterator[Trained]:
    """Trains on `config` itself, which is a fresh copy unless the seeds are `in_order`."""
    groups = [(seed,) for seed in job.seeds] if job.key.in_order else [job.seeds]

    def advance_group(fraction: float) -> None:
        advance(fraction / len(groups))

    # A new run must leave the user's generators as a reused run does.
    with wrap_user_errors(config), preserve_generators(config if job.key.in_order else None):
        for seeds in groups:
            start_time = time.perf_counter()
            check_checkpoint_memory(config, len(seeds))
            origin = get_token_layout(config)
            if job.key.in_order:
                histories = train_stack(config, seeds, job.backend, advance_group, Measurer(config))
            else:
                histories = _train_resumably(config, job, advance)
                origin["snapshot"] = Snapshots(job.store, job.key, seeds, job.origin).name
            origin["seconds"] = (time.perf_counter() - start_time) / len(seeds)
            for seed, history in zip(seeds, histories, strict=True):
                yield seed, history, origin


def _train_in_gpu_worker(payload: Payload, job: Job, advance: Advance) -> Iterator[Trained | None]:
    """None stands for `SharedStateError`."""
    with payload.load_value() as config:
        try:
            yield from _train_seeds(config, job, advance)
        except SharedStateError:
            yield None


def train_job(
    config: Experiment, job: Job, advance: Advance, notify: Notify
) -> Iterator[tuple[int, bytes | TrainingError]]:
    """Each seed's run as the content of its file, or its error. An error of the job is raised."""
    common = job.origin | {"backend": str(job.backend), "versions": machine.get_versions()}
    trained: Iterable[Trained]
    if job.backend.device == "cpu":
        trained = _train_seeds(config, job, advance)
    else:
        work = partial(_train_in_gpu_worker, Payload(config), job)
        gpu, trained = devices.run_on_gpu(job.backend, work, advance, notify)
        common["gpu"] = gpu.name
        if None in trained:
            raise SharedStateError
    for seed, history, origin in trained:
        if is_any_file_edited(job.files):
            raise TrainingError(
                "numberform's training code was edited after it was loaded: restart"
            )
        if failure := _describe_failure(config, seed, history):
            yield seed, TrainingError(failure)
        else:
            notices = {"notices": list_notices(history)}
            yield seed, encode_run(make_run(config, seed, history, common | origin | notices))


def train_in_worker(
    payload: Payload, job: Job, remote: bool, trial_logits: np.ndarray | None
) -> dict[int, bytes | str] | None:
    """Each seed's file or error message, or None if the user's code does not work here."""
    uses_generators = job.key.code.own_code or job.backend.engine == "torch"
    needs_lock = uses_generators or payload.default_dtype != "float32"
    with _process_lock if needs_lock else nullcontext(), ExitStack() as cleanup:
        try:
            config = cleanup.enter_context(payload.load_value())
        except Exception:  # unpickling runs the user's code, which may raise anything
            if job.key.code.own_code:
                return None
            raise
        if trial_logits is not None and not matches_trial_logits(config, trial_logits):
            return None
        if remote:
            scratch_directory = cleanup.enter_context(tempfile.TemporaryDirectory())
            job = replace(job, store=Store(scratch_directory), files=())
        if remote and job.backend.device != "cpu":
            _require_gpu(config, job.backend)
        try:
            trained = list(train_job(config, job, lambda fraction: None, progress.print_notice))
        except SharedStateError:
            return None
        except (TrainingError, MemoryError) as error:
            return dict.fromkeys(job.seeds, str(error) or repr(error))
        return {seed: file if isinstance(file, bytes) else str(file) for seed, file in trained}


def _require_gpu(config: Experiment, backend: Backend) -> None:
    """Refuse a backend that another machine chose, unless it works on this one."""
    try:
        if backend.engine == "triton":
            devices.is_kernel_usable(backend, config, True, progress.print_notice)
        else:
            devices.is_available(backend, True, progress.print_notice)
    except ValueError as error:
        raise ValueError(f"on the Dask worker at {HOST}, {error}") from None
