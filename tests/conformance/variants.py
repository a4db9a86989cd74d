"""Each kind of model in ../shared/cases, with other attribute values, opsets and shapes.

A variant is a function that builds a Net. All of its nodes must run on every device.
"""

import itertools
import math

import numpy as np
from onnx import TensorProto
from onnx.defs import onnx_opset_version

from tests.models import Net

VARIANTS = {}
INT64_MAX = 2**63 - 1


def variants(*rows, opset=17, dtype=np.float32):
    """Register `build(net, *row)` for each row. A row may begin with ("opset", n)."""

    def register(build):
        for index, row in enumerate(rows or [()]):
            row = row if isinstance(row, tuple) else (row,)
            version, row = (row[1], row[2:]) if row[:1] == ("opset",) else (opset, row)

            def make(version=version, row=row):
                net = Net(version, dtype)
                outputs = build(net, *row)
                return net, [outputs] if isinstance(outputs, str) else outputs

            VARIANTS[f"{build.__name__}-{index}"] = make
        return build

    return register


def features(net, shape=(2, 5, 7, 6)):
    return net.input(shape)


def to_nchw(net, x):
    return net.Transpose(x, perm=[0, 3, 1, 2])


def to_nhwc(net, x):
    return net.Transpose(x, perm=[0, 2, 3, 1])


def nhwc_conv(net, x, channels, outputs, kernel=1, **attributes):
    return to_nhwc(net, net.conv(to_nchw(net, x), channels, outputs, kernel, **attributes))


@variants(
    *itertools.product(("SAME_UPPER", "SAME_LOWER"), [(2, 2), (3, 4)], [(1, 1), (3, 2)]),
    ("VALID", (3, 2), (2, 1)),
    ("SAME_UPPER", (1, 1), (2, 3)),
)
def auto_pad(net, mode, kernel, strides):
    return net.conv(features(net), 5, 6, kernel, auto_pad=mode, strides=strides)


@variants(
    {"pads": [2, 0, 1, 3], "strides": [1, 2]},
    {"pads": [4, 4, 4, 4]},
    {"dilations": [2, 1], "pads": [1, 0, 0, 2], "bias": False},
    {"group": 2},
    {"group": 3, "strides": [2, 2]},
    {"group": 6, "pads": [1, 1, 1, 1]},
    opset=7,
)
def conv(net, attributes):
    return net.conv(features(net, (2, 6, 7, 6)), 6, 18, 3, **attributes)


@variants(
    {"strides": [2], "pads": [0, 2]},
    {"dilations": [3], "group": 4},
    {"auto_pad": "SAME_LOWER", "strides": [3]},
)
def conv1d(net, attributes):
    y = net.Relu(net.batch_norm(net.conv(features(net, (2, 4, 23)), 4, 8, (4,), **attributes), 8))
    y = net.MaxPool(net.Pad(y, [0, 0, 1, 0, 0, 2]), kernel_shape=[2], strides=[2])
    return [y, net.GlobalAveragePool(y)]


@variants(
    ((2, 2), {"strides": [2, 2]}),
    ((3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]}),
    ((3, 2), {"strides": [3, 2], "output_padding": [2, 1], "group": 2}),
    ((3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER", "group": 4}),
    ((2, 3), {"dilations": [2, 2], "pads": [0, 1, 2, 0]}),
    ((3, 3), {"strides": [2, 2], "output_shape": [10, 7]}),
    ((4,), {"strides": [2], "pads": [1, 1]}),
)
def conv_transpose(net, kernel, attributes):
    x = features(net, (2, 4, 5, 4)[: 2 + len(kernel)])
    weight = net.random(4, 8 // attributes.get("group", 1), *kernel, scale=0.3)
    return net.Relu(net.batch_norm(net.ConvTranspose(x, weight, net.random(8), **attributes), 8))


@variants(
    ("opset", 7, (), {"min": -0.5}),
    ("opset", 10, (), {"max": 0.5}),
    ("opset", 9, (), {}),
    ((-0.25,), {}),
    ((None, 0.25), {}),
    (([-1.0], [1.0]), {}),
    ((1.0, -1.0), {}),
    ((), {}),
)
def clip(net, bounds, attributes):
    return net.Clip(net.conv(features(net), 5, 4), *bounds, **attributes)


SPELLINGS = {
    "silu": lambda n, x: n.Mul(n.Sigmoid(x), x),
    "hard_swish": lambda n, x: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6)),
    "hard_swish/paddle": lambda n, x: n.Div(n.Mul(x, n.Clip(n.Add(x, [3.0]), 0.0, 6.0)), 6.0),
    "hard_swish/keras": lambda n, x: n.Mul(x, n.Mul(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 1 / 6)),
    "hard_swish/scaled": lambda n, x: n.Mul(n.Div(x, 6.0), n.Clip(n.Add(3.0, x), 0.0, 6.0)),
    "hard_sigmoid": lambda n, x: n.Div(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 6.0),
    "hard_sigmoid/keras": lambda n, x: n.Clip(n.Add(n.Mul(x, 0.2), 0.5), 0.0, 1.0),
    "gelu": lambda n, x: n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, math.sqrt(2))), 1.0)), 0.5),
    "gelu/keras": lambda n, x: n.Mul(n.Mul(0.5, x), n.Add(1.0, n.Erf(n.Mul(x, math.sqrt(0.5))))),
    "gelu_tanh": lambda n, x: _tanh_gelu(n, x, n.Pow(x, 3.0)),
    "gelu_tanh/torch": lambda n, x: _tanh_gelu(n, x, n.Mul(x, n.Mul(x, x))),
}


