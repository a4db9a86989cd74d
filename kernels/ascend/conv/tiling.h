// A conv as one matrix product for each group: rows are output pixels, columns are output
// channels, and depth runs over input planes and taps. A plane is C0 channels of one image.
#pragma once

#include "../common/epilogue.h"
#include "../common/window.h"

namespace im2cube {

enum class ConvSource : uint32_t {
    PLANES,         // NC1HWC0 in and out
    FOUR_CHANNELS,  // NHWC4 in, NC1HWC0 out
    MATRIX,         // row-major in and out: a matmul, seen as an image of one row
};

// What the kernel reads, multiplies by, sums in and stores. The bias has the accumulator's type.
template <typename InputT, typename WeightT, typename AccumulatorT, typename OutputT>
struct ConvTypes {
    using Input = InputT;
    using Weight = WeightT;
    using Accumulator = AccumulatorT;
    using Output = OutputT;
};

// The ConvTypes that are built, each named by its four types.
enum class ConvVariant : uint32_t { FP16_FP16_FP32_FP16, BF16_BF16_FP32_BF16, FP32_FP32_FP32_FP32 };

struct ConvTiling {
    uint64_t input;
    uint64_t weights;  // [group][column tile][depth / C0][columns of the tile][C0]
    uint64_t bias;     // [group][groupColumns]
    uint64_t output;
    ConvVariant variant;
    ConvSource source;
    uint32_t relu;
    uint32_t batch;
    AxisTiling y;  // a band is whole rows, or a piece of one row
    AxisTiling x;
    uint32_t planes;   // of one input image
    uint32_t columns;  // output channels, in whole planes
    uint32_t groups;   // the last may have fewer planes and columns
    uint32_t groupPlanes;
    uint32_t groupColumns;
    uint32_t usedDepth;  // Mmad stops here: with one tap, the unused lanes are the depth's end

    // Planes from one image to the next. A slice of a wider tensor has more than its own.
    uint32_t inputPitch;
    uint32_t outputPitch;
    uint32_t addendPitch;

    // A core takes a run of items. An item is one band times one block of the weights.
    uint32_t coreItems;
    uint32_t blockGroups;   // a block is this many whole groups,
    uint32_t blockColumns;  // or this many columns of one group
    uint32_t blocksOuter;   // whether neighbouring items share a block, or else a band

    // How much of a band and of a block L1 holds at once.
    uint32_t bandPlanes;  // of each group
    uint32_t blockDepth;
    uint32_t bandBytes;
    uint32_t blockBytes;

    // One Mmad.
    uint32_t mTile;
    uint32_t nTile;
    uint32_t kTile;
    uint32_t mUnfold;  // pixels of one Load3D, which slows with each image row that it crosses

    uint32_t buffers;
    uint32_t l0cBuffers;

    uint32_t mixed;  // whether the Vector cores run an epilogue on each item
    EpilogueTiling epilogue;
};

struct ConvItem {
    uint32_t band;  // counted over all images
    uint32_t image;
    Interval y;
    Interval x;
    uint32_t block;
    Interval groups;
    Interval columns;  // within each group
};

// Maps item numbers to work. The Cube core and its Vector cores walk the same items.
class ConvItems {
public:
    __aicore__ inline explicit ConvItems(const ConvTiling& tiling)
        : tiling_(tiling),
          imageBands_(BandCount(tiling.y) * BandCount(tiling.x)),
          groupBlocks_(DivUp(tiling.groupColumns, tiling.blockColumns)) {
        // The last group may lack some of its blocks.
        const uint32_t lastColumns = tiling.columns - (tiling.groups - 1) * tiling.groupColumns;
        blocks_ = (DivUp(tiling.groups, tiling.blockGroups) - 1) * groupBlocks_ +
                  DivUp(lastColumns, tiling.blockColumns);
    }

    __aicore__ inline Interval OfCore(uint32_t core) const {
        return Piece(core, tiling_.coreItems, tiling_.batch * imageBands_ * blocks_);
    }

    __aicore__ inline ConvItem At(uint32_t index) const {
        const uint32_t bands = tiling_.batch * imageBands_;
        const uint32_t band = tiling_.blocksOuter ? index % bands : index / blocks_;
        const uint32_t block = tiling_.blocksOuter ? index / bands : index % blocks_;
        const uint32_t rowBands = BandCount(tiling_.x);
        return {band,
                band / imageBands_,
                Piece(band % imageBands_ / rowBands, tiling_.y.band, tiling_.y.outSize),
                Piece(band % rowBands, tiling_.x.band, tiling_.x.outSize),
                block,
                Piece(block / groupBlocks_, tiling_.blockGroups, tiling_.groups),
                Piece(block % groupBlocks_, tiling_.blockColumns, tiling_.groupColumns)};
    }

    // An item's output pixels, which are contiguous.
    __aicore__ inline Interval Pixels(const ConvItem& item) const {
        return {item.y.first * tiling_.x.outSize + item.x.first, item.y.count * item.x.count};
    }

    // An item's output channels, which are contiguous.
    __aicore__ inline Interval Channels(const ConvItem& item) const {
        const uint32_t first = item.groups.first * tiling_.groupColumns + item.columns.first;
        return {first, MinOf(item.groups.count * item.columns.count, tiling_.columns - first)};
    }

    // An offset in elements. `channel` must be the first of a plane.
    template <typename T>
    __aicore__ inline uint64_t Offset(uint32_t pitch, uint32_t image, uint32_t pixel,
                                      uint32_t channel) const {
        if (tiling_.source == ConvSource::MATRIX) {
            return static_cast<uint64_t>(pixel) * pitch * C0_OF<T> + channel;
        }
        const uint64_t channelsBefore = static_cast<uint64_t>(image) * pitch * C0_OF<T> + channel;
        return channelsBefore * tiling_.y.outSize * tiling_.x.outSize + pixel * C0_OF<T>;
    }

private:
    const ConvTiling& tiling_;
    uint32_t imageBands_;
    uint32_t groupBlocks_;
    uint32_t blocks_;
};

}  // namespace im2cube
