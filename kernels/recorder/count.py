"""Compiles a kernel file for the recorder, with counters of the scalar unit's operations.

A pinned clang optimises the file for one fixed processor, so the counts are the same on every
machine. Its LLVM IR is cut into segments that end at each branch and each instruction of the chip,
a call that counts is put before each, and the result is compiled for this machine as it stands.
See docs/cycle-model.md. The build runs this file, so it imports nothing from im2cube.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The `ziglang` package holds clang 15 and C++ headers. bisheng is a clang 15 too.
TOOLCHAIN = Path(str(distribution("ziglang").locate_file("ziglang")))
HEADERS = (
    "libcxx/include",
    "include",
    "libc/include/aarch64-linux-musl",
    "libc/include/generic-musl",
)
OPTIMISE = (
    "--target=aarch64-linux-musl -O2 -fPIC -S -emit-llvm -o -"
    " -fno-vectorize -fno-slp-vectorize -mllvm -inline-threshold=10000000"
)
PARSE = (
    "-Xclang -disable-llvm-passes -std=c++17 -fno-exceptions -fvisibility=hidden -Wall -nostdinc"
    " -gline-tables-only -fdebug-compilation-dir=. -fmacro-prefix-map=./="
    " -D_LIBCPP_HAS_MUSL_LIBC -D_LIBCPP_ABI_VERSION=1 -D_LIBCPP_ABI_NAMESPACE=__1"
    " -D_LIBCPP_HAS_NO_VENDOR_AVAILABILITY_ANNOTATIONS"
)

FREE = {
    *("phi", "alloca", "ret", "unreachable", "freeze", "extractvalue", "insertvalue"),
    *("zext", "sext", "trunc", "bitcast", "ptrtoint", "inttoptr"),
}
FREE_CALLS = re.compile(
    r"llvm\.(lifetime|assume|experimental|dbg)|recorder_(count|is_cube|to_|from_)"
)
DIVISIONS = {"udiv", "sdiv", "urem", "srem", "fdiv"}
RECORDER_STATE = "@_ZN8recorder4coreE"  # `recorder::core`, which a card does not have
STAGE = "@_ZN7im2cube3RunE"  # the overloads of `im2cube::Run` that are not templates
MEMCPY = "@llvm.memcpy.p0.p0.i64"
HELPERS = ("kernels/recorder/", "common/basics.h", "/libcxx/")  # reported at their callers' lines

_ENTRY = re.compile(r"__global__[^;{}]*?\bvoid\s+(\w+)\(\s*GM_ADDR arena,\s+([\w:]+)\s+\w+\)")
_INSTRUCTION = re.compile(r"  (?:(%[-\w.]+) = )?(?:(?:tail|notail) )?([a-z]+) ?(.*)")
_POINTER = re.compile(r"\bptr (?:[a-z_]+(?:\(\d+\))? |\d+ )*([%@][-\w.$]+)")


def clang(*arguments: str | Path, source: str) -> str:
    command = [TOOLCHAIN / "zig", "clang", *arguments, "-"]
    done = subprocess.run(command, input=source, stdout=subprocess.PIPE, encoding="utf-8", cwd=ROOT)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def with_entries(path: Path) -> str:
    """The file's text, plus a `counted_NAME` for each kernel that takes its tiling by address.

    Processors differ in how they pass a struct by value.
    """
    lines = ["#define __global__ inline", f'#include "{os.path.relpath(path, ROOT)}"']
    for name, tiling in _ENTRY.findall(path.read_text(encoding="utf-8")):
        lines.append(
            f'extern "C" __attribute__((visibility("default"))) void counted_{name}'
            f"(GM_ADDR arena, const {tiling}* tiling) {{ {name}(arena, *tiling); }}"
        )
    return "\n".join(lines)


def operations_of(opcode: str, operands: str) -> int:
    if opcode in FREE or (opcode in ("load", "store") and RECORDER_STATE in operands):
        return 0
    if opcode == "br":
        return int(not operands.startswith("label"))
    if opcode == "getelementptr":
        return len(re.findall(r", i\d+ %", operands))
    if opcode == "call":
        if FREE_CALLS.search(operands):
            return 0
        if bulk := re.search(r"@llvm\.mem(cpy|move|set).*, i64 (\d+), i1", operands):
            return -(-int(bulk[2]) // 16) * (1 if bulk[1] == "set" else 2)
    return 1


def divides(opcode: str, operands: str) -> bool:
    """Whether an instruction divides by a variable.

    A constant divisor costs only a multiplication.
    """
    return opcode in DIVISIONS and operands.split(", ")[1].startswith("%")


def bytes_read(opcode: str, operands: str) -> tuple[str, str] | None:
    """The address and the size that an instruction reads, if it reads memory."""
    if opcode == "load" and (load := re.match(r"(?:volatile )?(\S+), ptr (%[-\w.]+)", operands)):
        bits = load[1][1:] if load[1][0] == "i" else {"float": 32}.get(load[1], 64)
        return load[2], str(-(-int(bits) // 8))
    if copy := re.search(r"@llvm\.mem(?:cpy|move).*, ptr [^,]*(%[-\w.]+), i64 (\S+), i1", operands):
        return copy[1], copy[2]
    return None


class Module:
    """LLVM IR, as text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._metadata = dict(re.findall(r"^!(\d+) = (.*)", text, re.MULTILINE))
        self._segments: list[str] = []
        self._place = cache(self._find_place)

    def with_stages_apart(self, own_file: str) -> str:
        """The IR with each stage's `Run` optimised in its own file, and only called by `chain`.

        Inlining them all into `chain` would take minutes after every edit. A stage starts with a
        free copy of its tiling, so that the fields may stay in registers as they would if inlined.
        """

        def separate(match: re.Match[str]) -> str:
            name, parameters, attributes, scope, body = match.groups()
            if Path(self._path(scope)).name != own_file:
                return f"declare hidden void {name}({parameters})"
            if "EPhRKNS_" in name and (size := re.search(r"\((\d+)\) %2\b", parameters)):
                parameters = parameters.replace(size[0], f"({size[1]}) noalias %2")
                body = (
                    f"  %tiling = alloca [{size[1]} x i8], align 8\n"
                    f"  call void {MEMCPY}(ptr align 8 %tiling, ptr align 8 %2, i64 {size[1]},"
                    " i1 false)\n"
                ) + re.sub(r"%2\b", "%tiling", body)
            head = f"{name}({parameters}) noinline {attributes} !dbg !{scope}"
            return f"define hidden void {head} {{\n{body}"

        stage = rf"^define.*({STAGE}\w+)\((.*)\) (#\d+).* !dbg !(\d+) {{\n((?:.*\n)*?}})"
        text = re.sub(stage, separate, self._text, flags=re.MULTILINE)
        return _declare(text, MEMCPY, "ptr, ptr, i64, i1")

    def instrumented(self) -> str:
        lines, output = iter(self._text.splitlines()), []
        for line in lines:
            if line.startswith("declare") and not re.search(rf"@llvm\.|{STAGE}", line):
                _check_portable(line)
            if not line.startswith(("target ", "!")):
                output.append(line)
            if line.startswith("define"):
                output += [*self._function(line, list(iter(lines.__next__, "}"))), "}"]
        text = "\n".join([*output, *self._segments])
        text = _declare(_declare(text, "@recorder_load", "ptr, i64"), "@recorder_count", "ptr")
        text = re.sub(r'"target-(cpu|features)"="[^"]*"', "", text)
        return re.sub(r",? ![a-z][\w.]* !\d+", "", text)

    def _function(self, head: str, body: Sequence[str]) -> Iterator[str]:
        # For each pointer that is known not to lead to global memory, where it does lead.
        homes = {"%2": "tiling"} if re.search(rf"{STAGE}.* noalias [^,]*%2\b", head) else {}
        pending: list[str] = []
        operations, divisions = Counter[str](), Counter[str]()

        def segment() -> Iterator[str]:
            if operations:
                yield f"  call void @recorder_count(ptr {self._segment(operations, divisions)})"
            yield from pending
            for each in (pending, operations, divisions):
                each.clear()

        for line in body:
            if not (match := _INSTRUCTION.fullmatch(line)):
                pending.append(line)  # a label, or a case of a switch
                if not line.startswith(" "):
                    yield from segment()
                continue
            result, opcode, operands = match.groups()
            if "@llvm.experimental.noalias" in operands:  # it names metadata, which is dropped
                continue
            if opcode == "alloca":
                homes[result] = "stack"
            if opcode in ("phi", "alloca"):
                yield line
                continue
            if (
                opcode == "getelementptr"
                and (base := _POINTER.search(operands))
                and base[1] in homes
            ):
                homes[result] = homes[base[1]]
            read = bytes_read(opcode, operands)
            if read and read[0] not in homes:
                pending.append("  call void @recorder_load(ptr {}, i64 {})".format(*read))
            pending.append(line)
            if read and homes.get(read[0]) == "tiling":
                continue
            if count := operations_of(opcode, operands):
                place = self._place(operands.partition("!dbg !")[2].partition(",")[0])
                operations[place] += count
                divisions[place] += divides(opcode, operands)
                if opcode == "call" and "@llvm." not in operands:
                    yield from segment()
        yield from segment()

    def _segment(self, operations: Counter[str], divisions: Counter[str]) -> str:
        """Defines a `recorder::Segment`, and returns its name."""
        name = f"@segment.{len(self._segments)}"
        places = ";".join(f"{place},{n},{divisions[place]}" for place, n in operations.items())
        data = places.encode() + b"\0"
        escaped = "".join(chr(b) if 35 <= b < 92 or 92 < b < 127 else f"\\{b:02X}" for b in data)
        self._segments.append(
            f'{name}.places = private constant [{len(data)} x i8] c"{escaped}"\n'
            f"{name} = private global {{ i32, i32, ptr, i64, i64 }} {{ i32 {operations.total()}, "
            f"i32 {divisions.total()}, ptr {name}.places, i64 0, i64 0 }}"
        )
        return name

    def _find_place(self, location: str) -> str:
        """The innermost line of a kernel's own, as `cube.h:26`."""
        while location:
            path = self._path(self._field(location, "scope"))
            if not any(part in path for part in HELPERS):
                return f"{Path(path).name}:{self._field(location, 'line')}"
            location = self._field(location, "inlinedAt")
        return "no line"

    def _path(self, scope: str) -> str:
        return self._metadata[self._field(scope, "file")].split('"')[1]

    def _field(self, node: str, name: str) -> str:
        match = re.search(rf"\b{name}: !?(\d+)", self._metadata[node])
        return match[1] if match else ""


