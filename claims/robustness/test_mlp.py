"""The second post's empirical claims, over the choices that it leaves open.

A network that misses the post's high test accuracy cannot be the author's. It counts against the
claims on accuracy. The claims on shape and timing leave it out, and say how many they left out.
"""

from functools import partial

import pytest

from numberform import LeftOut, Missing, Option, planned
from numberform.claims import common
from numberform.claims.bagaria import test_circles as circles
from numberform.claims.bagaria import test_grokking as grokking
from numberform.claims.bagaria import test_pizza as pizza
from numberform.claims.bagaria import test_singular as singular
from numberform.claims.common import map_runs
from numberform.claims.robustness.bagaria import COMBINE, DRAWS, STEPS, STOP, build_vary
from numberform.fits.grokking import DELAY, LEARNED, find_first_step
from numberform.measures.circles import find_run_phases, find_strongest_frequency

BUDGET_CAVEAT = (
    f"Our budget could be a cause: {min(STEPS.values()):,} to {max(STEPS.values()):,} steps, by "
    "the rate. The post gives none, and a slower protocol may get there later. Without weight "
    "decay, rounding in the softmax can stop learning: Prieto et al. (arXiv 2501.04697) avoid it, "
    "and grok with no decay."
)
PROTOCOL_CAVEAT = "The post describes one run of its own, and these protocols are ours. "
EARLY_CIRCLE_CAVEAT = PROTOCOL_CAVEAT + (
    "Strong decay, small batches and a small initialisation can bring the circle on before the "
    "training set is fitted, so that there is little or no memorising phase."
)
LEVEL_CAVEAT = PROTOCOL_CAVEAT + (
    "So is the level of 99%: a network can rise early, and then be slow over its last few pairs."
)
TANH_CAVEAT = (
    PROTOCOL_CAVEAT + "The few tanh networks that generalise can do so without a clean circle."
)
SAMPLER = [
    Option(sampler, "One of the three that `llc-falls` uses. The post estimates no λ.", name)
    for name, sampler in singular.SAMPLERS.items()
]
mark_study = partial(common.mark_study, draws=DRAWS)


@pytest.fixture(scope="session")
@planned
def drawn_runs(trained, device, op):
    """Either MLP for `op`, under each seed's drawn protocol."""
    return trained(build_vary(op, combine=COMBINE), device=device)[0]


@pytest.fixture(scope="session")
@planned
def drawn_addition_runs(trained, device):
    """`drawn_runs` for addition."""
    return trained(build_vary("add", combine=COMBINE), device=device)[0]


@pytest.fixture(scope="session")
@planned
def drawn_sampler_runs(trained, device):
    """`drawn_runs` for addition, each with a drawn sampler."""
    return trained(build_vary("add", combine=COMBINE, sampler=SAMPLER), device=device)[0]


@pytest.fixture(scope="session")
@planned
def runs_by_operation(trained, device):
    """`drawn_runs` for addition, and for multiplication."""
    return trained(*(build_vary(op, combine=COMBINE) for op in ("add", "mul")), device=device)


@pytest.fixture(scope="session")
@planned
def runs_by_network(trained, device):
    """The concatenated and the summed MLP for addition, under each seed's drawn protocol."""
    return trained(build_vary("add", "concat"), build_vary("add", "sum"), device=device)


@pytest.fixture(scope="session")
@planned
def stoppable_runs(trained, device, op):
    """`drawn_runs`, each with a drawn stopping point."""
    return trained(build_vary(op, combine=COMBINE, stop=STOP), device=device)[0]


@pytest.fixture(scope="session")
@planned
def stoppable_addition_runs(trained, device):
    """`stoppable_runs` for addition."""
    return trained(build_vary("add", combine=COMBINE, stop=STOP), device=device)[0]


@pytest.fixture(scope="session")
@planned
def stoppable_multiplication_runs(trained, device):
    """`stoppable_runs` for multiplication."""
    return trained(build_vary("mul", combine=COMBINE, stop=STOP), device=device)[0]


