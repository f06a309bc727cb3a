"""The rows that a language model has for some words, from a Hugging Face name or a directory.

A missing package or a word that has no token is a ValueError. A model that cannot be downloaded
is an OSError.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
lazy import torch
lazy from huggingface_hub import constants

from numberform.readers.formats import check_file, open_tensors, translate_read_errors
from numberform.readers.matrices import MAX_LISTED, score_embedding_name, take_rows
from numberform.readers.model_files import ModelFiles, get_first_sentence, list_tensor_files
from numberform.readers.tokenization import Tokens, tokenize_words

TOKENIZERS = "tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model"
READ_OUTS = "lm_head.weight", "embed_out.weight", "decoder.weight"
BATCH_SIZE, MAX_NAMED = 32, 3
LOAD_FAILURE = "did not load, with no code of its own"
# What torch.compile and DataParallel put into the names of a model's weights.
WRAPPERS = {"_orig_mod.": r"_orig_mod\.", "module.": r"^module\."}
# A model's config.json can name code and kernels, which transformers would download and run.
LOAD_OPTIONS = {
    "dtype": "auto",
    "trust_remote_code": False,
    "use_kernels": False,
    "attn_implementation": "eager",
    "experts_implementation": "eager",
}


def import_transformers(purpose: str = "running a language model") -> Any:
    try:
        import transformers
    except ImportError:
        raise ValueError(
            f"{purpose} needs transformers: install numberform's language extra"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@contextmanager
def translate_model_errors(model: str, failure: str) -> Iterator[None]:
    """Convert any exception into a one-line error that starts with `model` and `failure`."""
    try:
        yield
    except Exception as error:
        kind = OSError if isinstance(error, OSError) else ValueError
        raise kind(f"{model} {failure}: {get_first_sentence(error)}") from None


@contextmanager
def disable_hub_access() -> Iterator[None]:
    """Some architectures and quantisers ask the hub for kernels whatever the options say."""
    offline, kernels = constants.HF_HUB_OFFLINE, os.environ.get("USE_HUB_KERNELS")
    constants.HF_HUB_OFFLINE, os.environ["USE_HUB_KERNELS"] = True, "NO"
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = offline
        del os.environ["USE_HUB_KERNELS"]
        if kernels is not None:
            os.environ["USE_HUB_KERNELS"] = kernels


def _get_special_tokens(tokenizer: Tokenizer, config: Any) -> tuple[list[int], list[int]]:
    """The special tokens that go before a text, and after it."""
    encoding = tokenizer.encode("a")
    indices = np.flatnonzero(np.logical_not(encoding.special_tokens_mask))
    start, stop = (indices[0], indices[-1] + 1) if len(indices) else (0, len(encoding.ids))
    prefix, suffix = encoding.ids[:start], encoding.ids[stop:]
    if not prefix and not config.is_encoder_decoder:
        # A text's first position holds huge values, whatever its token.
        ends = [getattr(config, f"{end}_token_id", None) for end in ("bos", "eos")]
        prefix = [int(np.ravel(token)[0]) for token in ends if token is not None][:1]
    return prefix, suffix


def _compute_states(network: Any, texts: list[list[int]], position: int) -> np.ndarray:
    """[texts, layers + 1, width]. A narrower layer, such as OPT-350m's last, is zero-padded."""
    with torch.inference_mode():
        layers = network(torch.tensor(texts), output_hidden_states=True).hidden_states
    if any(layer.shape[:-1] != (len(texts), len(texts[0])) for layer in layers):
        raise ValueError("its layers do not hold one vector for each token")
    width = max(layer.shape[-1] for layer in layers)
    states = [layer[:, position].float().numpy() for layer in layers]
    return np.stack([np.pad(s, [(0, 0), (0, width - s.shape[1])]) for s in states], 1)


