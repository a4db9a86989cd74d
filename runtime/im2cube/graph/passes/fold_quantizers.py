"""Folds the Dequantize steps before a step, and the Quantize after it, into a quantized step.

Before: typed float steps between their quantizers. After: each that the device has an integer
kernel for reads and writes 8-bit tensors. Any other is as it was, and `widened` says why.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from im2cube.common.arrays import FLOAT32, QUANTIZED_TYPES
from im2cube.graph import Graph, Other, Step
from im2cube.graph.integer_weights import with_integers
from im2cube.graph.ops.activation import Activation, WithEpilogue, limits_of
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.gather import Gather
from im2cube.graph.ops.pool import Pool
from im2cube.graph.ops.quantize import Dequantize, Quantize
from im2cube.graph.ops.weighted import Weighted
from im2cube.graph.passes.fold_pads import padded_window
from im2cube.graph.registry import import_node
from im2cube.model import NodeContext, Quantization, Tensor, Unhandled

# Why the device cannot run a step, or "" if it can.
WhyNot: TypeAlias = Callable[[Step, Graph], str]
# A step's index in the graph, with a 0 appended for each step that is put after it.
_Place: TypeAlias = tuple[int, ...]
TWIN = ":quantized"  # ends the name of an 8-bit tensor that the file has only in float


def fold_quantizers(
    graph: Graph, typed: Callable[[Step, Graph], Step], why_not: WhyNot, *, fuse: bool
) -> Graph:
    """`typed` gives a new step its types."""
    if not any(tensor.dtype in QUANTIZED_TYPES for tensor in graph.tensors.values()):
        return graph
    folder = _Folder(graph, typed, why_not)
    for place in folder.places():
        folder.select_integers(place)
    for place in reversed(folder.places()):
        folder.quantize_earlier(place)
    for place in folder.places():
        folder.fold(place)
    for place in folder.places() if fuse else ():
        folder.join_pad(place)
        folder.join_residual(place)
    return folder.finish()


class _Folder:
    def __init__(self, graph: Graph, typed: Callable[[Step, Graph], Step], why_not: WhyNot) -> None:
        self._tensors = dict(graph.tensors)
        self._graph = replace(graph, tensors=self._tensors)
        self._typed, self._why_not = typed, why_not
        self._nodes = {node.name: node for node in graph.nodes}
        self._steps: dict[_Place, Step] = {}
        self._writers: dict[str, _Place] = {}
        self._readers: defaultdict[str, set[_Place]] = defaultdict(set)
        for index, step in enumerate(graph.steps):
            self._put((index,), step)

    def places(self) -> list[_Place]:
        return sorted(self._steps)

    def finish(self) -> Graph:
        return replace(self._graph, steps=tuple(self._steps[place] for place in self.places()))

    def select_integers(self, place: _Place) -> None:
        """A MaxPool or a Clip that the file applies to the integers themselves."""
        step = self._steps[place]
        if not isinstance(step.op, Other) or step.op.op_type not in ("Clip", "MaxPool"):
            return
        node, names = self._nodes[step.nodes[0]], step.inputs + step.outputs
        tensors = [self._tensors[name] for name in names]
        if len(names) != 2 or any(tensor.dtype not in QUANTIZED_TYPES for tensor in tensors):
            return
        first, *others = {t.quantization for t in tensors if t.quantization} or [Quantization(1, 0)]
        bounds = {name: self._graph.constants[name] for name in node.reads[1:]}
        reals = {name: first.dequantize(value) for name, value in bounds.items()}
        floats = {name: Tensor(self._tensors[name].shape, FLOAT32) for name in node.reads}
        imported = import_node(NodeContext(node, floats, reals, unused=node.outputs[1:]))
        if imported and imported.op and not others:
            for name in names:
                self._tensors[name] = replace(self._tensors[name], quantization=first)
            step = replace(step, op=imported.op, is_quantized=True)
            self._put(place, self._typed(step, self._graph))

    def quantize_earlier(self, place: _Place) -> None:
        """Moves a Quantize before the steps that only move a result, such as a Transpose."""
        step = self._steps.get(place)
        if not step or not keeps_values(step) or not self._moves_a_result(step):
            return
        after = self._quantizer(step.outputs[0])
        if after is None:
            return
        quantizer, (source,) = self._steps[after], step.inputs
        early = self._integer_twin(source, quantizer.outputs[0])
        with suppress(Unhandled):
            mover = self._accepted(step, (early,), quantizer.outputs)
            quantizer = self._checked(replace(quantizer, inputs=(source,), outputs=(early,)))
            self._remove(after)
            self._put(place, quantizer)
            self._put((*place, 0), mover)

    def fold(self, place: _Place) -> None:
        step = self._steps.get(place)
        if not step or isinstance(step.op, Other | Quantize | Dequantize):
            return
        inputs = [self._integers(name) for name in step.inputs]
        whole, clips = self._with_clip(step)
        quantizers = [at for name in whole.outputs if (at := self._quantizer(name)) is not None]
        has_inputs, has_outputs = all(inputs), len(quantizers) == len(step.outputs)
        try:
            if has_inputs and has_outputs:
                after = [self._steps[at] for at in quantizers]
                folded = self._accepted(whole, tuple(inputs), tuple(q.outputs[0] for q in after))
                for at in clips + quantizers:
                    self._remove(at)
                self._put(place, folded)
                nodes = (n for s in (whole, *self._drop_unread(step), *after) for n in s.nodes)
                self._put(place, replace(folded, nodes=tuple(dict.fromkeys(nodes))))
            elif has_inputs and keeps_values(step):
                self._dequantize_later(place, inputs[0])
            elif isinstance(step.op, Weighted) and step.op.weight_scale is not None:
                raise Unhandled(f"its {'result' if has_inputs else 'input'} is not quantized")
        except Unhandled as unhandled:
            reasons = filter(None, (unhandled.reason, step.widened))
            self._put(place, replace(step, widened="; ".join(dict.fromkeys(reasons))))

    def join_pad(self, place: _Place) -> None:
        """A Pad between quantizers is out of `fold_pads`'s reach."""
        conv = self._steps.get(place)
        if not (conv and conv.is_quantized and isinstance(conv.op, Conv)):
            return
        pad, kind = self._writer(conv.inputs[0]), self._tensors[conv.inputs[0]].quantization
        if not (pad and isinstance(pad.op, Gather) and kind) or pad.is_quantized:
            return
        window = padded_window(conv.op.window, pad.op, self._tensors[pad.inputs[0]].shape)
        is_private = (
            self._sole_reader(conv.inputs[0]) == place and len(pad.inputs + pad.outputs) == 2
        )
        is_same = self._tensors[pad.inputs[0]].quantization == kind
        if window and is_private and is_same and pad.op.fill == kind.zero_point:
            op, nodes = replace(conv.op, window=window), conv.nodes + pad.nodes
            with suppress(Unhandled):
                joined = self._checked(replace(conv, op=op, inputs=pad.inputs, nodes=nodes))
                self._remove(self._writers[conv.inputs[0]])
                self._put(place, joined)

    def join_residual(self, place: _Place) -> None:
        add = self._steps.get(place)
        if not (add and add.is_quantized and isinstance(add.op, Binary) and add.op.kind == "add"):
            return
        if len({self._tensors[name].shape for name in add.inputs}) > 1 or len({*add.inputs}) < 2:
            return
        # The later of two convs takes the Add, so that it stays beside the steps before it.
        for name in sorted(add.inputs, key=lambda n: self._writers.get(n, ()), reverse=True):
            conv, (residual,) = self._writer(name), {*add.inputs} - {name}
            if not (conv and conv.is_quantized and isinstance(conv.op, Conv)) or conv.parts:
                continue
            if self._sole_reader(name) != place or residual in self._graph.constants:
                continue
            inputs, nodes = (*conv.inputs, residual), conv.nodes + add.nodes
            joined = Step(conv.op, inputs, add.outputs, nodes, (conv, add), is_quantized=True)
            with suppress(Unhandled):
                joined = self._checked(joined)
                self._remove(self._writers[name])
                self._put(place, joined)
                return

    def _with_clip(self, step: Step) -> tuple[Step, list[_Place]]:
        """A conv with the Relu or Clip after it, and that one's place, where fusion is off.

        There is no integer conv without it: its result is the first that has a scale.
        """
        op, place = step.op, self._sole_reader(step.outputs[0])
        if isinstance(op, Weighted) and op.activation is None and place is not None:
            clip = self._steps[place]
            if isinstance(clip.op, Activation) and limits_of(clip.op):
                op, nodes = op.with_activation(clip.op), step.nodes + clip.nodes
                return replace(step, op=op, outputs=clip.outputs, nodes=nodes), [place]
        return step, []

    def _dequantize_later(self, place: _Place, source: str) -> None:
        """Exporters put no quantizer after a step that cannot leave its input's grid."""
        step = self._steps[place]
        dequantizer = self._writer(step.inputs[0])
        late = self._integer_twin(step.outputs[0], source)
        assert dequantizer
        moved = self._checked(replace(dequantizer, inputs=(late,), outputs=step.outputs))
        self._put(place, self._accepted(step, (source,), (late,)))
        self._put((*place, 0), moved)
        self._drop_unread(step)

    def _drop_unread(self, folded: Step) -> list[Step]:
        """Takes out the Dequantize steps that only this step still read, and returns them."""
        names = (name for name in dict.fromkeys(folded.inputs) if name not in self._graph.outputs)
        places = [self._writers[n] for n in names if n in self._writers and not self._readers[n]]
        return [self._remove(place) for place in places]

    def _accepted(self, step: Step, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Step:
        """The step on these 8-bit tensors. Raises `Unhandled` if the device cannot run that."""
        op, first, result = step.op, self._tensors[inputs[0]], self._tensors[outputs[0]]
        kinds = {
            (t.dtype, t.quantization) for t in map(self._tensors.__getitem__, inputs + outputs)
        }
        only_moves = op.moves_data and len(kinds) == 1 and not op.inserts_zeros
        assert result.quantization
        if only_moves and isinstance(op, Gather):
            op = replace(op, fill=int(result.quantization.quantize(op.fill, result.dtype)))
        elif isinstance(op, Weighted):
            if len(inputs) > 1:
                raise Unhandled("a residual that is added before its quantizer")
            assert first.quantization
            op = with_integers(op, first.quantization.scale, result.quantization.scale)
        elif isinstance(op, WithEpilogue) and _saturation_does(op.activation, result):
            op = replace(op, activation=None)  # type: ignore[type-var]
        return self._checked(Step(op, inputs, outputs, step.nodes, is_quantized=not only_moves))

    def _checked(self, step: Step) -> Step:
        """With its types. Raises `Unhandled` if the device cannot run it."""
        step = self._typed(step, self._graph)
        if reason := self._why_not(step, self._graph):
            raise Unhandled(reason)
        return step

    def _integers(self, name: str) -> str:
        """The 8-bit tensor that a float one is dequantized from, or "". A constant stays."""
        if name in self._graph.constants:
            return name
        step = self._writer(name)
        is_known = step and isinstance(step.op, Dequantize) and self._agrees(step.op, step.inputs)
        return step.inputs[0] if step and is_known else ""

    def _quantizer(self, name: str) -> _Place | None:
        """The place of a Quantize that is all that reads this tensor."""
        place = self._sole_reader(name)
        step = None if place is None else self._steps[place]
        is_known = step and isinstance(step.op, Quantize) and self._agrees(step.op, step.outputs)
        return place if is_known else None

    def _moves_a_result(self, step: Step | None) -> bool:
        """Whether it moves values that a device step has computed, and that go nowhere else."""
        while step and keeps_values(step):
            is_private = self._sole_reader(step.inputs[0]) is not None
            step = self._writer(step.inputs[0]) if is_private else None
        return step is not None and not isinstance(step.op, Other | Dequantize)

    def _integer_twin(self, name: str, like: str) -> str:
        """A new tensor that holds a float one with the quantization of another."""
        twin, kind = name + TWIN, self._tensors[like]
        while twin in self._tensors:
            twin += "_"
        tensor = self._tensors[name]
        self._tensors[twin] = replace(tensor, dtype=kind.dtype, quantization=kind.quantization)
        return twin

    def _agrees(self, op: Quantize | Dequantize, integers: tuple[str, ...]) -> bool:
        """A quantized step goes by its tensor's scale, which may have come from another node."""
        return self._tensors[integers[0]].quantization == op.quantization

    def _writer(self, name: str) -> Step | None:
        return self._steps[self._writers[name]] if name in self._writers else None

    def _sole_reader(self, name: str) -> _Place | None:
        places = self._readers[name]
        return next(iter(places)) if len(places) == 1 and name not in self._graph.outputs else None

    def _put(self, place: _Place, step: Step) -> None:
        if place in self._steps:
            self._remove(place)
        self._steps[place] = step
        self._writers.update(dict.fromkeys(step.outputs, place))
        for name in step.inputs:
            self._readers[name].add(place)

    def _remove(self, place: _Place) -> Step:
        step = self._steps.pop(place)
        for name in step.outputs:
            del self._writers[name]
        for name in step.inputs:
            self._readers[name].discard(place)
        return step


def keeps_values(step: Step) -> bool:
    """Whether each element of its one output is an element of its one input, or 0."""
    op = step.op
    if len(step.inputs + step.outputs) != 2 or (isinstance(op, Gather) and op.fill != 0):
        return False
    return op.moves_data or (isinstance(op, Pool) and op.kind == "max")


def _saturation_does(activation: Activation | None, result: Tensor) -> bool:
    limits = limits_of(activation)
    kind = result.quantization
    return limits is not None and kind is not None and kind.saturates_at(limits, result.dtype)
