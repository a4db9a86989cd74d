// The logistic function.
#pragma once

INLINE Vec sigmoid(Vec x, float, float) {
    return 1.f / (1.f + exp2(x * -kLog2E));
}
