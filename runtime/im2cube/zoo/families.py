"""MobileNets, EfficientNets and ResNets, with their layers named as timm names them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx import TensorProto, helper

from im2cube.common.arrays import Shape
from im2cube.model import Emitter
from im2cube.zoo.recipes import Architecture, BlockRecipe


@dataclass(frozen=True)
class Parameter:
    shape: Shape
    typical: float = 0.0  # the mean of a vector's untrained values
    learned: bool = True  # False for the running statistics of BatchNormalization


@dataclass(frozen=True)
class FeatureMap:
    name: str
    channels: int


@dataclass
class Layers:
    """An ONNX graph under construction, layer by layer, whose weights are only declared.

    Nodes and their outputs are named after their layer, and parameters as in PyTorch.
    """

    emitter: Emitter = field(default_factory=Emitter)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    constants: dict[str, TensorProto] = field(default_factory=dict)

    def node(
        self, op_type: str, name: str, x: FeatureMap, *others: str, **attributes: Any
    ) -> FeatureMap:
        self.emitter.add(op_type, [x.name, *others], name, name, **attributes)
        return FeatureMap(name, x.channels)

    def conv(
        self,
        name: str,
        x: FeatureMap,
        out: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        typical_bias: float | None = None,
    ) -> FeatureMap:
        """A conv that keeps the size at stride 1. It has a bias if a typical one is given."""
        shape = (out, x.channels // groups, kernel, kernel)
        weights = [self._declare(f"{name}.weight", Parameter(shape))]
        if typical_bias is not None:
            weights.append(self._declare(f"{name}.bias", Parameter((out,), typical_bias)))
        self.node("Conv", name, x, *weights, group=groups, **_window(kernel, stride))
        return FeatureMap(name, out)

    def norm(
        self, name: str, x: FeatureMap, activation: str = "", scale: float = 1.0
    ) -> FeatureMap:
        """BatchNormalization, with a `scale` for untrained weights, and then any activation."""
        shape = (x.channels,)
        parameters = {
            "weight": Parameter(shape, scale),
            "bias": Parameter(shape, 1.0 if activation else 0.0),
            "running_mean": Parameter(shape, 0.0, learned=False),
            "running_var": Parameter(shape, 1.0, learned=False),
        }
        inputs = [self._declare(f"{name}.{key}", value) for key, value in parameters.items()]
        x = self.node("BatchNormalization", name, x, *inputs)
        return self.activate(f"{name}.act", x, activation) if activation else x

    def activate(self, name: str, x: FeatureMap, activation: str) -> FeatureMap:
        if activation == "relu6":
            return self.node("Clip", name, x, self._constant("zero", 0), self._constant("six", 6))
        if activation == "hardsigmoid":
            return self.node("HardSigmoid", name, x, alpha=1 / 6, beta=0.5)
        if activation == "silu":
            return self.node("Mul", name, x, self.node("Sigmoid", f"{name}.sigmoid", x).name)
        op_types = {"relu": "Relu", "hardswish": "HardSwish", "sigmoid": "Sigmoid"}
        return self.node(op_types[activation], name, x)

    def max_pool(self, name: str, x: FeatureMap, kernel: int, stride: int) -> FeatureMap:
        return self.node("MaxPool", name, x, **_window(kernel, stride))

    def classify(self, name: str, pooled: FeatureMap, classes: int) -> None:
        weight = self._declare(f"{name}.weight", Parameter((classes, pooled.channels)))
        bias = self._declare(f"{name}.bias", Parameter((classes,)))
        self.node("Gemm", name, self.node("Flatten", "flatten", pooled), weight, bias, transB=1)

    def _declare(self, name: str, parameter: Parameter) -> str:
        self.parameters[name] = parameter
        return name

    def _constant(self, name: str, value: float) -> str:
        self.constants[name] = helper.make_tensor(name, TensorProto.FLOAT, [], [value])
        return name


def _window(kernel: int, stride: int) -> dict[str, Any]:
    return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}


INPUT = FeatureMap("input", 3)
# For untrained weights: a residual branch adds little, and squeeze-and-excite scales by nearly 1.
BRANCH_SCALE = 0.4
EXCITE_BIAS = 2.5


def build_network(architecture: Architecture, classes: int) -> Layers:
    net = Layers()
    FAMILIES[architecture.family](net, architecture, classes)
    return net


def _mobilenet(net: Layers, architecture: Architecture, classes: int) -> None:
    activation = architecture.activation
    x = net.norm("bn1", net.conv("conv_stem", INPUT, architecture.stem, 3, 2), activation)
    for stage, blocks in enumerate(architecture.stages):
        for index, block in enumerate(blocks):
            x = BLOCKS[block.kind](net, f"blocks.{stage}.{index}", x, block)
    if architecture.head:
        x = net.norm("bn2", net.conv("conv_head", x, architecture.head), activation)
    x = net.node("GlobalAveragePool", "global_pool", x)
    if architecture.pooled_head:
        x = net.conv("conv_head", x, architecture.pooled_head, typical_bias=1.0)
        x = net.activate("act2", x, activation)
    net.classify("classifier", x, classes)


def _resnet(net: Layers, architecture: Architecture, classes: int) -> None:
    x = net.norm("bn1", net.conv("conv1", INPUT, architecture.stem, 7, 2), architecture.activation)
    x = net.max_pool("maxpool", x, 3, 2)
    for stage, blocks in enumerate(architecture.stages, 1):
        for index, block in enumerate(blocks):
            x = BLOCKS[block.kind](net, f"layer{stage}.{index}", x, block)
    net.classify("fc", net.node("GlobalAveragePool", "global_pool", x), classes)


def _pointwise(net: Layers, name: str, x: FeatureMap, block: BlockRecipe) -> FeatureMap:
    return net.norm(f"{name}.bn1", net.conv(f"{name}.conv", x, block.out), block.activation)


def _separable(net: Layers, name: str, x: FeatureMap, block: BlockRecipe) -> FeatureMap:
    x = _depthwise(net, name, "bn1", x, block)
    return net.norm(f"{name}.bn2", net.conv(f"{name}.conv_pw", x, block.out), block.activation)


def _inverted(net: Layers, name: str, x: FeatureMap, block: BlockRecipe) -> FeatureMap:
    """An inverted residual block: widen to `mid` channels if there are any, filter, and project."""
    if block.mid:
        y = net.norm(f"{name}.bn1", net.conv(f"{name}.conv_pw", x, block.mid), block.activation)
        y = net.conv(f"{name}.conv_pwl", _depthwise(net, name, "bn2", y, block), block.out)
    else:
        y = net.conv(f"{name}.conv_pw", _depthwise(net, name, "bn1", x, block), block.out)
    norm = f"{name}.bn3" if block.mid else f"{name}.bn2"
    if not _keeps_shape(x, block):
        return net.norm(norm, y)
    return net.node("Add", f"{name}.add", net.norm(norm, y, scale=BRANCH_SCALE), x.name)


def _depthwise(net: Layers, name: str, norm: str, x: FeatureMap, block: BlockRecipe) -> FeatureMap:
    x = net.conv(f"{name}.conv_dw", x, x.channels, block.kernel, block.stride, groups=x.channels)
    x = net.norm(f"{name}.{norm}", x, block.activation)
    return _squeeze_and_excite(net, f"{name}.se", x, block) if block.squeeze else x


def _squeeze_and_excite(net: Layers, name: str, x: FeatureMap, block: BlockRecipe) -> FeatureMap:
    inner, gate = ("silu", "sigmoid") if block.activation == "silu" else ("relu", "hardsigmoid")
    scale = net.node("GlobalAveragePool", f"{name}.pool", x)
    scale = net.conv(f"{name}.conv_reduce", scale, block.squeeze, typical_bias=1.0)
    scale = net.activate(f"{name}.act1", scale, inner)
    scale = net.conv(f"{name}.conv_expand", scale, x.channels, typical_bias=EXCITE_BIAS)
    scale = net.activate(f"{name}.gate", scale, gate)
    return net.node("Mul", f"{name}.mul", x, scale.name)


def _basic(net: Layers, name: str, x: FeatureMap, block: BlockRecipe) -> FeatureMap:
    y = net.conv(f"{name}.conv1", x, block.out, block.kernel, block.stride)
    y = net.norm(f"{name}.bn1", y, block.activation)
    y = net.conv(f"{name}.conv2", y, block.out, block.kernel)
    return _rejoin(net, name, x, net.norm(f"{name}.bn2", y, scale=BRANCH_SCALE), block)


def _bottleneck(net: Layers, name: str, x: FeatureMap, block: BlockRecipe) -> FeatureMap:
    y = net.norm(f"{name}.bn1", net.conv(f"{name}.conv1", x, block.mid), block.activation)
    y = net.conv(f"{name}.conv2", y, block.mid, block.kernel, block.stride)
    y = net.conv(f"{name}.conv3", net.norm(f"{name}.bn2", y, block.activation), block.out)
    return _rejoin(net, name, x, net.norm(f"{name}.bn3", y, scale=BRANCH_SCALE), block)


def _rejoin(
    net: Layers, name: str, trunk: FeatureMap, branch: FeatureMap, block: BlockRecipe
) -> FeatureMap:
    if not _keeps_shape(trunk, block):
        trunk = net.conv(f"{name}.downsample.0", trunk, block.out, 1, block.stride)
        trunk = net.norm(f"{name}.downsample.1", trunk)
    joined = net.node("Add", f"{name}.add", branch, trunk.name)
    return net.activate(f"{name}.act", joined, block.activation)


def _keeps_shape(x: FeatureMap, block: BlockRecipe) -> bool:
    return block.stride == 1 and x.channels == block.out


FAMILIES: Mapping[str, Callable[[Layers, Architecture, int], None]] = {
    "mobilenet": _mobilenet,
    "resnet": _resnet,
}
BLOCKS: Mapping[str, Callable[[Layers, str, FeatureMap, BlockRecipe], FeatureMap]] = {
    "pointwise": _pointwise,
    "separable": _separable,
    "inverted": _inverted,
    "basic": _basic,
    "bottleneck": _bottleneck,
}
