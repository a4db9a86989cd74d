// x times the normal distribution function of x.
#pragma once

// Within 1e-7: Abramowitz and Stegun, formula 7.1.26.
INLINE Vec normal_cdf(Vec x) {
    const Vec z = at_least(x, -x) * 0.707106781f;
    const Vec t = 1.f / multiply_add(z, splat(0.3275911f), splat(1));
    const Vec series = polynomial(
        t, {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f, 0.f});
    const Vec tail = .5f * series * exp(-z * z);
    return x < 0 ? tail : 1.f - tail;
}

INLINE Vec gelu(Vec x, float, float) {
    return x * normal_cdf(x);
}
