"""Which operators and opsets a model may use."""

from collections import Counter
from collections.abc import Iterable, Mapping

import onnx

from im2cube.errors import ModelError
from im2cube.graph.model import DOMAIN, DOMAIN_VERSION
from im2cube.graph.protos import domain_of, nested_nodes
from im2cube.graph.registry import onnx_ops
from im2cube.graph.rewrites import find_rewrite

OLDEST_OPSET = 7
_QUANTISED = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "NBits")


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
    quantised = [key for key in counts if any(part in key[1] for part in _QUANTISED)]
    unknown = [key for key in counts if key not in quantised and not _is_known(*key, opsets)]

    def listed(keys: list[tuple[str, str]]) -> str:
        return ", ".join(
            f"{op_type} (domain {domain or 'ai.onnx'}, ×{counts[domain, op_type]})"
            for domain, op_type in sorted(keys)
        )

    problems = []
    if quantised:
        problems.append(
            f"quantised (int8) models are not supported, and this one uses {listed(quantised)}. "
            "Models in float32, float16 and bfloat16 are: use the one from before quantisation."
        )
    if unknown:
        problems.append(
            f"unsupported operators: {listed(unknown)}. Supported are the standard operators "
            f"of the model's opset and those of the domain {DOMAIN}."
        )
    if problems:
        raise ModelError(*problems)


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
