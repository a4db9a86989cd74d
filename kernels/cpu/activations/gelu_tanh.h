// x · (1 + tanh(u)) / 2 = x / (1 + exp(-2u)), where u = sqrt(2 / pi) · (x + 0.044715 x³).
#pragma once

INLINE Vec gelu_tanh(Vec x, float, float) {
    return x /
           (1.f + exp2(x * polynomial(x * x, {-0.0713548163f * kLog2E, -1.59576912f * kLog2E})));
}
