"""The QOperator form of quantized models. Each node is read as a float one between quantizers."""

from collections.abc import Sequence

from onnx import TensorProto

from im2cube.model import Emit, Node
from im2cube.model.rewrites import Rewrite

_DOMAIN = "com.microsoft"


def _inputs(node: Node, count: int) -> list[str]:
    """The node's first `count` inputs, with "" for those that are left off the end."""
    return [*node.inputs, *[""] * count][:count]


def _dequantized(emit: Emit, operand: Sequence[str], axis: int = 1) -> str:
    """Emits the dequantizer of an operand: its integers, their scale and their zero point."""
    return emit("DequantizeLinear", *operand, axis=axis)


def _quantize(emit: Emit, y: str, scale: str, zero_point: str, like: str) -> None:
    """Emits the result's quantizer. With no zero point, it writes the type of the input `like`."""
    emit("QuantizeLinear", y, scale, zero_point or emit("CastLike", 0, like))


def _bias(emit: Emit, bias: str, *scales: str) -> list[str]:
    return [_dequantized(emit, (bias, emit("Mul", *scales)), -1)] if bias else []


def _conv(node: Node, emit: Emit) -> None:
    *names, scale, zero_point, bias = _inputs(node, 9)
    x, w = names[:3], names[3:]
    operands = _dequantized(emit, x), _dequantized(emit, w, 0), *_bias(emit, bias, x[1], w[1])
    y = emit("Conv", *operands, name=node.name, **node.attributes)
    _quantize(emit, y, scale, zero_point, x[0])


def _matmul(node: Node, emit: Emit) -> None:
    *names, scale, zero_point = _inputs(node, 8)
    a, b = _dequantized(emit, names[:3], -2), _dequantized(emit, names[3:], -1)
    _quantize(emit, emit("MatMul", a, b, name=node.name), scale, zero_point, names[0])


def _gemm(node: Node, emit: Emit) -> None:
    """Emits a QGemm, whose alpha scales the bias too. With no scale, its result is float."""
    *names, bias, scale, zero_point = _inputs(node, 9)
    a, b, axis = names[:3], names[3:], 0 if node.attributes.get("transB") else 1
    operands = _dequantized(emit, a), _dequantized(emit, b, axis), *_bias(emit, bias, a[1], b[1])
    beta = node.attributes.get("alpha", 1.0)
    y = emit("Gemm", *operands, name=node.name, beta=beta, **node.attributes)
    if scale:
        _quantize(emit, y, scale, zero_point, a[0])


def _binary(node: Node, emit: Emit) -> None:
    *names, scale, zero_point = _inputs(node, 8)
    a, b = _dequantized(emit, names[:3]), _dequantized(emit, names[3:])
    y = emit(node.op_type.removeprefix("QLinear"), a, b, name=node.name)
    _quantize(emit, y, scale, zero_point, names[0])


def _unary(node: Node, emit: Emit) -> None:
    *x, scale, zero_point = _inputs(node, 5)
    given, y = dict(node.attributes), _dequantized(emit, x)
    if channels_last := given.pop("channels_last", 0):
        spatial = range(1, len(given.get("kernel_shape", (0, 0))) + 1)
        y = emit("Transpose", y, perm=[0, len(spatial) + 1, *spatial])
    # QLinearSoftmax names the opset of its Softmax as an attribute, which `emit` takes as such.
    y = emit(node.op_type.removeprefix("QLinear"), y, name=node.name, **given)
    if channels_last:
        y = emit("Transpose", y, perm=[0, *(axis + 1 for axis in spatial), 1])
    _quantize(emit, y, scale, zero_point, x[0])


def _concat(node: Node, emit: Emit) -> None:
    scale, zero_point, *names = node.inputs
    parts = [_dequantized(emit, names[at : at + 3]) for at in range(0, len(names), 3)]
    y = emit("Concat", *parts, name=node.name, **node.attributes)
    _quantize(emit, y, scale, zero_point, names[0])


def _where(node: Node, emit: Emit) -> None:
    condition, *names, scale, zero_point = _inputs(node, 9)
    x, y = _dequantized(emit, names[:3]), _dequantized(emit, names[3:])
    _quantize(emit, emit("Where", condition, x, y, name=node.name), scale, zero_point, names[0])


def _standard(node: Node, emit: Emit) -> None:
    emit(node.op_type, *node.inputs, name=node.name, **node.attributes)


def _integer_to_float(node: Node, emit: Emit) -> None:
    a, b, a_scale, b_scale, a_zero_point, b_zero_point, bias = _inputs(node, 7)
    sums = emit("MatMulInteger", a, b, a_zero_point, b_zero_point, name=node.name)
    y = emit("Mul", emit("Cast", sums, to=TensorProto.FLOAT), emit("Mul", a_scale, b_scale))
    if bias:
        emit("Add", y, bias)


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")

REWRITES = (
    Rewrite("QLinearConv", _conv),
    Rewrite("QLinearMatMul", _matmul),
    Rewrite("DequantizeLinear", _standard, _DOMAIN),
    Rewrite("MatMulIntegerToFloat", _integer_to_float, _DOMAIN),
    Rewrite("QGemm", _gemm, _DOMAIN),
    Rewrite("QLinearAdd", _binary, _DOMAIN),
    Rewrite("QLinearConcat", _concat, _DOMAIN),
    Rewrite("QLinearMul", _binary, _DOMAIN),
    Rewrite("QLinearWhere", _where, _DOMAIN),
    Rewrite("QuantizeLinear", _standard, _DOMAIN),
    *(Rewrite(f"QLinear{name}", _unary, _DOMAIN) for name in _UNARY),
)
