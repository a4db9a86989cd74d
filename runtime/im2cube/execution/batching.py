"""Changing the shapes that a model takes, and its batch size only where that is provably right.

The model is built at two batch sizes side by side. Each tensor must either stay the same or grow
along one axis, and no node may work along that axis. Each operator's `OnnxOp` says which axes it
works along, and one that has none is not trusted.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from im2cube.common.arrays import Array, Shape
from im2cube.errors import ModelError
from im2cube.execution.sizes import check_resizable
from im2cube.graph import OnnxOp
from im2cube.graph.axes import BatchPlace, reshaped_place
from im2cube.graph.build import NodeImporter, unused_outputs
from im2cube.graph.registry import onnx_op
from im2cube.model import Ancestry, Model, Names, Node, NodeContext, Unhandled, blame
from im2cube.model.emitter import Replacement
from im2cube.model.feeds import declare_shapes
from im2cube.model.inference import UNKNOWN
from im2cube.reference import evaluate_node


class _BatchError(Exception):
    """Says why the items of a batch may not stay apart. The text follows the node's name."""


def with_input_shapes(model: Model, shapes: Mapping[str, Shape]) -> Model:
    """The model made to take these shapes, even where its file fixes others.

    A fixed batch size is also replaced where the exporter wrote it into a node's output shape.
    Other sizes change only if no constant was made for the old ones.
    """
    resized = declare_shapes(model, shapes)
    if resized is not model:
        check_resizable(model, *_old_and_new_sizes(model, shapes))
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
            raise _BatchError("its inputs do not share one batch size")
        every = {
            v.name: tuple(n if isinstance(n, int) else 1 for n in v.shape) for v in model.inputs
        }
        return _BatchProof(resized, {**every, **shapes}, changes, old, new).rebatched()
    except _BatchError as reason:
        raise ModelError(
            f"the model's batch size is fixed at {old}, and cannot become {new}: {reason}. "
            "Export it with a dynamic batch axis."
        ) from None


def _old_and_new_sizes(
    model: Model, shapes: Mapping[str, Shape]
) -> tuple[dict[str, Shape], dict[str, Shape]]:
    """Every input's shape before and after, with the file's batch size in both."""
    old, new = {}, {}
    for value in model.inputs:
        wanted = shapes.get(value.name) or tuple(
            n if isinstance(n, int) else 1 for n in value.shape
        )
        pairs = zip(value.shape if value.ranked else wanted, wanted, strict=True)
        old[value.name] = tuple(a if isinstance(a, int) else b for a, b in pairs)
        new[value.name] = old[value.name][:1] + tuple(wanted[1:])
    return old, new


def mixes_items(model: Model, shapes: Mapping[str, Shape]) -> str | None:
    """The reason why an output's item i may depend on more than the inputs' item i, or None.

    The shapes are for all its inputs. A fixed batch size is changed as `with_input_shapes` does.
    """
    batches = {shape[:1] for shape in shapes.values()}
    if len(batches) != 1 or () in batches:
        return "the inputs do not share a first axis"
    try:
        single = with_input_shapes(model, {name: (1, *s[1:]) for name, s in shapes.items()})
        proof = _BatchProof(single, shapes, shapes, 1, max(*batches.pop(), 2))
        rebatched = proof.rebatched()
    except (_BatchError, ModelError) as reason:
        return str(reason)
    # A model with an open batch runs as it is written, so a proof of a changed one says nothing.
    if not all(value.shape and isinstance(value.shape[0], int) for value in model.inputs):
        for node, changed in zip(single.nodes, rebatched.nodes, strict=True):
            if changed is not node:
                return f"{node} has a batch size of 1 written into it"
    lacking = (value.name for value in model.outputs if not proof.leads(value.name))
    return next((f"the first axis of output {name!r} is not the batch" for name in lacking), None)


