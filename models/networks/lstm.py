"""Long short-term memory, with its gates in torch's order: input, forget, new, output."""

from dataclasses import dataclass

lazy from torch import Tensor

from numberform.models.networks.recurrent import Recurrent


@dataclass(frozen=True, repr=False)
class LSTM(Recurrent):
    """An LSTM that learns base addition."""

    kind, gates, states = "lstm", 4, 2

    def step_cell(self, drive: Tensor, recurred: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        input_gate, forget_gate, new, output_gate = (drive + recurred).chunk(4)
        cell = forget_gate.sigmoid() * states[1] + input_gate.sigmoid() * new.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell
