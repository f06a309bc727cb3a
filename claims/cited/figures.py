"""The figures and captions of the claims that the posts cite."""

import math

import numpy as np

from numberform import draw
from numberform.claims.common import UNIT_LIMITS, get_median_run
from numberform.fits import spectrum
from numberform.measures.circuits import key_frequencies, progress_curves


def draw_accuracy_curves(evidence, decayed, undecayed):
    modulus = undecayed[0].config.task.tokens
    evidence.figure(
        "The transformer, with and without weight decay",
        *(
            draw.curves({"": group}, "train_accuracy", "test_accuracy", title=t, ylabel="accuracy")
            for t, group in (("With weight decay", decayed), ("Without", undecayed))
        ),
        caption=f"Accuracy of a one-layer transformer that adds modulo {modulus}, for each seed "
        "and their median. Grokking is test accuracy that rises long after "
        "training accuracy. If it needs regularisation, the second test curve stays low: a "
        "memoriser can still get the test pairs whose swapped twin it has seen.",
    )


def draw_spectra(evidence, plotted_run):
    spectra = {
        name: spectrum(run.embedding)[1:]
        for name, run in (("before training", plotted_run.at(0)), ("after training", plotted_run))
    }
    frequencies = range(1, plotted_run.config.task.tokens // 2 + 1)
    evidence.figure(
        "The transformer's frequencies",
        draw.bars(frequencies, spectra, xlabel="frequency", ylabel="share of the variance"),
        caption="How the variance of the transformer's embedding is split among the "
        "frequencies. A Fourier basis shows as a few tall bars that were not there before "
        "training.",
        note=f"Seed {plotted_run.seed}, whose logits have the median fit. Its neurons' key "
        f"frequencies are {', '.join(map(str, key_frequencies(plotted_run)))}.",
        view={},
    )


def get_losses(curves):
    """The four losses of `progress_curves`, by their names in a legend."""
    keys = {"restricted": "restricted", "excluded": "excluded"}
    keys |= {"training": "train_loss", "test": "test_loss"}
    return {name: curves[key] for name, key in keys.items()}


def draw_progress(evidence, run, ends):
    steps, tokens = [step for step in run.checkpoints if step], run.config.task.tokens
    losses = get_losses(progress_curves(run, key_frequencies(run), steps))
    axes = {"xlabel": "training step", "ylabel": "loss", "levels": {"guessing": math.log(tokens)}}
    when = "Its phases end at steps {memorised:,}, {formed:,} and {generalised:,}."
    evidence.figure(
        "The transformer's progress measures",
        draw.lines(steps, losses, log="x", **axes),
        draw.lines(steps, losses, title="On a logarithmic scale", log="xy", **axes),
        caption=f"A one-layer transformer that adds modulo {tokens}. Restricted loss keeps only "
        "the terms of the logits at the final key frequencies, and excluded loss is the training "
        "loss with those removed. If the circuit forms before the network generalises, the first "
        "falls and the second turns upwards while test loss is still worse than guessing.",
        note=f"Seed {run.seed}, the median one to generalise. "
        + (when.format(**ends) if ends else "It did not grok."),
        view={},
    )


def draw_representations(evidence, names, measured, every):
    evidence.figure(
        "Representations by seed",
        draw.bars(names, {"": measured["shares"]}, ylabel="share of the embedding"),
        draw.table(
            [
                {"seed": run.seed, "test accuracy": run.curves["test_accuracy"][-1]}
                | {n: f"{s:.1%}" if k else "" for n, s, k in zip(names, *own, strict=True)}
                for run, *own in zip(every, measured["shares"], measured["key"], strict=True)
            ],
            "Each seed's key representations",
        ),
        caption="How the embedding of an MLP that composes permutations of five things is "
        "split among the group's six non-trivial irreducible representations. Bars are medians "
        "and dots are seeds. If training always found one solution, the dots would coincide "
        "and every row of the table would fill the same cells.",
        view={},
    )


def draw_periods(evidence, period, largest, shares, p_values, level):
    axes, layers, name = {"xlabel": "layer"}, range(len(shares)), f"period {period}"
    evidence.figure(
        "Periods by layer",
        draw.lines(layers, {name: shares}, ylabel="share of the variance", **axes),
        draw.lines(
            layers,
            {name: -np.log10(p_values)},
            ylabel="evidence (−log₁₀ p)",
            levels={"stands out": -np.log10(level)},
            **axes,
        ),
        caption="GPT-2's residual stream for each number, as it enters each layer; layer 0 is the "
        "embedding. A long period takes a large share of any smooth curve, so read the evidence: a "
        "period is there only where it lies above the line.",
        view={"numbers": f"0 to {largest}"},
    )


def draw_probes(evidence, period, largest, accuracies):
    evidence.figure(
        "Reading n mod T",
        draw.lines(
            range(len(accuracies)),
            {f"period {period}": accuracies},
            xlabel="layer",
            ylabel="held-out numbers right",
            ylim=UNIT_LIMITS,
        ),
        caption="A linear probe is fitted to half of the numbers with each residue, and scored on "
        "the rest. Chance is one over the period. A period can stand out in the spectrum while its "
        "probe is at chance.",
        view={"numbers": f"0 to {largest}"},
    )


def draw_digits(evidence, runs, fits, network, base, part):
    plotted_run = runs.index(get_median_run(runs, fits["r2"]))
    title = f"{network}, base {base}, {part} (seed {runs[plotted_run].seed})"
    evidence.figure(
        "A gated network's digits",
        draw.helix(fits["points"][plotted_run], title=title),
        view={"network": network, "base": base},
        caption="Each digit's row of a gated network's weights, for the seed with the median R², "
        "in the first three principal components and joined in order. A helix would be one turn of "
        "a spiral, and digits in no order would be a tangle.",
    )


def draw_totals(evidence, runs, fits, architecture):
    shown = get_median_run(runs, fits["helix_r2"])
    points, title = fits["points"][runs.index(shown)], f"{architecture} (seed {shown.seed})"
    evidence.figure(
        "The column's total in each architecture",
        draw.helix(points, title=title, period=len(points) // 2, key="Colour is the digit."),
        view={"architecture": architecture},
        caption="The mean state at * for each total, in its three leading principal components, "
        "for the seed with the median fit. On a two-turn helix, totals that share a digit lie one "
        "above the other.",
    )


def draw_flips(evidence, moved, architecture):
    series = {"one turn": moved["carry"], "a random change": moved["carry_at_random"]}
    evidence.figure(
        "Moving the total by one turn",
        draw.point(architecture, series, ylabel="carries that flip", ylim=UNIT_LIMITS),
        view={},
        caption="The state at * is moved along its helix's axis to the total that shares its "
        "digit, or by as much in a random direction. Each dot is a seed.",
    )
