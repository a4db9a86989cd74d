// One position of a linear Resize on one axis.
#pragma once

#include "basics.h"

namespace im2cube {

struct TapsTiling {
    uint32_t low;
    uint32_t high;
    float weight;  // of `high`
};

}  // namespace im2cube
