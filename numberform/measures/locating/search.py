"""Probes every site and position for a variable, and patches it in where it can be read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import prod
from typing import Any

import numpy as np
from scipy.special import bdtrc
from torch import Tensor, nn

from numberform.fits.helix import helix_basis
from numberform.fits.probes import (
    compute_interchange,
    compute_means,
    denoise_means,
    score_probes,
    split_examples,
)
from numberform.fits.sites import Address, list_calls, map_positions, record_values
from numberform.fits.surveys import classify_shape
from numberform.measures.locating.location import MIN_GAIN, MIN_PAIRS, Location, Map
from numberform.measures.locating.runners import Runner, list_blocks, open_runner
from numberform.models.networks.modules import to_array
from numberform.models.networks.sites import ACTIVATIONS
from numberform.progress import Progress

MIN_EXAMPLES, MAX_VALUES, MAX_DEFAULT_SITES, MAX_STATE_BYTES = 24, 1000, 48, 8 * 10**9
SELECTION_PAIRS, REPORTED_PAIRS = 128, 200
READS_WELL = 0.25  # of the way from chance to 1
LEVEL = 0.01
SCREENING_PAIRS, SCREENING_MARGIN, TIE, FINALISTS = 24, 0.3, 0.05, 5
Span = np.ndarray | None


def _encode_values(values: np.ndarray, example_count: int) -> tuple[list[Any], np.ndarray]:
    """The distinct values and each example's label. Numbers are sorted; text keeps its order."""
    if values.shape != (example_count,):
        raise ValueError(f"values must have shape [{example_count}], not {list(values.shape)}")
    is_numeric = values.dtype.kind in "biuf"
    if is_numeric and not np.isfinite(values).all():
        raise ValueError("values must be finite, but some are NaN or infinite")
    names = (sorted if is_numeric else list)(dict.fromkeys(values.tolist()))
    if len(names) < 2:
        raise ValueError(f"the variable has only one value, {names[0]!r}: it needs two or more")
    if len(names) > min(MAX_VALUES, example_count // 2):
        raise ValueError(
            f"the variable has {len(names):,} values in {example_count:,} examples: each needs "
            f"several examples, and the limit is {MAX_VALUES:,}. Bin a continuous variable"
        )
    indices = {name: index for index, name in enumerate(names)}
    return names, np.array([indices[value] for value in values.tolist()])


def _choose_sites(runner: Runner, patterns: Sequence[str] | None) -> dict[str, list[Address]]:
    """Those that match or, by default, all but the logits; in a large model, only its blocks."""
    calls = [c for c in list_calls(runner.forward, runner.x[0]) if c.example_axis is not None]
    sites = map_positions(calls)
    if patterns is not None:
        names = [name for name in sites if any(fnmatchcase(name, each) for each in patterns)]
    else:
        layers = dict(runner.module.named_modules())
        skipped = {name for name, layer in layers.items() if isinstance(layer, nn.Dropout)}
        skipped |= {f"{side} {name}" for side in ("before", "after") for name in ACTIVATIONS}
        token_count = runner.compute_logits(runner.x[:2]).shape[-1]
        skipped |= {c.site for c in calls[-1:] if c.site in layers and c.shape[-1] == token_count}
        names = [name for name in sites if sites[name][0].site not in skipped]
        if len(names) > MAX_DEFAULT_SITES and (blocks := list_blocks(names)):
            names = [names[0], *blocks]
    if not names:
        raise ValueError(f"no site was chosen: give sites among {', '.join(sites) or 'none'}")
    return {name: sites[name] for name in names}


def _read_states(runner: Runner, addresses: Sequence[Address]) -> dict[Address, np.ndarray]:
    """[examples, units] at each address, in the order in which the model computes them."""
    count = len(runner.x)
    widths = {a: prod(a.select_view(np.broadcast_to(0, a.shape)).shape[1:]) for a in addresses}
    if 4 * count * sum(widths.values()) > MAX_STATE_BYTES:
        raise ValueError("the states would take over 8 GB: give fewer sites or examples")
    states = {address: np.empty((count, width), np.float32) for address, width in widths.items()}
    keys = {(address.site, address.call) for address in addresses}
    with Progress("reading", count) as progress:
        for batch in runner.split_batches(np.arange(count)):
            values = record_values(runner.forward, runner.x[batch], keys)
            for address, rows in states.items():
                value = address.select_view(values[address.site, address.call]).float()
                rows[batch] = to_array(value.nan_to_num(0, 0, 0).reshape(len(batch), -1))
            progress.advance(len(batch))
    order = {key: index for index, key in enumerate(values)}
    return {a: states[a] for a in sorted(states, key=lambda a: order[a.site, a.call])}


def _draw_donors(
    labels: np.ndarray, parts: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """For each example of each part, one of the same part with another label."""
    donors = np.arange(len(labels))
    for part in parts:
        for label in np.unique(labels[part]):
            is_own = labels[part] == label
            donors[part[is_own]] = rng.choice(part[~is_own], is_own.sum())
    return donors


def _find_readable(probes: dict[Address, np.ndarray], labels: np.ndarray) -> list[Address]:
    """Where a probe beats the commonest of the held-out `labels`, by a margin and significantly."""
    count, chance = len(labels), np.bincount(labels).max() / len(labels)
    return [
        address
        for address, (accuracy, _) in probes.items()
        if accuracy >= chance + READS_WELL * (1 - chance)
        and bdtrc(round(accuracy * count) - 1, count, chance) < LEVEL / len(probes)
    ]


@dataclass
class Patcher:
    runner: Runner
    states: dict[Address, np.ndarray]  # [examples, units], in the order of computation
    labels: np.ndarray
    fitted: np.ndarray  # the examples from which the values' means are taken
    donors: np.ndarray  # for each example, one with another value
    answers: np.ndarray  # [2, examples]: with its own value, and with its donor's
    rng: np.random.Generator

    def score_logits(self, logits: Tensor, batch: np.ndarray, is_patched: bool) -> np.ndarray:
        """[3, examples]: whether the expected answer wins among the possible ones, its
        probability, and its logit minus that of the unpatched answer."""
        tokens = np.unique(self.answers)
        scores = to_array(logits.float().log_softmax(-1)[:, tokens])
        indices = np.searchsorted(tokens, self.answers[[0, int(is_patched)]][:, batch])
        own, expected = scores[np.arange(len(batch)), indices]
        return np.stack([scores.argmax(1) == indices[1], np.exp(expected), expected - own])

    def score_intact(self, examples: np.ndarray) -> float:
        batches = self.runner.split_batches(examples)
        logits = (self.runner.compute_logits(self.runner.x[batch]) for batch in batches)
        scores = [self.score_logits(*each, False) for each in zip(logits, batches, strict=True)]
        return float(np.hstack(scores)[0].mean())

    def _compute_change(self, address: Address, batch: np.ndarray, span: Span) -> np.ndarray:
        states, donors = self.states[address], self.donors[batch]
        means = denoise_means(states[self.fitted], self.labels[self.fitted])
        means = means if span is None else span @ np.linalg.pinv(span) @ means
        change = means[self.labels[donors]] - means[self.labels[batch]]
        if len(means) == 2:  # often a threshold, which the means' distance would not cross
            return compute_interchange(states[batch], states[donors], change)
        return change

    def score_patches(
        self, addresses: Sequence[Address], pairs: np.ndarray, is_control: bool, span: Span = None
    ) -> dict[Address, np.ndarray]:
        """`score_logits` after a patch at each address, or after a random change of its size.

        With a `span` [values, terms], the state moves only along the means' fit to those terms.
        """
        parts: dict[Address, list[np.ndarray]] = {address: [] for address in addresses}
        label = "patching at random" if is_control else "patching"
        with Progress(label, len(addresses) * len(pairs)) as progress:
            for batch in self.runner.split_batches(pairs) if addresses else []:
                run_patched = self.runner.prepare_patches(self.runner.x[batch])
                for address in addresses:
                    change = self._compute_change(address, batch, span)
                    if is_control:
                        noise = self.rng.standard_normal(change.shape, np.float32)
                        sizes = np.linalg.norm(change, axis=1) / np.linalg.norm(noise, axis=1)
                        change = noise * sizes[:, None]
                    logits = run_patched(address, change.astype(np.float32))
                    parts[address].append(self.score_logits(logits, batch, True))
                    progress.advance(len(batch))
        return {address: np.hstack(scores) for address, scores in parts.items()}

    def select_address(self, addresses: Sequence[Address], examples: np.ndarray) -> Address:
        """The earliest of those whose patch does best, or a runner-up if its control does too."""
        for part in examples[:SCREENING_PAIRS], examples:
            shares = {a: s[0].mean() for a, s in self.score_patches(addresses, part, False).items()}
            addresses = [a for a in shares if shares[a] >= max(shares.values()) - SCREENING_MARGIN]
        cap, gains = max(shares.values()) - TIE, {}
        for address in sorted(shares, key=lambda address: -min(shares[address], cap))[:FINALISTS]:
            control = self.score_patches([address], examples, is_control=True)[address]
            gains[address] = shares[address] - control[0].mean()
            if gains[address] >= MIN_GAIN:
                break
        return max(gains, key=gains.__getitem__)


def locate_variable(
    model: Any,
    inputs: Any,
    values: Any,
    *,
    expected: Callable[[Any, Any], Any],
    answer_position: int = -1,
    sites: str | Sequence[str] | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Location:
    """Where `model` holds a variable, in what shape, and whether it uses it.

    `model` is a run, a torch module or a language model's name, and `inputs` are tokens [examples,
    positions] or prompts. `values` has the variable's value for each example. `expected(inputs,
    values)` gives the answers, were the variable set to those values. `sites` are glob patterns.
    """
    rng = np.random.default_rng(seed)
    values = values if isinstance(values, Tensor) else np.asarray(values)
    plain_values = to_array(values) if isinstance(values, Tensor) else values
    names, labels = _encode_values(plain_values, len(inputs))
    with open_runner(model, inputs, answer_position, device) as runner:
        rows = np.column_stack([runner.x.reshape(len(labels), -1), labels])
        distinct = np.unique(rows, axis=0, return_index=True)[1]  # a repeat is not held out
        fitted, held_out = (distinct[part] for part in split_examples(labels[distinct], rng))
        if len(distinct) < MIN_EXAMPLES or len(set(labels[held_out])) < 2:
            raise ValueError(
                f"there are {len(distinct)} distinct examples of {len(names)} values: give at "
                f"least {MIN_EXAMPLES}, with two or more of each value"
            )
        donors = _draw_donors(labels, (fitted, held_out), rng)
        given = runner.x if isinstance(inputs, list) and not runner.token_labels else inputs
        both = [expected(given, values), expected(given, values[donors])]
        if any(not hasattr(each, "__len__") or len(each) != len(labels) for each in both):
            raise ValueError(f"expected must return one answer for each of {len(labels)} examples")
        flat = [a for each in both for a in (each.tolist() if hasattr(each, "tolist") else each)]
        answers = runner.encode_answers(flat).reshape(2, -1)
        by_site = _choose_sites(runner, [sites] if isinstance(sites, str) else sites)
        states = _read_states(runner, [address for row in by_site.values() for address in row])

        probes = {}
        with Progress("probing", len(states)) as progress:
            for address, units in states.items():
                probes[address] = np.array(score_probes(units, labels, fitted, held_out))
                progress.advance(1)
        readable = _find_readable(probes, labels[held_out])

        patcher = Patcher(runner, states, labels, fitted, donors, answers, rng)
        accuracy = patcher.score_intact(distinct)
        is_competent = accuracy >= (1 + np.bincount(answers[0, distinct]).max() / len(distinct)) / 2
        selection, pairs = (part[np.not_equal(*answers[:, part])] for part in (fitted, held_out))
        selection, pairs = selection[:SELECTION_PAIRS], pairs[:REPORTED_PAIRS]
        patched = readable if min(len(selection), len(pairs)) >= MIN_PAIRS else []
        patches, controls = (patcher.score_patches(patched, pairs, flag) for flag in (False, True))
        best = max(readable or probes, key=lambda address: probes[address][0])
        status, p_value = "undecided" if readable else "unreadable", np.nan
        if patched:
            candidate = patcher.select_address(patched, selection)
            gains = patches[candidate][0] - controls[candidate][0]
            p_value = bdtrc(np.sum(gains > 0) - 1, np.sum(gains != 0), 0.5)  # McNemar's exact test
            if p_value < LEVEL and is_competent:
                best, status = candidate, "used" if gains.mean() >= MIN_GAIN else "weak"
            else:
                status = "undecided" if is_competent and gains.mean() >= MIN_GAIN else "unused"

        means = compute_means(states[best][distinct].astype(float), labels[distinct])
        shape, shape_accuracy = classify_shape(means) if readable else None, np.nan
        if shape and shape.period and shape.kind != "none" and status in ("used", "weak"):
            span = helix_basis(len(means), [shape.period])
            span = span if shape.kind == "helix" else np.delete(span, 2, 1)  # a ring has no line
            shape_accuracy = patcher.score_patches([best], pairs, False, span)[best][0].mean()

    def make_map(scores: dict[Address, np.ndarray], row: int) -> Map:
        means = {address: np.mean(each[row]) for address, each in scores.items()}
        return {site: np.array([means.get(a, np.nan) for a in at]) for site, at in by_site.items()}

    return Location(
        status,
        next((site, at.index(best)) for site, at in by_site.items() if best in at),
        names,
        means,
        shape,
        float(shape_accuracy),
        accuracy,
        bool(is_competent),
        len(pairs),
        float(p_value),
        runner.token_labels,
        *(make_map(probes, row) for row in range(2)),
        *(make_map(scores, row) for row in range(3) for scores in (patches, controls)),
    )
