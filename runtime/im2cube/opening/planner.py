"""A compiled folder on the A2: its kernel library, its batch sizes and its tilings."""

import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, cast

from im2cube.common.arrays import Values
from im2cube.common.callers import warn_caller
from im2cube.common.files import release
from im2cube.common.options import Options
from im2cube.errors import DeviceError, ReplanWarning
from im2cube.execution.device import Device
from im2cube.execution.pipeline import Form
from im2cube.lowering.batch_pieces import Pieces
from im2cube.model import Model
from im2cube.opening.folder import CompiledFolder, CompiledModel
from im2cube.opening.manifest import Manifest, compiled_options, library_prefix

# The A2's modules are imported where they are used, so that a session on the CPU loads none.
if TYPE_CHECKING:
    from im2cube.a2.device import A2Device
    from im2cube.a2.target.chips import Chip


class FolderPlanner:
    """Steers a session on the A2 to the plans that its model's folder was compiled for.

    For any other model or device it changes nothing, and each batch size is planned as it comes.
    """

    def __init__(self, model: Model, options: Options) -> None:
        on_a2 = options.device in ("npu", "sim")
        self._folder = model.folder if on_a2 and isinstance(model, CompiledModel) else None
        self._options = options
        self._outputs = tuple(dict.fromkeys(output.name for output in model.outputs))
        self._tilings: Mapping[str, list[int]] | None = None
        self._has_missed = False
        self.form = _stored_form(model, options)

    def kernel_library(self) -> Path | None:
        """The folder's library, if this machine can load it. Otherwise bisheng must be here."""
        if not self._folder or self._options.device != "npu":
            return None
        from im2cube.npu.build import full_library
        from im2cube.npu.toolkit import find_toolkit

        path, manifest = self._folder.path, self._folder.manifest
        name = next((name for name in manifest.files if name.endswith(".so")), None)
        if name is None or not (path / name).exists():  # a worker on another machine may lack it
            lack = "has no kernel library"
        elif not manifest.is_current:
            lack = "has the kernel library of another im2cube"
        elif not name.startswith(library_prefix()):
            lack = f"has no kernel library for {platform.machine()}"
        else:
            manifest.read_file(path, name)  # nor has that worker checked its copy
            if (full := full_library(path / name)).exists() and full.name in manifest.files:
                manifest.read_file(path, full.name)
            return path / name
        try:
            find_toolkit().compiler()
        except DeviceError as error:
            raise DeviceError(
                f"{path} {lack}, so one must be built, here or by `im2cube compile` on a machine"
                f" like this one. {error}"
            ) from None
        return None

    def prepare(self, device: Device | None) -> None:
        """Have the device plan as the folder was compiled, or warn why it cannot."""
        if not (folder := self._folder):
            return
        if folder.tilings is None:
            _warn(folder, _why_no_tilings(folder.manifest))
            return
        a2, (chip, tilings) = cast("A2Device", device), _decode_tilings(folder.tilings)
        if reason := _why_unfit(a2, chip, folder.manifest):
            _warn(folder, reason)
        else:
            # The same chip and options give the same Programs, which the kernel library covers.
            a2.chip, self._tilings = chip, tilings

    def pieces(self, feeds: Values, outputs: Sequence[str] = ()) -> Pieces | None:
        """How to run a batch that was not compiled, if nothing else sets these feeds apart."""
        if not self._folder or not self._folder.any_batch or self._asks_for_more(outputs):
            return None
        batches = {value.shape[:1] for value in feeds.values()}
        compiled = [
            next(iter(shapes.values()))[0]
            for shapes in self._folder.manifest.shapes
            if all(value.shape[1:] == shapes[name][1:] for name, value in feeds.items())
        ]
        if not compiled or len(batches) != 1 or not (first := batches.pop()):
            return None
        return None if first[0] in (0, *compiled) else Pieces.of(first[0], compiled)

    def outputs_to_plan(self, outputs: Sequence[str]) -> Sequence[str]:
        """The outputs to plan for. A folder's one plan serves for any of the model's outputs."""
        return self._outputs if self._folder and not self._asks_for_more(outputs) else outputs

    def planning(
        self, model: Model, feeds: Values, outputs: Sequence[str]
    ) -> AbstractContextManager[None]:
        """A context to plan in, where the folder's tilings spare the search for them."""
        if not self._folder or self._tilings is None or not isinstance(model, CompiledModel):
            return nullcontext()
        from im2cube.a2.tiling.search import known_tilings

        shapes = {name: value.shape for name, value in feeds.items()}
        if self._asks_for_more(outputs):
            _warn(self._folder, "its plans give only the model's outputs")
        elif shapes not in self._folder.manifest.shapes and not self._has_missed:
            self._has_missed = True  # a server's clients may bring sizes without end
            given = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
            _warn(self._folder, f"it has no plan for {given}")
        return known_tilings(dict(self._tilings))

    def _asks_for_more(self, outputs: Sequence[str]) -> bool:
        return not set(outputs).issubset(self._outputs)


def _stored_form(model: Model, options: Options) -> Form:
    """What `compile` settled on, if that was for this kind of device and this precision."""
    if not isinstance(model, CompiledModel):
        return Form()
    manifest = model.folder.manifest
    is_alike = manifest.options.get("precision") == options.precision
    return manifest.form if is_alike and manifest.is_for(options.device) else Form()


def encode_tilings(chip: "Chip", tilings: Mapping[str, list[int]]) -> bytes:
    """The content of a folder's file of tilings. Only the code that wrote it reads it."""
    document = {"format_version": 1, "chip": asdict(chip), "tilings": tilings}
    return f"{json.dumps(document, sort_keys=True)}\n".encode()


def _decode_tilings(content: bytes) -> tuple["Chip", Mapping[str, list[int]]]:
    from im2cube.a2.target.chips import Chip
    from im2cube.a2.target.cycles import CycleModel

    document = json.loads(content)
    chip = document["chip"]
    return Chip(**chip | {"model": CycleModel(**chip["model"])}), document["tilings"]


def _why_no_tilings(manifest: Manifest) -> str:
    if manifest.device != "npu":
        return f"it was compiled for {manifest.device}"
    if manifest.release != release():
        return f"im2cube {manifest.release} compiled it, and this is {release()}"
    return "it was compiled by an im2cube with other code or kernels"


def _why_unfit(device: "A2Device", compiled: "Chip", manifest: Manifest) -> str | None:
    """Why plans for the compiled chip and options do not suit this device; None if they do."""
    chip = device.chip
    # A relative with the same cores and clock, and no less memory, runs them as they are.
    if (
        (chip.cube_cores, chip.mhz) != (compiled.cube_cores, compiled.mhz)
        or chip.l2_bytes < compiled.l2_bytes
        or chip.hbm_bytes < compiled.hbm_bytes
    ):
        return f"it was compiled for {compiled.name}, and the chip is {chip.name}"
    if device.options.calibration and chip.model != compiled.model:
        return "it was compiled with another calibration profile"
    options = compiled_options(device.options) | {"precision": device.precision}
    differences = [
        f"{name}={value!r}, not {options[name]!r}"
        for name, value in manifest.options.items()
        if name != "soc" and value != options[name]
    ]
    return f"it was compiled with {' and '.join(differences)}" if differences else None


def _warn(folder: CompiledFolder, reason: str) -> None:
    message = f"{folder.path}: {reason}; planning again from the model inside"
    warn_caller(message, ReplanWarning)