@pytest.fixture(scope="session")
@planned
def stoppable_summed_runs(trained, device):
    """`stoppable_runs` for addition, with summed embeddings in every draw."""
    return trained(build_vary("add", "sum", stop=STOP), device=device)[0]


def find_learned_step(run, curve="test_accuracy"):
    return find_first_step(run.curves["step"], run.curves[curve], LEARNED)


def apply_stop_choice(run):
    """The run at its drawn stopping point."""
    step = find_learned_step(run)
    return run.at(step) if run.choices["stop"] == "learned" and step is not None else run


def select_accurate_runs(runs):
    """Each run at its drawn stopping point, if its test accuracy is high there."""
    for run in map(apply_stop_choice, runs):
        high = run.curves["test_accuracy"][-1] >= LEARNED
        yield run if high else LeftOut("its test accuracy was under 99%")


def truncate_at_learned_step(runs):
    """Each run up to its first high test accuracy, for a claim on what came before."""
    for run in runs:
        step = find_learned_step(run)
        yield LeftOut("it never reached 99% test accuracy") if step is None else run.at(step)


@mark_study(grokking.test_mlp_generalises, why_not=BUDGET_CAVEAT)
def test_mlp_generalises_varied(stoppable_runs, evidence):
    """Trained on 45% of the table, the MLP gets the rest right, whichever way it is trained.

    The post reports high accuracy for its own training, which it does not describe, and claims
    nothing of any other. We ask for over 99%, to find which protocols can have been the author's.
    """
    accuracies = grokking.measure_final_accuracy(map(apply_stop_choice, stoppable_runs), evidence)
    decayed = {"relu": [], "tanh": []}
    for run, accuracy in zip(stoppable_runs, accuracies, strict=True):
        if run.choices["decay"] != "none":
            decayed[run.choices["activation"]].append(accuracy)
    for name, own in zip(("ReLU", "tanh"), decayed.values(), strict=True):
        high, fair = (sum(a > level for a in own) for level in (grokking.HIGH_ACCURACY, 0.9))
        evidence.explain(
            f"With {name} and weight decay, {high} of {len(own)} pass, and {fair} exceed 90%."
        )
    assert evidence.above(grokking.HIGH_ACCURACY, accuracies)


@mark_study(grokking.test_fits_training_set)
def test_fits_training_set_varied(drawn_runs, evidence):
    """An MLP that generalises has every training pair right before it does.

    The post says that training accuracy has already reached 100% by then. We ask for exactly that,
    at one of the scored steps, which are 10% apart.
    """
    runs = truncate_at_learned_step(drawn_runs)
    assert evidence.at_least(1, map_runs(grokking.get_early_training_accuracy, runs))


@mark_study(grokking.test_grokking_delay, why_not=EARLY_CIRCLE_CAVEAT)
def test_grokking_delay_varied(drawn_runs, evidence):
    """An MLP that generalises does so long after it has memorised its training set.

    The post says “long after”, and gives no number. We read that as three times as many steps.
    """
    runs = truncate_at_learned_step(drawn_runs)
    assert evidence.at_least(DELAY, grokking.measure_delays(runs, evidence))


@mark_study(grokking.test_sum_generalises_faster, why_not=LEVEL_CAVEAT)
def test_sum_generalises_faster_varied(runs_by_network, evidence):
    """Summing the two embeddings generalises sooner than concatenating them, under one protocol.

    The post says this of addition. We count only test pairs whose swapped twin was not trained on.
    A protocol under which neither network reaches 99% is left out.
    """
    concatenated, summed = runs_by_network
    assert evidence.sooner(summed, concatenated, **grokking.SOONER_OPTIONS)


