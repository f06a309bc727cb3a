"""`compile=True`: a stack gives each seed's plain script, or stops with the cause."""

import ast
import importlib
import pkgutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from numberform import TrainingError
from numberform.models import GRU, LSTM, SGD, AdamW, Arithmetic, Experiment, Sequences, Transformer
from numberform.serialisation import get_tensor_state
from numberform.training.engines import stacked, stacked_step
from numberform.training.engines.backend import Backend
from numberform.training.loop import train_stack
from tests import awkward
from tests.awkward import Plain, run_plain_script
from tests.conftest import ROOT
from tests.parity import assert_parity, each_torch
from tests.test_modules import (
    ADAM,
    CPU,
    LAYERS,
    SUMS,
    TABLE,
    assert_matches_plain_script,
    assert_near,
    build_config,
    start_engine,
    take_steps,
    train_weights,
)
from tests.test_torch_optimisers import RECIPES, create_sgd_with_hook, resume_weights


@pytest.fixture(autouse=True)
def uncompiled(request, monkeypatch):
    """The compiler takes many seconds for each graph, so only the slow tests call it."""
    awkward.reset_globals()
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(stacked_step, "_compiled_steps", {})


def build_stacked_config(*middles, **options):
    return replace(build_config(*middles, **options), compile=True)


@each_torch
@pytest.mark.parametrize("name", awkward.STACKABLE)
def test_a_stack_trains_as_plain_scripts(backend, name):
    config = build_stacked_config(name, padding_idx=2, optimiser=replace(ADAM, clip=0.1))
    assert_matches_plain_script(config, backend)


@pytest.mark.parametrize("name", awkward.UNSTACKABLE)
def test_a_module_that_cannot_be_stacked_stops_with_the_cause(name):
    with pytest.raises(TrainingError, match=f"compile=True: .*({awkward.UNSTACKABLE[name][1]})"):
        take_steps(start_engine(config := build_stacked_config(name)), config, 9)


@each_torch
@pytest.mark.parametrize("name", LAYERS)
def test_torchs_layers_are_stacked(backend, name):
    config = Experiment(*LAYERS[name], AdamW(weight_decay=1, clip=0.5), 10, compile=True)
    assert_parity(config, backend)


@each_torch
@pytest.mark.parametrize("network", [GRU(width=4), LSTM(width=4)], ids=repr)
def test_a_shipped_networks_short_batch_is_padded(backend, network):
    config = Experiment(SUMS, network, replace(ADAM, clip=0.1), 6, compile=True)
    assert_near(
        train_weights(config, backend)[1], run_plain_script(config, 1, device=backend.device)
    )


@pytest.mark.parametrize("options", [{"dtype": torch.float64}, {"optimiser": SGD(0.3, clip=0.1)}])
def test_a_stack_that_the_compiled_adamw_does_not_fit(options):
    config = build_stacked_config("batch norm", **options)
    assert_near(train_weights(config)[1], run_plain_script(config, 1))


@pytest.mark.parametrize("name", ["Muon with AdamW", "a gradient filter", "a plateau"])
def test_each_seeds_own_optimisers_get_the_stacks_gradient(name):
    optimiser, schedule, update = RECIPES[name]
    config = replace(build_stacked_config("tanh", optimiser=optimiser), schedule=schedule)
    tolerance = 0.02 if "Muon" in name else 1e-3  # Muon works in bfloat16
    assert_near(train_weights(config)[1], run_plain_script(config, 1, update), tolerance)


@pytest.mark.parametrize(
    ("optimiser", "cause"),
    [
        (RECIPES["L-BFGS"][0], "evaluates the loss twice"),
        (
            create_sgd_with_hook(4, lambda model: model.embed.requires_grad_(False)),
            r"the gradient of embed.weight differs from the eager one by .* at step 4",
        ),
    ],
    ids=["L-BFGS", "freezing"],
)
def test_an_optimiser_that_invalidates_the_stack_stops_it(optimiser, cause):
    with pytest.raises(TrainingError, match=cause):
        train_weights(build_stacked_config("tanh", optimiser=optimiser))


def test_one_gradient_that_is_one_percent_off_is_found_behind_a_read_out_of_zeros(monkeypatch):
    compute = stacked_step.StackedStep.compute

    def compute_wrongly(self, *tensors):
        losses, gradient, *rest = compute(self, *tensors)
        scale = torch.ones(gradient.shape)
        self.split_row(scale[1])["embed.weight"].fill_(1.01)
        return losses, gradient * scale, *rest

    monkeypatch.setattr(stacked_step.StackedStep, "compute", compute_wrongly)
    with pytest.raises(TrainingError, match=r"gradient of embed\.weight .* at step 0"):
        train_weights(build_stacked_config("tanh"))


def test_a_gradient_that_is_mostly_rounding_is_no_false_alarm():
    network = partial(Plain, middle=nn.ReLU)
    config = Experiment(Arithmetic(3), network, AdamW(0.3, betas=(0.9, 0.9)), 300, compile=True)
    histories = train_stack(config, range(5), CPU)
    assert [history.curves["step"][-1] for history in histories] == [300] * 5
    assert min(history.curves["train_loss"][-1] for history in histories) < 1e-7


def draw_pairs(rng, count):
    x = rng.integers(5, size=(count, 2))
    return x, x.max(1)


def draw_any_length(rng, count):
    x = rng.integers(5, size=(count, rng.integers(1, 9)))
    return x, x


