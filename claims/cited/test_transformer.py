"""Does a small transformer grok modular addition, and does it add with a Fourier basis?"""

import math

import numpy as np
import pytest

from numberform import Condition, Missing, claim, planned
from numberform.claims.bagaria.test_grokking import measure_delays
from numberform.claims.cited import figures
from numberform.claims.cited.protocols import (
    NANDA,
    NANDAS_TRANSFORMER,
    TRANSFORMER,
    describe_departures,
    remove_weight_decay,
)
from numberform.claims.common import collect_columns, get_median_run, measure_columns, show_columns
from numberform.claims.mlp import invalidate_unlearned
from numberform.fits.grokking import DELAY, LEARNED
from numberform.measures.circles import find_run_phases
from numberform.measures.circuits import (
    compute_neuron_shares,
    draw_control_frequencies,
    key_frequencies,
    logit_fit,
    progress_curves,
)

FOURIER = {
    "sparsity": "3 to 5",
    "logits": "95%; 88.5 to 98.2% at modulus 53",
    "neurons": "84.6%",
    "ablations": "a loss of 5 to 11 without them; a lower loss with only them",
}
PHASES = {
    "memorisation": "steps 0 to 1,400",
    "circuit formation": "steps 1,400 to 9,400",
    "clean-up": "steps 9,400 to 14,000",
}
ONE_FREQUENCY = 0.85


@pytest.fixture(scope="session")
@planned
def transformer_runs(trained, device):
    """A one-layer transformer, trained on addition modulo 53."""
    return trained(TRANSFORMER, device=device)[0]


@pytest.fixture(scope="session")
@planned
def undecayed_runs(trained, device):
    """The same transformer, trained with no weight decay."""
    return trained(remove_weight_decay(TRANSFORMER), device=device)[0]


@claim(
    "transformer-groks",
    source=NANDA.section("5.3"),
    measure="the delay in generalising with weight decay, and the accuracy without it",
    published="grokking with weight decay, and none without regularisation",
)
def test_transformer_groks(transformer_runs, undecayed_runs, evidence):
    """A one-layer transformer with weight decay generalises long after it memorises modular
    addition, and with no regularisation it does not.

    The paper's transformer generalises thousands of steps after it memorises, and never without
    regularisation. Dropout serves too (its appendix D.1), which we do not test. We ask for three
    times as many steps, as of the MLP. With no decay, the same seed must memorise, and for as long
    as we train it must get under half right of the test pairs whose swapped twin it has not seen.
    """
    delays = measure_delays(transformer_runs, evidence)
    train = [run.curves["train_accuracy"].max() for run in undecayed_runs]
    unseen = [run.curves["unseen_accuracy"].max() for run in undecayed_runs]
    evidence.explain(describe_departures(transformer_runs[0].config, NANDAS_TRANSFORMER))
    figures.draw_accuracy_curves(evidence, transformer_runs, undecayed_runs)
    assert evidence.all_of(
        Condition("step of generalising over step of memorising", delays, ">=", DELAY),
        Condition("best training accuracy without decay", train, ">=", LEARNED),
        Condition("best mirror-unseen accuracy without decay", unseen, "<", 0.5),
    )


def measure_fourier_circuit(run):
    key, curves = key_frequencies(run), run.curves
    end, trained = progress_curves(run, key, [run.step]), run.split.mean()
    loss = trained * curves["train_loss"][-1] + (1 - trained) * curves["test_loss"][-1]
    return {
        "key_frequencies": len(key),
        "logits_r2": logit_fit(run, key)["r2"],
        "periodic_neurons": np.mean(np.greater(compute_neuron_shares(run), ONE_FREQUENCY)),
        "loss": loss,
        "restricted_loss": end["restricted"][0],
        "excluded_loss": end["excluded"][0],
    }


