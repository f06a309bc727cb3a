# ruff: noqa: E501 (the tables read best with one claim to a line)
"""The RNN's claims can pass and can fail: synthetic runs go through each claim's own code."""

from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import subspace_angles

import numberform
from numberform import Adder
from numberform.claims.dawes import test_addition as addition
from numberform.claims.dawes import test_carries as carries
from numberform.claims.dawes import test_helix as helix
from numberform.claims.dawes import test_published_values as published
from numberform.claims.mechanisms import test_causal as causal
from numberform.fits import helix_basis
from numberform.fits.matrices import build_slow_cosines
from numberform.measures.addition import compute_carry_profiles
from numberform.models.carries import DigitSet, balanced
from tests import synthetic
from tests.conftest import ROOT
from tests.controls import check_controls, get_claim_id, get_shipped_ids
from tests.synthetic import (
    SEEDS,
    build_adders,
    build_helix_runs,
    build_runs_with_scores,
    build_untrained_runs,
    judge_claim,
)

MANY = range(100)  # under a skewed null, six seeds would rarely all fall on one side


def build_learnability_runs(shuffled):
    tables = [t for base in carries.CARRY_TABLE_BASES for t in compute_carry_profiles(None, base)]
    accuracy = np.array([2 - t["dimension"] - t["frequency"] + t["associativity"] for t in tables])
    rng, run = np.random.default_rng(0), build_untrained_runs(Adder(3), [0])[0]
    seeds = np.transpose([rng.permutation(accuracy) if shuffled else accuracy for _ in SEEDS])
    return [[replace(run, curves={"test_accuracy": np.array([a])}) for a in row] for row in seeds]


def build_zigzag_runs(base):
    return synthetic.add_zigzag(build_helix_runs(base))


def build_runs_by_base(bases):
    """RNNs of every base. Outside `bases`, principal components fit better than a helix."""
    return [
        build_helix_runs(base) if base in bases else build_zigzag_runs(base)
        for base in range(5, 11)
    ]


HELIX = {"base": 8, "side": "embedding"}
READ_OUT = {"base": 8, "side": "unembedding"}

# The claim's test, its case, the synthetic positive, and each control. The first is a near miss.
SYNTHETIC = [
    (addition.test_six_digit_accuracy, {"base": 10}, lambda: build_adders(10), lambda: synthetic.break_largest_total(build_adders(10)), lambda: build_untrained_runs(Adder(10))),
    (addition.test_length_generalisation, {"base": 3}, lambda: build_adders(3, lasts=30), lambda: build_adders(3, lasts=29)),
    (helix.test_helix_beats_random, READ_OUT | {"base": 7}, lambda: build_helix_runs(7), lambda: build_helix_runs(7, shuffle=True, seeds=MANY), lambda: build_untrained_runs(Adder(7), MANY)),
    (helix.test_helix_near_pca, {}, lambda: build_runs_by_base([5, 6, 7]), lambda: build_runs_by_base([5, 6])),
    (helix.test_helix_needs_both_parts, HELIX | {"part": "circle"}, lambda: build_helix_runs(8), lambda: build_helix_runs(8, [2], seeds=MANY)),
    (helix.test_helix_needs_both_parts, HELIX | {"part": "line"}, lambda: build_helix_runs(8), lambda: build_helix_runs(8, [0, 1], seeds=MANY)),
    (published.test_helix_matches_figure, {"base": 10, "side": "embedding", "fit": "helix"}, lambda: build_runs_with_scores(0.882, 1), lambda: build_runs_with_scores(0.878, 1), lambda: build_runs_with_scores(0.897, 1)),
    (published.test_helix_matches_figure, READ_OUT | {"fit": "PCA"}, *(lambda r2=r2: build_runs_with_scores(r2, 1, base=8, side="unembedding") for r2 in (0.862, 0.866, 0.81))),
    (published.test_helix_base10_figures, {}, lambda: build_runs_with_scores(0.883, 0.214), lambda: build_runs_with_scores(0.7, 0.214), lambda: build_runs_with_scores(0.883, 0.5)),
    *((carries.test_learnability_follows_symmetry, {"measure": m}, lambda: build_learnability_runs(False), lambda: build_learnability_runs(True)) for m in carries.CORRELATIONS),
    (carries.test_helix_follows_carry, {"base": 7, "side": "embedding"}, lambda: build_helix_runs(7, order=balanced(7).order), lambda: build_helix_runs(7)),
    (carries.test_helix_follows_relabelling, {"base": 7, "side": "embedding"}, lambda: build_helix_runs(7, order=DigitSet(7, unit=2).order), lambda: build_helix_runs(7)),
    (causal.test_helix_is_causal, {"base": 7}, lambda: build_adders(7), lambda: build_adders(7, "one-hot"), lambda: build_untrained_runs(Adder(7))),
    (causal.test_helix_is_sufficient, {"base": 7, "side": "embedding"}, lambda: build_adders(7), lambda: build_adders(7, "one-hot")),
    (causal.test_helix_is_sufficient, {"base": 7, "side": "unembedding"}, lambda: build_adders(7), lambda: synthetic.roughen_read_out(build_adders(7))),
    (causal.test_linear_term_carries, {"base": 7}, lambda: build_adders(7), lambda: build_adders(7, "circle")),
    (causal.test_embedding_needs_every_harmonic, {"base": 7}, lambda: build_adders(7, "one-hot"), lambda: build_adders(7)),
    (causal.test_unembedding_spares_a_harmonic, {"base": 7}, lambda: build_adders(7), lambda: synthetic.roughen_read_out(build_adders(7))),
    (causal.test_carry_is_one_direction, {"base": 5}, lambda: build_adders(5), lambda: build_adders(5, decoys=500), lambda: build_untrained_runs(Adder(5))),
]  # fmt: skip


