// x · tanh(softplus(x)) = x · n / (n + 2), where n = exp(x) · (exp(x) + 2). From 20 on, it is x.
#pragma once

INLINE Vec mish(Vec x, float, float) {
    const Vec power = exp(at_most(x, splat(20)));
    const Vec n = power * (power + 2.f);
    return x * (n / (n + 2.f));
}
