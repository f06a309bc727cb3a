"""A test of one matrix, which has no seeds."""

from numberform.fits.circle import CircleFit
from numberform.fits.helix import HelixFit
from numberform.fits.periods import FEWEST_ROWS, Period
from numberform.judging.conditions import require_finite, unwrap_scalar
from numberform.judging.kinds.base import Finding
from numberform.judging.verdicts import Verdict
from numberform.text import format_number

Test = float | Period | HelixFit | CircleFit


def _describe_period(period: Period, level: float) -> str:
    evidence = f"p = {format_number(period.p_value, level)} against {level:g}"
    if period.is_ruled_out:
        evidence += f"; it has at most {period.max_share:.0%} of the variance beyond a line"
    return f"Period {period.period:.4g} {period.describe_status(level)} ({evidence})."


def judge_significance(test: Test, level: float) -> Finding:
    """Any smooth curve beats shuffled rows, so a fit is judged by its periods, if it has any."""
    level = require_finite(level, "level")
    if not 0 < level < 0.5:
        raise ValueError(f"level is a chance of error such as 0.01, and cannot be {level:g}")
    fit = test if isinstance(test, HelixFit | CircleFit) else None
    if fit and (fit.vacuous or fit.least_p >= level or len(fit.matrix) < FEWEST_ROWS):
        reason = f"with so few rows, no matrix could reach p < {level:g}"
        return Finding(kind="vacuous", verdict=Verdict.VACUOUS, reason=reason)
    periods = fit.weigh() if fit else [test] if isinstance(test, Period) else []
    if periods:
        p_value = max(period.p_value for period in periods)
        reason = " ".join(_describe_period(period, level) for period in periods)
    else:
        p_value = require_finite(fit.p_value if fit else test, "p")
        if not 0 < p_value <= 1 or isinstance(unwrap_scalar(test), bool):
            raise ValueError(f"a permutation p-value is above 0 and at most 1, not {test}")
        name = "permutation test" if fit else "test"
        reason = f"The {name} gives p = {format_number(p_value, level)} against {level:g}."
    if p_value < level:
        verdict = Verdict.REPLICATED
    elif periods and not any(period.is_ruled_out for period in periods):
        verdict = Verdict.INCONCLUSIVE
    else:
        verdict = Verdict.NOT_REPLICATED
    return Finding(
        kind="test", verdict=verdict, reason=reason, value=p_value, comparison="<", threshold=level
    )
