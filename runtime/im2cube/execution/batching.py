"""Changing the shapes that a model takes, and its batch size only where that is provably right.

The model is built at two batch sizes side by side. Each tensor must either stay the same or grow
along one axis, and no node may work along that axis.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.errors import ModelError
from im2cube.graph.build import Builder, unused_outputs
from im2cube.graph.items import BatchPlace, Mixes, check_node, reshaped_place
from im2cube.graph.registry import onnx_op
from im2cube.model import Emitter, Model, Node, NodeContext, Unhandled, blame
from im2cube.model.feeds import declare_shapes
from im2cube.model.indexing import RESHAPES
from im2cube.model.inference import UNKNOWN
from im2cube.model.order import Ancestry
from im2cube.reference import evaluate_node


def with_input_shapes(model: Model, shapes: Mapping[str, Shape]) -> Model:
    """The model made to take these shapes, even where its file fixes others.

    A fixed batch size is also replaced where the exporter wrote it into a Reshape or a Resize.
    A graph that cannot take other sizes is refused when it is built.
    """
    resized = declare_shapes(model, shapes)
    changes = {
        value.name: (old, shapes[value.name][0])
        for value in model.inputs
        if value.name in shapes and value.shape and value.name not in model.static_inputs
        if isinstance(old := value.shape[0], int) and old != shapes[value.name][0]
    }
    if not changes:
        return resized
    old, new = next(iter(changes.values()))
    try:
        if len({*changes.values()}) > 1 or not old or not new:
            raise Mixes("its inputs do not share one batch size")
        every = {
            v.name: tuple(n if isinstance(n, int) else 1 for n in v.shape) for v in model.inputs
        }
        return _Comparison(resized, {**every, **shapes}, changes, old, new).rebatched()
    except Mixes as reason:
        raise ModelError(
            f"the model's batch size is fixed at {old}, and cannot become {new}: {reason}. "
            "Export it with a dynamic batch axis."
        ) from None


def mixes_items(model: Model, shapes: Mapping[str, Shape]) -> str | None:
    """Why item i of an output may depend on more than item i of the inputs, or None if it cannot.

    The shapes are for all its inputs. A fixed batch size is changed as `with_input_shapes` does.
    """
    batches = {shape[:1] for shape in shapes.values()}
    if len(batches) != 1 or () in batches:
        return "the inputs do not share a first axis"
    try:
        single = with_input_shapes(model, {name: (1, *s[1:]) for name, s in shapes.items()})
        comparison = _Comparison(single, shapes, shapes, 1, max(*batches.pop(), 2))
        rebatched = comparison.rebatched()
    except (Mixes, ModelError) as reason:
        return str(reason)
    # A model with an open batch runs as it is written, so a proof of a changed one says nothing.
    if not all(value.shape and isinstance(value.shape[0], int) for value in model.inputs):
        for node, changed in zip(single.nodes, rebatched.nodes, strict=True):
            if changed is not node:
                return f"{node} has a batch size of 1 written into it"
    lacking = (value.name for value in model.outputs if not comparison.leads(value.name))
    return next((f"the first axis of output {name!r} is not the batch" for name in lacking), None)


class _Comparison:
    def __init__(
        self, model: Model, shapes: Mapping[str, Shape], batched: Iterable[str], old: int, new: int
    ) -> None:
        self._model, self._old, self._new = model, old, new
        self._places = dict.fromkeys(batched, BatchPlace())
        self._varying = set(shapes)  # all that depends on the inputs, if only on their shapes
        self._targets: dict[str, Array] = {}
        self._nodes = Ancestry(model.nodes).nodes_for(value.name for value in model.outputs)
        self._before, self._after = (self._builder(shapes, batch) for batch in (old, new))

    def rebatched(self) -> Model:
        """The model for the new size. Raises `Mixes` unless each item gives what it did before."""
        changed = {}
        for node in self._nodes:
            plain = self._as_reshape(node)
            changed[node] = self._follow(self._with_target(plain), plain)
        return replace(
            self._model,
            nodes=tuple(changed.get(node, node) for node in self._model.nodes),
            initializers={**self._model.initializers, **self._targets},
        )

    def leads(self, name: str) -> bool:
        """Whether the tensor's first axis is the batch and nothing else."""
        place = self._places.get(name)
        return place == BatchPlace() and self._after.tensors[name].shape[0] == self._new

    def _builder(self, shapes: Mapping[str, Shape], batch: int) -> Builder:
        feeds = {}
        for value in self._model.inputs:
            shape = shapes[value.name]
            shape = (batch, *shape[1:]) if value.name in self._places else shape
            feeds[value.name] = np.broadcast_to(np.ones((), value.dtype), shape)
        outputs = [value.name for value in self._model.outputs]
        return Builder(self._model, feeds, unused_outputs(self._nodes, outputs), evaluate_node)

    def _as_reshape(self, node: Node) -> Node:
        """PyTorch exports some views as a Gather of every element, in order."""
        context = self._before.context(node)
        if node.op_type != "Gather" or len(node.reads) != 2 or node.inputs[0] not in self._places:
            return node
        if not context.is_constant(1) or node.inputs[1] in self._varying:
            return node
        indices = context.value(1)
        if not indices.ndim or context.shape() != (indices.size,):
            return node
        if (indices.ravel() != np.arange(indices.size)).any():
            return node
        target = self._add_target(f"{node.name}:shape", np.array(indices.shape, np.int64))
        emitter = Emitter(node.registry, opset=node.opset)
        return emitter.add("Reshape", [node.inputs[0], target], node.outputs[0], node.name)

    def _add_target(self, name: str, target: Array) -> str:
        self._targets[name] = target
        for builder in (self._before, self._after):
            builder.add_constants({name: target})
        return name

    def _with_target(self, node: Node) -> Node:
        """The node with the new size in its output's shape, if the file has that as a constant."""
        op, before = onnx_op(node), self._before
        index = op.shape_input if op else None
        context = before.context(node)
        if index is None or not context.has(index) or node.inputs[index] in self._varying:
            return node
        if not (place := self._places.get(node.inputs[0])) or not context.is_constant(index):
            return node
        target = context.value(index).copy()
        if node.op_type == "Reshape":
            at = self._reshaped_axis(context, place)
        elif node.op_type == "Expand":
            at = place.axis + len(target) - len(context.shape())
        else:
            axes = [context.axis(axis) for axis in context.attribute("axes", range(len(target)))]
            at = axes.index(place.axis) if place.axis in axes else -1
        # 0 and -1 follow the input by themselves, and so does a 1 that is broadcast.
        if at < 0 or target[at] < (2 if node.op_type == "Expand" else 1):
            return node
        target[at] = target[at] // self._old * self._new
        # The constant may have other readers, or be the one that an earlier change added.
        name = self._add_target(f"{node.name}:shape for batch {self._new}", target)
        return replace(node, inputs=(*node.inputs[:index], name, *node.inputs[index + 1 :]))

    def _reshaped_axis(self, context: NodeContext, place: BatchPlace) -> int:
        """A batch of 1 fits in many places. It goes first on an axis, where it can."""
        with blame(context.node):
            shape, before = RESHAPES["Reshape"](context), place.before(context.shape())
        options = (reshaped_place(shape, axis, before, self._old) for axis in range(len(shape)))
        return min(filter(None, options), key=lambda each: each.outer, default=BatchPlace(-1)).axis

    def _follow(self, node: Node, original: Node) -> Node:
        """Adds the node to both graphs, and finds the batch in its outputs."""
        if branch := self._before.take_branch(original):
            taken = self._after.take_branch(node)
            if [(each.name, each.inputs) for each in taken] != [(n.name, n.inputs) for n in branch]:
                raise Mixes(f"{node} takes another branch")
            for each in branch:
                self._follow(each, each)
            return node
        self._before.add(original)
        try:
            self._after.add(node)
        except ModelError as error:
            raise Mixes(str(error)) from None
        if not self._varying.isdisjoint(node.reads):
            self._varying.update(node.writes)
        if not all(name in self._after.constants for name in node.writes):
            try:
                self._place_outputs(self._before.context(original), self._after.context(node))
            except (Mixes, Unhandled) as reason:
                known = isinstance(reason, Mixes)
                raise Mixes(
                    f"{node} {reason if known else 'takes its settings from data'}"
                ) from None
        return node

    def _place_outputs(self, before: NodeContext, after: NodeContext) -> None:
        node, op = before.node, onnx_op(before.node)
        shape_input = op.shape_input if op else None
        found = {at: self._place(name) for at, name in enumerate(node.inputs) if at != shape_input}
        places = {at: place for at, place in found.items() if place}
        grows = any(before.tensors[name] != after.tensors[name] for name in node.writes)
        if not places and not grows and not any(map(self._place, node.captures)):
            return
        if any(after.tensors[name] is UNKNOWN for name in node.writes):
            raise Mixes("has a shape that depends on data")
        check_node(after, places)
        for name in node.writes:
            if name in before.unused:
                continue
            shape = before.tensors[name].shape
            axis = self._grown_axis(shape, after.tensors[name].shape)
            place = None
            if axis is not None and places:
                place = BatchPlace(axis, next(iter(places.values())).outer)
                if node.op_type in RESHAPES:
                    place = reshaped_place(shape, axis, places[0].before(before.shape()), self._old)
            if place is None:
                raise Mixes("does not keep the items of a batch on one axis")
            self._places[name] = place

    def _place(self, name: str) -> BatchPlace | None:
        """A constant counts as a batch if it has a copy for each item."""
        if name in self._places or name not in self._varying or name not in self._after.constants:
            return self._places.get(name)
        before, after = self._before.constants[name], self._after.constants[name]
        if np.array_equal(before, after):
            return None
        axis = self._grown_axis(np.shape(before), np.shape(after))
        if axis is not None and before.shape[axis] == self._old:
            first = before.take([0], axis)
            if (before == first).all() and (after == first).all():
                return BatchPlace(axis)
        raise Mixes("reads values that depend on the batch size")

    def _grown_axis(self, before: Shape, after: Shape) -> int | None:
        if len(before) != len(after):
            return None
        axes = [axis for axis, size in enumerate(before) if size != after[axis]]
        scales = len(axes) == 1 and before[axes[0]] * self._new == after[axes[0]] * self._old
        return axes[0] if scales else None
