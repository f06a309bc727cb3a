"""What `numberform fit` is asked to read, and how it might be read better."""

import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from numberform.fits.groups import is_prime, log_order
from numberform.fits.layouts import SEARCHES, find_clearer_layout
from numberform.fits.matrices import validate_order
from numberform.fits.periods import find_periods
from numberform.fits.surveys import Survey, name_periods
from numberform.progress import Progress
from numberform.readers.formats import open_tensors
from numberform.readers.language import LanguageModel
from numberform.readers.matrices import score_embedding_name, take_rows

SHOWN = 4
SYMMETRIC = {24: 4, 120: 5, 720: 6}  # elements, and the points that they permute
SOURCE_OPTIONS = "key", "scales", "layer_axis", "transpose", "rows", "numbers"
FIT_OPTIONS = "periods", "order", "basis", "group"

type Hint = dict[str, str] | None  # why another command would show more, and that command


@dataclass(frozen=True)
class Input:
    array: np.ndarray  # [rows, columns], or [layers, rows, columns]
    labels: Sequence[Any]
    facts: dict[str, Any] = field(default_factory=dict)  # how the rows were looked up


def parse_numbers(text: str, kind: Callable[[str], Any], option: str, example: str) -> list[Any]:
    try:
        return [kind(word) for word in text.strip("[] ").replace(",", " ").split() or [""]]
    except ValueError:
        raise ValueError(f"{option} must look like {example}, not {text!r}") from None


def _parse_range(text: str | None, option: str) -> Sequence[int] | None:
    if text is None:
        return None
    if match := re.fullmatch(r"\s*(\d{0,18})\s*:\s*(\d{1,18})\s*(?::\s*([1-9]\d*)\s*)?", text):
        return range(int(match[1] or 0), int(match[2]), int(match[3] or 1))
    return parse_numbers(text, int, option, "0:100 or 3,8,5")


def parse_order(text: str, rows: int) -> np.ndarray:
    if text in ("log", "discrete-log"):
        if not is_prime(rows + 1):
            hint = f": leave out residue 0 with --rows 1:{rows}" if is_prime(rows) else ""
            raise ValueError(
                f"log order needs the residues 1 to p - 1 of a prime, not {rows} rows{hint}"
            )
        return log_order(rows + 1)
    if text == "natural":
        return np.arange(rows)
    return validate_order(parse_numbers(text, int, "--order", "natural, log or 0,2,1"), rows)


def _look_up_words(options: Namespace, words: Sequence[object]) -> Input:
    if options.layers and options.key:
        raise ValueError("--layers reads hidden states, and not the tensor that --key names")
    model = LanguageModel(options.file, options.revision)
    tokens = model.tokenize_words(words, options.spelling, split=options.layers)
    facts: dict[str, Any] = {
        "spelling": tokens.spelling,
        "tokens": tokens.words,
        "token_ids": tokens.ids,
        "split": tokens.split,
        "commit": model.commit,
    }
    if options.layers:
        with Progress("Running the model", len(words)) as progress:
            return Input(model.compute_hidden_states(tokens, progress.advance), words, facts)
    key, matrix = model.read_rows(tokens.ids, options.key, options.transpose, options.scales)
    return Input(matrix, words, {"key": key, **facts})


def read_input(options: Namespace) -> Input:
    if options.words is not None:
        words = options.words.split("," if "," in options.words else None)
        return _look_up_words(options, [word.strip() for word in words if word.strip()])
    numbers = _parse_range(options.numbers, "--numbers")
    if numbers is not None:
        return _look_up_words(options, numbers)
    path, rows = Path(options.file).expanduser(), _parse_range(options.rows, "--rows")
    if options.spelling or options.revision:
        raise ValueError("--spelling and --revision need --numbers or --words")
    labels = None
    if path.is_dir() and options.key and not options.layers:
        model = LanguageModel(path)
        _, array = model.read_rows(rows, options.key, options.transpose, options.scales)
    elif not path.is_file() and (path.is_dir() or not path.suffix):
        raise ValueError(f"there is no file {path}; for a language model, add --numbers 0:100")
    else:
        tensors = open_tensors(path)
        layout = options.transpose, options.scales, options.layer_axis
        array = take_rows(path, tensors, options.key, rows, *layout)
        labels = None if options.transpose else next(iter(tensors.values())).row_labels
        if labels:
            print(f"The column {labels[0]!r}, ... was read as row labels.", file=sys.stderr)
    if options.layers and array.ndim == 2:
        raise ValueError("--layers needs a model with --numbers or --words, or three axes")
    rows = range(array.shape[-2]) if rows is None else rows
    return Input(array, [labels[row] for row in rows] if labels else rows)


