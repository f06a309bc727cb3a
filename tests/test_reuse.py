"""Runs of user code are reused within one command, and across commands only with a cache key."""

import json
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from numberform import AdamW, Adder, Modular, Store, processes, train
from numberform.models import MLP
from numberform.store import inventory, keys
from numberform.sweep import sweep
from numberform.training import executor
from numberform.training.recipes import RECIPES
from tests.conftest import list_stored_runs

TEMPLATE = """
import itertools, json, os, sys, threading
import numpy as np, torch
from torch import nn
from numberform import AdamW, Experiment, Table, train

class Net(nn.Module):
    gain = 1.0
    def __init__(self, tokens):
        super().__init__()
        self.embed, self.read = nn.Embedding(tokens, 4), nn.Linear(4, tokens)
        self.register_buffer("calls", torch.zeros(()))
        {init}
    def forward(self, x):
        h = self.embed(x).sum(1) * self.gain
        {forward}
        return self.read(h)

def read_file():
    with open("value.json") as file:
        return json.load(file)

def is_late(net):
    net.calls += net.training
    return net.calls == 5

{top}
config = Experiment(**dict(task=Table(np.eye(3, dtype=int)), network=Net, optimiser=AdamW(0.1),
    steps=6) | dict({fields}))
"""
OUTSIDE_VALUES = ["read_file()", "float(os.environ['VALUE'])", "float(sys.argv[1])"]
TINY_MLP = Modular(5, width=4, embedding_width=4, steps=3)
KEYED = "cache_key='v1'"


@pytest.fixture
def set_outside_value(tmp_path, monkeypatch):
    """Writes a value to a file, an environment variable and a command-line argument."""
    monkeypatch.chdir(tmp_path)

    def set_value(value):
        (tmp_path / "value.json").write_text(json.dumps(value))
        monkeypatch.setenv("VALUE", str(value))
        monkeypatch.setattr(sys, "argv", ["train.py", str(value)])

    return set_value


def format_script(**parts):
    return TEMPLATE.format(**{"init": "", "forward": "", "top": "", "fields": ""} | parts)


def execute_script(**parts):
    exec(format_script(**parts), scope := {"__name__": "a_script"})
    return scope


def train_here(config, seeds=(1,), **options):
    return train(config, seeds, device="cpu", workers=1, **options)


def get_invocation(config):
    return train_here(config)[0].origin["invocation"]


def list_states(command):
    return {row["name"]: row["state"] for row in json.loads(command("store", "--json")[1])["runs"]}


@pytest.mark.parametrize("value", OUTSIDE_VALUES)
def test_without_a_key_each_call_sees_outside_changes_in_a_worker(set_outside_value, value):
    config = execute_script(fields=f"measures={{'value': lambda run: {value}}}")["config"]
    for expected in 1, 2:
        set_outside_value(expected)
        one_command = executor.Executor(device="cpu", workers=1)
        request = one_command.make_request(config, [0])
        one_command.dispatch_tasks(one_command.plan_tasks(request), in_process=False)
        assert Store().open(request.key.get_run_name(0)).curves["value"][-1] == expected


def test_key_gives_reuse_until_the_key_or_the_code_changes():
    scope = execute_script(fields=KEYED)
    first = get_invocation(scope["config"])
    assert get_invocation(execute_script(fields=KEYED)["config"]) == first
    assert get_invocation(replace(scope["config"], cache_key="v2")) > first
    scope["Net"].gain = 0
    assert get_invocation(scope["config"]) > first
    scope["Net"].gain = 1.0
    assert get_invocation(scope["config"]) == first


def test_shipped_functions_are_not_user_code():
    from numberform.claims.robustness.dawes import adds

    muon = RECIPES["mlp"](optimiser="muon", schedule="cosine", until=0.9)
    for config in Modular(), Adder(3, until=adds), muon:
        assert not keys.inspect_code(config).own_code
    assert keys.inspect_code(Adder(3, until=lambda run: False)).own_code


def test_package_that_a_function_imports_is_in_the_key_before_it_is_loaded(monkeypatch):
    monkeypatch.delitem(sys.modules, "hypothesis")
    config = execute_script(init="import hypothesis")["config"]
    assert keys.inspect_code(config).packages == ("hypothesis",)


def test_upgraded_library_retrains(monkeypatch):
    first = train_here(Adder(2, epochs=1))[0]
    newer = keys.get_library_versions() | {"torch": "99.0"}
    monkeypatch.setattr(keys, "get_library_versions", lambda: newer)
    assert train_here(Adder(2, epochs=1))[0].path != first.path


