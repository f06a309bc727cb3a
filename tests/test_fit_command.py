"""`numberform fit`, on files as users have them."""

import os
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

from numberform.fits import fit_helix, helix_basis, log_order
from numberform.fits.matrices import build_planes
from tests.test_commands import refused

RNG = np.random.default_rng(0)
# Small whole numbers, which every float format holds exactly.
HELIX = np.round(4 * helix_basis(20) @ RNG.standard_normal((4, 12)) + RNG.standard_normal((20, 12)))


def save_array(path, array, dtype="float32"):
    tensor = torch.tensor(np.ascontiguousarray(array)).to(getattr(torch, dtype))
    array = array.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    {
        ".npy": lambda: np.save(path, array),
        ".npz": lambda: np.savez_compressed(path, wte=array),
        ".safetensors": lambda: safetensors.torch.save_file({"wte": tensor}, path),
        ".pt": lambda: torch.save({"epoch": 3, "model": {"wte": torch.nn.Parameter(tensor)}}, path),
        ".bin": lambda: torch.save(tensor, path),
    }[path.suffix]()
    return path


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".pt", ".bin"])
def test_every_format_gives_the_same_fit(fit, tmp_path, suffix, dtype):
    ids, wide = np.random.default_rng(1).permutation(50)[:20], np.full((50, 12), np.nan)
    wide[ids] = HELIX
    rows, expected = ",".join(map(str, ids)), pytest.approx(fit_helix(HELIX).r2)
    assert fit(save_array(tmp_path / f"a{suffix}", wide, dtype), "--rows", rows)["r2"] == expected
    turned = save_array(tmp_path / f"b{suffix}", wide.T, dtype)
    assert fit(turned, "--rows", rows, "--transpose")["r2"] == expected


def test_a_helix_stands_out_from_its_null(fit, command, tmp_path):
    path = save_array(tmp_path / "a.npy", HELIX)
    found = fit(path, "--rows", "0:20", "--plot", "a.png")
    assert found["null_mean"] < 0.3 < 0.95 < found["r2"] <= found["pca_r2"]
    assert found["p_value"] < 0.001
    assert found["frequencies"][0]["frequency"] == 1
    assert (tmp_path / "a.png").stat().st_size > 10_000
    assert fit(path, "--periods", "2, 5,20")["rank"] == 7
    assert "random orderings" in command("fit", path)[1]


def test_the_discrete_log_order_finds_multiplications_circle(fit, tmp_path):
    circle = build_planes(22, 3, log_order(23)) @ RNG.standard_normal((2, 30))
    path = save_array(tmp_path / "a.npy", circle + 0.01 * RNG.standard_normal((22, 30)))
    assert fit(path, "--order", "log")["frequencies"][0] == pytest.approx(
        {"frequency": 3, "share": 1}, abs=0.01
    )
    assert fit(path)["frequencies"][0]["share"] < 0.5


def test_too_few_rows_is_vacuous(fit, command, tmp_path):
    path = save_array(tmp_path / "a.npy", HELIX[:4])
    found = fit(path)
    assert (found["vacuous"], found["r2"]) == (True, None)
    assert "vacuous" in command("fit", path, "--plot", "a.html")[1]


def test_several_tensors_are_listed(command, fit, tmp_path):
    torch.save({"a": {"b": torch.tensor(HELIX)}, "c": [torch.ones(3)]}, tmp_path / "m.pt")
    status, _, error = command("fit", "m.pt")
    assert status == 1
    assert error.splitlines()[1:] == ["  a.b  (20, 12)", "  c.0  (3,)"]
    assert fit("m.pt", "--key", "a.b")["rows"] == 20


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_no_pickle_is_ever_run(command, tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Trap()))
    (tmp_path / "b.pt").write_bytes(pickle.dumps(Trap()))
    torch.save({"w": Trap()}, tmp_path / "c.pt")
    np.save(tmp_path / "d.npy", np.array([[Trap()]]))
    np.savez(tmp_path / "e.npz", np.array([[Trap()]]))
    for name in "a.pkl", "b.pt", "c.pt", "d.npy", "e.npz":
        refused(command("fit", name), "pickled")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".pt", ".bin"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_truncated_file_is_named(command, tmp_path, suffix, kept):
    path = save_array(tmp_path / f"a{suffix}", HELIX)
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    refused(command("fit", path), "truncated")


@pytest.mark.parametrize(
    ("array", "words", "message"),
    [
        (np.where(np.eye(20, 12), np.nan, HELIX), "", "NaN"),
        (np.ones((9, 4)), "", "constant"),
        (np.ones((2, 3, 4, 5)), "", "two axes"),
        (np.ones((10_001, 1)), "", "past the limit"),
        (HELIX, "--rows 0:21", "row 20 is out of range"),
        (HELIX, "--rows 0:9999999999", "past the limit"),
        (HELIX, "--rows 5:5", "no rows"),
        (HELIX, "--rows 1,2,1", "more than once"),
        (HELIX, "--rows 1-9", "must look like"),
        (HELIX, "--periods 0", "above 1"),
        (HELIX, "--order 0,1", "each of the rows"),
        (HELIX[:19], "--order log", "--rows 1:19"),
    ],
)
def test_bad_input_gets_one_line(command, tmp_path, array, words, message):
    refused(command("fit", save_array(tmp_path / "a.npy", array), *words.split()), message)


def test_an_unsupported_format_is_named(command, tmp_path):
    (tmp_path / "a.h5").touch()
    refused(command("fit", "a.h5"), "unsupported format")
    refused(command("fit", save_array(tmp_path / "a.npy", HELIX, "complex64")), "real numbers")
    safetensors.torch.save_file({"w": torch.ones(9, 2).to(torch.float8_e5m2)}, "a.safetensors")
    refused(command("fit", "a.safetensors"), "unsupported: values of type F8_E5M2")


def test_torch_is_not_imported_unless_the_file_needs_it(tmp_path):
    path = save_array(tmp_path / "a.safetensors", HELIX, "bfloat16")
    script = "import sys, numberform.commands.parser as c; print(c.main(), 'torch' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, "fit", path], text=True)
    assert printed.endswith("0 False\n")
