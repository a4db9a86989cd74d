// What `squeeze` and `excite` do for a file that quantizes each tensor between them. Values are
// then held as steps from their zero point, which fp16 holds exactly, and fp32 sums exactly.
#pragma once

#include "../common/activation.h"
#include "product.h"

namespace im2cube {

// A quantizer, whose ends are in steps from its zero point. A scale of 0 stands for none.
struct GridTiling {
    float scale;
    int16_t low;
    int16_t high;
};

// An image in int8, and the quantizer of its means. For one in fp16, all is 0.
struct IntegerImageTiling {
    float scale;
    float pixels;
    GridTiling means;
    int32_t zeroPoint;
};

// The quantizers after a product.
struct RoundingTiling {
    uint64_t multipliers;  // for each channel, from sums to steps
    GridTiling sums;
    GridTiling gate;    // of the activation, if that then multiplies its own input
    GridTiling result;  // none if there is no activation
};

__aicore__ inline void RoundWithin(const LocalTensor<float>& x, const GridTiling& grid,
                                   uint32_t count) {
    Cast(x, x, RoundMode::CAST_RINT, count);
    PipeBarrier<PIPE_V>();
    ClampTo(x, x, static_cast<float>(grid.low), static_cast<float>(grid.high), count);
}

// It divides, as ONNX does: a reciprocal would move the ties.
__aicore__ inline void DivideBy(const LocalTensor<float>& x, const LocalTensor<float>& scratch,
                                float divisor, uint32_t count) {
    Duplicate(scratch, divisor, count);
    PipeBarrier<PIPE_V>();
    Div(x, x, scratch, count);
    PipeBarrier<PIPE_V>();
}

__aicore__ inline void MultiplyBy(const LocalTensor<float>& x, float factor, uint32_t count) {
    Muls(x, x, factor, count);
    PipeBarrier<PIPE_V>();
}

__aicore__ inline void ToSteps(const LocalTensor<float>& x, const LocalTensor<float>& scratch,
                               const GridTiling& grid, uint32_t count) {
    DivideBy(x, scratch, grid.scale, count);
    RoundWithin(x, grid, count);
}

// Turns the sums of whole planes into the steps of their means.
__aicore__ inline void RoundMeans(const LocalTensor<float>& sums, const LocalTensor<float>& scratch,
                                  const IntegerImageTiling& image, uint32_t count) {
    DivideBy(sums, scratch, image.pixels, count);
    MultiplyBy(sums, image.scale, count);
    ToSteps(sums, scratch, image.means, count);
}

// What follows a product and its bias, for some channels: the activation, between any quantizers.
class Ending {
public:
    __aicore__ inline Ending(TPipe& pipe, GM_ADDR arena, const ActivationTiling& activation,
                             const RoundingTiling& rounding, uint32_t first, uint32_t count)
        : activation_(activation), rounding_(rounding), count_(count) {
        if (rounding.sums.scale != 0.0f) {
            spare_ = NewTile<float>(pipe, count);
            DataCopy(spare_, InArena<float>(arena, rounding.multipliers)[first], count);
        }
    }

    __aicore__ inline void Apply(const LocalTensor<float>& x,
                                 const LocalTensor<float>& scratch) const {
        if (rounding_.sums.scale == 0.0f) {
            return Activate(x, scratch, activation_, count_);
        }
        Mul(x, x, spare_, count_);
        PipeBarrier<PIPE_V>();
        RoundWithin(x, rounding_.sums, count_);
        if (rounding_.result.scale == 0.0f) {
            return;
        }
        MultiplyBy(x, rounding_.sums.scale, count_);
        if (rounding_.gate.scale == 0.0f) {
            Activate(x, scratch, activation_, count_);
        } else {
            Convert(spare_, x, count_);
            PipeBarrier<PIPE_V>();
            Activate(spare_, scratch, activation_, count_);
            ToSteps(spare_, scratch, rounding_.gate, count_);
            MultiplyBy(spare_, rounding_.gate.scale, count_);
            Mul(x, x, spare_, count_);
        }
        ToSteps(x, scratch, rounding_.result, count_);
    }

private:
    const ActivationTiling& activation_;
    const RoundingTiling& rounding_;
    uint32_t count_;
    LocalTensor<float> spare_;  // the multipliers, and later any gate
};

// A core's part of the image, as planes of fp16. Each plane of int8 makes two of those.
class PartLoader {
public:
    __aicore__ inline PartLoader(TPipe& pipe, const ImagePart& part,
                                 const IntegerImageTiling& integers)
        : part_(part), integers_(integers) {
        if (IsQuantized()) {
            pairs_ = DivUp(part.planes.End(), 2) - part.planes.first / 2;
            bytes_ = NewTile<int8_t>(pipe, 2 * pairs_ * part.length);
            halves_ = NewTile<half>(pipe, 2 * pairs_ * part.length);
        }
    }

    __aicore__ inline bool IsQuantized() const { return integers_.scale != 0.0f; }

    __aicore__ inline void Start(const LocalTensor<half>& image, GM_ADDR arena,
                                 uint64_t input) const {
        if (!IsQuantized()) {
            return LoadRuns(image, InArena<half>(arena, input)[part_.start], part_.AsRuns(),
                            part_.length);
        }
        const Runs runs{pairs_, 2 * part_.length, 2 * part_.pitch};
        const uint32_t start =
            part_.planes.first / 2 * runs.pitch + 2 * part_.pixels.first * PLANE_LANES;
        LoadRuns(bytes_, InArena<int8_t>(arena, input)[start], runs, runs.length);
    }

    __aicore__ inline void Finish(const LocalTensor<half>& image) const {
        Await<HardEvent::MTE2_V>();
        if (!IsQuantized()) {
            return;
        }
        Convert(halves_, bytes_, 2 * pairs_ * part_.length);
        PipeBarrier<PIPE_V>();
        const half shift = static_cast<half>(static_cast<float>(-integers_.zeroPoint));
        const UnaryRepeatParams everyOther(1, 2, REPEAT_DATABLOCKS, 2 * REPEAT_DATABLOCKS);
        SetMaskCount();
        SetVectorMask<half, MaskMode::COUNTER>(0, part_.length);
        for (uint32_t plane = 0; plane < part_.planes.count; ++plane) {
            const uint32_t held = part_.planes.first % 2 + plane, side = held % 2;
            Adds<half, false>(image[plane * part_.length],
                              halves_[(held - side) * part_.length + side * PLANE_LANES], shift,
                              MASK_PLACEHOLDER, 1, everyOther);
        }
        SetMaskNorm();
        ResetMask();
        PipeBarrier<PIPE_V>();
    }

private:
    const ImagePart& part_;
    const IntegerImageTiling& integers_;
    uint32_t pairs_ = 0;
    LocalTensor<int8_t> bytes_;
    LocalTensor<half> halves_;
};

}  // namespace im2cube
