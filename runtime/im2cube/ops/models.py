"""Models of one node, for `im2cube.ops` and the specs of `bench`. Each reads "x" and writes "y"."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper

from im2cube.common.arrays import PRECISIONS, DType, Shape
from im2cube.errors import InputError
from im2cube.graph.ops import edge, im2col, roll
from im2cube.graph.registry import onnx_ops
from im2cube.model import DOMAIN, DOMAIN_VERSION, Emitter, Registry, arguments
from im2cube.model.arguments import Integers
from im2cube.model.limits import MAX_ELEMENTS, check_size
from im2cube.model.windows import Pair, Window

_OPSET = 22  # the first whose Conv takes bfloat16


def conv_model(
    shape: Shape,
    dtype: DType,
    weight_shape: Shape,
    bias_shape: Shape | None = None,
    stride: Integers = 1,
    padding: Integers | str = 0,
    dilation: Integers = 1,
    groups: int = 1,
) -> onnx.ModelProto:
    """A model of one Conv, whose weight and bias are the inputs "w" and "bias"."""
    if dtype not in PRECISIONS.values():
        raise InputError(f"conv2d takes float16, float32 or bfloat16; got {dtype}")
    _check_conv_shapes(shape, weight_shape, bias_shape, groups)
    image, kernel = (shape[2], shape[3]), (weight_shape[2], weight_shape[3])
    window = Window(kernel, _pair("stride", stride), _pair("dilation", dilation))
    window = arguments.resolve_padding(padding, image, window, MAX_ELEMENTS)
    top, bottom, left, right = window.pads
    inputs = {"x": shape, "w": weight_shape} | ({"bias": bias_shape} if bias_shape else {})
    return _model(
        "Conv",
        dtype,
        inputs,
        (shape[0], weight_shape[0], *window.output_size(*image)),
        strides=window.strides,
        dilations=window.dilations,
        pads=(top, left, bottom, right),
        group=groups,
    )


def im2col_model(
    shape: Shape,
    dtype: DType,
    kernel_size: Integers,
    dilation: Integers = 1,
    padding: Integers | str = 0,
    stride: Integers = 1,
) -> onnx.ModelProto:
    given = {"kernel_size": kernel_size, "dilation": dilation, "padding": padding, "stride": stride}
    window, result = arguments.im2col_window(shape, given)
    arguments.check_type("Im2col", dtype, im2col.TYPES)
    return _model(
        "Im2col",
        dtype,
        {"x": shape},
        result,
        kernel_size=window.kernel,
        dilation=window.dilations,
        padding=window.pads,
        stride=window.strides,
    )


def roll_model(
    shape: Shape, dtype: DType, shifts: Integers, dims: Integers | None = None
) -> onnx.ModelProto:
    normal = roll.normal_roll(shape, {"shifts": shifts, "dims": () if dims is None else dims})
    arguments.check_type("Roll", dtype, roll.TYPES)
    every_dim = range(len(shape)) if len(normal.shape) > 1 else None
    return _model("Roll", dtype, {"x": shape}, shape, shifts=normal.shifts, dims=every_dim)


def fed_roll_model(shape: Shape, dtype: DType, dims: tuple[int, ...]) -> onnx.ModelProto:
    """A model of one Roll, whose input "shifts" has one for each of `dims`, or else just one."""
    arguments.check_type("Roll", dtype, roll.TYPES)
    model = _model("Roll", dtype, {"x": shape}, shape, dims=dims or None)
    model.graph.node[0].input.append("shifts")
    shifts = helper.make_tensor_value_info("shifts", onnx.TensorProto.INT64, [len(dims) or 1])
    model.graph.input.append(shifts)
    return model


def edge_model(shape: Shape, dtype: DType) -> onnx.ModelProto:
    edge.check_edge(shape)
    arguments.check_type("Edge", dtype, edge.TYPES)
    return _model("Edge", dtype, {"x": shape}, shape)


def _pair(name: str, value: Integers) -> Pair:
    values = arguments.bounded(name, value, (1, 2), 1, MAX_ELEMENTS)
    return values[0], values[-1]


def _check_conv_shapes(shape: Shape, weight: Shape, bias: Shape | None, groups: int) -> None:
    if len(shape) != 4:
        raise InputError(f"x must be [N, C, H, W]; got shape {list(shape)}")
    if len(weight) != 4 or min(weight) < 1:
        raise InputError(f"w must be [O, C / groups, kH, kW]; got shape {list(weight)}")
    channels, outputs = shape[1], weight[0]
    if not isinstance(groups, int) or groups < 1 or channels % groups or outputs % groups:
        raise InputError(
            f"groups must divide {channels} input and {outputs} output channels; got {groups!r}"
        )
    if weight[1] * groups != channels:
        raise InputError(
            f"w must have {channels // groups} input channels, for x's {channels} in {groups} "
            f"group(s); got shape {list(weight)}"
        )
    if bias not in (None, (outputs,)):
        raise InputError(f"bias must have shape [{outputs}]; got {list(bias or ())}")


def _model(
    op_type: str, dtype: DType, inputs: Mapping[str, Shape], result: Shape, **attributes: Any
) -> onnx.ModelProto:
    registry = Registry()
    emitter, domain = Emitter(registry), onnx_ops(registry)[op_type].domain
    values = []
    for name, shape in {**inputs, "y": result}.items():
        check_size("the output" if name == "y" else name, shape, dtype)
        element_type = helper.np_dtype_to_tensor_dtype(dtype.newbyteorder("="))
        values.append(helper.make_tensor_value_info(name, element_type, shape))
    name = op_type.lower()
    emitter.add(op_type, list(inputs), "y", name, domain=domain, **attributes)
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(DOMAIN, DOMAIN_VERSION)]
    graph = helper.make_graph(emitter.protos(), name, values[:-1], values[-1:])
    return helper.make_model(graph, opset_imports=opsets)
