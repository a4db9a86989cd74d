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

    // Fixpipe multiplies integer sums by a scale for each column. A scale takes the room of two
    // sums, and they all follow the biases.
    static constexpr bool IS_QUANTIZED = SAME<Accumulator, int32_t>;
    static constexpr uint32_t SCALE_SIZE = IS_QUANTIZED ? 2 : 0;

    // How Fixpipe turns a sum into what it stores.
    static constexpr QuantMode_t NARROWING = SAME<Output, int8_t>       ? QuantMode_t::VREQ8
                                             : IS_QUANTIZED             ? QuantMode_t::VDEQF16
                                             : SAME<Output, half>       ? QuantMode_t::F322F16
                                             : SAME<Output, bfloat16_t> ? QuantMode_t::F322BF16
                                                                        : QuantMode_t::NoQuant;
};

using Int8Types = ConvTypes<int8_t, int8_t, int32_t, int8_t>;
using Int8ToHalfTypes = ConvTypes<int8_t, int8_t, int32_t, half>;

// The ConvTypes that are built, each named by its types. In the last, Fixpipe stores fp16, and the
// epilogue makes the output of that.
enum class ConvVariant : uint32_t {
    FP16_FP16_FP32_FP16,
    BF16_BF16_FP32_BF16,
    FP32_FP32_FP32_FP32,
    INT8_INT8_INT32_INT8,
    INT8_INT8_INT32_FP16,
    INT8_INT8_INT32_INT8_FP16
};

}  // namespace im2cube
