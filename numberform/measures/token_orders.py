"""The order of a task's tokens along the shape that its networks may learn."""

from typing import Any

import numpy as np

from numberform.fits.table_rules import find_group

SIDES = ("embedding", "unembedding")


def compute_group_order(config: Any) -> np.ndarray:
    """The tokens in the order that makes the table an addition or, if none does, as they are.

    For multiplication, that is the order of their discrete logs to the least generator.
    """
    group = find_group(config.task.answers)
    if group is None or group.order is None:
        return np.arange(config.task.tokens)
    return np.argsort(group.left)[group.order]


def find_expected_shapes(run: Any) -> dict[str, np.ndarray]:
    """What the task gives reason to look for, each with the order of the tokens along it.

    The keys are "circle", in the embedding, or the sides that may hold a helix.
    """
    task = run.config.task
    if task.shape == "helix":
        return {side: task.order for side in SIDES if side in run.tables}
    if task.shape == "circle" and "embedding" in run.tables:
        return {"circle": compute_group_order(run.config)}
    return {}
