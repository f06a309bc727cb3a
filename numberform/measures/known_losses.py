"""Learning coefficients of losses whose answer is known, by quadrature and by the sampler.

A loss takes two weights as arrays, is even in each, and is zero at the origin.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numberform.fits.llc import Sampler, estimate_llc
from numberform.measures.cache import cache_measure
from numberform.store.files import Store

Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]
SAMPLE_SIZES = np.geomspace(1e6, 1e10, 5)
COPIES = 500
KNOWN_SAMPLER = Sampler(1e-4, 1000, 10, draws=6000, burn_in=3000, num_chains=1)


def _evaluate_valley(power: int, w1: np.ndarray, w2: np.ndarray) -> tuple[Any, Any, Any]:
    common = math.prod([w2] * (power - 1), start=w1)  # numpy's power is several times slower
    return common * w1 * w2, 2 * common * w2, power * common * w1


# Each gives the loss and its two partial derivatives.
KNOWN_LOSSES: dict[str, Callable[..., tuple[Any, Any, Any]]] = {
    "w1² + w2²": lambda w1, w2: (w1 * w1 + w2 * w2, 2 * w1, 2 * w2),
    "w1² w2⁴": partial(_evaluate_valley, 4),
    "w1² w2⁶": partial(_evaluate_valley, 6),
}


def _build_grid(loss: Loss, bound: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Loss, area and squared radius per cell. Cells shrink towards the axes, as valleys do."""
    edges = np.append(0, np.geomspace(1e-9, bound, 1000))
    w, width = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    return loss(w[:, None], w), np.outer(width, width), np.add.outer(w**2, w**2)


def _compute_free_energies(values: np.ndarray, area: np.ndarray) -> list[float]:
    """−log ∫ exp(−n loss), for each n of `SAMPLE_SIZES`."""
    return [-np.log((area * np.exp(-n * values)).sum()) for n in SAMPLE_SIZES]


def estimate_multiplicity(loss: Loss) -> float:
    """m in the free energy's expansion λ log n − (m − 1) log log n + c, with λ fitted too."""
    logs, energies = np.log(SAMPLE_SIZES), _compute_free_energies(*_build_grid(loss, 1)[:2])
    terms = np.stack([logs, -np.log(logs), np.ones(len(logs))], 1)
    return float(1 + np.linalg.lstsq(terms, energies)[0][1])


@cache_measure
def measure_by_quadrature(store: Store | None, name: str) -> dict[str, float]:
    """λ from volume(loss < ε) ∝ ε^λ and from the free energy λ log n + c, over the unit square,
    and what a perfect sampler would estimate at two settings."""

    def compute_loss(w1: np.ndarray, w2: np.ndarray) -> Any:
        return KNOWN_LOSSES[name](w1, w2)[0]

    def compute_expected_llc(nbeta: float, localization: float) -> float:
        values, area, radius = _build_grid(compute_loss, 8 / np.sqrt(localization))
        weights = area * np.exp(-nbeta * values - localization / 2 * radius)
        return nbeta * np.average(values, weights=weights)

    values, area, _ = _build_grid(compute_loss, 1)
    levels, energies = np.geomspace(1e-10, 1e-6, 9), _compute_free_energies(values, area)
    volumes = [area[values < level].sum() for level in levels]
    settings = KNOWN_SAMPLER.nbeta, KNOWN_SAMPLER.localization
    return {
        "volume_exponent": np.polyfit(np.log(levels), np.log(volumes), 1)[0],
        "free_energy_slope": np.polyfit(np.log(SAMPLE_SIZES), energies, 1)[0],
        "weakly_localised_llc": compute_expected_llc(1e8, 1),
        "llc_at_sampler_settings": compute_expected_llc(*settings),
    }


@cache_measure
def measure_by_sampler(store: Store | None, name: str, seed: int) -> float:
    """Coefficients add, so one chain on many copies of the loss averages them all at once."""

    def compute_gradient(weights: np.ndarray, rng: object = None) -> tuple[float, np.ndarray]:
        losses, *derivatives = KNOWN_LOSSES[name](weights[:COPIES], weights[COPIES:])
        return losses.sum(), np.concatenate(derivatives)

    origin = np.zeros(2 * COPIES)
    return estimate_llc(lambda w: 0, compute_gradient, origin, KNOWN_SAMPLER, seed).value / COPIES
