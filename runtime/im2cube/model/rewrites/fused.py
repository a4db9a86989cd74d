"""What onnxruntime's optimiser fuses, in its own domain. Each is read as the nodes it came from."""

from typing import Any

from im2cube.errors import ModelError
from im2cube.model import Emit, Node
from im2cube.model.rewrites import Rewrite

_DOMAIN = "com.microsoft"
# Each activation's attributes, in the order of FusedConv's `activation_params`.
_PARAMETERS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


def _own_attributes(node: Node) -> dict[str, Any]:
    return {k: value for k, value in node.attributes.items() if not k.startswith("activation")}


def _activate(node: Node, emit: Emit, x: str) -> None:
    if not (op_type := node.attributes.get("activation")):
        return
    if op_type not in _PARAMETERS:
        raise ModelError(f"the activation must be one of {', '.join(_PARAMETERS)}; got {op_type!r}")
    names = _PARAMETERS[op_type]
    given = dict(zip(names, node.attributes.get("activation_params", ()), strict=False))
    for name in names:
        if (value := node.attributes.get(f"activation_{name}")) is not None:
            given[name] = value
    # Clip's bounds were attributes until opset 11.
    emit(op_type, x, **given, **({"opset": 10} if op_type == "Clip" else {}))


def _fused_conv(node: Node, emit: Emit) -> None:
    y = emit("Conv", *node.inputs[:3], name=node.name, **_own_attributes(node))
    for residual in filter(None, node.inputs[3:]):
        y = emit("Add", y, residual)
    _activate(node, emit, y)


def _fused_gemm(node: Node, emit: Emit) -> None:
    _activate(node, emit, emit("Gemm", *node.inputs, name=node.name, **_own_attributes(node)))


def _quick_gelu(node: Node, emit: Emit) -> None:
    """Emits x·sigmoid(alpha·x). With an alpha of 1, it is how SiLU is saved."""
    (x,), alpha = node.inputs, node.attributes.get("alpha", 1.702)
    emit("Mul", x, emit("Sigmoid", x if alpha == 1 else emit("Mul", x, alpha), name=node.name))


def _gelu(node: Node, emit: Emit) -> None:
    x = emit("Add", *node.reads) if len(node.reads) > 1 else node.inputs[0]
    emit("Gelu", x, name=node.name, approximate="tanh" if node.op_type == "FastGelu" else "none")


REWRITES = (
    Rewrite("BiasGelu", _gelu, _DOMAIN),
    Rewrite("FastGelu", _gelu, _DOMAIN),
    Rewrite("FusedConv", _fused_conv, _DOMAIN),
    Rewrite("FusedGemm", _fused_gemm, _DOMAIN),
    Rewrite("Gelu", _gelu, _DOMAIN),
    Rewrite("QuickGelu", _quick_gelu, _DOMAIN),
)
