// Conversions to and from 8-bit integers in UB. The Vector unit has no arithmetic on them, and
// casts them only to and from fp16, which holds them exactly.
#pragma once

#include "convert.h"

namespace im2cube {

// An integer q stands for (q − zeroPoint)·scale.
struct QuantizerTiling {
    float scale;
    int32_t zeroPoint;
};

// The type that elements are moved about in.
template <typename T>
using Wide = typename TypeIf<sizeof(T) == 1, half, T>::Type;

__aicore__ inline void AddWhole(const LocalTensor<half>& dst, const LocalTensor<half>& src,
                                int32_t number, uint32_t count) {
    Adds(dst, src, static_cast<half>(static_cast<float>(number)), count);
    PipeBarrier<PIPE_V>();
}

// dst = round(values) + zeroPoint. It rounds in place first, or the cast would round twice.
__aicore__ inline void RoundToHalves(const LocalTensor<half>& dst, const LocalTensor<float>& values,
                                     int32_t zeroPoint, uint32_t count) {
    Cast(values, values, RoundMode::CAST_RINT, count);
    PipeBarrier<PIPE_V>();
    Convert(dst, values, count);
    PipeBarrier<PIPE_V>();
    AddWhole(dst, dst, zeroPoint, count);
}

// A change of type in three parts, between which a kernel may reorder the elements: `Widen`,
// `Change`, and `Narrow`. Between floats only `Change` does anything. int8_t stands for both signs.
template <typename From, typename To>
class Converter {
public:
    // `size` is the most elements at a time. Between integers, the zero point is taken off.
    template <typename Tiling>
    __aicore__ inline Converter(TPipe& pipe, const Tiling& tiling, uint32_t size)
        : quantizer_(tiling.quantizer),
          readsUnsigned_(tiling.inType == ElementType::UINT8),
          writesUnsigned_(tiling.outType == ElementType::UINT8) {
        if constexpr (FROM_BYTES || TO_BYTES) {
            halves_ = NewTile<half>(pipe, size);
        }
        if constexpr ((FROM_BYTES && SAME<To, half>) || (TO_BYTES && SAME<From, half>)) {
            floats_ = NewTile<float>(pipe, size);
        }
        if constexpr (TO_BYTES && !FROM_BYTES) {
            divisor_ = NewTile<float>(pipe, C0_OF<float>);
            Duplicate(divisor_, quantizer_.scale, C0_OF<float>);
            PipeBarrier<PIPE_V>();
        }
    }

    __aicore__ inline LocalTensor<Wide<From>> Widen(const LocalTensor<From>& input,
                                                    uint32_t count) const {
        if constexpr (FROM_BYTES) {
            if (readsUnsigned_) {
                Convert(halves_, input.template ReinterpretCast<uint8_t>(), count);
            } else {
                Convert(halves_, input, count);
            }
            PipeBarrier<PIPE_V>();
            return halves_;
        } else {
            return input;
        }
    }

    // Casts, quantizes or dequantizes widened values. It may overwrite `src`.
    __aicore__ inline void Change(const LocalTensor<Wide<To>>& dst,
                                  const LocalTensor<Wide<From>>& src, uint32_t count) const {
        if constexpr (FROM_BYTES && TO_BYTES) {
            AddWhole(dst, src, -quantizer_.zeroPoint, count);
        } else if constexpr (FROM_BYTES) {
            Dequantize(dst, src, count);
        } else if constexpr (TO_BYTES) {
            Quantize(dst, src, count);
        } else {
            Convert(dst, src, count);
        }
    }

    // The tensor that `Change` must write, for `Narrow` to make `result` from.
    __aicore__ inline LocalTensor<Wide<To>> Staged(const LocalTensor<To>& result) const {
        if constexpr (TO_BYTES) {
            return halves_;
        } else {
            return result;
        }
    }

