// Planes of fp16 in UB, times a factor for each channel: as they are, or rounded to planes of int8.
#pragma once

#include "quantize.h"

namespace im2cube {

// Multiplies each of some planes of `length` elements by its factors, which are one datablock,
// repeated by strides of 0. Each `JOINED` planes become one, with their pixels side by side. Where
// that leaves the last one short, it gets a plane twice.
template <uint32_t JOINED>
__aicore__ inline void MultiplyPlanes(const LocalTensor<half>& dst, const LocalTensor<half>& image,
                                      const LocalTensor<half>& factors, uint32_t planes,
                                      uint32_t length) {
    const BinaryRepeatParams strides(JOINED, 1, 0, JOINED * REPEAT_DATABLOCKS, REPEAT_DATABLOCKS,
                                     0);
    SetMaskCount();
    SetVectorMask<half, MaskMode::COUNTER>(0, length);
    for (uint32_t first = 0; first < planes; first += JOINED) {
        for (uint32_t side = 0; side < JOINED; ++side) {
            const uint32_t plane = side == 0 ? first : MinOf(first + side, planes - 1);
            Mul<half, false>(dst[first * length + side * C0_OF<half>], image[plane * length],
                             factors[plane * C0_OF<half>], MASK_PLACEHOLDER, 1, strides);
        }
    }
    SetMaskNorm();
    ResetMask();
}

// dst = round(steps) + zeroPoint. It overwrites `steps`.
__aicore__ inline void RoundToBytes(const LocalTensor<int8_t>& dst, const LocalTensor<half>& steps,
                                    int32_t zeroPoint, uint32_t count) {
    // Ties go to even before the zero point is added, so an odd one must wait for the rounding.
    // Adding 1536 does that, since fp16 holds only whole numbers from 1024 to 2048.
    if (zeroPoint & 1) {
        constexpr int32_t WHOLE = 1536;
        AddWhole(steps, steps, WHOLE, count);
        zeroPoint -= WHOLE;
    }
    AddWhole(steps, steps, zeroPoint, count);
    Convert(dst, steps, count);
}

// dst = round(image × factors) + zeroPoint, where each two planes make one. fp16 is enough: up to
// where int8 saturates, it holds a value to 1/16 of a step. `dst` may be the image's memory.
__aicore__ inline void QuantizePlanes(const LocalTensor<int8_t>& dst,
                                      const LocalTensor<half>& image,
                                      const LocalTensor<half>& factors,
                                      const LocalTensor<half>& scratch, uint32_t planes,
                                      uint32_t length, int32_t zeroPoint) {
    const uint32_t count = RoundUp(planes, 2) * length;
    MultiplyPlanes<2>(scratch, image, factors, planes, length);
    PipeBarrier<PIPE_V>();
    RoundToBytes(dst, scratch, zeroPoint, count);
}

// dst = round((image − imageZeroPoint) × factors) + zeroPoint, for planes of int8.
__aicore__ inline void RequantizePlanes(const LocalTensor<int8_t>& dst,
                                        const LocalTensor<int8_t>& image,
                                        const LocalTensor<half>& factors,
                                        const LocalTensor<half>& scratch, uint32_t planes,
                                        uint32_t length, int32_t imageZeroPoint,
                                        int32_t zeroPoint) {
    Convert(scratch, image, planes * length);
    PipeBarrier<PIPE_V>();
    AddWhole(scratch, scratch, -imageZeroPoint, planes * length);
    // A pixel is now two datablocks, and a stride of 0 repeats only one.
    const BinaryRepeatParams strides(2, 2, 0, 2 * REPEAT_DATABLOCKS, 2 * REPEAT_DATABLOCKS, 0);
    SetMaskCount();
    SetVectorMask<half, MaskMode::COUNTER>(0, length / 2);
    for (uint32_t side = 0; side < 2 * planes; ++side) {
        const LocalTensor<half> lanes = scratch[side / 2 * length + side % 2 * C0_OF<half>];
        Mul<half, false>(lanes, lanes, factors[side * C0_OF<half>], MASK_PLACEHOLDER, 1, strides);
    }
    SetMaskNorm();
    ResetMask();
    PipeBarrier<PIPE_V>();
    RoundToBytes(dst, scratch, zeroPoint, planes * length);
}

}  // namespace im2cube