class _BatchProof:
    """Builds a model at the old and the new batch size, and follows the batch through both."""

    def __init__(
        self, model: Model, shapes: Mapping[str, Shape], batched: Iterable[str], old: int, new: int
    ) -> None:
        self._model, self._old, self._new = model, old, new
        self._places = dict.fromkeys(batched, BatchPlace())
        self._varying = set(shapes)  # all that depends on the inputs, if only on their shapes
        self._targets: dict[str, Array] = {}
        self._nodes = Ancestry(model.nodes).nodes_for(value.name for value in model.outputs)
        self._before, self._after = (self._importer(shapes, batch) for batch in (old, new))

    def rebatched(self) -> Model:
        """The model for the new size, or `_BatchError` if an item's result could change."""
        changed = {}
        for node in self._nodes:
            plain = self._as_reshape(node)
            changed[node] = self._follow(self._with_target(plain), plain)
        for value in self._model.outputs:
            if self._places.get(value.name, BatchPlace()).outer > 1:
                raise _BatchError(f"the items would be interleaved in its output {value.name!r}")
        return replace(
            self._model,
            nodes=tuple(changed.get(node, node) for node in self._model.nodes),
            initializers={**self._model.initializers, **self._targets},
        )

    def leads(self, name: str) -> bool:
        """Whether the tensor's first axis is the batch and nothing else."""
        place = self._places.get(name)
        return place == BatchPlace() and self._after.tensors[name].shape[0] == self._new

    def _importer(self, shapes: Mapping[str, Shape], batch: int) -> NodeImporter:
        feeds = {}
        for value in self._model.inputs:
            shape = shapes[value.name]
            shape = (batch, *shape[1:]) if value.name in self._places else shape
            feeds[value.name] = np.broadcast_to(np.ones((), value.dtype), shape)
        outputs = [value.name for value in self._model.outputs]
        return NodeImporter(self._model, feeds, unused_outputs(self._nodes, outputs), evaluate_node)

    def _as_reshape(self, node: Node) -> Node:
        """The Reshape that the node amounts to, if its operator finds one, or else the node."""
        if not (op := onnx_op(node)) or not op.as_reshape or node.inputs[0] not in self._places:
            return node
        if not self._varying.isdisjoint(node.reads[1:]):
            return node
        replacement = Replacement(node, Names(self._before.tensors), node.opset)
        op.as_reshape(self._before.context(node), replacement.emit)
        for name, target in replacement.constants.items():
            self._add_target(name, target)
        return replacement.finish()[0] if replacement.nodes else node

    def _add_target(self, name: str, target: Array) -> str:
        self._targets[name] = target
        for importer in (self._before, self._after):
            importer.add_constants({name: target})
        return name

    def _with_target(self, node: Node) -> Node:
        """The node with the new size in its output's shape, if the file has that as a constant."""
        if not (op := onnx_op(node)) or not op.shape_input:
            return node
        index, context = op.shape_input.index, self._before.context(node)
        if not context.has(index) or node.inputs[index] in self._varying:
            return node
        if not (place := self._places.get(node.inputs[0])) or not context.is_constant(index):
            return node
        target = context.value(index).copy()
        with blame(node):
            at = op.shape_input.batch_entry(context, place, self._old)
        if at is None or target[at] < 1:  # 0 and -1 follow the input by themselves
            return node
        target[at] = target[at] // self._old * self._new
        # The constant may have other readers, or be the one that an earlier change added.
        name = self._add_target(f"{node.name}:shape for batch {self._new}", target)
        return replace(node, inputs=(*node.inputs[:index], name, *node.inputs[index + 1 :]))

    def _follow(self, node: Node, original: Node) -> Node:
        """Adds the node to both graphs, and finds the batch in its outputs."""
        if branch := self._before.take_branch(original):
            taken = self._after.take_branch(node)
            if [(each.name, each.inputs) for each in taken] != [(n.name, n.inputs) for n in branch]:
                raise _BatchError(f"{node} takes another branch")
            for each in branch:
                self._follow(each, each)
            return node
        self._before.add(original)
        try:
            self._after.add(node)
        except ModelError as error:
            raise _BatchError(str(error)) from None
        if not self._varying.isdisjoint(node.reads):
            self._varying.update(node.writes)
        if not all(name in self._after.constants for name in node.writes):
            try:
                self._place_outputs(self._before.context(original), self._after.context(node))
            except (_BatchError, Unhandled) as reason:
                known = isinstance(reason, _BatchError)
                raise _BatchError(
                    f"{node} {reason if known else 'takes its settings from data'}"
                ) from None
        return node

    def _place_outputs(self, before: NodeContext, after: NodeContext) -> None:
        node, op = before.node, onnx_op(before.node)
        shape_input = op.shape_input.index if op and op.shape_input else None
        found = {at: self._place(name) for at, name in enumerate(node.inputs) if at != shape_input}
        places = {at: place for at, place in found.items() if place}
        grows = any(before.tensors[name] != after.tensors[name] for name in node.writes)
        if not places and not grows and not any(map(self._place, node.captures)):
            return
        if any(after.tensors[name] is UNKNOWN for name in node.writes):
            raise _BatchError("has a shape that depends on data")
        if op is None:
            raise _BatchError("is not known to keep the items of a batch apart")
        _check_node(op, after, places)
        for name in node.writes:
            if name in before.unused:
                continue
            shape = before.tensors[name].shape
            axis = self._grown_axis(shape, after.tensors[name].shape)
            place = None
            if axis is not None and places:
                place = BatchPlace(axis, next(iter(places.values())).outer)
                if op.reshapes:
                    place = reshaped_place(shape, axis, places[0].before(before.shape()), self._old)
            if place is None:
                raise _BatchError("does not keep the items of a batch on one axis")
            self._places[name] = place

    def _place(self, name: str) -> BatchPlace | None:
        """Where the tensor has the batch. A constant has one if it has a copy for each item."""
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
        raise _BatchError("reads values that depend on the batch size")

    def _grown_axis(self, before: Shape, after: Shape) -> int | None:
        if len(before) != len(after):
            return None
        axes = [axis for axis, size in enumerate(before) if size != after[axis]]
        scales = len(axes) == 1 and before[axes[0]] * self._new == after[axes[0]] * self._old
        return axes[0] if scales else None


def _check_node(op: OnnxOp, context: NodeContext, places: Mapping[int, BatchPlace]) -> None:
    """Refuses a node that mixes items. `places` has its inputs that hold a batch, by position."""
    if any(place.axis in op.axes(context, index) for index, place in places.items()):
        raise _BatchError("works across the items of a batch")
    if op.pairs_by_position and len(places) < len(context.node.inputs):
        raise _BatchError("indexes a constant by an item's place in the batch")
    if len({place.outer for place in places.values()}) > 1:
        raise _BatchError("pairs one item of a batch with another")
