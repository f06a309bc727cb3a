"""Runs on a table whose logits and neurons are written down, and not computed."""

from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from numberform.fits import irreducibles
from numberform.fits.logits import LogitSpectrum, score_table
from numberform.fits.representations import compute_quotients
from numberform.fits.table_rules import find_group
from numberform.models import Arithmetic, Experiment, Group
from numberform.models.networks.base import Layered
from tests.synthetic import SEEDS, build_run

P, UNITS = 23, 60
SUMS = Arithmetic(P, train_fraction=0.4)
OCTAGON = Group("D8", train_fraction=0.4)  # it has six non-trivial representations, as S5 has
GAP = np.arange(P)[:, None, None] + np.arange(P)[:, None] - np.arange(P)  # a + b − c


@dataclass(frozen=True, repr=False)
class Lookup(Layered):
    def get_shapes(self, task):
        n = task.tokens
        return {"embed": (n, n), "mix": (n, n), "hidden": (n * n, UNITS), "logits": (n * n, n)}

    def create_initial_weights(self, task, seed):
        return {f"{name}.weight": np.eye(*shape) for name, shape in self.get_shapes(task).items()}

    def submodules(self, task):
        return {name: nn.Embedding(*shape) for name, shape in self.get_shapes(task).items()}

    def forward(self, net, x, hook):
        pair = x[:, 0] * len(net.embed.weight) + x[:, 1]
        net.embed(x).sum(1).relu()  # the layer that reads the embedding
        hook("hidden", 0, net.hidden(pair))
        return net.logits(pair)

    def count_flops(self, task):
        return 0


def build_lookup_run(task, seed, stages, **curves):
    """`stages` maps each step to some of the tables. The losses follow from the logits."""
    config, split = Experiment(task, Lookup()), task.create_data(seed).split
    checkpoints = {
        step: config.create_initial_weights(seed)
        | {f"{name}.weight": t.reshape(-1, t.shape[-1]) for name, t in tables.items()}
        for step, tables in stages.items()
    }
    losses = {
        f"{name}_loss": [
            score_table(s["logits"], task.answers)[1, pairs].mean() for s in stages.values()
        ]
        for name, pairs in (("train", split), ("test", ~split))
    }
    return build_run(config, seed, checkpoints, **losses | curves)


def build_activations(key, pure=1.0):
    """[a, b, unit]: each has a key frequency, and all but the `pure` share have a second one."""
    own = np.resize(key, UNITS)
    first, second = (np.cos(2 * np.pi * k * GAP[:, :, :1] / P) for k in (own, np.roll(own, 1)))
    return first + 0.5 * second * (np.arange(UNITS) >= pure * UNITS)


def sum_cosines(key):
    return sum(np.cos(2 * np.pi * k * GAP / P) for k in key)


def mark_answers(task, seed, trained=True):
    """[a, b, c]: one for the right answer to each training pair, or to each test pair."""
    return np.eye(task.tokens)[task.answers] * (task.create_data(seed).split == trained)[..., None]


def build_fourier_runs(key=(1, 2, 3), noise=1, pure=0.55, memorised=0, sharpened=0):
    """`sharpened` lowers the two nearest wrong answers, and raises one that is far behind."""
    runs = []
    for seed in SEEDS:
        logits = 10 * sum_cosines(key) + np.random.default_rng(seed).normal(0, noise, GAP.shape)
        logits += memorised * mark_answers(SUMS, seed)
        logits += sharpened * (2 * (GAP % P == P // 2) - np.isin(GAP % P, (1, P - 1)))
        stages = {0: {"logits": logits, "hidden": build_activations(key, pure)}}
        runs.append(build_lookup_run(SUMS, seed, stages, test_accuracy=[1]))
    return runs


def build_phased_runs(memorised=(0.1, 4, 0), formed=(3, 2.5, 0), shrunk=0.85):
    """A stage is the size of the key cosines, and of the right logit of training and test pairs."""
    runs, key = [], (1, 2, 3)
    for seed in SEEDS:
        parts = np.stack(
            [sum_cosines(key), mark_answers(SUMS, seed), mark_answers(SUMS, seed, False)], -1
        )
        plan = {100: (memorised, 1), 300: (formed, 1), 600: ((10, 0, 0), shrunk)}
        stages = {
            step: {
                "logits": parts @ sizes,
                "hidden": build_activations(key),
                "mix": 1e4 * w**0.5 * np.eye(P),
            }
            for step, (sizes, w) in plan.items()
        }
        curves = {"train_accuracy": [1, 1, 1], "test_accuracy": [0, 0, 1], "test_loss": [9, 5, 0]}
        runs.append(build_lookup_run(SUMS, seed, stages, **curves))
    return runs


def build_group_runs(key=(0, 1, 3, 4), r2=0.45, outside=0.005, memorised=0):
    """The `key` characters explain `r2` of the logits, and leave `outside` of the embedding."""
    table, runs = OCTAGON.answers, []
    every = irreducibles(table)
    formula = 3 * sum(every[i].character for i in key)[compute_quotients(table)][table]
    inside, rest = (
        np.hstack([one.basis for i, one in enumerate(every) if (i in key) == used])
        for used in (True, False)
    )
    rows = [np.sqrt(w / b.shape[1]) * b for w, b in ((1 - outside, inside), (outside, rest))]
    embedding = np.hstack([*rows, np.zeros((len(table), 1))])
    for seed in SEEDS:
        other = np.random.default_rng(seed).standard_normal(formula.shape)
        other += memorised * mark_answers(OCTAGON, seed)
        fitted = LogitSpectrum(other, find_group(table)).coefficients @ [r.character for r in every]
        other -= other.mean(2, keepdims=True) + fitted[compute_quotients(table)][table]
        logits = formula + other * formula.std() / other.std() * np.sqrt(1 / r2 - 1)
        stages = {0: {"logits": logits, "embed": embedding}}
        runs.append(build_lookup_run(OCTAGON, seed, stages, test_accuracy=[1]))
    return runs


def override_curves(runs, **last):
    """The same runs, with these values all along their curves."""
    return [
        replace(
            r, curves=r.curves | {n: np.full(len(r.curves["step"]), v) for n, v in last.items()}
        )
        for r in runs
    ]
