// Vector instructions and stores start only on a datablock, so they cannot shift or select
// elements. This transpose gives each row one lane of every datablock. A position along the rows is
// then a whole datablock, which they can move freely.
#pragma once

#include "grid.h"
#include "transposer.h"

namespace im2cube {

// Transposes elements of 1, 2 or 4 bytes, whose bits it only moves. Pitches are in datablocks, and
// odd ones avoid bank conflicts. Lengths are rounded up to 16 elements, or to 32 single bytes.
class DatablockTranspose {
public:
    __aicore__ inline explicit DatablockTranspose(uint32_t size) : size_(size) {}

    __aicore__ inline uint32_t Lanes() const { return DATABLOCK_BYTES / size_; }

    // Moves element i of row r to lane r of datablock i * stride, for the first `used` rows.
    __aicore__ inline void Spread(const Bytes& datablocks, uint32_t stride, const Bytes& rows,
                                  uint32_t pitch, uint32_t length, uint32_t used) const {
        TransposeAll({datablocks, stride, Lanes() * stride, length}, {rows, pitch, 1, used},
                     length);
    }

    // The inverse of Spread.
    __aicore__ inline void Collect(const Bytes& rows, uint32_t pitch, const Bytes& datablocks,
                                   uint32_t stride, uint32_t length, uint32_t used) const {
        TransposeAll({rows, pitch, 1, used}, {datablocks, stride, Lanes() * stride, length},
                     length);
    }

private:
    static constexpr uint32_t LIST = Transposer<half>::DATABLOCKS;

    // One side of a transpose: a row of square matrices, each of `Lanes()` datablocks.
    struct Squares {
        const Bytes& first;
        uint32_t pitch;  // from datablock to datablock
        uint32_t step;   // from square to square
        uint32_t used;   // datablocks that matter

        template <typename T>
        __aicore__ inline LocalTensor<T> At(uint32_t datablock, uint32_t square = 0) const {
            return first[(datablock * pitch + square * step) * DATABLOCK_BYTES]
                .ReinterpretCast<T>();
        }
    };

    __aicore__ inline void TransposeAll(const Squares& to, const Squares& from,
                                        uint32_t length) const {
        const uint32_t squares = DivUp(length, Lanes());
        if (size_ == sizeof(float)) {
            TransposePairs(to, from, DivUp(squares, 2));
        } else if (size_ == sizeof(half)) {
            Transposer<half> transposer;
            transposer.Sources(from.At<half>(0), from.pitch * C0_OF<half>);
            transposer.Targets(to.At<half>(0), to.pitch * C0_OF<half>);
            transposer.Run(squares, to.step, from.step);
        } else {
            TransposeQuarters(to, from, squares);
        }
    }

    // Transposes squares of bytes in quarters, each of sixteen datablocks a side. Going round the
    // square changes one list at a time, and a list costs the scalar unit more than a short
    // transpose.
    __aicore__ static inline void TransposeQuarters(const Squares& to, const Squares& from,
                                                    uint32_t squares) {
        Transposer<uint8_t> transposer;
        transposer.Sources(from.At<uint8_t>(0), from.pitch * DATABLOCK_BYTES);
        transposer.Targets(to.At<uint8_t>(0), to.pitch * DATABLOCK_BYTES);
        transposer.Run(squares, to.step, from.step, false, false);
        const bool hasHighTargets = to.used > LIST;
        if (hasHighTargets) {
            transposer.Targets(to.At<uint8_t>(LIST), to.pitch * DATABLOCK_BYTES);
            transposer.Run(squares, to.step, from.step, false, true);
        }
        if (from.used > LIST) {
            transposer.Sources(from.At<uint8_t>(LIST), from.pitch * DATABLOCK_BYTES);
            transposer.Run(squares, to.step, from.step, true, hasHighTargets);
            if (hasHighTargets) {
                transposer.Targets(to.At<uint8_t>(0), to.pitch * DATABLOCK_BYTES);
                transposer.Run(squares, to.step, from.step, true, false);
            }
        }
    }

    // Transposes squares of 32-bit data, two in each repeat.
    __aicore__ static inline void TransposePairs(const Squares& to, const Squares& from,
                                                 uint32_t pairs) {
        Transposer<float> transposer;
        for (uint32_t i = 0; i < LIST; ++i) {
            transposer.Source(i, from.At<float>(i % C0_OF<float>, i / C0_OF<float>));
            transposer.Target(i, to.At<float>(i / 2, i % 2));
        }
        transposer.Run(pairs, 2 * to.step, 2 * from.step);
    }

    uint32_t size_;
};

}  // namespace im2cube
