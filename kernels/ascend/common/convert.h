// Changes of type in UB.
#pragma once

#include "basics.h"

namespace im2cube {

// Converts to or from float, or between fp16 and an 8-bit integer. Narrowing rounds to nearest
// even, and integers saturate.
template <typename To, typename From>
__aicore__ inline void Convert(const LocalTensor<To>& dst, const LocalTensor<From>& src,
                               uint32_t count) {
    if constexpr (SAME<To, From>) {
        DataCopy(dst, src, RoundUp(count, C0_OF<To>));
    } else {
        Cast(dst, src,
             SAME<To, float> || sizeof(From) == 1 ? RoundMode::CAST_NONE : RoundMode::CAST_RINT,
             count);
    }
}

// Builds Kernel<From, To> and runs it. The A2 has no cast between fp16 and bf16.
template <template <typename, typename> class Kernel, typename Tiling, typename... More>
__aicore__ inline void ForTypePair(ElementType from, ElementType to, TPipe& pipe, GM_ADDR arena,
                                   const Tiling& tiling, More... more) {
    if (from == ElementType::BF16 && to == ElementType::BF16) {
        from = to = ElementType::FP16;  // only moves bits, so one kernel serves both
    }
    constexpr bool HAS_FP16 = BUILT<Tiling, ElementType::FP16>;
    constexpr bool HAS_BF16 = BUILT<Tiling, ElementType::BF16>;
    constexpr bool HAS_FP32 = BUILT<Tiling, ElementType::FP32>;
#define IM2CUBE_PAIR(built, FROM, TO, From, To)                            \
    if constexpr (built) {                                                 \
        if (from == ElementType::FROM && to == ElementType::TO) {          \
            return Kernel<From, To>(pipe, arena, tiling).Process(more...); \
        }                                                                  \
    }
    IM2CUBE_PAIR(HAS_FP32, FP32, FP32, float, float);
    IM2CUBE_PAIR(HAS_FP16 || HAS_BF16, FP16, FP16, half, half);
    IM2CUBE_PAIR(HAS_FP32 && HAS_FP16, FP32, FP16, float, half);
    IM2CUBE_PAIR(HAS_FP32 && HAS_BF16, FP32, BF16, float, bfloat16_t);
    IM2CUBE_PAIR(HAS_FP32 && HAS_FP16, FP16, FP32, half, float);
    IM2CUBE_PAIR(HAS_FP32 && HAS_BF16, BF16, FP32, bfloat16_t, float);
#undef IM2CUBE_PAIR
    Trap();
}

}  // namespace im2cube
