"""Checkpoints as people save them."""

import argparse
import collections
import datetime
import fractions
import functools
import http
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from numberform.readers import read_matrix
from numberform.readers.state_dicts import read_state_dict
from tests.test_commands import refused

WEIGHT = torch.arange(60.0).reshape(12, 5).sin()


@dataclass
class Config:
    width: int = 5
    dtype: torch.dtype = torch.float32


class Settings(dict):
    pass


class History(list):
    pass


class FileCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


EXTRAS = {
    "numpy scalar": np.float64(0.5),
    "numpy array": np.arange(4.0),
    "namespace": argparse.Namespace(lr=0.1, out=Path("runs")),
    "config": Config(),
    "dict subclass": Settings(lr=0.1),
    "defaultdict": collections.defaultdict(list, loss=[1.0]),
    "function": torch.nn.functional.relu,
    "set and range": ({1, 2}, range(3)),
    "random state": np.random.RandomState(0).get_state(),
    "deque": collections.deque([1.0, 2.0], 5),
    "list subclass": History([1.0]),
    "counter and frozenset": (collections.Counter("aab"), frozenset({1})),
    "date and fraction": (datetime.date(2020, 1, 1), fractions.Fraction(1, 3)),
    "enum and partial": (http.HTTPStatus.OK, functools.partial(round, ndigits=2)),
    "random generator": np.random.default_rng(0),
}
EXTRAS["all together"] = list(EXTRAS.values())


@pytest.mark.parametrize("name", EXTRAS)
def test_what_is_saved_beside_the_weights_does_not_matter(tmp_path, name):
    saved = {"extra": EXTRAS[name], "model": {"wte": WEIGHT}}
    path = tmp_path / "a.pt"
    torch.save(saved, path)
    np.testing.assert_array_equal(read_matrix(path, "model.wte"), WEIGHT)


def test_the_format_that_torch_cannot_open_safely_is_refused_by_name(tmp_path):
    torch.save({"wte": WEIGHT}, tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match=r"format from before 1\.6 safely: save it again"):
        read_matrix(tmp_path / "a.pt", "wte")


def test_a_sparse_tensor_is_refused_by_name(tmp_path):
    torch.save({"wte": WEIGHT.to_sparse()}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="the tensor is sparse"):
        read_matrix(tmp_path / "a.pt", "wte")


def test_a_whole_module_has_the_names_of_its_state_dict(tmp_path):
    module = torch.nn.Sequential(torch.nn.Embedding.from_pretrained(WEIGHT), torch.nn.Linear(5, 2))
    path = tmp_path / "a.pt"
    torch.save(module, path)
    np.testing.assert_array_equal(read_matrix(path, "0.weight"), WEIGHT)


def test_nothing_that_a_checkpoint_names_is_run_or_imported(tmp_path, monkeypatch):
    (tmp_path / "their_code.py").write_text("class Config: pass", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    saved = {
        "config": __import__("their_code").Config(),
        "created": FileCreator(tmp_path / "created"),
    }
    path = tmp_path / "a.pt"
    torch.save(saved | {"wte": WEIGHT}, path)
    del sys.modules["their_code"]
    np.testing.assert_array_equal(read_matrix(path), WEIGHT)
    assert "their_code" not in sys.modules
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".npy"])
def test_a_git_lfs_pointer_is_called_one(command, tmp_path, suffix):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
    path = tmp_path / f"a{suffix}"
    path.write_bytes(pointer)
    refused(command("fit", path), "git lfs pull")


def test_quantised_values_need_their_scales(command, tmp_path):
    values = np.random.default_rng(0).integers(-127, 128, (12, 5), np.int8)
    scales, path = np.linspace(0.1, 2, 12), tmp_path / "a.safetensors"
    safetensors.numpy.save_file({"wte.weight": values, "wte.scale": scales}, path)
    refused(command("fit", path, "--key", "wte.weight"), "--scales wte.scale")
    scaled = read_matrix(path, "wte.weight", [3, 1], scales="wte.scale")
    np.testing.assert_allclose(scaled, (values * scales[:, None])[[3, 1]])
    np.testing.assert_array_equal(read_matrix(path, "wte.weight", scales="none"), values)


