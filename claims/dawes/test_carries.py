"""Other carry functions: the result that the first post rests on, and its first open question."""

import numpy as np
import pytest
from hypothesis import strategies as st
lazy from scipy.stats import spearmanr

from numberform import Condition, Missing, claim
from numberform.claims.common import CARRY_TABLE_BASES, DAWES, each_side
from numberform.claims.dawes import figures
from numberform.fits.helix import fit_helix, has_same_fit
from numberform.measures.addition import compute_carry_profiles
from numberform.models.carries import DigitSet, balanced, list_units

# Side, threshold, and the figure for RNNs in the author's notebook at f0f87e5. Its later version,
# at 4a8b2cd, uses GRUs, and has -0.863, -0.624 and +0.866.
CORRELATIONS = {
    "dimension": ("<", -0.7, -0.87),
    "frequency": ("<", -0.4, -0.648),
    "associativity": (">", 0.7, 0.883),
}
ORDER_MEASURE = "centred R² in the carry's own digit order minus that in the standard order"
SAME_FIT_REASON = "the centred basis fits the two orders equally well, whatever the weights"


def build_carry_table(base, seed):
    """The standard carry plus a coboundary, as a bare array: `Carry` would refuse a wrong one."""
    c = np.append(0, np.random.default_rng(seed).integers(base, size=base - 1))
    n, m = np.ogrid[:base, :base]
    return ((n + m) // base + c[n] + c[m] - c[(n + m) % base]) % base


NUMBERS = {"base": st.integers(2, 12), "seed": st.integers(0, 10**6)}


@claim("carries-are-cocycles", source=DAWES.section("4.2"))
@pytest.mark.parametrize("part", ["cocycles", "standard"])
def test_carries_are_cocycles(part, evidence):
    """Every carry table is a cocycle, and the standard one is integer addition.

    The post says that group cohomology builds base addition and reveals many other ways of
    carrying. We test the cocycle identity on tables built that way, and the standard table against
    whole numbers.
    """
    if part == "cocycles":
        holds, strategies = lambda base, seed: is_cocycle(build_carry_table(base, seed)), NUMBERS
    else:
        holds, strategies = adds_integers, {"length": st.integers(1, 40), **NUMBERS}
    assert evidence.for_all(holds, **strategies)


@claim("digit-sets-associate", source=DAWES.section("4.2"), ours=True)
def test_digit_sets_associate(evidence):
    """The carries of relabelled and of shifted digits associate at any length.

    A cocycle only makes two-digit numbers associate. These are the two families that we train on at
    six digits, so we test them to forty.
    """
    assert evidence.for_all(is_associative, length=st.integers(1, 40), **NUMBERS)


def is_cocycle(f):
    b = len(f)
    x, y, z = np.ogrid[:b, :b, :b]
    return np.all((f[x, y] + f[(x + y) % b, z]) % b == (f[y, z] + f[x, (y + z) % b]) % b)


def adds_integers(base, length, seed):
    n, m = np.random.default_rng(seed).integers(base, size=(2, length))
    place_values = np.array([base**i for i in range(length)], object)
    total = DigitSet(base).carry.add(n, m)
    expected = (n + m).astype(object) @ place_values
    return total.astype(object) @ place_values == expected % base**length


def is_associative(base, length, seed):
    rng = np.random.default_rng(seed)
    add = DigitSet(base, -int(rng.integers(base)), int(rng.choice(list_units(base)))).carry.add
    x, y, z = rng.integers(base, size=(3, 20, length))
    return np.array_equal(add(add(x, y), z), add(x, add(y, z)))


def compute_correlation(tables, measure, accuracies):
    if not np.ptp(accuracies):
        return Missing("every table was learned equally well")
    return spearmanr([table[measure] for table in tables], accuracies).statistic


def measure_learnability(runs_by_carry, run_store, bases):
    """The profile of each carry table of `bases`, and its best accuracies [tables, seeds]."""
    tables = [table for base in bases for table in compute_carry_profiles(run_store, base)]
    best = [[run.curves["test_accuracy"].max() for run in runs] for runs in runs_by_carry]
    return tables, np.array(best)


def build_correlation_condition(tables, measure, accuracies):
    """The condition on one measure, from accuracies [seeds, tables]."""
    values = [compute_correlation(tables, measure, of_seed) for of_seed in accuracies]
    return Condition(f"correlation with {measure}", values, *CORRELATIONS[measure][:2])


@claim(
    "learnability-follows-symmetry",
    source=DAWES.section("1"),
    measure="Spearman correlation with best 6-digit accuracy, over the 144 tables of bases 3 to 5",
    published=lambda measure: f"{CORRELATIONS[measure][2]:+} for the seeds' mean",
)
@pytest.mark.parametrize("measure", CORRELATIONS)
def test_learnability_follows_symmetry(runs_by_carry, run_store, measure, evidence):
    """The simpler and more symmetric a carry function is, the better an RNN learns it.

    The post says that learnability is closely correlated with the symmetry used. We take the three
    measures and the network of the paper behind it, but train for 2,500 epochs where the author
    takes 5,000. Each seed needs a correlation of 0.7 in the paper's direction, or 0.4 for
    frequency. The published figures are for RNNs, from the author's notebook at commit f0f87e5.
    """
    tables, best = measure_learnability(runs_by_carry, run_store, CARRY_TABLE_BASES)
    evidence.show(correlation_of_seeds_mean=compute_correlation(tables, measure, best.mean(1)))
    figures.draw_learnability(evidence, tables, best.mean(1), measure, CORRELATIONS[measure][2])
    if measure == "dimension":
        figures.draw_tables(evidence, tables)
    assert evidence.all_of(build_correlation_condition(tables, measure, best.T))


def measure_order_gain(runs, digits, side, evidence):
    """Each run's R² in the order of `digits`, minus its R² in the standard order."""
    own, standard = (
        np.array([fit_helix(getattr(run, side), order=order, shuffles=0).r2 for run in runs])
        for order in (digits.order, None)
    )
    evidence.show(own_order_r2=own, standard_order_r2=standard)
    return own - standard


@claim(
    "helix-follows-carry",
    source=DAWES.section("4.2"),
    ours=True,
    measure=ORDER_MEASURE,
    why_not="Shifted digits only move the helix's cut, so the margin is thin at best.",
)
@each_side
def test_helix_follows_carry(balanced_runs, base, side, evidence):
    """Trained with another carry function, the RNN lays its helix out in that carry's order.

    The post leaves this open. We train on balanced digits, such as −2 to 2 in base 5, and ask only
    that their own order fits better than the standard one.
    """
    evidence.show(six_digit_accuracy=[run.curves["test_accuracy"][-1] for run in balanced_runs])
    if has_same_fit(base, balanced(base).order):
        evidence.vacuous(SAME_FIT_REASON)
        return
    assert evidence.above(0, measure_order_gain(balanced_runs, balanced(base), side, evidence))


@claim(
    "helix-follows-relabelling",
    source=DAWES.section("4.2"),
    ours=True,
    control=True,
    measure=ORDER_MEASURE,
)
@pytest.mark.parametrize("base", [5, 7], indirect=True)
@each_side
def test_helix_follows_relabelling(relabelled_runs, base, side, evidence):
    """When the digits are given new names, our fit finds the helix in the new order.

    This is the same task under other names, so it checks our code and says nothing new of the RNN.
    """
    evidence.show(six_digit_accuracy=[run.curves["test_accuracy"][-1] for run in relabelled_runs])
    gains = measure_order_gain(relabelled_runs, DigitSet(base, unit=2), side, evidence)
    assert evidence.above(0, gains)
