"""Many models along the leading axis of torch tensors, stepped together on any device."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from numberform.models.optimiser import AdamW
from numberform.training.engines.interface import State


def upload_arrays(arrays: Sequence[np.ndarray], device: str) -> Tensor:
    """Stacked in pinned memory, so that the host need not wait for the GPU."""
    kind, shape = torch.from_numpy(arrays[0][:0].copy()).dtype, (len(arrays), *arrays[0].shape)
    stacked = torch.empty(shape, dtype=kind, pin_memory=device != "cpu")
    np.stack(arrays, out=stacked.numpy())
    return stacked.to(device, non_blocking=True)


def download_tensor(tensor: Tensor) -> np.ndarray:
    """Through pinned memory, which is many times quicker. Copy whatever is to be kept."""
    if tensor.is_cpu:
        return tensor.numpy()
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor).numpy()


def compute_adamw_factors(
    adam: AdamW, step_count: int, steps: int, rates: Sequence[float], device: str
) -> Tensor:
    return upload_arrays([adam.compute_step_factors(step_count, steps, rates)], device)[0]


class CudaGraphStep:
    """A step on a GPU. The first call runs it, and later ones replay its CUDA graph.

    It keeps no hold of the step: in a cycle, a graph might be collected while another is recorded.
    """

    def __init__(self) -> None:
        self.graph = torch.cuda.CUDAGraph()
        self.given: Sequence[Tensor] = ()
        self.inputs: list[Tensor] = []

    def __call__(self, step: Callable[..., Tensor], *given: Tensor) -> Tensor:
        before, self.given = self.given, given
        if not before:
            return step(*given)
        if not self.inputs:
            self.inputs = [tensor.contiguous().clone() for tensor in given]
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self.output = step(*self.inputs)
        for slot, new, old in zip(self.inputs, given, before, strict=True):
            if new is not old:
                slot.copy_(new)
        self.graph.replay()
        return self.output


class PackedKernel:
    """A GPU kernel whose whole state is `packed` [model, ...], after `step_count` steps."""

    packed: Tensor
    step_count = 0

    def save_state(self) -> list[State]:
        rows = self.packed.cpu().numpy()
        return [{"packed": row.copy(), "step": np.array(self.step_count)} for row in rows]

    def restore_state(self, states: Sequence[State]) -> None:
        self.packed.copy_(torch.from_numpy(np.stack([state["packed"] for state in states])))
        self.step_count = int(states[0]["step"])
