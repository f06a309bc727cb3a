"""The MLP's step. The first layer multiplies each token once, not each pair.

Widths are padded with units whose weights are zero. These get no gradient, so they stay zero.
"""

from typing import Any, NamedTuple

import numpy as np

from numberform.models.networks.mlp import MLP
from numberform.models.optimiser import Optimiser
from numberform.models.parts import Weights
from numberform.models.tasks.table import Tabular
from numberform.training.engines.kernels.base import (
    CACHE_LINE,
    Buffer,
    Kernel,
    allocate_zeros,
    compute_block_size,
    pad_size,
)
from numberform.training.engines.kernels.jit import run_kernel
from numberform.training.engines.kernels.pointwise import (
    compute_cross_entropy,
    compute_tanh,
    flush_denormals,
)
from numberform.training.engines.kernels.products import (
    TILE_ROWS,
    contract_arrays,
    interleave_rows,
    multiply_matrices,
)
from numberform.training.engines.kernels.values import (
    DOUBLE,
    FLOAT,
    Array,
    Value,
    Variable,
    convert,
    emit_lanes,
    emit_range,
    limit_above,
    limit_below,
    select,
)

MAX_BLOCK_SIZE = 96  # pairs whose activations stay in cache from the forward pass to the backward


class MlpWorkspace(NamedTuple):
    embed: Buffer
    mix: Buffer
    mix_bias: Buffer
    read: Buffer
    read_bias: Buffer
    d_embed: Buffer
    d_mix: Buffer
    d_mix_bias: Buffer
    d_read: Buffer
    d_read_bias: Buffer
    drive: Buffer  # [side, token, unit]
    d_drive: Buffer
    hidden: Buffer  # [pair, unit]
    d_hidden: Buffer
    logits: Buffer  # [token, pair]
    scratch: Buffer  # three rows for the loss, and two of ones
    interleaved: Buffer  # for `embed` and then for `read`
    doubled_count: Buffer  # how many of a batch's first pairs count twice
    embedding_width: int
    block_size: int
    is_relu: bool

    def _project_tokens(self) -> Array:
        """Compute each token's drive, with half of the bias. Return `read`, interleaved."""
        d, columns = self.embedding_width, pad_size(self.embedding_width)
        embed = interleave_rows(self.embed[:, :columns], self.interleaved[:, :columns])
        for side in emit_range(self.drive.shape[0]):
            drive = self.drive[side]
            for token in emit_range(drive.shape[0]):
                for lanes in emit_lanes(drive.shape[1]):
                    drive[token, lanes] = self.mix_bias[0, lanes] * 0.5
            contract_arrays(
                drive[:, : self.mix.shape[0]], embed[None], self.mix[None, :, side * d :]
            )
        width = self.hidden.shape[1]
        return interleave_rows(self.read[:, :width], self.interleaved[:, :width])

    def _forward(self, x: Array, read: Array) -> None:
        left, right, logits = self.drive[0], self.drive[self.drive.shape[0] - 1], self.logits
        for n in emit_range(x.shape[0]):
            a, b = x[n, 0], x[n, 1]
            for lanes in emit_lanes(self.hidden.shape[1]):
                z = left[a, lanes] + right[b, lanes]
                self.hidden[n, lanes] = limit_below(z, 0) if self.is_relu else compute_tanh(z)
        for token in emit_range(logits.shape[0]):
            bias = self.read_bias[0, token]
            for lanes in emit_lanes(logits.shape[1]):
                logits[token, lanes] = bias
        contract_arrays(logits[:, : x.shape[0]], read[None], self.hidden[None])

    def _backward(self, x: Array) -> None:
        (count, _), width, d_logits = x.shape, self.hidden.shape[1], self.logits
        contract_arrays(self.d_read_bias, self.scratch[None, 3:], d_logits[None])
        multiply_matrices(self.d_read[:, :width], d_logits[:, :count], self.hidden, add=True)
        multiply_matrices(self.d_hidden[:count], d_logits.T, self.read)
        left, right = self.d_drive[0], self.d_drive[self.d_drive.shape[0] - 1]
        for n in emit_range(count):
            a, b = x[n, 0], x[n, 1]
            for lanes in emit_lanes(width):
                hidden, back = self.hidden[n, lanes], self.d_hidden[n, lanes]
                back = select(hidden > 0, back, 0) if self.is_relu else back * (1 - hidden * hidden)
                left[a, lanes] += back
                right[b, lanes] += back

    def _backpropagate_drive(self) -> None:
        """Add the first layer's gradient, and zero `d_drive`."""
        d, columns = self.embedding_width, pad_size(self.embedding_width)
        for side in emit_range(self.d_drive.shape[0]):
            d_drive = self.d_drive[side]
            back, mix, d_mix = (
                d_drive[:, : self.mix.shape[0]],
                self.mix[:, side * d :],
                self.d_mix[:, side * d :],
            )
            multiply_matrices(self.d_embed[:, :columns], back, mix, add=True)
            multiply_matrices(d_mix[:, :columns], back.T, self.embed, add=True)
            for token in emit_range(d_drive.shape[0]):
                for column in emit_range(columns, d):  # this padding lay over the right's weights
                    self.d_embed[token, column] = 0
                for lanes in emit_lanes(d_drive.shape[1]):
                    self.d_mix_bias[0, lanes] += d_drive[token, lanes] * 0.5
                    d_drive[token, lanes] = 0

    def compute_gradient(self, x: Array, y: Array) -> Value:
        """Return the mean loss, and add its gradient."""
        read, doubled_count, loss = (
            self._project_tokens(),
            self.doubled_count[0],
            Variable(0, DOUBLE),
        )
        pair_count = convert(x.shape[0] + doubled_count, DOUBLE)
        for part in emit_range(2):
            start, stop = part * doubled_count, select(part > 0, x.shape[0], doubled_count)
            weight = convert(2 - part, DOUBLE)
            for first in emit_range(stop, start, self.block_size):
                block = slice(first, limit_above(first + self.block_size, stop))
                self._forward(x[block], read)
                scale = convert(weight / pair_count, FLOAT)
                loss.value += weight * compute_cross_entropy(
                    self.logits, y[block], scale, self.scratch
                )
                self._backward(x[block])
        self._backpropagate_drive()
        return loss.value / pair_count

    def predict_logits(self, x: Array, out: Array) -> None:
        read, lane_count = self._project_tokens(), self.logits.shape[1]
        for first in emit_range(x.shape[0], step=lane_count):
            self._forward(x[first : limit_above(first + lane_count, x.shape[0])], read)
            for token in emit_range(out.shape[0]):
                for lanes in emit_lanes(lane_count):
                    out[token, first:][lanes] = self.logits[token, lanes]


