"""Refuse what the host compiler accepts in a kernel and bisheng does not. Needs only clang.

    python scripts/check/device_mode/check.py [FILE.asc ...]

Without files it checks every kernel of the checkout. The kernels are compiled as CUDA device code,
over the recorder's headers. Their LLVM IR is then searched for what the scalar unit lacks.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from im2cube.common.files import bundled

KERNELS = Path(__file__).resolve().parents[3] / "kernels"
INCLUDES = (
    Path(__file__).resolve().with_name("include"),
    KERNELS / "recorder/include",
    KERNELS / "ascend",
    bundled("ascend"),  # for the generated lists
)
CLANG = (
    "clang++ -std=c++17 -x cuda --cuda-device-only -nocudainc -nocudalib -w -ferror-limit=5"
    " -Xclang -fno-cuda-host-device-constexpr -Xclang -fcuda-allow-variadic-functions"
    " -O0 -gline-tables-only -S -emit-llvm -o - -"
)
REFUSED = {
    r" double[ ,]": "the scalar unit has no double",
    r" uitofp ": "no cast from an unsigned integer to float: go through a signed one",
    r" fptoui ": "no cast from float to an unsigned integer: go through a signed one",
    r" call [^@\n]*%[\w.]+\(": "no indirect calls",
    r" call .*@\"?_ZZ\S*(?:Ul\w*E\d*_|\$_\d+)": "no lambdas",
}


def faults(sources: Sequence[Path]) -> list[str]:
    """Each as `file:line: error: why`, or as clang words it."""
    unit = "".join(f'#include "{path.resolve()}"\n' for path in sources)
    command = [*CLANG.split(), *(f"-I{folder}" for folder in INCLUDES)]
    done = subprocess.run(command, input=unit, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return [done.stderr]
    return list(dict.fromkeys(_refused_in(done.stdout)))


def _refused_in(ir: str) -> Iterator[str]:
    nodes = dict(re.findall(r"^(!\d+) = (.*)", ir, re.MULTILINE))

    def field(node: str, name: str) -> str:
        return re.findall(rf'\b{name}: ("[^"]*"|[!\d]+)', nodes[node])[0].strip('"')

    for pattern, why in REFUSED.items():
        for at in re.findall(rf"{pattern}.*!dbg (!\d+)$", ir, re.MULTILINE):
            file = field(field(field(at, "scope"), "file"), "filename")
            if "recorder/include" not in file:
                yield f"{file}:{field(at, 'line')}: error: {why}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    found = faults(parser.parse_args().files or sorted((KERNELS / "ascend").glob("*.asc")))
    for fault in found:
        print(fault, file=sys.stderr)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
