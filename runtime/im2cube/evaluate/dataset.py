"""Labelled images: a folder for each class, or a list file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from im2cube.errors import InputError
from im2cube.evaluate.classes import Classes
from im2cube.inputs.folders import files_under, listing
from im2cube.inputs.reading import read_lines

ENDING = r"\.[A-Za-z]\w{1,3}"
# Both the file's name and the class's may hold spaces, so split at the file's ending.
LIST_LINE = re.compile(rf"""(?P<file>.+{ENDING})["']?\s*[\s,;]\s*(?P<label>.+)""")
# pandas and R number the rows, in a first column that has no name.
NAMELESS_COLUMN = re.compile(r'("")?[,;]')
ROW_NUMBER = re.compile(r'^"?\d+"?[,;]')
PADDING = "\"',; \t"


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
        in_header, numbered = True, False
        for number, line in enumerate(read_lines(self.source, "a list of images"), 1):
            where = f"{self.source}, line {number}"
            text = (ROW_NUMBER.sub("", line) if numbered else line).strip(PADDING)
            if not text or text.startswith("#"):
                continue
            if in_header and not re.search(ENDING, text):
                numbered = bool(NAMELESS_COLUMN.match(line))
                continue
            in_header = False
            if not (match := LIST_LINE.fullmatch(text)):
                raise InputError(
                    f"{where}: expected an image and then its class; got {line[:99]!r}"
                )
            label = self._classes.find(match["label"].strip(PADDING), where)
            yield match["file"].replace("\\", "/"), label
