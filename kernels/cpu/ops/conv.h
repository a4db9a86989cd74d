// Conv as a matrix product. Im2col is written a block of pixels at a time, into scratch.
#pragma once

#include "ops/im2col.h"

// Where a conv finds the rows of its left matrix.
enum class Columns : Index { kInPlace, kFromPixels, kFromPlanes };

struct Conv {
    Image source, target;
    Slide slide;
    Epilogue epilogue;
    Index weights;  // [vector of outputs][depth][lane]
    Index group_inputs, group_outputs;
    Columns columns;
    Index block;     // pixels multiplied at a time
    Index unfolded;  // scratch for a block of im2col rows
    Index narrowed;  // scratch for the block in bfloat16; kNoBuffer with fp32 weights
};

// Writes [pixel][tap][channel] for one group.
inline void unfold_pixels(const Conv& layer, const Memory& memory, Range pixels, Index group) {
    const Slide& s = layer.slide;
    const Index channels = layer.group_inputs;
    const float* source = memory.at(layer.source.buffer) + group * channels;
    float* to = memory.at(layer.unfolded);
    for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel) {
        const WindowRow row(s, pixel / s.out_width);
        const Index left = pixel % s.out_width * s.stride_x - s.left;
        for (Index i = 0; i < s.kernel_height; ++i) {
            for (Index j = 0, x = left; j < s.kernel_width; ++j, x += s.dilation_x) {
                const bool seen = row.taps.begin <= i && i < row.taps.end && 0 <= x && x < s.width;
                const Index from = (row.pixel(s, i) + x) * layer.source.pitch;
                for (Index c = 0; c < channels; c += kLanes) {
                    store(to + c, seen ? load(source + from + c, channels - c) : Vec{});
                }
                to += channels;
            }
        }
    }
}

// Writes [tap][channel][pixel], from a source in ONNX's layout. The pixels lie in one image.
inline void unfold_planes(const Conv& layer, const Memory& memory, Range pixels) {
    const Slide& s = layer.slide;
    const Index plane = s.height * s.width, channels = layer.group_inputs;
    const Index image = pixels.begin / (s.out_height * s.out_width);
    const float* planes = memory.at(layer.source.buffer) + image * channels * plane;
    float* unfolded = memory.at(layer.unfolded);
    const PixelRun outputs(s, pixels.begin, pixels.size());
    for (Index j = 0; j < s.kernel_width; ++j) {
        const TapColumn column(s, j);
        for (Index i = 0; i < s.kernel_height; ++i) {
            for (Index c = 0; c < channels; ++c) {
                const Index row = (i * s.kernel_width + j) * channels + c;
                column.unfold(planes + c * plane, s, i, outputs, unfolded + row * layer.block);
            }
        }
    }
}

#ifdef AVX512_BF16
// Rounds the left matrix to bfloat16, with a zero after a row of odd length.
inline void narrow(Product& p, Index rows, float* to) {
    const Index depth = p.depth, pitch = ceil_div(depth, 2 * kLanes) * kLanes;
    const Index whole = depth / (2 * kLanes) * (2 * kLanes), rest = depth - whole;
    for (Index row = 0, from_pitch = p.left_pitch; row < rows; ++row) {
        const float* from = p.left + row * from_pitch;
        const auto write = [&](Index k, Vec low, Vec high) {
            store(to + row * pitch + k / 2, Vec(_mm512_cvtne2ps_pbh(high, low)));
        };
        for (Index k = 0; k < whole; k += 2 * kLanes) {
            write(k, load(from + k), load(from + k + kLanes));
        }
        if (rest) {
            const Vec high = rest > kLanes ? load(from + whole + kLanes, rest - kLanes) : Vec{};
            write(whole, load(from + whole, rest), high);
        }
    }
    p.left = to;
    p.left_pitch = pitch;
    p.depth = ceil_div(depth, 2);
}
#endif

// Computes a block of pixels, for output channels that all belong to one group.
inline void convolve_block(const Conv& layer, const Memory& memory, Range pixels, Range channels) {
    const Index group = channels.begin / layer.group_outputs;
    const Index depth = layer.group_inputs * layer.slide.kernel_height * layer.slide.kernel_width;
    const Epilogue& epilogue = layer.epilogue;
    Product p{nullptr,
              depth,
              1,
              memory.at(layer.weights),
              depth,
              locate(memory, layer.target, pixels.begin, channels.begin),
              layer.target.pitch,
              memory.at(epilogue.bias) + channels.begin,
              locate(memory, epilogue.residual, pixels.begin, channels.begin),
              epilogue.residual.pitch,
              epilogue.activation};
    switch (layer.columns) {
        case Columns::kInPlace:
            p.left = locate(memory, layer.source, pixels.begin, group * depth);
            p.left_pitch = layer.source.pitch;
            break;
        case Columns::kFromPixels:
            unfold_pixels(layer, memory, pixels, group);
            p.left = memory.at(layer.unfolded);
            break;
        case Columns::kFromPlanes:
            unfold_planes(layer, memory, pixels);
            p.left = memory.at(layer.unfolded);
            p.left_pitch = 1;
            p.left_step = layer.block;
            break;
        default:
            unknown_code("source of columns", Index(layer.columns));
    }
    auto kernel = multiply<Float32>;
#ifdef AVX512_BF16
    if (layer.narrowed != kNoBuffer) {
        narrow(p, pixels.size(), memory.at(layer.narrowed));
        kernel = multiply<Bfloat16>;
    }
#endif
    p.right += channels.begin * p.depth;
    kernel(p, pixels.size(), channels.size() / kLanes, 0);
}

// The first multiple of `period` after `at`.
INLINE Index next_multiple(Index at, Index period) {
    return (at / period + 1) * period;
}

// Rows: output pixels. Columns: output channels, with each group padded to whole vectors.
inline void run(const Conv& layer, const Piece& piece, const Memory& memory) {
    // A block stops where a band wraps around, and where the planes of an image end.
    const Index period = layer.columns == Columns::kInPlace ? layer.source.pixels
                         : layer.columns == Columns::kFromPlanes
                             ? layer.slide.out_height * layer.slide.out_width
                             : piece.end;
    for (Index pixel = piece.begin, end; pixel < piece.end; pixel = end) {
        end = std::min({piece.end, pixel + layer.block, next_multiple(pixel, period),
                        next_multiple(pixel, layer.target.pixels)});
        for (Index channel = piece.first_column, last; channel < piece.last_column;
             channel = last) {
            last = std::min(piece.last_column, next_multiple(channel, layer.group_outputs));
            convolve_block(layer, memory, {pixel, end}, {channel, last});
        }
    }
}
