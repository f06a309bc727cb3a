"""The optimisers that the CPU kernels can run, and the schedule of their learning rate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np
lazy from torch import Tensor, optim

from numberform.models.parts import Part, copy_field, define_option

CLIP_EPSILON = 1e-6  # as in torch's clip_grad_norm_


class Optimiser(Part, ABC):
    """One of torch's update rules, with gradient clipping, a warm-up and cuts on a plateau."""

    lr: float
    weight_decay: float
    clip: float
    warmup: int
    patience: int
    rate_cut: float

    @abstractmethod
    def create_torch_optimiser(self, parameters: Iterable[Tensor]) -> optim.Optimizer:
        """torch's optimiser. Clipping and the schedule are the caller's."""

    def compute_step_factors(
        self, step_count: int, steps: int, rates: Sequence[float]
    ) -> np.ndarray:
        """[step, model, 3]: the factors on the weights, the mean and the mean square's root.

        They are for the `steps` steps that follow `step_count`, at each model's learning rate.
        """
        step, rate = np.arange(step_count + 1, step_count + steps + 1)[:, None], np.array(rates)
        mean, square = (1 - beta**step for beta in getattr(self, "betas", (0.0, 0.0)))
        decay = self.weight_decay if self.kind == "adamw" else 0
        columns = np.broadcast_arrays(1 - rate * decay, rate / mean, 1 / np.sqrt(square))
        return np.stack(columns, -1, dtype=np.float32)

    def get_warmup_factor(self, step: int) -> float:
        """The factor on the learning rate once `step` steps are done."""
        return (step + 1) / self.warmup if step < self.warmup else 1.0


@dataclass(frozen=True, repr=False)
class Adaptive(Optimiser):
    """The settings of Adam and AdamW, which differ only in how they decay the weights."""

    lr: float = define_option(0.001, "the learning rate", 1e-12, 10**6)
    _: KW_ONLY
    weight_decay: float = define_option(0.0, "the weight decay", 0, 10**6)
    betas: tuple[float, float] = define_option(
        (0.9, 0.999), "decay of the gradient's mean and square"
    )
    eps: float = define_option(
        1e-8, "added to the root of the gradient's mean square", 1e-30, 10**6
    )
    clip: float = define_option(0.0, "largest gradient norm; 0 turns clipping off", 0, 10**6)
    warmup: int = define_option(0, "steps over which the rate rises from lr / warmup", 0, 10**7)
    patience: int = define_option(1000, "epochs with no best loss before the rate is cut", 0, 10**7)
    rate_cut: float = define_option(1.0, "factor of each cut; 1 turns the schedule off", 1e-6, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        betas = self.betas if isinstance(self.betas, tuple | list) else ()
        if len(betas) != 2 or not all(isinstance(b, Real) and 0 <= b < 1 for b in betas):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {self.betas!r}")
        self._set_field("betas", tuple(map(float, betas)))


@dataclass(frozen=True, repr=False)
class AdamW(Adaptive):
    """torch's AdamW: each step shrinks the weights by `lr * weight_decay` of themselves."""

    kind = "adamw"

    def create_torch_optimiser(self, parameters: Iterable[Tensor]) -> optim.Optimizer:
        return optim.AdamW(parameters, self.lr, self.betas, self.eps, self.weight_decay)


@dataclass(frozen=True, repr=False)
class Adam(Adaptive):
    """torch's Adam: `weight_decay` times the weights is added to the gradient."""

    kind = "adam"

    def create_torch_optimiser(self, parameters: Iterable[Tensor]) -> optim.Optimizer:
        return optim.Adam(parameters, self.lr, self.betas, self.eps, self.weight_decay)


@dataclass(frozen=True, repr=False)
class SGD(Optimiser):
    """torch's SGD with momentum: `weight_decay` times the weights is added to the gradient."""

    kind = "sgd"

    lr: float = copy_field(Adaptive, "lr")
    _: KW_ONLY
    momentum: float = define_option(0.0, "the share of each step that the next one repeats", 0, 1)
    weight_decay: float = copy_field(Adaptive, "weight_decay")
    clip: float = copy_field(Adaptive, "clip")
    warmup: int = copy_field(Adaptive, "warmup")
    patience: int = copy_field(Adaptive, "patience")
    rate_cut: float = copy_field(Adaptive, "rate_cut")

    def create_torch_optimiser(self, parameters: Iterable[Tensor]) -> optim.Optimizer:
        return optim.SGD(parameters, self.lr, self.momentum, weight_decay=self.weight_decay)


OPTIMISERS: dict[str, type[Optimiser]] = {"adamw": AdamW, "adam": Adam, "sgd": SGD}


class Plateau:
    """torch's ReduceLROnPlateau at its default threshold, fed many epochs at a time."""

    def __init__(self, rate: float, patience: int, cut: float) -> None:
        self.rate, self.patience, self.cut = rate, patience, cut
        self.best, self.bad_epoch_count = math.inf, 0

    @property
    def steady_for(self) -> int:
        """Epochs that are sure to run at the current rate."""
        return self.patience + 1 - self.bad_epoch_count

    def observe_losses(self, losses: Sequence[float]) -> None:
        for loss in losses:
            if loss < self.best * (1 - 1e-4):
                self.best, self.bad_epoch_count = loss, 0
            elif self.bad_epoch_count < self.patience:
                self.bad_epoch_count += 1
            else:
                self.bad_epoch_count = 0
                if self.rate * (1 - self.cut) > 1e-8:
                    self.rate *= self.cut
