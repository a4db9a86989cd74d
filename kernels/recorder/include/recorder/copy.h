// DataCopy and DataCopyPad.
#pragma once

#include "tensor.h"

namespace AscendC {

struct DataCopyParams {
    DataCopyParams() {}
    DataCopyParams(recorder::Field count, recorder::Field len, recorder::Field srcStride,
                   recorder::Field dstStride)
        : blockCount(count), blockLen(len), srcGap(srcStride), dstGap(dstStride) {}
    recorder::Field blockCount = 1;
    recorder::Field blockLen = 0;
    union {
        recorder::Field srcGap = 0;
        recorder::Field srcStride;
    };
    union {
        recorder::Field dstGap = 0;
        recorder::Field dstStride;
    };
};

struct DataCopyExtParams {
    DataCopyExtParams() {}
    DataCopyExtParams(recorder::Field count, uint32_t len, uint32_t srcStride, uint32_t dstStride,
                      uint32_t rsv)
        : blockCount(count), blockLen(len), srcStride(srcStride), dstStride(dstStride), rsv(rsv) {}
    recorder::Field blockCount = 1;
    uint32_t blockLen = 0;
    uint32_t srcStride = 0;
    uint32_t dstStride = 0;
    uint32_t rsv = 0;
};

template <typename T>
struct DataCopyPadExtParams {
    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool isPad, recorder::Field left, recorder::Field right, T value)
        : isPad(isPad), leftPadding(left), rightPadding(right), paddingValue(value) {}
    bool isPad = false;
    recorder::Field leftPadding = 0;
    recorder::Field rightPadding = 0;
    T paddingValue = 0;
};
using DataCopyPadParams = DataCopyPadExtParams<uint64_t>;

constexpr uint32_t K_MAX_DIM = 8;

// Runs of one axis: `burstLen` datablocks each on the first, and one row each on the others.
struct SliceInfo {
    uint32_t startIndex = 0;
    uint32_t endIndex = ONE_BLK_SIZE - 1;
    uint32_t stride = 0;  // from the end of a run to the start of the next
    uint32_t burstLen = ONE_BLK_SIZE;
    uint32_t shapeValue = 0;
};

struct Nd2NzParams {
    Nd2NzParams() {}
    Nd2NzParams(recorder::Field ndNum, recorder::Field nValue, recorder::Field dValue,
                recorder::Field srcNdMatrixStride, recorder::Field srcDValue,
                recorder::Field dstNzC0Stride, recorder::Field dstNzNStride,
                recorder::Field dstNzMatrixStride)
        : ndNum(ndNum),
          nValue(nValue),
          dValue(dValue),
          srcNdMatrixStride(srcNdMatrixStride),
          srcDValue(srcDValue),
          dstNzC0Stride(dstNzC0Stride),
          dstNzNStride(dstNzNStride),
          dstNzMatrixStride(dstNzMatrixStride) {}
    recorder::Field ndNum = 0;
    recorder::Field nValue = 0;
    recorder::Field dValue = 0;
    recorder::Field srcNdMatrixStride = 0;
    recorder::Field srcDValue = 0;
    recorder::Field dstNzC0Stride = 0;
    recorder::Field dstNzNStride = 0;
    recorder::Field dstNzMatrixStride = 0;
};

}  // namespace AscendC

namespace recorder {

void Preload(int64_t address, int64_t offset, Site site);

// The atomic operation that a store to this operand makes, with its type, or 0.
inline int64_t Atomic(const Operand& dst) {
    return dst.memory == GM ? core.registers.atomic_type : 0;
}

inline void Copy(const Operand& dst, const Operand& src, int64_t count, int64_t length,
                 int64_t src_gap, int64_t dst_gap, Site site) {
    Emit("DataCopy", site, {dst, src}, {Atomic(dst), count, length, src_gap, dst_gap});
}

inline void Copy(const Operand& dst, const Operand& src, const AscendC::DataCopyParams& p,
                 Site site) {
    Copy(dst, src, p.blockCount, p.blockLen, p.srcGap, p.dstGap, site);
}

// The count form rounds down to whole units.
inline void Copy(const Operand& dst, const Operand& src, int64_t bytes, Site site) {
    Copy(dst, src, 1,
         bytes / (dst.memory == BT   ? 64
                  : dst.memory == FB ? 128
                                     : AscendC::ONE_BLK_SIZE),
         0, 0, site);
}

// A copy of slices, which CANN builds from many plain ones.
inline void CopySlices(Operand dst, Operand src, const AscendC::SliceInfo* to,
                       const AscendC::SliceInfo* from, uint32_t axes, Site site) {
    const int64_t size = dst.type & 0xff, axis = axes - 1;
    const int64_t run = axis ? 1 : from->burstLen * AscendC::ONE_BLK_SIZE / size;
    const auto runs = [&](const AscendC::SliceInfo& s) {
        return (int64_t{s.endIndex} - s.startIndex + 1 + s.stride) / (run + s.stride);
    };
    if (axes < 1 || axes > AscendC::K_MAX_DIM || run < 1 || runs(to[axis]) != runs(from[axis]) ||
        to[axis].burstLen != from[axis].burstLen) {
        return Emit("the source's slices and the target's do not match", site);
    }
    int64_t dst_pitch = size, src_pitch = size;
    for (int64_t i = 0; i < axis; ++i) {
        dst_pitch *= to[i].shapeValue;
        src_pitch *= from[i].shapeValue;
    }
    dst.address += to[axis].startIndex * dst_pitch;
    src.address += from[axis].startIndex * src_pitch;
    for (int64_t i = 0; i < runs(from[axis]); ++i) {
        axis ? CopySlices(dst, src, to, from, axis, site) : Copy(dst, src, run * size, site);
        dst.address += (run + to[axis].stride) * dst_pitch;
        src.address += (run + from[axis].stride) * src_pitch;
    }
}

template <typename Params, typename T>
void CopyPad(const Operand& dst, const Operand& src, const Params& p,
             const AscendC::DataCopyPadExtParams<T>& pad, Site site) {
    Registers& r = core.registers;
    if (pad.isPad) {
        // It takes the place of SetPadValue's, and later calls may not count on either.
        r.has_copy_pad = false;
        r.copy_pad_bits = Bits(pad.paddingValue);
    }
    Emit("DataCopyPad", site, {dst, src},
         {Atomic(dst), p.blockCount, p.blockLen, p.srcStride, p.dstStride,
          pad.isPad || r.has_copy_pad, pad.leftPadding, pad.rightPadding, r.copy_pad_bits});
}

}  // namespace recorder

