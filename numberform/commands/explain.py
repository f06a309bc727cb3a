"""`numberform explain`."""

import math
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from numberform import draw
from numberform.commands.output import print_json
from numberform.errors import format_user_error
from numberform.fits.groups import is_prime
from numberform.measures.explaining import explain
from numberform.models.experiment import Experiment
from numberform.models.losses import LOSSES
from numberform.models.presets import NETWORKS, from_dict
from numberform.models.tasks.arithmetic import Arithmetic
from numberform.models.tasks.group import NAMES, Group
from numberform.models.tasks.table import MAX_TOKENS, Table, Tabular
from numberform.options import PLOT_HELP, add_store_option
from numberform.readers.formats import open_tensors
from numberform.readers.python_files import load_named_object
from numberform.store.external_runs import load_run
from numberform.store.files import CorruptRunError, Store, read_run
from numberform.store.run import Run

TASK_OPTIONS = "--modulus, --group or --table"
NETWORK_HELP = f"FILE.py:NAME for your module's class, or one of {', '.join(NETWORKS)}"
RUN_HELP = "a stored run's name or file; or checkpoints, each as FILE or STEP=FILE"
SCORE_TOLERANCE = 0.05  # relative: half precision moves a loss by a few hundredths


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help=RUN_HELP)
    add("--network", metavar="NETWORK", help=NETWORK_HELP)
    task = parser.add_mutually_exclusive_group().add_argument
    task("--modulus", type=int, metavar="N", help="the checkpoints learned arithmetic modulo this")
    task("--group", help=f"they learned to compose in a group: {NAMES}")
    task("--table", type=Path, metavar="FILE", help="they learned the table of tokens in this file")
    add("--op", choices=["add", "mul", "sub", "div"], help="with --modulus (default: add)")
    add("--split", type=Path, metavar="FILE", help="the training pairs, as a list or a square mask")
    add("--key", help="where the weights are, in a checkpoint that holds them more than once")
    add("--plot", type=Path, nargs="?", const=Path("explain.png"), metavar="FILE", help=PLOT_HELP)
    add("--json", action="store_true", help="print only JSON")
    add_store_option(add)


def _resolve_network(text: str) -> Any:
    file, _, name = text.rpartition(":")
    if file.endswith(".py"):
        return load_named_object(Path(file), name)
    if text.lower() not in NETWORKS:
        raise ValueError(f"--network must be {NETWORK_HELP}, not {text!r}")
    return NETWORKS[text.lower()]


def _read_cells(path: Path) -> np.ndarray:
    """The one matrix in a file. A CSV file's numeric row labels must be in order."""
    tensor, *others = open_tensors(path.expanduser()).values()
    if others or len(tensor.shape) != 2 or math.prod(tensor.shape) > 3 * MAX_TOKENS**2:
        raise ValueError(f"{path} must hold one matrix, for at most {MAX_TOKENS} tokens")
    labels = [int(label) for label in tensor.row_labels or [] if label.isdecimal()]
    if tensor.shape[0] == tensor.shape[1] and labels != sorted(labels):
        raise ValueError(f"the rows of {path} are not in the order of their labels: sort them")
    return tensor.read()


