"""`explain`, on algorithms that are written down, on their near misses, and on trained networks."""

import json
from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from torch import nn

import numberform
from numberform import Adder, Experiment, Modular, Table, explain, load_run
from numberform.fits import distance_irrelevance, irreducibles, log_order
from numberform.fits.representations import compute_quotients, name_representations
from numberform.fits.table_rules import find_group
from numberform.measures import circuits, neurons
from numberform.measures.operands import OperandLookup, find_operand_lookups
from numberform.measures.pizza import gradient_symmetricity
from numberform.models import Arithmetic, Group, Transformer
from tests.hand_built import (
    KEY,
    SUMS,
    Clock,
    P,
    Pizza,
    Product,
    Steady,
    Waves,
    build_circles,
    load_lookup_run,
    load_module_run,
)

GAP = (SUMS.answers[..., None] - np.arange(P)) % P  # a + b − c
COSINES = sum(np.cos(2 * np.pi * k * GAP / P) for k in KEY)
SMALL = Modular(23, embedding_width=32, width=64, train_fraction=0.8, steps=600)


def draw_noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def build_marked_logits(task, pairs):
    """Noise, with the right answer far ahead on these pairs."""
    return (
        draw_noise(*[task.tokens] * 3) + 20 * np.eye(task.tokens)[task.answers] * pairs[..., None]
    )


@pytest.mark.parametrize(
    ("network", "account", "distance", "symmetric"),
    [(Clock, "clock", 1, False), (Pizza, "pizza", 0, True), (Steady, "neither", 1, True)],
)
def test_each_algorithm_is_named_and_no_other(network, account, distance, symmetric):
    result = explain(load_module_run(network))
    assert (result.account, result.frequencies) == (account, list(KEY))
    assert result.distance_irrelevance == pytest.approx(distance, abs=1e-3)
    assert (result.gradient_symmetricity == pytest.approx(1)) == symmetric
    arguments = {"clock", "pizza", "neither", "memorised", "test"}
    assert {word for word in arguments if word in result.reading} == {account}
    for ablation in result.circuit.ablations.values():
        assert ablation.accuracy < 0.5 < 0.99 < ablation.control
    assert list(result.circuit.ablations) == ["logits", "embedding"]


