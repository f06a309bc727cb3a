"""`numberform sweep`."""

import datetime
import signal
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from numberform.files import ensure_writable_directory
from numberform.options import add_backend_options, add_store_option
from numberform.progress import print_notice
from numberform.sweep import output
from numberform.sweep.grid import read_grid
from numberform.sweep.running import compute_rows, plan_sweep
from numberform.text import format_count
from numberform.training.executor import Executor


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="the grid, as TOML")
    add("--out", type=Path, metavar="FILE", help="the CSV (default: reports/NAME.csv)")
    add("--workers", type=int, metavar="N", help="local processes (default: one per core)")
    add("--dry-run", action="store_true", help="print the number of runs and the estimated time")
    add_backend_options(add)
    add_store_option(add)


def _handle_sigterm(number: int, frame: object) -> None:
    print_notice("terminated; finished runs are kept")
    sys.exit(128 + number)


def run(options: Namespace) -> None:
    """SIGTERM, as from a batch system, unwinds the sweep as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, _handle_sigterm)
    try:
        _run_sweep(options)
    finally:
        signal.signal(signal.SIGTERM, before)


def _run_sweep(options: Namespace) -> None:
    grid = read_grid(options.file)
    out = options.out or Path("reports") / f"{options.file.stem}.csv"
    output.check_target(out)
    names = "store", "device", "engine", "workers", "scheduler", "retrain", "cache_key", "compile"
    executor = Executor(**{name: getattr(options, name) for name in names})
    if options.dry_run:
        tasks = plan_sweep(grid, executor)[1]
        count = sum(len(task.missing_seeds) for task in tasks)
        cores = format_count(executor.workers, "core")
        time = datetime.timedelta(seconds=round(executor.estimate_seconds(tasks)))
        print(f"{format_count(grid.run_count, 'run')}, {count:,} to train: about {time} on {cores}")
        return
    ensure_writable_directory(out.parent, "the output directory")
    found = compute_rows(grid, executor)
    output.write_outputs(grid, found, out)
    print(f"{format_count(grid.run_count, 'run')}: {out} and {out.with_suffix('.png')}")
    failed = sum(row["error"] is not None for row in found)
    if failed == grid.run_count:
        raise ValueError(f"every run failed: see the error column of {out}")
    if failed:
        print_notice(f"{format_count(failed, 'run')} failed: see the error column")
