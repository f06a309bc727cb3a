"""One value per seed, held against a threshold. What is not clearly such a value is an error."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from numberform.judging.measurement import COMPARISONS, Measurement

NO_VALUE_ADVICE = (
    "Use Missing(reason) for a seed that has no value, which counts against the claim. "
    "To compare steps that some seeds never reach, use evidence.sooner"
)


@dataclass(frozen=True)
class Missing:
    """Stands for a seed's value that does not exist. The seed stays in, and counts against."""

    reason: str

    def tolist(self) -> None:
        """It is null in JSON, also among the details."""


class Invalid(Missing):
    """Stands for a measurement that cannot be trusted. It neither supports nor refutes."""


class LeftOut(Missing):
    """Stands for a seed that cannot bear on the claim. It is counted, and judged no further."""


@dataclass(frozen=True)
class Between:
    """Stands for a value that is only known to be over `low` and under `high`, shown as `value`."""

    low: float
    value: float
    high: float


Values = Iterable[float | Missing | Between]


def unwrap_scalar(value: Any) -> Any:
    """The Python number inside a numpy scalar, or inside an array or tensor with no axes."""
    return value.tolist() if getattr(value, "ndim", None) == 0 else value


def require_finite(value: Any, name: str) -> float:
    number = unwrap_scalar(value)
    if not isinstance(number, Real) or not math.isfinite(number):
        raise ValueError(f"{name} is {value!r:.60}, not a finite number")
    return float(number)


def require_value_list(values: Any) -> list[Any]:
    # Iterating over these gives keys, characters or column names, or loses equal values.
    unordered = isinstance(values, Mapping | Set | str | bytes | bytearray)
    if unordered or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise TypeError(f"expected a list with one value per seed, not {values!r:.60}")
    return list(values)


class Condition:
    """One value per seed, each to be on one side of a threshold."""

    def __init__(self, name: str, values: Values, comparison: str, threshold: float) -> None:
        if comparison not in COMPARISONS:
            raise ValueError(f"comparison must be one of {[*COMPARISONS]}, not {comparison!r}")
        self.name, self.comparison = name, comparison
        self.threshold = require_finite(threshold, "the threshold")
        self.sign = 1 if ">" in comparison else -1
        self.given = require_value_list(values)
        ranges = np.array([self._get_range(value) for value in self.given], float).reshape(-1, 3)
        self.lows, self.values, self.highs = ranges.T
        self.invalid = np.array([isinstance(value, Invalid) for value in self.given], bool)
        meets = COMPARISONS[comparison](self.values, self.threshold)
        exact = self.lows == self.highs
        above, below = self.lows >= self.threshold, self.highs <= self.threshold
        self.passes = np.where(exact, meets, above if self.sign > 0 else below)
        self.misses = np.where(exact, ~meets, below if self.sign > 0 else above)

    def _get_range(self, value: Any) -> tuple[float, float, float]:
        """The least that a seed's value can be, the value to show, and the most."""
        worst = -self.sign * math.inf
        if isinstance(value, Between):
            return value.low, value.value, value.high
        if isinstance(value, Invalid):
            return -math.inf, worst, math.inf
        if isinstance(value, Missing):
            return worst, worst, worst
        try:
            return (require_finite(value, self.name or "a value"),) * 3
        except ValueError as error:
            raise ValueError(f"{error}. {NO_VALUE_ADVICE}") from None

    def build_measurement(self, rank: int) -> Measurement:
        """The interval runs from the `rank`-th smallest value to the `rank`-th largest, each taken
        at its widest. With a rank of 0 there are too few values for an interval."""
        valid, interval = ~self.invalid, (-math.inf, math.inf)
        if rank:
            interval = float(np.sort(self.lows)[rank - 1]), float(np.sort(self.highs)[-rank])
        median, bound = None, ""
        if valid.any():
            median = float(np.median(self.values[valid]))
            may_be_less = bool(np.median(self.lows[valid]) < median)
            may_be_more = bool(np.median(self.highs[valid]) > median)
            bounds = {(False, True): "at least", (True, False): "at most", (True, True): "about"}
            bound = bounds.get((may_be_less, may_be_more), "")
        sides = []
        if (self.lows != self.highs).any():
            pairs = zip(self.passes.tolist(), self.misses.tolist(), strict=True)
            sides = [passes if passes or misses else None for passes, misses in pairs]
        return Measurement(
            name=self.name,
            value=median,
            interval=interval,
            comparison=self.comparison,
            threshold=self.threshold,
            per_seed=self.values.tolist(),
            passing=int(self.passes.sum()),
            bound=bound,
            sides=sides,
        )


def combine_conditions(conditions: Sequence[Condition]) -> Condition:
    """Several conditions as one. A seed that clearly misses any of them is not invalid."""
    margins = np.min([c.sign * (c.values - c.threshold) for c in conditions], 0)
    missed = np.any([c.misses for c in conditions], 0)
    values: list[float | Missing] = []
    for margin, misses in zip(margins, missed, strict=True):
        without_value = Missing("") if misses else Invalid("")
        values.append(margin if math.isfinite(margin) else without_value)
    strict = any("=" not in c.comparison for c in conditions)
    return Condition("worst margin", values, ">" if strict else ">=", 0)
