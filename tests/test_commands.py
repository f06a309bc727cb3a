"""`train`, `store`, `carries` and `sweep`."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from numberform import Adder, train
from numberform.models.carries import balanced
from numberform.store import digests
from numberform.sweep.grid import Grid, read_grid
from numberform.sweep.output import make_figure
from tests.conftest import ROOT, list_stored_runs


def refused(outcome, message):
    status, out, error = outcome
    assert status
    assert not out
    assert message in error
    assert error.count("\n") == 1


def test_help_imports_nothing_heavy():
    script = "import sys, numberform.commands.parser as c; c.build_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numba", "scipy", "pytest", "matplotlib"} & set(loaded)


def test_train_shares_the_store_and_reports_against_the_null(command, tmp_path):
    words = "train", "rnn", "--base", 5, "--epochs", 50, "--seeds", 2, "--device", "cpu"
    status, out, _ = command(*words, "--json", "--plot", "a/run.png")
    rows = json.loads(out)["runs"]
    assert (status, [row["seed"] for row in rows]) == (0, [0, 1])
    assert rows[0]["name"] == train(Adder(5, epochs=50), 1, device="cpu")[0].path.stem
    assert 0 < rows[0]["embedding_null_mean"] < rows[0]["embedding_pca_r2"]
    assert (tmp_path / "a/run.png").read_bytes().startswith(b"\x89PNG")
    assert "shuffled" in command(*words, "--carry", "balanced")[1]
    assert "vacuous" in command("train", "rnn", "--base", 3, "--epochs", 0)[1]
    out = command("train", "mlp", "--modulus", 13, "--op", "mul", "--steps", 60, "--plot", "m.svg")[
        1
    ]
    assert "never generalised" in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train rnn --base 1", "base must be from 2"),
        ("train rnn --base ten", "invalid int value"),
        ("train rnn --base 3 --carry [[0,0],[0,1]]", "for base 2, not 3"),
        ("train rnn --base 3 --seeds 0", "number of seeds"),
        ("train rnn --base 3 --seeds 99999999999", "number of seeds"),
        ("train rnn --base 3 --plot x.doc", "must end in"),
        ("train mlp --modulus 100003", "modulus must be from"),
        ("train mlp --modulus 66 --op mul", "composite"),
        ("train mlp --train-fraction 0", "no training pairs"),
        ("carries --base 10", "--families"),
        ("store show nothing", "no run"),
        ("store prune --store=", "empty name"),
        ("train mlp --store=", "empty name"),
        ("train mlp --group S9", "past the limit"),
        ("check mine.py", "run pytest mine.py"),
        ("report", "there is no"),
        ("sweep absent.toml", "No such file"),
    ],
)
def test_bad_input_gets_one_line_and_no_work(command, own_store, words, message):
    refused(command(*words.split()), message)
    assert not list_stored_runs(own_store)


def test_carries_lists_every_table(command):
    rows = json.loads(command("carries", "--base", 4, "--json")[1])
    assert (len(rows), rows[0]["kind"], rows[0]["associativity"]) == (16, "single", 1)
    assert len(command("carries", "--base", 4, "--families")[1].splitlines()) == 5


def test_prune_deletes_only_what_we_wrote(command, own_store, monkeypatch):
    from numberform.measures.helices import helix

    with monkeypatch.context() as older:
        older.setattr(digests, "hash_modules", lambda *modules: "older")
        (stale,) = train(Adder(5, epochs=1), 1, device="cpu")
    good, damaged = train(Adder(5, epochs=1), 2, device="cpu")
    helix(stale)
    damaged.path.write_bytes(damaged.path.read_bytes()[:-9])
    theirs = ["notes.txt", "runs/mine.safetensors", f"measures/{stale.path.stem}/notes.json"]
    for name in theirs:
        (own_store / name).write_bytes(good.path.read_bytes())
    listing = json.loads(command("store", "list", "--json")[1])
    assert sorted(row["state"] for row in listing["runs"]) == ["current", "damaged", "stale"]
    assert listing["bytes"] > 0
    assert json.loads(command("store", "show", good.path.stem, "--json")[1])["base"] == 5
    assert "Would delete 2 runs" in command("store", "prune", "--dry-run")[1]
    assert "Deleted 2 runs" in command("store", "prune", "--yes")[1]
    assert good.path.exists()
    assert "Deleted 1 run" in command("store", "prune", "--all", "--yes")[1]
    left = {str(p.relative_to(own_store)) for p in own_store.rglob("*") if p.is_file()}
    assert left == set(theirs)


@pytest.mark.parametrize("words", [(), ("--all",), ("rnn-*",), ("--json", "rnn-*")])
@pytest.mark.parametrize("answer", [None, "", "n", "y"])
def test_a_healthy_run_is_pruned_only_once_agreed(command, monkeypatch, words, answer):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(digests, "hash_modules", lambda *modules: "another checkout")
        healthy, damaged = train(Adder(2, epochs=0), 2, device="cpu")
    damaged.path.write_bytes(b"cut short")
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{answer}\n"))
    sys.stdin.isatty = lambda: answer is not None
    status, _, shown = command("store", "prune", *words)
    assert "1 run of Adder(base=2, epochs=0): stale" in shown
    assert (healthy.path.exists(), damaged.path.exists()) == (bool(status), False)
    assert status == (answer != "y")


@pytest.mark.parametrize("words", ["gru --base 2", "lstm --base 2 --loss mse"])
def test_train_reaches_the_gated_adders(command, words):
    status, out, _ = command("train", *words.split(), "--epochs", 1, "--device", "cpu")
    assert (status, words.split()[0].upper() in out, "helix" in out) == (0, True, True)


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("transformer --modulus 5 --op sub --width 8 --embedding-width 8", "op='sub'"),
        ("mlp --modulus 7 --op div --checkpoints 2", "Modular(modulus=7, op='div'"),
        ("mlp --group D3 --betas 0.9 0.98", "Group(group='D3'"),
        ("mlp --table t.npy", "Table(answers=<3 by 3"),
    ],
)
def test_train_reaches_every_table(command, tmp_path, words, shown):
    np.save(tmp_path / "t.npy", np.eye(3, dtype=int))
    options = "--steps", 2, "--device", "cpu", "--plot", "run.png"
    status, out, _ = command("train", *words.split(), *options)
    assert (status, shown in out, "circle" in out) == (0, True, "group" not in words)


def test_a_sweep_reads_each_spelling_of_a_value(tmp_path):
    text = 'network = "gru"\n[grid]\nbase = 3\ncarry = {lowest=-1}\nbetas = [0.9, 0.98]'
    (tmp_path / "g.toml").write_text(text)
    grid = read_grid(tmp_path / "g.toml")
    config = grid.make_config(*grid.points)
    assert (config.task.rule, config.optimiser.betas) == (balanced(3).carry, (0.9, 0.98))


GRID = """\ufeffnetwork = "mlp"\r
seeds = [4, 2]\r
[grid]\r
modulus = 11\r
steps = 30\r
weight_decay = [1, 1e6]\r
"""


def test_a_sweep_has_a_row_per_run_with_its_error_if_it_failed(command, tmp_path, own_store):
    (tmp_path / "g.toml").write_text(GRID)
    words = "sweep", "g.toml", "--device", "cpu"
    assert command(*words, "--dry-run")[1].startswith("4 runs, 4 to train: about 0:00:0")
    assert not own_store.exists()
    status, _, error = command(*words)
    rows = list(csv.DictReader((tmp_path / "reports/g.csv").read_text().splitlines()))
    assert (status, [row["seed"] for row in rows]) == (0, ["2", "4"] * 2)
    assert ["diverged" in row["error"] for row in rows] == [False, False, True, True]
    assert float(rows[0]["train_accuracy"]) > 0.5
    assert "2 runs failed" in error
    assert (tmp_path / "reports/g.png").exists()
    assert command(*words, "--dry-run")[1].startswith("4 runs, 2 to train")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('network = "mlp"\n[grid]\nweight_decy = [1]', "did you mean weight_decay?"),
        ('network = "mlp"\nsteps = 3', "config fields go under [grid]"),
        ('network = "cnn"', "network must be"),
        ('network = "rnn"', "needs base"),
        ('network = "rnn"\n[grid]\nbase = [3, 1]', "base must be from"),
        ('network = "rnn"\n[grid]\nbase = []', "no values"),
        ('network = "rnn"\n[grid]\nbase = 3\ncarry = ["balanced", 7]', "carry table must be"),
        ('network = "mlp"\n[plot]\ny = "r2"', "y must be one of"),
        (f'network = "mlp"\nseeds = 10000\n[grid]\nsteps = {list(range(11))}', "110,000 runs"),
        ('network = "mlp"\nseeds = 10000\n[grid]\nsteps = 9000000', "core-hours"),
        ("network = mlp", "line 1"),
        ('network = "mlp"\n[grid]\nweight_decay = [1, 1.0]', "lists a value twice"),
        ('network = "rnn"\n[grid]\nbase = 3\ncarry = {least=-1}', "carry must be"),
        ('network = "absent.py:experiment"', "there is no file absent.py"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(command, tmp_path, own_store, text, message):
    (tmp_path / "g.toml").write_text(text)
    refused(command("sweep", "g.toml"), message)
    assert not own_store.exists()


def test_a_sweep_replaces_only_what_a_sweep_wrote(command, tmp_path, own_store):
    (tmp_path / "g.toml").write_text('network = " MLP"\n[grid]\nmodulus = 5\nsteps = 0')
    for theirs in "mine.csv", "other.png":
        (tmp_path / theirs).write_text("seed,error\n1,none\n")
        refused(command("sweep", "g.toml", "--out", theirs[:-3] + "csv"), "no sweep wrote it")
        assert (tmp_path / theirs).read_text() == "seed,error\n1,none\n"
    assert not own_store.exists()
    assert [command("sweep", "g.toml", "--device", "cpu")[0] for _ in range(2)] == [0, 0]


def test_a_sweeps_values_stay_text(command, tmp_path):
    (tmp_path / "f.py").write_text(
        "import numberform\ndef f(n): return numberform.Modular(5, steps=0)"
    )
    (tmp_path / "g.toml").write_text('network = "f.py:f"\n[grid]\nn = ["=1+1", "$5_%$", -2]')
    assert command("sweep", "g.toml", "--device", "cpu")[0] == 0
    rows = csv.DictReader((tmp_path / "reports/g.csv").read_text().splitlines())
    assert [row["n"] for row in rows] == ["'=1+1", "$5_%$", "-2"]


def test_a_sweeps_plot_counts_the_runs_that_never_got_there_and_pools_nothing_in_silence():
    plot = {"x": "lr", "y": "generalised", "by": "width"}
    grid = Grid("mlp", {"lr": 0.1, "width": 8, "modulus": [5, 7], "steps": 400}, 5, plot)
    steps = {5: [100, 196, 284, None, None], 7: [100, 150, 196, 250, 300]}
    rows = [
        point | {"generalised": step} for point in grid.points for step in steps[point["modulus"]]
    ]
    panels, title = make_figure(grid, rows)
    medians = {panel["title"]: list(panel["series"][0]["y"]) for panel in panels}
    assert medians == {"modulus = 5": [284], "modulus = 7": [196]}
    assert "2 runs never got there" in title
    many = Grid("mlp", {"lr": 0.1, "width": 8, "modulus": range(5, 20)}, 1, plot)
    assert (
        "pooled over modulus" in make_figure(many, [p | {"generalised": 1} for p in many.points])[1]
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/sweeps/*.toml")), ids=lambda p: p.stem)
def test_the_shipped_sweeps_are_valid(command, path):
    assert "to train" in command("sweep", path, "--dry-run")[1]
