"""The self-test's models, simplest first. Between them they launch every kernel."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import onnx

from im2cube.common.arrays import FLOAT32, PRECISIONS, Array, DType, Shape
from im2cube.model import DOMAIN

_OPSET = 20


@dataclass(frozen=True)
class Case:
    """One model of the self-test.

    Its nodes are in ONNX's text syntax. They read `x`, perhaps `z`, and constants, and write `y`.
    """

    name: str
    nodes: str
    # A shape gives seeded weights of that shape. Anything else is the value itself.
    constants: Mapping[str, Shape | list[int] | list[float] | float | Array] = field(
        default_factory=dict
    )
    x: Shape = (2, 24, 13, 11)
    z: Shape | None = None
    dtype: DType = FLOAT32
    options: Mapping[str, Any] = field(default_factory=dict)
    reads_pixels: bool = False  # x is uint8
    has_nan: bool = False  # in the first element of x
    is_exact: bool = False  # must equal the reference; `validate` lets a tie round either way

    def feeds(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        if self.reads_pixels:
            return {"x": random.integers(0, 256, self.x, np.uint8)}
        shapes = {"x": self.x} | ({"z": self.z} if self.z else {})
        feeds = {
            name: (3 * random.standard_normal(shape)).astype(self.dtype)
            for name, shape in shapes.items()
        }
        if self.has_nan:
            feeds["x"].flat[0] = np.nan
        return feeds

    def model(self) -> onnx.ModelProto:
        nodes = [onnx.parser.parse_node(text) for text in self.nodes.split(";")]
        for node in nodes:
            node.name = node.output[0]
        to_element = onnx.helper.np_dtype_to_tensor_dtype
        graph = onnx.helper.make_graph(
            nodes,
            self.name,
            [
                onnx.helper.make_tensor_value_info(n, to_element(v.dtype), v.shape)
                for n, v in self.feeds().items()
            ],
            [onnx.helper.make_tensor_value_info("y", to_element(self.dtype), None)],
            [onnx.numpy_helper.from_array(self._constant(name), name) for name in self.constants],
        )
        opsets = [onnx.helper.make_opsetid("", _OPSET), onnx.helper.make_opsetid(DOMAIN, 1)]
        return onnx.helper.make_model(graph, opset_imports=opsets)

    def using(self, label: str, **options: Any) -> "Case":
        return replace(self, name=f"{self.name}, {label}", options={**self.options, **options})

    def of_type(self, dtype: str) -> "Case":
        return replace(self, name=f"{self.name}, {dtype}", dtype=np.dtype(dtype))

    def _constant(self, name: str) -> Array:
        value = self.constants[name]
        if isinstance(value, tuple):
            scale = 1 / math.sqrt(math.prod(value[1:]))
            return np.random.default_rng(value).normal(0, scale, value).astype(self.dtype)
        array = np.array(value)
        return array.astype(self.dtype) if array.dtype.kind == "f" else array


_SAME = "pads=[1,1,1,1]"
_BOUNDS = {"low": 0.0, "high": 6.0}
_CONV = Case("conv 3x3", f"y = Conv<{_SAME}>(x, w, b)", {"w": (40, 24, 3, 3), "b": (40,)})
_DEPTHWISE = Case(
    "depthwise conv",
    f"c = Conv<group=24, {_SAME}>(x, w, b); y = Clip(c, low, high)",
    {"w": (24, 1, 3, 3), "b": (24,), **_BOUNDS},
)
_BLOCK = Case(
    "inverted residual",
    "expand = Conv(x, we); e = Clip(expand, low, high);"
    f"depthwise = Conv<group=48, {_SAME}>(e, wd); d = Clip(depthwise, low, high);"
    "project = Conv(d, wp); y = Add(project, x)",
    {"we": (48, 24, 1, 1), "wd": (48, 1, 3, 3), "wp": (24, 48, 1, 1), **_BOUNDS},
)
_PIXELS = "f = Cast<to=1>(x); t = Transpose<perm=[0,3,1,2]>(f); s = Div(t, top);"
_IMAGE_CASES = (
    Case(
        "uint8 image",
        f"{_PIXELS} y = Conv(s, w)",
        {"top": 255.0, "w": (16, 3, 3, 3)},
        (2, 19, 21, 3),
        reads_pixels=True,
    ),
    Case(
        "uint8 image, resized",
        f'{_PIXELS} y = Resize<mode="linear">(s, , by)',
        {"top": 255.0, "by": [1.0, 1.0, 0.7, 1.5]},
        (2, 19, 21, 3),
        reads_pixels=True,
    ),
    Case("cast from uint8", "y = Cast<to=1>(x)", reads_pixels=True),
)

# These have few channels, so that the bound through all their convs stays narrow.
_SATURATING = Case(
    "Clip by saturation",
    "expand = Conv(x, we); e = Clip(expand, low, high);"
    f"depthwise = Conv<group=20, strides=[2,2], {_SAME}>(e, wd); y = Clip(depthwise, low, high)",
    {"we": (20, 8, 1, 1), "wd": (20, 1, 3, 3), **_BOUNDS},
    x=(2, 8, 13, 11),
)
_SUBNORMAL = Case(
    "stem block with subnormal weights",
    f"stem = Conv<strides=[2,2], {_SAME}>(x, ws); s = Clip(stem, low, high);"
    f"depthwise = Conv<group=16, {_SAME}>(s, wd); d = Clip(depthwise, low, high);"
    "y = Conv(d, wp, b)",
    # So large a bias leaves the result little room to be scaled up.
    {"ws": (16, 3, 3, 3), "wd": (16, 1, 3, 3), "wp": (4, 16, 1, 1), "b": [2e4, 0, 0, 0], **_BOUNDS},
    x=(1, 3, 33, 32),
)
_RELU_BLOCK = Case(
    "block with ReLU",
    f"depthwise = Conv<group=16, {_SAME}>(x, wd); d = Relu(depthwise);"
    "project = Conv(d, wp); y = Add(project, x)",
    {"wd": (16, 1, 3, 3), "wp": (16, 16, 1, 1)},
    x=(2, 16, 13, 11),
)
# Fixpipe reads the second image of a pair from the middle of a fractal.
_PAIRED = replace(_RELU_BLOCK, name="block of paired images", x=(48, 16, 5, 7))
# With no change of type or layout around it, this case launches `fused_block` alone.
_LONE_BLOCK = replace(_RELU_BLOCK, name="block of one pixel", x=(1, 16, 1, 1)).of_type("float16")
_LONE_MIXED_BLOCK = Case(
    "mixed block of one pixel",
    f"c = Conv(x, we); e = Relu(c); d = Conv<group=16, {_SAME}>(e, wd); y = Sigmoid(d)",
    {"we": (16, 16, 1, 1), "wd": (16, 1, 3, 3)},
    x=(1, 16, 1, 1),
).of_type("float16")
_RESIDUAL = Case(
    "residual on the Cube", "c = Conv(x, w); s = Add(c, x); y = Relu(s)", {"w": (24, 24, 1, 1)}
)
# The guard needs no watch before a ReLU, if a NaN comes through it.
_NAN = Case("NaN through a ReLU", "c = Conv(x, w); y = Relu(c)", {"w": (8, 24, 1, 1)}, has_nan=True)
_SQUEEZE_CASES = (
    Case(
        "depthwise conv and its means",
        f"d = Conv<group=24, {_SAME}>(x, wd); h = HardSwish(d); y = GlobalAveragePool(h)",
        {"wd": (24, 1, 3, 3)},
    ),
    Case(
        "squeeze-and-excite",
        "p = GlobalAveragePool(x); r = Conv(p, wr, b); h = Relu(r);"
        "e = Conv(h, we); g = HardSigmoid(e); y = Mul(x, g)",
        {"wr": (6, 24, 1, 1), "b": (6,), "we": (24, 6, 1, 1)},
        x=(1, 24, 13, 11),
    ),
    Case(
        "pool and classifier",
        "p = GlobalAveragePool(x); f = Flatten(p); y = Gemm<transB=1>(f, w, b)",
        {"w": (70, 24), "b": (70,)},
        x=(1, 24, 13, 11),
    ),
)

# These run in their tensors' own type, whatever the precision.
_ROLL = Case("roll", "y = im2cube.Roll<shifts=[2,-3], dims=[1,3]>(x)")
_IM2COL = Case("im2col", "y = im2cube.Im2col<kernel_size=[3,3], padding=[1,1]>(x)", x=(1, 3, 9, 8))
_EDGE = Case("edge", "y = im2cube.Edge(x)", x=(40, 75))
_TYPED_CASES = (
    *map(_ROLL.of_type, ("float16", "float32", "int8", "int64")),
    Case("roll of long rows", "y = im2cube.Roll<shifts=[5], dims=[1]>(x)", x=(9, 1001)),
    *map(_IM2COL.of_type, ("float16", "float32", "int8")),
    *map(_EDGE.of_type, ("float16", "float32")),
)
_VECTOR_CASES = (
    Case("relu", "y = Relu(x)"),
    Case("clip", "y = Clip(x, low, high)", _BOUNDS),
    Case("leaky relu", "y = LeakyRelu<alpha=0.1>(x)"),
    Case("sigmoid", "y = Sigmoid(x)"),
    Case("hard sigmoid", "y = HardSigmoid(x)"),
    Case("hard swish", "y = HardSwish(x)"),
    Case("silu", "s = Sigmoid(x); y = Mul(x, s)"),
    Case("gelu", "y = Gelu(x)"),
    Case("gelu by tanh", 'y = Gelu<approximate="tanh">(x)'),
    Case("add", "y = Add(x, z)", z=Case.x),
    Case("subtract", "y = Sub(x, z)", z=Case.x),
    Case("multiply by channel", "y = Mul(x, z)", z=(2, 24, 1, 1)),
    Case("divide", "d = Clip(z, low); y = Div(x, d)", {"low": 0.5}, z=Case.x),
    Case(
        "batch norm",
        "y = BatchNormalization(x, scale, shift, shift, variance)",
        {"scale": (24,), "shift": (24,), "variance": [2.0] * 24},
    ),
    Case("prelu", "y = PRelu(x, slope)", {"slope": (24, 1, 1)}),
    Case("max pool", f"y = MaxPool<kernel_shape=[3,3], strides=[2,2], {_SAME}>(x)"),
    Case("average pool", f"y = AveragePool<kernel_shape=[3,3], {_SAME}>(x)"),
    Case("global average", "y = GlobalAveragePool(x)"),
    Case("softmax", "y = Softmax(x)", x=(3, 100)),
    Case("softmax over channels", "y = Softmax<axis=1>(x)"),
    Case("erf, elu, softplus, mish", "a = Erf(x); b = Elu(a); c = Softplus(b); y = Mish(c)"),
    Case("log, sqrt, min", "a = Abs(x); r = Sqrt(a); l = Log(r); y = Min(l, z)", z=(13, 1)),
    Case("layer norm", "y = LayerNormalization(x, w, w)", {"w": (11,)}),
    Case(
        "sum over channels",
        "p = MaxPool<kernel_shape=[2,2]>(x); y = ReduceSum(p, axes)",
        {"axes": [1]},
    ),
    Case("long sum", "y = ReduceL2(x)", x=(30_000,)),
    Case("argmax", "y = ArgMax<axis=1>(x)"),
    Case("concat", "y = Concat<axis=1>(x, z)", z=(2, 5, 13, 11)),
    Case(
        "shuffle",
        "p = MaxPool<kernel_shape=[2,2]>(x); g = Gather<axis=1>(p, order); y = Relu(g)",
        {"order": [*range(23, 0, -1)]},
    ),
    Case("pad", "y = Pad(x, pads)", {"pads": [0, 0, 1, 2, 0, 0, 3, 0]}),
    Case("resize, nearest", "y = Resize(x, , by)", {"by": [1.0, 1.0, 2.0, 2.0]}),
    Case(
        "resize, long rows",
        'y = Resize<mode="linear">(x, , by)',
        {"by": [1.0, 1.0, 1.5, 70.0]},
        x=(1, 2, 2, 37),
    ),
    Case("resize, linear", 'y = Resize<mode="linear">(x, , by)', {"by": [1.0, 1.0, 2.0, 1.5]}),
    Case("resize, cubic", 'y = Resize<mode="cubic">(x, , by)', {"by": [1.0, 1.0, 0.7, 1.5]}),
    Case("grid sample", "g = Tanh(z); y = GridSample(x, g)", z=(2, 5, 7, 2)),
    Case(
        "comparisons and rounding",
        "f = Floor(x); r = Round(x); m = GreaterOrEqual(f, r); s = Sin(x); y = Where(m, s, f)",
    ),
    Case("reshape", "p = MaxPool<kernel_shape=[2,2]>(x); y = Flatten(p)"),
    Case("transpose", "y = Transpose<perm=[0,3,1,2]>(x)"),
    _DEPTHWISE.using("on Vector cores", depthwise="vector"),
)
_CUBE_CASES = (
    Case("matmul", "y = Gemm<transB=1>(x, w, b)", {"w": (50, 70), "b": (50,)}, x=(3, 70)),
    Case("matmul, one row", "y = MatMul(x, w)", {"w": (70, 50)}, x=(1, 70)),
    Case("batched matmul", "y = MatMul(x, z)", x=(2, 19, 300), z=(2, 300, 37)),
    Case("conv 1x1", "c = Conv(x, w); y = Relu(c)", {"w": (40, 24, 1, 1)}),
    _CONV.using("one buffer", buffers=1),
    _CONV,
    _CONV.using("explicit im2col", im2col="explicit"),
    Case(
        "RGB stem", f"y = Conv<strides=[2,2], {_SAME}>(x, w)", {"w": (16, 3, 3, 3)}, (1, 3, 33, 32)
    ),
    Case("grouped conv", "y = Conv<group=4, dilations=[2,2]>(x, w)", {"w": (40, 6, 3, 3)}),
    Case("transposed conv", "y = ConvTranspose<strides=[2,2]>(x, w)", {"w": (24, 20, 3, 3)}),
    _DEPTHWISE,
    _BLOCK,
)
_MIXED_CASES = (_DEPTHWISE, _BLOCK)
# With no change of type or layout around it, this case launches `conv_mixed` alone.
_LONE_MIXED = Case(
    "matmul and sigmoid", "m = MatMul(x, w); y = Sigmoid(m)", {"w": (64, 48)}, x=(1, 64)
).of_type("float16")
_ATTENTION = Case(
    "attention",
    "h = Transpose<perm=[0,2,1,3]>(x); q = Mul(h, scale); k = Transpose<perm=[0,2,3,1]>(z);"
    "s = MatMul(q, k); p = Softmax(s); o = MatMul(p, h); y = Transpose<perm=[0,2,1,3]>(o)",
    {"scale": 0.02},
    x=(2, 19, 3, 20),
    z=(2, 19, 3, 20),
)
_LATE_RESIDUAL = Case(
    "residual after the activation",
    "c = Conv(x, w); t = Tanh(c); y = Add(t, x)",
    {"w": (24, 24, 1, 1)},
)
_FLOAT_CASES = _VECTOR_CASES + _CUBE_CASES + _IMAGE_CASES


def _pair(source: str, result: str, grid: str) -> str:
    """QuantizeLinear and DequantizeLinear, with the constants that `_grid` names."""
    parameters = f"{grid}_scale, {grid}_zero"
    return (
        f"{result}_q = QuantizeLinear({source}, {parameters});"
        f"{result} = DequantizeLinear({result}_q, {parameters})"
    )


def _grid(name: str, scale: float, zero_point: int, dtype: type = np.int8) -> dict[str, Any]:
    return {f"{name}_scale": scale, f"{name}_zero": np.array(zero_point, dtype)}


def _quantized(name: str, nodes: str, constants: Mapping[str, Any], **fields: Any) -> Case:
    """An int8 case around some nodes.

    They read `a`, which is `x` on the grid `in`, and write `r`, which goes to the grid `out`.
    """
    grids = _grid("in", 0.07, -11) | _grid("out", 0.06, 17)
    text = f"{_pair('x', 'a', 'in')}; {nodes}; {_pair('r', 'y', 'out')}"
    return Case(f"int8 {name}", text, grids | dict(constants), **fields)


_INT8_VECTOR_CASES = (
    _quantized("saturation", "r = Relu(a)", _grid("in", 1e-5, -11) | _grid("out", 1e-5, 17)),
    _quantized(
        "ties on the Vector cores",
        "r = Abs(a)",
        _grid("in", 0.25, 0) | _grid("out", 0.5, 1),
        is_exact=True,
    ),
    _quantized("from uint8", "r = HardSwish(a)", _grid("in", 0.07, 117, np.uint8)),
    _quantized("add", f"{_pair('z', 'b', 'out')}; r = Add(a, b)", {}, z=Case.x),
    _quantized("max pool", f"r = MaxPool<kernel_shape=[3,3], {_SAME}>(a)", {}),
    _quantized("average pool", f"r = AveragePool<kernel_shape=[3,3], {_SAME}>(a)", {}),
    _quantized("global average", "r = GlobalAveragePool(a)", {}),
    _quantized("concat", f"{_pair('z', 'b', 'out')}; r = Concat<axis=1>(a, b)", {}, z=Case.x),
)

_WEIGHTS = _pair("w", "v", "w")
_CONV_INT8 = f"{_WEIGHTS}; r = Conv<{_SAME}>(a, v, b)"
_INT8_CUBE_CASES = (
    _quantized(
        "ties before an odd offset",
        f"{_WEIGHTS}; r = Conv(a, v)",
        {"w": np.eye(24, dtype=np.float32)[:, :, None, None]}
        | _grid("w", 1.0, 0)
        | _grid("in", 0.125, 0)
        | _grid("out", 0.25, 1),
        is_exact=True,
    ),
    _quantized(
        "offset of -128",
        f"{_WEIGHTS}; r = Conv(a, v)",
        {"w": (80, 24, 1, 1)}
        | _grid("w", 1365 / 2**18, 0)
        | _grid("in", 2**-4, -11)
        | _grid("out", 2**-6, -128),
        is_exact=True,
    ),
    _quantized("padding", _CONV_INT8, {"w": (40, 24, 3, 3), "b": (40,)} | _grid("w", 0.002, 0)),
    _quantized(
        "sums through fp16",
        f"{_WEIGHTS}; c = Conv(a, v); s = Add(c, a); h = HardSwish(s); r = Mul(h, gains)",
        {"w": (24, 24, 1, 1), "gains": (24, 1, 1)} | _grid("w", 0.005, 0),
    ),
    Case(
        "int8 sums to fp16",
        f"{_pair('x', 'a', 'in')}; {_WEIGHTS}; c = Conv(a, v); y = Relu(c)",
        {"w": (40, 24, 1, 1)} | _grid("w", 0.005, 0) | _grid("in", 0.07, -11),
    ),
    _quantized(
        "RGB stem",
        _CONV_INT8,
        {"w": (16, 3, 3, 3), "b": (16,)} | _grid("w", 0.005, 0) | _grid("in", 0.07, 90),
        x=(1, 3, 33, 32),
    ),
    _quantized(
        "matmul",
        f"{_WEIGHTS}; r = Gemm<transB=1>(a, v, b)",
        {"w": (50, 70), "b": (50,)} | _grid("w", 0.003, 0),
        x=(3, 70),
    ),
)
_INT8_RELU = _quantized(
    "ReLU before the offset",
    f"{_WEIGHTS}; c = Conv(a, v); r = Relu(c)",
    {"w": (32, 24, 1, 1)} | _grid("w", 0.005, 0),
)
_INT8_GATE = Case(
    "int8 from a gate",
    "c = Conv(x, w); p = GlobalAveragePool(c); e = Conv(p, w); g = Sigmoid(e);"
    f"r = Mul(c, g); {_pair('r', 'y', 'out')}",
    {"w": (24, 24, 1, 1)} | _grid("out", 0.06, 17),
)
_INT8_SQUEEZE = _quantized(
    "squeeze-and-excite",
    f"{_pair('wr', 'vr', 'w')}; {_pair('we', 've', 'w')};"
    f"mean = GlobalAveragePool(a); {_pair('mean', 'm', 'w')};"
    f"reduce = Conv(m, vr); {_pair('reduce', 'h', 'w')};"
    f"expand = Conv(h, ve); {_pair('expand', 'e', 'w')};"
    f"gate = HardSigmoid(e); {_pair('gate', 'g', 'unit')}; r = Mul(a, g)",
    {"wr": (6, 24, 1, 1), "we": (24, 6, 1, 1)} | _grid("w", 0.008, 0) | _grid("unit", 0.004, -128),
    x=(1, 24, 13, 11),
)
_INT8_BLOCK = _quantized(
    "inverted residual",
    f"{_pair('we', 've', 'w')}; {_pair('wd', 'vd', 'w')}; {_pair('wp', 'vp', 'w')};"
    f"expand = Conv(a, ve); {_pair('expand', 'e', 'six')};"
    f"depthwise = Conv<group=48, {_SAME}>(e, vd); {_pair('depthwise', 'd', 'six')};"
    f"project = Conv(d, vp); {_pair('project', 'p', 'in')}; r = Add(p, a)",
    {"we": (48, 24, 1, 1), "wd": (48, 1, 3, 3), "wp": (24, 48, 1, 1)}
    | _grid("w", 0.008, 0)
    | _grid("six", 6 / 255, -128),
)


def _in(precisions: Iterable[str], cases: Iterable[Case], *, fuse: bool) -> Iterator[Case]:
    mode = "fused" if fuse else "plain"
    for case, precision in product(cases, precisions):
        yield case.using(f"{mode} {precision}", precision=precision, fuse=fuse)


CASES = (
    *_TYPED_CASES,
    *_in(PRECISIONS, _FLOAT_CASES, fuse=False),
    *_in(["fp16"], _INT8_VECTOR_CASES + _INT8_CUBE_CASES, fuse=False),
    _LONE_MIXED,
    _LONE_BLOCK,
    _LONE_MIXED_BLOCK,
    *_in(["fp16", "bf16"], [_RELU_BLOCK, _RESIDUAL, _NAN], fuse=True),
    *_in(["fp16"], [_SATURATING, _SUBNORMAL, _PAIRED, *_SQUEEZE_CASES], fuse=True),
    *_in(["fp16"], [_ATTENTION, _LATE_RESIDUAL], fuse=True),
    *_in(["fp16"], [_INT8_RELU, _INT8_GATE, _INT8_SQUEEZE, _INT8_BLOCK], fuse=True),
    *_in(["fp16"], _FLOAT_CASES, fuse=True),
    *_in(["bf16", "fp32"], _MIXED_CASES, fuse=True),
)
