"""Runs from checkpoints that were trained elsewhere, and their learning coefficients."""

import math
import pickle

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import numberform
from numberform import Adder, Modular, Table, load_run
from numberform.fits import Sampler, estimate_llc, search_llc
from numberform.fits.sites import BATCH
from numberform.measures import circles, circuits, singular
from numberform.measures.summary import summarise_run
from numberform.models import Arithmetic
from tests.hand_built import KEY, SUMS, Clock, Lookup, P, Waves, load_module_run

TINY = Modular(7, embedding_width=8, width=8, steps=30)


def test_checkpoints_with_their_split_give_the_run_that_was_trained(tmp_path):
    (trained,) = numberform.train(TINY, seeds=[3], workers=1)
    files = {step: tmp_path / f"{step}.safetensors" for step in reversed(trained.checkpoints)}
    for step, file in files.items():
        save_file({n: w.copy() for n, w in trained.checkpoints[step].items()}, file)
    run = load_run(Table(TINY.task.answers, split=trained.split), TINY.network, files)
    kept = np.isin(trained.curves["step"], list(files))
    assert run.curves.keys() == trained.curves.keys() - {"lr"}
    for name, curve in run.curves.items():
        assert curve == pytest.approx(trained.curves[name][kept], rel=1e-4), name
    assert np.array_equal(run.embeddings, trained.embeddings[kept])
    assert np.array_equal(run.at(0).embedding, trained.embeddings[0])
    assert summarise_run(run)["test_accuracy"] == trained.curves["test_accuracy"][-1]
    assert (
        circles.measure_circle_ablations(run).keys()
        == circles.measure_circle_ablations(trained).keys()
    )


def test_without_the_split_nothing_is_called_a_test():
    run = pickle.loads(pickle.dumps(load_module_run(Waves)))
    assert (list(run.curves), run.curves["accuracy"][0]) == (["step", "accuracy", "loss"], 1)
    assert "test" not in repr(run) + repr(run.panels()[0])
    row = summarise_run(run)
    assert (row["test_accuracy"], row["outcome"], row["accuracy"]) == (None, None, 1)
    for asks in lambda: run.split, lambda: run.at(0).curves["test_accuracy"]:
        with pytest.raises((AttributeError, KeyError), match="split=mask"):
            asks()
    assert circuits.progress_curves(run, KEY)["excluded"][0] > 1


def test_weights_are_found_under_prefixes_and_keys(tmp_path):
    weights = Clock(P).state_dict()
    wrapped = {f"module._orig_mod.{name}": w for name, w in weights.items()}
    torch.save({"epoch": 3, "model": wrapped}, tmp_path / "a.pt")
    torch.save({"all": [{n: 0 * w for n, w in weights.items()}, weights]}, tmp_path / "b.pt")
    checkpoints = {0: (tmp_path / "b.pt", "all.0"), 5: str(tmp_path / "a.pt"), 9: wrapped}
    assert load_run(SUMS, Clock, checkpoints).curves["accuracy"].tolist() == [0, 1, 1]


def test_no_code_in_a_checkpoint_is_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"model": Clock(P).state_dict(), "config": Touch()}, tmp_path / "a.pt")
    assert load_run(SUMS, Clock, tmp_path / "a.pt").curves["accuracy"][0] == 1
    assert not (tmp_path / "touched").exists()


WEIGHTS = Clock(P).state_dict()


@pytest.mark.parametrize(
    ("checkpoints", "message"),
    [
        ({"W_E": WEIGHTS["W_E"], "W_out": WEIGHTS["W_U"]}, "lacks W_U.*has W_out"),
        (WEIGHTS | {"W_U": WEIGHTS["W_U"] * math.nan}, "not finite"),
        ({}, "from 1 to"),
        ({-1: WEIGHTS}, "whole number"),
        ({"500": "a.pt"}, "whole number"),
        (["a.pt", "b.pt"], "by their steps"),
        ("absent.pt", "no file"),
    ],
)
def test_a_mistake_is_named(checkpoints, message):
    with pytest.raises(ValueError, match=message):
        load_run(SUMS, Clock, checkpoints)


def test_a_large_table_is_read_a_batch_at_a_time():
    sizes = []

    class Watched(Waves):
        def forward(self, x):
            sizes.append(len(x))
            return super().forward(x)

    run = load_module_run(Watched, Arithmetic(67))
    x = torch.tensor(np.indices((67, 67)).reshape(2, -1).T)
    logits, hidden = run.logits(), run.activations("after relu")
    assert max(sizes) <= BATCH < len(x)
    assert np.allclose(logits.reshape(len(x), -1), run.model(x).detach(), atol=1e-4)
    assert np.allclose(hidden[:, :, 1] @ run.unembedding.T, logits, atol=1e-4)