def _tanh_gelu(net, x, cube):
    inner = net.Mul(math.sqrt(2 / math.pi), net.Add(x, net.Mul(0.044715, cube)))
    return net.Mul(0.5, net.Mul(x, net.Add(1.0, net.Tanh(inner))))


@variants(*SPELLINGS)
def spelled_out(net, name):
    return SPELLINGS[name](net, net.conv(net.Mul(features(net), 3.0), 5, 4))


@variants(
    ("Relu", {}),
    ("Sigmoid", {}),
    ("Tanh", {}),
    ("HardSwish", {}),
    ("HardSigmoid", {}),
    ("HardSigmoid", {"alpha": 0.5, "beta": 0.25}),
    ("LeakyRelu", {}),
    ("LeakyRelu", {"alpha": 1.5}),
    ("LeakyRelu", {"alpha": -0.5}),
    ("Gelu", {}),
    ("Gelu", {"approximate": "tanh"}),
    ("opset", 24, "Swish", {}),
    opset=20,
)
def activation(net, op_type, attributes):
    x = net.input(net.random(2, 5, 7, 6, scale=3))
    flat = net.Gemm(net.Flatten(x), net.random(210, 9, scale=0.1))
    return [net.node(op_type, y, **attributes) for y in (x, net.conv(x, 5, 4), flat)]


@variants((1,), (5, 1, 1), (1, 5, 1, 1))
def prelu(net, *slope_shape):
    return net.PRelu(features(net), net.random(*slope_shape))


@variants()
def relu6_as_bounds(net):
    return net.Min(net.Max(0.0, net.conv(features(net), 5, 4)), 0.5)


@variants(
    *itertools.product(("Add", "Sub", "Mul", "Div"), [(), (5, 1, 1)], [True]),
    ("Sub", (2, 5, 1, 1), False),
    ("Div", (2, 1, 7, 6), False),
    ("Mul", (1, 5, 7, 1), False),
    ("Add", (6,), True),
    ("Add", (1, 5, 7, 6), True),
    ("Sum", (2, 5, 7, 6), False),
)
def broadcast(net, op_type, shape, constant):
    def positive(shape):
        return np.asarray(net.rng.uniform(0.5, 2, shape), np.float32)

    x = net.input(positive((2, 5, 7, 6)))
    other = positive(shape) if constant else net.input(positive(shape))
    after_conv = net.node(op_type, net.conv(x, 5, 5), other)
    return [net.node(op_type, x, other), net.node(op_type, other, x), after_conv]


@variants(("opset", 7, {}), ("opset", 9, {"epsilon": 0.1}), ("opset", 15, {"momentum": 0.5}))
def batch_norm(net, attributes):
    x = features(net)
    shared = net.conv(x, 5, 4)
    alone = net.Relu(net.Mul(net.batch_norm(x, 5, **attributes), net.random(5, 1, 1)))
    flat = net.Gemm(net.Flatten(x), net.random(210, 9, scale=0.1), net.random(9))
    return [alone, shared, net.batch_norm(shared, 4, **attributes), net.batch_norm(flat, 9)]


POOLS = (
    {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 2], "pads": [2, 0, 0, 1]},
    {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [2, 2], "dilations": [2, 3], "pads": [1, 1, 0, 0]},
    {"kernel_shape": [8, 7], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [7, 6]},
)


@variants(*POOLS, opset=22)
def pool(net, attributes):
    x = net.input(net.random(2, 5, 7, 6) - 1)
    averages = [net.AveragePool(x, count_include_pad=count, **attributes) for count in (0, 1)]
    return [net.MaxPool(x, **attributes), *averages]


