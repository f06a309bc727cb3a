"""The eager engine: each seed's module and optimisers, stepped as a plain torch script would."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from numberform.models.experiment import Experiment
from numberform.models.networks.custom import Custom
from numberform.models.networks.modules import get_weights, load_weights, to_tensor
from numberform.models.optimiser import AdamW
from numberform.models.parts import Weights, is_shipped_code
from numberform.models.tasks.base import Data, Pairs
from numberform.serialisation import make_copy
from numberform.training.engines.fused_adamw import FusedAdamW, is_fusable
from numberform.training.engines.interface import Mode, SnapshotMismatchError, State
from numberform.training.engines.settings import RandomState, enforce_determinism
from numberform.training.engines.state_codec import (
    decode_state,
    encode_state,
    hash_training_state,
    load_state_dict,
)
from numberform.training.history import decode_json, encode_json

Batch = tuple[Tensor, Tensor]
TRAINING_CALLBACKS = "task", "optimiser", "schedule", "loss", "measures", "until"


def _create_optimisers(config: Experiment, module: nn.Module) -> list[Any]:
    parameters = list(module.parameters())
    is_adamw = type(config.optimiser) is AdamW and is_shipped_code(AdamW.create_torch_optimiser)
    if is_adamw and not config.schedule and is_fusable(parameters):
        return [FusedAdamW(parameters, config.optimiser)]
    return config.create_optimisers(module)


def _requires_closure(optimiser: Any) -> bool:
    closure = inspect.signature(type(optimiser).step).parameters.get("closure")
    return closure is not None and closure.default is inspect.Parameter.empty


class EagerModel:
    """One seed. `module` trains on `config`'s code, and `scoring_module` runs on another copy."""

    def __init__(
        self, config: Experiment, scoring_config: Experiment, start: Weights, seed: int, device: str
    ) -> None:
        self.config, self.scoring_config, self.device = config, scoring_config, device
        self.random_state = RandomState(seed, device)
        self.scoring_random_state = RandomState(seed, device)
        self.scoring_module = scoring_config.build_module(start, seed).to(device).eval()
        config.find_adapter()
        with self.random_state.activate():
            if isinstance(config.network, Custom):
                other_parts = [getattr(config, name) for name in TRAINING_CALLBACKS]
                self.module = config.network.build(config.task, other_parts)
            else:
                self.module = config.network.build(config.task)
            if config.warm_start or not isinstance(config.network, Custom):
                load_weights(self.module, start)
            self.module.to(device)
            self.optimisers = _create_optimisers(config, self.module)
            self.schedulers = config.create_schedulers(self.optimisers)
        self.takes_closure = [_requires_closure(optimiser) for optimiser in self.optimisers]
        self.optimiser_evaluates_loss = self.takes_closure[0]  # as L-BFGS does
        self.step_count = 0

    def use_device(self) -> AbstractContextManager:
        """Return a context in which tensors that are created with no device go on the module's."""
        return nullcontext() if self.device == "cpu" else torch.device(self.device)

    def _select_rnn_kernels(self) -> AbstractContextManager:
        """cuDNN's dropout between recurrent layers has a generator that cannot be saved."""
        layers = () if self.device == "cpu" else self.module.modules()
        has_dropout = any(isinstance(each, nn.RNNBase) and each.dropout for each in layers)
        return torch.backends.cudnn.flags(enabled=False) if has_dropout else nullcontext()

    def set_rate(self, rate: float) -> None:
        if not self.config.sets_own_rate:
            self.optimisers[0].param_groups[0]["lr"] = rate

    def draw_batch(self, data: Data) -> Batch:
        x, y = data.draw_batch()
        return to_tensor(x, self.device), to_tensor(y, self.device)

    def backpropagate(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the loss, and add its gradient to the parameters'. The batch is not modified."""
        with self.use_device():
            loss = self.config.criterion(self.config.forward(self.module, x.clone()), y.clone())
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = list(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise ValueError(f"the loss must be a tensor of one number, not {found}")
        if not loss.requires_grad:
            raise ValueError("the loss has no gradient with respect to its parameters")
        loss.backward()
        return loss.squeeze() if loss.ndim else loss

    def take_step(self, backpropagate: Callable[[], Tensor]) -> Tensor:
        """Step the optimisers and then the schedulers, and return the loss before the step."""
        losses = []

        def closure() -> Tensor:
            for optimiser in self.optimisers:
                optimiser.zero_grad()
            with torch.enable_grad():
                losses.append(backpropagate())
            if self.config.clip:
                nn.utils.clip_grad_norm_(self.module.parameters(), self.config.clip)
            return losses[-1]

        if not self.optimiser_evaluates_loss:
            closure()
        for index in range(len(self.optimisers)):
            self._step_optimiser(index, closure)
        loss = losses[0].detach()
        for scheduler in self.schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step(loss)
            else:
                scheduler.step()
        self.step_count += 1
        return loss

    def _step_optimiser(self, index: int, closure: Callable[[], Tensor]) -> None:
        """A closure would overwrite a step hook's gradient, so it is passed only if required."""
        if not self.takes_closure[index]:
            try:
                self.optimisers[index].step()
                return
            except (AssertionError, TypeError, ValueError, RuntimeError) as error:
                message = str(error).lower()
                needs_closure = "closure" in message or "'nonetype' object is not" in message
                if self.step_count or not (needs_closure or isinstance(error, AssertionError)):
                    raise
                self.takes_closure[index] = True
        self.optimisers[index].step(closure)

    def fit(self, data: Pairs | Data, sizes: list[int], rate: float) -> Tensor:
        batches: Iterable[Batch]
        if isinstance(data, Data):
            batches = (self.draw_batch(data) for _ in sizes)  # each is drawn just before its step
        else:
            inputs, answers = (to_tensor(array, self.device) for array in data)
            batches = split_batches(inputs, answers, sizes)
        self.set_rate(rate)
        with self.random_state.activate(), self._select_rnn_kernels():
            losses = [self.take_step(partial(self.backpropagate, x, y)) for x, y in batches]
        return torch.stack(losses)

    def evaluate(self, module: nn.Module, x: np.ndarray) -> Tensor:
        inputs = to_tensor(x, self.device)
        with self.scoring_random_state.activate(advance=False), torch.no_grad(), self.use_device():
            return self.scoring_config.forward(module, inputs)

    def renew_scoring_copy(self) -> None:
        """Training may have changed what the loss reads, such as an annealed coefficient.

        The loss and the module are copied together, since they may share a global.
        """
        loss, module = make_copy((self.config.loss, self.module))
        if module is not self.module and self.scoring_config is not self.config:
            vars(self.scoring_config)["loss"], self.scoring_module = loss, module.eval()

    def compute_logits(self, x: np.ndarray) -> Tensor:
        state = self.module.state_dict()
        state.update({name: deepcopy(state[name]) for name in state if "_extra_state" in name})
        self.scoring_module.load_state_dict(state)
        return self.evaluate(self.scoring_module, x)

    def compute_state_digest(self) -> str | None:
        """Hash all that training can change, including closures, hooks and global variables."""
        config = self.config
        code = [config.task, config.network, config.optimiser, config.schedule, config.loss]
        return hash_training_state([code, self.module, self.schedulers], self.optimisers)

    def save_state(self) -> State | None:
        holders = [self.module, *self.optimisers, *self.schedulers]
        digest = self.compute_state_digest()
        if digest is None or not all(hasattr(each, "state_dict") for each in holders):
            return None
        gradients = [parameter.grad for parameter in self.module.parameters()]
        state = {
            "digest": digest,
            "state_dicts": [each.state_dict() for each in holders],
            "gradients": [None if each is None or each.is_sparse else each for each in gradients],
            "random_state": self.random_state.state,
            "takes_closure": self.takes_closure,
            "step_count": self.step_count,
        }
        try:
            return encode_state(state)
        except TypeError:
            return None

    def restore_state(self, arrays: State) -> None:
        """The digest shows whether training had changed anything outside the state dicts."""
        state = decode_state(arrays, self.device)
        holders = [self.module, *self.optimisers, *self.schedulers]
        try:
            for holder, state_dict in zip(holders, state["state_dicts"], strict=True):
                load_state_dict(holder, state_dict)
            for parameter, grad in zip(self.module.parameters(), state["gradients"], strict=True):
                parameter.grad = grad
        except Exception as error:  # such as a parameter group that a hook had added
            raise SnapshotMismatchError from error
        if self.compute_state_digest() != state["digest"]:
            raise SnapshotMismatchError
        self.random_state.state = state["random_state"]
        self.takes_closure, self.step_count = state["takes_closure"], state["step_count"]


def split_batches(x: Tensor, y: Tensor, sizes: list[int], axis: int = 0) -> list[Batch]:
    """Return a batch for each of `sizes`. If there is only one, every step uses it."""
    if x.shape[axis] == sizes[0]:
        return [(x, y)] * len(sizes)
    return list(zip(x.split(sizes, axis), y.split(sizes, axis), strict=True))


class EagerEngine:
    """The first seed trains on `config` itself, and any other on a copy of it.

    `fit` also accepts each seed's `Data`, from which it draws one batch for each step.
    """

    def __init__(
        self,
        config: Experiment,
        scoring_config: Experiment,
        starts: Sequence[Weights],
        seeds: Sequence[int],
        device: str,
        threads: int = 1,
        mode: Mode = "eager",
    ) -> None:
        self.device, self.threads, self.mode = device, threads, mode
        self.configs = [config, *(make_copy(config) for _ in seeds[1:])]
        with self.configure_torch():
            self.models = [
                EagerModel(own_config, scoring_config, start, seed, device)
                for own_config, start, seed in zip(self.configs, starts, seeds, strict=True)
            ]

    def configure_torch(self) -> AbstractContextManager:
        return enforce_determinism(self.device, self.threads)

    def fit(self, data: Sequence[Any], sizes: np.ndarray, rates: Sequence[float]) -> Tensor:
        arguments = zip(self.models, data, rates, strict=True)
        with self.configure_torch():
            losses = [model.fit(own, sizes.tolist(), rate) for model, own, rate in arguments]
        return torch.stack(losses)

    def compute_logits(self, x: Sequence[np.ndarray]) -> list[Tensor]:
        with self.configure_torch():
            return [model.compute_logits(own) for model, own in zip(self.models, x, strict=True)]

    def compute_trained_logits(self, index: int, x: np.ndarray, final: bool) -> Tensor | None:
        """Evaluate a copy of the module that trains. If it has none, wait for the `final` step."""
        model = self.models[index]
        module = make_copy(model.module)
        if module is model.module and not final:
            return None
        return model.evaluate(module.eval(), x)

    def check_gradients(self) -> None:
        """A subclass raises TrainingError if its gradient differs from the eager one."""

    def get_rates(self) -> list[float]:
        return [float(model.optimisers[0].param_groups[0].get("lr") or 0) for model in self.models]

    def get_weights(self) -> list[Weights]:
        return [get_weights(model.module) for model in self.models]

    def save_state(self) -> list[State] | None:
        states = [state for model in self.models if (state := model.save_state())]
        tag = {"mode": encode_json(self.mode)}
        return [state | tag for state in states] if len(states) == len(self.models) else None

    def restore_state(self, states: Sequence[State]) -> None:
        if decode_json(states[0]["mode"]) != self.mode:  # a longer run may be compiled
            raise SnapshotMismatchError
        with self.configure_torch():
            for model, state in zip(self.models, states, strict=True):
                model.restore_state(state)
