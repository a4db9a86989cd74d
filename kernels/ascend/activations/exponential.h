// Activations that bend by way of exp(x), and are x far above 0.
#pragma once

#include "../common/activation_base.h"

namespace im2cube {

// ELU is relu(x) + alpha (exp(min(x, 0)) - 1).
struct EluActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 1;
    static constexpr uint32_t PASSES = 7;
    __aicore__ inline void Apply() const {
        AtMost(scratch, x, 0.0f);
        Exponential(scratch);
        Shift(scratch, -1.0f);
        RectifyAndAdd(scratch, alpha);
    }
};

// Softplus is relu(x) + log(1 + u), with u = exp(-|x|). Ln would lose the digits of a small u, so
// this takes the series of 2 atanh(u / (2 + u)).
struct SoftplusActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 3;
    static constexpr uint32_t PASSES = 24;
    __aicore__ inline void Apply() const {
        const Tile& s = scratch;
        const Tile square = scratch[RoundUp(count, C0_OF<float>)];
        const Tile series = square[RoundUp(count, C0_OF<float>)];
        Magnitude(s, x);
        Linear(s, s, -1.0f, 0.0f);
        Exponential(s);
        Adds(square, s, 2.0f, count);
        PipeBarrier<PIPE_V>();
        Quotient(s, s, square);
        Product(square, s, s);
        const float coefficients[] = {1.0f / 13, 1.0f / 11, 1.0f / 9, 1.0f / 7,
                                      1.0f / 5,  1.0f / 3,  1.0f};
        Polynomial(series, square, coefficients);
        Product(series, series, s);
        RectifyAndAdd(series, 2.0f);
    }
};

// Mish is x tanh(softplus(x)) = x n / (n + 2), where n = exp(x) (exp(x) + 2). From 20 on, it is x.
struct MishActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 2;
    static constexpr uint32_t PASSES = 9;
    __aicore__ inline void Apply() const {
        const Tile& n = scratch;
        const Tile plusTwo = scratch[RoundUp(count, C0_OF<float>)];
        AtMost(n, x, 20.0f);
        Exponential(n);
        Adds(plusTwo, n, 2.0f, count);
        PipeBarrier<PIPE_V>();
        Product(n, n, plusTwo);
        Adds(plusTwo, n, 2.0f, count);
        PipeBarrier<PIPE_V>();
        Quotient(n, n, plusTwo);
        Product(x, x, n);
    }
};

}  // namespace im2cube
