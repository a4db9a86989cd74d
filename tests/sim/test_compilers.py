"""bisheng is a Clang, so what a kernel issues must not depend on what C++ leaves to a compiler."""

import shutil
from dataclasses import fields

from im2cube import Session
from im2cube.a2.target.abi import STAGES, headers, kernels
from im2cube.common.files import bundled
from im2cube.common.options import Options
from im2cube.doctor.cases import CASES
from im2cube.sim import SimDriver
from im2cube.sim.instructions.sync import ScalarLoad
from tests.sim.snippets import compile_plain
from tests.support import require


def issued(program, builds):
    """Each core's calls with their parameters. Compilers number a call's lines differently."""
    arena = SimDriver(Options()).load(program)
    arena.kernels = builds
    for trace in map(arena.trace, program.launches):
        calls = [
            [getattr(call, field.name) for field in fields(call) if field.name != "site"]
            for call in trace.instructions
        ]
        is_call = ~trace.is_a(ScalarLoad)
        for stream in trace.streams:
            kept = is_call[stream.ids]
            yield [calls[index] for index in stream.ids[kept]], stream.gm[kept].tolist()


def kernels_run(program):
    """Those that it launches, and those that are stages of its chains."""
    stages, codes = program.variants.get(STAGES, 0), headers().enum("StageKind")
    staged = (
        k.name for k in kernels().values() if k.stage_kind and stages >> codes[k.stage_kind] & 1
    )
    return {*staged, *(launch.kernel for launch in program.launches)}


def test_the_host_compiler_issues_the_same_calls_as_the_counted_build():
    require(shutil.which("c++"), "needs a C++ compiler")
    library = compile_plain(bundled("ascend") / "chain.asc")
    builds = {name: library[name] for name in kernels().keys() - {"probe"}}  # it is no stage

    seen = set()
    for case in CASES:
        if case.options.get("precision", "fp16") != "fp16":
            continue
        session = Session(case.model(), device="sim", **case.options)
        for executable in session.plan(case.feeds()).executables:
            program = executable.program
            is_same = list(issued(program, builds)) == list(issued(program, {}))
            assert is_same, case.name
            seen |= kernels_run(program)
    assert seen == set(builds)
