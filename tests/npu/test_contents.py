"""The library that is built for one model. The stand-in card runs that library's own code."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from im2cube.a2.target.abi import headers
from im2cube.common.options import Options
from im2cube.errors import DeviceError
from im2cube.npu import NpuDriver, library
from im2cube.npu.build import build_library
from im2cube.npu.library import Contents
from im2cube.npu.toolkit import find_toolkit
from im2cube.sim import SimDriver
from tests.npu.small_net import open_net, program_of


def planned(**options):
    with open_net("sim", **{"fuse": True, **options}) as session:
        return program_of(session)


def result(driver, program):
    (given,), (wanted,) = program.inputs.values(), program.outputs.values()
    data = np.linspace(-1, 1, given.region.size // 4, dtype=np.float32).view(np.uint8)
    with closing(driver), closing(driver.load(program)) as arena:
        arena.write(given.region, data)
        arena.launch(program.launches)
        return arena.read(wanted.region).tobytes()


@pytest.fixture
def prebuilt(acl, tmp_path_factory, monkeypatch):
    """For the net in fp16, on a server with no compiler."""
    path = tmp_path_factory.getbasetemp() / "prebuilt.so"
    if not path.exists():
        build_library(find_toolkit(), [planned()], path)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    return path


def test_a_program_lists_the_values_that_its_tilings_use():
    def names(key, **options):
        codes = headers().enum(key.split(".")[1])
        bits = planned(**options).variants[key]
        return {name for name, code in codes.items() if bits >> code & 1}

    assert names("StageTiling.StageKind") == {"conv", "relayout"}
    assert names("ActivationTiling.ActivationKind") == {"none", "sigmoid"}
    assert names("RelayoutTiling.ElementType", precision="bf16") == {"bf16", "fp32"}


def test_a_prebuilt_library_needs_no_compiler(prebuilt):
    program = planned()
    assert result(NpuDriver(Options(), prebuilt), program) == result(SimDriver(Options()), program)


@pytest.mark.parametrize("options", [{"precision": "bf16"}, {"fuse": False}])
def test_a_program_that_it_does_not_cover_needs_one(prebuilt, options):
    with pytest.raises(DeviceError, match="bisheng"):
        result(NpuDriver(Options(), prebuilt), planned(**options))


def test_code_for_other_types_is_left_out_and_traps(prebuilt):
    unlisted = replace(planned(precision="bf16"), variants={})
    with pytest.raises(DeviceError, match="Trap"):
        result(NpuDriver(Options(), prebuilt), unlisted)


def test_a_library_of_other_sources_is_refused(prebuilt, monkeypatch):
    monkeypatch.setattr(library, "source_digest", lambda: "other")
    with pytest.raises(DeviceError, match=r"prebuilt\.so was built from other kernels"):
        NpuDriver(Options(), prebuilt)


def test_a_library_for_several_programs_covers_each():
    programs = [planned(), planned(precision="fp32"), planned(fuse=False)]
    assert all(Contents.of(programs).covers(Contents.of([each])) for each in programs)
