"""Two tests against a smooth trend: one for a period that repeats, one for a single turn.

A frequency is a number of turns over the rows, and need not be whole. `known` lists the
frequencies already found, which are fitted first. Each test gives a ratio of powers and a p-value.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
lazy from scipy.special import fdtrc

from numberform.fits.matrices import build_slow_cosines, build_waves, compute_column_space

NOTHING = 1.0, 1.0
ROUNDING = 1e-12  # of the variance
SLOWEST = 0.5  # turns: a slower wave is hardly more than a constant and a line
FEWEST_REPEATS = SLOWEST + 1  # a frequency needs a neighbour that is a whole turn slower
CLEAR_OF_KNOWN = 0.75  # turns: fitting a known frequency takes 9% of the power there, or less

# Noise in d independent columns gives each frequency a power of χ² with 2d degrees of freedom.
# For d = 1 that is exponential: its median is ln 2 times its mean, and the median of n values is as
# steady as the mean of (ln 2)² n = 0.48 n. Both get better as d grows.
MEDIAN_SHORTFALL = 0.31  # 1 − ln 2, and about 1 / d of it for larger d
MEDIAN_WORTH = 0.45  # 0.48, rounded down

# These have no derivation. They were set on the families of tests/curves.py, so that false
# findings stay under 5%, which `benchmarks.periods` measures on fresh draws.
NEIGHBOURS, MOST_NEIGHBOURS = 6, 16  # on each side; between these, a fifth of the frequency
CLIFF = 3.0  # a faster neighbour with this many times the slower ones' power is another circle
ROUGHEST = 4  # in dimensions: a wide matrix's spectrum is only rougher if it holds many circles
MOST_DIMENSIONS = 60  # however wide the matrix, no real background is smoother than this
FLATTEST = 10  # an ellipse counts in full while its axes' variances are within this factor


def get_nuisance_basis(rows: int, known: Sequence[float], line: bool) -> np.ndarray:
    """Orthonormal columns for a constant, the `known` frequencies and perhaps a line."""
    return _build_nuisance_basis(rows, tuple(known), line)


@lru_cache(4)  # a search asks for each several times
def _build_nuisance_basis(rows: int, known: tuple[float, ...], line: bool) -> np.ndarray:
    design = np.hstack([np.vander(np.linspace(-1, 1, rows), 1 + line), *build_waves(rows, known)])
    squares, axes = np.linalg.eigh(design.T @ design)
    kept = squares > 1e-9 * squares[-1]
    span = design @ (axes[:, kept] / np.sqrt(squares[kept]))
    span.flags.writeable = False
    return span


def orthogonalise_waves(span: np.ndarray, frequencies: Sequence[float] | np.ndarray) -> np.ndarray:
    """[frequencies, 2, rows]: what each adds to `span`, orthonormal, or zero where it adds less."""
    planes = build_waves(len(span), frequencies).transpose(0, 2, 1)
    inside = (planes.reshape(-1, len(span)) @ span @ span.T).reshape(planes.shape)
    _, sizes, planes = np.linalg.svd(planes - inside, full_matrices=False)
    return planes * (sizes > 1e-3 * np.sqrt(len(span)))[..., None]


def _estimate_dimensions(peak: np.ndarray, others: np.ndarray) -> float:
    """The noise's effective degrees of freedom: 1 if these vectors are parallel, many if not.

    Two random vectors in d dimensions have a mean squared cosine of 1 / d. A peak along the
    background's strongest direction is far likelier than one across it, so this is the fewer of
    what the others show among themselves and what they show against the peak.
    """
    vectors = np.vstack([peak, others])
    products = vectors @ vectors.T
    shared, most = np.square(products), np.outer(products.diagonal(), products.diagonal())
    apart = ~np.eye(len(vectors), dtype=bool)
    parts = np.s_[: len(peak), len(peak) :], np.s_[len(peak) :, len(peak) :]
    alike = [shared[p][apart[p]].sum() / max(most[p][apart[p]].sum(), 1e-300) for p in parts]
    return 1 / max(*alike, 1 / MOST_DIMENSIONS, 1 / vectors.shape[1])


def _bound_dimensions(power: np.ndarray) -> float:
    """The most dimensions in which noise alone might make a spectrum as rough as this.

    In d dimensions the log of a power has a variance of about 1 / d, and a difference of two 2 / d.
    The median size of a difference is less than its deviation, so this errs towards more.
    """
    changes = np.diff(np.log(power))
    slope = np.median(changes) if len(changes) > NEIGHBOURS else 0
    roughness = np.median(abs(changes - slope)) if len(changes) else 0
    return max(1, 2 / (roughness**2 + ROUNDING))


def _estimate_background(slower: np.ndarray, faster: np.ndarray) -> float:
    """The power to expect between neighbours, which are given nearest first.

    Where power only falls, or only rises, the higher median of as many on each side is no less
    than the power between them. The slower side, carried on if it rises, stands in for missing
    faster ones, and caps them, so that a run of circles does not hide its first. The top of a
    broad hump is no period, so the result is never below the mean of the nearest few.
    """
    logs, pairs = np.log(slower), np.triu_indices(len(slower), 1)
    slopes = (logs[pairs[0]] - logs[pairs[1]]) / (pairs[1] - pairs[0])
    rise = max(np.median(slopes), 0) if len(slower) > 2 else 0
    carried = np.exp(np.median(logs + rise * np.arange(1, len(logs) + 1)))
    faster = np.append(faster, [carried] * (len(slower) - len(faster)))
    median = np.sort([*slower, *faster])[len(slower)]
    near = max(1, min(2, len(slower) - 2))
    nearest = np.mean([slower[:near], np.fmin(faster[:near], CLIFF * slower.max())])
    return max(min(median, CLIFF * carried), nearest)


def evaluate_repeating_period(
    matrix: np.ndarray, frequency: float, known: Sequence[float], line: bool
) -> tuple[float, float]:
    """A frequency's power against that of its neighbours, in a centred matrix of unit length."""
    rows, taken = len(matrix), np.array([np.inf, *known])
    count = int(np.clip(frequency / 5, NEIGHBOURS, MOST_NEIGHBOURS))
    steps = np.arange(1, count + len(taken))

    def select_usable(side: np.ndarray) -> np.ndarray:
        clear = abs(side[:, None] - taken).min(1) > CLEAR_OF_KNOWN
        return side[(side >= SLOWEST) & (side <= rows / 2) & clear]

    slower, faster = select_usable(frequency - steps)[:count], select_usable(frequency + steps)
    span = get_nuisance_basis(rows, known, line)
    own = orthogonalise_waves(span, [frequency])[0]
    planes = orthogonalise_waves(np.hstack([span, own.T]), [*slower, *faster[: len(slower)]])
    width, widths = np.square(own).sum(), np.square(planes).sum((1, 2))
    if not len(slower) or min(width, *widths) < 0.5:
        return NOTHING
    peak, others = own @ matrix, planes.reshape(-1, rows) @ matrix
    power = np.square(others).reshape(len(planes), -1).sum(1) / widths + ROUNDING / rows
    below, above = np.split(power, [len(slower)])
    around = np.append(below[::-1], above[above < CLIFF * below.max()])  # without other circles
    dimensions = _estimate_dimensions(peak, others)
    dimensions = min(dimensions, max(_bound_dimensions(around), min(ROUGHEST, dimensions / 3)))
    ratio = np.square(peak).sum() / width / _estimate_background(below, above)
    ratio *= 1 - MEDIAN_SHORTFALL / dimensions
    # Near two rows a turn, the cos and the sin are nearly one wave.
    freedom = dimensions * (2 if frequency <= rows / 2 - 0.5 else 1)
    return ratio, fdtrc(freedom, 2 * dimensions * max(MEDIAN_WORTH * len(planes), 1), ratio)


