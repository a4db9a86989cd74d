// Vector calls that cross lanes: broadcasts, gathers, reductions and transposes.
#pragma once

#include "mask.h"

namespace AscendC {

struct BrcbRepeatParams {
    BrcbRepeatParams() {}
    BrcbRepeatParams(recorder::Field dstBlk, recorder::Field dstRep)
        : dstRepStride(dstRep), dstBlkStride(dstBlk) {}
    recorder::Field dstRepStride = 8;
    recorder::Field dstBlkStride = 1;
};

template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, recorder::Field repeatTime,
          const BrcbRepeatParams& p, RECORDER_SITE) {
    recorder::Emit("Brcb", site, {dst, src}, {repeatTime, p.dstBlkStride, p.dstRepStride});
}

// The offsets are recorded with the data's type, since that alone sets the lanes of a repeat.
template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& srcOffset, uint32_t srcBaseOffset, uint32_t count,
            RECORDER_SITE) {
    recorder::ChargeGatherCount();
    recorder::VectorCall{"Gather", {dst, src, srcOffset.ReinterpretCast<T>()}, srcBaseOffset}.Count(
        count, site);
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& srcOffset, uint32_t srcBaseOffset, recorder::Mask mask,
            recorder::Field repeatTime, recorder::Field dstRepStride, RECORDER_SITE) {
    recorder::VectorCall{"Gather", {dst, src, srcOffset.ReinterpretCast<T>()}, srcBaseOffset}
        .Repeat(mask, true, repeatTime, {1, dstRepStride, 1, 8, 1, 8}, site);
}

struct GatherMaskParams {
    GatherMaskParams() {}
    GatherMaskParams(recorder::Field src0Block, recorder::Field repeatTimes,
                     recorder::Field src0Repeat, recorder::Field src1Repeat)
        : src0BlockStride(src0Block),
          repeatTimes(repeatTimes),
          src0RepeatStride(src0Repeat),
          src1RepeatStride(src1Repeat) {}
    recorder::Field src0BlockStride = 1;
    recorder::Field repeatTimes = 0;
    recorder::Field src0RepeatStride = 8;
    recorder::Field src1RepeatStride = 8;
};

// Only the built-in patterns: with a tensor for a pattern, `rsvdCnt` would depend on data.
template <typename T>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src0, recorder::Field src1Pattern,
                bool reduceMode, uint32_t mask, const GatherMaskParams& p, uint64_t& rsvdCnt,
                RECORDER_SITE) {
    const int64_t lanes = reduceMode ? mask : 256 / sizeof(T);
    const int64_t step = src1Pattern == 7 ? 1 : src1Pattern <= 2 ? 2 : 4;
    const int64_t first = (src1Pattern + 1) % step;
    rsvdCnt = (lanes - first + step - 1) / step * p.repeatTimes;
    recorder::Emit(
        "GatherMask", site, {dst, src0},
        {src1Pattern, first, step, lanes, p.repeatTimes, p.src0BlockStride, p.src0RepeatStride});
    recorder::core.registers.mask_counts = false;
}

enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };

#define RECORDER_REDUCE(Name, ...)                                                               \
    template <typename T, bool isSetMask = true>                                                 \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__,                 \
              int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride, RECORDER_SITE) { \
        recorder::VectorCall{#Name, {dst, src}}.Repeat(                                          \
            mask, isSetMask, repeatTime, {1, dstRepStride, srcBlkStride, srcRepStride}, site);   \
    }
RECORDER_REDUCE(BlockReduceSum, int32_t repeatTime, recorder::Mask mask)
RECORDER_REDUCE(BlockReduceMax, int32_t repeatTime, recorder::Mask mask)
RECORDER_REDUCE(WholeReduceSum, recorder::Mask mask, int32_t repeatTime)
#undef RECORDER_REDUCE

template <typename T, bool isSetMask = true>
void WholeReduceMax(const LocalTensor<T>& dst, const LocalTensor<T>& src, recorder::Mask mask,
                    int32_t repeatTime, int32_t dstRepStride, int32_t srcBlkStride,
                    int32_t srcRepStride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX,
                    RECORDER_SITE) {
    recorder::VectorCall{"WholeReduceMax", {dst, src}, 0, static_cast<int64_t>(order)}.Repeat(
        mask, isSetMask, repeatTime, {1, dstRepStride, srcBlkStride, srcRepStride}, site);
}

template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, RECORDER_SITE) {
    recorder::Emit("Transpose", site, {dst, src});
}

constexpr int32_t NCHW_CONV_ADDR_LIST_SIZE = 16;

struct TransDataTo5HDParams {
    TransDataTo5HDParams() {}
    TransDataTo5HDParams(bool dstHighHalf, bool srcHighHalf, recorder::Field repeatTimes,
                         recorder::Field dstRepStride, recorder::Field srcRepStride)
        : dstHighHalf(dstHighHalf),
          srcHighHalf(srcHighHalf),
          repeatTimes(repeatTimes),
          dstRepStride(dstRepStride),
          srcRepStride(srcRepStride) {}
    bool dstHighHalf = false;
    bool srcHighHalf = false;
    recorder::Field repeatTimes = 1;
    recorder::Field dstRepStride = 0;
    recorder::Field srcRepStride = 0;
};

}  // namespace AscendC

namespace recorder {

// The chip too takes each list by its address.
void TransData(int64_t type, const Place* dst, const Place* src,
               const AscendC::TransDataTo5HDParams& p, Site site);
void TransData(int64_t type, const uint64_t* dst, const uint64_t* src,
               const AscendC::TransDataTo5HDParams& p, Site site);

}  // namespace recorder

namespace AscendC {

template <typename T>
void TransDataTo5HD(const LocalTensor<T> (&dstList)[NCHW_CONV_ADDR_LIST_SIZE],
                    const LocalTensor<T> (&srcList)[NCHW_CONV_ADDR_LIST_SIZE],
                    const TransDataTo5HDParams& p, RECORDER_SITE) {
    recorder::TransData(recorder::TypeCode<T>(), &dstList[0].place, &srcList[0].place,
                        TransDataTo5HDParams(p), site);
}

template <typename T>
void TransDataTo5HD(uint64_t dstList[NCHW_CONV_ADDR_LIST_SIZE],
                    uint64_t srcList[NCHW_CONV_ADDR_LIST_SIZE], const TransDataTo5HDParams& p,
                    RECORDER_SITE) {
    recorder::TransData(recorder::TypeCode<T>(), dstList, srcList, TransDataTo5HDParams(p), site);
}

}  // namespace AscendC
