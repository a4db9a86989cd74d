// Vector work on a grid of datablocks in UB, cut into instructions whose fields can hold it.
#pragma once

#include "basics.h"

namespace im2cube {

using Bytes = LocalTensor<uint8_t>;

// One direction of a grid: how many datablocks, and how far apart they lie on each side.
struct Steps {
    uint32_t count;
    uint32_t dst;
    uint32_t src;

    __aicore__ inline bool FitsFields() const { return MaxOf(dst, src) <= 255; }
    __aicore__ inline Steps Take(uint32_t some) const {
        return some == 1 ? Steps{1, 1, 1} : Steps{some, dst, src};
    }
};

// One instruction: where it starts, in datablocks; the datablocks of a repeat; and the repeats.
struct Patch {
    uint32_t dst;
    uint32_t src;
    Steps datablocks;
    Steps repeats;

    template <typename T>
    __aicore__ inline uint64_t Mask() const {
        return datablocks.count * C0_OF<T>;
    }
};

template <typename Operation>
__aicore__ inline void ForPatch(const Operation& operation, const Patch& patch) {
    const Steps& datablocks = patch.datablocks;
    const Steps& repeats = patch.repeats;
    if (datablocks.count == 0 || repeats.count == 0) {
        return;
    }
    // Most patches are one instruction, and the loops below would cost more than it does.
    if ((datablocks.dst | datablocks.src | repeats.dst | repeats.src | repeats.count) <=
        MAX_REPEATS) {
        return operation.Issue(patch);
    }
    const uint32_t width = datablocks.FitsFields() ? datablocks.count : 1;
    const uint32_t atOnce = repeats.FitsFields() ? MAX_REPEATS : 1;
    for (uint32_t datablock = 0; datablock < datablocks.count; datablock += width) {
        for (uint32_t repeat = 0; repeat < repeats.count; repeat += atOnce) {
            operation.Issue({patch.dst + datablock * datablocks.dst + repeat * repeats.dst,
                             patch.src + datablock * datablocks.src + repeat * repeats.src,
                             datablocks.Take(width),
                             repeats.Take(MinOf(atOnce, repeats.count - repeat))});
        }
    }
}

// Calls `operation.Issue` with patches that cover the grid: as few as it can.
template <typename Operation>
__aicore__ inline void ForGrid(const Operation& operation, Steps rows, Steps columns) {
    if (columns.count < REPEAT_DATABLOCKS / 2 && rows.count >= REPEAT_DATABLOCKS &&
        rows.FitsFields()) {
        const Steps few = columns;
        columns = rows;
        rows = few;
    }
    const Steps eight = columns.Take(REPEAT_DATABLOCKS);
    const Steps along{columns.count / REPEAT_DATABLOCKS, REPEAT_DATABLOCKS * columns.dst,
                      REPEAT_DATABLOCKS * columns.src};
    const bool byRows = along.count > rows.count || !rows.FitsFields();
    const Steps& loop = byRows ? rows : along;
    for (uint32_t i = 0; i < loop.count; ++i) {
        ForPatch(operation, {i * loop.dst, i * loop.src, eight, byRows ? along : rows});
    }
    ForPatch(operation, {along.count * along.dst, along.count * along.src,
                         columns.Take(columns.count % REPEAT_DATABLOCKS), rows});
}

// A view of any tensor as 32-bit words, which starts at one of its datablocks.
template <typename T>
__aicore__ inline LocalTensor<uint32_t> WordsAt(const LocalTensor<T>& tensor, uint32_t datablock) {
    return tensor.template ReinterpretCast<uint32_t>()[datablock * C0_OF<uint32_t>];
}

struct CopyDatablocks {
    LocalTensor<uint32_t> dst;
    LocalTensor<uint32_t> src;

    __aicore__ inline void Issue(const Patch& patch) const {
        Copy(WordsAt(dst, patch.dst), WordsAt(src, patch.src), patch.Mask<uint32_t>(),
             patch.repeats.count,
             CopyRepeatParams(patch.datablocks.dst, patch.datablocks.src, patch.repeats.dst,
                              patch.repeats.src));
    }
};

struct FillDatablocks {
    LocalTensor<uint32_t> dst;
    uint32_t word;

    __aicore__ inline void Issue(const Patch& patch) const {
        Duplicate(WordsAt(dst, patch.dst), word, patch.Mask<uint32_t>(), patch.repeats.count,
                  patch.datablocks.dst, patch.repeats.dst);
    }
};

}  // namespace im2cube
