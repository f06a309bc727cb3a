"""What the report's page says. The tests in page/ open it in a browser."""

import math
import re
from dataclasses import replace

import pytest

from numberform import Evidence
from numberform.judging.results import Results
from numberform.report.page import render_page
from numberform.report.summary import TEMPLATES, TERMS
from tests.conftest import ROOT
from tests.reports import (
    FORMAT_1,
    make_drawn_finding,
    make_entry,
    make_finding,
    make_results,
)


def get_page_text(results):
    """What the page says, without its markup and scripts."""
    page = render_page(results).decode().partition("<body>")[2].partition("<script>")[0]
    return " ".join(re.sub("<.*?>", "", page, flags=re.DOTALL).split())


def test_the_reports_code_names_no_shipped_claim_or_author():
    claims = "".join(path.read_text() for path in (ROOT / "claims").rglob("test_*.py"))
    ids = set(re.findall(r'@claim\(\s*"(.+?)"', claims))
    code = "".join(p.read_text() for p in (*TEMPLATES.glob("*.*"), *TEMPLATES.parent.rglob("*.py")))
    assert len(ids) > 20
    assert not {id for id in ids if re.search(rf"[\"'`]{id}[\"'`]", code)}
    assert not re.search("Dawes|Bagaria", code)


def test_a_term_is_defined_no_later_than_the_claim_that_first_uses_it():
    claims = render_page(Results.from_json(FORMAT_1)).decode()
    claims = claims.partition('id="method"')[0].split("<article")[1:]
    for name in "circle score", "learning coefficient", "mirror-unseen", "grokking":
        defining = [i for i, claim in enumerate(claims) if f"<dt>{name.capitalize()}." in claim]
        heads = (
            re.sub("<.*?>", "", claim.partition("<figure")[0].partition("<details")[0])
            for claim in claims
        )
        using = [i for i, head in enumerate(heads) if re.search(TERMS[name]["pattern"], head)]
        assert len(defining) == 1
        assert defining[0] <= min(using, default=math.inf)


def test_the_notation_is_explained_where_it_is_used():
    used = make_entry(
        "mine", {}, make_finding(), statement="After *, the state holds n + m in base b."
    )
    assert "b is the base" in get_page_text(make_results(used))
    assert "b is the base" not in get_page_text(
        make_results(used | {"statement": "It gets a + b."})
    )


def test_a_users_report_has_their_title_and_none_of_our_words():
    results = make_results(make_entry("mine", {}, make_finding(), file="test_mine.py"))
    assert b"<title>Claims in test_mine.py</title>" in render_page(results)
    titled = replace(results, title="Muon & AdamW")
    assert b"<title>Muon &amp; AdamW</title>" in render_page(titled)
    assert not re.search("replicates|blog|post|helix", get_page_text(titled))


def test_a_claim_with_no_reference_is_never_said_to_disagree():
    case = make_entry("mine", {}, make_finding(above=9), surprise="nothing expects it not to hold")
    text = get_page_text(make_results(case)).partition("Claims This run")[2].partition("Method")[0]
    assert text.startswith(" has an unexpected answer in 1 case")
    assert "disagree" not in text


def test_a_claim_and_its_cases_give_this_runs_answer_beside_the_references():
    larger = make_entry("mine", {}, make_finding(values=range(1, 31)))
    few = make_finding(values=[-1, 1, 2, 3, 4, 5])
    case = make_entry("mine", {}, few, reference=larger, agreement={"state": "agrees"})
    text = get_page_text(make_results(case))
    assert "? Undecided (5 of 6 seeds pass). This run (6 seeds)." in text
    assert "Reference (30 seeds) Holds." in text
    at_odds = case | {"agreement": {"state": "disagrees"}, "surprise": "its median moved"}
    assert "? Undecided (5 of 6 seeds pass). disagrees This run" in get_page_text(
        make_results(at_odds)
    )


def test_identities_and_checks_on_ourselves_are_set_apart_and_not_tallied():
    identity = Evidence()
    identity.for_all(lambda: True)
    source = {"source": {"author": "Ada Lovelace"}}
    cases = [
        make_entry("identity", {}, identity.get_finding(), **source),
        make_entry("control", {}, make_finding(), control=True, **source),
        make_entry("measured", {}, make_finding(), **source),
    ]
    page = render_page(make_results(*cases)).decode()
    assert re.findall('<article id="claim-(.*?)"', page) == ["measured", "identity", "control"]
    assert page.count('<section class="group">') == 3
    assert (
        "Ada Lovelace ✓ 1 claim holds ✓ The claim measured is true. Holds. This run"
        in get_page_text(make_results(*cases))
    )


@pytest.mark.parametrize("was_run", [False, True])
def test_a_study_stands_within_its_claim_be_it_recorded_or_run(was_run):
    claim = make_entry("mine", {}, make_finding())
    study = [
        make_entry("mine-drawn", {"n": n}, make_drawn_finding(), varies="mine") for n in (1, 2)
    ]
    results = make_results(claim, *study) if was_run else make_results(claim, studies=study)
    page, text = render_page(results).decode(), get_page_text(results)
    assert page.count("<article") == 1
    assert 'id="claim-mine-drawn/n=2"' in page
    assert re.search(r"Sensitive to activation: .* \(2 of 120 draws in 2 cases left out\)", text)
    assert re.search(r"activation decides 2 cases relu: (\d+)/\1 tanh: 0/\d+", text)
    assert "The choices that matter" in text
