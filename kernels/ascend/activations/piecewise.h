// Activations built on a piecewise linear function.
#pragma once

#include "../common/activation_base.h"

namespace im2cube {

struct LeakyReluActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 0;
    static constexpr uint32_t PASSES = 1;
    __aicore__ inline void Apply() const {
        LeakyRelu(x, x, alpha, count);
        PipeBarrier<PIPE_V>();
    }
};

struct HardSigmoidActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 0;
    static constexpr uint32_t PASSES = 4;
    __aicore__ inline void Apply() const {
        Linear(x, x, alpha, beta);
        ClampTo(x, x, 0.0f, 1.0f, count);
    }
};

struct HardSwishActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 1;
    static constexpr uint32_t PASSES = 5;
    __aicore__ inline void Apply() const {
        Linear(scratch, x, alpha, beta);
        ClampTo(scratch, scratch, 0.0f, 1.0f, count);
        Product(x, x, scratch);
    }
};

}  // namespace im2cube
