"""The tensors of a torch checkpoint, whatever else was saved beside them.

torch's `weights_only` loader builds tensors and plain containers alone. Every other class or
function that the file names is replaced by a stub, so none is imported or run.
"""

import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

MODULE_PARTS = "_modules", "_parameters", "_buffers"  # a state dict's names leave these out
LEGACY_MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)


class _Stub:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)


class _DictionaryStub:
    """The loader sets items in built-in dictionaries only."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _ListStub:
    """The loader appends to built-in lists only."""

    def __new__(cls, *arguments: object) -> Any:
        return []


def load_checkpoint(path: Path) -> object:
    with path.open("rb") as file:
        magic = file.read(len(LEGACY_MAGIC))
    if magic == LEGACY_MAGIC:
        raise NotImplementedError(
            "torch cannot open its format from before 1.6 safely: save it again with torch.save"
        )
    if magic.startswith(pickle.PROTO):
        raise pickle.UnpicklingError
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    bases: list[type] = [_Stub] * len(names)
    while True:
        # One class for each name, since torch keeps one name for each class.
        stubs: list[Any] = [(type(f"Stub{i}", (bases[i],), {}), n) for i, n in enumerate(names)]
        try:
            with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(stubs):
                return torch.load(path, "cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError as error:
            # A name does not show whether its class is a container. The loader's error does.
            match = re.search(r"Can only (append|extend|SETITEM).*\.Stub(\d+)", str(error))
            if not match:
                raise
            bases[int(match[2])] = _DictionaryStub if match[1] == "SETITEM" else _ListStub


def iterate_tensors(saved: object) -> Iterator[tuple[str, torch.Tensor]]:
    """Every tensor in nested containers, under its keys joined by dots."""
    visited_ids = set()

    def walk_containers(value: object, *names: object) -> Iterator[tuple[str, torch.Tensor]]:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            value = torch.from_numpy(value.copy())
        if isinstance(value, torch.Tensor):
            yield ".".join(str(name) for name in names if name not in MODULE_PARTS), value
        elif isinstance(value, (Mapping, list, tuple, _Stub)) and id(value) not in visited_ids:
            visited_ids.add(id(value))
            children = [*enumerate(value)] if isinstance(value, list | tuple) else []
            children += value.items() if isinstance(value, Mapping) else []
            for key, child in [*children, *getattr(value, "__dict__", {}).items()]:
                yield from walk_containers(child, *names, key)

    return walk_containers(saved)
