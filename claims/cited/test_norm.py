"""Does the learning coefficient fall with the circuit, or only with the weights' norm?

This question is ours. It is among the cited works because its control needs runs of its own.
"""

import math
from operator import getitem

import numpy as np
import pytest

from numberform import AdamW, Experiment, Invalid, Missing, Modular, Table, claim, planned
from numberform.claims.bagaria.test_singular import (
    SAMPLERS,
    compute_llc_ratio,
    each_sampler,
    estimate_llc_pair,
)
from numberform.claims.common import map_runs, measure_columns
from numberform.claims.mlp import THEORY
from numberform.fits.grokking import LEARNED
from numberform.measures.circles import find_run_phases
from numberform.measures.singular import measure_llc

MODULAR, NORM_TOLERANCE = Modular(), 0.05
SHUFFLED = np.random.default_rng(0).permuted(MODULAR.task.answers)
# On seed 500, a decay of 3 held the memoriser at the norm at which the MLP generalises.
MEMORISER = Experiment(
    Table(SHUFFLED, train_fraction=MODULAR.train_fraction),
    MODULAR.network,
    AdamW(MODULAR.lr, weight_decay=3),
    steps=1000,
)


@pytest.fixture(scope="session")
@planned
def memoriser_runs(trained, device):
    """The MLP, trained on a shuffled table, which it can only memorise."""
    return trained(MEMORISER, device=device)[0]


def compute_weight_norm(run):
    return math.hypot(*map(np.linalg.norm, run.weights.values()))


def match_norms(run, memoriser):
    """The memoriser and the run when it generalised, or why they cannot be compared."""
    result = find_run_phases(run)
    if result.delay is None:
        return Invalid(f"the run {result.outcome}")
    if memoriser.curves["train_accuracy"][-1] < LEARNED:
        return Invalid("the control did not memorise its table")
    circuit = run.at(result.generalised)
    if abs(compute_weight_norm(memoriser) / compute_weight_norm(circuit) - 1) > NORM_TOLERANCE:
        return Invalid(f"the norms differ by over {NORM_TOLERANCE:.0%}")
    return memoriser, circuit


@claim(
    "llc-tracks-the-circuit",
    source=THEORY,
    ours=True,
    measure="the coefficient when generalised over that of a memoriser of equal norm",
)
@each_sampler
def test_llc_tracks_the_circuit(default_mlp_runs, memoriser_runs, sampler, evidence):
    """The learning coefficient is lower for the circuit than for a memoriser whose weights are
    just as small.

    Weight decay shrinks the weights while the MLP groks, which alone could lower the estimate. Our
    control learns a shuffled table under stronger decay, and ends within 5% of the same norm. Its
    training loss is higher, and we ask only for the order.
    """

    def measure_pair(run, memoriser):
        matched = match_norms(run, memoriser)
        if isinstance(matched, Missing):
            return matched
        (control,) = measure_llc(memoriser, SAMPLERS[sampler], [memoriser.step], [1.0])
        estimates = control, estimate_llc_pair(run, SAMPLERS[sampler], "raw")[1]
        return [
            estimate | {"norm": compute_weight_norm(one), "loss": one.curves["train_loss"][-1]}
            for estimate, one in zip(estimates, matched, strict=True)
        ]

    pairs = list(map(measure_pair, default_mlp_runs, memoriser_runs, strict=True))
    for index, side in enumerate(["memoriser", "circuit"]):
        measured = measure_columns(getitem, pairs, index)
        evidence.show(**{f"{side}_{name}": measured[name] for name in ("value", "norm", "loss")})
    assert evidence.below(1, map_runs(compute_llc_ratio, pairs))
