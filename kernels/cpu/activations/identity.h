// What a layer applies when it has no activation.
#pragma once

INLINE Vec identity(Vec x, float, float) {
    return x;
}
