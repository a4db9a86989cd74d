// MaxPool, AveragePool and GlobalAveragePool of an 8-bit image.
#pragma once

#include "ops/pool.h"

struct IntegerPool {
    Image source, target;
    Slide slide;
    Reduction reduction;
    Quantization input, result;
};

// A piece's rows are output rows, and its columns are channels.
inline void run(const IntegerPool& layer, const Piece& piece, const Memory& memory) {
    const Slide s = layer.slide;
    const Quantizer input = layer.input, result = layer.result;
    const bool largest = layer.reduction == Reduction::kMax;
    const Byte* source = memory.at<Byte>(layer.source.buffer);
    const Index pitch = layer.source.pitch;
    const std::uint32_t zero_point = layer.input.zero_point;
    for (Index row = piece.begin; row < piece.end; ++row) {
        const WindowRow window(s, row);
        Byte* out = locate<Byte>(memory, layer.target, row * s.out_width);
        for (Index x = 0; x < s.out_width; ++x, out += layer.target.pitch) {
            const Index left = x * s.stride_x - s.left;
            const Range taps = inside(left, s.dilation_x, s.kernel_width, s.width);
            const float count = averaged(s, layer.reduction, window, left, taps);
            // With the zero point added once, the sum is a byte of the input, though out of range.
            const std::uint32_t start = largest ? 0 : (1 - window.taps.size() * taps.size());
            for (Index c = piece.first_column; c < piece.last_column; c += kLanes) {
                Words total = Words{} + start * zero_point;
                for (Index i = window.taps.begin; i < window.taps.end; ++i) {
                    const Index first = (window.pixel(s, i) + left) * pitch + c;
                    for (Index j = taps.begin; j < taps.end; ++j) {
                        const Words value = load_bytes(source + (first + j * s.dilation_x * pitch));
                        total = largest ? (total > value ? total : value) : total + value;
                    }
                }
                const Vec value = input.dequantize(total);
                store_bytes(out + c, result.quantize(largest ? value : value / count));
            }
        }
    }
}
