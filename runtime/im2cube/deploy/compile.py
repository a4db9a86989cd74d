"""Compiling a model into a folder."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from im2cube.a2.program import Program
from im2cube.a2.target.chips import calibrated_chip
from im2cube.common.arrays import Shape, Values
from im2cube.common.options import Options
from im2cube.deploy.manifest import MANIFEST, MODEL, Manifest, compiled_options, read_manifest
from im2cube.deploy.model import MODEL_DATA, code_digest, release, why_not_any_batch
from im2cube.deploy.planner import library_prefix
from im2cube.deploy.plans import StoredPlan, encode_plans
from im2cube.deploy.uint8 import take_bytes
from im2cube.errors import DeviceError, InputError
from im2cube.execution.batching import with_input_shapes
from im2cube.execution.plan import Plan
from im2cube.graph.load import load_model
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.inputs.shapes import default_shape, with_shapes
from im2cube.model import Model
from im2cube.model.limits import check_size
from im2cube.model.read import read_proto
from im2cube.npu.build import build_library
from im2cube.npu.toolkit import find_toolkit

MAX_INLINE_BYTES = 1 << 30  # of weights; protobuf stops at twice this


@dataclass(frozen=True)
class Source:
    """A model on its way into a folder."""

    proto: onnx.ModelProto  # with all its data, and ours to change
    model: Model  # as it was before any change
    shapes: Mapping[str, Shape]
    batches: Sequence[int]  # empty for just `shapes`

    @classmethod
    def read(
        cls,
        source: str | os.PathLike[str] | onnx.ModelProto,
        shapes: Mapping[str, Shape],
        batches: Sequence[int],
    ) -> "Source":
        """If the source is a compiled folder, its shapes and batch sizes are the defaults."""
        if not isinstance(source, onnx.ModelProto) and (folder := Path(source)).is_dir():
            manifest = read_manifest(folder)
            for name in {MODEL, MODEL_DATA}.intersection(manifest.files):
                manifest.read_file(folder, name)
            source, shapes = folder / MODEL, {**manifest.shapes[0], **shapes}
            batches = batches or (manifest.batches if len(manifest.batches) > 1 else ())
        proto = read_proto(source)
        model = load_model(proto)
        if model.static_inputs:
            raise InputError(
                f"input {model.static_inputs[0]!r} is a weight or a setting, so each value needs"
                " its own plan; make it an initializer to compile the model"
            )
        inputs = with_shapes(model, shapes, None).inputs
        return cls(proto, model, {each.name: default_shape(each) for each in inputs}, batches)

    def prepared(self, preprocessing: Preprocessing | None, uint8: bool) -> "Source":
        """With the preprocessing in its metadata, if one is given, and bytes as its input."""
        if preprocessing:
            metadata = {**self.model.metadata, **preprocessing.as_metadata()}
            onnx.helper.set_model_props(self.proto, metadata)
        if not uint8:
            return self
        preprocessing = preprocessing or Preprocessing.of(self.model)
        return replace(self, shapes=take_bytes(self.proto, self.model, self.shapes, preprocessing))

    def sizes(self) -> tuple[Mapping[str, Shape], ...]:
        """The inputs' shapes for each plan."""
        return tuple(
            {name: shape and (batch, *shape[1:]) for name, shape in self.shapes.items()}
            for batch in sorted(set(self.batches))
        ) or (self.shapes,)


@dataclass(frozen=True)
class Summary:
    manifest: Manifest
    model: Model
    why_not_any_batch: str | None
    library: str | None
    why_no_library: str | None
    planned_late: bool  # some steps follow a shape that only the data decide


def fill_folder(
    folder: Path, source: Source, options: Options, plan: Callable[[Model, Values], Plan]
) -> Summary:
    """`plan` plans with `options`. Only plans for `sim` are kept, which a card runs too."""
    # Plans refer to the model's weights and nodes, so they start from the file as it will be read.
    _save_model(source.proto, folder)
    model, sizes, plans = load_model(folder / MODEL), source.sizes(), []
    for shapes in sizes:
        feeds = {}
        for each in model.inputs:
            check_size(f"input {each.name!r}", shapes[each.name], each.dtype)
            feeds[each.name] = np.zeros(shapes[each.name], each.dtype)
        plans.append(StoredPlan.of(plan(with_input_shapes(model, shapes), feeds)))
    late = any(each.graph.rest for each in plans)
    device, library, why_no_library = options.device, None, None
    if device == "sim":
        device, options = "npu", replace(options, precision=options.precision or "fp16")
        entries, chip = list(zip(sizes, plans, strict=True)), calibrated_chip(options)
        files = encode_plans(model, _sha256(folder / MODEL), entries, chip, options)
        for name, data in files.items():
            (folder / name).write_bytes(data)
        programs = [part.program for each in plans for part in each.parts.values()]
        library, why_no_library = _add_library(folder, programs, late)
    why_not = why_not_any_batch(model, sizes)
    manifest = Manifest(
        release=release(),
        code=code_digest(),
        device=device,
        options=compiled_options(options),
        shapes=sizes,
        any_batch=why_not is None,
        files={path.name: _sha256(path) for path in sorted(folder.iterdir())},
    )
    (folder / MANIFEST).write_bytes(manifest.as_bytes())
    return Summary(manifest, model, why_not, library, why_no_library, late)


def _save_model(proto: onnx.ModelProto, folder: Path) -> None:
    is_large = sum(tensor.ByteSize() for tensor in proto.graph.initializer) > MAX_INLINE_BYTES
    onnx.save_model(proto, folder / MODEL, save_as_external_data=is_large, location=MODEL_DATA)


def _add_library(
    folder: Path, programs: Sequence[Program], late: bool
) -> tuple[str | None, str | None]:
    """The library's name, or else why there is none. Steps planned late may use any kernel."""
    try:
        toolkit = find_toolkit()
        toolkit.compiler()
    except DeviceError:
        return None, "there is no bisheng here, so each server builds one on first use"
    built = folder / "kernels.so"
    build_library(toolkit, None if late else programs, built)
    # A process never loads the same path twice, so other contents need another name.
    return built.rename(folder / f"{library_prefix()}{_sha256(built)[:12]}.so").name, None


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
