"""Units, representations and logits, on synthetic solutions and against their definitions."""

from itertools import permutations

import numpy as np
import pytest
from scipy.special import log_softmax

from numberform import Table
from numberform.fits import (
    distance_irrelevance,
    irreducibles,
    log_order,
    representation_shares,
    spectrum,
)
from numberform.fits.logits import LogitSpectrum, score_table
from numberform.fits.representations import compute_quotients
from numberform.fits.table_rules import find_group
from numberform.fits.units import fit_activations, fit_phases, fit_units
from numberform.measures.circuits import logit_fit
from tests.hand_built import load_lookup_run


def build_cyclic_table(n):
    return np.add.outer(range(n), range(n)) % n


def build_table(elements, multiply):
    place = {element: i for i, element in enumerate(elements)}
    return np.array([[place[multiply(a, b)] for b in elements] for a in elements])


def build_symmetric_table(n):
    return build_table(list(permutations(range(n))), lambda a, b: tuple(b[i] for i in a))


def build_quaternion_table():
    """a⁴ = 1, x² = a², xa = a⁻¹x. Its 2-dimensional representation is neither real nor complex."""
    elements = [(k, x) for k in range(4) for x in range(2)]
    return build_table(
        elements, lambda g, h: ((g[0] + (-1) ** g[1] * h[0] + 2 * g[1] * h[1]) % 4, g[1] ^ h[1])
    )


def build_frobenius21_table():
    """It has a complex pair of 3-dimensional representations."""
    elements = [(k, x) for k in range(7) for x in range(3)]
    return build_table(elements, lambda g, h: ((g[0] + 2 ** g[1] * h[0]) % 7, (g[1] + h[1]) % 3))


def relabel_table(table, seed=0):
    names = np.random.default_rng(seed).permutation(len(table))
    return names[table][np.ix_(np.argsort(names), np.argsort(names))]


def build_waves(tokens, frequency, phase, amplitude=1.0):
    return amplitude * np.cos(2 * np.pi * np.outer(range(tokens), frequency) / tokens + phase)


def test_units_give_back_their_frequency_and_phase():
    frequency, phase, amplitude = [1, 5, 11, 12], np.array([0.3, -2, 1, 0]), [1, 2, 3, 4]
    order = np.random.default_rng(0).permutation(24)
    table = (build_waves(24, frequency, phase, amplitude) + 7)[np.argsort(order)]
    found = fit_units(table, -2 * table, order=order)
    assert found.frequency.tolist() == frequency
    assert found.share == pytest.approx(1)
    assert found.power == pytest.approx(5 * table.var(0))
    assert fit_phases(table, table, table, order).read_out == pytest.approx(phase, abs=1e-9)


def test_a_unit_has_one_frequency_for_all_its_tables():
    assert fit_units(build_waves(23, [3], 0, 2), build_waves(23, [4], 0)).share == pytest.approx(
        [0.8]
    )


def test_periodic_units_hide_in_a_flat_spectrum_and_noise_has_none():
    table = build_waves(67, range(1, 34), 0.5)
    assert spectrum(table).max() == pytest.approx(1 / 33)
    assert fit_units(table).median_share == pytest.approx(1)
    assert fit_units(np.random.default_rng(0).standard_normal((67, 128))).median_share < 0.15


def test_dead_units_are_left_out_of_the_median():
    dead = np.random.default_rng(0).standard_normal((23, 5)) * [0, 0, 1e-5, 1e-5, 1e-5]
    found = fit_units(np.hstack([build_waves(23, [2, 3], 0), dead]))
    assert (found.alive.sum(), found.median_share) == (2, pytest.approx(1))


@pytest.mark.parametrize(("sign", "offset", "expected"), [(1, 0, 1), (1, np.pi, -1), (-1, 0, 0)])
def test_phases_add_only_when_they_do(sign, offset, expected):
    rng = np.random.default_rng(0)
    k, (a, b) = rng.integers(1, 12, 2000), rng.uniform(-np.pi, np.pi, (2, 2000))
    found = fit_phases(
        build_waves(23, k, a), build_waves(23, k, b), build_waves(23, k, a + sign * b + offset)
    )
    assert found.agreement == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("tokens", "frequency"), [(47, 5), (48, 24)])
