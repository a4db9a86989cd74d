"""Four kinds of fault in a conv of a QDQ model.

Each runs in a part of the model: the conv and two more on each side, or more where a shortcut spans
them, fed with that part's real input.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.utils import Extractor

from im2cube.graph.load import load_model
from im2cube.reference import Reference
from scripts.check.faults.target import Target


class QuantizedConv(Target):
    def dequantizer(self, index):
        return next(n for n in self.model.graph.node if self.node.input[index] in n.output)

    @property
    def quantizer(self):
        node = self.node
        while node.op_type != "QuantizeLinear":
            node = next(each for each in self.model.graph.node if node.output[0] in each.input)
        return node

    def result(self):
        """The conv's integers."""
        return self.value(self.quantizer.output[0]).astype(np.int16)

    def is_named_by(self, validation):
        """Whether the first bad node is the conv, or its quantizer if the conv runs in float."""
        return validation.first_bad in (self.conv, self.quantizer.name)


def zero_point_off_by_one(target):
    target.edit(target.quantizer.input[2], lambda value: value + 1 if value < 127 else value - 1)


def padding_with_0(target):
    """The integers are padded by a node of their own, and the conv pads nothing."""
    pads = next((each.ints for each in target.node.attribute if each.name == "pads"), ())
    if not any(pads):
        return
    widths = np.array([0, 0, *pads[:2], 0, 0, *pads[2:]])
    integers, *parameters = target.dequantizer(0).input
    pads[:], target.node.input[0] = [0] * 4, "padded floats"
    graph, at = target.model.graph, list(target.model.graph.node).index(target.node)
    graph.initializer.append(numpy_helper.from_array(widths, "widths"))
    graph.node.insert(
        at, helper.make_node("DequantizeLinear", ["padded", *parameters], ["padded floats"])
    )
    graph.node.insert(at, helper.make_node("Pad", [integers, "widths"], ["padded"]))


def one_channels_scale(target):
    """That of the channel that varies most, by 10%."""
    channel = target.result().std(axis=(0, 2, 3)).argmax()
    count, weights = target.result().shape[1], target.dequantizer(1)
    for name in weights.input[1:]:
        target.edit(name, lambda value: np.broadcast_to(value, count))
    del weights.attribute[:]
    weights.attribute.append(helper.make_attribute("axis", 0))
    target.edit(
        weights.input[1], lambda scales: scales * np.where(np.arange(count) == channel, 1.1, 1)
    )


def dropped_bias(target):
    target.edit(target.dequantizer(2).input[0], np.zeros_like)


FAULTS = (zero_point_off_by_one, padding_with_0, one_channels_scale, dropped_bias)


def targets(model, feeds):
    """A target for each conv."""
    model = onnx.shape_inference.infer_shapes(model)
    loaded, extractor = load_model(model), Extractor(model)
    nodes = [node for node in loaded.nodes if node.inputs[0] not in loaded.initializers]
    last_read = {name: at for at, node in enumerate(nodes) for name in node.reads}
    cuts, reach = [], 0  # the quantizers that nothing before them is read past
    for at, node in enumerate(nodes):
        if node.op_type == "QuantizeLinear" and reach <= at:
            cuts.append(at)
        reach = max(reach, last_read.get(node.outputs[0], 0))
    values = Reference(loaded).run(feeds, [nodes[at].outputs[0] for at in cuts])
    for at, node in enumerate(nodes):
        if node.op_type == "Conv":
            before, after = [c for c in cuts if c < at][-3:], [c for c in cuts if c > at][:3]
            first, last = (nodes[cut].outputs[0] for cut in (before[0], after[-1]))
            part = extractor.extract_model([first], [last])
            yield QuantizedConv(part, {first: values[first]}, node.name)
