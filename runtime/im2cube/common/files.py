"""Where the package's own files are, and how files are written."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import platformdirs

import im2cube
from im2cube.errors import InputError

_SOURCE_SUFFIXES = (".py", ".json", ".jinja", ".asc", ".h")


def bundled(name: str) -> Path:
    """A file or folder that the build installs: a native library, `ascend` or `models`."""
    # An editable install has two package folders: the sources and the build's output.
    for folder in im2cube.__path__:
        if (path := Path(folder, "_bundle", name)).exists():
            return path
    raise ImportError(f"{name} is missing from this install of im2cube; reinstall it with pip")


@cache
def release() -> str:
    """The installed version of im2cube."""
    from importlib.metadata import version

    return version("im2cube")


@cache
def source_digest() -> str:
    """A SHA-256 of the package's sources and its Ascend C, the same on every machine and Python.

    It keys whatever only the same code may reuse: tilings, kernel libraries and simulator findings.
    """
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for root in (package, bundled("ascend")):
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = sorted({*subfolders} - {"__pycache__", "_bundle"})
            for name in sorted(name for name in names if name.endswith(_SOURCE_SUFFIXES)):
                content = Path(folder, name).read_bytes()
                digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()


def cache_folder(name: str) -> Path:
    """A per-user folder for what can be made again. It may not exist yet."""
    return platformdirs.user_cache_path("im2cube") / name


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears under its name complete, or not at all."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        # A pipe or a device, such as /dev/null, must be written to and not replaced.
        is_stream = path.exists() and not path.is_file()
        with path.open("wb") if is_stream else partial.open("xb") as file:
            yield file
        if not is_stream:
            partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()
