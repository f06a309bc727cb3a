"""`locate_variable` on networks whose mechanism is known."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from numberform import locate_variable
from numberform.commands.parser import main
from numberform.fits.probes import score_probes, split_examples
from numberform.fits.sites import list_calls
from numberform.measures.locating.runners import Runner, open_runner
from tests.synthetic import build_exact_adder

BASE = 12
X = np.random.default_rng(0).integers(BASE, size=(600, 4))
TOTALS = (X[:, 0] + X[:, 1]) % BASE


def get_answers(x, totals):
    return (totals + x[:, 3]) % BASE


def embed_on_ring(values):
    angles = 2 * torch.pi * values / BASE
    return torch.stack([angles.cos(), angles.sin()], -1)


class Planted(nn.Module):
    """Adds its last token to the total of its first two, which "planted" holds at position 2.

    "decoy" holds the same total earlier, and nothing reads it. Other units hold the last token.
    """

    def __init__(self):
        super().__init__()
        self.embed, self.drop = nn.Embedding(BASE, 8), nn.Dropout(0.5)
        self.decoy, self.planted, self.late = nn.Identity(), nn.Identity(), nn.Identity()
        self.register_buffer("mix", torch.linalg.qr(torch.randn(16, 16))[0])

    def forward(self, x):
        units = [embed_on_ring(x), torch.zeros(*x.shape, 6), self.embed(x)]
        state = torch.cat(units, -1)
        state[:, 2, :2] = embed_on_ring(x[:, 0] + x[:, 1])
        state[:, 2, 2:4] = embed_on_ring(x[:, 3])
        self.decoy(state @ self.mix)
        state = self.drop(self.planted(state @ self.mix)) @ self.mix.T
        total, last = (torch.complex(*state[:, 2, i : i + 2].T) for i in (0, 2))
        answer = self.late(torch.view_as_real(total * last))
        return 10 * answer @ embed_on_ring(torch.arange(BASE)).T


@pytest.fixture
def planted():
    torch.manual_seed(0)
    return Planted()


def test_the_planted_site_is_found_and_the_decoy_is_only_readable(planted):
    result = locate_variable(planted, X, TOTALS, expected=get_answers)
    assert (result.site, result.position, result.shape.kind) == ("planted", 2, "ring")
    assert result.probe_accuracy["decoy"][2] > 0.95 > 0.2 > result.shuffled_accuracy["decoy"][2]
    assert result.patch_accuracy["planted"][2] > 0.9 > 0.1 > result.control_accuracy["planted"][2]
    assert result.patch_accuracy["decoy"][2] == 0
    assert np.isnan(result.patch_accuracy["planted"][[0, 1, 3]]).all()
    assert (
        result.patch_logit_difference["planted"][2] > 0 > result.patch_logit_difference["decoy"][2]
    )
    assert result.patch_probability["planted"][2] > 0.5 > result.control_probability["planted"][2]
    assert result.shape_accuracy > 0.9
    assert 'readable, but not used, at "decoy"' in result.reading
    assert len(result.plot().axes) == 5  # with two colour bars
    assert planted.drop.training


def test_a_decoy_alone_is_readable_but_not_used(planted):
    x, totals = torch.tensor(X), torch.tensor(TOTALS)
    result = locate_variable(planted, x, totals, expected=get_answers, sites="dec*")
    assert (result.status, result.site, result.position) == ("unused", None, None)
    assert "readable, but not used" in result.reading


def test_a_variable_that_changes_no_expected_answer_is_undecided(planted):
    result = locate_variable(planted, X, TOTALS, expected=lambda x, _: get_answers(x, TOTALS))
    assert result.status == "undecided"
    assert "only 0 held-out examples" in result.reading


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_a_gpu_gives_the_cpus_result_and_the_module_stays_where_it_was(planted):
    for model, expected_site in (planted, "planted"), (Counter(nn.GRU), None):
        with open_runner(model, X, -1, "auto") as runner:
            assert runner.device.type == "cuda"
        cpu, gpu = (
            locate_variable(model, X, TOTALS, expected=get_answers, device=device)
            for device in ("cpu", "cuda")
        )
        assert cpu.site == gpu.site == expected_site
        for site, row in cpu.patch_accuracy.items():
            assert np.allclose(gpu.patch_accuracy[site], row, atol=0.02, equal_nan=True)
        assert next(model.parameters()).device.type == "cpu"


class Counter(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.embed, self.head = nn.Embedding(BASE, 8), nn.Linear(24, BASE)
        self.core = layer(8, 24, batch_first=True)

    def forward(self, x):
        return self.head(self.core(self.embed(x))[0])


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_remembered_token_is_followed_through_a_recurrent_layers_steps(layer):
    torch.manual_seed(0)
    model, x = Counter(layer), torch.tensor(X)
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(80):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x)[:, -1], x[:, 1] % 2).backward()
        optimiser.step()
    result = locate_variable(model, x, x[:, 1] % 2, expected=lambda x, bit: bit, sites="core*")
    state = "core.cell_l0" if layer is nn.LSTM else "core.hidden_l0"
    assert result.patch_accuracy[state][2] > 0.8
    assert result.patch_accuracy["core"][2] < 0.05  # the layer's output is not its memory
    assert result.site.startswith("core.")


def test_a_runs_carry_is_found_in_its_column():
    run, _ = build_exact_adder(7)
    x = np.random.default_rng(0).integers(7, size=(400, 2, 3))
    carries = x[:, :, 0].sum(1) >= 7
    result = locate_variable(
        run, x, carries, expected=lambda x, c: (x[:, :, 1].sum(1) + c) % 7, answer_position=1,
        sites="hidden",
    )  # fmt: skip
    assert (result.site, result.position) == ("hidden", 0)


class Untrained(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.wpe = nn.Embedding(BASE, 16), nn.Embedding(4, 16)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.head = nn.Linear(16, BASE)

    def forward(self, x):
        return self.head(self.block(self.embed(x) + self.wpe.weight))


def simulate_nulls(seed):
    """The status for untrained networks, and for random variables in a network that works."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    x, count = rng.integers(BASE, size=(200, 4)), rng.choice([2, 3, 4, 6, 12])
    untrained = Untrained() if seed % 2 else Counter(nn.GRU)
    noise, answers = rng.integers(count, size=len(x)), get_answers(x, x[:, 0] + x[:, 1])
    cases = {
        "untrained, sum": (untrained, x[:, 0], lambda x, v: get_answers(x, v + x[:, 1])),
        "untrained, copy": (untrained, x[:, 3] % count, lambda x, v: v),
        "random variable": (Planted(), noise, lambda x, v: (answers + v - noise) % BASE),
    }
    return {
        name: locate_variable(model, x, values, expected=expected, seed=seed).status
        for name, (model, values, expected) in cases.items()
    }


