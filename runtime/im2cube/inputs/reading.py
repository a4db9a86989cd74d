"""Reading users' files and folders, with errors that name them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from im2cube.errors import InputError

# Endings of metadata files, which are ignored. Any other file is tried as an input.
SIDE_FILES = (".csv", ".db", ".ini", ".json", ".md", ".txt", ".xml")


@contextmanager
def reading(path: Path | str, kind: str) -> Iterator[None]:
    """Turn whatever the system or a decoder raises into an error that names the file.

    For data that is in no file, `path` is text that says what it is.
    """
    try:
        if isinstance(path, Path) and path.is_file() and path.stat().st_size == 0:
            raise ValueError("the file is empty")
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist; expected {kind}") from error
    except Exception as error:  # on a damaged file, a decoder may raise any type
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"cannot read {path} as {kind}: {cause}") from error


def read_lines(path: Path, kind: str) -> Iterator[str]:
    """The lines of a UTF-8 file."""
    with reading(path, f"{kind} in UTF-8"), path.open(encoding="utf-8-sig") as file:
        for line in file:
            if "\0" in line:
                raise ValueError("it holds NUL bytes")
            yield line


def listing(folder: Path) -> Iterator[Path]:
    """A folder's entries in the order of their names, without hidden ones."""
    with reading(folder, "a folder"), os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries)
    return (folder / name for name in names if not name.startswith((".", "__MACOSX")))


def files_under(folder: Path) -> Iterator[Path]:
    """The files at any depth of a folder that may be inputs."""
    for path in listing(folder):
        if not path.is_dir():
            if path.suffix.lower() not in SIDE_FILES:
                yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a symlink may form a loop
            yield from files_under(path)
