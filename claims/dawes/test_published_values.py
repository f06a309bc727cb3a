"""Do our networks give the numbers that the first post publishes?"""

from itertools import compress

import numpy as np
import pytest

from numberform import Condition, claim
from numberform.claims.common import DAWES, each_side, each_testable_base, measure_columns
from numberform.claims.dawes import figures
from numberform.claims.dawes.published import BASE_10_R2, BASE_10_RMSE, FIGURE
from numberform.measures.helices import helix, measure_helix_error
from numberform.text import format_range

R2_MARGIN, RMSE_FACTOR = 0.05, 1.5
PIXEL_ERROR = 0.002  # of the values in `FIGURE`
FIT_SCORES = {"helix": "r2", "PCA": "pca_r2"}


def get_published_r2(base, side, fit):
    return getattr(FIGURE[side, base], FIT_SCORES[fit])


@claim(
    "helix-matches-figure",
    source=DAWES.section("3.2"),
    measure="the fit's R², against the value in the post's figure",
    published=lambda base, side, fit: f"{get_published_r2(base, side, fit):.3f}",
    why_not="A choice of ours can be the cause. We read the weights after the post's 5,000 epochs, "
    "and both fits are better earlier in training. By chance alone, one value in twenty falls "
    "outside a 95% interval.",
)
@each_testable_base
@each_side
@pytest.mark.parametrize("fit", FIT_SCORES)
def test_helix_matches_figure(rnn_runs, base, side, fit, evidence):
    """The post's figure of R² against base could have come from our networks.

    The figure gives the R² of the helix and of three principal components, for one network of each
    base. We ask that each of its 24 values in bases 5 to 10 lies in the 95% prediction interval of
    our seeds. Its values were read from the image, to about 0.002.
    """
    fits = [helix(run, side) for run in rnn_runs]
    values = [scores[FIT_SCORES[fit]] for scores in fits]
    published = get_published_r2(base, side, fit)
    figures.draw_published_figure(evidence, base, side, fit, values, published, fits)
    assert evidence.matches_published(published, values, rounding=PIXEL_ERROR)


def get_rmse_factor(rmse):
    """The ratio between `rmse` and the published RMSE, with the larger one as the numerator."""
    return max(rmse / BASE_10_RMSE, BASE_10_RMSE / rmse)


def measure_distances(fit):
    """`fit` is an R² and an RMSE."""
    return {"r2": abs(fit[0] - BASE_10_R2), "rmse": get_rmse_factor(fit[1])}


def is_within_margins(fit):
    distances = measure_distances(fit)
    return distances["r2"] <= R2_MARGIN and distances["rmse"] <= RMSE_FACTOR


def build_distance_conditions(distances, r2_name=f"distance of R² from {BASE_10_R2}"):
    """`distances` has the columns of `measure_distances`."""
    return [
        Condition(r2_name, distances["r2"], "<=", R2_MARGIN),
        Condition(f"factor between RMSE and {BASE_10_RMSE}", distances["rmse"], "<=", RMSE_FACTOR),
    ]


@claim(
    "helix-base10-figures",
    source=DAWES.section("3.1"),
    measure="the fit's distance from each published number",
    published=f"R² {BASE_10_R2}, RMSE {BASE_10_RMSE}",
    why_not="A choice of ours can be the cause. The fit peaks soon after the network learns, and "
    "then the weights keep growing, and the RMSE with them. We read them at the last epoch, and "
    "have not seen the post's training code.",
)
def test_helix_base10_figures(base_10_runs, evidence):
    """A base-10 RNN's embedding has a helix with an R² of 0.883 and an RMSE of 0.214.

    The post gives these numbers for one network, as “a representative example”. We allow 0.05 on R²
    and a factor of 1.5 on the RMSE. Our default protocol follows the author's code for his paper,
    and so departs from the post's words twice: it pads the numbers, and samples each epoch's pairs.
    """
    errors = [measure_helix_error(run.embedding) for run in base_10_runs]
    r2, rmse = np.transpose(errors)
    evidence.show(r2=r2, rmse=rmse)
    epochs = base_10_runs[0].curves["epoch"]
    medians = np.median([list(map(measure_helix_error, run.embeddings)) for run in base_10_runs], 0)
    matching = list(compress(epochs, map(is_within_margins, medians)))
    when = f"at epochs {format_range(matching)}" if matching else "at no epoch"
    evidence.explain(f"The median fit is within both margins {when}.")
    figures.draw_error_curves(evidence, epochs, medians)
    assert evidence.all_of(*build_distance_conditions(measure_columns(measure_distances, errors)))
