import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import ModuleType

import pytest

from im2cube.common.files import bundled
from im2cube.common.options import Options
from im2cube.errors import DeviceError, SteppedDownWarning
from im2cube.npu import NpuDriver, card_present
from im2cube.npu.build import build_library, cached_library
from im2cube.npu.library import Contents, Library
from im2cube.npu.toolkit import Toolkit, find_toolkit
from tests.cli.support import cli
from tests.npu.fixtures import set_version

PLAIN = Contents.plain()
FUSED = Contents(("chain",), {"CastTiling.ElementType": 1})


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    return tmp_path / "my cache/im2cube/kernels"


def toolkit_running(folder, script):
    bisheng = folder / "bisheng"
    bisheng.write_text(f"#!/bin/sh\n{script}\n")
    bisheng.chmod(0o755)
    return Toolkit(folder, "9.0.0", bisheng)


def test_builders_that_start_together_compile_once(tmp_path, cache):
    script = f'echo >> {tmp_path}/log; echo half > "$3"; sleep 0.2; echo whole >> "$3"'
    toolkit = toolkit_running(tmp_path, script)
    with ThreadPoolExecutor(4) as pool:
        texts = set(pool.map(lambda _: cached_library(toolkit, PLAIN).read_text(), range(4)))
    assert texts == {"half\nwhole\n"}
    assert (tmp_path / "log").read_text() == "\n"


def test_sources_contents_and_toolkit_each_change_the_library(tmp_path, cache, monkeypatch):
    toolkit = toolkit_running(tmp_path, 'touch "$3"')
    one_kernel = replace(FUSED, kernels=("cast",))
    libraries = {cached_library(toolkit, PLAIN), cached_library(toolkit, one_kernel)}
    assert len(libraries) == 1
    libraries.add(cached_library(toolkit, FUSED))
    libraries.add(cached_library(toolkit, replace(FUSED, variants={"CastTiling.ElementType": 2})))
    libraries.add(cached_library(replace(toolkit, version="9.0.1"), PLAIN))
    monkeypatch.setattr("im2cube.npu.library.source_digest", lambda: "other")
    libraries.add(cached_library(toolkit, PLAIN))
    assert len(libraries) == 5


def test_a_failed_build_shows_the_error_and_leaves_nothing(tmp_path, cache):
    script = 'touch "$3"; echo chatter; echo "a:1: error: no"; ! grep -q cast.asc "$1"'
    with pytest.raises(DeviceError, match=r"bisheng could not .*:\na:1: error: no$"):
        cached_library(toolkit_running(tmp_path, script), PLAIN)
    assert [path.name for path in cache.iterdir()] == ["lock"]


def test_a_refusal_of_mixed_kernels_leaves_the_plain_ones(tmp_path, cache):
    flags = f"-I{bundled('ascend')} -I{bundled('include')}"
    (tmp_path / "acl").mkdir()
    (tmp_path / "acl/acl.h").touch()
    script = f'touch "$3"; ! c++ -E -xc++ {flags} -I{tmp_path} "$1" | grep -E "chain|conv_mixed"'
    toolkit = toolkit_running(tmp_path, script)
    with pytest.raises(DeviceError, match="--no-fuse"):
        cached_library(toolkit, FUSED)
    assert cached_library(toolkit, PLAIN).exists()
    with pytest.warns(SteppedDownWarning, match="only the plain kernels"):
        build_library(toolkit, None, tmp_path / "of a folder.so")
    assert (tmp_path / "of a folder.so").exists()


@pytest.mark.parametrize(
    ("version", "known"),
    [("9.0.0", False), ("unknown", False), ("9.1.0-beta.1", True), ("10.0", True)],
)
def test_batch_mode_is_asked_for_only_where_the_toolkit_has_it(tmp_path, cache, version, known):
    toolkit = replace(toolkit_running(tmp_path, 'cp "$1" "$3"'), version=version)
    assert ("#undef __schedmode__" not in cached_library(toolkit, FUSED).read_text()) == known


def test_a_kernel_too_large_for_direct_jumps_is_built_with_long_ones(tmp_path, cache):
    script = """case "$*" in
        *"-mllvm -cce-aicore-jump-expand=true"*) echo long > "$3" ;;
        *) seq -f "error %g" 30; echo "error: out of jump/jumpc imm range"; exit 1 ;;
    esac"""
    assert cached_library(toolkit_running(tmp_path, script), PLAIN).read_text() == "long\n"


def test_a_cache_that_cannot_be_made_only_warns(tmp_path, cache):
    cache.parents[1].touch()
    with pytest.warns(match=r"my cache.* cannot keep"):
        library = cached_library(toolkit_running(tmp_path, 'echo built >"$3"'), PLAIN)
    assert library.read_text() == "built\n"


def test_a_broken_library_is_named(tmp_path):
    (tmp_path / "broken.so").write_text("cut short")
    with pytest.raises(DeviceError, match=r"broken\.so.*delete"):
        Library(tmp_path / "broken.so")


def test_without_cann_npu_is_refused_at_once(no_cann, tmp_path):
    refusal = cli("run", tmp_path / "never read.onnx", "--device", "npu").refusal
    assert "CANN" in refusal and "set_env.sh" in refusal
    assert not card_present()


def test_an_old_toolkit_is_refused(tmp_path, monkeypatch):
    set_version(tmp_path, "8.1.RC1")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    with pytest.raises(DeviceError, match=r"version 8\.1\.RC1.* 9\.0 or later"):
        find_toolkit().compiler()


def test_a_missing_compiler_is_named(acl, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(DeviceError, match=r"bisheng.*set_env\.sh"):
        NpuDriver(Options())


@pytest.mark.parametrize(("module", "cause"), [(None, "set_env.sh"), (ModuleType("acl"), "hides")])
def test_a_missing_or_foreign_acl_is_named(cann, monkeypatch, module, cause):
    monkeypatch.setitem(sys.modules, "acl", module)
    assert not card_present()
    with pytest.raises(DeviceError, match=cause):
        NpuDriver(Options())