@mark_study(grokking.test_sum_generalises_much_faster, why_not=LEVEL_CAVEAT)
def test_sum_generalises_much_faster_varied(runs_by_network, evidence):
    """Summing generalises much sooner than concatenating, under one protocol.

    The post says “much faster” of addition, and gives no number. We read that as at least 1.5 times
    as fast. A protocol under which neither network reaches 99% is left out.
    """
    concatenated, summed = runs_by_network
    assert evidence.sooner(
        summed, concatenated, factor=grokking.LARGE_SPEED_UP, **grokking.SOONER_OPTIONS
    )


def compute_step_ratio(add, mul):
    adding, multiplying = (find_learned_step(run, "unseen_accuracy") for run in (add, mul))
    if adding is None:
        return LeftOut("addition never reached 99%")
    if multiplying is not None:
        return multiplying / adding
    if mul.step < grokking.MAX_STEP_RATIO * adding:
        return LeftOut("the budget ended too soon after addition reached 99%")
    return Missing("multiplication never reached 99%")


@mark_study(
    grokking.test_mul_as_well_as_add,
    measure="multiplication's step of 99% on mirror-unseen pairs, over addition's",
    why_not=LEVEL_CAVEAT,
)
def test_mul_as_well_as_add_varied(runs_by_operation, evidence):
    """A protocol that learns addition learns multiplication too, and about as soon.

    The post says that the network works as well for multiplication. We allow 1.5 times as many
    steps to reach 99%.
    """
    ratios = map(compute_step_ratio, *runs_by_operation, strict=True)
    assert evidence.at_most(grokking.MAX_STEP_RATIO, ratios)


def get_best_minibatch_accuracy(run):
    if run.config.task.full_batch:
        return LeftOut("a full batch has no noise")
    if find_run_phases(run).memorised is None:
        return LeftOut("it never memorised")
    return run.curves["test_accuracy"].max()


@mark_study(
    grokking.test_noise_finds_the_circle,
    measure="best test accuracy, on minibatches",
    why_not=BUDGET_CAVEAT,
)
def test_noise_finds_the_circle_varied(drawn_addition_runs, evidence):
    """A stochastic optimiser carries the MLP from memorising to generalising.

    The post says that optimisers like SGD are drawn into the circle's wide valley over time, and
    mentions no weight decay. We take every protocol that trains on minibatches and memorises, and
    ask for over 99% test accuracy.
    """
    best = map_runs(get_best_minibatch_accuracy, drawn_addition_runs)
    passes = {"no weight decay": [], "weight decay": []}  # for SGD, which the post names
    for run, accuracy in zip(drawn_addition_runs, best, strict=True):
        if run.choices["optimiser"] == "SGD" and not isinstance(accuracy, LeftOut):
            group = "no weight decay" if run.choices["decay"] == "none" else "weight decay"
            passes[group].append(accuracy > grokking.HIGH_ACCURACY)
    counts = (f"{sum(own)} of {len(own)} with {group}" for group, own in passes.items())
    evidence.explain(f"SGD itself generalises in {' and '.join(counts)}.")
    assert evidence.above(grokking.HIGH_ACCURACY, best)


@mark_study(circles.test_circle_after_grokking, why_not=EARLY_CIRCLE_CAVEAT)
def test_circle_after_grokking_varied(stoppable_runs, evidence):
    """An MLP that generalises has a circle in its embedding's leading components, and had none
    when it had merely memorised.

    The post shows circles in the principal components once the network generalises. We ask that
    some frequency's circle lies 90% within the top eight components at the stopping point, and at
    most 60% when training accuracy first reaches 99%.
    """
    assert evidence.all_of(*circles.build_circle_conditions(select_accurate_runs(stoppable_runs)))


