"""The training loop around any engine: it scores, records, stops, saves and resumes."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TYPE_CHECKING, cast

import numpy as np

from numberform.errors import format_user_error
from numberform.models.experiment import Experiment
from numberform.models.networks.base import get_token_rows
from numberform.models.networks.custom import Custom
from numberform.models.parts import Weights
from numberform.serialisation import make_copy
from numberform.training.engines.backend import Backend
from numberform.training.engines.interface import SnapshotMismatchError
from numberform.training.history import (
    FIRST_CHECKPOINT,
    Arrays,
    History,
    add_prefix,
    decode_json,
    encode_json,
    plan_scoring,
    select_prefix,
)
from numberform.training.scoring import (
    Point,
    check_rebuilt,
    iterate_slices,
    rename_test_scores,
    score_models,
)
from numberform.training.stepper import SeedError, Stepper, catch_seed_errors

if TYPE_CHECKING:  # so that the digest of a kernel's code leaves out the torch engine
    from numberform.training.engines.eager import EagerEngine

SECONDS_BETWEEN_SAVES = 25
REBUILT_EXAMPLES = 256
# A GPU would spend most of its time waiting for one core to draw and score its seeds.
_THREADS = ThreadPoolExecutor(8)

Snapshot = Arrays
Advance = Callable[[float], None]
Observer = Callable[[int, History, Weights], bool | None]
Save = Callable[[Snapshot], None]


def _has_diverged(point: Point, weights: Weights, omitted: dict[str, str]) -> bool:
    """Infinite weights do not count, since a buffer may hold them, as an attention mask does."""
    has_nan = any(np.isnan(weight).any() for weight in weights.values())
    return has_nan or not all(math.isfinite(point[name]) for name in point.keys() - omitted)


def _check_shapes(first: Weights, now: Weights) -> None:
    """A run's checkpoints are stored as one array for each name."""
    for name in sorted(first.keys() | now.keys()):
        if name not in first or name not in now or first[name].shape != now[name].shape:
            raise ValueError(f"its state dict's {name} must keep one shape throughout training")


