// alpha · x + beta, clipped to [0, 1].
#pragma once

INLINE Vec hard_sigmoid(Vec x, float alpha, float beta) {
    return clamp(multiply_add(x, splat(alpha), splat(beta)), Vec{}, splat(1));
}
