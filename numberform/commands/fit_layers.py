"""`numberform fit --layers`: a survey of each layer, with p-values that allow for their number."""

from argparse import Namespace
from collections import Counter
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

import numpy as np

from numberform import draw
from numberform.commands.fit_input import Input, find_layers_hint
from numberform.commands.output import print_table
from numberform.fits.matrices import as_matrix, spectrum
from numberform.fits.periods import LEVEL, NEAR, Period
from numberform.fits.surveys import MOST_NAMED, Survey, describe_asked_periods, name_periods, survey
from numberform.progress import Progress
from numberform.text import format_count, format_list

MAX_DRAWN_PERIODS = 8
CONSTANT_LAYER: dict[str, Any] = {
    "reading": "Every row is the same.",
    "shape": "none",
    "periodic": [],
    "asked": [],
    "trend": False,
    "units": None,
}


def select_layer(given: Input, index: int) -> Input:
    count = len(given.array)
    if not -count <= index < count:
        raise ValueError(f"--layer {index} is out of range: the layers are 0 to {count - 1}")
    return replace(given, array=given.array[index], facts=given.facts | {"layer": index % count})


def _get_shares(surveys: dict[int, Survey], period: Period) -> dict[int, float]:
    """The period's share of the variance, by the index of each layer in which it stands out."""
    return {
        index: other.share
        for index, result in surveys.items()
        for other in result.periodic
        if abs(other.frequency - period.frequency) <= NEAR
    }


def _describe_periods(surveys: dict[int, Survey], strongest: list[Period], total: str) -> str:
    """Each period with its own count of layers, so that no count stands for another period."""
    shown = [p for p in strongest[:MOST_NAMED] if p.share >= strongest[0].share / 5]
    counts = {period: len(_get_shares(surveys, period)) for period in shown}
    shown.sort(key=lambda period: -counts[period])
    (count, first), *others = [(n, list(group)) for n, group in groupby(shown, counts.__getitem__)]
    text = f"{name_periods(first)} {'stands' if len(first) == 1 else 'stand'} out"
    text += f" in {count} of {total}"
    indices = [str(index) for index in sorted({i for p in first for i in _get_shares(surveys, p)})]
    if len(indices) == count <= MOST_NAMED:
        text += f" ({'layer' if count == 1 else 'layers'} {format_list(indices)})"
    text += "".join(f"; {name_periods(group)} in {count}" for count, group in others)
    if len(strongest) > len(shown):
        text += f"; {len(strongest) - len(shown)} weaker in at least one"
    return text


def _describe_scan(surveys: dict[int, Survey], strongest: list[Period], total: str) -> str:
    results = surveys.values()
    clauses = [_describe_periods(surveys, strongest, total)] if strongest else []
    if rings := sum(r.shape.kind == "ring" and r.shape.period == r.rows for r in results):
        undecided = sum(result.shape.kind == "undecided" for result in results)
        clauses.append(f"the rows form a closed ring in {rings}")
        clauses += [f"a ring is undecided in {undecided}"] if undecided else []
    asked = {p.period: p for result in results for p in result.asked_only}
    if asked_only := [period for period in asked.values() if not _get_shares(surveys, period)]:
        clauses.append(f"in at least one layer, {describe_asked_periods(asked_only)}")
    if clauses:
        return "; ".join(clauses).capitalize() + "."
    if count := sum(result.units.stand_out for result in results):
        return f"No period stands out overall, but most units are periodic in {count} of {total}."
    kinds = Counter[str](result.shape.kind for result in results)
    states = {"line": "the rows form an ordered, open curve", "undecided": "a circle is undecided"}
    if clauses := [f"{text} in {kinds[kind]}" for kind, text in states.items() if kinds[kind]]:
        return f"No period stands out in any of the {total}; {format_list(clauses)}."
    return f"Nothing periodic stands out in any of the {total}."


def _build_panels(
    surveys: dict[int, Survey], spectra: np.ndarray, strongest: list[Period]
) -> list[draw.Panel]:
    heat = draw.heat(
        spectra.T,
        "share of variance",
        first=(0, 1),
        floor=max(spectra.max(), 0.01) / 1000,
        title="Spectrum",
        xlabel="layer",
        ylabel="frequency, in turns over the rows",
    )
    if not strongest:
        return [heat]
    indices = range(len(spectra))
    shares = {
        f"period {period.period:.3g}": [*map(_get_shares(surveys, period).get, indices)]
        for period in strongest[:MAX_DRAWN_PERIODS]
    }
    title = "Where each period stands out"
    lines = draw.lines(indices, shares, title=title, xlabel="layer", ylabel="share of variance")
    return [heat, lines]


def scan_layers(
    options: Namespace, stack: np.ndarray, order: np.ndarray, periods: list[float]
) -> dict[str, Any]:
    surveys, spectra = {}, np.zeros((len(stack), len(order) // 2))
    with Progress("Scanning the layers", len(stack)) as progress:
        for index, layer in enumerate(stack):
            if not (np.isfinite(layer[0]) & (layer == layer[0])).all():
                try:
                    matrix = as_matrix(layer, order)
                except ValueError as error:
                    raise ValueError(f"in layer {index}, {error}") from None
                surveys[index] = survey(matrix, periods=periods, searches=len(stack))
                spectra[index] = spectrum(matrix)[1:]
            progress.advance(1)
    strongest: list[Period] = []
    found = (period for result in surveys.values() for period in result.periodic)
    for period in sorted(found, key=lambda period: -period.share):
        if all(abs(period.frequency - other.frequency) > NEAR for other in strongest):
            strongest.append(period)
    reading = _describe_scan(surveys, strongest, format_count(len(stack), "layer"))
    if options.plot:
        draw.save(options.plot, *_build_panels(surveys, spectra, strongest), title=reading)
    layers = (surveys[i].to_json() if i in surveys else CONSTANT_LAYER for i in range(len(stack)))
    return {
        "reading": reading,
        "periodic": [asdict(period) for period in strongest],
        "layers": [{"layer": index} | layer for index, layer in enumerate(layers)],
        "hint": None if strongest else find_layers_hint(options, stack),
    }


def print_layers(layers: list[dict[str, Any]]) -> None:
    lines = [("layer", "periods that stand out, with their shares of the variance")]
    for layer in layers:
        named = [f"{round(p['period'], 2):g} ({p['share']:.1%})" for p in layer["periodic"]]
        shown = named[:MOST_NAMED] + ["..."] * (len(named) > MOST_NAMED)
        lines.append((layer["layer"], ", ".join(shown) or layer["reading"]))
    print_table(lines)
    asked = [period for layer in layers for period in layer["asked"]]
    counts = Counter(period["period"] for period in asked if period["p_value"] < LEVEL)
    for period in dict.fromkeys(period["period"] for period in asked):
        count = format_count(counts[period], "layer")
        print(f"as chosen beforehand, period {round(period, 2):g} stands out in {count}")
