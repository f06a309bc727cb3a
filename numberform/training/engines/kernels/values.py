"""The values, arrays and loops that the kernels are written in.

Running a kernel's Python emits its LLVM code: an operator emits one instruction, and the body of a
`for` over an `emit_` generator runs once. Numba's own vectoriser cannot keep a tile of results in
registers, which is where the speed is. The vectors are portable to AVX2, AVX-512 and Arm.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils

LANES = 16 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 8
FLOAT, DOUBLE, INDEX, INT32 = ir.FloatType(), ir.DoubleType(), ir.IntType(64), ir.IntType(32)

BUILDER: ContextVar[Any] = ContextVar("builder")  # of the function that is being emitted
type Operand = Value | float
type Index = Value | int


def _make_operator(for_floats: str, for_integers: str, is_reflected: bool = False) -> Callable:
    """A number takes the other operand's type, and a scalar is broadcast to a vector."""

    def emit_operator(self: Value, other: Operand) -> Value:
        llvm_type = (
            other.type if isinstance(other, Value) and other.width > self.width else self.type
        )
        operands = [convert(each, llvm_type).code for each in (self, other)][
            :: -1 if is_reflected else 1
        ]
        name, *predicate = (for_integers if self.is_integer else for_floats).split()
        return Value(getattr(BUILDER.get(), name)(*predicate, *operands))

    return emit_operator


