#include "recorder/types.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace {
constexpr int kHalfBias = 15;
constexpr int kHalfMantissa = 10;
constexpr uint16_t kSign = 0x8000;
constexpr uint16_t kHalfInfinity = 0x7c00;
constexpr uint16_t kHalfNan = 0x7e00;
constexpr uint16_t kBfloatNan = 0x7fc0;
constexpr float kHalfOverflow = 65520;
}  // namespace

uint32_t recorder_to_half(float value) {
    uint16_t bits;
    const float size = std::fabs(value);
    if (std::isnan(value)) {
        bits = kHalfNan;
    } else if (size >= kHalfOverflow) {
        bits = kHalfInfinity;
    } else {
        // The leading one of a normal number, and a carry from rounding, add to the exponent.
        const int exponent = std::max(std::ilogb(size), 1 - kHalfBias);
        const long mantissa = std::lrint(std::ldexp(size, kHalfMantissa - exponent));
        bits = ((exponent + kHalfBias - 1) << kHalfMantissa) + mantissa;
    }
    return bits | (std::signbit(value) ? kSign : 0);
}

float recorder_from_half(uint32_t bits) {
    const int magnitude = bits & ~kSign;
    float size = magnitude == kHalfInfinity ? INFINITY : NAN;
    if (magnitude < kHalfInfinity) {
        const int exponent = std::max(magnitude >> kHalfMantissa, 1);
        const float mantissa = magnitude - ((exponent - 1) << kHalfMantissa);
        size = std::ldexp(mantissa, exponent - kHalfBias - kHalfMantissa);
    }
    return bits & kSign ? -size : size;
}

uint32_t recorder_to_bfloat16(float value) {
    uint32_t wide;
    std::memcpy(&wide, &value, sizeof wide);
    return std::isnan(value) ? kBfloatNan : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
}

float recorder_from_bfloat16(uint32_t bits) {
    const uint32_t wide = uint32_t{bits} << 16;
    float value;
    std::memcpy(&value, &wide, sizeof value);
    return value;
}
