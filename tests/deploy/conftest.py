import pytest

from tests.npu.fixtures import acl, cann, cann_home  # noqa: F401


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    """An empty folder on a machine with no CANN, until a test asks for the stand-in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
