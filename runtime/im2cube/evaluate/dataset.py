"""Labelled images: a folder for each class, or a list file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from im2cube.errors import InputError
from im2cube.evaluate.classes import Classes
from im2cube.evaluate.list_file import read_list
from im2cube.inputs.folders import files_under, listing


@dataclass(frozen=True)
class Example:
    index: int
    file: str  # relative to the data set's root
    label: int


class Dataset:
    """Iterates over the examples, always in the same order, without holding them in memory."""

    def __init__(self, source: Path, classes: Classes) -> None:
        if not source.exists():
            raise InputError(f"{source} does not exist; expected a folder or a list file")
        if not (source.is_dir() or source.is_file()):
            raise InputError(f"{source} can be read only once; expected a folder or a list file")
        self.source = source
        self.root = source if source.is_dir() else source.parent
        self._classes = classes

    def __iter__(self) -> Iterator[Example]:
        entries = self._in_folders() if self.source.is_dir() else self._in_list()
        index = -1
        for index, (file, label) in enumerate(entries):
            yield Example(index, file, label)
        if index < 0:
            raise InputError(
                f"found no labelled images in {self.source}; expected a folder that holds a folder"
                " for each class, or a file with a line like `cups/1.jpg 967` for each image"
            )

    def _in_folders(self) -> Iterator[tuple[str, int]]:
        for folder in filter(Path.is_dir, listing(self.root)):
            label = None
            for image in files_under(folder):
                if label is None:
                    label = self._classes.find(folder.name, str(folder))
                yield image.relative_to(self.root).as_posix(), label

    def _in_list(self) -> Iterator[tuple[str, int]]:
        for file, label, where in read_list(self.source):
            yield file.replace("\\", "/"), self._classes.find(label, where)
