"""Language models, by directory and by name."""

import calendar
import codecs
import hashlib
import json
import runpy
import shlex
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import safetensors.numpy
import torch
from huggingface_hub import constants, file_download, hf_hub_download, hf_hub_url
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from numberform import Evidence
from numberform.fits import fit_helix
from numberform.readers.language import LanguageModel, embeddings, hidden_states
from tests.conftest import ROOT
from tests.curves import draw_number_embedding, draw_white_noise
from tests.test_commands import refused

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
TOKENS = [*(f"w{k}" for k in range(100)), *(f"Ġ{k}" for k in range(99, -1, -1)), *DAYS, "?"]
NUMBERS = draw_number_embedding(np.random.default_rng(0)).astype(np.float32)
TABLE = draw_white_noise(np.random.default_rng(1), len(TOKENS), 64).astype(np.float32)
TABLE[100:200] = NUMBERS[::-1]
COMMITS = {"main": "a" * 40, "step1": "b" * 40}
GPT2 = "openai-community/gpt2"


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "my model"
    directory.mkdir()
    tokenizer = Tokenizer(models.WordLevel({t: k for k, t in enumerate(TOKENS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "config.json").write_text("{}", encoding="utf-8")
    safetensors.numpy.save_file(
        {"wpe.weight": -TABLE, "wte.weight": TABLE}, directory / "model.safetensors"
    )
    return directory


def shard_weights(directory):
    """The shard that is not needed is not there."""
    (directory / "model.safetensors").rename(directory / "two.safetensors")
    index = {"weight_map": {"h.0.weight": "one.safetensors", "wte.weight": "two.safetensors"}}
    (directory / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")


def tie_weights(directory):
    safetensors.numpy.save_file(
        {"h.0.weight": -TABLE[:9], "lm_head.weight": TABLE}, directory / "model.safetensors"
    )


def save_as_checkpoint(directory):
    (directory / "model.safetensors").unlink()
    torch.save({"model.embed_tokens.weight": torch.tensor(TABLE)}, directory / "pytorch_model.bin")


def add_bom_and_crlf(directory):
    shard_weights(directory)
    for path in directory.glob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))


def get_periods(result):
    return {round(period["period"], 2) for period in result["periodic"]}


@pytest.mark.parametrize(
    "change", [str, shard_weights, tie_weights, save_as_checkpoint, add_bom_and_crlf]
)
def test_the_number_rows_are_found_however_the_model_is_saved(directory, change):
    change(directory)
    np.testing.assert_array_equal(embeddings(directory, range(100)), NUMBERS)


@pytest.mark.parametrize(
    ("tensors", "is_encoder_decoder", "expected_key"),
    [
        ({"talker.embed_tokens": -TABLE[:150], "thinker.embed_tokens": TABLE}, False, "thinker"),
        ({"decoder.embed_tokens": -TABLE, "encoder.embed_tokens": TABLE}, True, "encoder"),
        ({"decoder.embed_tokens": TABLE, "shared": TABLE}, False, "decoder"),
        ({"draft.embed_tokens": -TABLE, "main.embed_tokens": TABLE}, False, None),
        ({"codec.embed": -TABLE[:200], "text_table": TABLE}, False, None),
        ({"lm_head.weight": -TABLE, "text_table": TABLE}, False, None),
    ],
)
def test_the_embedding_is_confirmed_or_its_name_is_requested(
    command, fit, directory, tensors, is_encoder_decoder, expected_key
):
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    config = json.dumps({"is_encoder_decoder": is_encoder_decoder})
    (directory / "config.json").write_text(config, encoding="utf-8")
    if expected_key:
        assert fit(directory, "--numbers", "0:9")["key"].startswith(expected_key)
    else:
        status, _, error = command("fit", directory, "--numbers", "0:9")
        assert (status, "choose one with --key" in error) == (1, True)
        assert all(name in error for name in tensors)


def test_a_tied_read_out_is_not_resolved_to_another_table(command, directory):
    tables = {"decoder.embed_tokens": -TABLE, "encoder.embed_tokens": TABLE}
    safetensors.numpy.save_file(tables, directory / "model.safetensors")
    (directory / "config.json").write_text('{"is_encoder_decoder": true}', encoding="utf-8")
    assert (
        "no tensor" in command("fit", directory, "--numbers", "0:9", "--key", "lm_head.weight")[2]
    )


def test_the_spelling_is_said(fit, command, directory):
    result = fit(directory, "--numbers", "0:100")
    assert (get_periods(result), result["spelling"], result["token_ids"][0]) == (
        {2, 5, 10},
        " {}",
        199,
    )
    assert "with a leading space" in command("fit", directory, "--numbers", "0:100")[1]
    days = fit(directory, "--words", ", ".join(DAYS))
    assert (days["spelling"], days["tokens"]) == ("{}", DAYS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--numbers 0:102", 'no single token for " 100" and " 101"; it has for the first 100'),
        ("--words Monday,Funday", 'no single token for "Funday"'),
        ("--words Monday,Friday,Monday", "the same token"),
        ("--numbers 0:9 --spelling x", "{} where the word goes"),
        ("--rows 0:100", "--numbers 0:100"),
    ],
)
def test_words_that_cannot_be_looked_up_are_named(command, directory, arguments, message):
    refused(command("fit", directory, *arguments.split()), message)


def test_a_name_of_two_words_is_not_taken_for_two(command, directory):
    refused(command("fit", directory, "--words", "Monday,Friday Sunday"), '"Friday Sunday"')


def test_rows_that_are_not_numbers_lead_to_the_tokenizer(fit, directory):
    hint = fit(directory / "model.safetensors", "--key", "wte.weight", "--rows", "0:100")["hint"]
    assert "'w0', 'w1'" in hint["reason"]
    assert get_periods(fit(*shlex.split(hint["command"])[2:])) == {2, 5, 10}


def save_unigram_tokenizer(directory, pieces):
    """A tokenizer like SentencePiece's, which puts a space before any text."""
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in ["?", "▁", *pieces]], 0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.save(str(directory / "tokenizer.json"))
    return tokenizer