@variants(
    ("ReduceMean", [2, 3], 0),
    ("ReduceMean", [-1, -2], 1),
    ("ReduceMean", [3], 1),
    ("ReduceMean", [2], 0),
    ("opset", 18, "ReduceMean", [3, 2], 0),
    ("ReduceMax", [2, 3], 0),
    ("opset", 18, "ReduceMax", [2], 1),
)
def reduce(net, op_type, axes, keepdims):
    if net.opset >= 18:
        return net.node(op_type, features(net), axes, keepdims=keepdims)
    return net.node(op_type, features(net), axes=axes, keepdims=keepdims)


@variants()
def large_sums(net):
    x = net.input(np.abs(net.random(1, 3, 130, 131)) + 5)
    return [net.GlobalAveragePool(x), net.GlobalMaxPool(x), net.ReduceMean(x, axes=[2, 3])]


@variants(
    ("opset", 7, (2, 3, 4, 5), {"axis": 2}),
    ("opset", 12, (2, 3, 4, 5), {"axis": 0}),
    ("opset", 11, (2, 30, 2), {"axis": -1}),
    ((2, 3, 4, 5), {}),
    ((2, 19, 4, 5), {"axis": 1}),
    ((3, 1001), {}),
    ((7,), {}),
)
def softmax(net, shape, attributes):
    return net.Softmax(net.input(net.random(*shape, scale=2)), **attributes)


@variants(
    ({}, (9,)),
    ({"transB": 1, "alpha": 0.5, "beta": 2.0}, (1, 9)),
    ({"beta": 0.0}, ()),
    ("opset", min(29, onnx_opset_version()), {"transB": 1}, (9,)),
)
def gemm(net, attributes, bias_shape):
    weight = net.random(*(20, 9)[:: -1 if attributes.get("transB") else 1], scale=0.3)
    x = features(net, (2, 3, 20) if net.opset >= 29 else (3, 20))
    return net.Gemm(x, weight, net.random(*bias_shape), **attributes)


@variants((3, 20), (2, 9, 20), (2, 3, 4, 20))
def matmul(net, *shape):
    y = net.MatMul(features(net, shape), net.random(20, 9, scale=0.3))
    return net.Relu(net.Add(net.random(9), y))


@variants(
    lambda net, x: net.Reshape(x, [0, 0, -1]),
    lambda net, x: net.Reshape(x, [-1, 14, 3, 5], allowzero=1),
    lambda net, x: net.Flatten(x, axis=0),
    lambda net, x: net.Flatten(x, axis=-1),
    lambda net, x: net.Squeeze(net.Unsqueeze(x, [-1, 0]), [0]),
    lambda net, x: net.Squeeze(net.GlobalAveragePool(x)),
    lambda net, x: net.Dropout(net.Cast(net.Identity(x), to=TensorProto.FLOAT), outputs=2)[0],
    lambda net, x: net.Reshape(x, net.Concat(net.Shape(x, end=1), [-1], axis=0)),
    lambda net, x: net.Transpose(x),
    lambda net, x: net.Transpose(x, perm=[1, 0, 3, 2]),
)
def reshape(net, change):
    return change(net, net.Relu(features(net)))


@variants(
    ("opset", 9, lambda net, x: net.Slice(x, starts=[1], ends=[-1], axes=[1])),
    lambda net, x: net.Slice(x, [-1], [-INT64_MAX], [1], [-2]),
    lambda net, x: net.Slice(x, [1, 0], [INT64_MAX, 100], [2, -1], [2, 2]),
    lambda net, x: net.Slice(x, [0], [INT64_MAX], [0]),
    lambda net, x: net.Gather(x, [4, -1, 0, 0], axis=1),
    lambda net, x: net.Concat(x, net.conv(x, 5, 17), x, axis=-3),
    lambda net, x: net.Split(x, [1, 4], axis=1, outputs=2),
    ("opset", 11, lambda net, x: net.Split(x, split=[2, 1, 2], axis=1, outputs=3)[::2]),
    ("opset", 18, lambda net, x: net.Split(x, num_outputs=2, axis=1, outputs=2)),
)
def selection(net, take):
    return take(net, features(net))


@variants(
    lambda net, x: net.Expand(net.GlobalAveragePool(x), [3, 1, 1, 4, 3]),
    lambda net, x: net.Tile(x, [2, 1, 2, 1]),
    lambda net, x: net.SpaceToDepth(net.Slice(x, [1], [7], [2]), blocksize=3),
)
def rearrangement(net, change):
    return change(net, features(net))