    __aicore__ inline void Narrow(const LocalTensor<To>& result, uint32_t count) const {
        if constexpr (TO_BYTES) {
            PipeBarrier<PIPE_V>();
            if (writesUnsigned_) {
                Convert(result.template ReinterpretCast<uint8_t>(), halves_, count);
            } else {
                Convert(result, halves_, count);
            }
            PipeBarrier<PIPE_V>();
        }
    }

private:
    static constexpr bool FROM_BYTES = sizeof(From) == 1;
    static constexpr bool TO_BYTES = sizeof(To) == 1;

    template <typename T>
    __aicore__ inline LocalTensor<float> FloatsFor(const LocalTensor<T>& tensor) const {
        if constexpr (SAME<T, float>) {
            return tensor;
        } else {
            return floats_;
        }
    }

    // Quantizes by dividing, as ONNX does: a reciprocal would move the ties, and pixels often lie
    // on them.
    __aicore__ inline void Quantize(const LocalTensor<half>& dst, const LocalTensor<From>& src,
                                    uint32_t count) const {
        const LocalTensor<float> floats = FloatsFor(src);
        if constexpr (!SAME<From, float>) {
            Convert(floats, src, count);
            PipeBarrier<PIPE_V>();
        }
        SetMaskCount();
        SetVectorMask<float, MaskMode::COUNTER>(0, count);
        Div<float, false>(floats, floats, divisor_, MASK_PLACEHOLDER, 1,
                          BinaryRepeatParams(1, 1, 0, REPEAT_DATABLOCKS, REPEAT_DATABLOCKS, 0));
        SetMaskNorm();
        ResetMask();
        PipeBarrier<PIPE_V>();
        RoundToHalves(dst, floats, quantizer_.zeroPoint, count);
    }

    __aicore__ inline void Dequantize(const LocalTensor<To>& dst, const LocalTensor<half>& src,
                                      uint32_t count) const {
        const LocalTensor<float> floats = FloatsFor(dst);
        AddWhole(src, src, -quantizer_.zeroPoint, count);
        Convert(floats, src, count);
        PipeBarrier<PIPE_V>();
        Muls(floats, floats, quantizer_.scale, count);
        if constexpr (!SAME<To, float>) {
            PipeBarrier<PIPE_V>();
            Convert(dst, floats, count);
        }
        PipeBarrier<PIPE_V>();
    }

    QuantizerTiling quantizer_;
    bool readsUnsigned_;
    bool writesUnsigned_;
    LocalTensor<half> halves_;
    LocalTensor<float> floats_;
    LocalTensor<float> divisor_;
};

__aicore__ inline bool IsByte(ElementType type) {
    return type == ElementType::INT8 || type == ElementType::UINT8;
}

// Builds Kernel<From, To> and runs it, for the pairs of `ForTypePair` and for an 8-bit integer with
// another, fp16 or fp32.
template <template <typename, typename> class Kernel, typename Tiling, typename... More>
__aicore__ inline void ForConversion(TPipe& pipe, GM_ADDR arena, const Tiling& tiling,
                                     More... more) {
    const ElementType from = tiling.inType, to = tiling.outType;
    if constexpr (BUILT<Tiling, ElementType::INT8> || BUILT<Tiling, ElementType::UINT8>) {
        if (IsByte(to)) {
            IM2CUBE_VARIANT(Tiling, from, ElementType::FP32,
                            Kernel<float, int8_t>(pipe, arena, tiling).Process(more...));
            IM2CUBE_VARIANT(Tiling, from, ElementType::FP16,
                            Kernel<half, int8_t>(pipe, arena, tiling).Process(more...));
            return IsByte(from) ? Kernel<int8_t, int8_t>(pipe, arena, tiling).Process(more...)
                                : Trap();
        }
        if (IsByte(from)) {
            IM2CUBE_VARIANT(Tiling, to, ElementType::FP32,
                            Kernel<int8_t, float>(pipe, arena, tiling).Process(more...));
            IM2CUBE_VARIANT(Tiling, to, ElementType::FP16,
                            Kernel<int8_t, half>(pipe, arena, tiling).Process(more...));
        }
    }
    ForTypePair<Kernel>(from, to, pipe, arena, tiling, more...);
}

}  // namespace im2cube
