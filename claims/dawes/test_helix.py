"""Do the digits lie on a helix?"""

import numpy as np
import pytest

from numberform import claim
from numberform.claims.common import (
    DAWES,
    each_side,
    get_median_run,
    measure_columns,
    report_if_vacuous,
    show_columns,
)
from numberform.claims.dawes import figures
from numberform.fits import partial_r2
from numberform.measures.helices import SIDES, helix

BEATS_RANDOM, NEAR_PCA = 0.75, 0.9
MIN_FIT_COUNT = 6  # of the post's sixteen fits: two sides in each of eight bases


@pytest.mark.headline
@claim(
    "helix-beats-random",
    source=DAWES.section("3.2"),
    measure="share of orderings that a helix fits worse than the digits' own",
    published="in most bases",
)
@each_side
def test_helix_beats_random(rnn_runs, base, side, evidence):
    """A helix fits the digits better in their own order than in random orders.

    The post says that in most bases the digits' own order stands above random ones. With its fit
    (cos, sin, a line and a constant), we ask that it beats three quarters of them. Any smooth,
    ordered curve would too.
    """
    fits = measure_columns(helix, rnn_runs, side)
    plotted_run = get_median_run(rnn_runs, [r2 or 0 for r2 in fits["r2"]])
    figures.draw_digits(evidence, plotted_run, base, side)
    if report_if_vacuous(evidence, base):
        return
    show_columns(evidence, fits, "r2", "pca_r2", "null_mean", "null_low", "null_high", "p_value")
    figures.draw_quality(evidence, fits, base, side)
    assert evidence.above(BEATS_RANDOM, fits["beats"])


def compute_pca_ratios(networks):
    """{side: {base: the helix's R² over PCA's}}, for one network of each base."""
    ratios = {side: {} for side in SIDES}
    for run in networks:
        for side in SIDES:
            fit = helix(run, side)
            ratios[side][run.config.base] = fit["r2"] / fit["pca_r2"]
    return ratios


def flatten_ratios(ratios):
    return [ratio for of_side in ratios.values() for ratio in of_side.values()]


def get_sixth_largest_ratio(ratios):
    return sorted(flatten_ratios(ratios))[-MIN_FIT_COUNT]


@claim(
    "helix-near-pca",
    source=DAWES.section("3.2"),
    measure="the helix's R² over that of three principal components, in the sixth best of 16 fits",
    published="in many cases",
    why_not="We read the weights at the last epoch, long after the network has learned, and the "
    "fit is better earlier.",
)
def test_helix_near_pca(rnn_runs_by_base, evidence):
    """In many cases the helix explains nearly as much as the best three directions do.

    The post says that the helix “in many cases approaches (or nearly matches) the 3D PCA baseline”.
    It fits the embedding and the unembedding in eight bases. We read “approaches” as 90% of PCA's
    R², and “many” as six of those sixteen fits. The four fits of bases 3 and 4 cannot fail, and
    never count among the six.
    """
    measured = [compute_pca_ratios(networks) for networks in zip(*rnn_runs_by_base, strict=True)]
    evidence.show(fits_near_pca=[np.sum(np.array(flatten_ratios(r)) >= NEAR_PCA) for r in measured])
    figures.draw_pca_ratios(evidence, measured, NEAR_PCA)
    assert evidence.at_least(NEAR_PCA, map(get_sixth_largest_ratio, measured))


@claim(
    "helix-needs-both-parts",
    source=DAWES.section("4.1"),
    ours=True,
    measure="the part's partial R² in the centred fit, minus its chance level",
    why_not="The line adds little to the unembedding, which is nearly a flat circle.",
)
@each_side
@pytest.mark.parametrize("part", ["circle", "line"])
def test_helix_needs_both_parts(rnn_runs, base, side, part, evidence):
    """It is a helix, and no mere line or flat circle: each part adds to the other's fit.

    The post fits only the whole helix. We ask that each part explains 0.05 more than chance of what
    the other leaves.
    """
    if report_if_vacuous(evidence, base):
        return
    gained, chance = np.transpose([partial_r2(getattr(run, side), part) for run in rnn_runs])
    evidence.show(partial_r2=gained, chance=chance[0])
    assert evidence.at_least(0.05, gained - chance)
