"""Builds a user's `.asc` file against the recorder, with the host's C++ compiler."""

import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from im2cube.a2.target.entries import MARKER, find_entries
from im2cube.common.files import bundled
from im2cube.errors import DeviceError, InputError
from im2cube.sim import recorder

MACROS = ("-DRECORDER_LIVE", "-D__NPU_ARCH__=2201", "-D__CCE_AICORE__=220")
# The address checks call the recorder before each access through a pointer; see live.cpp.
_CHECKS = ("-fsanitize=kernel-address,integer-divide-by-zero", "-fno-strict-aliasing")
_SETTINGS = ("asan-instrumentation-with-call-threshold=0", "asan-stack=0", "asan-globals=0")
_BRANCHES = "-fsanitize-coverage=trace-pc"  # which it counts, to find an endless loop
_GCC = (*(f"--param={each}" for each in _SETTINGS), _BRANCHES, "-fpermissive")
_CLANG = (*(word for each in _SETTINGS for word in ("-mllvm", f"-{each}")), f"{_BRANCHES},no-prune")
LINK = ("-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset,--wrap=__assert_fail", "-Wl,--gc-sections")
_LINE_MARK = re.compile(r'^# \d+ "((?:\\.|[^"\\])*)"(.*)\n', re.MULTILINE)
_LAUNCH = re.compile(r"<<<.*?>>>", re.DOTALL)
# GCC announces no branch in a loop that holds nothing at all, so such a loop is given a call.
_EMPTY_LOOP = re.compile(
    r"\b(?:while *\( *(?:true|1) *\)|(for) *\( *; *; *\))(?=\s*(;|\{[\s;]*\}))"
)
_ALWAYS = "[] { return true; }()"
_SHOWN_ERRORS = 5
_ZIGLANG = "0.10.1.post1"  # as pyproject.toml pins it


