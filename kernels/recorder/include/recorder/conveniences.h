// Short calls that the vendor's samples use, each in terms of another call or of none.
#pragma once

#include "shuffle.h"

// The launch's index of this core. Unlike GetBlockIdx(), it is the same on both Vector cores of a
// group.
inline const int64_t& block_idx = ::recorder::core.block;

// A failed assertion is recorded. As after a Trap, the recording goes on, and the simulator refuses
// it.
#define ascendc_assert(condition, ...) \
    ((condition)                       \
         ? void()                      \
         : ::recorder::Emit("ascendc_assert(" #condition ") fails", ::recorder::Site::Here()))

// dprintf has no buffer, unlike printf, so a line is out before any fault that follows it.
extern "C" int dprintf(int file, const char* format, ...);

namespace recorder {

template <typename T>
using Printed =
    std::conditional_t<std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t>, float, T>;

}  // namespace recorder

namespace AscendC {

constexpr uint32_t DivCeil(uint32_t a, uint32_t b) {
    return (a + b - 1) / b;
}

template <typename... Values>
void printf(const char* format, Values... values) {
    dprintf(1, format, static_cast<recorder::Printed<Values>>(values)...);
}

enum class ReduceType { SUM, MAX };

template <ReduceType type, typename T, typename U, bool isSetMask = true>
void ReduceRepeat(const LocalTensor<T>& dst, const LocalTensor<U>& src, recorder::Mask mask,
                  int32_t repeatTime, int32_t dstRepStride, int32_t srcBlkStride,
                  int32_t srcRepStride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX,
                  RECORDER_SITE) {
    if constexpr (type == ReduceType::SUM) {
        WholeReduceSum<T, isSetMask>(dst, src, mask, repeatTime, dstRepStride, srcBlkStride,
                                     srcRepStride, site);
    } else {
        WholeReduceMax<T, isSetMask>(dst, src, mask, repeatTime, dstRepStride, srcBlkStride,
                                     srcRepStride, order, site);
    }
}

// The mask comes before the count here, and after it under the older names.
template <ReduceType type, typename T, typename U, bool isSetMask = true>
void ReduceDataBlock(const LocalTensor<T>& dst, const LocalTensor<U>& src, recorder::Mask mask,
                     int32_t repeatTime, int32_t dstRepStride, int32_t srcBlkStride,
                     int32_t srcRepStride, RECORDER_SITE) {
    if constexpr (type == ReduceType::SUM) {
        BlockReduceSum<T, isSetMask>(dst, src, repeatTime, mask, dstRepStride, srcBlkStride,
                                     srcRepStride, site);
    } else {
        BlockReduceMax<T, isSetMask>(dst, src, repeatTime, mask, dstRepStride, srcBlkStride,
                                     srcRepStride, site);
    }
}

}  // namespace AscendC
