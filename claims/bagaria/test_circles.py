"""The circles in the MLP's embedding: whether they form, when, and what they do."""

import math

import numpy as np
import pytest

from numberform import Condition, Missing, claim
from numberform.claims.bagaria import figures
from numberform.claims.common import get_median_run, map_runs, measure_columns, show_columns
from numberform.claims.mlp import EXPERIMENT, MULTIPLICATION
from numberform.fits import circle_scores
from numberform.fits.grokking import LEARNED, find_first_step, find_rise_step
from numberform.measures.circles import (
    CIRCLE,
    find_circle_frequencies,
    find_first_circle_step,
    find_run_phases,
    find_strongest_frequency,
    measure_circle_ablations,
)
from numberform.measures.token_orders import compute_group_order

# The function that measures each claim also serves its study in robustness/.


def measure_circle_scores(run):
    order, memorised = compute_group_order(run.config), find_run_phases(run).memorised
    late = circle_scores(run.embedding, order).max()
    if memorised is None:
        return {"early": Missing("never memorised"), "late": late}
    return {"early": circle_scores(run.at(memorised).embedding, order).max(), "late": late}


def build_circle_conditions(runs):
    measured = measure_columns(measure_circle_scores, runs)
    return [
        Condition("circle score at the end", measured["late"], ">=", CIRCLE),
        Condition("circle score when memorised", measured["early"], "<=", 0.6),
    ]


@pytest.mark.headline
@claim(
    "circle-after-grokking",
    source=EXPERIMENT,
    measure="the circle score at the end, and when memorised",
    published="shown in plots",
)
def test_circle_after_grokking(mlp_runs, op, evidence):
    """The embedding's leading components hold a circle at the end, and not when it has merely
    memorised.

    The post shows circles in the principal components once the network generalises. We ask that
    some frequency's circle lies 90% within the top eight components at the end, and at most 60%
    when it has only memorised.
    """
    has_circle, had_no_circle = build_circle_conditions(mlp_runs)
    plotted_run = get_median_run(mlp_runs, has_circle.values)
    figures.draw_circle_film(evidence, plotted_run, op)
    assert evidence.all_of(has_circle, had_no_circle)


def measure_circle_timing(run):
    steps, unseen = run.curves["step"], run.curves["unseen_accuracy"]
    start, end = find_rise_step(steps, unseen, 0.02), find_first_step(steps, unseen, LEARNED)
    if end is None:
        return Missing("never generalised")
    formed = find_first_circle_step(run)
    if formed is None:
        return Missing("no circle formed")
    return {"start": formed / max(start, 1), "end": formed / max(end, 1)}


def build_timing_conditions(runs):
    measured = measure_columns(measure_circle_timing, runs)
    after_start, before_end = measured["start"], measured["end"]
    return [
        Condition("circle's step over that of 2% mirror-unseen accuracy", after_start, ">=", 1),
        Condition("circle's step over that of 99% mirror-unseen accuracy", before_end, "<=", 1),
    ]


@claim(
    "circle-timing",
    source=EXPERIMENT,
    measure="the circle's step over the steps at which generalising starts and ends",
    published="when it starts to generalise",
    why_not="With concatenation, the circle sometimes forms just before accuracy lifts off.",
)
def test_circle_timing(mlp_runs, evidence):
    """The circle forms while the network is generalising: not before, and not after.

    The post says that the circles appear when the network starts to generalise and reach high
    accuracy. We ask that the circle score reaches 0.9 between 2% and 99% accuracy on unseen pairs.
    """
    assert evidence.all_of(*build_timing_conditions(mlp_runs))


def build_use_conditions(runs, evidence):
    measured = measure_columns(measure_circle_ablations, runs)
    show_columns(evidence, measured, "frequencies", "random_planes_kept", "random_planes_removed")
    return [
        Condition("accuracy with only those", measured["kept"], ">", 0.95),
        Condition("accuracy without them", measured["removed"], "<", 0.15),
    ]


@claim(
    "circles-are-used",
    source=EXPERIMENT,
    measure="test accuracy with the leading frequencies kept, and removed",
    published="it exploits this symmetry",
)
def test_circles_are_used(mlp_runs, evidence):
    """The frequencies that hold 90% of the embedding's power suffice, and are needed.

    The post says that the network generalises by exploiting this symmetry. We keep only those
    circles, and then remove only them.
    """
    assert evidence.all_of(*build_use_conditions(mlp_runs, evidence))


