"""`numberform fit`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

from numberform import draw
from numberform.commands import fit_input, fit_layers
from numberform.commands.output import print_json, print_table
from numberform.fits.circle import fit_circle
from numberform.fits.helix import SHUFFLES, fit_helix
from numberform.fits.matrices import as_matrix, spectrum, validate_periods
from numberform.fits.panels import build_matrix_panels
from numberform.fits.periods import Period
from numberform.fits.representations import (
    MAX_ELEMENTS,
    irreducibles,
    name_representations,
    representation_shares,
)
from numberform.fits.surveys import survey
from numberform.jsonable import convert_to_json
from numberform.options import PLOT_HELP
from numberform.progress import Progress
from numberform.readers import read_matrix
from numberform.text import format_number
lazy from numberform.models.tasks.group import Group

LEADING, MOST_ROWS = 5, 12
LARGE_CELLS, LARGE_SHUFFLES = 5_000_000, 200
CLEAR = 0.1  # of the variance: a representation's share above that of noise


def add_arguments(parser: ArgumentParser) -> None:
    add, pick = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("file", help=".npy, .npz, .safetensors, .csv, a checkpoint, or a model's name or directory")
    add("--key", metavar="NAME", help="the tensor, if the file holds several")
    pick("--rows", help="a range such as 0:100, or a list such as 3,8,5 (default: all)")
    pick("--numbers", help="the numbers to look up in a language model, such as 0:100")
    pick("--words", help="the words to look up in a language model, such as Monday,Tuesday,...")
    add("--spelling", help='how to write each, such as " {}" (default: with a space, else bare)')
    add("--revision", help="a branch, tag or commit of a model on the hub, such as step3000")
    add("--layers", action="store_true", help="scan a language model's hidden states")
    add("--layer", type=int, metavar="N", help="fit only this layer (0 is the embedding)")
    axis: dict[str, Any] = {"type": int, "choices": range(3), "default": 0}
    add("--layer-axis", **axis, help="of an array with three axes (default: 0)")
    add("--transpose", action="store_true", help="the tokens are the file's columns")
    add("--scales", metavar="NAME", help="the tensor that scales quantised values, or none")
    add("--periods", help="to fit and test, such as 2,5,10,100 (default: the number of rows)")
    add("--order", default="natural", help="natural, log, or the rows in order, such as 0,2,1")
    add("--basis", choices=["centred", "uncentred"], default="centred", help="(default: centred)")
    add("--group", help="the rows are a group's elements: S5, or a file with a permutation a row")
    add("--plot", type=Path, metavar="FILE", help=PLOT_HELP)
    add("--json", action="store_true", help="print only JSON")


def _fit_matrix(
    options: Namespace, given: fit_input.Input, order: np.ndarray, periods: list[float]
) -> dict[str, Any]:
    matrix, basis = as_matrix(given.array), options.basis
    with Progress("Fitting", 6 if options.plot else 5) as progress:
        surveyed = survey(matrix, order, periods=periods)
        found = surveyed.to_json()
        progress.advance(1, "looking at other layouts")
        found["hint"] = fit_input.find_hint(options, given, matrix, surveyed)
        progress.advance(1, "shuffling the helix")
        shuffles = SHUFFLES if matrix.size <= LARGE_CELLS else LARGE_SHUFFLES
        periods = periods or [len(matrix)]
        found |= {"basis": basis, "periods": periods}
        found |= fit_helix(
            matrix, periods, basis=basis, order=order, shuffles=shuffles
        ).get_scores()
        progress.advance(1, "fitting the line")
        found["line_r2"] = fit_helix(matrix, [], basis=basis, order=order, shuffles=0).r2
        progress.advance(1, "scoring circles")
        found["circle"], shares = fit_circle(matrix, order).get_scores(), spectrum(matrix, order)
        leading = np.argsort(-shares[1:], kind="stable")[:LEADING] + 1
        found["frequencies"] = [{"frequency": f, "share": shares[f]} for f in leading]
        progress.advance(1, "drawing" if options.plot else "")
        if options.plot:
            panels = build_matrix_panels(matrix, surveyed, order, given.labels)
            draw.save(options.plot, *panels, title=surveyed.reading)
    return found


def _read_group_table(text: str) -> np.ndarray:
    """From a name, or a file with one permutation a row, as a multiplication table has too."""
    elements = read_matrix(text, scales="none") if Path(text).suffix else Group(text).elements
    if max(elements.shape) > MAX_ELEMENTS:
        raise ValueError(f"{text} is past the limit of {MAX_ELEMENTS:,} elements or points")
    if (np.sort(elements) != np.arange(elements.shape[1])).any():
        raise ValueError(f"each row of {text} must be a permutation of 0, 1, 2 and so on")
    # Each product is known by a random weighted sum of where it sends the points.
    elements = elements.astype(np.int64)
    weights = np.random.default_rng(0).integers(2**40, size=elements.shape[1:])
    codes, products = elements @ weights, weights[np.argsort(elements)] @ elements.T
    if len(set(codes)) < len(codes) or not np.isin(products, codes).all():
        raise ValueError("the permutations are no group: one is repeated, or a product is missing")
    return np.argsort(codes).take(np.searchsorted(np.sort(codes), products))


def _fit_group(matrix: np.ndarray, table: np.ndarray) -> dict[str, Any]:
    found = irreducibles(table)
    names, shares = name_representations(table, found), representation_shares(matrix, found)
    chances = [each.basis.shape[1] / (len(table) - 1) for each in found]
    rows = [
        {"name": name, "dimension": each.dimension, "share": share, "chance": chance}
        for each, name, share, chance in zip(found, names, shares, chances, strict=True)
    ]
    rows.sort(key=lambda row: -row["share"])
    reading = (
        "Of the group's representations, the {name} one holds the most variance: {share:.0%}, "
        "where noise would give {chance:.0%}."
    ).format(**rows[0])
    if all(row["share"] < row["chance"] + CLEAR for row in rows):
        reading = "No representation holds much more than in noise: check the elements' order."
    return {"reading": reading, "periodic": [], "representations": rows, "hint": None}


def _format_p_value(p_value: float) -> str:
    return "below 1e-6" if p_value < 1e-6 else f"{p_value:.1g}"


def _print_periods(found: dict[str, Any]) -> None:
    periodic, asked = ([Period(**each) for each in found[key]] for key in ("periodic", "asked"))
    if periodic:
        lines = [("period", "frequency", "share", "p")]
        for p in periodic[:MOST_ROWS]:
            period, frequency = (f"{round(value, 2):g}" for value in (p.period, p.frequency))
            lines.append((period, frequency, f"{p.share:.1%}", _format_p_value(p.p_value)))
        print_table(lines)
        if len(periodic) > MOST_ROWS:
            print(f"and {len(periodic) - MOST_ROWS} more, which --json lists")
        print()
    for p in asked:
        status = f"{p.describe_status()} (p: {_format_p_value(p.p_value)})"
        print(f"period {round(p.period, 2):g} {status}")
    if asked:
        print()


def _print_scores(found: dict[str, Any]) -> None:
    periods, circle = ", ".join(f"{p:g}" for p in found["periods"]), found["circle"]
    shown = {
        name: format_number(value) for name, value in found.items() if isinstance(value, float)
    }
    lines = [("helix", "{basis} basis of rank {rank}; periods ".format(**found) + periods)]
    if found["vacuous"]:
        lines += [("helix R²", "vacuous: this basis fits any matrix with so few rows")]
    else:
        lines += [
            ("helix R²", "{r2} (RMSE {rmse})".format(**shown)),
            ("the line alone", shown["line_r2"]),
            ("PCA of the same rank", shown["pca_r2"]),
            ("random orderings", "{null_mean} [{null_low}, {null_high}]".format(**shown)),
        ]
    score = "vacuous: 8 components span so few rows"
    if not circle["vacuous"]:
        score = f"{format_number(circle['score'])} "
        score += f"(shuffled {format_number(circle['null_mean'])}) at frequency "
        score += f"{circle['frequency']}, which has {circle['share']:.1%} of the variance"
    shares = ", ".join(f"{f['frequency']} ({f['share']:.0%})" for f in found["frequencies"])
    units = (
        "{periodic:,} of {alive:,}; the median unit has {median_share:.0%} of its variance at one "
        "frequency"
    ).format(**found["units"])
    lines += [("circle score", score), ("largest frequencies", shares), ("periodic units", units)]
    print_table(lines)


def _print_result(found: dict[str, Any]) -> None:
    print(found["reading"])
    if found["hint"]:
        print("{reason} Try:\n  {command}".format(**found["hint"]))
    size = "{rows:,} rows of {columns:,}".format(**found)
    if "tokens" in found:
        how = {" {}": ", with a leading space", "{}": ", with no leading space"}
        size += f': the tokens "{found["tokens"][0]}" to "{found["tokens"][-1]}"'
        size += how.get(found["spelling"], "") + (f", in {found['key']}" if "key" in found else "")
    if "layer" in found:
        size += f", at layer {found['layer']}"
    if found.get("split"):
        size += (
            f"\n{found['split']:,} of them are several tokens, and each is read at its last. Last "
            "digits repeat by themselves,\nso periods such as 10 and 100 may come from the "
            "tokenizer, and not from what the model has learned."
        )
    print(f"\n{size}\n")
    if "layers" in found:
        return fit_layers.print_layers(found["layers"])
    if "representations" in found:
        rows = found["representations"]
        lines = [
            (r["dimension"], f"{r['share']:.2%}", f"{r['chance']:.2%}", r["name"]) for r in rows
        ]
        return print_table([("dimension", "share", "in noise", ""), *lines])
    _print_periods(found)
    _print_scores(found)


def run(options: Namespace) -> None:
    text = options.periods
    periods = fit_input.parse_numbers(text, float, "--periods", "2,5,10,100") if text else []
    validate_periods(periods)
    if options.plot:
        draw.check_target(options.plot)
    options.layers |= options.layer is not None
    given = fit_input.read_input(options)
    if options.layer is not None:
        given = fit_layers.select_layer(given, options.layer)
    *layered, rows, columns = given.array.shape
    if rows < 2:
        raise ValueError("a fit to one row is vacuous: choose more rows")
    order = fit_input.parse_order(options.order, rows)
    if options.group:
        if layered or periods or options.plot:
            raise ValueError("--group takes one matrix, and neither --periods nor --plot")
        found = _fit_group(given.array[order], _read_group_table(options.group))
    elif layered:
        found = fit_layers.scan_layers(options, given.array, order, periods)
    else:
        found = _fit_matrix(options, given, order, periods)
    found |= {"rows": rows, "columns": columns, **given.facts}
    (print_json if options.json else _print_result)(convert_to_json(found))
