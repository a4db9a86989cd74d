"""Writing a folder whole or not at all, and never over anything that is not ours."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from im2cube.errors import InputError, ModelError
from im2cube.opening.manifest import MANIFEST, read_manifest

_LITTER = (".DS_Store", "Thumbs.db")  # which file managers leave in any folder that they show


@contextmanager
def write_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `path` if the block ends well."""
    target = Path(os.path.realpath(path))
    token = secrets.token_hex(8)
    partial, old = (target.parent / f".{token}.{ending}" for ending in ("partial", "old"))
    try:
        _check_replaceable(path, target)
        partial.mkdir()
        yield partial
        _check_replaceable(path, target)  # compiling takes a while
        if target.exists():
            shutil.copymode(target, partial)
            target.rename(old)
        partial.rename(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if old.exists() and partial.exists():  # stopped between the two renames
            old.rename(target)
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)


def _check_replaceable(path: Path, target: Path) -> None:
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not target.exists():
        return
    if not target.is_dir():
        raise InputError(f"cannot write the folder {path}: it is a file")
    if names := {each.name for each in target.iterdir()}.difference(_LITTER):
        try:
            names -= {MANIFEST, *read_manifest(target).files}
        except ModelError:
            raise InputError(
                f"cannot write {path}: it is neither empty nor a compiled folder that this"
                " release can read; name a new folder, or remove this one"
            ) from None
    if names:
        raise InputError(f"cannot replace {path}: `im2cube compile` did not write its {min(names)}")
    if not os.access(target, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    # The folder is replaced by renaming it, which these two would not survive.
    if os.path.ismount(target) or target == Path.cwd():
        raise InputError(
            f"cannot replace {path}: it is the current folder or a mount point; name one inside it"
        )
