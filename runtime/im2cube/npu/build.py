"""The kernel library: built by bisheng at first use, then taken from the cache."""

import fcntl
import hashlib
import platform
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import sizeof
from pathlib import Path

import jinja2

from im2cube.a2.target.abi import kernels, source_files
from im2cube.common.files import bundled, cache_folder
from im2cube.errors import DeviceError
from im2cube.npu.toolkit import Toolkit

_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-O2", "--npu-arch=dav-2201", "-DASCENDC_DUMP=0")
# The vendor's cure for a kernel too large for direct jumps, as `chain` may be.
_TOO_FAR = "out of jump/jumpc imm range"
_LONG_JUMPS = ("-mllvm", "-cce-aicore-jump-expand=true")
_SHOWN_LINES = 20


def launch_source() -> str:
    """The `<<<>>>` stubs of every kernel, numbered in the order of `kernels()`."""
    text = Path(__file__).with_name("launch.asc.jinja").read_text(encoding="utf-8")
    catalogue = kernels().values()
    return (
        jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
        .from_string(text)
        .render(
            sources=sorted({kernel.source.relative_to(bundled("ascend")) for kernel in catalogue}),
            kernels=[(k.name, k.tiling.__name__, sizeof(k.tiling)) for k in catalogue],
        )
    )


def cached_library(toolkit: Toolkit, chip: str) -> Path:
    folder = cache_folder("kernels")
    library = folder / f"{chip}-{_fingerprint(toolkit)}.so"
    if library.exists():
        return library
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # of workers that start together, one builds
            if not library.exists():
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    build_library(toolkit, Path(scratch)).replace(library)
    except OSError as error:
        raise DeviceError(f"cannot keep the kernel library in {folder}: {error}") from error
    return library


def build_library(toolkit: Toolkit, scratch: Path) -> Path:
    source, library = scratch / "launch.asc", scratch / "libim2cube.so"
    source.write_text(launch_source(), encoding="utf-8")
    includes = (f"-I{bundled('ascend')}", f"-I{toolkit.home / 'include'}")
    command: list[str | Path] = [toolkit.compiler(), source, "-o", library, *_FLAGS, *includes]
    try:
        run_compiler(command, scratch)
    except CompileError as error:
        if _TOO_FAR not in str(error):
            raise
        run_compiler([*command, *_LONG_JUMPS], scratch)
    return library


class CompileError(DeviceError):
    """The compiler ran, and refused the kernels."""


def run_compiler(command: Sequence[str | Path], scratch: Path) -> None:
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise DeviceError(f"cannot run {name}: {error.strerror}") from error
    if done.returncode != 0:
        lines = (done.stdout + done.stderr).splitlines()
        # An error inside the vendor's templates names the kernel's line in a note of its own.
        telling = [line for line in lines if "error" in line or str(bundled("ascend")) in line]
        shown = "\n".join((telling or lines)[:_SHOWN_LINES])
        raise CompileError(f"{name} could not compile the kernels:\n{shown}")


def _fingerprint(toolkit: Toolkit) -> str:
    compiler = toolkit.compiler().stat()
    built_by = (toolkit.version, compiler.st_size, compiler.st_mtime_ns, platform.machine(), _FLAGS)
    digest = hashlib.sha256(f"{built_by}{launch_source()}".encode())
    for path in source_files():
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]
