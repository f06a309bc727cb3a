"""Lists the tensors in a user's file without reading them, and never runs code from it."""

import json
import pickle
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.lib import format as npy
from safetensors import safe_open
lazy import ml_dtypes

from numberform.readers import delimited
lazy from numberform.readers.checkpoints import iterate_tensors, load_checkpoint

PICKLE_ERROR = "holds pickled objects, which could run code: save plain tensors or a state dict"
LFS_POINTER = b"version https://git-lfs.github.com/spec/"


@dataclass(frozen=True)
class Tensor:
    """A tensor in a file, whose values have not been read yet."""

    path: Path
    shape: tuple[int, ...]
    dtype: str  # an integer type has numpy's name
    load: Callable[[], Any]  # an array, or another object that reads only the slices taken of it
    row_labels: list[str] | None = None  # a CSV file may have them

    def read(self) -> np.ndarray:
        with translate_read_errors(self.path):
            return _convert_to_numpy(self.load()[...])

    def take(self, indices: Sequence[int], axis: int) -> np.ndarray:
        """Those slices alone, read as ranges of consecutive indices."""
        ranges = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
        with translate_read_errors(self.path):
            source, leading = self.load(), [slice(None)] * axis
            parts = (source[*leading, int(each[0]) : int(each[-1]) + 1] for each in ranges)
            return np.concatenate([*map(_convert_to_numpy, parts)], axis)


def _convert_to_numpy(values: Any) -> np.ndarray:
    if hasattr(values, "is_floating_point"):  # numpy lacks some of torch's narrow types
        is_narrow = values.is_floating_point() and values.itemsize < 4
        return (values.float() if is_narrow else values).numpy(force=True)
    # numpy writes bfloat16 as the void dtype V2.
    return np.asarray(values).view(ml_dtypes.bfloat16 if values.dtype == "V2" else values.dtype)


def _open_array(path: Path, file: Any, load: Callable[[], np.ndarray]) -> Tensor:
    """From the header of an .npy file, which may be a member of an archive."""
    is_first_format = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_format else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return Tensor(path, shape, dtype.name, _refuse_pickle if dtype.hasobject else load)


def _refuse_pickle() -> NoReturn:
    raise pickle.UnpicklingError


def _open_npy(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        tensor = _open_array(path, file, partial(npy.open_memmap, path, "r"))
    return _refuse_pickle() if tensor.load is _refuse_pickle else {path.stem: tensor}


def _open_npz(path: Path) -> dict[str, Tensor]:
    def load_member(name: str) -> np.ndarray:
        return np.load(path, allow_pickle=False)[name]

    with zipfile.ZipFile(path) as archive:
        return {
            n.removesuffix(".npy"): _open_array(path, archive.open(n), partial(load_member, n))
            for n in archive.namelist()
        }


def _open_safetensors(path: Path) -> dict[str, Tensor]:
    file, tensors = safe_open(path, "np"), {}

    def load_slices(name: str) -> Any:
        slices = file.get_slice(name)
        if slices.get_dtype().startswith(("F8", "F6_", "F4")):
            raise NotImplementedError(f"values of type {slices.get_dtype()}")
        if slices.get_dtype() == "BF16":
            np.dtype(ml_dtypes.bfloat16)  # the import registers its name, which safetensors needs
        return slices if all(slices.get_shape()) else file.get_tensor(name)  # empty has no slice

    for name in file.keys():  # noqa: SIM118
        slices = file.get_slice(name)
        dtype = slices.get_dtype().replace("I", "int").replace("U", "uint")
        tensors[name] = Tensor(path, tuple(slices.get_shape()), dtype, partial(load_slices, name))
    return tensors


def collect_tensors(saved: object, path: Path) -> dict[str, Tensor]:
    """Those in nested containers. torch's own quantised tensors carry their scales."""

    def load_dense(value: Any) -> Any:
        if "sparse" in str(value.layout):
            raise NotImplementedError("the tensor is sparse: save it with to_dense()")
        return value.dequantize() if value.is_quantized else value.detach()

    tensors = {}
    for name, value in iterate_tensors(saved):
        dtype = "float32" if value.is_quantized else str(value.dtype).removeprefix("torch.")
        tensors[name or path.stem] = Tensor(
            path, tuple(value.shape), dtype, partial(load_dense, value)
        )
    return tensors


def _open_checkpoint(path: Path) -> dict[str, Tensor]:
    return collect_tensors(load_checkpoint(path), path)


OPENERS = {".npy": _open_npy, ".npz": _open_npz, ".safetensors": _open_safetensors}
OPENERS |= dict.fromkeys((".pt", ".pth", ".bin", ".ckpt", ".tar"), _open_checkpoint)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any library's exception into a one-line ValueError that names `path`."""
    try:
        yield
    except pickle.UnpicklingError:
        raise ValueError(f"{path} is not a plain checkpoint, or {PICKLE_ERROR}") from None
    except NotImplementedError as error:
        raise ValueError(f"{path} is unsupported: {str(error).splitlines()[0][:100]}") from None
    except Exception as error:
        cause = str(error).split("\n")[0].split(". ")[0][:100] or type(error).__name__
        raise ValueError(
            f"{path} is truncated, damaged or not a {path.suffix} file ({cause})"
        ) from None


def check_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise ValueError(
                f"{path} is a Git LFS pointer, and not the file itself: run `git lfs pull`"
            )
    return path


def read_json(path: Path) -> dict[str, Any]:
    content = check_file(path).read_bytes()
    with translate_read_errors(path):
        return dict(json.loads(content))


def open_tensors(path: Path) -> dict[str, Tensor]:
    suffix = check_file(path).suffix.lower()
    if suffix in (".pkl", ".pickle", ".joblib"):
        raise ValueError(f"{path} {PICKLE_ERROR}")
    if suffix in delimited.SUFFIXES:
        values, labels = delimited.read_numbers(path)
        return {path.stem: Tensor(path, values.shape, "float64", lambda: values, labels)}
    if suffix not in OPENERS:
        supported = ", ".join([*OPENERS, *delimited.SUFFIXES])
        raise ValueError(f"{path} is in an unsupported format: use {supported}")
    with translate_read_errors(path):
        tensors = OPENERS[suffix](path)
    if not tensors:
        raise ValueError(f"{path} holds no tensors")
    return tensors
