"""The frequency and phase of each unit, where every unit may have a frequency of its own.

A table is an array [tokens, units]: how strongly each token drives each unit, or how strongly
each unit votes for each token. Its row `order[k]` stands for k.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numberform.fits.matrices import as_matrix, compute_fourier_variances, validate_order

MIN_POWER = 1e-6  # of the strongest unit's power; weight decay leaves unused units far below it


@dataclass(frozen=True)
class UnitFit:
    """Arrays have one entry per unit. A share of white noise falls as 1 / tokens, but a random
    walk has over half of its power at frequency 1: look at `frequency` too."""

    frequency: np.ndarray  # the strongest, 1 to tokens // 2
    share: np.ndarray  # of the unit's variance, at that frequency
    power: np.ndarray  # the variance, summed over the tables

    @property
    def alive(self) -> np.ndarray:
        return self.power > MIN_POWER * self.power.max()

    @property
    def median_share(self) -> float:
        """The share of the median living unit."""
        return float(np.median(self.share[self.alive]))


def _select_frequencies(variances: np.ndarray, total: np.ndarray) -> UnitFit:
    """From each unit's variance at each frequency from 0, and in all."""
    share = np.divide(variances.max(0), total, out=np.zeros_like(total), where=total > 0)
    return UnitFit(variances[1:].argmax(0) + 1, share, total)


def fit_units(*tables: Any, order: ArrayLike | None = None) -> UnitFit:
    """Give each unit the one frequency that holds most of its variance over all the tables."""
    variances = np.sum([compute_fourier_variances(as_matrix(table, order)) for table in tables], 0)
    return _select_frequencies(variances, variances.sum(0))


def fit_activations(grid: np.ndarray, order: ArrayLike | None = None) -> UnitFit:
    """For activations [a, b, units]. A frequency w holds the products of 1, cos(wa) and sin(wa)
    with 1, cos(wb) and sin(wb), which are the waves in a, b, a + b and a − b."""
    if grid.ndim != 3 or not 1 < len(grid) == grid.shape[1] or not np.isfinite(grid).all():
        raise ValueError(f"expected finite activations [tokens, tokens, units], not {grid.shape}")
    order, k = validate_order(order, len(grid)), np.arange(len(grid))
    means, squares = np.zeros((4, *grid.shape[1:])), 0
    for a in k:
        row = np.subtract(grid[order[a], order], grid[0, 0], dtype=float)  # a constant becomes 0
        means[0, a] = row.sum(0)
        means[1:] += row, row[k - a], row[a - k]
        squares += np.square(row).mean(0)
    variances = np.array([*map(compute_fourier_variances, means / len(k))])
    variances[3, (len(k) + 1) // 2 :] = 0  # at tokens / 2, a + b and a − b give one wave
    total = squares / len(k) - np.square(means[0].mean(0) / len(k))
    return _select_frequencies(variances.sum(0), total)


@dataclass(frozen=True)
class PhaseFit:
    """Each unit's three waves, at the frequency of its inputs. Arrays have one entry per unit."""

    units: UnitFit  # of the inputs
    inputs: np.ndarray  # the left phase plus the right phase, -π to π
    read_out: np.ndarray  # the read-out's phase
    agreement: float  # the mean of cos(inputs - read_out), weighted by size: 1 if phases add
    relu_coefficients: np.ndarray  # by frequency


def fit_phases(left: Any, right: Any, read_out: Any, order: ArrayLike | None = None) -> PhaseFit:
    """Whether each unit votes for the sum of the two tokens that drive it most.

    `relu_coefficients` are the α[k] in the logits Σ α[k] cos(2πk(a + b − c)/tokens) that a layer of
    ReLUs should give. ReLU(A cos x + A cos y) holds the term 8A/(3π²) cos(x + y), and a read-out
    of amplitude R turns R/2 of that into a wave in a + b − c. At half the tokens every wave is
    ±1, and the factor is 1/2. Biases and the units' other frequencies are left out.
    """
    units, tokens = fit_units(left, right, order=order), len(left)
    waves = np.fft.rfft([as_matrix(table, order) for table in (left, right, read_out)], axis=1)
    is_half = 2 * units.frequency == tokens
    a, b, c = waves[:, units.frequency, range(len(is_half))] * np.where(is_half, 1, 2) / tokens
    inputs, size = np.angle(a * b), np.sqrt(abs(a * b)) * abs(c)
    votes = size * np.cos(inputs - np.angle(c))
    gain = np.where(is_half, 1 / 2, 4 / (3 * np.pi**2))
    coefficients = np.bincount(units.frequency, gain * votes, tokens // 2 + 1)
    agreement = votes.sum() / size.sum() if size.any() else 0
    return PhaseFit(units, inputs, np.angle(c), float(agreement), coefficients)
