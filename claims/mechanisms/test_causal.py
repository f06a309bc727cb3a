"""Does the RNN compute with its helix? The first post's second open question."""

import numpy as np

from numberform import Condition, claim
from numberform.claims.common import (
    DAWES,
    collect_columns,
    each_side,
    each_testable_base,
    invalidate,
    measure_columns,
    report_if_vacuous,
)
from numberform.claims.mechanisms import figures
from numberform.measures.addition import accuracy
from numberform.measures.patching import (
    count_exact_harmonics,
    score_carry_direction,
    score_harmonics,
    score_line_ablation,
    score_moved_digit,
    score_replacements,
)

METADATA = {"source": DAWES.section("4.2"), "ours": True}
RESTORED_ACCURACY = 0.99


@claim(
    "helix-is-causal",
    **METADATA,
    measure="digits right with the embedding's helix alone, minus that with a randomly ordered one",
)
def test_helix_is_causal(rnn_runs, base, evidence):
    """The RNN reads its digits from the helix.

    The post leaves this open. We ask that the helix alone gets 0.2 more of the digits right than a
    helix in a random order.
    """
    if report_if_vacuous(evidence, base):
        return
    right = collect_columns([score_replacements(run, "embedding")["digit"] for run in rnn_runs])
    evidence.show(**right, **measure_columns(score_moved_digit, rnn_runs))
    figures.draw_replacements(evidence, base, right)
    assert evidence.at_least(0.2, np.subtract(right["helix"], right["random_order"]))


@claim(
    "helix-is-sufficient",
    **METADATA,
    measure="whole 6-digit answers right, with one side replaced by its helix",
    why_not="The RNN also relies on what the helix leaves out.",
)
@each_side
def test_helix_is_sufficient(rnn_runs, base, side, evidence):
    """The helix is all that the RNN needs.

    The post calls the helix important, and does not say that it is everything. We ask for over 99%
    of whole answers.
    """
    if report_if_vacuous(evidence, base):
        return
    right = collect_columns([score_replacements(run, side)["answer"] for run in rnn_runs])
    helix_accuracy = right.pop("helix")
    evidence.show(**right)
    assert evidence.above(RESTORED_ACCURACY, helix_accuracy)


@claim(
    "linear-term-carries",
    **METADATA,
    measure="the next digit's drop in accuracy minus that of the ablated position's own",
    why_not="Ablating it hurts the position's own digit more: it serves the sum too.",
)
def test_linear_term_carries(rnn_runs, base, evidence):
    """The helix's linear term is what computes the carry: ablating it at one position hurts the
    next digit more than that position's own.

    The post suggests ablating the linear term to isolate the carry, and claims no result.
    """
    if report_if_vacuous(evidence, base):
        return
    drops = measure_columns(score_line_ablation, rnn_runs)
    evidence.show(**drops)
    figures.draw_line_ablation(evidence, base, drops)
    assert evidence.above(0, np.subtract(drops["next_drop"], drops["own_drop"]))


# The three claims below were framed on seeds 500 to 502, so any other seeds are a fresh test.


def count_required_harmonics(runs, base, side, evidence):
    """Per seed, the fewest harmonics that restore 99%, up to the number of an exact fit."""
    curves = np.array([[*score_harmonics(run, side), accuracy(run, digits=6)] for run in runs])
    exact_count = count_exact_harmonics(base)
    counts = range(1, exact_count + 1)
    figures.draw_harmonics(evidence, side, counts, base, curves, RESTORED_ACCURACY)
    evidence.show(harmonics_of_an_exact_fit=exact_count)
    fewest = np.where(curves > RESTORED_ACCURACY, counts, exact_count).min(1)
    return invalidate(fewest, curves[:, -1] > RESTORED_ACCURACY, "the intact network is below 99%")


@claim(
    "embedding-needs-every-harmonic",
    **METADATA,
    measure="the fewest harmonics of the embedding that restore 99% of 6-digit answers",
)
@each_testable_base
def test_embedding_needs_every_harmonic(rnn_runs, base, evidence):
    """No shorter Fourier series stands in for the embedding: it takes every harmonic, up to the
    one that makes the fit exact.

    The helix is the first harmonic. We add further ones until 99% of answers are right again.
    """
    counts = count_required_harmonics(rnn_runs, base, "embedding", evidence)
    assert evidence.at_least(count_exact_harmonics(base), counts)


@claim(
    "unembedding-spares-a-harmonic",
    **METADATA,
    measure="the fewest harmonics of the unembedding that restore 99% of 6-digit answers",
)
@each_testable_base
def test_unembedding_spares_a_harmonic(rnn_runs, base, evidence):
    """The unembedding is smoother: it works with fewer harmonics than an exact fit takes.

    The helix is the first harmonic. We add further ones until 99% of answers are right again.
    """
    counts = count_required_harmonics(rnn_runs, base, "unembedding", evidence)
    assert evidence.below(count_exact_harmonics(base), counts)


@claim(
    "carry-is-one-direction",
    **METADATA,
    measure="reading the carry, flipping it, and beating a random change",
)
def test_carry_is_one_direction(rnn_runs, base, evidence):
    """One direction of the hidden state holds the carry: a linear probe reads it, and moving
    along the difference of the two classes' means flips it.

    The post asks how the carry is represented, and claims no answer.
    """
    measured = measure_columns(score_carry_direction, rnn_runs)
    flipped = np.array(measured["flipped_along_mean_difference"])
    gain = flipped - measured["flipped_at_random_like_mean_difference"]
    evidence.show(**measured)
    figures.draw_carry_flips(evidence, base, flipped, measured)
    assert evidence.all_of(
        Condition("probe's accuracy", measured["probe_accuracy"], ">", 0.99),
        Condition("next digits that follow the flipped carry", flipped, ">=", 0.8),
        Condition("gain over a random change of equal size", gain, ">=", 0.3),
    )
