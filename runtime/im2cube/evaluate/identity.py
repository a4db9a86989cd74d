"""The digest that identifies a run, so that it resumes only from its own results.

The hashed text is part of the results file's format: any change to it orphans users' files. So
its names are spelled out here, and do not follow the classes that hold the values.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any

import numpy as np

from im2cube.evaluate.dataset import Example
from im2cube.evaluate.scoring import Job

# The settings of format 1, in its order. Never add to these: a later setting is hashed by itself
# when it is not at its default, so its default must give the results that format 1 did.
_PREPROCESSING = ("mean", "std", "crop", "interpolation", "bgr")
_OPTIONS = (
    *("device", "precision", "threads", "soc", "buffers", "depthwise", "fuse", "im2col"),
    *("keep_fp32", "strict", "device_id", "launch_us", "barrier_us"),
)
# Options that may change when a run resumes, each with the value that is hashed in its place.
# Add an option here if it affects only speed or modelled time.
_MAY_CHANGE = {"threads": None, "device_id": 0, "calibration": None}


def identify(job: Job, examples: Iterable[Example]) -> tuple[str, int]:
    """A digest of everything that decides the results, and the number of examples.

    The batch size is left out, so a run may resume with another.
    """
    digest = hashlib.sha256()
    for part in _parts(job):
        digest.update(part.encode() if isinstance(part, str) else part)
    count = 0
    for example in examples:
        text = _call("Example", index=example.index, file=example.file, label=example.label)
        digest.update(f"({text}, {_size_and_time(job.root / example.file)})".encode())
        count += 1
    return digest.hexdigest(), count


def _parts(job: Job) -> Iterator[str | bytes]:
    model = job.model
    preprocessing = _call("Preprocessing", **_settings(job.preprocessing, _PREPROCESSING, {}))
    yield f"({preprocessing}, {list(model.inputs[0].shape[1:])!a}, {model.outputs[0].name!a})"
    devices = (_call("Options", **_settings(each, _OPTIONS, _MAY_CHANGE)) for each in job.devices)
    yield f"[{', '.join(devices)}]"
    for node in model.nodes:
        inputs, outputs = tuple(node.inputs), tuple(node.outputs)
        yield ascii((node.op_type, node.opset, inputs, outputs, list(node.attributes)))
        for value in node.attributes.values():
            yield value.tobytes() if isinstance(value, np.ndarray) else ascii(value)
    for name, values in model.initializers.items():
        yield ascii(name)
        yield values.tobytes()


def _settings(holder: Any, original: Sequence[str], fixed: Mapping[str, object]) -> dict[str, Any]:
    """A dataclass's `original` fields, then by name any others that are not at their defaults."""
    values = {name: fixed[name] if name in fixed else getattr(holder, name) for name in original}
    for field in sorted(fields(holder), key=lambda field: field.name):
        value = getattr(holder, field.name)
        if field.name not in (*original, *fixed) and value != _default(field):
            values[field.name] = value
    return values


def _default(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _call(name: str, /, **values: object) -> str:
    """Text such as `Name(a=1, b='x')`."""
    return f"{name}({', '.join(f'{key}={_plain(value)!a}' for key, value in values.items())})"


def _plain(value: object) -> object:
    """The value in built-in types, whose text is the same in every release."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a run's digest has no stable text for a {type(value).__name__}")


def _size_and_time(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
