"""`--no-skips`, which `.ci/run` passes, decides whether a skip fails. The variable CI does not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest
from tests.support import require

def test_tool():
    require(False, "the tool is missing")

@pytest.mark.skip
def test_marked():
    pass

@pytest.mark.skipif(True, reason="this CPU has no bf16")
def test_processor_by_mark():
    pass

def test_data():
    require(False, "the test data folder ../shared is missing")

def test_processor_by_call():
    pytest.skip("this CPU has no VNNI")
"""


@pytest.mark.parametrize(
    ("flags", "status", "summary"),
    [([], 0, "6 skipped in"), (["--no-skips"], 1, "1 failed, 3 skipped, 2 errors in")],
)
def test_only_the_flag_makes_a_skip_fail(tmp_path, flags, status, summary):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole_file.py").write_text("import pytest\npytest.importorskip('absent')\n")
    args = ["-m", "pytest", "-q", "-p", "tests.skips", "--continue-on-collection-errors", *flags]
    variables = {
        "CI": "true",
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    done = subprocess.run(
        [sys.executable, *args],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status and done.stdout.splitlines()[-1].startswith(summary), done
    assert "since the test data folder ../shared is missing:\n     1 of test_some.py" in done.stdout
