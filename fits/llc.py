"""The local learning coefficient of any loss, by stochastic gradient Langevin dynamics.

`search_llc` looks for settings at which the estimate is steady. With too small a step the chains
have not mixed, and with too large a one they overshoot. A localization hides every direction that
is flatter than it, so the estimate is a property of the loss only where it does not move with that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from numberform import draw

# Takes weights and the chain's own generator; gives a batch's loss and its gradient.
Gradient = Callable[[np.ndarray, np.random.Generator], tuple[float, np.ndarray]]
DIVERGENCE_FACTOR = 1e4  # times the dimension, where no coefficient exceeds half the dimension
# Of the loss of guessing. A chain that has lost the solution settles just below that loss.
CHANCE_LOSS_FRACTION = 0.9
# Step sizes, times the localization. At the first, a chain decorrelates within ten steps. At
# the last, that would take thirty times as many steps as it has.
STEP_SIZES = 0.3 * 10 ** (-np.arange(8) / 2)
MIN_RANGE_LENGTH, TOLERANCE = 3, 0.15  # step sizes, and their relative distance from the median
LOCALIZATIONS = (1, 10, 100, 1000)


class DivergedChainError(ArithmeticError):
    pass


@dataclass(frozen=True)
class Sampler:
    """w ← w − (step / 2)(nbeta ∇L + localization (w − w*)) + N(0, step)."""

    step: float
    nbeta: float
    localization: float
    draws: int = 400
    burn_in: int = 200
    num_chains: int = 2

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (0 < value < math.inf or (value == 0 and name in ("burn_in", "localization"))):
                raise ValueError(f"{name} must be a positive number, not {value}")


class Landscape(NamedTuple):
    """The arguments of `estimate_llc` that describe a loss."""

    loss: Callable[[np.ndarray], float]
    gradient: Gradient
    centre: np.ndarray
    chance: float = math.inf


@dataclass(frozen=True)
class Estimate:
    """`flaw` says why `value` is not a learning coefficient, if it is not. It is never clipped."""

    value: float
    baseline: float
    per_chain: np.ndarray
    traces: np.ndarray = field(repr=False)  # losses [chain, step], burn-in included
    flaw: str | None
    chance: float = math.inf  # the loss of guessing


def _draw_noise(rng: np.random.Generator, template: np.ndarray, scale: float) -> np.ndarray:
    """Box-Muller, which numpy vectorises: its own normals would cost more than a gradient."""
    radius, angle = rng.random((2, (template.size + 1) // 2), template.dtype)
    radius = np.sqrt(np.log(1 - radius) * (-2 * scale**2))
    angle *= 2 * math.pi
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[: template.size]


def estimate_llc(
    loss: Callable[[np.ndarray], float],
    gradient: Gradient,
    centre: np.ndarray,
    sampler: Sampler,
    seed: int = 0,
    chance: float = math.inf,
) -> Estimate:
    """nbeta × (mean sampled loss − `loss(centre)`), around the flat weights `centre`.

    `loss` is over all the data. `chance` is the loss of guessing.
    """
    centre = np.asarray(centre, np.result_type(np.asarray(centre), np.float32))
    return estimate_together([Landscape(loss, gradient, centre, chance)], sampler, seed)[0]


def estimate_together(losses: Sequence[Landscape], sampler: Sampler, seed: int) -> list[Estimate]:
    """What `estimate_llc` gives for each loss, with the noise drawn once for all of them.

    They must have centres of one size and type, and draw their batches in the same way.
    """
    baselines, half_step = [float(each.loss(each.centre)) for each in losses], sampler.step / 2
    traces = np.empty((len(losses), sampler.num_chains, sampler.burn_in + sampler.draws))
    for chain, rng in enumerate(np.random.default_rng(seed).spawn(sampler.num_chains)):
        offsets = [np.zeros_like(each.centre) for each in losses]
        for t in range(traces.shape[2]):
            state = rng.bit_generator.state
            for i, (each, offset) in enumerate(zip(losses, offsets, strict=True)):
                rng.bit_generator.state = state
                traces[i, chain, t], batch_gradient = each.gradient(each.centre + offset, rng)
                excess = sampler.nbeta * abs(traces[i, chain, t] - baselines[i])
                if not excess < DIVERGENCE_FACTOR * offset.size:
                    message = f"chain {chain} diverged at step {t}: lower the step size"
                    raise DivergedChainError(message)
                offset *= 1 - half_step * sampler.localization
                offset -= half_step * sampler.nbeta * batch_gradient
            noise = _draw_noise(rng, offset, math.sqrt(sampler.step))
            for offset in offsets:
                offset += noise
    estimates = []
    for each, baseline, own in zip(losses, baselines, traces, strict=True):
        means = own[:, sampler.burn_in :].mean(1)
        per_chain, flaw = sampler.nbeta * (means - baseline), None
        if means.max() > CHANCE_LOSS_FRACTION * each.chance:
            flaw = f"chain {means.argmax()} is not local: its loss is hardly better than chance"
        elif per_chain.mean() < 0:
            flaw = "the estimate is negative: the weights are not at a minimum"
        value = float(per_chain.mean())
        estimates.append(Estimate(value, baseline, per_chain, own, flaw, each.chance))
    return estimates


Estimates = Mapping[float, Estimate | None]  # by step size; None where a chain diverged


@dataclass(frozen=True)
class SteadyRange:
    """The median estimate over the step sizes from `smallest` to `largest`."""

    value: float
    smallest: float
    largest: float


def _are_close(values: list[float]) -> bool:
    return all(abs(value - median(values)) <= TOLERANCE * median(values) for value in values)


def _get_valid_value(estimate: Estimate | None) -> float:
    return math.nan if estimate is None or estimate.flaw else estimate.value


def find_steady_range(estimates: Estimates) -> SteadyRange | None:
    """The longest range of step sizes with valid estimates that agree, if it is long enough."""
    steps = sorted(estimates)
    values = [_get_valid_value(estimates[step]) for step in steps]
    for length in range(len(steps), MIN_RANGE_LENGTH - 1, -1):
        for first in range(len(steps) - length + 1):
            window = values[first : first + length]
            if _are_close(window):
                return SteadyRange(median(window), steps[first], steps[first + length - 1])
    return None


@dataclass(frozen=True, repr=False)
class Coefficient(draw.Drawable):
    """What the search found. `value` is None, and `flaw` says why, if no range is steady."""

    nbeta: float
    ladders: Mapping[float, Estimates]  # every estimate, by localization, the weakest first

    @property
    def ranges(self) -> dict[float, SteadyRange]:
        """The steady range of step sizes at each localization that has one."""
        ranges = {each: find_steady_range(estimates) for each, estimates in self.ladders.items()}
        return {each: steady for each, steady in ranges.items() if steady}

    @property
    def localizations(self) -> tuple[float, ...]:
        """The weakest two neighbours whose estimates agree, or the one that was asked for."""
        ranges = self.ranges
        if len(self.ladders) == 1:
            return tuple(ranges)
        for pair in pairwise(self.ladders):
            if ranges.keys() >= set(pair) and _are_close([ranges[each].value for each in pair]):
                return pair
        return ()

    @property
    def value(self) -> float | None:
        return self.ranges[self.localizations[0]].value if self.localizations else None

    @property
    def flaw(self) -> str | None:
        if self.localizations:
            return None
        if self.ranges:
            return "no two neighbouring localizations give the same estimate"
        strongest = max(self.ladders)
        estimates = [each for _, each in sorted(self.ladders[strongest].items())]
        flaws = [each.flaw if each else "a chain diverged" for each in estimates]
        cause = "the estimate moves with the step size throughout"
        if flaws.count(None) < MIN_RANGE_LENGTH:
            cause = f"too few step sizes give a valid estimate ({next(filter(None, flaws))})"
        return f"at localization {strongest:g}, {cause}"

    @property
    def reading(self) -> str:
        ranges = self.ranges
        if not self.localizations:
            text = f"There is no valid estimate at nbeta {self.nbeta:.4g}: {self.flaw}."
            if not ranges:
                return text
            each = ", ".join(f"{steady.value:.3g} at {at:g}" for at, steady in ranges.items())
            return f"{text} By localization it is {each}. To compare runs, fix one of these."
        steady = ranges[self.localizations[0]]
        at = " and ".join(f"{each:g}" for each in self.localizations)
        text = (
            f"The estimate is {steady.value:.3g} at nbeta {self.nbeta:.4g}. It is steady for step "
            f"sizes from {steady.smallest:.1g} to {steady.largest:.1g}, at localization {at}."
        )
        if len(self.ladders) > 1:
            return text
        return f"{text} Compare it only with estimates at that localization."

    def __repr__(self) -> str:
        return self.reading

    def get_figure_title(self) -> str:
        return self.reading

    def panels(self) -> list[draw.Panel]:
        valid = {
            f"localization {each:g}": {
                step: _get_valid_value(estimates[step]) for step in sorted(estimates)
            }
            for each, estimates in self.ladders.items()
        }
        if all(math.isnan(value) for series in valid.values() for value in series.values()):
            return [draw.message("No setting gave a valid estimate")]
        levels = {} if self.value is None else {"the estimate": self.value}
        return [draw.dots(valid, levels=levels, xlabel="step size", ylabel="estimate", log="xy")]


def search_llc(
    loss: Callable[[np.ndarray], float],
    gradient: Gradient,
    centre: np.ndarray,
    nbeta: float,
    localization: float | None = None,
    seed: int = 0,
    chance: float = math.inf,
) -> Coefficient:
    """`estimate_llc` over decreasing step sizes, at four localizations or at the one given."""
    if localization is not None and not 0 < localization < math.inf:
        raise ValueError(f"localization must be a positive number, not {localization}")

    def scan_step_sizes(localization: float) -> Estimates:
        estimates: dict[float, Estimate | None] = {}
        for step in (STEP_SIZES / localization).tolist():
            sampler = Sampler(step, nbeta, localization)
            try:
                estimates[step] = estimate_llc(loss, gradient, centre, sampler, seed, chance)
            except DivergedChainError:
                estimates[step] = None
            steady = find_steady_range(estimates)
            if steady and steady.smallest > step:  # the range has ended
                break
        return estimates

    localizations = LOCALIZATIONS if localization is None else (localization,)
    return Coefficient(nbeta, {each: scan_step_sizes(each) for each in localizations})
