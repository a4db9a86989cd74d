"""A stand-in CANN toolkit and card."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from im2cube.common.files import bundled, cache_folder
from im2cube.npu import pyacl, turns
from im2cube.sim.recorder import library_path
from tests.npu.strict_acl import StrictAcl
from tests.support import require

ROOT = Path(__file__).parents[2]


def set_version(home, version):
    (home / "x86_64-linux").mkdir(exist_ok=True)
    (home / "x86_64-linux/ascend_toolkit_install.info").write_text(f"version={version}\n")


def install_cann(home):
    shutil.copytree(Path(__file__).with_name("cann"), home)
    set_version(home, "9.0.0")
    (home / "recorder").symlink_to(bundled("include"))
    (home / "lib64").mkdir()
    (home / "lib64" / library_path().name).symlink_to(library_path())
    build = "c++ -std=c++17 -shared -fPIC -Iinclude -Irecorder ascendcl.cpp -o lib64/libascendcl.so"
    link = ["-Llib64", "-lim2cube_recorder", f"-Wl,-rpath,{home}/lib64"]
    subprocess.run([*build.split(), *link], cwd=home, check=True)


@pytest.fixture(scope="session")
def cann_home(tmp_path_factory):
    require(shutil.which("c++"), "the stand-in for bisheng needs c++")
    home = tmp_path_factory.getbasetemp() / "cann"
    if not home.exists():  # each conftest that imports this fixture has its own copy of it
        install_cann(home)
    return home


@pytest.fixture
def cann(cann_home, monkeypatch):
    """The environment that set_env.sh leaves, also for new processes."""
    monkeypatch.setenv("ASCEND_HOME_PATH", str(cann_home))
    monkeypatch.setenv("PATH", str(cann_home / "bin"), prepend=os.pathsep)
    for folder in (cann_home / "python", ROOT):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(turns, "FOLDER", cann_home)  # not the machine's own cards
    monkeypatch.setattr(pyacl, "LOG_SECONDS", 0)
    yield cann_home
    shutil.rmtree(cache_folder("verdicts"), ignore_errors=True)


@pytest.fixture
def acl(cann, monkeypatch):
    """A fresh card, on which the test must leave nothing behind."""
    module = StrictAcl()
    monkeypatch.setitem(sys.modules, "acl", module)
    yield module
    if module.leaks:
        gc.collect()
    assert not module.leaks


@pytest.fixture
def no_cann(monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
