"""The Elman RNN's step. Pairs lie along the vector lanes, so no width needs padding.

Time step t reads the rows [state; 1; 1; one-hot digit] of `inputs[t]`, so that a single product
with `cell` = [recur | its bias | embed's bias | embed] drives the layer.
"""

from typing import NamedTuple

import numpy as np

from numberform.models.networks.elman import Elman
from numberform.models.parts import Weights
from numberform.models.tasks.addition import Addition
from numberform.training.engines.kernels.base import (
    Buffer,
    Kernel,
    allocate_zeros,
    compute_block_size,
    pad_size,
)
from numberform.training.engines.kernels.pointwise import compute_cross_entropy, compute_tanh
from numberform.training.engines.kernels.products import (
    contract_arrays,
    interleave_rows,
    multiply_matrices,
)
from numberform.training.engines.kernels.values import (
    DOUBLE,
    FLOAT,
    Array,
    Index,
    Lanes,
    Value,
    Variable,
    convert,
    emit_if,
    emit_lanes,
    emit_range,
    limit_above,
    select,
)

MAX_BLOCK_SIZE, SCORING_BLOCK_SIZE = 64, 32


class RnnWorkspace(NamedTuple):
    cell: Buffer
    read: Buffer
    d_cell: Buffer
    d_read: Buffer
    inputs: Buffer  # [time, row, lane]
    d_drive: Buffer  # [time, unit, lane]
    logits: Buffer  # [position, digit, lane]
    scratch: Buffer
    block_size: int
    has_star: bool

    def _forward(self, x: Array) -> Value:
        """Fill in one block's states and logits. Return the positions before the zero padding."""
        h, base, used = self.cell.shape[0], self.read.shape[0], Variable(0)
        for position in emit_range(x.shape[2]):
            digits = Variable(0)
            for n in emit_range(x.shape[0]):
                digits.value |= x[n, 0, position] | x[n, 1, position]
            used.value = select(digits.value > 0, position + 1, used.value)
        for t in emit_range(3 * x.shape[2]):
            position, turn, state = t // 3, t % 3, self.inputs[t + 1]
            is_used, digit_rows = position < used.value, Variable(base if self.has_star else 0)
            with emit_if(turn < 2):
                one_hot, digit_rows.value = self.inputs[t, h + 2 :], select(is_used, base, 1)
                for row in emit_range(digit_rows.value):
                    for lanes in emit_lanes(one_hot.shape[1]):
                        one_hot[row, lanes] = select(is_used, convert(0, FLOAT), 1)
                for n in emit_range(select(is_used, x.shape[0], 0)):
                    one_hot[x[n, turn, position], n] = 1
            rows = slice(select(t > 0, 0, h), h + 2 + digit_rows.value)
            multiply_matrices(state[:h], self.cell[:, rows], self.inputs[t, rows])
            for lanes in emit_lanes(h * state.shape[1]):  # the rows are contiguous
                state[0, lanes] = compute_tanh(state[0, lanes])
            with emit_if(turn > 1):
                multiply_matrices(self.logits[position, :base], self.read, state[: h + 1])
        return used.value

    def _backpropagate_through_time(self, time_count: Value) -> None:
        h, base = self.cell.shape[0], self.read.shape[0]
        for remaining in emit_range(time_count):
            t = time_count - 1 - remaining
            d_drive, later, state = self.d_drive[t, :h], self.d_drive[t + 1, :h], self.inputs[t + 1]

            def apply_slope(value: Value, unit: Index, lanes: Lanes, state: Array = state) -> Value:
                return value * (1 - state[unit, lanes] * state[unit, lanes])

            with emit_if(t % 3 < 2):
                multiply_matrices(d_drive, self.cell[:, :h].T, later, epilogue=apply_slope)
            with emit_if(t % 3 > 1):
                units, d_logits = select(remaining > 0, h, 0), self.logits[t // 3, :base]
                multiply_matrices(d_drive, self.cell[:units, :h].T, later)
                multiply_matrices(d_drive, self.read[:, :h].T, d_logits, True, apply_slope)
                interleave_rows(d_logits, d_logits)
        for t in emit_range(time_count):
            interleave_rows(self.d_drive[t, :h], self.d_drive[t])

    def _backward(self, positions: Value, used: Value) -> None:
        h, end, d_cell = self.cell.shape[0], 3 * positions, self.d_cell
        self._backpropagate_through_time(end)
        d_drive, inputs = self.d_drive[:end], self.inputs
        contract_arrays(self.d_read, self.logits[:positions], inputs[3::3])
        contract_arrays(d_cell[:, :h], d_drive[1:], inputs[1:])
        contract_arrays(d_cell[:, h : h + 1], d_drive, inputs[:, h:])
        for turn in emit_range(3 if self.has_star else 2):
            padding = select(turn < 2, 3 * used + turn, end)
            contract_arrays(d_cell[:, h + 2 :], d_drive[turn:padding:3], inputs[turn::3, h + 2 :])
            # In the zero padding, only the row of the digit 0 has been written.
            contract_arrays(
                d_cell[:, h + 2 : h + 3], d_drive[padding::3], inputs[padding::3, h + 2 :]
            )
        for unit in emit_range(h):
            d_cell[unit, h + 1] = d_cell[unit, h]

    def compute_gradient(self, x: Array, y: Array) -> Value:
        """Return the mean loss, and add its gradient."""
        (size, positions), loss = y.shape, Variable(0, DOUBLE)
        scale = 1 / convert(size * positions, DOUBLE)
        for first in emit_range(size, step=self.block_size):
            block = slice(first, limit_above(first + self.block_size, size))
            used = self._forward(x[block])
            for position in emit_range(positions):
                logits, answers = self.logits[position, : self.read.shape[0]], y[block, position]
                loss.value += compute_cross_entropy(
                    logits, answers, convert(scale, FLOAT), self.scratch
                )
            self._backward(positions, used)
        return loss.value * scale

    def predict_logits(self, x: Array, out: Array) -> None:
        for first in emit_range(x.shape[0], step=self.block_size):
            self._forward(x[first : limit_above(first + self.block_size, x.shape[0])])
            for digit in emit_range(out.shape[0]):
                for position in emit_range(out.shape[1]):
                    for lanes in emit_lanes(self.block_size):
                        out[digit, position, first:][lanes] = self.logits[position, digit, lanes]


class RnnKernel(Kernel):
    def __init__(self, network: Elman, task: Addition, start: Weights) -> None:
        h, base = self.hidden, self.base = network.get_hidden_size(task), task.base
        self.star = network.star
        super().__init__(start, (h, h + 2 + base), (base, h + 1))
        block_size = compute_block_size(min(task.batch, task.pairs_per_epoch), MAX_BLOCK_SIZE)
        self.workspace = self._allocate_workspace(task.positions, block_size)

    def _allocate_workspace(self, positions: int, block_size: int) -> RnnWorkspace:
        h, lanes = self.hidden, pad_size(block_size)
        inputs = allocate_zeros(3 * positions + 1, h + 2 + self.base, lanes)
        inputs[:, h : h + 2] = 1  # of the two biases
        inputs[2::3, h + 2 :] = self.star
        d_drive = allocate_zeros(3 * positions, pad_size(h, 2), lanes)
        logits = allocate_zeros(positions, pad_size(self.base, 2), lanes)
        buffers = inputs, d_drive, logits, allocate_zeros(3, lanes)
        settings = block_size, self.star != 0
        return RnnWorkspace._make([*self.blocks, *self.gradient_blocks, *buffers, *settings])

    def get_named_views(self, *blocks: np.ndarray) -> Weights:
        (cell, read), h = blocks, self.hidden
        return {
            "embed.weight": cell[:, h + 2 :],
            "embed.bias": cell[:, h + 1],
            "recur.weight": cell[:, :h],
            "recur.bias": cell[:, h],
            "read.weight": read[:, :h],
            "read.bias": read[:, h],
        }

    def logits(self, x: np.ndarray) -> np.ndarray:
        workspace = self._allocate_workspace(x.shape[2], SCORING_BLOCK_SIZE)
        return self._predict_logits(workspace, x, self.base, x.shape[2])
