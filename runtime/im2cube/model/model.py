"""An ONNX model once it is loaded and checked: plain data, with no protobuf behind it."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from im2cube.common.arrays import Array, DType, Shape, Values
from im2cube.model.registry import Registry

DOMAIN = "im2cube"
INNER_DOMAIN = "im2cube.inner"  # of operators that only decompositions emit
DOMAIN_VERSION = 1


@dataclass(frozen=True)
class ValueInfo:
    """An input or output, as onnxruntime describes one. A name or None is a dynamic size."""

    name: str
    shape: list[int | str | None]
    type: str  # such as "tensor(float)"
    dtype: DType
    ranked: bool = True  # False where the file gives no shape at all
    # A shape that it is known to be fed, such as the first that a folder was compiled for.
    usual: Shape | None = field(default=None, repr=False, compare=False)

    @property
    def as_usual(self) -> "ValueInfo":
        """The input with its open sizes, the batch aside, at the `usual` ones."""
        if self.usual is None:
            return self
        own = self.shape if self.ranked else self.usual
        sides = (
            a if isinstance(a, int) else b for a, b in zip(own[1:], self.usual[1:], strict=True)
        )
        return replace(self, shape=[*own[:1], *sides], ranked=True, usual=None)


@dataclass(frozen=True, eq=False)
class Node:
    """An ONNX node. An omitted input or output is the empty string, as is the standard domain."""

    name: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]  # numbers, strings, lists of those, arrays or subgraphs
    opset: int
    registry: Registry = field(repr=False)  # its model's, in which its operator is looked up
    captures: tuple[str, ...] = ()  # outer tensors that its subgraphs read
    encoded: bytes = field(default=b"", repr=False)  # the NodeProto, for ONNX's own tools
    bodies: Mapping[str, "Body"] = field(default_factory=dict, repr=False)  # by attribute name

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op_type})"

    @property
    def is_random(self) -> bool:
        return self.op_type.startswith(("Random", "Bernoulli", "Multinomial"))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs + self.captures if name)

    @cached_property
    def writes(self) -> tuple[str, ...]:
        return tuple(name for name in self.outputs if name)


@dataclass(frozen=True, eq=False)
class Body:
    """A branch of an If, or the body of a Loop or a Scan. Its names are unique in the model."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]  # in running order
    constants: Values

    @property
    def captures(self) -> list[str]:
        """The outer tensors that it reads."""
        own = {*self.inputs, *self.constants}.union(*(node.writes for node in self.nodes))
        reads = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return [name for name in reads if name not in own]


def with_nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those in their bodies."""
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from with_nested(body.nodes)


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


# Computes a node from the values of its inputs.
Evaluate: TypeAlias = Callable[[Node, Sequence[Array | None]], list[Array]]


@dataclass(frozen=True, eq=False)
class Model:
    """A loaded model: its inputs and outputs, its nodes in running order, and its weights."""

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    nodes: tuple[Node, ...]  # in running order, with unique names
    initializers: Values  # read-only
    metadata: Mapping[str, str] = field(default_factory=dict)
    # Inputs whose values shape the plan: weights, axes or shapes that are fed at run time.
    static_inputs: tuple[str, ...] = ()
    registry: Registry = field(default_factory=Registry, repr=False)

    @cached_property
    def op_types(self) -> Mapping[str, str]:
        """Each node's operator type by the node's name, for the nodes in bodies too."""
        return {node.name: node.op_type for node in with_nested(self.nodes)}

    def with_branches(self, branches: Mapping[str, Sequence[Node]]) -> "Model":
        """The model with other nodes in place of each If that is named."""

        def inlined(nodes: Iterable[Node]) -> Iterator[Node]:
            for node in nodes:
                is_folded = node.bodies and node.name in branches
                yield from inlined(branches[node.name]) if is_folded else [node]

        return replace(self, nodes=tuple(inlined(self.nodes))) if branches else self
