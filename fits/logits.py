"""Decomposes a network's logits [a, b, c] over a group's whole table by representation.

The logit of answer c for the pair (a, b) is compared with the characters χ(abc⁻¹). For addition
modulo p these are the cosines cos(2πk(a + b − c)/p).
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from numberform.fits.table_rules import OUTSIDE, TableRule, find_group

ROUNDING = 1e-5  # relative, after a few layers in float32


def validate_logits(logits: ArrayLike, tokens: int) -> np.ndarray:
    z = np.asarray(logits)
    if z.shape != (tokens,) * 3:
        raise ValueError(f"expected logits [a, b, c] of shape {(tokens,) * 3}, not {z.shape}")
    if not all(np.isfinite(row).all() for row in z):
        raise ValueError("the logits are not finite")
    return z


def compute_margins(logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """[2, pairs]: how far the right logit is above the best rival, and the cross-entropy."""
    margins, right = logits.astype(float), (np.arange(len(answers)), answers)
    margins -= margins[right][:, None]
    margins[right] = -np.inf
    best = margins.max(1)
    log_odds = best + np.log(np.exp(margins - best[:, None]).sum(1))
    return np.stack([-best, np.maximum(log_odds, 0) + np.log1p(np.exp(-abs(log_odds)))])


class LogitSpectrum:
    """The logits of a rule's pairs and answers, decomposed by representation.

    A representation's formula is its component of the lookup table that marks each right answer.
    Where each product has its own answer, that is the character χ(abc⁻¹). A `key` lists indices
    into `rule.representations`. The methods go by rows, since the logits may take half a gigabyte.
    """

    def __init__(self, logits: np.ndarray, rule: TableRule) -> None:
        self.logits, self.rule = logits, rule
        classes, size = np.unique(rule.outputs), len(rule.outputs)
        columns = np.argsort(rule.right, kind="stable")[np.sum(rule.right == OUTSIDE) :]
        starts = np.unique(rule.right[columns], return_index=True)[1]
        # Each product has the same weight, however many pairs give it.
        weights = 1 / np.bincount(rule.products[rule.domain])
        means, self.variance = np.zeros((size, len(classes))), 0.0
        for a in np.flatnonzero(rule.left != OUTSIDE):
            row, products = logits[a, columns].take(classes, 1), rule.products[a, columns]
            row = row - row.mean(1, float, keepdims=True)  # no prediction depends on the mean
            means[products[starts]] += (
                row if len(starts) == len(row) else np.add.reduceat(row, starts)
            )
            self.variance += np.square(row).mean(1) @ weights[products] / size
        means *= weights[:, None]
        self.means = np.zeros((size, logits.shape[2]))  # [product, answer]
        self.means[:, classes] = means
        lookup = (rule.outputs[:, None] == classes) - 1 / len(classes)
        bases = [r.basis.T for r in rule.representations]
        norms = np.array([np.square(basis @ lookup).sum() for basis in bases])
        overlaps = np.array([np.vdot(basis @ lookup, basis @ means) for basis in bases])
        scales = np.where(norms > 1e-9, norms, np.inf) * lookup.size * (self.variance or 1)
        self.coefficients = overlaps / size / [r.dimension for r in rule.representations]
        self.similarities = overlaps / np.sqrt(scales)  # the logits' cosine with each formula
        self.shares = np.square(self.similarities.clip(0))  # a negative term has none
        self.lookup_shares = norms / norms.sum()

    def project_means(self, key: Sequence[int]) -> np.ndarray:
        """[product, answer]: the terms in the entries of ρ(ab), such as cos and sin of w(a + b)."""
        bases = (self.rule.representations[index].basis for index in key)
        return sum((basis @ (basis.T @ self.means) for basis in bases), np.zeros_like(self.means))

    def score_residual(self, terms: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """`compute_margins` at the `pairs` [a, b], less `terms` [product, answer]."""
        rows = zip(self.logits, self.rule.products, self.rule.answers, pairs, strict=True)
        return np.hstack([compute_margins(z[at] - terms[g[at]], y[at]) for z, g, y, at in rows])

    def measure_progress(self, key: Sequence[int], split: np.ndarray) -> dict[str, float]:
        """Nanda et al.'s losses, for a group's whole table. `split` marks the training pairs.

        "restricted" is on all pairs, with only the constant and the key terms kept. It also falls
        for a memoriser, because it averages each test pair with training pairs: compare it with
        other representations'. "excluded" is on the training pairs, with those terms removed.
        """
        terms = self.project_means(key)
        # Restricted logits depend on the product alone, so one pair of each product suffices.
        restricted = compute_margins(terms + self.means.mean(0), self.rule.outputs)[1].mean()
        return {"restricted": restricted, "excluded": self.score_residual(terms, split)[1].mean()}


def score_table(logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """[2, a, b]: `compute_margins` over a whole table, a row at a time."""
    return np.stack([*map(compute_margins, logits, answers, strict=True)], 1)


def arrange_by_difference(logits: np.ndarray, rule: TableRule) -> np.ndarray:
    """[a − b, a]: the right answer's logit, for a one-to-one rule of a cyclic group."""
    indices = np.arange(len(rule.table))
    # Sorting puts the tokens outside the rule first.
    rows, columns = (np.argsort(e)[-len(indices) :][rule.order] for e in (rule.left, rule.right))
    right = np.take_along_axis(logits, rule.answers[..., None], 2)[rows[:, None], columns, 0]
    return right[indices, indices - indices[:, None]].astype(float)


def compute_irrelevance(right_logits: np.ndarray) -> float:
    """Distance irrelevance, from the result of `arrange_by_difference`."""
    if right_logits.std() <= ROUNDING * abs(right_logits).max():  # a constant depends on nothing
        return 1.0
    return float(right_logits.std(1).mean() / right_logits.std())


def distance_irrelevance(logits: ArrayLike, table: ArrayLike) -> float:
    """How little the right answer's logit depends on a − b, from 0 to 1 (Zhong et al.).

    It is that logit's deviation among the pairs of one difference, averaged over the differences,
    over its deviation among all pairs.
    """
    group = find_group(table)
    if group is None or group.order is None:
        raise ValueError("a − b is undefined: the table is not a cyclic group's")
    z = validate_logits(logits, len(group.table))
    return compute_irrelevance(arrange_by_difference(z, group))
