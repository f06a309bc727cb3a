"""The first post's claims, over what it leaves open."""

from functools import partial

import numpy as np
import pytest

from numberform import Condition, LeftOut, planned
from numberform.claims import common
from numberform.claims.common import BASES, TESTABLE_BASES, map_runs, measure_columns
from numberform.claims.dawes import test_addition as addition
from numberform.claims.dawes import test_carries as carries
from numberform.claims.dawes import test_helix as helices
from numberform.claims.dawes import test_published_values as published
from numberform.claims.dawes.figures import draw_pca_ratios
from numberform.claims.dawes.published import BASE_10_RMSE
from numberform.claims.mechanisms import test_columns as columns
from numberform.claims.robustness import dawes, figures
from numberform.claims.robustness.dawes import ADDS, adds, build_base_vary
from numberform.measures.columns import total_patches
from numberform.measures.helices import SIDES, helix, measure_helix_error

mark_study = partial(common.mark_study, draws=40)
MIN_BASE_COUNT = 5  # of the eight bases
CANNOT_ADD = LeftOut("a network missed the post's accuracy, so it cannot be the author's")
BASE_10 = build_base_vary(10)


@pytest.fixture(scope="session")
@planned
def drawn_runs_by_base(trained, device):
    """For each base from 3 to 10, the RNN under each seed's drawn protocol."""
    return trained(*map(build_base_vary, BASES), device=device)


@pytest.fixture(scope="session")
@planned
def drawn_shape_runs(trained, device):
    """The same for bases 5 to 10, in which a helix can fail to fit."""
    return trained(*map(build_base_vary, TESTABLE_BASES), device=device)


@pytest.fixture(scope="session")
@planned
def drawn_base_10_runs(trained, device):
    """The base-10 RNN under each seed's drawn protocol."""
    return trained(BASE_10, device=device)[0]


@pytest.fixture(scope="session")
@planned
def drawn_runs_by_carry(trained, device):
    """For each carry table of bases 3 and 4, the paper's RNN under each seed's drawn protocol."""
    return trained(*dawes.build_carry_varies(), device=device)


def select_adding_draws(runs_by_base):
    """Each draw's networks, one of each base, if they all add."""
    draws = zip(*runs_by_base, strict=True)
    return (networks if all(map(adds, networks)) else CANNOT_ADD for networks in draws)


def select_adding_runs(runs):
    return (run if adds(run) else CANNOT_ADD for run in runs)


def index_by_seed(runs, values):
    """The values of the seeds that were not left out."""
    return {run.seed: v for run, v in zip(runs, values, strict=True) if v is not CANNOT_ADD}


@mark_study(
    addition.test_six_digit_accuracy,
    measure="whole 6-digit answers right, in the worst of the eight bases",
    why_not="A choice of ours can be the cause. Our default protocol is that of the author's code "
    "for his paper, and the draws also try what else the post's words allow. A draw fails if any "
    "one of its eight networks does.",
)
def test_six_digit_accuracy_varied(drawn_runs_by_base, evidence):
    """An RNN trained on 3-digit sums adds 6-digit numbers, in every base from 3 to 10.

    The post says that its eight networks all reach about 1.0, which we read as 99% of whole
    answers. They are scored on the 1,000 held-out sums that stop training, since fresh sums would
    fail some networks only because we stopped them at the threshold.
    """
    right = np.array([[r.curves["test_accuracy"][-1] for r in runs] for runs in drawn_runs_by_base])
    shares = np.mean(right >= ADDS, 1)
    evidence.show(share_of_networks_that_add=shares.mean())
    figures.draw_accuracy_by_base(evidence, shares)
    assert evidence.at_least(ADDS, right.min(0))


def get_fifth_best_shares(networks):
    """For each side, the share of orderings that the helix beats in its fifth best base."""
    return {
        side: sorted(helix(run, side)["beats"] for run in networks)[-MIN_BASE_COUNT]
        for side in SIDES
    }


@mark_study(
    helices.test_helix_beats_random,
    measure="share of orderings that a helix fits worse, in the fifth best of the eight bases",
    why_not="A choice of ours can be the cause. The author's code for his paper pads the numbers "
    "and gives * as zeros, and the draws also try what else the post's words allow.",
)
def test_helix_beats_random_varied(drawn_shape_runs, evidence):
    """In most bases, a helix fits the digits better in their own order than in random orders.

    The post says that “across most bases” the digits' own order “separates itself above the
    randomly-ordered helices”. We ask that it beats three quarters of them in five of the eight
    bases, for the embedding and for the unembedding. Bases 3 and 4 fit in any order, and never
    count among the five.
    """
    shares = measure_columns(get_fifth_best_shares, select_adding_draws(drawn_shape_runs))
    threshold = helices.BEATS_RANDOM
    assert evidence.all_of(
        *(Condition(f"orderings that the {s} beats", shares[s], ">", threshold) for s in SIDES)
    )


