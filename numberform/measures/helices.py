"""Helix fits of a run's embedding and unembedding."""

from typing import Any

import numpy as np

from numberform.fits.helix import fit_helix
from numberform.fits.views import helix_points
from numberform.measures.cache import cache_measure
from numberform.models.presets import Adder
from numberform.store.run import Run

SIDES = ("embedding", "unembedding")


@cache_measure
def helix(run: Run[Adder], side: str = "embedding", basis: str = "centred") -> dict[str, Any]:
    """The scores of `fit_helix`, and the digits' `helix_points`."""
    fit = fit_helix(getattr(run, side), basis=basis, seed=run.seed)
    return fit.get_scores() | {"points": helix_points(fit.matrix)}


def measure_helix_error(matrix: np.ndarray) -> tuple[float, float]:
    """The centred helix's R² and RMSE, pooled over `matrix`."""
    fit = fit_helix(matrix, shuffles=0)
    return fit.r2, fit.rmse
