"""Tensors saved by NumPy, by ONNX or as raw bytes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from im2cube.common.arrays import Array
from im2cube.errors import InputError
from im2cube.inputs.reading import reading
from im2cube.model import ValueInfo
from im2cube.model.feeds import check_feed


@contextmanager
def open_npz(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    with reading(path, "a .npz file"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
        yield saved


def read_npz(path: Path, inputs: Sequence[ValueInfo]) -> dict[str, Array]:
    """The arrays named after the inputs. A lone array feeds a lone input, whatever its name."""
    names = [info.name for info in inputs]
    with open_npz(path) as saved:
        keys = saved.files if len(names) == len(saved) == 1 else names
        if missing := [key for key in keys if key not in saved]:
            raise ValueError(f"it lacks the inputs {missing}, and holds {saved.files}")
        arrays = [np.asarray(saved[key]) for key in keys]
    return {info.name: _fit(path, x, info) for info, x in zip(inputs, arrays, strict=True)}


def _read_npy(path: Path, info: ValueInfo) -> Array:
    with reading(path, "a .npy file"):
        # Mapped, so that the shape is checked before any memory is spent.
        array = np.lib.format.open_memmap(path, "r")
    return _fit(path, array, info)


def _read_pb(path: Path, info: ValueInfo) -> Array:
    with reading(path, "an ONNX TensorProto"):
        tensor = onnx.load_tensor_from_string(path.read_bytes())
        if onnx.external_data_helper.uses_external_data(tensor):
            raise ValueError("its values are kept in another file")
        array = onnx.numpy_helper.to_array(tensor)
    return _fit(path, array, info)


def _read_bin(path: Path, info: ValueInfo) -> Array:
    """Raw values of the input's type. The file's size gives a dynamic batch size."""
    info = info.as_usual
    item = [size for size in info.shape[1:] if isinstance(size, int)]
    if len(item) < len(info.shape[1:]) or not info.ranked:
        raise InputError(
            f"{path} holds no shape, and that of input {info.name!r} is open ({info.shape});"
            " give it with --shape"
        )
    item_bytes = math.prod(item) * info.dtype.itemsize
    with reading(path, "raw values"):
        raw = np.memmap(path, np.uint8, "r")
    if not item_bytes or raw.size % item_bytes or info.dtype.hasobject:
        raise InputError(
            f"{path} holds {raw.size:,} bytes; input {info.name!r} ({info.dtype} {info.shape})"
            f" takes {item_bytes:,} for each item of a batch"
        )
    values = raw.view(info.dtype).reshape(-1, *item)
    return _fit(path, values if info.shape else values.squeeze(), info)


def _read_from_npz(path: Path, info: ValueInfo) -> Array:
    return read_npz(path, [info])[info.name]


READERS: Mapping[str, Callable[[Path, ValueInfo], Array]] = {
    ".npy": _read_npy,
    ".npz": _read_from_npz,
    ".pb": _read_pb,
    ".bin": _read_bin,
}


def _fit(path: Path, array: Array, info: ValueInfo) -> Array:
    """Check and convert an array for an input. A single item passes, to be stacked later."""
    if info.shape and (array.ndim < len(info.shape) or array.shape[:1] == (1,)):
        info = replace(info, shape=[1, *info.shape[1:]])
    try:
        return np.array(check_feed(info, array))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
