"""The local learning coefficient of a run's checkpoints."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
lazy import torch
lazy from scipy.optimize import brentq, minimize_scalar

from numberform.fits.llc import Coefficient, Landscape, Sampler, estimate_together, search_llc
from numberform.measures.cache import cache_measure
from numberform.models.networks.mlp import MLP
from numberform.models.tasks.base import Pairs, score_logits
from numberform.models.tasks.table import list_all_pairs
from numberform.store.run import Run
from numberform.training.engines.numba_engine import create_kernel
lazy from numberform.models.networks.modules import to_array

BATCH = 256
FRESH_EXAMPLES = 4096  # the sample size for a task that draws new examples for each batch


def get_training_examples(run: Run) -> Pairs:
    """If a table's split is not known, they are the whole table."""
    task = run.config.task
    if not task.has_split:
        x, y = task.create_data(run.seed).draw(math.ceil(FRESH_EXAMPLES / task.sizes.sum()))
        return x[:FRESH_EXAMPLES], y[:FRESH_EXAMPLES]
    mask = run.split.ravel() if hasattr(run, "split") else slice(None)
    return list_all_pairs(task.tokens)[mask], task.answers.ravel()[mask].astype(np.int16)


def _build_kernel_landscape(run: Run, x: np.ndarray, y: np.ndarray, scale: float) -> Landscape:
    net: Any = create_kernel(run.config, run.weights)
    ends = np.cumsum([0, *(view.size for view in net.weights.values())]).tolist()
    read_out = [net.weights["read.weight"], net.weights["read.bias"]]  # scales the logits

    def load_weights(weights: np.ndarray) -> None:
        for view, (start, stop) in zip(net.weights.values(), pairwise(ends), strict=True):
            view[:] = weights[start:stop].reshape(view.shape)
        for view in read_out:
            view *= scale

    def compute_loss(weights: np.ndarray) -> float:
        load_weights(weights)
        return float(score_logits(net.logits(x), y)[1].mean())

    def compute_gradient(weights: np.ndarray, rng: np.random.Generator) -> tuple[float, np.ndarray]:
        load_weights(weights)
        batch = rng.integers(len(x), size=BATCH)
        value = net.backward(x.take(batch, 0), y[batch])
        flat_gradient = np.concatenate([*net.gradient.values()], axis=None)
        flat_gradient[ends[-3] :] *= scale  # the read-out comes last
        return value, flat_gradient

    centre = np.concatenate([*net.weights.values()], axis=None)
    return Landscape(compute_loss, compute_gradient, centre, math.log(run.config.task.tokens))


def _build_torch_landscape(run: Run, x: np.ndarray, y: np.ndarray, logit_scale: float) -> Landscape:
    """Over the parameters that train, with dropout off and batch norm's statistics fixed."""
    model, config = run.model, run.config
    parameters = [weight for weight in model.parameters() if weight.requires_grad]
    views = [torch.view_as_real(w.data) if w.is_complex() else w.data for w in parameters]
    inputs, answers = torch.tensor(x).long(), torch.tensor(y).long()

    def flatten_tensors(tensors: list[torch.Tensor]) -> np.ndarray:
        real = [torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in tensors]
        return to_array(torch.cat([part.to_dense().flatten() for part in real]))

    def compute_batch_loss(weights: np.ndarray, batch: Any) -> torch.Tensor:
        parts = torch.from_numpy(weights).split([view.numel() for view in views])
        for view, part in zip(views, parts, strict=True):
            view.copy_(part.view(view.shape))
        return config.criterion(logit_scale * config.forward(model, inputs[batch]), answers[batch])

    @torch.no_grad()
    def compute_loss(weights: np.ndarray) -> float:
        batches = torch.arange(len(x)).split(FRESH_EXAMPLES)
        total = sum(len(batch) * compute_batch_loss(weights, batch).item() for batch in batches)
        return total / len(x)

    @torch.enable_grad()
    def compute_gradient(weights: np.ndarray, rng: np.random.Generator) -> tuple[float, np.ndarray]:
        value = compute_batch_loss(weights, torch.from_numpy(rng.integers(len(x), size=BATCH)))
        gradients = torch.autograd.grad(value, parameters, materialize_grads=True)
        return value.item(), flatten_tensors(list(gradients))

    uniform_logits = torch.zeros(*answers[:BATCH].shape, config.task.tokens)
    chance = config.criterion(uniform_logits, answers[:BATCH]).item()
    return Landscape(compute_loss, compute_gradient, flatten_tensors(views), chance)


def build_loss_landscape(run: Run, logit_scale: float = 1.0) -> Landscape:
    """The MLP's kernel gives the same gradient as torch, several times as fast."""
    build = _build_kernel_landscape if run.config.family == MLP.kind else _build_torch_landscape
    return build(run, *get_training_examples(run), logit_scale)


@cache_measure
def measure_llc(
    run: Run, sampler: Sampler, steps: Sequence[int], scales: Sequence[float]
) -> list[dict[str, Any]]:
    """An estimate at each of these checkpoints, with its logits multiplied by its scale."""
    losses = [*map(build_loss_landscape, map(run.at, steps), scales, strict=True)]
    return [vars(estimate) for estimate in estimate_together(losses, sampler, run.seed)]


def learning_coefficient(
    run: Run, localization: float | None = None, nbeta: float | None = None
) -> Coefficient:
    """The estimate at the run's last checkpoint, if it is steady over a range of settings.

    A `localization` fixes that setting, for comparing runs.
    `nbeta` is by default n / log n, for n training examples.
    """
    if nbeta is None:
        examples = len(get_training_examples(run)[0])
        nbeta = examples / math.log(max(examples, 2))
    loss, gradient, centre, chance = build_loss_landscape(run)
    return search_llc(loss, gradient, centre, nbeta, localization, run.seed, chance)


@cache_measure
def find_equal_loss_scales(run: Run, *steps: int) -> list[float]:
    """Per checkpoint, the factor on its logits that gives them all one training cross-entropy.

    That is the lowest of their losses or, if one cannot get so low, the lowest that all can reach.
    """
    x, y = get_training_examples(run)
    logits = [run.at(step).logits(x) for step in steps]

    def compute_loss(scale: float, z: np.ndarray, target: float = 0.0) -> float:
        return float(score_logits(z * np.float32(scale), y)[1].mean()) - target

    best = [
        minimize_scalar(compute_loss, bounds=(0, 20), args=(z,), method="bounded").x for z in logits
    ]
    target = max(
        min(compute_loss(1, z) for z in logits), *map(compute_loss, best, logits, strict=True)
    )
    scales = [
        brentq(compute_loss, 0, upper_bound, args=(z, target))
        for upper_bound, z in zip(best, logits, strict=True)
    ]
    return [round(scale, 4) for scale in scales]
