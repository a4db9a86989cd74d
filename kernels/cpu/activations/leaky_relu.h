// Scales negative values.
#pragma once

INLINE Vec leaky_relu(Vec x, float slope, float) {
    return x < 0 ? x * slope : x;
}
