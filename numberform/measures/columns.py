"""How an adding network handles one column: where its total is, and what reads it.

The total is n + m + the carry in, from 0 to 2b − 1. Every edit is made at one position alone, and
scored on that position's digit and on the next digit, which shows the carry out. Editing every
position would overwrite each carry with the right one.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from numberform.fits.helix import fit_helix
from numberform.fits.matrices import build_slow_cosines, compute_column_space
from numberform.fits.probes import compute_means
from numberform.fits.sites import (
    Address,
    Forward,
    find_addresses,
    list_calls,
    make_hook,
    read_address,
)
from numberform.fits.views import helix_points
from numberform.measures.cache import cache_measure
from numberform.measures.patching import POSITION
from numberform.models.tasks.addition import Addition
from numberform.store.run import Run

SUMS, HARMONICS = 2000, 3
# A state is some sites' units side by side, each site at one position.
State = Mapping[str, int]
AFTER_N, AFTER_M, AFTER_STAR = ({site: POSITION} for site in ("after n", "after m", "hidden"))


class Columns:
    """Three-digit sums whose middle column takes every carry in, n and m equally often.

    Arrays are [repeat, carry in, n, m, ...]. The columns on either side are drawn at random.
    """

    def __init__(
        self, forward: Forward, base: int, addresses: list[Address], rng: np.random.Generator
    ) -> None:
        self.forward, self.base, self.addresses = forward, base, addresses
        _, self.carry, n, m = np.indices((math.ceil(SUMS / (2 * base**2)), 2, base, base))
        self.total = self.carry + n + m
        self.x = rng.integers(base, size=(*n.shape, 2, POSITION + 2))
        pairs = np.indices((base, base)).reshape(2, -1).T
        for carried in 0, 1:
            chosen = pairs[pairs.sum(1) // base == carried]
            self.x[:, carried, ..., POSITION - 1] = rng.choice(chosen, n[:, 0].shape)
        self.x[..., POSITION] = np.stack([n, m], -1)
        self.inputs = self.x.reshape(self.total.size, 2, -1)

    @cached_property
    def sites(self) -> list[np.ndarray]:
        """The intact values [sums, units] at each address."""
        return [read_address(self.forward, self.inputs, address) for address in self.addresses]

    @property
    def states(self) -> np.ndarray:
        return np.hstack(self.sites, dtype=float).reshape(*self.total.shape, -1)

    def score_change(self, change: np.ndarray, total: Any = None) -> dict[str, float]:
        """With `change` added to the state, how often the digit and the carry are `total`'s."""
        change = np.broadcast_to(change, (*self.total.shape, change.shape[-1]))
        remaining, edits = change.reshape(self.total.size, -1), {}
        for address, intact in zip(self.addresses, self.sites, strict=True):
            own, remaining = np.hsplit(remaining, [intact.shape[1]])
            edits[address] = lambda _, patched=intact + own: patched
        logits = self.forward(self.inputs, make_hook(edits))
        digits = logits.argmax(-1).reshape(*self.total.shape, -1)
        carry, digit = np.divmod(self.total if total is None else total, self.base)
        following = (self.x[..., POSITION + 1].sum(-1) + carry) % self.base
        return {
            "digit": np.mean(digits[..., POSITION] == digit),
            "carry": np.mean(digits[..., POSITION + 1] == following),
        }


def _draw_columns(run: Run, state: State) -> tuple[Columns, Columns, np.random.Generator]:
    """One set of sums to fit on, and another to patch."""
    task = run.config.task
    if not isinstance(task, Addition) or task.carry or task.base < 3:
        raise ValueError(f"expected addition with the standard carry from base 3 up, not {task}")
    forward, rng = run.hooked(), np.random.default_rng([run.seed, 2])
    calls = list_calls(forward, np.zeros((2, POSITION + 2), int))
    addresses = [find_addresses(calls, site, [at])[0] for site, at in state.items()]
    fitted, patched = (Columns(forward, task.base, addresses, rng) for _ in range(2))
    return fitted, patched, rng


def _compute_variance_share(part: np.ndarray, states: np.ndarray) -> float:
    """The variance of a part of the states over theirs, with units on the last axis."""
    held, whole = (a.reshape(-1, a.shape[-1]).var(0).sum() for a in (part, states))
    return held / whole


def _compute_smooth_r2(means: np.ndarray) -> float:
    """Of the three slowest cosines, which rival a helix of two turns. One of them is one turn."""
    cosines = build_slow_cosines(len(means))
    return _compute_variance_share(cosines @ cosines.T @ means, means)