def _make_hint(options: Namespace, reason: str, **changes: Any) -> Hint:
    words = ["numberform", "fit", options.file]
    for name in *SOURCE_OPTIONS, *FIT_OPTIONS:
        value, flag = changes.get(name, getattr(options, name)), f"--{name.replace('_', '-')}"
        if value and (name, value) not in (("order", "natural"), ("basis", "centred")):
            words += [flag] if value is True else [flag, str(value)]
    return {"reason": reason, "command": shlex.join(words)}


def _find_token_hint(options: Namespace, rows: Sequence[Any]) -> Hint:
    """Rows chosen by their index in a language model's embedding are seldom numbers."""
    model = LanguageModel(options.file)
    is_embedding = score_embedding_name(options.key or "") and not options.transpose
    if not (is_embedding and model.find_first("tokenizer.json")):
        return None
    with suppress(ValueError):
        tokens = [model.tokenizer.decode([row], False) for row in rows]
        if not all(token.strip().isdecimal() for token in tokens):
            shown = ", ".join(map(repr, tokens[:SHOWN]))
            reason = f"These rows are the tokens {shown} and so on, and not numbers."
            return _make_hint(options, reason, rows=None, numbers=f"0:{len(rows)}")
    return None


def _find_group_hint(options: Namespace, found: Survey) -> Hint:
    """Permutations are listed in nested loops, which leave weak periods in any function of them."""
    if not (found.rows in SYMMETRIC and found.periodic and found.share < 0.5):
        return None
    reason = (
        f"If the rows are the permutations of {SYMMETRIC[found.rows]} points, these periods come "
        "from how they are listed. Unless that is in lexicographic order, give --group a file "
        "that lists them."
    )
    return _make_hint(options, reason, group=f"S{SYMMETRIC[found.rows]}")


def _find_layout_hint(options: Namespace, rows: Sequence[int], matrix: np.ndarray) -> Hint:
    layout = find_clearer_layout(matrix)
    if not layout:
        return None
    changes: dict[str, Any] = {"order": "log"} if layout.log else {}
    ways = []
    if layout.transpose:
        changes |= {"transpose": not options.transpose, "rows": None}
        rows, ways = range(layout.rows), ["along the other axis"]
    if (layout.start, layout.stop) != (0, layout.rows):
        rows = rows[layout.start : layout.stop]
        plain = isinstance(rows, range) and rows.step == 1
        changes["rows"] = f"{rows[0]}:{len(rows) + rows[0]}" if plain else ",".join(map(str, rows))
    if dropped := layout.rows - layout.stop:
        ways.append("without the last " + ("row" if dropped == 1 else f"{dropped} rows"))
    if layout.log:
        ways.append("in discrete-log order")
    shows = name_periods(layout.periodic) if layout.periodic else "periodic units"
    reason = f"The structure is far clearer {', '.join(ways)}: {shows}."
    return _make_hint(options, reason, **changes)


def find_hint(options: Namespace, given: Input, matrix: np.ndarray, surveyed: Survey) -> Hint:
    if given.facts or options.order != "natural":
        return None
    rows = _parse_range(options.rows, "--rows") or range(len(matrix))
    hint = _find_token_hint(options, rows) or _find_layout_hint(options, rows, matrix)
    return hint or _find_group_hint(options, surveyed)


def find_layers_hint(options: Namespace, stack: np.ndarray) -> Hint:
    """Activations are as often stacked as [rows, layers, columns]."""
    swapped = stack[:, stack.shape[1] // 2]
    changed = options.numbers or options.words or options.rows or options.transpose
    if changed or options.layer_axis or (swapped == swapped[0]).all():
        return None
    found = find_periods(swapped, searches=SEARCHES)
    if not found:
        return None
    reason = f"With the layers on the second axis, the middle one has {name_periods(found)}."
    return _make_hint(options, reason, layer_axis=1)
