"""Checks on the files that a command will write, made before its work begins."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from im2cube.errors import InputError

# By the names of the commands' parameters. `--compare` is left out: a new result may replace it.
READ = (
    "model",
    "inputs",
    "source",
    "labels",
    "golden",
    "against",
    "weights",
    "calibration",
    "operators",
)
REPORTS = ("json", "csv", "html", "trace", "results")
WRITTEN = (*REPORTS, "file", "save", "dump", "folder")
INPUT_ENDINGS = {
    *(".onnx", ".safetensors", ".npy", ".npz", ".pb", ".bin"),
    *(".avif", ".bmp", ".gif", ".heic", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
}


def check_paths(values: Mapping[str, Any]) -> None:
    """Refuse a command line whose outputs would replace an input, or each other."""
    taken: set[str] = set()
    for name in WRITTEN:
        if (given := values.get(name)) is None or (name, given) == ("json", "-"):
            continue
        path = Path(given)
        # A flag that is mistaken for a switch takes the next word as its file.
        if str(path).startswith("-"):
            raise InputError(f"expected a name to write to; got {given}. Only --json takes -")
        if name in REPORTS and path.suffix.lower() in INPUT_ENDINGS:
            raise InputError(f"--{name} takes the file to write, and {path} looks like an input")
        if path.exists() and not path.is_file():
            continue
        from im2cube.common.files import check_not_read

        # The inputs are listed only if the file exists, since that takes reading the model.
        check_not_read(path, (file for each in READ for file in _files(values, each)))
        if (target := os.path.realpath(path)) in taken:
            raise InputError(f"cannot write {path}: it is also another output")
        taken.add(target)


def check_writable(path: Path) -> None:
    """Refuse a file name before the work that would fill it is done."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    if not path.exists() and not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {path.parent} is read-only")


def _files(values: Mapping[str, Any], name: str) -> list[str]:
    """The existing files that one parameter of a command names."""
    given = values.get(name) or []
    words = list(map(str, given if isinstance(given, list | tuple) else [given]))
    words += [word.partition("=")[2] for word in words]  # NAME=FILE
    if given and name in ("model", "golden", "against"):
        from im2cube.opening import model_files

        words += map(str, model_files(str(given)))
    return list(filter(os.path.isfile, words))