@pytest.mark.parametrize("seed", range(6))
def test_nothing_is_used_in_an_untrained_network_or_of_a_random_variable(seed):
    statuses = simulate_nulls(seed)
    assert statuses == dict.fromkeys(statuses, "unused") | {"random variable": "unreadable"}


@pytest.mark.parametrize("unit_count", [5, 500])
def test_a_probe_reads_a_line_among_larger_noise_and_not_a_coin(unit_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=400)
    states = rng.normal(size=(400, 4)) @ rng.normal(size=(4, unit_count))
    states[:, 0] = labels / 100
    accuracy, control = score_probes(states, labels, *split_examples(labels, rng))
    assert accuracy > 0.95 > 0.3 > control


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": [[1, 2, 3], *X[1:].tolist()]}, "ragged: row 0 has 3 tokens and row 1 has 4"),
        ({"inputs": ["a"] * len(X)}, "prompts for a named model"),
        ({"inputs": X + 5}, "could not be run on the inputs"),
        ({"inputs": np.tile(X[:10], (60, 1)), "values": np.tile(TOTALS[:10], 60)}, "10 distinct"),
        ({"values": np.ones(len(X))}, "only one value, 1.0"),
        ({"values": TOTALS[1:]}, r"shape \[600\], not \[599\]"),
        ({"values": np.linspace(0, 1, len(X))}, "Bin a continuous variable"),
        ({"values": np.where(TOTALS, TOTALS, np.nan)}, "NaN"),
        ({"expected": lambda x, v: x[:, :2]}, "several tokens"),
        ({"expected": lambda x, v: v + 1}, "tokens from 0 to 11"),
        ({"expected": lambda x, v: 3}, "one answer for each of 600"),
        ({"sites": "hidden"}, "among embed, decoy, planted"),
        ({"device": "tpu"}, "auto, cpu or cuda"),
        ({"model": Planted}, "a run, a module or a name"),
    ],
)
def test_bad_input_is_named(planted, changes, message):
    arguments = {"model": planted, "inputs": X, "values": TOTALS, "expected": get_answers}
    with pytest.raises(ValueError, match=message):
        locate_variable(**arguments | changes)