@pytest.mark.parametrize("init", ["", "self.gain = read_file()"], ids=["attribute", "file"])
def test_sweep_function_may_set_state_for_each_point(set_outside_value, init):
    scope = execute_script(init=init)
    set_outside_value(1)

    def make_config(gain):
        scope["Net"].gain = 1 if init else gain
        set_outside_value(gain)
        return scope["config"]

    rows = sweep(make_config, {"gain": [0, 1, 2]}, device="cpu", workers=1)
    expected = [train_here(make_config(gain), [0])[0].curves["train_loss"][-1] for gain in range(3)]
    assert [row["train_loss"] for row in rows] == expected
    assert len(set(expected)) == 3


def test_xdist_workers_train_once_and_an_ablation_gets_its_own_runs(project):
    project.write("""
        from torch import nn
        class Net(nn.Embedding):
            gain = 1
            def __init__(self, tokens):
                super().__init__(tokens, tokens)
            def forward(self, x):
                return super().forward(x[:, 0]) * self.gain
        CONFIG = Experiment(Table([[0, 0, 0], [1, 1, 1], [2, 2, 2]]), Net, AdamW(0.5), steps=12)

        @pytest.fixture
        def gain(request, monkeypatch):
            monkeypatch.setattr(Net, "gain", request.param)

        @claim("learns", needs=CONFIG)
        @pytest.mark.parametrize("repeat", [0, 1])
        @pytest.mark.parametrize("gain", [0, 1], indirect=True)
        def test_learns(gain, repeat, runs, evidence):
            evidence.above(0.5, [run.curves["train_accuracy"][-1] for run in runs])
    """)
    project.run("--seeds", "6", "-n", "2")
    verdicts = {(e["case"]["gain"], e["verdict"]) for e in project.results["claims"]}
    assert verdicts == {(0, "not replicated"), (1, "replicated")}
    assert project.results["runs"] == {"trained": 12, "reused": 0}


def test_command_key_and_compile_apply_only_to_user_code():
    def make_request(config, **options):
        return executor.Executor(device="cpu", **options).make_request(config, [0])

    config = execute_script()["config"]
    assert make_request(config).key != make_request(config).key
    assert make_request(config, cache_key="a").key == make_request(config, cache_key="a").key
    assert make_request(config, cache_key="a").key != make_request(config, cache_key="b").key
    assert make_request(config, compile=True).config.compile
    assert make_request(Modular(), cache_key="a", compile=True).key == make_request(Modular()).key


def test_variable_that_changes_within_a_command_retrains(set_outside_value):
    config = execute_script(init=f"self.gain = {OUTSIDE_VALUES[1]}")["config"]
    one_command, names = executor.Executor(device="cpu"), []
    for value in 1, 2, 1:
        set_outside_value(value)
        names.append(one_command.make_request(config, [0]).key.get_run_name(0))
    assert names[0] == names[2] != names[1]


def test_long_job_without_a_key_says_so(monkeypatch, capsys):
    monkeypatch.setattr(executor, "LONG_JOB_SECONDS", 0)
    train_here(execute_script(fields=KEYED)["config"])
    assert "cache_key" not in capsys.readouterr().err
    train_here(execute_script()["config"])
    assert "cache_key" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("top", "noise"),
    [
        ("RNG = np.random.default_rng(5)", "RNG.normal()"),
        ("RNG = torch.Generator().manual_seed(5)", "torch.randn((), generator=RNG)"),
        ("STEPS = []", "STEPS.append(0) or len(STEPS) / 10"),
        ("STEPS = torch.zeros(())", "float(STEPS.add_(0.1))"),
        ("STEPS = itertools.count()", "next(STEPS) / 10"),
        ("RNG = np.random.default_rng(5)", "RNG.normal() if is_late(self) else 0"),
        ("GAIN = 0.5", "globals()['GAIN']"),
    ],
)
def test_seeds_that_share_state_train_as_in_a_loop_over_them(top, noise):
    parts = {"top": top, "forward": f"h = h + ({noise}) if self.training else h"}
    runs, scope = train_here(execute_script(**parts)["config"], 3), execute_script(**parts)
    for run in runs:
        torch.manual_seed(run.seed)
        net, x = scope["Net"](3), torch.tensor(np.argwhere(run.split))
        adam = torch.optim.AdamW(net.parameters(), 0.1, weight_decay=0)
        for _ in range(6):
            adam.zero_grad()
            torch.nn.functional.cross_entropy(net(x), (x[:, 0] == x[:, 1]).long()).backward()
            adam.step()
        np.testing.assert_allclose(run.weights["read.weight"], net.read.weight.detach(), atol=1e-3)


