"""Networks built by hand to add as the circuit claims say, with flaws that can be turned on."""

from dataclasses import dataclass

import numpy as np

from numberform import Adder, Modular, Run
from numberform.fits.matrices import build_planes, build_slow_cosines
from numberform.measures.token_orders import compute_group_order
from tests.synthetic import SEEDS, build_run

BASE, PHASES = 7, 8


def rebuild_run(kind, run, **origin):
    return kind(run.config, run.seed, run.curves, run.embeddings, run.checkpoints, origin)


@dataclass(frozen=True)
class Clock:
    """Adds with a wave in n + m, which the carry turns, and a helix over the total."""

    turn: float = 1  # the digits by which a carry in turns the wave
    backup: float = 0  # the share of the digit that comes from the plain total, past the wave
    gated: bool = False  # whether the digit needs the wave's second harmonic too
    smooth: float = 0  # the size of an unread smooth curve over the total
    twist: float = 0  # the digits by which the helix's upper turn is out of line with the lower
    bypass: str = ""  # "digit" or "carry", which then goes round the state after *

    def __call__(self, x, hook):
        def compute_wave(digits):
            return np.exp(2j * np.pi * digits / BASE)

        def apply_hook(name, position, *values):
            """Each complex value takes two units."""
            return hook(name, position, np.column_stack(values).astype(complex).view(float))

        carry, logits = np.zeros(len(x), int), []
        for i, (n, m) in enumerate(x.transpose(2, 1, 0)):
            apply_hook("after n", i, compute_wave(n), carry)
            waves = (
                compute_wave(n + m + self.turn * carry),
                compute_wave(2 * (n + m)),
                compute_wave(n - m),
            )
            summed, faster, _, total = (
                apply_hook("after m", i, *waves, n + m + carry).view(complex).T
            )
            total = total.real.round().astype(int)
            hand = (1 - self.backup) * summed + self.backup * compute_wave(total) + 0.05
            hand = np.where(self.gated & (abs(faster) < 0.5), -hand, hand)
            twisted = hand * compute_wave(self.twist * (total >= BASE))
            unread = self.smooth * build_slow_cosines(2 * BASE)[total]
            held, height = (
                apply_hook("hidden", i, twisted, total / BASE, unread).view(complex).T[:2]
            )
            high = height.real * BASE > BASE - 0.5
            hand = hand if self.bypass == "digit" else held / compute_wave(self.twist * high)
            carry = (total >= BASE if self.bypass == "carry" else high).astype(int)
            logits.append(np.outer(hand, compute_wave(-np.arange(BASE))).real)
        return np.stack(logits, 1)


class ClockRun(Run):
    def hooked(self):
        return Clock(**self.origin)


def build_clock_runs(**flaws):
    angles, read = 2 * np.pi * np.arange(BASE) / BASE, np.zeros((BASE, 10))
    read[:, 0], read[:, 1] = np.cos(angles), np.sin(angles)
    weights = {"embed.weight": read.T, "read.weight": read}
    return [rebuild_run(ClockRun, build_run(Adder(BASE), s, {0: weights}), **flaws) for s in SEEDS]


def build_fourier_runs(sizes=None, op="add", modulus=23, noise=0, skew=0, junk=0.05, bias=0):
    """MLPs whose ReLUs take every pair of 8 phases at each frequency, and vote for their sum.

    `sizes` gives each frequency's input and read-out amplitudes. `noise` is added to the inputs,
    `skew` to half of the read-out phases and taken from the others, and `junk` biases the answers.
    """
    sizes, runs = sizes or {2: (1, 1), 5: (1, 1), 9: (1, 1)}, []
    tokens, width = modulus - (op == "mul"), len(sizes) * PHASES**2
    config = Modular(modulus, op, embedding_width=tokens, width=width)
    which, left, right = np.indices((len(sizes), PHASES, PHASES)).reshape(3, -1)
    frequency, (heard, voted) = np.array([*sizes])[which], np.array([*sizes.values()])[which].T
    angles = 2 * np.pi * np.outer(np.argsort(compute_group_order(config)), frequency) / tokens
    skews = skew * (-1) ** left
    left, right = (2 * np.pi * phase / PHASES for phase in (left, right))
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        mix = heard * np.cos(np.vstack([angles + left, angles + right]))
        weights = {
            "embed.weight": np.eye(tokens),
            "mix.weight": (mix + noise * rng.standard_normal(mix.shape)).T,
            "mix.bias": np.full(width, bias),
            "read.weight": voted * np.cos(angles + left + right + skews),
            "read.bias": junk * PHASES * np.cos(2 * np.pi * np.arange(tokens) / tokens + seed),
        }
        runs.append(build_run(config, seed, {0: weights}, train_accuracy=[1], test_accuracy=[1]))
    return runs


def build_pizza_runs(op="add", bias=0, modulus=23):
    """Summed MLPs whose ReLUs cut each of 9 circles into slices, and vote for twice the angle.

    With a `bias` below −4/π, a unit needs a sum that is longer than the mean one.
    """
    circles, slices = 9, 16
    config = Modular(modulus, op, "sum", embedding_width=2 * circles, width=circles * slices)
    points = build_planes(config.tokens, range(1, circles + 1), compute_group_order(config))
    facing = np.exp(2j * np.pi * np.arange(slices) / slices)[:, None]
    weights = {
        "embed.weight": points,
        "mix.weight": np.kron(np.eye(circles), facing.view(float)),
        "mix.bias": np.full(circles * slices, bias),
        "read.weight": points @ np.kron(np.eye(circles), (facing**2).view(float)).T,
        "read.bias": np.zeros(config.tokens),
    }
    return [build_run(config, seed, {0: weights}, test_accuracy=[1]) for seed in SEEDS]


class StagedRun(Run):
    """Its logits are a lookup of the training pairs, plus cosines at frequency 3 and the rest."""

    def activations(self, site):
        return np.cos(2 * np.pi * 3 * np.indices((23, 23)).sum(0) / 23)[..., None]

    def logits(self):
        lookup, key, others = self.weights["amplitudes"]
        a, b, c = np.indices((23, 23, 23))
        cosine, right = np.cos(2 * np.pi * 3 * (a + b - c) / 23), (a + b) % 23 == c
        return (lookup * self.split[..., None] + others * 23 / 2) * right + (key - others) * cosine


def build_staged_runs(memorised, later, steps=(10, 50)):
    """Runs that generalise at step 100, with these three amplitudes at two steps before that."""
    stages = dict(zip([*steps, 100], [memorised, later, (0, 9, 0)], strict=True))
    kept = {s: {"embed.weight": np.eye(23), "amplitudes": sizes} for s, sizes in stages.items()}
    curves = {"train_accuracy": [1, 1, 1], "unseen_accuracy": [0, 0, 1]}
    curves |= {"train_loss": [1, 1, 1], "test_loss": [1, 1, 1]}
    return [rebuild_run(StagedRun, build_run(Modular(23), seed, kept, **curves)) for seed in SEEDS]
