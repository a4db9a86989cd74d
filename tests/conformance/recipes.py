"""A way to use each ONNX operator, with random arguments: `recipe(net, x)` gives a new image.

`x` is the name of a 4-D float tensor, and `net` a `RandomNet`. The random graphs and the test of
unused lanes draw on all of them, and a test fails if an operator that a device runs has none.
"""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.models import Net

RECIPES = {}
# A rounding may change their result by any amount.
DISCONTINUOUS = {"ArgMax", "ArgMin", "Ceil", "Floor", "Round", "Shrink", "Sign", "ThresholdedRelu"}
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
DISCONTINUOUS |= {*COMPARISONS, "And", "Not", "Or", "Xor"}
MOST_ELEMENTS = 3000  # a recipe that would grow an image of more leaves it alone


class RandomNet(Net):
    """With the chance `odds`, a constant has one of `sizes` in place of a size near 1."""

    def __init__(self, seed, sizes=(), odds=0.0, dtype=np.float32):
        super().__init__(opset=24, dtype=dtype, seed=seed)
        self.sizes, self.odds = sizes, odds
        self.images = []  # those that a later recipe may use again
        self._shapes = {}

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choose(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def size(self):
        return self.choose(*self.sizes) if self.rng.random() < self.odds else 1.0

    def positive(self, *shape):
        return np.asarray(self.size() * self.rng.uniform(0.5, 1.5, shape)).astype(self.dtype)

    def number(self):
        return self.choose(-1, 1) * float(self.positive())

    def shape(self, x):
        if x not in self._shapes:
            with np.errstate(all="ignore"):
                self._shapes[x] = self.expected(x)[0].shape
        return self._shapes[x]

    def alike(self, x, but_for=None):
        """An earlier image of the same shape, or of one that differs only on this axis."""

        def sizes(name):
            return [size for axis, size in enumerate(self.shape(name)) if axis != but_for]

        return self.choose(x, *(name for name in self.images if sizes(name) == sizes(x)))

    def broadcast(self, x):
        """A positive constant that broadcasts to the image."""
        _, channels, *plane = self.shape(x)
        return self.positive(*self.choose((), (1,), (channels, 1, 1), plane, plane[1:]))

    def above_zero(self, x):
        return self.Max(x, 0.25)

    def has_room(self, x, growth):
        return math.prod(self.shape(x)) * growth <= MOST_ELEMENTS


def recipe(*op_types, growth=1):
    """Registers `build(net, x, op_type)` for these operators."""

    def register(build):
        for op_type in op_types:
            RECIPES[op_type] = lambda net, x, op_type=op_type: (
                build(net, x, op_type) if growth == 1 or net.has_room(x, growth) else x
            )
        return build

    return register


@recipe("Abs", "Dropout", "Edge", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Identity")
@recipe("LeakyRelu", "Mish", "Neg", "Relu", "Selu", "Sigmoid", "Softplus", "Softsign", "Swish")
@recipe("GlobalAveragePool", "GlobalMaxPool", "Tanh", "ThresholdedRelu")
@recipe("Ceil", "Celu", "Cos", "Floor", "Round", "Shrink", "Sign", "Sin")
def no_arguments(net, x, op_type):
    return net.node(op_type, x)


@recipe("Log", "Reciprocal", "Sqrt")
def of_positives(net, x, op_type):
    return net.node(op_type, net.above_zero(x))


@recipe("Exp")
def exp(net, x, _):
    return net.Exp(net.Min(x, 3.0))


@recipe("Pow")
def power(net, x, _):
    exponent = net.choose(2.0, 3.0, 0.5, -1.0, 1.5)
    return net.Pow(x if exponent in (2, 3) else net.above_zero(x), exponent)


@recipe("Clip")
def clip(net, x, _):
    return net.Clip(x, *sorted((net.number(), float(net.positive()))))


@recipe("Add", "Max", "Mean", "Min", "Mul", "Sub", "Sum")
def binary(net, x, op_type):
    other = net.choose(net.alike, net.broadcast, net.GlobalMaxPool)(x)
    return net.node(op_type, *net.choose((x, other), (other, x)))


@recipe("Div")
def divide(net, x, _):
    if net.int(0, 1):
        return net.Div(x, net.broadcast(x))
    return net.Div(net.choose(net.alike, net.broadcast)(x), net.above_zero(x))


@recipe("PRelu")
def prelu(net, x, _):
    return net.PRelu(x, net.broadcast(x))


@recipe("Cast")
def cast(net, x, _):
    own = helper.np_dtype_to_tensor_dtype(net.dtype)
    return net.Cast(net.Cast(x, to=TensorProto.FLOAT), to=own)


def weights(net, *shape):
    return net.random(*shape, scale=net.size() * math.prod(shape[1:]) ** -0.5)


@recipe("Conv")
def conv(net, x, _):
    channels = net.shape(x)[1]
    group = net.choose(1, 1, channels, math.gcd(channels, 6))
    outputs = channels if group > 1 or net.int(0, 1) else net.int(1, 20)
    kernel, stride = net.choose(1, 3), net.choose(1, 1, 2)
    pads = [kernel // 2] * 4
    if net.int(0, 2) == 0:
        x, pads = net.Pad(x, [0, 0, *pads[:2]] * 2), [0] * 4
    shape = (outputs, channels // group, kernel, kernel)
    shared = [each.name for each in net.initializers if tuple(each.dims) == shape]
    weight = shared[0] if shared else weights(net, *shape)
    return net.Conv(x, weight, net.random(outputs), group=group, strides=[stride] * 2, pads=pads)


@recipe("DepthwiseConv")
def depthwise(net, x, _):
    return net.DepthwiseConv(x, weights(net, net.shape(x)[1], 1, 3, 3), pads=[1] * 4)


@recipe("ConvTranspose", growth=4)
def conv_transpose(net, x, _):
    channels = net.shape(x)[1]
    weight = weights(net, net.int(1, channels), channels, 2, 2).swapaxes(0, 1)
    return net.ConvTranspose(x, weight, strides=[2, 2])


@recipe("Gemm", "Flatten")
def gemm(net, x, _):
    batch, channels, _, _ = net.shape(x)
    rows, outputs = net.Flatten(net.GlobalAveragePool(x)), net.int(1, 20)
    y = net.Gemm(rows, weights(net, outputs, channels), net.random(outputs), transB=1)
    return net.Reshape(y, [batch, outputs, 1, 1])


@recipe("MatMul")
def matmul(net, x, _):
    width = net.shape(x)[3]
    if net.int(0, 1):
        return net.MatMul(x, weights(net, net.int(1, 10), width).T)
    return net.MatMul(net.Div(x, float(width)), net.Transpose(net.alike(x), perm=[0, 1, 3, 2]))


@recipe("Einsum")
def einsum(net, x, _):
    if net.int(0, 1):
        return net.Einsum(x, weights(net, 5, net.shape(x)[1]), equation="nchw,oc->nohw")
    return net.Einsum(net.Tanh(x), net.Tanh(net.alike(x)), equation="nciw,ncjw->ncji")


@recipe("Where")
def where(net, x, _):
    sides = x, net.choose(net.alike, net.broadcast)(x)
    return net.Where(
        net.rng.random(net.shape(x)[net.int(1, 3) :]) < 0.5, *sides[:: net.choose(1, -1)]
    )


@recipe(*COMPARISONS, "And", "Not", "Or", "Xor", "IsInf", "IsNaN")
def condition(net, x, op_type):
    def compared(kind):
        return net.node(kind, x, net.choose(net.alike, net.broadcast)(x))

    if op_type in COMPARISONS:
        flags = compared(op_type)
    elif op_type.startswith("Is"):
        flags = net.node(op_type, x)
    else:
        sides = [compared(net.choose(*COMPARISONS)) for _ in range(1 + (op_type != "Not"))]
        flags = net.node(op_type, *sides)
    if net.int(0, 1):
        return net.Where(flags, net.broadcast(x), x)
    return net.Add(x, net.Cast(flags, to=helper.np_dtype_to_tensor_dtype(net.dtype)))


@recipe("GridSample", "AffineGrid")
def grid_sample(net, x, op_type):
    batch, channels, *_ = net.shape(x)
    plane = net.int(2, 6), net.int(2, 6)
    if op_type == "AffineGrid":
        pooled = net.Tanh(net.conv(net.GlobalAveragePool(x), channels, 6))
        grid = net.AffineGrid(net.Reshape(net.Mul(pooled, 0.1), [batch, 2, 3]), [batch, 1, *plane])
    else:
        grid = net.random(batch, *plane, 2, scale=0.7)
    padding = net.choose("zeros", "border", "reflection")
    mode, aligned = net.choose("linear", "cubic"), net.int(0, 1)
    return net.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=aligned)


@recipe("DeformConv")
def deform_conv(net, x, _):
    channels = net.shape(x)[1]
    offset = net.Mul(net.Tanh(net.conv(x, channels, 4)), 0.2)
    mask = net.Sigmoid(net.conv(x, channels, 2)) if net.int(0, 1) else None
    weight = weights(net, net.int(1, 9), channels, 1, 2)
    return net.DeformConv(x, weight, offset, None, mask, pads=[0, 1, 0, 0])


@recipe("Attention")
def attention(net, x, _):
    return net.Attention(net.Tanh(x), net.Tanh(net.alike(x)), x, is_causal=net.int(0, 1))


@recipe("ScatterND")
def scatter(net, x, _):
    shape = net.shape(x)
    rank = net.int(1, 4)
    chosen = np.argwhere(net.rng.random(shape[:rank]) < 0.3).tolist() or [[0] * rank]
    updates = net.random(len(chosen), *shape[rank:])
    return net.ScatterND(x, chosen, updates, reduction=net.choose("none", "add", "max"))


@recipe("GRU", "LSTM", "RNN")
def recurrent(net, x, op_type):
    batch, channels, height, width = net.shape(x)
    size = net.int(1, 9)
    rows = size * {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type]
    matrices = (weights(net, 2 * rows, n).reshape(2, rows, n) / 2 for n in (width, size))
    steps = net.Reshape(net.Tanh(x), [batch * channels, height, width])
    y = net.node(op_type, steps, *matrices, hidden_size=size, direction="bidirectional", layout=1)
    return net.Reshape(y, [batch, channels, height, 2 * size])


@recipe("CumSum")
def cumulative_sum(net, x, _):
    return net.CumSum(x, np.array(net.int(1, 3)), exclusive=net.int(0, 1), reverse=net.int(0, 1))


@recipe("RMSNormalization")
def rms_normalisation(net, x, _):
    axis = net.int(1, 3)
    return net.RMSNormalization(x, net.positive(*net.shape(x)[axis:]), axis=axis, epsilon=0.1)


@recipe("BatchNormalization")
def batch_norm(net, x, _):
    channels = net.shape(x)[1]
    gain, mean, variance = (net.positive(channels) for _ in range(3))
    return net.BatchNormalization(x, gain, net.random(channels), mean, variance)


@recipe("GroupNormalization", "InstanceNormalization", "LayerNormalization")
def normalisation(net, x, op_type):
    """Each value gets a fixed offset, so that few of them are still far from all alike."""
    shape = net.shape(x)
    x = net.Add(x, 4 * np.cos(np.arange(math.prod(shape)) * 2.0).reshape(shape).astype(net.dtype))
    axis = net.int(1, 3)
    scales, attributes = {
        "GroupNormalization": (shape[1:2], {"num_groups": math.gcd(shape[1], 6)}),
        "InstanceNormalization": (shape[1:2], {}),
        "LayerNormalization": (shape[axis:], {"axis": axis}),
    }[op_type]
    return net.node(op_type, x, net.positive(*scales), net.random(*scales), **attributes)


@recipe("LpNormalization")
def lp_normalisation(net, x, _):
    return net.LpNormalization(net.above_zero(x), axis=net.int(1, 3), p=net.int(1, 2))


@recipe("LRN")
def lrn(net, x, _):
    return net.LRN(x, size=net.choose(3, 5), alpha=0.1)


@recipe("LogSoftmax", "Softmax")
def softmax(net, x, op_type):
    return net.node(op_type, x, axis=net.int(1, 3))


@recipe("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
@recipe("ReduceSumSquare", "ReduceLogSumExp")
def reduce(net, x, op_type):
    y = net.node(op_type, x, net.choose([1], [1], [2], [3], [2, 3], [1, 3], [1, 2, 3], [0]))
    return net.Add(x, net.Tanh(net.Mul(y, 0.1))) if net.int(0, 1) else y


@recipe("ArgMax", "ArgMin")
def arg_max(net, x, op_type):
    own = helper.np_dtype_to_tensor_dtype(net.dtype)
    return net.Cast(net.node(op_type, x, axis=net.int(1, 3)), to=own)


@recipe("AveragePool", "MaxPool")
def pool(net, x, op_type):
    return net.node(op_type, x, kernel_shape=[3, 3], pads=[1] * 4, strides=[net.int(1, 2)] * 2)


@recipe("Concat", growth=2)
def concat(net, x, _):
    axis = net.choose(1, 1, 0, 2, 3)
    return net.Concat(net.Relu(x), net.alike(x, but_for=axis), axis=axis)


@recipe("Split", growth=2)
def split(net, x, _):
    axis = net.choose(1, 1, 0, 2, 3)
    both = net.Concat(x, net.Tanh(x), axis=axis)
    return net.Sub(*net.Split(both, axis=axis, outputs=2, num_outputs=2))


@recipe("Slice")
def slice_(net, x, _):
    axis, step = net.choose(1, 1, 0, 2, 3), net.choose(1, 1, 2, -1)
    size = net.shape(x)[axis]
    first, last = sorted(net.int(0, size - 1) for _ in range(2))
    start, end = (net.choose(0, first), last + 1) if step > 0 else (last, first - size - 1)
    return net.Slice(x, [start], [end], [axis], [step])


@recipe("Gather")
def gather(net, x, _):
    axis, rank = net.int(1, 3), net.int(0, 2)
    shape = net.shape(x)
    indices = net.rng.integers(-shape[axis], shape[axis], [net.int(1, 3) for _ in range(rank)])
    y = net.Gather(x, np.asarray(indices), axis=axis)
    return net.Reshape(y, [*shape[:axis], np.size(indices), *shape[axis + 1 :]])


@recipe("Pad", growth=2)
def pad(net, x, _):
    mode = net.choose("constant", "constant", "edge", "reflect", "wrap")
    shape, pads = net.shape(x), np.zeros((2, 4), np.int64)
    for axis in net.choose([2, 3], [1], [1, 3]):
        crops = mode == "constant" and shape[axis] > 2
        pads[:, axis] = [net.int(-crops, min(2, shape[axis] - 1)) for _ in range(2)]
    return net.Pad(x, pads.ravel(), net.number() if mode == "constant" else None, mode=mode)


@recipe("Expand")
def expand(net, x, _):
    return net.Expand(net.ReduceMax(x, [net.int(0, 3)]), list(net.shape(x)))


@recipe("Tile", growth=2)
def tile(net, x, _):
    return net.Tile(x, net.rng.permutation([1, 1, 1, 2]))


@recipe("Resize")
def resize(net, x, _):
    sizes = [*net.shape(x)[:2], net.int(2, 10), net.int(2, 10)]
    mode = net.choose("linear", "linear", "nearest", "cubic")
    return net.Resize(
        x, None, None, sizes, mode=mode, antialias=int(mode != "nearest" and net.int(0, 1))
    )


@recipe("Upsample", growth=4)
def upsample(net, x, _):
    return net.Upsample(x, np.float32([1, 1, 2, 2]))


@recipe("DepthToSpace", growth=4)
def depth_to_space(net, x, _):
    deep = net.conv(x, net.shape(x)[1], 4 * net.int(1, 3)) if net.shape(x)[1] % 4 else x
    return net.DepthToSpace(deep, blocksize=2, mode=net.choose("DCR", "CRD"))


@recipe("SpaceToDepth")
def space_to_depth(net, x, _):
    even = net.Pad(x, [0] * 6 + [size % 2 for size in net.shape(x)[2:]])
    return net.SpaceToDepth(even, blocksize=2)


@recipe("Im2col", growth=4)
def im2col(net, x, _):
    return net.Unsqueeze(net.Im2col(x, kernel_size=[2, 2], padding=[1, 1], stride=[2, 2]), [2])


@recipe("Roll")
def roll(net, x, _):
    return net.Roll(x, shifts=[net.int(-2, 2)], dims=[net.int(0, 3)])


@recipe("Transpose")
def transpose(net, x, _):
    return net.Transpose(x, perm=[0, *net.rng.permutation([1, 2, 3]).tolist()])


@recipe("Reshape")
def reshape(net, x, _):
    batch, *sizes = net.shape(x)
    return net.Reshape(x, [batch, *net.rng.permutation(sizes).tolist()])


@recipe("Squeeze", "Unsqueeze")
def squeeze(net, x, _):
    axes = [net.int(0, 4)]
    return net.Squeeze(net.Relu(net.Unsqueeze(x, axes)), axes)
