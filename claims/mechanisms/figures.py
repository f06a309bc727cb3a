"""The figures and captions of our own questions."""

import numpy as np

from numberform import draw
from numberform.claims.cited.figures import get_losses
from numberform.claims.common import UNIT_LIMITS
from numberform.measures.circuits import key_frequencies, progress_curves
from numberform.measures.columns import fit_total_helix
from numberform.measures.neurons import derive_formula


def draw_over_bases(evidence, name, base, series, caption, **axes):
    """One base's part of a figure that all the bases share."""
    panel = draw.point(base, series, xlabel="base", **axes)
    evidence.figure(name, panel, view={}, caption=f"{caption} Small dots are seeds.")


def draw_replacements(evidence, base, right):
    draw_over_bases(
        evidence,
        "Replacing the embedding",
        base,
        {
            "the helix": right["helix"],
            "3 principal components": right["pca"],
            "a helix in a random order": right["random_order"],
            "what the helix leaves": right["residual"],
        },
        "The RNN runs with its embedding replaced by a fit, or by what the helix leaves. If it "
        "reads the helix, the helix stays well above the one in a random order.",
        ylabel="digits right",
        ylim=UNIT_LIMITS,
    )


def draw_line_ablation(evidence, base, drops):
    draw_over_bases(
        evidence,
        "Ablating the linear term",
        base,
        {
            "own digit": drops["own_drop"],
            "next digit": drops["next_drop"],
            "own, by a random change": drops["own_drop_at_random"],
            "next, by a random change": drops["next_drop_at_random"],
        },
        "The helix's line is removed from the RNN's embedding at one position. If the line "
        "computed the carry, the next digit would suffer more than the position's own.",
        ylabel="drop in accuracy",
    )


def draw_harmonics(evidence, side, counts, base, curves, threshold):
    evidence.figure(
        f"Harmonics of the {side}",
        draw.lines(
            counts,
            {f"base {base}": np.median(curves, 0)},
            xlabel="harmonics kept",
            ylabel="whole 6-digit answers right",
            ylim=UNIT_LIMITS,
            levels={"restored": threshold},
        ),
        view={},
        caption=f"The RNN runs with its {side} cut down to a few harmonics, of which the first is "
        "the helix. Each line is a median over seeds, and ends where the fit is exact. One that "
        "reaches the dashed level before its last point has a harmonic to spare.",
    )


def draw_carry_flips(evidence, base, flipped, measured):
    draw_over_bases(
        evidence,
        "Flipping the carry",
        base,
        {
            "along the difference of means": flipped,
            "along the probe": measured["flipped_along_probe"],
            "at random, as far": measured["flipped_at_random_like_mean_difference"],
        },
        "The RNN's hidden state is moved along one direction, to where a sum with the other carry "
        "has it. If that direction holds the carry, the next digit changes to match.",
        ylabel="next digits that follow the flip",
        ylim=UNIT_LIMITS,
    )


def draw_total_helix(evidence, plotted_run, base):
    evidence.figure(
        "The column's total in three dimensions",
        draw.helix(
            fit_total_helix(plotted_run)["points"],
            title=f"Base {base}: the totals 0 to {2 * base - 1}",
            period=base,
            groups=["no carry"] * base + ["carry"] * base,
            key="Colour is the digit written.",
            axes=["cos", "sin", "height"],
            turn=150,  # from here, few points hide each other
            tilt=22,
        ),
        opening=base == 10,
        caption="Each point is the RNN's mean state after *, for one total n + m + carry, in its "
        "three leading principal components, and is labelled with that total. On a two-turn "
        f"helix, totals that are {base} apart lie one above the other: they share a digit, and "
        "differ in their carry.",
        note=f"Base {base}, seed {plotted_run.seed}, whose fit is the median one.",
    )


