"""Runs whose answer is known because they were built by hand."""

import inspect
from dataclasses import replace

import numpy as np

from numberform import Adder, Evidence, Modular, Run
from numberform.fits import helix_basis
from numberform.fits.matrices import build_planes
from numberform.measures.token_orders import compute_group_order

SEEDS = range(6)
GAIN = 40


def judge_claim(test, runs=None, **case):
    """Pass `runs` to a claim's test. If it has several fixtures of runs, give a list for each."""
    names = inspect.signature(test).parameters
    fixtures = [name for name in names if "runs" in name]
    given = dict(zip(fixtures, runs if len(fixtures) > 1 else [runs], strict=False))
    given |= {"run_store": None, "seeds": SEEDS, "evidence": Evidence(), **case}
    try:
        test(**{name: given[name] for name in names})
    except AssertionError:
        assert given["evidence"].get_finding().verdict == "not replicated"
    else:
        assert given["evidence"].get_finding().verdict != "not replicated", (
            "the claim asserts nothing"
        )
    return given["evidence"].get_finding()


def build_run(config, seed, checkpoints, **curves):
    """`checkpoints` maps each step to weights."""
    checkpoints = {
        step: {name: np.asarray(w, np.float32) for name, w in weights.items()}
        for step, weights in checkpoints.items()
    }
    steps = np.array(list(checkpoints))
    embeddings = np.stack([weights["embed.weight"] for weights in checkpoints.values()])
    if config.task.has_epochs:
        embeddings, curves = embeddings.swapaxes(1, 2), {"epoch": steps, **curves}
    curves = {name: np.array(curve) for name, curve in {"step": steps, **curves}.items()}
    return Run(config, seed, curves, embeddings, checkpoints)


def build_untrained_runs(config, seeds=SEEDS):
    chance = {f"{name}_accuracy": [0.0] for name in ("train", "test", "unseen")}
    return [build_run(config, s, {0: config.create_initial_weights(s)}, **chance) for s in seeds]


def replace_weights(run, **changes):
    weights = run.weights | {name.replace("_", "."): w for name, w in changes.items()}
    curves = {name: curve[-1:] for name, curve in run.curves.items() if name != "step"}
    return build_run(run.config, run.seed, {run.step: weights}, **curves)


def build_helix_runs(base, terms=(0, 1, 2), noise=0.05, order=None, shuffle=False, seeds=SEEDS):
    """RNNs whose embedding and unembedding are the chosen terms of a helix, plus noise."""
    runs = []
    for run in build_untrained_runs(Adder(base), seeds):
        rng, shape = np.random.default_rng(run.seed), helix_basis(base)[:, list(terms)]
        rows = shape / shape.std(0) @ rng.standard_normal((len(terms), 4 * base))
        rows += noise * rng.standard_normal(rows.shape)
        rows = rng.permutation(rows) if shuffle else rows
        rows = rows if order is None else rows[np.argsort(order)]
        runs.append(replace_weights(run, embed_weight=rows.T, read_weight=rows))
    return runs


