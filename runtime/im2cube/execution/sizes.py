"""The proof that a model takes other sizes than those that its file fixes, the batch apart.

That a graph can be built at the new size proves little: a table of 10 × 13 positions fits 13 × 10
too. So it is also built at a larger one, where every length that follows the input differs from the
old. No table fits there. What remains is to find the constants that fit any size, and mean the old.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from im2cube.common.arrays import Shape, is_float
from im2cube.errors import ModelError
from im2cube.graph.build import NodeImporter, unused_outputs
from im2cube.graph.registry import onnx_op
from im2cube.model import Ancestry, Model, Node
from im2cube.model.inference import UNKNOWN
from im2cube.reference import evaluate_node

_LEAST_TELLING = 16  # a smaller factor is too common to be taken for a size


def check_resizable(model: Model, old: Mapping[str, Shape], new: Mapping[str, Shape]) -> None:
    """Refuse new shapes for the inputs, if a constant of the model was made for the old ones."""
    if old == new:
        return
    try:
        before = _built(model, old)
        _built(model, new)
        _SizeProof(model, before, _built_larger(model, old, new)).check()
    except ModelError as reason:
        name = next(name for name in old if old[name] != new[name])
        raise ModelError(
            f"the size of input {name!r} is fixed at {list(old[name][1:])}, and cannot become"
            f" {list(new[name][1:])}: {reason}. Export it at that size, or with dynamic axes."
        ) from None


def _built(model: Model, shapes: Mapping[str, Shape]) -> NodeImporter:
    outputs = [value.name for value in model.outputs]
    nodes = Ancestry(model.nodes).nodes_for(outputs)
    feeds = {v.name: np.broadcast_to(np.ones((), v.dtype), shapes[v.name]) for v in model.inputs}
    importer = NodeImporter(model, feeds, unused_outputs(nodes, outputs), evaluate_node)
    list(importer.steps(nodes))
    return importer


def _built_larger(model: Model, old: Mapping[str, Shape], new: Mapping[str, Shape]) -> NodeImporter:
    """The model at about twice the size or more, along each axis that changes.

    Its strides may allow only some sizes, so several are tried.
    """
    growths: tuple[Callable[[int, int], int], ...] = (
        # Steps of their difference suit any stride that both sizes do.
        lambda a, b: b + abs(b - a) * math.ceil(2 * a / abs(b - a)),
        lambda a, b: b + 128 * math.ceil(a / 64),
    )
    first, second = (
        {
            name: tuple(a if a == b else grow(a, b) for a, b in zip(shape, new[name], strict=True))
            for name, shape in old.items()
        }
        for grow in growths
    )
    with suppress(ModelError):
        return _built(model, first)
    try:
        return _built(model, second)
    except ModelError as error:
        raise ModelError(
            f"a constant was made for the old size, as a trial shows: {error}"
        ) from None


class _SizeProof:
    """Follows the lengths that differ between a model at its old size and at a larger one."""

    def __init__(self, model: Model, old: NodeImporter, larger: NodeImporter) -> None:
        self._model, self._old, self._larger = model.with_branches(old.branches), old, larger
        inputs = [value.name for value in model.inputs]
        self._fed = set(inputs)  # all that depends on the inputs, if only on their shapes
        self._input_sizes = {old.tensors[name].size for name in inputs}
        self._sides = {old.tensors[name].shape[at] for name in inputs for at in self._grown(name)}
        self._lengths = set(self._sides)  # of every axis that follows the input, so far
        self._counts = set(self._sides)  # and how many values each sum over such axes has had

    def check(self) -> None:
        outputs = [value.name for value in self._model.outputs]
        for node in Ancestry(self._model.nodes).nodes_for(outputs):
            if self._fed.isdisjoint(node.reads):
                continue
            self._fed.update(node.writes)
            if reason := next(self._faults(node), None):
                raise ModelError(f"{node} {reason}")
        for name in outputs:
            if name not in self._fed and self._old.tensors[name].size > 1:
                raise ModelError(f"its output {name!r} is a constant, which may hold anchors")

    def _grown(self, name: str) -> list[int]:
        """The axes of a tensor whose lengths follow the input's size."""
        old, larger = self._old.tensors[name], self._larger.tensors[name]
        if old is UNKNOWN or larger is UNKNOWN:
            return []
        return [
            at for at, (a, b) in enumerate(zip(old.shape, larger.shape, strict=False)) if a != b
        ]

    def _faults(self, node: Node) -> Iterator[str]:
        """The signs that a node was written for the old size. The text follows its name."""
        old, larger, op = self._old.tensors, self._larger.tensors, onnx_op(node)
        names = [name for name in (*node.reads, *node.writes) if name in old]
        if any(name not in larger for name in names):
            yield "is in a branch that only some sizes take"
        if any(larger[name] is UNKNOWN and old[name] is not UNKNOWN for name in names):
            yield "has operands that fit each other only at some sizes"
        if node.bodies:
            yield "holds a graph whose sizes cannot be followed"
        self._lengths.update(old[name].shape[at] for name in names for at in self._grown(name))
        constants = [self._old.constants[name] for name in node.reads if name not in self._fed]
        floats = [value for value in constants if is_float(value.dtype)]
        data = [name for name in names if name not in self._old.constants]
        is_open = any(old[name] is UNKNOWN for name in data)
        if is_open or any(old[name].dtype == np.int64 for name in data):
            # No shape says whether a table fits the indices that data give.
            tables = {length for value in floats if value.ndim < 4 for length in value.shape}
            if max(tables & self._lengths, default=0) > 4:
                yield "reads a table with an entry for each position"
        if op and op.error_bound.scales_weights and floats and self._holds_size(floats[0], node):
            yield "scales by the old size"
        if is_open or not data or node.inputs[0] not in data or not self._grown(node.inputs[0]):
            return
        if op and op.reshapes:
            yield from self._reshape_faults(node)
        elif op and op.shape_input and any(node.inputs[0] == v.name for v in self._model.inputs):
            return  # a model that first resizes its input is meant for any size
        elif len(node.writes) == 1 and node.writes[0] in data:
            yield from self._window_faults(node, [name for name in data if name in node.reads])

    def _holds_size(self, factor: np.ndarray, node: Node) -> bool:
        """Whether a factor is a size or its reciprocal, as for a box's corners or for a mean."""
        # Pixels are divided by 128 or 255, whatever their number.
        if factor.size > 4 or self._old.tensors[node.writes[0]].size in self._input_sizes:
            return False
        with np.errstate(divide="ignore"):
            sizes = np.maximum(values := factor.astype(np.float64).ravel(), 1 / values)
        counts = [count for count in self._counts if count >= _LEAST_TELLING]
        return bool(np.isclose(sizes[:, np.newaxis], counts, rtol=1e-3).any())

    def _reshape_faults(self, node: Node) -> Iterator[str]:
        """A -1 must take whole rows and columns, and leave none to a length that is written out."""
        source, result = node.inputs[0], node.writes[0]
        target = self._old.constants.get(node.inputs[-1], np.empty(0)).ravel()
        if not any(at < len(target) and target[at] == -1 for at in self._grown(result)):
            return
        before, after = (
            (math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :]))
            for shape, axes in (
                (self._old.tensors[n].shape, self._grown(n)) for n in (source, result)
            )
        )
        if len(target) == len(self._old.tensors[result].shape) and any(
            whole % part for whole, part in zip(before, after, strict=True)
        ):
            yield f"has the old size in its shape, {target.tolist()}"

    def _window_faults(self, node: Node, sources: list[str]) -> Iterator[str]:
        """An axis that follows the size may be reduced, but not given a length of its own."""
        source, result = node.inputs[0], node.writes[0]
        before, after = (self._old.tensors[name].shape for name in (source, result))
        kernel = tuple(node.attributes.get("kernel_shape", ()))
        is_global = kernel == before[2:] and math.prod(after[2:]) == 1
        if len(node.reads) == 1 and is_global and math.prod(kernel) > 4:
            yield "pools the whole of a plane of the old size"
        if len(self._grown(result)) >= len(self._grown(source)):
            return
        self._counts.add(math.prod(before) // max(math.prod(after), 1))
        own = self._fixed(result) - sum(map(self._fixed, sources), Counter())
        if len(after) >= len(before) and max(own, default=1) > 1 and not self._is_rejoined(node):
            yield f"gives a length of {max(own)}, whatever the size"

    def _is_rejoined(self, node: Node) -> bool:
        """Whether a node cuts off a piece only to have it put back elsewhere, as a roll does."""
        source, piece = node.inputs[0], node.writes[0]
        readers = [each for each in self._model.nodes if piece in each.reads]
        return bool(readers) and all(
            len(each.reads) > 1
            and self._old.tensors[piece] != self._old.tensors[source]
            and all(
                built.tensors.get(each.writes[0]) == built.tensors[source]
                for built in (self._old, self._larger)
            )
            for each in readers
        )

    def _fixed(self, name: str) -> Counter[int]:
        """The lengths of a tensor that do not follow the input's size."""
        grown = self._grown(name)
        return Counter(n for at, n in enumerate(self._old.tensors[name].shape) if at not in grown)
