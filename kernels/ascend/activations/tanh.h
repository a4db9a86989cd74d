// The hyperbolic tangent. 2 sigmoid(2x) - 1 would lose all digits near 0, so this takes a Pade
// approximant at x / 8, and doubles the argument three times. From 10 on, tanh rounds to 1.
#pragma once

#include "../common/activation_base.h"

namespace im2cube {

struct TanhActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 2;
    static constexpr uint32_t PASSES = 28;
    __aicore__ inline void Apply() const {
        const LocalTensor<float> square = scratch[RoundUp(count, C0_OF<float>)];
        ClampTo(x, x, -10.0f, 10.0f, count);
        Linear(x, x, 0.125f, 0.0f);
        Product(square, x, x);
        Quadratic(square, 1.0f, 105.0f, 945.0f);
        Product(x, x, scratch);
        Quadratic(square, 15.0f, 420.0f, 945.0f);
        Quotient(x, x, scratch);
        for (uint32_t i = 0; i < 3; ++i) {  // tanh(2y) = tanh(y) / (1/2 + tanh(y)^2 / 2)
            Product(scratch, x, x);
            Linear(scratch, scratch, 0.5f, 0.5f);
            Quotient(x, x, scratch);
        }
    }

    // Leaves a u^2 + b u + c in `scratch`.
    __aicore__ inline void Quadratic(const LocalTensor<float>& u, float a, float b, float c) const {
        Linear(scratch, u, a, b);
        Product(scratch, scratch, u);
        Shift(scratch, c);
    }
};

}  // namespace im2cube
