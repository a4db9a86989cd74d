"""MobileNets and ResNets, with their layers named as timm names them."""

from collections.abc import Callable, Mapping

from im2cube.zoo.network import Network, Tensor
from im2cube.zoo.recipes import Architecture, Block

INPUT = Tensor("input", 3)
# For untrained weights: a residual branch adds little, and squeeze-and-excite scales by nearly 1.
BRANCH_SCALE = 0.4
EXCITE_BIAS = 2.5


def build_network(architecture: Architecture, classes: int) -> Network:
    net = Network()
    FAMILIES[architecture.family](net, architecture, classes)
    return net


def _mobilenet(net: Network, architecture: Architecture, classes: int) -> None:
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


def _resnet(net: Network, architecture: Architecture, classes: int) -> None:
    x = net.norm("bn1", net.conv("conv1", INPUT, architecture.stem, 7, 2), architecture.activation)
    x = net.max_pool("maxpool", x, 3, 2)
    for stage, blocks in enumerate(architecture.stages, 1):
        for index, block in enumerate(blocks):
            x = BLOCKS[block.kind](net, f"layer{stage}.{index}", x, block)
    net.classify("fc", net.node("GlobalAveragePool", "global_pool", x), classes)


def _pointwise(net: Network, name: str, x: Tensor, block: Block) -> Tensor:
    return net.norm(f"{name}.bn1", net.conv(f"{name}.conv", x, block.out), block.activation)


def _separable(net: Network, name: str, x: Tensor, block: Block) -> Tensor:
    x = _depthwise(net, name, "bn1", x, block)
    return net.norm(f"{name}.bn2", net.conv(f"{name}.conv_pw", x, block.out), block.activation)


def _inverted(net: Network, name: str, x: Tensor, block: Block) -> Tensor:
    """Widen to `mid` channels if there are any, filter, and project with no activation."""
    if block.mid:
        y = net.norm(f"{name}.bn1", net.conv(f"{name}.conv_pw", x, block.mid), block.activation)
        y = net.conv(f"{name}.conv_pwl", _depthwise(net, name, "bn2", y, block), block.out)
    else:
        y = net.conv(f"{name}.conv_pw", _depthwise(net, name, "bn1", x, block), block.out)
    norm = f"{name}.bn3" if block.mid else f"{name}.bn2"
    if not _keeps_shape(x, block):
        return net.norm(norm, y)
    return net.node("Add", f"{name}.add", net.norm(norm, y, scale=BRANCH_SCALE), x.name)


def _depthwise(net: Network, name: str, norm: str, x: Tensor, block: Block) -> Tensor:
    x = net.conv(f"{name}.conv_dw", x, x.channels, block.kernel, block.stride, groups=x.channels)
    x = net.norm(f"{name}.{norm}", x, block.activation)
    return _squeeze_and_excite(net, f"{name}.se", x, block.squeeze) if block.squeeze else x


def _squeeze_and_excite(net: Network, name: str, x: Tensor, channels: int) -> Tensor:
    scale = net.node("GlobalAveragePool", f"{name}.pool", x)
    scale = net.conv(f"{name}.conv_reduce", scale, channels, typical_bias=1.0)
    scale = net.activate(f"{name}.act1", scale, "relu")
    scale = net.conv(f"{name}.conv_expand", scale, x.channels, typical_bias=EXCITE_BIAS)
    scale = net.activate(f"{name}.gate", scale, "hardsigmoid")
    return net.node("Mul", f"{name}.mul", x, scale.name)


def _basic(net: Network, name: str, x: Tensor, block: Block) -> Tensor:
    y = net.conv(f"{name}.conv1", x, block.out, block.kernel, block.stride)
    y = net.norm(f"{name}.bn1", y, block.activation)
    y = net.conv(f"{name}.conv2", y, block.out, block.kernel)
    return _rejoin(net, name, x, net.norm(f"{name}.bn2", y, scale=BRANCH_SCALE), block)


def _bottleneck(net: Network, name: str, x: Tensor, block: Block) -> Tensor:
    y = net.norm(f"{name}.bn1", net.conv(f"{name}.conv1", x, block.mid), block.activation)
    y = net.conv(f"{name}.conv2", y, block.mid, block.kernel, block.stride)
    y = net.conv(f"{name}.conv3", net.norm(f"{name}.bn2", y, block.activation), block.out)
    return _rejoin(net, name, x, net.norm(f"{name}.bn3", y, scale=BRANCH_SCALE), block)


def _rejoin(net: Network, name: str, trunk: Tensor, branch: Tensor, block: Block) -> Tensor:
    if not _keeps_shape(trunk, block):
        trunk = net.conv(f"{name}.downsample.0", trunk, block.out, 1, block.stride)
        trunk = net.norm(f"{name}.downsample.1", trunk)
    joined = net.node("Add", f"{name}.add", branch, trunk.name)
    return net.activate(f"{name}.act", joined, block.activation)


def _keeps_shape(x: Tensor, block: Block) -> bool:
    return block.stride == 1 and x.channels == block.out


FAMILIES: Mapping[str, Callable[[Network, Architecture, int], None]] = {
    "mobilenet": _mobilenet,
    "resnet": _resnet,
}
BLOCKS: Mapping[str, Callable[[Network, str, Tensor, Block], Tensor]] = {
    "pointwise": _pointwise,
    "separable": _separable,
    "inverted": _inverted,
    "basic": _basic,
    "bottleneck": _bottleneck,
}
