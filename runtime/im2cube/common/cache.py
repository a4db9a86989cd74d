"""Files that spare the next process some work. Without them, that work is only done again."""

import errno
import hashlib
import json
import os
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from im2cube.common.files import write_whole
from im2cube.errors import InputError

MAX_BYTES = 64 << 20  # of each folder of JSON
_BLOCK = 4096  # what the smallest file takes
_unchecked: Counter[Path] = Counter()  # what may still go into each folder before it is trimmed


def read_cached(path: Path, version: int) -> Mapping[str, Any]:
    """A cache file's fields: none if it is missing, of another format, or not what was written."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(path.read_bytes())
        fields: dict[str, Any] = stored["fields"]
        if stored["format_version"] == version and stored["checksum"] == _checksum(path, fields):
            mark_used(path)
            return fields
    return {}


def write_cached(path: Path, version: int, **fields: Any) -> None:
    stored = {"format_version": version, "checksum": _checksum(path, fields), "fields": fields}
    content = json.dumps(stored).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        make_room(path.parent, len(content), ".json", MAX_BYTES)
        with write_whole(path) as file:
            file.write(content)
    except (OSError, InputError) as error:  # a read-only home costs time, nothing more
        if getattr(error.__cause__ or error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
            warnings.warn(f"the disk is full, so {path.parent} keeps nothing new", stacklevel=1)


def mark_used(path: Path) -> None:
    """Puts a cache's file last in the order in which `make_room` removes them."""
    with suppress(OSError):
        os.utime(path)


def make_room(folder: Path, size: int, suffix: str, most: int) -> None:
    """Removes the files that were used longest ago, so that one of this size keeps to the limit.

    It leaves a quarter of the limit free, and lists the folder again only when that is spent.
    """
    _unchecked[folder] -= max(size, _BLOCK)
    if _unchecked[folder] >= 0:
        return
    _unchecked[folder] = most // 4
    files = []
    for path in folder.glob(f"*{suffix}"):
        with suppress(OSError):  # another process has removed it
            status = path.stat()
            files.append((status.st_mtime_ns, max(status.st_size, _BLOCK), path))
    room = most - _unchecked[folder] - max(size, _BLOCK)
    for _, taken, path in sorted(files, reverse=True):
        if (room := room - taken) < 0:
            with suppress(OSError):
                path.unlink()


def _checksum(path: Path, fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([path.name, fields]).encode()).hexdigest()
