"""Putting nodes in running order, and finding those that a result needs."""

import heapq
from collections.abc import Collection, Container, Iterable, Sequence

from im2cube.common.wording import abridge
from im2cube.errors import ModelError
from im2cube.model import Node


def sort_nodes(nodes: Sequence[Node], given: Collection[str]) -> tuple[Node, ...]:
    """The nodes in running order, which is the file's where that is valid.

    `given` names the inputs and the initializers.
    """
    writers = _writers(nodes, given)
    waits_for = [{writers[name] for name in node.reads if name in writers} for node in nodes]
    followers: list[list[int]] = [[] for _ in nodes]
    for index, sources in enumerate(waits_for):
        for source in sources:
            followers[source].append(index)
    ready = [index for index, sources in enumerate(waits_for) if not sources]
    order = []
    while ready:
        order.append(index := heapq.heappop(ready))
        for follower in followers[index]:
            waits_for[follower].remove(index)
            if not waits_for[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(nodes):
        names = [repr(nodes[index].name) for index in _find_cycle(waits_for)]
        raise ModelError(f"the graph has a cycle through the nodes {abridge(names)}")
    return tuple(nodes[index] for index in order)


def _writers(nodes: Sequence[Node], given: Collection[str]) -> dict[str, int]:
    writers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in node.writes:
            if name in writers or name in given:
                raise ModelError(f"{node} writes tensor {name!r}, which already has a value")
            writers[name] = index
    for node in nodes:
        for name in node.reads:
            if name not in writers and name not in given:
                raise ModelError(f"{node} reads tensor {name!r}, which nothing defines")
    return writers


def _find_cycle(waits_for: Sequence[set[int]]) -> list[int]:
    index = next(index for index, sources in enumerate(waits_for) if sources)
    visited: dict[int, int] = {}
    while index not in visited:
        visited[index] = len(visited)
        index = min(waits_for[index])
    return list(visited)[visited[index] :]


class Ancestry:
    """Finds the nodes that some tensors depend on, in time proportional to the answer."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._writers = {name: index for index, node in enumerate(nodes) for name in node.writes}

    def __contains__(self, name: object) -> bool:
        return name in self._writers

    def nodes_for(self, outputs: Iterable[str], known: Container[str] = ()) -> list[Node]:
        """The nodes that these outputs need, in running order, as far back as `known` tensors."""
        needed: set[int] = set()
        pending = list(outputs)
        while pending:
            name = pending.pop()
            index = self._writers.get(name)
            if index is not None and index not in needed and name not in known:
                needed.add(index)
                pending += self._nodes[index].reads
        return [self._nodes[index] for index in sorted(needed)]