@variants(("DCR",), ("CRD",))
def depth_to_space(net, mode):
    return net.DepthToSpace(net.conv(features(net), 5, 12), blocksize=2, mode=mode)


def shuffle(net, x, shape, groups):
    grouped = net.Reshape(x, [shape[0], groups, -1, *shape[2:]])
    return net.Reshape(net.Transpose(grouped, perm=[0, 2, 1, 3, 4]), list(shape))


@variants(2, 3)
def shuffle_unit(net, groups):
    left, right = net.Split(features(net, (2, 36, 4, 5)), axis=1, outputs=2)
    joined = net.Concat(left, net.Relu(net.conv(right, 18, 18)), axis=1)
    return shuffle(net, joined, (2, 36, 4, 5), groups)


@variants(
    ([0, 0, 0, 0, 0, 0, 1, 1], None, "constant"),
    ([0, 0, 2, 1, 0, 0, 0, 3], 1.5, "constant"),
    ([0, 2, 0, 0, 0, 1, 0, 0], None, "constant"),
    ([0, 0, -1, 0, 0, 0, 0, -2], None, "constant"),
    ([0, 0, 2, 1, 0, 0, 1, 3], None, "reflect"),
    ([0, 0, 2, -1, 0, 0, 1, 3], None, "edge"),
    ("opset", 19, [0, 0, 2, 1, 0, 0, 1, 3], None, "wrap"),
    ("opset", 10, [0, 0, 1, 1, 0, 0, 1, 1], 0.0, "constant"),
)
def pad(net, pads, value, mode):
    def padded():
        if net.opset < 11:
            return net.Pad(x, pads=pads, value=value, mode=mode)
        return net.Pad(x, pads, value, mode=mode)

    x = features(net)
    return [
        net.conv(padded(), 5 + pads[1] + pads[5], 4, 3, strides=[2, 2], pads=[1, 0, 0, 0]),
        net.AveragePool(padded(), kernel_shape=[3, 3]),
        net.MaxPool(padded(), kernel_shape=[3, 3]),
    ]


GRIDS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


@variants(
    *[("linear", grid, "floor") for grid in GRIDS],
    *[("nearest", grid, rounding) for grid, rounding in zip(GRIDS, ROUNDINGS, strict=False)],
    ("opset", 11, "nearest", "tf_half_pixel_for_nn", "floor"),
    opset=19,
)
def resize(net, mode, grid, rounding):
    x, none = features(net), np.zeros(0, np.float32)
    attributes = {"mode": mode, "coordinate_transformation_mode": grid, "nearest_mode": rounding}
    return [
        net.Resize(x, none, [1.0, 1.0, 2.0, 1.5], **attributes),
        net.Resize(x, none, [1.0, 1.0, 0.6, 0.7], **attributes),
        net.Resize(x, none, none, [2, 5, 1, 13], **attributes),
    ]


@variants(
    ("opset", 7, lambda net, x: net.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0])),
    ("opset", 9, lambda net, x: net.Upsample(x, [1.0, 1.0, 2.0, 2.0], mode="linear")),
    ("opset", 10, lambda net, x: net.Resize(x, [1.0, 1.0, 0.6, 1.5])),
    ("opset", 18, lambda net, x: net.Resize(x, None, None, [9, 4], axes=[3, 2], mode="linear")),
)
def other_resizes(net, change):
    return change(net, features(net))


def sliced_roll(net, x, shift, axis):
    tail, head = net.Slice(x, [-shift], [INT64_MAX], [axis]), net.Slice(x, [0], [-shift], [axis])
    return net.Concat(tail, head, axis=axis)


@variants(((1, 1),), ((-2, 2), (3, -1)), ((1, 2), (2, 2)))
def roll(net, *moves):
    x = features(net)
    for shift, axis in moves:
        x = sliced_roll(net, x, shift, axis)
    return x


def nhwc_block(net):
    """An inverted residual with squeeze-and-excite, as TensorFlow's converter leaves it."""
    x = net.Add(nhwc_conv(net, features(net, (2, 7, 6, 3)), 3, 8), net.random(8))
    y = net.Pad(net.Clip(x, 0.0, 6.0), [0, 1, 1, 0, 0, 1, 1, 0])
    y = SPELLINGS["hard_swish/keras"](net, nhwc_conv(net, y, 8, 8, 3, group=8))
    squeezed = net.Reshape(net.ReduceMean(y, axes=[1, 2], keepdims=0), [-1, 1, 1, 8])
    y = net.Mul(y, net.Sigmoid(nhwc_conv(net, squeezed, 8, 8)))
    y = net.Concat(net.Add(x, nhwc_conv(net, y, 8, 8)), net.PRelu(y, net.random(8)), axis=3)
    y = net.Resize(net.Slice(y, [2], [12], [3]), None, [1.0, 2.0, 2.0, 1.0])
    return net.ReduceMean(nhwc_conv(net, y, 10, 4), axes=[1, 2], keepdims=0)


