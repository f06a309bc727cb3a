"""Where is the RNN's sum, and how does it become a digit and a carry?

These claims and their thresholds were framed on seeds 500 to 509: docs/algorithms.md says how.
"""

import numpy as np

from numberform import Condition, claim
from numberform.claims.common import DAWES, collect_columns, get_median_run, measure_columns
from numberform.claims.mechanisms import figures
from numberform.measures.columns import fit_total_helix, sum_wave, total_patches

METADATA = {"source": DAWES.section("4.2"), "ours": True}
PATCH_ACCURACY, MIN_KEPT_ACCURACY, MIN_ACCURACY_LOSS, TURN_TOLERANCE = 0.9, 0.8, 0.2, 0.25


def collect_patch_results(runs, move):
    return collect_columns([total_patches(run)[move] for run in runs])


def build_patch_conditions(runs, move, evidence):
    measured = collect_patch_results(runs, move)
    evidence.show(**measured)
    return [
        Condition("digits that are the new total's", measured["digit"], ">=", PATCH_ACCURACY),
        Condition("carries that are the new total's", measured["carry"], ">=", PATCH_ACCURACY),
    ]


@claim(
    "sum-lies-on-a-helix",
    **METADATA,
    measure="the two-turn helix's R² minus that of the three slowest cosines",
)
def test_sum_lies_on_a_helix(rnn_runs, base, evidence):
    """Averaged by the column's total, the RNN's state after * makes two turns of a helix.

    The post looks only at the weights. The total n + m + carry runs from 0 to 2b − 1, so a helix
    of period b turns twice, which a smooth curve does not. We ask that it beats the three slowest
    cosines. Reading a digit out forces some period b, and the details say how much.
    """
    measured = measure_columns(fit_total_helix, rnn_runs)
    del measured["points"]
    evidence.show(**measured)
    plotted_run = get_median_run(rnn_runs, measured["helix_r2"])
    figures.draw_total_helix(evidence, plotted_run, base)
    assert evidence.above(0, np.subtract(measured["helix_r2"], measured["smooth_r2"]))


@claim(
    "total-sets-digit-and-carry",
    **METADATA,
    measure="digits and carries that follow a move from one total's mean state to another's",
)
def test_total_sets_digit_and_carry(rnn_runs, evidence):
    """The sum is in the state after *: moving that state from one total's mean to another's makes
    the RNN write the other total's digit and pass on its carry.

    The post does not say where the sum is. We patch one column of fresh sums, towards a total
    drawn at random, and ask that 90% of the digits and of the carries follow.
    """
    assert evidence.all_of(*build_patch_conditions(rnn_runs, "total", evidence))


@claim(
    "angle-is-the-digit",
    **METADATA,
    measure="digits that follow a turn round the total's helix",
    why_not="The larger the base, the more the read-out needs faster waves to tell neighbouring "
    "digits apart: see how many follow when three harmonics are turned together.",
)
def test_angle_is_the_digit(rnn_runs, base, evidence):
    """Turning the state round the total's helix, at the same height, sets the digit.

    The post does not say what the circle is for. We turn the state to another digit's angle, and
    ask that 90% of the digits follow.
    """
    angle = collect_patch_results(rnn_runs, "angle")
    harmonic_accuracy = collect_patch_results(rnn_runs, "harmonics")["digit"]
    evidence.show(
        with_three_harmonics=harmonic_accuracy,
        at_random=angle["digit_at_random"],
        carry_kept=angle["carry"],
    )
    flipped_carries = collect_patch_results(rnn_runs, "height")["carry"]
    figures.draw_total_moves(
        evidence, base, angle, harmonic_accuracy, flipped_carries, PATCH_ACCURACY
    )
    assert evidence.at_least(PATCH_ACCURACY, angle["digit"])


@claim(
    "height-is-the-carry",
    **METADATA,
    measure="carries that flip, and digits that stay, after a move by one turn of the helix",
)
def test_height_is_the_carry(rnn_runs, evidence):
    """Moving the state up or down the total's helix by one turn flips the carry, and leaves the
    digit alone.

    The post suggests looking for the carry in the embedding's line, and claims no result. We move
    the state along its own helix's axis, to the total that is b away, and ask for 90% of each.
    """
    assert evidence.all_of(*build_patch_conditions(rnn_runs, "height", evidence))


@claim(
    "sum-wave-makes-the-digit",
    **METADATA,
    measure="digits right without the wave in n + m, and with it as the only product",
)
def test_sum_wave_makes_the_digit(rnn_runs, base, evidence):
    """As it reads m, the RNN multiplies waves of n and m. Of all the products, the digit rests on
    one: the cos and sin of 2π(n + m)/b.

    The post does not say how two helices are added. We ask that taking this wave out of the state
    loses 0.2 more of the digits than taking out the wave in n − m, and that 80% stay right when
    every other product is taken out. Rangamani (arXiv 2503.22059) found such products of waves in
    RNNs that add modulo a prime.
    """
    measured = [sum_wave(run) for run in rnn_runs]
    names = "sum", "difference", "other_products", "all_products"
    right = {name: np.array([one[name]["digit"] for one in measured]) for name in names}
    lost = right["difference"] - right["sum"]
    evidence.show(
        **{f"without_{name}": values for name, values in right.items()},
        **{f"share_of_{name}": [one[name]["share"] for one in measured] for name in names[:2]},
        carries_without_all_products=[one["all_products"]["carry"] for one in measured],
    )
    figures.draw_product_ablations(evidence, base, right)
    kept = right["other_products"]
    assert evidence.all_of(
        Condition(
            "digits lost without it, beyond those without n − m", lost, ">=", MIN_ACCURACY_LOSS
        ),
        Condition("digits right with no other product", kept, ">=", MIN_KEPT_ACCURACY),
    )


@claim(
    "carry-turns-the-wave",
    **METADATA,
    measure="the angle between the waves with and without a carry in, and swapping them",
)
def test_carry_turns_the_wave(rnn_runs, evidence):
    """The carry is added by turning the wave in n + m one digit further.

    The post asks how the carry is represented, and claims no answer. We ask that a carry in turns
    the wave by one digit, to within a quarter, and that swapping in the other carry's wave gives
    the other carry's digit in most sums.
    """
    measured = [sum_wave(run) for run in rnn_runs]
    shift = collect_columns([one["shift"] for one in measured])
    swapped = [one["swapped"]["digit"] for one in measured]
    error = abs(np.subtract(shift["after_m"], 1))
    evidence.show(turn_after_n=shift["after_n"], turn_after_m=shift["after_m"])
    assert evidence.all_of(
        Condition("the turn's distance from one digit", error, "<=", TURN_TOLERANCE),
        Condition("digits that follow the swap", swapped, ">", 0.5),
    )
