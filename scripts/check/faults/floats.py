"""Five kinds of fault in a float conv.

Each runs in a part of the model: the conv's block and the conv after it, fed with the block's real
input.
"""

from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.utils import Extractor

from im2cube.graph.load import load_model
from im2cube.reference import Reference
from scripts.check.faults.target import Target

ACTIVATIONS = ("Clip", "Relu")


class FloatConv(Target):
    def result(self):
        """The conv's output, after a planted Mul and its activation, if it has them."""
        name = self.node.output[0]
        for node in self.model.graph.node:
            if name in node.input and (node.op_type in ACTIVATIONS or node.name == "fault"):
                name = node.output[0]
        return self.value(name, np.float64)

    def is_named_by(self, validation):
        return len(validation.failures) == 1 and validation.first_bad == self.conv

    def is_masked(self, faulty, validation):
        """Whether a later conv of the same step ignores what has changed."""
        step = next(check.step for check in validation.steps if self.conv in check.step.nodes)
        return np.array_equal(*(each.value(step.outputs[0], np.float64) for each in (self, faulty)))

    def choose(self, candidates):
        """The index of a true element, seeded by the conv's name."""
        return np.random.default_rng(list(self.conv.encode())).choice(np.flatnonzero(candidates))


def zeroed_channel(target):
    channel = target.choose(target.result().any(axis=(0, 2, 3)))

    def zero(value):
        value[channel] = 0
        return value

    for name in target.node.input[1:]:
        target.edit(name, zero)


def wrong_corner(target):
    """One live element of the last pixel is zeroed, by a Mul after the conv."""
    result, conv, graph = target.result(), target.node, target.model.graph
    mask = np.ones(result.shape, np.float32)
    mask[0, target.choose(result[0, :, -1, -1]), -1, -1] = 0
    output, conv.output[0] = conv.output[0], "before the fault"
    graph.initializer.append(numpy_helper.from_array(mask, "mask"))
    fault = helper.make_node("Mul", [conv.output[0], "mask"], [output], "fault")
    graph.node.insert(list(graph.node).index(conv) + 1, fault)


def wrong_padding(target):
    for attribute in target.node.attribute:
        if attribute.name == "pads":
            top, left, bottom, right = attribute.ints
            attribute.ints[:] = top + bottom, left + right, 0, 0


def transposed_taps(target):
    target.edit(target.node.input[1], lambda weight: weight.swapaxes(2, 3))


def dropped_bias(target):
    target.edit(target.node.input[2], np.zeros_like)


FAULTS = (zeroed_channel, wrong_corner, wrong_padding, transposed_taps, dropped_bias)


def targets(model, feeds):
    """A target for each conv."""
    model = onnx.shape_inference.infer_shapes(model)
    nodes = list(model.graph.node)
    convs = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    # The convs that follow no activation. No fusion or shortcut spans a cut before one.
    starts = [at for at in convs if at == 0 or nodes[at - 1].op_type not in ACTIVATIONS]
    inputs = Reference(load_model(model)).run(feeds, [nodes[at].input[0] for at in starts])
    extractor = Extractor(model)
    part = cache(lambda first, last: extractor.extract_model([first], [last]))
    for index in convs:
        first = nodes[max(at for at in starts if at <= index)].input[0]
        last = nodes[min((at for at in starts if at > index), default=-1)].output[0]
        yield FloatConv(part(first, last), {first: inputs[first]}, nodes[index].name)