@claim(
    "one-circle-suffices",
    source=EXPERIMENT,
    ours=True,
    measure="test accuracy with the strongest circle alone",
    why_not="The network spreads its work over several circles, and needs them.",
)
def test_one_circle_suffices(mlp_runs, evidence):
    """One of the MLP's circles is enough for it to get the answers.

    The post writes of circles, and never says that one suffices. We keep the strongest alone, and
    ask for over 95% of the test pairs. `circles-are-used` tests what the post says.
    """
    assert evidence.above(0.95, [measure_circle_ablations(run)["one_circle"] for run in mlp_runs])


FREQUENCY_CAVEAT = (
    "The learned circles have other frequencies, which differ from seed to seed: nothing in the "
    "task tells the network which numbers are neighbours. Any frequency serves as well, since "
    "adding one still turns the circle by a fixed angle, so the post's account stands."
)


@claim(
    "circle-is-continuous",
    source=EXPERIMENT,
    ours=True,
    measure="the strongest frequency",
    why_not=FREQUENCY_CAVEAT,
)
def test_circle_is_continuous(addition_runs, evidence):
    """On the strongest circle that the MLP learns, neighbouring numbers lie side by side.

    The post describes a circle on which adding one is a turn by 2π/p, which is true mathematics.
    It remarks on that circle's continuity. Our question is stricter than the remark: we ask whether
    the strongest learned frequency is 1.
    """
    assert evidence.at_most(1, map_runs(find_strongest_frequency, addition_runs))


LOG_MARGIN = 0.5


def measure_log_margins(runs, side, evidence):
    def compute_scores(run):
        rows = getattr(run, side)
        logs = circle_scores(rows, compute_group_order(run.config)).max()
        natural = circle_scores(rows).max()
        return {"log_order": logs, "natural_order": natural, "margin": logs - natural}

    measured = measure_columns(compute_scores, runs)
    show_columns(evidence, measured, "log_order", "natural_order")
    return measured["margin"]


@claim(
    "log-circle",
    source=MULTIPLICATION,
    measure="circle score in discrete-log order minus that in natural order",
    published="shown in plots",
)
def test_log_circle(multiplication_runs, evidence):
    """For multiplication, the circle is in the order of the discrete logarithm.

    The post says that the embedding can map multiplication to addition through the powers of 2. We
    ask for a circle score 0.5 higher in that order than in the natural one.
    """
    margins = measure_log_margins(multiplication_runs, "embedding", evidence)
    assert evidence.at_least(LOG_MARGIN, margins)


@claim(
    "read-out-relabels",
    source=MULTIPLICATION,
    measure="the read-out's circle score in discrete-log order minus that in natural order",
)
def test_read_out_relabels(multiplication_runs, evidence):
    """For multiplication, the read-out undoes the logarithm: its circle is in that order too.

    The post says that the network learns to relabel its output back to the multiplicative group. We
    ask for a circle score 0.5 higher in discrete-log order than in the natural one.
    """
    margins = measure_log_margins(multiplication_runs, "unembedding", evidence)
    assert evidence.at_least(LOG_MARGIN, margins)


@claim(
    "subgroup-clusters",
    source=MULTIPLICATION,
    measure="the circles whose frequency shares a factor with the group's order",
    published="at certain points in training",
)
def test_subgroup_clusters(multiplication_runs, evidence):
    """For multiplication, the residues at some point cluster by the cosets of a subgroup.

    The post sees clusters at some points in training, and puts them down to subgroups. That is
    right: a circle whose frequency shares a factor with 66 stacks each coset on one point. But most
    frequencies do, so clusters add nothing to the evidence for circles, and we give no verdict.
    """
    order = multiplication_runs[0].config.task.tokens
    possible = range(1, (order + 1) // 2)
    stacking = {frequency for frequency in possible if math.gcd(frequency, order) > 1}
    circles = list(map(find_circle_frequencies, multiplication_runs))
    clustered = [len(stacking.intersection(own)) for own in circles]
    evidence.show(circles=list(map(len, circles)), circles_with_clusters=clustered)
    evidence.explain(
        f"They are there in {np.count_nonzero(clustered)} of {len(multiplication_runs)} networks."
    )
    assert evidence.vacuous(
        f"{len(stacking)} of the {len(possible)} possible circles make such clusters, so nearly "
        "any network with a few circles shows them"
    )
