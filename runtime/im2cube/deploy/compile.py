"""Compiling a model into a folder, which is written whole and never over anything else."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from im2cube.a2.device import A2Executable
from im2cube.a2.passes.batches import SlicedBatch
from im2cube.a2.program import Program
from im2cube.a2.target.chips import calibrated_chip
from im2cube.a2.tiling.search import known_tilings
from im2cube.common.arrays import Shape
from im2cube.common.files import release, source_digest, write_whole_folder
from im2cube.common.options import Options
from im2cube.deploy.uint8 import take_bytes
from im2cube.errors import DeviceError, InputError, ModelError
from im2cube.execution.batching import with_input_shapes
from im2cube.execution.pipeline import Form
from im2cube.execution.plan import Plan
from im2cube.extend import CustomOp, load_with, operators_of
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.inputs.shapes import default_shape, with_shapes, with_usual_shapes
from im2cube.model import Model
from im2cube.model.limits import check_size
from im2cube.model.read import read_proto
from im2cube.npu.build import build_library, full_library
from im2cube.npu.toolkit import find_toolkit
from im2cube.opening.folder import why_not_any_batch
from im2cube.opening.manifest import (
    MANIFEST,
    MODEL,
    MODEL_DATA,
    TILINGS,
    Manifest,
    compiled_options,
    library_prefix,
    read_manifest,
)
from im2cube.opening.planner import encode_tilings
from im2cube.opening.sources import manifest_of, onnx_source
from im2cube.session import Session

MAX_INLINE_BYTES = 1 << 30  # of weights; protobuf stops at twice this
_LITTER = (".DS_Store", "Thumbs.db")  # which file managers leave in any folder that they show


@dataclass(frozen=True)
class CompileSource:
    """A model on its way into a folder."""

    proto: onnx.ModelProto  # with all its data, and ours to change
    model: Model  # as it was before any change
    shapes: Sequence[Mapping[str, Shape]]  # of all inputs, for each size
    batches: Sequence[int]  # empty for just `shapes`
    form: Form  # that the guard starts from

    @classmethod
    def read(
        cls,
        source: str | os.PathLike[str] | onnx.ModelProto,
        shapes: Sequence[Mapping[str, Shape]],
        batches: Sequence[int],
        operators: Sequence[CustomOp] = (),
    ) -> "CompileSource":
        """The model that `source` names. A folder's shapes, batches and widening carry over."""
        if manifest := manifest_of(source):
            if any(shapes):
                shapes = [{**manifest.shapes[0], **each} for each in shapes]
                batches = batches or (manifest.batches if len(manifest.batches) > 1 else ())
            else:
                shapes = manifest.shapes
        proto = read_proto(onnx_source(source))
        model = load_with(operators, proto)
        if model.static_inputs:
            raise InputError(
                f"input {model.static_inputs[0]!r} is a weight or a setting, so each value needs"
                " its own plan; make it an initializer to compile the model"
            )
        sized = (with_shapes(model, each, None).inputs for each in shapes)
        return cls(
            proto,
            model,
            [{each.name: default_shape(each) for each in inputs} for inputs in sized],
            batches,
            manifest.form if manifest else Form(),
        )

    def prepared(self, preprocessing: Preprocessing | None, uint8: bool) -> "CompileSource":
        """The source with any preprocessing in its metadata, and if `uint8`, taking bytes."""
        if preprocessing:
            metadata = {**self.model.metadata, **preprocessing.as_metadata()}
            onnx.helper.set_model_props(self.proto, metadata)
        if not uint8:
            return self
        preprocessing = preprocessing or Preprocessing.of(self.model)
        return replace(self, shapes=take_bytes(self.proto, self.model, self.shapes, preprocessing))

    def sizes(self) -> tuple[Mapping[str, Shape], ...]:
        """The inputs' shapes for each plan."""
        sizes = (
            tuple((name, shape and (batch or shape[0], *shape[1:])) for name, shape in each.items())
            for each in self.shapes
            for batch in sorted(self.batches) or [0]
        )
        return tuple(map(dict, dict.fromkeys(sizes)))


@dataclass(frozen=True)
class Compilation:
    """What `fill_folder` wrote, and why it left out what it did."""

    manifest: Manifest
    model: Model
    why_not_any_batch: str | None
    library: str | None
    why_no_library: str | None
    planned_late: bool  # some steps follow a shape that only the data decide


