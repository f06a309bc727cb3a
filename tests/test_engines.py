"""Every engine against torch autograd and torch.optim, from the same start and batches."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from numberform import Adder, Modular
from numberform.models import (
    GRU,
    LSTM,
    MLP,
    AdamW,
    Addition,
    Arithmetic,
    Experiment,
    Table,
    Transformer,
)
from numberform.models.carries import balanced
from numberform.models.optimiser import Plateau
from numberform.models.tasks.base import score_logits
from numberform.store.run import compute_checksum
from numberform.training import stepper
from numberform.training.engines.backend import Backend
from numberform.training.loop import train_stack
from tests.conftest import ROOT
from tests.parity import BACKENDS, ON_GPU, assert_parity, each_backend, each_torch

SMALL = [Adder(3, digits=2, positions=3, clip=0), Modular(7, embedding_width=8, width=16)]
GENERAL = [
    Experiment(Addition(5), GRU(star=0.5), AdamW(clip=1), 12),
    Experiment(Addition(5), LSTM(), steps=12),
    Experiment(Arithmetic(53), Transformer(), AdamW(weight_decay=1, betas=(0.9, 0.98)), 4),
]


@st.composite
def draw_adders(draw):
    base, digits = draw(st.integers(2, 11)), draw(st.integers(1, 2))
    return Adder(
        base,
        carry=draw(st.sampled_from([None, balanced(base).carry])),
        width=draw(st.integers(1, 45)),
        digits=digits,
        positions=digits + draw(st.integers(0, 2)),
        batch=draw(st.integers(1, 110)),
        clip=draw(st.sampled_from([0, 0.05, 1])),
        star=draw(st.sampled_from([0, 0.5])),
        start=draw(st.sampled_from(["xavier", "torch"])),
    )


mlps = st.builds(
    Modular,
    modulus=st.sampled_from([3, 5, 7, 13, 17]),
    op=st.sampled_from(["add", "mul"]),
    combine=st.sampled_from(["concat", "sum"]),
    embedding_width=st.integers(1, 37),
    width=st.integers(1, 53),
    activation=st.sampled_from(["relu", "tanh"]),
    train_fraction=st.floats(0.3, 0.9),
    batch=st.sampled_from([0, 1, 7, 65]),
    weight_decay=st.sampled_from([0, 1]),
)


@each_backend
@given(config=draw_adders(), seed=st.integers(0, 99))
def test_rnn_parity(backend, config, seed):
    assert_parity(config, backend.adapt_to_config(config), seed)


@each_backend
@given(config=mlps, seed=st.integers(0, 99))
def test_mlp_parity(backend, config, seed):
    assert_parity(config, backend.adapt_to_config(config), seed)


@each_backend
@pytest.mark.parametrize("config", [Adder(10), Modular(start_scale=3)], ids=repr)
def test_parity_at_the_stated_sizes(backend, config):
    assert_parity(config, backend)


@pytest.mark.parametrize(
    "task",
    [
        Arithmetic(23, train_fraction=0.9),
        Arithmetic(23, "sub", train_fraction=0.9),
        Table(np.random.default_rng(0).integers(2, size=(23, 23)), train_fraction=0.9),
    ],
    ids=["all", "none", "half"],
)
def test_the_summed_mlp_merges_only_mirror_images_that_agree(task):
    assert_parity(Experiment(task, MLP("sum", embedding_width=9, width=20)), Backend())


@pytest.mark.parametrize("carry", [None, balanced(5).carry], ids=["standard", "balanced"])
def test_sums_are_the_same_looked_up_as_added(carry):
    task = Addition(5, carry=carry, positions=9)
    for rounds in 1, 50:
        x, y = task.create_data(0).draw(rounds)
        np.testing.assert_array_equal(y, task.rule.add(x[:, 0], x[:, 1]))


@each_backend
def test_parity_where_a_gradient_is_as_small_as_adams_epsilon(backend):
    config = Adder(10, width=32, digits=2, positions=3, batch=75, clip=0.0, start="torch")
    assert_parity(config, backend, 24)


@each_torch
@pytest.mark.parametrize("config", GENERAL, ids=repr)
def test_parity_of_the_networks_with_no_kernel(backend, config):
    assert_parity(config, backend)


@pytest.mark.parametrize("config", SMALL, ids=repr)
def test_parity_catches_any_weights_gradient_that_is_one_percent_off(config):
    for name in config.create_initial_weights(0):

        def start(*arguments, name=name):
            engine = Backend("torch").start_engine(*arguments)
            for model in engine.models:
                model.module.get_parameter(name).register_hook(lambda right: 1.01 * right)
            return engine

        with pytest.raises(AssertionError):
            assert_parity(config, SimpleNamespace(start_engine=start))


@each_backend
@pytest.mark.parametrize(
    "fault", [{"weight_decay": 0.99}, {"betas": (0.89, 0.999)}, {"eps": 0.0505}], ids=str
)
def test_parity_catches_an_optimiser_that_is_one_percent_off(backend, fault):
    def start(config, *rest):
        return backend.start_engine(
            replace(config, optimiser=replace(config.optimiser, **fault)), *rest
        )

    with pytest.raises(AssertionError):
        assert_parity(Modular(13, batch=7), SimpleNamespace(start_engine=start))


@each_backend
@pytest.mark.parametrize("config", [Adder(10, epochs=2), Modular(steps=30), *GENERAL], ids=repr)
def test_a_seed_gives_the_same_run_twice(backend, config):
    if backend.engine != "torch" and config.family == "module":
        pytest.skip("it has no kernel")
    seeds = range(10 if backend in ON_GPU else 1)
    again = seeds if backend.engine == "torch" else range(250 * (backend in ON_GPU), -1, -1)
    first, second = (
        dict(zip(s, train_stack(config, s, backend), strict=True)) for s in (seeds, again)
    )
    for seed in seeds:
        assert first[seed].curves == second[seed].curves
        np.testing.assert_equal(first[seed].checkpoints, second[seed].checkpoints)


def test_torch_takes_over_where_no_gpu_kernel_fits():
    fused = Backend("triton", "cuda")
    assert {fused.adapt_to_config(config) for config in (Adder(12), Modular(127))} == {fused}
    others = Adder(13), Modular(131), Experiment(Arithmetic(7), MLP(), loss="mse"), *GENERAL
    assert {fused.adapt_to_config(config) for config in others} == {Backend("torch", "cuda")}


@given(config=mlps)
def test_mlp_gradient_has_autograds_scale(config):
    """Adam hides a gradient's scale, which the Langevin sampler depends on."""
    start, (x, y) = config.create_initial_weights(0), config.task.create_data(0).draw(1)
    kernel, model = Backend().start_engine(config, [start]).kernels[0], config.build_module(start)
    kernel.backward(x, y)
    nn.functional.cross_entropy(model(torch.tensor(x)), torch.tensor(y).long()).backward()
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(kernel.gradient[name], weight.grad, atol=1e-6, rtol=1e-4)


