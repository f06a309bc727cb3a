"""Pickles that hold a user's code by value: for a worker, or for a fresh copy.

cloudpickle does the work. The reducers here cover what it rejects or would share with the original.
"""

import io
import os
import pickle
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import is_dataclass
from functools import cache, cached_property, lru_cache, reduce
from importlib import import_module
from pathlib import Path
from types import CellType, FunctionType, LazyImportType, ModuleType
from typing import Any, ForwardRef, TypeAliasType, TypeVar

import cloudpickle
import numpy as np
lazy import torch

from numberform.errors import is_installed

UNPICKLED_ATTRIBUTES = (
    "__builtins__", "__loader__", "__spec__", "__cached__", "__warningregistry__",
    "__annotate__", "__annotations_cache__", "__conditional_annotations__", "__slotnames__",
    "__annotate_func__", "__classdictcell__",
)  # fmt: skip
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
PER_PROCESS_VARIABLES = {"CUDA_VISIBLE_DEVICES", *THREAD_VARIABLES}
_registry_lock = threading.Lock()


@cache
def _has_distributions(directory: str) -> bool:
    """Whether `pip install --target` has installed packages in `directory`."""
    return any(Path(directory).glob("*.dist-info"))


@cache
def is_user_path(path: str) -> bool:
    """Whether `path` is a Python file or a package directory that no installer wrote."""
    roots = (root for root in sys.path if root and Path(path).is_relative_to(root))
    is_source = path.endswith(".py") or Path(path).is_dir()
    return is_source and not (is_installed(path) or any(map(_has_distributions, roots)))


def is_user_module(name: Any) -> bool:
    """Whether the module `name` is a script, a notebook or a local file."""
    if not isinstance(name, str) or name.partition(".")[0] in ("numberform", "torch", "numpy"):
        return False
    if name == "__main__" or name not in sys.modules:
        return True
    scope = getattr(sys.modules[name], "__dict__", {})
    paths = [scope["__file__"]] if scope.get("__file__") else scope.get("__path__", ())
    return any(map(is_user_path, paths))


def list_user_modules() -> set[str]:
    """The loaded modules that no installer wrote, such as test files."""
    return set(filter(is_user_module, [*sys.modules]))


def _is_importable(value: Any) -> bool:
    """Whether another process gets the same function or object by importing its name."""
    module = getattr(value, "__module__", None)
    with suppress(AttributeError, KeyError):
        found = reduce(getattr, value.__qualname__.split("."), sys.modules[str(module)])
        return found is value and not is_user_module(module)
    return False


def _get_process_object(name: str) -> Any:
    """An object of which each process has its own, so that a pickle holds only `name`."""
    if name == "torch":
        return torch.default_generator
    generators = {"python": random.random.__self__, "numpy": np.random.random.__self__}  # type: ignore[attr-defined]
    return generators[name] if name in generators else getattr(os, name)


def _resolve_imports(scope: dict[str, Any]) -> dict[str, Any]:
    """A copy of `scope` with its lazy imports resolved, less those that fail."""
    resolved = {}
    for name in sorted(scope.keys() - {*UNPICKLED_ATTRIBUTES}):
        with suppress(ImportError):
            is_lazy = type(scope[name]) is LazyImportType
            resolved[name] = scope[name].resolve() if is_lazy else scope[name]
    return resolved


def _wrap_in_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _build_storage(content: np.ndarray, device: str) -> Any:
    return torch.tensor(content, device=device).untyped_storage()


def _build_tensor(storage: Any, dtype: Any, view: tuple, kind: type, requires_grad: bool) -> Any:
    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *view)
    return (
        tensor.requires_grad_(requires_grad)
        if kind is torch.Tensor
        else kind(tensor, requires_grad)
    )


def get_tensor_state(tensor: Any) -> tuple:
    """Its attributes and its two kinds of hook, for which torch has no public accessor."""
    tables = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return vars(tensor), *(list((table or {}).values()) for table in tables)


def set_tensor_state(tensor: Any, state: tuple) -> None:
    attributes, hooks, accumulation_hooks = state
    vars(tensor).update(attributes)
    for hook in hooks:
        tensor.register_hook(hook)
    for hook in accumulation_hooks:
        tensor.register_post_accumulate_grad_hook(hook)


def _reduce_torch_object(value: Any) -> Any:
    """Unlike torch's own pickles, these keep hooks and shared memory, and hold no addresses."""
    if type(value) is torch.UntypedStorage:
        content = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
        return _build_storage, (content.cpu().numpy(), str(value.device))
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    if not is_plain or value.is_conj() or value.is_neg() or value.is_quantized or value.is_meta:
        return NotImplemented
    view = value.storage_offset(), tuple(value.shape), value.stride()
    arguments = value.untyped_storage(), value.dtype, view, type(value), value.requires_grad
    return _build_tensor, arguments, get_tensor_state(value), None, None, set_tensor_state


def is_part(value: Any) -> bool:
    """Whether `value` is a config, or a task, network or optimiser of one."""
    modules = (str(base.__module__) for base in type(value).__mro__)
    return is_dataclass(type(value)) and any(m.startswith("numberform.models.") for m in modules)


