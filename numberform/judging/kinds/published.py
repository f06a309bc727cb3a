"""Whether one published value is a plausible draw from our seeds.

A publication often shows one network, so its value is compared with a prediction interval for one
more seed (Student's t), and not with the much narrower interval of our median.
"""

import math

import numpy as np
lazy from scipy.special import stdtrit

from numberform.fits.intervals import MIN_VALUES
from numberform.judging.conditions import Condition, Missing, Values, require_finite
from numberform.judging.kinds.base import Finding
from numberform.judging.kinds.seeds import Sample, get_reasons, split_left_out
from numberform.judging.measurement import MATCHES
from numberform.judging.verdicts import Verdict

LEVEL = 0.05
DEFAULT_RELATIVE_WIDTH = 0.5  # of the published value or our median, whichever is larger


def compute_prediction_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values [..., seeds] to the ends [...] of a 95% interval for the value of one more seed."""
    count = values.shape[-1]
    deviation = values.std(-1, ddof=1) * math.sqrt(1 + 1 / count)
    half_width = stdtrit(count - 1, 1 - LEVEL / 2) * deviation
    return values.mean(-1) - half_width, values.mean(-1) + half_width


def judge_published(
    published: float, values: Values, sample: Sample, *, max_width: float | None, rounding: float
) -> Finding:
    """Seeds without a value are counted, and take no part in the prediction interval."""
    published = require_finite(published, "the published value")
    rounding = require_finite(rounding, "rounding")
    if rounding < 0:
        raise ValueError(f"rounding must not be negative, and is {rounding:g}")
    if max_width is not None and require_finite(max_width, "max_width") <= 0:
        raise ValueError(f"max_width must be positive, and is {max_width:g}")
    [condition], seeds, left_out = split_left_out([Condition("", values, ">=", published)], sample)
    measured = condition.values[np.isfinite(condition.values)]
    median = float(np.median(measured)) if len(measured) else None
    if max_width is None:
        max_width = DEFAULT_RELATIVE_WIDTH * max(abs(published), abs(median or 0))
    verdict, interval = Verdict.INCONCLUSIVE, None
    if len(measured) >= MIN_VALUES:
        low, high = interval = tuple(map(float, compute_prediction_interval(measured)))
        tolerance = rounding + 1e-12 * abs(published)  # the mean of equal values is rounded
        if not low - tolerance <= published <= high + tolerance:
            verdict = Verdict.NOT_REPLICATED
        elif high - low <= max_width:
            verdict = Verdict.REPLICATED
    return Finding(
        kind="published",
        verdict=verdict,
        value=median,
        interval=interval,
        comparison=MATCHES,
        threshold=published,
        max_width=float(max_width),
        per_seed=condition.values.tolist(),
        seeds=seeds,
        own_values=not sample.seeds,
        missing=get_reasons([condition], seeds, Missing),
        left_out=left_out,
    )
