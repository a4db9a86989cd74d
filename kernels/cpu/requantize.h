// Turning sums and real values into bytes, and the epilogue of an 8-bit conv.
#pragma once

#include "gemm.h"
#include "integers.h"

namespace im2cube::INSTRUCTION_SET {

// The scale of an 8-bit image. A byte q stands for (q − zero_point)·scale. One that is written is
// clamped to [low, high].
struct Quantization {
    double scale;
    Index zero_point, low, high;
};

class Quantizer {
public:
    Quantizer(const Quantization& q)
        : scale_(q.scale),
          low_(q.low - q.zero_point),
          high_(q.high - q.zero_point),
          zero_point_(q.zero_point) {}

    INLINE Vec dequantize(Words q) const {
        return to_floats(q - std::uint32_t(zero_point_)) * scale_;
    }

    // Quantizes `steps`, which are real values already divided by the scale.
    INLINE Integers round(Vec steps) const {
        return to_nearest(clamp(steps, splat(low_), splat(high_))) + zero_point_;
    }

    INLINE Integers quantize(Vec x) const { return round(x / scale_); }

private:
    float scale_, low_, high_;
    std::int32_t zero_point_;
};

enum class Arithmetic : Index { kAdd, kSub, kMul };

// Arithmetic on two 8-bit images: result = left ∘ right, on the values that the bytes stand for.
struct Combination {
    Arithmetic arithmetic;
    Quantization left, right, result;
};

struct ByteRows {
    Byte* first;
    Index pitch;
};

// Applies a Combination to rows of bytes. `columns` is a multiple of kLanes.
inline void combine(const Combination& how, ByteRows left, ByteRows right, ByteRows result,
                    Index rows, Index columns) {
    const Quantizer from_left = how.left, from_right = how.right, to_result = how.result;
    const Arithmetic arithmetic = how.arithmetic;
    for (Index row = 0; row < rows; ++row) {
        for (Index c = 0; c < columns; c += kLanes) {
            const Vec a = from_left.dequantize(load_bytes(left.first + row * left.pitch + c));
            const Vec b = from_right.dequantize(load_bytes(right.first + row * right.pitch + c));
            const Vec y = arithmetic == Arithmetic::kAdd   ? a + b
                          : arithmetic == Arithmetic::kMul ? a * b
                                                           : a - b;
            store_bytes(result.first + row * result.pitch + c, to_result.quantize(y));
        }
    }
}

// How a conv turns sums into bytes: round((sum + bias)·multiplier) + zero point. A residual is
// added to that byte. Or it writes (sum + bias)·multiplier as a float, to which it adds any float
// residual before the activation.
struct IntegerEpilogue {
    Index bias, multipliers;
    Quantization result;
    Index saturates_only;  // the zero point is 0, the range is a byte's, and products fit int32
    Image residual;
    Combination sum;
    Index writes_floats;
    Activation activation;
};

// The part of an IntegerEpilogue that works in registers, from some channel on.
struct Requantizer {
    const std::uint32_t* bias;
    const float* multipliers;
    Quantizer result;
    bool saturates_only, writes_floats;

    Requantizer(const IntegerEpilogue& epilogue, const Memory& memory, Index channel)
        : bias(memory.at<std::uint32_t>(epilogue.bias) + channel),
          multipliers(memory.at(epilogue.multipliers) + channel),
          result(epilogue.result),
          saturates_only(epilogue.saturates_only),
          writes_floats(epilogue.writes_floats) {}

    // Requantizes `Count` vectors. `sums` has a row of N vectors for each pixel.
    template <int Count, int N>
    INLINE void round(const Words* sums, const Vec (&scales)[N], Integers (&rounded)[Count]) const {
        Vec steps[Count];
        UNROLL for (int i = 0; i < Count; ++i) {
            Words sum = sums[i];
            hide(sum);  // or GCC keeps each sum twice, once for each signedness
            steps[i] = to_floats(sum) * scales[i % N];
        }
        if (LIKELY(saturates_only)) {
            UNROLL for (int i = 0; i < Count; ++i) {
                rounded[i] = to_nearest(steps[i]);
            }
        } else {
            UNROLL for (int i = 0; i < Count; ++i) {
                rounded[i] = result.round(steps[i]);
            }
        }
    }
};

// Adds the residual to a strip of the target, in a second pass while it is in cache.
inline void add_residual(const IntegerEpilogue& epilogue, const Memory& memory, const Image& target,
                         Range pixels, Range channels) {
    const Image& residual = epilogue.residual;
    if (Byte* addend = locate<Byte>(memory, residual, pixels.begin, channels.begin)) {
        const ByteRows out{locate<Byte>(memory, target, pixels.begin, channels.begin),
                           target.pitch};
        combine(epilogue.sum, out, {addend, residual.pitch}, out, pixels.size(), channels.size());
    }
}

// The second pass of a conv that writes floats: the residual, and then the activation.
inline void finish_floats(const IntegerEpilogue& epilogue, const Memory& memory,
                          const Image& target, Range pixels, Range channels) {
    const Image& residual = epilogue.residual;
    float* out = locate<float>(memory, target, pixels.begin, channels.begin);
    if (const float* addend = locate<float>(memory, residual, pixels.begin, channels.begin)) {
        for (Index row = 0; row < pixels.size(); ++row) {
            for (Index c = 0; c < channels.size(); c += kLanes) {
                float* at = out + row * target.pitch + c;
                store(at, load(at) + load(addend + row * residual.pitch + c));
            }
        }
    }
    Activator(epilogue.activation).in_memory(out, channels.size(), pixels.size(), target.pitch);
}

}  // namespace im2cube::INSTRUCTION_SET
