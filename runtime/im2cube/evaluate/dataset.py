"""Labelled images: a folder for each class, or a list file; and the classes that they name."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from im2cube.errors import InputError
from im2cube.evaluate.list_file import read_list
from im2cube.inputs.labels import Label
from im2cube.inputs.reading import files_under, listing

INDEX = re.compile(r"(\d{1,9})(\.0+)?")  # pandas may write 7 as 7.0


class Classes:
    """Finds a class by its name, WordNet id or index. Case, `_` and `-` make no difference."""

    def __init__(self, count: int, labels: Sequence[Label] | None) -> None:
        self.count = count
        self._labels = labels or ()
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._names: dict[str, set[int]] = defaultdict(set)
        self._aliases: dict[str, set[int]] = defaultdict(set)
        for index, label in enumerate(self._labels):
            self._exact[label.name].add(index)
            self._names[_plain(label.name)].add(index)
            for alias in label.aliases:
                self._aliases[_plain(alias)].add(index)

    def find(self, text: str, where: str) -> int:
        word = _plain(text)
        if wordnet := re.match(r"n\d{8}\b", word):
            word = word if word in self._names else wordnet[0]
        found = self._exact.get(text) or self._names.get(word) or self._aliases.get(word) or set()
        if len(found) == 1:
            return min(found)
        if found:
            raise InputError(f"{where}: {text!r} names the classes {sorted(found)}; use the index")
        if (index := INDEX.fullmatch(text)) and int(index[1]) < self.count:
            return int(index[1])
        expected = "a WordNet id or a name" if self._labels else "or a name from --labels FILE"
        near = "".join(f" (is it {n!r}?)" for n in difflib.get_close_matches(word, self._names, 1))
        raise InputError(
            f"{where}: expected a class, as an index from 0 to {self.count - 1}, {expected};"
            f" got {text!r}{near}"
        )

    def describe(self, index: int) -> str:
        return f"{index} {self._labels[index].name}" if self._labels else str(index)


def _plain(text: str) -> str:
    # macOS stores folder names with their accents decomposed.
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", text)).strip().casefold()


@dataclass(frozen=True)
class Example:
    """One image of a data set, with its true class."""

    index: int
    file: str  # relative to the data set's root
    label: int


class Dataset:
    """The examples in a folder or a list: always in one order, and never all held in memory."""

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
