"""The period test: what it must find, and what must not pass for a helix or a circle."""

import numpy as np
import pytest
from scipy.stats import binom

from numberform import Evidence
from numberform.fits import (
    circle_points,
    classify_shape,
    find_periods,
    fit_circle,
    fit_helix,
    helix_basis,
    helix_points,
    survey,
    weigh_periods,
)
from numberform.fits.matrices import build_planes
from tests.curves import (
    NULLS,
    add_circles,
    draw_circle_spectrum,
    draw_number_embedding,
    draw_walk,
    draw_white_noise,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def judge_fit(fit, **options):
    evidence = Evidence()
    evidence.significant(fit, **options)
    return evidence.get_finding()


def find_frequencies(matrix, **options):
    return sorted(period.frequency for period in find_periods(matrix, **options))


def make_power_curve(exponent):
    def draw_curve(rng, rows, columns):
        shape = np.linspace(-1, 1, rows)[:, None] ** exponent * draw_white_noise(rng, 1, columns)
        return shape + 0.01 * draw_white_noise(rng, rows, columns)

    return draw_curve


@pytest.mark.parametrize("rows", [10, 100])
@pytest.mark.parametrize(
    ("curve", "verdict", "kind"),
    [
        (make_power_curve(1), "not replicated", "line"),
        (make_power_curve(2), "not replicated", "undecided"),
        (draw_walk, "inconclusive", "line"),  # a walk is nearly one turn of a helix
    ],
    ids=["line", "parabola", "walk"],
)
def test_a_smooth_curve_is_no_helix_and_no_circle(rng, curve, verdict, kind, rows):
    for matrix in (curve(rng, rows, 64) for _ in range(3)):
        helix, result = fit_helix(matrix, shuffles=499), survey(matrix)
        assert helix.p_value < 0.01  # shuffled rows alone would let it pass
        assert judge_fit(helix).verdict == verdict
        assert judge_fit(fit_circle(matrix, shuffles=199)).verdict != "replicated"
        assert (result.periodic, result.trend, result.shape.kind) == ([], True, kind)


@pytest.mark.parametrize("rows", [7, 10, 12, 20])
def test_a_ring_with_half_of_the_variance_is_found(rng, rows):
    shapes = [
        classify_shape(add_circles(rng, draw_white_noise(rng, rows, 64), [1], 0.5))
        for _ in range(10)
    ]
    assert sum((shape.kind, shape.period) == ("ring", rows) for shape in shapes) >= 9


def test_a_ring_replicates_and_is_drawn_under_its_reading(rng):
    matrix = add_circles(rng, draw_white_noise(rng, 10, 64), [1], 0.6)
    for fit in fit_helix(matrix), fit_circle(matrix):
        assert judge_fit(fit).verdict == "replicated"
        assert fit.get_figure_title().startswith(
            "The rows form a closed ring: period 10 stands out"
        )
        assert fit.panels()[1]["title"].startswith("Period 10")


@pytest.mark.parametrize(("slope", "kind"), [(0, "ring"), (2, "helix")])
def test_two_clean_turns_in_few_dimensions_are_found(rng, slope, kind):
    curve = np.column_stack([build_planes(20, 2)[:19], slope * np.linspace(-1, 1, 19)])
    shape = classify_shape(curve + 0.1 * draw_white_noise(rng, 19, 3))
    assert (shape.kind, shape.period) == (kind, 10)


def test_strong_neighbours_do_not_hide_each_other(rng):
    for _ in range(6):
        matrix, strong = draw_circle_spectrum(rng, 83, 128, 0.05)
        assert set(find_frequencies(matrix)) >= set(strong)


def test_two_strong_neighbours_are_found_with_no_other_circle(rng):
    circles = np.hstack([0.3 * build_planes(83, 1), build_planes(83, 2), build_planes(83, 3)])
    assert set(
        find_frequencies(circles @ draw_white_noise(rng, 6, 128) + draw_white_noise(rng, 83, 128))
    ) >= {2, 3}


def test_a_test_without_power_is_undecided(rng):
    narrow, wide = draw_white_noise(rng, 8, 2), draw_white_noise(rng, 100, 64)
    assert survey(narrow).reading.startswith("Undecided")
    assert judge_fit(weigh_periods(narrow, [4])[0]).verdict == "inconclusive"
    assert classify_shape(wide).kind == "none"
    assert judge_fit(fit_helix(wide)).verdict == "not replicated"


def test_the_reading_names_a_chosen_period_that_the_search_misses(rng):
    matrices = (add_circles(rng, draw_white_noise(rng, 100, 8), [10], 0.04) for _ in range(20))
    results = (survey(matrix, periods=[10]) for matrix in matrices)
    result = next(r for r in results if r.asked[0].p_value < 0.05 and not r.periodic)
    assert result.reading.startswith("Period 10 stands out as chosen beforehand")


@pytest.mark.parametrize("rows", [7, 10, 100])
def test_a_true_helix_replicates(rng, rows):
    matrix = helix_basis(rows) @ draw_white_noise(rng, 4, 32) + 0.1 * draw_white_noise(
        rng, rows, 32
    )
    assert judge_fit(fit_helix(matrix)).verdict == "replicated"
    assert find_frequencies(matrix) == [1]
    assert classify_shape(matrix).kind == "helix"


@pytest.mark.parametrize("frequency", [1, 2, 17, 33])
def test_a_true_circle_replicates(rng, frequency):
    matrix = add_circles(rng, draw_white_noise(rng, 67, 32), [frequency], 0.6)
    assert judge_fit(fit_circle(matrix)).verdict == "replicated"
    strongest = find_periods(matrix)[0]
    assert (strongest.frequency, strongest.share) == pytest.approx((frequency, 0.6), abs=0.05)


def test_true_periods_are_told_from_others_that_fit_as_well(rng):
    matrix = draw_number_embedding(rng)
    true, false = fit_helix(matrix, [2, 5, 10, 100]), fit_helix(matrix, [37, 53, 71, 150])
    assert false.r2 == pytest.approx(true.r2, abs=0.1)
    assert {period.period for period in find_periods(matrix)} == {2, 5, 10}
    assert [period.p_value < 0.01 for period in true.weigh()] == [True, True, True, False]
    assert all(period.p_value > 0.05 for period in false.weigh())
    assert judge_fit(fit_helix(matrix, [2, 5, 10])).verdict == "replicated"
    assert (judge_fit(false).verdict, judge_fit(true).verdict) == ("not replicated", "inconclusive")
    assert "Period 100 is undecided" in judge_fit(true).reason


def test_a_circle_of_negligible_size_does_not_count(rng):
    matrix = np.hstack([draw_white_noise(rng, 67, 5), 1e-6 * build_planes(67, 9)])
    fit = fit_circle(matrix)
    assert (fit.frequency, fit.score, fit.p_value) == pytest.approx((9, 1, 0.002))
    assert fit.share < 0.1
    assert judge_fit(fit).verdict == "not replicated"
    assert not find_periods(matrix)


def test_too_few_rows_for_the_period_test_is_vacuous():
    assert judge_fit(fit_helix(helix_basis(5)), level=0.05).verdict == "vacuous"


@pytest.mark.parametrize("family", NULLS)
def test_false_findings_are_rare(rng, family):
    sizes = [(rows, columns) for rows in (10, 30, 100) for columns in (1, 3, 32)] * 6
    sizes += [(1000, 3), (1000, 32)]
    count = sum(bool(find_periods(family(rng, *size))) for size in sizes)
    assert count <= binom.ppf(0.95, len(sizes), 0.05)


def test_a_period_need_not_divide_the_rows(rng):
    matrix = add_circles(rng, draw_walk(rng, 100, 32), [100 / 7], 0.1)
    assert [period.period for period in find_periods(matrix)] == [7]


@pytest.mark.parametrize("frequency", [49, 49.5])
def test_period_two_is_told_from_its_neighbour_in_an_odd_number_of_rows(rng, frequency):
    wave = np.cos(2 * np.pi * frequency * np.arange(99)[:, None] / 99 + rng.uniform(0, 7, 256))
    assert find_frequencies(wave / 4 + draw_white_noise(rng, 99, 256)) == [frequency]


def test_circles_side_by_side_are_all_found(rng):
    for _ in range(3):
        matrix = add_circles(rng, draw_white_noise(rng, 67, 64), range(5, 15), 0.95)
        assert find_frequencies(matrix) == pytest.approx(range(5, 15), abs=0.1)


def test_several_searches_are_allowed_for(rng):
    matrix = add_circles(rng, draw_white_noise(rng, 100, 8), [10], 0.1)
    (one,), (many,) = (weigh_periods(matrix, [10], searches=count) for count in (1, 12))
    assert many.p_value == pytest.approx(12 * one.p_value)


def test_scale_offset_and_rotation_change_nothing(rng):
    matrix = draw_number_embedding(rng)
    moved = 1e-6 * matrix @ np.linalg.qr(draw_white_noise(rng, 64, 64)).Q + 3
    assert find_frequencies(moved) == find_frequencies(matrix)


def test_units_of_every_frequency_are_seen_under_a_flat_spectrum(rng):
    turns = np.arange(240) % 30 + 1
    matrix = np.cos(2 * np.pi * np.outer(range(61), turns) / 61 + rng.uniform(0, 7, 240))
    found = survey(matrix)
    assert (found.periodic, found.units.frequencies) == ([], 29)
    assert "232 of 240 units are periodic" in found.reading
    assert not survey(draw_white_noise(rng, 61, 240)).units.stand_out


@pytest.mark.parametrize("rows", [10, 100])
def test_noise_is_pictured_as_noise(rng, rows):
    noises = [draw_white_noise(rng, rows, 768) for _ in range(9)]
    assert np.median([fit_helix(helix_points(m), shuffles=0).r2 for m in noises]) < 0.45
    assert np.median([fit_helix(circle_points(m, 1), shuffles=0).r2 for m in noises]) < 0.55


@pytest.mark.parametrize("rows", [10, 67])
@pytest.mark.parametrize("frequency", [1, 2, 3])
@pytest.mark.parametrize("beside", ["circles", "a line"])
def test_a_perfect_circle_is_drawn_round(rng, rows, frequency, beside):
    others = build_planes(rows, 4) if beside == "circles" else np.linspace(-2, 2, rows)[:, None]
    shape = np.hstack([2 * build_planes(rows, frequency), others])
    matrix = shape @ np.linalg.qr(draw_white_noise(rng, 64, shape.shape[1])).Q.T
    np.testing.assert_allclose(np.linalg.norm(circle_points(matrix, frequency), axis=1), 1)


def test_a_polynomial_is_not_drawn_as_a_circle():
    powers = np.vander(np.linspace(-1, 1, 100), 7)
    assert np.ptp(np.linalg.norm(circle_points(powers, 1), axis=1)) > 1


def test_a_picture_keeps_a_true_helix_and_its_distances(rng):
    helix = helix_basis(10)[:, :3]
    points = helix_points(helix @ np.linalg.qr(draw_white_noise(rng, 768, 3)).Q.T)
    steps, true = (np.linalg.norm(each - each[0], axis=1)[1:] for each in (points, helix))
    np.testing.assert_allclose(steps / steps[0], true / true[0])
