// x times its hard sigmoid.
#pragma once

#include "hard_sigmoid.h"

INLINE Vec hard_swish(Vec x, float alpha, float beta) {
    return x * hard_sigmoid(x, alpha, beta);
}
