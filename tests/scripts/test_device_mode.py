import shutil

import pytest

from scripts.check.device_mode.check import faults
from tests.support import require

KERNEL = """#include <numeric>
#include "common/basics.h"
namespace im2cube {
struct Pair { uint32_t first, second; };
__aicore__ inline uint32_t Twice(uint32_t x) { return 2 * x; }
struct Scaler {
    __aicore__ inline Scaler(uint32_t count) : scale(static_cast<int32_t>(count)) {}
    float scale;
};
__aicore__ inline void Run(GM_ADDR arena, uint32_t count, half bound) {
    __gm__ Pair* pair = reinterpret_cast<__gm__ Pair*>(arena);
    const Pair copy = {pair->first, pair->second};
    const uint32_t least = MinOf(Twice(count), copy.first);
    const float scale = Scaler(least).scale * 0.1f + static_cast<float>(bound);
    Duplicate(LocalTensor<float>(), scale, static_cast<int32_t>(scale));
}
}
extern "C" __global__ __vector__ void planted(GM_ADDR arena, uint32_t count, half bound) {
    im2cube::Run(arena, count, bound);
}
"""
# What is replaced, by what, and the line and words of the refusal.
FAULTS = {
    "host helper": ("__aicore__ inline uint32_t Twice", "inline uint32_t Twice", 13, "__host__"),
    "host constructor": ("__aicore__ inline Scaler", "Scaler", 14, "__host__"),
    "std call": ("MinOf", "std::gcd", 13, "__host__"),
    "dropped __gm__": ("__gm__ Pair", "Pair", 11, "reinterpret_cast"),
    "struct from __gm__": ("{pair->first, pair->second}", "*pair", 12, "no matching constructor"),
    "unsigned to float": ("static_cast<int32_t>(count)", "count", 7, "unsigned integer to float"),
    "float to unsigned": ("<int32_t>(scale)", "<uint32_t>(scale)", 15, "float to an unsigned"),
    "double": ("0.1f", "0.1", 14, "no double"),
    "half arithmetic": ("(bound);\n    Dup", "(bound * bound);\n    Dup", 14, "deleted operator"),
    "lambda": ("Twice(count)", "[&] { return count; }()", 13, "no lambdas"),
    "indirect call": ("Twice(count)", "(count ? Twice : nullptr)(count)", 13, "no indirect"),
}


@pytest.fixture
def check(tmp_path):
    require(shutil.which("clang++"), "the check needs clang")

    def check(text):
        (tmp_path / "planted.asc").write_text(text)
        return "\n".join(faults([tmp_path / "planted.asc"]))

    return check


def test_a_sound_kernel_passes(check):
    assert check(KERNEL) == ""


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_refused_with_its_line(check, fault):
    old, new, line, words = FAULTS[fault]
    refusal = check(KERNEL.replace(old, new))
    assert f"planted.asc:{line}:" in refusal and words in refusal