@pytest.mark.parametrize("row", SYNTHETIC, ids=get_claim_id)
def test_a_claim_holds_on_its_synthetic_positive_and_on_none_of_its_controls(row):
    check_controls(*row)


def test_an_invalid_measurement_refutes_nothing():
    found = judge_claim(
        causal.test_unembedding_spares_a_harmonic, build_untrained_runs(Adder(7)), base=7
    )
    assert (found.verdict, found.invalid) == ("inconclusive", len(SEEDS))


def build_corrupted_table(base, seed, real=carries.build_carry_table):
    table = real(base, seed)
    table[1, 1] += 1
    return table


def build_tangled_carry(base, *_):
    """A cocycle outside both families."""
    n, m = np.ogrid[:base, :base]
    c = np.arange(base) ** 3 // 2
    return SimpleNamespace(
        carry=numberform.Carry(((n + m) // base + c[n] + c[m] - c[(n + m) % base]) % base)
    )


# Claims with no runs: the claim's test, its case, and the part to break for its control.
BROKEN = [
    (carries.test_carries_are_cocycles, {"part": "cocycles"}, carries, "build_carry_table", build_corrupted_table),
    (carries.test_carries_are_cocycles, {"part": "standard"}, carries, "DigitSet", balanced),
    (carries.test_digit_sets_associate, {}, carries, "DigitSet", build_tangled_carry),
]  # fmt: skip


@pytest.mark.parametrize("row", BROKEN, ids=get_claim_id)
def test_runless_claim_holds_until_it_is_broken(row, monkeypatch, own_store):
    test, case, module, part, broken = row
    case = case | {"run_store": numberform.Store()}
    assert judge_claim(test, **case).verdict == "replicated"
    monkeypatch.setattr(module, part, broken)
    assert judge_claim(test, **case).verdict == "not replicated"


@pytest.mark.parametrize("base", [3, 4])
def test_a_basis_that_fits_anything_is_vacuous(base):
    found = judge_claim(
        helix.test_helix_beats_random, build_helix_runs(base), base=base, side="embedding"
    )
    assert found.kind == "vacuous"


@pytest.mark.parametrize("base", range(6, 11))
def test_slow_cosines_are_a_rival_to_two_turns_of_a_helix_and_not_to_one(base):
    def compute_cosines(turns):
        shape = helix_basis(turns * base, [base])[:, :3]
        return np.cos(subspace_angles(shape - shape.mean(0), build_slow_cosines(turns * base)))

    assert compute_cosines(1).min() > 0.96
    assert compute_cosines(2).min() < 0.1


def test_every_claim_has_a_control():
    """A control is a row that starts with the claim's test, in a table of a `test_*controls.py`."""
    controlled = set()
    for path in ROOT.glob("tests/test_*controls.py"):
        for name, table in vars(import_module(f"tests.{path.stem}")).items():
            if name.isupper() and isinstance(table, list):
                rows = [row for row in table if isinstance(row, tuple)]
                controlled |= {get_claim_id(row) for row in rows if hasattr(row[0], "pytestmark")}
    assert get_shipped_ids() == controlled
