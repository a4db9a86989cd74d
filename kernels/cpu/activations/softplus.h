// log(1 + exp(x)), in a form that neither overflows nor loses the digits of a small result.
#pragma once

INLINE Vec softplus(Vec x, float, float) {
    return at_least(x, Vec{}) + log1p(exp(-abs(x)));
}