@cache_measure
def fit_total_helix(run: Run) -> dict[str, Any]:
    """Two turns of a helix through the mean state after *, for each total, beside its rivals.

    Any state from which the digit can be read repeats every b totals in the read-out's
    directions, so the fit is made again without them.
    """
    sums = _draw_columns(run, AFTER_STAR)[0]
    states, base = sums.states, sums.base
    means = compute_means(states, sums.total)
    rows = run.unembedding.astype(float)
    read = compute_column_space((rows - rows.mean(0)).T)  # [units, rank]: all that logits use
    unread = means - means @ read @ read.T
    helix = fit_helix(means, [base], shuffles=0)
    circle, rings = helix.coefficients[:2], helix.design.copy()
    rings[:, 2] = np.arange(2 * base) >= base
    return {
        "helix_r2": helix.r2,
        "smooth_r2": _compute_smooth_r2(means),
        "two_rings_r2": _compute_variance_share(rings @ np.linalg.pinv(rings) @ means, means),
        "share_of_circle_read_out": np.square(circle @ read).sum() / np.square(circle).sum(),
        "margin_outside_read_out": fit_helix(unread, [base], shuffles=0).r2
        - _compute_smooth_r2(unread),
        "total_explains": _compute_variance_share(means[sums.total], states),
        "column_explains": _compute_variance_share(states.mean(0), states),
        "points": helix_points(means, base),
    }


@cache_measure
def fit_total_turns(run: Run, state: State) -> dict[str, Any]:
    """Two turns of a helix through any network's mean `state` for each total."""
    sums = _draw_columns(run, state)[0]
    means = compute_means(sums.states, sums.total)
    r2, points = fit_helix(means, [sums.base], shuffles=0).r2, helix_points(means, sums.base)
    accuracy = min(sums.score_change(np.zeros(means.shape[1])).values())
    margin = r2 - _compute_smooth_r2(means)
    return {"helix_r2": r2, "margin": margin, "points": points, "accuracy": accuracy}


@cache_measure
def total_patches(run: Run, state: State = AFTER_STAR) -> dict[str, dict[str, float]]:
    """Move the state after * towards another total: along the mean states, round the helix to
    another digit, or up or down it by one turn. Each move is also made turned at random."""
    fitted, sums, rng = _draw_columns(run, state)
    means, base, total = compute_means(fitted.states, fitted.total), sums.base, sums.total
    another = (total + rng.integers(1, 2 * base, total.shape)) % (2 * base)
    turned = total // base * base + (total + rng.integers(1, base, total.shape)) % base

    def fit_circles(count: int) -> np.ndarray:
        fit = fit_helix(means, [base / turns for turns in range(1, count + 1)], shuffles=0)
        return fit.design[:, :-2] @ fit.coefficients[:-2]

    moves = {
        "total": (means, another),
        "angle": (fit_circles(1), turned),
        "harmonics": (fit_circles(min(HARMONICS, base // 2)), turned),
        "height": (fit_helix(means, [base], shuffles=0).fitted, (total + base) % (2 * base)),
    }
    rotation, found = np.linalg.qr(rng.standard_normal((means.shape[1],) * 2))[0], {}
    for name, (curve, expected) in moves.items():
        change = curve[expected] - curve[total]
        at_random = sums.score_change(change @ rotation, expected)
        found[name] = sums.score_change(change, expected)
        found[name] |= {f"{part}_at_random": share for part, share in at_random.items()}
    return found


def _compute_phase_shift(waves: np.ndarray, base: int) -> float:
    """By how many digits the wave with a carry in leads the wave without, from [carry, units]."""
    return float(np.angle(np.vdot(*waves)) * base / (2 * np.pi))


@cache_measure
def sum_wave(run: Run) -> dict[str, dict[str, float]]:
    """The cos and sin of 2π(n + m)/b in the state after m, and the answer without them.

    That wave is one of the state's products, which are whatever is not a function of n plus a
    function of m. The wave in n − m is another, which adding has no use for.
    """
    fitted, sums, _ = _draw_columns(run, AFTER_M)
    after_n, after_m, base = _draw_columns(run, AFTER_N)[0].states, fitted.states, sums.base
    before, spectrum = (np.fft.fft2(states.mean(0), axes=(1, 2)) for states in (after_n, after_m))
    j, k = np.indices((base, base))  # of the spectrum [carry, j, k, units]
    products, slowest = (j > 0) & (k > 0), (j == 1) | (j == base - 1)
    terms = {
        "sum": slowest & (k == j),
        "difference": slowest & (k == base - j),
        "other_products": products & ~(slowest & (k == j)),
        "all_products": products,
    }
    parts = {n: np.fft.ifft2(spectrum * t[..., None], axes=(1, 2)).real for n, t in terms.items()}
    found = {
        name: sums.score_change(-part) | {"share": _compute_variance_share(part, after_m)}
        for name, part in parts.items()
    }
    other_carry = sums.total + 1 - 2 * sums.carry
    found["swapped"] = sums.score_change(parts["sum"][::-1] - parts["sum"], other_carry)
    shifts = {
        "after_n": _compute_phase_shift(before[:, 1, 0], base),
        "after_m": _compute_phase_shift(spectrum[:, 1, 1], base),
    }
    return found | {"shift": shifts}
