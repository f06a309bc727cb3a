"""The second post's account from singular learning theory."""

import numpy as np
import pytest
from hypothesis import strategies as st

from numberform import Condition, Invalid, claim
from numberform.claims.bagaria import figures
from numberform.claims.common import get_median_run, map_runs
from numberform.claims.mlp import THEORY
from numberform.fits import Sampler
from numberform.measures.circles import find_run_phases
from numberform.measures.known_losses import (
    estimate_multiplicity,
    measure_by_quadrature,
    measure_by_sampler,
)
from numberform.measures.singular import find_equal_loss_scales, measure_llc

SAMPLERS = {
    "step 1e-4, γ 100": Sampler(step=1e-4, nbeta=265, localization=100),
    "step 3e-5, γ 100": Sampler(step=3e-5, nbeta=265, localization=100),
    "step 1e-4, γ 1000": Sampler(step=1e-4, nbeta=265, localization=1000),
}
PLOTTED_SAMPLER = "step 1e-4, γ 100"
KNOWN = {"w1² + w2²": 1, "w1² w2⁴": 1 / 4, "w1² w2⁶": 1 / 6}
RELATIVE_TOLERANCE = 0.15


def estimate_llc_pair(run, sampler, logits):
    """The estimates when memorised and when generalised, or why there are none."""
    measured = find_run_phases(run)
    if measured.delay is None:
        return Invalid(f"the run {measured.outcome}")
    steps = measured.memorised, measured.generalised
    scales = (1.0, 1.0) if logits == "raw" else find_equal_loss_scales(run, *steps)
    return measure_llc(run, sampler, steps, scales)


def compute_llc_ratio(pair):
    flaw = pair[0]["flaw"] or pair[1]["flaw"]
    return Invalid(flaw) if flaw else pair[1]["value"] / pair[0]["value"]


LLC_METADATA = {
    "source": THEORY,
    "measure": "the coefficient when generalised over that when memorised, both positive",
}
each_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def compute_ratios(pairs, evidence):
    """The ratio of each pair of estimates, whose two values go into the details."""
    evidence.show(memorised=map_runs(lambda pair: pair[0]["value"], pairs))
    evidence.show(generalised=map_runs(lambda pair: pair[1]["value"], pairs))
    evidence.explain("Only the order is claimed: the values move many-fold with the sampler.")
    return map_runs(compute_llc_ratio, pairs)


@claim("llc-falls", **LLC_METADATA, published="smaller for the circle")
@each_sampler
def test_llc_falls(default_mlp_runs, sampler, evidence):
    """The local learning coefficient is lower once the MLP generalises than when it memorises.

    The post argues that the memorising solution has a large λ and the circle a smaller one, and
    measures neither. We estimate λ at both checkpoints with three samplers, and ask only for the
    order.
    """
    pairs = map_runs(estimate_llc_pair, default_mlp_runs, SAMPLERS[sampler], "raw")
    ratios = compute_ratios(pairs, evidence)
    if sampler == PLOTTED_SAMPLER:
        plotted_run = get_median_run(default_mlp_runs, ratios)
        figures.draw_estimates(evidence, plotted_run, sampler, SAMPLERS[sampler])
    assert evidence.below(1, ratios)


@claim(
    "llc-falls-at-equal-loss",
    **LLC_METADATA,
    ours=True,
    why_not="With the memoriser's logits scaled up, the boldest sampler's chains climb to the loss "
    "of guessing, and those estimates are invalid.",
)
@each_sampler
def test_llc_falls_at_equal_loss(default_mlp_runs, sampler, evidence):
    """The coefficient still falls when both networks are given the same training loss.

    The two checkpoints differ in loss as well as in kind, so we scale their logits until that
    difference is gone.
    """
    pairs = [estimate_llc_pair(run, SAMPLERS[sampler], "equal loss") for run in default_mlp_runs]
    assert evidence.below(1, compute_ratios(pairs, evidence))


@claim(
    "volume-scaling",
    source=THEORY,
    textbook=True,
    measure="four relative errors, each allowed 15%",
    published=lambda loss: f"λ = {KNOWN[loss]:.3g}",
)
@pytest.mark.parametrize("loss", KNOWN)
def test_volume_scaling(run_store, seeds, loss, evidence):
    """Where λ is known, the volume below ε scales as ε^λ and the free energy as λ log n, and our
    sampler agrees.

    The post states both laws, after Watanabe. We check them on three losses of two weights whose λ
    is known, to within 15%.
    """
    exact = measure_by_quadrature(run_store, loss)
    sampled = np.array([measure_by_sampler(run_store, loss, seed) for seed in seeds])
    ratios = {
        "volume exponent against λ": exact["volume_exponent"] / KNOWN[loss],
        "free energy's slope against λ": exact["free_energy_slope"] / KNOWN[loss],
        "estimator by quadrature against λ": exact["weakly_localised_llc"] / KNOWN[loss],
        "sampler against quadrature": sampled / exact["llc_at_sampler_settings"],
    }
    evidence.show(**exact, sampled=sampled)
    errors = {name: abs(ratio - np.ones(len(seeds))) for name, ratio in ratios.items()}
    assert evidence.all_of(*(Condition(n, e, "<=", RELATIVE_TOLERANCE) for n, e in errors.items()))


@claim("free-energy-multiplicity", source=THEORY)
def test_free_energy_multiplicity(evidence):
    """The free energy's log log n term counts the multiplicity: 2 where two equal valleys cross,
    as in w1² w2², and otherwise 1.

    The post states this term of Watanabe's expansion. We fit it on four losses of two weights, and
    round.
    """

    def holds(powers):
        a, b = powers
        return round(estimate_multiplicity(lambda w1, w2: w1**a * w2**b)) == 1 + (a == b)

    assert evidence.for_all(holds, powers=st.sampled_from([(2, 2), (2, 4), (2, 6), (4, 4)]))
