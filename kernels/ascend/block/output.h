// A block's result in GM, whose rows lack the pixels that pad them on chip.
#pragma once

#include "../conv/tiles.h"
#include "tiling.h"

namespace im2cube {

// The offset of a row of a plane, in a tensor of the result's shape.
template <typename T>
__aicore__ inline uint64_t RowOffset(const FilterTiling& filter, uint32_t imagePitch,
                                     uint64_t image, uint32_t plane, uint32_t row) {
    return ((image * imagePitch + plane) * filter.y.outSize + row) * filter.x.outSize * C0_OF<T>;
}

template <typename Types>
class BlockOutput {
    using T = typename Types::Output;

public:
    __aicore__ inline BlockOutput(GM_ADDR arena, const FusedBlockTiling& tiling,
                                  uint32_t firstPlane)
        : tiling_(tiling), output_(InArena<T>(arena, tiling.output)), firstPlane_(firstPlane) {}

    // Stores some rows of sums. `planes` count from the first of the core's slice.
    __aicore__ inline void Store(const LocalTensor<typename Types::Accumulator>& sums,
                                 uint32_t image, const Interval& planes, const Interval& rows,
                                 bool relu) const {
        const FilterTiling& filter = tiling_.filter;
        const uint32_t width = filter.x.outSize;
        const uint32_t pixels = rows.count * filter.pitch;
        const uint32_t run = width == filter.pitch ? pixels : width;
        const uint32_t step = width == filter.pitch ? pixels : filter.pitch;
        GlobalTensor<T> dst = output_[RowOffset<T>(filter, tiling_.outputPitch, image,
                                                   firstPlane_ + planes.first, rows.first)];
        for (uint32_t first = 0; first < pixels; first += step, dst = dst[run * C0_OF<T>]) {
            CubeTiles<Types>::Store(dst, filter.y.outSize * width, sums[first * FRACTAL_ROWS],
                                    {run, planes.count * C0_OF<T>, pixels}, relu);
        }
    }

private:
    const FusedBlockTiling& tiling_;
    GlobalTensor<T> output_;
    uint32_t firstPlane_;
};

}  // namespace im2cube
