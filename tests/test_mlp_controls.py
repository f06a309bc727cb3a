# ruff: noqa: E501 (the tables read best with one claim to a line)
"""The MLP's claims can pass and can fail: synthetic runs go through each claim's own code."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import numberform
from numberform import Modular
from numberform.claims.bagaria import test_circles as circles
from numberform.claims.bagaria import test_exact as exact
from numberform.claims.bagaria import test_grokking as grokking
from numberform.claims.bagaria import test_singular as singular
from numberform.fits import coset_clusters
from numberform.measures.known_losses import estimate_multiplicity
from numberform.measures.token_orders import compute_group_order
from numberform.training.trainer import train
from tests import synthetic
from tests.controls import check_controls, get_claim_id
from tests.synthetic import (
    SEEDS,
    build_curve_runs,
    build_embedding_runs,
    build_solver_runs,
    judge_claim,
)

MUL = Modular(op="mul")
SMALL = Modular(29, embedding_width=32, train_fraction=0.75, steps=1200)


@cache
def train_runs(config):
    return train(config, SEEDS, device="cpu", workers=1)


def train_memorisers():
    return train_runs(replace(SMALL, weight_decay=0, train_fraction=0.45, steps=300))


def swap_checkpoints(runs):
    """The weights when memorised and when generalised, in each other's place."""
    found = []
    for run in runs:
        phases = singular.find_run_phases(run)
        a, b, kept = phases.memorised, phases.generalised, run.checkpoints
        found.append(replace(run, checkpoints=kept | {a: kept[b], b: kept[a]}))
    return found


def build_late_memorisers():
    return [
        replace(r, curves=r.curves | {"train_accuracy": r.curves["test_accuracy"] * 0.995})
        for r in build_curve_runs(400)
    ]


def build_arms(*steps):
    """Concatenated and summed MLPs that are scored every 5 steps, and generalise at these."""
    scored, runs = np.arange(0, 1000, 5), build_curve_runs(400)
    reached = [1.0 * (scored >= (step or np.inf)) for step in steps]
    every = [{"step": scored, "test_accuracy": one, "unseen_accuracy": one} for one in reached]
    return [[replace(run, curves=own) for run in runs] for own in every]


def build_clustered_runs():
    done = {f"{name}_accuracy": [1, 1] for name in ("train", "test", "unseen")}
    return build_embedding_runs({10: None, 20: 33}, MUL, **done)


def build_natural_order_runs():
    """Circles in natural order, where multiplication's are in log order."""
    return [replace(run, config=MUL) for run in build_embedding_runs({0: 5}, Modular(66))]


def copy_embedding_to_read_out(runs):
    return [synthetic.replace_weights(run, read_weight=run.embedding) for run in runs]


ADD = {"op": "add", "combine": "concat"}
LLC = {"sampler": "step 3e-5, γ 100"}

# The claim's test, its case, the synthetic positive, and each control. The first is a near miss.
SYNTHETIC = [
    (grokking.test_sum_generalises_faster, ADD, lambda: build_arms(400, 380), lambda: build_arms(380, 400), lambda: build_arms(400, None)),
    (grokking.test_sum_generalises_much_faster, ADD, lambda: build_arms(640, 400), lambda: build_arms(560, 400)),
    (grokking.test_mlp_generalises, ADD, lambda: train_runs(SMALL), lambda: build_curve_runs(400, end=0.98), train_memorisers),
    (grokking.test_grokking_delay, ADD, lambda: build_curve_runs(400), lambda: build_curve_runs(400, memorised=150), lambda: build_curve_runs(400, end=0.1), train_memorisers),
    (grokking.test_fits_training_set, ADD, lambda: build_curve_runs(400), build_late_memorisers),
    (grokking.test_mul_as_well_as_add, ADD | {"measure": "steps"}, lambda: [build_curve_runs(400), build_curve_runs(580)], lambda: [build_curve_runs(400), build_curve_runs(620)], lambda: [build_curve_runs(620), build_curve_runs(400)]),
    (grokking.test_mul_as_well_as_add, ADD | {"measure": "accuracy"}, lambda: [build_curve_runs(400), build_curve_runs(400, end=0.995)], lambda: [build_curve_runs(400), build_curve_runs(400, end=0.985)], lambda: [build_curve_runs(400, end=0.985), build_curve_runs(400)]),
    (grokking.test_noise_finds_the_circle, {}, lambda: train_runs(SMALL), train_memorisers),
    (circles.test_circle_after_grokking, ADD, lambda: build_curve_runs(400), build_clustered_runs, lambda: build_curve_runs(400, frames=0), train_memorisers),
    (circles.test_circle_timing, ADD, lambda: build_curve_runs(400), lambda: build_curve_runs(400, frames=0), lambda: build_curve_runs(400, frames=5000)),
    (circles.test_circles_are_used, ADD, lambda: build_solver_runs(3), lambda: synthetic.add_decoy_circle(build_solver_runs(3)), train_memorisers),
    (circles.test_one_circle_suffices, ADD, lambda: build_solver_runs(3, "mul"), lambda: synthetic.add_decoy_circle(build_solver_runs(3, "mul")), train_memorisers),
    (circles.test_circle_is_continuous, ADD, lambda: build_embedding_runs({0: 1}), lambda: build_embedding_runs({0: 2})),
    (circles.test_log_circle, ADD, lambda: build_embedding_runs({0: 5}, MUL), build_natural_order_runs),
    (circles.test_read_out_relabels, ADD, lambda: copy_embedding_to_read_out(build_embedding_runs({0: 5}, MUL)), lambda: copy_embedding_to_read_out(build_natural_order_runs())),
    *((test, LLC, lambda: train_runs(SMALL), lambda: swap_checkpoints(train_runs(SMALL))) for test in (singular.test_llc_falls, singular.test_llc_falls_at_equal_loss)),
]  # fmt: skip


