// MaxPool and AveragePool.
#pragma once

enum class Reduction : Index { kMax, kAverage, kAverageWithPadding };

struct Pool {
    Image source, target;
    Slide slide;
    Reduction reduction;
};

// What the sum of a window is divided by. It begins at column `left`, and `taps` are on the image.
INLINE float averaged(const Slide& s, Reduction reduction, const WindowRow& window, Index left,
                      Range taps) {
    if (reduction != Reduction::kAverageWithPadding) {
        return window.taps.size() * taps.size();
    }
    const Index height = s.top + s.height + s.bottom, width = s.left + s.width + s.right;
    return inside(window.top + s.top, s.dilation_y, s.kernel_height, height).size() *
           inside(left + s.left, s.dilation_x, s.kernel_width, width).size();
}

// Rows: output rows. Columns: channels.
inline void run(const Pool& layer, const Piece& piece, const Memory& memory) {
    const Slide& s = layer.slide;
    const bool largest = layer.reduction == Reduction::kMax;
    const Index lanes = layer.source.pitch == 1 ? 1 : kLanes;  // one channel has no padding
    const float* source = memory.at(layer.source.buffer);
    for (Index row = piece.begin; row < piece.end; ++row) {
        const WindowRow window(s, row);
        float* out = locate(memory, layer.target, row * s.out_width);
        for (Index x = 0; x < s.out_width; ++x, out += layer.target.pitch) {
            const Index left = x * s.stride_x - s.left;
            const Range taps = inside(left, s.dilation_x, s.kernel_width, s.width);
            const float count = averaged(s, layer.reduction, window, left, taps);
            for (Index c = piece.first_column; c < piece.last_column; c += kLanes) {
                Vec result = splat(largest ? -kInfinity : 0);
                for (Index i = window.taps.begin; i < window.taps.end; ++i) {
                    for (Index j = taps.begin; j < taps.end; ++j) {
                        const Index pixel = window.pixel(s, i) + left + j * s.dilation_x;
                        const Vec value = load(source + pixel * layer.source.pitch + c, lanes);
                        result = largest ? maximum(result, value) : result + value;
                    }
                }
                store(out + c, largest ? result : result / count, lanes);
            }
        }
    }
}