class _Loop:
    """Trains the seeds of one stack. Only training runs `config`'s code: scoring uses a copy."""

    def __init__(
        self, config: Experiment, seeds: Sequence[int], backend: Backend, advance: Advance
    ) -> None:
        self.config, self.seeds, self.advance = config, seeds, advance
        self.scoring_config = scoring_config = make_copy(config)
        if isinstance(config.network, Custom):
            config.network.share_trials(scoring_config.network)
        with catch_seed_errors():
            self.starts = [scoring_config.create_initial_weights(seed) for seed in seeds]
        self.table = scoring_config.network.find_tables(scoring_config.task).get("embedding")
        self.engine = backend.start_engine(config, self.starts, seeds, scoring_config)
        self.modules = cast("EagerEngine", self.engine) if backend.engine == "torch" else None
        copies = self.modules.configs if self.modules else [config] * len(seeds)
        with catch_seed_errors():
            self.data = [
                copy.task.create_data(seed) for copy, seed in zip(copies, seeds, strict=True)
            ]
        threaded = backend.device != "cpu" and config.task.thread_safe and not callable(config.loss)
        self.map_models: Callable[..., Iterable] = _THREADS.map if threaded else map
        self.catch_errors = catch = catch_seed_errors if self.modules else nullcontext
        self.stepper = Stepper(config, self.engine, self.data, advance, self.map_models, catch)
        self.histories = [History(own.split) for own in self.data]

    @property
    def ended(self) -> bool:
        return all(history.ended for history in self.histories)

    def run(self, observe: Observer, save: Save | None) -> None:
        """A snapshot is taken before its round is scored, since a longer run may not score it."""
        stepper, saved = self.stepper, time.monotonic()
        planned = {
            round_index: keep
            for round_index, keep in plan_scoring(self.config).items()
            if round_index >= stepper.rounds
        }
        last = max(planned)
        early = next(
            (
                round_index
                for round_index, keep in planned.items()
                if keep and round_index >= FIRST_CHECKPOINT
            ),
            last,
        )
        for round_index, keep in planned.items():
            while stepper.rounds < round_index and not self.ended:
                stepper.advance_rounds(round_index)
                if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                    self._save_snapshot(save)
                    saved = time.monotonic()
            if self.modules and not self.ended:
                with catch_seed_errors():
                    self.modules.check_gradients()
            if round_index == last or self.ended:
                self._save_snapshot(save)
            if self.ended:
                break
            self._score_models(
                observe, keep, rebuild=round_index in (early, last), final=round_index == last
            )

    def _score_models(self, observe: Observer, keep: bool, rebuild: bool, final: bool) -> None:
        """With `rebuild`, each seed's weights must give its logits in a new module too."""
        config = self.scoring_config
        if self.modules and callable(config.loss) and len(self.seeds) == 1:
            self.modules.models[0].renew_scoring_copy()
        omitted: list[dict[str, str]] = [{} for _ in self.seeds]
        torch_settings = self.modules.configure_torch() if self.modules else nullcontext()
        with self.catch_errors(), torch_settings:
            all_weights = self.engine.get_weights()
            for start, weights in zip(self.starts, all_weights, strict=True):
                _check_shapes(start, weights)
            points = score_models(
                config, self.data, self.engine.compute_logits, self.map_models, omitted
            )
        scheduler = self.modules if self.modules and config.sets_own_rate else self.stepper
        for i, rate in enumerate(scheduler.get_rates()):
            history, point, weights = self.histories[i], {"lr": rate} | points[i], all_weights[i]
            if history.ended:
                continue
            if _has_diverged(point, weights, omitted[i]):
                history.diverged = self.stepper.step
                continue
            causes = omitted[i] if config.split_known else rename_test_scores(omitted[i])
            history.omitted = causes | history.omitted
            try:
                self._record_point(i, point, weights, keep, observe)
                if rebuild or history.stopped:
                    self._check_rebuilt(i, weights, final or history.stopped)
            except Exception as error:  # a measure or `until` may raise for one seed alone
                history.error = format_user_error(error)
            self.advance(0)

    def _record_point(
        self, i: int, point: Point, weights: Weights, keep: bool, observe: Observer
    ) -> None:
        config, history, step = self.config, self.histories[i], self.stepper.step
        point = {"step": step} | (point if config.split_known else rename_test_scores(point))
        if config.task.has_epochs:
            point["epoch"] = self.stepper.rounds
        just_learned = history.add_point(point)
        history.checkpoints[step] = weights
        if self.table:
            history.embeddings.append(get_token_rows(weights, self.table, config.task.tokens))
        else:
            history.embeddings.append(np.empty((0, 0), np.float32))
        history.stopped = bool(observe(self.seeds[i], history, weights))
        if not (keep or just_learned or history.stopped):
            del history.checkpoints[step]
            if config.score_every:
                history.embeddings.pop()

    def _check_rebuilt(self, i: int, weights: Weights, final: bool) -> None:
        if not self.modules or not isinstance(self.config.network, Custom):
            return
        config, (x, answers) = self.scoring_config, self.data[i].scored[0]
        x = x[next(iterate_slices(config, x, answers))][:REBUILT_EXAMPLES]
        with self.modules.configure_torch():
            logits = self.modules.compute_trained_logits(i, x, final)
            if logits is not None:
                check_rebuilt(config, self.seeds[i], weights, x, logits)

    def _save_snapshot(self, save: Save | None) -> None:
        """Not after an error, whose cause may be gone by the next attempt."""
        if save is None or any(history.error for history in self.histories):
            return
        states = self.engine.save_state()
        if states is None:
            return
        snapshot = {"step": np.array(self.stepper.step)}
        for i, state in enumerate(states):
            snapshot |= add_prefix(f"engine/{i}", state)
            snapshot |= add_prefix(f"history/{i}", self.histories[i].export_state())
            snapshot[f"data/{i}"] = encode_json(self.data[i].save_state())
            snapshot[f"plateau/{i}"] = encode_json(vars(self.stepper.plateaus[i]))
        snapshot["seeds"] = np.array(self.seeds)
        save(snapshot)

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        """A GPU's kernel may be given any part of a block, so the seeds are looked up."""
        saved = snapshot["seeds"].tolist()
        if not set(self.seeds) <= set(saved):
            return
        indices = [saved.index(seed) for seed in self.seeds]
        self.engine.restore_state([select_prefix(f"engine/{index}", snapshot) for index in indices])
        for i, index in enumerate(indices):
            self.histories[i].restore_state(select_prefix(f"history/{index}", snapshot))
            self.data[i].restore_state(decode_json(snapshot[f"data/{index}"]))
            vars(self.stepper.plateaus[i]).update(decode_json(snapshot[f"plateau/{index}"]))
        self.stepper.step = snapshot["step"].item()
        self.advance(self.stepper.step / max(self.config.steps, 1))


def train_stack(
    config: Experiment,
    seeds: Sequence[int],
    backend: Backend,
    advance: Advance = lambda share: None,
    observe: Observer = lambda seed, history, weights: None,
    resume: Snapshot | None = None,
    save: Save | None = None,
) -> list[History]:
    """Train `seeds` together. `advance` is called with each completed fraction of the work.

    `observe` sees each seed's history and weights at every scored step, and may stop that seed.
    `save` is given a snapshot twice a minute and at the end. From one as `resume`, a config that
    differs at most in its number of steps goes on to the weights and curves of a fresh run.
    """
    try:
        loop = _Loop(config, seeds, backend, advance)
        if resume is not None:
            try:
                loop.restore_snapshot(resume)
            except SnapshotMismatchError:
                loop = _Loop(config, seeds, backend, advance)
        loop.run(observe, save)
        return loop.histories
    except SeedError as error:
        if len(seeds) == 1 and isinstance(error.__cause__, Exception):
            return [History(error=format_user_error(error.__cause__))]
        return [train_stack(config, [seed], backend, advance, observe)[0] for seed in seeds]