def test_relu_coefficients_are_those_of_the_layers_own_logits(tokens, frequency):
    phases = [0, np.pi] if 2 * frequency == tokens else [0.3, 1, 2.5]
    a, b = np.reshape(np.meshgrid(phases, phases), (2, -1))
    left, right, votes = (build_waves(tokens, [frequency], phase, 2) for phase in (a, b, a + b))
    logits = np.maximum(left[:, None] + right, 0) @ votes.T
    fitted = LogitSpectrum(logits, find_group(build_cyclic_table(tokens))).coefficients[
        frequency - 1
    ]
    expected = fitted * (np.arange(tokens // 2 + 1) == frequency)
    assert fit_phases(left, right, votes).relu_coefficients == pytest.approx(expected, rel=0.01)


def test_activations_count_products_of_one_frequency_only():
    a, b, other = (
        build_waves(12, [5], 1)[:, 0],
        build_waves(12, [5], 2)[:, 0],
        build_waves(12, [2], 0)[:, 0],
    )
    sign = build_waves(12, [6], 0)[:, 0]
    units = [
        np.outer(a + 1, b - 2),
        np.outer(a, other),
        np.outer(sign, sign),
        np.ones((12, 12)) / 3,
    ]
    found = fit_activations(np.stack(units, 2))
    assert found.frequency[[0, 2]].tolist() == [5, 6]
    assert found.share == pytest.approx([1, 0, 1, 0], abs=1e-9)


@pytest.mark.parametrize(
    ("table", "dimensions", "ranks"),
    [
        (build_cyclic_table(1), [], []),
        (build_cyclic_table(6), [1, 1, 1], [1, 2, 2]),
        (build_cyclic_table(509), [1] * 254, [2] * 254),
        (build_symmetric_table(4), [1, 2, 3, 3], [1, 4, 9, 9]),
        (build_symmetric_table(5), [1, 4, 4, 5, 5, 6], [1, 16, 16, 25, 25, 36]),
        (build_quaternion_table(), [1, 1, 1, 2], [1, 1, 1, 4]),
        (build_frobenius21_table(), [1, 3], [2, 18]),
    ],
)
def test_irreducibles_are_those_of_the_textbook(table, dimensions, ranks):
    table = relabel_table(table)
    found = irreducibles(table)
    assert [r.dimension for r in found] == dimensions
    assert sorted(r.basis.shape[1] for r in found) == ranks
    for r in found:
        assert r.character[compute_quotients(table)[0, 0]] == pytest.approx(r.dimension)
        for moved in r.basis[table[-1]], r.basis[table[:, -1]]:  # both actions keep the span
            assert np.allclose(r.basis @ (r.basis.T @ moved), moved, atol=1e-7)


def test_the_standard_representation_is_found_in_permutation_matrices():
    elements, found = np.array(list(permutations(range(5)))), irreducibles(build_symmetric_table(5))
    shares = representation_shares(np.eye(5)[elements].reshape(120, 25), found)
    assert shares.max() == pytest.approx(1)
    fixed_points = (elements == range(5)).sum(1)
    assert found[shares.argmax()].character == pytest.approx(fixed_points - 1, abs=1e-9)


def test_cosines_are_the_irreducibles_of_multiplication_in_log_order():
    table = np.outer(range(1, 13), range(1, 13)) % 13 - 1
    waves, rows = find_group(table).representations, np.random.default_rng(0).random((12, 5))
    characters = [{tuple(r.character.round(6)) for r in rs} for rs in (waves, irreducibles(table))]
    assert characters[0] == characters[1]
    assert representation_shares(rows, waves) == pytest.approx(spectrum(rows, log_order(13))[1:])


def test_a_latin_square_with_an_identity_need_not_be_a_group():
    loop = [[0, 1, 2, 3, 4], [1, 0, 3, 4, 2], [2, 4, 0, 1, 3], [3, 2, 4, 0, 1], [4, 3, 1, 2, 0]]
    for table in loop, np.subtract.outer(range(5), range(5)) % 5, np.zeros((3, 3), int):
        with pytest.raises(ValueError, match="not a group"):
            irreducibles(table)


def test_logits_fit_is_least_squares_on_the_characters():
    table, rng = relabel_table(build_symmetric_table(4)), np.random.default_rng(0)
    chosen, inverse = irreducibles(table)[1:3], (table == compute_quotients(table)[0, 0]).argmax(1)
    design = np.stack([r.character[table[table][..., inverse]] for r in chosen], -1)
    logits = design @ [2, 3] + 3 * rng.standard_normal((24,) * 3) + rng.random((24, 24, 1)) * 50
    centred = (logits - logits.mean(2, keepdims=True)).ravel()
    coefficients, (error,), *_ = np.linalg.lstsq(design.reshape(-1, 2), centred)
    found = LogitSpectrum(logits, find_group(table))
    assert found.coefficients[1:3] == pytest.approx(coefficients)
    assert found.shares[1:3].sum() == pytest.approx(1 - error / (centred @ centred))
    assert LogitSpectrum(rng.standard_normal((24,) * 3), found.rule).shares.sum() < 0.01


def fit_cyclic_logits(logits, frequencies):
    run = load_lookup_run(Table(build_cyclic_table(len(logits))), logits)
    return logit_fit(run, frequencies)


def test_the_formula_gives_the_answers_and_its_residual_does_not():
    gaps = build_cyclic_table(23)[..., None] - np.arange(23)
    logits = 3 * np.cos(2 * np.pi * 4 * gaps / 23) + np.random.default_rng(0).normal(
        size=gaps.shape
    )
    found = fit_cyclic_logits(logits, [4])
    assert (*found["coefficients"], found["r2"]) == pytest.approx((3, 4.5 / 5.5), rel=0.02)
    assert found["formula_accuracy"] == 1 > 0.1 > found["residual_accuracy"]


def test_progress_is_the_papers_edit_of_the_two_dimensional_transform():
    rng, table = np.random.default_rng(0), build_cyclic_table(12)
    logits, split = rng.standard_normal((12, 12, 12)) * 20, rng.random((12, 12)) < 0.4
    key = np.zeros((12, 12, 1))
    key[[2, -2, 6], [2, -2, 6]] = 1
    terms = np.fft.ifft2(np.fft.fft2(logits, axes=(0, 1)) * key, axes=(0, 1)).real
    restricted, excluded = (
        -np.take_along_axis(log_softmax(z, 2), table[..., None], 2)[..., 0]
        for z in (terms + logits.mean((0, 1)), logits - terms)
    )
    found = LogitSpectrum(logits, find_group(table)).measure_progress([1, 5], split)
    assert (found["restricted"], found["excluded"]) == pytest.approx(
        (restricted.mean(), excluded[split].mean())
    )


def test_a_tie_is_not_a_right_answer_and_tiny_losses_keep_their_digits():
    table = build_cyclic_table(3)
    margins, losses = score_table(np.zeros((3, 3, 3)), table)
    assert ((margins > 0).mean(), losses.mean()) == (0, pytest.approx(np.log(3)))
    losses = score_table(100 * np.eye(3)[table], table)[1]
    assert losses == pytest.approx(2 * np.exp(-100), abs=0, rel=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_activations(np.ones((3, 4, 2))), "tokens, tokens, units"),
        (lambda: irreducibles(np.ones((2, 3), int)), "square"),
        (lambda: representation_shares(np.eye(4), irreducibles(build_cyclic_table(5))), "4 rows"),
        (lambda: distance_irrelevance(np.ones((5, 5, 6)), build_cyclic_table(5)), "shape"),
        (lambda: distance_irrelevance(np.full((5, 5, 5), np.nan), build_cyclic_table(5)), "finite"),
        (lambda: fit_cyclic_logits(np.ones((5, 5, 5)), []), "nothing to fit"),
        (lambda: fit_cyclic_logits(np.ones((7, 7, 7)), [4]), "1 to 3"),
        (lambda: fit_cyclic_logits(np.ones((5, 5, 5)), [1, 1]), "twice"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
