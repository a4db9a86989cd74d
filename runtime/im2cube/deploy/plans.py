"""Plans for the A2 as a folder stores them: a graph, and a Program for each run of device steps."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from im2cube.a2.device import A2Device, A2Executable
from im2cube.a2.passes.batches import SlicedBatch
from im2cube.a2.program import Program
from im2cube.a2.target.chips import Chip
from im2cube.common.arrays import Shape
from im2cube.common.options import Options
from im2cube.deploy.codec import Decoder, Encoder
from im2cube.deploy.manifest import MODEL, compiled_options
from im2cube.deploy.model import PLAN_DATA, PLANS, Folder
from im2cube.execution.device import Executable
from im2cube.execution.plan import Plan
from im2cube.graph import Graph
from im2cube.model import Model


class StoredPart(NamedTuple):
    program: Program
    slice: Graph | None  # what the Program runs, if that is a slice of the batch


@dataclass(frozen=True)
class StoredPlan:
    model: Model  # at this batch size
    graph: Graph
    parts: Mapping[frozenset[str], StoredPart]  # by their outputs

    @classmethod
    def of(cls, plan: Plan) -> "StoredPlan":
        parts = {}
        for each in plan.executables:
            inner = each.executable if isinstance(each, SlicedBatch) else each
            if isinstance(inner, A2Executable):
                part = StoredPart(inner.program, None if inner is each else inner.graph)
                parts[frozenset(inner.graph.outputs)] = part
        return cls(plan.model, plan.graph, parts)


class Replaying(A2Device):
    """A device that loads a stored plan's Programs where it would have planned them."""

    def __init__(self, device: A2Device, plan: StoredPlan) -> None:
        super().__init__(device.driver, device.options)
        self._parts = dict(plan.parts)

    def compile(self, graph: Graph) -> Executable:
        if (stored := self._parts.pop(frozenset(graph.outputs), None)) is None:
            return super().compile(graph)
        return self.load(graph, stored.slice or graph, stored.program)


def encode_plans(
    model: Model,
    model_digest: str,
    plans: Sequence[tuple[Mapping[str, Shape], StoredPlan]],
    chip: Chip,
    options: Options,
) -> dict[str, bytes]:
    """The files' contents by name: a line for each plan, after one with all that they depend on."""
    encoder = Encoder(model)
    header = {
        "model": model_digest,
        "chip": asdict(chip),
        "options": compiled_options(options),
        "shapes": [shapes for shapes, _ in plans],
    }
    lines = (header, *(encoder.encode(plan) for _, plan in plans))
    text = "".join(f"{json.dumps(line, separators=(',', ':'))}\n" for line in lines)
    return {PLANS: text.encode(), PLAN_DATA: bytes(encoder.block)}


class StoredPlans:
    """The plans of a folder that this code wrote. Each is decoded when it is first run."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        header, *self._lines = folder.plan_files[PLANS].splitlines()
        self._header = json.loads(header)

    def why_unfit(self, device: A2Device) -> str | None:
        """None if the plans are the ones for this device and its options."""
        stored, chip = self._header["chip"], _as_json(asdict(device.driver.chip))
        # A relative with the same cores and clock, and no less memory, runs them as they are.
        if any(chip[key] != stored[key] for key in ("cube_cores", "mhz")) or any(
            chip[key] < stored[key] for key in ("l2_bytes", "hbm_bytes")
        ):
            return f"it was compiled for {stored['name']}, and the chip is {chip['name']}"
        if device.options.calibration and chip["model"] != stored["model"]:
            return "it was compiled with another calibration profile"
        options = _as_json(compiled_options(device.options) | {"precision": device.precision})
        differences = [
            f"{name}={value!r}, not {options[name]!r}"
            for name, value in self._header["options"].items()
            if name != "soc" and value != options[name]
        ]
        if differences:
            return f"it was compiled with {' and '.join(differences)}"
        if self._header["model"] != self._folder.manifest.files[MODEL]:
            return "its plans are for another model"
        return None

    def find(self, shapes: Mapping[str, Shape]) -> StoredPlan | None:
        for stored, line in zip(self._header["shapes"], self._lines, strict=True):
            if stored == _as_json(shapes):
                decoder = Decoder(self._folder.model, self._folder.plan_files[PLAN_DATA])
                plan: StoredPlan = decoder.decode(json.loads(line))
                return plan
        return None


def _as_json(value: object) -> Any:
    return json.loads(json.dumps(value))
