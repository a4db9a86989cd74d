"""A compiled folder, opened as a model; and any model, opened to other batch sizes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from im2cube.common.arrays import Shape, Values
from im2cube.errors import ModelError
from im2cube.execution.batching import mixes_items, with_input_shapes
from im2cube.extend import CustomOp, load_with
from im2cube.inputs.shapes import with_shapes
from im2cube.lowering.batch_pieces import Pieces
from im2cube.model import Model, ValueInfo
from im2cube.opening.manifest import (
    MANIFEST,
    MODEL,
    MODEL_DATA,
    TILINGS,
    Manifest,
    damaged,
    read_manifest,
)

_BATCH = "batch"


@dataclass(frozen=True, eq=False)
class CompiledFolder:
    """What was read from a folder. It travels to worker processes, which need not read it again."""

    path: Path
    manifest: Manifest
    tilings: bytes | None  # the content of their file, if they are of use to this code
    any_batch: bool  # items stay apart, so a batch may be padded and split


@dataclass(frozen=True, eq=False, kw_only=True)
class ReopenedModel(Model):
    """A model that takes other sizes than its file fixes. Plan only `model_to_plan` of it."""

    written: Model  # as its file has it


@dataclass(frozen=True, eq=False, kw_only=True)
class CompiledModel(ReopenedModel):
    """A folder's model as callers see it, with an open batch."""

    folder: CompiledFolder


def open_folder(path: Path, operators: Iterable[CustomOp] = ()) -> CompiledModel:
    """The model in a compiled folder. Every file is checked against the manifest."""
    manifest = read_manifest(path)
    files = {name: manifest.read_file(path, name) for name in manifest.files}
    # Its shapes were checked when it was compiled.
    source = path / MODEL if MODEL_DATA in files else files[MODEL]
    model = load_with(operators, source, check_shapes=False)
    if not all(_describes(shapes, model.inputs) for shapes in manifest.shapes):
        raise damaged(path / MANIFEST, "its shapes are not those of the model's inputs")
    if manifest.is_current:
        tilings, any_batch = files.get(TILINGS), manifest.any_batch
    else:
        tilings, any_batch = None, not why_not_any_batch(model, manifest.shapes)
    return _as_model(model, CompiledFolder(path.absolute(), manifest, tilings, any_batch))


def why_not_any_batch(model: Model, sizes: Iterable[Mapping[str, Shape]]) -> str | None:
    """Why a batch may not be padded and split, with the results joined again; None if it may."""
    written = model.written if isinstance(model, ReopenedModel) else model
    return next(filter(None, (mixes_items(written, shapes) for shapes in sizes)), None)


def with_open_batch(model: Model) -> Model:
    """A model whose items stay apart, made to take any batch size though its file fixes one."""
    inputs, outputs = (tuple(map(_open_batch, each)) for each in (model.inputs, model.outputs))
    if inputs == model.inputs or isinstance(model, ReopenedModel):
        return replace(model, inputs=inputs, outputs=outputs)
    return ReopenedModel(**_content(model, inputs=inputs, outputs=outputs), written=model)


def model_to_plan(model: Model, feeds: Values) -> Model:
    """The model to plan for these feeds. Its own file may fix another batch size."""
    if isinstance(model, ReopenedModel):
        return with_input_shapes(model.written, {k: v.shape for k, v in feeds.items()})
    return model


def compiled_shapes(model: Model) -> Sequence[Mapping[str, Shape]]:
    """The inputs' shapes for each plan of a folder. Any other model has none."""
    return model.folder.manifest.shapes if isinstance(model, CompiledModel) else ()


def preferred_batch(model: Model, device: str, batch: int) -> int:
    """`batch`, or for a folder on the A2 the nearest compiled size, which needs no padding."""
    if isinstance(model, CompiledModel) and device in ("npu", "sim"):
        return Pieces.of(batch, model.folder.manifest.batches).sizes[0]
    return batch


def _describes(shapes: Mapping[str, Shape], inputs: Sequence[ValueInfo]) -> bool:
    """Whether the shapes have the names and the ranks of the inputs."""
    return shapes.keys() == {each.name for each in inputs} and all(
        len(shapes[each.name]) == len(each.shape) for each in inputs if each.ranked
    )


def _as_model(model: Model, folder: CompiledFolder) -> CompiledModel:
    """The folder's model with the compiled sizes declared, and an open batch where any may run."""
    manifest = folder.manifest
    # `--shape` may have overridden sizes that the file fixes.
    resized = {
        each.name: (*(size if isinstance(size, int) else 1 for size in each.shape[:1]), *sides)
        for each in model.inputs
        for sides in (shapes[each.name][1:] for shapes in manifest.shapes)
        if any(isinstance(a, int) and a != b for a, b in zip(each.shape[1:], sides, strict=False))
    }
    try:
        shaped, is_proved = with_shapes(model, resized, None) if resized else model, True
    except ModelError:
        # Release 0.1.0 asked for no proof of a size. Such a folder opens with those axes open, so
        # that the file's own size runs, and a run at the compiled one is refused with the cause.
        shaped, is_proved = model, False
    inputs, outputs = [], shaped.outputs
    for own in model.inputs:
        compiled = [shapes[own.name] for shapes in manifest.shapes]
        varies = folder.any_batch or any(list(each[:1]) != own.shape[:1] for each in compiled)
        shape = (_open_batch(own) if varies else own).shape[:1]
        for axis, size in enumerate(own.shape[1:], 1):
            sizes = {each[axis] for each in compiled} | (set() if is_proved else {size})
            is_fixed = isinstance(size, int)
            shape.append(size if not is_fixed else None if len(sizes) > 1 else sizes.pop())
        inputs.append(replace(own, shape=shape, usual=compiled[0]))
    if folder.any_batch:
        outputs = tuple(map(_open_batch, outputs))
    content = _content(model, inputs=tuple(inputs), outputs=outputs)
    return CompiledModel(**content, written=model, folder=folder)


def _content(model: Model, **changes: Any) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(Model)} | changes


def _open_batch(value: ValueInfo) -> ValueInfo:
    is_fixed = value.shape and isinstance(value.shape[0], int)
    return replace(value, shape=[_BATCH, *value.shape[1:]]) if is_fixed else value
