"""Fourier circles among the rows of a matrix, under any ordering of those rows.

Every function takes an array [tokens, columns] whose row `order[k]` stands for k.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numberform.fits.matrices import as_matrix, compute_components, spectrum
from numberform.fits.panels import MatrixFit
from numberform.fits.periods import LEVEL, NEAR, Period, find_periods, weigh_periods

COMPONENTS = 8


def leading_frequencies(shares: np.ndarray, holding: float = 0.9) -> list[int]:
    """The fewest frequencies of a spectrum that hold this share of it, strongest first."""
    ranked = np.argsort(-shares, kind="stable")
    return ranked[: np.searchsorted(np.cumsum(shares[ranked]), holding - 1e-12) + 1].tolist()


def circle_scores(array: Any, order: ArrayLike | None = None) -> np.ndarray:
    """The share of each frequency's cos/sin plane that lies in the top 8 principal components.

    Indexed by frequency. 0 is a point and tokens / 2 is two blobs: both score nothing.
    """
    return _compute_plane_shares(compute_components(as_matrix(array, order), COMPONENTS))


def _compute_plane_shares(leading: np.ndarray) -> np.ndarray:
    scores = np.square(abs(np.fft.rfft(leading, axis=0))).sum(1) / len(leading)
    scores[0] = scores[(len(leading) + 1) // 2 :] = 0
    return scores


@dataclass(frozen=True, repr=False)
class CircleFit(MatrixFit):
    """The best circle score beside that of shuffled rows. NaN when the components span all."""

    vacuous: bool
    frequency: int | None = None
    score: float = math.nan
    null_mean: float = math.nan
    p_value: float = math.nan
    least_p: float = math.nan
    share: float = field(default=math.nan, repr=False)  # of the variance, which the score ignores
    matrix: Any = field(default=None, repr=False, compare=False)  # in order

    def weigh(self) -> list[Period]:
        """The evidence for this frequency. `p_value` alone is small for any smooth curve."""
        if not self.frequency:
            return []
        found = [p for p in find_periods(self.matrix) if p.frequency < len(self.matrix) / 2]
        if self.p_value < LEVEL:  # else the score cannot select a frequency, as in ten rows
            found = [p for p in found if abs(p.frequency - self.frequency) <= NEAR]
        if found:
            return found[:1]
        (period,) = weigh_periods(self.matrix, [len(self.matrix) / self.frequency])
        # The frequency was selected from the data, so the p-value of a chosen period is too small.
        p_value = min(max(period.p_value * len(self.matrix) / 2, LEVEL), 1)
        return [replace(period, p_value=p_value)]


def fit_circle(
    array: Any, order: ArrayLike | None = None, shuffles: int = 499, seed: int = 0
) -> CircleFit:
    matrix = as_matrix(array, order)
    leading = compute_components(matrix, COMPONENTS)
    if leading.shape[1] >= len(leading) - 1:
        return CircleFit(vacuous=True, matrix=matrix)
    scores, rng = _compute_plane_shares(leading), np.random.default_rng(seed)
    null = [_compute_plane_shares(rng.permutation(leading)).max() for _ in range(shuffles)]
    frequency, score = int(scores.argmax()), float(scores.max())
    p_value = float(1 + np.sum(np.greater_equal(null, score - 1e-9))) / (1 + shuffles)
    evidence = float(np.mean(null)), p_value, 1 / (1 + shuffles)
    return CircleFit(False, frequency, score, *evidence, float(spectrum(matrix)[frequency]), matrix)
