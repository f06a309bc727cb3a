"""What each hidden unit does in a network on a cyclic table."""

from typing import Any

import numpy as np

from numberform.fits.logits import score_table
from numberform.fits.units import fit_phases
from numberform.measures.cache import cache_measure
from numberform.measures.circuits import KEY
from numberform.measures.layers import Layer, require_hidden_layer
from numberform.measures.token_orders import compute_group_order
from numberform.store.run import Run


def unit_tables(run: Run, layer: Layer | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[tokens, units] each: the inputs from the left and right operands, and the output weights.

    An input is a unit's mean over the other operand, and an output weight is what an output of 1
    adds to a logit. With one hidden layer these are its weights, up to a constant in the inputs.
    """
    layer = layer or require_hidden_layer(run)
    units = layer.left.shape[1]
    outputs = np.eye(units + 1, units)  # each unit alone, and then none
    x = np.zeros((len(outputs), 2), int)
    logits = layer.edit_units(run.hooked(), x, layer.output, lambda _: outputs)
    return layer.left, layer.right, (logits[:-1] - logits[-1]).T


@cache_measure
def fit_unit_frequencies(run: Run) -> dict[str, Any]:
    """The median unit's share at its own frequency, and how well phases add, with the arrays of
    the active units from which both are computed."""
    phases = fit_phases(*unit_tables(run), compute_group_order(run.config))
    units = phases.units
    return {
        "median_share": units.median_share,
        "agreement": phases.agreement,
        "frequency": units.frequency[units.alive],
        "share": units.share[units.alive],
        "inputs": phases.inputs[units.alive],
        "read_out": phases.read_out[units.alive],
    }


@cache_measure
def derive_formula(run: Run) -> dict[str, Any]:
    """Σ α cos(2πk(a + b − c)/p), with every α that is over 1% of them all read off the weights.

    `r2` is the share of the network's own logits that it predicts, with nothing fitted to them.
    """
    layer, order = require_hidden_layer(run), compute_group_order(run.config)
    if layer.activation != "relu":
        raise ValueError(f"the formula is derived for ReLUs, and not for {run.config.network}")
    coefficients = fit_phases(*unit_tables(run, layer), order).relu_coefficients
    indices, tokens = np.argsort(order), len(order)
    key = np.flatnonzero(coefficients > KEY * abs(coefficients).sum())
    curve = coefficients[key] @ np.cos(2 * np.pi * np.outer(key, range(tokens)) / tokens)
    curve = curve.round(9)  # so that a tie stays one
    predicted = curve[(indices[:, None, None] + indices[:, None] - indices) % tokens]
    logits = run.logits()
    logits = logits - logits.mean(2, keepdims=True)
    return {
        "frequencies": key,
        "coefficients": coefficients[key],
        "curve": curve,  # by a + b − c
        "accuracy": np.mean(score_table(predicted, run.config.task.answers)[0] > 0),
        "r2": 1 - np.square(logits - predicted).mean() / logits.var(dtype=float),
    }
