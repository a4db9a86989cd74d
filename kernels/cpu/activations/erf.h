// The error function, as y / sqrt(1 + y²). The polynomial y is a minimax fit, within 5e-8 of the
// result up to 4, from where erf rounds to 1.
#pragma once

INLINE Vec erf(Vec x, float, float) {
    x = clamp(x, splat(-4), splat(4));
    const Vec y = x * polynomial(x * x, {2.18802116e-7f, -1.59288492e-6f, 2.51233018e-5f,
                                         9.33459372e-5f, 0.00146017643f, 0.0125898146f,
                                         0.0804802876f, 0.342219708f, 1.12837921f});
    return y / sqrt(y * y + 1.f);
}
