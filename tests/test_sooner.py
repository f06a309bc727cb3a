"""Which arm is sooner, when some seeds never get there."""

from math import inf

import numpy as np
import pytest

from numberform import Evidence, Missing, Modular, Run, Vary
from numberform.judging.kinds.base import Finding
from numberform.report.wording import (
    format_measurement,
    format_median_step,
    format_reached,
    get_phrase,
    get_sentence,
)

EIGHT_OF_TEN = [100, 110, 120, 130, 140, 150, 160, 170, inf, inf]


def judge_arms(first, second, drawn=(), **options):
    evidence = Evidence(drawn=drawn)
    evidence.sooner(first, second, **options)
    return evidence.get_finding()


def make_runs(times, steps=range(0, 1001, 100), seeds=range(1000)):
    """Runs that are scored at `steps`, and whose accuracy jumps at these times."""
    steps = np.array(steps)
    jumps = ((steps >= time).astype(float) for time in times)
    curves = ({"step": steps, "test_accuracy": jump, "test_loss": 1 - jump} for jump in jumps)
    return [Run(Modular(), seed, some, None, {}) for seed, some in zip(seeds, curves, strict=False)]


@pytest.mark.parametrize("never", [inf, np.float32(inf), Missing("never generalised")])
def test_an_arm_that_gets_there_is_sooner_than_one_that_never_does(never):
    found = judge_arms(EIGHT_OF_TEN, [never] * 10, names=("AdamW", "Muon"), budget=1000)
    assert (found.verdict, found.passing, len(found.left_out)) == ("replicated", 8, 2)
    assert (
        format_measurement(found.measurements[0])
        == "median at least 7.42 (95% interval 5.88 or more); needs > 1"
    )
    arms = [
        (a.name, format_reached(a), format_median_step(a))
        for a in Finding.from_json(found.to_json()).arms
    ]
    assert arms == [("AdamW", "8 of 10", "145"), ("Muon", "0 of 10", "over 1,000")]
    assert judge_arms(EIGHT_OF_TEN, [never] * 10).verdict == "replicated"
    assert judge_arms([never] * 10, EIGHT_OF_TEN).verdict == "not replicated"


def test_two_arms_that_never_get_there_say_nothing():
    found = judge_arms([inf] * 10, [inf] * 10)
    assert (found.verdict, len(found.left_out)) == ("inconclusive", 10)


@pytest.mark.parametrize(("budget", "verdict"), [(300, "replicated"), (150, "inconclusive")])
def test_a_factor_is_shown_only_if_the_budget_is_long_enough(budget, verdict):
    assert judge_arms([100] * 10, [inf] * 10, factor=2, budget=budget).verdict == verdict


def test_an_arm_is_not_later_for_having_had_fewer_steps():
    short = make_runs([800] * 10, range(0, 501, 100))
    assert judge_arms(make_runs([800] * 10), short).verdict == "inconclusive"


def test_scored_steps_cannot_show_a_difference_finer_than_themselves():
    assert judge_arms(make_runs([410] * 10), make_runs([490] * 10)).verdict == "inconclusive"
    assert judge_arms([500] * 10, [500] * 10).verdict == "inconclusive"
    assert judge_arms(make_runs([190] * 10), make_runs([210] * 10)).verdict == "replicated"
    assert (
        judge_arms(make_runs([190] * 10), make_runs([210] * 10), factor=1.5).verdict
        == "inconclusive"
    )
    assert (
        judge_arms(make_runs([410] * 10), make_runs([490] * 10), factor=1.5).verdict
        == "not replicated"
    )


@pytest.mark.parametrize("seed_count", [10, 60])
def test_a_ratio_near_one_says_how_large_a_difference_could_be(seed_count):
    found = judge_arms([1000] * seed_count, np.linspace(900, 1120, seed_count))
    low, high = found.interval
    assert found.verdict == "inconclusive"
    assert (
        get_sentence(found)
        == f"no difference was seen (the ratio could be {low:.3g} to {high:.3g})"
    )


def test_a_loss_gets_there_by_falling():
    found = judge_arms(make_runs([200] * 6), make_runs([600] * 6), curve="test_loss", level=0.1)
    assert (found.verdict, found.value) == ("replicated", 3)


def test_it_pools_over_drawn_protocols():
    vary = Vary(Modular, lr=[0.003, 0.01])
    second = [inf if vary.draw(seed)["lr"] == 0.01 else 50 + seed for seed in range(30)]
    found = judge_arms([100] * 30, second, [vary], budget=500)
    assert (get_phrase(found), found.depends_on) == ("depends on lr", ["lr"])


@pytest.mark.parametrize(
    ("first", "options", "message"),
    [
        ([1] * 9, {}, "paired by seed"),
        (make_runs([1] * 10, seeds=range(1, 11)), {}, "paired by seed"),
        ([None] * 10, {}, "math.inf for never"),
        ([np.nan] * 10, {}, "math.inf for never"),
        ([-1] * 10, {}, "cannot be -1"),
        ([2000] * 10, {"budget": 1000}, "past the budget"),
        ([1] * 10, {"factor": 0.5}, "at least 1"),
        ([1] * 10, {"curve": "acc"}, "no curve 'acc'"),
        ([1] * 10, {"names": "ab"}, "two different names"),
    ],
)
def test_arms_that_cannot_be_compared_are_refused(first, options, message):
    with pytest.raises(ValueError, match=message):
        judge_arms(first, make_runs([1] * 10), **options)


def simulate_findings(cases, count, ratio, budget, factor, scored):
    """The second arm is truly `ratio` times later. Times are log-normal about 1,000."""
    rng, steps = np.random.default_rng(count), np.geomspace(1, budget, 80).round()
    for _ in range(cases):
        first, second = 1000 * np.exp(rng.normal(0, 0.4, count) + rng.normal(0, 0.4, (2, count)))
        arms = first, ratio * second
        if scored:
            yield judge_arms(*(make_runs(times, steps) for times in arms), factor=factor)
        else:
            arms = [np.where(times <= budget, times, inf) for times in arms]
            yield judge_arms(*arms, factor=factor, budget=budget)


@pytest.mark.slow
@pytest.mark.parametrize("scored", [False, True], ids=["steps", "runs"])
@pytest.mark.parametrize("budget", [800, 10**4])
@pytest.mark.parametrize(("count", "ratio"), [(10, 1), (30, 1), (30, 1.5)])
def test_a_ratio_that_is_just_the_factor_is_decided_at_most_once_in_twenty(
    count, ratio, budget, scored
):
    found = list(simulate_findings(400, count, ratio, budget, ratio, scored))
    decided = np.mean([one.verdict.is_decided for one in found])
    covered = np.mean([one.interval[0] <= ratio <= one.interval[1] for one in found])
    print(f"{count}, {ratio}, {budget}: {decided:.1%} decided, {covered:.1%} covered")
    assert decided <= 0.05
    assert covered >= 0.95


@pytest.mark.slow
def test_twice_as_soon_is_found_though_most_of_the_later_arm_never_gets_there():
    found = np.mean(
        [one.verdict == "replicated" for one in simulate_findings(400, 30, 2, 1500, 1, True)]
    )
    print(f"found in {found:.1%}")
    assert found >= 0.95
