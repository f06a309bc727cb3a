"""Does the MLP generalise, how late, and what speeds it up?"""

import math

import pytest

from numberform import Invalid, Missing, claim
from numberform.claims.bagaria import figures
from numberform.claims.common import map_runs, measure_columns, show_columns
from numberform.claims.mlp import EXPERIMENT, MULTIPLICATION, SGD_MLP, SYMMETRY, THEORY
from numberform.fits.grokking import DELAY
from numberform.measures.circles import find_run_phases

HIGH_ACCURACY, LARGE_SPEED_UP, MAX_STEP_RATIO = 0.99, 1.5, 1.5
ACCURACY_MARGIN = 0.01

# The function that measures each claim also serves its study in robustness/.
SPEED_UP_METADATA = {
    "source": SYMMETRY,
    "measure": "how many times sooner summing reaches 99% on pairs whose mirror image is unseen",
    "published": "much faster",
}
SOONER_OPTIONS = {"curve": "unseen_accuracy", "names": ("summed", "concatenated")}


@pytest.mark.headline
@claim("sum-generalises-faster", **SPEED_UP_METADATA)
def test_sum_generalises_faster(concatenated_runs, summed_runs, evidence):
    """Summing the two embeddings generalises sooner than concatenating them.

    The post says that the summed network generalised much faster. This is the direction alone;
    `sum-generalises-much-faster` tests the size. We count only test pairs whose swapped twin was
    not trained on, since summing gets the others free.
    """
    figures.draw_speed_up(evidence, summed_runs, concatenated_runs, SOONER_OPTIONS)
    assert evidence.sooner(summed_runs, concatenated_runs, **SOONER_OPTIONS)


@claim("sum-generalises-much-faster", **SPEED_UP_METADATA)
def test_sum_generalises_much_faster(concatenated_runs, summed_runs, evidence):
    """Summing the two embeddings generalises much sooner than concatenating them.

    The post says “much faster”, and gives no number. We read that as at least 1.5 times as fast.
    """
    assert evidence.sooner(summed_runs, concatenated_runs, factor=LARGE_SPEED_UP, **SOONER_OPTIONS)


def measure_final_accuracy(runs, evidence):
    curves = [run.curves for run in runs]
    evidence.show(mirror_unseen_accuracy=[one["unseen_accuracy"][-1] for one in curves])
    return [one["test_accuracy"][-1] for one in curves]


@claim(
    "mlp-generalises", source=EXPERIMENT, measure="final test accuracy", published="high accuracy"
)
def test_mlp_generalises(mlp_runs, evidence):
    """Trained on 45% of the table, the MLP gets the rest right.

    The post reports high accuracy on the unseen 55% of the table. We ask for over 99% after 2,000
    steps.
    """
    assert evidence.above(HIGH_ACCURACY, measure_final_accuracy(mlp_runs, evidence))


def measure_delay(run):
    measured = find_run_phases(run)
    return vars(measured) | ({"delay": Missing(measured.outcome)} if measured.delay is None else {})


def measure_delays(runs, evidence):
    measured = measure_columns(measure_delay, runs)
    show_columns(evidence, measured, "memorised", "generalised")
    return measured["delay"]


@claim(
    "grokking-delay",
    source=EXPERIMENT,
    measure="the step of generalising over the step of memorising",
    published="long after",
)
def test_grokking_delay(mlp_runs, evidence):
    """The MLP generalises long after it has memorised its training set.

    The post says that the symmetry is learned long after training accuracy is perfect. We read
    “long after” as three times as many steps.
    """
    figures.draw_accuracy_curves(evidence, mlp_runs)
    assert evidence.at_least(DELAY, measure_delays(mlp_runs, evidence))


def get_early_training_accuracy(run):
    step = find_run_phases(run).generalised
    before = run.curves["step"] < (math.inf if step is None else step)
    return run.curves["train_accuracy"][before].max(initial=0)


@claim(
    "fits-training-set",
    source=EXPERIMENT,
    measure="best training accuracy before the network generalises",
    published="100%",
)
def test_fits_training_set(mlp_runs, evidence):
    """The MLP has every training pair right before it generalises.

    The post says that training accuracy has already reached 100% by then. We ask for exactly that.
    """
    assert evidence.at_least(1, map_runs(get_early_training_accuracy, mlp_runs))


def measure_log_steps(run, unlearned):
    """log₂ of the step of generalising, or an instance of `unlearned` if there is none."""
    phases = find_run_phases(run, "unseen_accuracy")
    if phases.delay is None:
        return unlearned(f"the network for {run.config.task.op} {phases.outcome}")
    return math.log2(max(phases.generalised, 1))


EQUIVALENCE_MEASURES = {
    "accuracy": "multiplication's final mirror-unseen accuracy minus addition's",
    "steps": "log₂ of multiplication's step of generalising over addition's",
}


@claim(
    "mul-as-well-as-add",
    source=MULTIPLICATION,
    measure=lambda measure: EQUIVALENCE_MEASURES[measure],
    published="as well as addition",
)
@pytest.mark.parametrize("measure", EQUIVALENCE_MEASURES)
def test_mul_as_well_as_add(addition_runs, multiplication_runs, combine, measure, evidence):
    """Multiplication is learned as well as addition, and about as soon.

    The post says that the network works as well for multiplication. We test the two for
    equivalence, seed by seed: accuracy to within 0.01, and steps to within a factor of 1.5.
    """
    if measure == "accuracy":
        margin = ACCURACY_MARGIN
        added = [run.curves["unseen_accuracy"][-1] for run in addition_runs]
        multiplied = [run.curves["unseen_accuracy"][-1] for run in multiplication_runs]
    else:
        margin = math.log2(MAX_STEP_RATIO)
        # Without a network that adds there is nothing to compare with, and nothing is refuted.
        added = [measure_log_steps(run, Invalid) for run in addition_runs]
        multiplied = [measure_log_steps(run, Missing) for run in multiplication_runs]
    assert evidence.is_equivalent(multiplied, added, margin=margin)


@claim(
    "noise-finds-the-circle",
    source=THEORY,
    measure=f"best test accuracy within {SGD_MLP.steps:,} steps",
    published="over time",
    why_not="Two choices of ours could be the cause: we add no weight decay, and we stop after "
    f"{SGD_MLP.steps:,} steps. Within those, minibatch noise leaves the network a memoriser. "
    "Prieto et al. (arXiv 2501.04697) trace such stalls to rounding in the softmax, and grok "
    "without decay once they avoid it.",
)
def test_noise_finds_the_circle(sgd_runs, evidence):
    """A stochastic optimiser such as SGD carries the MLP from memorising to generalising.

    The post says that optimisers like SGD are drawn into the circle's wide valley over time. It
    mentions no weight decay, so we use none: SGD at 0.1 with momentum 0.9, on batches of 128. It
    sets no budget, so a miss within ours does not refute it.
    """
    evidence.show(best_training_accuracy=[run.curves["train_accuracy"].max() for run in sgd_runs])
    assert evidence.above(HIGH_ACCURACY, [run.curves["test_accuracy"].max() for run in sgd_runs])
