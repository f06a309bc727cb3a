"""The circuit of any network that learns a group's table, and how it forms.

Frequencies count turns over the tokens, in discrete-log order for multiplication.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numberform.fits.logits import LogitSpectrum, compute_margins, validate_logits
from numberform.fits.representations import compute_quotients, representation_shares
from numberform.fits.sites import SiteError
from numberform.fits.table_rules import TableRule, find_group
from numberform.fits.units import fit_activations
from numberform.measures.cache import cache_measure
from numberform.measures.layers import require_hidden_layer
from numberform.measures.token_orders import compute_group_order
from numberform.store.run import Run

KEY = 0.01  # of the layer's variance
KEY_SIMILARITY = 0.005  # the logits' cosine with a character, as in the code of Chughtai et al.


def _require_group(run: Run) -> TableRule:
    group = find_group(run.config.task.answers)
    if group is None:
        raise ValueError(f"{run.config.task} is not a group's table, under any labels")
    return group


def _decompose_logits(run: Run, group: TableRule) -> LogitSpectrum:
    return LogitSpectrum(validate_logits(run.logits(), len(group.table)), group)


def get_training_mask(run: Run) -> np.ndarray:
    """[a, b]: the run's split or, if that is not known, every pair."""
    return getattr(run, "split", np.ones(run.config.task.answers.shape, bool))


def _index_frequencies(group: TableRule, frequencies: Sequence[int]) -> list[int]:
    """Their indices in `group.representations`."""
    if group.order is None:
        raise ValueError("only a cyclic group has frequencies: see measure_representations")
    count = len(group.representations)
    if len(set(frequencies).intersection(range(1, count + 1))) < len(frequencies):
        raise ValueError(f"frequencies must be 1 to {count}, none listed twice, not {frequencies}")
    return [int(frequency) - 1 for frequency in frequencies]


def _get_unit_outputs(run: Run, site: str | None) -> np.ndarray:
    """[a, b, unit]. Where a site has units at each of several tokens, the best are taken."""
    try:
        activations = run.activations(site or "hidden")
    except SiteError:
        if site:
            raise
    else:
        if activations.ndim == 3:
            return activations
        site = site or "hidden"
    layer = require_hidden_layer(run, site)
    return layer.select_units(run.activations(f"{site or layer.output}#{layer.address.call}"))


@cache_measure
def fit_unit_outputs(run: Run, site: str | None) -> dict[str, Any]:
    """Each unit's best `frequency`, its `share` there, and its variance as `power`."""
    return vars(fit_activations(_get_unit_outputs(run, site), compute_group_order(run.config)))


def key_frequencies(run: Run, site: str | None = None) -> list[int]:
    """The frequencies whose units, taken together, hold over 1% of the variance at `site`.

    With no `site`, it takes "hidden" or else finds the layer that combines the operands.
    """
    units = fit_unit_outputs(run, site)
    variances = np.bincount(units["frequency"], units["power"])
    return np.flatnonzero(variances > KEY * variances.sum()).tolist()


def compute_neuron_shares(run: Run, site: str | None = None) -> list[float]:
    """Each unit's share of its variance over the table that lies at its best frequency."""
    return fit_unit_outputs(run, site)["share"]


@cache_measure
def logit_fit(run: Run, frequencies: Sequence[int]) -> dict[str, Any]:
    """The least-squares formula Σ α cos(2πk(a + b − c)/p), and the table without it.

    With positive coefficients such a formula is right on every pair, and even a memoriser's are
    positive. The evidence is in `r2`, and in how badly the residual does.
    """
    group = _require_group(run)
    key, spectrum = _index_frequencies(group, frequencies), _decompose_logits(run, group)
    if not spectrum.variance:
        raise ValueError("the logits give every answer the same score, so there is nothing to fit")
    characters = np.array([r.character for r in group.representations])[key]
    formula = (spectrum.coefficients[key] @ characters)[compute_quotients(group.table)]
    return {
        "r2": np.square(spectrum.similarities[key]).sum(),
        "coefficients": spectrum.coefficients[key],
        "formula_accuracy": np.mean(compute_margins(formula, group.outputs)[0] > 0),
        "residual_accuracy": np.mean(spectrum.score_residual(formula, group.domain)[0] > 0),
    }


@cache_measure
def progress_curves(
    run: Run, frequencies: Sequence[int], steps: Sequence[int] | None = None
) -> dict[str, list[float]]:
    """`step`, and the `restricted` and `excluded` loss, at these checkpoints or at all.

    The run's own curves come too, at the same steps.
    """
    group, split = _require_group(run), get_training_mask(run)
    key = _index_frequencies(group, frequencies)
    stages = [run.at(step) for step in (run.checkpoints if steps is None else steps)]
    losses = [_decompose_logits(stage, group).measure_progress(key, split) for stage in stages]
    curves = {name: [stage.curves[name][-1] for stage in stages] for name in run.curves}
    return curves | {name: [each[name] for each in losses] for name in ("restricted", "excluded")}


def draw_control_frequencies(run: Run, key: Sequence[int]) -> list[int]:
    """As many frequencies as `key` has, drawn from the rest, for a control."""
    remaining = np.setdiff1d(range(1, run.config.task.tokens // 2 + 1), key)
    return sorted(np.random.default_rng(run.seed).permutation(remaining)[: len(key)].tolist())


@cache_measure
def measure_representations(run: Run) -> dict[str, Any]:
    """Lists have an entry for each representation. The rest is of the `key` ones together.

    `shares` are of the first operand's embedding as the hidden layer reads it.
    """
    group = _require_group(run)
    spectrum = _decompose_logits(run, group)
    inputs = require_hidden_layer(run).left[np.argsort(group.left)]
    shares = representation_shares(inputs, group.representations)
    key = spectrum.similarities > KEY_SIMILARITY
    return {
        "shares": shares,
        "similarities": spectrum.similarities,
        "key": key,
        "embedding_share": shares[key].sum(),
        "r2": spectrum.shares[key].sum(),
        **spectrum.measure_progress(np.flatnonzero(key).tolist(), get_training_mask(run)),
    }