@mark_study(
    circles.test_circle_timing,
    why_not=PROTOCOL_CAVEAT
    + "So are the two levels. Most misses are circles that form a little early.",
)
def test_circle_timing_varied(drawn_runs, evidence):
    """In an MLP that generalises, the circle forms while it does so: not before, and not after.

    The post says that the circles appear when the network starts to generalise and reach high
    accuracy. We ask that the circle score reaches 0.9 between 2% and 99% accuracy on unseen pairs.
    """
    never = LeftOut("it never reached 99% on mirror-unseen pairs")
    kept = (
        never if find_learned_step(run, "unseen_accuracy") is None else run for run in drawn_runs
    )
    assert evidence.all_of(*circles.build_timing_conditions(kept))


@mark_study(circles.test_circles_are_used, why_not=TANH_CAVEAT)
def test_circles_are_used_varied(stoppable_runs, evidence):
    """In an MLP that generalises, the frequencies that hold 90% of the embedding's power suffice,
    and are needed.

    The post says that the network generalises by exploiting this symmetry. We keep only those
    circles, and then remove only them.
    """
    runs = select_accurate_runs(stoppable_runs)
    assert evidence.all_of(*circles.build_use_conditions(runs, evidence))


@mark_study(circles.test_circle_is_continuous, why_not=circles.FREQUENCY_CAVEAT)
def test_circle_is_continuous_varied(stoppable_addition_runs, evidence):
    """On the strongest circle of an MLP that generalises, neighbouring numbers lie side by side.

    The post remarks on the continuity of the circle of frequency 1. Our question is stricter than
    the remark: we ask whether the strongest learned frequency is 1.
    """
    runs = select_accurate_runs(stoppable_addition_runs)
    assert evidence.at_most(1, map_runs(find_strongest_frequency, runs))


@mark_study(circles.test_log_circle, why_not=TANH_CAVEAT)
def test_log_circle_varied(stoppable_multiplication_runs, evidence):
    """An MLP that learns to multiply has its circle in the order of the discrete logarithm.

    The post says that the embedding can map multiplication to addition through the powers of 2. We
    ask for a circle score 0.5 higher in that order than in the natural one.
    """
    runs = select_accurate_runs(stoppable_multiplication_runs)
    margins = circles.measure_log_margins(runs, "embedding", evidence)
    assert evidence.at_least(circles.LOG_MARGIN, margins)


@mark_study(circles.test_read_out_relabels)
def test_read_out_relabels_varied(stoppable_multiplication_runs, evidence):
    """An MLP that learns to multiply has its read-out's circle in the logarithm's order too.

    The post says that the network learns to relabel its output back to the multiplicative group. We
    ask for a circle score 0.5 higher in discrete-log order than in the natural one.
    """
    runs = select_accurate_runs(stoppable_multiplication_runs)
    margins = circles.measure_log_margins(runs, "unembedding", evidence)
    assert evidence.at_least(circles.LOG_MARGIN, margins)


@mark_study(pizza.test_sum_reads_the_angle)
def test_sum_reads_the_angle_varied(stoppable_summed_runs, evidence):
    """A summed network that generalises needs only the angle of the two embeddings' sum.

    The post says that the sum's angle is all that the MLP needs to read. We keep the circles that
    hold 90% of the embedding, give the sum on each of them one fixed length, and ask for over 95%
    of the test pairs.
    """
    accuracies = pizza.measure_angle_accuracy(select_accurate_runs(stoppable_summed_runs), evidence)
    assert evidence.above(pizza.ANGLE_ACCURACY, accuracies)


@mark_study(singular.test_llc_falls)
def test_llc_falls_varied(drawn_sampler_runs, evidence):
    """An MLP's local learning coefficient is lower once it generalises than when it memorises.

    The post argues that the memorising solution has a large λ and the circle a smaller one, and
    measures neither. We estimate λ at both checkpoints, and ask only for the order. An estimate
    that is not valid counts on neither side.
    """

    def estimate_pair(run):
        return singular.estimate_llc_pair(run, run.choices["sampler"], "raw")

    pairs = map_runs(estimate_pair, truncate_at_learned_step(drawn_sampler_runs))
    assert evidence.below(1, singular.compute_ratios(pairs, evidence))
