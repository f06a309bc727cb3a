"""The figures and captions of the claims of Dawes's post."""

import numpy as np

from numberform import draw
from numberform.claims.common import TESTABLE_BASES, UNIT_LIMITS, collect_columns
from numberform.claims.dawes.published import BASE_10_R2, BASE_10_RMSE, FIGURE
from numberform.judging.kinds.published import compute_prediction_interval
from numberform.measures.addition import LENGTHS
from numberform.measures.helices import SIDES, helix
from numberform.models.carries import Carry
from numberform.models.carry_measures import compute_depth_tables

KINDS = ("single", "low-dimensional", "other")
KINDS_TEXT = (
    "A single carry only ever carries one value, as the standard one does. A low-dimensional one "
    "carries several, with borders of dimension 1.25 to 1.5. The others are more tangled still."
)
MEASURES_TEXT = {
    "dimension": "the fractal dimension of the borders in the table of what is carried",
    "frequency": "the share of pairs of numbers that carry something",
    "associativity": "the share of triples of numbers whose sum does not depend on the brackets",
}


def draw_length_curves(evidence, base, curves):
    evidence.figure(
        "Adding longer numbers",
        draw.lines(
            LENGTHS,
            {f"base {base}": np.median(curves, 0)},
            title="Accuracy against length",
            xlabel="digits in each number",
            ylabel="whole answers right",
            log="x",
            ylim=UNIT_LIMITS,
            levels={"needed at 30 digits": 0.9},
        ),
        view={},
        caption="The RNN of each base, trained on three digits padded with zeros to six. Each line "
        "is the median over seeds. One wrong digit spoils an answer, so a line falls wherever "
        "rare slips add up.",
    )


def draw_digits(evidence, run, base, side):
    fit = helix(run, side)
    quality = "any order fits perfectly" if fit["vacuous"] else f"R² {fit['r2']:.2f}"
    title = f"Base {base}, {side} (seed {run.seed}, {quality})"
    evidence.figure(
        "The digits in three dimensions",
        draw.helix(fit["points"], title=title),
        view={"base": base},
        opening=base == 10,
        caption="Each digit's row of the RNN's weights, for the seed with the median R², joined in "
        "order. The space is that of the first three principal components, which take no account "
        "of the digits' order, so noise would look like a tangle. Dotted axes are the directions "
        "in it nearest to the helix's three terms. A helix would be one turn of a spiral, and so "
        "would most smooth curves.",
    )


def draw_quality(evidence, fits, base, side):
    series = {
        "the helix": fits["r2"],
        "PCA": fits["pca_r2"],
        "random orders": fits["null_mean"],
        "their 97.5th percentile": fits["null_high"],
    }
    evidence.figure(
        "How well the helix fits",
        draw.point(base, series, title=f"The {side}", xlabel="base", ylabel="R²"),
        view={},
        caption="The share of the variance of the RNN's weights that each fit explains. "
        "Small dots are seeds. Bases 3 and 4 are left out, since any order fits them "
        "perfectly. The order of the digits matters where the helix stands above the random "
        "orders. PCA, with three components, is the best that any three directions can do.",
    )


def draw_pca_ratios(evidence, ratios, threshold):
    """`ratios` has {side: {base: the helix's R² over PCA's}} for each seed."""
    series = {
        side: {base: [of_seed[side][base] for of_seed in ratios] for base in TESTABLE_BASES}
        for side in SIDES
    }
    evidence.figure(
        "The helix beside PCA",
        draw.dots(
            series,
            xlabel="base",
            ylabel="helix's R² / PCA's R²",
            ylim=(0, 1.05),
            levels={"approaches": threshold},
        ),
        caption="The helix's R² as a share of what three principal components explain. Small dots "
        "are seeds, and large marks their medians. A seed bears the claim out if six of its dots "
        "reach the dashed line.",
    )


def draw_published_figure(evidence, base, side, fit, values, published, fits):
    """One base's column for `fit`. PCA's cases also add the shuffled orderings of `fits`."""
    series, stars = {fit: values}, {fit: published}
    intervals = {fit: compute_prediction_interval(np.array(values))}
    if fit == "PCA":
        shuffled = collect_columns(fits, "null_mean", "null_low", "null_high")
        series["shuffled"] = shuffled["null_mean"]
        stars["shuffled"] = FIGURE[side, base].shuffled_r2
        intervals["shuffled"] = np.median(shuffled["null_low"]), np.median(shuffled["null_high"])
    axes = {"title": f"The {side}", "xlabel": "base", "ylabel": "R²", "ylim": (0, 1)}
    evidence.figure(
        "The post's figure, with our seeds",
        draw.point(base, series, intervals, published=stars, **axes),
        view={},
        caption="The R² of a helix, of three principal components, and of helices through the "
        "digits in shuffled orders. Stars are the values in the post's figure, and dots are our "
        "seeds. For the helix and PCA, a coloured bar is our 95% prediction interval, and a star "
        "outside it does not match. For shuffled orders, it spans the middle 95% of ours, and the "
        "black bar spans all of the post's. Bases 3 and 4 have R² = 1 in any order.",
    )


def draw_error_curves(evidence, epochs, medians):
    """`medians` is [scored epochs, 2]: the R² and the RMSE."""
    published, axes = {"R²": BASE_10_R2, "RMSE": BASE_10_RMSE}, {"xlabel": "epoch", "log": "x"}
    panels = [
        draw.lines(epochs, {"ours": curve}, ylabel=name, levels={"the post": value}, **axes)
        for curve, (name, value) in zip(medians.T, published.items(), strict=True)
    ]
    evidence.figure(
        "The base-10 helix over training",
        *panels,
        caption="The helix's fit to the base-10 embedding at each scored epoch, as the median over "
        "seeds. To give the post's two figures, the lines would have to meet both dashed levels at "
        "one epoch.",
    )


def draw_learnability(evidence, tables, accuracies, measure, published_correlation):
    points, labels = {kind: [] for kind in KINDS}, {kind: [] for kind in KINDS}
    for table, accuracy in zip(tables, accuracies, strict=True):
        points[table["kind"]].append((table[measure], accuracy))
        labels[table["kind"]].append(f"table {table['table']}")
    evidence.figure(
        "Which carries are learned",
        draw.scatter(
            points,
            labels,
            title=f"Accuracy against {measure}",
            xlabel=measure,
            ylabel="best 6-digit accuracy",
            ylim=UNIT_LIMITS,
        ),
        caption="Each point is one carry table of bases 3 to 5, with the mean over seeds of a "
        f"narrow RNN's accuracy. Its {measure} is {MEASURES_TEXT[measure]}. {KINDS_TEXT} The claim "
        f"expects accuracy to {'rise' if published_correlation > 0 else 'fall'} to the right.",
    )


def draw_tables(evidence, tables):
    firsts = {(len(t["table"]), t["kind"]): t for t in reversed(tables)}
    for (base, kind), one in sorted(firsts.items(), key=lambda f: (f[0][0], KINDS.index(f[0][1]))):
        for digits, carried in enumerate(compute_depth_tables(Carry(one["table"]), 3), 1):
            title = f"{kind.capitalize()}: dimension {one['dimension']:.2f}"
            evidence.figure(
                "The kinds of carry",
                draw.heat(carried, "carried", title=title, xlabel="m", ylabel="n"),
                view={"base": base, "digits": digits},
                opening=(base, digits) == (5, 3),
                caption="What is carried out of the top position of n + m, for the first table of "
                "each kind. No network is involved. The claim is that the simpler the pattern, the "
                "better it is learned.",
            )
