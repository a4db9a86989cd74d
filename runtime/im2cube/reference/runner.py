"""Running all of a model, or the part between any tensors."""

from collections.abc import Sequence

import numpy as np

from im2cube.common.arena import last_uses
from im2cube.common.arrays import BFLOAT16, PRECISIONS, Array, DType, Values
from im2cube.errors import InputError
from im2cube.model import Ancestry, Model, Node, blame
from im2cube.model.protos import to_dtype
from im2cube.reference.integer_layers import integer_layers
from im2cube.reference.nodes import evaluate_node


class Reference:
    """Computes a model's tensors in NumPy, from its inputs or from any tensors in between."""

    def __init__(self, model: Model) -> None:
        self._initializers = model.initializers
        self._ancestry = Ancestry(model.nodes)
        layers = {layer.quantizer: layer for layer in integer_layers(model.nodes)}
        joined = [layers[node].node if node in layers else node for node in model.nodes]
        self._layers = {
            new: layers[old] for old, new in zip(model.nodes, joined, strict=True) if old in layers
        }
        self._integer_ancestry = Ancestry(joined) if layers else self._ancestry

    def run(
        self, known: Values, outputs: Sequence[str], float_type: DType | None = None
    ) -> dict[str, Array]:
        """Run only the nodes between `known` and `outputs`, with all floats in `float_type`."""
        computed: dict[str, Array] = {}

        def fetch(name: str) -> Array:
            for values in (known, computed, self._initializers):
                if name in values:
                    return _with_float_type(values[name], float_type)
            raise InputError(f"the reference needs a value for the tensor {name!r}")

        starts_inside = any(n in known for each in self._layers.values() for n in each.floats)
        ancestry = self._ancestry if starts_inside else self._integer_ancestry
        nodes = ancestry.nodes_for(outputs, known)
        last_use = last_uses([*(node.writes + node.reads for node in nodes), outputs])
        for index, node in enumerate(nodes):
            inputs = [fetch(name) if name else None for name in node.inputs + node.captures]
            if node in self._layers:
                with blame(node), np.errstate(all="ignore"):
                    computed[node.outputs[0]] = self._layers[node].evaluate(fetch)
            elif float_type is not None and _casts_to_float(node):
                computed[node.outputs[0]] = fetch(node.inputs[0]).astype(float_type, copy=False)
            else:
                computed.update(zip(node.outputs, evaluate_node(node, inputs), strict=False))
            for name in node.writes + node.reads:
                if last_use[name] == index:
                    computed.pop(name, None)
        return {name: fetch(name) for name in outputs}


def _casts_to_float(node: Node) -> bool:
    return node.op_type == "Cast" and to_dtype(node.attributes["to"]) in PRECISIONS.values()


def _with_float_type(value: Array, float_type: DType | None) -> Array:
    if float_type is None or not isinstance(value, np.ndarray):
        return value
    is_float = value.dtype.kind == "f" or value.dtype == BFLOAT16
    return value.astype(float_type, copy=False) if is_float else value
