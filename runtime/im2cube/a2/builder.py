"""What a lowering works with: a graph's tensors by name, in whichever form a kernel needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from im2cube.a2.relayout import convert
from im2cube.a2.stages import Stage, StageList, Stored
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Form, Layout
from im2cube.common.arrays import DType
from im2cube.common.options import Options
from im2cube.execution.lowering import Lowered
from im2cube.graph.steps import Graph, Step


@dataclass
class DraftStep:
    """A step of the plan, before memory is planned. One that changes a form has no `step`."""

    step: Step | None
    lowered: Lowered = field(default_factory=lambda: Lowered("Layout"))
    stages: list[Stage] = field(default_factory=list)
    inputs: dict[str, Stored] = field(default_factory=dict)
    outputs: dict[str, Stored] = field(default_factory=dict)
    extras: dict[str, Stored] = field(default_factory=dict)


class Builder(StageList):
    def __init__(self, graph: Graph, chip: Chip, options: Options) -> None:
        super().__init__(chip, options)
        self.graph = graph
        self.drafts: list[DraftStep] = []
        self.inputs = {name: self.scratch(self.model_form(name)) for name in graph.inputs}
        self._copies = {name: [stored] for name, stored in self.inputs.items()}
        self._draft = DraftStep(None)

    def model_form(self, name: str) -> Form:
        """As the caller gives or takes a tensor."""
        tensor = self.graph.tensors[name]
        return Form(Layout.PLAIN, tensor.dtype, tensor.nchw)

    def form_of(self, name: str) -> Form:
        """As a tensor was first written. Reading it so costs nothing and loses nothing."""
        return self._copies[name][0].form if name in self._copies else self.model_form(name)

    def cheapest_layout(self, *names: str) -> Layout:
        """For a kernel that works in either: blocked if any of the tensors already is."""
        layouts = {self.form_of(name).layout for name in names}
        return Layout.BLOCKED if Layout.BLOCKED in layouts else Layout.PLAIN

    def read(self, name: str, layout: Layout, dtype: DType) -> Stored:
        """An input of the current step. A change of form becomes a step of its own, before it."""
        form = Form(layout, dtype, self.graph.tensors[name].nchw)
        if name in self.graph.constants:
            return self.pack(self.graph.constants[name], form)
        self._draft.inputs[name] = self.copy_in_form(name, form)
        return self._draft.inputs[name]

    def write(self, name: str, layout: Layout, dtype: DType) -> Stored:
        """A new buffer for an output of the current step."""
        return self.bind(name, self.scratch(Form(layout, dtype, self.graph.tensors[name].nchw)))

    def bind(self, name: str, stored: Stored) -> Stored:
        """Makes an existing buffer an output of the current step."""
        self._copies[name] = [stored]
        self._draft.outputs[name] = stored
        return stored

    def show(self, name: str, stored: Stored) -> None:
        """Lets a trace read a buffer that lies between the current step's stages."""
        self._draft.extras[name] = stored

    def copy_in_form(self, name: str, form: Form) -> Stored:
        copies = self._copies[name]
        if found := next((copy for copy in copies if copy.form == form), None):
            return found
        with self.drafting(None) as draft:
            copies.append(convert(self, copies[0], form))
            draft.inputs[name], draft.outputs[name] = copies[0], copies[-1]
        if not draft.stages:
            self.drafts.pop()
        return copies[-1]

    @contextmanager
    def drafting(self, step: Step | None) -> Iterator[DraftStep]:
        """Launches, reads and writes inside this belong to one step of the plan."""
        outer = self._draft, self.stages
        self._draft = draft = DraftStep(step)
        self.stages = draft.stages
        yield draft
        self.drafts.append(draft)
        self._draft, self.stages = outer