def build_exact_adder(base, reads="helix", seed=0, lasts=0, decoys=0):
    """An Elman network of saturated units that adds exactly, as a pipeline over (n, m, *).

    With reads="helix" the circle gives the digit and the line gives the carry. With "circle" the
    circle gives both, and the line drives spare units. With "one-hot" no geometry is used.
    With `lasts`, a timer spoils every digit after that many. `decoys` are unread units that hold
    whether m is large, which goes with the carry and so turns its direction.
    Returns the run and the indices of the units that hold the carry after a position.
    """
    sizes = {"m": base, "n": base, "line_m": base - 1, "line_n": base - 1, "sum": 2 * base - 1}
    sizes |= {
        "carry": 60,
        "wait": 2,
        "always": 60,
        "on": 2,
        "spare": 4,
        "timer": 3 * lasts + 1,
        "decoy": decoys,
    }
    ends = np.cumsum(list(sizes.values()))
    u = {
        name: np.arange(end - size, end)
        for (name, size), end in zip(sizes.items(), ends, strict=True)
    }
    h, k, angle = int(ends[-1]), np.arange(base), 2 * np.pi / base
    embed, recur, bias = np.zeros((h, base)), np.zeros((h, h)), np.zeros(h)

    if reads == "one-hot":
        embed[u["m"]], bias[u["m"]] = np.eye(base), -0.9
    else:
        embed[u["m"]] = np.cos(angle * (k - k[:, None])) / (1 - np.cos(angle))
        bias[u["m"]] = 0.5 - 1 / (1 - np.cos(angle))
    if reads == "helix":
        embed[u["line_m"]], bias[u["line_m"]] = k, 0.25 - k[1:]
    else:
        embed[u["spare"]] = np.random.default_rng(seed).standard_normal((4, 1)) * k / GAIN
    # Delay lines. "on" starts at zero just as "wait" does, so the first carry reads as none.
    recur[u["n"], u["m"]] = recur[u["line_n"], u["line_m"]] = 1
    recur[u["wait"][0], u["carry"]], recur[u["wait"][1], u["wait"][0]] = 1 / 60, 1
    bias[u["always"]], recur[u["on"][0], u["always"]], recur[u["on"][1], u["on"][0]] = 1, 1 / 60, 1

    recur[u["decoy"], u["line_m"][base // 2]] = 1

    def total(units, weights):
        """Weights and constant that give n + m + carry from units that are ±1."""
        row = np.zeros(h)
        row[u[units[0]]] = row[u[units[1]]] = weights / 2
        row[[u["wait"][1], u["on"][1]]] = 0.5
        return row, weights.sum()

    by_circle, by_line = total(("m", "n"), k), total(("line_m", "line_n"), np.ones(base - 1))
    recur[u["sum"]], bias[u["sum"]] = by_circle[0], by_circle[1] + 0.5 - np.arange(1, 2 * base)
    row, constant = by_line if reads == "helix" else by_circle
    recur[u["carry"]], bias[u["carry"]] = row, constant + 0.5 - base

    votes = k[:, None] - np.arange(2 * base)
    logits = (votes % base == 0) * 1.0 if reads == "one-hot" else np.cos(angle * votes)
    read = np.zeros((base, h))
    read[:, u["sum"]] = np.diff(logits) / 2
    offset = logits[:, 0] + read.sum(1)
    if lasts:  # a signal walks along these units, and then shouts "zero"
        bias[u["timer"][0]], recur[u["timer"][1:], u["timer"][:-1]] = 1, 1
        read[0, u["timer"][-1]] = 10
    weights = {
        "embed.weight": GAIN * embed,
        "embed.bias": np.zeros(h),
        "recur.weight": GAIN * recur,
        "recur.bias": GAIN * bias,
        "read.weight": read,
        "read.bias": offset,
    }
    return build_run(Adder(base, width=h), seed, {0: weights}), u["carry"]


def build_adders(base, reads="helix", **flaws):
    return [build_exact_adder(base, reads, seed, **flaws)[0] for seed in SEEDS]


def break_largest_total(runs):
    """Adders that write 0 for (b − 1) + (b − 1) + carry, and are otherwise exact."""
    found = []
    for run in runs:
        read, bias = run.weights["read.weight"].copy(), run.weights["read.bias"].copy()
        last = np.flatnonzero(read.any(0))[-1]  # this unit is 1 for that total, and otherwise −1
        read[0, last] += 5
        bias[0] += 5
        found.append(replace_weights(run, read_weight=read, read_bias=bias))
    return found


def roughen_read_out(runs):
    """The same adders, with a read-out whose fastest harmonic must cancel its bias."""
    found = []
    for run in runs:
        base, weights = run.config.base, run.weights
        rough = 20 * np.cos(2 * np.pi * (base // 2) * np.arange(base) / base)
        constant = np.flatnonzero(weights["recur.bias"] == GAIN)[0]
        read = weights["read.weight"].copy()
        read[:, constant] += rough
        found.append(replace_weights(run, read_weight=read, read_bias=weights["read.bias"] - rough))
    return found


def replace_rows(runs, rows):
    """RNNs whose embedding and unembedding are `rows(run, generator)`."""
    made = [rows(run, np.random.default_rng([run.seed, 7])) for run in runs]
    return [
        replace_weights(r, embed_weight=w.T, read_weight=w) for r, w in zip(runs, made, strict=True)
    ]


def add_zigzag(runs):
    """The same rows plus a zigzag, which principal components take up and a helix cannot."""

    def build_rows(run, rng):
        zigzag = (-1.0) ** np.arange(run.config.base)[:, None]
        return run.embedding + 2 * zigzag * rng.standard_normal(run.embedding.shape[1])

    return replace_rows(runs, build_rows)


def build_runs_with_scores(r2, rmse, seeds=SEEDS, base=10, side="embedding", runs=None):
    """RNNs whose `side` is a helix plus a residual that give `r2` and `rmse` exactly.

    The helix's three directions are the largest, so PCA's R² is `r2` too.
    """
    found, design = [], helix_basis(base)
    for run in runs or build_untrained_runs(Adder(base), seeds):
        rng = np.random.default_rng(run.seed)
        # Orthonormal columns: the constant, the helix's three terms, then the residual's.
        left = np.linalg.qr(np.c_[design[:, ::-1], rng.standard_normal((base, base - 4))]).Q[:, 1:]
        right = np.linalg.qr(rng.standard_normal((4 * base, base - 1))).Q
        shares = np.r_[[r2 / 3] * 3, [(1 - r2) / (base - 4)] * (base - 4)]
        rows = left * np.sqrt(shares * 4 * base**2 / (1 - r2)) * rmse @ right.T
        weights = {"embed_weight": rows.T} if side == "embedding" else {"read_weight": rows}
        found.append(replace_weights(run, **weights))
    return found


def add_decoy_circle(runs):
    """MLPs with a far stronger circle in two columns that nothing reads."""
    found = []
    for run in runs:
        rows = run.embedding
        rows[:, 2:4] = 10 * build_planes(len(rows), 5, compute_group_order(run.config))
        found.append(replace_weights(run, embed_weight=rows))
    return found


def build_circle_solver(config, frequency, seed=0):
    """Weights that solve the table through one circle: each unit detects one pair of tokens."""
    n, order = config.tokens, compute_group_order(config)
    circle, table = build_planes(n, frequency, order), config.task.create_data(seed)
    embed = np.random.default_rng(seed).standard_normal((n, config.embedding_width)) * 1e-3
    embed[:, :2] = circle
    mix = np.zeros((n * n, 2, config.embedding_width))
    mix[:, :, :2] = circle[table.x]
    return {
        "embed.weight": embed,
        "mix.weight": mix.reshape(n * n, -1),
        "mix.bias": np.full(n * n, (1 - np.cos(2 * np.pi / n)) / 2 - 2),
        "read.weight": np.eye(n)[table.y].T,
        "read.bias": np.zeros(n),
    }


def build_solver_runs(frequency, op="add", modulus=23):
    config = Modular(modulus, op, embedding_width=16)
    config = replace(config, width=config.tokens**2)
    return [build_run(config, s, {0: build_circle_solver(config, frequency, s)}) for s in SEEDS]


def build_embedding_runs(frames, config=None, seeds=SEEDS, **curves):
    """MLPs whose embedding at each step is noise (None) or a circle of the given frequency."""
    config, runs = config or Modular(), []
    for seed in seeds:
        rng, start, checkpoints = (
            np.random.default_rng(seed),
            config.create_initial_weights(seed),
            {},
        )
        for step, frequency in frames.items():
            rows = rng.standard_normal((config.tokens, config.embedding_width))
            if frequency:
                circle = build_planes(config.tokens, frequency, compute_group_order(config))
                rows = 0.05 * rows + circle @ rng.standard_normal((2, config.embedding_width))
            checkpoints[step] = start | {"embed.weight": rows}
        runs.append(build_run(config, seed, checkpoints, **curves))
    return runs


def build_curve_runs(generalised, memorised=10, frames=None, end=1.0):
    """MLPs that memorise and generalise at these steps, lifting off at half the latter."""
    steps = np.array(sorted({0, memorised, generalised // 2, generalised, 5000}))
    test = np.select(
        [steps == 5000, steps >= generalised, steps >= generalised // 2], [end, 1, 0.5]
    )
    formed = generalised // 2 if frames is None else frames
    return build_embedding_runs(
        {int(step): 7 if step >= formed else None for step in steps},
        train_accuracy=1.0 * (steps >= memorised),
        test_accuracy=test,
        unseen_accuracy=test,
    )