variants()(nhwc_block)


@variants(dtype=np.float16)
def half_model(net):
    x = net.HardSwish(net.batch_norm(net.conv(features(net), 5, 8, 3), 8))
    y = net.Add(net.conv(x, 8, 8), x)
    return [y, net.Softmax(net.Flatten(net.GlobalAveragePool(y)))]


@variants(dtype=np.float16)
def half_model_with_float_ends(net):
    x = net.Cast(net.input(net.random(2, 5, 7, 6).astype(np.float32)), to=TensorProto.FLOAT16)
    return net.Cast(net.conv(x, 5, 8, 3), to=TensorProto.FLOAT)


@variants(
    *("Abs", "Elu", "Erf", "Exp", "Log", "Mish", "Neg", "Reciprocal", "Softplus", "Sqrt"),
    *("ArgMax", "ArgMin", "ReduceL1", "ReduceL2", "ReduceMin", "ReduceSum"),
    *("LogSoftmax", "LpNormalization", "ReduceSumSquare"),
    opset=18,
)
def function_of_one_tensor(net, op_type):
    values = net.rng.permutation(np.linspace(0.5, 2, 60, dtype=net.dtype))
    return net.node(op_type, net.input(values.reshape(3, 4, 5)))


@variants()
def masked_attention(net):
    x = features(net)
    scores = net.Einsum(x, x, equation="bhid,bhjd->bhij")
    return net.MatMul(net.Softmax(net.Where(np.tri(7, dtype=bool), scores, -math.inf)), x)


@variants(opset=21)
def normalisations(net):
    x = net.conv(features(net), 5, 6)
    return [
        net.Pow(net.LRN(x, size=3), 3.0),
        net.GroupNormalization(x, *net.random(2, 6), num_groups=2),
        net.InstanceNormalization(x, *net.random(2, 6)),
        net.LayerNormalization(x, net.random(6)),
    ]


@variants(opset=20)
def element_by_element(net):
    """No value is near a jump, where fp16 would round it across."""
    x, z = (net.input(np.float32(net.rng.integers(-9, 9, (3, 20)) / 2 + 0.25)) for _ in range(2))
    curves = ("Ceil", "Celu", "Cos", "Floor", "Round", "Selu", "Shrink", "Sign", "Sin", "Softsign")
    either = net.Or(net.And(net.Less(x, z), net.Greater(x, 0.0)), net.Not(net.LessOrEqual(x, 2.0)))
    odd = net.Xor(net.Or(net.IsNaN(x), net.IsInf(z)), net.GreaterOrEqual(x, z))
    chosen = net.Where(either, net.ThresholdedRelu(x), net.Where(odd, z, net.Mean(x, z, x)))
    equal = net.Cast(net.Equal(x, z), to=TensorProto.FLOAT)
    return [net.Sum(*(net.node(name, x) for name in curves[at::2])) for at in (0, 1)] + [
        chosen,
        equal,
    ]


@variants(opset=23)
def sampling_and_attention(net):
    x = features(net, (1, 2, 4, 6))
    warped = net.GridSample(x, net.AffineGrid(net.input((1, 2, 3)), [1, 2, 3, 5]))
    deformed = net.DeformConv(x, net.random(3, 2, 2, 1), net.input((1, 4, 3, 6)))
    normal = net.RMSNormalization(net.Attention(x, x, x), net.random(6))
    return [warped, deformed, net.ScatterND(normal, [[0, 1]], net.random(1, 4, 6))]


@variants()
def weights_fed_at_run_time(net):
    x = features(net)
    y = net.Conv(x, net.input(net.random(4, 5, 3, 3, scale=0.2)), net.input((4,)))
    return net.Reshape(y, net.input(np.array([2, -1])))


@variants({}, {"strides": [2, 1], "pads": [0, 1, 1, 1]})
def own_domain(net, attributes):
    y = net.DepthwiseConv(net.conv(features(net), 5, 6), net.random(6, 1, 3, 3), **attributes)
    y = net.Edge(net.Roll(y, shifts=[1, -2], dims=[1, 3]))
    return [y, net.Im2col(y, kernel_size=[2, 3], padding="same")]
