// The 8-bit matrix micro-kernel: one template for every tile shape, instruction set and form of
// the dot product.
#pragma once

#include "gemm.h"
#include "requantize.h"

namespace im2cube::INSTRUCTION_SET {

// An 8-bit matrix product. Word k of row r of the left matrix is at rows[r] + offsets[k], so a conv
// needs no im2col.
struct IntegerProduct {
    const Byte* const* rows;  // the last is repeated, to fill a tile
    const Index* offsets;
    const Words* right;  // [vector][depth]
    Index depth;         // in words
    Byte* out;           // or floats, if the requantizer writes those
    Index out_pitch;     // in elements
    Requantizer requantizer;
};

// The width of a tile, in vectors. Two registers are left for a word of the left matrix and a
// product.
constexpr int kIntegerVectors = kRegisters < 32 ? 2 : 3;
constexpr int kIntegerRows = kRegisters < 32 ? 6 : 7;

// Computes tiles of Rows × Vectors, one below the other. The last may have fewer rows.
template <class Form, int Rows, int Vectors>
void multiply_integer_tiles(const IntegerProduct& p, Range rows, Index vector, Lookahead ahead) {
    const Index column = vector * kLanes, depth = p.depth, out_pitch = p.out_pitch;
    const Requantizer requantizer = p.requantizer;
    const Index* const offsets = p.offsets;
    const Words* const panel = p.right + vector * depth;
    Byte* out = p.out + rows.begin * out_pitch + column;
    for (Index row = rows.begin; row < rows.end; row += Rows) {
        Words sums[Rows * Vectors];
        UNROLL for (int i = 0; i < Rows * Vectors; ++i) {
            sums[i] = read<Words>(requantizer.bias + column + i % Vectors * kLanes);
        }
        const Byte* left[Rows];
        UNROLL for (int r = 0; r < Rows; ++r) {
            left[r] = p.rows[row + r];
        }
        const Words* right = panel;
        const Index* offset = offsets;
        do {
            Words weights[Vectors];
            UNROLL for (int v = 0; v < Vectors; ++v) {
                weights[v] = read<Words>(right + v * depth);
            }
            __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
            ahead.address += ahead.step;
            const Index at = *offset;
            UNROLL for (int r = 0; r < Rows; ++r) {
                const Words x = Words{} + read<std::uint32_t>(left[r] + at);
                UNROLL for (int v = 0; v < Vectors; ++v) {
                    sums[r * Vectors + v] = Form::dot(x, weights[v], sums[r * Vectors + v]);
                }
            }
            ++right;
        } while (++offset != offsets + depth);
        Vec scales[Vectors];
        UNROLL for (int v = 0; v < Vectors; ++v) {
            scales[v] = load(requantizer.multipliers + column + v * kLanes);
        }
        const Index left_over = rows.end - row;
        if (!LIKELY(!requantizer.writes_floats)) {
            float* floats = reinterpret_cast<float*>(p.out) + row * out_pitch + column;
            UNROLL for (int i = 0; i < Rows * Vectors; ++i) {
                if (i / Vectors < left_over) {
                    store(floats + i / Vectors * out_pitch + i % Vectors * kLanes,
                          to_floats(sums[i]) * scales[i % Vectors]);
                }
            }
            continue;
        }
        Integers rounded[Rows * Vectors];
        requantizer.round(sums, scales, rounded);
        UNROLL for (int r = 0; r < Rows; ++r, step_by(out, out_pitch)) {
            if (!LIKELY(r < left_over)) {
                return;
            }
            store_bytes<Vectors>(out, rounded + r * Vectors);
        }
    }
}

template <class Form, int Vectors = kIntegerVectors>
void multiply_integers(const IntegerProduct& p, Index rows, Index vectors, Index vector = 0) {
    // One or two rows that are left over go one at a time, and more take a whole tile.
    const Index rest = rows % kIntegerRows, tiled = rest > 2 ? rows : rows - rest;
    // Each tile prefetches a part of the next panel of weights.
    const Index tiles = std::max<Index>(ceil_div(tiled, kIntegerRows), 1);
    const Index step = std::min<Index>(ceil_div(kIntegerVectors * sizeof(Vec), tiles), 64);
    // A tile one vector wide is slow, so the last four vectors are split 2 + 2, not 3 + 1.
    for (; vectors - vector >= Vectors && (Vectors != 3 || vectors - vector != 4);
         vector += Vectors) {
        const auto next = reinterpret_cast<std::uintptr_t>(p.right + (vector + Vectors) * p.depth);
        multiply_integer_tiles<Form, kIntegerRows, Vectors>(p, {0, tiled}, vector, {next, step});
        if (tiled < rows) {
            multiply_integer_tiles<Form, 1, Vectors>(p, {tiled, rows}, vector, {next, 0});
        }
    }
    if constexpr (Vectors > 1) {
        multiply_integers<Form, Vectors - 1>(p, rows, vectors, vector);
    }
}

}  // namespace im2cube::INSTRUCTION_SET
