"""A compiled folder, opened as a model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path

from onnx import ModelProto

from im2cube import zoo
from im2cube.common.arrays import Shape, Values
from im2cube.common.files import source_digest
from im2cube.common.options import Options
from im2cube.deploy.manifest import (
    MANIFEST,
    MODEL,
    Manifest,
    damaged,
    folder_of,
    read_manifest,
)
from im2cube.execution.batching import mixes_items, with_input_shapes
from im2cube.graph.load import load_model
from im2cube.inputs.shapes import with_shapes
from im2cube.model import Model, ValueInfo

MODEL_DATA = "model.onnx.data"  # only where the weights are too large for one ONNX file
PLANS, PLAN_DATA = "plans.jsonl", "plans.bin"
_BATCH = "batch"


@dataclass(frozen=True, eq=False)
class Folder:
    """What was read from a folder. It travels to worker processes, which need not read it again."""

    path: Path
    manifest: Manifest
    model: Model  # as its file has it
    plan_files: Mapping[str, bytes]  # empty if they are of no use to this code
    any_batch: bool  # items stay apart, so a batch may be padded and split


@dataclass(frozen=True, eq=False, kw_only=True)
class CompiledModel(Model):
    """The model as callers see it, with an open batch. Plan only `model_to_plan` of it."""

    folder: Folder


def open_model(
    source: str | os.PathLike[str] | bytes | ModelProto | Model,
    *,
    weights: Path | None = None,
    untrained: bool = False,
) -> Model:
    """Anything that `Session` takes, loaded."""
    if isinstance(source, Model):
        return source
    if isinstance(source, str) and source in zoo.names() and Path(source, MANIFEST).exists():
        warnings.warn(f"{source} is the zoo's model; the folder is ./{source}", stacklevel=3)
    resolved = zoo.resolve(source, weights=weights, untrained=untrained)
    path = folder_of(source)
    return load_model(resolved) if path is None else _as_model(read_folder(path))


def read_folder(path: Path) -> Folder:
    manifest = read_manifest(path)
    files = {name: manifest.read_file(path, name) for name in manifest.files}
    # Its shapes were checked when it was compiled.
    model = load_model(path / MODEL if MODEL_DATA in files else files[MODEL], check_shapes=False)
    if not all(_describes(shapes, model.inputs) for shapes in manifest.shapes):
        raise damaged(path / MANIFEST, "its shapes are not those of the model's inputs")
    current = is_current(manifest)
    usable = current and {PLANS, PLAN_DATA} <= files.keys()
    plan_files = {name: files[name] for name in (PLANS, PLAN_DATA) if usable}
    any_batch = manifest.any_batch if current else not why_not_any_batch(model, manifest.shapes)
    return Folder(path.absolute(), manifest, model, plan_files, any_batch)


def why_not_any_batch(model: Model, sizes: tuple[Mapping[str, Shape], ...]) -> str | None:
    """None if a batch may be padded and split, and the results joined again."""
    return next(filter(None, (mixes_items(model, shapes) for shapes in sizes)), None)


def model_to_plan(model: Model, feeds: Values) -> Model:
    """The model to plan for these feeds. A folder's own file may fix another batch size."""
    if isinstance(model, CompiledModel):
        return with_input_shapes(model.folder.model, {k: v.shape for k, v in feeds.items()})
    return model


def with_compiled_sizes(model: Model) -> Model:
    """A folder's model with the sizes that its file leaves open, the batch aside, as compiled."""
    if not isinstance(model, CompiledModel):
        return model
    shapes = model.folder.manifest.shapes[0]
    inputs = tuple(
        replace(each, shape=[*(each.shape[:1] or shape[:1]), *shape[1:]], ranked=True)
        for each in model.inputs
        for shape in [shapes[each.name]]
    )
    return replace(model, inputs=inputs)


def with_compiled_precision(model: Model, options: Options) -> Options:
    if isinstance(model, CompiledModel):
        return model.folder.manifest.with_precision(options)
    return options


def is_current(manifest: Manifest) -> bool:
    return (manifest.release, manifest.code) == (release(), code_digest())


@cache
def release() -> str:
    from importlib.metadata import version

    return version("im2cube")


@cache
def code_digest() -> str:
    """Of the package's sources and its kernels': the same on every machine and Python."""
    return source_digest()


def _describes(shapes: Mapping[str, Shape], inputs: Sequence[ValueInfo]) -> bool:
    return shapes.keys() == {each.name for each in inputs} and all(
        len(shapes[each.name]) == len(each.shape) for each in inputs if each.ranked
    )


def _as_model(folder: Folder) -> CompiledModel:
    model, manifest = folder.model, folder.manifest
    # `--shape` may have overridden sizes that the file fixes.
    resized = {
        each.name: (*(size if isinstance(size, int) else 1 for size in each.shape[:1]), *sides)
        for each in model.inputs
        for sides in [manifest.shapes[0][each.name][1:]]
        if any(isinstance(a, int) and a != b for a, b in zip(each.shape[1:], sides, strict=False))
    }
    shaped = with_shapes(model, resized, None) if resized else model
    inputs, outputs = [], shaped.outputs
    for own, each in zip(model.inputs, shaped.inputs, strict=True):
        compiled = [list(shapes[own.name][:1]) for shapes in manifest.shapes]
        varies = folder.any_batch or any(first != own.shape[:1] for first in compiled)
        first = (_open_batch(own) if varies else own).shape[:1]
        inputs.append(replace(each, shape=[*first, *each.shape[1:]]))
    if folder.any_batch:
        outputs = tuple(map(_open_batch, outputs))
    content = {field.name: getattr(model, field.name) for field in fields(Model)}
    content |= {"inputs": tuple(inputs), "outputs": outputs}
    return CompiledModel(**content, folder=folder)


def _open_batch(value: ValueInfo) -> ValueInfo:
    is_fixed = value.shape and isinstance(value.shape[0], int)
    return replace(value, shape=[_BATCH, *value.shape[1:]]) if is_fixed else value
