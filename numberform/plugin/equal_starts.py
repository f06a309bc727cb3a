"""Whether a case's seeds are as independent as its interval takes them to be."""

from collections import Counter
from collections.abc import Iterable

from numberform.store.run import Run, compute_checksum


def describe_equal_starts(runs: Iterable[Run]) -> str | None:
    """A sentence for the verdict, if some of one need's runs start from the same weights."""
    starts, histories = Counter[str](), Counter[tuple[str, str]]()
    for run in runs:
        start = compute_checksum(run.checkpoints[min(run.checkpoints)], "")
        starts[start] += 1
        histories[start, compute_checksum(run.weights, repr(run.choices))] += 1
    sharing, copies = (sum(n for n in found.values() if n > 1) for found in (starts, histories))
    if not sharing:
        return None
    text = f"{sharing} of {starts.total()} seeds start from the same weights as another"
    if copies:
        return f"{text}, and {copies} end with the same too, so one run is counted many times."
    return f"{text}, so they say little about other initialisations."
