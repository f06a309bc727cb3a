"""Fills in the pages that state results, from the reference study: python docs/build.py"""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from scipy.linalg import subspace_angles

from numberform import text
from numberform.claims.robustness import bagaria, dawes
from numberform.fits.helix import fit_helix, helix_basis
from numberform.fits.matrices import build_slow_cosines
from numberform.judging.reference import read_references
from numberform.judging.results import Result
from numberform.judging.verdicts import Verdict
from numberform.report import wording
from numberform.report.answer import Answer
from numberform.report.overview import Overview
from numberform.report.plots.style import capitalise_text

DOCS = Path(__file__).parent
CLAIMS, README = DOCS.parent / "claims", DOCS.parent / "README.md"
STORY = tomllib.loads((CLAIMS / "story.toml").read_text("utf-8"))
HEADLINE = "headline.md.j2"
BLOCK = re.compile(r"(?<=<!-- headline -->\n).*(?=<!-- /headline -->)", re.DOTALL)


class Study:
    """What a template may ask. `case` picks cases by a parameter's value, or a list of values."""

    def __init__(self, recorded: Sequence[Result]) -> None:
        self.overview = Overview(recorded, story=STORY)

    def select_cases(self, id: str, **case: object) -> list[Result]:
        selected = {name: v if isinstance(v, list | range) else [v] for name, v in case.items()}
        every = self.overview.answers[id].cases
        found = [one for one in every if all(one.case[n] in v for n, v in selected.items())]
        if not found:
            raise ValueError(f"{id} has no case with {case}")
        return found

    def get_medians(self, id: str, what: str | int | None = None, **case: object) -> list[float]:
        """Each case's median: of the value, a detail (by name) or a condition (by index)."""
        measured = [one for one in self.select_cases(id, **case) if one.measurements]
        if isinstance(what, str):
            return [one.finding.details[what] for one in measured]
        if what is None and any(len(one.measurements) > 1 for one in measured):
            raise ValueError(f"{id} has several conditions: name one by its index")
        return [one.measurements[what or 0].value for one in measured]

    def format_medians(self, id: str, what: str | int | None = None, **case: object) -> str:
        return text.format_range(self.get_medians(id, what, **case))

    def format_percent(self, id: str, what: str | int | None = None, **case: object) -> str:
        return (
            text.format_range((100 * share for share in self.get_medians(id, what, **case)), 100)
            + "%"
        )

    def format_answer(self, id: str, **case: object) -> str:
        return Answer(self.select_cases(id, **case)).sentence

    def is_replicated(self, id: str, **case: object) -> bool:
        return Answer(self.select_cases(id, **case)).verdict == Verdict.REPLICATED

    def is_not_reproduced(self, id: str, **case: object) -> bool:
        return Answer(self.select_cases(id, **case)).verdict == Verdict.NOT_REPLICATED


def escape_markdown(text: str) -> str:
    return re.sub(r"[*|]", r"\\\g<0>", text)


def compute_walk_overlap(base: int) -> float:
    """The least cosine between one turn of a helix and a random walk's leading components."""
    shape = helix_basis(base)[:, :3]
    return float(np.cos(subspace_angles(shape - shape.mean(0), build_slow_cosines(base))).min())


def compute_walk_r2(base: int, count: int = 200) -> float:
    """The helix's median R², with a constant, on random walks of the embedding's shape."""
    walks = np.random.default_rng(0).standard_normal((count, base, 4 * base)).cumsum(1)
    return float(np.median([fit_helix(walk, shuffles=0).r2 for walk in walks]))


def render_pages(recorded: Sequence[Result]) -> dict[Path, str]:
    """The text of each page, by its path."""
    jinja = Environment(
        loader=FileSystemLoader(DOCS / "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    study = Study(recorded)
    jinja.filters |= {"number": text.format_number, "case_text": text.format_case}
    jinja.filters |= {"capitalised": capitalise_text, "escape_markdown": escape_markdown}
    jinja.filters |= {"format_interval": wording.format_interval}
    jinja.filters |= {"get_answer": study.overview.answers.get}
    jinja.globals |= {
        "of": study.format_medians,
        "percent": study.format_percent,
        "answer": study.format_answer,
    }
    jinja.globals |= {"holds": study.is_replicated, "is_not_reproduced": study.is_not_reproduced}
    jinja.globals |= {"overlap_with_walks": compute_walk_overlap, "r2_of_a_walk": compute_walk_r2}
    jinja.globals |= {"overview": study.overview, "story": STORY, "Verdict": Verdict}
    jinja.globals |= {"dawes": dawes, "bagaria": bagaria}
    texts = {name: jinja.get_template(name).render() for name in jinja.list_templates()}
    block = texts.pop(HEADLINE)
    found = {DOCS / name.removesuffix(".j2"): page for name, page in texts.items()}
    return found | {README: BLOCK.sub(lambda _: block, README.read_text("utf-8"))}


if __name__ == "__main__":
    for path, page in render_pages(read_references(CLAIMS)).items():
        path.write_text(page, "utf-8")
