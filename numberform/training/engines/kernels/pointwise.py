"""The activation and the loss that both kernels share."""

import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir
from numba.core import cgutils

from numberform.training.engines.kernels.values import (
    BUILDER,
    DOUBLE,
    FLOAT,
    INT32,
    Array,
    Value,
    Variable,
    call_intrinsic,
    emit_lanes,
    emit_range,
    limit_above,
    limit_below,
    multiply_add,
    select,
)

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
FLUSH_DENORMALS = 0x9FC0  # x86's default control word, with flush-to-zero and denormals-are-zero


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Set x86's floating-point control word, and then restore it. Arm needs no flushing."""
    builder, previous, flushing = (
        BUILDER.get(),
        Variable(0, INT32),
        Variable(FLUSH_DENORMALS, INT32),
    )

    def emit_instruction(name: str, word: Variable) -> None:
        if platform.machine() in ("x86_64", "AMD64"):
            llvm_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
            function = cgutils.get_or_insert_function(
                builder.module, llvm_type, f"llvm.x86.sse.{name}"
            )
            builder.call(function, [builder.bitcast(word.address, cgutils.voidptr_t)])

    emit_instruction("stmxcsr", previous)
    emit_instruction("ldmxcsr", flushing)
    yield
    emit_instruction("ldmxcsr", previous)


def _compute_exp_fraction(x: Value) -> tuple[Value, Value]:
    """exp(x) as numerator and denominator: a power of two times a (3, 3) Padé approximant."""
    rounded = multiply_add(x, 1 / math.log(2), ROUNDER)
    remainder = multiply_add(rounded - ROUNDER, -math.log(2), x)
    square = remainder * remainder
    even, odd = multiply_add(square, 1 / 10, 1), remainder * multiply_add(square, 1 / 120, 1 / 2)
    scaled = (even + odd).reinterpret(INT32) + (rounded.reinterpret(INT32) << 23)
    return scaled.reinterpret(FLOAT), even - odd


def compute_tanh(x: Value) -> Value:
    x = limit_above(x, 10)
    numerator, denominator = _compute_exp_fraction(limit_below(x + x, -20))
    return (numerator - denominator) / (numerator + denominator)


def compute_cross_entropy(z: Array, y: Array, scale: Value, scratch: Array) -> Value:
    """Return the summed loss, and turn logits [class, lane] into `scale` times its gradient.

    Lanes past the end of `y` get no gradient. `scratch` has three rows of lanes.
    """
    largest, total, correct = scratch[0], scratch[1], scratch[2]
    for n in emit_range(z.shape[1]):
        total[n] = select(n < y.shape[0], scale, 0)
    for n in emit_range(y.shape[0]):
        correct[n] = z[y[n], n]
    for lanes in emit_lanes(z.shape[1]):
        llvm_type = ir.VectorType(FLOAT, lanes.width)
        maximum, summed = Variable(-math.inf, llvm_type), Variable(0, llvm_type)
        for c in emit_range(z.shape[0]):
            maximum.value = limit_below(z[c, lanes], maximum.value)
        for c in emit_range(z.shape[0]):
            numerator, denominator = _compute_exp_fraction(
                limit_below(z[c, lanes] - maximum.value, -80)
            )
            z[c, lanes] = exponential = numerator / denominator
            summed.value += exponential
        factor = total[lanes] / summed.value
        for c in emit_range(z.shape[0]):
            z[c, lanes] *= factor
        largest[lanes], total[lanes] = maximum.value, summed.value
    loss, totals = Variable(0, DOUBLE), Variable(1, DOUBLE)
    for n in emit_range(y.shape[0]):
        loss.value += largest[n] - correct[n]
        totals.value *= total[n]  # at most 512 ** 96, which float64 holds
        z[y[n], n] -= scale
    return loss.value + call_intrinsic("log", totals.value)