@pytest.mark.parametrize(
    ("pieces", "spelling", "expected"),
    [
        ("0 1 2 ▁1 ▁2", "{}", "0 1 2"),
        ("0 1 2 ▁0 ▁1 ▁2", " {}", "▁0 ▁1 ▁2"),
        ("▁0 ▁1 ▁2", " {}", "▁0 ▁1 ▁2"),
    ],
)
def test_tokens_that_begin_a_word_are_never_mixed_with_others(
    directory, pieces, spelling, expected
):
    tokenizer = save_unigram_tokenizer(directory, pieces.split())
    tokens = LanguageModel(directory).tokenize_words(range(3))
    assert tokens.spelling == spelling
    assert [tokenizer.id_to_token(token) for token in tokens.ids] == expected.split()


def test_numbers_that_have_no_spelling_in_common_are_refused(command, directory):
    save_unigram_tokenizer(directory, ["0", "▁1", "▁2"])
    refused(command("fit", directory, "--numbers", "0:3"), 'no single token for " 0"')


def save_model(directory, kind="GPT2", **settings):
    transformers = pytest.importorskip("transformers")
    transformers.logging.disable_progress_bar()  # or saving would write to the command's stderr
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": len(TOKENS), "max_position_embeddings": 8, "bos_token_id": 0}
    config = getattr(transformers, f"{kind}Config")(**sizes, eos_token_id=0, **settings)
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval()
    if kind == "GPT2":
        model.wte.weight.data = torch.tensor(TABLE)
    model.save_pretrained(directory)
    return model


def compute_states(model, *tokens):
    layers = model(torch.tensor([[0, *tokens]]), output_hidden_states=True).hidden_states
    return [layer[0, -1].detach().numpy() for layer in layers]


