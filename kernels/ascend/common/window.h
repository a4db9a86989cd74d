// One axis of a sliding window, and the input that a band of outputs needs.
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

// A band that lies wholly in the padding has nothing inside, and all its padding before.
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

}  // namespace im2cube
