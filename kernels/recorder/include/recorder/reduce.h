// Sums, maxima and minima: of pairs, of datablocks, of repeats and of whole tensors.
#pragma once

#include "mask.h"

namespace AscendC {

enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
enum class ReduceType { SUM, MAX, MIN };

}  // namespace AscendC

namespace recorder {

inline void Reduce(const char* name, const Operand& dst, const Operand& src, const Mask& mask,
                   bool set_mask, int32_t repeats, int32_t dst_stride, int32_t block_stride,
                   int32_t repeat_stride, AscendC::ReduceOrder order, Site site) {
    VectorCall{name, {dst, src}, 0, static_cast<int64_t>(order)}.Repeat(
        mask, set_mask, repeats, {1, dst_stride, block_stride, repeat_stride}, site);
}

}  // namespace recorder

namespace AscendC {

#define RECORDER_REDUCE_STRIDES int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride
#define RECORDER_REDUCE_BODY(name, order)                                                     \
    recorder::Reduce(name, dst, src, mask, isSetMask, repeatTime, dstRepStride, srcBlkStride, \
                     srcRepStride, order, site)

#define RECORDER_REDUCE(Name, ...)                                               \
    template <typename T, bool isSetMask = true>                                 \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__, \
              RECORDER_REDUCE_STRIDES, RECORDER_SITE) {                          \
        RECORDER_REDUCE_BODY(#Name, {});                                         \
    }
RECORDER_REDUCE(PairReduceSum, int32_t repeatTime, recorder::Mask mask)
RECORDER_REDUCE(BlockReduceSum, int32_t repeatTime, recorder::Mask mask)
RECORDER_REDUCE(BlockReduceMax, int32_t repeatTime, recorder::Mask mask)
RECORDER_REDUCE(BlockReduceMin, int32_t repeatTime, recorder::Mask mask)
RECORDER_REDUCE(WholeReduceSum, recorder::Mask mask, int32_t repeatTime)
#undef RECORDER_REDUCE

#define RECORDER_EXTREME(Name)                                                           \
    template <typename T, bool isSetMask = true>                                         \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, recorder::Mask mask, \
              int32_t repeatTime, RECORDER_REDUCE_STRIDES,                               \
              ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, RECORDER_SITE) {       \
        RECORDER_REDUCE_BODY(#Name, order);                                              \
    }
RECORDER_EXTREME(WholeReduceMax)
RECORDER_EXTREME(WholeReduceMin)
#undef RECORDER_EXTREME

// The newer names of the same instructions. The mask always comes before the count.
template <ReduceType type, typename T, typename U, bool isSetMask = true>
void ReduceRepeat(const LocalTensor<T>& dst, const LocalTensor<U>& src, recorder::Mask mask,
                  int32_t repeatTime, RECORDER_REDUCE_STRIDES,
                  ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, RECORDER_SITE) {
    static_assert(std::is_same_v<T, U>);
    constexpr const char* names[] = {"WholeReduceSum", "WholeReduceMax", "WholeReduceMin"};
    RECORDER_REDUCE_BODY(names[static_cast<int>(type)], order);
}

template <ReduceType type, typename T, typename U, bool isSetMask = true>
void ReduceDataBlock(const LocalTensor<T>& dst, const LocalTensor<U>& src, recorder::Mask mask,
                     int32_t repeatTime, RECORDER_REDUCE_STRIDES, RECORDER_SITE) {
    static_assert(std::is_same_v<T, U>);
    constexpr const char* names[] = {"BlockReduceSum", "BlockReduceMax", "BlockReduceMin"};
    RECORDER_REDUCE_BODY(names[static_cast<int>(type)], {});
}

template <ReduceType type, typename T, typename U, bool isSetMask = true>
void ReducePairElem(const LocalTensor<T>& dst, const LocalTensor<U>& src, recorder::Mask mask,
                    int32_t repeatTime, RECORDER_REDUCE_STRIDES, RECORDER_SITE) {
    static_assert(std::is_same_v<T, U> && type == ReduceType::SUM);
    RECORDER_REDUCE_BODY("PairReduceSum", {});
}
#undef RECORDER_REDUCE_BODY
#undef RECORDER_REDUCE_STRIDES

// Of a whole tensor. The option is whether the index is wanted, and the scalar is 1 in the count
// form, which sums in another order.
#define RECORDER_REDUCE_ALL(Name, index, ...)                                                   \
    template <typename T, bool isSetMask = true>                                                \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work, \
              int32_t count, ##__VA_ARGS__, RECORDER_SITE) {                                    \
        recorder::VectorCall{#Name, {dst, src, work}, 1, index}.Count(count, site);             \
    }                                                                                           \
    template <typename T>                                                                       \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work, \
              recorder::Mask mask, int32_t repeatTime, int32_t srcRepStride, ##__VA_ARGS__,     \
              RECORDER_SITE) {                                                                  \
        recorder::VectorCall{#Name, {dst, src, work}, 0, index}.Repeat(                         \
            mask, true, repeatTime, {1, 1, 1, srcRepStride, 1, 1}, site);                       \
    }
RECORDER_REDUCE_ALL(ReduceSum, false)
RECORDER_REDUCE_ALL(ReduceMax, calIndex, bool calIndex = false)
RECORDER_REDUCE_ALL(ReduceMin, calIndex, bool calIndex = false)
#undef RECORDER_REDUCE_ALL

// The result of the last ReduceSum in the count form.
template <typename T>
T GetReduceRepeatSumSpr(RECORDER_SITE) {
    return recorder::Read<T>(recorder::SPR, 32, 64, true, site);
}
template <typename T>
T GetAccVal(RECORDER_SITE) {
    return GetReduceRepeatSumSpr<T>(site);
}

}  // namespace AscendC
