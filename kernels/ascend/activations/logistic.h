// Activations built on the logistic function.
#pragma once

#include "../common/activation_base.h"

namespace im2cube {

struct SigmoidActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 1;
    static constexpr uint32_t PASSES = 7;
    __aicore__ inline void Apply() const {
        Linear(scratch, x, -1.0f, 0.0f);
        Set(x, 1.0f);
        Logistic(x, scratch);
    }
};

struct SiluActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 1;
    static constexpr uint32_t PASSES = 6;
    __aicore__ inline void Apply() const {
        Linear(scratch, x, -1.0f, 0.0f);
        Logistic(x, scratch);
    }
};

}  // namespace im2cube