def hash_trained_weights():
    configs = [
        Adder(3, epochs=300),
        Adder(9, width=21, batch=100, epochs=9),
        Modular(steps=30),
        Modular(23, combine="sum", steps=30),
        Modular(13, "mul", "sum", embedding_width=21, width=35, batch=50, steps=99),
    ]
    trained = (train_stack(c, [0], Backend())[0].checkpoints[c.steps] for c in configs)
    return [compute_checksum(weights, "") for weights in trained]


def run_with_vector_width(lanes, statement, **environment):
    """Kernels for this vector width, which LLVM splits up if the registers are narrower."""
    script = f"""
import llvmlite.binding as llvm, numba
host = llvm.get_host_cpu_features
llvm.get_host_cpu_features = lambda: {{"avx512f": {lanes == 16}}}
from numberform.training.engines.kernels.values import LANES
llvm.get_host_cpu_features = host
assert LANES == {lanes}
from tests.test_engines import *
{statement}
"""
    words = [sys.executable, "-c", script]
    return subprocess.check_output(words, env=os.environ | environment, cwd=ROOT, text=True)


PARITY = "test_rnn_parity(Backend()), test_mlp_parity(Backend())"


@pytest.mark.slow
def test_every_vector_width_trains_the_same_network_to_the_last_bit():
    printed = {
        run_with_vector_width(n, f"{PARITY}, print(hash_trained_weights())") for n in (8, 16)
    }
    assert printed == {f"{hash_trained_weights()}\n"}


@pytest.mark.slow
def test_parity_on_a_processor_with_no_avx_or_fma():
    assert run_with_vector_width(8, f"{PARITY}, print('ok')", NUMBA_CPU_NAME="generic") == "ok\n"


