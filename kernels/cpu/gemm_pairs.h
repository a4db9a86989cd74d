// A matrix product for few columns. Neighbouring lanes sum the even and the odd steps along the
// depth for one column, so columns are padded to half a vector.
#pragma once

#include "copies.h"
#include "gemm.h"

namespace im2cube::INSTRUCTION_SET {

struct FloatPairs : Float32 {
    static INLINE Vec spread(const float* from) {
        using Pairs = std::uint64_t __attribute__((vector_size(sizeof(Vec))));
        std::uint64_t pair;
        std::memcpy(&pair, from, sizeof pair);
        return Vec(pair + Pairs{});
    }
};

// Computes the rows up to `end` in tiles that are so many half vectors wide. Where too few rows
// are left, the last tile goes back over some, so there must be a tile's worth.
template <int Rows, int Halves>
void multiply_pair_tiles(const Product& p, Index end, Index half) {
    constexpr int kVectors = (Halves + 1) / 2;
    const Index column = half * kLanes / 2;
    Lookahead ahead = p.stream ? *p.stream : Lookahead{std::uintptr_t(p.right), 0};
    for (Index next = 0; next < end; next += Rows) {
        const Index row = std::min(next, end - Rows);
        Vec pairs[Rows * Halves] = {}, sums[Rows * kVectors];
        add_run<FloatPairs, Rows, Halves>(pairs, p, p.left + row * p.left_pitch,
                                          p.right + half * p.depth * kLanes, ahead);
        UNROLL for (int i = 0; i < Rows * kVectors; ++i) {
            const int v = i % kVectors, first = i / kVectors * Halves + 2 * v;
            sums[i] = fold_pairs(pairs[first], pairs[first + (2 * v + 1 < Halves)],
                                 [](Vec a, Vec b) { return a + b; }) +
                      load(p.bias + column + v * kLanes);
        }
        store_tile<Rows, kVectors>(sums, p, row, column);
    }
    if (p.stream) {
        *p.stream = ahead;
    }
}

template <int Halves>
void multiply_pair_panel(const Product& p, Index rows, Index half) {
    constexpr int kRows = tile_rows(Halves) * (has_tall_tiles(Halves) ? 2 : 1);
    (rows < kRows ? multiply_pair_tiles<1, Halves> : multiply_pair_tiles<kRows, Halves>)(p, rows,
                                                                                         half);
    finish_columns(p, rows, half * kLanes / 2, (Halves + 1) / 2);
}

// Computes a product whose weights are packed in pairs. The depth is even, and there is a bias.
// `right` is [half vector][depth / 2][column][2].
inline void multiply_pairs(Product p, Index rows, Index halves) {
    p.length = p.depth /= 2, p.left_step = 2;
    Index half = 0;
    for (; halves - half > 3 || halves - half == 2; half += 2) {
        multiply_pair_panel<2>(p, rows, half);
    }
    if (half < halves) {
        (halves - half == 3 ? multiply_pair_panel<3> : multiply_pair_panel<1>)(p, rows, half);
    }
}

}  // namespace im2cube::INSTRUCTION_SET
