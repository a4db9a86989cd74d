// A conv as one matrix product for each group: rows are output pixels, columns are output
// channels, and depth runs over input planes and taps. A plane is C0 channels of one image.
#pragma once

#include "../common/epilogue.h"
#include "../common/window.h"
#include "types.h"

namespace im2cube {

enum class ConvSource : uint8_t {
    PLANES,         // NC1HWC0 in and out
    FOUR_CHANNELS,  // NHWC4 in, NC1HWC0 out
    MATRIX,         // row-major in and out: a matmul, seen as an image of one row
};

struct ConvTiling {
    uint64_t input;
    uint64_t weights;  // [group][column tile][part][depth / C0][columns of the tile][C0]
    uint64_t bias;     // [group][groupColumns]; then Fixpipe's scales likewise, if quantized
    uint64_t output;
    uint64_t addend;    // a residual that the Cube adds,
    uint64_t identity;  // and one fractal to multiply it by
    ConvVariant variant;
    uint32_t batch;
    AxisTiling y;  // a band is whole rows, or a piece of one row
    AxisTiling x;
    uint32_t planes;   // of one input image
    uint32_t columns;  // output channels, in whole planes
    uint32_t groups;   // the last may have fewer planes and columns
    uint32_t groupPlanes;
    uint32_t groupColumns;
    uint32_t planeDepth;
    uint32_t depth;      // of a group's packed weights, over all parts
    uint32_t partDepth;  // weights that leave int8 are the sum of several parts
    uint32_t usedDepth;  // Mmad stops here: with one tap, the unused lanes are the depth's end

    // Planes from one image to the next. A slice of a wider tensor has more than its own.
    uint32_t inputPitch;
    uint32_t outputPitch;
    uint32_t addendPitch;

    // A core takes a run of items. An item is one band times one panel of the weights.
    uint32_t coreItems;
    uint32_t bands;  // of all images
    uint32_t panels;
    uint32_t panelGroups;   // a panel is this many whole groups,
    uint32_t panelColumns;  // or this many columns of one group

    // How much of a band and of a panel L1 holds at once. Sizes are in elements.
    uint32_t bandPlanes;  // of each group
    uint32_t panelDepth;
    uint32_t bandSize;
    uint16_t addendSize;    // of a tile; 0 unless the Cube adds a residual
    uint16_t addendPlanes;  // that L0A holds at once

    // One Mmad.
    uint16_t mTile;
    uint16_t nTile;
    uint16_t kTile;
    uint16_t mUnfold;  // pixels of one Load3D, which slows with each image row that it crosses

    ConvSource source;
    uint8_t panelsOuter;  // whether neighbouring items share a panel, or else a band
    uint8_t buffers;
    uint8_t l0cBuffers;
    int8_t zeroPoint;  // of the input
    uint8_t relu;
    uint8_t mixed;  // whether the Vector cores run an epilogue on each item
    EpilogueTiling epilogue;
};

}  // namespace im2cube
