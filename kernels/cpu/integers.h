// 8-bit arithmetic on the instruction set that this file is compiled for: dot products, and the
// way between bytes and vectors. Kernels see only unsigned bytes: an int8 has its top bit flipped.
#pragma once

#include <cstring>

#include "geometry.h"

namespace im2cube::INSTRUCTION_SET {

using Byte = std::uint8_t;
using Words = std::uint32_t __attribute__((vector_size(sizeof(Vec))));  // their sums may wrap

#if !defined(PORTABLE) && defined(__aarch64__)
#define NEON
#endif

template <class T>
INLINE T read(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
INLINE void write(void* to, T value) {
    std::memcpy(to, &value, sizeof value);
}

#if defined(AVX2)
INLINE __m128i read_8(const Byte* from) {
    return _mm_cvtsi64_si128(read<long long>(from));
}
#endif

// Makes the optimiser forget where a vector came from.
template <class Vector>
INLINE void hide([[maybe_unused]] Vector& x) {
#if defined(__x86_64__)
    asm("" : "+v"(x));
#elif defined(__aarch64__)
    asm("" : "+w"(x));
#endif
}

// Reads kLanes bytes, one to a lane.
INLINE Words load_bytes(const Byte* from) {
#if defined(AVX512)
    return Words(_mm512_maskz_cvtepu8_epi32(0xffff, read<__m128i>(from)));
#elif defined(AVX2)
    return Words(_mm256_cvtepu8_epi32(read_8(from)));
#elif defined(NEON)
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(read<std::uint32_t>(from)))));
#else
    return Words{from[0], from[1], from[2], from[3]};
#endif
}

// Saturates up to three vectors to [0, 255], and writes their N × kLanes bytes.
template <int N>
INLINE void store_bytes(Byte* to, const Integers* x) {
    static_assert(N <= 3);
    [[maybe_unused]] const Integers a = x[0], b = x[1 % N], c = x[N - 1];
#if defined(AVX512)
    const __m512i low = _mm512_packs_epi32(__m512i(a), __m512i(b));
    const __m512i high = N > 2 ? _mm512_packs_epi32(__m512i(c), __m512i(c)) : low;
    const Integers order{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const __m512i bytes =
        _mm512_maskz_permutexvar_epi32(0xffff, __m512i(order), _mm512_packus_epi16(low, high));
    std::memcpy(to, &bytes, std::min(N, 2) * kLanes);
    if constexpr (N == 3) {
        write(to + 2 * kLanes, _mm512_maskz_extracti32x4_epi32(0xf, bytes, 2));
    }
#elif defined(AVX2)
    const __m256i low = _mm256_packs_epi32(__m256i(a), __m256i(b));
    const __m256i high = N > 2 ? _mm256_packs_epi32(__m256i(c), __m256i(c)) : low;
    const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high),
                                                      __m256i(Integers{0, 4, 1, 5, 2, 6, 3, 7}));
    std::memcpy(to, &bytes, std::min(N, 2) * kLanes);
    if constexpr (N == 3) {
        write(to + 2 * kLanes, bytes[2]);
    }
#elif defined(NEON)
    const uint8x8_t bytes = vqmovun_s16(vcombine_s16(vqmovn_s32(a), vqmovn_s32(b)));
    std::memcpy(to, &bytes, std::min(N, 2) * kLanes);
    if constexpr (N == 3) {
        store_bytes<1>(to + 2 * kLanes, x + 2);
    }
#else
    for (int i = 0; i < N * kLanes; ++i) {
        to[i] = std::clamp<std::int32_t>(x[i / kLanes][i % kLanes], 0, 255);
    }
#endif
}

// Reads at most `count` bytes.
INLINE Words load_bytes(const Byte* from, Index count) {
    if (LIKELY(count >= kLanes)) {
        return load_bytes(from);
    }
    Byte bytes[kLanes] = {};
    std::memcpy(bytes, from, count);
    return load_bytes(bytes);
}

// Writes at most `count` bytes.
INLINE void store_bytes(Byte* to, Integers x, Index count = kLanes) {
    if (LIKELY(count >= kLanes)) {
        return store_bytes<1>(to, &x);
    }
    Byte bytes[kLanes];
    store_bytes<1>(bytes, &x);
    std::memcpy(to, bytes, count);
}

INLINE Vec to_floats(Words x) {
    return __builtin_convertvector(Integers(x), Vec);
}

// The nearest integers, with ties to even. They must fit; those past 2^22 may come out smaller.
INLINE Integers to_nearest(Vec x) {
#if defined(AVX512)
    return Integers(_mm512_maskz_cvtps_epi32(0xffff, x));
#elif defined(AVX2)
    return Integers(_mm256_cvtps_epi32(x));
#elif defined(NEON)
    return vcvtnq_s32_f32(x);
#else
    const Vec rounder = splat(0x1.8p23f);  // adding it leaves a whole number in the low bits
    return Integers(clamp(x, splat(-0x1p22f), splat(0x1p22f)) + rounder) - Integers(rounder);
#endif
}

// The two forms of the dot product. Each multiplies the kDepth activations in a lane by as many
// weights, and adds them to the lane's sum. Both are exact, so both give the same result.
enum class Dot : Index { kPairs, kQuads };

