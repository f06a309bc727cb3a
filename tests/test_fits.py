"""Each fit, on synthetic data with a known answer."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from numberform import fits
from numberform.fits.helix import has_same_fit
from numberform.fits.llc import (
    DivergedChainError,
    Landscape,
    Sampler,
    estimate_llc,
    estimate_together,
)
from numberform.fits.matrices import build_planes

seeds = st.integers(0, 999)


def draw_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def compute_plain_r2(matrix, design):
    residual = matrix - design @ np.linalg.lstsq(design, matrix)[0]
    return 1 - np.square(residual).sum() / np.square(matrix - matrix.mean(0)).sum()


@given(st.integers(5, 30), seeds)
def test_a_planted_helix_is_found_in_any_order(rows, seed):
    order, design = np.random.default_rng(seed).permutation(rows), fits.helix_basis(rows)
    matrix = np.empty((rows, 12))
    matrix[order] = design @ draw_noise(4, 12, seed=seed)
    fit = fits.fit_helix(matrix, order=order, shuffles=50)
    assert (fit.r2, fit.pca_r2, fit.rmse) == pytest.approx((1, 1, 0), abs=1e-9)
    np.testing.assert_allclose(fit.coordinates[order], design, atol=1e-8)


@pytest.mark.parametrize("basis", ["centred", "uncentred"])
def test_the_null_is_every_ordering_with_ties_counting_half(basis):
    matrix, design = draw_noise(5, 20) + 3, fits.helix_basis(5, basis=basis)
    null = np.array([compute_plain_r2(matrix[list(p)], design) for p in permutations(range(5))])
    fit, tied = fits.fit_helix(matrix, basis=basis), np.isclose(null, null[0])
    assert tied[-1] == (basis == "centred")  # a constant lets the helix run backwards
    assert (fit.r2, fit.null_mean) == pytest.approx((null[0], null.mean()))
    assert fit.beats == pytest.approx(np.mean((null < null[0]) & ~tied) + tied.mean() / 2)
    assert fit.p_value == pytest.approx(np.mean((null > null[0]) | tied))


def test_period_two_has_no_sine_column():
    fit = fits.fit_helix(draw_noise(100, 30), [2, 5, 10, 100])
    assert fit.rank == 9
    assert fit.null_mean == pytest.approx(8 / 99, abs=0.002)
    assert fit.p_value > 0.01


def test_too_few_rows_is_vacuous_and_never_a_perfect_fit():
    fit = fits.fit_helix(draw_noise(4, 9))
    assert fit.vacuous
    assert np.isnan(fit.r2)
    assert fits.fit_circle(draw_noise(9, 20)).vacuous
    assert has_same_fit(5, [4, 3, 2, 1, 0])
    assert not has_same_fit(5, [3, 4, 0, 1, 2])


def test_a_tensor_that_needs_grad_is_taken_as_it_is():
    weight = torch.nn.Embedding(10, 6).weight
    assert fits.fit_helix(weight).r2 == fits.fit_helix(weight.detach().numpy()).r2


@pytest.mark.parametrize(
    ("matrix", "message"),
    [(np.ones((9, 3)), "constant"), (np.ones(9), "shape"), (np.diag([1, np.nan]), "NaN at row 1")],
)
def test_an_unusable_matrix_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        fits.fit_helix(matrix)


@given(st.integers(1, 33), seeds)
def test_a_circle_is_found_at_any_frequency_under_any_order(frequency, seed):
    order = np.random.default_rng(seed).permutation(67)
    matrix = build_planes(67, frequency, order) @ draw_noise(2, 40, seed=seed) + 0.01 * draw_noise(
        67, 40
    )
    assert fits.leading_frequencies(fits.spectrum(matrix, order)) == [frequency]
    found = fits.fit_circle(matrix, order, shuffles=19)
    assert (found.frequency, found.score, found.p_value) == pytest.approx(
        (frequency, 1, 0.05), abs=1e-3
    )


def test_the_top_frequency_is_not_skipped():
    assert fits.circle_scores(build_planes(67, 33) @ draw_noise(2, 9))[33] == pytest.approx(1)
    both = np.hstack([build_planes(66, 33)[:, :1], build_planes(66, 5)])  # equal variance in each
    assert fits.spectrum(both)[[5, 33]] == pytest.approx([0.5, 0.5])
    assert fits.circle_scores(both)[[5, 33]] == pytest.approx([1, 0])


@pytest.mark.parametrize("size", [2, 3, 6, 11, 22, 33])
def test_planted_cosets_are_found(size):
    order, clustered = fits.log_order(67), np.empty((66, 30))
    clustered[order] = np.tile(draw_noise(66 // size, 30), (size, 1)) + 0.05 * draw_noise(
        66, 30, seed=1
    )
    found = fits.coset_clusters([draw_noise(66, 30, seed=2), clustered], order, shuffles=199)
    assert (found.p_value, found.frame, found.subgroup_order) == (0.005, 1, size)


def test_the_coset_search_is_fair_to_noise():
    frames = [[draw_noise(22, 12, seed=3 * s + i) for i in range(3)] for s in range(40)]
    values = [fits.coset_clusters(f, shuffles=39).p_value for f in frames]
    assert 0.35 < np.mean(values) < 0.65


@pytest.mark.parametrize(
    ("train", "test", "outcome"),
    [
        ([0, 1, 1, 1, 1], [0, 0, 0, 1, 1], "grokked"),
        ([0, 1, 1, 1, 1], [0, 0, 0, 0.4, 0.9], "never generalised"),
        ([0, 1, 1, 1, 1], [0, 1, 1, 1, 1], "no delay"),
        ([0, 1, 1, 1, 1], [0, 0, 0, 1, 0.8], "collapsed"),
        ([0, 1, 1, 1, 1], [0, 0, 1, 0.1, 1], "collapsed"),
        ([0, 0, 0, 0, 0.5], [0, 0, 0, 0, 0], "never memorised"),
    ],
)
def test_only_clean_grokking_is_called_grokking(train, test, outcome):
    assert fits.phases([0, 10, 100, 1000, 2000], train, test).outcome == outcome


@given(st.integers(6, 120), seeds)
def test_the_interval_is_scipys(count, seed):
    values = draw_noise(count, seed=seed)
    assert fits.median_interval(values) == tuple(stats.quantile_test(values).confidence_interval())


def make_quadratic(sampler, seed=0, centre=0.0, **more):
    def compute_gradient(w, rng=None):
        return w @ w, 2 * w

    return estimate_llc(
        lambda w: w @ w, compute_gradient, np.full(4, centre), sampler, seed, **more
    )


@pytest.mark.parametrize("nbeta", [100, 10_000])
def test_a_quadratic_in_four_dimensions_has_coefficient_two(nbeta):
    sampler = Sampler(0.05 / nbeta, nbeta, localization=1, draws=5000, num_chains=3)
    assert make_quadratic(sampler).value == pytest.approx(2, rel=0.1)


SHORT = Sampler(1e-3, 100, 1, draws=50, burn_in=50, num_chains=3)


def test_chains_have_their_own_streams_and_a_seed_repeats():
    traces = np.vstack([make_quadratic(SHORT, seed).traces for seed in (0, 1)])
    assert len(np.unique(traces, axis=0)) == 6
    np.testing.assert_array_equal(make_quadratic(SHORT, 1).traces, traces[3:])


def test_losses_that_are_sampled_together_get_the_estimates_that_they_get_alone():
    def compute_gradient(w, rng):
        shifted = w + 0.01 * rng.integers(3, size=len(w))
        return shifted @ shifted, 2 * shifted

    losses = [Landscape(lambda w: w @ w, compute_gradient, np.full(5, at)) for at in (0.0, 0.1)]
    for each, together in zip(losses, estimate_together(losses, SHORT, 3), strict=True):
        alone = estimate_llc(*each[:3], SHORT, 3)
        assert together.value == alone.value
        np.testing.assert_array_equal(together.traces, alone.traces)


def test_a_huge_step_is_an_error_that_names_the_chain():
    with pytest.raises(DivergedChainError, match="chain 0"):
        make_quadratic(replace(SHORT, step=0.025))


def test_a_flawed_estimate_is_flagged_and_not_clipped():
    off_minimum = make_quadratic(SHORT, centre=1.0)
    assert off_minimum.value < 0
    assert "negative" in off_minimum.flaw
    assert "not local" in make_quadratic(SHORT, chance=1e-4).flaw
