// Vector calls that work lane by lane, each in its count form and its repeat form.
#pragma once

#include "mask.h"

namespace AscendC {

struct UnaryRepeatParams {
    UnaryRepeatParams() {}
    UnaryRepeatParams(recorder::Field dstBlk, recorder::Field srcBlk, recorder::Field dstRep,
                      recorder::Field srcRep)
        : dstBlkStride(dstBlk), srcBlkStride(srcBlk), dstRepStride(dstRep), srcRepStride(srcRep) {}
    recorder::Field dstBlkStride = 1;
    recorder::Field srcBlkStride = 1;
    recorder::Field dstRepStride = 8;
    recorder::Field srcRepStride = 8;
};

struct BinaryRepeatParams {
    BinaryRepeatParams() {}
    BinaryRepeatParams(recorder::Field dstBlk, recorder::Field src0Blk, recorder::Field src1Blk,
                       recorder::Field dstRep, recorder::Field src0Rep, recorder::Field src1Rep)
        : dstBlkStride(dstBlk),
          src0BlkStride(src0Blk),
          src1BlkStride(src1Blk),
          dstRepStride(dstRep),
          src0RepStride(src0Rep),
          src1RepStride(src1Rep) {}
    recorder::Field dstBlkStride = 1;
    recorder::Field src0BlkStride = 1;
    recorder::Field src1BlkStride = 1;
    recorder::Field dstRepStride = 8;
    recorder::Field src0RepStride = 8;
    recorder::Field src1RepStride = 8;
};

struct CopyRepeatParams {
    CopyRepeatParams() {}
    CopyRepeatParams(recorder::Field dstStride, recorder::Field srcStride,
                     recorder::Field dstRepeatSize, recorder::Field srcRepeatSize)
        : dstStride(dstStride),
          srcStride(srcStride),
          dstRepeatSize(dstRepeatSize),
          srcRepeatSize(srcRepeatSize) {}
    recorder::Field dstStride = 0;
    recorder::Field srcStride = 0;
    recorder::Field dstRepeatSize = 8;
    recorder::Field srcRepeatSize = 8;
};

enum class RoundMode : uint8_t {
    CAST_NONE,
    CAST_RINT,
    CAST_FLOOR,
    CAST_CEIL,
    CAST_ROUND,
    CAST_TRUNC,
    CAST_ODD
};

// In these families, TYPES are the template's types, and U is the type of the sources.
#define RECORDER_ONE_TYPE typename T
#define RECORDER_TWO_TYPES typename T, typename U

#define RECORDER_BINARY(Name, TYPES, U)                                                          \
    template <TYPES>                                                                             \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src0, const LocalTensor<U>& src1, \
              int32_t count, RECORDER_SITE) {                                                    \
        recorder::VectorCall{#Name, {dst, src0, src1}}.Count(count, site);                       \
    }                                                                                            \
    template <TYPES, bool isSetMask = true>                                                      \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src0, const LocalTensor<U>& src1, \
              recorder::Mask mask, recorder::Field repeatTime, const BinaryRepeatParams& p,      \
              RECORDER_SITE) {                                                                   \
        recorder::VectorCall{#Name, {dst, src0, src1}}.Repeat(                                   \
            mask, isSetMask, repeatTime,                                                         \
            {p.dstBlkStride, p.dstRepStride, p.src0BlkStride, p.src0RepStride, p.src1BlkStride,  \
             p.src1RepStride},                                                                   \
            site);                                                                               \
    }

#define RECORDER_UNARY_STRIDES(p) {p.dstBlkStride, p.dstRepStride, p.srcBlkStride, p.srcRepStride}

#define RECORDER_UNARY(Name)                                                             \
    template <typename T>                                                                \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count,       \
              RECORDER_SITE) {                                                           \
        recorder::VectorCall{#Name, {dst, src}}.Count(count, site);                      \
    }                                                                                    \
    template <typename T, bool isSetMask = true>                                         \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, recorder::Mask mask, \
              recorder::Field repeatTime, const UnaryRepeatParams& p, RECORDER_SITE) {   \
        recorder::VectorCall{#Name, {dst, src}}.Repeat(mask, isSetMask, repeatTime,      \
                                                       RECORDER_UNARY_STRIDES(p), site); \
    }