def _list_pairs(rows: np.ndarray, tokens: int, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The indices (a, b) in the first two columns."""
    if not np.isin(rows[:, :2], range(tokens)).all():
        raise ValueError(f"{path} must be square, or list pairs of tokens from 0 to {tokens - 1}")
    return rows[:, 0].astype(int), rows[:, 1].astype(int)


def _read_table(path: Path) -> np.ndarray:
    """[a, b], from a square matrix or from rows of a, b and the answer."""
    cells = _read_cells(path)
    if cells.shape[1] != 3 or len(cells) <= 3:
        return cells
    table = np.full((math.isqrt(len(cells)),) * 2, np.nan)
    table[_list_pairs(cells, len(table), path)] = cells[:, 2]
    if table.size != len(cells) or np.isnan(table).any():
        raise ValueError(f"{path} must list each pair of tokens exactly once")
    return table


def _add_split(task: Tabular, path: Path | None) -> Tabular:
    """From a square mask, or from rows that start with a training pair."""
    if path is None:
        return task
    cells = _read_cells(path)
    if cells.shape[1] not in (2, 3) or cells.shape == (task.tokens,) * 2:
        return replace(task, split=cells)
    is_flagged = cells.shape == (task.tokens**2, 3)  # every pair, with whether it was trained on
    mask = np.zeros((task.tokens,) * 2)
    mask[_list_pairs(cells, task.tokens, path)] = cells[:, 2] if is_flagged else 1
    return replace(task, split=mask)


def _list_tasks(options: Namespace) -> list[Tabular]:
    """The tables that the options may mean, or none for a stored run."""
    if options.op and options.modulus is None:
        raise ValueError("--op goes with --modulus")
    if options.op in ("mul", "div"):
        # Our tables leave out zero, and most training scripts keep it.
        residues = range(Arithmetic(options.modulus).modulus)
        exponent = 1 if options.op == "mul" else options.modulus - 2
        factors = [pow(b, exponent, options.modulus) if b else 0 for b in residues]
        with_zero = Table(np.outer(residues, factors) % options.modulus)
        if options.op == "mul" and not is_prime(options.modulus):
            return [with_zero]
        return [Arithmetic(options.modulus, options.op), with_zero]
    if options.modulus is not None:
        return [Arithmetic(options.modulus, options.op or "add")]
    if options.group is not None:
        return [Group(options.group)]
    if options.table:
        return [Table(_read_table(options.table))]
    if options.split or options.key:
        raise ValueError(f"--split and --key are for checkpoints, which need {TASK_OPTIONS}")
    return []


def _load_checkpoints(options: Namespace, tasks: list[Tabular], network: Any) -> Run:
    """The run on the one of `tasks` that the weights fit best."""
    checkpoints, runs, errors = _parse_checkpoints(options.runs, options.key), [], []
    for task in tasks:
        try:
            runs.append(load_run(_add_split(task, options.split), network, checkpoints))
        except Exception as error:  # the weights or the split may have the other task's shape
            errors.append(error)
    if not runs:
        raise errors[0]
    name = "train_accuracy" if options.split else "accuracy"
    return max(runs, key=lambda run: run.curves[name][-1])


def _parse_checkpoints(arguments: list[str], key: str | None) -> dict[int, tuple[str, str | None]]:
    result = {}
    for argument in arguments:
        step, _, file = argument.partition("=")
        if not (step.isdecimal() and file) or Path(argument).exists():
            if len(arguments) > 1:
                raise ValueError(f"give each of several checkpoints its step, as in 500={argument}")
            step, file = "0", argument
        if int(step) in result:
            raise ValueError(f"two checkpoints have the step {int(step)}")
        result[int(step)] = file, key
    return result


def _open_run(argument: str, store: Store) -> Run:
    path = Path(argument).expanduser()
    if not path.is_file():
        path = store.path(argument)
    if not path.is_file():
        raise ValueError(f"{argument!r} is not a file, and no run in {store.root} has that name")
    try:
        return read_run(path)
    except CorruptRunError as error:
        if path == store.path(argument):
            raise
        raise ValueError(f"{error}. For a checkpoint, give --network and {TASK_OPTIONS}") from None


def _rebuild_experiment(run: Run, network: Any) -> Experiment:
    """The task and network of a run whose config names code. The rest of it is not needed."""
    values = run.config.to_dict()
    if "task" in values:
        placeholder = {"kind": "mlp"} if network else values["network"]
        parts = {"task": values["task"], "network": placeholder, "optimiser": {"kind": "adamw"}}
    else:  # a preset, whose own fields are those of its parts
        shared = Experiment.__dataclass_fields__.keys() - {"network"}
        parts = {name: value for name, value in values.items() if name not in shared}
    try:
        config = from_dict(parts)
    except ValueError:
        raise ValueError(
            f"{run.config} names code that its file does not hold, or learns no table: for a "
            "network of your own, give --network FILE.py:NAME"
        ) from None
    return Experiment(config.task, network or config.network)


def _attach_network(run: Run, network: Any) -> Run:
    """The network's code may have changed since, so it must give the run's last scores again."""
    loss = run.config.to_dict().get("loss", "cross-entropy")
    run = replace(run, config=_rebuild_experiment(run, network), path=None)
    if not run.config.task.has_split:
        return run
    task = replace(run.config.task, split=run.split)
    name, options = ("train_loss", {"loss": loss}) if loss in LOSSES else ("train_accuracy", {})
    reloaded = load_run(task, run.config.network, run.weights, seed=run.seed, **options)
    score = reloaded.curves[name][-1]
    if not math.isclose(score, run.curves[name][-1], rel_tol=SCORE_TOLERANCE, abs_tol=1e-12):
        raise ValueError(
            f"{run.config.network} is not the network that was trained: with the run's weights its "
            f"{name} is {score:.3g}, and the run's was {run.curves[name][-1]:.3g}"
        )
    return run


def _resolve_run(options: Namespace) -> Run:
    tasks = _list_tasks(options)
    network = options.network and _resolve_network(options.network)
    if tasks:
        if not network:
            raise ValueError(f"checkpoints need their --network: {NETWORK_HELP}")
        return _load_checkpoints(options, tasks, network)
    if len(options.runs) > 1:
        raise ValueError(f"give one stored run, or checkpoints with --network and {TASK_OPTIONS}")
    run = _open_run(options.runs[0], Store(options.store))
    return (
        _attach_network(run, network) if network or not isinstance(run.config, Experiment) else run
    )


def run(options: Namespace) -> None:
    if options.plot:
        draw.check_target(options.plot)
    try:
        result = explain(_resolve_run(options))
    except Exception as error:
        if not options.network or isinstance(error, OSError):
            raise
        raise ValueError(format_user_error(error)) from error  # it may be the user's module's
    if options.json:
        print_json(result.to_dict())
    else:
        print(result)
    if options.plot:
        result.plot(options.plot)
        print(f"Figure: {options.plot}", file=sys.stderr)
