// The keywords and scalar types that the device compiler has built in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// In a user's kernel these stay in the preprocessed text, where Python finds the entries by them.
#ifndef RECORDER_LIVE
#ifndef __global__
#define __global__ __attribute__((visibility("default")))
#endif
#define __cube__
#define __vector__
#define __mix__(cubes, vectors)
#endif
#define __aicore__
#define __schedmode__(mode)
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define GM_ADDR uint8_t*

extern "C" {
__attribute__((const)) uint32_t recorder_to_half(float value);
__attribute__((const)) float recorder_from_half(uint32_t bits);
__attribute__((const)) uint32_t recorder_to_bfloat16(float value);
__attribute__((const)) float recorder_from_bfloat16(uint32_t bits);
}

struct half {
    half() = default;
    half(float value) : bits(recorder_to_half(value)) {}
    operator float() const { return recorder_from_half(bits); }
    half& operator+=(float other) { return *this = *this + other; }
    half& operator-=(float other) { return *this = *this - other; }
    half& operator*=(float other) { return *this = *this * other; }
    half& operator/=(float other) { return *this = *this / other; }
    uint16_t bits;
};

struct bfloat16_t {
    bfloat16_t() = default;
    bfloat16_t(float value) : bits(recorder_to_bfloat16(value)) {}
    operator float() const { return recorder_from_bfloat16(bits); }
    uint16_t bits;
};

// Numbered as `Pipe` is in Python.
enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };

enum event_t : int32_t {
    EVENT_ID0,
    EVENT_ID1,
    EVENT_ID2,
    EVENT_ID3,
    EVENT_ID4,
    EVENT_ID5,
    EVENT_ID6,
    EVENT_ID7,
};

// Numbered as `QuantMode` is in Python.
enum QuantMode_t {
    NoQuant,
    F322F16,
    F322BF16,
    DEQF16,
    VDEQF16,
    QF322B8_PRE,
    VQF322B8_PRE,
    REQ8,
    VREQ8,
};

namespace AscendC {

// Two share a byte. Of the calls that take it, only Cast is simulated.
struct int4b_t {
    uint8_t bits;
};

template <typename T, typename U>
struct IsSameType : std::is_same<T, U> {};

}  // namespace AscendC