@pytest.mark.parametrize("row", SYNTHETIC, ids=get_claim_id)
def test_a_claim_holds_on_its_synthetic_positive_and_on_none_of_its_controls(row):
    check_controls(*row)


@pytest.mark.parametrize(
    ("test", "case", "runs"),
    [
        (singular.test_llc_falls, LLC, train_memorisers),
        (
            grokking.test_mul_as_well_as_add,
            ADD | {"measure": "steps"},
            lambda: [build_curve_runs(750, end=0.1), build_curve_runs(330)],
        ),
    ],
)
def test_an_invalid_measurement_refutes_nothing(test, case, runs):
    found = judge_claim(test, runs(), **case)
    assert (found.verdict, found.invalid) == ("inconclusive", len(SEEDS))


def test_summing_is_sooner_than_a_network_that_never_gets_there():
    found = judge_claim(grokking.test_sum_generalises_faster, build_arms(None, 400), **ADD)
    assert (found.verdict, found.bound) == ("replicated", "at least")
    assert "at least 2.5 times as fast" in str(found.figures)


def test_the_figures_mark_the_circle_and_the_two_medians():
    found = judge_claim(
        circles.test_circle_after_grokking, build_curve_runs(400), op="add", combine="concat"
    )
    [[view]] = found.figures.values()
    assert list(view["panels"][0]["marks"].values()) == [200]
    found = judge_claim(grokking.test_sum_generalises_faster, build_arms(800, 400), **ADD)
    [view] = found.figures["Summed against concatenated"]
    assert view["panels"][0]["marks"] == {"summed: 400": 400, "concatenated: 800": 800}
    assert view["panels"][0]["title"] == "Summing is 2 times as fast"


# A vacuous claim has no control, only a reason: plain circles make the clusters.
VACUOUS = [(circles.test_subgroup_clusters, 6, 6), (circles.test_subgroup_clusters, 5, 0)]


@pytest.mark.parametrize(("test", "frequency", "clustered"), VACUOUS)
def test_clusters_are_counted_and_not_judged(test, frequency, clustered):
    runs = build_embedding_runs({0: None, 1: frequency}, MUL)
    found = judge_claim(test, runs, **ADD)
    assert found.kind == "vacuous"
    assert "22 of the 32 possible circles" in found.reason
    assert f"in {clustered} of 6 networks" in found.reason
    shuffled = coset_clusters(runs[0].embeddings, compute_group_order(MUL), shuffles=199)
    assert (shuffled.p_value < 0.01) == bool(clustered)


# Claims with no runs: the claim's test, its case, and the part to break for its control.
BROKEN = [
    (exact.test_characters_multiply, {}, exact, "compute_character", lambda k, p: np.exp(2j * np.pi * k / (p + 1))),
    (exact.test_discrete_log, {}, exact, "find_generator", lambda p: 4),
    (exact.test_subgroup_orders, {}, exact, "list_proper_divisors", lambda n: list(range(2, n, 2))),
    (exact.test_sum_is_symmetric, {}, exact, "Modular", lambda p, **k: Modular(p, **k | {"combine": "concat"})),
    (exact.test_weights_are_redundant, {}, exact, "Modular", lambda p, **k: Modular(p, activation="tanh", **k)),
    (singular.test_free_energy_multiplicity, {}, singular, "estimate_multiplicity", lambda loss: estimate_multiplicity(lambda a, b: loss(a, b * b))),
    (exact.test_vector_sum_half_angle, {}, exact, "compute_character", lambda k, p: np.exp(4j * np.pi * k / p)),
    (singular.test_volume_scaling, {"loss": "w1² w2⁴"}, singular, "KNOWN", {"w1² w2⁴": 1 / 3}),
]  # fmt: skip


@pytest.mark.parametrize("row", BROKEN, ids=get_claim_id)
def test_runless_claim_holds_until_it_is_broken(row, monkeypatch, own_store):
    test, case, module, part, broken = row
    case = case | {"run_store": numberform.Store()}
    assert judge_claim(test, **case).verdict == "replicated"
    monkeypatch.setattr(module, part, broken)
    assert judge_claim(test, **case).verdict == "not replicated"
