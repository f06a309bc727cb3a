"""The gated recurrent unit, with its gates in torch's order: reset, update, new."""

from dataclasses import dataclass

lazy from torch import Tensor

from numberform.models.networks.recurrent import Recurrent


@dataclass(frozen=True, repr=False)
class GRU(Recurrent):
    """A GRU that learns base addition."""

    kind, gates = "gru", 3

    def step_cell(self, drive: Tensor, recurred: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        sizes = [2 * len(states[0]), len(states[0])]
        (gates, new), (recurred_gates, recurred_new) = drive.split(sizes), recurred.split(sizes)
        reset, update = (gates + recurred_gates).sigmoid().chunk(2)
        new = (new + reset * recurred_new).tanh()
        return (new + update * (states[0] - new),)
