"""A model's layers, and which tensors are quantized if some of those layers run in 8 bits.

A layer is a conv or a matrix product with its residual add and its activation. A quantizer goes
before each 8-bit layer, and after each layer or fused step that leads on to one. Everything else,
such as the logits or a detector's decoding, stays in float, and so does squeeze-and-excite.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from im2cube.common.arrays import FLOAT32, Array, Values, is_float
from im2cube.common.disjoint_sets import DisjointSets
from im2cube.execution.pipeline import FUSE, build_graph, import_graph, run_passes
from im2cube.graph import Graph, HostOperator, Step
from im2cube.graph.editor import Editor, nodes_of
from im2cube.graph.ops.activation import Activation, limits_of
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.formula import Formula
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.matmul import BatchedMatMul
from im2cube.graph.ops.pool import GlobalAverage
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.passes.fold_quantizers import keeps_values
from im2cube.graph.terms import reductions
from im2cube.model import Model, Node

# These passes leave each tensor that remains as ONNX has it.
_SIMPLIFYING = ("join_means", "find_activations", "find_softplus", "find_mish", "fold_affines")
_CURVE_LIMITS = {"sigmoid": (0.0, 1.0), "hard_sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0)}


@dataclass(frozen=True, eq=False)
class WeightedLayer:
    """A conv or a matrix product, with the scales and shifts after it folded in."""

    node: Node
    op: Weighted  # without its activation
    source: str
    rank: int  # of its source
    sums: str  # the tensor that `op` writes
    result: str  # what is quantized: `sums` after any residual add and activation
    residual: str  # what is added to the sums, or ""
    only_clips: bool  # whether its activation is no more than a Relu or a Clip
    macs: int
    elements: int  # that it reads and writes, weights included

    @property
    def rounded(self) -> str:
        """The first of its tensors that may be quantized.

        An Add between quantizers can stay on the Cube, in a block. One of bare sums cannot.
        """
        return self.sums if self.residual and self.only_clips else self.result

    @property
    def groups(self) -> int:
        return getattr(self.op, "groups", 1)

    def by_input(self, weight: Array) -> Array:
        """An array of the weights' shape as [group, output, input, tap]."""
        op, taps = self.op, weight[0, 0].size
        return op.by_channel(weight).reshape(self.groups, len(op.bias) // self.groups, -1, taps)


class Network:
    """A float model as `quantize` sees it. The nodes in `kept` are to stay in float."""

    def __init__(self, model: Model, feeds: Values, kept: Collection[str]) -> None:
        outputs = [output.name for output in model.outputs]
        self.graph = graph = _after(_SIMPLIFYING, import_graph(model, feeds, outputs))
        self._fused = fused = build_graph(model, feeds, outputs, fuse=True)
        # The nodes of an If's branches are not among these: the writer leaves them as they are.
        nodes = {node.name: node for node in model.nodes}
        self.captured = {name for node in model.nodes for name in node.captures}
        whole_layers = _after(["fuse_epilogues"], graph)
        excitations = list(_excitations(whole_layers))
        # The input of each squeeze-and-excite, by its result.
        self.gated = {steps[-1].outputs[0]: image for image, steps in excitations}
        self._free = nodes.keys() - set(kept).union(*(nodes_of(x) for _, x in excitations))
        self.layers = list(_layers(whole_layers, nodes))
        free_sums = {s.outputs[0] for s in graph.steps if self._free.issuperset(s.nodes)}
        self.candidates = [layer for layer in self.layers if layer.sums in free_sums]
        self._between = [step for step in fused.steps if self._may_be_between(step)]
        self.tensors = self.tensors_for(self.candidates)
        groups = _copy_groups((*graph.steps, *fused.steps), fused.constants)
        self.range_of = {name: groups.leader(name) for name in self.tensors}
        feeding = _feeding(graph.steps, {layer.source for layer in self.layers})
        jumps = any(
            isinstance(step.op, HostOperator) and feeding.isdisjoint(step.outputs)
            for step in fused.steps
        ) or any(not is_float(graph.tensors[name].dtype) for name in outputs)
        # Where to measure errors: at the outputs, or at the last layers if a choice such as a
        # detector's suppression follows, whose results jump.
        last = [x.result for x in self.layers if x.result not in feeding or x.result in outputs]
        self.watched = last if jumps else outputs

    def tensors_for(self, int8: Collection[WeightedLayer], spared: Iterable[str] = ()) -> list[str]:
        """The tensors to quantize, in running order, for these layers to run in 8 bits.

        Those in `spared` stay in float, unless one of the layers reads them.
        """
        chosen = {layer.source for layer in int8}
        wanted = self._wanted(chosen, spared)
        chosen |= wanted.intersection(layer.result for layer in int8)
        for step in self._between:
            if chosen.issuperset(set(step.inputs) - self._fused.constants.keys()):
                chosen |= wanted.intersection(step.outputs)
        adding = (layer for layer in int8 if chosen.issuperset((layer.residual, layer.result)))
        chosen |= wanted.intersection([layer.rounded for layer in adding])
        written = (name for step in self.graph.steps for name in step.outputs)
        return [name for name in (*self.graph.inputs, *written) if name in chosen]

    def noisy(self) -> dict[str, tuple[str, str]]:
        """Each tensor that quantization adds an error to, in running order, with the name and the
        operator that a user would know it by. A copy within one range adds none.
        """
        found = {name: (name, "input") for name in self.graph.inputs if name in self.range_of}
        heads = {layer.rounded: layer.node.name for layer in self.candidates}
        for step in self.graph.steps:
            ranges = {self.range_of.get(name) for name in step.inputs}
            for name in step.outputs:
                if name in heads or (name in self.range_of and ranges != {self.range_of[name]}):
                    node = heads.get(name, step.nodes[0])
                    found[name] = node, self.graph.op_types[node]
        return found

    def clips(self) -> dict[str, tuple[float, float]]:
        """The limits of each Relu and Clip that a quantizer could stand for, by its output."""
        return {
            step.outputs[0]: limits
            for step in self.graph.steps
            if self.graph.onnx_name(step) in ("Clip", "Relu") and len(step.nodes) == 1
            if step.inputs[0] not in self.range_of
            if isinstance(step.op, Activation) and (limits := limits_of(step.op))
        }

    def bounds(self) -> dict[str, tuple[float, float]]:
        """The limits of each tensor that may be quantized and that an activation bounds."""
        return {
            step.outputs[0]: limits
            for step in self.graph.steps
            if isinstance(step.op, Activation) and step.outputs[0] in self.range_of
            if (limits := limits_of(step.op) or _CURVE_LIMITS.get(step.op.kind))
        }

    def _wanted(self, sources: set[str], spared: Iterable[str]) -> set[str]:
        """The tensors that reach these sources through steps that may be in 8 bits too."""
        wanted, barred = set(sources), {*spared, *(layer.source for layer in self.layers)}
        passable = {node for step in self._between for node in step.nodes}
        weighted = (step for step in self._fused.steps if isinstance(step.op, Weighted))
        passable.update(node for step in weighted for node in step.nodes if node in self._free)
        for step in reversed(self.graph.steps):
            is_open = passable.issuperset(step.nodes) and not isinstance(step.op, Weighted)
            if is_open and not wanted.isdisjoint(step.outputs):
                wanted.update(set(step.inputs) - barred)
        return wanted

    def _may_be_between(self, step: Step) -> bool:
        """Whether a step with no weights may run in 8 bits.

        Attention and normalisations have values of all sizes, and no kernel gains by it.
        """
        if isinstance(step.op, Formula) and reductions(step.op.result):
            return False
        return (
            self._free.issuperset(step.nodes)
            and all(self._fused.tensors[name].dtype == FLOAT32 for name in step.outputs)
            and not isinstance(step.op, HostOperator | BatchedMatMul | Weighted)
        )


def _after(names: Collection[str], graph: Graph) -> Graph:
    return run_passes((each for each in FUSE if each.name in names), graph)


def _layers(graph: Graph, nodes: dict[str, Node]) -> Iterator[WeightedLayer]:
    """The float32 convs and matrix products of a graph whose epilogues are fused."""
    for step in graph.steps:
        head = step.parts[0] if step.parts else step
        if isinstance(head.op, Weighted) and nodes.keys() >= {*head.nodes}:
            assert isinstance(step.op, Weighted)
            source, result = graph.tensors[head.inputs[0]], step.outputs[0]
            if graph.tensors[result].dtype != source.dtype:  # a Cast counts as an activation
                result = step.parts[-2].outputs[0]
            if source.dtype == FLOAT32:
                yield WeightedLayer(
                    node=nodes[head.nodes[0]],
                    op=head.op,
                    source=head.inputs[0],
                    rank=len(source.shape),
                    sums=head.outputs[0],
                    result=result,
                    residual="".join(step.inputs[1:]),
                    only_clips=bool(limits_of(step.op.activation)),
                    macs=graph.macs(head),
                    elements=source.size + graph.tensors[result].size + head.op.weight_count,
                )


def _excitations(graph: Graph) -> Iterator[tuple[str, list[Step]]]:
    """The input and the steps of each squeeze-and-excite, after any depthwise conv before it.

    These have few multiply-adds and wide ranges. In 8 bits, each would add more time for its
    quantizer than it saves.
    """
    editor = Editor(graph)
    for pool in (step for step in graph.steps if isinstance(step.op, GlobalAverage)):
        steps, (image,) = [pool], pool.inputs
        while (step := editor.sole_reader(steps[-1].outputs[0])) and len(step.outputs) == 1:
            steps.append(step)
            if len(step.inputs) > 1:
                break
        if step and step.op == Binary("mul") and image in step.inputs:
            before = editor.writer(image)
            if before and isinstance(before.op, Conv) and before.op.is_depthwise:
                steps.insert(0, before)
            yield image, steps


def _feeding(steps: Sequence[Step], names: Iterable[str]) -> set[str]:
    """These tensors, and all that they are computed from."""
    found = set(names)
    for step in reversed(steps):
        if not found.isdisjoint(step.outputs):
            found.update(step.inputs)
    return found


def _copy_groups(steps: Iterable[Step], constants: Values) -> DisjointSets:
    """The groups of tensors that steps only copy between.

    A group shares one range, so that its bytes can be copied as they are.
    """
    groups = DisjointSets()
    for step in steps:
        if keeps_values(step) or (isinstance(step.op, Gather) and not step.op.fills):
            for name in step.inputs + step.outputs:
                if name not in constants:
                    groups.join(name, step.outputs[0])
    return groups