def test_constructor_draws_once_per_seed_and_the_generator_is_restored():
    init = "self.embed.weight.data = torch.tensor(RNG.normal(size=(3, 4))).float()"
    scope = execute_script(top="RNG = np.random.default_rng(0)", init=init)
    runs = train_here(scope["config"], 3)
    expected = scope["RNG"].normal(size=(3, 3, 4)).astype("f4")
    np.testing.assert_array_equal([run.embeddings[0] for run in runs], expected)


def test_stateful_measure_sees_one_seed_at_a_time_and_is_reused():
    top = "SEEN = []\ndef seen(run):\n    SEEN.append(run.seed)\n    return len(SEEN)"
    parts = {"top": top, "fields": f"measures=[seen], {KEYED}"}
    scope = execute_script(**parts)
    first = train_here(scope["config"], [3, 1])
    assert scope["SEEN"] == [3] * 7 + [1] * 7
    again = train_here(execute_script(**parts)["config"], [3, 1])
    assert again[0].origin["invocation"] == first[0].origin["invocation"]


def test_scoring_does_not_advance_a_loss_that_counts_its_calls():
    top = "CALLS = []\ndef loss(z, y):\n    CALLS.append(0)\n    return z.square().mean()"
    scope = execute_script(top=top, fields="loss=loss")
    train_here(scope["config"])
    assert len(scope["CALLS"]) == 6


@pytest.mark.parametrize(
    ("top", "init", "noise"),
    [
        ("RNG = np.random.default_rng(5)", "RNG.normal()", "RNG.normal()"),
        ("STEPS = []", "STEPS.clear()", "STEPS.append(0) or len(STEPS) / 10"),
    ],
)
def test_model_in_a_measure_does_not_change_training(top, init, noise):
    parts = {"top": top, "init": init, "forward": f"h = h + ({noise}) if self.training else h"}
    fields = "measures={'logit': lambda run: run.at(0).logits().max() + run.model.gain}"
    (measured,) = train_here(execute_script(**parts, fields=fields)["config"])
    np.testing.assert_equal(
        measured.weights, train_here(execute_script(**parts)["config"])[0].weights
    )


def test_model_in_a_measure_has_the_users_class():
    fields = "measures={'is_net': lambda run: isinstance(run.model, Net)}"
    assert train_here(execute_script(fields=fields)["config"])[0].curves["is_net"].all()


@pytest.mark.parametrize("draw", ["torch.rand(())", "np.random.rand()", "random.random()"])
def test_random_draws_in_a_measure_follow_the_seed_and_the_step(draw):
    config = execute_script(top="import random", fields=f"measures={{'u': lambda run: {draw}}}")
    first, again = ([run.curves["u"] for run in train_here(config["config"], 2)] for _ in range(2))
    np.testing.assert_equal(first, again)
    assert len(np.unique(first)) == 14


def test_measure_may_read_the_model_in_a_thread():
    top = "from concurrent.futures import ThreadPoolExecutor"
    measure = "lambda run: ThreadPoolExecutor(1).submit(lambda: run.model.gain).result(60)"
    config = execute_script(top=top, fields=f"measures={{'gain': {measure}}}")["config"]
    assert train_here(config)[0].curves["gain"].all()


@pytest.mark.parametrize("init", ["", "LOCK.locked()"], ids=["copied", "not copied"])
def test_loss_is_scored_with_the_globals_that_training_and_the_forward_pass_set(init):
    top = """
STATE, LOCK = {"offset": 0}, threading.Lock()
def loss(z, y): return 0 * z.sum() + STATE["offset"] + 100 * STATE["examples"]
def anneal(step):
    STATE["offset"] = step
    return 1
"""
    fields = "loss=loss, schedule=lambda adam: torch.optim.lr_scheduler.LambdaLR(adam, anneal)"
    parts = {"top": top, "init": init, "forward": "STATE['examples'] = len(x)", "fields": fields}
    (run,) = train_here(execute_script(**parts)["config"])
    np.testing.assert_allclose(run.curves["test_loss"], run.curves["step"] + 900)


def test_loss_of_a_config_that_cannot_be_copied_stays_the_users_own():
    top = "LOCK = threading.Lock()\ndef loss(z, y): return z.square().mean()"
    scope = execute_script(top=top, fields="loss=loss, until=lambda run: LOCK.locked()")
    assert train_here(scope["config"])[0].config.loss is scope["loss"]


