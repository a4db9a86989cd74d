"""A compiled folder's manifest.

The manifest and the model are the lasting part of a folder: every later release must read them.
Keys may be added to version 1, since a reader passes over those that it does not know.
"""

import hashlib
import json
import os
import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from im2cube.common.documents import DocumentFormat
from im2cube.common.files import release, source_digest
from im2cube.common.options import Options
from im2cube.errors import ModelError
from im2cube.execution.pipeline import Form

MANIFEST = "manifest.json"
MODEL = "model.onnx"
MODEL_DATA = "model.onnx.data"  # only where the weights are too large for one ONNX file
TILINGS = "tilings.json"
_TITLE = "im2cube compiled model"
_FORMAT = DocumentFormat("a manifest that `im2cube compile` wrote", 1, ModelError)
# These belong to the machine that opens a folder. Every other option is compiled in.
_LOCAL_OPTIONS = ("device", "threads", "strict", "device_id", "calibration")


@dataclass(frozen=True)
class Manifest:
    """What a folder was compiled by, for and with, and which files it has."""

    release: str  # of the im2cube that wrote it
    code: str  # a digest of that im2cube's code and kernels
    device: str  # "npu" if it holds tilings, which `sim` uses too
    options: Mapping[str, Any]
    shapes: tuple[Mapping[str, tuple[int, ...]], ...]  # of the inputs, for each plan
    any_batch: bool  # as that code found; another release works it out again
    files: Mapping[str, str]  # the SHA-256 of each other file
    widened: Mapping[str, str]  # the nodes that the guard found to need fp32, each with the reason
    reach: float  # as in `Graph`

    @property
    def batches(self) -> tuple[int, ...]:
        sizes = {next((s[0] for s in shapes.values() if s), 1) for shapes in self.shapes}
        return tuple(sorted(sizes))

    @property
    def form(self) -> Form:
        """The form that the guard settled on while the folder was compiled."""
        return Form(self.widened, reach=self.reach)

    @property
    def is_current(self) -> bool:
        """Whether this very code wrote the folder, so that its tilings and kernels are of use."""
        return (self.release, self.code) == (release(), source_digest())

    def is_for(self, device: str) -> bool:
        """Whether the folder was compiled for this kind of device."""
        return self.device == ("npu" if device == "sim" else device)

    def as_bytes(self) -> bytes:
        document = {"format": _TITLE, "format_version": _FORMAT.version, **asdict(self)}
        return f"{json.dumps(document, indent=2)}\n".encode()

    def read_file(self, folder: Path, name: str) -> bytes:
        """The content of one of the folder's files, which must match its checksum."""
        try:
            data = (folder / name).read_bytes()
        except OSError as error:
            raise damaged(folder / name, error.strerror or "it cannot be read") from error
        if hashlib.sha256(data).hexdigest() != self.files[name]:
            raise damaged(folder / name, "its SHA-256 is not the one in the manifest")
        return data


def compiled_options(options: Options) -> dict[str, Any]:
    """The options that a folder stores."""
    return {name: value for name, value in asdict(options).items() if name not in _LOCAL_OPTIONS}


def library_prefix() -> str:
    """How the name of a kernel library begins. Its launch stubs are host code."""
    return f"kernels-{platform.machine()}-"


def read_manifest(folder: Path) -> Manifest:
    if not os.path.lexists(folder / MANIFEST):
        raise ModelError(
            f"{folder} is a folder with no {MANIFEST}; a model is an ONNX file, or a folder that"
            " `im2cube compile` wrote"
        )
    with _FORMAT.read(folder / MANIFEST) as document:
        return _parse(document)


def damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged: {cause}. Copy the folder again, or compile it again")


def _parse(document: Mapping[str, Any]) -> Manifest:
    if document["format"] != _TITLE:
        raise ValueError(f"its format must be {_TITLE!r}")
    known = {field.name for field in fields(Options)}.difference(_LOCAL_OPTIONS)
    options: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in document["options"].items()
        if name in known
    }
    Options(**options)
    shapes = tuple({name: tuple(s) for name, s in each.items()} for each in document["shapes"])
    sizes = [size for each in shapes for shape in each.values() for size in shape]
    if not shapes or not all(type(size) is int and size >= 0 for size in sizes):
        raise ValueError("its shapes are not lists of sizes")
    files = dict(document["files"])
    if MODEL not in files or any(Path(name).name != name for name in files):
        raise ValueError(f"its files must be {MODEL} and others in the same folder")
    writer, code, device = (str(document[key]) for key in ("release", "code", "device"))
    widened = {str(node): str(why) for node, why in dict(document.get("widened", {})).items()}
    any_batch, reach = document["any_batch"] is True, float(document.get("reach", 0))
    return Manifest(writer, code, device, options, shapes, any_batch, files, widened, reach)
