"""Matrices with nothing periodic in them, and circles to plant among them."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import lfilter

from numberform.fits.matrices import build_planes


def draw_white_noise(rng, rows, columns):
    return rng.standard_normal((rows, columns))


def mix_into_columns(rng, curves, columns):
    """A few curves, spread over the columns, with no noise, a little or as much again."""
    matrix = curves @ rng.standard_normal((curves.shape[1], columns))
    spread = np.sqrt(matrix.var(0).mean())
    return matrix + rng.choice([0, 0.1, 1]) * spread * draw_white_noise(rng, *matrix.shape)


def draw_walk(rng, rows, columns):
    return draw_white_noise(rng, rows, columns).cumsum(0)


def draw_polynomial(rng, rows, columns):
    basis = rng.choice([np.polynomial.polynomial.polyvander, np.polynomial.legendre.legvander])
    return mix_into_columns(
        rng, basis(np.linspace(-1, 1, rows), rng.integers(1, 7))[:, 1:], columns
    )


def draw_autocorrelated_noise(rng, rows, columns):
    memory = rng.choice([-0.5, 0.3, 0.6, 0.9, 0.97])
    return lfilter([1], [1, -memory], draw_white_noise(rng, rows + 100, columns), axis=0)[100:]


def draw_blurred_noise(rng, rows, columns):
    noise, width = draw_white_noise(rng, 3 * rows, columns), rows * rng.choice([0.03, 0.1, 0.3])
    if rng.random() < 0.5:
        return gaussian_filter1d(noise, width, axis=0)[rows:-rows]
    return uniform_filter1d(noise, max(2, round(width)), axis=0)[rows:-rows]


def draw_low_rank(rng, rows, columns):
    return mix_into_columns(
        rng, rng.choice([draw_white_noise, draw_walk])(rng, rows, rng.integers(1, 6)), columns
    )


def draw_unequal_columns(rng, rows, columns):
    sizes = np.arange(1, columns + 1) ** -rng.choice([0.25, 0.5, 1])
    return rng.choice([draw_white_noise, draw_walk])(rng, rows, columns) * sizes


def draw_steps(rng, rows, columns):
    edges = rng.integers(1, rows, rng.integers(1, 5))
    return mix_into_columns(rng, 1.0 * (np.arange(rows)[:, None] >= edges), columns)


def draw_outliers(rng, rows, columns):
    matrix, count = (
        rng.choice([draw_white_noise, draw_walk])(rng, rows, columns),
        rng.integers(1, 4),
    )
    size = rng.choice([3, 30]) * matrix.std()
    matrix[rng.choice(rows, count, replace=False)] += size * draw_white_noise(rng, count, columns)
    return matrix


def draw_parabola(rng, rows, columns):
    """Even powers or a bump, about a vertex at or near the middle row."""
    offsets = abs(np.linspace(-1, 1, rows) - rng.choice([0, 0.1, 0.3]))[:, None]
    shapes = offsets**2, offsets, offsets ** [2, 4], np.exp(-8 * offsets**2)
    return mix_into_columns(rng, shapes[rng.integers(len(shapes))], columns)


def draw_retraced_walk(rng, rows, columns):
    """A walk that turns back at a random row, and retraces its path to the start."""
    indices = np.interp(range(rows), [0, rows * rng.uniform(0.3, 0.7), rows - 1], [0, 999, 0])
    return mix_into_columns(
        rng, draw_walk(rng, 1000, rng.choice([1, 2, 20]))[indices.astype(int)], columns
    )


NULLS = (
    draw_white_noise, draw_walk, draw_polynomial, draw_autocorrelated_noise, draw_blurred_noise,
    draw_low_rank, draw_unequal_columns, draw_steps, draw_outliers, draw_parabola,
    draw_retraced_walk,
)  # fmt: skip


def draw_power_law_noise(rng, rows, columns):
    """Power that falls as 1/f to 1/f⁴, cut from a longer series so that it does not close."""
    amplitudes = np.arange(1, 4 * rows + 2)[:, None] ** -rng.uniform(0.5, 2)
    coefficients = np.fft.rfft(draw_white_noise(rng, 8 * rows, columns), axis=0) * amplitudes
    return np.fft.irfft(coefficients, axis=0)[:rows]


def draw_heavy_tailed_walk(rng, rows, columns):
    return mix_into_columns(rng, rng.standard_t(2, (rows, rng.choice([2, 20]))).cumsum(0), columns)


def draw_tuning_curves(rng, rows, columns):
    """Gaussian units that tile a logarithmic number line."""
    positions = np.log1p(np.arange(rows))[:, None] / np.log(rows)
    offsets = (positions - rng.uniform(size=rng.choice([3, 30]))) / rng.uniform(0.1, 0.4)
    return mix_into_columns(rng, np.exp(-(offsets**2)), columns)


def draw_open_arc(rng, rows, columns):
    """A quarter to two thirds of a turn."""
    return mix_into_columns(rng, build_planes(rows, rng.uniform(0.25, 0.67)), columns)


def draw_unequal_rows(rng, rows, columns):
    """Rows that share an offset and differ in length, as rare and frequent tokens do."""
    return (
        draw_white_noise(rng, rows, columns) + draw_white_noise(rng, 1, columns)
    ) * rng.lognormal(0, 0.5, (rows, 1))


# No constant of the tests was tuned on these.
HELD_OUT_NULLS = (
    draw_power_law_noise, draw_heavy_tailed_walk, draw_tuning_curves, draw_open_arc,
    draw_unequal_rows,
)  # fmt: skip


def add_circles(rng, background, frequencies, share):
    """`background` with circles in random planes, which together hold `share` of the variance."""
    rows, columns = background.shape
    circles = np.hstack([build_planes(rows, frequency) for frequency in frequencies])
    circles = circles @ np.linalg.qr(draw_white_noise(rng, columns, circles.shape[1])).Q.T
    scale = np.sqrt(share / (1 - share) * background.var(0).sum() / circles.var(0).sum())
    return background + scale * circles


def draw_number_embedding(rng):
    """Like a language model's 0 to 99: a smooth trend, noise, and weak periods 2, 5 and 10."""
    return add_circles(
        rng, draw_walk(rng, 100, 64) + 2 * draw_white_noise(rng, 100, 64), [50, 20, 10], 0.15
    )


def draw_circle_spectrum(rng, rows, columns, floor_share):
    """Like a grokked embedding: strong circles, two or three of them slow, beside weak ones.

    Returns the matrix and the strong frequencies.
    """
    slow = rng.choice(np.arange(1, 6), rng.integers(2, 4), replace=False)
    strong = [*slow, *rng.choice(np.arange(6, rows // 2), 3, replace=False)]
    variances = rng.lognormal(0, 1, rows // 2)
    variances *= floor_share / variances.sum()
    shares = rng.uniform(0.5, 1.5, len(strong))
    variances[np.array(strong) - 1] = (1 - floor_share) * shares / shares.sum()
    circles = np.hstack([build_planes(rows, f) * v**0.5 for f, v in enumerate(variances, 1)])
    return circles @ draw_white_noise(rng, circles.shape[1], columns), strong
