// The matrix micro-kernel: one template for every tile shape, instruction set and precision.
#pragma once

#include <array>
#include <utility>

#include "activation.h"

namespace im2cube::INSTRUCTION_SET {

// out = activation(left × right + bias + residual). Strides count floats.
struct Product {
    const float* left;
    Index left_pitch, left_step;  // to the next row, and along one
    const float* right;           // [vector][depth][lane]
    Index depth;
    float* out;
    Index out_pitch;
    const float* bias = nullptr;
    const float* residual = nullptr;
    Index residual_pitch = 0;
    Activator activator{};
};

struct Float32 {
    static INLINE Vec dot(Vec a, Vec b, Vec sum) { return multiply_add(a, b, sum); }
};

#ifdef AVX512_BF16
// Each lane holds two bfloat16 values that are neighbours along the depth.
struct Bfloat16 {
    static INLINE Vec dot(Vec a, Vec b, Vec sum) {
        return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
    }
};
#endif

constexpr int kTileVectors = 3;
constexpr int kTileRows = 7;  // divides the planes of ImageNet models

// A tile has as many rows as the registers hold, up to kTileRows.
constexpr int tile_rows(int vectors) {
    return std::min(kTileRows, (kRegisters - vectors - 1) / vectors);
}

// Weights that a later tile will need, fetched a little at each step along the depth.
struct Lookahead {
    std::uintptr_t address;
    Index step;
};

// Computes `count` tiles of Rows × Vectors, one below the other.
template <class Type, int Rows, int Vectors>
void multiply_tiles(const Product& p, Index row, Index vector, Index count, Lookahead ahead) {
    const Index column = vector * kLanes, panel = p.depth * kLanes;
    const Index pitch = p.left_pitch, step = p.left_step, out_pitch = p.out_pitch;
    float* out = p.out + row * p.out_pitch + column;
    for (; count--; row += Rows) {
        Vec sums[Rows * Vectors];
        UNROLL for (int i = 0; i < Rows * Vectors; ++i) {
            sums[i] = p.bias ? load(p.bias + column + i % Vectors * kLanes) : Vec{};
        }
        const float* left = p.left + row * pitch;
        const float* right = p.right + vector * panel;
        for (const float* end = right + panel; right != end; right += kLanes, left += step) {
            Vec weights[Vectors];
            UNROLL for (int v = 0; v < Vectors; ++v) {
                weights[v] = load(right + v * panel);
            }
            __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
            ahead.address += ahead.step;
            UNROLL for (int r = 0; r < Rows; ++r) {
                const Vec x = splat(left[r * pitch]);
                UNROLL for (int v = 0; v < Vectors; ++v) {
                    sums[r * Vectors + v] = Type::dot(x, weights[v], sums[r * Vectors + v]);
                }
            }
        }
        if (p.residual) {
            const float* residual = p.residual + row * p.residual_pitch + column;
            UNROLL for (int i = 0; i < Rows * Vectors; ++i) {
                sums[i] += load(residual + i / Vectors * p.residual_pitch + i % Vectors * kLanes);
            }
        }
        p.activator.apply(sums);
        UNROLL for (int r = 0; r < Rows; ++r, step_by(out, out_pitch)) {
            UNROLL for (int v = 0; v < Vectors; ++v) {
                store(out + v * kLanes, sums[r * Vectors + v]);
            }
        }
    }
}

template <class Type, int Vectors, int... Rows>
void multiply_panel(const Product& p, Index rows, Index vector,
                    std::integer_sequence<int, Rows...>) {
    constexpr std::array kTiles{multiply_tiles<Type, Rows + 1, Vectors>...};
    constexpr Index kRows = kTiles.size();
    const Index whole = rows / kRows, rest = rows % kRows;
    // Each whole tile prefetches a part of the next panel of weights.
    const float* next = p.right + (vector + Vectors) * p.depth * kLanes;
    Lookahead ahead{reinterpret_cast<std::uintptr_t>(next), 0};
    if (whole) {
        const Index step = std::min<Index>(ceil_div(kTileVectors * sizeof(Vec), whole), 64);
        kTiles.back()(p, 0, vector, whole, {ahead.address, step});
    }
    if (rest) {
        kTiles[rest - 1](p, rows - rest, vector, 1, ahead);
    }
}

template <class Type, int Vectors = kTileVectors>
void multiply(const Product& p, Index rows, Index vectors, Index vector = 0) {
    // A tile one vector wide is slow, so the last four vectors are split 2 + 2, not 3 + 1.
    for (; vectors - vector >= Vectors && (Vectors != 3 || vectors - vector != 4);
         vector += Vectors) {
        multiply_panel<Type, Vectors>(p, rows, vector,
                                      std::make_integer_sequence<int, tile_rows(Vectors)>());
    }
    if constexpr (Vectors > 1) {
        multiply<Type, Vectors - 1>(p, rows, vectors, vector);
    }
}

}  // namespace im2cube::INSTRUCTION_SET
