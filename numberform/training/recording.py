"""From the record of training to a run, and the user's measures of it along the way."""

from typing import Any

import numpy as np

from numberform.models.experiment import Experiment
from numberform.models.networks.custom import Custom
from numberform.models.parts import Weights
from numberform.store.run import Run
from numberform.training.history import History
lazy from numberform.models.networks.modules import load_weights
lazy from numberform.training.engines.settings import RandomState


def get_token_layout(config: Experiment) -> dict[str, Any]:
    """What a run must know of its network once the class is no longer at hand."""
    return {"tokens": config.task.tokens, "tables": config.network.find_tables(config.task)}


def list_notices(history: History) -> list[str]:
    """Why each curve that a reader would expect is missing."""
    notices = [f"the curve {name} is left out: {cause}" for name, cause in history.omitted.items()]
    if 0 < len(history.curves.get("test_accuracy", ())) < len(history.curves["step"]):
        notices.append("the test curves are left out, since every test example was trained on")
    return notices


def make_run(
    config: Experiment, seed: int, history: History, origin: dict[str, Any], embeddings: Any = None
) -> Run:
    # The test curves end early if every test example has been trained on.
    point_count = len(history.curves.get("step", ()))
    curves = {
        name: np.array(curve)
        for name, curve in history.curves.items()
        if len(curve) == point_count or not name.startswith("test_") or name in config.measures
    }
    embeddings = np.stack(history.embeddings) if embeddings is None else embeddings
    kept = dict(history.checkpoints)
    return Run(config, seed, curves, embeddings, kept, origin, stored_split=history.split)


class _UnfinishedRun(Run):
    """Its config is the one that is training, whose state a constructor must not change."""

    @property
    def model(self) -> Any:
        network, task = self.config.network, self.config.task
        if not isinstance(network, Custom):
            return super().model
        module = network.build_without_side_effects(task, self.seed)
        return load_weights(module, self.weights).eval()


class Measurer:
    """Shows each of the config's measures the run so far, and adds its value to the curves.

    It then asks `until` whether that seed should stop. For `own_code`, the global generators are
    set from the seed and the step.
    """

    def __init__(self, config: Experiment, own_code: bool = True) -> None:
        self.config, self.own_code, self.layout = config, own_code, get_token_layout(config)
        self.stacked: dict[int, np.ndarray] = {}

    def _stack_embeddings(self, seed: int, frames: list[np.ndarray]) -> np.ndarray:
        """With room to spare, since stacking them anew at each step would take quadratic time."""
        if len(self.stacked.get(seed, ())) < len(frames):
            self.stacked[seed] = np.stack(frames * 2)
        self.stacked[seed][len(frames) - 1] = frames[-1]
        return self.stacked[seed][: len(frames)]

    def __call__(self, seed: int, history: History, weights: Weights) -> bool:
        if not (self.config.measures or self.config.until):
            return False
        embeddings = self._stack_embeddings(seed, history.embeddings)
        run = _UnfinishedRun(**vars(make_run(self.config, seed, history, self.layout, embeddings)))
        for array in embeddings, run.stored_split, *weights.values():
            if array is not None:
                array.flags.writeable = False
        if not self.own_code:
            return self._call_functions(run, history)
        step_seed = np.random.SeedSequence([seed, run.step]).generate_state(1).item()
        with RandomState(step_seed, "cpu").activate():
            return self._call_functions(run, history)

    def _call_functions(self, run: Run, history: History) -> bool:
        for name, measure in dict(self.config.measures).items():
            value = measure(run)
            if np.ndim(value) or not hasattr(value, "__float__"):
                raise ValueError(f"the measure {name} must give one number, not {value!r:.60}")
            history.add_point({name: float(value)})
            run.curves[name] = np.array(history.curves[name])
        return bool(self.config.until and self.config.until(run))
