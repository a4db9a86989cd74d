"""bisheng is a Clang, so what a kernel issues must not depend on what C++ leaves to a compiler."""

import ctypes
import shutil
import subprocess
from dataclasses import fields

from im2cube import Session
from im2cube.a2.target.abi import kernels
from im2cube.common.files import bundled
from im2cube.common.options import Options
from im2cube.doctor.cases import CASES
from im2cube.sim import SimDriver, recorder
from tests.support import require

CLANG = shutil.which("clang++")


def issued(program):
    """Each core's calls with their parameters. Compilers number a call's lines differently."""
    arena = SimDriver(Options()).load(program)
    for trace in map(arena.trace, program.launches):
        calls = [
            [getattr(call, field.name) for field in fields(call) if field.name != "site"]
            for call in trace.instructions
        ]
        for stream in trace.streams:
            yield [calls[index] for index in stream.ids], stream.gm.tolist()


def test_clang_issues_the_same_calls_as_the_host_compiler(tmp_path, monkeypatch):
    require(CLANG, "needs clang++")
    native, built = recorder.library(), tmp_path / "kernels.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-I", bundled("include")]
    flags += ["-I", bundled("ascend")]
    source = ["-w", "-x", "c++", bundled("ascend") / "chain.asc", "-x", "none"]
    subprocess.run([CLANG, *flags, *source, recorder.library_path(), "-o", built], check=True)
    by_clang = ctypes.CDLL(str(built))
    for name in vars(native):
        if name.startswith("recorder_"):
            setattr(by_clang, name, getattr(native, name))

    seen = set()
    for case in CASES:
        if case.options.get("precision", "fp16") != "fp16":
            continue
        session = Session(case.model(), device="sim", **case.options)
        for executable in session.plan(case.feeds()).executables:
            expected = list(issued(executable.program))
            with monkeypatch.context() as patch:
                patch.setattr(recorder, "library", lambda: by_clang)
                is_same = list(issued(executable.program)) == expected
            assert is_same, case.name
            seen |= {launch.kernel for launch in executable.program.launches}
    assert seen == set(kernels())
