"""`numberform check`: the shipped claims, independent of the working directory."""

import io
import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from typing import Any

import pytest
from platformdirs import user_cache_path

from numberform.commands.output import print_json
from numberform.options import add_claim_options
from numberform.store.digests import get_claims_directory


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_claim_options(add)
    add("--dry-run", action="store_true", help="print the number of runs and the estimated time")
    add("--json", action="store_true", help="print only JSON; the summary goes to stderr")
    parser.allow_abbrev = False  # the words go on to pytest, which has no abbreviations


class SessionObserver:
    """A pytest plugin that keeps what the session found."""

    results: Any = None
    dry_run: Any = None

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        controller = config.pluginmanager.get_plugin("numberform-controller")
        self.results = getattr(controller, "gathered", None)
        self.dry_run = config.pluginmanager.get_plugin("numberform-dry-run")


def run(options: Namespace) -> int:
    if own := [word for word in options.words if word.partition("::")[0].endswith(".py")]:
        raise ValueError(f"check runs the shipped claims; for your own, run pytest {own[0]}")
    claims, cache = str(get_claims_directory()), user_cache_path("numberform")
    words = [claims, "-c", os.devnull, "--rootdir", claims, "--noconftest"]
    words += ["-o", f"cache_dir={cache / 'pytest'}"]
    for plugin in "xdist.plugin", "numberform.plugin", "numberform.claims.conftest":
        words += ["-p", plugin]
    words += ["-n", "auto", *(word for word in options.words if word != "--json")]
    sys.dont_write_bytecode = True
    os.environ.update(
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONDONTWRITEBYTECODE="1",
        PYTHONSAFEPATH="1",
        HYPOTHESIS_STORAGE_DIRECTORY=str(cache / "hypothesis"),
    )
    session, listing = SessionObserver(), io.StringIO()
    summary_stream = sys.stderr if options.json else sys.stdout
    with redirect_stdout(listing if options.dry_run else summary_stream):
        status = int(pytest.main(words, [session]))
    if options.dry_run and not status and options.json:
        print_json(session.dry_run.estimate)
    elif options.dry_run and not status:
        print(session.dry_run.describe_estimate())
    elif options.dry_run:
        print(listing.getvalue(), end="", file=sys.stderr)
    elif options.json and session.results:
        print_json(session.results.to_json())
    return status