class LanguageModel(ModelFiles):
    """Rows are read from the saved weights. Layers are run by transformers' own code alone."""

    @cached_property
    def tokenizer(self) -> Tokenizer:
        path = self.find_first(*TOKENIZERS)
        if path and path.name == "tokenizer.json":
            check_file(path)
            with translate_read_errors(path):
                tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
        elif path and self.config:
            loader = import_transformers("a model with no tokenizer.json").AutoTokenizer
            with translate_model_errors(self.name, LOAD_FAILURE):
                tokenizer = loader.from_pretrained(
                    self.name, revision=self.revision, trust_remote_code=False
                ).backend_tokenizer
        else:
            raise ValueError(f"{self.name} has no tokenizer.json: save the tokenizer beside it")
        tokenizer.no_padding()
        return tokenizer

    def tokenize_words(
        self, words: Sequence[object], spelling: str | None = None, split: bool = False
    ) -> Tokens:
        """The words' tokens, all in one spelling. Only if `split` may a word have several."""
        return tokenize_words(self.tokenizer, self.name, words, spelling, split)

    def _find_token_tables(
        self, files: dict[str, str], ids: Sequence[int] | None, transpose: bool
    ) -> list[str]:
        """The tensors that are named as embeddings, and have a row for every token of the
        tokenizer. Of several with the same values, only the first is returned."""
        names = [name for name in files if score_embedding_name(name) == 2]
        is_tied = self.config.get("tie_word_embeddings", True)
        read_outs = [name for name in files if is_tied and name.endswith(READ_OUTS[:2])]
        shards = {files[name] for name in names or read_outs}
        if len(shards) > 1 and not self.directory:
            return names or read_outs  # comparing them would download gigabytes
        tensors = {**open_tensors(self.find_shard(shard)) for shard in shards}
        token_count = self.tokenizer.get_vocab_size(False) if self.find_first(*TOKENIZERS) else 1
        shapes = {name: t.shape for name, t in tensors.items() if len(t.shape) == 2}
        shapes = {name: shape for name, shape in shapes.items() if shape[transpose] >= token_count}
        counts = Counter[Any](shapes.values())
        # A read-out is the embedding only if no other matrix of its shape could be.
        names = names or [n for n in read_outs if counts[shapes.get(n)] == 1]
        names = [name for name in names if name in shapes]
        if len(names) < 2:
            return names
        sample = [index for index in ids or [] if index < token_count] or [token_count - 1]
        contents = [tensors[name].take(sample, int(transpose)).tobytes() for name in names]
        return [names[contents.index(content)] for content in dict.fromkeys(contents)]

    def _resolve_key(
        self, files: dict[str, str], key: str | None, ids: Sequence[int] | None, transpose: bool
    ) -> str:
        """`key`, or the embedding's name. Tied weights are saved once, under either name."""
        if key in files or (key is None and len(files) == 1):
            return key or next(iter(files))
        is_tied = self.config.get("tie_word_embeddings", True)
        is_alias = key and is_tied and (key.endswith(READ_OUTS) or score_embedding_name(key) == 2)
        names = self._find_token_tables(files, ids, transpose) if is_alias or not key else []
        if not key and self.config.get("is_encoder_decoder"):  # the encoder reads the text
            names = [name for name in names if "decoder" not in name] or names
        if len(names) == 1:
            return names[0]
        problem = "several tensors that may be" if names else "no tensor that is known to be"
        problem = f"no tensor {key!r}" if key else f"{problem} its embedding"
        ranked = sorted(files, key=score_embedding_name, reverse=True)
        listed = names or ranked[: None if key else MAX_LISTED]
        lines = [f"{self.name} has {problem}; choose one with --key:", *listed]
        raise ValueError("\n  ".join(lines))

    def read_rows(
        self,
        ids: Sequence[int] | None,
        key: str | None = None,
        transpose: bool = False,
        scales: str | None = None,
    ) -> tuple[str, np.ndarray]:
        """The name of the embedding, or of the tensor `key`, and its rows for these tokens."""
        files = list_tensor_files(self.weights or self.find_weights_file())
        key = self._resolve_key(files, key, ids, transpose)
        path = self.weights or self.find_shard(files[key])
        return key, take_rows(path, open_tensors(path), key, ids, transpose, scales)

    def load_module(self, auto_class: str) -> tuple[Any, str]:
        """The torch module, and an error message if the files lack any of its weights.

        transformers initialises those at random, so they are set to NaN. Some are unused, such as
        BERT's pooler, and a NaN in the output shows when one is used.
        """
        loader = getattr(import_transformers(), auto_class)  # before a long download
        if not self.config:
            raise ValueError(f"{self.name} has no config.json, which says how to run it")
        path = self.find_weights_file()
        shards = [*map(self.find_shard, sorted(set(list_tensor_files(path).values())))]
        if self.weights and self.weights not in shards:
            raise ValueError(f"the layers are read from {path}, so not from {self.weights}")
        saved = sorted(name for shard in shards for name in open_tensors(shard))
        renamed = {pattern: "" for text, pattern in WRAPPERS.items() if text in " ".join(saved)}
        with disable_hub_access(), translate_model_errors(self.name, LOAD_FAILURE):
            module, report = loader.from_pretrained(
                path.parent, key_mapping=renamed or None, output_loading_info=True, **LOAD_OPTIONS
            )
        missing, weights = sorted(report["missing_keys"]), module.state_dict()
        for name in missing:
            if name in weights and weights[name].is_floating_point():
                weights[name].fill_(np.nan)
        mismatch = (
            f"{self.name}'s weights do not match its config.json: {len(missing):,} are missing, "
            f"such as {', '.join(missing[:MAX_NAMED])}. Its file has names such as "
            f"{', '.join(saved[:MAX_NAMED])}"
        )
        return module, mismatch if missing else ""

    def load_causal_model(self) -> Any:
        """The torch module with its language-modelling head, in evaluation mode."""
        module, mismatch = self.load_module("AutoModelForCausalLM")
        if mismatch:
            raise ValueError(mismatch)
        return module.eval()

    def compute_hidden_states(
        self, tokens: Tokens, advance: Callable[[float], None] = lambda words: None
    ) -> np.ndarray:
        """[layers + 1, words, width]: the state at each word's last token, alone in a text."""
        module, mismatch = self.load_module("AutoModel")
        prefix, suffix = _get_special_tokens(self.tokenizer, module.config)
        network = module.get_encoder() if module.config.is_encoder_decoder else module
        lengths, states = np.array([*map(len, tokens.pieces)]), dict[Any, np.ndarray]()
        for length in np.unique(lengths):  # so that no text needs padding
            for indices in batched(np.flatnonzero(lengths == length), BATCH_SIZE, strict=False):
                texts = [[*prefix, *tokens.pieces[index], *suffix] for index in indices]
                with disable_hub_access(), translate_model_errors(self.name, "could not be run"):
                    batch = _compute_states(network, texts, -1 - len(suffix))
                if mismatch and np.isnan(batch).any():
                    raise ValueError(mismatch)
                states.update(zip(indices, batch, strict=True))
                advance(len(indices))
        return np.stack([states[index] for index in range(len(lengths))], 1)


def embeddings(
    model: str | Path,
    words: Sequence[object],
    spelling: str | None = None,
    revision: str | None = None,
) -> np.ndarray:
    """[words, width]: the rows of a model's embedding. Only these rows are read."""
    language_model = LanguageModel(model, revision)
    return language_model.read_rows(language_model.tokenize_words(words, spelling).ids)[1]


def hidden_states(
    model: str | Path,
    words: Sequence[object],
    spelling: str | None = None,
    revision: str | None = None,
) -> np.ndarray:
    """[layers + 1, words, width]: a model's state at each word's last token, in every layer."""
    language_model = LanguageModel(model, revision)
    tokens = language_model.tokenize_words(words, spelling, split=True)
    return language_model.compute_hidden_states(tokens)
