"""An exact statement, for which Hypothesis seeks a counterexample."""

from collections.abc import Callable, Mapping
from typing import Any

lazy from hypothesis import HealthCheck, given, settings
lazy from hypothesis.strategies import fixed_dictionaries

from numberform.jsonable import convert_to_json
from numberform.judging.conditions import unwrap_scalar
from numberform.judging.kinds.base import Finding
from numberform.judging.verdicts import Verdict

EXAMPLES = 200


class _CounterexampleError(Exception):
    pass


def judge_exact(holds: Callable[..., object], strategies: Mapping[str, Any]) -> Finding:
    """If the statement is false, `reason` is the counterexample's arguments."""
    tried = []

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(fixed_dictionaries(dict(strategies)))
    def search_counterexample(arguments: dict[str, Any]) -> None:
        tried.append(arguments)
        held = unwrap_scalar(holds(**arguments))
        if not isinstance(held, bool):
            raise TypeError(f"the property must return one True or False, not {held!r:.60}")
        if not held:
            raise _CounterexampleError

    try:
        search_counterexample()
    except _CounterexampleError:
        example = ", ".join(f"{name} = {value}" for name, value in sorted(tried[-1].items()))
        return Finding(
            kind="exact",
            verdict=Verdict.NOT_REPLICATED,
            reason=example,
            example_count=len(tried),
            details={"counterexample": convert_to_json(tried[-1], digits=6)},
        )
    return Finding(kind="exact", verdict=Verdict.REPLICATED, example_count=len(tried))
