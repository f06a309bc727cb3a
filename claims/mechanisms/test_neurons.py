"""How does the MLP compute with its circles? Multiplication is read in discrete-log order.

These claims and their thresholds were framed on seeds 500 to 509: docs/algorithms.md says how.
"""

import numpy as np

from numberform import Condition, Invalid, Missing, claim
from numberform.claims.common import (
    BAGARIA,
    collect_columns,
    get_median_run,
    measure_columns,
    show_columns,
)
from numberform.claims.mechanisms import figures
from numberform.fits.grokking import find_rise_step
from numberform.measures.circles import find_run_phases
from numberform.measures.circuits import (
    draw_control_frequencies,
    key_frequencies,
    logit_fit,
    progress_curves,
)
from numberform.measures.neurons import derive_formula, fit_unit_frequencies

METADATA = {"source": BAGARIA, "ours": True}
MIN_FREQUENCY_SHARE, MIN_AGREEMENT, MIN_R2 = 0.9, 0.95, 0.8
LOW_ACCURACY, MIN_LOSS_CHANGE = 0.1, 0.05


def measure_stages(run):
    """The units of `run` at the end and, as a control, when it first fitted its training pairs."""
    step = find_run_phases(run).memorised
    early = {} if step is None else {"when memorised": fit_unit_frequencies(run.at(step))}
    return early | {"at the end": fit_unit_frequencies(run)}


def measure_units(runs, measure, evidence, draw_units):
    """Each run's final `measure`. Its value when memorised goes into the details."""
    stages = list(map(measure_stages, runs))
    evidence.show(when_memorised=[one.get("when memorised", {}).get(measure) for one in stages])
    values = [one["at the end"][measure] for one in stages]
    plotted_run = get_median_run(runs, values)
    draw_units(evidence, measure_stages(plotted_run), plotted_run)
    return values


@claim(
    "neurons-are-periodic",
    **METADATA,
    measure="the median unit's share of its input's variance at its own best frequency",
)
def test_neurons_are_periodic(mlp_runs, evidence):
    """Each of the MLP's hidden units listens to one frequency of its two operands.

    The post looks only at the embedding. We ask that the median living unit has 90% of its input's
    variance at one frequency, which is the same for both operands. This is a known result: He et
    al. (arXiv 2602.16849) find it in two-layer networks, and explain how training brings it about.
    """
    values = measure_units(mlp_runs, "median_share", evidence, figures.draw_unit_frequencies)
    assert evidence.at_least(MIN_FREQUENCY_SHARE, values)


@claim(
    "phases-add",
    **METADATA,
    measure="cos(left phase + right phase − read-out phase), averaged over units by their size",
)
def test_phases_add(mlp_runs, evidence):
    """Each unit votes for the sum of the two tokens that drive it most: its read-out's phase is
    the sum of its inputs' phases.

    The post says that the MLP reads off the sum's angle, and not how. We ask for an agreement of
    0.95, where random phases give 0. Fitting the training pairs can align the phases, so this is a
    part of the algorithm and no sign of generalising: the details give it when memorised too. He et
    al. (arXiv 2602.16849) report and explain this alignment of phases in two-layer networks.
    """
    values = measure_units(mlp_runs, "agreement", evidence, figures.draw_unit_phases)
    assert evidence.at_least(MIN_AGREEMENT, values)


@claim(
    "logits-are-cosines",
    **METADATA,
    measure="the logits' variance in cosines of a + b − c, and the accuracy of what is left",
)
def test_logits_are_cosines(mlp_runs, evidence):
    """The MLP's logit for the answer c is mostly a sum of cosines of a + b − c at its units'
    frequencies, and the rest of it does not know the answer.

    The post does not look at the logits. We ask that the cosines explain 80% of their variance,
    and that what they leave gets at most 10% of the table right.
    """
    keys = [key_frequencies(run) for run in mlp_runs]
    fits = collect_columns(list(map(logit_fit, mlp_runs, keys, strict=True)))
    evidence.show(frequencies=list(map(len, keys)))
    show_columns(evidence, fits, "r2", "formula_accuracy", "residual_accuracy")
    assert evidence.all_of(
        Condition("variance explained", fits["r2"], ">=", MIN_R2),
        Condition("accuracy of what is left", fits["residual_accuracy"], "<=", LOW_ACCURACY),
    )


@claim(
    "formula-from-weights",
    **METADATA,
    measure="the formula's accuracy on the whole table, and the logits' variance that it predicts",
)
def test_formula_from_weights(mlp_runs, op, evidence):
    """A sum of a few cosines, read off the MLP's weights with nothing fitted, gets the whole table
    right and predicts the network's own logits.

    The post gives no formula. Ours is Σ α cos(2πk(a + b − c)/p), where each α follows from the
    amplitudes and phases of the units at frequency k. Almost any positive α would get the table
    right, so we also ask that these predict 80% of the logits' variance, scale included.
    """
    measured = measure_columns(derive_formula, mlp_runs)
    evidence.show(terms=list(map(len, measured["frequencies"])), r2=measured["r2"])
    figures.draw_formula(evidence, get_median_run(mlp_runs, measured["r2"]), op)
    assert evidence.all_of(
        Condition("pairs right", measured["accuracy"], ">=", 1),
        Condition("variance predicted", measured["r2"], ">=", MIN_R2),
    )


def measure_early_progress(run):
    """How far each loss moves between memorising and the last checkpoint with low accuracy, less
    any move that other frequencies show over the same steps."""
    measured = find_run_phases(run, "unseen_accuracy")
    if measured.delay is None:
        return Missing(measured.outcome)
    rises_at = find_rise_step(run.curves["step"], run.curves["unseen_accuracy"], LOW_ACCURACY)
    steps = [step for step in run.checkpoints if measured.memorised <= step < rises_at]
    if len(steps) < 2:
        return Invalid("no checkpoint fell in the delay")
    key = key_frequencies(run)
    own = progress_curves(run, key, steps)
    others = progress_curves(run, draw_control_frequencies(run, key), steps)
    lowest = int(np.argmin(own["excluded"]))
    fall = [losses["restricted"][0] - losses["restricted"][-1] for losses in (own, others)]
    rise = [losses["excluded"][-1] - losses["excluded"][lowest] for losses in (own, others)]
    return {"fall": fall[0] - max(fall[1], 0), "rise": rise[0] - max(rise[1], 0), "step": steps[-1]}


@claim(
    "circuit-precedes-grokking",
    **METADATA,
    measure="the restricted loss's fall and the excluded loss's rise, beyond other frequencies'",
)
def test_circuit_precedes_grokking(mlp_runs, evidence):
    """The circuit is forming while the MLP still gets under 10% of unseen pairs right: restricted
    loss falls, and excluded loss rises.

    The post sees circles form as the model starts to generalise. These are the progress measures
    of Nanda et al. (2023), at the final network's frequencies. Memorising and weight decay move
    them too, so each must move by 0.05 nats more than it does at as many other frequencies.
    """
    measured = measure_columns(measure_early_progress, mlp_runs)
    evidence.show(last_step_with_low_accuracy=measured["step"])
    fall, rise = measured["fall"], measured["rise"]
    figures.draw_progress(evidence, get_median_run(mlp_runs, rise, -np.inf), LOW_ACCURACY)
    assert evidence.all_of(
        Condition("restricted loss's fall since memorising", fall, ">=", MIN_LOSS_CHANGE),
        Condition("excluded loss's rise from its lowest", rise, ">=", MIN_LOSS_CHANGE),
    )
