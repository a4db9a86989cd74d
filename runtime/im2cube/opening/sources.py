"""From a model argument and the options that a caller gave, to a model and all of its options."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from im2cube import zoo
from im2cube.common.options import Options
from im2cube.devices import resolve_auto
from im2cube.errors import ModelError
from im2cube.extend import CustomOp, load_with
from im2cube.model import Model
from im2cube.model.read import OnnxSource, external_locations
from im2cube.opening.folder import CompiledModel, open_folder
from im2cube.opening.manifest import MANIFEST, MODEL, MODEL_DATA, Manifest, read_manifest

ModelSource: TypeAlias = OnnxSource | Model


def resolve(
    source: ModelSource, given: Mapping[str, Any], without_card: str = "cpu"
) -> tuple[Model, Options]:
    """The loaded model, and its options as `options_for` settles them.

    `given` may also have the user's `operators`.
    """
    named = {name: value for name, value in given.items() if name != "operators"}
    options = options_for(source, named, without_card)  # a mistake shows before any download
    return open_model(source, operators=given.get("operators", ())), options


def options_for(
    source: ModelSource | None, given: Mapping[str, Any], without_card: str = "cpu"
) -> Options:
    """Each option as it was given, or else as the model was compiled, or else at its default.

    The device `auto` becomes `npu` if there is a card, and otherwise `without_card`.
    """
    manifest = manifest_of(source)
    compiled = dict(manifest.options) if manifest else {}
    precision = compiled.pop("precision", None)
    options = Options(**{**compiled, **given})
    options = replace(options, device=resolve_auto(options.device, without_card))
    # A precision that suits the A2 need not suit the CPU.
    if manifest and options.precision is None and manifest.is_for(options.device):
        return replace(options, precision=precision)
    return options


def open_model(
    source: ModelSource,
    *,
    weights: Path | None = None,
    untrained: bool = False,
    operators: Iterable[CustomOp] = (),
) -> Model:
    """The model that `source` names, loaded. `weights` and `untrained` are for the zoo's."""
    if isinstance(source, Model):
        return source
    if isinstance(source, str) and source in zoo.names() and Path(source, MANIFEST).exists():
        warnings.warn(f"{source} is the zoo's model; the folder is ./{source}", stacklevel=4)
    resolved = zoo.resolve(source, weights=weights, untrained=untrained)
    folder = _folder_of(source)
    return load_with(operators, resolved) if folder is None else open_folder(folder, operators)


def onnx_source(source: OnnxSource) -> OnnxSource:
    """The ONNX model that `source` names, for tools that rewrite it. A folder's is checked."""
    if (folder := _folder_of(source)) is None:
        return zoo.resolve(source)
    manifest = read_manifest(folder)
    for name in {MODEL, MODEL_DATA}.intersection(manifest.files):
        manifest.read_file(folder, name)
    return folder / MODEL


def manifest_of(source: ModelSource | None) -> Manifest | None:
    """The manifest of a compiled folder, whether that is named or loaded already."""
    if isinstance(source, CompiledModel):
        return source.folder.manifest
    folder = _folder_of(source)
    return read_manifest(folder) if folder else None


def model_files(source: object) -> list[Path]:
    """The files that opening a model would read: its own and its weights', or a folder's."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # noqa: PTH113
        with suppress(ModelError):  # opening it will say so
            path = Path(source)
            return [path, *(path.parent / each for each in external_locations(path))]
    if (folder := _folder_of(source)) is None or not (folder / MANIFEST).exists():
        return []
    return [folder / name for name in (MANIFEST, *read_manifest(folder).files)]


def _folder_of(source: object) -> Path | None:
    """The folder that a model argument means. A zoo name never means one."""
    # Unlike Path's, this test is false for an empty name, and raises nothing for a long one.
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(source):  # noqa: PTH112
        return None
    if isinstance(source, str) and (source in zoo.names() or source.startswith(zoo.HUB_PREFIX)):
        return None
    return Path(source)
