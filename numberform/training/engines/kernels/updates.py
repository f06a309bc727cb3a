"""The optimisers' steps, on a kernel's rows: weights, gradient, mean and mean square."""

import numpy as np

from numberform.models.optimiser import CLIP_EPSILON, SGD, Adaptive, Optimiser
from numberform.training.engines.kernels.products import sum_squares
from numberform.training.engines.kernels.values import (
    DOUBLE,
    FLOAT,
    LANES,
    Array,
    Lanes,
    Variable,
    call_intrinsic,
    convert,
    emit_if,
    emit_range,
    limit_above,
)


def get_update_settings(optimiser: Optimiser) -> np.ndarray:
    """The clipping norm, the weight decay, the first beta or the momentum, the second, epsilon."""
    if isinstance(optimiser, Adaptive):
        return np.array([optimiser.clip, optimiser.weight_decay, *optimiser.betas, optimiser.eps])
    if isinstance(optimiser, SGD):
        return np.array([optimiser.clip, optimiser.weight_decay, optimiser.momentum, 0, 0])
    raise ValueError(f"{optimiser} has no CPU kernel")


def update_weights(state: Array, kind: str, settings: Array, factors: Array) -> None:
    """Take one step of the optimiser `kind`, with that step's `factors`, and zero the gradient."""
    weights, gradient, mean, square = (state[row] for row in range(4))
    clip, shrink = settings[0], Variable(1, FLOAT)
    with emit_if(clip > 0):
        norm = convert(call_intrinsic("sqrt", sum_squares(gradient)), DOUBLE)
        shrink.value = limit_above(clip / (norm + CLIP_EPSILON), 1)
    decay, beta1, beta2, epsilon = (convert(settings[index], FLOAT) for index in range(1, 5))
    mean_rate, square_rate = (convert(1 - settings[index], FLOAT) for index in (2, 3))
    weight_factor, step_size, bias_correction = (factors[index] for index in range(3))
    for lanes in map(Lanes, emit_range(state.shape[1], step=LANES)):
        g, gradient[lanes] = gradient[lanes] * shrink.value, 0
        if kind != "adamw":
            g += decay * weights[lanes]
        if kind == "sgd":
            mean[lanes] = velocity = mean[lanes] * beta1 + g
            weights[lanes] -= step_size * velocity
            continue
        mean[lanes] = m = mean[lanes] + mean_rate * (g - mean[lanes])
        square[lanes] = v = square[lanes] * beta2 + square_rate * g * g
        denominator = call_intrinsic("sqrt", v) * bias_correction + epsilon
        weights[lanes] = weights[lanes] * weight_factor - step_size * m / denominator
