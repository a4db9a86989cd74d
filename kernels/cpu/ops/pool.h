// MaxPool and AveragePool.
#pragma once

enum class Reduction : Index { kMax, kAverage, kAverageWithPadding };

struct Pool {
    Image source, target;
    Slide slide;
    Reduction reduction;
};

// Rows: output rows. Columns: channels.
inline void run(const Pool& layer, const Piece& piece, const Memory& memory) {
    const Slide& s = layer.slide;
    const bool largest = layer.reduction == Reduction::kMax;
    const Index lanes = layer.source.pitch == 1 ? 1 : kLanes;  // one channel has no padding
    const float* source = memory.at(layer.source.buffer);
    for (Index row = piece.begin; row < piece.end; ++row) {
        const WindowRow window(s, row);
        const Range padded_rows =
            inside(window.top + s.top, s.dilation_y, s.kernel_height, s.top + s.height + s.bottom);
        float* out = locate(memory, layer.target, row * s.out_width);
        for (Index x = 0; x < s.out_width; ++x, out += layer.target.pitch) {
            const Index left = x * s.stride_x - s.left;
            const Range taps = inside(left, s.dilation_x, s.kernel_width, s.width);
            const Range padded =
                inside(left + s.left, s.dilation_x, s.kernel_width, s.left + s.width + s.right);
            const float count = layer.reduction == Reduction::kAverage
                                    ? window.taps.size() * taps.size()
                                    : padded_rows.size() * padded.size();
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
