"""All the answers of a run or a reference, by whose claims they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

from numberform.judging.results import Result, Results
from numberform.judging.verdicts import Verdict
from numberform.report.answer import Answer, group_by
from numberform.report.wording import WORDS
from numberform.text import format_list

STUDIES_HEADING = "Sensitivity to our choices (in no tally)"


@dataclass(frozen=True)
class Author:
    """One source's claims: those that were measured, and apart from them its mathematics.

    `name` is empty for the claims that have no source.
    """

    name: str
    title: str
    url: str
    claims: list[Answer] = field(default_factory=list)
    mathematics: list[Answer] = field(default_factory=list)

    @property
    def heading(self) -> str:
        if not self.name:
            return "Claims with no source"
        return f"{self.name}, “{self.title}”" if self.title else self.name

    @property
    def tally(self) -> dict[Verdict, list[Answer]]:
        """The measured claims by their verdicts, with any mathematics that does not hold."""
        counted = self.claims + [a for a in self.mathematics if a.verdict != Verdict.REPLICATED]
        found = {kind: [a for a in counted if a.verdict == kind] for kind in Verdict}
        return {kind: answers for kind, answers in found.items() if answers}

    @property
    def sentence(self) -> str:
        """Such as "7 claims hold, 3 depend and 1 is not reproduced"."""
        counts = {verdict: len(answers) for verdict, answers in self.tally.items()}
        if counts.keys() == {Verdict.REPLICATED} and (total := sum(counts.values())) > 1:
            return "both claims replicate" if total == 2 else f"all {total} claims replicate"
        clauses: list[str] = []
        for verdict, count in counts.items():
            noun = [] if clauses else ["claim" if count == 1 else "claims"]
            clauses.append(" ".join([str(count), *noun, WORDS[verdict].get_predicate(count)]))
        return format_list(clauses) if clauses else "no claim was measured"


def _is_mathematics(answer: Answer) -> bool:
    return answer.first.textbook or all(case.finding.kind == "exact" for case in answer.cases)


class Overview:
    """`studies` are recorded studies over protocols, for those that are not among `cases`.

    `answers` has every claim of `cases` by its id. A study is in no tally: it is the `study` of
    the claim that it varies or, if that claim is absent, one of `lone_studies`. `story` orders
    the authors, and describes the choices.
    """

    def __init__(
        self,
        cases: Sequence[Result],
        studies: Sequence[Result] = (),
        story: Mapping[str, Any] | None = None,
    ) -> None:
        story = story or {}
        claims, recorded = (group_by(some, attrgetter("id")) for some in (cases, studies))
        descriptions = story.get("choices", {})
        study_by_claim = {
            study[0].varies: Answer(study, None, descriptions)
            for study in (recorded | claims).values()
            if study[0].varies
        }
        self.answers = {
            id: Answer(own, study_by_claim.get(id), descriptions) for id, own in claims.items()
        }
        self.questions: list[Answer] = []
        self.controls: list[Answer] = []
        self.lone_studies: list[Answer] = []
        authors: dict[tuple[str, str], Author] = {}
        for answer in self.answers.values():
            first, source = answer.first, answer.first.source
            if first.varies:
                if first.varies not in claims:
                    self.lone_studies.append(answer)
            elif first.control or first.ours:
                (self.controls if first.control else self.questions).append(answer)
            else:
                name, title, url = (source.author, source.title, source.url) if source else [""] * 3
                author = authors.setdefault((name, title), Author(name, title, url))
                (author.mathematics if _is_mathematics(answer) else author.claims).append(answer)
        order = [post["author"] for post in story.get("posts", ())] + [name for name, _ in authors]
        self.authors = sorted(authors.values(), key=lambda author: order.index(author.name))

    @classmethod
    def from_results(cls, results: Results) -> Self:
        return cls(results.claims, results.studies, results.story)

    @property
    def sections(self) -> list[tuple[str, list[Answer]]]:
        """Headings with their claims, in the order of reading."""
        sections = [(author.heading, author.claims) for author in self.authors]
        sections.append(("Our own questions", self.questions))
        for author in self.authors:
            whose = f" ({author.name})" if author.name else ""
            sections.append((f"Mathematics, not measurements{whose}", author.mathematics))
        sections.append(("Checks on our own method", self.controls))
        sections.append((STUDIES_HEADING, self.lone_studies))
        return [(heading, answers) for heading, answers in sections if answers]
