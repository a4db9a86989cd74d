// Clip, and also Relu, whose upper bound is infinite.
#pragma once

INLINE Vec clip(Vec x, float low, float high) {
    return clamp(x, splat(low), splat(high));
}
