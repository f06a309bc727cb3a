"""Do other architectures hold a column's total as the Elman network does?"""

import pytest
from torch import nn

from numberform import AdamW, Condition, Experiment, claim, planned
from numberform.claims.cited import figures
from numberform.claims.common import DAWES, collect_columns, invalidate, measure_columns
from numberform.claims.mechanisms.test_columns import PATCH_ACCURACY
from numberform.measures.columns import POSITION, fit_total_turns, total_patches
from numberform.models import GRU, LSTM, Addition, Elman

BASE, DIGITS, WIDTH, ADDS = 5, 3, 32, 0.95


class CausalAdder(nn.Module):
    """Two transformer blocks that read (n1, m1, *, n2, m2, *, ...), and write a digit at each *."""

    def __init__(self, tokens):
        super().__init__()
        self.embed, self.wpe = nn.Embedding(tokens + 1, WIDTH), nn.Embedding(3 * DIGITS, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.read = nn.Linear(WIDTH, tokens)

    def forward(self, x):
        tokens = nn.functional.pad(x.mT, (0, 1), value=self.read.out_features).flatten(1)
        state = self.embed(tokens) + self.wpe.weight[: tokens.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], x.device)
        for block in self.blocks:
            state = block(state, mask, is_causal=True)
        return self.read(state[:, 2::3])


# Each network, its training steps, and all that it holds at the middle column's *.
NETWORKS = {
    "Elman": (Elman(width=WIDTH), 600, {"hidden": POSITION}),
    "GRU": (GRU(width=WIDTH), 600, {"hidden": POSITION}),
    "LSTM": (LSTM(width=WIDTH), 600, {"hidden": POSITION, "cell": POSITION}),
    "transformer": (CausalAdder, 1500, dict.fromkeys(("blocks.0", "blocks.1"), 3 * POSITION + 2)),
}


def build_experiment(architecture):
    network, steps, _ = NETWORKS[architecture]
    task = Addition(BASE, digits=DIGITS, positions=DIGITS, test_digits=DIGITS)
    return Experiment(task, network, AdamW(0.003 if network is CausalAdder else 0.005), steps)


@pytest.fixture(scope="session")
@planned
def adder_runs(trained, device, architecture):
    """A network of this architecture, trained briefly on 3-digit sums in base 5."""
    return trained(build_experiment(architecture), device=device)[0]


@claim(
    "total-helix-across-architectures",
    source=DAWES.section("4.2"),
    ours=True,
    measure="the two-turn helix's R² minus the three slowest cosines', and answers that follow a "
    "move by one turn",
)
@pytest.mark.parametrize("architecture", NETWORKS, scope="session")
@pytest.mark.parametrize("part", ["helix", "carry"])
def test_total_helix_across_architectures(adder_runs, architecture, part, evidence):
    """An Elman RNN, a GRU, an LSTM and a two-layer transformer all hold a column's total on two
    turns of a helix, and moving it by one turn flips the carry.

    The state is all that the network holds at the column's *, and the thresholds are those of
    `sum-lies-on-a-helix` and `height-is-the-carry`. A transformer can look back at the digits, so
    it need not pass its carry through that state. Wen et al. ("The Shape of Addition", ICML 2026)
    report a continuous carry in a large language model's residual stream.
    """
    state = NETWORKS[architecture][2]
    fits = measure_columns(fit_total_turns, adder_runs, state)
    evidence.show(accuracy=fits["accuracy"])
    if part == "helix":
        evidence.show(helix_r2=fits["helix_r2"])
        figures.draw_totals(evidence, adder_runs, fits, architecture)
        conditions = [("helix's R² over the cosines'", fits["margin"], ">", 0)]
    else:
        moved = collect_columns([total_patches(run, state)["height"] for run in adder_runs])
        evidence.show(**moved)
        figures.draw_flips(evidence, moved, architecture)
        conditions = [
            ("digits that stay", moved["digit"], ">=", PATCH_ACCURACY),
            ("carries that flip", moved["carry"], ">=", PATCH_ACCURACY),
        ]
    is_adding = [score >= ADDS for score in fits["accuracy"]]
    assert evidence.all_of(
        *(
            Condition(name, invalidate(values, is_adding, "it does not add"), *comparison)
            for name, values, *comparison in conditions
        )
    )
