// One axis of a sliding window that is cut twice: into bands of outputs, and into groups of taps.
// That way a tile fits UB however large the window is.
#pragma once

#include "window.h"

namespace im2cube {

struct WindowTiling {
    AxisTiling axis;
    uint32_t taps;  // worked on at once
};

struct WindowTile {
    Interval outputs;
    Interval taps;
    Reach reach;  // the input that these taps of these outputs read
};

__aicore__ inline uint32_t TapGroups(const WindowTiling& tiling) {
    return DivUp(tiling.axis.kernel, tiling.taps);
}

// Where a tap of an output lies, counted from the start of the padding.
__aicore__ inline uint32_t Position(const AxisTiling& axis, uint32_t output, uint32_t tap) {
    return output * axis.stride + tap * axis.dilation;
}

__aicore__ inline WindowTile WindowTileOf(const WindowTiling& tiling, uint32_t band,
                                          uint32_t tapGroup) {
    const AxisTiling& axis = tiling.axis;
    const Interval outputs = Piece(band, axis.band, axis.outSize);
    const Interval taps = Piece(tapGroup, tiling.taps, axis.kernel);
    const Interval covered{Position(axis, outputs.first, taps.first),
                           Position(axis, outputs.count - 1, taps.count - 1) + 1};
    AxisTiling positions = axis;
    positions.kernel = positions.stride = 1;
    return {outputs, taps, ReachOf(positions, covered)};
}

// Those of `indices` for which start + index * step lies in `range`.
__aicore__ inline Interval Within(const Interval& indices, uint32_t start, uint32_t step,
                                  const Interval& range) {
    uint32_t first = MaxOf(range.first, start) - start;
    uint32_t end = MaxOf(range.End(), start) - start;
    if (step > 1) {  // a division takes as long as a dozen other operations
        first = DivUp(first, step);
        end = DivUp(end, step);
    }
    first = MaxOf(first, indices.first);
    end = MinOf(end, indices.End());
    return {first, MaxOf(end, first) - first};
}

}  // namespace im2cube
