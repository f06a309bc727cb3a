"""Measures the representations that a network's logits use, and ablates them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from numberform.fits.logits import LogitSpectrum, score_table
from numberform.fits.representations import Representation, name_representations
from numberform.fits.sites import compute_in_batches
from numberform.fits.table_rules import OUTSIDE, TableRule, orthonormalise_columns
from numberform.measures.layers import Layer, find_hidden_layer
from numberform.measures.operands import compute_projected_logits, find_operand_lookups
from numberform.models.tasks.table import list_all_pairs
from numberform.store.run import Run

KEY_SHARE = 0.01  # of the strongest representation's share of the logits
TIE = 1e-5  # of the logits' deviation: an ablation may leave nothing but rounding error
MAX_NOISE_SHARE = 0.4  # past this share for one representation, random units look tuned


@dataclass(frozen=True)
class Ablation:
    """Accuracy without the key representations, and without all the others."""

    accuracy: float
    control: float


@dataclass(frozen=True, eq=False)
class Circuit:
    """The evidence. Arrays have an entry for each of `labels`: frequencies, or names."""

    labels: list[Any]
    shares: np.ndarray  # of the logits' variance
    key: list[int]  # indices into `labels`, strongest first
    is_dense: bool  # whether the key ones hold most of a lookup table's variance too
    # In the "logits", in the "embedding" if there is one, and in the "units" if it is dense.
    ablations: dict[str, Ablation] = field(default_factory=dict)
    layer: str | None = None  # where the operands are combined
    input_shares: np.ndarray | None = None  # of the first operand's input to that layer
    tuned: float | None = None  # the share of its variance at each unit's own representation

    @property
    def key_labels(self) -> list[Any]:
        return [self.labels[i] for i in self.key]

    @property
    def explained(self) -> float:
        return float(self.shares[self.key].sum())


def _ablate_embedding(
    run: Run, rule: TableRule, key: Sequence[Representation], score: Callable[[np.ndarray], float]
) -> Ablation | None:
    lookups = find_operand_lookups(run)
    if lookups is None:
        return None
    removals, controls = {}, {}
    for lookup in lookups:
        # A shared embedding holds what both operands need: frequencies k and 2k, for a + 2b.
        operands = [operand for operand in (0, 1) if lookups[operand] == lookup]
        basis = orthonormalise_columns(np.hstack([rule.get_token_basis(i, key) for i in operands]))
        inside = np.any([(rule.left, rule.right)[i] != OUTSIDE for i in operands], axis=0)
        averaging = np.diag(~inside) + np.outer(inside, inside) / inside.sum()
        removals[lookup] = np.eye(len(basis)) - basis @ basis.T
        controls[lookup] = averaging + basis @ basis.T
    return Ablation(
        *(score(compute_projected_logits(run, edits)) for edits in (removals, controls))
    )


def _ablate_units(
    run: Run, layer: Layer, rule: TableRule, score: Callable[[np.ndarray], float]
) -> Ablation:
    """Remove each unit's strongest representation from its input, and then all its others."""
    strongest = layer.compute_powers(rule).sum(0).argmax(0)
    inputs = np.stack([layer.left, layer.right])  # [operand, token, unit]
    own = np.zeros_like(inputs)
    for operand, unit in np.ndindex(2, len(strongest)):
        basis = rule.token_bases[operand][strongest[unit]]
        own[operand, :, unit] = basis @ (basis.T @ inputs[operand, :, unit])
    others = inputs - inputs.mean(1, keepdims=True) - own
    forward, tokens = run.hooked(), len(layer.left)

    def remove_part(part: np.ndarray, x: np.ndarray) -> np.ndarray:
        shift = part[0, x[:, 0]] + part[1, x[:, 1]]
        return layer.edit_units(forward, x, layer.address.site, lambda units: units - shift)

    pairs = list_all_pairs(tokens)
    edited = (compute_in_batches(partial(remove_part, part), pairs) for part in (own, others))
    return Ablation(*(score(logits.reshape(tokens, tokens, -1)) for logits in edited))


def measure_circuit(run: Run, logits: np.ndarray, rule: TableRule) -> Circuit:
    """The strongest representations and the evidence on them, whether or not it holds up."""
    spectrum, every = LogitSpectrum(logits, rule), rule.representations
    shares, tie = spectrum.shares, TIE * np.sqrt(spectrum.variance)

    def score_logits(edited: np.ndarray) -> float:
        return float(np.mean(score_table(edited, rule.answers)[0, rule.matches] > tie))

    def ablate_logits(removed: list[int]) -> float:
        margins = spectrum.score_residual(spectrum.project_means(removed), rule.matches)[0]
        return float(np.mean(margins > tie))

    key = [i for i in np.argsort(-shares).tolist() if shares[i] > KEY_SHARE * shares.max()]
    others = [i for i in range(len(every)) if i not in key]
    labels: list[Any] = [*range(1, len(every) + 1)]
    if rule.order is None:
        labels = name_representations(rule.table, every)
    is_dense = bool(spectrum.lookup_shares[key].sum() > 0.5 + 1e-9)
    ablations = {"logits": Ablation(ablate_logits(key), ablate_logits(others))}
    if ablation := _ablate_embedding(run, rule, [every[i] for i in key], score_logits):
        ablations["embedding"] = ablation
    layer = find_hidden_layer(run, rule=rule)
    if layer is None:
        return Circuit(labels, shares, key, is_dense, ablations)
    powers, tuned = layer.compute_powers(rule), None  # [operand, representation, unit]
    inputs = layer.left[rule.left != OUTSIDE], layer.right[rule.right != OUTSIDE]
    variances = [max(len(rows) * rows.var(0).sum(), np.finfo(float).tiny) for rows in inputs]
    if max(r.basis.shape[1] for r in every) <= MAX_NOISE_SHARE * (len(rule.table) - 1):
        tuned = float(powers.sum(0).max(0).sum() / sum(variances))
        if is_dense:
            ablations["units"] = _ablate_units(run, layer, rule, score_logits)
    input_shares = powers[0].sum(1) / variances[0]
    return Circuit(labels, shares, key, is_dense, ablations, str(layer), input_shares, tuned)
