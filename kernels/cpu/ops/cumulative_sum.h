// CumSum. Both arrays are [outer][length][inner][column], and may have any pitch between columns.
#pragma once

struct CumulativeSum {
    Image source, target;
    Index length, inner;
    Index exclusive, reverse;
};

// Adds two rows of floats. The last few are added one by one, since the next row reads them at once
// and would have to wait for a masked store.
INLINE void add_rows(const float* left, const float* right, float* out, Index count) {
    Index i = 0;
    for (; i + kLanes <= count; i += kLanes) {
        store(out + i, load(left + i) + load(right + i));
    }
    for (; i < count; ++i) {
        out[i] = left[i] + right[i];
    }
}

// A piece's rows are those of [outer][inner].
inline void run(const CumulativeSum& layer, const Piece& piece, const Memory& memory) {
    const Index columns = piece.last_column - piece.first_column;
    const Index pixels = layer.reverse ? -layer.inner : layer.inner;
    const Index step = pixels * layer.source.pitch, out_step = pixels * layer.target.pitch;
    for (Index row = piece.begin; row < piece.end; ++row) {
        const Index first = row / layer.inner * layer.length + layer.reverse * (layer.length - 1);
        const Index pixel = first * layer.inner + row % layer.inner;
        const float* from = locate(memory, layer.source, pixel, piece.first_column);
        float* out = locate(memory, layer.target, pixel, piece.first_column);
        layer.exclusive ? clear(out, columns) : copy(from, out, columns);
        for (Index i = 1; i < layer.length; ++i, out += out_step) {
            add_rows(out, from + (i - layer.exclusive) * step, out + out_step, columns);
        }
    }
}
