"""Do the RNNs add?"""

import numpy as np
import pytest

from numberform import claim
from numberform.claims.common import DAWES
from numberform.claims.dawes import figures
from numberform.measures.addition import LENGTHS, accuracy, measure_accuracy_by_length

SMALL_BASE_CAVEAT = "The smallest bases see the fewest sums, and end near the threshold."


@pytest.mark.headline
@claim(
    "six-digit-accuracy",
    source=DAWES.section("2.1"),
    measure="whole answers right, on 4,000 fresh pairs",
    published="about 1.0",
    why_not=SMALL_BASE_CAVEAT,
)
def test_six_digit_accuracy(rnn_runs, evidence):
    """An RNN trained on 3-digit sums adds 6-digit numbers.

    The post reports about 1.0 on 6-digit numbers in every base from 3 to 10. We ask for over 99% of
    whole answers, and pad the training numbers with zeros as the author's code for the paper does.
    """
    assert evidence.above(0.99, [accuracy(run, digits=6) for run in rnn_runs])


@claim(
    "length-generalisation",
    source=DAWES.section("1"),
    ours=True,
    measure="whole answers right at 30 digits, on 512 fresh pairs",
)
def test_length_generalisation(rnn_runs, base, evidence):
    """The RNN adds numbers ten times as long as those that it was trained on.

    The post speaks of radical generalisation but tests only six digits. We ask for 90% of whole
    30-digit answers.
    """
    curves = np.array([measure_accuracy_by_length(run) for run in rnn_runs])
    evidence.show(accuracy_at_1000_digits=curves[:, -1])
    figures.draw_length_curves(evidence, base, curves)
    assert evidence.at_least(0.9, curves[:, LENGTHS.index(30)])
