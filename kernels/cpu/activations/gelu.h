// x times the normal distribution function of x. The polynomial is a minimax fit to the logarithm
// of that function's tail, within 1e-8 of the tail itself, and it falls without end.
#pragma once

INLINE Vec gelu(Vec x, float, float) {
    const Vec tail = exp2(
        polynomial(abs(x), {-2.83502057e-6f, 3.93790729e-5f, -0.000186187195f, -0.000136918716f,
                            0.00706339602f, -0.052496161f, -0.459208203f, -1.1511052f, -1.f}));
    return x * (x < 0 ? tail : 1.f - tail);
}
