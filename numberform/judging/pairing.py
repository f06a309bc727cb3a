"""The seeds that two runs of a case share, compared one by one.

On the machine that recorded them, they must give the same values. Elsewhere rounding differs, and
training can amplify that until a seed is as good as a new one, so only a common drift is a fault.
"""

import numpy as np
lazy from scipy.special import bdtr

from numberform.judging.results import Result
from numberform.text import format_number

TOLERANCE = 1e-4  # of a value, of its threshold or of the seeds' spread, whichever is largest
# For a claim's own values, which cannot be given more: ten that all move one way are a drift.
MIN_LEVEL = 0.002


def _get_values_by_seed(case: Result) -> dict[int, np.ndarray]:
    values = np.array([one.per_seed for one in case.measurements], float)
    values[~np.isfinite(values)] = np.nan
    absent = dict.fromkeys(case.finding.left_out, np.full(len(values), np.nan))
    return absent | dict(zip(case.finding.seeds, values.T, strict=False))


def _is_same_machine(current: Result, baseline: Result) -> bool:
    """A cluster's CPUs are unknown, and a GPU may add in another order each time."""
    here = current.environment
    if not here or here != baseline.environment or here["cpu"] is None:
        return False
    return all(backend.endswith("cpu") for backend in here["backends"].values())


def compare_pairs(current: Result, baseline: Result, level: float) -> tuple[int, int, str | None]:
    """How many seeds both have, how many of those are the same, and why they disagree, if they do.

    `level` bounds the chance that noise makes them disagree. A claim's own values are paired by
    their index. No seed is behind them, so they may be noisy on any machine.
    """
    if not current.measurements or len(current.measurements) != len(baseline.measurements):
        return 0, 0, None
    now, before = _get_values_by_seed(current), _get_values_by_seed(baseline)
    seeds, own_values = sorted(now.keys() & before.keys()), current.finding.own_values
    if not seeds:
        return 0, 0, None
    # These are [conditions, seeds], and NaN where a seed has no value.
    new, old = (np.array([values[seed] for seed in seeds]).T for values in (now, before))
    thresholds = np.array([[abs(one.threshold)] for one in current.measurements])
    spreads = np.ma.masked_invalid(old).std(1, keepdims=True).filled(0)
    near = TOLERANCE * np.fmax(abs(old), np.maximum(thresholds, spreads))
    differs = ~((abs(new - old) <= near) | (np.isnan(new) & np.isnan(old)))
    count, same = len(seeds), int((~differs.any(0)).sum())
    if same == count:
        return count, same, None
    first = tuple(np.argwhere(differs)[0])
    text = (
        f"{count - same} of {count} recorded values differ: "
        f"{'number' if own_values else 'seed'} {seeds[first[1]]} gives "
        f"{format_number(new[first], old[first])}, and gave {format_number(old[first], new[first])}"
    )
    if _is_same_machine(current, baseline) and not own_values:
        return count, same, text
    rises, falls = (differs & (new > old)).sum(1), (differs & (new < old)).sum(1)
    p_values = 2 * bdtr(np.minimum(rises, falls), rises + falls, 0.5)  # the sign test
    has_drifted = p_values.min() <= max(level / len(new), MIN_LEVEL if own_values else 0)
    # Few seeds can reach no small p-value, so it is enough that all left the old range.
    is_apart = differs.all(1) & ((new.min(1) > old.max(1)) | (new.max(1) < old.min(1)))
    has_moved = has_drifted or (is_apart.any() and count == len(now) == len(before))
    return count, same, f"{text}; they have moved together" if has_moved else None
