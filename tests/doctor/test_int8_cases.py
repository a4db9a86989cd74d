"""Each INT8 case of the self-test fails on a chip that reads the manual another way."""

import numpy as np
import pytest

from im2cube.common.options import Options
from im2cube.doctor.cases import CASES
from im2cube.doctor.selftest import try_case
from im2cube.sim import numerics
from im2cube.sim.instructions.fixpipe import Fixpipe, Parameters
from im2cube.sim.instructions.loads import Load3D


def after(owner, name, change):
    """A fault that changes an object once its method has run."""

    def plant(patch):
        method = getattr(owner, name)
        patch.setattr(owner, name, lambda self, *args: method(self, *args) or change(self))

    return plant


def offset_first(patch):
    to_bytes = Parameters.to_bytes
    patch.setattr(
        Parameters, "to_bytes", lambda p, x: to_bytes(p, np.rint(x + p.offset) - p.offset)
    )


def relu_last(patch):
    execute = Fixpipe.execute

    def late(self, *views):
        relu, self.relu = self.relu, False
        execute(self, *views)
        self.relu = relu
        for target in views[::3] if relu else ():
            np.maximum(target, 0, out=target)

    patch.setattr(Fixpipe, "execute", late)


def nine_bits(parameters):
    parameters.scale = (parameters.scale.view(np.uint32) & 0xFFFF_C000).view(np.float32)


def wrapping_cast(patch):
    convert = numerics.convert

    def wrap(values, dtype, rounding, wraps=False):
        return convert(values, dtype, rounding, wraps=wraps or dtype == np.int8)

    patch.setattr(numerics, "convert", wrap)


FAULTS = [
    ("ties before an odd offset", offset_first),
    (
        "offset of -128",
        after(Parameters, "__init__", lambda p: setattr(p, "offset", p.offset % 512)),
    ),
    ("offset of -128", after(Parameters, "__init__", nine_bits)),
    ("ReLU before the offset", relu_last),
    ("padding", after(Load3D, "__init__", lambda load: setattr(load, "padding_bits", 0))),
    ("saturation", wrapping_cast),
    (
        "ties on the Vector cores",
        lambda patch: patch.setitem(
            numerics._TO_WHOLE,
            numerics.RoundMode.RINT,
            numerics._TO_WHOLE[numerics.RoundMode.ROUND],
        ),
    ),
]


@pytest.mark.parametrize(("name", "plant"), FAULTS, ids=[name for name, _ in FAULTS])
def test_the_case_fails(name, plant, monkeypatch):
    (case,) = (case for case in CASES if case.name.startswith(f"int8 {name},"))
    plant(monkeypatch)
    outcome = try_case(case, Options(device="sim"))
    assert outcome.status == "fail" and outcome.error is not None, outcome.detail
