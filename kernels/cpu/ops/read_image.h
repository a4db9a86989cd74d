// Converts uint8 pixels to normalised float32 planes, which is how a stem reads its few channels.
#pragma once

#include "resize.h"

constexpr int kImageChannels = 4;

struct ReadImage {
    Index source, target;
    Index channels, out_height, out_width;
    Index image_pitch, row_pitch, pixel_pitch;  // of the source
    Index offsets[kImageChannels];              // where each output channel begins in it
    double scales[kImageChannels], shifts[kImageChannels];
    Index rows, columns;  // buffers with a Tap for each. With no columns, a row is read in order.
};

// Converts the pixels from `x` on, a vector at a time. Returns where it stopped.
inline Index read_vectors(const ReadImage& layer, const std::uint8_t* in, float* out, Index x,
                          Index end) {
    using Bytes = std::uint8_t __attribute__((vector_size(kLanes)));
    const Index plane = layer.out_height * layer.out_width, pitch = layer.pixel_pitch;
    for (Index c = 0; c < layer.channels && pitch == 1; ++c) {
        const float scale = layer.scales[c], shift = layer.shifts[c];
        for (Index at = x; at + kLanes <= end; at += kLanes) {
            Bytes bytes;
            std::memcpy(&bytes, in + layer.offsets[c] + at, sizeof bytes);
            const Integers values = __builtin_convertvector(bytes, Integers);
            store(out + c * plane + at, __builtin_convertvector(values, Vec) * scale + shift);
        }
    }
    if (pitch == 1) {
        return end - (end - x) % kLanes;
    }
    // A pixel is read as a word, which may reach into the next, so the last is left over.
    for (; x + kLanes < end; x += kLanes) {
        Integers words{};
        UNROLL for (int i = 0; i < kLanes; ++i) {
            std::int32_t word;
            std::memcpy(&word, in + (x + i) * pitch, sizeof word);
            words[i] = word;
        }
        for (Index c = 0; c < layer.channels; ++c) {
            const Integers values = words >> int(8 * layer.offsets[c]) & 255;
            store(out + c * plane + x,
                  __builtin_convertvector(values, Vec) * float(layer.scales[c]) +
                      float(layer.shifts[c]));
        }
    }
    return x;
}

// A piece's rows and columns are those of the output.
inline void run(const ReadImage& layer, const Piece& piece, const Memory& memory) {
    const Index plane = layer.out_height * layer.out_width;
    for (Index row = piece.begin; row < piece.end; ++row) {
        const Index image = row / layer.out_height, y = row % layer.out_height;
        const Tap down = memory.at<Tap>(layer.rows)[y];
        const std::uint8_t* in = memory.at<std::uint8_t>(layer.source) + image * layer.image_pitch;
        const std::uint8_t* upper = in + down.low * layer.row_pitch;
        const std::uint8_t* lower = in + down.high * layer.row_pitch;
        float* out = memory.at(layer.target) + image * layer.channels * plane + y * layer.out_width;
        const Tap* columns = layer.columns == kNoBuffer ? nullptr : memory.at<Tap>(layer.columns);
        Index x = piece.first_column;
        if (!columns && down.weight == 0) {
            x = read_vectors(layer, upper, out, x, piece.last_column);
        }
        for (; x < piece.last_column; ++x) {
            const Tap across = columns ? columns[x] : Tap{int32_t(x), int32_t(x), 0};
            for (Index c = 0; c < layer.channels; ++c) {
                const auto column = [&](Index index) {
                    const Index at = index * layer.pixel_pitch + layer.offsets[c];
                    return upper[at] + (lower[at] - upper[at]) * down.weight;
                };
                const float left = column(across.low);
                const float value = left + (column(across.high) - left) * across.weight;
                out[c * plane + x] = value * float(layer.scales[c]) + float(layer.shifts[c]);
            }
        }
    }
}
