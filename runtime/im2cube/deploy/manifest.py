"""A compiled folder's manifest.

The manifest and the model are the lasting part of a folder: every later release must read them.
Keys may be added to version 1, since a reader passes over those that it does not know.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from im2cube.common.options import Options
from im2cube.errors import InputError, ModelError

MANIFEST = "manifest.json"
MODEL = "model.onnx"
FORMAT = "im2cube compiled model"
FORMAT_VERSION = 1
# These belong to the machine that opens a folder. Every other option is compiled in.
_LOCAL_OPTIONS = ("device", "threads", "strict", "device_id", "calibration")
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Manifest:
    release: str  # of the im2cube that wrote it
    code: str  # a digest of that im2cube's code and kernels
    device: str  # "npu" if it holds plans, which `sim` runs too
    options: Mapping[str, Any]
    shapes: tuple[Mapping[str, tuple[int, ...]], ...]  # of the inputs, for each batch size
    any_batch: bool  # as that code found; another release works it out again
    files: Mapping[str, str]  # the SHA-256 of each other file

    @property
    def batches(self) -> tuple[int, ...]:
        return tuple(next((s[0] for s in shapes.values() if s), 1) for shapes in self.shapes)

    def with_precision(self, options: Options) -> Options:
        """The compiled precision is the default on the kind of device that it was compiled for."""
        if options.precision or self.device != (
            "npu" if options.device == "sim" else options.device
        ):
            return options
        return replace(options, precision=self.options.get("precision"))

    def as_bytes(self) -> bytes:
        document = {"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(self)}
        return f"{json.dumps(document, indent=2)}\n".encode()

    def read_file(self, folder: Path, name: str) -> bytes:
        try:
            data = (folder / name).read_bytes()
        except OSError as error:
            raise damaged(folder / name, error.strerror or "it cannot be read") from error
        if hashlib.sha256(data).hexdigest() != self.files[name]:
            raise damaged(folder / name, "its SHA-256 is not the one in the manifest")
        return data


def compiled_options(options: Options) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if name not in _LOCAL_OPTIONS}


def folder_of(model: object) -> Path | None:
    """The folder that a model argument means. A zoo name never means one."""
    from im2cube import zoo

    # Unlike Path's, this test is false for an empty name, and raises nothing for a long one.
    if not isinstance(model, str | os.PathLike) or not os.path.isdir(model):  # noqa: PTH112
        return None
    is_name = isinstance(model, str) and (model in zoo.names() or model.startswith(zoo.HUB_PREFIX))
    return None if is_name else Path(model)


def default_options(model: object) -> dict[str, Any]:
    """What a folder sets in place of the usual defaults.

    `precision` is left for later, since whether it applies depends on the device.
    """
    if (folder := folder_of(model)) is None:
        return {}
    return {k: v for k, v in read_manifest(folder).options.items() if k != "precision"}


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(_MAX_BYTES))
    except FileNotFoundError:
        raise ModelError(
            f"{folder} is a folder with no {MANIFEST}; a model is an ONNX file, or a folder that"
            " `im2cube compile` wrote"
        ) from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise damaged(path, "it is not JSON") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError(f"{path} is not a manifest that `im2cube compile` wrote")
    try:
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise ModelError(f"{path} has format {version}, not {FORMAT_VERSION}; upgrade im2cube")
        return _parse(document)
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except (TypeError, ValueError, AttributeError, InputError) as error:
        raise damaged(path, str(error)) from error


def damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"{path} is damaged: {cause}. Copy the folder again, or compile it again")


def _parse(document: Mapping[str, Any]) -> Manifest:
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
    release, code, device = (str(document[key]) for key in ("release", "code", "device"))
    return Manifest(release, code, device, options, shapes, document["any_batch"] is True, files)
