"""An earlier `bench --json` file, to compare with."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from im2cube.bench.result import Benchmark
from im2cube.common.documents import DocumentFormat

_FORMAT = DocumentFormat("a file from `bench --json`", 1, needs_version=False)


@dataclass(frozen=True)
class Baseline:
    """What a comparison needs of an earlier result."""

    device: str
    timing: str
    batch: int
    calibration: str | None
    latency_us: float
    layers: Sequence[tuple[frozenset[str], float]]  # each step's key and time

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        with _FORMAT.read(path) as document:
            return cls(
                str(document["device"]),
                _timing(document),
                int(document["batch"]),
                document.get("options", {}).get("calibration"),
                float(document["latency_us"]),
                [(_key(layer), float(layer["us"])) for layer in document["layers"]],
            )

    def difference(self, result: Benchmark) -> str | None:
        """How this baseline's conditions differ from the result's; None if they are the same."""
        now = result.workload
        old = _conditions(self.timing, self.device, self.batch, self.calibration)
        new = _conditions(result.timing, now.device, now.batch, result.calibration)
        return None if old == new else f"was {old}, and this is {new}"

    def compare(self, result: Benchmark) -> Benchmark:
        """Give each layer its old time, if some old steps together cover exactly its nodes."""
        steps_of: dict[str, list[int]] = defaultdict(list)
        for index, (key, _) in enumerate(self.layers):
            for name in key:
                steps_of[name].append(index)

        def old_us(key: frozenset[str]) -> float | None:
            parts = [self.layers[at] for at in {at for name in key for at in steps_of[name]}]
            same = key == {name for names, _ in parts for name in names}
            return sum(us for _, us in parts) if same else None

        keys = [_key(layer.as_dict()) for layer in result.layers]
        layers = (
            replace(layer, old_us=old_us(key))
            for layer, key in zip(result.layers, keys, strict=True)
        )
        return replace(result, layers=tuple(layers), old_latency_us=self.latency_us)


def _timing(document: Mapping[str, Any]) -> str:
    """How a file's latency was found. Release 0.1.0 wrote "modelled" for a mixed one too."""
    timing = str(document["timing"])
    on_host = document.get("host_us") or any(x.get("unit") == "host" for x in document["layers"])
    return "mixed" if timing == "modelled" and on_host else timing


def _conditions(timing: str, device: str, batch: int, calibration: str | None) -> str:
    profile = f" with the profile {calibration}" if calibration and timing != "measured" else ""
    return f"{timing} on {device} at batch {batch}{profile}"


def _key(layer: Mapping[str, Any]) -> frozenset[str]:
    """What matches a step across runs: its nodes, or with none, its operator and output."""
    if layer["nodes"]:
        return frozenset(layer["nodes"])
    # Release 0.1.0 spelled "quantize" with an s, in steps' titles and in the tensors that it named.
    return frozenset([f"{layer['operator']} of {layer['outputs'][0]}".replace("uantis", "uantiz")])
