"""Which operators and opsets a model may use."""

from collections import Counter
from collections.abc import Iterable, Mapping

import onnx

from im2cube.errors import ModelError
from im2cube.graph.registry import onnx_ops
from im2cube.model import DOMAIN, DOMAIN_VERSION
from im2cube.model.protos import domain_of, nested_nodes
from im2cube.model.rewrites import find_rewrite

OLDEST_OPSET = 7
_BELOW_8_BITS = ("NBits", "Bnb4", "FpQ4")  # in the names of onnxruntime's operators


def check_operators(nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int]) -> None:
    """Refuse with every unsupported operator at once."""
    counts = Counter((domain_of(node), node.op_type) for node in nested_nodes(nodes))
    if any(domain == "" for domain, _ in counts):
        _check_opset(opsets.get(""))
    if opsets.get(DOMAIN, DOMAIN_VERSION) > DOMAIN_VERSION:
        raise ModelError(
            f"the model needs version {opsets[DOMAIN]} of the domain {DOMAIN}; "
            f"this release has version {DOMAIN_VERSION}"
        )
    if unknown := sorted(key for key in counts if not _is_known(*key, opsets)):
        listed = ", ".join(
            f"{op_type} (domain {domain or 'ai.onnx'}, ×{counts[domain, op_type]})"
            for domain, op_type in unknown
        )
        is_narrow = any(part in op_type for _, op_type in unknown for part in _BELOW_8_BITS)
        raise ModelError(
            f"unsupported operators: {listed}. Supported are the standard operators "
            f"of the model's opset and those of the domain {DOMAIN}."
            + " Quantized models must use 8-bit integers."
            * is_narrow
        )


def _check_opset(opset: int | None) -> None:
    newest = onnx.defs.onnx_opset_version()
    if opset is None or not OLDEST_OPSET <= opset <= newest:
        advice = "upgrade onnx" if opset and opset > newest else "use onnx.version_converter"
        raise ModelError(
            f"the model's opset is {opset}; supported are {OLDEST_OPSET} to {newest}: {advice}"
        )


def _is_known(domain: str, op_type: str, opsets: Mapping[str, int]) -> bool:
    # ONNX's schemas take 25 ms to load, so they are asked last.
    return (
        ((op := onnx_ops().get(op_type)) is not None and op.domain == domain and bool(op.importer))
        or (domain, op_type) == ("", "Constant")
        or find_rewrite(domain, op_type, opsets.get(domain)) is not None
        or (domain in opsets and onnx.defs.has(op_type, opsets[domain], domain))
    )
