// The error function, as y / sqrt(1 + y^2). The polynomial y is a minimax fit, within 5e-8 of the
// result up to 4, from where erf rounds to 1.
#pragma once

#include "../common/activation_base.h"

namespace im2cube {

struct ErfActivation : ActivationBase {
    static constexpr uint32_t SCRATCH_TILES = 2;
    static constexpr uint32_t PASSES = 26;
    __aicore__ inline void Apply() const {
        const float coefficients[] = {2.18802116e-7f, -1.59288492e-6f, 2.51233018e-5f,
                                      9.33459372e-5f, 0.00146017643f,  0.0125898146f,
                                      0.0804802876f,  0.342219708f,    1.12837921f};
        const Tile square = scratch[RoundUp(count, C0_OF<float>)];
        ClampTo(x, x, -4.0f, 4.0f, count);
        Product(square, x, x);
        Polynomial(scratch, square, coefficients);
        Product(x, x, scratch);
        Product(square, x, x);
        Shift(square, 1.0f);
        Sqrt(square, square, count);
        PipeBarrier<PIPE_V>();
        Quotient(x, x, square);
    }
};

}  // namespace im2cube
