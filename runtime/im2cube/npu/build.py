"""Kernel libraries: built by bisheng at first use, then taken from the cache."""

import fcntl
import hashlib
import platform
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

from im2cube.a2.program import Program
from im2cube.a2.target.abi import kernels
from im2cube.a2.target.user_kernel import UserKernel, read_sources
from im2cube.common.cache import make_room, mark_used
from im2cube.common.files import bundled, cache_folder, source_digest, write_whole
from im2cube.errors import CardFault, DeviceError, SteppedDownWarning
from im2cube.npu.library import Contents, user_source
from im2cube.npu.toolkit import SET_UP, Toolkit

_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-O2", "--npu-arch=dav-2201", "-DASCENDC_DUMP=0")
_NO_AUTO_SYNC = "--cce-auto-sync=off"  # or bisheng may add barriers that the simulator never saw
# The vendor's cure for a kernel too large for direct jumps, as `chain` may be.
_TOO_FAR = "out of jump/jumpc imm range"
_LONG_JUMPS = ("-mllvm", "-cce-aicore-jump-expand=true")
_SHOWN_LINES = 20
_MOST_CACHED_BYTES = 1 << 30
# CANN knows a kernel by the address of its symbol. If that were global, a kernel named `conv` could
# be taken for another library's.
_EXPORTS = "{ global: im2cube_*; local: *; };\n"

# A compiler takes a source text and a folder to work in, and returns the library.
Compiler: TypeAlias = Callable[[Toolkit, str, Path], Path]


class CompileError(CardFault):
    """The compiler ran, and refused the kernels."""

    output = ""  # the compiler's whole output; the message has only the telling lines


def cached_library(toolkit: Toolkit, needs: Contents) -> Path:
    """The path of a library that covers `needs`, which is built if the cache has none.

    All models share one library of plain kernels. Mixed ones are built for the model.
    """
    contents = needs if needs.mixed else Contents.plain()
    source = contents.source(batch_mode=toolkit.has_batch_mode)  # it holds the sources' digest
    name = f"{'fused' if needs.mixed else 'plain'}-{_fingerprint(toolkit, source)}"
    return _cached(name, lambda scratch: build(toolkit, contents, scratch, bisheng))


def cached_user_library(toolkit: Toolkit, kernel: UserKernel) -> Path:
    """The path of the library for a user's kernel, which is built if the cache has none."""
    source = user_source(kernel)

    def make(scratch: Path) -> Path:
        try:
            built = bisheng(toolkit, source, scratch, auto_sync=kernel.auto_sync)
        except CompileError as error:  # which no plainer form avoids
            raise DeviceError(str(error)) from None
        if read_sources(kernel.source)[1] != kernel.digest:  # the cache would file it wrongly
            raise DeviceError(f"{kernel.source} changed while it was built; run this again")
        return built

    text = f"{source}{kernel.auto_sync}{source_digest()}"  # it may include the shipped headers
    return _cached(f"user-{_fingerprint(toolkit, text)}", make)


def _cached(name: str, make: Callable[[Path], Path]) -> Path:
    """A library in the cache. If it is missing, `make` builds it in a scratch folder."""
    folder = cache_folder("kernels")
    library = folder / f"{name}.so"
    if library.exists():
        mark_used(library)
        return library
    try:
        return _kept(library, make)
    except OSError as error:
        warnings.warn(f"{folder} cannot keep kernel libraries: {error.strerror}", stacklevel=1)
    try:
        return _kept(Path(_until_exit().name, library.name), make)
    except OSError as error:
        raise DeviceError(f"there is no room to build the kernel library: {error}") from error


@cache
def _until_exit() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory()


def _kept(library: Path, make: Callable[[Path], Path]) -> Path:
    folder = library.parent
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # of workers that start together, one builds
        if not library.exists():
            # Built elsewhere, since a compiler that finds the disk full blames the kernels.
            with tempfile.TemporaryDirectory() as scratch:
                content = make(Path(scratch)).read_bytes()
            make_room(folder, len(content), ".so", _MOST_CACHED_BYTES)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                Path(scratch, library.name).write_bytes(content)
                Path(scratch, library.name).replace(library)
    return library


