import ctypes

import numpy as np
import pytest

import im2cube
from im2cube.sim import KernelFault, KernelFile

SOURCE = """
#include "kernel_operator.h"
using namespace AscendC;

// Not a __cube__ kernel.
extern "C" __global__ __vector__ void scale(GM_ADDR data, uint32_t count, float factor) {
    GlobalTensor<float> global;
    global.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(data) + GetBlockIdx() * count);
    global.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
    LocalMemAllocator<Hardware::UB> allocator;
    auto given = allocator.Alloc<float>(count), scaled = allocator.Alloc<float>(count);
    DataCopy(given, global, count);
    PipeBarrier<PIPE_ALL>();
    Muls(scaled, given, factor, count);
    PipeBarrier<PIPE_ALL>();
    DataCopy(global, scaled, count);
}

__global__ __vector__ void mangled() {}
extern "C" __global__ __mix__(1, 1) void one_to_one() {}

extern "C" __global__ __mix__(1, 2) void speak(uint32_t count) {
    ascendc_assert(count > 0);
    ascendc_assert(count < 9, "%u is too many", count);
    if ASCEND_IS_AIV {
        printf("%d %d %u %.1f\\n", block_idx, GetBlockIdx(), DivCeil(count, 2), half(0.5f));
    }
}
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    path = tmp_path_factory.mktemp("my kernels") / 'scalé "1".asc'
    path.write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    return KernelFile(path)


def test_arrays_change_in_place_whatever_their_strides(kernels):
    data = np.arange(64, dtype=np.float32).reshape(8, 8)
    expected = data * 0.5
    kernels.run("scale", 4, data.T, 16, ctypes.c_float(0.5))
    np.testing.assert_array_equal(data, expected)


def test_a_trace_holds_each_distinct_instruction_once(kernels):
    trace = kernels.record("scale", 3, np.zeros(48, np.float32), 16, ctypes.c_float(2))
    assert (len(trace), len(trace.instructions)) == (15, 5)
    assert [stream.gm[0] for stream in trace.streams] == [0, 64, 128]
    assert trace.instructions[0].bypass_l2
    assert trace.instructions[0].site.endswith('scalé "1".asc:12')


def test_a_kernel_prints_and_asserts(kernels, capfd):
    kernels.run("speak", 2, 5)
    lines = sorted(capfd.readouterr().out.splitlines())
    assert lines == ["0 0 3 0.5", "0 1 3 0.5", "1 2 3 0.5", "1 3 3 0.5"]
    with pytest.raises(KernelFault, match=r"asc:24 .*ascendc_assert\(count < 9\) fails"):
        kernels.run("speak", 1, 9)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("absent", 1), "no kernel 'absent'"),
        (("scale", 1, None, 8, 1), "argument 2 of scale is a float of 4 bytes; got the int 1"),
        (("scale", 1, None, 2**32, ctypes.c_float()), "integer of 4 bytes; got the int 4294967296"),
        (("scale", 1, None, 8, ctypes.c_double()), "a float of 4 bytes; got a float of 8"),
        (("scale", 1, 0, 8, ctypes.c_float()), "argument 0 of scale must be an array"),
        (("scale", 1), "takes 3 arguments; got 0"),
        (("scale", 49, None, 0, 0), "1 to 48 blocks on Ascend910B2; got 49"),
        (("scale", 1, None, 8, 0.5), "argument 2 must be an array, an int or a ctypes value"),
    ],
)
def test_a_bad_launch_is_refused(kernels, arguments, words):
    with pytest.raises(im2cube.Error, match=words):
        kernels.run(*arguments)


def test_a_file_that_is_missing_or_does_not_compile(tmp_path):
    path = tmp_path / "reads.asc"
    with pytest.raises(im2cube.Error, match="cannot read"):
        KernelFile(path)
    path.write_text('#include "kernel_operator.h"\nvoid f() { AscendC::SoftMax(); }')
    with pytest.raises(
        im2cube.Error, match=r"(?s)none of the high-level API.*reads.asc:2.*SoftMax"
    ):
        KernelFile(path)
