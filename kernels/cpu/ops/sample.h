// Weighted taps along the middle axis of [outer][size][pixels][channels], whose places come from a
// table: GridSample, DeformConv's columns, and one axis of a filtered Resize.
#pragma once

struct Sample {
    Index source, target;
    Index pitch, out_pitch;  // from one pixel to the next
    Index size, count;       // positions in the source and in the target
    Index pixels;            // at each position
    // Tables of floats, [taps][count]. A place that is negative or NaN reads a zero.
    Index places, weights;
    Index taps;
    Index table_pitch;  // to the tables of the next outer index, or 0 if all share them
};

// The taps of one output position.
struct SampleTaps {
    const float *source, *places, *weights;
    Index taps, count, pitch;
};

template <int Vectors>
INLINE void sum_taps(const SampleTaps& at, Index offset, float* out, Index lanes) {
    Vec sums[Vectors] = {};
    for (Index tap = 0; tap < at.taps * at.count; tap += at.count) {
        const Vec weight = splat(at.weights[tap]);
        if (LIKELY(at.places[tap] >= 0)) {
            const float* from = at.source + Index(at.places[tap]) * at.pitch + offset;
            UNROLL for (int v = 0; v < Vectors; ++v) {
                sums[v] = multiply_add(load(from + v * kLanes, lanes), weight, sums[v]);
            }
        } else {
            UNROLL for (int v = 0; v < Vectors; ++v) {
                sums[v] = multiply_add(Vec{}, weight, sums[v]);  // a NaN weight still shows
            }
        }
    }
    UNROLL for (int v = 0; v < Vectors; ++v) {
        store(out + v * kLanes, sums[v], lanes);
    }
}

// A piece's rows are the target's positions, and its columns are channels.
inline void run(const Sample& layer, const Piece& piece, const Memory& memory) {
    const Index last = piece.last_column, pixels = layer.pixels;
    const Index pitch = layer.pitch, out_pitch = layer.out_pitch;
    float* out = memory.at(layer.target) + piece.begin * pixels * out_pitch;
    for (Index row = piece.begin; row < piece.end;) {
        const Index outer = row / layer.count;
        const Index entry = outer * layer.table_pitch + row % layer.count;
        const Index end = std::min(next_multiple(row, layer.count), piece.end);
        SampleTaps at{memory.at(layer.source) + outer * layer.size * pixels * pitch,
                      memory.at(layer.places) + entry,
                      memory.at(layer.weights) + entry,
                      layer.taps,
                      layer.count,
                      pixels * pitch};
        for (; row < end; ++row, ++at.places, ++at.weights) {
            for (Index pixel = 0; pixel < pixels; ++pixel, out += out_pitch) {
                Index c = piece.first_column;
                for (; c + 4 * kLanes <= last; c += 4 * kLanes) {
                    sum_taps<4>(at, pixel * pitch + c, out + c, kLanes);
                }
                for (; c < last; c += kLanes) {
                    sum_taps<1>(at, pixel * pitch + c, out + c, last - c);
                }
            }
        }
    }
}
