"""The input files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from im2cube.inputs.reading import reading

# Endings of metadata files, which are ignored. Any other file is tried as an input.
SIDE_FILES = (".csv", ".db", ".ini", ".json", ".md", ".txt", ".xml")


def listing(folder: Path) -> Iterator[Path]:
    """In the order of their names, without hidden ones."""
    with reading(folder, "a folder"), os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries)
    return (folder / name for name in names if not name.startswith((".", "__MACOSX")))


def files_under(folder: Path) -> Iterator[Path]:
    for path in listing(folder):
        if not path.is_dir():
            if path.suffix.lower() not in SIDE_FILES:
                yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a symlink may form a loop
            yield from files_under(path)
