import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support import SHARED, require

pytest_plugins = ["tests.hub", "tests.skips"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever modules are imported, and that depends on which
# tests a worker ran before. It has no setting for this, so pyproject.toml limits its version.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout with real weights, and files that other tools wrote.

    A clone lacks it, so a test that needs only some model or photo builds its own.
    """
    require(SHARED.is_dir(), "the test data folder ../shared is missing")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def bf16_even_if_slow():
    """Test the bf16 kernels on every processor that has them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("im2cube.cpu.device.BF16_SPEEDUP", 0)
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests out of the user's cache, and the user's cache out of tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
