"""Mmad takes two rows at least, and the kernels define both, whether it saturates or not."""

import pytest

from im2cube import Session
from im2cube.doctor.cases import Case
from im2cube.sim.instructions.cube import Mmad
from tests.support import relative_l2

CONV = "y = Conv<pads=[1,1,1,1], strides=[{0},{0}]>(x, w)"
BLOCK = "a = Conv{}(x, w); b = Relu(a); y = Conv<group=16, pads=[1,1,1,1]>(b, v)"
CASES = [
    *(
        Case("conv", CONV.format(stride), {"w": (16, 16, 3, 3)}, x=(1, 16, *size))
        for size, stride in (((1, 1), 1), ((1, 33), 2), ((7, 7), 1), ((17, 1), 1), ((33, 33), 2))
    ),
    Case("block", BLOCK.format(""), {"w": (16, 16, 1, 1), "v": (16, 1, 3, 3)}, x=(1, 16, 1, 1)),
    Case("stem", BLOCK.format(""), {"w": (16, 3, 3, 3), "v": (16, 1, 3, 3)}, x=(1, 3, 3, 19)),
    Case("matmul", "t = Transpose<perm=[0,2,1]>(x); y = MatMul(x, t)", {}, x=(2, 1, 40)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name} {case.x}")
def test_a_last_tile_of_one_row_multiplies_nothing_undefined(case, monkeypatch):
    monkeypatch.setattr(Mmad, "_minds_nan", True)
    result, expected = (
        Session(case.model(), device, guard=False).run(None, case.feeds())[0]
        for device in ("sim", "numpy")
    )
    assert relative_l2(result, expected) < 2e-3
