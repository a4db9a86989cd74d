// GELU, exact and in its tanh approximation.
#pragma once

#include "../common/activation_base.h"

namespace im2cube {

// GELU is relu(x) - |x| erfc(z) / 2, with z = |x| / sqrt(2). With t = 1 / (1 + z / 2), erfc(z) is
// t exp(P(t) - z^2). P is a least-squares fit, within 1e-7 up to |x| = 20, where the tail is 0.
struct GeluActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 2;
    static constexpr uint32_t PASSES = 37;
    __aicore__ inline void Apply() const {
        const float coefficients[] = {0.166101727f, -0.79458676f,  1.42029094f,   -1.04069723f,
                                      0.198572156f, -0.143189843f, 0.0822915932f, 0.377006882f,
                                      0.999709121f, -1.26549852f};
        const Tile& t = scratch;
        const Tile tail = scratch[RoundUp(count, C0_OF<float>)];
        Magnitude(t, x);
        Linear(t, t, 0.35355339f, 1.0f);
        Set(tail, 1.0f);
        Quotient(t, tail, t);
        Polynomial(tail, t, coefficients);
        Exponential(tail);
        Product(tail, tail, t);
        // Only +Inf is kept out of the product: by ONNX's formula, -Inf gives NaN.
        AtMost(t, x, 20.0f);
        Magnitude(t, t);
        Product(tail, tail, t);
        Product(t, t, t);
        Linear(t, t, -0.5f, 0.0f);
        Exponential(t);
        Product(tail, tail, t);
        RectifyAndAdd(tail, -0.5f);
    }
};

// GELU's approximation is x (1 + tanh(u)) / 2, which is x times the logistic function of 2u.
struct GeluTanhActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 1;
    static constexpr uint32_t PASSES = 9;
    __aicore__ inline void Apply() const {
        Product(scratch, x, x);
        Linear(scratch, scratch, -0.0713548163f, -1.59576912f);
        Product(scratch, scratch, x);
        Logistic(x, scratch);
    }
};

}  // namespace im2cube