// The dot product of two int16 values to a lane, which every processor can do. x86's vpmaddubsw
// would take bytes, but it saturates.
struct Pairs {
    static constexpr int kDepth = 2;

    static INLINE Words dot(Words x, Words weights, Words sum) {
#if defined(AVX512) || defined(AVX2)
        // From intrinsics, GCC makes all the products first, and then moves or spills them.
        Words product;
        asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(product)
            : "v"(x), "v"(weights));
        return sum;
#elif defined(NEON)
        const int16x8_t a = int16x8_t(x), b = int16x8_t(weights);
        return sum +
               Words(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
#else
        const Words low = Words(Integers(weights << 16) >> 16);
        return sum + (x & 0xffff) * low + (x >> 16) * Words(Integers(weights) >> 16);
#endif
    }

    // What `interleave` gives if all the bytes are the same.
    static INLINE Words repeat(Byte x) { return Words{} + x * 0x10001u; }

    // Puts byte i of each of N lines in lane i.
    template <int N>
    static INLINE Words interleave(const Byte* const* lines, Index at) {
#if defined(AVX2)
        if constexpr (N == 2) {
            const __m128i pairs = _mm_unpacklo_epi8(read_8(lines[0] + at), read_8(lines[1] + at));
            return Words(_mm256_cvtepu8_epi16(pairs));
        }
#endif
        const Words first = load_bytes(lines[0] + at);
        return N == 1 ? first : first | load_bytes(lines[N - 1] + at) << 16;
    }

    // Writes kLanes bytes as `dot` takes them.
    static INLINE void convert(const Byte* from, Byte* to) {
#if defined(AVX512)
        write(to, _mm256_cvtepu8_epi16(read<__m128i>(from)));
#elif defined(AVX2)
        write(to, _mm_cvtepu8_epi16(read_8(from)));
#else
        const Words x = load_bytes(from);
        write(to, __builtin_convertvector(x, std::uint16_t __attribute__((vector_size(8)))));
#endif
    }
};

#if (defined(AVX512) && defined(BUILT_avx512_dot)) || \
    (defined(AVX2) && defined(BUILT_avx2_dot)) || (defined(NEON) && defined(BUILT_neon_dot))

// The dot product of four bytes to a lane. The instructions are written as assembly, so that the
// compiler needs no flag that would let it use them elsewhere, on a processor that may lack them.
struct Quads {
    static constexpr int kDepth = 4;
#if defined(NEON)
    // Both of sdot's operands are signed, so activations lose 128, which the bias makes up for.
    static constexpr std::uint32_t kSigns = 0x80808080;
#else
    static constexpr std::uint32_t kSigns = 0;
#endif

    static INLINE Words dot(Words x, Words weights, Words sum) {
#if defined(AVX512)
        asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
#elif defined(AVX2)
        asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weights));
#elif defined(__ARM_FEATURE_DOTPROD)  // the directive below would take away its other features
        asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(weights));
#else
        asm(".arch armv8.2-a+dotprod; sdot %0.4s, %1.16b, %2.16b"
            : "+w"(sum)
            : "w"(x), "w"(weights));
#endif
        return sum;
    }

    static INLINE Words repeat(Byte x) { return Words{} + (x * 0x01010101u ^ kSigns); }

    // Puts byte i of each of N lines in lane i. The bytes past the Nth are undefined.
    template <int N>
    static INLINE Words interleave(const Byte* const* lines, Index at) {
#if defined(AVX512)
        const Words lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        const __m512i spread = __m512i(lane * 0x01010101);
        __m512i quads{};
        UNROLL for (int i = 0; i < N; ++i) {
            const __m512i line = _mm512_maskz_broadcast_i32x4(0xffff, read<__m128i>(lines[i] + at));
            quads = i ? _mm512_mask_shuffle_epi8(quads, 0x1111111111111111u << i, line, spread)
                      : _mm512_shuffle_epi8(line, spread);
        }
        return Words(quads);
#elif defined(AVX2)
        Words quads{};
        UNROLL for (int i = 0; i < N; ++i) {
            // An index with its top bit set gives zero.
            const Words spread = Words{0, 1, 2, 3, 4, 5, 6, 7} << 8 * i | ~(255u << 8 * i);
            const __m256i line = _mm256_set1_epi64x(read<long long>(lines[i] + at));
            quads |= Words(_mm256_shuffle_epi8(line, __m256i(spread)));
        }
        return quads;
#else
        Words rows{};
        UNROLL for (int i = 0; i < N; ++i) {
            rows[i] = read<std::uint32_t>(lines[i] + at);
        }
        const uint8x16_t columns{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
        return Words(vqtbl1q_u8(uint8x16_t(rows), columns)) ^ kSigns;
#endif
    }

    static INLINE void convert(const Byte* from, Byte* to) {
        using Quarter = std::uint32_t __attribute__((vector_size(kLanes)));
        write(to, read<Quarter>(from) ^ kSigns);
    }
};

#else
#define ONLY_PAIRS
#endif

// Calls `body` with a value of the form's type.
template <class Body>
INLINE void with_dot(Dot dot, Body body) {
    if (dot == Dot::kPairs) {
        return body(Pairs{});
    }
#ifndef ONLY_PAIRS
    if (dot == Dot::kQuads) {
        return body(Quads{});
    }
#endif
    unknown_code("dot product", Index(dot));
}

}  // namespace im2cube::INSTRUCTION_SET
