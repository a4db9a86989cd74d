// One vector of floats on the instruction set that this file is compiled for. Arithmetic,
// comparisons and ?: come from the compiler's vector types.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>

#include "program.h"

#if defined(PORTABLE)
#elif defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define LAMBDA_INLINE __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(condition, true)
#ifdef ROLLED  // for the sanitizers, which take minutes to instrument unrolled tiles
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

namespace im2cube::INSTRUCTION_SET {

// at_least and at_most keep a NaN in x.
#if defined(__AVX512F__) && !defined(PORTABLE)

#define AVX512
#ifdef __AVX512BF16__
#define AVX512_BF16
#endif
constexpr int kLanes = 16, kRegisters = 32;
using Vec = float __attribute__((vector_size(64)));
INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
    return _mm512_fmadd_ps(a, b, c);
}
INLINE Vec at_least(Vec x, Vec low) {
    return _mm512_maskz_max_ps(0xffff, low, x);
}
INLINE Vec at_most(Vec x, Vec high) {
    return _mm512_maskz_min_ps(0xffff, high, x);
}
INLINE Vec sqrt(Vec x) {
    return _mm512_maskz_sqrt_ps(0xffff, x);
}

#elif defined(__AVX2__) && !defined(PORTABLE)

#define AVX2
constexpr int kLanes = 8, kRegisters = 16;
using Vec = float __attribute__((vector_size(32)));
INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
    return _mm256_fmadd_ps(a, b, c);
}
INLINE Vec at_least(Vec x, Vec low) {
    return _mm256_max_ps(low, x);
}
INLINE Vec at_most(Vec x, Vec high) {
    return _mm256_min_ps(high, x);
}
INLINE Vec sqrt(Vec x) {
    return _mm256_sqrt_ps(x);
}
INLINE __m256i first_lanes(Index count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

#elif !defined(PORTABLE)

constexpr int kLanes = 4, kRegisters = 32;
using Vec = float32x4_t;
INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
    return vfmaq_f32(c, a, b);
}
INLINE Vec at_least(Vec x, Vec low) {
    return vmaxq_f32(x, low);
}
INLINE Vec at_most(Vec x, Vec high) {
    return vminq_f32(x, high);
}
INLINE Vec sqrt(Vec x) {
    return vsqrtq_f32(x);
}

#else

constexpr int kLanes = 4, kRegisters = 16;
using Vec = float __attribute__((vector_size(16)));
INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
    return a * b + c;
}
INLINE Vec at_least(Vec x, Vec low) {
    return x < low ? low : x;
}
INLINE Vec at_most(Vec x, Vec high) {
    return x > high ? high : x;
}
INLINE Vec sqrt(Vec x) {
    for (int i = 0; i < kLanes; ++i) {
        x[i] = __builtin_sqrtf(x[i]);
    }
    return x;
}

#endif

constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Integers = std::int32_t __attribute__((vector_size(sizeof(Vec))));
using Unaligned [[gnu::aligned(4)]] = Vec;

INLINE Vec splat(float x) {
    return x - Vec{};
}

INLINE Vec load(const float* from) {
    return *reinterpret_cast<const Unaligned*>(from);
}

// Loads a vector and keeps it in a register. On x86, the compiler would otherwise load it again for
// each use.
INLINE Vec load_once(const float* from) {
    Vec x = load(from);
#ifdef __x86_64__
    asm("" : "+v"(x));
#endif
    return x;
}

INLINE void store(float* to, Vec x) {
    *reinterpret_cast<Unaligned*>(to) = x;
}

// Reads at most `count` floats; the other lanes are zero.
INLINE Vec load(const float* from, Index count) {
    if (count >= kLanes) {
        return load(from);
    }
#ifdef AVX512
    return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(AVX2)
    return _mm256_maskload_ps(from, first_lanes(count));
#else
    Vec x{};
    std::memcpy(&x, from, count * sizeof(float));
    return x;
#endif
}

// Writes at most `count` floats.
INLINE void store(float* to, Vec x, Index count) {
    if (count >= kLanes) {
        return store(to, x);
    }
#ifdef AVX512
    _mm512_mask_storeu_ps(to, (1u << count) - 1, x);
#elif defined(AVX2)
    _mm256_maskstore_ps(to, first_lanes(count), x);
#else
    std::memcpy(to, &x, count * sizeof(float));
#endif
}

// Sets all but the first `count` lanes to `rest`.
INLINE Vec keep_lanes(Vec x, Index count, Vec rest = Vec{}) {
    static constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return count >= kLanes ? x : load(kNumbers) < float(count) ? x : rest;
}

INLINE bool has_nan(Vec x) {
#ifdef AVX512
    return _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q);
#elif defined(AVX2)
    return _mm256_movemask_ps(Vec(x != x));
#else
    return x[0] != x[0] || x[1] != x[1] || x[2] != x[2] || x[3] != x[3];
#endif
}

INLINE Vec clamp(Vec x, Vec low, Vec high) {
    return at_most(at_least(x, low), high);
}

// The larger of two values, or NaN if either is NaN.
INLINE Vec maximum(Vec a, Vec b) {
#ifdef AVX512
    return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a);
#else
    return b != b ? b : at_least(a, b);
#endif
}

INLINE Vec minimum(Vec a, Vec b) {
    return b != b ? b : at_most(a, b);
}

INLINE Vec abs(Vec x) {
    return Vec(Integers(x) & 0x7fffffff);
}

// Adds a stride, and hides the sum from the optimiser. In an unrolled loop, it would otherwise keep
// every multiple of the stride in a register, and run out of them.
template <class T>
INLINE void step_by(T& value, Index stride) {
    value += stride;
    asm("" : "+r"(value));
}

constexpr Index kCacheLine = 64;

// Fetches bytes into L2. The address is a number, because it may lie outside any array.
INLINE void prefetch(std::uintptr_t address, Index bytes = 1) {
    for (Index i = 0; i < bytes; i += kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const void*>(address + i), 0, 2);
    }
}

INLINE Index ceil_div(Index a, Index b) {
    return (a + b - 1) / b;
}

}  // namespace im2cube::INSTRUCTION_SET
