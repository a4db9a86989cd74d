"""XNNPACK as a peer, through LiteRT. It takes the steps of classifiers such as the zoo's.

LiteRT reads no ONNX, so this writes a .tflite model from im2cube's graph, with its batch norms
folded. Images have their channels last, and the input is given so, which spares XNNPACK a copy.
"""

from collections.abc import Callable, Sequence

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from im2cube.common.arrays import Array, Shape, Values
from im2cube.execution import pipeline
from im2cube.graph import Graph, Step
from im2cube.graph.load import load_model
from im2cube.graph.ops.activation import Activation, limits_of
from im2cube.graph.ops.binary import Binary
from im2cube.graph.ops.conv import Conv
from im2cube.graph.ops.matmul import MatMul
from im2cube.graph.ops.pool import GlobalAverage, Pool
from im2cube.model.windows import Window

_FUSED = schema.ActivationFunctionType
CLAMPS = {(-np.inf, np.inf): _FUSED.NONE, (0, np.inf): _FUSED.RELU, (0, 6): _FUSED.RELU6}


class UnsupportedError(Exception):
    """A model has a step that is not translated."""


class Translation:
    """A .tflite model under construction. Tensors are known by their numbers."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.subgraph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.subgraph], buffers=[schema.BufferT()])
        self.numbers = {name: self.tensor(self.shape(name)) for name in graph.inputs}
        for step in graph.steps:
            self.numbers[step.outputs[0]] = self.translate(step)
        self.subgraph.inputs = [self.numbers[name] for name in graph.inputs]
        self.subgraph.outputs = [self.numbers[name] for name in graph.outputs]

    def shape(self, name: str) -> Shape:
        batch, channels, height, width = self.graph.tensors[name].nchw
        return batch, height, width, channels

    def tensor(self, shape: Shape) -> int:
        self.subgraph.tensors.append(schema.TensorT(list(shape)))
        return len(self.subgraph.tensors) - 1

    def constant(self, value: Array) -> int:
        tensor = self.subgraph.tensors[number := self.tensor(value.shape)]
        tensor.type = getattr(schema.TensorType, value.dtype.name.upper())
        tensor.buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(np.frombuffer(value.tobytes(), np.uint8)))
        return number

    def add(
        self, operator: str, inputs: Sequence[int], shape: Shape, options: str = "", **fields: int
    ) -> int:
        code = getattr(schema.BuiltinOperator, operator)
        added = schema.OperatorT(len(self.model.operatorCodes), inputs, [self.tensor(shape)])
        if options:
            added.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            added.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
        self.subgraph.operators.append(added)
        return added.outputs[0]

    def translate(self, step: Step) -> int:
        op, shape = step.op, self.shape(step.outputs[0])
        if not self.numbers.keys() >= set(step.inputs):
            raise UnsupportedError(f"{op.title} of a constant")
        x, *others = (self.numbers[name] for name in step.inputs)
        activation = getattr(op, "activation", None)
        op = op.as_conv() if isinstance(op, MatMul) else op
        if isinstance(op, Conv) and (op.groups == 1 or op.is_depthwise):
            x = self.conv(op, x, shape)
            x = self.add("ADD", [x, *others], shape, "Add") if others else x
        elif isinstance(op, Binary) and op.kind in ("add", "mul"):
            x = self.add(op.kind.upper(), [x, *others], shape, op.kind.title())
        elif isinstance(op, GlobalAverage):
            x = self.add("MEAN", [x, self.constant(np.int32([1, 2]))], shape, "Reducer", keepDims=1)
        elif isinstance(op, Pool) and op.kind == "max":  # its zeros are right after a Relu
            x, fields = self.padded(x, op.window)
            fields["filterHeight"], fields["filterWidth"] = op.window.kernel
            x = self.add("MAX_POOL_2D", [x], shape, "Pool2D", **fields)
        elif op.title != "Reshape" or shape != self.shape(step.inputs[0]):
            raise UnsupportedError(op.title)
        return self.activated(x, shape, activation) if activation else x

    def conv(self, op: Conv, x: int, shape: Shape) -> int:
        x, fields = self.padded(x, op.window)
        fields["dilationHFactor"], fields["dilationWFactor"] = op.window.dilations
        weight = op.weight.transpose((1, 2, 3, 0) if op.is_depthwise else (0, 2, 3, 1))
        inputs = [x, self.constant(weight), self.constant(op.bias)]
        if op.is_depthwise:
            fields["depthMultiplier"] = 1
            return self.add("DEPTHWISE_CONV_2D", inputs, shape, "DepthwiseConv2D", **fields)
        return self.add("CONV_2D", inputs, shape, "Conv2D", **fields)

    def padded(self, x: int, window: Window) -> tuple[int, dict[str, int]]:
        """The source and the options of a window. XNNPACK folds a PAD into the conv after it."""
        top, bottom, left, right = window.pads
        if any(window.pads):
            pads = np.int32([(0, 0), (top, bottom), (left, right), (0, 0)])
            shape = self.subgraph.tensors[x].shape + pads.sum(axis=1)
            x = self.add("PAD", [x, self.constant(pads)], shape, "Pad")
        stride_y, stride_x = window.strides
        return x, {"padding": schema.Padding.VALID, "strideH": stride_y, "strideW": stride_x}

    def activated(self, x: int, shape: Shape, op: Activation) -> int:
        if (limits := limits_of(op)) in CLAMPS:
            self.subgraph.operators[-1].builtinOptions.fusedActivationFunction = CLAMPS[limits]
            return x
        if op.kind == "hard_swish":
            return self.add("HARD_SWISH", [x], shape)
        if op.kind == "hard_sigmoid":
            three, sixth = self.constant(np.float32([3])), self.constant(np.float32([1 / 6]))
            x = self.add("ADD", [x, three], shape, "Add", fusedActivationFunction=_FUSED.RELU6)
            return self.add("MUL", [x, sixth], shape, "Mul")
        raise UnsupportedError(op.kind)


def open_xnnpack(model: bytes, feeds: Values, threads: int) -> Callable[[], Sequence[Array]]:
    """An engine for a model whose outputs have no plane. Raises UnsupportedError for others."""
    loaded = load_model(model)
    graph = pipeline.import_graph(loaded, feeds, [value.name for value in loaded.outputs])
    passes = (each for each in pipeline.PREPARE + pipeline.FUSE if each.name != "fuse_formulas")
    graph = pipeline.run_passes(passes, graph)
    if any(len(graph.tensors[name].shape) != 2 for name in graph.outputs):
        raise UnsupportedError("an output that is an image")
    builder = flatbuffers.Builder()
    builder.Finish(Translation(graph).model.Pack(builder), b"TFL3")
    engine = Interpreter(model_content=bytes(builder.Output()), num_threads=threads)
    engine.allocate_tensors()
    inputs = [
        (info["index"], np.moveaxis(feeds[name], 1, -1).copy())
        for name, info in zip(graph.inputs, engine.get_input_details(), strict=True)
    ]
    outputs = [info["index"] for info in engine.get_output_details()]

    def run() -> list[Array]:
        for index, value in inputs:
            engine.set_tensor(index, value)
        engine.invoke()
        return [engine.get_tensor(index)[:, 0, 0] for index in outputs]

    return run
