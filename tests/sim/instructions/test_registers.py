"""The registers that outlive a kernel: what each does, and that `SetRegisters` restores it."""

import re

import numpy as np
import pytest

from im2cube.common.files import bundled
from im2cube.sim import KernelFault
from tests.sim.snippets import Snippets, fractals

snippet = Snippets(prelude='#include "common/basics.h"')

# p is the bit of CTRL to flip (0 for none), Load3D's repeats, and whether to set both back.
CHANGE = """
    set_ctrl(get_ctrl() ^ (p[0] ? 1ULL << p[0] : 0));
    if ASCEND_IS_AIC { SetLoadDataRepeat(LoadDataRepeatParam(0, p[1], 0)); }
    if (p[2]) { im2cube::SetRegisters(); }
"""
SQUARE = snippet(
    "cube",
    CHANGE
    + """DataCopy(L1<float>(), Gm<float>(x), 128); DRAIN;
    LoadData2DParams one(0, 1, 1, 0, 0, false, 0);
    LoadData(L0A<float>(), L1<float>(), one); LoadData(L0B<float>(), L1<float>(), one); DRAIN;
    LoadData3DParamsV2<float> window;
    window.l1H = 1, window.l1W = window.mExtension = 16, window.channelSize = window.kExtension = 8;
    DataCopy(L1<float>(), Gm<float>(x + 512), 128); DRAIN;
    LoadData(L0A<float>(), L1<float>(), window); DRAIN;
    Mmad(L0C<float>(), L0A<float>(), L0B<float>(), MmadParams(16, 16, 8, 0, false, true)); DRAIN;
    Fixpipe(Gm<float>(y), L0C<float>(), FixpipeParamsV220(16, 16, 16, 16, false));""",
)
DOUBLE_AND_CAST = snippet(
    "vector",
    CHANGE
    + """DataCopy(Ub(), Gm(x), 32); DRAIN;
    Add(Ub(), Ub(), Ub(), 32); DRAIN;
    Cast(Ub<int8_t>(64), Ub(), RoundMode::CAST_RINT, 32); DRAIN;
    DataCopy(Gm(y), Ub(), 32); DataCopy(Gm<int8_t>(z), Ub<int8_t>(64), 32);""",
)
# Load3D leaves rows 2 to 15 undefined. p is the overflow mode, and the rows that Mmad takes.
RAGGED = snippet(
    "cube",
    """AscendCUtils::SetOverflow(p[0]);
    DataCopy(L1(), Gm(x), 256); DRAIN;
    LoadData3DParamsV2<half> window;
    window.l1H = 1, window.l1W = window.mExtension = 2, window.channelSize = window.kExtension = 16;
    LoadData(L0A(), L1(), window); LoadData(L0B(), L1(), LoadData2DParams(0, 1, 1, 0, 0, false, 0));
    DRAIN; Mmad(L0C<float>(), L0A(), L0B(), MmadParams(p[1], 16, 16, 0, false, true));""",
)


@pytest.mark.parametrize("restores", [False, True])
@pytest.mark.parametrize(("bit", "repeats", "changed"), [(46, 1, 3.0), (0, 0, 1.0)])
def test_hf32_rounds_and_a_load3d_of_no_repeats_loads_nothing(bit, repeats, changed, restores):
    exact, result = 3 + 2.0**-12, np.zeros((16, 16), np.float32)
    matrices = [fractals(np.eye(16, 8, dtype=np.float32) * each) for each in (1, exact)]
    SQUARE(np.stack(matrices), result, p=[bit, repeats, restores])
    assert result[0, 0] == (exact if restores else changed)


@pytest.mark.parametrize("restores", [False, True])
@pytest.mark.parametrize(("bit", "changed"), [(48, (65504, 127)), (59, (np.inf, -56))])
def test_floats_saturate_and_integers_wrap(bit, changed, restores):
    doubled, cast = np.zeros(32, np.float16), np.zeros(32, np.int8)
    DOUBLE_AND_CAST(np.float16([6e4, 100] * 16), doubled, cast, p=[bit, 1, restores])
    assert (doubled[0], cast[1]) == ((np.inf, 127) if restores else changed)


def test_undefined_operands_are_a_fault_while_mmad_saturates():
    RAGGED(p=[0, 2])
    RAGGED(p=[1, 3])
    with pytest.raises(KernelFault, match="undefined values while it saturates"):
        RAGGED(p=[0, 3])


def test_every_kernel_sets_the_registers_before_its_work():
    text = "".join(path.read_text() for path in bundled("ascend").glob("*.asc"))
    starts = re.findall(r"__global__[^{]*\{\n((?:.*\n){3})", text)
    assert len(starts) > 20 and all("SetRegisters();" in start for start in starts)
