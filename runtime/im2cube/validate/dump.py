"""Each step's outputs as `.npy` files, with an index."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.common.arrays import BFLOAT16, Array, is_numeric
from im2cube.common.files import write_whole
from im2cube.errors import InputError
from im2cube.inputs.dumps import INDEX_FILE, INDEX_FORMAT
from im2cube.validate.walk import Checker, PausedStep

_NAME_LENGTH = 60


class Dump:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot dump to {folder}: {error.strerror}") from error
        self._folder = folder
        self._entries: list[dict[str, Any]] = []
        if (folder / INDEX_FILE).exists():
            _check_own(folder / INDEX_FILE)
            self.finish()  # an earlier dump's index must not vouch for this one's files

    def add(self, checker: Checker, paused: PausedStep) -> None:
        """Write the device's outputs, and the reference's from the device's inputs."""
        expected = checker.oracle.values(paused.subgraph.nodes, paused.known)
        for name, value in {**paused.values.extras, **paused.values.outputs}.items():
            if not is_numeric(value):
                continue
            stem = f"{len(self._entries):04}-{re.sub(r'[^A-Za-z0-9]+', '_', name)[:_NAME_LENGTH]}"
            entry = {"step": paused.index, "nodes": paused.step.nodes, "tensor": name}
            entry |= {"shape": value.shape, "device": self._save(f"{stem}.device.npy", value)}
            if name in paused.subgraph.outputs:
                entry["reference"] = self._save(f"{stem}.reference.npy", expected[name])
            self._entries.append(entry)

    def finish(self) -> None:
        index = {"format_version": INDEX_FORMAT.version, "tensors": self._entries}
        with write_whole(self._folder / INDEX_FILE) as file:
            file.write(json.dumps(index, indent=2).encode())

    def _save(self, name: str, value: Array) -> str:
        with write_whole(self._folder / name) as file:
            # The .npy format has no bfloat16.
            np.save(file, value.astype(np.float32) if value.dtype == BFLOAT16 else value)
        return name


def _check_own(path: Path) -> None:
    """Refuse to replace an index that no dump wrote."""
    try:
        with INDEX_FORMAT.read(path) as index:
            keys = {"step", "tensor", "device"}
            if index.keys() != {"format_version", "tensors"} or not all(
                keys <= entry.keys() for entry in index["tensors"]
            ):
                raise ValueError("it has other keys")
    except InputError as error:
        raise InputError(f"cannot dump to {path.parent}, since {error}") from error
