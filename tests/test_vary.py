"""Drawn protocols: the draws, the choices that are named, and the words for them."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chi2_contingency, chisquare

from numberform import (
    Adder,
    Condition,
    Evidence,
    LeftOut,
    Missing,
    Modular,
    Need,
    Option,
    Vary,
    claim,
)
from numberform.judging.dependence import find_influential_choices
from numberform.judging.kinds.base import Finding
from numberform.report.sensitivity import Sensitivity
from numberform.report.wording import (
    get_phrase,
    get_sentence,
)

VARY = Vary(Modular, activation=["relu", "tanh"], lr=[0.003, 0.01, 0.03], stop=["end", "99%"])


def judge_draws(value, count=60, vary=VARY, threshold=0.5):
    """`value(choices, noise)` must be above the threshold."""
    noise = np.random.default_rng(0).normal(0, 0.01, count)
    evidence = Evidence(range(count), drawn=[vary])
    evidence.above(threshold, [value(vary.draw(seed), noise[seed]) for seed in range(count)])
    return evidence.get_finding()


def test_a_draw_never_changes_and_depends_only_on_the_seed_and_the_name():
    alone = Vary(Modular, lr=[0.003, 0.01, 0.03])
    assert [VARY.draw(s)["lr"] for s in range(50)] == [alone.draw(s)["lr"] for s in range(50)]
    assert [alone.get_index("lr", seed) for seed in range(100_000, 100_012)] == [
        0,
        0,
        0,
        0,
        2,
        0,
        2,
        1,
        0,
        0,
        0,
        2,
    ]


def test_draws_are_even_and_independent():
    pairs = Counter((VARY.get_index("lr", s), VARY.get_index("stop", s)) for s in range(6000))
    table = np.array([[pairs[lr, stop] for stop in range(2)] for lr in range(3)])
    assert min(chisquare(table.ravel()).pvalue, chi2_contingency(table).pvalue) > 0.01


def test_a_choice_of_reading_costs_no_training():
    draws = Need(VARY, range(100)).draws
    assert len({id(config) for config, _, _ in draws}) == 6
    assert all(config.lr == choices["lr"] and "stop" in choices for config, _, choices in draws)


def test_a_varys_function_may_take_the_tests_parameters():
    declared = claim("one", needs=Vary(Adder, lr=[0.1, 0.2])).args[0]
    assert declared.get_needs({"base": 7}, range(6)).draws[0][0].base == 7


def test_any_value_gets_a_label_that_is_the_same_in_every_process():
    values = [np.tanh, lambda x: x, object(), None, Option(1, why="ours", label="one")]
    vary = Vary(Modular, f=values, g={"short": Option(2, why="the post's")})
    assert vary.get_option_labels("f") == ["tanh", "f1", "f2", "None", "one"]
    assert vary.choices["g"] == [Option(2, "the post's", "short")]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({}, "needs a choice"),
        ({"lr": 0.1}, "needs a list"),
        ({"activation": "relu"}, "needs a list"),
        ({"lr": {0.1, 0.2}}, "needs a list"),
        ({"lr": []}, "from 1 to"),
        ({"lr": [0.1, 0.1]}, "two values called 0.1"),
        ({"activaton": ["relu"]}, "did you mean activation"),
    ],
)
def test_a_list_that_would_mislead_is_refused(choices, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Vary(Modular, **choices)


def test_the_choice_that_decides_a_claim_is_named():
    found = judge_draws(lambda c, noise: (c["activation"] == "relu") + 4 * c["lr"] + noise)
    relu = sum(VARY.draw(seed)["activation"] == "relu" for seed in range(60))
    assert found.to_json()["depends_on"] == ["activation", "lr"]
    assert get_sentence(found) == f"depends on activation ({relu} of 60 draws pass)"
    stored = Finding.from_json(found.to_json())
    assert Sensitivity([stored], {"activation": "the activation"}).line == (
        f"Sensitive to the activation: {relu} of {relu} pass with relu, 0 of {60 - relu} with tanh "
        "(0 of 60 draws left out)."
    )
    assert (stored.verdict, found.to_json()["verdict"]) == ("depends", "inconclusive")


def test_a_dozen_draws_are_too_few_to_say_that_no_choice_matters():
    found = judge_draws(lambda c, noise: 1 + noise, count=12)
    assert get_phrase(found) == "holds"
    for text in get_sentence(found), found.reason, Sensitivity([found]).line:
        assert "too few draws" in text
    assert "No choice is seen" not in found.reason


def test_three_draws_with_a_value_are_too_few_to_say_that_it_does_not_matter():
    kept = iter(range(60))
    found = judge_draws(
        lambda c, _: 1 if c["activation"] == "relu" or next(kept) < 3 else LeftOut("no"), 100
    )
    assert get_phrase(found) == "holds"
    for text in get_sentence(found), found.reason, Sensitivity([found]).line:
        assert "too few draws with activation = tanh" in text
    assert f"({len(found.left_out)} of 100 draws left out)" in Sensitivity([found]).format_line(40)


@pytest.mark.parametrize(
    ("value", "phrase", "named"),
    [
        (lambda c, noise: 1 + noise, "holds whatever we chose", []),
        (lambda c, noise: 1 + 10 * c["lr"] + noise, "holds whatever we chose", ["lr"]),
        (lambda c, noise: noise, "not reproduced under any choice that we tried", []),
        (lambda c, noise: 0.506 + noise, "depends on the seed or on several choices", []),
        (lambda c, noise: Missing("no") if c["lr"] > 0.02 else 1, "depends on lr", ["lr"]),
        (lambda c, noise: LeftOut("no") if c["lr"] > 0.02 else 1, "holds", []),
        (lambda c, noise: LeftOut("no"), "undecided", []),
    ],
)
def test_each_answer(value, phrase, named):
    found = judge_draws(value)
    assert (get_phrase(found), found.depends_on) == (phrase, named)


@pytest.mark.parametrize("sign", [1, -1], ids=["only it passes", "only it misses"])
def test_a_rare_combination_of_choices_is_named(sign):
    def compute_value(c, noise):
        best = (c["activation"] == "relu") + (c["stop"] == "99%") + (c["lr"] == 0.01)
        return sign * best + noise

    found = judge_draws(compute_value, threshold=sign * 2.5)
    assert (found.verdict, sorted(found.deciding)) == ("depends", ["activation", "lr", "stop"])
    assert sign < 0 or f"together, {found.passing} of {found.passing} pass" in found.reason


def test_a_few_protocols_that_pass_with_a_cause_in_common_are_a_reproduction():
    """They are a minority even where all three choices are right."""
    rng = np.random.default_rng(0)
    drawn = {name: rng.integers(2, size=160) for name in ("stop", "basis", "padding", "idle")}
    values = drawn["stop"] + drawn["basis"] + drawn["padding"] + 0.1 * rng.standard_normal(160)
    for count, decides in (4, True), (2, False):
        named = find_influential_choices(drawn, values[None], values >= np.sort(values)[-count])
        assert named == dict.fromkeys(["stop", "basis", "padding"], decides)


def test_a_value_that_was_always_left_out_is_named_as_untested():
    found = judge_draws(lambda c, noise: LeftOut("no circle") if c["activation"] == "tanh" else 1)
    assert "too few draws" in found.reason
    assert found.choices[0].values[1].left_out == len(found.left_out) > 0


def test_a_choice_may_act_on_any_of_several_conditions():
    evidence = Evidence(range(60), drawn=[VARY])
    rates = [VARY.draw(seed)["lr"] for seed in range(60)]
    evidence.all_of(Condition("tight", [1] * 60, ">=", 1), Condition("loose", rates, "<", 9))
    assert evidence.get_finding().depends_on == ["lr"]


NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n) / 2.16,
    "heavy tails": lambda rng, n: rng.standard_t(3, n) / 1.73,
    "mostly tied": lambda rng, n: -1.0 * (rng.random(n) < 0.1) / 0.3,
}  # each with a deviation of 1


def simulate_choices(cases, count, shifts=()):
    """What is named in each case, of six choices. `shifts` move one value each of the first."""
    rng, sizes, found = np.random.default_rng(count), (4, 2, 3, 2, 3, 5), []
    for case in range(cases):
        drawn = {
            name: rng.integers(size, size=count) for name, size in zip("abcdef", sizes, strict=True)
        }
        values = [*NOISES.values()][case % len(NOISES)](rng, count)
        for places, shift in zip(drawn.values(), shifts, strict=False):
            values += shift * (places == 0)
        found.append(list(find_influential_choices(drawn, values[None], values > -0.5)))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 60])
def test_chance_names_a_choice_in_at_most_one_case_in_twenty(count):
    rate = np.mean([bool(named) for named in simulate_choices(1000, count)])
    print(f"{count} draws: a choice is named by chance in {rate:.1%}")
    assert rate <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("shifts", [[2], [2, 10]], ids=["alone", "beside a stronger one"])
def test_a_shift_of_two_deviations_is_found_at_sixty_draws(shifts):
    found = simulate_choices(400, 60, shifts)
    power = np.mean(["a" in named for named in found])
    rate = np.mean([bool({*named} - {*"ab"[: len(shifts)]}) for named in found])
    print(f"{shifts}: found in {power:.1%}, and another named by chance in {rate:.1%}")
    assert power >= 0.95
    assert rate <= 0.05


def test_leaving_draws_out_does_not_lend_one_choices_effect_to_another():
    rng = np.random.default_rng(0)
    cause, bystander = rng.integers(2, size=(2, 200))
    kept = (cause == 1) | (bystander == 1)
    values = (5 * cause + rng.normal(size=200))[kept]
    named = find_influential_choices(
        {"bystander": bystander[kept], "cause": cause[kept]}, values[None], values > 2
    )
    assert named == {"cause": True}
