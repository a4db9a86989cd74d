// Nearest and linear Resize, and Pad, from a table of source positions for each axis.
#pragma once

struct Resize {
    Image source, target;
    Slide slide;
    Index rows, columns;  // buffers with a Tap for each output row and column
    double fill;
};

// The two rows or columns that an output blends. A negative `low` stands for the fill value.
struct Tap {
    int32_t low, high;
    float weight;
};

// A weight of zero reads only `low`, so that an infinity at `high` does not give NaN.
template <class Read>
INLINE Vec blend(Tap t, Read read) {
    return t.weight == 0 ? read(t.low) : read(t.low) * (1 - t.weight) + read(t.high) * t.weight;
}

// Rows: output rows. Columns: channels.
inline void run(const Resize& layer, const Piece& piece, const Memory& memory) {
    const Slide& s = layer.slide;
    const Index pitch = layer.source.pitch;
    const Index lanes = pitch == 1 ? 1 : kLanes;  // one channel has no padding
    for (Index row = piece.begin; row < piece.end; ++row) {
        const Tap down = memory.at<Tap>(layer.rows)[row % s.out_height];
        const float* image = locate(memory, layer.source, row / s.out_height * s.height * s.width);
        float* out = locate(memory, layer.target, row * s.out_width);
        for (Index column = 0; column < s.out_width; ++column, out += layer.target.pitch) {
            const Tap across = memory.at<Tap>(layer.columns)[column];
            for (Index c = piece.first_column; c < piece.last_column; c += kLanes) {
                const auto line = [&](Index y) {
                    return blend(across, [&](Index x) {
                        return load(image + (y * s.width + x) * pitch + c, lanes);
                    });
                };
                store(out + c,
                      down.low < 0 || across.low < 0 ? splat(layer.fill) : blend(down, line),
                      lanes);
            }
        }
    }
}
