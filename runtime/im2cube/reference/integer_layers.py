"""A conv or a matrix product between quantizers, computed as ONNX defines QLinearConv.

That is how a QOperator file's nodes are read, and how other runtimes run a QDQ file's. The sums
are exact, where a float conv's would depend on their order.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.model import Node
from im2cube.reference.nodes import evaluate_node
from im2cube.reference.ops.quantized import saturate

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True)
class IntegerLayer:
    """A conv or a matrix product, with the dequantizers before it and the quantizer after it."""

    dequantizers: Sequence[Node]  # of the input, the weights and any bias
    product: Node
    quantizer: Node

    @property
    def node(self) -> Node:
        """A single node that reads and writes what the layer's nodes do together."""
        reads = (name for node in self.dequantizers for name in node.reads)
        return replace(self.quantizer, inputs=(*reads, *self.quantizer.reads[1:]))

    @property
    def floats(self) -> tuple[str, ...]:
        """The float tensors before and after the product, which the layer never computes."""
        return self.product.inputs[0], self.product.outputs[0]

    def evaluate(self, fetch: Callable[[str], Array]) -> Array:
        def run(node: Node, *leading: Array) -> Array:
            others = (fetch(name) if name else None for name in node.inputs[len(leading) :])
            return evaluate_node(node, [*leading, *others])[0]

        scales = [fetch(node.inputs[1]) for node in (*self.dequantizers, self.quantizer)]
        if not self._has_one_unit(scales, fetch(self.dequantizers[1].inputs[0]).ndim):
            return run(self.quantizer, run(self.product, *map(run, self.dequantizers)))
        # With scales of 1, each operand is its integers less its zero point.
        operands = (
            run(node, fetch(node.inputs[0]), np.ones(scale.shape))
            for node, scale in zip(self.dequantizers, scales, strict=False)
        )
        sums = run(self.product, *operands)
        x_scale, w_scale, y_scale = (scales[at].astype(FLOAT32).ravel() for at in (0, 1, -1))
        trailing = sums.ndim - 2 if self.product.op_type.startswith("Conv") else 0
        multiplier = (x_scale * w_scale / y_scale).reshape(-1, *[1] * trailing)
        zero_point = run(self.quantizer, np.zeros((), FLOAT32))
        steps = np.rint(sums.astype(FLOAT32) * multiplier).reshape(sums.shape)
        return saturate(steps + zero_point, zero_point.dtype)

    def _has_one_unit(self, scales: Sequence[Array], weight_rank: int) -> bool:
        """Whether all the terms of each sum, its bias among them, have the same scale."""
        (x, w, *biases, y), given = scales, self.product.attributes
        output_axis = {
            "Conv": 0,
            "ConvTranspose": 1 if given.get("group", 1) == 1 else None,
            "Gemm": 0 if given.get("transB") else 1,
            "MatMul": weight_rank - 1 if weight_rank > 1 else None,
        }[self.product.op_type]
        axis = self.dequantizers[1].attributes.get("axis", 1) % max(weight_rank, 1)
        return (
            x.size == y.size == 1
            and (w.size == 1 or (w.ndim == 1 and axis == output_axis))
            and given.get("alpha", 1) == given.get("beta", 1) == 1
            and all(
                b.size in (1, w.size) and np.allclose(b.ravel(), x.item() * w, rtol=1e-6, atol=0)
                for b in biases
            )
        )


def integer_layers(nodes: Sequence[Node]) -> Iterator[IntegerLayer]:
    writers = {name: node for node in nodes for name in node.writes}
    for node in nodes:
        product = writers.get(node.inputs[0]) if _is_plain(node, "QuantizeLinear") else None
        if product and product.op_type in _PRODUCTS and len(product.reads) > 1:
            sources = [writers[name] for name in product.reads if name in writers]
            is_whole = len(sources) == len(product.reads)
            if is_whole and all(_is_plain(each, "DequantizeLinear") for each in sources):
                yield IntegerLayer(sources, product, node)


def _is_plain(node: Node, op_type: str) -> bool:
    is_special = node.attributes.get("block_size") or (
        op_type == "DequantizeLinear" and node.attributes.get("output_dtype")
    )
    return node.op_type == op_type and len(node.reads) > 1 and not is_special