def test_drawn_batches_reach_their_own_seeds():
    config = Experiment(Sequences(draw_pairs, 5, batch=4), Plain, ADAM, 9)
    expected = train_weights(config)
    for actual, weights in zip(train_weights(replace(config, compile=True)), expected, strict=True):
        assert_near(actual, weights)


@pytest.mark.parametrize(("seeds", "cause"), [([0, 1], "different shapes"), ([0], "over 2 shapes")])
def test_batches_of_many_lengths_are_refused(seeds, cause, monkeypatch):
    monkeypatch.setattr(stacked, "MAX_BATCH_SHAPES", 2)
    task = Sequences(draw_any_length, 5)
    config = Experiment(task, lambda n: nn.Embedding(n, n), ADAM, 20, compile=True)
    with pytest.raises(TrainingError, match=cause):
        train_weights(config, seeds=seeds)


@each_torch
@pytest.mark.parametrize("optimiser", [ADAM, SGD(0.3, momentum=0.9)], ids=["AdamW", "SGD"])
def test_a_stack_resumes_to_the_bit(backend, optimiser):
    config = build_stacked_config("batch norm", optimiser=optimiser)
    np.testing.assert_equal(resume_weights(config, 4, backend), train_weights(config, backend))


def test_a_seed_that_diverges_leaves_the_rest_of_its_stack_unchanged():
    config = build_stacked_config("batch norm")
    intact, diverged = start_engine(config), start_engine(config)
    diverged.models[1].module.read.bias.data.fill_(np.nan)
    np.testing.assert_equal(take_steps(diverged, config, 9)[0], take_steps(intact, config, 9)[0])
    diverged.check_gradients()


def test_only_long_runs_of_small_shipped_networks_share_a_stack_unasked():
    gru = Experiment(SUMS, GRU(), steps=10**6)
    transformer = Experiment(Arithmetic(53), Transformer(), steps=10**6)
    own = build_config("tanh", steps=10**6)
    gpu = Backend("torch", "cuda")
    assert CPU.get_stack_size(gru) == CPU.get_stack_size(replace(own, compile=True)) == 5
    for config in own, transformer, replace(gru, steps=100), replace(gru, optimiser=SGD(1)):
        assert CPU.get_stack_size(config) == 1
    assert (gpu.get_stack_size(transformer), gpu.get_stack_size(own)) == (10, 1)


def test_a_run_that_is_extended_until_it_is_compiled_trains_from_the_start(monkeypatch):
    monkeypatch.setattr("numberform.training.engines.backend.MIN_COMPILED_STEPS", 6)
    config = Experiment(TABLE, Transformer(embedding_width=4, width=4), ADAM, 6)
    np.testing.assert_equal(resume_weights(config, 3, from_start=True), train_weights(config))


def test_without_a_compiler_a_shipped_network_trains_and_compile_true_stops(monkeypatch, capsys):
    def fail_to_compile(function, **options):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", fail_to_compile)
    monkeypatch.setattr(Backend, "select_mode", lambda self, config: "compiled")
    config = Experiment(SUMS, GRU(width=4), ADAM, 2)
    assert_near(train_weights(config)[1], run_plain_script(config, 1))
    assert "uncompiled: No working C++ compiler" in capsys.readouterr().err
    with pytest.raises(TrainingError, match=r"compile=True: .* No working C\+\+ compiler"):
        train_weights(replace(config, compile=True))


@each_torch
@pytest.mark.slow
def test_a_compiled_step_trains_as_plain_scripts_and_resumes_to_the_bit(backend):
    config = build_stacked_config("batch norm", padding_idx=1, optimiser=replace(ADAM, clip=0.1))
    actual = train_weights(config, backend)
    assert_near(actual[1], run_plain_script(config, 1, device=backend.device), 1e-3)
    np.testing.assert_equal(resume_weights(config, 4, backend), actual)


def test_a_users_module_trains_without_importing_torchs_compiler():
    """The import takes over a second in every worker."""
    code = """
import sys
from numberform.models import Arithmetic, Experiment
from numberform.training.engines.backend import Backend
from numberform.training.loop import train_stack
from tests.awkward import Plain
(history,) = train_stack(Experiment(Arithmetic(7), Plain, steps=2), [0], Backend("torch"))
print(history.error, "torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"None False\n"


def list_torch_names(tree):
    """Yield each dotted name that a module reads from torch."""
    imported = {"torch": "torch"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "torch":
            imported |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    yield from imported.values()
    for node in ast.walk(tree):
        if not isinstance(node, ast.Attribute):
            continue
        root, _, rest = ast.unparse(node).partition(".")
        if root in imported and rest.replace(".", "").isidentifier():
            yield f"{imported[root]}.{rest}"


def test_every_name_that_is_used_from_torch_is_public_and_exists():
    """torch has no upper bound in pyproject.toml, so this is where a new release shows."""
    files = [
        file for top in ("numberform", "models", "fits") for file in (ROOT / top).rglob("*.py")
    ]
    sources = [text for file in files if "torch" in (text := file.read_text("utf-8"))]
    names = {name for text in sources for name in list_torch_names(ast.parse(text))}
    assert "torch.func.vmap" in names
    for name in names:
        assert "._" not in name.replace(".__", ""), f"{name} is private"
        pkgutil.resolve_name(name)
    options = importlib.import_module("torch._inductor").list_options()
    assert set(stacked_step.COMPILER_OPTIONS) <= set(options)
    assert get_tensor_state(torch.zeros(1)) == ({}, [], [])  # it reads two private attributes
