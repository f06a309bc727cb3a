"""The figures and captions of the claims of Bagaria's post."""

import math

from numberform import Evidence, draw
from numberform.claims.common import UNIT_LIMITS
from numberform.claims.mlp import describe_mlp, get_plateau_note
from numberform.judging.measurement import has_value
from numberform.measures.circles import CIRCLE, film, find_first_circle_step, find_run_phases
from numberform.measures.singular import measure_llc

PLOTTED_STEP_COUNT = 6


def make_accuracy_panel(runs):
    names = "train_accuracy", "test_accuracy"
    return draw.curves({"": runs}, *names, ylabel="accuracy", ylim=UNIT_LIMITS)


def draw_circle_film(evidence, plotted_run, op):
    formed = find_first_circle_step(plotted_run)
    marks = {} if formed is None else {f"the circle forms, at step {formed:,}": formed}
    number = "its discrete logarithm" if op == "mul" else "the number"
    evidence.figure(
        "Grokking, step by step",
        draw.film(film(plotted_run), marks),
        caption=f"The embedding of {describe_mlp(plotted_run.config)}, for the seed with the "
        "median final circle score. Each point is a number, coloured by the angle that the "
        f"circle's frequency gives {number}, so a true circle runs once through the colours. "
        "The first panel faces the best circle at that step, from within the leading principal "
        "components. Components 1 and 2 often belong to different circles, so they may show none. "
        f"The upright line is the first step with a circle score of {CIRCLE}. If the claim holds, "
        "the cloud is shapeless when training accuracy reaches 1, and is a ring by the end.",
        note=get_plateau_note(plotted_run.config),
    )


def draw_speed_up(evidence, summed_runs, concatenated_runs, options):
    measured = Evidence().sooner(summed_runs, concatenated_runs, **options).finding
    reached = [arm for arm in measured.arms if has_value(arm.median)]
    marks = {f"{arm.name}: {arm.median:,.0f}": arm.median for arm in reached}
    ratio = f"{measured.bound} {measured.value:.2g}".strip() if has_value(measured.value) else ""
    evidence.figure(
        "Summed against concatenated",
        draw.curves(
            {"concatenated": concatenated_runs, "summed": summed_runs},
            "unseen_accuracy",
            title=f"Summing is {ratio} times as fast" if ratio else "",
            ylabel="accuracy on mirror-unseen pairs",
            ylim=UNIT_LIMITS,
            marks=marks,
        ),
        caption="Two MLPs that differ in how they combine their two embeddings, on test pairs "
        "whose swapped twin was not trained on. Thin lines are seeds, and thick ones their "
        "medians. The upright lines are the median steps at which each reaches 99%, and the title "
        "gives the median of the seeds' own ratios.",
    )


def draw_accuracy_curves(evidence, runs):
    evidence.figure(
        "Memorising, then generalising",
        make_accuracy_panel(runs),
        caption=f"Accuracy of {describe_mlp(runs[0].config)}. Thin lines are seeds, and thick ones "
        "their medians. The delay is the gap between the two curves where they reach the top.",
        note=get_plateau_note(runs[0].config),
    )


def draw_estimates(evidence, run, sampler_name, sampler):
    kept, phases = sorted(run.checkpoints, reverse=True), find_run_phases(run)
    spread = kept[:: math.ceil(len(kept) / PLOTTED_STEP_COUNT)]
    steps = sorted({*spread, phases.memorised, phases.generalised} - {0, None})
    measured = measure_llc(run, sampler, steps, [1.0] * len(steps))
    values = {
        name: [one["value"] if bool(one["flaw"]) == flawed else None for one in measured]
        for name, flawed in (("estimate", False), ("not a valid estimate", True))
    }
    compared = {"memorised": phases.memorised, "generalised": phases.generalised}
    marks = {name: step for name, step in compared.items() if step}
    about = f"seed {run.seed}, the median one, of {describe_mlp(run.config)}"
    evidence.figure(
        "The learning coefficient over training",
        draw.lines(
            steps,
            values,
            xlabel="training step",
            ylabel="learning coefficient",
            log="x",
            marks=marks,
        ),
        make_accuracy_panel([run]),
        view={},
        caption=f"The estimate at some checkpoints of {about}, with the sampler {sampler_name}. If "
        "the claim holds, it is lower where test accuracy reaches 1 than where training accuracy "
        "does. Its size moves many-fold with the sampler, so only that order is claimed. An "
        "estimate is not valid if a chain climbs to near the loss of guessing.",
    )
    for step, one in zip(steps, measured, strict=True):
        chains = {f"chain {i}": trace for i, trace in enumerate(one["traces"])}
        evidence.figure(
            "The sampler's chains",
            draw.lines(
                range(len(one["traces"][0])),
                chains,
                xlabel="draw",
                ylabel="batch loss",
                levels={"the loss of guessing": one["chance"]},
                marks={"end of the burn-in": sampler.burn_in},
            ),
            view={"training step": step},
            opening=step == steps[-1],
            note=f"This estimate is not valid: {one['flaw']}." if one["flaw"] else "",
            caption=f"The loss along each chain that samples around one checkpoint of {about}. The "
            f"first {sampler.burn_in} draws are discarded. An estimate can be trusted "
            "where the chains level off together, well below the loss of guessing.",
        )
