"""What a session does for a compiled folder: it picks batch sizes, and finds their plans."""

import functools
import inspect
import platform
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

from im2cube.common.arrays import Values
from im2cube.common.options import Options
from im2cube.deploy.manifest import default_options
from im2cube.deploy.model import CompiledModel, Folder, is_current, release
from im2cube.errors import DeviceError, ReplanWarning
from im2cube.execution.device import Device
from im2cube.graph import Graph
from im2cube.lowering.batch_pieces import Pieces
from im2cube.model import Model

if TYPE_CHECKING:
    from im2cube.deploy.plans import StoredPlans

Arguments = ParamSpec("Arguments")


def with_folder_defaults(init: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Gives the options that a call leaves out the values that its `model` was compiled with."""
    signature = inspect.signature(init)

    @functools.wraps(init)
    def with_defaults(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        given = signature.bind(*args, **kwargs).arguments
        call: Callable[..., None] = init
        call(**default_options(given["model"]) | given)

    return with_defaults


def library_prefix() -> str:
    """How the name of a kernel library begins. Its launch stubs are host code."""
    return f"kernels-{platform.machine()}-"


def kernel_library(model: Model, options: Options) -> Path | None:
    """A folder's library, if this machine can load it. Otherwise bisheng must be here."""
    if not isinstance(model, CompiledModel) or options.device != "npu":
        return None
    from im2cube.npu.toolkit import find_toolkit

    path, manifest = model.folder.path, model.folder.manifest
    name = next((name for name in manifest.files if name.endswith(".so")), None)
    if name is None or not (path / name).exists():  # a worker on another machine may lack it
        lack = "has no kernel library"
    elif not is_current(manifest):
        lack = "has the kernel library of another im2cube"
    elif not name.startswith(library_prefix()):
        lack = f"has no kernel library for {platform.machine()}"
    else:
        manifest.read_file(path, name)  # nor has that worker checked its copy
        return path / name
    try:
        find_toolkit().compiler()
    except DeviceError as error:
        raise DeviceError(
            f"{path} {lack}, so one must be built, here or by `im2cube compile` on a machine like"
            f" this one. {error}"
        ) from None
    return None


class Planner:
    """Has a say only for a folder on the A2. Other devices plan each batch size as it comes."""

    def __init__(self, model: Model, device: Device | None) -> None:
        self._outputs = tuple(dict.fromkeys(output.name for output in model.outputs))
        self._device: Any = device
        on_a2 = device is not None and device.name != "cpu"
        self._folder = model.folder if on_a2 and isinstance(model, CompiledModel) else None
        self._stored = self._open_plans(self._folder) if self._folder else None

    def pieces(self, feeds: Values, outputs: Sequence[str] = ()) -> Pieces | None:
        """How to run a batch that was not compiled, if nothing else sets these feeds apart."""
        if not self._folder or not self._folder.any_batch or self._asks_for_more(outputs):
            return None
        manifest = self._folder.manifest
        compiled, batches = manifest.shapes[0], {value.shape[:1] for value in feeds.values()}
        alike = all(value.shape[1:] == compiled[name][1:] for name, value in feeds.items())
        if not alike or len(batches) != 1 or not (first := batches.pop()):
            return None
        return None if first[0] in (0, *manifest.batches) else Pieces.of(first[0], manifest.batches)

    def outputs_to_plan(self, outputs: Sequence[str]) -> Sequence[str]:
        """A folder's one plan serves for any of the model's outputs."""
        return self._outputs if self._folder and not self._asks_for_more(outputs) else outputs

    def find(self, feeds: Values, outputs: Sequence[str]) -> tuple[Model, Graph, Device] | None:
        """A stored plan, with a device that loads its Programs."""
        if not self._folder or not self._stored:
            return None
        from im2cube.deploy.plans import Replaying

        if self._asks_for_more(outputs):
            reason = "its plans give only the model's outputs"
        elif plan := self._stored.find({name: value.shape for name, value in feeds.items()}):
            return plan.model, plan.graph, Replaying(self._device, plan)
        else:
            given = ", ".join(f"{name} {list(value.shape)}" for name, value in feeds.items())
            reason = f"it has no plan for {given}"
        _warn(self._folder, reason, stacklevel=7)  # the caller of `run`
        return None

    def _open_plans(self, folder: Folder) -> "StoredPlans | None":
        from im2cube.deploy.plans import StoredPlans

        manifest = folder.manifest
        reason: str | None
        if folder.plan_files:
            stored = StoredPlans(folder)
            if (reason := stored.why_unfit(self._device)) is None:
                return stored
        elif manifest.device != "npu":
            reason = f"it was compiled for {manifest.device}"
        elif manifest.release != release():
            reason = f"im2cube {manifest.release} compiled it, and this is {release()}"
        else:
            reason = "it was compiled by an im2cube with other code or kernels"
        _warn(folder, reason, stacklevel=6)  # the caller of `Session`
        return None

    def _asks_for_more(self, outputs: Sequence[str]) -> bool:
        return not set(outputs).issubset(self._outputs)


def _warn(folder: Folder, reason: str, stacklevel: int) -> None:
    message = f"{folder.path}: {reason}; planning again from the model inside"
    warnings.warn(message, ReplanWarning, stacklevel=stacklevel)