def build_library(toolkit: Toolkit, programs: Iterable[Program] | None, target: Path) -> None:
    """Builds a library that `NpuDriver` can load elsewhere.

    It holds what the programs use, or every kernel if `programs` is None. If bisheng refuses that
    and a mixed kernel is among them, it holds the plain kernels.
    """
    contents = Contents(tuple(kernels())) if programs is None else Contents.of(programs)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            built = build(toolkit, contents, Path(scratch), bisheng)
        except CompileError as refusal:
            if not contents.mixed:
                raise
            built = build(toolkit, Contents.plain(), Path(scratch), bisheng)
            kept = "A library has only the plain kernels, which are slower."
            warnings.warn(f"{refusal}\n{kept}", SteppedDownWarning, stacklevel=2)
        with write_whole(target) as file:
            file.write(built.read_bytes())


def full_library(library: Path) -> Path:
    """Where a library with every kernel lies beside one that holds only what some plans use."""
    return library.with_name(f"{library.name}.full")


def build(toolkit: Toolkit, contents: Contents, scratch: Path, compiler: Compiler) -> Path:
    """Compiles a library. A CompileError means that the kernels are at fault, not the toolkit."""
    try:
        return compiler(toolkit, contents.source(batch_mode=toolkit.has_batch_mode), scratch)
    except CompileError as refusal:
        try:
            compiler(toolkit, Contents(()).source(batch_mode=toolkit.has_batch_mode), scratch)
        except CompileError as error:
            raise DeviceError(
                f"CANN at {toolkit.home} is incomplete, as even a library with no kernel does not"
                f" compile: {SET_UP}\n{_telling(error.output)}"
            ) from None
        if contents.mixed:
            advice = "--no-fuse (fuse=False) needs only the plain kernels, which are built apart."
            raise CompileError(f"{refusal}\n{advice}") from None
        raise


def bisheng(toolkit: Toolkit, text: str, scratch: Path, *, auto_sync: bool = False) -> Path:
    source, library = scratch / "launch.asc", scratch / "libim2cube.so"
    source.write_text(text, encoding="utf-8")
    (scratch / "exports.map").write_text(_EXPORTS, encoding="utf-8")
    includes = (f"-I{bundled('ascend')}", f"-I{toolkit.home / 'include'}")
    command: list[str | Path] = [toolkit.compiler(), source, "-o", library, *_FLAGS, *includes]
    command += ["-Wl,--version-script=exports.map"]
    command += [] if auto_sync else [_NO_AUTO_SYNC]
    try:
        run_compiler(command, scratch)
    except CompileError as error:
        if _TOO_FAR not in error.output:
            raise
        run_compiler([*command, *_LONG_JUMPS], scratch)
    return library


def run_compiler(command: Sequence[str | Path], scratch: Path) -> None:
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise DeviceError(f"cannot run {name}: {error.strerror}") from error
    if done.returncode != 0:
        output = done.stdout + done.stderr
        refusal = CompileError(f"{name} could not compile the kernels:\n{_telling(output)}")
        refusal.output = output
        raise refusal


def _telling(output: str) -> str:
    lines = output.splitlines()
    # An error inside the vendor's templates names the kernel's line in a note of its own.
    telling = [line for line in lines if "error" in line or str(bundled("ascend")) in line]
    return "\n".join((telling or lines)[:_SHOWN_LINES])


def _fingerprint(toolkit: Toolkit, source: str) -> str:
    compiler = toolkit.compiler().stat()
    built_by = (toolkit.version, compiler.st_size, compiler.st_mtime_ns, platform.machine(), _FLAGS)
    return hashlib.sha256(f"{built_by}{source}".encode()).hexdigest()[:24]
