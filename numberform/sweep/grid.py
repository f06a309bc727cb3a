"""A sweep's grid, checked in full before any work."""

import difflib
import inspect
import math
import tomllib
from collections.abc import Callable, Collection
from dataclasses import MISSING
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from numberform.errors import format_user_error
from numberform.measures.summary import list_columns
from numberform.models.experiment import Experiment
from numberform.readers.python_files import load_named_object
from numberform.training import cost
from numberform.training.jobs import validate_seeds
from numberform.training.optimiser_options import is_function_reference
from numberform.training.recipes import RECIPES, Recipe

MAX_RUNS, MAX_CORE_HOURS = 100_000, 10_000
NESTING = {"betas": 1, "carry": 2}  # options whose single value is a list, and how deep
Maker = Callable[..., Experiment]


def _check_keys(given: Any, known: Collection[str], where: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ValueError(f"{where} must be a table of keys and values")
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise ValueError(f"unknown key {key!r} in {where}: {hint}")
    return given


def _get_nesting_depth(value: Any) -> int:
    return 1 + _get_nesting_depth(value[0]) if isinstance(value, list) and value else 0


def _make_hashable(value: Any) -> Any:
    """Equal for values that are equal however they are spelled, as 1 and 1.0 are."""
    if isinstance(value, dict):
        return frozenset((key, _make_hashable(item)) for key, item in value.items())
    return tuple(map(_make_hashable, value)) if isinstance(value, list | np.ndarray) else value


def _parse_axis(name: str, given: Any) -> list[Any]:
    given = np.asarray(given).tolist() if isinstance(given, range | np.ndarray) else given
    is_single = not isinstance(given, list) or _get_nesting_depth(given) == NESTING.get(name)
    values = [given] if is_single else given
    if not values:
        raise ValueError(f"{name} has no values")
    if len(set(map(_make_hashable, values))) < len(values):
        raise ValueError(f"{name} lists a value twice")
    return values


def _parse_axes(make: Maker, given: Any) -> dict[str, list[Any]]:
    """The values of each key of `given`, which must have every option that `make` requires."""
    if isinstance(make, Recipe):
        is_required = {name: default is MISSING for name, default in make.defaults.items()}
    else:
        parameters = inspect.signature(make).parameters.values()
        takes_any = isinstance(given, dict) and any(p.kind is p.VAR_KEYWORD for p in parameters)
        is_required = dict.fromkeys(given if takes_any else (), False)
        named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        is_required |= {p.name: p.default is p.empty for p in named}
    axes = {n: _parse_axis(n, v) for n, v in _check_keys(given, is_required, "[grid]").items()}
    if absent := [name for name in is_required if is_required[name] and name not in axes]:
        raise ValueError(f"[grid] needs {absent[0]}")
    return axes


class Grid:
    """`make` is a shipped network's name, or a function from the keys of `axes` to a config."""

    def __init__(self, make: Any, axes: Any, seeds: Any, plot: Any) -> None:
        if isinstance(make, str):
            make = RECIPES.get(make.strip().lower(), make)
        if not callable(make):
            known = ", ".join(RECIPES)
            raise ValueError(f"network must be {known} or FILE.py:FUNCTION, not {make!r}")
        self.make: Maker = make
        self.axes = _parse_axes(make, axes)
        if type(seeds) not in (int, list, range):
            raise ValueError(f"seeds must be a count or a list, not {seeds!r}")
        self.seeds = sorted(set(validate_seeds(seeds)))
        self.run_count = len(self.seeds) * math.prod(map(len, self.axes.values()))
        if self.run_count > MAX_RUNS:
            raise ValueError(f"{self.run_count:,} runs are past the limit of {MAX_RUNS:,}")
        self.points = [dict(zip(self.axes, v, strict=True)) for v in product(*self.axes.values())]
        configs = list(map(self.make_config, self.points))
        self.columns = list({name: None for config in configs for name in list_columns(config)})
        if clash := [name for name in self.axes if name in ("seed", "error", *self.columns)]:
            raise ValueError(f"an axis cannot be called {clash[0]}, which is a column already")
        hours = sum(map(cost.estimate_nominal_seconds, configs)) * len(self.seeds) / 3600
        if hours > MAX_CORE_HOURS:
            limit = f"the limit of {MAX_CORE_HOURS:,}"
            raise ValueError(f"about {hours:,.0f} core-hours are past {limit}")
        self.max_steps = max(config.steps for config in configs)
        self.plot = self._parse_plot(plot)

    def make_config(self, point: dict[str, Any]) -> Experiment:
        if isinstance(self.make, Recipe):
            return self.make(**point)
        try:
            config = self.make(**point)
        except Exception as error:
            raise ValueError(f"with {point}, {format_user_error(error)}") from error
        if not isinstance(config, Experiment):
            raise ValueError(f"the function must return a config, not {type(config).__name__}")
        return config

    def _parse_plot(self, given: Any) -> dict[str, Any]:
        plot, axes = dict(_check_keys(given, ("x", "y", "by"), "[plot]")), [*self.axes, "seed"]
        varied = [name for name, values in self.axes.items() if len(values) > 1]
        plot.setdefault("x", next((name for name in varied if name != plot.get("by")), "seed"))
        plot.setdefault("by", next((name for name in varied if name != plot["x"]), None))
        plot.setdefault("y", "test_accuracy")
        measures = [name for name in self.columns if name != "outcome"]
        for key, allowed in ("x", axes), ("by", axes), ("y", measures):
            name = plot[key]
            if name is not None and name not in allowed:
                raise ValueError(f"[plot] {key} must be one of {', '.join(allowed)}, not {name!r}")
        return plot


def _parse_grid(document: dict[str, Any], directory: Path) -> Grid:
    keys = "network", "seeds", "grid", "plot"
    _check_keys(document, keys, "the file (config fields go under [grid])")
    make, given = document.get("network"), document.get("grid", {})
    if is_function_reference(make):
        file, _, name = str(make).rpartition(":")
        make = load_named_object(directory / file, name)
        if not callable(make) or isinstance(make, type):
            raise ValueError(f"{name} must be a function from the grid's keys to an Experiment")
    elif isinstance(given, dict):
        resolve = partial(Recipe.resolve_path_option, directory)
        given = {name: [resolve(name, v) for v in _parse_axis(name, given[name])] for name in given}
    return Grid(make, given, document.get("seeds", 1), document.get("plot", {}))


def read_grid(path: Path) -> Grid:
    try:
        return _parse_grid(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text, as TOML must be: save it as UTF-8") from None
    except (ValueError, OSError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
