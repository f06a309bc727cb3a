"""Finds the group operation inside a table of answers.

A rule is `answer = outputs[left[a] · right[b]]`. It may leave out some operands, such as zero in
a multiplication. Its three maps need not be one-to-one, as in a² + b² and (a + b)², and some
cells of the table may differ from it, as corrupted labels do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from numberform.fits.groups import compute_powers, find_generator, is_prime
from numberform.fits.matrices import build_waves
from numberform.fits.representations import Representation, compute_quotients, irreducibles

OUTSIDE = -1  # the element of a token that the rule leaves out
MIN_AGREEMENT = 0.5  # of a rule with its table, on a scale from chance, 0, to every cell, 1
MIN_INEXACT_TOKENS = 7  # a smaller random table can reach that agreement
MAX_PIVOTS, REPAIR_ROUNDS = 128, 3
EXPONENTS = {1: "", 2: "²", 3: "³", 4: "⁴"}


@dataclass(frozen=True, eq=False)
class TableRule:
    answers: np.ndarray  # [a, b]: the table
    table: np.ndarray  # [g, h]: the group's
    order: np.ndarray | None  # the powers of the least generator, if the group is cyclic
    left: np.ndarray  # [tokens]: each first operand's element, or OUTSIDE
    right: np.ndarray
    outputs: np.ndarray  # [elements]: each product's answer
    terms: tuple[str, str] | None = None  # such as ("a", "− b"), if the tokens are residues
    log_base: int | None = None  # the number or token whose powers order the elements
    has_output_function: bool = False  # whether the answer is F(sum), and not the sum of `terms`

    @cached_property
    def representations(self) -> list[Representation]:
        """All but the trivial one. A cyclic group's are its frequencies, from 1 up."""
        if self.order is None:
            return irreducibles(self.table)
        size = len(self.table)
        waves = enumerate(build_waves(size, range(1, size // 2 + 1), self.order), 1)
        bases = [wave[:, :1] if 2 * k == size else wave for k, wave in waves]  # that sin is zero
        return [Representation(1, b[:, 0], b / np.linalg.norm(b, axis=0)) for b in bases]

    @cached_property
    def token_bases(self) -> list[list[np.ndarray]]:
        """For each operand and representation, its `get_token_basis`."""
        return [[self.get_token_basis(i, [r]) for r in self.representations] for i in (0, 1)]

    @cached_property
    def products(self) -> np.ndarray:
        """[a, b]: an element, which is arbitrary outside `domain`."""
        return self.table[np.ix_(self.left, self.right)]

    @property
    def domain(self) -> np.ndarray:
        return np.outer(self.left != OUTSIDE, self.right != OUTSIDE)

    @cached_property
    def matches(self) -> np.ndarray:
        """[a, b]: the cells that follow the rule."""
        return self.domain & (self.outputs[self.products] == self.answers)

    @property
    def agreement(self) -> float:
        """The share of its domain that follows the rule, from chance, 0, to all of it, 1."""
        cells = self.answers[self.domain]
        chance = np.bincount(cells).max()
        return (self.matches.sum() - chance) / max(len(cells) - chance, 1)

    @property
    def is_bijective(self) -> bool:
        maps = self.left[self.left != OUTSIDE], self.right[self.right != OUTSIDE], self.outputs
        return all(len(each) == len(set(each)) == len(self.outputs) for each in maps)

    @property
    def difference(self) -> str:
        """The first operand's element less the second's, in terms of the tokens."""
        first, second = self.terms or ("a", "+ b")
        return f"{first} {'−' if second[0] == '+' else '+'}{second[1:]}"

    def get_token_basis(self, operand: int, chosen: Sequence[Representation]) -> np.ndarray:
        """[tokens, rank]: orthonormal, and spans the centred entries of these at an operand."""
        elements = (self.left, self.right)[operand]
        inside = elements != OUTSIDE
        entries = np.hstack([np.empty((len(elements), 0)), *(r.basis[elements] for r in chosen)])
        return orthonormalise_columns((entries - entries[inside].mean(0)) * inside[:, None])


def orthonormalise_columns(columns: np.ndarray) -> np.ndarray:
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, values > 1e-8]


def find_group(answers: ArrayLike) -> TableRule | None:
    """The group of a table that is a group's under some labels. Its elements are the answers."""
    answers = np.asarray(answers)
    tokens = np.arange(len(answers))
    start = np.argmax(answers.diagonal() == tokens)  # the identity, if the table has one
    left, right = answers[:, start], answers[start]
    table = answers[np.ix_(np.argsort(left), np.argsort(right))]
    try:
        compute_quotients(table)
    except ValueError:
        return None
    cycles = np.full_like(table, answers[start, start])  # [g, k]: g to the power of k
    for k in tokens[1:]:
        cycles[:, k] = table[cycles[:, k - 1], tokens]
    order = next(iter(cycles[(np.sort(cycles) == tokens).all(1)]), None)
    return TableRule(answers, table, order, left, right, tokens)


def _find_modes(keys: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """[size]: the most frequent of the `values` for each key. Both are below `size`."""
    counts = np.bincount((keys * size + values).ravel(), minlength=size * size)
    return counts.reshape(size, size).argmax(1)


def _name_term(values: np.ndarray, operand: str, function: str) -> str:
    """Such as "+ a", "− 2b" or "+ a²" for the `values` at 0, 1, 2 and so on, or "+ f(a)"."""
    size, factor = len(values), int(values[1])
    for exponent, suffix in EXPONENTS.items():
        if (values == factor * np.arange(size) ** exponent % size).all():
            sign, factor = ("+", factor) if 2 * factor <= size else ("−", size - factor)
            return f"{sign} {'' if factor == 1 else factor}{operand}{suffix}"
    return f"+ {function}({operand})"


def _propose_cyclic_rules(
    answers: np.ndarray, order: np.ndarray, log_base: int | None
) -> Iterator[TableRule]:
    """f(a) + g(b), and then each F(a + kb), where the token `order[k]` stands for k."""
    size, tokens = len(order), len(answers)
    indices = np.arange(size)
    group = np.add.outer(indices, indices) % size, indices
    elements = np.full(tokens, OUTSIDE)
    elements[order] = indices
    cells = answers[np.ix_(order, order)]

    def build_rule(f: np.ndarray, g: np.ndarray) -> Iterator[TableRule]:
        sums = np.add.outer(f, g) % size
        if f.any() and g.any() and np.bincount(sums.ravel(), minlength=size).all():
            a, b = ("log(a)", "log(b)") if log_base else "ab"
            terms = (
                _name_term(f, a, "f").removeprefix("+ ").replace("− ", "−"),
                _name_term(g, b, "g"),
            )
            left, right = (np.where(elements == OUTSIDE, OUTSIDE, h[elements]) for h in (f, g))
            outputs = _find_modes(sums, cells, tokens)[:size]
            has_function = bool((outputs != order).any())
            yield TableRule(answers, *group, left, right, outputs, terms, log_base, has_function)

    sums = elements[cells] % size
    f = _find_modes(indices[:, None], (sums - sums[0]) % size, size)
    g = _find_modes(indices, (sums - f[:, None]) % size, size)
    yield from build_rule((f - f[0]) % size, (g - g[0]) % size)
    for factor in sorted(range(1, size), key=lambda k: min(k, size - k)):
        yield from build_rule(indices, factor * indices % size)


def _propose_subtable_rule(answers: np.ndarray, table: np.ndarray) -> Iterator[TableRule]:
    """The group, under any labels, in the rows and columns of `table` with the most answers."""
    lines, maps = [], []
    for rows in table, table.T:
        _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        answer_counts = np.array([len(set(rows[index])) for index in first])
        lines.append(np.sort(first[answer_counts == answer_counts.max()]))
        maps.append(first[inverse])
    outputs, cells = np.unique(table[np.ix_(*lines)], return_inverse=True)
    group = find_group(cells) if len(lines[0]) == len(lines[1]) == len(outputs) > 2 else None
    if group:
        elements = np.full((2, len(table)), OUTSIDE)
        elements[0, lines[0]], elements[1, lines[1]] = group.left, group.right
        left, right = elements[0, maps[0]], elements[1, maps[1]]
        base = None if group.order is None else int(outputs[group.order[1]])
        yield replace(
            group, answers=answers, left=left, right=right, outputs=outputs, log_base=base
        )


def _repair_table(table: np.ndarray) -> np.ndarray:
    """Replace each cell by a majority vote, which restores a corrupted group table.

    In a group, ab = (ay)(xy)⁻¹(xb). So among the pivots (x, y) with one answer, the cell ab is
    one fixed function of the cells ay and xb. Each pivot votes on that function, then on each cell.
    """
    tokens = np.arange(len(table))
    pivots = np.argwhere(table == np.bincount(table.ravel()).argmax())[:MAX_PIVOTS]
    votes = np.zeros((len(table),) * 3, np.uint8)
    for row, column in pivots:
        votes[table[:, column, None], table[row], table] += 1
    function = votes.argmax(2)
    votes[:] = 0
    for row, column in pivots:
        votes[tokens[:, None], tokens, function[np.ix_(table[:, column], table[row])]] += 1
    return votes.argmax(2)


def _propose_rules(answers: np.ndarray) -> Iterator[TableRule]:
    """The most familiar rules first."""
    tokens = len(answers)
    orders = [(np.arange(tokens), 0)]
    for prime in tokens, tokens + 1:  # with a token for zero, and without one
        if is_prime(prime) and prime > 3:
            base = find_generator(prime)
            orders.append((compute_powers(base, prime) - (prime - tokens), base))
    proposals = [_propose_cyclic_rules(answers, order, base or None) for order, base in orders]
    for rules in proposals:
        yield from islice(rules, 1)
    for rules in proposals:
        yield from rules
    table = answers
    for _ in range(REPAIR_ROUNDS):
        yield from _propose_subtable_rule(answers, table)
        table = _repair_table(table)
    yield from _propose_subtable_rule(answers, table)


def find_rule(answers: ArrayLike) -> TableRule | None:
    """The rule that agrees best with a square table of tokens, or None if none agrees well."""
    best, best_agreement = None, MIN_AGREEMENT
    for rule in _propose_rules(np.asarray(answers)):
        if (agreement := rule.agreement) == 1:
            return rule
        if agreement > best_agreement and len(rule.answers) >= MIN_INEXACT_TOKENS:
            best, best_agreement = rule, agreement
    return best
