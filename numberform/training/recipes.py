"""Configs from flat options, as the command line and sweep files give them."""

from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from numberform.models import torch_options
from numberform.models.carries import Carry, parse_carry
from numberform.models.experiment import Experiment
from numberform.models.optimiser import SGD, AdamW
from numberform.models.parts import Part, define_option
from numberform.models.presets import NETWORKS, PROTOCOLS, Adder, Modular
from numberform.models.tasks.addition import Addition
from numberform.models.tasks.arithmetic import Arithmetic
from numberform.models.tasks.base import Task
from numberform.models.tasks.group import NAMES, Group
from numberform.models.tasks.table import MAX_TOKENS, Table
from numberform.readers.formats import open_tensors
from numberform.store import files
from numberform.training.optimiser_options import is_function_reference, make_optimiser_fields

# Nanda et al.'s optimiser, with the smaller modulus and the stronger decay that they also try.
NANDA = {
    "modulus": 53, "steps": 1500, "weight_decay": 5.0, "betas": (0.9, 0.98), "warmup": 10,
}  # fmt: skip
OPTIMISER_FIELDS = {spec.name: spec for part in (AdamW, SGD) for spec in fields(part)}
FILES = ("table", "split", "warm_start")


@dataclass(frozen=True)
class _OtherTables:
    group: str | None = define_option(
        None, f"compose in a group, in place of modulus and op: {NAMES}"
    )
    table: Path | None = define_option(
        None, "learn the square table of tokens in this file instead"
    )
    split: Path | None = define_option(None, "train on the pairs that the mask in this file marks")


@dataclass(frozen=True)
class _Training(Part):
    optimiser: str = define_option(
        "adamw",
        "any of torch's, as sgd, muon or 'rmsprop(alpha=0.9)', or FILE.py:FUNCTION; the defaults "
        "here are adamw's, and any other starts from torch's",
    )
    schedule: str | None = define_option(
        None, "cosine, linear, any of torch's, as 'StepLR(step_size=100)', or FILE.py:FUNCTION"
    )
    until: float = define_option(0.0, "stop a seed at this test accuracy; 0 never does", 0, 1)
    warm_start: Path | None = define_option(None, "start from this checkpoint or stored run")


@dataclass(frozen=True)
class Recipe:
    """A shipped network with its usual task and optimiser, any of whose options may be changed."""

    name: str

    @property
    def _is_adder(self) -> bool:
        return NETWORKS[self.name].reads is Addition

    @property
    def description(self) -> str:
        return str(NETWORKS[self.name].__doc__).splitlines()[0]

    @cached_property
    def options(self) -> dict[str, Field]:
        task: Any = (Addition,) if self._is_adder else (Arithmetic, _OtherTables)
        parts = (*task, NETWORKS[self.name], _Training)
        found = {spec.name: spec for part in parts for spec in fields(part)} | OPTIMISER_FIELDS
        preset, length = (Adder, "epochs") if self._is_adder else (Modular, "steps")
        shared = (length, "loss", "checkpoints", "score_every")
        return found | {name: preset.__dataclass_fields__[name] for name in shared}

    @cached_property
    def _preset_defaults(self) -> dict[str, Any]:
        preset = Adder if self._is_adder else PROTOCOLS.get(self.name)
        if preset is None:
            return NANDA
        return {s.name: s.default for s in preset.list_settings() if s not in fields(Experiment)}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """MISSING marks an option that must be given."""
        return {
            name: self._preset_defaults.get(name, spec.default)
            for name, spec in self.options.items()
        }

    @staticmethod
    def resolve_path_option(directory: Path, name: str, value: Any) -> Any:
        """An option's value in a sweep file, whose paths start from that file's directory."""
        is_path = name in FILES or (
            name in ("optimiser", "schedule") and is_function_reference(value)
        )
        return str(directory / str(value)) if is_path else value

    def __call__(self, **given: Any) -> Experiment:
        values = {name: v for name, v in (self.defaults | given).items() if v is not MISSING}
        training = _Training.from_values(values)
        if values.get("carry") is not None:
            values["carry"] = _make_carry(values["carry"], Addition(values["base"]).base)
        if self._is_adder:
            values["steps"] = Adder.from_values(
                {n: v for n, v in values.items() if n in self._preset_defaults}
            ).steps
        values |= {
            "schedule": None,
            "until": partial(torch_options.reaches, accuracy=training.until)
            if training.until
            else None,
            "warm_start": training.warm_start and _load_warm_start(Path(training.warm_start)),
        }
        settings = {name: value for name, value in given.items() if name in OPTIMISER_FIELDS}
        defaults = {
            name: value for name, value in self._preset_defaults.items() if name in OPTIMISER_FIELDS
        }
        values |= make_optimiser_fields(
            training.optimiser, training.schedule, values["steps"], settings, defaults
        )
        parts = {
            "task": self._make_task(values, given),
            "network": NETWORKS[self.name].from_values(values),
        }
        config = Experiment.from_values(values | parts)
        if config.until and not config.split_known:
            raise ValueError("until needs a test accuracy: give the warm start's split")
        if self.name in PROTOCOLS and config.schedule is None and not config.warm_start:
            preset = PROTOCOLS[self.name].from_values(values)
            return preset if preset == config else config  # the same runs, by a shorter name
        return config

    def _make_task(self, values: dict[str, Any], given: dict[str, Any]) -> Task:
        if self._is_adder:
            return Addition.from_values(values)
        tables = [name for name in ("group", "table", "modulus", "op") if name in given]
        if len(tables) > 1 and tables[0] != "modulus":
            raise ValueError(f"{tables[0]} and {tables[1]} cannot both be given")
        if "split" in given:
            if "train_fraction" in given:
                raise ValueError("split and train_fraction cannot both be given")
            values = values | {"split": _read_single_array(given["split"])}
        if "table" in given:
            return Table.from_values(values | {"answers": _read_single_array(given["table"])})
        return (Group if "group" in given else Arithmetic).from_values(values)


def _read_single_array(file: Any) -> np.ndarray:
    path = Path(str(file)).expanduser()
    tensor, *others = open_tensors(path).values()
    if others or len(tensor.shape) != 2 or max(tensor.shape) > MAX_TOKENS:
        raise ValueError(f"{path} must hold one square table, of at most {MAX_TOKENS} rows")
    return tensor.read()


def _load_warm_start(path: Path) -> Any:
    if path.suffix == ".safetensors" and path.is_file():
        with suppress(files.CorruptRunError):  # then it is someone else's checkpoint
            return files.read_run(path)
    return path


def _make_carry(given: Any, base: int) -> Carry:
    """A name, settings such as {"lowest": -1}, or a table."""
    if isinstance(given, dict):
        given = ",".join(f"{key}={value}" for key, value in given.items())
    return parse_carry(given, base) if isinstance(given, str) else Carry(given)


RECIPES = {name: Recipe(name) for name in NETWORKS}
