"""Reads selected rows of one tensor from a user's file, and never runs code from it."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from numberform.fits.matrices import check_size
from numberform.readers.formats import Tensor, open_tensors

MAX_LAYERS, MAX_LAYERED_CELLS = 1000, 200_000_000
MAX_LISTED = 40
TOKEN_TABLE = re.compile(
    r"(^|\.)(wte|w_e|embed_tokens|embed_in|shared|(word|tok|token)_emb\w*|embed|embeddings?)"
    r"(\.weight|\.embedding)?$",
    re.IGNORECASE,
)
NOT_TOKENS = re.compile(r"pos(?!t)|wpe|type|norm|optim|exp_avg", re.IGNORECASE)
QUANTISED = re.compile(r"u?int(8|16|32)|float[48]_.*")


def score_embedding_name(name: str) -> int:
    """How much a tensor's name looks like a table of tokens, from 0 to 2."""
    if NOT_TOKENS.search(name):
        return 0
    return 2 if TOKEN_TABLE.search(name) else bool(re.search(r"emb|lm_head|w_u$", name.lower()))


def _select_tensor(path: Path, tensors: Mapping[str, Tensor], key: str | None) -> str:
    if key in tensors or (key is None and len(tensors) == 1):
        return key or next(iter(tensors))
    names = sorted(
        tensors, key=lambda name: (len(tensors[name].shape) != 2, -score_embedding_name(name))
    )
    lines = [f"  {name}  {tensors[name].shape}" for name in names]
    if len(lines) > MAX_LISTED and key is None:
        lines[MAX_LISTED:] = [f"  and {len(lines) - MAX_LISTED:,} more; --key '?' lists all"]
    problem = f"has no tensor {key!r}" if key else f"holds {len(tensors):,} tensors"
    raise ValueError(
        "\n".join([f"{path} {problem}; choose one with --key, likeliest first:", *lines])
    )


def _check_rows(name: str, rows: Sequence[int], row_count: int, columns: int, layers: int) -> None:
    check_size(len(rows), columns)
    if layers > MAX_LAYERS or layers * len(rows) * columns > MAX_LAYERED_CELLS:
        raise ValueError(
            f"{layers:,} layers of {len(rows):,} x {columns:,} are past the limit of "
            f"{MAX_LAYERS:,} layers and {MAX_LAYERED_CELLS:,} cells"
        )
    if not (len(rows) and columns and layers):
        raise ValueError(f"no rows or no columns were chosen from {name}")
    if out_of_range := [row for row in rows if not 0 <= row < row_count]:
        raise ValueError(f"row {out_of_range[0]} is out of range: {name} has {row_count:,} rows")
    if len(set(rows)) < len(rows):
        raise ValueError(f"row {Counter(rows).most_common(1)[0][0]} was chosen more than once")


def _read_scales(
    path: Path, tensors: Mapping[str, Tensor], name: str, key: str | None
) -> np.ndarray:
    """The scale factors, broadcast to the matrix's shape."""
    shape, stem = tensors[name].shape, name.rpartition(".")[0] or name
    siblings = [other for other in tensors if other.startswith(stem) and other != name]
    if key not in tensors:
        guess = next(
            (n for n in [*siblings, *tensors] if re.search("scale|scb", n.lower())), "NAME"
        )
        cause = f"{path} has no tensor {key!r}" if key else f"{name} holds {tensors[name].dtype}"
        raise ValueError(
            f"{cause}. Quantised values mean little without their scales: add --scales {guess}, "
            "or --scales none to fit them as they are"
        )
    assert key
    scale_shape = tensors[key].shape
    scale_shape = (shape[0], 1) if scale_shape == shape[:1] else (1, 1, *scale_shape)[-2:]
    is_broadcastable = all(
        size in (1, full_size) for size, full_size in zip(scale_shape, shape[-2:], strict=True)
    )
    if not is_broadcastable or math.prod(scale_shape) != math.prod(tensors[key].shape):
        raise ValueError(
            f"{key} is not one scale for each row or column of {name}, or one for all: "
            "dequantise the tensor first"
        )
    if offsets := [other for other in siblings if "zero" in other.lower()]:
        raise ValueError(f"{name} also has the offsets {offsets[0]}: dequantise the tensor first")
    if math.prod(scale_shape) == 1:
        return np.broadcast_to(1.0, shape)  # one scale for all changes no share
    return np.broadcast_to(tensors[key].read().astype(float).reshape(scale_shape), shape)


def take_rows(
    path: Path,
    tensors: Mapping[str, Tensor],
    key: str | None,
    rows: Sequence[int] | None,
    transpose: bool = False,
    scales: str | None = None,
    layer_axis: int | None = None,
) -> np.ndarray:
    """[rows, columns] of an open file's tensor, or [layers, rows, columns] given a `layer_axis`."""
    name = _select_tensor(path, tensors, key)
    tensor = tensors[name]
    layered = len(tensor.shape) == 3 and layer_axis is not None
    if len(tensor.shape) != 2 + layered:
        alternative = "" if layer_axis is None else ", or three with layers"
        raise ValueError(
            f"{name} has the shape {tensor.shape}, but a matrix has two axes{alternative}"
        )
    layers = [layer_axis or 0] if layered else []
    axes = [axis for axis in range(len(tensor.shape)) if axis not in layers]
    axes = layers + (axes[::-1] if transpose else axes)
    *depth, row_count, columns = (tensor.shape[axis] for axis in axes)
    rows = range(row_count) if rows is None else rows
    _check_rows(name, rows, row_count, columns, math.prod(depth))
    if scales == "none" or not (scales or QUANTISED.fullmatch(tensor.dtype)):
        return tensor.take(rows, axes[-2]).transpose(axes)
    selection: Any = (*[slice(None)] * axes[-2], list(rows))  # `take` would copy the whole view
    factors = _read_scales(path, tensors, name, scales)[selection]
    return (tensor.take(rows, axes[-2]) * factors).transpose(axes)


def read_matrix(
    path: str | Path,
    key: str | None = None,
    rows: Sequence[int] | None = None,
    transpose: bool = False,
    *,
    scales: str | None = None,
    layer_axis: int | None = None,
) -> np.ndarray:
    """[rows, columns] from a .npy, .npz, .safetensors or CSV file, or a torch checkpoint.

    Quantised values need `scales`: the name of the tensor that holds them, or "none". Given a
    `layer_axis`, a tensor of three axes is read too, as [layers, rows, columns].
    """
    path = Path(path).expanduser()
    return take_rows(path, open_tensors(path), key, rows, transpose, scales, layer_axis)
