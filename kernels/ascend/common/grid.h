// Vector work on a grid of blocks in UB, cut into instructions whose fields can hold it.
#pragma once

#include "basics.h"

namespace im2cube {

using Bytes = LocalTensor<uint8_t>;

// One direction of a grid: how many blocks, and how far apart they lie on each side.
struct Steps {
    uint32_t count;
    uint32_t dst;
    uint32_t src;

    __aicore__ inline bool FitsFields() const { return MaxOf(dst, src) <= 255; }
    __aicore__ inline Steps Take(uint32_t some) const {
        return some == 1 ? Steps{1, 1, 1} : Steps{some, dst, src};
    }
};

// One instruction: where it starts, in blocks; the blocks of a repeat; and the repeats.
struct Strip {
    uint32_t dst;
    uint32_t src;
    Steps blocks;
    Steps repeats;

    template <typename T>
    __aicore__ inline uint64_t Mask() const {
        return blocks.count * C0_OF<T>;
    }
};

template <typename Operation>
__aicore__ inline void ForStrip(const Operation& operation, const Strip& strip) {
    const Steps& blocks = strip.blocks;
    const Steps& repeats = strip.repeats;
    if (blocks.count == 0 || repeats.count == 0) {
        return;
    }
    // Most strips are one instruction, and the loops below would cost more than it does.
    if ((blocks.dst | blocks.src | repeats.dst | repeats.src | repeats.count) <= MAX_REPEATS) {
        return operation.Issue(strip);
    }
    const uint32_t width = blocks.FitsFields() ? blocks.count : 1;
    const uint32_t atOnce = repeats.FitsFields() ? MAX_REPEATS : 1;
    for (uint32_t block = 0; block < blocks.count; block += width) {
        for (uint32_t repeat = 0; repeat < repeats.count; repeat += atOnce) {
            operation.Issue({strip.dst + block * blocks.dst + repeat * repeats.dst,
                             strip.src + block * blocks.src + repeat * repeats.src,
                             blocks.Take(width),
                             repeats.Take(MinOf(atOnce, repeats.count - repeat))});
        }
    }
}

// Calls `operation.Issue` with strips that cover the grid: as few as it can.
template <typename Operation>
__aicore__ inline void ForGrid(const Operation& operation, Steps rows, Steps columns) {
    if (columns.count < REPEAT_BLOCKS / 2 && rows.count >= REPEAT_BLOCKS && rows.FitsFields()) {
        const Steps few = columns;
        columns = rows;
        rows = few;
    }
    const Steps eight = columns.Take(REPEAT_BLOCKS);
    const Steps along{columns.count / REPEAT_BLOCKS, REPEAT_BLOCKS * columns.dst,
                      REPEAT_BLOCKS * columns.src};
    const bool byRows = along.count > rows.count || !rows.FitsFields();
    const Steps& loop = byRows ? rows : along;
    for (uint32_t i = 0; i < loop.count; ++i) {
        ForStrip(operation, {i * loop.dst, i * loop.src, eight, byRows ? along : rows});
    }
    ForStrip(operation, {along.count * along.dst, along.count * along.src,
                         columns.Take(columns.count % REPEAT_BLOCKS), rows});
}

// A view of any tensor as 32-bit words, which starts at one of its blocks.
template <typename T>
__aicore__ inline LocalTensor<uint32_t> WordsAt(const LocalTensor<T>& tensor, uint32_t block) {
    return tensor.template ReinterpretCast<uint32_t>()[block * C0_OF<uint32_t>];
}

struct CopyBlocks {
    LocalTensor<uint32_t> dst;
    LocalTensor<uint32_t> src;

    __aicore__ inline void Issue(const Strip& strip) const {
        Copy(WordsAt(dst, strip.dst), WordsAt(src, strip.src), strip.Mask<uint32_t>(),
             strip.repeats.count,
             CopyRepeatParams(strip.blocks.dst, strip.blocks.src, strip.repeats.dst,
                              strip.repeats.src));
    }
};

struct FillBlocks {
    LocalTensor<uint32_t> dst;
    uint32_t word;

    __aicore__ inline void Issue(const Strip& strip) const {
        Duplicate(WordsAt(dst, strip.dst), word, strip.Mask<uint32_t>(), strip.repeats.count,
                  strip.blocks.dst, strip.repeats.dst);
    }
};

}  // namespace im2cube
