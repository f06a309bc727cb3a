"""A network of your own: any torch module."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
lazy import torch
lazy from torch import nn

from numberform.hashing import SCALAR_TYPES, compute_digest, find_reachable_objects
from numberform.models.networks.base import Adapter, Network, Tables
from numberform.models.parts import Weights, describe_value
from numberform.models.tasks.base import Task
from numberform.serialisation import make_copy
lazy from numberform.models.networks.conventions import (
    Convention,
    ConventionProbe,
    accept_stacked_operands,
    load_trial_batch,
    takes_token_count,
)
lazy from numberform.models.networks.isolation import (
    copy_shared_parts,
    copy_with_hooks,
    find_shared_names,
    sample_global_generators,
)
lazy from numberform.models.networks.modules import get_weights, seed_generators
lazy from numberform.models.networks.token_tables import find_token_tables

TRIAL_SEEDS = (0, 1000, 2000, 3000)

# An alias is evaluated only on demand. A dataclass would evaluate a field's type, and import torch.
type Maker = Callable[..., nn.Module]


def try_seeds[T](attempt: Callable[[int], T]) -> T:
    """The first result of `attempt`: an error for one seed must not fail the config."""
    errors = []
    for seed in TRIAL_SEEDS:
        try:
            return attempt(seed)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _are_equal(first: Any, second: Any) -> bool:
    """By digest, since `==` gives no single answer for arrays and tensors."""
    return first is second or (compute_digest(first) or False) == compute_digest(second)


@dataclass(frozen=True)
class _SharedParts:
    """What two builds of a module, with different seeds, have in common."""

    objects: list[str]
    aliases: list[str]
    seeders: list[str]  # the functions with which it seeds a global generator


@dataclass(frozen=True, repr=False, eq=False)
class Custom(Network):
    """`make(tokens, **options)`, or `make(**options)`, is a module from inputs to logits.

    It starts from whatever weights it gives itself, with the global generators set from the seed.
    """

    make: Maker
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_constructor(cls, make: Callable[..., Any]) -> Self:
        """Two partials are never equal, but their parts can be."""
        if hasattr(make, "state_dict") and not isinstance(make, type):
            raise ValueError(
                f"network must be the class {describe_value(make)} and not one module, "
                "since each seed builds its own"
            )
        if isinstance(make, partial) and not make.args:
            return cls(make.func, dict(sorted(make.keywords.items())))
        return cls(make)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Custom):
            return NotImplemented
        if (self.make, self.options.keys()) != (other.make, other.options.keys()):
            return False
        return all(_are_equal(value, other.options[name]) for name, value in self.options.items())

    def __hash__(self) -> int:
        return hash(tuple(self.options))

    def __repr__(self) -> str:
        return describe_value(partial(self.make, **self.options) if self.options else self.make)

    @cached_property
    def _trials(self) -> dict[tuple[str, Task], Any]:
        return {}

    def _make_spare(self) -> Self:
        """A copy to try, so that the user's own generators and counters do not advance."""
        spare = make_copy(self)
        self.share_trials(spare)
        return spare

    def share_trials(self, copy: Self) -> None:
        """Let `copy` reuse the results of this network's trials, which copying drops."""
        vars(copy)["_trials"] = self._trials

    def _run_cached_trial[T](self, find: Callable[[Self, Task], T], task: Task) -> T:
        """What `find` learns by trying a copy of the user's code."""

        def try_seed(seed: int) -> T:
            with seed_generators(seed):
                return find(self._make_spare(), task)

        if (find.__name__, task) not in self._trials:
            self._trials[find.__name__, task] = try_seeds(try_seed)
        return self._trials[find.__name__, task]

    def _find_linked_options(self, other_parts: Any) -> dict[int, Any]:
        """The options, by id, that `other_parts` refer to as well, less those that hold arrays."""
        mutable = [value for value in self.options.values() if type(value) not in SCALAR_TYPES]
        reachable = find_reachable_objects(other_parts) if mutable and other_parts else {}
        linked = {}
        for value in mutable:
            contents = find_reachable_objects(value).values() if id(value) in reachable else ()
            if contents and not any(isinstance(x, torch.Tensor | np.ndarray) for x in contents):
                linked[id(value)] = value
        return linked

    def _call_constructor(self, task: Task, with_tokens: bool, other_parts: Any = ()) -> nn.Module:
        memo = self._find_linked_options(other_parts)  # deepcopy returns these unchanged
        options = {name: copy_with_hooks(value, memo) for name, value in self.options.items()}
        module = copy_with_hooks(self.make, memo)(*[task.tokens] * with_tokens, **options)
        if not isinstance(module, torch.nn.Module):
            raise ValueError(f"{self} must make a torch module, not {type(module).__name__}")
        accept_stacked_operands(module)
        return module

    def _takes_token_count(self, task: Task) -> bool:
        constructor = partial(self.make, **self.options)
        return takes_token_count(constructor, partial(self._call_constructor, task), task)

    def _construct_module(self, task: Task, other_parts: Any = ()) -> nn.Module:
        with_tokens = self._run_cached_trial(Custom._takes_token_count, task)
        module = self._call_constructor(task, with_tokens, other_parts)
        if any(map(torch.nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            modes = {layer: layer.training for layer in module.modules()}
            module.eval()(load_trial_batch(task)[0])
            for layer, is_training in modes.items():
                layer.training = is_training
        return module

    def _find_shared_parts(self, task: Task) -> _SharedParts:
        modules, draws = [], []
        for seed in torch.initial_seed(), torch.initial_seed() + 1:
            with seed_generators(seed):
                modules.append(self._construct_module(task))
                draws.append(sample_global_generators())
        if not any(weight.requires_grad for weight in modules[0].parameters()):
            raise ValueError("it has no parameters to train")
        seeders = [name for name in draws[0] if draws[0][name] == draws[1][name]]
        return _SharedParts(*find_shared_names(*modules), seeders)

    def build(self, task: Task, other_parts: Any = ()) -> nn.Module:
        """An option that `other_parts` also use, such as a curriculum's state, is not copied."""
        shared = self._run_cached_trial(Custom._find_shared_parts, task)
        module = self._construct_module(task, other_parts)
        copy_shared_parts(module, shared.objects, shared.aliases)
        return module

    def build_without_side_effects(self, task: Task, seed: int) -> nn.Module:
        """A constructor that would change a global, such as a generator, runs on a copy of it.

        Any other runs as it is, so that the module is an instance of the caller's own class.
        """
        spare = self._make_spare()
        digest, module = compute_digest(spare), spare.build_module(task, seed)
        has_side_effects = compute_digest(spare) != digest
        return module if has_side_effects else self.build_module(task, seed)

    def create_initial_weights(self, task: Task, seed: int) -> Weights:
        seeders = self._run_cached_trial(Custom._find_shared_parts, task).seeders
        if seeders:
            raise ValueError(
                f"its constructor calls {seeders[0]}, which would give every seed the same "
                "draws. Remove the call, since each seed is set for you, or draw what must be "
                "fixed from a generator of your own"
            )
        return get_weights(self._make_spare().build_module(task, seed))

    def _detect_convention(self, task: Task) -> Convention:
        return ConventionProbe(self.build(task), task).detect_convention()

    def find_adapter(self, task: Task) -> Adapter:
        return self._run_cached_trial(Custom._detect_convention, task).compute_logits

    def _find_tables(self, task: Task) -> Tables:
        forward = self._run_cached_trial(Custom._detect_convention, task).compute_logits
        return find_token_tables(self.build(task), forward, task)

    def find_tables(self, task: Task) -> Tables:
        """Those that the module names in `token_tables`, or else that a trial shows."""
        return dict(self._run_cached_trial(Custom._find_tables, task))

    def _count_parameters(self, task: Task) -> int:
        return sum(weight.numel() for weight in self._construct_module(task).parameters())

    def count_flops(self, task: Task) -> float:
        """As though each weight multiplied each example once."""
        return 6.0 * task.sizes[0] * self._run_cached_trial(Custom._count_parameters, task)
