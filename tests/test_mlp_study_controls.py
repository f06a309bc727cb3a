# ruff: noqa: E501 (the table reads best with one claim to a line)
"""The studies of the MLP can pass and can fail, and leave out what cannot be the author's."""

from dataclasses import replace

import numpy as np
import pytest

from numberform import Modular
from numberform.claims.robustness import bagaria
from numberform.claims.robustness import test_mlp as study
from numberform.fits import Sampler
from numberform.fits.matrices import build_planes
from tests.controls import check_each_condition, get_claim_id
from tests.synthetic import (
    SEEDS,
    build_curve_runs,
    build_embedding_runs,
    build_run,
    build_solver_runs,
    judge_claim,
    replace_weights,
)
from tests.synthetic_circuits import build_pizza_runs
from tests.synthetic_tables import override_curves
from tests.test_mlp_controls import (
    MUL,
    SMALL,
    build_arms,
    build_late_memorisers,
    build_natural_order_runs,
    copy_embedding_to_read_out,
    swap_checkpoints,
    train_runs,
)

BRIEF = Sampler(3e-5, 265, 100, draws=100, burn_in=100, num_chains=1)
CHOICES = {
    "stop": "end",
    "decay": "none",
    "optimiser": "SGD",
    "activation": "relu",
    "sampler": BRIEF,
}


def set_choices(runs, **choices):
    """One list of runs, or one for each arm, with the choices that a study reads."""
    if isinstance(runs[0], list):
        return [set_choices(arm, **choices) for arm in runs]
    return [replace(run, choices=CHOICES | choices) for run in runs]


def set_high_accuracy(runs):
    return override_curves(runs, test_accuracy=1.0)


def build_minibatch_runs(runs):
    return [replace(run, config=Modular(batch=128)) for run in runs]


def add_spare_circle(runs):
    """Solvers with a second set of units, which solves the table from a faint second circle."""
    found = []
    for run, spare in zip(runs, build_solver_runs(5), strict=True):
        ours, theirs, rows = run.weights, spare.weights, run.embedding
        rows[:, 2:4] = 0.1 * build_planes(len(rows), 5)
        rows[:, 4:] = 0
        weights = {
            "embed.weight": rows,
            "mix.weight": np.vstack([ours["mix.weight"], 10 * np.roll(theirs["mix.weight"], 2, 1)]),
            "mix.bias": np.tile(ours["mix.bias"], 2),
            "read.weight": np.tile(ours["read.weight"], 2),
            "read.bias": ours["read.bias"],
        }
        found.append(
            build_run(replace(run.config, width=2 * run.config.width), run.seed, {0: weights})
        )
    return found


def add_shared_circle(runs):
    """Solvers that need a faint second circle beside their strong one, and so need both."""
    found = []
    for run, other in zip(runs, build_solver_runs(5), strict=True):
        rows = run.embedding
        rows[:, 2:4] = 0.1 * build_planes(len(rows), 5)
        mix = run.weights["mix.weight"] + 10 * np.roll(other.weights["mix.weight"], 2, 1)
        bias = 2 * run.weights["mix.bias"]
        found.append(replace_weights(run, embed_weight=rows, mix_weight=mix, mix_bias=bias))
    return found


def build_late_circle_runs():
    return build_curve_runs(400, frames=5000)


