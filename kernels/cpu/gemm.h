// The matrix micro-kernel: one template for every tile shape, instruction set and precision.
#pragma once

#include <array>
#include <utility>

#include "activation.h"

namespace im2cube::INSTRUCTION_SET {

// Memory that later tiles will need, fetched a little at each step along the depth.
struct Lookahead {
    std::uintptr_t address;
    Index step;
};

// A loop around the runs of a sum, with the strides of the left and the right matrix.
struct Loop {
    Index count = 1, left = 0, right = 0;
};

// A matrix product, out = activation(left × right + bias + residual). Strides count floats.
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
    // A conv reads its windows where they lie: as runs of `length` steps, inside two loops.
    Index length = depth;
    Loop inner{}, outer{};
    Lookahead* stream = nullptr;  // what to prefetch, if not the weights; tiles move it on
};

struct Float32 {
    static INLINE Vec spread(const float* from) { return splat(*from); }
    static INLINE Vec dot(Vec a, Vec b, Vec sum) { return multiply_add(a, b, sum); }
};

#ifdef AVX512_BF16
// The operands of a bfloat16 product. Each lane holds two values that are neighbours along the
// depth.
struct Bfloat16 : Float32 {
    static INLINE Vec dot(Vec a, Vec b, Vec sum) {
        return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
    }
};
#endif

constexpr int kTileVectors = 3;
constexpr int kTileRows = 7;  // divides the planes of ImageNet models

// The rows of a tile: as many as the registers hold, up to kTileRows.
constexpr int tile_rows(int vectors) {
    return std::min(kTileRows, (kRegisters - vectors - 1) / vectors);
}

// Whether tiles of this width also come twice as tall. With more sums, narrow tiles hide the
// latency of a multiply-add, and spend fewer instructions on anything else.
constexpr bool has_tall_tiles(int vectors) {
    return vectors == 1 || (vectors == 2 && kLanes == 16);
}

// Adds one run of products to a tile's sums.
template <class Type, int Rows, int Vectors>
INLINE void add_run(Vec (&sums)[Rows * Vectors], const Product& p, const float* left,
                    const float* right, Lookahead& ahead) {
    // Rows share a pointer in fives, or their offsets would not fit in x86's registers.
    constexpr int kShared = Rows > kTileRows ? 5 : Rows, kPointers = (Rows - 1) / kShared + 1;
    const Index pitch = p.left_pitch, step = p.left_step, panel = p.depth * kLanes;
    const float* rows[kPointers];
    UNROLL for (int i = 0; i < kPointers; ++i) {
        rows[i] = left + i * kShared * pitch;
    }
    const float* end = right + p.length * kLanes;
    do {
        Vec weights[Vectors];
        UNROLL for (int v = 0; v < Vectors; ++v) {
            weights[v] = load(right + v * panel);
        }
        prefetch(ahead.address);
        ahead.address += ahead.step;
        UNROLL for (int r = 0; r < Rows; ++r) {
            const Vec x = Type::spread(rows[r / kShared] + r % kShared * pitch);
            UNROLL for (int v = 0; v < Vectors; ++v) {
                sums[r * Vectors + v] = Type::dot(x, weights[v], sums[r * Vectors + v]);
            }
        }
        UNROLL for (int i = 0; i < kPointers; ++i) {
            step_by(rows[i], step);
        }
        step_by(right, kLanes);
    } while (right != end);
}

// Adds the residual to a tile's sums, applies an activation that stays in registers, and stores
// them.
template <int Rows, int Vectors>
INLINE void store_tile(Vec (&sums)[Rows * Vectors], const Product& p, Index row, Index column) {
    const auto each = [&](auto* matrix, Index pitch, auto body) LAMBDA_INLINE {
        matrix += row * pitch + column;
        UNROLL for (int r = 0; r < Rows; ++r, step_by(matrix, pitch)) {
            UNROLL for (int v = 0; v < Vectors; ++v) {
                body(r * Vectors + v, matrix + v * kLanes);
            }
        }
    };
    if (p.residual) {
        each(p.residual, p.residual_pitch,
             [&](int i, const float* at) LAMBDA_INLINE { sums[i] += load(at); });
    }
    p.activator.in_registers(sums);
    each(p.out, p.out_pitch, [&](int i, float* at) LAMBDA_INLINE { store(at, sums[i]); });
}

