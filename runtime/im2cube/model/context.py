"""A node together with what is known of its inputs: what an importer or the reference reads."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from im2cube.common.arrays import Array, DType, Shape, Values
from im2cube.errors import Error, ModelError
from im2cube.model.model import Node
from im2cube.model.tensors import Tensor

T = TypeVar("T")
_OF_BAD_NODES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Unhandled(Exception):
    """Says that this form of an operator is left to ONNX's own shape inference or code.

    The reason follows the operator's name in the warning about host steps, as in "Conv: 3-D".
    """

    NO_DETAIL = "this form of it"

    def __init__(self, reason: str = NO_DETAIL) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True)
class NodeContext:
    """A node, with the shapes and types of its inputs and the values of those that are constant.

    Shapes and axes are always ONNX's; `stored` gives the order that a device sees.
    """

    node: Node
    tensors: Mapping[str, Tensor]
    constants: Values
    unused: Container[str] = ()  # outputs that nothing reads
    channels_last: bool = False  # ONNX's tensors are NHWC here, and a device's are NCHW

    @property
    def dtype(self) -> DType:
        return self.tensors[self.node.inputs[0]].dtype

    @property
    def has_extra_outputs(self) -> bool:
        return any(name and name not in self.unused for name in self.node.outputs[1:])

    @property
    def has_constant_weights(self) -> bool:
        return all(name in self.constants for name in self.node.reads[1:])

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] != ""

    def is_constant(self, index: int) -> bool:
        return self.node.inputs[index] in self.constants

    def shape(self, index: int = 0) -> Shape:
        return self.tensors[self._name(index)].shape

    def value(self, index: int) -> Array:
        if (value := self.constants.get(self._name(index))) is None:
            raise Unhandled("weights or settings that are computed from data")
        return value

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value. Without a default, the attribute is required."""
        if (value := self.node.attributes.get(name, default)) is None:
            raise ModelError(f"the attribute {name} is missing")
        return value

    def setting(self, name: str, index: int) -> list[Any]:
        """A value that older opsets give as an attribute and newer ones as an input, as a list."""
        if self.has(index):
            return list(self.value(index).ravel().tolist())
        value = self.node.attributes.get(name, [])
        return value if isinstance(value, list) else [value]

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis of the first input, counted from the front."""
        rank = len(self.shape()) if rank is None else rank
        if not -rank <= axis < rank:
            raise ModelError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def stored(self, per_axis: Sequence[T]) -> tuple[T, ...]:
        if self.channels_last:
            return per_axis[0], per_axis[-1], *per_axis[1:-1]
        return tuple(per_axis)

    def stored_axis(self, axis: int) -> int:
        return self.stored(range(len(self.shape()))).index(self.axis(axis))

    def _name(self, index: int) -> str:
        if not self.has(index):
            raise ModelError(f"input {index} is missing")
        return self.node.inputs[index]


class blame:  # a class, as a generator would add to the import of every node
    """Turns an error that bad attributes or inputs cause into a ModelError that names the node."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            return
        if isinstance(error, Error):
            raise ModelError(f"{self._node}: {error}") from None
        if isinstance(error, _OF_BAD_NODES):
            raise ModelError(f"{self._node} has invalid inputs or attributes: {error}") from error
        if isinstance(error, MemoryError):
            raise ModelError(f"{self._node} needs more memory than there is: {error}") from None
