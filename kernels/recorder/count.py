"""Compiles a kernel file for the recorder, with counters of the scalar unit's operations.

A pinned clang optimises the file for one fixed processor, so the counts are the same on every
machine. Its LLVM IR gets a mark at each instruction of the chip and in each other basic block. One
copy becomes machine code, in which machine.py counts the instructions between the marks. The other
gets a call that counts at each mark, and is compiled for this machine as it stands.
See docs/cycle-model.md. The build runs this file, so it imports nothing from im2cube.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import machine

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

# The IR is optimised once more, since packing has added to it.
ALLOCATE = "--target=aarch64-linux-musl -O1 -fno-unroll-loops -fPIC -S -o - -xir"

CASTS = ("zext", "sext", "trunc")
FREE_CALLS = re.compile(r"@recorder_(is_cube|window|to_|from_)\w*")
SEGMENT = "{ i32, i32, i32, ptr, ptr, i64, i64 }"  # `recorder::Segment`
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


def bytes_read(opcode: str, operands: str) -> tuple[str, str] | None:
    """The address and the size that an instruction reads, if it reads memory."""
    if opcode == "load" and (load := re.match(r"(?:volatile )?(\S+), ptr (%[-\w.]+)", operands)):
        bits = load[1][1:] if load[1][0] == "i" else {"float": 32}.get(load[1], 64)
        return load[2], str(-(-int(bits) // 8))
    if copy := re.search(r"@llvm\.mem(?:cpy|move).*, ptr [^,]*(%[-\w.]+), i64 (\S+), i1", operands):
        return copy[1], copy[2]
    return None


def bytes_written(opcode: str, operands: str) -> tuple[str, str] | None:
    """The address and the size that an instruction writes, if it writes memory."""
    if opcode == "store":
        return bytes_read("load", re.sub(r"^(?:volatile )?(\S+) [^,]+", r"\1", operands))
    if fill := re.search(r"@llvm\.mem[\w.]+\(ptr [^,]*(%[-\w.]+),.*, i64 (\S+), i1", operands):
        return fill[1], fill[2]
    return None


class Module:
    """LLVM IR, as text."""

    def __init__(self, text: str, *, announces_stores: bool = False) -> None:
        self._text, self._announces_stores = text, announces_stores
        self._metadata = dict(re.findall(r"^!(\d+) = (.*)", text, re.MULTILINE))
        self._declared = set(re.findall(r"^declare[^@]*(@[-\w.$]+)", text, re.MULTILINE))
        self._marks: list[str] = []  # the place of each
        self._stand_in: list[str] = []  # the lines of the IR that becomes machine code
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
        """The IR for this machine, with its counters."""
        lines, output = iter(self._text.splitlines()), []
        for line in lines:
            if line.startswith("declare") and not re.search(rf"@llvm\.|{STAGE}", line):
                _check_portable(line)
            if not line.startswith("!"):
                self._stand_in.append(line)
            if not line.startswith(("target ", "!")):
                output.append(line)
            if line.startswith("define"):
                output += [*self._function(line, list(iter(lines.__next__, "}"))), "}"]
                self._stand_in.append("}")
        stand_in = _without_metadata("\n".join(self._stand_in))
        stand_in = stand_in.replace('"target-cpu"', '"no-jump-tables"="true" "target-cpu"')
        ways = machine.ways(clang(*ALLOCATE.split(), source=stand_in))
        for number, place in enumerate(self._marks):
            output += _segments(number, place, ways.get(number) or {machine.ENTRY: machine.Work()})
        text = _declare("\n".join(output), "@recorder_load", "ptr, i64")
        text = _declare(text, "@recorder_store", "ptr, i64")
        text = _declare(text, "@recorder_reach", "ptr")
        return _without_metadata(re.sub(r'"target-(cpu|features)"="[^"]*"', "", text))

    def _function(self, head: str, body: Sequence[str]) -> Iterator[str]:
        """Yields a function's body for this machine, and adds it to the stand-in."""
        # The pointers that are known not to lead to global memory.
        local = {"%2"} if re.search(rf"{STAGE}.* noalias [^,]*%2\b", head) else set()
        held: set[str] = set()  # values from the recorder's state
        pending: list[str] = []
        place, is_marked, is_empty = "no line", False, True  # the last two, of the basic block

        def reach() -> Iterator[str]:
            yield f"  call void @recorder_reach(ptr @mark.{len(self._marks)})"
            self._marks.append(place)
            yield from pending
            pending.clear()

        for line in body:
            if not (match := _INSTRUCTION.fullmatch(line)):  # a label, or a case of a switch
                yield from (*pending, line)
                pending.clear()
                self._stand_in.append(line)
                is_marked, is_empty = False, True
                continue
            result, opcode, operands = match.groups()
            if "@llvm.experimental.noalias" in operands:  # it names metadata, which is dropped
                continue
            base = _POINTER.search(operands) if opcode == "getelementptr" else None
            if opcode == "alloca" or (base and base[1] in local):
                local.add(result)
            if opcode in ("phi", "alloca"):
                yield line
                self._stand_in.append(line)
                continue
            if (read := bytes_read(opcode, operands)) and read[0] not in local:
                pending.append("  call void @recorder_load(ptr {}, i64 {})".format(*read))
            written = self._announces_stores and bytes_written(opcode, operands)
            if written and written[0] not in local:
                pending.append("  call void @recorder_store(ptr {}, i64 {})".format(*written))
            pending.append(line)
            own = self._place(operands.partition("!dbg !")[2].partition(",")[0])
            place = place if own == "no line" or own.endswith(":0") else own
            is_empty &= opcode == "br" and operands.startswith("label")
            if opcode in CASTS and operands.split()[1] in held:
                held.add(result)

            number = len(self._marks)
            if opcode in ("load", "store") and RECORDER_STATE in operands:
                if result:
                    held.add(result)
                    kind = operands.partition(",")[0]
                    self._stand_in.append(machine.free_value(result, kind, result))
            elif opcode == "call" and (free := FREE_CALLS.search(operands)):
                kind, arguments = machine.result_type(operands), machine.variables(operands)
                self._stand_in.append(machine.free_value(result, kind, free[0], arguments))
            elif opcode == "call" and "@recorder_count(" in operands:
                pass  # it stands for CANN's inline code, and brings its own count
            elif opcode == "call" and "@llvm." not in operands:
                if self._is_outside(operands):
                    self._stand_in += machine.instruction(number, result, operands, held)
                else:
                    self._stand_in += [machine.mark(number), line]
                is_marked = True
                yield from reach()
            elif opcode in ("br", "switch", "ret") and not is_marked and not is_empty:
                self._stand_in += [machine.mark(number), line]
                yield from reach()
            else:
                self._stand_in.append(line)
        yield from pending

    def _is_outside(self, call: str) -> bool:
        """Whether a call goes into the recorder, and not to a stage or other counted code."""
        callee = re.search(r"([%@][-\w.$]+)\(", call)
        return callee is not None and callee[1] in self._declared and STAGE not in callee[1]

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