#define RECORDER_WITH_SCALAR(Name, TYPES, U)                                                \
    template <TYPES>                                                                        \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src, const U& scalar,        \
              int32_t count, RECORDER_SITE) {                                               \
        recorder::VectorCall{#Name, {dst, src}, recorder::Bits(scalar)}.Count(count, site); \
    }                                                                                       \
    template <TYPES, bool isSetMask = true>                                                 \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src, const U& scalar,        \
              recorder::Mask mask, recorder::Field repeatTime, const UnaryRepeatParams& p,  \
              RECORDER_SITE) {                                                              \
        recorder::VectorCall{#Name, {dst, src}, recorder::Bits(scalar)}.Repeat(             \
            mask, isSetMask, repeatTime, RECORDER_UNARY_STRIDES(p), site);                  \
    }

RECORDER_BINARY(Add, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(Sub, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(Mul, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(Div, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(Max, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(Min, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(And, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(Or, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(AddRelu, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(SubRelu, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(FusedMulAdd, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(MulAddRelu, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(FusedMulAddRelu, RECORDER_ONE_TYPE, T)
RECORDER_BINARY(MulAddDst, RECORDER_TWO_TYPES, U)
RECORDER_UNARY(Relu)
RECORDER_UNARY(Abs)
RECORDER_UNARY(Exp)
RECORDER_UNARY(Ln)
RECORDER_UNARY(Sqrt)
RECORDER_UNARY(Rsqrt)
RECORDER_UNARY(Reciprocal)
RECORDER_UNARY(Not)
RECORDER_WITH_SCALAR(Adds, RECORDER_ONE_TYPE, T)
RECORDER_WITH_SCALAR(Muls, RECORDER_ONE_TYPE, T)
RECORDER_WITH_SCALAR(Maxs, RECORDER_ONE_TYPE, T)
RECORDER_WITH_SCALAR(Mins, RECORDER_ONE_TYPE, T)
RECORDER_WITH_SCALAR(LeakyRelu, RECORDER_ONE_TYPE, T)
RECORDER_WITH_SCALAR(ShiftLeft, RECORDER_ONE_TYPE, T)
RECORDER_WITH_SCALAR(ShiftRight, RECORDER_ONE_TYPE, T)
RECORDER_WITH_SCALAR(Axpy, RECORDER_TWO_TYPES, U)

template <typename T, typename U>
constexpr const char* kCastName =
    std::is_same_v<T, int4b_t> || std::is_same_v<U, int4b_t> ? "CastInt4" : "Cast";

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, uint32_t count,
          RECORDER_SITE) {
    recorder::VectorCall{kCastName<T, U>, {dst, src}, 0, static_cast<int64_t>(mode)}.Count(count,
                                                                                           site);
}

template <typename T, typename U, bool isSetMask = true>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, recorder::Mask mask,
          recorder::Field repeatTime, const UnaryRepeatParams& p, RECORDER_SITE) {
    recorder::VectorCall{kCastName<T, U>, {dst, src}, 0, static_cast<int64_t>(mode)}.Repeat(
        mask, isSetMask, repeatTime, RECORDER_UNARY_STRIDES(p), site);
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, int32_t count, RECORDER_SITE) {
    recorder::VectorCall{"Duplicate", {dst}, recorder::Bits(scalar)}.Count(count, site);
}

template <typename T, bool isSetMask = true>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, recorder::Mask mask,
               recorder::Field repeatTime, recorder::Field dstBlockStride,
               recorder::Field dstRepeatStride, RECORDER_SITE) {
    recorder::VectorCall{"Duplicate", {dst}, recorder::Bits(scalar)}.Repeat(
        mask, isSetMask, repeatTime, {dstBlockStride, dstRepeatStride}, site);
}

template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, const T& firstValue, uint32_t count, RECORDER_SITE) {
    recorder::VectorCall{"CreateVecIndex", {dst}, recorder::Bits(firstValue)}.Count(count, site);
}

template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, const T& firstValue, recorder::Mask mask,
                    recorder::Field repeatTime, recorder::Field dstBlkStride,
                    recorder::Field dstRepStride, RECORDER_SITE) {
    recorder::VectorCall{"CreateVecIndex", {dst}, recorder::Bits(firstValue)}.Repeat(
        mask, true, repeatTime, {dstBlkStride, dstRepStride}, site);
}

template <typename T, bool isSetMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, recorder::Mask mask,
          recorder::Field repeatTime, const CopyRepeatParams& p, RECORDER_SITE) {
    recorder::VectorCall{"Copy", {dst, src}}.Repeat(
        mask, isSetMask, repeatTime, {p.dstStride, p.dstRepeatSize, p.srcStride, p.srcRepeatSize},
        site);
}

}  // namespace AscendC
