"""Runs a user's model on a device, with and without a change at one address."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from numberform.errors import format_user_error
from numberform.fits.sites import Address, Hook, list_calls, make_hook, record_values
from numberform.models.networks.conventions import unwrap_logits
from numberform.models.networks.modules import pass_through, to_array
from numberform.models.networks.sites import hook_submodules, run_with_hook
from numberform.store.run import Run
lazy from numberform.readers import language

BATCH_TOKENS = 4096
Patched = Callable[[Address, np.ndarray], Tensor]  # the logits, with a change [examples, units]


class Runner:
    """A module as a `Forward`, with its inputs `x`. `adapt` is a run's way to call its module."""

    def __init__(
        self, module: nn.Module, x: np.ndarray, answer_position: int, adapt: Callable | None = None
    ) -> None:
        self.module, self.x, self.answer_position, self.adapt = module, x, answer_position, adapt
        self.device = next(module.parameters(), torch.empty(0)).device
        self.token_labels: list[str] = []

    def split_batches(self, indices: np.ndarray) -> list[np.ndarray]:
        size = max(2, BATCH_TOKENS // self.x[0].size)
        return np.split(indices, range(size, len(indices), size))

    def forward(self, x: np.ndarray, hook: Hook) -> Tensor:
        def hook_floats(site: str, call: int, value: Tensor) -> Tensor:
            return hook(site, call, value) if value.is_floating_point() else value

        hooked = partial(run_with_hook, self.module, {}, 0, hook=hook_floats)
        with self.device:  # for a module that creates tensors without naming a device
            tokens = torch.tensor(x)
            return self.adapt(hooked, tokens) if self.adapt else unwrap_logits(hooked(tokens))

    def compute_logits(self, x: np.ndarray, hook: Hook = pass_through) -> Tensor:
        """[examples, tokens], at the answer's position."""
        logits = self.forward(x, hook)
        if logits.ndim not in (2, 3) or len(logits) != len(x):
            raise ValueError(
                f"expected logits [examples, tokens] or [examples, positions, tokens] for "
                f"{len(x)} examples, not {list(logits.shape)}"
            )
        if logits.ndim == 3 and not -logits.shape[1] <= self.answer_position < logits.shape[1]:
            raise ValueError(f"answer_position is not among the {logits.shape[1]} positions")
        return logits[:, self.answer_position] if logits.ndim == 3 else logits

    def make_patch_hook(self, address: Address, change: np.ndarray) -> Hook:
        addend = torch.as_tensor(change, device=self.device)
        return make_hook({address: lambda value: value + addend.view(value.shape)})

    def prepare_patches(self, x: np.ndarray) -> Patched:
        return lambda address, change: self.compute_logits(x, self.make_patch_hook(address, change))

    def encode_answers(self, answers: Any) -> np.ndarray:
        if any(np.size(answer) != 1 for answer in answers):
            raise ValueError(
                "expected gave answers of several tokens: give one token for each example, and "
                "say where it is read with answer_position"
            )
        tokens = np.ravel(answers)
        token_count = self.compute_logits(self.x[:2]).shape[1]
        if tokens.dtype.kind not in "biu" or not np.isin(tokens, range(token_count)).all():
            raise ValueError(f"expected must give integer tokens from 0 to {token_count - 1}")
        return tokens.astype(np.int64)

    def move_to(self, device: torch.device) -> None:
        """Continue with a copy of the module. If the copy cannot run there, nothing changes."""
        moved = copy.copy(self)
        moved.module, moved.device = copy.deepcopy(self.module).to(device), device
        moved.compute_logits(self.x[:2])
        self.module, self.device = moved.module, device


class LanguageRunner(Runner):
    """A causal language model. A patch recomputes only the later blocks and later tokens."""

    def __init__(self, name: str | Path, prompts: Sequence[str], answer_position: int) -> None:
        if isinstance(prompts, str) or not all(isinstance(p, str) and p for p in prompts):
            raise ValueError("a language model's inputs must be a list of prompts, none empty")
        model = language.LanguageModel(name)
        if model.config.get("is_encoder_decoder") or "MaskedLM" in str(model.config):
            raise ValueError(f"{name} does not predict the next token: pass a module and tokens")
        self.tokenizer = model.tokenizer
        rows = [self.tokenizer.encode(prompt).ids for prompt in prompts]
        x = stack_inputs(rows, prompts)
        if not -x.shape[1] <= answer_position < x.shape[1]:
            raise ValueError(f"answer_position is not among the {x.shape[1]} positions")
        super().__init__(model.load_causal_model(), x[:, : answer_position % x.shape[1] + 1], -1)
        self.token_labels = [
            self.tokenizer.decode([column[0]]).strip() if len(set(column)) == 1 else "…"
            for column in self.x.T.tolist()
        ]
        self.calls: dict[str, int] = {}  # the order in which the submodules finish
        self.blocks: list[str] = []  # those that a patched pass may skip

    def forward(self, x: np.ndarray, hook: Hook, cache: Any = None) -> Tensor:
        layers = {name: layer for name, layer in self.module.named_modules() if name}
        options = {"cache": cache, "use_cache": cache is not None, "logits_to_keep": 1}
        with hook_submodules(layers, hook), language.disable_hub_access():
            return self.module(torch.tensor(x, device=self.device), **options).logits

    def prepare_patches(self, x: np.ndarray) -> Patched:
        if not self.blocks:
            return super().prepare_patches(x)
        make_cache = language.import_transformers().DynamicCache
        cache, keys = make_cache(), [(block, 0) for block in self.blocks]
        outputs = record_values(partial(self.forward, cache=cache), x, keys)

        def run_suffix(address: Address, change: np.ndarray) -> Tensor:
            start = address.index or 0
            prefix = [(each.keys[:, :, :start], each.values[:, :, :start]) for each in cache.layers]
            with ExitStack() as stack:
                for (name, _), output in outputs.items():
                    if self.calls[name] <= self.calls[address.site]:
                        block, suffix = self.module.get_submodule(name), output[:, start:]
                        stack.enter_context(patch.object(block, "forward", return_value=suffix))
                hook = self.make_patch_hook(replace(address, index=0), change)
                return self.forward(x[:, start:], hook, make_cache(prefix))[:, -1]

        return run_suffix

    def enable_suffixes(self) -> None:
        """Skip work only if that gives the full pass's logits: some models keep other state."""
        calls = list_calls(self.forward, self.x[0])
        self.calls = {call.site: index for index, call in enumerate(calls)}
        self.blocks, is_exact = list_blocks(self.calls), False
        with suppress(Exception):  # each architecture without a key-value cache fails differently
            call = calls[self.calls[self.blocks[len(self.blocks) // 2 - 1]]]
            address = call.list_positions()[self.x.shape[1] // 2]
            change = np.random.default_rng(0).normal(size=(2, call.shape[-1]))
            fast = self.prepare_patches(self.x[:2])(address, change)
            full = super().prepare_patches(self.x[:2])(address, change)
            tolerance = max(1e-4, 4 * torch.finfo(full.dtype).eps) * full.abs().max()
            is_exact = bool((fast - full).abs().max() <= tolerance)
        self.blocks = self.blocks if is_exact else []

    def encode_answers(self, answers: Any) -> np.ndarray:
        """With a leading space or without, whichever the model finds more probable."""
        words, indices = np.unique([str(a).strip() for a in answers], return_inverse=True)
        spellings = [
            [self.tokenizer.encode(space + word, add_special_tokens=False).ids for word in words]
            for space in (" ", "")
        ]
        single = [np.ravel(rows) for rows in spellings if all(len(row) == 1 for row in rows)]
        if not single:
            word, row = max(zip(words, spellings[0], strict=True), key=lambda pair: len(pair[1]))
            raise ValueError(f"each answer must be one token, but {str(word)!r} is {len(row)}")
        probabilities = to_array(self.compute_logits(self.x[:16]).float().softmax(-1))
        return max(single, key=lambda tokens: probabilities[:, tokens].sum())[indices]


def list_blocks(sites: Iterable[str]) -> list[str]:
    """The outermost numbered submodules, such as "transformer.h.3"."""
    numbers = {site: [part.isdigit() for part in site.split(".")] for site in sites}
    return [site for site, parts in numbers.items() if parts[-1] and sum(parts) == 1]


def stack_inputs(rows: Any, prompts: Sequence[str] = ()) -> np.ndarray:
    if isinstance(rows, Tensor):
        rows = to_array(rows)
    if not len(rows) or any(isinstance(row, str) or not np.ndim(row) for row in rows):
        raise ValueError(
            "inputs must be tokens [examples, positions], or prompts for a named model"
        )
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            first, other = (repr(prompts[i]) if len(prompts) else f"row {i}" for i in (0, index))
            raise ValueError(
                f"the inputs are ragged: {first} has {len(rows[0])} tokens and {other} has "
                f"{len(row)}. Positions can be compared only among inputs of one length"
            )
    x = np.asarray(rows)
    return x.astype(np.float32 if x.dtype.kind == "f" else np.int64)


@contextmanager
def open_runner(model: Any, inputs: Any, answer_position: int, device: str) -> Iterator[Runner]:
    """In evaluation mode and without gradients. The user's module is left as it was."""
    if device.partition(":")[0] not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be auto, cpu or cuda, not {device!r}")
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError(f"device={device!r}, but torch finds no GPU")
    runner: Runner
    if isinstance(model, str | Path):
        runner = LanguageRunner(model, inputs, answer_position)
    elif isinstance(model, Run):
        runner = Runner(model.model, stack_inputs(inputs), answer_position, model.config.forward)
    elif isinstance(model, nn.Module):
        runner = Runner(model, stack_inputs(inputs), answer_position)
    else:
        raise ValueError(f"model must be a run, a module or a name, not {type(model).__name__}")
    with ExitStack() as stack, torch.no_grad():
        for layer in runner.module.modules():
            stack.callback(setattr, layer, "training", layer.training)
        runner.module.eval()
        flat = runner.x.reshape(len(runner.x), -1)
        try:  # the extreme tokens, before an index out of range could stop a GPU
            runner.compute_logits(runner.x[[flat.min(1).argmin(), flat.max(1).argmax()]])
        except Exception as error:
            raise ValueError(
                f"the model could not be run on the inputs: {format_user_error(error)}"
            ) from error
        if device != "auto" and torch.device(device) != runner.device:
            runner.move_to(torch.device(device))
        elif device == "auto" and runner.device.type == "cpu" and torch.cuda.is_available():
            with suppress(RuntimeError, TypeError):  # too large, or tied to the CPU
                runner.move_to(torch.device("cuda"))
        if isinstance(runner, LanguageRunner):
            runner.enable_suffixes()
        yield runner