def rename_weights(directory, change):
    weights = safetensors.numpy.load_file(directory / "model.safetensors")
    renamed = {change(name): weight for name, weight in weights.items() if change(name)}
    safetensors.numpy.save_file(renamed, directory / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("prefix", ["", "_orig_mod.", "module._orig_mod.transformer."])
def test_hidden_states_are_the_models_own(directory, prefix):
    expected = compute_states(save_model(directory), 192)
    rename_weights(directory, lambda name: prefix + name)
    np.testing.assert_allclose(hidden_states(directory, range(10))[:, 7], expected, atol=1e-4)


def test_the_causal_model_has_its_tied_head(directory):
    save_model(directory)
    module = LanguageModel(directory).load_causal_model()
    np.testing.assert_array_equal(module.lm_head.weight.detach(), TABLE)


def test_each_layer_is_scanned(fit, directory):
    save_model(directory)
    layers = fit(directory, "--numbers", "0:100", "--layers", "--plot", "layers.svg")["layers"]
    assert (len(layers), get_periods(layers[0])) == (3, {2, 5, 10})


@pytest.mark.parametrize(
    "change", [lambda name: f"net.{name}", lambda name: "" if name == "h.1.ln_2.bias" else name]
)
def test_weights_that_the_file_lacks_are_never_drawn_at_random(command, directory, change):
    save_model(directory)
    rename_weights(directory, change)
    refused(
        command("fit", directory, "--numbers", "0:9", "--layers"), "do not match its config.json"
    )


def test_a_missing_weight_that_no_layer_uses_does_not_matter(directory):
    save_model(directory, "Bert", intermediate_size=8)
    whole = hidden_states(directory, range(10))
    rename_weights(directory, lambda name: "" if "pooler" in name else name)
    np.testing.assert_array_equal(hidden_states(directory, range(10)), whole)


def test_layers_are_not_read_from_another_file_than_the_one_named(command, directory):
    save_model(directory)
    safetensors.numpy.save_file({"wte.weight": TABLE}, directory / "later.safetensors")
    arguments = directory / "later.safetensors", "--numbers", "0:9", "--layers"
    refused(command("fit", *arguments), "so not from")


def test_a_narrower_last_layer_is_scanned_too(fit, directory):
    model = save_model(directory, "OPT", word_embed_proj_dim=16, ffn_dim=8)
    last = hidden_states(directory, range(10))[-1, 7]
    np.testing.assert_allclose(last, np.pad(compute_states(model, 192)[-1], (0, 48)), atol=1e-4)
    assert fit(directory, "--numbers", "0:10", "--layers")["layers"][-1]["units"]["alive"] == 16


def test_a_number_of_several_tokens_is_read_at_its_last(command, directory):
    model, tokenizer = save_model(directory), save_unigram_tokenizer(directory, "0123456789")
    refused(command("fit", directory, "--numbers", "0:12"), "--layers reads each at its last token")
    states = hidden_states(directory, [12, 3, 456, 78])
    for state, pieces in zip(states.swapaxes(0, 1), ["▁12", "▁3", "▁456", "▁78"], strict=True):
        expected = compute_states(model, *map(tokenizer.token_to_id, pieces))
        np.testing.assert_allclose(state, expected, atol=1e-4)
    assert "from the tokenizer" in command("fit", directory, "--numbers", "0:12", "--layers")[1]


class MockHub(BaseHTTPRequestHandler):
    """Serves the server's `directory` as org/model, at main and step1, or else has its `fault`."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        *_, revision, name = self.path.split("/")
        path = self.server.directory / name
        if self.server.fault == "gated":
            status, error = 401, "GatedRepo"
        elif self.server.fault in (401, 402, 403, 451) or self.server.fault == self.command:
            status, error = 402 if self.server.fault == "GET" else self.server.fault, "Refused"
        elif not self.path.startswith("/org/model/"):
            status, error = 404, "RepoNotFound"
        elif revision not in COMMITS:
            status, error = 404, "RevisionNotFound"
        else:
            status, error = (200, "") if path.exists() else (404, "EntryNotFound")
        content = b"" if error else path.read_bytes()
        self.send_response(status)
        self.send_header("X-Error-Code", error)
        if self.server.fault == 401:
            self.send_header("X-Error-Message", "Invalid credentials in Authorization header")
        self.send_header("X-Repo-Commit", COMMITS.get(revision, ""))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        cut = self.server.fault == "cut" and self.path.endswith(".safetensors")
        self.wfile.write(content[:100] if cut else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(directory, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.directory, server.fault, server.requests = directory, None, []
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        for module in constants, file_download:  # older versions keep a copy
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        assert hf_hub_url("org/model", "a").startswith(address)  # before any request is sent
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_PROGRESS_BARS", True)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between its retries
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_revision_is_the_one_that_is_read(fit, hub, directory):
    result = fit("org/model", "--numbers", "0:100")
    assert (result["commit"], get_periods(result)) == (COMMITS["main"], {2, 5, 10})
    safetensors.numpy.save_file({"wte.weight": 2 * TABLE}, directory / "model.safetensors")
    np.testing.assert_array_equal(
        embeddings("org/model", range(100), revision="step1"), 2 * NUMBERS
    )
    assert fit("org/model", "--numbers", "0:9", "--revision", "step1")["commit"] == COMMITS["step1"]


@pytest.mark.parametrize(
    ("fault", "arguments", "message"),
    [
        ("gated", "org/model", "org/model is gated: ask for access at http"),
        ("cut", "org/model", "the download of model.safetensors from org/model did not finish"),
        (None, "org/other", "not a directory or a model on the hub"),
        (None, "org/model --revision step2", "has no revision 'step2'"),
        (None, ". --revision step1", "is a directory"),
    ],
)
def test_a_failed_download_gets_one_line(command, hub, fault, arguments, message, caplog):
    hub.fault = fault
    refused(command("fit", *arguments.split(), "--numbers", "0:9"), message)
    assert not caplog.records


@pytest.mark.parametrize("fault", [401, 402, 403, 451, "GET"])
def test_a_permanent_refusal_does_not_suggest_a_retry(command, hub, fault):
    hub.fault = fault
    result = command("fit", "org/model", "--numbers", "0:9")
    refused(result, f"refused it with HTTP {402 if fault == 'GET' else fault}")
    assert "try again" not in result[2]


def test_offline_mode_uses_what_was_downloaded_and_names_what_was_not(
    command, hub, directory, monkeypatch
):
    save_as_checkpoint(directory)
    hf_hub_download("org/model", "tokenizer.json")
    hf_hub_download("org/model", "config.json")
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        refused(command("fit", "org/model", "--numbers", "0:9"), "offline mode is on")
    hf_hub_download("org/model", "pytorch_model.bin")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(embeddings("org/model", range(100)), NUMBERS)


def test_no_kernel_is_fetched_from_the_hub(hub, directory, monkeypatch):
    model = save_model(directory)
    expected = compute_states(model, 192)
    config = json.loads((directory / "config.json").read_bytes())
    config |= dict.fromkeys(["attn_implementation", "_attn_implementation"], "kernels-community/x")
    (directory / "config.json").write_text(json.dumps(config), encoding="utf-8")
    np.testing.assert_allclose(hidden_states(directory, range(10))[:, 7], expected, atol=1e-4)

    def forward(*arguments, **options):  # as an architecture that asks for a kernel by itself
        hf_hub_download("org/model", "config.json")

    monkeypatch.setattr(type(model), "forward", forward)
    with pytest.raises(OSError, match="could not be run"):
        hidden_states(directory, range(10))
    assert not hub.requests
    assert not constants.HF_HUB_OFFLINE


def test_a_models_own_code_is_never_run(command, directory):
    pytest.importorskip("transformers")
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.C", "AutoModel": "mine.M"}}
    (directory / "config.json").write_text(json.dumps(config), encoding="utf-8")
    (directory / "mine.py").write_text("open('ran', 'w').close()", encoding="utf-8")
    refused(command("fit", directory, "--numbers", "0:9", "--layers"), "no code of its own")
    assert not (directory.parent / "ran").exists()


@pytest.mark.slow
def test_gpt2s_numbers(fit):
    result = fit(GPT2, "--numbers", "0:100", "--periods", "2,5,10,100")
    assert get_periods(result) >= {2, 2.5, 3.33, 5, 10}
    assert [asked["p_value"] < 0.01 for asked in result["asked"]] == [True, True, True, False]
    others = fit(GPT2, "--numbers", "0:100", "--periods", "37,53,71,150")
    assert others["r2"] == pytest.approx(result["r2"], abs=0.01)
    assert all(asked["p_value"] > 0.05 for asked in others["asked"])
    evidence = Evidence()
    evidence.significant(fit_helix(embeddings(GPT2, range(100))))
    assert evidence.get_finding().verdict == "inconclusive"


@pytest.mark.slow
def test_gpt2s_months_are_a_ring_and_its_numbers_are_not(fit):
    assert fit(GPT2, "--words", ",".join(calendar.month_name[1:]))["shape"] == "ring"
    assert fit(GPT2, "--numbers", "1:13")["shape"] == "line"


@pytest.mark.slow
def test_gpt2s_first_rows_are_no_numbers(fit):
    files = LanguageModel(GPT2)
    files.find_first("tokenizer.json")
    result = fit(files.find_first("model.safetensors"), "--key", "wte.weight", "--rows", "0:100")
    assert result["periodic"] == []
    assert result["hint"]["command"].endswith("--numbers 0:100")


@pytest.mark.slow
def test_t5s_numbers_are_all_of_one_kind():
    model = LanguageModel("google-t5/t5-small")
    for integers, start in (range(100), ""), (range(1, 57), "▁"):
        pieces = map(model.tokenizer.id_to_token, model.tokenize_words(integers).ids)
        assert list(pieces) == [f"{start}{number}" for number in integers]


@pytest.mark.slow
def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "gpt2_numbers.py"))
    assert "standing out: [2.0, 5.0, 10.0]" in capsys.readouterr().out