namespace AscendC {

#define RECORDER_COPY(Dst, Src)                                                          \
    template <typename T>                                                                \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& params,    \
                  RECORDER_SITE) {                                                       \
        recorder::Copy(dst, src, params, site);                                          \
    }                                                                                    \
    template <typename T>                                                                \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count, RECORDER_SITE) { \
        recorder::Copy(dst, src, count * sizeof(T), site);                               \
    }
RECORDER_COPY(LocalTensor, GlobalTensor)
RECORDER_COPY(GlobalTensor, LocalTensor)
RECORDER_COPY(LocalTensor, LocalTensor)
#undef RECORDER_COPY

template <typename T, template <typename> class Target, template <typename> class Source>
void DataCopy(const Target<T>& dst, const Source<T>& src, const SliceInfo dstSliceInfo[],
              const SliceInfo srcSliceInfo[], uint32_t dimValue = 1, RECORDER_SITE) {
    recorder::CopySlices(dst, src, dstSliceInfo, srcSliceInfo, dimValue, site);
}

template <typename T, typename U>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyParams& params,
              RECORDER_SITE) {
    recorder::Copy(dst, src, params, site);
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& p,
              RECORDER_SITE) {
    recorder::Emit("Nd2Nz", site, {dst, src},
                   {0, p.ndNum, p.nValue, p.dValue, p.srcNdMatrixStride, p.srcDValue,
                    p.dstNzC0Stride, p.dstNzNStride, p.dstNzMatrixStride});
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& params, const DataCopyPadExtParams<T>& pad,
                 RECORDER_SITE) {
    recorder::CopyPad(dst, src, params, pad, site);
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyParams& params, const DataCopyPadParams& pad, RECORDER_SITE) {
    recorder::CopyPad(dst, src, params, pad, site);
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& params, RECORDER_SITE) {
    recorder::CopyPad(dst, src, params, DataCopyPadParams(), site);
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyParams& params, RECORDER_SITE) {
    recorder::CopyPad(dst, src, params, DataCopyPadParams(), site);
}

template <typename T>
void SetPadValue(T paddingValue, RECORDER_SITE) {
    recorder::core.registers.has_copy_pad = true;
    recorder::core.registers.copy_pad_bits = recorder::Bits(paddingValue);
    recorder::Emit("SetPadValue", site);
}

template <typename T>
void SetAtomicAdd(RECORDER_SITE) {
    recorder::core.registers.atomic_type = recorder::TypeCode<T>();
    recorder::Emit("SetAtomicAdd", site);
}

template <typename T>
void SetAtomicMax(RECORDER_SITE) {
    recorder::core.registers.atomic_type = 1 << 16 | recorder::TypeCode<T>();
    recorder::Emit("SetAtomicMax", site);
}

template <typename T>
void SetAtomicMin(RECORDER_SITE) {
    recorder::core.registers.atomic_type = 2 << 16 | recorder::TypeCode<T>();
    recorder::Emit("SetAtomicMin", site);
}

inline void SetAtomicNone(RECORDER_SITE) {
    recorder::core.registers.atomic_type = 0;
    recorder::Emit("SetAtomicNone", site);
}

// Starts to fetch one line of global memory into the scalar unit's data cache.
template <typename T>
void DataCachePreload(const GlobalTensor<uint64_t>& src, T cacheOffset, RECORDER_SITE) {
    static_assert(std::is_same_v<T, int16_t> || std::is_same_v<T, int64_t>);
    recorder::Preload(recorder::Operand(src).address, cacheOffset, site);
}

inline void DisableDmaAtomic(RECORDER_SITE) {
    SetAtomicNone(site);
}

}  // namespace AscendC
