import shutil

import pytest

from im2cube.a2.target.abi import kernels
from im2cube.common.files import bundled
from tests.cli.support import cli
from tests.npu.fixtures import set_version


@pytest.fixture
def headers_only(cann, tmp_path, monkeypatch):
    """An old toolkit, whose bisheng is of no use. The recorder's headers stand in for its own."""
    set_version(tmp_path, "8.1.RC1")
    shutil.copytree(bundled("include"), tmp_path / "tools/tikicpulib/lib/include")
    shutil.copytree(cann / "include/acl", tmp_path / "include/acl")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    return tmp_path / "tools/tikicpulib/lib/include"


def test_bisheng_is_used_where_it_exists(cann):
    report = cli("doctor", "--check-kernels", "--json", "-").json
    assert report["passed"] and report["compiler"] == "bisheng"
    assert report["kernels"] == list(kernels())


def test_the_host_compiler_is_used_elsewhere(headers_only):
    result = cli("doctor", "--check-kernels")
    assert result.status == 0
    assert "compile against CANN 8.1.RC1, with the host compiler" in result.out


def test_a_call_that_the_headers_lack_fails_with_its_line(headers_only):
    with (headers_only / "kernel_operator.h").open("a") as header:
        header.write("#define Mmad NoSuchCall\n")
    result = cli("doctor", "--check-kernels")
    assert result.status == 1
    assert "NoSuchCall" in result.out and str(bundled("ascend")) in result.out


def test_a_toolkit_that_lacks_a_header_is_blamed_and_not_the_kernels(headers_only, tmp_path):
    (tmp_path / "include/acl/acl.h").unlink()
    refusal = cli("doctor", "--check-kernels").refusal
    assert "is incomplete" in refusal and "acl/acl.h" in refusal


def test_without_headers_or_toolkit_it_is_refused(headers_only, monkeypatch):
    shutil.rmtree(headers_only)
    assert "tikicpulib" in cli("doctor", "--check-kernels").refusal
    monkeypatch.delenv("ASCEND_HOME_PATH")
    assert "set_env.sh" in cli("doctor", "--check-kernels").refusal
