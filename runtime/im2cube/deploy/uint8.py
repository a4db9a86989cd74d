"""A model's image inputs made NHWC bytes, by nodes that do what the host did to a photo."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from im2cube.common.arrays import Array, Shape, is_float
from im2cube.errors import InputError
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.inputs.shapes import photo_axis
from im2cube.model import Emitter, Model, Names, ValueInfo
from im2cube.model.protos import nested_nodes, subgraphs

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def take_bytes(
    proto: onnx.ModelProto,
    model: Model,
    sizes: Sequence[Mapping[str, Shape]],
    preprocessing: Preprocessing,
) -> list[dict[str, Shape]]:
    """Make the image inputs of `proto`, which `model` was loaded from, take NHWC bytes.

    Each keeps its name and its order of channels. Returns the inputs' new shapes, at each size.
    """
    shapes = sizes[0]
    axes = {info.name: photo_axis(info, shapes[info.name]) for info in model.inputs}
    if not any(axes.values()):
        given = ", ".join(f"{i.name!r} {i.dtype} {list(shapes[i.name])}" for i in model.inputs)
        raise InputError(
            "--uint8 needs a float or uint8 input, NCHW or NHWC with 1 or 3 channels;"
            f" the model has {given or 'no input'}"
        )
    graph, changed = proto.graph, list(map(dict, sizes))
    _keep_node_names(graph)
    for info in model.inputs:
        if (axis := axes[info.name]) is None or (axis == -1 and info.dtype == np.uint8):
            continue
        if any(output.name == info.name for output in model.outputs):
            raise InputError(f"--uint8 cannot change {info.name!r}, since it is also an output")
        shape = shapes[info.name]
        nodes = _prologue(info, axis, shape[axis], preprocessing, Names(_used_names(graph)))
        _rename_reads(graph, info.name, nodes[-1].output[0])
        for node in reversed(nodes):
            graph.node.insert(0, node)
        declared = list(info.shape if info.ranked else shape)
        declared[axis] = shape[axis]
        order = _TO_NHWC if axis == -3 else range(4)
        for size in changed:
            size[info.name] = tuple(size[info.name][each] for each in order)
        value = onnx.helper.make_tensor_value_info(
            info.name, onnx.TensorProto.UINT8, [declared[each] for each in order]
        )
        for each in (*graph.input, *graph.value_info):
            if each.name == info.name:
                each.CopyFrom(value)
    if not any(entry.domain in ("", "ai.onnx") for entry in proto.opset_import):
        proto.opset_import.append(onnx.helper.make_opsetid("", 13))
    return changed


def _prologue(
    info: ValueInfo, axis: int, channels: int, preprocessing: Preprocessing, names: Names
) -> list[onnx.NodeProto]:
    emitter = Emitter(names=names)

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        output = names.new(f"{info.name}/uint8_{len(emitter.nodes) + 1}")
        emitter.add(op_type, inputs, output, output, **attributes)
        return output

    def constant(values: Array) -> str:
        ordered = np.broadcast_to(values.reshape(-1), channels)[:: -1 if preprocessing.bgr else 1]
        shaped = ordered.reshape((1, -1, 1, 1) if axis == -3 else -1)
        return add("Constant", value=onnx.numpy_helper.from_array(shaped))

    floats = is_float(info.dtype)
    x = add("Cast", info.name, to=onnx.TensorProto.FLOAT) if floats else info.name
    if axis == -3:
        x = add("Transpose", x, perm=_TO_NCHW)
    if floats:
        scale, shift = preprocessing.scale_and_shift(channels)
        x = add("Add", add("Mul", x, constant(scale)), constant(shift))
    if floats and info.dtype != np.float32:
        add("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(info.dtype))
    return emitter.protos()


def _used_names(graph: onnx.GraphProto) -> set[str]:
    """The names of all its nodes and tensors."""
    used = {value.name for value in (*graph.input, *graph.initializer)}
    return used.union(*((node.name, *node.output) for node in nested_nodes(graph.node)))


def _keep_node_names(graph: onnx.GraphProto) -> None:
    """Name each nameless node by its place, before new nodes in front change that."""
    for index, node in enumerate(graph.node):
        node.name = node.name or f"{node.op_type}_{index}"


def _rename_reads(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        for body in subgraphs(node):
            if all(value.name != old for value in (*body.input, *body.initializer)):
                _rename_reads(body, old, new)
                for output in body.output:
                    output.name = new if output.name == old else output.name
