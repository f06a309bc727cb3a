"""`numberform report`."""

import re
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path

from jinja2 import UndefinedError

from numberform.files import ensure_writable_directory, write_atomically
from numberform.judging.results import Results
from numberform.progress import Progress
from numberform.report.default_figures import list_figures
from numberform.report.exports import FORMATS
from numberform.report.overview import Overview
from numberform.report.page import render_page
from numberform.report.summary import format_name
from numberform.report.writing import is_report_file
lazy from numberform.report.plots import stills

WRITERS = {name.lower(): write for name, (_, write) in FORMATS.items()}
MAX_NAME_BYTES = 150  # well within any file system's limit


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add("results", type=Path, nargs="?", default=Path("reports/results.json"))
    add_exclusive("--export", choices=WRITERS, help="print a table, and draw no page")
    add_exclusive(
        "--figures", choices=("pdf", "svg", "png"), help="write every figure, and no page"
    )
    add("--claim", action="append", default=[], metavar="ID", help="only this claim; repeatable")
    add(
        "--out", type=Path, metavar="DIR", help="for the figures (default: figures, by the results)"
    )
    add("--report-title", metavar="TEXT", help="the page's title")


def _select_claims(results: Results, ids: list[str]) -> Results:
    """These claims, each with its study."""
    known = Overview.from_results(results).answers
    unknown = set(ids) - known.keys()
    if unknown:
        raise ValueError(f"these results have no claim {min(unknown)}, only {', '.join(known)}")
    cases = [case for case in results.claims if case.id in ids or case.varies in ids]
    return replace(results, claims=cases, unfinished=(), vanished=())


def _make_file_stem(name: str) -> str:
    stem = re.sub(r"[\W_]+", "-", name.lower())
    return stem.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip("-") or "figure"


def _save_figures(results: Results, directory: Path, kind: str) -> list[Path]:
    """Write each view of each figure of the claims and their studies. Returns the paths."""
    answers = Overview.from_results(results).answers
    studies = {answer.study.id: answer.study for answer in answers.values() if answer.study}
    views, stem_counts = {}, Counter[str]()
    for answer in (answers | studies).values():
        for figure in list_figures(answer):
            for view in (view for view in figure.views if view.panels):
                stem = _make_file_stem(f"{answer.id} {figure.title} {view.label}")
                stem_counts[stem] += 1
                suffix = f"_{stem_counts[stem]}" if stem_counts[stem] > 1 else ""
                views[directory / f"{stem}{suffix}.{kind}"] = format_name(figure.title), view
    if not views:
        raise ValueError("these claims have no figures")
    for path in views:
        if path.exists() and stills.SIGNATURE not in path.read_bytes():
            raise ValueError(f"numberform did not write {path}, so it will not replace it")
    ensure_writable_directory(directory, "the figures' directory")
    with Progress("Drawing", len(views)) as progress:
        for path, (name, view) in views.items():
            title = f"{name} ({view.label})" if view.choice else name
            canvas = stills.make_figure(view.pictures or view.panels, title, " ".join(view.notes))
            write_atomically(path, stills.encode_figure(canvas, kind))
            progress.advance(1)
    return list(views)


def _write_output(results: Results, report_directory: Path, options: Namespace) -> None:
    page = report_directory / "index.html"
    if options.export:  # as bytes, so that a file that it is sent to is UTF-8 everywhere
        sys.stdout.buffer.write(WRITERS[options.export](results).encode(errors="replace"))
    elif options.figures:
        directory = options.out or report_directory / "figures"
        print(*_save_figures(results, directory, options.figures), sep="\n")
    elif is_report_file(page):
        write_atomically(page, render_page(results))
        print(page)
    else:
        raise ValueError(f"numberform did not write {page}, so it will not replace it")


def run(options: Namespace) -> None:
    if options.claim and not (options.export or options.figures):
        raise ValueError("--claim goes with --export or --figures: the page has every claim")
    if options.out and not options.figures:
        raise ValueError("--out is the directory for --figures")
    path = options.results
    results = Results.read(path)
    results = replace(results, title=options.report_title or results.title)
    try:
        selected = _select_claims(results, options.claim) if options.claim else results
        _write_output(selected, path if path.is_dir() else path.parent, options)
    except (KeyError, TypeError, UndefinedError) as error:
        raise ValueError(f"{path} lacks a part of the results format ({error})") from None
