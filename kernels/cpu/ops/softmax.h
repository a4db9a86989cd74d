// Softmax over the middle axis of an array of [outer][length][inner].
#pragma once

struct Softmax {
    Index source, target;
    Index length, inner;
};

// Softmax of one contiguous row.
inline void softmax_along(const float* in, float* out, Index length) {
    const float largest = *std::max_element(in, in + length);
    for (Index i = 0; i < length; i += kLanes) {
        store(out + i, exp(load(in + i, length - i) - largest), length - i);
    }
    const float sum = std::accumulate(out, out + length, 0.0);
    for (Index i = 0; i < length; i += kLanes) {
        store(out + i, load(out + i, length - i) / sum, length - i);
    }
}

// Softmax of up to a vector of neighbouring columns.
inline void softmax_down(const float* in, float* out, Index length, Index pitch, Index count) {
    Vec largest = splat(-kInfinity), sum{}, lost{};
    for (Index i = 0; i < length * pitch; i += pitch) {
        largest = maximum(largest, load(in + i, count));
    }
    for (Index i = 0; i < length * pitch; i += pitch) {
        const Vec power = exp(load(in + i, count) - largest);
        store(out + i, power, count);
        const Vec term = power - lost, before = sum;  // Kahan's summation
        sum += term;
        lost = sum - before - term;
    }
    for (Index i = 0; i < length * pitch; i += pitch) {
        store(out + i, load(out + i, count) / sum, count);
    }
}

// Rows: the outer axis. Columns: the inner axis.
inline void run(const Softmax& layer, const Piece& piece, const Memory& memory) {
    for (Index row = piece.begin; row < piece.end; ++row) {
        const float* in = memory.at(layer.source) + row * layer.length * layer.inner;
        float* out = memory.at(layer.target) + row * layer.length * layer.inner;
        if (layer.inner == 1) {
            softmax_along(in, out, layer.length);
            continue;
        }
        for (Index i = piece.first_column; i < piece.last_column; i += kLanes) {
            softmax_down(in + i, out + i, layer.length, layer.inner, piece.last_column - i);
        }
    }
}
