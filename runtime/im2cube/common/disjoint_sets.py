"""Groups of names that are joined a pair at a time (union-find)."""


class DisjointSets:
    """Groups of names, each known by one member, its leader. A name starts in a group alone."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def join(self, name: str, other: str) -> None:
        """Merges the groups of two names, under the leader of `other`."""
        self._parents[self.leader(name)] = self.leader(other)

    def leader(self, name: str) -> str:
        while (parent := self._parents.get(name, name)) != name:
            self._parents[name] = self._parents.get(parent, parent)  # halves the path
            name = parent
        return name
