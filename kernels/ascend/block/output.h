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

    __aicore__ inline uint32_t FirstPlane() const { return firstPlane_; }

    // Stores some rows of sums. `planes` count from the first of the core's slice.
    __aicore__ inline void Store(const LocalTensor<typename Types::Accumulator>& sums,
                                 uint32_t image, const Interval& planes, const Interval& rows,
                                 bool relu) const {
        const FilterTiling& filter = tiling_.filter;
        const uint32_t width = filter.x.outSize;
        const uint32_t pixels = rows.count * filter.pitch;
        // A store takes evenly spaced runs of pixels. Those are the planes, or one row of each.
        Spacing runs{planes.count, pixels, filter.y.outSize * width};
        Spacing stores{rows.count, filter.pitch, width};
        uint32_t length = width;
        if (width == filter.pitch) {
            stores.count = 1;
            length = pixels;
        } else if constexpr (!Types::IS_QUANTIZED) {
            // Floats have no scale for each column, so a padded row can pass for a plane too.
            if (rows.count == filter.y.outSize) {
                runs = {planes.count * rows.count, filter.pitch, width};
                stores.count = 1;
            } else if (planes.count < rows.count) {
                const Spacing eachPlane = runs;
                runs = stores;
                stores = eachPlane;
            }
        }
        uint32_t side = 0;
        do {
            GlobalTensor<T> dst = output_[RowOffset<T>(filter, tiling_.outputPitch, image + side,
                                                       firstPlane_ + planes.first, rows.first)];
            auto src = sums[side * PAIR_PITCH * FRACTAL_ROWS];
            uint32_t left = stores.count;
            do {
                CubeTiles<Types>::Store(dst, runs.target, src,
                                        {length, runs.count * C0_OF<T>, runs.source}, relu);
                dst = dst[stores.target * C0_OF<T>];
                src = src[stores.source * FRACTAL_ROWS];
            } while (--left > 0);
        } while (side++ < filter.paired);
    }

private:
    // So many things, and the pixels from one to the next in L0C and in GM.
    struct Spacing {
        uint32_t count;
        uint32_t source;
        uint32_t target;
    };

    const FusedBlockTiling& tiling_;
    GlobalTensor<T> output_;
    uint32_t firstPlane_;
};

}  // namespace im2cube
