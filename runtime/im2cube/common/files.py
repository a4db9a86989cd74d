"""Where the package's own files are, and how files are written."""

import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import platformdirs

import im2cube
from im2cube.errors import InputError

_SOURCE_SUFFIXES = (".py", ".json", ".jinja", ".asc", ".h")
_PARTIAL = re.compile(r"\.[0-9a-f]{16}\.partial")
_ACL = "system.posix_acl_access"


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


def check_not_read(path: Path, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse to write over one of these files, by whatever name."""
    if path.is_file() and any(os.path.isfile(each) and path.samefile(each) for each in inputs):  # noqa: PTH113
        raise InputError(f"cannot write {path}: it is also an input")


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears under its name complete, or not at all.

    If it replaces one, it has that one's owner and permissions.
    """
    target = Path(os.path.realpath(path))
    try:
        # A pipe or a device, such as /dev/null, must be written to and not replaced.
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        _remove_leftovers_once(target.parent)
        with _workspace(target.parent) as workspace:
            with (new := workspace / "new").open("xb") as file:
                yield file
            _copy_access(target, new)
            new.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def write_whole_folder(target: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `target` if the block ends well.

    It has the owner and the permissions of the folder that it replaces, and so has each file.
    """
    _remove_leftovers(target.parent)
    with _workspace(target.parent) as workspace:
        (new := workspace / "new").mkdir()
        yield new
        if target.exists():
            for file in new.iterdir():
                _copy_access(target / file.name, file)
            _copy_access(target, new)
            (workspace / "old").mkdir()
            target.rename(workspace / "old" / target.name)
        new.rename(target)


def _remove_leftovers(folder: Path) -> None:
    """Remove what killed writers left in a folder. A live one holds a lock on its own."""
    with suppress(OSError):
        for name in filter(_PARTIAL.fullmatch, os.listdir(folder)):  # noqa: PTH208
            with suppress(OSError), _opened(folder / name) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(descriptor).st_uid == os.geteuid():
                    _discard(folder / name)


# Listing a folder for each of its many files would take quadratic time.
_remove_leftovers_once = cache(_remove_leftovers)


@contextmanager
def _workspace(parent: Path) -> Iterator[Path]:
    """A hidden folder that only its owner can enter, locked for as long as it is in use."""
    while True:
        (workspace := parent / f".{secrets.token_hex(8)}.partial").mkdir(0o700)
        with ExitStack() as stack:
            stack.callback(_discard, workspace)
            with suppress(OSError):  # some file systems have no locks, and then none is removed
                fcntl.flock(stack.enter_context(_opened(workspace)), fcntl.LOCK_EX)
            if workspace.exists():  # or else it was taken for a leftover before it was locked
                yield workspace
                return


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _discard(workspace: Path) -> None:
    """Remove a workspace. A folder that was moved aside and not yet replaced goes back first."""
    if workspace.is_file():
        workspace.unlink()
    for old in workspace.glob("old/*"):
        if not os.path.lexists(target := workspace.parent / old.name):
            old.replace(target)
    shutil.rmtree(workspace, ignore_errors=True)


def _copy_access(old: Path, new: Path) -> None:
    """Give a file the owner, the group and the permissions of another, if that exists."""
    if not old.exists():
        return
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):  # only root may give a file away
            os.chown(new, owner, group)
    mode = stat.S_IMODE(status.st_mode)
    with suppress(OSError, AttributeError):  # it has no access list, or this is not Linux
        os.setxattr(new, _ACL, os.getxattr(old, _ACL))
    if new.stat().st_gid != status.st_gid:  # another group gets only what everyone had
        mode &= ~0o070 | (mode & 0o007) << 3
    if stat.S_IMODE(new.stat().st_mode) != mode:  # some file systems have one mode for all
        new.chmod(mode)
