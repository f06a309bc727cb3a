"""The most arithmetic that one core can do: multiply-adds that never leave its registers."""

from functools import partial
from typing import NamedTuple

from numberform.training.engines.kernels.base import Buffer, allocate_zeros
from numberform.training.engines.kernels.jit import run_kernel
from numberform.training.engines.kernels.products import VECTOR
from numberform.training.engines.kernels.values import (
    LANES,
    Lanes,
    Variable,
    emit_range,
    multiply_add,
)

CHAINS, TURNS = 12, 2**21  # enough independent sums to hide their latency


class Workspace(NamedTuple):
    rows: Buffer

    def accumulate_products(self):
        factor = self.rows[CHAINS, Lanes(0)]
        sums = [Variable(self.rows[index, Lanes(0)], VECTOR) for index in range(CHAINS)]
        for _ in emit_range(TURNS):
            for total in sums:
                total.value = multiply_add(factor, total.value, factor)
        for index, total in enumerate(sums):
            self.rows[index, Lanes(0)] = total.value


def create_loop():
    """A callable, and the floating-point operations that one call takes."""
    workspace = Workspace(allocate_zeros(CHAINS + 1, LANES))
    workspace.rows[:] = 0.5
    return partial(run_kernel, Workspace.accumulate_products, workspace), 2 * LANES * CHAINS * TURNS