def evaluate_slow_circles(
    matrix: np.ndarray, frequencies: Sequence[float], known: Sequence[float], line: bool
) -> tuple[float, float]:
    """Whether slow circles, with a `line` or without, beat as many smooth functions.

    The rivals are the slowest cosines, which suit a random walk, and the polynomials. The gain
    over the better rival is set against the strongest smooth function that the circles leave.
    The second cosine is itself a wave of one turn, so the spaces are nearly one: only a very clean
    turn passes, and a failure does not show that there is none.
    """
    rows, count = len(matrix), 2 * len(frequencies) + line
    span = get_nuisance_basis(rows, known, False)
    whole = get_nuisance_basis(rows, [*known, *frequencies], line)
    if whole.shape[1] > rows - 2:
        return NOTHING
    cosines = build_slow_cosines(rows, count + 3)
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, rows), count)
    rivals = (
        compute_column_space(np.hstack([span, rival])) for rival in (cosines[:, :count], powers)
    )
    gain = np.square(whole.T @ matrix).sum() - max(np.square(r.T @ matrix).sum() for r in rivals)
    if gain <= ROUNDING:
        return NOTHING
    peak = orthogonalise_waves(get_nuisance_basis(rows, known, line), frequencies[:1])[0] @ matrix
    narrow, wide = np.linalg.eigvalsh(peak @ peak.T)
    left = compute_column_space(cosines - whole @ (whole.T @ cosines)).T @ matrix
    # One wave alone is no circle, and many smooth curves are close to one.
    gain *= min(1, FLATTEST * narrow / (wide + ROUNDING))
    ratio = gain / (np.linalg.norm(left, axis=1)[:3].max() ** 2 + ROUNDING)
    dimensions = _estimate_dimensions(peak, left)
    return ratio, fdtrc(dimensions, 2 * dimensions, max(ratio, 0))


def bound_share(matrix: np.ndarray, frequency: float, known: Sequence[float]) -> float:
    """An approximate upper confidence bound on a frequency's share of a matrix's residual variance.

    The residual excludes a line and the `known` frequencies. The noise is taken to be white, so
    any trend at this frequency raises the bound. A single turn counts only as far as it is round.
    """
    span = get_nuisance_basis(len(matrix), known, line=True)
    residual = matrix - span @ (span.T @ matrix)
    total = np.square(residual).sum()
    if total < ROUNDING * np.square(matrix).sum():
        return 0
    coefficients = np.fft.rfft(residual, axis=0, norm="ortho")[1:]
    noise = np.median(np.square(abs(coefficients)).sum(1))  # the power of one cos or sin
    fastest = coefficients[-NEIGHBOURS:]
    dimensions = _estimate_dimensions(fastest.real, fastest.imag)
    peak = orthogonalise_waves(span, [frequency])[0] @ residual
    minor, major = np.maximum(np.linalg.eigvalsh(peak @ peak.T) - noise, 0)
    excess = minor + (min(major, FLATTEST * minor) if frequency < FEWEST_REPEATS else major)
    standard_error = 2 * np.sqrt(noise * (noise + excess) / dimensions)
    return float(min((excess + 1.645 * standard_error) / total, 1))
