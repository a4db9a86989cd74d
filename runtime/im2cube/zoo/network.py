"""An ONNX graph under construction, layer by layer. Weights are only declared here."""

from dataclasses import dataclass, field
from typing import Any

from onnx import TensorProto, helper

from im2cube.common.arrays import Shape
from im2cube.model import Emitter


@dataclass(frozen=True)
class Parameter:
    shape: Shape
    typical: float = 0.0  # the mean of a vector's untrained values
    learned: bool = True  # False for the running statistics of BatchNormalization


@dataclass(frozen=True)
class Tensor:
    name: str
    channels: int


@dataclass
class Network:
    """Nodes and their outputs are named after their layer, and parameters as in PyTorch."""

    emitter: Emitter = field(default_factory=Emitter)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    constants: dict[str, TensorProto] = field(default_factory=dict)

    def node(self, op_type: str, name: str, x: Tensor, *others: str, **attributes: Any) -> Tensor:
        self.emitter.add(op_type, [x.name, *others], name, name, **attributes)
        return Tensor(name, x.channels)

    def conv(
        self,
        name: str,
        x: Tensor,
        out: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        typical_bias: float | None = None,
    ) -> Tensor:
        """A conv that keeps the size at stride 1. It has a bias if a typical one is given."""
        shape = (out, x.channels // groups, kernel, kernel)
        weights = [self._declare(f"{name}.weight", Parameter(shape))]
        if typical_bias is not None:
            weights.append(self._declare(f"{name}.bias", Parameter((out,), typical_bias)))
        self.node("Conv", name, x, *weights, group=groups, **_window(kernel, stride))
        return Tensor(name, out)

    def norm(self, name: str, x: Tensor, activation: str = "", scale: float = 1.0) -> Tensor:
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

    def activate(self, name: str, x: Tensor, activation: str) -> Tensor:
        if activation == "relu6":
            return self.node("Clip", name, x, self._constant("zero", 0), self._constant("six", 6))
        if activation == "hardsigmoid":
            return self.node("HardSigmoid", name, x, alpha=1 / 6, beta=0.5)
        return self.node({"relu": "Relu", "hardswish": "HardSwish"}[activation], name, x)

    def max_pool(self, name: str, x: Tensor, kernel: int, stride: int) -> Tensor:
        return self.node("MaxPool", name, x, **_window(kernel, stride))

    def classify(self, name: str, pooled: Tensor, classes: int) -> None:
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
