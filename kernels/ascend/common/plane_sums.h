// Sums down the rows of planes in UB, in fp32. A plane's row is LANES floats.
#pragma once

#include "basics.h"

namespace im2cube {

// Each plane has one repeat of partial sums, for a few neighbouring rows.
template <uint32_t LANES>
class PlaneSums {
public:
    __aicore__ inline PlaneSums(TPipe& pipe, uint32_t planes) {
        TBuf<TPosition::VECCALC> memory;
        pipe.InitBuffer(memory, planes * REPEAT_BYTES);
        sums_ = memory.Get<float>();
    }

    __aicore__ inline void Clear(uint32_t planes) const {
        Duplicate(sums_, 0.0f, planes * REPEAT_FLOATS);
    }

    // Adds `terms` to the sums. It holds `length` floats, at most 255 repeats, for each plane.
    __aicore__ inline void Accumulate(const LocalTensor<float>& terms, const Interval& planes,
                                      uint32_t length) const {
        const uint32_t rest = length % REPEAT_FLOATS;
        const LocalTensor<float> sums = sums_[planes.first * REPEAT_FLOATS];
        if (length > rest) {
            // A repeat may read the one before it only in this way: dst is src1, with stride 0.
            const BinaryRepeatParams strides(1, 1, 1, 0, REPEAT_DATABLOCKS, 0);
            SetVectorMask<float>(REPEAT_FLOATS);
            for (uint32_t plane = 0; plane < planes.count; ++plane) {
                const LocalTensor<float> sum = sums[plane * REPEAT_FLOATS];
                Add<float, false>(sum, terms[plane * length], sum, MASK_PLACEHOLDER,
                                  length / REPEAT_FLOATS, strides);
            }
            PipeBarrier<PIPE_V>();
        }
        if (rest != 0) {
            SetVectorMask<float>(rest);
            for (uint32_t plane = 0; plane < planes.count; ++plane) {
                const LocalTensor<float> sum = sums[plane * REPEAT_FLOATS];
                Add<float, false>(sum, terms[(plane + 1) * length - rest], sum, MASK_PLACEHOLDER, 1,
                                  BinaryRepeatParams());
            }
            PipeBarrier<PIPE_V>();
        }
    }

    // Writes the totals: one row for each plane, side by side.
    __aicore__ inline void Finish(const LocalTensor<float>& rows, uint32_t planes) const {
        for (uint64_t width = REPEAT_FLOATS / 2; width > LANES; width /= 2) {
            Add(sums_, sums_, sums_[width], width, planes, BinaryRepeatParams());
            PipeBarrier<PIPE_V>();
        }
        const uint64_t mask = LANES;
        Add(rows, sums_, sums_[LANES], mask, planes,
            BinaryRepeatParams(1, 1, 1, LANES / C0_OF<float>, REPEAT_DATABLOCKS,
                               REPEAT_DATABLOCKS));
        PipeBarrier<PIPE_V>();
    }

private:
    LocalTensor<float> sums_;
};

}  // namespace im2cube
