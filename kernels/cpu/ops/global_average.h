// The mean of each channel of each image.
#pragma once

struct GlobalAverage {
    Image source, target;
    Index plane;  // pixels in an image
};

// Sums pairwise, so that the error grows slowly on large planes.
inline Vec sum_pixels(const float* from, Index pitch, Index count) {
    if (count > 32) {
        const Index half = count / 2;
        return sum_pixels(from, pitch, half) + sum_pixels(from + half * pitch, pitch, count - half);
    }
    Vec sum{};
    for (Index i = 0; i < count; ++i) {
        sum += load(from + i * pitch);
    }
    return sum;
}

// Rows: images. Columns: channels.
inline void run(const GlobalAverage& layer, const Piece& piece, const Memory& memory) {
    for (Index image = piece.begin; image < piece.end; ++image) {
        const float* from = locate(memory, layer.source, image * layer.plane);
        float* out = locate(memory, layer.target, image);
        for (Index c = piece.first_column; c < piece.last_column; c += kLanes) {
            store(out + c,
                  sum_pixels(from + c, layer.source.pitch, layer.plane) / float(layer.plane));
        }
    }
}