// Applies any other activation to finished columns. One long loop runs faster than one for each
// tile.
INLINE void finish_columns(const Product& p, Index rows, Index column, Index vectors) {
    if (!p.activator.stays_in_registers()) {
        p.activator.in_memory(p.out + column, vectors * kLanes, rows, p.out_pitch);
    }
}

// Computes `count` tiles of Rows × Vectors, one below the other.
template <class Type, int Rows, int Vectors>
void multiply_tiles(const Product& p, Index row, Index vector, Index count, Lookahead& stream) {
    Lookahead ahead = stream;
    const Index column = vector * kLanes;
    const Index outer = p.length && p.inner.count ? p.outer.count : 0;
    for (; count--; row += Rows) {
        Vec sums[Rows * Vectors];
        UNROLL for (int i = 0; i < Rows * Vectors; ++i) {
            sums[i] = p.bias ? load(p.bias + column + i % Vectors * kLanes) : Vec{};
        }
        for (Index i = 0; i < outer; ++i) {
            const float* left = p.left + (row * p.left_pitch + i * p.outer.left);
            const float* right = p.right + (column * p.depth + i * p.outer.right);
            for (Index j = p.inner.count;; left += p.inner.left, right += p.inner.right) {
                add_run<Type, Rows, Vectors>(sums, p, left, right, ahead);
                if (!--j) {
                    break;
                }
            }
        }
        store_tile<Rows, Vectors>(sums, p, row, column);
    }
    stream = ahead;
}

template <class Type, int Vectors, int... Rows>
void multiply_panel(const Product& p, Index rows, Index vector,
                    std::integer_sequence<int, Rows...>) {
    constexpr std::array kTiles{multiply_tiles<Type, Rows + 1, Vectors>...};
    constexpr Index kRows = kTiles.size();
    // Two tiles of middling height take less time than a whole one and a very short one.
    const bool evens = rows > kRows && rows % kRows && rows % kRows <= kRows / 2;
    Index whole = rows / kRows - evens, row = 0;
    // Each tile prefetches a part of the next panel of weights.
    const float* next = p.right + (vector + Vectors) * p.depth * kLanes;
    const Index tiles = ceil_div(rows, kRows) - (has_tall_tiles(Vectors) ? whole / 2 : 0);
    const Index step = rows < kRows ? 0 : ceil_div(kTileVectors * sizeof(Vec), tiles);
    Lookahead weights{reinterpret_cast<std::uintptr_t>(next), std::min(step, kCacheLine)};
    Lookahead& ahead = p.stream ? *p.stream : weights;
    if constexpr (has_tall_tiles(Vectors)) {
        if (whole > 1) {
            multiply_tiles<Type, 2 * kRows, Vectors>(p, 0, vector, whole / 2, ahead);
            row = whole / 2 * 2 * kRows, whole %= 2;
        }
    }
    if (whole) {
        kTiles.back()(p, row, vector, whole, ahead);
    }
    const Index rest = rows - row - whole * kRows, last = evens ? rest / 2 : rest;
    if (evens) {
        kTiles[rest - last - 1](p, rows - rest, vector, 1, ahead);
    }
    if (last) {
        kTiles[last - 1](p, rows - last, vector, 1, ahead);
    }
}

// The width of the next panel. One vector is slow, so the last four are split 2 + 2, not 3 + 1.
constexpr Index panel_vectors(Index remaining) {
    return remaining == 4 ? 2 : std::min<Index>(remaining, kTileVectors);
}

template <class Type, int Vectors = kTileVectors>
void multiply_panels(const Product& p, Index rows, Index vectors, Index vector) {
    for (; panel_vectors(vectors - vector) == Vectors; vector += Vectors) {
        multiply_panel<Type, Vectors>(p, rows, vector,
                                      std::make_integer_sequence<int, tile_rows(Vectors)>());
    }
    if constexpr (Vectors > 1) {
        multiply_panels<Type, Vectors - 1>(p, rows, vectors, vector);
    }
}

template <class Type>
void multiply(const Product& p, Index rows, Index vectors, Index vector = 0) {
    multiply_panels<Type>(p, rows, vectors, vector);
    finish_columns(p, rows, vector * kLanes, vectors - vector);
}

}  // namespace im2cube::INSTRUCTION_SET
