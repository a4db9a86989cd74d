from dataclasses import replace

import numpy as np
import pytest

import im2cube
from im2cube.a2.program import Region
from im2cube.common.files import cache_folder
from im2cube.common.options import Options
from im2cube.sim import KernelFault, SimDriver, execution, recorder
from im2cube.sim.races import global_memory
from tests.a2.support import program_of, sim_session
from tests.models import Net


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture(scope="module")
def small():
    net = Net()
    return net, net.conv(net.input((1, 16, 8, 8)), 16, 16, 3)


@pytest.fixture(scope="module")
def program(small):
    return program_of(*small, fuse=False)


def load(program, **options):
    return SimDriver(Options(**options)).load(program)


def profile(program, timeline=False, **options):
    return load(program, **options).profile(warmup=0, repeats=1, timeline=timeline)


def test_profiling_executes_nothing(program, monkeypatch):
    monkeypatch.delattr(execution.TraceRunner, "run")
    assert profile(program).timing == "modelled"


def test_a_second_profile_records_nothing(program, monkeypatch):
    first = profile(program)
    assert any(step.timeline for step in profile(program, timeline=True).steps)
    monkeypatch.delattr(recorder, "record")
    assert profile(program) == first


def test_other_options_or_constants_are_worked_out_afresh(program):
    first = profile(program)
    assert profile(program, launch_us=50.0).samples_us > first.samples_us
    profile(replace(program, constants=bytes(len(program.constants))))
    assert len(list(cache_folder("sim").iterdir())) == 3


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format_version": 2, "profile": 0}', '{"format_version": 1}']
)
def test_an_unusable_cache_entry_is_made_again(program, text):
    first = profile(program)
    (entry,) = cache_folder("sim").iterdir()
    entry.write_text(text)
    assert profile(program) == first
    assert entry.read_text() != text


def test_a_cache_that_cannot_be_written_does_no_harm(program, tmp_path):
    (tmp_path / "im2cube").touch()
    assert profile(program).samples_us[0] > 0


def test_a_fault_names_the_node_and_the_line_every_time(program):
    (conv,) = (step for step in program.steps if step.summary.nodes)
    (output,) = conv.outputs.values()
    constants = program.constants.ljust(output.region.offset + output.region.size, b"\0")
    broken = replace(program, constants=constants, launches=conv.launches)
    for _ in range(2):
        with pytest.raises(
            KernelFault, match=r"conv1: Fixpipe at kernels/ascend/\S+:\d+ .* may not write"
        ):
            profile(broken)


def test_an_input_that_was_never_written_is_traced_to_its_reader(program):
    arena, (output,) = load(program), program.outputs.values()
    arena.launch(program.launches)
    assert len(arena.read(Region(0, 8))) == 8
    with pytest.raises(KernelFault, match=r"undefined memory: .* DataCopy\w* at kernels/ascend/"):
        arena.read(output.region)


@pytest.mark.parametrize("bits", [0x7FC00000, 0xFFFFFFFF])
def test_a_nan_in_the_input_is_no_fault(small, bits):
    net, output = small
    x = np.full_like(net.feeds["x"].view(np.uint32), bits).view(np.float32)
    assert np.isnan(sim_session(net, output).run(None, {"x": x})[0]).all()


@pytest.mark.parametrize(
    ("module", "limit"),
    [(recorder, "MAX_RECORDS"), (recorder, "MAX_DISTINCT"), (global_memory, "MAX_BURSTS")],
)
def test_too_large_a_program_is_refused(program, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(im2cube.Error, match=r"simulator \w+ at most .* smaller batch"):
        profile(program)
