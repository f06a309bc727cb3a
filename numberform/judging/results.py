"""results.json: for each case, what was claimed and found, and how that stands to the reference."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any, Self

from numberform.jsonable import convert_to_json
from numberform.judging.kinds.base import Finding, build_from_keys
from numberform.judging.measurement import Measurement
from numberform.judging.migration import migrate_entry
from numberform.judging.verdicts import Agreement, AgreementState, Record, Verdict
from numberform.text import format_case

# The keys that are the same for all of a claim's cases, which a reference holds once.
OF_CLAIM = (
    "id", "statement", "reading", "why_not", "source", "ours", "headline", "control", "textbook",
    "varies", "file",
)  # fmt: skip
# Those that are about one run, or are too large for a reference.
NOT_RECORDED = (
    "recorded", "command", "configs", "reference", "agreement", "surprise", "seconds",
    "missing", "figures",
)  # fmt: skip
FORMAT, RECORDED_DIGITS = 1, 9


@dataclass(frozen=True)
class Source:
    """A publication, or a section of one."""

    author: str
    title: str = ""
    url: str = ""
    part: str = ""

    def section(self, part: str) -> Self:
        return replace(self, part=part)


def reduce_to_median(value: Any) -> Any:
    """The median of one number per seed; anything else as it is."""
    if isinstance(value, list) and all(isinstance(v, int | float | None) for v in value):
        present = [v for v in value if v is not None]
        return median(present) if present else None
    return value


@dataclass(frozen=True, kw_only=True)
class CaseMetadata:
    """What is known of a case before it runs. Its fields are keys of results.json."""

    id: str
    case: dict[str, Any] = field(default_factory=dict)
    statement: str = ""
    reading: str = ""
    measure: str = ""
    published: str = ""
    why_not: str = ""
    source: Source | None = None
    ours: bool = False
    control: bool = False
    textbook: bool = False
    headline: bool = False
    varies: str | None = None
    recorded: Record | None = None
    file: str | None = None
    command: str = ""
    configs: Sequence[str] = ()
    fingerprint: str | None = None
    environment: dict[str, Any] | None = None

    @classmethod
    def from_json(cls, entry: Mapping[str, Any], **typed: Any) -> Self:
        source, recorded = entry.get("source"), entry.get("recorded")
        return build_from_keys(
            cls,
            entry,
            source=source and build_from_keys(Source, source),
            recorded=recorded and build_from_keys(Record, recorded),
            **typed,
        )

    def to_json(self) -> dict[str, Any]:
        values = {known.name: getattr(self, known.name) for known in fields(CaseMetadata)}
        return convert_to_json({n: asdict(v) if is_dataclass(v) else v for n, v in values.items()})  # type: ignore[arg-type]

    def with_finding(self, finding: Finding, **conclusions: Any) -> Result:
        return build_from_keys(Result, vars(self), finding=finding, **conclusions)

    @property
    def key(self) -> str:
        """The same for one case in any run."""
        return json.dumps([self.id, self.case], sort_keys=True)

    @property
    def title(self) -> str:
        return f"{self.id} [{format_case(self.case)}]".removesuffix(" []")


@dataclass(frozen=True, kw_only=True)
class Result(CaseMetadata):
    """`surprise` says why the case fails the run, if it does."""

    finding: Finding
    reference: Result | None = None
    agreement: Agreement | None = None
    surprise: str | None = None
    seconds: float = 0
    is_recorded: bool = False  # it was read from a reference

    @classmethod
    def from_json(cls, entry: Mapping[str, Any], **typed: Any) -> Self:
        """From an entry of any release's results.json or reference."""
        entry = migrate_entry(entry)
        agreement, reference = entry.get("agreement"), entry.get("reference")
        if agreement:
            state = AgreementState(agreement["state"])
            agreement = build_from_keys(Agreement, agreement, state=state)
        if reference:
            of_claim = {name: entry[name] for name in OF_CLAIM if name in entry}
            reference = cls.from_json(of_claim | reference, is_recorded=True)
        finding = Finding.from_json(entry)
        return super().from_json(
            entry, finding=finding, agreement=agreement, reference=reference, **typed
        )

    def to_json(self) -> dict[str, Any]:
        conclusions = {
            "reference": self.reference and self.reference.to_recorded(),
            "agreement": self.agreement and asdict(self.agreement),
            "surprise": self.surprise,
            "seconds": self.seconds,
        }
        return super().to_json() | self.finding.to_json() | conclusions

    def to_recorded(self) -> dict[str, Any]:
        """As a line of a reference: no figures, and only the median of each further number."""
        entry = self.to_json()
        line = {name: v for name, v in entry.items() if name not in OF_CLAIM + NOT_RECORDED}
        line["details"] = {name: reduce_to_median(v) for name, v in entry["details"].items()}
        line["first_seed"] = min([*self.finding.seeds, *self.finding.left_out], default=None)
        exact = {"case": entry["case"], "threshold": entry["threshold"]}
        return convert_to_json(line, RECORDED_DIGITS) | exact

    @property
    def verdict(self) -> Verdict:
        return self.finding.verdict

    @property
    def reason(self) -> str:
        return self.finding.reason

    @property
    def measurements(self) -> list[Measurement]:
        """The measured conditions, each with a name."""
        name = self.measure or "the value"
        return [replace(one, name=one.name or name) for one in self.finding.measurements]


@dataclass(frozen=True, kw_only=True)
class Results:
    """Its fields are the file's keys. `studies` are recorded, and were not run again."""

    environment: dict[str, Any]
    invocation: dict[str, Any]
    runs: dict[str, int]
    title: str | None = None
    story: dict[str, Any] | None = None
    notices: Sequence[str] = ()
    unfinished: Sequence[dict[str, Any]] = ()
    vanished: Sequence[dict[str, Any]] = ()
    claims: Sequence[Result]
    studies: Sequence[Result] = ()

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        claims = [Result.from_json(entry) for entry in data["claims"]]
        studies = [Result.from_json(e, is_recorded=True) for e in data.get("studies", ())]
        return build_from_keys(cls, data, claims=claims, studies=studies)

    @classmethod
    def read(cls, path: Path | str) -> Self:
        """`path` is a results.json of any release, or the directory that holds one."""
        path = Path(path)
        path = path / "results.json" if path.is_dir() else path
        if not path.exists():
            raise ValueError(f"there is no {path}: `numberform check` writes one")
        try:
            data = json.loads(path.read_bytes())
            if data["format"] == FORMAT:
                return cls.from_json(data)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is not the results.json of a claims run ({error})") from None
        raise ValueError(
            f"{path} has format {data['format']!r}, and this numberform reads {FORMAT}"
        )

    def to_json(self) -> dict[str, Any]:
        studies = [
            {name: value for name, value in case.to_json().items() if name in OF_CLAIM}
            | case.to_recorded()
            for case in self.studies
        ]
        head = convert_to_json(vars(self) | {"claims": [], "studies": []})
        claims = [case.to_json() for case in self.claims]
        return {"format": FORMAT} | head | {"claims": claims, "studies": studies}


def read_results(path: Path | str) -> dict[str, Any]:
    """A results.json as plain data, with every key that today's have."""
    return Results.read(path).to_json()
