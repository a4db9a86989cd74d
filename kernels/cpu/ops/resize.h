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

// Interpolates between two vectors. The weight must not be zero, or an infinity at `high` would
// give NaN.
INLINE Vec blend(Vec low, Vec high, float weight) {
    return multiply_add(high, splat(weight), low * (1 - weight));
}

// A piece's rows are output rows, and its columns are channels.
inline void run(const Resize& layer, const Piece& piece, const Memory& memory) {
    const Slide s = layer.slide;
    const Index pitch = layer.source.pitch, out_pitch = layer.target.pitch;
    const Index lanes = pitch == 1 ? 1 : kLanes;  // one channel has no padding
    const Index first = piece.first_column, last = piece.last_column;
    const Tap* columns = memory.at<Tap>(layer.columns);
    const Vec fill = splat(layer.fill);
    for (Index row = piece.begin; row < piece.end; ++row) {
        const Tap down = memory.at<Tap>(layer.rows)[row % s.out_height];
        const float* image = locate(memory, layer.source, row / s.out_height * s.height * s.width);
        float* out = locate(memory, layer.target, row * s.out_width);
        // When enlarging, neighbours blend the same two columns, so those are blended down once.
        for (Index x = 0, end; x < s.out_width; x = end) {
            const Tap across = columns[x];
            for (end = x + 1; end < s.out_width && columns[end].low == across.low &&
                              columns[end].high == across.high;) {
                ++end;
            }
            const bool fills = down.low < 0 || across.low < 0;
            if (!fills && end == x + 1 && down.weight == 0 && across.weight == 0) {
                const float* from = image + (down.low * s.width + across.low) * pitch;
                for (Index c = first; c < last; c += kLanes) {
                    store(out + x * out_pitch + c, load(from + c, lanes), lanes);
                }
                continue;
            }
            for (Index c = first; c < last; c += kLanes) {
                const auto column = [&](Index at) LAMBDA_INLINE {
                    const auto pixel = [&](Index y) LAMBDA_INLINE {
                        return load(image + (y * s.width + at) * pitch + c, lanes);
                    };
                    const Vec upper = pixel(down.low);
                    return down.weight == 0 ? upper : blend(upper, pixel(down.high), down.weight);
                };
                const Vec low = fills ? fill : column(across.low);
                const Vec high = fills || across.high == across.low ? low : column(across.high);
                for (Index i = x; i < end; ++i) {
                    const float weight = columns[i].weight;
                    store(out + i * out_pitch + c, weight == 0 ? low : blend(low, high, weight),
                          lanes);
                }
            }
        }
    }
}
