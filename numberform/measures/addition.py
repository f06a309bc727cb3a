"""How well a network adds, and the measures of the carry functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy import torch

from numberform.measures.cache import cache_measure
from numberform.models.carries import Carry, every_carry
from numberform.models.carry_measures import profile
from numberform.models.presets import Adder
from numberform.models.tasks.base import Pairs, score_logits
from numberform.store.files import Store
from numberform.store.run import Run
from numberform.training.engines.numba_engine import create_kernel

FRESH_PAIRS, LONG_PAIRS = 4000, 512
LENGTHS = (1, 2, 3, 6, 10, 20, 30, 50, 100, 200, 500, 1000)


def fresh_sums(rule: Carry, digits: int, pairs: int = FRESH_PAIRS, seed: int = 0) -> Pairs:
    """Operands [pairs, 2, digits] and answers, from a stream that training never uses."""
    x = np.random.default_rng([seed, 1]).integers(
        rule.base, size=(pairs, 2, digits), dtype=np.uint8
    )
    return x, rule.add(x[:, 0], x[:, 1])


def sum_accuracy(
    model: Callable[[Any], Any],
    rule: Carry,
    digits: int = 6,
    pairs: int = FRESH_PAIRS,
    seed: int = 0,
) -> float:
    """The share of whole answers that a torch model gets right.

    `model` takes integer digits [pairs, 2, positions] and gives logits [pairs, positions, base].
    """
    x, y = fresh_sums(rule, digits, pairs, seed)
    with torch.no_grad():
        logits = model(torch.from_numpy(x).long()).float().cpu().numpy()
    if logits.shape != (*y.shape, rule.base):
        raise ValueError(f"expected logits of shape {(*y.shape, rule.base)}, not {logits.shape}")
    if not np.isfinite(logits).all():
        raise ValueError("the model's logits are not finite")
    return float(score_logits(logits, y)[0].all(1).mean())


@cache_measure
def accuracy(run: Run[Adder], digits: int = 6) -> float:
    """Whole answers right, on 4,000 fresh pairs, through the plain torch module."""
    return sum_accuracy(run.model, run.config.task.rule, digits, seed=run.seed)


@cache_measure
def measure_accuracy_by_length(run: Run[Adder]) -> list[float]:
    """Accuracy at each of LENGTHS, from the prefixes of the longest sums."""
    x, y = fresh_sums(run.config.task.rule, LENGTHS[-1], LONG_PAIRS, run.seed)
    # The kernel avoids importing torch.
    network = create_kernel(run.config, run.weights) if run.config.network.has_kernel else run
    is_correct = score_logits(network.logits(x), y)[0]
    return [is_correct[:, :length].all(1).mean() for length in LENGTHS]


@cache_measure
def compute_carry_profiles(store: Store | None, base: int) -> list[dict[str, Any]]:
    return [profile(carry) for carry in every_carry(base)]
