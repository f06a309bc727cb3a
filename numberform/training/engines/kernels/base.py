"""What both kernels share: the layout of weights, gradient and moments, and the loop of steps."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from numberform.models.optimiser import Optimiser
from numberform.models.parts import Weights
from numberform.training.engines.kernels.jit import run_kernel
from numberform.training.engines.kernels.pointwise import flush_denormals
from numberform.training.engines.kernels.updates import get_update_settings, update_weights
from numberform.training.engines.kernels.values import LANES, Array, Variable, emit_range

CACHE_LINE = 16  # floats
type Buffer = Any  # a numpy array in a workspace, and an `Array` while its code is emitted


def pad_size(size: int, unit: int = LANES) -> int:
    return math.ceil(size / unit) * unit


def compute_block_size(batch: int, max_size: int) -> int:
    """The size of the equal blocks, of at most `max_size` pairs, into which a batch is split."""
    return pad_size(
        math.ceil(batch / math.ceil(batch / max_size)), 8
    )  # the same on every processor


def allocate_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line."""
    size = math.prod(shape)
    buffer = np.zeros(size + CACHE_LINE, np.float32)
    start = -(buffer.ctypes.data // 4) % CACHE_LINE
    return buffer[start : start + size].reshape(shape)


def _emit_steps(
    workspace: Any, x: Array, y: Array, sizes: Array, losses: Array,
    state: Array, kind: str, settings: Array, factors: Array,
) -> None:  # fmt: skip
    """If `x` is one batch, every step uses it."""
    end = Variable(0)
    with flush_denormals():
        for step in emit_range(sizes.shape[0]):
            first = end.value % x.shape[0]
            end.value = first + sizes[step]
            losses[step] = workspace.compute_gradient(x[first : end.value], y[first : end.value])
            update_weights(state, kind, settings, factors[step])


def _emit_logits(workspace: Any, x: Array, out: Array) -> None:
    with flush_denormals():
        workspace.predict_logits(x, out)


class Kernel(ABC):
    """One model. `weights` and `gradient` are views, by torch's names, of the padded `state`."""

    workspace: Any

    def __init__(self, start: Weights, *shapes: tuple[int, ...]) -> None:
        ends = np.cumsum([pad_size(math.prod(shape), CACHE_LINE) for shape in shapes]).tolist()
        self.state = allocate_zeros(4, ends[-1])
        self.blocks, self.gradient_blocks, means, squares = (
            tuple(
                row[first : first + math.prod(shape)].reshape(shape)
                for first, shape in zip([0, *ends], shapes, strict=False)
            )
            for row in self.state
        )
        self.weights, self.gradient = (
            self.get_named_views(*self.blocks),
            self.get_named_views(*self.gradient_blocks),
        )
        self.moments = {
            "mean": self.get_named_views(*means),
            "square": self.get_named_views(*squares),
        }
        for name, view in self.weights.items():
            view[:] = start[name]
        self.step = 0

    @abstractmethod
    def get_named_views(self, *blocks: np.ndarray) -> Weights: ...

    @abstractmethod
    def logits(self, x: np.ndarray) -> np.ndarray: ...

    def _predict_logits(self, workspace: Any, x: np.ndarray, *shape: int) -> np.ndarray:
        """The last block of logits is written whole, and may run past the last pair."""
        out = np.empty((*shape, len(x) + workspace.logits.shape[-1]), np.float32)
        run_kernel(_emit_logits, workspace, x, out)
        return out.T[: len(x)]

    def fit(
        self, x: np.ndarray, y: np.ndarray, sizes: np.ndarray, optimiser: Optimiser, rate: float
    ) -> np.ndarray:
        """Take one step per entry of `sizes`, on that many pairs, and return the losses."""
        losses, settings = np.empty(len(sizes)), get_update_settings(optimiser)
        factors = optimiser.compute_step_factors(self.step, len(sizes), [rate])[:, 0]
        update = self.state, optimiser.kind, settings, factors
        run_kernel(_emit_steps, self.workspace, x, y, sizes, losses, *update)
        self.step += len(sizes)
        return losses

    def _get_state_views(self) -> dict[str, np.ndarray]:
        """The weights and moments without their padding, which differs between processors."""
        rows = {"weight": self.weights, **self.moments}
        return {f"{row}.{name}": view for row in rows for name, view in rows[row].items()}

    def save_state(self) -> dict[str, np.ndarray]:
        """All that the model needs to go on, bit for bit."""
        arrays = {name: view.copy() for name, view in self._get_state_views().items()}
        return arrays | {"step": np.array(self.step)}

    def restore_state(self, snapshot: dict[str, np.ndarray]) -> None:
        for name, view in self._get_state_views().items():
            view[:] = snapshot[name]
        self.step = snapshot["step"].item()
