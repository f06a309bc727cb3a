"""Compiles a kernel for the exact sizes of its workspace, and caches it on disk."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import count, islice
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from platformdirs import user_cache_path

from numberform.models import optimiser
from numberform.training.engines.kernels.values import (
    BUILDER,
    DOUBLE,
    FLOAT,
    INDEX,
    LANES,
    Array,
    Value,
)

_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(optimiser.__file__)]
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:16]


class ArrayType(NamedTuple):
    """`layout` is the shape and then the strides, with None for each that is given at run time."""

    dtype: np.dtype
    layout: tuple[int | None, ...]

    def emit_array(self, numbers: Iterator[Value]) -> Array:
        """`numbers` yields the array's address, and then its whole layout."""
        floats = {"float32": FLOAT, "float64": DOUBLE}
        element = floats.get(self.dtype.name) or ir.IntType(8 * self.dtype.itemsize)
        data = BUILDER.get().inttoptr(next(numbers).code, element.as_pointer())
        pairs = zip(self.layout, islice(numbers, len(self.layout)), strict=True)
        layout = [given if constant is None else constant for constant, given in pairs]
        return Array(data, element, layout[: len(layout) // 2], layout[len(layout) // 2 :])


def _get_layout(array: np.ndarray) -> tuple[int, ...]:
    return *array.shape, *[stride // array.itemsize for stride in array.strides]


def _describe_field(value: Any) -> Any:
    """The length of a stack of matrices is left open, so that it needs no new compilation."""
    if not isinstance(value, np.ndarray):
        return value
    length, *rest = _get_layout(value)
    return ArrayType(value.dtype, (None if value.ndim == 3 else length, *rest))


def _describe_argument(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray)
    return ArrayType(value.dtype, (None, None) * value.ndim) if is_array else value


def _enter_kernel(numbers: np.ndarray) -> None:
    body(numbers)  # type: ignore[name-defined]  # noqa: F821


@cache
def _compile_kernel(function: Callable[..., None], workspace: Any, *arguments: Any) -> Any:
    def emit_function(context: Any, builder: Any, signature: Any, values: Any) -> None:
        BUILDER.set(builder)
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        numbers = (Array(data, INDEX, [None], [1])[index] for index in count())

        def emit_argument(value: Any) -> Any:
            return value.emit_array(numbers) if isinstance(value, ArrayType) else value

        function(workspace._make(map(emit_argument, workspace)), *map(emit_argument, arguments))

    # numba keys its cache by the function's code alone, so each variant has its own directory.
    source = Path(function.__code__.co_filename).read_bytes()
    variant = repr([source, function.__qualname__, workspace, arguments, LANES])
    digest = hashlib.sha256(variant.encode()).hexdigest()[:16]
    directory = user_cache_path("numberform") / "kernels" / _SOURCE_DIGEST / digest
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    # The intrinsic is a global of its own copy of the entry point, since a closure is pickled.
    body = intrinsic(lambda context, numbers: (numba.void(numbers), emit_function))
    entry = FunctionType(_enter_kernel.__code__, {"__name__": __name__, "body": body})
    entry.__qualname__ = f"kernel_{digest}"  # which names its symbol
    options = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
    with global_compiler_lock:
        previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
        try:
            return numba.njit("void(i8[::1])", cache=os.access(directory, os.W_OK), **options)(
                entry
            )
        finally:
            numba.config.CACHE_DIR = previous_directory


def run_kernel(function: Callable[..., None], workspace: Any, *arguments: Any) -> None:
    """Run the code that `function(workspace, *arguments)` emits, given an `Array` for each array.

    `workspace` is a named tuple, whose arrays' sizes are compiled in. Those of `arguments` are
    read at run time. Everything but an array is a constant.
    """
    arrays = [each for each in (*workspace, *arguments) if isinstance(each, np.ndarray)]
    types = map(_describe_argument, arguments)
    kernel = _compile_kernel(function, workspace._make(map(_describe_field, workspace)), *types)
    kernel(np.array([n for each in arrays for n in (each.ctypes.data, *_get_layout(each))]))
