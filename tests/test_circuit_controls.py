# ruff: noqa: E501 (the table reads best with one claim to a line)
"""The circuit claims pass on synthetic networks, and each condition alone can fail them."""

from dataclasses import replace

import numpy as np
import pytest

from numberform import Adder, Modular
from numberform.claims.bagaria import test_pizza as pizza
from numberform.claims.cited import test_norm as control
from numberform.claims.mechanisms import test_columns as rnn
from numberform.claims.mechanisms import test_neurons as mlp
from numberform.measures.circles import find_run_phases
from numberform.measures.circuits import draw_control_frequencies, key_frequencies, logit_fit
from numberform.measures.columns import fit_total_helix, sum_wave, total_patches
from numberform.measures.neurons import derive_formula
from numberform.measures.pizza import measure_angle_ablations, measure_short_sum_ratio
from numberform.models.carries import balanced
from tests.controls import check_each_condition, get_claim_id
from tests.synthetic import SEEDS, build_adders, build_run, build_untrained_runs, judge_claim
from tests.synthetic_circuits import (
    BASE,
    PHASES,
    build_clock_runs,
    build_fourier_runs,
    build_pizza_runs,
    build_staged_runs,
)
from tests.test_mlp_controls import LLC, SMALL, train_memorisers, train_runs

CASE = {"base": BASE, "op": "add", "combine": "concat", **LLC}
WEAK = {2: (1, 1), 5: (1, 1), 9: (1, 1), 7: (0.05, 10)}  # too faint an input to be a key frequency
EVEN = {2: (1, 1), 4: (1, 1), 10: (1, 1)}  # modulo 24, these cannot tell c from c + 12


def build_equal_norm_runs(memoriser="memorised", excess=1.0):
    """Two stages of real runs, brought to one norm by the bias of a unit that they do not use."""

    def pad_weights(run, stage, size):
        weights = {
            n: w.copy() for n, w in run.at(getattr(find_run_phases(run), stage)).weights.items()
        }
        unit = np.linalg.norm(weights["read.weight"], axis=0).argmin()
        weights["mix.bias"][unit] = -np.sqrt(
            size**2 - sum(np.square(w).sum() for w in weights.values())
        )
        curves = {"train_accuracy": [1, 1], "test_accuracy": [0, 1], "train_loss": [0, 0]}
        return build_run(run.config, run.seed, {1: weights, 9: weights}, **curves)

    stages = ("generalised", 100), (memoriser, 100 * excess)
    return [[pad_weights(run, *stage) for run in train_runs(SMALL)] for stage in stages]


# The claim's test, the synthetic positive, and a near miss for each condition, in their order.
CIRCUITS = [
    (rnn.test_sum_lies_on_a_helix, build_clock_runs, lambda: build_clock_runs(smooth=6)),
    (rnn.test_total_sets_digit_and_carry, build_clock_runs, lambda: build_clock_runs(bypass="digit"), lambda: build_clock_runs(bypass="carry")),
    (rnn.test_angle_is_the_digit, build_clock_runs, lambda: build_clock_runs(twist=2)),
    (rnn.test_height_is_the_carry, build_clock_runs, lambda: build_clock_runs(twist=3), lambda: build_clock_runs(bypass="carry")),
    (rnn.test_sum_wave_makes_the_digit, build_clock_runs, lambda: build_clock_runs(backup=0.7), lambda: build_clock_runs(gated=True)),
    (rnn.test_carry_turns_the_wave, build_clock_runs, lambda: build_clock_runs(turn=0.7), lambda: build_clock_runs(backup=0.7)),
    (mlp.test_neurons_are_periodic, build_fourier_runs, lambda: build_fourier_runs(noise=0.3)),
    (mlp.test_phases_add, lambda: build_fourier_runs(op="mul"), lambda: build_fourier_runs(skew=0.4)),
    (mlp.test_logits_are_cosines, build_fourier_runs, lambda: build_fourier_runs(junk=1.2), lambda: build_fourier_runs(WEAK)),
    (mlp.test_formula_from_weights, build_fourier_runs, lambda: build_fourier_runs(EVEN, modulus=24), lambda: build_fourier_runs(bias=-1.2)),
    (mlp.test_circuit_precedes_grokking, lambda: build_staged_runs((6, 0.5, 0), (2, 2, 0)), lambda: build_staged_runs((6, 2, 0), (2, 2.2, 0)), lambda: build_staged_runs((6, 0.5, 0), (6, 2, 0))),
    (pizza.test_sum_reads_the_angle, build_pizza_runs, lambda: build_pizza_runs(bias=-1.3)),
    (pizza.test_sum_is_a_pizza, lambda: [build_pizza_runs("mul"), build_fourier_runs(op="mul")], lambda: [build_fourier_runs(), build_fourier_runs()], lambda: [build_pizza_runs(), build_pizza_runs()]),
    (control.test_llc_tracks_the_circuit, build_equal_norm_runs, lambda: build_equal_norm_runs(memoriser="generalised")),
]  # fmt: skip