class Value:
    """A scalar or a vector, in a register."""

    def __init__(self, code: Any) -> None:
        self.code, self.type, self.width = code, code.type, getattr(code.type, "count", 0)
        self.is_integer = isinstance(getattr(code.type, "element", code.type), ir.IntType)

    __add__ = __radd__ = _make_operator("fadd", "add")
    __mul__ = __rmul__ = _make_operator("fmul", "mul")
    __sub__, __rsub__ = _make_operator("fsub", "sub"), _make_operator("fsub", "sub", True)
    __truediv__, __rtruediv__ = _make_operator("fdiv", ""), _make_operator("fdiv", "", True)
    __floordiv__, __mod__ = _make_operator("", "sdiv"), _make_operator("", "srem")
    __lshift__, __or__ = _make_operator("", "shl"), _make_operator("", "or_")
    __lt__ = _make_operator("fcmp_ordered <", "icmp_signed <")
    __gt__ = _make_operator("fcmp_ordered >", "icmp_signed >")

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only at run time: use emit_if or select")

    def reinterpret(self, element: Any) -> Value:
        """The same bits, as a vector of `element`."""
        return Value(BUILDER.get().bitcast(self.code, ir.VectorType(element, self.width)))

    def get_lane(self, index: int) -> Value:
        return Value(BUILDER.get().extract_element(self.code, INT32(index)))

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Select `lanes` from this vector followed by `other`."""
        mask = ir.VectorType(INT32, len(lanes))([INT32(lane) for lane in lanes])
        second = self if other is None else other
        return Value(BUILDER.get().shuffle_vector(self.code, second.code, mask))


def convert(value: Operand, llvm_type: Any) -> Value:
    """Make a constant, broadcast a scalar, or convert a scalar to a floating-point type."""
    builder = BUILDER.get()
    if not isinstance(value, Value):
        return Value(llvm_type(value))
    if value.type == llvm_type:
        return value
    if isinstance(llvm_type, ir.VectorType):
        return Value(builder.insert_element(llvm_type(None), value.code, INT32(0))).shuffle(
            [0] * llvm_type.count
        )
    resize = builder.fpext if llvm_type == DOUBLE else builder.fptrunc
    return Value((builder.sitofp if value.is_integer else resize)(value.code, llvm_type))


def call_intrinsic(name: str, first: Value, *others: Operand) -> Value:
    """Call one of LLVM's functions, whose arguments and result all have the type of `first`."""
    builder, llvm_type = BUILDER.get(), first.type
    arguments = [convert(each, llvm_type).code for each in (first, *others)]
    suffix = f"v{first.width}f32" if first.width else llvm_type.intrinsic_name
    signature = ir.FunctionType(llvm_type, [llvm_type] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return Value(builder.call(function, arguments))


def multiply_add(left: Value, right: Operand, addend: Operand) -> Value:
    return call_intrinsic("fmuladd", left, right, addend)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    llvm_type = next((each.type for each in (if_true, if_false) if isinstance(each, Value)), INDEX)
    choices = (convert(each, llvm_type).code for each in (if_true, if_false))
    return Value(BUILDER.get().select(condition.code, *choices))


def limit_below(value: Value, limit: Operand) -> Value:
    """The larger of the two. A NaN in `value` stays."""
    return select(value < limit, limit, value)


def limit_above(value: Value, limit: Operand) -> Value:
    return select(value > limit, limit, value)


class Variable:
    """A value that loops and branches may assign to."""

    def __init__(self, initial: Operand, llvm_type: Any = INDEX) -> None:
        self.llvm_type = llvm_type
        self.address = cgutils.alloca_once_value(BUILDER.get(), convert(initial, llvm_type).code)

    @property
    def value(self) -> Value:
        return Value(BUILDER.get().load(self.address))

    @value.setter
    def value(self, value: Operand) -> None:
        BUILDER.get().store(convert(value, self.llvm_type).code, self.address)


class Lanes(NamedTuple):
    """As an array's last index, it selects a vector. That axis must be contiguous."""

    start: Index
    width: int = LANES


class Array:
    """Indexed as numpy's, without checks. A size or a stride is a constant or a `Value`."""

    def __init__(self, data: Any, element: Any, shape: Sequence, strides: Sequence) -> None:
        self.data, self.element, self.shape, self.strides = data, element, shape, strides

    @property
    def T(self) -> Self:
        return type(self)(self.data, self.element, self.shape[::-1], self.strides[::-1])

    def _make_view(self, key: Any) -> Array:
        axes, kept, offset = iter(zip(self.shape, self.strides, strict=True)), [], 0
        element = self.element
        for index in key if type(key) is tuple else (key,):
            size, stride = (1, 0) if index is None else next(axes)
            if index is None:
                kept.append((size, stride))
            elif isinstance(index, slice):
                start = 0 if index.start is None else index.start
                stop, step = size if index.stop is None else index.stop, index.step or 1
                kept.append(((stop - start + step - 1) // step, stride * step))
                offset += start * stride
            elif isinstance(index, Lanes):
                element, offset = ir.VectorType(element, index.width), offset + index.start
            else:
                offset += index * stride
        kept += axes
        data = BUILDER.get().gep(self.data, [convert(offset, INDEX).code], inbounds=True)
        return Array(data, element, [size for size, _ in kept], [stride for _, stride in kept])

    def __getitem__(self, key: Any) -> Any:
        """Return a view or, if no axis remains, a `Value`. Integers are read as unsigned."""
        builder, view = BUILDER.get(), self._make_view(key)
        if view.shape:
            return view
        code = builder.load(builder.bitcast(view.data, view.element.as_pointer()), align=1)
        return Value(builder.zext(code, INDEX) if isinstance(code.type, ir.IntType) else code)

    def __setitem__(self, key: Any, value: Operand) -> None:
        builder, view = BUILDER.get(), self._make_view(key)
        address = builder.bitcast(view.data, view.element.as_pointer())
        builder.store(convert(value, view.element).code, address, align=1)


def emit_if(condition: Value) -> AbstractContextManager:
    return BUILDER.get().if_then(condition.code)


def emit_range(stop: Index, start: Index = 0, step: Index = 1) -> Iterator[Value]:
    """LLVM may not unroll the loop, which would spill registers and slow the compilation."""
    builder = BUILDER.get()
    bounds = (convert(each, INDEX).code for each in (start, stop, step))
    with cgutils.for_range_slice(builder, *bounds) as (index, _):
        yield Value(index)
        last_block = builder.block
    module = builder.module
    hints = ir.MDValue(module, [], name=str(len(module.metadata)))
    hints.operands = hints, module.add_metadata(["llvm.loop.disable_nonforced"])
    last_block.terminator.set_metadata("llvm.loop", hints)


def emit_tiles(count: Index, max_size: int, unit: int = 1) -> Iterator[list[Index]]:
    """Cover range(0, count, unit) with tiles of up to `max_size` indices.

    Their sizes are nearly equal, since a lone short tile would wait on its own results. If `count`
    is a `Value`, all are full, and the last may run past it.
    """
    groups: Sequence[tuple[Index, Index, int]] = [(0, count, max_size)]
    if isinstance(count, int):
        units = math.ceil(count / unit)
        size, larger_count = divmod(units, math.ceil(units / max_size))
        middle = larger_count * (size + 1) * unit
        groups = [(0, middle, size + 1), (middle, count, size)] if middle else [(0, count, size)]
    for start, stop, size in groups:
        for first in emit_range(stop, start, size * unit):
            yield [first + index * unit for index in range(size)]


def emit_lanes(count: int, max_size: int = 4) -> Iterator[Lanes]:
    """Cover range(count) with vectors of up to `max_size` registers, whose latencies overlap."""
    for tile in emit_tiles(count, max_size, LANES):
        yield Lanes(tile[0], len(tile) * LANES)
