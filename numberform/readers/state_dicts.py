"""Finds a module's weights in a checkpoint, ignoring its other contents."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy import torch

from numberform.readers.formats import Tensor, collect_tensors, open_tensors
from numberform.text import format_list

COMPILE_PREFIX = "_orig_mod"  # torch.compile puts this into the names of whatever it wraps
_format_names = partial(format_list, limit=4)


def _strip_compile_prefix(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != COMPILE_PREFIX)


def _select_by_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {n.removeprefix(prefix): tensor for n, tensor in tensors.items() if n.startswith(prefix)}


def _find_prefixes(saved: Iterable[str], expected: Mapping[str, object]) -> list[str]:
    """The prefixes of the `expected` names in the file, the most frequent first."""
    counts = Counter[str]()
    for name in saved:
        starts = [0, *(index + 1 for index, character in enumerate(name) if character == ".")]
        counts.update(name[:start] for start in starts if name[start:] in expected)
    return [prefix for prefix, _ in counts.most_common()]


def _group_tied_names(expected: Mapping[str, torch.Tensor]) -> list[list[str]]:
    """The names of each distinct tensor. A safetensors file keeps only one of them."""
    groups = defaultdict(list)
    for name, value in expected.items():
        groups[value.data_ptr() or name, value.shape, value.stride()].append(name)
    return list(groups.values())


def _describe_mismatch(saved: Mapping[str, Tensor], expected: Mapping[str, torch.Tensor]) -> str:
    """Why `saved` is not the state dict `expected`, or an empty string if it is."""
    problems = []
    if missing := [names[0] for names in _group_tied_names(expected) if not saved.keys() & names]:
        problems.append(f"it lacks {_format_names(missing)}")
    if extra := [name for name in saved if name not in expected]:
        problems.append(f"it has {_format_names(extra)}, which the network has not")
    shape_errors = [
        f"{name} is {saved[name].shape} in place of {tuple(value.shape)}"
        for name, value in expected.items()
        if name in saved and saved[name].shape != value.shape
    ]
    if shape_errors:
        problems.append(_format_names(shape_errors))
    return "; ".join(problems)


def _find_state_dict(
    tensors: Mapping[str, Tensor], expected: Mapping[str, torch.Tensor], key: str | None
) -> dict[str, Tensor]:
    """The one state dict among `tensors` that matches `expected`."""
    tensors = {_strip_compile_prefix(name): tensor for name, tensor in tensors.items()}
    start = f"{_strip_compile_prefix(key)}." if key else ""
    candidates = _select_by_prefix(start, tensors)
    if key and not candidates:
        raise ValueError(f"it has nothing under {key!r}, but holds {_format_names(list(tensors))}")
    prefixes = [start + prefix for prefix in _find_prefixes(candidates, expected)] or [start]
    problems = {p: _describe_mismatch(_select_by_prefix(p, tensors), expected) for p in prefixes}
    matching = [prefix for prefix in prefixes if not problems[prefix]]
    if not matching:
        raise ValueError(problems[prefixes[0]])
    if len(matching) > 1:
        keys = _format_names([repr(prefix.removesuffix(".")) for prefix in matching])
        raise ValueError(f"it holds them more than once, under {keys}")
    return _select_by_prefix(matching[0], tensors)


def _convert_dtype(name: str, values: np.ndarray, target: torch.Tensor) -> np.ndarray:
    if target.is_floating_point() and values.dtype.kind in "iu":
        raise ValueError(f"its {name} holds {values.dtype}: dequantise it first")
    if np.iscomplexobj(values) and not target.is_complex():
        raise ValueError(f"its {name} is complex, and the network's is not")
    dtype = str(target.dtype).removeprefix("torch.")
    return values.astype("float32" if dtype == "bfloat16" else dtype)


def _match_weights(
    tensors: Mapping[str, Tensor], state: Mapping[str, Any], key: str | None
) -> dict[str, np.ndarray]:
    if non_tensors := [name for name, value in state.items() if not hasattr(value, "data_ptr")]:
        raise ValueError(f"the network's {non_tensors[0]} is no tensor, and only tensors are read")
    expected = {_strip_compile_prefix(name): value for name, value in state.items()}
    saved = _find_state_dict(tensors, expected, key)
    weights: dict[str, np.ndarray] = {}
    for names in _group_tied_names(expected):
        first, *copies = [saved[name].read() for name in names if name in saved]
        if not all(np.array_equal(first, copy, equal_nan=True) for copy in copies):
            raise ValueError(f"the network ties {' to '.join(names)}, which differ in it")
        weights |= dict.fromkeys(names, _convert_dtype(names[0], first, expected[names[0]]))
    return {name: weights[_strip_compile_prefix(name)] for name in state}


def read_state_dict(
    source: str | Path | Mapping[str, Any], module: torch.nn.Module, key: str | None = None
) -> dict[str, np.ndarray]:
    """The weights in a file or a dict, with `module`'s names, shapes and types.

    They may have any prefix, such as "model." or "module.". Where they are there more than
    once, `key` is the prefix to take. Any mismatch is a ValueError. bfloat16 comes as float32, and
    `module` is not modified.
    """
    origin = Path("the state dict" if isinstance(source, Mapping) else source).expanduser()
    tensors = (
        collect_tensors(source, origin) if isinstance(source, Mapping) else open_tensors(origin)
    )
    try:
        return _match_weights(tensors, module.state_dict(), key)
    except ValueError as error:
        raise ValueError(f"the network's weights cannot be read from {origin}: {error}") from None
