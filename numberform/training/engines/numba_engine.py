"""The fused CPU kernels behind the engine interface."""

from collections.abc import Sequence

import numpy as np

from numberform.models.experiment import Experiment
from numberform.models.parts import Weights
from numberform.models.tasks.base import Pairs
lazy from numberform.training.engines.kernels.base import Kernel
lazy from numberform.training.engines.kernels.mlp import MlpKernel
lazy from numberform.training.engines.kernels.rnn import RnnKernel


def create_kernel(config: Experiment, weights: Weights) -> Kernel:
    """Return one model's fused step, with a copy of `weights`."""
    network = config.network
    if not network.has_kernel:
        raise ValueError(f"{network} has no CPU kernel")
    kernel_class = RnnKernel if network.kind == "rnn" else MlpKernel
    return kernel_class(network, config.task, weights)


class NumbaEngine:
    def __init__(self, config: Experiment, starts: Sequence[Weights]) -> None:
        self.kernels = [create_kernel(config, start) for start in starts]
        self.optimiser = config.optimiser

    def fit(self, data: Sequence[Pairs], sizes: np.ndarray, rates: Sequence[float]) -> np.ndarray:
        models = zip(self.kernels, data, rates, strict=True)
        return np.stack([k.fit(*xy, sizes, self.optimiser, rate) for k, xy, rate in models])

    def compute_logits(self, x: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return [k.logits(inputs) for k, inputs in zip(self.kernels, x, strict=True)]

    def get_weights(self) -> list[Weights]:
        return [{name: w.copy() for name, w in k.weights.items()} for k in self.kernels]

    def save_state(self) -> list[dict[str, np.ndarray]]:
        return [kernel.save_state() for kernel in self.kernels]

    def restore_state(self, states: Sequence[dict[str, np.ndarray]]) -> None:
        for kernel, state in zip(self.kernels, states, strict=True):
            kernel.restore_state(state)


def start_engine(
    config: Experiment, starts: Sequence[Weights], seeds: Sequence[int], device: str
) -> NumbaEngine:
    return NumbaEngine(config, starts)
