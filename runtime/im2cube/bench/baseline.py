"""An earlier `bench --json` file, to compare with."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from im2cube.bench.result import Benchmark
from im2cube.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Baseline:
    device: str
    timing: str
    batch: int
    calibration: str | None
    latency_us: float
    device_us: float | None  # unknown in an old file whose latency includes host steps
    layers: Sequence[tuple[frozenset[str], float]]  # each step's key and time

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        try:
            document = json.loads(path.read_bytes())
            if (version := document.get("format_version", 1)) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this im2cube reads up to"
                    f" {FORMAT_VERSION}"
                )
            return cls(
                str(document["device"]),
                str(document["timing"]),
                int(document["batch"]),
                document.get("options", {}).get("calibration"),
                float(document["latency_us"]),
                _device_us(document),
                [(_key(layer), float(layer["us"])) for layer in document["layers"]],
            )
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is not a file from `bench --json`: {cause}") from error

    def difference(self, result: Benchmark) -> str | None:
        """Why the two may not be comparable."""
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
        return replace(
            result,
            layers=tuple(layers),
            old_latency_us=self.latency_us,
            old_device_us=self.device_us,
        )


def _device_us(document: Mapping[str, Any]) -> float | None:
    if "device_us" in document:
        return float(document["device_us"])
    has_host_steps = any(layer.get("unit") == "host" for layer in document["layers"])
    return None if has_host_steps else float(document["latency_us"])


def _conditions(timing: str, device: str, batch: int, calibration: str | None) -> str:
    profile = f" with the profile {calibration}" if calibration and timing == "modelled" else ""
    return f"{timing} on {device} at batch {batch}{profile}"


def _key(layer: Mapping[str, Any]) -> frozenset[str]:
    """What matches a step across runs: its nodes, or with none, its operator and output."""
    return frozenset(layer["nodes"] or [f"{layer['operator']} of {layer['outputs'][0]}"])