# The study's test, the synthetic positive, and a near miss for each condition, in their order.
STUDIES = [
    (study.test_mlp_generalises_varied, lambda: build_curve_runs(400), lambda: build_curve_runs(400, end=0.98)),
    (study.test_fits_training_set_varied, lambda: build_curve_runs(400), build_late_memorisers),
    (study.test_grokking_delay_varied, lambda: build_curve_runs(400), lambda: build_curve_runs(400, memorised=150)),
    (study.test_sum_generalises_faster_varied, lambda: build_arms(400, 380), lambda: build_arms(380, 400)),
    (study.test_sum_generalises_much_faster_varied, lambda: build_arms(640, 400), lambda: build_arms(560, 400)),
    (study.test_mul_as_well_as_add_varied, lambda: [build_curve_runs(400), build_curve_runs(420)], lambda: [build_curve_runs(400), build_curve_runs(640)]),
    (study.test_noise_finds_the_circle_varied, lambda: build_minibatch_runs(build_curve_runs(400)), lambda: build_minibatch_runs(override_curves(build_curve_runs(400), test_accuracy=0.98))),
    (study.test_circle_after_grokking_varied, lambda: build_curve_runs(400), lambda: build_curve_runs(400, frames=6000), lambda: build_curve_runs(400, frames=0)),
    (study.test_circle_timing_varied, lambda: build_curve_runs(400), lambda: build_curve_runs(400, frames=0), build_late_circle_runs),
    (study.test_circles_are_used_varied, lambda: set_high_accuracy(build_solver_runs(3)), lambda: set_high_accuracy(add_shared_circle(build_solver_runs(3))), lambda: set_high_accuracy(add_spare_circle(build_solver_runs(3)))),
    (study.test_circle_is_continuous_varied, lambda: set_high_accuracy(build_embedding_runs({0: 1})), lambda: set_high_accuracy(build_embedding_runs({0: 2}))),
    (study.test_log_circle_varied, lambda: set_high_accuracy(build_embedding_runs({0: 5}, MUL)), lambda: set_high_accuracy(build_natural_order_runs())),
    (study.test_read_out_relabels_varied, lambda: set_high_accuracy(copy_embedding_to_read_out(build_embedding_runs({0: 5}, MUL))), lambda: set_high_accuracy(copy_embedding_to_read_out(build_natural_order_runs()))),
    (study.test_sum_reads_the_angle_varied, build_pizza_runs, lambda: build_pizza_runs(bias=-1.3)),
    (study.test_llc_falls_varied, lambda: train_runs(SMALL), lambda: swap_checkpoints(train_runs(SMALL))),
]  # fmt: skip
ON_ACCURACY = study.test_mlp_generalises_varied, study.test_noise_finds_the_circle_varied


@pytest.mark.parametrize("row", STUDIES, ids=get_claim_id)
def test_each_condition_alone_fails_a_study_that_otherwise_holds(row):
    test, *makers = row
    check_each_condition(
        test, {"op": "add"}, *(lambda make=make: set_choices(make()) for make in makers)
    )


@pytest.mark.parametrize("row", STUDIES, ids=get_claim_id)
def test_a_network_that_never_generalises_counts_against_accuracy_and_is_else_left_out(row):
    test, positive, *_ = row
    runs = set_choices(positive())
    for arm in runs if isinstance(runs[0], list) else [runs]:
        arm += override_curves([replace(arm[0], seed=6)], test_accuracy=0.5, unseen_accuracy=0.1)
    found = judge_claim(test, runs, op="add")
    assert found.passing == len(SEEDS)
    assert list(found.left_out) == ([] if test in ON_ACCURACY else [6])


def test_the_stopping_point_is_a_choice_of_reading():
    test = study.test_circle_after_grokking_varied
    assert (
        judge_claim(test, set_choices(build_late_circle_runs()), op="add").verdict == "replicated"
    )
    assert (
        judge_claim(test, set_choices(build_late_circle_runs(), stop="learned"), op="add").passing
        == 0
    )


def test_every_study_shares_the_same_three_runs_of_a_draw():
    needs = [
        bagaria.build_vary("add", combine=bagaria.COMBINE, stop=bagaria.STOP),
        *(bagaria.build_vary(op, combine=bagaria.COMBINE) for op in ("add", "mul")),
        *(bagaria.build_vary("add", combine) for combine in ("concat", "sum")),
    ]
    for seed in range(20):
        assert len({vary.config(seed) for vary in needs}) == 3


def test_the_default_protocol_is_one_of_the_draws_but_for_its_length():
    config = bagaria.build_protocol("add", "concat", "AdamW", "high", "usual", 0, "relu", 1.0)
    assert replace(config, steps=2000) == Modular()