def return_zeros(*arguments, forward=MLP.forward):
    return 0 * forward(*arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"new": return_zeros},
        {"new": staticmethod(lambda net, *rest: return_zeros(net.network, net, *rest))},
        {"autospec": True, "side_effect": return_zeros},
    ],
    ids=["function", "staticmethod", "mock"],
)
def test_patched_shipped_network_is_trained_as_patched_and_never_reused(options):
    original = train_here(TINY_MLP)[0]
    with mock.patch.object(MLP, "forward", **options):
        np.testing.assert_allclose(train_here(TINY_MLP)[0].curves["train_loss"], np.log(5), 1e-6)
    assert get_invocation(TINY_MLP) == original.origin["invocation"]


def test_patched_shipped_optimiser_is_used(monkeypatch):
    monkeypatch.setattr(AdamW, "create_torch_optimiser", lambda _, w: torch.optim.SGD([next(w)]))
    (run,) = train_here(TINY_MLP)
    np.testing.assert_equal(run.weights["read.weight"], run.at(0).weights["read.weight"])


def test_function_in_builtins_is_not_a_patch(monkeypatch):
    monkeypatch.setattr("builtins.profile", lambda function: function, raising=False)
    assert not keys.inspect_code(Adder(3, loss="mse")).own_code


def test_code_that_cannot_be_copied_is_never_reused(capsys, tmp_path, monkeypatch):
    (tmp_path / "local_helper.py").write_text("GAIN = 2")
    monkeypatch.syspath_prepend(tmp_path)
    lookups = "import importlib; importlib.import_module('local_helper')", "sys.modules['json']"
    for init in "LOCK.locked()", "import local_helper", *lookups:
        config = execute_script(top="LOCK = threading.Lock()", init=init, fields=KEYED)["config"]
        assert get_invocation(config) < get_invocation(config)
        assert "cannot be copied" in capsys.readouterr().err


def test_measure_that_reads_the_config_is_not_extended():
    top = "def get_progress(config, step): return step / config.steps"
    fields = f"measures={{'progress': lambda run: get_progress(run.config, run.step)}}, {KEYED}"
    config = execute_script(top=top, fields=fields)["config"]
    train_here(replace(config, steps=3))
    np.testing.assert_allclose(train_here(config)[0].curves["progress"], np.arange(7) / 6)


def test_global_torch_hook_is_not_ignored():
    config = execute_script(fields=KEYED)["config"]
    first = train_here(config)[0]
    with register_module_forward_hook(lambda module, inputs, output: 2 * output):
        assert not np.allclose(train_here(config)[0].embedding, first.embedding)


def test_retrain_ignores_what_is_stored(command):
    words = "train", "rnn", "--base", 2, "--epochs", 1, "--device", "cpu"
    first = train_here(Adder(2, epochs=1), [0])[0].origin["invocation"]
    assert command(*words, "--cache-key", "v1")[0] == 0
    assert train_here(Adder(2, epochs=1), [0])[0].origin["invocation"] == first
    assert command(*words, "--retrain")[0] == 0
    assert train_here(Adder(2, epochs=1), [0])[0].origin["invocation"] > first


def test_unkeyed_run_stays_until_a_later_command_replaces_it(command, own_store, monkeypatch):
    config = execute_script()["config"]
    configs = replace(config, steps=1), config, config
    other, first, second = (train_here(each)[0].path for each in configs)
    assert list_states(command) == dict.fromkeys([other.stem, first.stem, second.stem], "yours")
    monkeypatch.setattr(inventory, "is_alive", lambda pid: False)
    third = train_here(config)[0].path
    assert list_states(command) == dict.fromkeys([other.stem, third.stem], "unkeyed")
    assert Store().open(other.stem).step == 1
    assert command("store", "prune", "--yes")[0] == 0
    assert not [*list_stored_runs(own_store), *own_store.glob("snapshots/*")]


def test_store_shows_and_prunes_superseded_runs(command, own_store, monkeypatch):
    def train_in_command(start_time, gain):
        monkeypatch.setattr(processes, "get_command_start_time", lambda: start_time)
        return train_here(execute_script(forward=f"h = h * {gain}", fields=KEYED)["config"])[0].path

    older, newer = train_in_command(1, gain=2), train_in_command(1, gain=3)
    assert set(list_states(command).values()) == {"yours"}
    train_in_command(2, gain=3)
    assert list_states(command) == {older.stem: "superseded", newer.stem: "yours"}
    train_in_command(3, gain=2)
    assert command("store", "prune", "--yes")[0] == 0
    assert list_states(command) == {older.stem: "yours"}
    assert len(list(own_store.glob("snapshots/*/*"))) == 1
