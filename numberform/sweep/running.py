"""Trains a grid, and measures each of its runs."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from typing import Any

from numberform.errors import TrainingError
from numberform.measures.summary import summarise_run
from numberform.progress import Progress
from numberform.serialisation import Payload
from numberform.store.files import CorruptRunError, Store
from numberform.store.run import Run
from numberform.sweep.grid import Grid
from numberform.training.executor import Executor
from numberform.training.requests import Request, Task
from numberform.training.workers import Worker, distribute_tasks, make_start_check

Row = dict[str, Any]
SEEDS_PER_CALL = 50


def _measure_run(run: Run) -> Row:
    try:
        return summarise_run(run)
    except ValueError as error:  # such as an embedding that decayed to a constant
        return {"error": str(error)}


def _measure_stored(store: Store, config: Payload, names: list[str]) -> dict[str, Row]:
    """In a worker. A run that is missing or damaged is left for the caller to see to."""
    rows = {}
    with config.load_value() as opened:
        for name in names:
            with suppress(FileNotFoundError, CorruptRunError):
                rows[name] = _measure_run(replace(store.open(name), config=opened))
    return rows


def _measure_on_every_core(executor: Executor, requests: list[Request]) -> dict[str, Row]:
    found: dict[str, Row] = {}

    def measure_part(part: tuple[Request, Sequence[int]], worker: Worker | None) -> None:
        request, seeds = part
        payload = executor.pack_request(request)
        assert payload, "a shipped config can always be packed"
        call = worker.call if worker else operator.call
        names = list(map(request.key.get_run_name, seeds))
        found.update(call(_measure_stored, executor.store, payload, names))
        progress.advance(len(names))

    parts = [
        (r, seeds) for r in requests for seeds in batched(r.seeds, SEEDS_PER_CALL, strict=False)
    ]
    with Progress("measuring", sum(len(request.seeds) for request in requests)) as progress:
        workers = executor.acquire_pool_workers(len(parts), in_process=True)
        ready = make_start_check([__name__], is_short=True)
        distribute_tasks(parts, measure_part, workers, in_process=True, ready=ready)
    return found


def _has_hidden_axis(requests: list[Request]) -> bool:
    """Whether two points give the same user code and config, so that they differ outside them."""
    keys = [request.key for request in requests if request.key.code.own_code]
    return len({(key.lineage, key.steps) for key in keys}) < len(keys)


def plan_sweep(grid: Grid, executor: Executor) -> tuple[list[Request], list[Task]]:
    """Each point's request, and the jobs that are due.

    A grid's function may set the state of the user's code for each point, so the code is
    serialised straight after each call.
    """
    requests, tasks = [], []
    for point in grid.points:
        request = executor.make_request(grid.make_config(point), grid.seeds)
        due = executor.plan_tasks(request)
        if due:
            executor.pack_request(request)
        requests.append(request)
        tasks += due
    return requests, tasks


def compute_rows(grid: Grid, executor: Executor) -> list[Row]:
    """One row per run: its point, its seed, and its measures or its error."""
    executor.store.create_directories()
    requests, tasks = plan_sweep(grid, executor)
    executor.warn_if_unkeyed(tasks)
    # If the function writes a file for each point, each must train before the next is made.
    is_sequential = _has_hidden_axis(requests)
    with Progress("sweeping", sum(task.seconds for task in tasks)) as progress:
        executor.advance = progress.advance
        tasks = [task for task in tasks if not (is_sequential and task.job.key.code.own_code)]
        executor.dispatch_tasks(tasks, in_process=False)  # a crash must not end the sweep
        shipped = [request for request in requests if not request.key.code.own_code]
        for request in shipped:
            executor.complete_request(request)
        measured = _measure_on_every_core(executor, shipped)
        found, blank = [], dict.fromkeys([*grid.columns, "error"])
        for point, request in zip(grid.points, requests, strict=True):
            if request.key.code.own_code:
                label = repr(point) if is_sequential else ""
                request = executor.make_request(grid.make_config(point), grid.seeds, label)
                if is_sequential:
                    executor.dispatch_tasks(executor.plan_tasks(request), in_process=False)
                executor.complete_request(request)
            for seed in grid.seeds:
                try:
                    row = measured.get(request.key.get_run_name(seed))
                    row = row or _measure_run(executor.read_run(request, seed))
                except TrainingError as error:
                    row = {"error": str(error)}
                found.append(point | {"seed": seed} | blank | row)
    return found
