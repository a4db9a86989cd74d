import ctypes

import numpy as np
import pytest

import im2cube
from im2cube.errors import InputError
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

#include "kernel_operator_list_tensor_intf.h"
__global__ __vector__ void number(GM_ADDR tensors, uint32_t more) {
    ListTensorDesc list(tensors);
    uint64_t shape[2];
    TensorDesc<int32_t> desc;
    desc.SetShapeAddr(shape);
    for (uint32_t i = 0; i < list.GetSize() + more; ++i) {
        list.GetDesc(desc, i);
        *list.GetDataPtr<int32_t>(i) = 100 * desc.GetIndex() + 10 * shape[0] + desc.GetShape(1);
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


def test_a_list_of_arrays_is_a_list_of_tensors(kernels):
    arrays = [np.zeros(shape, np.int32) for shape in ((1, 2), (3, 4), (5, 6))]
    kernels.run("number", 1, arrays, 0)
    assert [each[0, 0] for each in arrays] == [12, 134, 256]
    with pytest.raises(KernelFault, match="the list has no such tensor"):
        kernels.run("number", 1, arrays, 1)
    for wrong in ([], [1], [arrays[0], arrays[0][0]]):
        with pytest.raises(InputError, match="arrays of one rank"):
            kernels.run("number", 1, wrong, 0)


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


AS_PEOPLE_WRITE = """
#include <cassert>
#include "acl/acl.h"
#include "kernel_operator.h"
struct Tiling { uint32_t first, step; };
#define NOTE(out, value) out[16 * AscendC::GetBlockIdx()] = value

__global__ __aicore__ void by_value(__gm__ int* out, Tiling t) { NOTE(out, t.first + t.step); }
namespace mine {
extern "C" __global__ __aicore__ void by_pointer(__gm__ int* out, GM_ADDR tiling) {
    REGISTER_TILING_DEFAULT(Tiling);
    GET_TILING_DATA(t, tiling);
    assert(t.step > 0);
    NOTE(out, t.first * t.step);
}
}
template <int N>
__global__ __aicore__ void paired(__gm__ int* out) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
    if ASCEND_IS_AIV NOTE(out, N + EXTRA);
}
int main() {
    aclInit(nullptr);
    paired<1><<<8, nullptr,
                nullptr>>>(nullptr);
}
"""


class Tiling(ctypes.Structure):
    _fields_ = (("first", ctypes.c_uint32), ("step", ctypes.c_uint32))


def test_entries_as_people_write_them(tmp_path):
    (path := tmp_path / "own.asc").write_text(AS_PEOPLE_WRITE)
    file = KernelFile(path, defines={"EXTRA": 10})

    def noted(name, *arguments):
        out = np.zeros(64, np.int32)
        file.run(name, 2, out, *arguments)
        return out[::16].tolist()

    assert noted("by_value", Tiling(3, 4)) == [7, 7, 0, 0]
    assert noted("by_pointer", Tiling(3, 4)) == [12, 12, 0, 0]
    assert noted("paired<5>") == [15] * 4
    with pytest.raises(KernelFault, match=r"own.asc:13 .*assertion fails"):
        noted("by_pointer", Tiling(3, 0))
    with pytest.raises(im2cube.Error, match="is a template"):
        noted("paired")


def test_a_folder_may_have_any_name(tmp_path):
    (folder := tmp_path / 'a\tb\n"c" é').mkdir()
    (path := folder / "own.asc").write_text(
        "__global__ __aicore__ void stop() { AscendC::Trap(); }"
    )
    with pytest.raises(KernelFault, match=r"é/own.asc:1 .*calls Trap"):
        KernelFile(path).run("stop", 1)


def test_bench_counts_scalar_work_or_says_that_it_does_not(tmp_path, monkeypatch):
    (path := tmp_path / "spin.asc").write_text(
        "__global__ __aicore__ void spin(__gm__ uint32_t* data) {"
        "  uint32_t v = 1, n = data[0]; while (n--) v = v * v + n; data[1] = v; }"
    )
    file, few, many = KernelFile(path), np.uint32([10, 0]), np.uint32([10_000, 0])
    assert file.bench("spin", 1, many).device_us > file.bench("spin", 1, few).device_us + 5
    assert many[1] == 0
    monkeypatch.setattr("im2cube.sim.compiler._ZIGLANG", "absent")
    with pytest.warns(UserWarning, match="scalar work of spin is not counted"):
        assert "not counted" in KernelFile(path).bench("spin", 1, many).layers[0].step.tiling
