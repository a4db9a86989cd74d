"""JSON that spares the next process some work. Without it, that work is only done again."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from im2cube.common.files import write_whole
from im2cube.errors import InputError


def read_cached(path: Path, version: int) -> Mapping[str, Any]:
    """A cache file's fields: none if it is missing, of another format, or not what was written."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(path.read_bytes())
        fields: dict[str, Any] = stored["fields"]
        if stored["format_version"] == version and stored["checksum"] == _checksum(path, fields):
            return fields
    return {}


def write_cached(path: Path, version: int, **fields: Any) -> None:
    stored = {"format_version": version, "checksum": _checksum(path, fields), "fields": fields}
    with suppress(OSError, InputError):  # a read-only home costs time, nothing more
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_whole(path) as file:
            file.write(json.dumps(stored).encode())


def _checksum(path: Path, fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([path.name, fields]).encode()).hexdigest()
