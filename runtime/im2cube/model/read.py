"""From a file or bytes to a ModelProto that holds all its data and calls no local function."""

import graphlib
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Protocol, TypeAlias

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from im2cube.common.wording import format_bytes
from im2cube.errors import ModelError
from im2cube.model.limits import MAX_FILE_BYTES, MAX_NODES
from im2cube.model.protos import nested_nodes, subgraphs

_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model; fetch it with `git lfs pull`",
    b"<": "a web page, not an ONNX model; download the raw file",
    b"PK\x03\x04": "a zip archive or a PyTorch checkpoint, not an ONNX model",
    b"\x1f\x8b": "a gzip archive, not an ONNX model; unpack it first",
}


class Exported(Protocol):
    """What an exporter returns in place of a file, such as PyTorch's `ONNXProgram`."""

    @property
    def model_proto(self) -> onnx.ModelProto: ...


OnnxSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | Exported


def read_proto(source: OnnxSource) -> onnx.ModelProto:
    """Reads a model, with its external data and its functions inlined.

    A caller's own ModelProto is never changed.
    """
    path = None
    if isinstance(source, onnx.ModelProto):
        label, proto = "the model", source
    elif isinstance(source, bytes | bytearray | memoryview):
        label = "the model"
        proto = _parse(label, bytes(source))
    elif isinstance(source, str | os.PathLike):
        label, path = str(source), Path(source)
        proto = _parse(label, _read_file(path))
    elif isinstance(exported := getattr(source, "model_proto", None), onnx.ModelProto):
        label, proto = "the model", exported
    else:
        hint = "; export it with torch.onnx.export" * hasattr(source, "state_dict")
        raise ModelError(
            "a model is a path, bytes, a ModelProto or an ONNXProgram;"
            f" got {type(source).__name__}{hint}"
        )
    if not proto.HasField("graph") or not proto.opset_import:
        raise ModelError(f"{label} has no graph or no opset: it is truncated, or not an ONNX model")
    # Protobuf hands over bytes where a string is not valid text.
    if not all(isinstance(name, str) for name in _names(proto)):
        raise ModelError(f"{label} is corrupt: it has a name that is not UTF-8 text")
    if (count := _count_nodes(proto)) > MAX_NODES:
        raise ModelError(f"{label} has {count:,} nodes; the limit is {MAX_NODES:,}")
    if proto.functions:
        proto = _inline_functions(proto)
    for tensor in _tensors(proto.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _load_external_data(tensor, path)
    return proto


def external_locations(path: Path) -> set[str]:
    """The other files in which a model keeps its weights, as paths from its own folder."""
    proto = _parse(str(path), _read_file(path))
    return {
        entry.value
        for tensor in _tensors(proto.graph, *proto.functions)
        for entry in tensor.external_data
        if entry.key == "location"
    }


def _read_file(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise ModelError(f"{path} is too large: {format_bytes(size)}; ONNX's limit is 2 GiB")
        return path.read_bytes()
    except FileNotFoundError:
        raise ModelError(f"model file not found: {path}") from None
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error


def _parse(label: str, data: bytes) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{label} is empty (0 bytes)")
    for start, description in _IMPOSTORS.items():
        if data[:64].lstrip().startswith(start):
            raise ModelError(f"{label} is {description}")
    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ModelError(f"{label} is truncated or corrupt, or not an ONNX model") from error


def _names(proto: onnx.ModelProto) -> Iterator[str]:
    graph = proto.graph
    yield from (entry.domain for entry in proto.opset_import)
    yield from (value.name for value in (*graph.input, *graph.output))
    yield from (tensor.name for tensor in graph.initializer)
    for node in nested_nodes(graph.node):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)


def _count_nodes(proto: onnx.ModelProto) -> int:
    """The node count after inlining, found without inlining: nested functions can be huge."""
    bodies = {(f.domain, f.name, f.overload): f.node for f in proto.functions}
    counts: dict[tuple[str, str, str], int] = {}

    def calls(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str, str]]:
        return [(node.domain, node.op_type, node.overload) for node in nested_nodes(nodes)]

    callees = {key: calls(body) for key, body in bodies.items()}
    try:
        for key in graphlib.TopologicalSorter(callees).static_order():
            if key in callees:
                counts[key] = sum(counts.get(callee, 1) for callee in callees[key])
    except graphlib.CycleError as error:
        raise ModelError(f"local function {error.args[1][0][1]!r} calls itself") from None
    return sum(counts.get(callee, 1) for callee in calls(proto.graph.node))


def _inline_functions(proto: onnx.ModelProto) -> onnx.ModelProto:
    from onnx.inliner import inline_local_functions

    try:
        return inline_local_functions(proto, convert_version=True)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot inline the model's local functions: {error}") from error


def _tensors(graph: onnx.GraphProto, *functions: onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in chain(graph.node, *(function.node for function in functions)):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for subgraph in subgraphs(node):
            yield from _tensors(subgraph)


def _load_external_data(tensor: onnx.TensorProto, model_path: Path | None) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"external data file {location!r} of tensor {tensor.name!r}"
    if model_path is None:
        raise ModelError(f"{what} cannot be found from a model in memory; give the model's path")
    try:
        path = (model_path.parent / location).resolve()
        # In a download cache, the model and its data are both links into one other folder.
        folders = (model_path.parent.resolve(), model_path.resolve().parent)
        if not any(path.is_relative_to(folder) for folder in folders):
            raise ModelError(f"{what} is outside the model's folder")
        if not path.is_file():
            raise ModelError(f"{what} is missing from {model_path.parent}")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise ModelError(
                f"{what} is truncated: it has {size} bytes; expected {length} at offset {offset}"
            )
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except (OSError, ValueError, RuntimeError) as error:
        raise ModelError(f"cannot read {what}: {error}") from error
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
