"""Loading a model, and checking it against the operators of a registry."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import onnx

from im2cube.common.arrays import Array
from im2cube.errors import InputError, ModelError
from im2cube.graph.registry import import_node, onnx_op, onnx_ops
from im2cube.model import (
    DOMAIN,
    DOMAIN_VERSION,
    Model,
    Node,
    NodeContext,
    Registry,
    Tensor,
    ValueInfo,
    blame,
)
from im2cube.model.limits import check_size
from im2cube.model.node_reader import NodeReader
from im2cube.model.protos import domain_of, nested_nodes, to_value_info
from im2cube.model.read import OnnxSource, read_proto
from im2cube.model.rewrites import find_rewrite

OLDEST_OPSET = 7
_BELOW_8_BITS = ("NBits", "Bnb4", "FpQ4")  # in the names of onnxruntime's operators


def load_model(
    source: OnnxSource | Model,
    *,
    check_shapes: bool = True,
    registry: Registry | None = None,
) -> Model:
    """Read and check a model. Its Constant nodes become initializers.

    It may use the operators of `registry`, which by default has only the built-in ones.
    """
    if isinstance(source, Model):
        return source
    try:
        model = _to_model(read_proto(source), registry or Registry())
        if check_shapes:
            _check_fixed_shapes(model)
    except InputError as error:  # a size past its limit, which here is the file's fault
        raise ModelError(str(error)) from None
    return model


def static_inputs(ranks: Mapping[str, int], nodes: Sequence[Node]) -> tuple[str, ...]:
    """The inputs that are only read as weights or settings, by nodes that work on other data.

    `ranks` has each of the model's inputs.
    """
    varying = set(ranks)
    parameters: set[str] = set()
    data: set[str] = set()
    settings = _shape_settings(nodes)
    for node in nodes:
        reads = node.reads
        if varying.isdisjoint(reads):
            continue
        op = onnx_op(node)
        is_small = all(ranks.get(name, 0) <= 1 for name in reads)
        if is_small and settings.issuperset(node.writes) and _reads_values(node):
            parameters.update(reads)
            continue
        own = [name for at, name in enumerate(node.inputs) if op and at in op.data_inputs]
        parametric = op is not None and op.is_parametric and not varying.isdisjoint(own)
        if op and op.weight_rank is not None:
            parametric = parametric and ranks.get(reads[-1]) == op.weight_rank
        data.update(own if parametric else reads)
        parameters.update(reads[1:])
        varying.update(node.writes)
    return tuple(name for name in ranks if name in parameters and name not in data)


def _shape_settings(nodes: Sequence[Node]) -> set[str]:
    """The tensors whose values serve only to set shapes, such as the scales of a Resize."""
    settings: set[str] = set()
    others: set[str] = set()
    for node in reversed(nodes):
        op = onnx_op(node)
        if all(n in settings and n not in others for n in node.writes) and _reads_values(node):
            settings.update(node.reads)
        elif op and op.shape_input:
            others.update(node.reads[:1])
            settings.update(node.reads[1:])
        else:
            others.update(node.reads)
    return settings - others


def _reads_values(node: Node) -> bool:
    return node.op_type not in ("Shape", "Size") and not node.bodies


def _to_model(proto: onnx.ModelProto, registry: Registry) -> Model:
    graph = proto.graph
    opsets = {domain_of(entry): entry.version for entry in proto.opset_import}
    _check_operators(graph.node, opsets, registry)
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [to_value_info(value) for value in graph.input if value.name not in weights]
    given = {value.name for value in inputs}
    nodes, initializers = NodeReader(graph, opsets, registry).read(graph, given)
    outputs = tuple(to_value_info(value) for value in graph.output)
    _check_outputs(outputs, given.union(initializers, *(node.writes for node in nodes)))
    _check_types(nodes, {**initializers, **{value.name: value for value in inputs}})
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    static = static_inputs({value.name: len(value.shape) for value in inputs}, nodes)
    return Model(tuple(inputs), outputs, nodes, initializers, metadata, static, registry)


def _check_operators(
    nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int], registry: Registry
) -> None:
    """Refuses a model with an unsupported opset or operators, and names all of those at once."""
    for op in onnx_ops(registry).values():
        # The reference and the passes tell operators apart by their types alone.
        if op.domain not in ("", DOMAIN) and onnx.defs.has(op.op_type):
            raise InputError(f"there is already a standard operator named {op.op_type}")
    counts = Counter((domain_of(node), node.op_type) for node in nested_nodes(nodes))
    if any(domain == "" for domain, _ in counts):
        _check_opset(opsets.get(""))
    if opsets.get(DOMAIN, DOMAIN_VERSION) > DOMAIN_VERSION:
        raise ModelError(
            f"the model needs version {opsets[DOMAIN]} of the domain {DOMAIN}; "
            f"this release has version {DOMAIN_VERSION}"
        )
    if unknown := sorted(key for key in counts if not _is_known(*key, opsets, registry)):
        listed = ", ".join(
            f"{op_type} (domain {domain or 'ai.onnx'}, ×{counts[domain, op_type]})"
            for domain, op_type in unknown
        )
        is_narrow = any(part in op_type for _, op_type in unknown for part in _BELOW_8_BITS)
        raise ModelError(
            f"unsupported operators: {listed}. Supported are the standard operators "
            f"of the model's opset and those of the domain {DOMAIN}."
            + " Quantize to 8-bit integers, or use the QDQ format."
            * is_narrow
        )


def _check_opset(opset: int | None) -> None:
    newest = onnx.defs.onnx_opset_version()
    if opset is None or not OLDEST_OPSET <= opset <= newest:
        advice = "upgrade onnx" if opset and opset > newest else "use onnx.version_converter"
        raise ModelError(
            f"the model's opset is {opset}; supported are {OLDEST_OPSET} to {newest}: {advice}"
        )


def _is_known(domain: str, op_type: str, opsets: Mapping[str, int], registry: Registry) -> bool:
    op = onnx_ops(registry).get(op_type)
    # ONNX's schemas take 25 ms to load, so they are asked last.
    return (
        (op is not None and op.domain == domain and bool(op.importer))
        or (domain, op_type) == ("", "Constant")
        or find_rewrite(registry, domain, op_type, opsets.get(domain)) is not None
        or (domain in opsets and onnx.defs.has(op_type, opsets[domain], domain))
    )


def _check_outputs(outputs: Sequence[ValueInfo], defined: set[str]) -> None:
    if not outputs:
        raise ModelError("the model has no outputs")
    for output in outputs:
        if output.name not in defined:
            raise ModelError(f"no node writes the model's output {output.name!r}")


def _check_types(nodes: Sequence[Node], typed: Mapping[str, Array | ValueInfo]) -> None:
    """Lets each operator refuse the types that are known before any shape is."""
    types = {name: each.dtype for name, each in typed.items()}
    for node in nodes:
        if (op := onnx_op(node)) and op.check_types:
            with blame(node):
                op.check_types(node, types)


def _check_fixed_shapes(model: Model) -> None:
    """Imports the nodes whose shapes are fixed, so that their faults show on opening."""
    tensors = {name: Tensor(array.shape, array.dtype) for name, array in model.initializers.items()}
    for value in model.inputs:
        sizes = tuple(size for size in value.shape if isinstance(size, int))
        if value.ranked and len(sizes) == len(value.shape):
            check_size(f"input {value.name!r}", sizes, value.dtype)
            tensors[value.name] = Tensor(sizes, value.dtype)
    for node in model.nodes:
        if all(name in tensors for name in node.reads):
            context = NodeContext(node, tensors, model.initializers)
            if imported := import_node(context):
                tensors.update(imported.tensors(context))
