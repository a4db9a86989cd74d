// The number types of a kernel on the Cube.
#pragma once

#include "../common/basics.h"

namespace im2cube {

// What the kernel reads, multiplies by, sums in and stores. The bias has the accumulator's type.
template <typename InputT, typename WeightT, typename AccumulatorT, typename OutputT>
struct ConvTypes {
    using Input = InputT;
    using Weight = WeightT;
    using Accumulator = AccumulatorT;
    using Output = OutputT;

    // How Fixpipe turns a sum into an output.
    static constexpr QuantMode_t NARROWING = SAME<Output, half>         ? QuantMode_t::F322F16
                                             : SAME<Output, bfloat16_t> ? QuantMode_t::F322BF16
                                                                        : QuantMode_t::NoQuant;
};

// The ConvTypes that are built, each named by its four types.
enum class ConvVariant : uint32_t { FP16_FP16_FP32_FP16, BF16_BF16_FP32_BF16, FP32_FP32_FP32_FP32 };

}  // namespace im2cube