class _Entry(ctypes.Structure):
    """`recorder::Entry`."""

    _fields_ = (
        ("call", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("parameters", ctypes.POINTER(ctypes.c_int64)),
    )


class Build:
    """A loaded library with some entries of a file, in a folder that lives as long as it."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.folder = list(names), Path(tempfile.mkdtemp(prefix="im2cube-"))
        self.path = self.folder / "kernel.so"
        self.is_counted = False
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def exports(self) -> str:
        """C++ that makes the entries callable."""
        return "".join(
            f'\nextern "C" __attribute__((visibility("default"))) const void* entry_{number}()'
            f" {{ return &recorder::EntryOf<&{name}>::entry; }}\n"
            for number, name in enumerate(self.names)
        )

    def load(self) -> None:
        recorder.library()
        try:
            self._library = ctypes.CDLL(str(self.path))
        except OSError as error:
            cause = str(error).removeprefix(f"{self.path}: ")
            raise InputError(f"the kernel calls what its file does not define: {cause}") from None

    def entry(self, name: str) -> tuple[int, list[tuple[str, int]]]:
        """An entry's address, and the kind and the size of each of its parameters."""
        function = self._library[f"entry_{self.names.index(name)}"]
        function.restype = ctypes.c_void_p
        entry = _Entry.from_address(address := function())
        return address, [(chr(code & 255), code >> 8) for code in entry.parameters[: entry.count]]

    def with_lines(self, message: str) -> str:
        """A message with a file and a line for each place that is only an offset in the library."""

        def line(match: re.Match[str]) -> str:
            if tool := shutil.which("addr2line"):
                command = [tool, "-i", "-e", str(self.path), hex(int(match[1]))]
                places = subprocess.run(command, capture_output=True, text=True).stdout
                for place in re.findall(r"^([^?].*:\d+)", places, re.MULTILINE):
                    return str(place)
            return "an unknown line"

        return re.sub(r"@:(\d+)", line, message)


class KernelSource:
    """A file after the preprocessor. It may include the headers of the shipped kernels."""

    def __init__(self, path: Path, defines: Mapping[str, object]) -> None:
        try:
            path.open("rb").close()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        self.path = path
        folders = bundled("include"), bundled("include") / "host", bundled("ascend")
        self.flags = [*MACROS, *(f"-D{name}={value}" for name, value in defines.items())]
        self.flags += [f"-I{folder}" for folder in folders]
        first = "-include", "kernel_operator.h"
        self.text = run_compiler(path, "-E", *self.flags, *first, "-xc++", path.absolute())
        _, *parts = _LINE_MARK.split(self.text)
        own = (
            text
            for file, flags, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
            if "3" not in flags and "include/recorder/" not in file  # 3 marks a system header
        )
        self.entries = find_entries("".join(own))

    def build(self, names: Sequence[str]) -> Build:
        """Compiles these entries. Host code is dropped, and its launches become plain calls."""
        built = Build(names)
        text = _LAUNCH.sub(lambda match: "\n" * match[0].count("\n"), self.text)
        text = _EMPTY_LOOP.sub(
            lambda m: f"for (; {_ALWAYS};)" if m[1] else f"while ({_ALWAYS})", text
        )
        text = MARKER.sub("", text).replace("__global__", "")
        text += f'\n# 1 "the launch"{built.exports()}'
        lines = "-gdwarf-4", "-g1"  # addr2line misreads the file names in clang's later format
        flags = *lines, "-w", "-ffunction-sections", "-fdata-sections", *checks(), *LINK
        link(self.path, built.path, *flags, "-xc++-cpp-output", "-", text=text)
        built.load()
        return built

    def build_counted(self, name: str) -> Build | str:
        """The entry built as the shipped kernels are, with its scalar work counted; or why not."""
        if not _has_pinned_compiler():
            return f"that needs `pip install ziglang=={_ZIGLANG}`"
        built = Build([name])
        wrapper, counted = built.folder / "entry.cpp", built.folder / "kernel.o"
        blank = ("__global__ inline", "__cube__", "__vector__", "__mix__(cubes, vectors)")
        lines = [f"#define {each}" for each in blank]
        lines += [f'#include "{file}"' for file in ("kernel_operator.h", self.path.absolute())]
        wrapper.write_text("\n".join(lines) + built.exports(), "utf-8", "surrogateescape")
        command = [sys.executable, bundled(".count") / "count.py", wrapper, counted, "--user"]
        if subprocess.run([*map(str, command), *self.flags], capture_output=True).returncode:
            return "the counting compiler cannot build this file, as when it has host code"
        link(self.path, built.path, counted)
        built.load()
        built.is_counted = True
        return built


def _has_pinned_compiler() -> bool:
    try:
        return version("ziglang") == _ZIGLANG
    except PackageNotFoundError:
        return False


def checks() -> tuple[str, ...]:
    """The flags with which `c++` announces branches, and accesses through pointers."""
    return _CHECKS + (_CLANG if _is_clang(_compiler()) else _GCC)


@cache
def _is_clang(compiler: str) -> bool:
    return b"clang" in subprocess.run([compiler, "--version"], capture_output=True).stdout


def _compiler() -> str:
    if (compiler := shutil.which("c++")) is None:
        raise DeviceError("simulating your own kernel needs a C++ compiler named c++ on the PATH")
    return compiler


def link(source: Path, target: Path, *arguments: str | Path, text: str = "") -> None:
    """Compiles and links a library that calls the recorder."""
    shared = "-shared", "-fPIC", "-fvisibility=hidden", "-o", target
    run_compiler(source, *shared, *arguments, "-xnone", recorder.library_path(), text=text)


def run_compiler(source: Path, *arguments: str | Path, text: str = "") -> str:
    command = [_compiler(), "-std=c++17", *arguments]
    done = subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", errors="surrogateescape"
    )
    if done.returncode:
        lines = done.stderr.encode(errors="replace").decode().splitlines()
        errors = [line for line in lines if "error" in line or "required from here" in line]
        raise InputError(
            f"{source} does not compile against the simulator's subset of Ascend C. That has most"
            " of the basic API, and none of the high-level API, such as Matmul or SoftMax:",
            *(errors or lines)[:_SHOWN_ERRORS],
        )
    return done.stdout