def test_torch_gives_the_kernels_loss_and_gradient():
    run = load_run(TINY.task, TINY.network, TINY.create_initial_weights(0))
    x, y = singular.get_training_examples(run)
    kernel, plain = (
        singular._build_kernel_landscape(run, x, y, 2.0),
        singular._build_torch_landscape(run, x, y, 2.0),
    )
    assert np.array_equal(kernel.centre, plain.centre)
    moved = kernel.centre * np.float32(1.1)
    assert (plain.loss(moved), plain.chance) == pytest.approx((kernel.loss(moved), kernel.chance))
    slopes = [each.gradient(moved, np.random.default_rng(0))[1] for each in (kernel, plain)]
    np.testing.assert_allclose(*slopes, atol=1e-5)


def test_an_adder_has_an_estimate_and_at_its_start_it_is_flawed():
    adder = Adder(3)
    run = load_run(adder.task, adder.network, adder.create_initial_weights(0))
    sampler = Sampler(1e-4, 100, 100, draws=3, burn_in=0, num_chains=1)
    (found,) = singular.measure_llc(run, sampler, [0], [1.0])
    assert found["chance"] == pytest.approx(math.log(3))
    assert "chance" in found["flaw"]


def build_quadratic_loss(curvatures):
    """The loss and gradient of Σ h w²/2."""

    def compute_loss(w):
        return curvatures @ (w * w) / 2

    return compute_loss, lambda w, rng: (compute_loss(w), curvatures * w), np.zeros(len(curvatures))


def test_the_search_finds_half_the_rank():
    found = search_llc(*build_quadratic_loss(np.repeat([1.0, 0.0], 100)), nbeta=5000)
    assert found.value == pytest.approx(50, rel=0.15)
    assert (found.flaw, len(found.localizations)) == (None, 2)


def test_the_search_finds_a_quarter_for_each_quartic_direction():
    def compute_gradient(w, rng=None):
        return (w * w) @ (w * w), 4 * w * w * w

    found = search_llc(lambda w: compute_gradient(w)[0], compute_gradient, np.zeros(200), nbeta=1e5)
    assert found.value == pytest.approx(50, rel=0.15)


def test_an_estimate_that_moves_with_the_localization_is_valid_only_at_a_given_one():
    curvatures = np.geomspace(1e-4, 1, 200)
    found = search_llc(*build_quadratic_loss(curvatures), nbeta=100)
    assert (found.value, len(found.panels())) == (None, 1)
    assert "localization" in found.flaw
    fixed = search_llc(*build_quadratic_loss(curvatures), nbeta=100, localization=100)
    assert fixed.value == pytest.approx(np.sum(curvatures / (curvatures + 1)) / 2, rel=0.15)
    assert "Compare it only" in fixed.reading


def test_the_search_finds_no_value_where_no_step_size_suits_every_direction():
    found = search_llc(
        *build_quadratic_loss(np.geomspace(1e-4, 1, 200)), nbeta=1e6, localization=10
    )
    assert found.value is None
    assert "no valid estimate" in found.reading


def test_a_chain_that_sits_just_below_the_loss_of_guessing_is_flawed():
    def compute_gradient(w, rng):
        return 0.97, 0 * w

    sampler = Sampler(1e-3, 100, 1, draws=5, burn_in=0)
    flaws = [
        estimate_llc(lambda w: 0, compute_gradient, [0.0], sampler, chance=c).flaw for c in (1, 2)
    ]
    assert "chance" in flaws[0]
    assert flaws[1] is None


@pytest.mark.slow
def test_a_regular_network_has_half_its_parameters():
    """Each of its 4 × 4 × 4 weights is one logit, under the squared error."""
    task = Arithmetic(4)
    run = load_run(task, Lookup, {"logits": np.eye(4)[task.answers]}, loss="mse")
    assert singular.learning_coefficient(run, 100, nbeta=1e5).value == pytest.approx(32, rel=0.15)


def test_a_claim_takes_runs_that_were_trained_elsewhere(project):
    project.write("""
        import numpy as np, torch
        from torch import nn

        def network(tokens):
            return nn.Sequential(nn.Embedding(tokens, 4), nn.Flatten(), nn.Linear(8, tokens))

        @claim("at-chance")
        def test_at_chance(evidence, tmp_path):
            task, runs = Table(np.add.outer(range(7), range(7)) % 7), []
            for seed in range(6):
                torch.manual_seed(seed)
                torch.save(network(7).state_dict(), tmp_path / "a.pt")
                runs.append(load_run(task, network, {0: tmp_path / "a.pt"}))
            evidence.below(0.5, [run.curves["accuracy"][-1] for run in runs])
    """)
    assert project.run().ret == 0
    assert project.verdicts == {("at-chance",): "replicated"}