@mark_study(
    helices.test_helix_near_pca,
    why_not="The draws try what the post's words allow, and many depart from the author's code for "
    "his paper.",
)
def test_helix_near_pca_varied(drawn_shape_runs, evidence):
    """In many cases the helix explains nearly as much as the best three directions do.

    The post says that the helix “in many cases approaches (or nearly matches) the 3D PCA baseline”.
    We read “approaches” as 90% of PCA's R², and “many” as six of its sixteen fits. The four fits
    of bases 3 and 4 cannot fail, and never count among the six.
    """
    ratios = map_runs(helices.compute_pca_ratios, select_adding_draws(drawn_shape_runs))
    draw_pca_ratios(evidence, [one for one in ratios if one is not CANNOT_ADD], helices.NEAR_PCA)
    assert evidence.at_least(helices.NEAR_PCA, map_runs(helices.get_sixth_largest_ratio, ratios))


def measure_figure_error(networks):
    """The mean absolute error against the post's 24 values of R², and the base-10 RMSE."""
    errors = [
        abs(helix(run, side)[score] - published.get_published_r2(run.config.base, side, fit))
        for run in networks
        for side in SIDES
        for fit, score in published.FIT_SCORES.items()
    ]
    return np.mean(errors), helix(networks[-1], "embedding")["rmse"]


@mark_study(
    published.test_helix_matches_figure,
    measure="the mean error against the post's 24 values of R², and the factor from its RMSE",
    published=f"24 values of R², and an RMSE of {BASE_10_RMSE}",
    why_not="The post shows one protocol, so most others should miss its numbers. This study asks "
    "which come nearest, and a miss is no evidence against the post.",
)
def test_helix_matches_figure_varied(drawn_shape_runs, evidence):
    """A protocol gives the post's figure of R² against base, and its base-10 RMSE.

    The figure has the helix's and PCA's R² for both sides in bases 5 to 10. Each draw trains one
    network for each base, as the post does. We allow a mean error of 0.05 over those 24 values, and
    a factor of 1.5 on the RMSE: the margins of `helix-base10-figures`.
    """
    runs = drawn_shape_runs[0]
    errors = map_runs(measure_figure_error, select_adding_draws(drawn_shape_runs))
    distances = measure_columns(
        lambda e: {"r2": e[0], "rmse": published.get_rmse_factor(e[1])}, errors
    )
    targets = {
        "r2": "24 values of R², by the median of the mean error",
        "rmse": "RMSE, by the median factor",
    }
    for name, target in targets.items():
        evidence.explain(
            figures.describe_nearest_choices(target, index_by_seed(runs, distances[name]))
        )
    figures.draw_nearest_protocols(evidence, index_by_seed(runs, errors))
    r2_name = "mean error of the 24 values of R²"
    assert evidence.all_of(*published.build_distance_conditions(distances, r2_name))


@mark_study(
    published.test_helix_base10_figures,
    why_not="A choice of ours can be the cause. An RMSE grows with the weights, so it turns on how "
    "long training goes on. These are one network's figures, and we have not seen the code that "
    "fitted it.",
)
def test_helix_base10_figures_varied(drawn_base_10_runs, evidence):
    """A base-10 RNN's embedding has a helix with an R² of 0.883 and an RMSE of 0.214.

    The post gives these numbers for one network, as “a representative example”. We ask which drawn
    protocols give such a network, to within 0.05 on R² and a factor of 1.5 on the RMSE.
    """
    runs = select_adding_runs(drawn_base_10_runs)
    errors = map_runs(lambda run: measure_helix_error(run.embedding), runs)
    by_seed = index_by_seed(drawn_base_10_runs, errors)
    matching = [seed for seed, error in by_seed.items() if published.is_within_margins(error)]
    evidence.explain(figures.describe_common_choices(list(map(BASE_10.get_drawn_labels, matching))))
    figures.draw_published_search(evidence, by_seed, matching)
    distances = measure_columns(published.measure_distances, errors)
    assert evidence.all_of(*published.build_distance_conditions(distances))


@mark_study(
    carries.test_learnability_follows_symmetry,
    measure="Spearman correlation with best 6-digit accuracy, over the 19 tables of bases 3 and 4",
    published="",
    why_not="A choice of ours can be the cause. Most draws depart from the author's code, which "
    "trains both with a plateau schedule and with none. We also take 19 tables where he takes 144, "
    "so our correlations are noisier.",
)
def test_learnability_follows_symmetry_varied(drawn_runs_by_carry, run_store, evidence):
    """The simpler and more symmetric a carry function is, the better an RNN learns it.

    The post says that learnability is “closely correlated with the symmetry used”. Each draw trains
    on every table of bases 3 and 4, and needs all three of the paper's correlations: 0.7 in its
    direction, or 0.4 for frequency. The 125 tables of base 5 are not tried here, for their cost.
    """
    tables, best = carries.measure_learnability(drawn_runs_by_carry, run_store, dawes.SMALL_BASES)
    assert evidence.all_of(
        *(carries.build_correlation_condition(tables, m, best.T) for m in carries.CORRELATIONS)
    )


@mark_study(columns.test_height_is_the_carry)
def test_height_is_the_carry_varied(drawn_base_10_runs, evidence):
    """In base 10, moving the state up or down the total's helix by one turn flips the carry, and
    leaves the digit alone.

    This is our own finding, put to the same test as the post's. We ask for 90% of each.
    """
    runs = select_adding_runs(drawn_base_10_runs)
    moved = measure_columns(lambda run: total_patches(run)["height"], runs)
    assert evidence.all_of(
        Condition("digits that stay", moved["digit"], ">=", columns.PATCH_ACCURACY),
        Condition("carries that flip", moved["carry"], ">=", columns.PATCH_ACCURACY),
    )
