from contextlib import ExitStack

import pytest

from im2cube.cpu import features
from im2cube.cpu.run.runner import ArenaPool
from tests.cpu.machines import SMALL_BUDGETS, Machine


def pytest_addoption(parser):
    parser.addoption("--replay", help="run the CPU kernels through this command")
    parser.addoption("--instruction-set", action="append", help="default: all that run here")


def pytest_generate_tests(metafunc):
    if "machine" in metafunc.fixturenames:
        names = metafunc.config.getoption("instruction_set", None) or features().instruction_sets
        metafunc.parametrize("machine", names, indirect=True)


@pytest.fixture(autouse=True)
def used_arenas(monkeypatch):
    """Plans share their arena, so no result may depend on what it held: here, NaNs."""
    take = ArenaPool.take

    def take_used(self, size):
        (arena := take(self, size))[:size] = 0xFF
        return arena

    monkeypatch.setattr(ArenaPool, "take", take_used)


@pytest.fixture
def small_budgets():
    with ExitStack() as patches:
        for patch in SMALL_BUDGETS:
            patches.enter_context(patch)
        yield


@pytest.fixture
def machine(request, small_budgets):
    return Machine(request.param, request.config.getoption("replay", None))
