"""Making ONNX nodes, and unique names for nodes and tensors."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import onnx

from im2cube.common.arrays import Array
from im2cube.model.model import Node
from im2cube.model.protos import to_node
from im2cube.model.registry import Registry

# emit(op_type, *inputs, **attributes) adds a node, and returns the name of its output.
# An input is a tensor's name, or else a constant.
Emit: TypeAlias = Callable[..., str]

_OPSET = 21  # of emitted nodes, unless the caller gives another


class Names:
    """Gives out unique names, and none of the `reserved` ones. Repeats get _2, _3 and so on."""

    def __init__(self, reserved: Container[str] = ()) -> None:
        self._reserved = reserved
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


class Emitter:
    """Makes nodes, and collects them and their constants. `names` gives out new tensors' names."""

    def __init__(
        self, registry: Registry | None = None, names: Names | None = None, opset: int = _OPSET
    ) -> None:
        self.names = names or Names()
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self._registry, self._opset = registry or Registry(), opset

    def add(
        self,
        op_type: str,
        inputs: Sequence[str],
        output: str,
        name: str,
        *,
        opset: int | None = None,
        **attributes: Any,
    ) -> Node:
        """Adds a node with one output. It is a standard one, unless a `domain` is given."""
        proto = onnx.helper.make_node(op_type, inputs, [output], name, **attributes)
        self.nodes.append(to_node(proto, name, opset or self._opset, self._registry))
        return self.nodes[-1]

    def constant(self, stem: str, value: Array) -> str:
        """Adds a constant, and returns its name: `stem`, if that is free."""
        name = self.names.new(stem)
        self.constants[name] = value
        return name

    def protos(self) -> list[onnx.NodeProto]:
        """The nodes as protobuf messages, for a caller that builds an ONNX graph."""
        return [onnx.NodeProto.FromString(node.encoded) for node in self.nodes]


class Replacement(Emitter):
    """Emits the nodes that stand for one node. They carry its name, and number their tensors."""

    def __init__(self, original: Node, names: Names, opset: int = _OPSET) -> None:
        super().__init__(original.registry, names, opset)
        self.original = original

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """The `Emit` function that an operator's rule is given."""
        reads = [
            each if isinstance(each, str) else self.constant(self._next_stem(), np.asarray(each))
            for each in inputs
        ]
        output = self.names.new(self._next_stem())
        self.add(op_type, reads, output, self.original.name, **attributes)
        return output

    def finish(self) -> tuple[Node, ...]:
        """The emitted nodes, of which the last now writes the original's outputs."""
        return *self.nodes[:-1], replace(self.nodes[-1], outputs=self.original.outputs)

    def _next_stem(self) -> str:
        return f"{self.original.writes[0]}:{len(self.nodes) + len(self.constants)}"