class ByValuePickler(cloudpickle.Pickler):
    def __init__(self, file: Any, **options: Any) -> None:
        super().__init__(file, **options)
        self._cells: dict[int, tuple[CellType, CellType]] = {}
        self._has_torch = "torch" in sys.modules
        names = ["environ", "python", "numpy"]
        names += ["environb"] * os.supports_bytes_environ + ["torch"] * self._has_torch
        self._process_objects = {id(_get_process_object(name)): name for name in names}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._process_objects:
            return _get_process_object, (self._process_objects[id(value)],)
        if isinstance(value, FunctionType):
            return NotImplemented if _is_importable(value) else self._reduce_function(value)
        if isinstance(value, type):
            return self._reduce_class(value)
        if isinstance(value, ModuleType):
            name = value.__name__
            if sys.modules.get(name) is value and not is_user_module(name):
                return import_module, (name,)
            return ModuleType, (name,), self._select_attributes(vars(value))
        if is_part(value):
            cached = [n for n in vars(value) if type(getattr(type(value), n, 0)) is cached_property]
            state = {name: item for name, item in vars(value).items() if name not in cached}
            return object.__new__, (type(value),), state
        if self._has_torch and isinstance(value, torch.Tensor | torch.UntypedStorage):
            return _reduce_torch_object(value)
        return self._reduce_named_object(value)

    def _select_attributes(self, scope: dict[str, Any]) -> dict[str, Any]:
        return _resolve_imports(scope)

    def _reduce_function(self, function: FunctionType) -> Any:
        """The copy has no annotations, since evaluating them may fail."""
        closure = function.__closure__ or ()
        bare = FunctionType(function.__code__, function.__globals__, closure=closure)
        for name in "name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict":
            setattr(bare, f"__{name}__", getattr(function, f"__{name}__"))
        build, arguments, (attributes, slots), *rest = super().reducer_override(bare)
        slots["__globals__"] = _resolve_imports(slots["__globals__"])
        # Functions that share a nonlocal variable must share it in the copy too.
        cells = tuple(self._cells.setdefault(id(cell), (cell, CellType()))[1] for cell in closure)
        return build, (*arguments[:-1], cells), (attributes, slots), *rest

    def _reduce_class(self, kind: type) -> Any:
        name = kind.__module__
        with _registry_lock:
            registered = cloudpickle.list_registry_pickle_by_value()
            module = sys.modules.get(name) if is_user_module(name) else None
            if module and module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                try:
                    reduced = super().reducer_override(kind)
                finally:
                    cloudpickle.unregister_pickle_by_value(module)
            else:
                reduced = super().reducer_override(kind)
        if reduced is NotImplemented or len(reduced) == 2:
            return reduced
        # Given its tracking id, cloudpickle would overwrite the original class and return it.
        build, (*arguments, _tracking_id, extra), (attributes, slots), *rest = reduced
        return build, (*arguments, None, extra), (self._select_attributes(attributes), slots), *rest

    def _reduce_named_object(self, value: Any) -> Any:
        """Objects that pickle would look up by name, in a module that the reader may lack."""
        if isinstance(value, ForwardRef):
            return str, (value.__forward_arg__,)
        if isinstance(value, TypeVar):
            return TypeVar, (value.__name__,)
        if type(value) in self.dispatch_table or not is_user_module(
            getattr(value, "__module__", 0)
        ):
            return NotImplemented
        if isinstance(value, TypeAliasType):
            return TypeAliasType, (value.__name__, object)
        if type(value) is type(_has_distributions):
            return _wrap_in_cache, (value.__wrapped__, value.cache_parameters())
        reduced = value.__reduce_ex__(self.proto)
        if not isinstance(reduced, str):
            return reduced
        if type(value).__name__ == "sentinel":
            return type(value), (reduced,)
        raise pickle.PicklingError(f"cannot pickle {reduced} by value")


def pickle_by_value(value: Any) -> bytes:
    """A pickle that holds the user's code itself, as it is in memory, and not its name."""
    buffer = io.BytesIO()
    ByValuePickler(buffer).dump(value)
    return buffer.getvalue()


def make_copy[T](value: T) -> T:
    """A deep copy with its own classes, functions and globals, or `value` if none can be made."""
    content, shared_buffers = io.BytesIO(), []

    def needs_copy(buffer: pickle.PickleBuffer) -> bool:
        """A read-only array, such as a data set, is shared."""
        is_read_only = memoryview(buffer).readonly
        if is_read_only:
            shared_buffers.append(buffer)
        return not is_read_only

    try:
        ByValuePickler(content, buffer_callback=needs_copy).dump(value)
        return pickle.loads(content.getbuffer(), buffers=shared_buffers)
    except Exception:  # pickling runs the user's code, which may raise anything
        return value


def get_default_dtype() -> str:
    dtype = torch.get_default_dtype() if "torch" in sys.modules else "float32"
    return str(dtype).removeprefix("torch.")


class Payload:
    """A value with its code as it is now, for another process to load.

    `with_context` adds the working directory, import path, arguments and environment, and is only
    for a process on this machine.
    """

    def __init__(self, value: Any, with_context: bool = True) -> None:
        self.pickled, self.default_dtype = pickle_by_value(value), get_default_dtype()
        context = os.getcwd(), list(sys.path), list(sys.argv), dict(os.environ)
        self.context = context if with_context else None

    @contextmanager
    def load_value(self) -> Iterator[Any]:
        with ExitStack() as cleanup:
            if self.context:
                directory, sys.path[:], sys.argv[:], variables = self.context
                os.chdir(directory)
                cleanup.callback(_set_variables, dict(os.environ))
                _set_variables(variables)
            if self.default_dtype != get_default_dtype():
                cleanup.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(getattr(torch, self.default_dtype))
            yield pickle.loads(self.pickled)


def _set_variables(variables: dict[str, str]) -> None:
    for name in (os.environ.keys() | variables.keys()) - PER_PROCESS_VARIABLES:
        if name in variables:
            os.environ[name] = variables[name]
        else:
            del os.environ[name]
