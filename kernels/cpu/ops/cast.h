// Casts between float32 and the 16-bit floats or bool.
#pragma once

enum class Conversion : Index { kFromHalf, kToHalf, kFromBfloat, kToBfloat, kFromBool, kToBool };

struct Cast {
    Index source, target;
    Conversion conversion;
};

using Bits = std::uint32_t __attribute__((vector_size(sizeof(Vec))));
using ShortBits = std::uint16_t __attribute__((vector_size(sizeof(Vec) / 2)));

INLINE Vec from_half(Bits half) {
    const Bits shifted = (half & 0x7fff) << 13;
    // Adding to the exponent suits normal numbers. Subnormal ones count units of 2^-24.
    const Bits small = Bits(__builtin_convertvector(Integers(half & 0x3ff), Vec) * 0x1p-24f);
    const Bits magnitude = shifted >= 0x0f800000  ? shifted | 0x7f800000
                           : shifted < 0x00800000 ? small
                                                  : shifted + 0x38000000;
    return Vec(magnitude | (half & 0x8000) << 16);
}

// Drops the low bits, rounding to the nearest and ties to even.
INLINE Bits round_off(Bits bits, int dropped) {
    return (bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
}

INLINE Bits to_half(Vec x) {
    const Bits magnitude = Bits(x) & 0x7fffffff;
    // The last place of 0.5 is 2^-24, so this sum rounds a subnormal result.
    const Bits small = Bits(Vec(magnitude) + .5f) - Bits(splat(.5f));
    const Bits rounded = x != x                    ? Bits{} + 0x7e00
                         : magnitude >= 0x47800000 ? Bits{} + 0x7c00
                         : magnitude < 0x38800000  ? small
                                                   : round_off(magnitude - 0x38000000, 13);
    return rounded | (Bits(x) >> 16 & 0x8000);
}

INLINE Bits to_bfloat(Vec x) {
    return x != x ? Bits{} + 0x7fc0 : round_off(Bits(x), 16);
}

INLINE void cast_vector(const Cast& layer, const Memory& memory, Index at, Index count) {
    const Conversion conversion = layer.conversion;
    ShortBits narrow{};
    if (conversion == Conversion::kFromHalf || conversion == Conversion::kFromBfloat) {
        std::memcpy(&narrow, memory.at<std::uint16_t>(layer.source) + at, 2 * count);
        const Bits bits = __builtin_convertvector(narrow, Bits);
        store(memory.at(layer.target) + at,
              conversion == Conversion::kFromHalf ? from_half(bits) : Vec(bits << 16), count);
    } else {
        const Vec x = load(memory.at(layer.source) + at, count);
        const Bits bits = conversion == Conversion::kToHalf ? to_half(x) : to_bfloat(x);
        narrow = __builtin_convertvector(bits, ShortBits);
        std::memcpy(memory.at<std::uint16_t>(layer.target) + at, &narrow, 2 * count);
    }
}

// A piece's rows are elements.
inline void run(const Cast& layer, const Piece& piece, const Memory& memory) {
    Index at = piece.begin;
    if (layer.conversion == Conversion::kFromBool) {
        const std::uint8_t* from = memory.at<std::uint8_t>(layer.source);
        std::copy(from + at, from + piece.end, memory.at(layer.target) + at);
        return;
    }
    if (layer.conversion == Conversion::kToBool) {
        const float* from = memory.at(layer.source);
        std::copy(from + at, from + piece.end, memory.at<bool>(layer.target) + at);
        return;
    }
    for (; at + kLanes <= piece.end; at += kLanes) {
        cast_vector(layer, memory, at, kLanes);
    }
    cast_vector(layer, memory, at, piece.end - at);
}
