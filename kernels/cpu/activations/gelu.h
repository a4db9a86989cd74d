// x times the normal distribution function of x. The polynomial is a minimax fit to the logarithm
// of that function's tail, within 1e-8 of the tail itself. Its even and odd terms are summed apart,
// which halves the wait for its result.
#pragma once

INLINE Vec gelu(Vec x, float, float) {
    const Vec a = at_most(abs(x), splat(16)), square = a * a;
    const Vec even = polynomial(
        square, {-2.83502057e-6f, -0.000186187195f, 0.00706339602f, -0.459208203f, -1.f});
    const Vec odd =
        polynomial(square, {3.93790729e-5f, -0.000136918716f, -0.052496161f, -1.1511052f});
    const Vec tail = exp2(multiply_add(a, odd, even));
    // Unlike a maximum with 0, this gives NaN for -Inf, as x times 0 does.
    const Vec positive = multiply_add(x, splat(.5f), abs(x) * .5f);
    return multiply_add(-a, tail, positive);
}
