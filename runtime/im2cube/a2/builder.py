"""What a lowering works with: a graph's tensors by name, in any layout and type that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from im2cube.a2.ops.relayout import convert
from im2cube.a2.passes.splits import ConvChoice
from im2cube.a2.stages import Stage, StageList, Stored
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Layout, TensorDesc
from im2cube.common.arrays import DType
from im2cube.common.options import Options
from im2cube.execution.lowering import Lowered
from im2cube.graph.steps import Graph, Step


@dataclass
class PendingStep:
    """A step of the plan, before memory is planned. A change of layout or type has no `step`."""

    step: Step | None
    conv: ConvChoice | None = None
    lowered: Lowered = field(default_factory=lambda: Lowered("Layout"))
    stages: list[Stage] = field(default_factory=list)
    inputs: dict[str, Stored] = field(default_factory=dict)
    outputs: dict[str, Stored] = field(default_factory=dict)
    extras: dict[str, Stored] = field(default_factory=dict)


class Builder(StageList):
    def __init__(self, graph: Graph, chip: Chip, options: Options) -> None:
        super().__init__(chip, options)
        self.graph = graph
        self.pending_steps: list[PendingStep] = []
        self.inputs = {name: self.scratch(self.model_desc(name)) for name in graph.inputs}
        self._copies = {name: [stored] for name, stored in self.inputs.items()}
        self.current = PendingStep(None)

    def model_desc(self, name: str) -> TensorDesc:
        """The descriptor of a tensor as the caller passes or receives it."""
        tensor = self.graph.tensors[name]
        return TensorDesc(Layout.PLAIN, tensor.dtype, tensor.nchw)

    def desc_of(self, name: str) -> TensorDesc:
        """The descriptor that a tensor was written with. Reading it needs no conversion."""
        return self._copies[name][0].desc if name in self._copies else self.model_desc(name)

    def cheapest_layout(self, *names: str) -> Layout:
        """For a kernel that works in either: blocked if any of the tensors already is."""
        layouts = {self.desc_of(name).layout for name in names}
        return Layout.BLOCKED if Layout.BLOCKED in layouts else Layout.PLAIN

    def read(self, name: str, layout: Layout, dtype: DType) -> Stored:
        """An input of the current step. A conversion becomes a step of its own, before it."""
        desc = TensorDesc(layout, dtype, self.graph.tensors[name].nchw)
        if name in self.graph.constants:
            return self.pack(self.graph.constants[name], desc)
        self.current.inputs[name] = self.copy_as(name, desc)
        return self.current.inputs[name]

    def write(self, name: str, layout: Layout, dtype: DType) -> Stored:
        """A new buffer for an output of the current step."""
        return self.bind(
            name, self.scratch(TensorDesc(layout, dtype, self.graph.tensors[name].nchw))
        )

    def bind(self, name: str, stored: Stored) -> Stored:
        """Makes an existing buffer an output of the current step."""
        self._copies[name] = [stored]
        self.current.outputs[name] = stored
        return stored

    def show(self, name: str, stored: Stored) -> None:
        """Lets a trace read a buffer that lies between the current step's stages."""
        self.current.extras[name] = stored

    def copy_as(self, name: str, desc: TensorDesc) -> Stored:
        copies = self._copies[name]
        if found := next((copy for copy in copies if copy.desc == desc), None):
            return found
        with self.adding(PendingStep(None)) as pending:
            copies.append(convert(self, copies[0], desc))
            pending.inputs[name], pending.outputs[name] = copies[0], copies[-1]
        if not pending.stages:
            self.pending_steps.pop()
        return copies[-1]

    @contextmanager
    def adding(self, pending: PendingStep) -> Iterator[PendingStep]:
        """Launches, reads and writes inside this belong to one step of the plan."""
        outer = self.current, self.stages
        self.current, self.stages = pending, pending.stages
        yield pending
        self.pending_steps.append(pending)
        self.current, self.stages = outer