@pytest.mark.parametrize("row", CIRCUITS, ids=get_claim_id)
def test_each_condition_alone_fails_a_claim_that_otherwise_replicates(row):
    test, *runs = row
    check_each_condition(test, CASE, *runs)


@pytest.mark.parametrize(
    ("test", "runs"),
    [
        (mlp.test_neurons_are_periodic, train_memorisers),
        (mlp.test_logits_are_cosines, train_memorisers),
        (mlp.test_formula_from_weights, train_memorisers),
        (mlp.test_circuit_precedes_grokking, train_memorisers),
        (mlp.test_phases_add, lambda: build_untrained_runs(Modular(23))),
        (
            mlp.test_circuit_precedes_grokking,
            lambda: build_staged_runs((6, 0, 0), (2, 0, 0)),
        ),  # decay alone
        (
            mlp.test_circuit_precedes_grokking,
            lambda: build_staged_runs((6, 0, 0), (0, 0.2, 0.2)),
        ),  # no key
        (rnn.test_sum_wave_makes_the_digit, lambda: build_adders(BASE)),  # it adds at the *
        (rnn.test_total_sets_digit_and_carry, lambda: build_untrained_runs(Adder(BASE))),
    ],
)
def test_other_ways_to_fit_the_data_do_not_replicate(test, runs):
    found = judge_claim(test, runs(), **CASE)
    assert found.verdict == "not replicated", found.reason


def test_progress_without_a_checkpoint_in_the_delay_refutes_nothing():
    runs = build_staged_runs((6, 0.5, 0), (2, 2, 0))
    thinned = [replace(r, checkpoints={s: r.checkpoints[s] for s in (10, 100)}) for r in runs]
    found = judge_claim(mlp.test_circuit_precedes_grokking, thinned, **CASE)
    assert (found.verdict, found.invalid) == ("inconclusive", len(SEEDS))


def test_a_memoriser_of_another_norm_is_no_control():
    found = judge_claim(
        control.test_llc_tracks_the_circuit, build_equal_norm_runs(excess=1.06), **CASE
    )
    assert (found.verdict, found.invalid) == ("inconclusive", len(SEEDS))


@pytest.mark.parametrize("op", ["add", "mul"])
def test_the_weights_predict_the_coefficients_that_least_squares_finds(op):
    run = build_fourier_runs({2: (1, 1), 5: (2, 0.25), 9: (0.5, 4)}, op, junk=0)[0]
    key, read = key_frequencies(run), derive_formula(run)
    assert key == read["frequencies"] == [2, 5, 9]
    assert read["coefficients"] == pytest.approx(4 * PHASES**2 / (3 * np.pi**2) * np.r_[1, 0.5, 2])
    assert read["coefficients"] == pytest.approx(logit_fit(run, key)["coefficients"], rel=0.03)
    assert (read["accuracy"], read["r2"]) == pytest.approx((1, 1), abs=0.01)
    assert len(set(key + draw_control_frequencies(run, key))) == 6


def test_the_pizza_is_measured_as_it_was_built():
    run, choosy = build_pizza_runs()[0], build_pizza_runs(bias=-1.3)[0]
    # The vote is as long as the sum, whose mean is 0.51 past 120° and 1.91 within 60°.
    assert measure_short_sum_ratio(run) == pytest.approx(0.51 / 1.91, abs=0.04)
    assert measure_short_sum_ratio(build_fourier_runs()[0]) == pytest.approx(1, abs=0.02)
    assert measure_angle_ablations(run)["angles_alone"] == 1
    assert measure_angle_ablations(run)["lengths_alone"] < 0.15
    assert (choosy.logits().argmax(2) == choosy.config.task.answers).mean() > 0.99  # it does add


def test_the_formula_for_multiplication_speaks_of_logarithms():
    found = judge_claim(
        mlp.test_formula_from_weights, build_fourier_runs(op="mul"), op="mul", combine="concat"
    )
    assert "log a + log b − log c" in str(found.figures)
    assert "a + b" not in str(found.figures)


def test_the_clock_is_measured_as_it_was_built():
    run = build_clock_runs(turn=0.8)[0]
    assert sum_wave(run)["shift"] == pytest.approx({"after_n": 0, "after_m": 0.8}, abs=1e-9)
    found = fit_total_helix(build_clock_runs()[0])
    exact = "helix_r2", "share_of_circle_read_out", "total_explains", "column_explains"
    assert [found[measure] for measure in exact] == pytest.approx([1] * 4)
    assert found["two_rings_r2"] < 0.99
    assert total_patches(run)["total"]["digit_at_random"] < 0.5


@pytest.mark.parametrize(
    ("measure", "config", "message"),
    [
        (sum_wave, Adder(5, carry=balanced(5).carry), "standard carry"),
        (sum_wave, Adder(2), "from base 3"),
        (fit_total_helix, Modular(7), "expected addition"),
        (derive_formula, Modular(7, activation="tanh"), "ReLUs"),
        (measure_angle_ablations, Modular(7), "only a summed MLP"),
    ],
)
def test_a_network_that_a_measure_does_not_fit_is_refused(measure, config, message):
    with pytest.raises(ValueError, match=message):
        measure(build_untrained_runs(config, [0])[0])
