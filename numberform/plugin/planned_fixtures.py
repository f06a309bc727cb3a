"""Finds the runs that a test's `@planned` fixtures will train, before any fixture is set up."""

from collections.abc import Sequence
from typing import Any

from numberform.judging.claim import Need
from numberform.plugin.selection import get_parameters


def build_needs(configs: Sequence[Any], seeds: int | Sequence[int]) -> list[Need]:
    """The `Need` for each argument of `trained`. `seeds` is a count from 0, or the seeds."""
    return [config if isinstance(config, Need) else Need(config, seeds) for config in configs]  # type: ignore[arg-type]


def _get_definitions(item: Any) -> dict[str, Any]:
    """The definition of each fixture that `item` uses. pytest has no public way to list them."""
    definitions = item._fixtureinfo.name2fixturedefs if hasattr(item, "_fixtureinfo") else {}
    names = (name for name in getattr(item, "fixturenames", ()) if definitions.get(name))
    return {name: definitions[name][-1] for name in names}


def collect_planned_needs(item: Any, session_seeds: list[int]) -> list[Need]:
    """Call the `@planned` fixtures of `item` with a `trained` that only records its arguments."""
    planned = {n: d for n, d in _get_definitions(item).items() if hasattr(d.func, "is_planned")}
    if not planned:
        return []
    needs = []

    def record_needs(*configs: Any, seeds: Any = None, device: str | None = None) -> list[tuple]:
        if device in (None, item.config.option.device):
            needs.extend(build_needs(configs, session_seeds if seeds is None else seeds))
        return [() for _ in configs]

    def resolve_fixture(name: str) -> Any:
        if name in values:
            return values[name]
        if name not in planned:
            raise ValueError(
                f"a @planned fixture cannot request {name}: it may request trained, seeds, "
                "pytestconfig, the test's parameters and other @planned fixtures"
            )
        arguments = {argument: resolve_fixture(argument) for argument in planned[name].argnames}
        try:
            return values.setdefault(name, planned[name].func(**arguments))
        except LookupError as error:
            raise ValueError(
                f"the @planned fixture {name} raised {error!r}. It is first called with empty "
                "runs, so it must return them unread"
            ) from None

    values = {"trained": record_needs, "seeds": list(session_seeds), "pytestconfig": item.config}
    values |= get_parameters(item)
    for name in planned:
        resolve_fixture(name)
    return needs


def trains_unplanned(item: Any) -> bool:
    """Whether `item`, or one of its fixtures that is not `@planned`, requests `trained`."""
    definitions = _get_definitions(item)
    others = [
        d for n, d in definitions.items() if n != "runs" and not hasattr(d.func, "is_planned")
    ]
    return "trained" in definitions and any(
        "trained" in requester.argnames for requester in [item._fixtureinfo, *others]
    )
