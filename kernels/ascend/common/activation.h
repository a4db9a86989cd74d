// Applies whichever activation a tiling names to a tile in UB.
#pragma once

#include "generated/activation_list.h"

namespace im2cube {

__aicore__ inline bool OnlyClamps(const ActivationTiling& activation) {
#define IM2CUBE_IS(Name) \
    (Name##Activation::ONLY_CLAMPS && activation.kind == ActivationKind::Name) ||
    return FOR_EACH_ACTIVATION(IM2CUBE_IS) false;
#undef IM2CUBE_IS
}

__aicore__ inline void Activate(const LocalTensor<float>& x, const LocalTensor<float>& scratch,
                                const ActivationTiling& activation, uint32_t count) {
#define IM2CUBE_CASE(Name)                                       \
    IM2CUBE_VARIANT(                                             \
        ActivationTiling, activation.kind, ActivationKind::Name, \
        Name##Activation{{x, scratch, activation.alpha, activation.beta, count}}.Apply());
    FOR_EACH_ACTIVATION(IM2CUBE_CASE)
#undef IM2CUBE_CASE
    Trap();
}

}  // namespace im2cube
