"""Unique names for nodes and tensors."""

from collections import Counter
from collections.abc import Iterable


class Names:
    """Repeats of a name get _2, _3 and so on. `reserved` are the names that the file uses."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved = set(reserved)
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def claim(self, name: str) -> str:
        """A name from the file, unchanged the first time."""
        if name in self._taken:
            return self.new(name)
        self._taken.add(name)
        return name

    def new(self, base: str) -> str:
        name = base
        while name in self._taken or name in self._reserved:
            self._repeats[base] += 1
            name = f"{base}_{self._repeats[base] + 1}"
        self._taken.add(name)
        return name
