// Activations that only clamp. They never round, so fp16 needs no detour through fp32.
#pragma once

#include "../common/activation_base.h"

namespace im2cube {

struct NoneActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 0;
    static constexpr uint32_t PASSES = 0;
    static constexpr bool ONLY_CLAMPS = true;
    __aicore__ inline void Apply() const {}
};

struct ReluActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 0;
    static constexpr uint32_t PASSES = 1;
    static constexpr bool ONLY_CLAMPS = true;
    __aicore__ inline void Apply() const {
        Relu(x, x, count);
        PipeBarrier<PIPE_V>();
    }
};

struct ClipActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 0;
    static constexpr uint32_t PASSES = 2;
    static constexpr bool ONLY_CLAMPS = true;
    __aicore__ inline void Apply() const { ClampTo(x, x, alpha, beta, count); }
};

// Applies a Relu or a Clip in the tensor's own type.
template <typename T>
__aicore__ inline void Clamp(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                             const ActivationTiling& activation, uint32_t count) {
    if (activation.kind == ActivationKind::Relu) {
        Relu(dst, src, count);
        PipeBarrier<PIPE_V>();
    } else {
        ClampTo(dst, src, activation.alpha, activation.beta, count);
    }
}

}  // namespace im2cube
