"""Which engine trains a config, and on which device."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Self

from numberform.models.experiment import Experiment
from numberform.models.optimiser import AdamW
from numberform.models.parts import Weights, is_shipped_code
from numberform.training.engines.interface import Engine, Mode
lazy from numberform.serialisation import make_copy

STACK_SIZES = {"cpu": 5, "cuda": 10}
# On a CPU, a shipped network is compiled if its run is long enough to repay that. Its seeds then
# share a stack if the time per call dominates a step.
MIN_COMPILED_STEPS, MAX_STACKED_FLOPS = 6400, 2e7


@dataclass(frozen=True)
class Backend:
    """An engine's name, "numba", "torch" or "triton", and the device that it runs on."""

    engine: str = "numba"
    device: str = "cpu"
    gpu: int | None = None  # the 1 of cuda:1, which is no part of a run's name
    size: int = field(default=1, compare=False)  # the most seeds that a kernel trains together
    threads: int = field(default=1, compare=False)  # for each job of the torch engine

    def __str__(self) -> str:
        return f"{self.engine} on {self.device}"

    @property
    def module(self) -> str:
        """Imported by name, so that a run's code digest follows its own engine alone."""
        return f"numberform.training.engines.{self.engine}_engine"

    def adapt_to_config(self, config: Experiment) -> Self:
        """Select the torch engine if no GPU kernel fits `config`."""
        if self.engine != "triton":
            return self
        fused = config.family != "module" and type(config.optimiser) is AdamW
        size = config.network.get_cuda_block_size(config.task, config.optimiser) if fused else 0
        return replace(self, size=size) if size else replace(self, engine="torch")

    def select_mode(self, config: Experiment) -> Mode:
        """How the torch engine trains `config`. A user's code is eager unless it asks otherwise."""
        if config.compile:
            return "compiled"
        is_shipped = config.network.stacks and is_shipped_code(type(config.network))
        has_adamw = type(config.optimiser) is AdamW and not config.schedule
        if not (is_shipped and has_adamw) or callable(config.loss):
            return "eager"
        if self.device != "cpu":
            return "stacked"  # a CUDA graph removes the time per call
        return "compiled" if config.steps >= MIN_COMPILED_STEPS else "eager"

    def get_stack_size(self, config: Experiment) -> int:
        """How many consecutive seeds train together. In torch, that number affects rounding."""
        if self.engine != "torch":
            return self.size
        if self.select_mode(config) == "eager":
            return 1
        is_large = (
            not config.compile and config.network.count_flops(config.task) > MAX_STACKED_FLOPS
        )
        return 1 if is_large and self.device == "cpu" else STACK_SIZES[self.device]

    def start_engine(
        self,
        config: Experiment,
        starts: Sequence[Weights],
        seeds: Sequence[int] = (),
        scoring_config: Experiment | None = None,
    ) -> Engine:
        """`seeds` set the global generators. `scoring_config` is a separate copy of `config`."""
        arguments = [config, starts, seeds or range(len(starts)), self.device]
        if self.engine == "torch":
            arguments += scoring_config or make_copy(config), self.threads, self.select_mode(config)
        return import_module(self.module).start_engine(*arguments)
