"""Small ONNX models for tests, with seeded weights and inputs.

net = Net()
x = net.input((1, 3, 8, 8))
y = net.Clip(net.conv(x, 3, 16, 3, pads=[1, 1, 1, 1]), 0.0, 6.0)
Session(net.model(y)).run(None, net.feeds)  # compare with net.expected(y)
"""

import functools
import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from im2cube.execution.pipeline import TYPE, build_graph, run_passes, type_graph
from im2cube.graph.load import load_model
from im2cube.graph.passes.assign_types import TypeRules, assign_types
from im2cube.reference import Reference

CUSTOM = ("DepthwiseConv", "Edge", "Im2col", "Roll")


def subgraph(nodes, inputs, outputs):
    """The body of an If or a Loop, from NodeProtos and names."""
    inputs, outputs = (map(helper.make_empty_tensor_value_info, n) for n in (inputs, outputs))
    return helper.make_graph(nodes, "body", list(inputs), list(outputs))


def with_types(graph, precision, **rules):
    """The graph with types, and its quantizers still steps of their own."""
    return assign_types(graph, TypeRules(graph, precision, **rules))


def with_int8(graph, fuse=True, **rules):
    """The graph typed for an fp16 device, which by default has every 8-bit kernel."""
    passes = [each for each in TYPE if fuse or not each.fuses]
    return run_passes(passes, graph, TypeRules(graph, "fp16", **rules))


class Net:
    """`net.AnyOperator(*inputs, **attributes)` adds a node and returns its output's name.

    An input is a tensor's name, None, or a constant: an array, floats (which get the net's type)
    or integers (int64). Nodes are named like conv1 and relu2, and their outputs like conv1_out.
    """

    def __init__(self, opset=17, dtype=np.float32, seed=0):
        self.opset, self.dtype = opset, np.dtype(dtype)
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers, self.feeds = [], [], [], {}

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.node, op_type)

    def random(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale).astype(self.dtype)

    def input(self, shape_or_value, name=None, declared=None):
        """An input, fed this array or a random one. `declared` may be like ["N", 3, 8, 8]."""
        is_value = isinstance(shape_or_value, np.ndarray)
        value = shape_or_value if is_value else self.random(*shape_or_value)
        name = name or (f"x{len(self.inputs)}" if self.inputs else "x")
        element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        shape = declared or value.shape
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        self.feeds[name] = value
        return name

    def constant(self, value):
        if not isinstance(value, np.ndarray):
            value = np.asarray(value)
            value = value.astype(self.dtype) if value.dtype.kind == "f" else value
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(value, name))
        return name

    def node(self, op_type, *inputs, name=None, outputs=1, domain=None, **attributes):
        """With several `outputs`, returns a list."""
        name = f"{op_type.lower()}{len(self.nodes) + 1}" if name is None else name
        reads = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        stem = f"{op_type.lower()}{len(self.nodes) + 1}_out"
        writes = [stem] if outputs == 1 else [f"{stem}{index}" for index in range(outputs)]
        domain = domain or ("im2cube" if op_type in CUSTOM else "")
        node = helper.make_node(op_type, reads, writes, name, domain=domain, **attributes)
        self.nodes.append(node)
        return writes[0] if outputs == 1 else writes

    def conv(self, x, channels, outputs, kernel=1, group=1, bias=True, **attributes):
        """A Conv with weights that keep values near 1. `kernel` is a size or a tuple."""
        kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
        shape = (outputs, channels // group, *kernel)
        weight = self.random(*shape, scale=math.prod(shape[1:]) ** -0.5)
        biases = [self.random(outputs, scale=0.5)] if bias else []
        return self.Conv(x, weight, *biases, group=group, **attributes)

    def batch_norm(self, x, channels, **attributes):
        gain, variance = self.rng.uniform(0.5, 1.5, (2, channels)).astype(self.dtype)
        bias, mean = self.random(2, channels, scale=0.5)
        return self.BatchNormalization(x, gain, bias, mean, variance, **attributes)

    def model(self, *outputs):
        """A ModelProto. With no outputs named, it has those of the last node."""
        element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        names = outputs or self.nodes[-1].output
        values = [helper.make_tensor_value_info(name, element_type, None) for name in names]
        graph = helper.make_graph(self.nodes, "test", self.inputs, values, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("im2cube", 1)]
        return helper.make_model(graph, opset_imports=opsets)

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)
        return path

    def graph(self, *outputs, fuse=True, device=None):
        """The steps that a device is given."""
        model = load_model(self.model(*outputs))
        names = [value.name for value in model.outputs]
        return build_graph(model, self.feeds, names, fuse=fuse, device=device)

    def typed_graph(self, device, *outputs, keep_fp32=()):
        """The same with the types of a device."""
        return type_graph(self.graph(*outputs), device, keep_fp32)

    def expected(self, *outputs, float_type=np.float64):
        """The reference's outputs for `feeds`, as a list. `float_type=None` keeps their types."""
        model = load_model(self.model(*outputs))
        names = [value.name for value in model.outputs]
        values = Reference(model).run(self.feeds, names, float_type)
        return [values[name] for name in names]
