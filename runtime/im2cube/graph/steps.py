"""A model at one set of input shapes: what every device is given."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from typing_extensions import Self

from im2cube.common.arrays import Array, DType, Values
from im2cube.common.features import Feature
from im2cube.graph.ranges import UNBOUNDED, Range, hull
from im2cube.model import Model, Node, Registry, Tensor, Types


class Operator:
    """What a step computes, with ONNX's opsets, defaults and spellings resolved.

    Each subclass is a frozen dataclass in `graph/ops`, and overrides the traits below that differ.
    Image operators see their tensors through `Tensor.nchw`, so Conv1d is a conv of height 1.
    Weights are float32 whatever the model's type, unless the step is quantized.
    """

    # It only copies elements. It takes any type, and keeps the one that its inputs are stored in.
    moves_data: ClassVar[bool] = False
    # It moves each of its input's elements to a place in its result.
    permutes: ClassVar[bool] = False
    # It computes floats from integers.
    reads_integers: ClassVar[bool] = False
    # One of the step's inputs may be in `Graph.constants`.
    reads_constants: ClassVar[bool] = False
    # Each item of a batch depends only on the same item of the inputs.
    is_batchwise: ClassVar[bool] = False
    # Each channel depends only on the same channel of the inputs, and all are treated alike.
    is_channelwise: ClassVar[bool] = False
    # It reads its input as stored, computes in fp32, and rounds only its result.
    is_fp32_inside: ClassVar[bool] = False

    @property
    def title(self) -> str:
        """The name that reports give its steps, such as "MaxPool" or "Conv 3×3/2"."""
        return type(self).__name__

    @property
    def inserts_zeros(self) -> bool:
        """Whether it pads what it moves with the number 0, which is not 0 once quantized."""
        return False

    @property
    def weight_count(self) -> int:
        """The number of elements in the matrix that it multiplies by."""
        return 0

    def macs(self, step: "Step", graph: "Graph") -> int:
        """The number of useful multiply-adds. Padding to a device's tiles is not counted."""
        return 0

    def weight_bytes(self, step: "Step") -> int:
        return self.weight_count * step.types.weight.itemsize

    def rounded_constants(self) -> Sequence[Array]:
        """The weights or other values of its own that a device rounds to the working type."""
        return ()

    def saturates(self, index: int) -> bool:
        """Whether an Inf in input `index` gives the same as any number past fp16's range."""
        return False

    def magnifies(self, step: "Step", graph: "Graph") -> bool:
        """Whether each result is one element of an input, times a constant of size 1 or more."""
        return self.moves_data

    def bounds(self, step: "Step", graph: "Graph", inputs: Sequence[Range]) -> Range:
        """The range of its results, from those of its inputs.

        It also covers any value that a device may round on the way, unless it `saturates` that.
        """
        return hull(inputs) if self.moves_data else UNBOUNDED

    def passes_on(
        self, step: "Step", graph: "Graph", index: int, given: Range, mixes: bool
    ) -> bool:
        """Whether an Inf or a NaN anywhere in input `index` is sure to leave one in the result.

        `given` is that input's range. With `mixes`, the device multiplies each group of channels by
        zeros for the others.
        """
        return self.permutes

    def sliced(self, step: "Step") -> tuple[int, Array] | None:
        """The axis and the positions on it, if it only copies those of its one input."""
        return None

    def with_outputs(self, wanted: Sequence[int]) -> Self:
        """The operator that writes only these of its outputs."""
        return self

    def working_type(self, requested: DType, source: Tensor) -> DType:
        """The type to compute in, given the one that the user asked for."""
        return requested

    def keeps_items_apart(self, step: "Step", graph: "Graph") -> bool:
        """Whether the step can run unchanged on a slice of its batch.

        `OnnxOp.axes` says the same of nodes. A step must say it again, since the passes may have
        fused it from several nodes, or changed the order of its axes.
        """
        return self.is_batchwise

    def with_channels(self, step: "Step", graph: "Graph", taken: Array) -> Self | None:
        """The operator for tensors that hold the channels `taken`, or None if it mixes channels."""
        return self if self.is_channelwise else None


# The reason of a `HostOperator` whose inputs' shapes are known only at run time.
AFTER_UNKNOWN = "after control flow or a shape that depends on data"


@dataclass(frozen=True)
class HostOperator(Operator):
    """A standard operator, or a form of one, that only the reference computes."""

    op_type: str
    reason: str = field(default="", compare=False)  # for people, such as "3-D"


@dataclass(frozen=True)
class Step:
    """One operator, standing for one or more ONNX nodes. Tensors keep their ONNX names."""

    op: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[str, ...]
    # The steps that a block, a residual add or an activation was fused from, in order, so that a
    # device can cut elsewhere. Empty for any other step.
    parts: tuple["Step", ...] = ()
    assigned_types: Types | None = None
    widened: str = ""  # why its types are wider than the precision or the file asks, for people
    # Its tensors are 8-bit. It stands for Quantize(op(Dequantize(each input))).
    is_quantized: bool = False

    @property
    def types(self) -> Types:
        assert self.assigned_types, "a device is given steps only after the pass `assign_types`"
        return self.assigned_types


@dataclass(frozen=True)
class Graph:
    """Steps in running order. Each output is written by a step, or is an input or a constant."""

    steps: tuple[Step, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tensors: Mapping[str, Tensor]  # every name that a step or a part mentions
    constants: Values  # initializers and folded values
    op_types: Mapping[str, str]  # by node name
    # For each node that was decomposed, the simpler nodes that the steps compute instead.
    decomposed: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)
    # For each If whose condition is known, the nodes that take its place.
    branches: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)
    # What is planned only once this graph has run. Its inputs are among this graph's outputs.
    rest: Model | None = None
    nodes: Sequence[Node] = ()  # the model's, in running order
    registry: Registry = field(default_factory=Registry)  # the model's
    # The tensors that are computed from shapes alone, but from ones that are not known yet.
    sizes: frozenset[str] = frozenset()
    # A device must show any overflow in it, by `Executable.limits`.
    is_watched: bool = False
    # Those limits let an input be at least this large. The lower it is, the more can be proved.
    reach: float = 0.0
    # A device must let an Inf or a NaN reach no other results than ONNX does, whatever that costs.
    confines_nan: bool = False
    avoids: Feature = Feature.NONE  # what a card has failed at

    def reader_counts(self) -> Counter[str]:
        """How often each tensor is read. An output counts as read once more."""
        return Counter([*self.outputs, *(name for step in self.steps for name in step.inputs)])

    def macs(self, step: Step) -> int:
        return step.op.macs(step, self)

    def onnx_name(self, step: Step) -> str:
        """A step's ONNX operators, such as "Reshape+Transpose", without its quantizers."""
        kinds = dict.fromkeys(self.op_types[node] for node in step.nodes)
        own = [kind for kind in kinds if kind not in ("QuantizeLinear", "DequantizeLinear")]
        return "+".join(own or kinds)
