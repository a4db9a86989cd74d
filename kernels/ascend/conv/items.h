// A core's run of items. The Cube core and its Vector cores walk the same ones.
#pragma once

#include "../common/unravel.h"
#include "tiling.h"

namespace im2cube {

// The item that a core is working on. It divides only to find the first, which is before the
// barrier, and then counts.
class ConvItem {
public:
    __aicore__ inline ConvItem(const ConvTiling& tiling, uint32_t index) : tiling_(tiling) {
        const uint32_t inner = tiling.panelsOuter ? tiling.bands : tiling.panels;
        const uint32_t outer = index / inner;
        const uint32_t panel = tiling.panelsOuter ? outer : index - outer * inner;
        band_ = tiling.panelsOuter ? index - outer * inner : outer;
        const uint32_t across = BandCount(tiling.x);
        const uint32_t down = BandCount(tiling.y);
        const uint32_t rows = band_ / across;
        image_ = rows / down;
        x_ = (band_ - rows * across) * tiling.x.band;
        y_ = (rows - image_ * down) * tiling.y.band;
        const uint32_t groupPanels = DivUp(tiling.groupColumns, tiling.panelColumns);
        const uint32_t groups = panel / groupPanels;
        group_ = groups * tiling.panelGroups;
        column_ = (panel - groups * groupPanels) * tiling.panelColumns;
    }

    __aicore__ static inline Interval OfCore(const ConvTiling& tiling, uint32_t core) {
        return Piece(core, tiling.coreItems, tiling.bands * tiling.panels);
    }

    __aicore__ inline void Advance() {
        if (!tiling_.panelsOuter && NextPanel()) {
            return;
        }
        if (!NextBand() && tiling_.panelsOuter) {
            NextPanel();
        }
    }

    __aicore__ inline uint32_t Band() const { return band_; }  // counted over all images
    __aicore__ inline uint32_t Image() const { return image_; }
    __aicore__ inline Interval Y() const { return From(y_, tiling_.y.band, tiling_.y.outSize); }
    __aicore__ inline Interval X() const { return From(x_, tiling_.x.band, tiling_.x.outSize); }

    __aicore__ inline Interval Groups() const {
        return From(group_, tiling_.panelGroups, tiling_.groups);
    }

    // The columns of the item's first group, counted over all groups.
    __aicore__ inline Interval Columns() const {
        return {group_ * tiling_.groupColumns + column_,
                MinOf(tiling_.panelColumns, tiling_.groupColumns - column_)};
    }

    // The item's output pixels, which are contiguous.
    __aicore__ inline Interval Pixels() const {
        return {y_ * tiling_.x.outSize + x_, Y().count * X().count};
    }

    // The item's output channels, which are contiguous.
    __aicore__ inline Interval Channels() const {
        return From(Columns().first, Groups().count * Columns().count, tiling_.columns);
    }

private:
    __aicore__ static inline Interval From(uint32_t first, uint32_t size, uint32_t total) {
        return {first, MinOf(size, total - first)};
    }

    // Moves to the next band. Returns false if that has wrapped round to the first.
    __aicore__ inline bool NextBand() {
        Step(band_, 1, tiling_.bands);
        return Step(x_, tiling_.x.band, tiling_.x.outSize) ||
               Step(y_, tiling_.y.band, tiling_.y.outSize) || Step(image_, 1, tiling_.batch);
    }

    // Moves to the next panel, or returns false on wrapping round. The last group may lack some.
    __aicore__ inline bool NextPanel() {
        const uint32_t left = tiling_.columns - group_ * tiling_.groupColumns;
        return Step(column_, tiling_.panelColumns, MinOf(tiling_.groupColumns, left)) ||
               Step(group_, tiling_.panelGroups, tiling_.groups);
    }

    const ConvTiling& tiling_;
    uint32_t band_;
    uint32_t image_;
    uint32_t y_;
    uint32_t x_;
    uint32_t group_;
    uint32_t column_;  // within the group
};

// Where the pixels and channels of an output, or of its residual, lie. All is in elements.
class ConvAddresses {
public:
    __aicore__ inline ConvAddresses(const ConvTiling& tiling, uint32_t imagePlanes, uint32_t c0) {
        const bool isMatrix = tiling.source == ConvSource::MATRIX;
        channelPitch_ = isMatrix ? 1 : tiling.y.outSize * tiling.x.outSize;
        imagePitch_ = static_cast<uint64_t>(imagePlanes) * c0 * channelPitch_;
        pixelPitch_ = isMatrix ? imagePlanes * c0 : c0;
    }

    // `channel` must be the first of a plane.
    __aicore__ inline uint64_t At(uint64_t image, uint64_t pixel, uint64_t channel) const {
        return image * imagePitch_ + channel * channelPitch_ + pixel * pixelPitch_;
    }

    __aicore__ inline uint32_t ChannelPitch() const { return channelPitch_; }
    __aicore__ inline uint32_t PixelPitch() const { return pixelPitch_; }

private:
    uint64_t imagePitch_;
    uint32_t channelPitch_;
    uint32_t pixelPitch_;
};

}  // namespace im2cube
