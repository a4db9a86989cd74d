"""Type-check the kernels and their launch stubs against an installed toolkit. No card is needed."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from im2cube.a2.target.abi import kernels
from im2cube.common.files import bundled
from im2cube.errors import DeviceError
from im2cube.npu.build import CompileError, bisheng, build, run_compiler
from im2cube.npu.library import Contents
from im2cube.npu.toolkit import Toolkit, find_toolkit

# CANN's CPU-debug mode for the A2, as the toolkit's own CMake files set it up.
_MACROS = (
    "ASCENDC_CPU_DEBUG=1",
    "__CCE_KT_TEST__=1",
    "__NPU_ARCH__=2201",
    "__CCE_AICORE__=220",
    "__DAV_C220__",
    # Qualifiers that only bisheng knows, or that older headers do not define away.
    "__cube__=",
    "__vector__=",
    "__mix__(...)=",
    "__schedmode__(...)=",
)
_CPU_DEBUG_HEADERS = "tools/tikicpulib/lib/include"
_HEADERS = (
    _CPU_DEBUG_HEADERS,
    "include",
    # CANN 9
    "asc",
    "asc/include",
    "asc/include/basic_api",
    "asc/include/adv_api",
    "asc/include/utils",
    "asc/impl",
    "asc/impl/basic_api",
    "asc/impl/adv_api",
    "asc/impl/utils",
    # CANN 8
    "compiler/tikcpp/tikcfw",
    "compiler/tikcpp/tikcfw/impl",
    "compiler/tikcpp/tikcfw/interface",
    "compiler/ascendc/include/highlevel_api",
)


@dataclass(frozen=True)
class KernelCheck:
    toolkit: str
    compiler: str
    kernels: tuple[str, ...]
    errors: str  # empty if the kernels compile


def check_kernels() -> KernelCheck:
    toolkit = find_toolkit()
    use_bisheng = toolkit.bisheng is not None and not toolkit.too_old
    compiler = "bisheng" if use_bisheng else "the host compiler in CPU-debug mode"
    errors = ""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for contents in (Contents.plain(), Contents(tuple(kernels()))):
                build(toolkit, contents, Path(scratch), bisheng if use_bisheng else _check_on_host)
        except CompileError as error:
            errors = str(error)
    return KernelCheck(toolkit.version, compiler, tuple(kernels()), errors)


def _check_on_host(toolkit: Toolkit, text: str, scratch: Path) -> Path:
    if not (toolkit.home / _CPU_DEBUG_HEADERS).is_dir():
        raise DeviceError(f"CANN at {toolkit.home} has neither bisheng nor {_CPU_DEBUG_HEADERS}")
    if (compiler := shutil.which("c++")) is None:
        raise DeviceError("the check needs bisheng or c++ on PATH: install g++")
    source = scratch / "launch.cpp"
    source.write_text(re.sub(r"<<<.*?>>>", "", text), encoding="utf-8")
    macros = [f"-D{macro}" for macro in _MACROS]
    headers = [f"-isystem{toolkit.home / folder}" for folder in _HEADERS]
    flags = ["-std=c++17", "-fsyntax-only", f"-I{bundled('ascend')}", *macros, *headers]
    run_compiler([compiler, *flags, source], scratch)
    return source
