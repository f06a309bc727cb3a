"""Do a GRU and an LSTM add, and order their digits, as the Elman network does?"""

import numpy as np
import pytest

from numberform import Condition, claim, planned
from numberform.claims.cited import figures
from numberform.claims.cited.protocols import gated
from numberform.claims.common import DAWES, invalidate, measure_columns
from numberform.claims.dawes.test_helix import BEATS_RANDOM
from numberform.measures.addition import accuracy
from numberform.measures.helices import SIDES, helix

ADDS, MIN_VALID_ACCURACY = 0.99, 0.9


@pytest.fixture(scope="session")
@planned
def gated_runs(trained, device, network, base):
    """A GRU or an LSTM, trained to add in `base` as in the paper behind the post."""
    return trained(gated(network, base), device=device)[0]


def get_best_checkpoint(run):
    """The last of the scored epochs with the best test accuracy."""
    steps, scores = (run.curves[name][::-1] for name in ("step", "test_accuracy"))
    return run.at(int(steps[scores.argmax()]))


@claim(
    "helix-in-gated-networks",
    source=DAWES.section("2.1"),
    ours=True,
    measure="accuracy on 6-digit sums, and the share of orderings that a helix fits worse",
    why_not="These networks have a quarter of the Elman network's units and ten times its rate, so "
    "a difference need not come from the gates.",
)
@pytest.mark.parametrize("network", ["GRU", "LSTM"], scope="session")
@pytest.mark.parametrize("base", [5, 7], indirect=True)
@pytest.mark.parametrize("part", ["adding", *SIDES])
def test_helix_in_gated_networks(gated_runs, network, base, part, evidence):
    """A GRU and an LSTM add 6-digit numbers too, and a helix prefers their digits' own order.

    The post studies only the Elman network. These are trained as in the paper behind it, and taken
    at their best epoch. The thresholds are those of `six-digit-accuracy` and `helix-beats-random`,
    with a constant in the basis, so any smooth, ordered curve would pass. The embedding is the
    input weights of all the gates, side by side.
    """
    runs = list(map(get_best_checkpoint, gated_runs))
    right = [accuracy(run, digits=6) for run in runs]
    if part == "adding":
        evidence.show(best_epoch=[run.curves["epoch"][-1] for run in runs])
        condition = Condition("whole answers right", right, ">", ADDS)
    else:
        fits = measure_columns(helix, runs, part)
        is_adding = np.greater_equal(right, MIN_VALID_ACCURACY)
        beats = invalidate(fits["beats"], is_adding, "it does not add")
        evidence.show(helix_r2=fits["r2"])
        figures.draw_digits(evidence, runs, fits, network, base, part)
        condition = Condition(f"orderings that fit the {part} worse", beats, ">", BEATS_RANDOM)
    assert evidence.all_of(condition)
