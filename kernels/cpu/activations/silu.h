// x times its sigmoid.
#pragma once

INLINE Vec silu(Vec x, float, float) {
    return x / (1.f + exp2(x * -kLog2E));
}