def _emit_gradient(workspace: Any, x: Array, y: Array, loss: Array) -> None:
    with flush_denormals():
        loss[0] = workspace.compute_gradient(x, y)


def _compute_stride(columns: int) -> int:
    """An odd number of cache lines, so that a column does not crowd a few cache sets."""
    return (pad_size(columns, CACHE_LINE) // CACHE_LINE | 1) * CACHE_LINE


def _fold_mirror_pairs(
    x: np.ndarray, y: np.ndarray, tokens: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Summed embeddings cannot tell (a, b) from (b, a), so one serves for both if they agree.

    Returns those pairs and then the others, their answers, and how many serve for two.
    """
    a, b = x.T
    answers = np.full((tokens, tokens), -1, y.dtype)
    answers[a, b] = y
    has_mirror = (answers[b, a] == y) & (a != b)
    doubled = np.flatnonzero(has_mirror & (a < b))
    order = np.append(doubled, np.flatnonzero(~has_mirror))
    return x.take(order, axis=0), y.take(order), len(doubled)


class MlpKernel(Kernel):
    def __init__(self, network: MLP, task: Tabular, start: Weights) -> None:
        self.network, self.tokens, n = network, task.tokens, task.tokens
        self.sides = 2 if network.combine == "concat" else 1
        self.foldable = task.train_pairs if task.full_batch and self.sides == 1 else None
        d, width = network.embedding_width, pad_size(network.width)
        block_size = compute_block_size(task.pairs_per_step, MAX_BLOCK_SIZE)
        stride, lanes = _compute_stride(width), pad_size(block_size)
        mix = (network.width, _compute_stride((self.sides - 1) * d + pad_size(d)))
        super().__init__(start, (n, _compute_stride(d)), mix, (1, stride), (n, stride), (1, n))
        scratch = allocate_zeros(5, lanes)
        scratch[3:] = 1
        drives = (allocate_zeros(self.sides, n, stride)[..., :width] for _ in range(2))
        # The last tile of pairs may run past the block, so `hidden` and `logits` have extra rows.
        hidden = (allocate_zeros(lanes + TILE_ROWS, stride)[:, :width] for _ in range(2))
        logits = allocate_zeros(n + 1, lanes)[:n]
        interleaved = allocate_zeros(pad_size(n, 2), max(stride, _compute_stride(d)))
        buffers = *drives, *hidden, logits, scratch, interleaved, np.zeros(1, np.int64)
        settings = d, block_size, network.activation == "relu"
        self.workspace = MlpWorkspace._make(
            [*self.blocks, *self.gradient_blocks, *buffers, *settings]
        )

    def get_named_views(self, *blocks: np.ndarray) -> Weights:
        embed, mix, mix_bias, read, read_bias = blocks
        d, width = self.network.embedding_width, self.network.width
        return {
            "embed.weight": embed[:, :d],
            "mix.weight": mix[:, : self.sides * d],
            "mix.bias": mix_bias[0, :width],
            "read.weight": read[:, :width],
            "read.bias": read_bias[0],
        }

    def fit(
        self, x: np.ndarray, y: np.ndarray, sizes: np.ndarray, optimiser: Optimiser, rate: float
    ) -> np.ndarray:
        if len(x) != self.foldable:
            return super().fit(x, y, sizes, optimiser, rate)
        x, y, doubled_count = _fold_mirror_pairs(x, y, self.tokens)
        self.workspace.doubled_count[0] = doubled_count
        try:
            return super().fit(x, y, sizes - doubled_count, optimiser, rate)
        finally:
            self.workspace.doubled_count[0] = 0

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self._predict_logits(self.workspace, x, self.tokens)

    def backward(self, x: np.ndarray, y: np.ndarray) -> float:
        """Return the batch's loss and leave its gradient in `gradient`."""
        self.state[1], loss = 0, np.empty(1)
        run_kernel(_emit_gradient, self.workspace, x, y, loss)
        return loss.item()