@claim(
    "transformer-uses-fourier-basis",
    source=NANDA.section("4"),
    measure="the key frequencies' number, fit and effect on the loss",
    published=lambda part: FOURIER[part],
    why_not="We train on a smaller table, and for a twentieth of the paper's steps.",
)
@pytest.mark.parametrize("part", FOURIER)
def test_transformer_uses_fourier_basis(transformer_runs, part, evidence):
    """The grokked transformer adds with cosines of a few key frequencies.

    The paper finds at most five key frequencies, whose cosines of a + b − c explain at least 88.5%
    of the logits at modulus 53; we ask for both. It says that most neurons have over 85% of their
    variance at one frequency, and we read “most” as over half. Removing the key frequencies from
    the logits must leave a loss worse than guessing, and keeping only them must lower the loss.
    """
    measured = measure_columns(measure_fourier_circuit, transformer_runs)
    chance = math.log(transformer_runs[0].config.task.tokens)
    kept = np.divide(measured["restricted_loss"], measured["loss"])
    without = np.divide(measured["excluded_loss"], chance)
    conditions = {
        "sparsity": [("key frequencies", measured["key_frequencies"], "<=", 5)],
        "logits": [
            ("share of the logits that cosines explain", measured["logits_r2"], ">=", 0.885)
        ],
        "neurons": [("share of neurons at one frequency", measured["periodic_neurons"], ">", 0.5)],
        "ablations": [
            ("loss without them, over a guess's", without, ">", 1),
            ("loss with only them, over the network's", kept, "<", 1),
        ],
    }[part]
    evidence.show(**measured)
    evidence.explain(describe_departures(transformer_runs[0].config, NANDAS_TRANSFORMER))
    if part == "sparsity":
        plotted_run = get_median_run(transformer_runs, measured["logits_r2"])
        figures.draw_spectra(evidence, plotted_run)
    assert evidence.all_of(
        *(Condition(n, invalidate_unlearned(transformer_runs, v), *of) for n, v, *of in conditions)
    )


def measure_phases(run):
    """The ends of the phases are read from accuracy and test loss, not from progress measures."""
    measured = find_run_phases(run)
    if measured.delay is None:
        return Missing("it did not grok")
    key, chance = key_frequencies(run), math.log(run.config.task.tokens)
    steps = [step for step in run.checkpoints if measured.memorised <= step <= measured.generalised]
    curves = progress_curves(run, key, steps)
    restricted, excluded = curves["restricted"], curves["excluded"]
    last = max((i for i, loss in enumerate(curves["test_loss"]) if loss > chance), default=0)
    control = progress_curves(run, draw_control_frequencies(run, key), [steps[last]])
    formed, cleaned = (
        sum(np.square(w, dtype=float).sum() for w in run.checkpoints[step].values())
        for step in (steps[last], steps[-1])
    )
    return {
        "memorised": steps[0],
        "formed": steps[last],
        "generalised": steps[-1],
        "excluded_when_memorised": excluded[0] / chance,
        "restricted_when_memorised": restricted[0] / chance,
        "excluded_rise": excluded[last] / min(excluded[: last + 1]),
        "restricted_fall": restricted[last] / restricted[0],
        "restricted_over_others": restricted[last] / control["restricted"][0],
        "test_loss_fall": curves["test_loss"][last] / curves["test_loss"][0],
        "weights_fall": cleaned / formed,
    }


@claim(
    "transformer-has-three-phases",
    source=NANDA.section("5.2"),
    measure="restricted loss, excluded loss and the weights' size, at the ends of each phase",
    published=lambda phase: PHASES[phase],
    why_not="With more of the table and more decay than the paper has, our phases are short and "
    "overlap more.",
)
@pytest.mark.parametrize("phase", PHASES)
def test_transformer_has_three_phases(transformer_runs, phase, evidence):
    """The transformer first memorises, then forms its circuit, and only then sheds what it
    memorised.

    The paper describes its curves in words, so the numbers are ours. On memorising, excluded loss
    is under half of a guess's and restricted loss is over half. The circuit forms while test loss
    is still worse than guessing, which is how we read “flat”: excluded loss rises by a quarter, and
    restricted loss halves, to under half of that of other frequencies. From then until the network
    generalises, the sum of its squared weights falls by a tenth.
    """
    conditions = {
        "memorisation": [
            ("excluded loss, over a guess's", "excluded_when_memorised", "<", 0.5),
            ("restricted loss, over a guess's", "restricted_when_memorised", ">", 0.5),
        ],
        "circuit formation": [
            ("excluded loss, over its lowest", "excluded_rise", ">=", 1.25),
            ("restricted loss, over that on memorising", "restricted_fall", "<=", 0.5),
            ("restricted loss, over other frequencies'", "restricted_over_others", "<=", 0.5),
        ],
        "clean-up": [("squared weights, over those before", "weights_fall", "<=", 0.9)],
    }[phase]
    phases = list(map(measure_phases, transformer_runs))
    measured = collect_columns(phases)
    show_columns(evidence, measured, "memorised", "formed", "generalised", "test_loss_fall")
    evidence.explain(describe_departures(transformer_runs[0].config, NANDAS_TRANSFORMER))
    if phase == "circuit formation":
        plotted_run = get_median_run(transformer_runs, measured["generalised"])
        ends = phases[transformer_runs.index(plotted_run)]
        figures.draw_progress(evidence, plotted_run, None if isinstance(ends, Missing) else ends)
    assert evidence.all_of(
        *(Condition(text, measured[name], *of) for text, name, *of in conditions)
    )
