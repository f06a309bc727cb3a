"""The figures and captions of the studies over drawn protocols."""

from collections import defaultdict

import numpy as np

from numberform import draw
from numberform.claims.common import BASES, UNIT_LIMITS
from numberform.claims.dawes.published import BASE_10_R2, BASE_10_RMSE
from numberform.claims.robustness.dawes import build_base_vary
from numberform.text import format_case

BASE_10 = build_base_vary(10)
LISTED_DRAW_COUNT = 10


def draw_accuracy_by_base(evidence, shares):
    evidence.figure(
        "Which bases learn",
        draw.bars(
            BASES, {"": shares}, xlabel="base", ylabel="protocols that add", ylim=UNIT_LIMITS
        ),
        caption="The share of drawn protocols in which that base's RNN gets 99% of 6-digit sums.",
    )


def make_protocol_scatter(values, others=None, **axes):
    """`values` maps each seed to its (score, RMSE). A series is the draws that stopped alike."""
    points, labels = defaultdict(list), defaultdict(list)
    for seed, (score, rmse) in values.items():
        choices = BASE_10.get_drawn_labels(seed)
        name = f"stopped {choices['stop']}"
        points[name].append((rmse, score))
        labels[name].append(format_case(choices))
    return draw.scatter(dict(sorted(points.items())) | (others or {}), labels, log="x", **axes)


def list_protocol_rows(values, seeds, score_name):
    return [
        BASE_10.get_drawn_labels(seed) | {score_name: values[seed][0], "RMSE": values[seed][1]}
        for seed in seeds
    ]


def draw_nearest_protocols(evidence, errors):
    """`errors` maps each seed to its `measure_figure_error`."""
    nearest = sorted(errors, key=errors.get)[:LISTED_DRAW_COUNT]
    rows = list_protocol_rows(errors, nearest, "mean error")
    evidence.figure(
        "Which protocols come nearest to the post's figure",
        make_protocol_scatter(
            errors,
            xlabel="RMSE of the base-10 embedding",
            ylabel="mean error of the 24 values of R²",
            marks={"the post's RMSE": BASE_10_RMSE},
        ),
        draw.table(rows, "The draws with the lowest mean error"),
        caption="Each point is one drawn protocol whose six networks all add. The post's own would "
        "lie low, on the upright line. It would not reach zero, since seeds differ.",
    )


def draw_published_search(evidence, fits, close):
    post = {"the post": [(BASE_10_RMSE, BASE_10_R2)]}
    panels = [make_protocol_scatter(fits, post, title="Base 10", xlabel="RMSE", ylabel="R²")]
    if rows := list_protocol_rows(fits, close, "R²"):
        panels.append(draw.table(rows, "The draws that give both figures"))
    evidence.figure(
        "Looking for the published figures",
        *panels,
        caption="Each point is the helix's fit to the embedding of one drawn protocol's RNN, among "
        "those that add. A protocol near the post's point could be the author's, though among so "
        "many one can land there by chance.",
    )


def describe_nearest_choices(target, distances):
    """Name the two choices that most change the median of `distances`, a dict by seed."""
    contrasts = []
    for choice in BASE_10.choices:
        groups = defaultdict(list)
        for seed, distance in distances.items():
            groups[BASE_10.get_drawn_labels(seed)[choice]].append(distance)
        medians = sorted((np.median(group), label) for label, group in groups.items())
        if len(medians) > 1:
            (low, nearest), (high, farthest) = medians[0], medians[-1]
            text = f"{choice} = {nearest} ({low:.2g}, against {high:.2g} with {farthest})"
            contrasts.append((low - high, text))
    texts = [text for _, text in sorted(contrasts)[:2]]
    return f"Nearest to the post's {target}: {' and '.join(texts) or 'too few draws to say'}."


def describe_common_choices(protocols):
    """A sentence on what the protocols that give the post's figures share."""
    if not protocols:
        return "No drawn protocol gives both figures."
    first, *others = protocols
    shared = [f"{n} = {v}" for n, v in first.items() if all(other[n] == v for other in others)]
    if not others:
        return f"One draw gives both figures: {', '.join(shared)}."
    having = f"all have {', '.join(shared)}" if shared else "have no choice in common"
    return f"The {len(protocols)} draws that give both figures {having}."
