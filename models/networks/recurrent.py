"""What the adders share: one recurrent layer that reads (n1, m1, *, n2, m2, *, ...)."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
lazy import torch
lazy from torch import Tensor, nn
lazy from torch.nn import Linear

from numberform.models.networks.base import Hook, Layered, Tables, draw_linear_weights
from numberform.models.parts import Weights, define_option
from numberform.models.tasks.addition import Addition
from numberform.models.tasks.base import spawn_generators
lazy from numberform.models.networks.modules import pass_through


@dataclass(frozen=True, repr=False, kw_only=True)
class Recurrent(Layered):
    """Digits [pairs, 2, positions], least significant first, to logits [pairs, positions, base].

    At each position a hook sees the tables [base, gates × hidden] that operands "n" and "m" are
    looked up in; the state [pairs, hidden] "after n", "after m" and, as "hidden", after the *;
    an LSTM's "cell" after the *; and the "unembedding" table.
    """

    reads, small = Addition, True
    gates: ClassVar[int] = 1
    states: ClassVar[int] = 1

    width: int = define_option(0, "hidden units; 0 means 4 x base", 0, 1024)
    start: Literal["xavier", "torch"] = define_option(
        "xavier", "recurrent layer's starting weights"
    )
    star: float = define_option(0.0, "every entry of the input vector that stands for *", -100, 100)

    @abstractmethod
    def step_cell(self, drive: Tensor, recurred: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        """The next states, from the outputs of `embed` and `recur` [gates × hidden, pairs]."""

    def get_hidden_size(self, task: Addition) -> int:
        return self.width or 4 * task.base

    def create_initial_weights(self, task: Addition, seed: int) -> Weights:
        b, h, rng = task.base, self.get_hidden_size(task), spawn_generators(seed)[0]
        weights: Weights = {}
        for name, columns in ("embed", b), ("recur", h):
            if self.start == "xavier":
                weights |= draw_linear_weights(
                    rng, name, self.gates * h, columns, math.sqrt(6 / (h + columns))
                )
                weights[f"{name}.bias"][:] = 0
            else:
                weights |= draw_linear_weights(rng, name, self.gates * h, columns, h**-0.5)
        weights |= draw_linear_weights(rng, "read", b, h, h**-0.5)
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def submodules(self, task: Addition) -> dict[str, nn.Module]:
        b, h = task.base, self.get_hidden_size(task)
        driven = self.gates * h
        return {"embed": Linear(b, driven), "recur": Linear(h, driven), "read": Linear(h, b)}

    def forward(self, net: Any, x: Tensor, hook: Hook) -> Tensor:
        # Pairs lie along the last axis, so that each gate is one run of memory.
        table, positions = net.embed.weight.T, range(x.shape[-1])
        digits = torch.arange(len(table), device=x.device)[:, None]
        one_hot = x.permute(2, 1, 0).flatten(0, 1)[:, None] == digits  # [time, base, pairs]
        tables = torch.stack([hook(site, i, table) for i in positions for site in "nm"])
        drives = iter((tables + net.embed.bias).mT @ one_hot.to(table.dtype))
        star = (self.star * table.sum(0) + net.embed.bias)[:, None]
        states = (table.new_zeros(net.read.in_features, len(x)),) * self.states
        bias, ends = net.recur.bias[:, None], []

        def pass_state(site: str, position: int, state: Tensor) -> Tensor:
            return state if hook is pass_through else hook(site, position, state.T).T

        for i in positions:
            for site, drive in (
                ("after n", next(drives)),
                ("after m", next(drives)),
                ("hidden", star),
            ):
                recurred = torch.addmm(bias, net.recur.weight, states[0])
                hidden, *others = self.step_cell(drive, recurred, *states)
                states = pass_state(site, i, hidden), *others
            states = states[0], *(pass_state("cell", i, cell) for cell in others)
            ends.append(states[0])
        read = torch.stack([hook("unembedding", i, net.read.weight) for i in positions])
        return (read @ torch.stack(ends)).permute(2, 0, 1) + net.read.bias

    def find_tables(self, task: Addition) -> Tables:
        return super().find_tables(task) | {"embedding": ("embed.weight", 1)}

    def count_flops(self, task: Addition) -> float:
        h, pairs = self.get_hidden_size(task), min(task.batch, task.pairs_per_epoch)
        recurred = (3 * task.positions - 1) * self.gates * h
        return 6 * pairs * h * (recurred + task.positions * task.base)