WORDS = [*"abcdefgh", "is", "then", "x", "y", "z", "w"]


@pytest.fixture(scope="module", params=["gpt2", "llama", "mamba"])
def language_model(request, tmp_path_factory):
    """The directory of a small, untrained model with a tokenizer of whole words."""
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    directory = tmp_path_factory.mktemp(request.param)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        request.param, vocab_size=len(WORDS), intermediate_size=32, initializer_range=0.5, **sizes
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "w"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(directory / "tokenizer.json"))
    return directory


def test_skipping_earlier_blocks_and_tokens_gives_the_full_passs_logits(language_model):
    with open_runner(language_model, ["a b is c", "x d then y", "y y a a"], -1, "auto") as runner:
        assert bool(runner.blocks) == ("mamba" not in language_model.name)
        calls, rng = list_calls(runner.forward, runner.x[0]), np.random.default_rng(0)
        patches = [
            (address, rng.normal(size=(3, call.shape[-1])).astype(np.float32))
            for call in calls
            if call.example_axis == 0 and call.token_axis == 1
            for address in call.list_positions()
        ]
        ways = runner.prepare_patches(runner.x), Runner.prepare_patches(runner, runner.x)
        fast, full = ([run_patched(*patch) for patch in patches] for run_patched in ways)
        torch.testing.assert_close(fast, full, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("language_model", ["gpt2"], indirect=True)
def test_the_command_reads_prompts_values_and_answers(language_model, tmp_path, capsys):
    def run_command(rows, header="Prompt,value,answer", *options):
        (path := tmp_path / "prompts.csv").write_text("\r\n".join([header, *rows]), "utf-8-sig")
        capsys.readouterr()
        status = main(["locate", str(language_model), str(path), *options])
        return capsys.readouterr()[status]

    starts = [f"{first} {second}" for first in "xyzw" for second in "xyz"]
    rows = [f"{s} {WORDS[v]} then,{v},{WORDS[v + 1]}" for s in starts for v in range(4)]
    options = "--json", "--plot", str(tmp_path / "figure.png")
    result = json.loads(run_command(rows, "prompt,value,answer", *options))
    assert (result["site"], result["values"]) == (None, [0, 1, 2, 3])
    assert result["probe_accuracy"]["transformer.wte"][2] == 1
    assert (tmp_path / "figure.png").exists()
    assert "'a then' has 2" in run_command([*rows, "a then,0,b"])
    assert "'b c' is 2" in run_command([row.replace(",b", ",b c") for row in rows])
    assert "context column" in run_command([*rows, "x x a then,0,c"])
    assert "column named value" in run_command(rows, "prompt,label,answer")
    with_contexts = [f"{row},{row[0]}" for row in rows]
    assert "held-out" in run_command(with_contexts, "prompt,value,answer,context")
    assert "no row with the context" in run_command(
        [*with_contexts, "a a a then,0,c,lone"], "prompt,value,answer,context"
    )


class Parity(nn.Module):
    """Holds its first token as a sign along one axis, beside a small code for each value."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(BASE, 1 + BASE)
        signs = (-1.0) ** torch.arange(BASE)[:, None]
        self.embed.weight.data = torch.cat([10 * signs, torch.eye(BASE)], 1)

    def forward(self, x):
        return self.embed(x)[:, 0, 1:] * 10


def test_an_oscillation_along_one_axis_is_not_patched_as_a_ring():
    result = locate_variable(Parity(), X, X[:, 0], expected=lambda x, values: values)
    assert (result.site, result.shape.kind, result.shape.period) == ("embed", "none", 2)
    assert np.isnan(result.shape_accuracy)
