"""A user's kernel: one launch of its own, on plain tensors in the model's types."""

from dataclasses import replace
from typing import Any

from im2cube.a2.builder import Builder
from im2cube.a2.stages import Buffer, Stage
from im2cube.a2.target.entries import entry_named, find_entries, why_not_blocks
from im2cube.a2.target.layouts import Layout
from im2cube.a2.target.sizes import DATABLOCK
from im2cube.a2.target.user_kernel import Argument, UserKernel, describe_arguments, read_sources
from im2cube.common.integers import round_up
from im2cube.errors import Error, InputError, ModelError
from im2cube.graph import Step
from im2cube.graph.ops.user import Call, UserOperator
from im2cube.lowering import Lowered, Lowering


def lower(op: UserOperator, step: Step, builder: Builder) -> Lowered:
    try:
        call = op.call()
        builder.stages.append(_stage(call, _tensors(op, call, step, builder), builder))
    except Error as error:
        raise ModelError(f"node {step.nodes[0]!r} ({op.name}): {error}") from error
    return Lowered(op.name, f"{call.kernel} in {call.source.name}, {call.blocks} blocks")


def _pointer(kind: Any, nbytes: int) -> Argument:
    """A pointer argument. As in the runtime's allocations, the last datablock is whole."""
    return Argument(kind, round_up(nbytes, DATABLOCK))


def _tensors(
    op: UserOperator, call: Call, step: Step, builder: Builder
) -> list[tuple[Argument, Any]]:
    """The arguments for the inputs, the outputs and the workspace, each with its value."""
    tensors, inputs = builder.graph.tensors, iter(step.inputs)
    found: list[tuple[Argument, Any]] = []
    for name in (next(inputs) if has else "" for has in op.has_input):
        if name:
            stored = builder.read(name, Layout.PLAIN, tensors[name].dtype)
            found.append((_pointer("read", stored.desc.nbytes), stored))
        else:
            found.append((Argument("null"), 0))
    names = dict(zip(op.wanted, step.outputs, strict=True))
    for index, result in enumerate(op.results):
        nbytes = result.size * result.dtype.itemsize
        room = None
        if index in names:  # never a part of a Concat's buffer, since the kernel may overrun it
            desc = replace(builder.model_desc(names[index]), dtype=result.dtype)
            room = builder.bind(names[index], builder.scratch(desc))
        found.append((_pointer("write", nbytes), room or Buffer(nbytes)))
    if call.workspace is not None:
        found.append((_pointer("write", call.workspace), Buffer(call.workspace)))
    return found


def _stage(call: Call, arguments: list[tuple[Argument, Any]], builder: Builder) -> Stage:
    text, digest = read_sources(call.source)
    entry, kind, name = entry_named(find_entries(text), call.kernel, call.source)
    if why := why_not_blocks(kind, call.blocks, builder.chip):
        raise InputError(why)
    count, given = len(arguments), len(call.arguments)
    if len(entry.pointers) != count + given or not all(entry.pointers[:count]):
        raise InputError(
            f"{name} takes {len(entry.pointers)} arguments, {sum(entry.pointers)} of them pointers;"
            f" it is given {count + given}: {count} pointers to the inputs, the outputs and any"
            f" workspace, and then the Launch's {given}"
        )
    for form, data in describe_arguments(entry, call.arguments, count):
        table = builder.constant(data) if form.is_buffer else None
        arguments.append((_pointer("read", form.size), table) if table else (form, data))
    forms, values = zip(*arguments, strict=True)
    kernel = UserKernel(call.source, digest, name, kind, forms, call.auto_sync)
    return Stage(kernel, call.blocks, {"values": values}, {})


LOWERINGS = (Lowering(UserOperator, lower),)
