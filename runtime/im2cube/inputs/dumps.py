"""Tensors that some runtime has saved by name: a `.npz` file, or a folder of `.npy` files."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from im2cube.common.arrays import Array
from im2cube.common.documents import DocumentFormat
from im2cube.errors import InputError
from im2cube.inputs.reading import reading
from im2cube.inputs.tensors import open_npz

INDEX_FILE = "index.json"  # of `validate --dump`
INDEX_FORMAT = DocumentFormat("the index of a dump", 1)


def is_dump(source: str | os.PathLike[str]) -> bool:
    """Whether a path stands for tensors, and not for a model or a compiled folder."""
    path = Path(source)
    return not any(path.glob("*.onnx")) if path.is_dir() else path.suffix.lower() == ".npz"


class SavedTensors(Mapping[str, Array]):
    """The saved tensors that have one of a model's names. Each is read when it is asked for."""

    def __init__(self, path: Path, names: Collection[str]) -> None:
        saved = _in_folder(path) if path.is_dir() else _in_archive(path)
        if not saved:
            raise InputError(f"{path} holds no .npy files; expected one for each tensor")
        # A name such as `/conv/out:0` is seldom a file's name as it stands.
        alike = Counter(map(_plain, names)) + Counter(map(_plain, saved))
        by_plain_name = {_plain(key): key for key in saved if alike[_plain(key)] == 2}
        keys = {name: name if name in saved else by_plain_name.get(_plain(name)) for name in names}
        self._readers = {name: saved[key] for name, key in keys.items() if key is not None}
        self.unmatched = sorted(saved.keys() - keys.values())

    def __getitem__(self, name: str) -> Array:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def _in_archive(path: Path) -> dict[str, Callable[[], Array]]:
    def read(key: str) -> Array:
        with open_npz(path) as archive:
            return np.asarray(archive[key])

    with open_npz(path) as archive:
        return {key: partial(read, key) for key in archive.files}


def _in_folder(folder: Path) -> dict[str, Callable[[], Array]]:
    def read(path: Path) -> Array:
        with reading(path, "a .npy file"):
            return np.array(np.lib.format.open_memmap(path, "r"))

    if any(folder.glob("*.device.npy")):
        with INDEX_FORMAT.read(folder / INDEX_FILE) as index:
            # A later entry is the same tensor in another layout or type.
            files = {
                entry["tensor"]: folder / entry["device"] for entry in reversed(index["tensors"])
            }
    else:
        paths = folder.rglob("*.npy")
        files = {path.relative_to(folder).as_posix().removesuffix(".npy"): path for path in paths}
    return {name: partial(read, path) for name, path in files.items()}
