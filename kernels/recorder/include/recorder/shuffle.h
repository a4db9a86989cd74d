// Vector calls that cross lanes: broadcasts, gathers and transposes.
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

// With a bit for each lane in a tensor. The count of those that are kept comes from a register.
template <typename T, typename U>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
                const LocalTensor<U>& src1Pattern, bool reduceMode, uint32_t mask,
                const GatherMaskParams& p, uint64_t& rsvdCnt, RECORDER_SITE) {
    const int64_t lanes = reduceMode ? mask : 256 / sizeof(T);
    recorder::Emit(
        "GatherByBits", site, {dst, src0, src1Pattern},
        {lanes, p.repeatTimes, p.src0BlockStride, p.src0RepeatStride, p.src1RepeatStride});
    recorder::core.registers.mask_counts = false;
    recorder::Emit("SetFlag", site, {}, {PIPE_V, PIPE_S, 7, true});
    recorder::Emit("WaitFlag", site, {}, {PIPE_V, PIPE_S, 7, true});
    rsvdCnt = recorder::Read<uint64_t>(recorder::SPR, 64, 96, true, site);
}

struct GatherRepeatParams {
    GatherRepeatParams() {}
    GatherRepeatParams(recorder::Field dstBlk, recorder::Field dstRep)
        : dstBlkStride(dstBlk), dstRepStride(dstRep) {}
    recorder::Field dstBlkStride = 1;
    recorder::Field dstRepStride = 8;
};

template <typename T>
void Gatherb(const LocalTensor<T>& dst, const LocalTensor<T>& src,
             const LocalTensor<uint32_t>& offset, recorder::Field repeatTime,
             const GatherRepeatParams& p, RECORDER_SITE) {
    recorder::Emit("Gatherb", site, {dst, src, offset},
                   {repeatTime, p.dstBlkStride ? p.dstBlkStride : 1, p.dstRepStride});
}

template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, RECORDER_SITE) {
    recorder::Emit("Transpose", site, {dst, src});
}

enum class TransposeType : uint8_t {
    TRANSPOSE_TYPE_NONE,
    TRANSPOSE_ND2ND_B16,
    TRANSPOSE_NCHW2NHWC,
    TRANSPOSE_NHWC2NCHW,
};

struct TransposeParamsExt {
    recorder::Field nSize = 0;
    recorder::Field cSize = 0;
    recorder::Field hSize = 0;
    recorder::Field wSize = 0;
    TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
};

template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
               const LocalTensor<uint8_t>& sharedTmpBuffer, const TransposeParamsExt& p,
               RECORDER_SITE) {
    const bool to_last = p.transposeType == TransposeType::TRANSPOSE_NCHW2NHWC;
    if (!to_last && p.transposeType != TransposeType::TRANSPOSE_NHWC2NCHW) {
        return Transpose(dst, src, site);
    }
    recorder::Emit("TransposeImages", site, {dst, src, sharedTmpBuffer},
                   {p.nSize, p.cSize, p.hSize * p.wSize, to_last});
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