def test_the_likely_embedding_is_listed_first(command, tmp_path):
    names = "attention.weight", "pos_embed.weight", "lm_head.weight", "embed_tokens.weight"
    torch.save({"bias": torch.ones(3)} | dict.fromkeys(names, WEIGHT), tmp_path / "a.pt")
    listed = [line.split()[0] for line in command("fit", "a.pt")[2].splitlines()[1:]]
    assert (listed[:2], listed[-1]) == (["embed_tokens.weight", "lm_head.weight"], "bias")


class Tied(torch.nn.Module):
    def __init__(self, width=5, layers=1):
        super().__init__()
        self.embed, self.read = torch.nn.Embedding(12, width), torch.nn.Linear(width, 12)
        self.read.weight = self.embed.weight
        self.norms = torch.nn.ModuleList(torch.nn.BatchNorm1d(width) for _ in range(layers))


def add_prefix(prefix, state):
    return {prefix + name: value for name, value in state.items()}


SAVED = {
    "plain.pt": lambda net, path: torch.save(net.state_dict(), path),
    "whole.pt": torch.save,
    "compiled.pt": lambda net, path: torch.save(add_prefix("_orig_mod.", net.state_dict()), path),
    "training.ckpt": lambda net, path: torch.save(
        {"state_dict": add_prefix("model.module.", net.state_dict()), "moments": [WEIGHT]}, path
    ),
    "tied once.safetensors": safetensors.torch.save_model,
    "arrays.npz": lambda net, path: np.savez(path, **net.state_dict()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_state_dict_is_found_however_it_was_saved(tmp_path, name):
    trained = Tied()
    SAVED[name](trained, tmp_path / name)
    weights = read_state_dict(tmp_path / name, Tied())
    assert list(weights) == list(trained.state_dict())
    for key, value in trained.state_dict().items():
        np.testing.assert_array_equal(weights[key], value.numpy(), strict=True)


def test_a_state_dict_in_memory_may_hold_arrays():
    arrays = {name: value.numpy() for name, value in Tied().state_dict().items()}
    np.testing.assert_equal(read_state_dict({"step": 5, "model": arrays}, Tied()), arrays)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (Tied(layers=0).state_dict(), "it lacks norms.0.weight"),
        (Tied(layers=2).state_dict(), "it has norms.1.weight, .* which the network has not"),
        (Tied(width=6).state_dict(), r"embed.weight is \(12, 6\) in place of \(12, 5\)"),
        ({"W_E": WEIGHT}, "it lacks embed.weight, .*; it has model.W_E"),
        (Tied().state_dict() | {"read.weight": WEIGHT}, "ties embed.weight to read.weight"),
        (Tied().state_dict() | {"read.bias": torch.ones(12).char()}, "dequantise"),
    ],
)
def test_another_networks_weights_are_refused(tmp_path, state, message):
    torch.save({"model": state}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=message):
        read_state_dict(tmp_path / "a.pt", Tied())


def test_of_several_state_dicts_one_must_be_chosen(tmp_path):
    states = [Tied().state_dict() for _ in range(11)]
    path = tmp_path / "a.pt"
    torch.save({"steps": states}, path)
    with pytest.raises(ValueError, match=r"more than once, under 'steps\.0', 'steps\.1'"):
        read_state_dict(path, Tied())
    weights = read_state_dict(path, Tied(), "steps.1")
    np.testing.assert_array_equal(weights["embed.weight"], states[1]["embed.weight"])


def test_an_empty_tensor_in_a_safetensors_file_is_read(tmp_path):
    module = torch.nn.Linear(2, 2)
    module.register_buffer("empty", torch.empty(0, 3))
    safetensors.torch.save_file(module.state_dict(), tmp_path / "model.safetensors")
    assert read_state_dict(tmp_path / "model.safetensors", module)["empty"].shape == (0, 3)