def fill_folder(
    folder: Path,
    source: CompileSource,
    options: Options,
    settle: Callable[[Session], object] | None = None,
) -> Compilation:
    """Write a compiled folder's files. Planning for `sim` gives the tilings for a card too.

    `settle` runs sample inputs on the session that it is given, so that the guard may widen it.
    """
    _save_model(source.proto, folder)
    model = load_with(operators_of(source.model), folder / MODEL)  # as it will be read
    sizes = source.sizes()
    form = source.form if options.guard else Form()
    if settle:
        with Session(with_usual_shapes(model, sizes[0]), **asdict(options)) as session:
            session.adopt(form)
            settle(session)
            form = session.form
    tilings: dict[str, list[int]] = {}
    programs, late = [], False
    with known_tilings(tilings):
        for shapes in sizes:
            plan = _plan(model, shapes, options, form)
            programs += _programs(plan)
            late |= plan.graph.rest is not None
    device, library, why_no_library = options.device, None, None
    if device == "sim":
        device, options = "npu", replace(options, precision=options.precision or "fp16")
        (folder / TILINGS).write_bytes(encode_tilings(calibrated_chip(options), tilings))
        library, why_no_library = _add_library(folder, programs, late)
    why_not = why_not_any_batch(model, sizes)
    manifest = Manifest(
        release=release(),
        code=source_digest(),
        device=device,
        options=compiled_options(options),
        shapes=sizes,
        any_batch=why_not is None,
        files={path.name: _sha256(path) for path in sorted(folder.iterdir())},
        widened=form.widened,
        reach=form.reach,
    )
    (folder / MANIFEST).write_bytes(manifest.as_bytes())
    return Compilation(manifest, model, why_not, library, why_no_library, late)


def _plan(model: Model, shapes: Mapping[str, Shape], options: Options, form: Form) -> Plan:
    feeds = {}
    for each in model.inputs:
        check_size(f"input {each.name!r}", shapes[each.name], each.dtype)
        feeds[each.name] = np.zeros(shapes[each.name], each.dtype)
    with Session(with_input_shapes(model, shapes), **asdict(options)) as session:
        session.adopt(form)
        return session.first_plan(feeds)


def _programs(plan: Plan) -> list[Program]:
    parts = (e.executable if isinstance(e, SlicedBatch) else e for e in plan.executables)
    return [part.program for part in parts if isinstance(part, A2Executable)]


def _save_model(proto: onnx.ModelProto, folder: Path) -> None:
    is_large = sum(tensor.ByteSize() for tensor in proto.graph.initializer) > MAX_INLINE_BYTES
    onnx.save_model(proto, folder / MODEL, save_as_external_data=is_large, location=MODEL_DATA)


def _add_library(
    folder: Path, programs: Sequence[Program], late: bool
) -> tuple[str | None, str | None]:
    """The library's name, or else why there is none.

    Steps planned late may use any kernel. So may a plan that is widened or of another size, which
    gets a second library, since the usual plans run best from the least code.
    """
    try:
        toolkit = find_toolkit()
        toolkit.compiler()
    except DeviceError:
        return None, "there is no bisheng here, so each server builds one on first use"
    built = folder / "kernels.so"
    build_library(toolkit, None if late else programs, built)
    # A process never loads the same path twice, so other contents need another name.
    built = built.rename(folder / f"{library_prefix()}{_sha256(built)[:12]}.so")
    if not late:
        build_library(toolkit, None, full_library(built))
    return built.name, None


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@contextmanager
def write_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))
    try:
        _check_replaceable(path, target)
        with write_whole_folder(target) as partial:
            yield partial
            _check_replaceable(path, target)  # compiling takes a while
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _check_replaceable(path: Path, target: Path) -> None:
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not target.exists():
        return
    if not target.is_dir():
        raise InputError(f"cannot write the folder {path}: it is a file")
    if names := {each.name for each in target.iterdir()}.difference(_LITTER):
        try:
            names -= {MANIFEST, *read_manifest(target).files}
        except ModelError:
            raise InputError(
                f"cannot write {path}: it is neither empty nor a compiled folder that this"
                " release can read; name a new folder, or remove this one"
            ) from None
    if names:
        raise InputError(f"cannot replace {path}: `im2cube compile` did not write its {min(names)}")
    if not os.access(target, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    # The folder is replaced by renaming it, which these two would not survive.
    if os.path.ismount(target) or target == Path.cwd():
        raise InputError(
            f"cannot replace {path}: it is the current folder or a mount point; name one inside it"
        )
