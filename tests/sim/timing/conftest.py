import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from im2cube.a2.target.chips import CHIPS
from im2cube.sim import recorder
from tests.sim.snippets import compile_plain
from tests.support import require

KINDS = {"multiply": "cube", "stores": "cube", "backlog": "cube", "barrier": "mix"}


@pytest.fixture(scope="session")
def record():
    """The trace of a kernel in probes.asc, unchecked: they work on memory that nothing wrote."""
    require(shutil.which("c++"), "needs a C++ compiler")
    library, arena = compile_plain(Path(__file__).with_name("probes.asc")), np.zeros(1, np.uint8)

    def trace(name, *arguments, blocks=1):
        call = partial(library[name], arena.ctypes, *arguments)
        kind = KINDS.get(name, "vector")
        return recorder.record(call, kind, blocks, arena, CHIPS["Ascend910B2"], 10**6)

    return trace