def _segments(number: int, place: str, ways: Mapping[int, machine.Work]) -> Iterator[str]:
    """IR for a mark: a `recorder::Segment` for each way to it, shortest first, and an end."""
    data = place.encode() + b"\0"
    escaped = "".join(chr(b) if 35 <= b < 92 or 92 < b < 127 else f"\\{b:02X}" for b in data)
    yield f'@place.{number} = private constant [{len(data)} x i8] c"{escaped}"'
    items = []
    for before in sorted(ways, key=ways.__getitem__):
        counts = ", ".join(f"i32 {count}" for count in ways[before])
        after = "null" if before == machine.ENTRY else f"@mark.{before}"
        items.append(f"{SEGMENT} {{ {counts}, ptr @place.{number}, ptr {after}, i64 0, i64 0 }}")
    items.append(f"{SEGMENT} zeroinitializer")
    yield f"@mark.{number} = private global [{len(items)} x {SEGMENT}] [{', '.join(items)}]"


def _without_metadata(text: str) -> str:
    return re.sub(r",? ![a-z][\w.]* !\d+", "", text)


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
    parser.add_argument("-D", dest="macros", action="append", default=[])
    parser.add_argument("--user", action="store_true", help="the file exports its own entries")
    given = parser.parse_args()
    output = given.output.resolve()
    folders = [ROOT / "kernels/recorder/include", ROOT / "kernels/ascend", *given.folders]
    parsed = clang(
        *OPTIMISE.split(),
        *PARSE.split(),
        *(f"-isystem{TOOLCHAIN / 'lib' / folder}" for folder in HEADERS),
        *(f"-I{os.path.relpath(folder, ROOT)}" for folder in folders),
        *(f"-D{macro}" for macro in given.macros),
        *("-MMD", "-MF", f"{output}.d", "-MT", output, "-xc++"),
        source=given.source.read_text("utf-8") if given.user else with_entries(given.source),
    )
    _make_absolute(Path(f"{output}.d"))
    apart = Module(parsed).with_stages_apart(given.source.name)
    optimised = clang(*OPTIMISE.split(), "-xir", source=apart)
    host = f"--target={platform.machine()}-linux-gnu"
    flags = (host, "-O0", "-fPIC", "-Wno-override-module", "-c", "-o", output, "-xir")
    clang(*flags, source=Module(optimised, announces_stores=given.user).instrumented())


if __name__ == "__main__":
    main()
