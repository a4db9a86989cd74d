"""Looking up the class of a folder's name, or of a word in a list file."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from im2cube.errors import InputError
from im2cube.inputs.labels import Label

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
