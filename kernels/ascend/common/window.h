// One axis of a sliding window, and the input that a band of outputs or a group of taps needs.
#pragma once

#include "basics.h"

namespace im2cube {

struct AxisTiling {
    uint32_t size;
    uint32_t outSize;
    uint32_t kernel;
    uint32_t stride;
    uint32_t dilation;
    uint32_t padBefore;
    uint32_t padAfter;
    uint32_t band;  // outputs worked on at once
};

// The positions under a band's windows: padding, then `inside`, then padding.
struct Reach {
    uint32_t padBefore;
    Interval inside;
    uint32_t padAfter;
};

__aicore__ inline uint32_t BandCount(const AxisTiling& axis) {
    return DivUp(axis.outSize, axis.band);
}

__aicore__ inline uint32_t Extent(const AxisTiling& axis, uint32_t outputs) {
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

// The positions that a band of outputs reads. One that lies wholly in the padding has nothing
// inside, and all its padding before.
__aicore__ inline Reach ReachOf(const AxisTiling& axis, const Interval& outputs) {
    const uint32_t start = outputs.first * axis.stride;
    const uint32_t stop = start + Extent(axis, outputs.count);
    const uint32_t first = MaxOf(start, axis.padBefore);
    const uint32_t end = MinOf(stop, axis.padBefore + axis.size);
    if (end <= first) {
        return {stop - start, {0, 0}, 0};
    }
    return {first - start, {first - axis.padBefore, end - first}, stop - end};
}

// An axis that is cut twice: into bands of outputs, and into groups of taps. That way a tile fits
// UB however large the window is.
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

// The part of `indices` for which start + index * step lies in `range`.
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
