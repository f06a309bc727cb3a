"""Keeps each seed's module apart from every other's, and from the caller's objects."""

import random
from collections.abc import Iterator
from copy import deepcopy
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from numberform.serialisation import get_tensor_state, set_tensor_state


def copy_with_hooks(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, which unlike torch's keeps parameters' hooks and the storage that they share."""
    before = set(memo)
    try:
        copy = deepcopy(value, memo)
    except Exception:  # such as a lock, a module, or a dict that gives its keys as attributes
        for key in memo.keys() - before - {id(memo)}:
            del memo[key]
        return value
    originals = memo.get(id(memo), ())  # deepcopy keeps here all that it has copied
    for original in list(originals):
        if isinstance(original, nn.Parameter) and id(original) in memo.keys() - before:
            if not nn.parameter.is_lazy(original):
                memo[id(original)].data = deepcopy(original.data, memo)
            set_tensor_state(memo[id(original)], get_tensor_state(original))
    return copy


def _list_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    return chain(
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    )


def _get_storage_address(tensor: Tensor) -> int:
    has_storage = tensor.layout == torch.strided and tensor.numel()
    return tensor.untyped_storage().data_ptr() if has_storage else id(tensor)


def find_shared_names(module: nn.Module, twin: nn.Module) -> tuple[list[str], list[str]]:
    """What two builds share: the submodules and tensors that are one object, and those tensors
    that only lie in the same memory. An object that would be trained is refused, since the
    module's code may reach it by ways that a copy does not change.
    """
    twin_ids = {id(each) for each in chain(twin.modules(), twin.parameters(), twin.buffers())}
    trained = [n for n, w in module.named_parameters() if w.requires_grad and id(w) in twin_ids]
    if module is twin or trained:
        what = "the whole module" if module is twin else trained[0]
        raise ValueError(
            f"every seed would train the same object, {what}, and change yours. Build it in the "
            "constructor, copy.deepcopy it there, or pass it with functools.partial, which gives "
            "each seed a copy"
        )
    objects: list[str] = []
    for name, each in chain(module.named_modules(remove_duplicate=False), _list_tensors(module)):
        if id(each) in twin_ids and not name.startswith(tuple(f"{outer}." for outer in objects)):
            objects.append(name)
    memory = {_get_storage_address(tensor) for _, tensor in _list_tensors(twin)}
    aliases = [
        n
        for n, t in _list_tensors(module)
        if id(t) not in twin_ids and _get_storage_address(t) in memory
    ]
    return objects, aliases


def copy_shared_parts(module: nn.Module, objects: list[str], aliases: list[str]) -> None:
    """Give `module` its own copy of what `find_shared_names` found."""
    memo: dict[int, Any] = {}
    for name in objects:
        path, _, attribute = name.rpartition(".")
        parent = module.get_submodule(path)
        setattr(parent, attribute, copy_with_hooks(getattr(parent, attribute), memo))
    for tensor in {tensor for name, tensor in _list_tensors(module) if name in aliases}:
        tensor.data = deepcopy(tensor.data, memo)


def sample_global_generators() -> dict[str, float]:
    """A draw from each global generator, under the name of the function that would seed it."""
    return {
        "torch.manual_seed": torch.rand((), dtype=torch.float64).item(),
        "numpy.random.seed": np.random.random(),  # noqa: NPY002
        "random.seed": random.random(),
    }
