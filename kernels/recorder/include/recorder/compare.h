// Comparisons, which give a bit for each lane, and Select, which reads such bits.
#pragma once

#include "elementwise.h"
#include "sync.h"

namespace AscendC {

// Numbered as `RELATIONS` and `SelectMode` are in Python.
enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };

}  // namespace AscendC

namespace recorder {

// The register that holds the bits of one repeat.
inline Operand CompareRegister() {
    return {SPR, TypeCode<uint8_t>(), 0, 16, false};
}

// The A2 ignores the mask of a comparison, and leaves out a last repeat that is not whole.
inline void Compare(const Operand& dst, const Operand& src0, const Operand& src1,
                    AscendC::CMPMODE mode, bool with_scalar, int64_t scalar, int64_t repeats,
                    const AscendC::BinaryRepeatParams& p, Site site) {
    Emit("Compare", site, {dst, src0, src1},
         {static_cast<int64_t>(mode), with_scalar, scalar, repeats, p.src0BlkStride,
          p.src0RepStride, p.src1BlkStride, p.src1RepStride});
}

}  // namespace recorder

namespace AscendC {

template <typename T, typename U, bool isSetMask = true>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
             CMPMODE cmpMode, recorder::Mask, recorder::Field repeatTime,
             const BinaryRepeatParams& p, RECORDER_SITE) {
    recorder::Compare(dst, src0, src1, cmpMode, false, 0, repeatTime, p, site);
}

template <typename T, typename U>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
             CMPMODE cmpMode, uint32_t count, RECORDER_SITE) {
    recorder::Compare(dst, src0, src1, cmpMode, false, 0, count * sizeof(T) / 256, {}, site);
}

template <typename T, bool isSetMask = true>
void Compare(const LocalTensor<T>& src0, const LocalTensor<T>& src1, CMPMODE cmpMode,
             recorder::Mask, const BinaryRepeatParams& p, RECORDER_SITE) {
    recorder::Compare(recorder::CompareRegister(), src0, src1, cmpMode, false, 0, 1, p, site);
}

#define RECORDER_COMPARE_SCALAR(Name)                                                             \
    template <typename T, typename U, bool isSetMask = true>                                      \
    void Name(const LocalTensor<U>& dst, const LocalTensor<T>& src0, T scalar, CMPMODE cmpMode,   \
              recorder::Mask, recorder::Field repeatTime, const UnaryRepeatParams& p,             \
              RECORDER_SITE) {                                                                    \
        recorder::Compare(dst, src0, src0, cmpMode, true, recorder::Bits(scalar), repeatTime,     \
                          {1, p.srcBlkStride, p.srcBlkStride, 8, p.srcRepStride, p.srcRepStride}, \
                          site);                                                                  \
    }                                                                                             \
    template <typename T, typename U>                                                             \
    void Name(const LocalTensor<U>& dst, const LocalTensor<T>& src0, T scalar, CMPMODE cmpMode,   \
              uint32_t count, RECORDER_SITE) {                                                    \
        Name(dst, src0, scalar, cmpMode, 0, count * sizeof(T) / 256, {}, site);                   \
    }
RECORDER_COMPARE_SCALAR(Compares)
RECORDER_COMPARE_SCALAR(CompareScalar)
#undef RECORDER_COMPARE_SCALAR

template <typename T>
void GetCmpMask(const LocalTensor<T>& dst, RECORDER_SITE) {
    PipeBarrier<PIPE_V>(site);
    recorder::Emit("GetCmpMask", site, {dst, recorder::CompareRegister()});
}

// The bits are recorded with the data's type, since that alone sets the lanes of a repeat. As in
// CANN, a barrier follows the setting of the register that points to them.
#define RECORDER_SELECT(Second, second, scalar)                                                \
    template <typename T, typename U>                                                          \
    void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask,                      \
                const LocalTensor<T>& src0, Second src1, SELMODE selMode, uint32_t count,      \
                RECORDER_SITE) {                                                               \
        PipeBarrier<PIPE_V>(site);                                                             \
        recorder::VectorCall{"Select",                                                         \
                             {dst, src0, second, selMask.template ReinterpretCast<T>()},       \
                             scalar,                                                           \
                             static_cast<int64_t>(selMode)}                                    \
            .Count(count, site);                                                               \
    }                                                                                          \
    template <typename T, typename U, bool isSetMask = true>                                   \
    void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask,                      \
                const LocalTensor<T>& src0, Second src1, SELMODE selMode, recorder::Mask mask, \
                recorder::Field repeatTime, const BinaryRepeatParams& p, RECORDER_SITE) {      \
        PipeBarrier<PIPE_V>(site);                                                             \
        recorder::VectorCall{"Select",                                                         \
                             {dst, src0, second, selMask.template ReinterpretCast<T>()},       \
                             scalar,                                                           \
                             static_cast<int64_t>(selMode)}                                    \
            .Repeat(mask, isSetMask, repeatTime,                                               \
                    {p.dstBlkStride, p.dstRepStride, p.src0BlkStride, p.src0RepStride,         \
                     p.src1BlkStride, p.src1RepStride, 1, 8},                                  \
                    site);                                                                     \
    }
RECORDER_SELECT(const LocalTensor<T>&, src1, 0)
RECORDER_SELECT(T, src0, recorder::Bits(src1))
#undef RECORDER_SELECT

}  // namespace AscendC
