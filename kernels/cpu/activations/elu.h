// x above 0, and alpha · (exp(x) - 1) below.
#pragma once

INLINE Vec elu(Vec x, float alpha, float) {
    return x < 0 ? (exp(x) - 1.f) * alpha : x;
}
