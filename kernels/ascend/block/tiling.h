// An inverted residual block: expand, depthwise and project. Either end may be missing.
// Sizes and offsets are in elements unless they say otherwise.
#pragma once

#include "../common/epilogue.h"
#include "../common/window.h"
#include "../conv/types.h"

namespace im2cube {

constexpr uint32_t MOST_RESTS = 4;
constexpr uint32_t REST_PLANE_BITS = 16;

// What int8 cannot hold of a conv's weights, once their zero point is off. Few are that large, so
// only the inner planes that have any get a second pass.
struct RestTiling {
    // The first is in the lowest bits. Indexing an array would put the whole tiling on the stack,
    // and so slow every block.
    uint64_t planes;
    uint32_t weights;  // for each such plane, laid out as one plane's own are
    uint16_t count;
};

// The expanding conv: a pointwise one, or one of any window over four channels.
struct ExpandTiling {
    AxisTiling y;
    AxisTiling x;
    uint16_t planes;     // of the input; 0 if the block has no such conv
    uint16_t channels;   // of those planes, unused lanes included
    uint16_t usedDepth;  // Mmad stops here, before any unused lanes
    uint8_t isPointwise;
    uint8_t repeats;  // more Mmads of the same operands, for weights that would overflow whole
    uint16_t tilePixels;
    uint8_t relu;
    int8_t zeroPoint;  // of its input
};

// The depthwise conv.
//
// Each output row is padded to `pitch` pixels, a whole number of fractals, so that rows can be
// addressed in L0A. Load3D unfolds `loadTaps` rows of the window. If that is all of them, a tile is
// one Mmad a plane. If it is one, each input row is unfolded once and serves every window that
// holds it, and a tile is an Mmad for each row of the window: those on even input rows first.
// A step may hold one column of the window, which leaves room for more rows, or a larger window.
//
// Rows of up to half a fractal may be `paired`. An item is then two whole images, whose rows take
// turns on chip, so that a fractal holds the same row of both.
struct FilterTiling {
    AxisTiling y;         // its band is an item's
    AxisTiling x;         // its pad after makes up the pitch
    uint32_t weights;     // [step][plane][pass][tap], each a diagonal matrix
    uint32_t depthPitch;  // from one step's weights to the next, over `stepDepth`
    uint16_t stepSize;    // of one plane's weights in a step
    uint16_t bias;        // [plane][FILTER_BIAS_PITCH]
    uint16_t pitch;
    uint16_t rowPixels;  // of its input, in both images if they are paired
    uint16_t loadTaps;
    uint16_t loadStride;
    uint16_t rowStep;  // Load3D's rows from one output row to the next
    uint16_t evenPasses;
    uint16_t oddPasses;
    uint16_t tilePlanes;  // of one store
    uint16_t stepPlanes;  // that L0A and L0B hold at once
    uint16_t tileRows;
    uint16_t stepDepth;  // of one Load3D, and of one Mmad
    uint8_t paired;
    uint8_t relu;
    int8_t zeroPoint;
};

// Where the second image of a pair starts in a padded row.
constexpr uint32_t PAIR_PITCH = 8;

// Mmad wants its bias on a multiple of 128 bytes.
constexpr uint32_t FILTER_BIAS_PITCH = 32;

struct ProjectTiling {
    uint32_t weights;  // [plane][column]
    uint16_t bias;
    uint16_t columns;  // 0 if the block has no such conv
    uint16_t tilePlanes;
    uint16_t relu;
};

// output = relu(result × a + addend × b + bias), as a product with two diagonal matrices.
struct BlockEpilogueTiling {
    uint32_t weights;  // [part][term]: factors that leave int8 are the sum of several parts
    uint16_t bias;
    uint16_t parts;  // 0 if the last conv stores the output itself
    uint16_t hasAddend;
    uint16_t tilePlanes;
    uint16_t relu;
};

// A core takes a run of items, and an item is a band of whole rows of one image. A block that does
// not project may also be cut into slices of its inner planes, and then a core keeps to one slice.
struct FusedBlockTiling {
    uint64_t input;
    uint64_t weights;  // for each slice: each conv's in turn, and the epilogue's. Rests come third.
    uint64_t bias;     // in that order too; then Fixpipe's scales likewise, if quantized
    uint64_t addend;
    uint64_t output;
    uint64_t means;  // of each plane of the output, if the block `averages`
    ConvVariant variant;
    uint32_t items;
    uint32_t inputPitch;  // planes from one image to the next
    uint32_t addendPitch;
    uint32_t outputPitch;
    uint32_t coreItems;
    uint32_t weightSize;  // of a slice
    uint32_t earlySize;   // what loads ahead of the first band: all, or up to the projection
    uint32_t inputSize;   // of a band
    uint16_t hasRests;
    uint16_t biasSize;  // without the scales
    uint16_t planes;    // between the convs
    uint16_t slicePlanes;
    uint16_t sliceCores;
    uint16_t chunkPlanes;  // planes that go through the convs together
    uint16_t sumSize;      // of a tile in L0C
    uint8_t saturates;
    uint8_t buffers;
    uint8_t mixed;     // whether the Vector cores run `vector` on the depthwise conv's result
    uint8_t averages;  // then a core's items are whole images
    float meanScale;   // 1 / pixels
    ExpandTiling expand;
    FilterTiling filter;
    ProjectTiling project;
    BlockEpilogueTiling epilogue;
    EpilogueTiling vector;
    RestTiling expandRest;
    RestTiling filterRest;
    RestTiling projectRest;
};

// The rows of an item in each tensor.
struct BlockBand {
    uint32_t image;  // the first, if they are paired
    Interval output;
    Reach inner;  // what the depthwise conv reads, halo included
    Reach input;
};

// The constants of a core's slice, in L1.
template <typename Types>
struct BlockConstants {
    using Sums = LocalTensor<typename Types::Accumulator>;

    GlobalTensor<typename Types::Weight> source;
    LocalTensor<typename Types::Weight> weights;
    Sums bias;
    Sums scales;

    // The scales of the columns whose bias starts at `first`.
    __aicore__ inline Sums Scales(uint32_t first) const {
        return scales[first * Types::SCALE_SIZE];
    }
};

}  // namespace im2cube
