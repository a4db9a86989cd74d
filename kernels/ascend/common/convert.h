// Changes of floating-point type in UB.
#pragma once

#include "basics.h"

namespace im2cube {

// One of the types is float. Narrowing rounds to nearest even.
template <typename To, typename From>
__aicore__ inline void Convert(const LocalTensor<To>& dst, const LocalTensor<From>& src,
                               uint32_t count) {
    if constexpr (SAME<To, From>) {
        DataCopy(dst, src, RoundUp(count, C0_OF<To>));
    } else {
        Cast(dst, src, SAME<To, float> ? RoundMode::CAST_NONE : RoundMode::CAST_RINT, count);
    }
}

// Builds Kernel<From, To> and runs it. The A2 has no cast between fp16 and bf16.
template <template <typename, typename> class Kernel, typename... Args>
__aicore__ inline void ForTypePair(FloatType from, FloatType to, Args&... args) {
    if (from == FloatType::FP32 && to == FloatType::FP32) {
        Kernel<float, float>(args...).Process();
    } else if (from == to && (to == FloatType::FP16 || to == FloatType::BF16)) {
        Kernel<half, half>(args...).Process();  // only moves bits, so it serves bf16 too
    } else if (from == FloatType::FP32 && to == FloatType::FP16) {
        Kernel<float, half>(args...).Process();
    } else if (from == FloatType::FP32 && to == FloatType::BF16) {
        Kernel<float, bfloat16_t>(args...).Process();
    } else if (from == FloatType::FP16 && to == FloatType::FP32) {
        Kernel<half, float>(args...).Process();
    } else if (from == FloatType::BF16 && to == FloatType::FP32) {
        Kernel<bfloat16_t, float>(args...).Process();
    } else {
        Trap();
    }
}

}  // namespace im2cube
