"""The irreducible representations of a finite group, found from its multiplication table alone.

`table[a, b]` is the token of the product ab. The representations of a cyclic group are its
frequencies, so everything here holds for modular arithmetic too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numberform.fits.matrices import as_matrix

MAX_ELEMENTS = 1024
EIGENVALUE_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Representation:
    """An irreducible representation ρ. A complex one stands for its conjugate too, since real
    weights cannot hold one without the other."""

    dimension: int
    character: np.ndarray = field(repr=False)  # [tokens]: the real part of the trace of ρ(g)
    basis: np.ndarray = field(repr=False)  # [tokens, rank]: orthonormal, spans the entries of ρ(g)


def compute_quotients(table: ArrayLike) -> np.ndarray:
    """[g, c]: the token of g c⁻¹. Refuses a table that is not a group's."""
    table = np.asarray(table)
    if table.ndim != 2 or not 0 < len(table) == table.shape[1] or table.dtype.kind not in "iu":
        raise ValueError(f"expected a square table of tokens, not {table.dtype} {table.shape}")
    if len(table) > MAX_ELEMENTS:
        raise ValueError(f"{len(table):,} elements are past the limit of {MAX_ELEMENTS:,}")
    tokens = np.arange(len(table))
    if (np.sort(table) != tokens).any() or (np.sort(table.T) != tokens).any():
        raise ValueError("the table is not a group's: each row and column must hold every token")
    # The elements that associate with all others are closed under products (Light's test).
    is_verified = np.zeros(len(table), bool)
    while not is_verified.all():
        g = int(is_verified.argmin())
        if (table[table[:, g]] != table[:, table[g]]).any():
            raise ValueError(
                f"the table is not a group's: (a{g})b and a({g}b) differ for some a, b"
            )
        products = np.array([g])
        while not is_verified[products].all():
            is_verified[products] = True
            products = table[np.ix_(is_verified, is_verified)]
    return np.argsort(table, axis=0)


def irreducibles(table: ArrayLike) -> list[Representation]:
    """Every representation but the trivial one, the smallest first.

    Convolving with a function of the conjugacy class multiplies each representation's entries by
    one number. So the eigenspaces of such a convolution, drawn at random, are those entries.
    """
    quotient_table = compute_quotients(table)
    tokens, identity = len(quotient_table), quotient_table[0, 0]
    classes = quotient_table[np.asarray(table), np.arange(tokens)[:, None]].min(0)  # least member
    convolution = np.random.default_rng(0).standard_normal(tokens)[classes][quotient_table]
    values, vectors = np.linalg.eigh(convolution + convolution.T)
    breaks = np.flatnonzero(np.diff(values) > EIGENVALUE_TOLERANCE * abs(values).max()) + 1
    results = []
    for basis in np.split(vectors, breaks, axis=1):
        rank = basis.shape[1]  # d², or 2d² for a complex pair
        dimension = math.isqrt(rank if math.isqrt(rank) ** 2 == rank else rank // 2)
        character = basis @ basis[identity] * tokens * dimension / rank
        results.append(Representation(dimension, character, basis))
    return sorted(results, key=lambda r: (r.dimension, *-r.character.round(6)))[1:]


def representation_shares(array: Any, representations: Sequence[Representation]) -> np.ndarray:
    """The share of the variance of an array [tokens, columns] that lies in each representation."""
    matrix = as_matrix(array)
    matrix -= matrix.mean(0)
    bad_sizes = {len(r.basis) for r in representations} - {len(matrix)}
    if bad_sizes:
        raise ValueError(
            f"the matrix has {len(matrix)} rows, and the group {min(bad_sizes)} elements"
        )
    powers = np.array([np.square(r.basis.T @ matrix).sum() for r in representations])
    return powers / np.square(matrix).sum()


def name_representations(table: ArrayLike, representations: Sequence[Representation]) -> list[str]:
    """What to call each of `irreducibles(table)`: its dimension, unless it has a common name."""
    table = np.asarray(table)
    involutions = table.diagonal() == compute_quotients(table)[0, 0]
    linear = [r for r in representations if r.dimension == 1]
    sign = linear[0].character if len(linear) == 1 else np.nan

    def is_standard(character: np.ndarray, d: int) -> bool:
        """Its character is the number of fixed points less one, which is d − 2 for a swap."""
        has_swaps = np.isclose(character[involutions], d - 2).any()
        return len(table) == math.factorial(d + 1) and has_swaps and character.min() > -1.5

    def name_representation(r: Representation) -> str:
        if r.basis.shape[1] == r.dimension == len(linear) == 1:
            return "sign"
        if is_standard(r.character, r.dimension):
            return "standard"
        if is_standard(r.character * sign, r.dimension):
            return "standard × sign"
        return f"{r.dimension}-dim"

    results = [name_representation(r) for r in representations]
    return [
        f"{each} #{results[: i + 1].count(each)}" if results.count(each) > 1 else each
        for i, each in enumerate(results)
    ]
