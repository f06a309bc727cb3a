# ruff: noqa: E501 (the table reads best with one claim to a line)
"""The RNN's studies over protocols pass on synthetic runs, and each condition alone can fail them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.stats import rankdata

from numberform import Adder, Evidence
from numberform.claims.dawes.published import FIGURE
from numberform.claims.dawes.test_carries import CORRELATIONS
from numberform.claims.robustness import dawes
from numberform.claims.robustness import test_dawes as study
from numberform.measures.addition import compute_carry_profiles
from tests.controls import check_each_condition, get_claim_id
from tests.synthetic import (
    SEEDS,
    add_zigzag,
    build_helix_runs,
    build_runs_with_scores,
    build_untrained_runs,
    judge_claim,
    replace_weights,
)
from tests.synthetic_circuits import build_clock_runs


def set_accuracy(runs, accuracy=1.0):
    curves = {"test_accuracy": np.array([accuracy])}
    return [replace(r, curves=r.curves | curves) for r in runs]


def build_adding_runs(base_10):
    return [
        set_accuracy(build_untrained_runs(Adder(b)), base_10 if b == 10 else 1)
        for b in range(3, 11)
    ]


def build_ordered_runs(embedding, unembedding):
    """Bases 5 to 10. Each side is a helix in that many of them, and interleaved in the others."""

    def build_rows(base, count):
        order = None if base > 10 - count else np.r_[0:base:2, 1:base:2]
        return [run.embedding for run in build_helix_runs(base, order=order, noise=0.01)]

    networks = []
    for base in range(5, 11):
        runs = zip(
            build_helix_runs(base),
            build_rows(base, embedding),
            build_rows(base, unembedding),
            strict=True,
        )
        networks.append(
            set_accuracy(replace_weights(r, embed_weight=e.T, read_weight=u) for r, e, u in runs)
        )
    return networks


def build_runs_by_base(bases):
    runs = [
        build_helix_runs(b) if b in bases else add_zigzag(build_helix_runs(b)) for b in range(5, 11)
    ]
    return [set_accuracy(of_base) for of_base in runs]


def build_published_runs(shortfall, rmse, seeds=SEEDS):
    """Bases 5 to 10, whose helices have the published R² less `shortfall`."""
    networks = []
    for base in range(5, 11):
        runs = None
        for side in "embedding", "unembedding":
            runs = build_runs_with_scores(
                FIGURE[side, base].r2 - shortfall, rmse, seeds, base, side, runs
            )
        networks.append(set_accuracy(runs))
    return networks


@cache
def generate_accuracies():
    """Noisy accuracies [count, tables], and which of the three correlations each has."""
    tables = [table for base in dawes.SMALL_BASES for table in compute_carry_profiles(None, base)]
    expected = np.array(
        [[t[m] * np.sign(CORRELATIONS[m][2]) for t in tables] for m in CORRELATIONS]
    )
    ranks, rng = rankdata(expected, axis=1), np.random.default_rng(0)
    mixes = rng.uniform(-1, 2, (20_000, 3)) @ ranks + 4 * rng.standard_normal((20_000, len(tables)))
    found, expected = (r - r.mean(1, keepdims=True) for r in (rankdata(mixes, axis=1), ranks))
    lengths = np.outer(np.linalg.norm(found, axis=1), np.linalg.norm(expected, axis=1))
    margins = found @ expected.T / lengths - [abs(c[1]) for c in CORRELATIONS.values()]
    return mixes, margins


def build_learnability_runs(missed=None):
    """Runs whose accuracies have every correlation but the one that is `missed`."""
    accuracies, margins = generate_accuracies()
    signs = np.array([-1 if measure == missed else 1 for measure in CORRELATIONS])
    clearest = accuracies[(margins * signs).min(1).argmax()]
    return [set_accuracy(build_untrained_runs(Adder(3)), accuracy) for accuracy in clearest]


# The claim's test, the synthetic positive, and a near miss for each condition, in their order.
STUDIES = [
    (study.test_six_digit_accuracy_varied, lambda: build_adding_runs(0.99), lambda: build_adding_runs(0.989)),
    (study.test_helix_beats_random_varied, lambda: build_ordered_runs(5, 5), lambda: build_ordered_runs(4, 5), lambda: build_ordered_runs(5, 4)),
    (study.test_helix_near_pca_varied, lambda: build_runs_by_base([5, 6, 7]), lambda: build_runs_by_base([5, 6])),
    (study.test_helix_matches_figure_varied, *(lambda errors=errors: build_published_runs(*errors) for errors in [(0.02, 0.3), (0.04, 0.3), (0.02, 0.33)])),
    (study.test_helix_base10_figures_varied, *(lambda fit=fit: set_accuracy(build_runs_with_scores(*fit)) for fit in [(0.883, 0.214), (0.82, 0.214), (0.883, 0.33)])),
    (study.test_learnability_follows_symmetry_varied, build_learnability_runs, *(lambda m=m: build_learnability_runs(m) for m in CORRELATIONS)),
    (study.test_height_is_the_carry_varied, *(lambda flaws=flaws: set_accuracy(build_clock_runs(**flaws)) for flaws in [{}, {"twist": 3}, {"bypass": "carry"}])),
]  # fmt: skip


@pytest.mark.parametrize("row", STUDIES, ids=get_claim_id)
def test_each_condition_alone_fails_a_study_that_otherwise_holds(row):
    test, *runs = row
    check_each_condition(test, {}, *runs)


def test_a_draw_whose_network_does_not_add_is_left_out_of_the_claims_on_shape():
    networks = build_runs_by_base(range(5, 11))
    networks[-1][2:3] = set_accuracy(networks[-1][2:3], 0.98)
    for test in study.test_helix_beats_random_varied, study.test_helix_near_pca_varied:
        found = judge_claim(test, networks)
        assert (list(found.left_out), found.passing) == ([2], len(SEEDS) - 1)


def test_the_choice_that_gives_the_published_figures_is_named():
    seeds, vary, runs = range(40), study.BASE_10, []
    for seed in seeds:
        rmse = 0.214 if vary.draw(seed)["stop"] else 2
        runs += set_accuracy(build_runs_with_scores(0.883, rmse, [seed]))
    found = judge_claim(
        study.test_helix_base10_figures_varied, runs, evidence=Evidence(seeds, drawn=[vary])
    )
    assert found.depends_on == ["stop"]
    assert found.remarks[0].endswith("draws that give both figures all have stop = at 99%.")


def test_the_first_value_of_each_choice_is_the_default_protocol():
    first = {name: next(iter(values.values())).value for name, values in dawes.TRAINING.items()}
    assert [dawes.build_adder(base, **first) for base in (3, 10)] == [Adder(3), Adder(10)]


@pytest.mark.parametrize("base", range(3, 11))
def test_epochs_of_every_pair_are_never_less_training(base):
    first = {name: next(iter(values.values())).value for name, values in dawes.TRAINING.items()}
    config = dawes.build_adder(base, **first | {"epoch": "all"})
    assert config.task.pairs_per_epoch == base**6
    assert config.steps >= Adder(base).steps
    assert (config.epochs == 5000) == (base <= 4)


def test_the_choices_nearest_to_the_published_figure_are_named():
    seeds, vary = range(24), study.BASE_10
    stopped = [vary.draw(seed)["stop"] for seed in seeds]
    draws = [
        build_published_runs(0, 0.214, [seed]) if stop else build_published_runs(0.1, 2, [seed])
        for seed, stop in zip(seeds, stopped, strict=True)
    ]
    runs = [[run for [run] in of_base] for of_base in zip(*draws, strict=True)]
    evidence = Evidence(seeds, drawn=[vary])
    found = judge_claim(study.test_helix_matches_figure_varied, runs, evidence=evidence)
    assert found.passing == sum(stopped)
    assert [": stop = at 99% (" in remark for remark in found.remarks] == [True, True]
