"""An ONNX model once it is loaded and checked: plain data, with no protobuf behind it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from im2cube.common.arrays import Array, DType, Values

DOMAIN = "im2cube"
DOMAIN_VERSION = 1


@dataclass(frozen=True)
class ValueInfo:
    """An input or output, as onnxruntime describes one. A name or None is a dynamic size."""

    name: str
    shape: list[int | str | None]
    type: str  # such as "tensor(float)"
    dtype: DType
    ranked: bool = True  # False where the file gives no shape at all


@dataclass(frozen=True, eq=False)
class Node:
    """An omitted input or output is the empty string. The standard domain is too."""

    name: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]  # numbers, strings, lists of those, arrays or subgraphs
    opset: int
    captures: tuple[str, ...] = ()  # outer tensors that its subgraphs read
    encoded: bytes = field(default=b"", repr=False)  # the NodeProto, for ONNX's own tools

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


# Computes a node from the values of its inputs.
Evaluate: TypeAlias = Callable[[Node, Sequence[Array | None]], list[Array]]


@dataclass(frozen=True, eq=False)
class Model:
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    nodes: tuple[Node, ...]  # in running order, with unique names
    initializers: Values  # read-only
    metadata: Mapping[str, str] = field(default_factory=dict)
    # Inputs whose values shape the plan: weights, axes or shapes that are fed at run time.
    static_inputs: tuple[str, ...] = ()

    @cached_property
    def op_types(self) -> Mapping[str, str]:
        """By node name."""
        return {node.name: node.op_type for node in self.nodes}
