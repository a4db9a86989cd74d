// The hyperbolic tangent. 2 · sigmoid(2x) − 1 would lose all digits near 0, so this takes a Padé
// approximant at x / 8, and doubles the argument three times. From 10 on, tanh rounds to 1.
#pragma once

INLINE Vec tanh(Vec x, float, float) {
    const Vec y = clamp(x, splat(-10), splat(10)) * .125f;
    Vec t = y * polynomial(y * y, {1.f, 105.f, 945.f}) / polynomial(y * y, {15.f, 420.f, 945.f});
    UNROLL for (int i = 0; i < 3; ++i) {
        t = (t + t) / multiply_add(t, t, splat(1));
    }
    return t;
}
