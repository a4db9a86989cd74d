"""JSON that spares the next process some work. Without it, that work is only done again."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from im2cube.common.files import write_whole
from im2cube.errors import InputError


def read_cached(path: Path, version: int) -> Mapping[str, Any]:
    """Empty if the file is missing, damaged or of another format."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored: dict[str, Any] = json.loads(path.read_bytes())
        if stored["format_version"] == version:
            return stored
    return {}


def write_cached(path: Path, version: int, **fields: Any) -> None:
    with suppress(OSError, InputError):  # a read-only home costs time, nothing more
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_whole(path) as file:
            file.write(json.dumps({"format_version": version, **fields}).encode())