def draw_total_moves(evidence, base, angle, harmonic_accuracy, flipped_carries, threshold):
    draw_over_bases(
        evidence,
        "Moving the total",
        base,
        {
            "digit, by the helix's angle": angle["digit"],
            "digit, by up to three harmonics": harmonic_accuracy,
            "digit, by a random change": angle["digit_at_random"],
            "carry, by the helix's height": flipped_carries,
        },
        "The RNN's state after * is turned round the helix to another digit, or moved up or down "
        "it by one turn. If the angle is the digit and the height is the carry, the answer follows "
        "each move, and does not follow a random change of the same size.",
        ylabel="answers that follow the move",
        ylim=UNIT_LIMITS,
        levels={"threshold": threshold},
    )


def draw_product_ablations(evidence, base, right):
    draw_over_bases(
        evidence,
        "Taking out the products",
        base,
        {
            "the wave in n + m": right["sum"],
            "the wave in n − m": right["difference"],
            "every product but n + m": right["other_products"],
        },
        "The named terms are taken out of the RNN's state after it has read both digits. If the "
        "wave in n + m makes the digit, only its removal does much harm.",
        ylabel="digits right",
        ylim=UNIT_LIMITS,
    )


def draw_unit_frequencies(evidence, stages, plotted_run):
    points = {name: np.transpose([u["frequency"], u["share"]]) for name, u in stages.items()}
    evidence.figure(
        "One frequency to a unit",
        draw.scatter(
            points, xlabel="the unit's frequency", ylabel="its share there", ylim=UNIT_LIMITS
        ),
        caption="Each dot is one of the MLP's hidden units. Periodic units lie along the top, and "
        "those that share a frequency stand in one column.",
        note=f"Seed {plotted_run.seed}, whose value is the median one.",
    )


def draw_unit_phases(evidence, stages, plotted_run):
    points = {name: np.transpose([u["inputs"], u["read_out"]]) for name, u in stages.items()}
    evidence.figure(
        "The phase relation",
        draw.scatter(points, xlabel="left phase + right phase", ylabel="read-out phase"),
        caption="Each dot is one of the MLP's hidden units, with its phases in radians at its own "
        "frequency. If phases add, the dots lie on the diagonal. The corners are one point, since "
        "−π and π are the same angle.",
        note=f"Seed {plotted_run.seed}, whose value is the median one.",
    )


def draw_formula(evidence, run, op):
    measured = derive_formula(run)
    size = len(measured["curve"])
    gap, right = {"add": ("a + b − c", "a + b"), "mul": ("log a + log b − log c", "a × b")}[op]
    logs = " Logarithms are discrete, and turn the product into a sum." if op == "mul" else ""
    terms = zip(measured["frequencies"], measured["coefficients"], strict=True)
    written = " + ".join(f"{alpha:.2f} cos {k}θ" for k, alpha in terms) or "0"
    evidence.figure(
        "The formula",
        draw.lines(
            np.arange(size) - size // 2,
            {"the formula": np.roll(measured["curve"], size // 2)},
            xlabel=f"{gap}, modulo {size}",
            ylabel="logit",
        ),
        caption=f"The logit that the MLP's weights predict for each answer c.{logs} The cosines "
        f"all peak where {gap} is zero, which is where c is {right}, and cancel elsewhere. So the "
        "formula is right on every pair if that peak is the highest.",
        note=f"Seed {run.seed}: {written}, where θ = 2π({gap})/{size}.",
    )


def draw_progress(evidence, plotted_run, low_accuracy):
    checkpoints = [step for step in plotted_run.checkpoints if step]
    curves = progress_curves(plotted_run, key_frequencies(plotted_run), checkpoints)
    accuracies = {
        "training pairs": curves["train_accuracy"],
        "mirror-unseen pairs": curves["unseen_accuracy"],
    }
    steps, axes = curves["step"], {"xlabel": "training step"}
    evidence.figure(
        "The MLP's progress measures",
        draw.lines(steps, get_losses(curves), ylabel="loss", log="xy", **axes),
        draw.lines(
            steps, accuracies, ylabel="accuracy", log="x", levels={"low": low_accuracy}, **axes
        ),
        caption="Restricted loss is the MLP's loss with only the final circuit's terms kept, and "
        "excluded loss is its training loss with them removed. If the circuit comes first, the one "
        "falls and the other turns upwards before accuracy on unseen pairs leaves the floor.",
        note=f"Seed {plotted_run.seed}, whose rise is the median one.",
    )