@pytest.mark.parametrize(
    "config",
    [
        Adder(3, epochs=600, positions=3),
        Modular(13, "add", "sum", width=48, embedding_width=16, train_fraction=0.8, steps=300),
    ],
    ids=repr,
)
def test_the_engines_learn_alike(config):
    ours, *others = (train_stack(config, range(4), backend) for backend in BACKENDS)
    assert np.median([h.curves["train_accuracy"][-1] for h in ours]) > 0.9
    for histories in others:
        for a, b in zip(ours, histories, strict=True):
            np.testing.assert_allclose(a.curves["train_loss"], b.curves["train_loss"], atol=0.02)


def test_the_elman_module_is_torchs_rnn():
    config = Adder(5)
    model, x = (
        config.build_module(config.create_initial_weights(0)),
        torch.tensor(config.task.create_data(0).scored[1][0]).long(),
    )
    rnn = nn.RNN(5, 20, batch_first=True)
    rnn.weight_ih_l0, rnn.bias_ih_l0 = model.embed.weight, model.embed.bias
    rnn.weight_hh_l0, rnn.bias_hh_l0 = model.recur.weight, model.recur.bias
    tokens = torch.stack([x[:, 0], x[:, 1], torch.full_like(x[:, 0], 5)], -1).flatten(1)
    states = rnn(nn.functional.one_hot(tokens, 6)[..., :5].float())[0]
    torch.testing.assert_close(model(x), model.read(states[:, 2::3]))


@each_backend
def test_with_no_gradient_adamw_only_shrinks(backend):
    config = Modular(7, lr=0.01, weight_decay=2)
    start = config.create_initial_weights(0)
    engine = backend.start_engine(config, [start])
    engine.fit([(np.array([[0, 1]], np.int16), np.array([1], np.int16))], np.array([1]), [0.01])
    unused = engine.get_weights()[0]["embed.weight"][2:]
    np.testing.assert_allclose(unused, start["embed.weight"][2:] * (1 - 0.01 * 2), rtol=1e-6)


@given(st.lists(st.floats(0, 2), min_size=1, max_size=80), st.integers(0, 4))
def test_the_schedule_is_torchs(losses, patience):
    adam = torch.optim.Adam([torch.zeros(1)], 0.005)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, factor=0.2, patience=patience)
    ours = Plateau(0.005, patience, 0.2)
    while losses:
        chunk, losses = losses[: ours.steady_for], losses[ours.steady_for :]
        for loss in chunk:
            assert adam.param_groups[0]["lr"] == pytest.approx(ours.rate)
            theirs.step(loss)
        ours.observe_losses(chunk)


@pytest.mark.parametrize(
    "config",
    [
        Adder(3, epochs=60, patience=2),
        Adder(2, epoch="all", epochs=30),
        Modular(7, batch=5, steps=60),
    ],
    ids=repr,
)
def test_a_run_does_not_depend_on_how_it_is_cut_into_calls(config, monkeypatch):
    whole = train_stack(config, [3], Backend())[0]
    monkeypatch.setattr(stepper, "PAIRS_PER_CALL", 1)
    assert train_stack(config, [3], Backend())[0].curves == whole.curves


def test_a_tiny_loss_is_not_rounded_to_zero():
    right, loss = score_logits(
        np.array([[20, 0], [0, 200], [1, 1]], np.float32), np.array([0, 0, 0])
    )
    assert loss == pytest.approx([2.0612e-9, 200, np.log(2)], rel=1e-4)
    assert right.tolist() == [True, False, False]


def test_both_architectures_share_a_seeds_split():
    concat = Modular(op="mul").task.create_data(4)
    assert (concat.train == Modular(op="mul", combine="sum").task.create_data(4).train).all()
    assert ((concat.x + 1).prod(1) % 67 == concat.y + 1).all()


def test_an_epoch_of_all_pairs_holds_each_once():
    x, _ = Adder(3, epoch="all").task.create_data(0).draw(1)
    assert len(x) == len(np.unique(x, axis=0)) == 3**6
    assert not x[:, :, 3:].any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Adder(1), "base must be from 2 to 64"),
        (lambda: Adder(3.5), "base must be a whole number"),
        (lambda: Adder(3, lr=float("nan")), "lr must be from"),
        (lambda: Adder(3, positions=2), "at least digits"),
        (lambda: Adder(20, epoch="all"), "past the limit"),
        (lambda: Adder(3, carry=balanced(5).carry), "for base 5, not 3"),
        (lambda: Modular(train_fraction=0), "no training pairs"),
        (lambda: Modular(train_fraction=1), "no test pairs"),
        (lambda: Modular(66, "mul"), "66 is composite"),
        (lambda: Modular(op="pow"), "op must be add or mul"),
    ],
)
def test_an_impossible_config_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
