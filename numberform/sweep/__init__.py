"""Grids of configs, trained on this machine or on a Dask cluster."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numberform.store.files import Store
from numberform.sweep.grid import Grid
from numberform.sweep.running import Row, compute_rows
from numberform.training.executor import Executor


def sweep(
    make: str | Callable[..., Any],
    grid: dict[str, Any],
    seeds: int | Sequence[int] = 1,
    *,
    store: Store | str | Path | None = None,
    device: str = "auto",
    engine: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    retrain: bool = False,
) -> list[Row]:
    """The rows that `numberform sweep` would write, one per run.

    `make` is a shipped network's name, or a function from the keys of `grid` to a config.
    """
    executor = Executor(store, device, engine, workers, scheduler, retrain)
    return compute_rows(Grid(make, grid, seeds, {}), executor)