class Tied(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.embed, self.position = nn.Embedding(tokens + 3, 8), nn.Embedding(2, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16)

    def compute_logits(self, embedded):
        stream = self.layer((embedded + self.position.weight).transpose(0, 1))
        return stream[-1] @ self.embed.weight[3:].T

    def forward(self, x):
        return self.compute_logits(self.embed(x + 3))


def test_gradient_symmetricity_is_its_definition_though_the_read_out_is_tied():
    config = Experiment(Arithmetic(7), Tied)
    run = load_run(config.task, Tied, config.create_initial_weights(0))
    assert find_operand_lookups(run) == (OperandLookup("embed.weight", 0, 3),) * 2
    model, triples = run.model, torch.tensor(list(permutations(range(7), 3)))
    embedded = model.embed(triples[:, :2] + 3).detach().requires_grad_()
    model.compute_logits(embedded).gather(1, triples[:, 2:]).sum().backward()
    cosines = torch.cosine_similarity(*embedded.grad.unbind(1))
    error = cosines.std().item() / 20  # of a mean of 400
    assert gradient_symmetricity(run) == pytest.approx(cosines.mean().item(), abs=4 * error)
    assert run.activations("layer").shape == (7, 7, 2, 8)
    assert explain(run).account == "untrained"


def test_distance_irrelevance_is_its_definition():
    right = draw_noise(P, P) + np.cos(np.subtract.outer(range(P), range(P)) % P)
    laid_out, (a, b) = np.empty((P, P)), np.indices((P, P))
    laid_out[(a + b) % P, (a - b) % P] = right
    result = distance_irrelevance(right[..., None] * (GAP == 0), SUMS.answers)
    assert result == pytest.approx(laid_out.std(0).mean() / laid_out.std())
    with pytest.raises(ValueError, match="cyclic"):
        distance_irrelevance(draw_noise(6, 6, 6), Group("S3").answers)


def test_multiplication_is_read_in_logarithms():
    indices = np.argsort(log_order(23))
    result = explain(load_module_run(partial(Clock, indices=indices), Arithmetic(23, "mul")))
    assert (result.account, result.frequencies, result.log_base) == ("clock", list(KEY), 5)
    assert "log(a) + log(b) − log(c)" in result.reading


def test_a_relabelled_table_is_read_from_its_least_generator():
    indices = np.random.default_rng(0).permutation(P)
    table = Table(np.argsort(indices)[np.add.outer(indices, indices) % P])
    run = load_module_run(partial(Pizza, indices=indices), table)
    result = explain(run)
    turns = np.multiply(KEY, indices[result.log_base]) % P
    assert (result.account, result.frequencies) == ("pizza", np.minimum(turns, P - turns).tolist())
    assert circuits.logit_fit(run, result.frequencies)["r2"] == pytest.approx(result.explained)


def test_subtraction_has_circles_and_no_symmetricity():
    result = explain(load_lookup_run(Arithmetic(P, "sub"), COSINES[:, -np.arange(P)]))
    assert (result.account, set(result.frequencies)) == ("circles", set(KEY))
    assert (result.explained, result.gradient_symmetricity) == (pytest.approx(1), None)
    assert "cosines of a − b − c" in result.reading
    assert result.rule.difference == "a + b"


def test_a_groups_representations_are_named():
    group = Group("S4")
    fixed = (group.elements == range(4)).sum(1) - 1
    sign = np.linalg.det(np.eye(4)[group.elements])
    result = explain(
        load_lookup_run(
            group, (fixed + 0.5 * sign)[compute_quotients(group.answers)][group.answers]
        )
    )
    assert (result.account, result.representations) == ("representations", ["standard", "sign"])
    assert (result.frequencies, result.distance_irrelevance) == ([], None)
    assert result.circuit.shares[result.circuit.key] == pytest.approx([0.8, 0.2])
    table = Group("D4").answers
    assert name_representations(table, irreducibles(table)) == [
        "1-dim #1",
        "1-dim #2",
        "1-dim #3",
        "2-dim",
    ]


def test_it_finds_the_position_that_the_answer_is_read_from():
    run = load_module_run(Waves)
    result = explain(run)
    assert (result.circuit.layer, set(result.frequencies)) == (
        '"before relu", position 1,',
        set(KEY),
    )
    assert circuits.key_frequencies(run) == circuits.key_frequencies(run, "stream") == list(KEY)
    assert neurons.unit_tables(run)[2] == pytest.approx(run.unembedding, abs=1e-5)
    assert neurons.derive_formula(run)["frequencies"] == list(KEY)
    with pytest.raises(ValueError, match=r"after relu.*not 'nowhere'"):
        circuits.key_frequencies(run, "nowhere")


def test_every_frequency_is_a_circuit_only_if_the_units_are_tuned():
    every = load_module_run(partial(Waves, key=range(1, 12), activation=torch.square))
    assert len(explain(every).frequencies) == 11
    assert explain(load_lookup_run(SUMS, every.logits())).account == "no circles"
    with pytest.raises(ValueError, match="derived for ReLUs"):
        neurons.derive_formula(every)


class Manual(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.embed = nn.Embedding(tokens, 4)
        self.hidden, self.read = nn.Linear(8, 6), nn.Linear(6, tokens)

    def forward(self, x):
        return self.read(self.hidden(self.embed(x).flatten(1)).relu())


def test_unit_tables_are_the_weights_of_a_users_mlp():
    run = load_module_run(Manual)
    left, right, votes = neurons.unit_tables(run)
    for drive, half in zip(
        (left, right), np.split(run.weights["hidden.weight"], 2, 1), strict=True
    ):
        assert np.ptp(drive - run.embedding @ half.T, axis=0) == pytest.approx(0, abs=1e-5)
    assert votes == pytest.approx(run.unembedding, abs=1e-5)


SPLIT = draw_noise(P, P) < 0
MIRRORED = SPLIT | SPLIT.T
SMOOTH = np.cumsum(np.cumsum(np.cumsum(draw_noise(P, P, P), 0), 1), 2)
SHUFFLED = Table(np.random.default_rng(0).integers(P, size=(P, P)))
EVERY = np.ones((P, P), bool)


@pytest.mark.parametrize(
    ("task", "logits", "account"),
    [
        (SUMS, draw_noise(P, P, P), "untrained"),
        (SUMS, SMOOTH, "untrained"),
        (SUMS, np.zeros((P, P, P)), "untrained"),
        (SUMS, -COSINES, "untrained"),
        (SUMS, build_marked_logits(SUMS, SPLIT), "memorised"),
        (SUMS, build_marked_logits(SUMS, draw_noise(P, P) < 2), "memorised"),
        (Arithmetic(P, split=SPLIT), build_marked_logits(SUMS, SPLIT) + 0.1 * COSINES, "memorised"),
        (Arithmetic(P, split=SPLIT), build_marked_logits(SUMS, MIRRORED), "memorised"),
        (Arithmetic(P, split=SPLIT), build_marked_logits(SUMS, draw_noise(P, P) < -1), "partial"),
        (SUMS, build_marked_logits(SUMS, EVERY), "no circles"),
        (SUMS, build_marked_logits(SUMS, EVERY) + 0.5 * COSINES, "no circles"),
        (Group("S4"), build_marked_logits(Group("S4"), np.ones((24, 24))), "no representations"),
        (Arithmetic(2), build_marked_logits(Arithmetic(2), np.ones((2, 2))), "no circles"),
        (SHUFFLED, build_marked_logits(SHUFFLED, EVERY), "no group"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_finds_nothing_where_there_is_nothing(task, logits, account):
    result = explain(load_lookup_run(task, logits))
    assert (result.account, result.frequencies, result.representations) == (account, [], [])
    assert (result.explained, result.formed) == (None, None)
    assert {"partial": "partly", "no group": "no group"}.get(account, account) in result.reading
    assert ("test" in result.reading.split()) == (task.split is not None)
    assert result.panels()


def test_the_circuit_is_dated_and_drawn(tmp_path):
    memorised = build_marked_logits(SUMS, SPLIT)
    stages = (
        draw_noise(P, P, P),
        memorised,
        memorised + 0.2 * COSINES,
        memorised + 9 * COSINES,
        COSINES,
    )
    result = explain(load_lookup_run(Arithmetic(P, split=SPLIT), *stages))
    assert (result.formed, result.generalised) == (300, 300)
    assert "formed between steps 200 and 300" in result.reading
    assert list(result.history.values()) == sorted(result.history.values())
    result.plot(tmp_path / "found.svg")
    assert len(result.panels()) == 4
    assert (tmp_path / "found.svg").stat().st_size


def test_as_group_undoes_any_labels():
    rng, table = np.random.default_rng(0), Group("D5").answers
    scrambled = rng.permutation(10)[table][np.ix_(rng.permutation(10), rng.permutation(10))]
    group = find_group(scrambled)
    assert (group.table[np.ix_(group.left, group.right)] == scrambled).all()
    assert [r.dimension for r in group.representations] == [1, 2, 2]
    assert find_group(SHUFFLED.answers) is None
    assert (find_group(Arithmetic(13, "div").answers).order == log_order(13)).all()


def test_the_shipped_transformer_has_a_layer_to_read():
    config = Experiment(Arithmetic(7), Transformer(embedding_width=8, heads=2, width=12))
    run = load_run(config.task, config.network, config.create_initial_weights(0))
    assert [table.shape for table in neurons.unit_tables(run)] == [(7, 12)] * 3


def test_the_command_explains_a_trained_run_by_name_and_by_file(command, tmp_path):
    (run,) = numberform.train(SMALL, seeds=1, workers=1)
    status, out, _ = command("explain", run.path.stem, "--json", "--plot")
    result = json.loads(out)
    assert (status, result["account"], (tmp_path / "explain.png").exists()) == (0, "clock", True)
    from_weights = neurons.derive_formula(run)
    strongest = from_weights["frequencies"][np.argmax(from_weights["coefficients"])]
    assert strongest in result["frequencies"]
    assert command("explain", run.path)[1].split() == result["reading"].split()
    memorised = min(s for s in run.checkpoints if run.at(s).curves["train_accuracy"][-1] >= 0.99)
    assert memorised < result["formed"]
    early = run.at(memorised)
    for each in early, load_run(SMALL.task, SMALL.network, early.weights):
        assert explain(each).account == "memorised"


NETWORKS = """
from tests.hand_built import Clock, Pizza, Product
class Noisy(Pizza):
    def forward(self, x):
        return super().forward(x) * (x[:, :1] ** 2 + x[:, 1:]).sin()
def FixedSize(tokens):
    return Product(23)
class Broken(Clock):
    def forward(self, x):
        return self.missing
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "nets.py").write_text(NETWORKS)
    torch.save({"model": Pizza(P).state_dict()}, tmp_path / "a=b.pt")
    np.save(tmp_path / "split.npy", SPLIT)
    np.save(tmp_path / "table.npy", SUMS.answers)


def test_the_command_takes_checkpoints(command, files):
    network = "--network", "nets.py:Pizza"
    assert "pizza" in command("explain", "a=b.pt", *network, "--modulus", P)[1]
    known = "--table", "table.npy", "--split", "split.npy", "--json"
    result = json.loads(command("explain", "5=a=b.pt", "9=a=b.pt", *network, *known)[1])
    assert (result["formed"], result["scores"]["test"]) == (5, 1)


def test_the_command_reads_a_table_and_a_split_in_each_csv_layout(command, files, tmp_path):
    pairs = np.argwhere(EVERY)
    layouts = [
        (SUMS.answers, SPLIT),
        (np.c_[pairs, SUMS.answers.ravel()], np.argwhere(SPLIT)),
        (np.c_[pairs, SUMS.answers.ravel()][::-1], np.c_[pairs, SPLIT.ravel()]),
    ]
    arguments = "explain", "a=b.pt", "--network", "nets.py:Noisy", "--json"
    expected = command(*arguments, "--table", "table.npy", "--split", "split.npy")
    assert 0.1 < json.loads(expected[1])["scores"]["train"] < 0.9
    for table, split in layouts:
        np.savetxt(tmp_path / "table.csv", table, "%d", ",")
        np.savetxt(tmp_path / "split.tsv", split, "%d", "\t")
        assert command(*arguments, "--table", "table.csv", "--split", "split.tsv") == expected


@pytest.mark.parametrize("network", ["Product", "FixedSize"])
def test_the_command_tries_a_multiplication_with_zero(command, files, tmp_path, network):
    torch.save(Product(P).state_dict(), tmp_path / "b.pt")
    arguments = "b.pt", "--network", f"nets.py:{network}", "--modulus", P, "--op", "mul", "--json"
    result = json.loads(command("explain", *arguments)[1])
    assert (result["scores"]["whole"], result["frequencies"]) == (1, list(KEY))


def test_the_command_takes_a_stored_run_of_the_users_network(command, files):
    (run,) = numberform.train(Experiment(SUMS, Pizza, steps=0), seeds=1, workers=1)
    assert "--network FILE.py:NAME" in command("explain", run.path.stem)[2]
    assert "pizza" in command("explain", run.path.stem, "--network", "nets.py:Pizza")[1]
    assert "not the network" in command("explain", run.path.stem, "--network", "nets.py:Clock")[2]


def test_the_command_needs_no_code_of_the_training_recipe(command):
    config = Modular(5, steps=2, measures={"one": lambda run: 1})
    for each in config, config.experiment:
        (run,) = numberform.train(each, seeds=1, workers=1, retrain=True)
        assert command("explain", run.path.stem)[1].strip() == str(explain(run))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nothing", "no run in"),
        ("a=b.pt", "give --network"),
        ("a=b.pt --modulus 23", "need their --network"),
        ("a=b.pt --modulus 29 --network nets.py:Pizza", "in place of"),
        ("a=b.pt --modulus 23 --network nets.py:Other", "defines no 'Other'"),
        ("a=b.pt --modulus 23 --network nets.py:Broken", "Broken.forward (nets.py, line 10)"),
        ("a=b.pt --modulus 23 --network Pizza", "FILE.py:NAME"),
        ("a=b.pt a=b.pt --modulus 23 --network mlp", "its step"),
        ("1=a.pt 1=b.pt --modulus 23 --network mlp", "have the step 1"),
        ("a=b.pt --split split.npy", "are for checkpoints"),
    ],
)
def test_the_command_names_a_mistake(command, files, arguments, message):
    status, _, error = command("explain", *arguments.split())
    assert (status, error.count("\n")) == (1, 1)
    assert message in error


def test_only_one_run_on_a_table_is_explained():
    adder = Adder(3)
    run = load_run(adder.task, adder.network, adder.create_initial_weights(0))
    for given, message in (run, "learn a table"), ([run], "takes one run"):
        with pytest.raises(ValueError, match=message):
            explain(given)


class Complex(nn.Module):
    def __init__(self, tokens):
        super().__init__()
        self.points = nn.Parameter(torch.view_as_complex(build_circles(range(tokens), KEY)))
        self.product = nn.Identity()

    def forward(self, x):
        return (self.product(self.points[x].prod(1)) @ self.points.conj().T).real


def test_a_network_of_complex_numbers_is_explained():
    result = explain(load_module_run(Complex))
    assert (result.account, set(result.frequencies)) == ("clock", set(KEY))
