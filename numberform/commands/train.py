"""`numberform train`."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import MISSING, Field, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from numberform import draw
from numberform.commands.output import print_json, print_table
from numberform.measures.helices import SIDES
from numberform.measures.summary import summarise_run
from numberform.options import PLOT_HELP, add_training_options
from numberform.store.files import Store
from numberform.text import format_number
from numberform.training.recipes import RECIPES
from numberform.training.trainer import train

EXECUTOR_OPTIONS = ("store", "device", "engine", "scheduler", "retrain")
CARRY_HELP = "standard, balanced, lowest=N, unit=N, both with a comma, or a table as JSON"
ARGUMENT_OPTIONS: dict[str, dict[str, Any]] = {
    "carry": {"help": CARRY_HELP},
    "betas": {"type": float, "nargs": 2, "metavar": "BETA"},
    "checkpoints": {"type": lambda text: int(text) if text.isdecimal() else text},
    "until": {"type": float, "metavar": "ACCURACY"},
    **{name: {"metavar": "FILE"} for name in ("table", "split", "warm_start")},
}


def _make_argument_options(spec: Field, default: Any) -> dict[str, Any]:
    default_text = "" if default in (MISSING, None) else f" (default: {default})"
    keywords = {"help": spec.metadata["help"] + default_text, "required": default is MISSING}
    if get_origin(spec.type) is Literal:
        return keywords | {"choices": get_args(spec.type)}
    parse = spec.type if spec.type in (int, float) else str
    return keywords | ARGUMENT_OPTIONS.get(spec.name, {"type": parse})


def add_arguments(parser: ArgumentParser) -> None:
    networks = parser.add_subparsers(dest="network", required=True)
    for name, recipe in RECIPES.items():
        network = networks.add_parser(name, help=recipe.description, description=recipe.description)
        add, defaults, plot = network.add_argument, recipe.defaults, Path(f"{name}.png")
        for option, spec in recipe.options.items():
            add(f"--{option.replace('_', '-')}", **_make_argument_options(spec, defaults[option]))
        add_training_options(add, seeds=1)
        add("--plot", type=Path, nargs="?", const=plot, metavar="FILE", help=PLOT_HELP)
        add("--json", action="store_true", help="print only JSON")


def _format_against_null(row: dict[str, Any], name: str, score: str) -> str:
    if row[f"{name}_{score}"] is None:
        return "vacuous"
    value, null, p = (
        format_number(row[f"{name}_{key}"]) for key in (score, "null_mean", "p_value")
    )
    return f"{value} (shuffled {null}, p = {p})"


def _format_row(row: dict[str, Any]) -> dict[str, Any]:
    accuracy = "unknown without the warm start's split"
    if row["test_accuracy"] is not None:
        accuracy = f"{format_number(row['test_accuracy'])} (chance {format_number(row['chance'])})"
    line = {"seed": row["seed"], "train accuracy": row["train_accuracy"], "test accuracy": accuracy}
    line |= {name: row[name] for name in ("outcome", "memorised", "generalised") if name in row}
    line |= {f"{s} helix R²": _format_against_null(row, s, "r2") for s in SIDES if f"{s}_r2" in row}
    if "circle_score" in row:
        line["circle score"] = _format_against_null(row, "circle", "score")
    return line


def run(options: Namespace) -> None:
    recipe = RECIPES[options.network]
    given = {name: getattr(options, name) for name in recipe.options}
    if options.warm_start:
        stored = Store(options.store).path(options.warm_start)
        given["warm_start"] = stored if stored.is_file() else options.warm_start
    config = recipe(**{name: value for name, value in given.items() if value is not None})
    if options.cache_key is not None or options.compile:
        config = replace(config, cache_key=options.cache_key, compile=options.compile)
    if options.plot:
        draw.check_target(options.plot)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    runs = train(config, seeds, **{name: getattr(options, name) for name in EXECUTOR_OPTIONS})
    rows = [{"name": r.path and r.path.stem, "seed": r.seed, **summarise_run(r)} for r in runs]
    if options.json:
        print_json({"config": config.to_dict(), "runs": rows})
    else:
        print(f"{config}, {runs[0].origin['backend']}")
        lines = [_format_row(row) for row in rows]
        print_table([list(lines[0]), *(list(line.values()) for line in lines)])
    if options.plot:
        runs[0].plot(options.plot)
        print(f"Figure of seed {runs[0].seed}: {options.plot}", file=sys.stderr)
