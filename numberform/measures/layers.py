"""Finds the layer of units in which a network on a table combines its two operands."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from numberform.fits.sites import (
    BATCH,
    Address,
    Edit,
    Forward,
    list_calls,
    make_hook,
    record_values,
)
from numberform.fits.table_rules import TableRule, find_rule
from numberform.models.tasks.table import list_all_pairs
from numberform.store.run import Run

ROUNDING_SHARE = 1e-10  # an operand's share of a layer's variance, if it is only rounding


@dataclass(frozen=True, eq=False)
class Layer:
    """The units of one call of a site, at `index` along its axes of tokens or heads."""

    address: Address
    index: tuple[int, ...]
    left: np.ndarray = field(repr=False)  # [a, unit]: the mean over b
    right: np.ndarray = field(repr=False)  # [b, unit]: the mean over a

    def __str__(self) -> str:
        call = f" (call {self.address.call + 1})" if self.address.call else ""
        index = f", position {', '.join(map(str, self.index))}," if self.index else ""
        return f'"{self.address.site}"{call}{index}'

    @property
    def output(self) -> str:
        """The site that holds the units' outputs."""
        return "after " + self.activation if self.activation else self.address.site

    @property
    def activation(self) -> str:
        site = self.address.site
        return site.removeprefix("before ") if site.startswith("before ") else ""

    def select_units(self, values: np.ndarray) -> np.ndarray:
        """A view of these units among the site's values, whose examples come first."""
        selection: Any = (..., *self.index, slice(None))
        return values[selection]

    def compute_powers(self, rule: TableRule) -> np.ndarray:
        """[operand, representation, unit]: the sum of squares in each of `rule.token_bases`."""
        operands = zip((self.left, self.right), rule.token_bases, strict=True)
        return np.array([[np.square(b.T @ table).sum(0) for b in each] for table, each in operands])

    def edit_units(self, forward: Forward, x: np.ndarray, site: str, edit: Edit) -> np.ndarray:
        """The logits for `x`, with `edit` applied to these units [examples, unit] at `site`."""

        def edit_values(values: np.ndarray) -> np.ndarray:
            values = values.copy()
            self.select_units(values)[:] = edit(self.select_units(values))
            return values

        return forward(x, make_hook({replace(self.address, site=site): edit_values}))


def _list_layers(forward: Forward, tokens: int, calls: Sequence[Address]) -> list[Layer]:
    """Every layer, at these calls, that depends on both operands."""
    left: dict[Address, list[np.ndarray]] = {call: [] for call in calls}
    right: dict[Address, np.ndarray] = {}
    size = max(1, BATCH // tokens) * tokens  # whole rows of the table
    for x in np.split(list_all_pairs(tokens), range(size, tokens**2, size)) if calls else []:
        values = record_values(forward, x, {(call.site, call.call) for call in calls})
        for call in calls:
            value = call.select_view(values[call.site, call.call])
            grid = value.reshape(-1, tokens, *value.shape[1:])
            left[call].append(grid.mean(1, float))
            right[call] = right.get(call, 0) + grid.sum(0, float) / tokens
    layers = []
    for call in calls:
        means = np.stack([np.concatenate(left[call]), right[call]])  # [operand, token, ..., unit]
        for index in np.ndindex(means.shape[2:-1]):
            tables = means[:, :, *index]
            threshold = ROUNDING_SHARE * np.square(tables).mean(1).sum()
            if np.isfinite(tables).all() and tables.var(1).sum(1).min() > threshold:
                layers.append(Layer(call, index, *tables))
    return layers


def _select_best_layer(forward: Forward, layers: Sequence[Layer], rule: TableRule) -> Layer:
    """The layer with the most periodic units. One that does not affect the logits ranks last."""
    x = np.column_stack([range(len(rule.answers))] * 2)[:16]
    intact = forward(x, lambda site, position, value: value)

    def rank_layer(layer: Layer) -> tuple[bool, float]:
        powers = layer.compute_powers(rule).sum(0)
        shares = powers.max(0) / np.maximum(powers.sum(0), ROUNDING_SHARE * powers.max())
        noise = np.random.default_rng(0).standard_normal((len(x), len(shares)))
        patched = layer.edit_units(forward, x, layer.output, lambda _: noise)
        return not np.array_equal(patched, intact), shares @ shares

    return max(layers, key=rank_layer)


def find_hidden_layer(
    run: Run, site: str | None = None, rule: TableRule | None = None
) -> Layer | None:
    """The layer that best combines the operands, at any site or at `site`, if there is one.

    The inputs of activation functions are tried first, and then the other sites.
    """
    forward, task = run.hooked(), run.config.task
    sample = record_values(forward, np.zeros((2, 2), int))
    calls = [
        call
        for call in list_calls(forward, np.zeros(2, int))
        if call.example_axis is not None and len(call.shape) > 1 and site in (None, call.site)
        if sample[call.site, call.call].dtype.kind == "f"
    ]
    inputs = [call for call in calls if site is None and call.site.startswith("before ")]
    layers = _list_layers(forward, task.tokens, inputs) or _list_layers(forward, task.tokens, calls)
    if len(layers) < 2:
        return next(iter(layers), None)
    # A table with no rule is searched for frequencies over its tokens, as they are numbered.
    addition = np.add.outer(range(task.tokens), range(task.tokens)) % task.tokens
    rule = rule or find_rule(task.answers) or find_rule(addition)
    assert rule
    return _select_best_layer(forward, layers, rule)


def require_hidden_layer(run: Run, site: str | None = None) -> Layer:
    layer = find_hidden_layer(run, site)
    if layer is None:
        selection = f"at {site!r}" if site else "at any site"
        raise ValueError(
            f"{run.config.network} has no units that depend on both operands, {selection}"
        )
    return layer
