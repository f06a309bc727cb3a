"""What the claims on the second post's MLP share."""

from collections.abc import Sequence
from typing import Any

from numberform.claims.common import BAGARIA, invalidate
from numberform.fits.grokking import LEARNED
from numberform.models import MLP, SGD, Arithmetic, Experiment
from numberform.store.run import Run

EXPERIMENT = BAGARIA.section("The Experiment: Modular Addition")
THEORY = BAGARIA.section("The Mathematics of Grokking")
SYMMETRY = BAGARIA.section("Assisting The Model With Symmetry")
MULTIPLICATION = BAGARIA.section("Extending to Multiplication")

OPERATIONS = {"add": "addition", "mul": "multiplication"}
NETWORKS = {"concat": "concatenated", "sum": "summed"}
SGD_MLP = Experiment(
    Arithmetic(67, train_fraction=0.45, batch=128), MLP(), SGD(0.1, momentum=0.9), steps=60_000
)

PLATEAU_NOTE = (
    "A summed network cannot tell (a, b) from (b, a), so once it has memorised it gets the 44% or "
    "so of test pairs whose swapped twin it was trained on. That is the plateau in test accuracy."
)


def describe_mlp(config: Any) -> str:
    """The network, as a caption names it."""
    operation, combined = OPERATIONS[config.task.op], NETWORKS[config.network.combine]
    return f"the MLP for {operation} modulo {config.task.modulus}, with {combined} embeddings"


def get_plateau_note(config: Any) -> str:
    return PLATEAU_NOTE if config.network.combine == "sum" else ""


def invalidate_unlearned(runs: Sequence[Run], values: Sequence[Any]) -> list[Any]:
    """For a claim on how the task is solved: a network that has not solved it refutes nothing."""
    is_learned = (run.curves["test_accuracy"][-1] >= LEARNED for run in runs)
    return invalidate(values, is_learned, "it did not generalise")
