"""How does the summed network get its answer from the sum of two embeddings?"""

import numpy as np

from numberform import Condition, claim
from numberform.claims.common import measure_columns, show_columns
from numberform.claims.mlp import SYMMETRY
from numberform.measures.pizza import (
    distance_irrelevance,
    gradient_symmetricity,
    measure_angle_ablations,
    measure_short_sum_ratio,
)

MAX_VOTE_RATIO, ANGLE_ACCURACY = 0.8, 0.95


def measure_angle_accuracy(runs, evidence):
    measured = measure_columns(measure_angle_ablations, runs)
    show_columns(evidence, measured, "lengths_alone", "circles")
    return measured["angles_alone"]


@claim(
    "sum-reads-the-angle",
    source=SYMMETRY,
    measure="test accuracy when each circle's sum keeps its angle and loses its length",
    published="the angle is all that the MLP needs",
)
def test_sum_reads_the_angle(summed_runs, evidence):
    """The summed network needs only the angle of the two embeddings' sum, on each of its circles.

    The post says that the sum's angle is all that the MLP needs to read. We keep the circles that
    hold 90% of the embedding, give the sum on each of them one fixed length, and ask for over 95%
    of the test pairs. As a control, the details give the accuracy with the angles shuffled.
    """
    assert evidence.above(ANGLE_ACCURACY, measure_angle_accuracy(summed_runs, evidence))


@claim(
    "sum-is-a-pizza",
    source=SYMMETRY,
    ours=True,
    measure="a circle's vote for the right answer where the sum is short, over where it is long",
    why_not="The summed network lies between a pure pizza and a clock, close to our threshold.",
)
def test_sum_is_a_pizza(summed_runs, concatenated_runs, evidence):
    """On each circle the summed network bears the mark of the pizza algorithm, and the concatenated
    one does not: its vote for the right answer shrinks as a and b move apart.

    Reading the angle of a sum is the pizza algorithm of Zhong et al. (arXiv 2306.17844), and the
    sum is short where a and b lie far apart on the circle. We ask that pairs over 120° apart get at
    most 0.8 of the vote of pairs within 60°, and more than that when concatenated. A pure pizza
    gives 0.27, and a clock 1. Moisescu-Pareja et al. (arXiv 2512.25060) argue that clock and pizza
    are one algorithm, so a difference here need not be one of kind.
    """
    irrelevance = list(map(distance_irrelevance, summed_runs))
    evidence.show(
        summed_distance_irrelevance=irrelevance,
        concatenated_distance_irrelevance=list(map(distance_irrelevance, concatenated_runs)),
        summed_gradient_symmetricity=list(map(gradient_symmetricity, summed_runs)),
        concatenated_gradient_symmetricity=list(map(gradient_symmetricity, concatenated_runs)),
    )
    evidence.explain(
        "A pair that is far apart on one circle can be close on another, so the whole network may "
        f"hide this: its distance irrelevance is {np.median(irrelevance):.2f}, where Zhong et "
        "al.'s pizza has 0.17 and their clock 0.85."
    )
    summed = map(measure_short_sum_ratio, summed_runs)
    concatenated = map(measure_short_sum_ratio, concatenated_runs)
    assert evidence.all_of(
        Condition("summed: short over long", summed, "<=", MAX_VOTE_RATIO),
        Condition("concatenated: short over long", concatenated, ">", MAX_VOTE_RATIO),
    )
