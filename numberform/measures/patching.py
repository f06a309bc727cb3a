"""Interventions on a trained RNN. All use the centred basis and fresh 6-digit sums."""

from functools import partial
from typing import Any

import numpy as np

from numberform.fits.helix import helix_basis
from numberform.fits.interventions import (
    Subspace,
    ablate,
    interchange,
    keep,
    prepare_edits,
    rotate_edit,
)
from numberform.fits.matrices import compute_components
from numberform.fits.probes import compute_interchange, compute_means, fit_probe
from numberform.fits.sites import Forward
from numberform.measures.addition import fresh_sums
from numberform.measures.cache import cache_measure
from numberform.models.presets import Adder
from numberform.models.tasks.base import Pairs
from numberform.store.run import Run

DIGITS, PAIRS, RANDOM_ORDERS = 6, 2000, 5
POSITION = 1  # it has a carry in, and it and the next position lie within the trained digits
LINE = 2  # the linear term's column in the helix basis


def hooked(run: Run) -> Forward:
    """The run's torch module as the callable over arrays that `fits.intervene` takes."""
    return run.hooked()


def _draw_sums(run: Run[Adder], pairs: int = PAIRS) -> Pairs:
    return fresh_sums(run.config.task.rule, DIGITS, pairs, run.seed)


def count_exact_harmonics(base: int) -> int:
    """The harmonics at which, with the line and the constant, the basis spans every digit."""
    return (base - 1) // 2


@cache_measure
def score_replacements(run: Run[Adder], side: str) -> dict[str, dict[str, float]]:
    """Accuracy per digit and per answer, with one side replaced by each of several fits."""
    (x, y), rng = _draw_sums(run), np.random.default_rng(run.seed)
    compute_logits, design = prepare_edits(run.hooked(), x, side), helix_basis(run.config.task.base)
    helix = Subspace.of_digits(design)
    pca = Subspace.of_digits(compute_components(getattr(run, side).astype(float), 3))
    shuffled = [Subspace.of_digits(rng.permutation(design)) for _ in range(RANDOM_ORDERS)]
    edits = {
        "helix": [keep(helix)],
        "equal_random_change": [rotate_edit(keep(helix), run.seed)],
        "pca": [keep(pca)],
        "residual": [ablate(helix)],
        "random_order": [*map(keep, shuffled)],
    }
    right = {n: np.argmax([*map(compute_logits, each)], -1) == y for n, each in edits.items()}
    return {
        "digit": {name: digits.mean() for name, digits in right.items()},
        "answer": {name: digits.all(-1).mean() for name, digits in right.items()},
    }


@cache_measure
def score_moved_digit(run: Run[Adder]) -> dict[str, float]:
    """Move one operand's helix coordinates from a to c: how often is the digit right for c?"""
    x, base = _draw_sums(run, 500)[0], run.config.task.base
    compute_logits = prepare_edits(run.hooked(), x, "n", [POSITION])
    helix, hits = Subspace.of_digits(helix_basis(base)), []
    for shift in range(1, base):
        donors, moved = (np.arange(base) + shift) % base, x.copy()
        moved[:, 0, POSITION] = donors[x[:, 0, POSITION]]
        expected = run.config.task.rule.add(moved[:, 0], moved[:, 1])[:, POSITION]
        edit = interchange(helix, donors)
        edits = edit, rotate_edit(edit, run.seed)
        hits.append([np.mean(compute_logits(e)[:, POSITION].argmax(1) == expected) for e in edits])
    return dict(zip(("moved_digit", "moved_at_random"), np.mean(hits, 0), strict=True))


@cache_measure
def score_line_ablation(run: Run[Adder]) -> dict[str, float]:
    """The drop in accuracy at one position and at the next, with that position's line ablated."""
    (x, y), drops = _draw_sums(run), dict[str, float]()
    compute_logits = prepare_edits(run.hooked(), x, "embedding", [POSITION])
    edit = ablate(Subspace.of_digits(helix_basis(run.config.task.base), [LINE]))
    intact = (compute_logits(lambda values: values).argmax(-1) == y).mean(0)
    for suffix, each in ("", edit), ("_at_random", rotate_edit(edit, run.seed)):
        accuracy = (compute_logits(each).argmax(-1) == y).mean(0)
        own, following = (intact - accuracy)[POSITION : POSITION + 2]
        drops |= {f"own_drop{suffix}": own, f"next_drop{suffix}": following}
    return drops


@cache_measure
def score_harmonics(run: Run[Adder], side: str) -> list[float]:
    """Whole-answer accuracy with 1, 2, ... harmonics kept, while that leaves something out."""
    (x, y), base = _draw_sums(run), run.config.task.base
    compute_logits = prepare_edits(run.hooked(), x, side)
    periods = (base / np.arange(1, count + 1) for count in range(1, count_exact_harmonics(base)))
    kept = (Subspace.of_digits(helix_basis(base, each.tolist())) for each in periods)
    return [(compute_logits(keep(span)).argmax(-1) == y).all(1).mean() for span in kept]


@cache_measure
def score_carry_direction(run: Run[Adder]) -> dict[str, Any]:
    """Read the carry from the hidden state, then flip it along one direction on other sums."""
    (x, y), base = _draw_sums(run, 2 * PAIRS), run.config.task.base
    states, after = run.activations("hidden", x, POSITION).astype(float), POSITION + 1
    plain_sum = x[:, :, after].sum(1) % base
    carries = (y[:, after] != plain_sum).astype(int)
    fitted, held_out = slice(PAIRS), slice(PAIRS, None)
    probe = fit_probe(states[fitted], carries[fitted])
    means = compute_means(states[fitted], carries[fitted])
    states, carries, rng = states[held_out], carries[held_out], np.random.default_rng(run.seed)
    donors = np.where(carries, *(rng.choice(np.flatnonzero(carries == c), PAIRS) for c in (0, 1)))
    expected = (plain_sum[held_out] + 1 - carries) % base
    scores = {"probe_accuracy": probe.score_accuracy(states, carries)}
    compute_logits = prepare_edits(run.hooked(), x[held_out], "hidden", [POSITION])
    for name, ends in ("probe", probe.weights.T), ("mean_difference", means):
        edit = partial(np.add, compute_interchange(states, states[donors], ends[1] - ends[0]))
        for way, each in ("along", edit), ("at_random_like", rotate_edit(edit, run.seed)):
            digits = compute_logits(each)[:, after].argmax(1)
            scores[f"flipped_{way}_{name}"] = np.mean(digits == expected)
    return scores
