"""Zhong et al.'s two measures of clock and pizza, and how a summed MLP reads its circles.

Zhong, Liu, Tegmark and Andreas, "The Clock and the Pizza", 2023, arXiv 2306.17844. The pizza reads
the angle of the sum of the two embeddings, and that sum shrinks as a and b move apart.
Moisescu-Pareja et al. (arXiv 2512.25060) argue that the two are one algorithm.
"""

import math

import numpy as np

from numberform.fits import logits
from numberform.fits.circle import leading_frequencies
from numberform.fits.matrices import build_planes, spectrum
from numberform.measures.cache import cache_measure
from numberform.measures.circles import get_pairs
from numberform.measures.operands import compute_logit_gradients, find_operand_lookups
from numberform.measures.token_orders import compute_group_order
from numberform.models.tasks.base import score_logits
from numberform.store.run import Run

TRIPLE_COUNT, MAX_BATCHES = 2000, 200
# Two unit vectors that are over 120° apart sum to less than 1, and within 60° to more than √3. The
# margin keeps a pair at exactly such an angle on one side, whatever the rounding.
SHORT_LENGTH, LONG_LENGTH = 1 - 1e-9, 3**0.5 + 1e-9


@cache_measure
def distance_irrelevance(run: Run) -> float:
    """Near 0 if a − b sets the right answer's logit, as in the pizza, and near 1 if it does not."""
    return logits.distance_irrelevance(run.logits(), run.config.task.answers)


@cache_measure
def gradient_symmetricity(run: Run) -> float | None:
    """The mean cosine between a logit's gradients with respect to the two operands' embeddings.

    It is 1 for a network that reads only their sum. The mean is over random (a, b, c) of three
    different tokens. It is None unless both operands are looked up in one matrix: the columns
    of two matrices need not mean the same.
    """
    tokens, lookups = run.config.task.tokens, find_operand_lookups(run)
    if tokens < 3 or lookups is None or lookups[0].name != lookups[1].name:
        return None
    # No token is in a batch twice, so each row's gradient belongs to one operand of one triple.
    batch_size, rng = tokens // 3, np.random.default_rng(0)
    batch_count = min(math.ceil(TRIPLE_COUNT / batch_size), MAX_BATCHES)
    batches = [rng.choice(tokens, (batch_size, 3), replace=False) for _ in range(batch_count)]
    cosines = []
    for batch, gradients in zip(batches, compute_logit_gradients(run, batches), strict=True):
        left = lookups[0].get_rows(gradients, tokens)[batch[:, 0]].astype(complex)
        right = lookups[1].get_rows(gradients, tokens)[batch[:, 1]].astype(complex)
        norms = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
        cosines.append((left * right.conj()).real.sum(1)[norms > 0] / norms[norms > 0])
    return float(np.concatenate(cosines).mean())


def _get_circle_points(run: Run) -> tuple[list[int], np.ndarray]:
    """The frequencies that hold 90% of the embedding, and each token's point on each of their
    unit circles, as complex numbers [tokens, circles]."""
    order = compute_group_order(run.config)
    frequencies = leading_frequencies(spectrum(run.embedding, order))
    return frequencies, build_planes(len(order), frequencies, order).view(complex)


@cache_measure
def measure_angle_ablations(run: Run) -> dict[str, float]:
    """Test accuracy when each leading circle's sum keeps only its angle, or only its length."""
    if getattr(run.config.network, "combine", None) != "sum":
        raise ValueError(f"only a summed MLP reads one sum, and not {run.config.network}")
    x, y = get_pairs(run, trained=False)
    forward, points = run.hooked(), _get_circle_points(run)[1]
    centre = run.embedding.mean(0)
    directions = np.linalg.lstsq(points.view(float), run.embedding - centre, rcond=1e-6)[0]

    def measure_accuracy(sums: np.ndarray) -> float:
        # The left operand looks up its pair's whole sum, and the right one adds only the centre.
        tables = {"n": centre + sums.view(float) @ directions, "m": centre[None]}
        rows = np.column_stack([np.arange(len(x)), np.zeros(len(x), int)])
        logits = forward(rows, lambda site, _, value: tables.get(site, value))
        return float(score_logits(logits, y)[0].mean())

    sums = points[x[:, 0]] + points[x[:, 1]]
    lengths = abs(sums)
    units = sums / np.where(lengths > 1e-9, lengths, np.inf)  # opposite points sum to no angle
    shuffled = np.random.default_rng(run.seed).permutation(units)
    return {
        "circles": points.shape[1],
        "angles_alone": measure_accuracy(units * lengths.mean(0)),
        "lengths_alone": measure_accuracy(shuffled * lengths),
    }


@cache_measure
def measure_short_sum_ratio(run: Run) -> float:
    """The leading circles' vote for the right answer where a and b are far apart on a circle,
    over their vote where the two are close. A vote is the amplitude of cos(w(a + b − c))."""
    points, logits, answers = _get_circle_points(run)[1], run.logits(), run.config.task.answers
    votes = ((logits @ points.conj()) * points[answers]).real  # [a, b, circle]
    lengths = abs(points[:, None] + points)
    return float(votes[lengths < SHORT_LENGTH].mean() / votes[lengths > LONG_LENGTH].mean())
