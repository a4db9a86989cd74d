"""What a lowering works with: a graph's tensors by name, in any layout and type that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from im2cube.a2.moves.relayout import convert
from im2cube.a2.stages import Stage, StageList, Stored
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.layouts import Layout, TensorDesc, c0_of
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.common.arrays import DType
from im2cube.common.options import Options
from im2cube.graph import Graph, Step
from im2cube.lowering import Lowered
from im2cube.lowering.slices import Place, place_slices


@dataclass
class PendingStep:
    """A step of the plan, before memory is planned. A change of layout or type has no `step`."""

    step: Step | None
    takes_image_pitch: bool = False  # as in `Assignment`
    lowered: Lowered = field(default_factory=lambda: Lowered(""))  # `link` names a change
    stages: list[Stage] = field(default_factory=list)
    inputs: dict[str, Stored] = field(default_factory=dict)
    outputs: dict[str, Stored] = field(default_factory=dict)
    extras: dict[str, Stored] = field(default_factory=dict)

    def only_read(self) -> frozenset[Stored]:
        """Its inputs, but for those that share bytes with a result."""
        results = [stored for name, stored in self.outputs.items() if name not in self.inputs]
        inputs = set(self.inputs.values())
        return frozenset(each for each in inputs if not any(map(each.overlaps, results)))


def plane_channels(graph: Graph) -> int:
    """The channels in a plane of the graph's narrowest type."""
    return max(c0_of(step.types.output) for step in graph.steps)


class Builder(StageList):
    """The stages of a whole graph, and every stored copy of its tensors, as lowerings add them."""

    def __init__(self, graph: Graph, chip: Chip, options: Options) -> None:
        super().__init__(chip, options)
        self.graph = graph
        self.pending_steps: list[PendingStep] = []
        self.inputs = {name: self.scratch(self.model_desc(name)) for name in graph.inputs}
        self._copies = {name: [stored] for name, stored in self.inputs.items()}
        self.means: dict[Stored, Stored] = {}  # of each plane, where a tensor's writer found them
        self._pending = PendingStep(None)
        lanes = {Layout.PLANAR: plane_channels(graph), Layout.PLAIN: 1} if options.fuse else {}
        self._places = {layout: place_slices(graph, each) for layout, each in lanes.items()}
        self._joined: dict[tuple[str, Layout, DType], Stored] = {}  # results that hold slices

    def model_desc(self, name: str) -> TensorDesc:
        """The descriptor of a tensor as the caller passes or receives it."""
        tensor = self.graph.tensors[name]
        return TensorDesc(Layout.PLAIN, tensor.dtype, tensor.nchw)

    def channels(self, name: str) -> tuple[int, ...] | None:
        """Where a tensor's real channels lie if it has gaps, as in `Tensor.channels`.

        A buffer that a step only `show`s is not in the graph, and has no gaps.
        """
        return self.graph.tensors[name].channels if name in self.graph.tensors else None

    def stored(self, name: str) -> Stored:
        """A tensor as it was written."""
        return self._copies[name][0]

    def desc_of(self, name: str) -> TensorDesc:
        """The descriptor that a tensor was written with. Reading it needs no conversion."""
        return self._copies[name][0].desc if name in self._copies else self.model_desc(name)

    def cheapest_layout(self, *names: str) -> Layout:
        """The layout for a kernel that works in either: planar if any tensor already is.

        Where one must be converted anyway, planar tensors that are mostly unused lanes give way.
        """
        descs = [self.desc_of(name) for name in names if name not in self.graph.constants]
        planar = [desc for desc in descs if desc.layout is Layout.PLANAR]
        if len(planar) < len(descs):
            planar = [desc for desc in planar if 2 * desc.nchw[1] > desc.c0]
        return Layout.PLANAR if planar else Layout.PLAIN

    def read(self, name: str, layout: Layout, dtype: DType) -> Stored:
        """An input of the current step. A conversion becomes a step of its own, before it."""
        desc = TensorDesc(layout, dtype, self.graph.tensors[name].nchw)
        if name in self.graph.constants:
            return self.pack(self.graph.constants[name], desc)
        self._pending.inputs[name] = self.copy_as(name, desc, self._pending.takes_image_pitch)
        return self._pending.inputs[name]

    def read_into(self, name: str, whole: Stored, first: int) -> Stored:
        """An input of the current step, converted straight into channels of a plain tensor.

        One that needs no change of layout may lie elsewhere.
        """
        desc = replace(whole.desc, nchw=self.graph.tensors[name].nchw)
        if self.desc_of(name).layout is not Layout.PLANAR or len(self._copies[name]) > 1:
            return self.read(name, desc.layout, desc.dtype)
        self._pending.inputs[name] = self._converted(name, desc, whole.planes(first, desc))
        return self._pending.inputs[name]

    def write(self, name: str, layout: Layout, dtype: DType) -> Stored:
        """Room for an output of the current step: its slice of a later Concat's, or a buffer."""
        desc = TensorDesc(layout, dtype, self.graph.tensors[name].nchw)
        whole, first = self._places.get(layout, {}).get(name, Place(name))
        if (whole, layout, dtype) not in self._joined:
            wide = desc.resized(1, self.graph.tensors[whole].nchw[1])
            self._joined[whole, layout, dtype] = self.scratch(wide)
        joined, plane = self._joined[whole, layout, dtype], first // desc.c0
        stored = joined.planes(plane, desc)
        spare = joined.desc.c1 - plane - desc.c1
        # A kernel may touch the whole of its first and last datablocks.
        fits = spare >= 0 and stored.offset % DATABLOCK == 0
        fits &= not spare or stored.contiguous_bytes % DATABLOCK == 0
        if stored.whole_planes:
            fits &= self._pending.takes_image_pitch and layout is Layout.PLANAR
        return self.bind(name, stored if fits else self.scratch(desc))

    def bind(self, name: str, stored: Stored) -> Stored:
        """Makes an existing buffer an output of the current step."""
        self._copies[name] = [stored]
        self._pending.outputs[name] = stored
        return stored

    def show(self, name: str, stored: Stored) -> None:
        """Lets a trace read a buffer that lies between the current step's stages."""
        self._pending.extras[name] = stored

    def keep_inside(self, name: str) -> None:
        """Makes a tensor that the current step wrote and read no input or output of the step."""
        del self._pending.inputs[name], self._pending.outputs[name]

    def copy_as(self, name: str, desc: TensorDesc, any_pitch: bool = False) -> Stored:
        """A tensor with this descriptor: a copy that exists, or a new step that converts it."""
        copies = self._copies[name]
        usable = (copy for copy in copies if any_pitch or not copy.whole_planes)
        if found := next((copy for copy in usable if copy.desc == desc), None):
            return found
        copies.append(self._converted(name, desc))
        return copies[-1]

    def _converted(self, name: str, desc: TensorDesc, room: Stored | None = None) -> Stored:
        with self.adding(PendingStep(None)) as pending:
            pending.inputs[name] = self.stored(name)
            pending.outputs[name] = convert(self, self.stored(name), desc, room=room)
        if not pending.stages:
            self.pending_steps.pop()
        return pending.outputs[name]

    @contextmanager
    def adding(self, pending: PendingStep) -> Iterator[PendingStep]:
        """Gives the launches, reads and writes inside the `with` to one step of the plan."""
        outer = self._pending, self.stages
        self._pending, self.stages = pending, pending.stages
        yield pending
        reads = pending.only_read()
        pending.stages[:] = (replace(stage, reads=reads) for stage in pending.stages)
        self.pending_steps.append(pending)
        self._pending, self.stages = outer
