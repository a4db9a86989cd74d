// The hyperbolic tangent. 1 − 2 / (exp(2x) + 1) would lose all digits near 0, so there it is a
// minimax polynomial, within 5e-9 of the result.
#pragma once

INLINE Vec tanh(Vec x, float, float) {
    const Vec a = abs(x), square = x * x;
    const Vec series = polynomial(
        square, {-0.0057049053f, 0.0206390173f, -0.0537396947f, 0.13331442f, -0.333332819f});
    const Vec far = 1.f - 2.f / (exp2(a * (2 * kLog2E)) + 1.f);
    const Vec size = a < .625f ? multiply_add(a * square, series, a) : far;
    return Vec(Integers(size) | (Integers(x) ^ Integers(a)));
}
