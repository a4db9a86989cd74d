"""Where `im2cube run --output` puts a model's outputs."""

import zipfile
from itertools import count
from pathlib import Path

import numpy as np

from im2cube.cli.paths import check_writable
from im2cube.common.arrays import Array, Values
from im2cube.common.files import write_whole
from im2cube.errors import InputError


class Saver:
    """Saves one input's outputs in a .npz or .npy file, or those of any number in a folder."""

    def __init__(self, target: Path, inputs: list[str]) -> None:
        self._target = target
        self._is_folder = target.suffix.lower() not in (".npz", ".npy")
        # Outputs replace neither an input nor each other, also where names ignore case.
        self._taken = {_identity(Path(name)) for name in inputs}
        if not self._is_folder:
            check_writable(target)
            return
        try:
            target.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {target}: {error.strerror}") from error

    def save(self, name: str, outputs: Values) -> Path:
        path = self._path_for(name)
        self._taken.add(_identity(path))
        if path.suffix.lower() == ".npz":
            _write_npz(path, outputs)
        elif len(outputs) == 1:
            with write_whole(path) as file:
                np.save(file, _portable(*outputs.values()))
        else:
            raise InputError(f"{path} can hold one output, not {len(outputs)}; use a .npz file")
        return path

    def _path_for(self, name: str) -> Path:
        if self._is_folder:
            stem = Path(name).stem
            paths = (self._target / f"{stem}{f'-{n}' if n > 1 else ''}.npz" for n in count(1))
            return next(path for path in paths if _identity(path) not in self._taken)
        if _identity(self._target) in self._taken:
            raise InputError(
                f"{self._target} is an input, or holds the outputs of one already;"
                " give --output a folder"
            )
        return self._target


def _identity(path: Path) -> str:
    return str(path.resolve()).casefold()


def _write_npz(path: Path, outputs: Values) -> None:
    # np.savez takes names as keywords, so it cannot save an output called "file".
    with write_whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, values in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _portable(values))


def _portable(values: Array) -> Array:
    """NumPy's format has no bfloat16, and would pickle strings."""
    if values.dtype == object:
        return values.astype(str)
    return values.astype(np.float32) if values.dtype.isbuiltin == 2 else values
