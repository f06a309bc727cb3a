"""Edit a subspace inside a network, always beside a matched random control.

An edit gets a table [tokens, units], such as the "unembedding", or activations [examples, ...,
units], such as "hidden". `fits.sites` says what a network, a site and a position are.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import numpy as np
from scipy.special import softmax

from numberform.fits.sites import (
    Address,
    Edit,
    Forward,
    Hook,
    SiteError,
    find_addresses,
    list_calls,
    make_hook,
    record_values,
)

EMBEDDING = ("embedding", "n", "m")  # the site "embedding" stands for both operands


@dataclass(frozen=True)
class Subspace:
    """Functions of the digit (a helix), or directions among the units (a probe)."""

    projector: np.ndarray
    over: Literal["digits", "units"]

    @classmethod
    def of_digits(cls, basis: np.ndarray, terms: Sequence[int] | slice = slice(None)) -> Self:
        """Some terms of a least-squares fit to all of `basis` [digits, terms]."""
        return cls(basis[:, terms] @ np.linalg.pinv(basis, 1e-9)[terms], "digits")

    @classmethod
    def of_units(cls, directions: np.ndarray) -> Self:
        """The span of `directions` [count, units]."""
        rows = np.atleast_2d(directions)
        return cls(np.linalg.pinv(rows) @ rows, "units")

    def project_values(self, values: np.ndarray) -> np.ndarray:
        size, shape = len(self.projector), list(values.shape)
        if self.over == "units":
            if shape[-1] != size:
                raise ValueError(
                    f"the subspace has {size} units, but the site's values are {shape}"
                )
            return values @ self.projector
        if shape[0] != size:
            raise ValueError(
                f"the subspace's basis has {size} rows, but the site's values are {shape}. A table "
                "has a row for each digit, and a hidden site one for each example: there, use "
                "Subspace.of_digits(basis[digits]) with each example's digit, or Subspace.of_units"
            )
        return np.tensordot(self.projector, values, 1)


def replace(subspace: Subspace, target: np.ndarray) -> Edit:
    """Give the subspace what `target` has in it."""
    return lambda v: v + subspace.project_values(target - v)


def interchange(subspace: Subspace, donors: np.ndarray) -> Edit:
    """Give row i what row `donors[i]` has in the subspace."""
    return lambda v: v + subspace.project_values(v)[donors] - subspace.project_values(v)


def ablate(subspace: Subspace) -> Edit:
    """Give every row the rows' mean in the subspace."""
    return lambda v: v - subspace.project_values(v) + subspace.project_values(v).mean(0)


def keep(subspace: Subspace) -> Edit:
    """Ablate all but the subspace: replace the values by their fit."""
    return lambda v: v.mean(0) + subspace.project_values(v) - subspace.project_values(v).mean(0)


@dataclass(frozen=True)
class Outcome:
    """Logits [examples, ..., tokens]. The control has the same change, rotated at random."""

    patched_logits: np.ndarray
    control_logits: np.ndarray

    @property
    def patched(self) -> np.ndarray:
        return self.patched_logits.argmax(-1)

    @property
    def control(self) -> np.ndarray:
        return self.control_logits.argmax(-1)

    @property
    def patched_probabilities(self) -> np.ndarray:
        return softmax(self.patched_logits, -1)

    @property
    def control_probabilities(self) -> np.ndarray:
        return softmax(self.control_logits, -1)


def _edit_table_at_positions(
    forward: Forward, x: np.ndarray, table: Address, positions: Collection[int], edit: Edit
) -> np.ndarray:
    """A table serves every position, so its edit is applied to the first site that reads it."""

    def run_intact(inputs: np.ndarray, hook: Hook) -> np.ndarray:
        return hook("logits", 0, forward(inputs, hook))

    def run_edited(inputs: np.ndarray, hook: Hook) -> np.ndarray:
        edit_table = make_hook({table: edit})
        return run_intact(inputs, lambda site, call, v: hook(site, call, edit_table(site, call, v)))

    def splice_outputs(addresses: list[Address]) -> np.ndarray:
        edits = {a: lambda _, a=a: a.select_view(edited[a.site, a.call]) for a in addresses}
        return run_intact(x, make_hook(edits))

    intact, edited = record_values(run_intact, x), record_values(run_edited, x)
    calls = [call for call in list_calls(run_intact, x[0]) if call.example_axis is not None]
    changed = (c.site for c in calls if (intact[c.site, c.call] != edited[c.site, c.call]).any())
    reader = next(changed, "logits")
    spliced = splice_outputs(find_addresses(calls, reader))
    if not np.allclose(spliced, edited["logits", 0], 1e-3, 1e-4):
        raise SiteError(
            f"an edit of {table.site!r} cannot be limited to positions, since no one submodule's "
            f"output holds all that is read from it: edit a site such as {reader!r} instead"
        )
    return splice_outputs(find_addresses(calls, reader, positions))


def prepare_edits(
    forward: Forward, x: np.ndarray, site: str, positions: Collection[int] | None = None
) -> Callable[[Edit], np.ndarray]:
    """A function from an edit to the logits. It acts at the token `positions`, or on all `site`."""
    calls = list_calls(forward, x[0])
    operands = [call for call in calls if call.site in ("n", "m")]
    if site == "embedding" and operands and np.ndim(x) == 2:  # token 0 is n, and token 1 is m
        renamed = [Address(site, index, None, None, ()) for index in range(len(operands))]
        addresses = [operands[found.call] for found in find_addresses(renamed, site, positions)]
    elif site == "embedding" and operands:
        addresses = [found for name in "nm" for found in find_addresses(calls, name, positions)]
    else:
        first, *others = find_addresses(calls, site)
        is_table = first.example_axis is None and first.token_axis is None and not others
        if is_table and positions is not None and not operands:
            return partial(_edit_table_at_positions, forward, x, first, positions)
        addresses = find_addresses(calls, site, positions)
    return lambda edit: forward(x, make_hook(dict.fromkeys(addresses, edit)))


def rotate_edit(edit: Edit, seed: int) -> Edit:
    """The control for an edit: the same change, rotated at random."""

    def edit_rotated(values: np.ndarray) -> np.ndarray:
        q, r = np.linalg.qr(np.random.default_rng(seed).standard_normal(values.shape[-1:] * 2))
        return values + (edit(values) - values) @ (q * np.sign(np.diag(r)))

    return edit_rotated


def intervene(
    forward: Forward,
    x: np.ndarray,
    site: str,
    edit: Edit,
    positions: Collection[int] | None = None,
    seed: int = 0,
) -> Outcome:
    compute_logits = prepare_edits(forward, x, site, positions)
    return Outcome(compute_logits(edit), compute_logits(rotate_edit(edit, seed)))
