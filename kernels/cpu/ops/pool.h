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

// The windows of a zone of an output row, from its first pixel and tap on.
struct PoolWindows {
    const float* source;
    float* out;
    Index step, out_step;
    Index rows, down, columns, across;
    Index channels;
    float divisor;
};

// Reduces windows Count at a time, since each result waits for the one before it.
template <bool Largest, int Lanes, int Count = 4>
void pool_windows(PoolWindows w, Index count) {
    for (; count >= Count;
         count -= Count, w.source += Count * w.step, w.out += Count * w.out_step) {
        for (Index c = 0; c < w.channels; c += kLanes) {
            Vec results[Count];
            UNROLL for (int k = 0; k < Count; ++k) {
                results[k] = splat(Largest ? -kInfinity : 0);
            }
            for (Index i = 0; i < w.rows; ++i) {
                for (Index j = 0; j < w.columns; ++j) {
                    const float* tap = w.source + i * w.down + j * w.across + c;
                    UNROLL for (int k = 0; k < Count; ++k) {
                        const Vec value = load(tap + k * w.step, Lanes);
                        results[k] = Largest ? maximum(results[k], value) : results[k] + value;
                    }
                }
            }
            UNROLL for (int k = 0; k < Count; ++k) {
                store(w.out + k * w.out_step + c, Largest ? results[k] : results[k] / w.divisor,
                      Lanes);
            }
        }
        if (count == Count) {
            return;
        }
    }
    if constexpr (Count > 1) {
        if (w.channels < Count * kLanes) {
            return pool_windows<Largest, Lanes, 1>(w, count);
        }
        // In each window that is left, the vectors of channels take the place of neighbours.
        for (; count--; w.source += w.step, w.out += w.out_step) {
            PoolWindows vectors = w;
            vectors.step = vectors.out_step = vectors.channels = kLanes;
            pool_windows<Largest, Lanes>(vectors, w.channels / kLanes);
        }
    }
}

// A piece's rows are output rows, and its columns are channels.
inline void run(const Pool& layer, const Piece& piece, const Memory& memory) {
    const Slide& s = layer.slide;
    const Index pitch = layer.source.pitch, first = piece.first_column;
    const bool is_max = layer.reduction == Reduction::kMax;
    auto kernel = is_max ? pool_windows<true, kLanes> : pool_windows<false, kLanes>;
    if (pitch == 1) {  // one channel has no padding
        kernel = is_max ? pool_windows<true, 1> : pool_windows<false, 1>;
    }
    for (Index row = piece.begin; row < piece.end; ++row) {
        const WindowRow window(s, row);
        const Index top = window.taps.size() ? window.pixel(s, window.taps.begin) : 0;
        for (Index x = 0; x < s.out_width;) {
            const Zone padded({x, s.out_width}, s.stride_x, 0, s.dilation_x, s.kernel_width,
                              s.left + s.width + s.right);
            const Zone zone(padded.outputs, s.stride_x, s.left, s.dilation_x, s.kernel_width,
                            s.width);
            const float count =
                averaged(s, layer.reduction, window, x * s.stride_x - s.left, zone.taps);
            kernel({memory.at(layer.source.buffer) + (top + zone.first) * pitch + first,
                    locate(memory, layer.target, row * s.out_width + x) + first, s.stride_x * pitch,
                    layer.target.pitch, window.taps.size(), s.dilation_y * s.width * pitch,
                    zone.taps.size(), s.dilation_x * pitch, piece.last_column - first, count},
                   zone.outputs.size());
            x = zone.outputs.end;
        }
    }
}