def _declare(text: str, function: str, parameters: str) -> str:
    if re.search(rf"^declare.*{function}\(", text, re.MULTILINE):
        return text
    return f"{text}\ndeclare void {function}({parameters})"


def _check_portable(declaration: str) -> None:
    """Refuses a call out of the counted code whose arguments some processor passes otherwise."""
    parameters = re.sub(r"\w+\([^()]*\)", "", declaration[declaration.index("(") + 1 :])
    types = re.findall(r"(?:^|, )(\[[^]]*\]|[\w.]+)", parameters.partition(")")[0])
    in_registers = len(types) + types.count("[2 x i64]") <= 6
    allowed = {"i32", "i64", "ptr", "float", "...", *["[2 x i64]"] * in_registers}
    if not set(types) <= allowed or re.match(r"declare[^@]*[\[{]", declaration):
        sys.exit(f"pass only pointers and numbers of 32 or 64 bits here: {declaration}")


def _make_absolute(dependencies: Path) -> None:
    """Makes the paths of a dependency file absolute, since the build runs in another folder.

    The compiler is given relative ones, as messages show them.
    """
    root = str(ROOT).replace(" ", "\\ ")
    text = dependencies.read_text(encoding="utf-8")
    text = re.sub(r"(?<!\\) +(?=[\w.])", lambda _: f" {root}/", text)
    dependencies.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path, help="the object file; OUTPUT.d lists what it needs")
    parser.add_argument("-I", dest="folders", type=Path, action="append", default=[])
    given = parser.parse_args()
    output = given.output.resolve()
    folders = [ROOT / "kernels/recorder/include", ROOT / "kernels/ascend", *given.folders]
    parsed = clang(
        *OPTIMISE.split(),
        *PARSE.split(),
        *(f"-isystem{TOOLCHAIN / 'lib' / folder}" for folder in HEADERS),
        *(f"-I{os.path.relpath(folder, ROOT)}" for folder in folders),
        *("-MMD", "-MF", f"{output}.d", "-MT", output, "-xc++"),
        source=with_entries(given.source),
    )
    _make_absolute(Path(f"{output}.d"))
    apart = Module(parsed).with_stages_apart(given.source.name)
    optimised = clang(*OPTIMISE.split(), "-xir", source=apart)
    host = f"--target={platform.machine()}-linux-gnu"
    flags = (host, "-O0", "-fPIC", "-Wno-override-module", "-c", "-o", output, "-xir")
    clang(*flags, source=Module(optimised).instrumented())


if __name__ == "__main__":
    main()
