"""What identifies a run, so that it resumes only from its own results.

A results file's header holds a digest of the model and the images, and every setting by name. So a
release may change a default, and no file is taken for one with the new value. It may also add a
setting: a file that lacks it resumes as long as the user leaves it alone.

The hashed text is part of the file's format, and any change to it orphans users' files.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.common.options import Options
from im2cube.evaluate.dataset import Example
from im2cube.evaluate.scoring import Job
from im2cube.extend import fingerprint, operators_of
from im2cube.inputs.preprocessing import Preprocessing
from im2cube.model import Model

_MAY_CHANGE = ("threads", "device_id", "calibration")  # as a run resumes; so may the batch size
# The settings that format 1 always hashed, in its order.
_FORMAT_1_PREPROCESSING = ("mean", "std", "crop", "interpolation", "bgr")
_FORMAT_1_OPTIONS = (
    *("device", "precision", "threads", "soc", "buffers", "depthwise", "fuse", "im2col"),
    *("keep_fp32", "strict", "device_id", "launch_us", "barrier_us"),
)


class RunIdentity:
    """Everything that decides a run's results. `examples` must allow several passes."""

    def __init__(self, job: Job, examples: Iterable[Example]) -> None:
        self._job, self._examples = job, examples
        model = job.model
        signature = ascii((list(model.inputs[0].shape[1:]), model.outputs[0].name))
        data, self.count = self._digest(signature + _other_classifier(job))
        self.header = {
            "run": data,
            "preprocessing": _settings(job.preprocessing),
            "devices": [_settings(options) for options in job.devices],
        }
        self.name = hashlib.sha256(json.dumps(self.header, sort_keys=True).encode()).hexdigest()

    def matches(self, header: Mapping[str, Any]) -> bool:
        """Whether a results file with this header is of this run."""
        if header["format_version"] == 1 and not self._job.other:
            return bool(header["run"] == self._digest(_format_1_settings(self._job))[0])
        job, devices = self._job, header.get("devices", ())
        return (
            header["run"] == self.header["run"]
            and _agrees(job.preprocessing, header["preprocessing"])
            and len(devices) == len(job.devices)
            and all(map(_agrees, job.devices, devices))
        )

    def _digest(self, preamble: str) -> tuple[str, int]:
        """A digest of some text, the model and the examples; and the number of examples."""
        digest = hashlib.sha256(preamble.encode())
        for part in (part for each in self._job.classifiers for part in _model_parts(each.model)):
            digest.update(part.encode() if isinstance(part, str) else part)
        count = 0
        for example in self._examples:
            text = _call("Example", index=example.index, file=example.file, label=example.label)
            digest.update(f"({text}, {_size_and_time(self._job.root / example.file)})".encode())
            count += 1
        return digest.hexdigest(), count


def _other_classifier(job: Job) -> str:
    """The text that stands for how a second model is fed, if there is one."""
    if not job.other:
        return ""
    model, preprocessing = job.other
    given, default = _settings(preprocessing), _settings(Preprocessing())
    changed = sorted((name, value) for name, value in given.items() if value != default[name])
    return ascii((list(model.inputs[0].shape[1:]), model.outputs[0].name, changed))


def _settings(holder: Options | Preprocessing) -> dict[str, Any]:
    """The settings that decide results, as they are read back from JSON."""
    values: dict[str, Any] = json.loads(json.dumps(asdict(holder)))
    return {name: value for name, value in values.items() if name not in _MAY_CHANGE}


def _agrees(holder: Options | Preprocessing, stored: Mapping[str, Any]) -> bool:
    """Whether each setting has its stored value, or its default if the file does not know it."""
    defaults = _settings(type(holder)())
    settings = _settings(holder).items()
    return all(value == stored.get(name, defaults[name]) for name, value in settings)


def _format_1_settings(job: Job) -> str:
    """The text that format 1 hashed in front of the model."""

    def text(title: str, holder: Options | Preprocessing, names: Iterable[str]) -> str:
        given, default = asdict(holder), asdict(type(holder)())
        given |= {name: default[name] for name in _MAY_CHANGE if name in given}
        others = sorted(name for name in given if given[name] != default[name])
        return _call(title, **{name: given[name] for name in (*names, *others)})

    model = job.model
    preprocessing = text("Preprocessing", job.preprocessing, _FORMAT_1_PREPROCESSING)
    devices = ", ".join(text("Options", each, _FORMAT_1_OPTIONS) for each in job.devices)
    sides, output = list(model.inputs[0].shape[1:]), model.outputs[0].name
    return f"({preprocessing}, {sides!a}, {output!a})[{devices}]"


def _model_parts(model: Model) -> Iterator[str | bytes]:
    for node in model.nodes:
        inputs, outputs = tuple(node.inputs), tuple(node.outputs)
        yield ascii((node.op_type, node.opset, inputs, outputs, list(node.attributes)))
        for value in node.attributes.values():
            yield value.tobytes() if isinstance(value, np.ndarray) else ascii(value)
    yield from map(fingerprint, operators_of(model))
    for name, values in model.initializers.items():
        yield ascii(name)
        yield values.tobytes()


def _call(name: str, /, **values: object) -> str:
    """Text such as `Name(a=1, b='x')`, which does not follow the class that holds the values."""
    return f"{name}({', '.join(f'{key}={value!a}' for key, value in values.items())})"


def _size_and_time(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
