"""Files that spare the next process some work. Without them, that work is only done again."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from im2cube.common.files import write_whole
from im2cube.errors import InputError

MAX_BYTES = 64 << 20  # of each folder of JSON
_BLOCK = 4096  # what the smallest file takes
_unchecked: Counter[Path] = Counter()  # what may still go into each folder before it is trimmed
_held: dict[Path, int] = {}  # the descriptors that lock the folders in use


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
    """Puts a cache's file last in the order in which `trim` removes them."""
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
    trim(folder, f"*{suffix}", most - _unchecked[folder] - max(size, _BLOCK))


def trim(folder: Path, pattern: str, most: int) -> None:
    """Removes the matching files or folders that were used longest ago, down to `most` bytes.

    One that any process has locked is in use, and stays.
    """
    entries = []
    for path in folder.glob(pattern):
        with suppress(OSError):  # another process has removed it
            entries.append((path.stat().st_mtime_ns, bytes_taken(path), path))
    excess = sum(taken for _, taken, _ in entries) - most
    for _, taken, path in sorted(entries):
        if excess > 0 and _remove_unless_locked(path):
            excess -= taken


def bytes_taken(path: Path) -> int:
    """The room that a file takes, or a folder with all that is in it."""
    total = 0
    for each in (path, *path.rglob("*")) if path.is_dir() else (path,):
        with suppress(OSError):  # a finished download is renamed
            total += max(each.lstat().st_size, _BLOCK)
    return total


def hold_folder(folder: Path) -> None:
    """Makes a folder in a cache if need be, and keeps `trim` from it until this process ends."""
    with suppress(OSError):  # the cache is read-only, or its file system has no locks
        while not (folder in _held and folder.exists() and _is_open(folder, _held[folder])):
            if folder in _held:  # it was removed, perhaps just before it was locked
                os.close(_held.pop(folder))
            folder.mkdir(parents=True, exist_ok=True)
            _held[folder] = descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
    mark_used(folder)


def _is_open(path: Path, descriptor: int) -> bool:
    return os.path.samestat(path.stat(), os.fstat(descriptor))


def _remove_unless_locked(path: Path) -> bool:
    """Removes a file or a folder that is not in use, and says whether it is gone."""
    with suppress(OSError), ExitStack() as stack:
        is_folder = path.is_dir()
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)  # as NFS's locks ask
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass  # some file systems have no locks
        if is_folder:
            shutil.rmtree(path)
        else:
            path.unlink()
    return not os.path.lexists(path)


def _checksum(path: Path, fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([path.name, fields]).encode()).hexdigest()
