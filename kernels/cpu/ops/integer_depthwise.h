// An 8-bit depthwise conv with a square window. The bytes under a column of the window share a
// lane, so that one dot product takes several taps.
#pragma once

constexpr int kLargestWindow = 7;

struct IntegerDepthwise {
    Image source, target;
    Slide slide;
    IntegerEpilogue epilogue;
    Dot dot;
    Index weights;  // [vector][kernel column][word of kernel rows][lane]
    Index padding;  // a pixel of zero points
};

// One output row of a piece. Pointers are to the piece's first channel.
struct IntegerRow {
    const Slide& slide;
    Index channels;
    const Byte* padding;
    const Words* weights;
    Requantizer requantizer;
    Index out_pitch;
    Byte* out = nullptr;
    const Byte* lines[kLargestWindow] = {};  // under each kernel row
    Index pitches[kLargestWindow] = {};      // 0 where the line is padding
};

// Loads the words of one column of a window.
template <class Form, int Size>
INLINE void load_column(const Byte* const* lines, Index at, Words* words) {
    *words = Form::template interleave<std::min(Size, Form::kDepth)>(lines, at);
    if constexpr (Size > Form::kDepth) {
        load_column<Form, Size - Form::kDepth>(lines + Form::kDepth, at, words + 1);
    }
}

// Filters some channels of an output row. Each column is loaded once, and added to every sum in
// progress.
template <class Form, int Size, int Stride, int Vectors>
INLINE void slide_integers(const IntegerRow& row, Index channel) {
    constexpr int kSums = (Size + Stride - 1) / Stride;
    constexpr int kWords = (Size + Form::kDepth - 1) / Form::kDepth, kTaps = Size * kWords;
    const Requantizer requantizer = row.requantizer;
    const Index width = row.slide.width, out_width = row.slide.out_width, out_pitch = row.out_pitch;
    const Byte* lines[Size];
    Index pitches[Size];
    UNROLL for (int i = 0; i < Size; ++i) {
        lines[i] = row.lines[i] + channel;
        pitches[i] = row.pitches[i];
    }
    Words taps[Vectors * kTaps], bias[Vectors], sums[kSums * Vectors];
    Vec scales[Vectors];
    UNROLL for (int i = 0; i < Vectors * kTaps; ++i) {
        taps[i] = read<Words>(row.weights + channel / kLanes * kTaps + i);
    }
    UNROLL for (int v = 0; v < Vectors; ++v) {
        bias[v] = read<Words>(requantizer.bias + channel + v * kLanes);
        scales[v] = load(requantizer.multipliers + channel + v * kLanes);
    }
    UNROLL for (int i = 0; i < kSums * Vectors; ++i) {
        sums[i] = bias[i % Vectors];
    }
    Index column = Size - kSums * Stride - row.slide.left;
    Words words[Stride][Vectors][kWords];
    const auto load_columns = [&]() LAMBDA_INLINE {
        UNROLL for (int j = 0; j < Stride; ++j, ++column) {
            if (LIKELY(std::size_t(column) < std::size_t(width))) {
                UNROLL for (int v = 0; v < Vectors; ++v) {
                    load_column<Form, Size>(lines, v * kLanes, words[j][v]);
                }
                UNROLL for (int i = 0; i < Size; ++i) {
                    lines[i] += pitches[i];
                }
            } else {
                UNROLL for (int i = 0; i < Vectors * kWords; ++i) {
                    words[j][i / kWords][i % kWords] = Form::repeat(*row.padding);
                }
            }
        }
    };
    // Adds the last Stride columns of the next output's window.
    const auto add_columns = [&]() LAMBDA_INLINE {
        UNROLL for (int i = 0; i < kSums * Vectors; ++i) {
            sums[i] = i + Vectors < kSums * Vectors ? sums[i + Vectors] : bias[i % Vectors];
        }
        UNROLL for (int j = 0; j < Stride; ++j) {
            UNROLL for (int i = 0; i < kSums * Vectors * kWords; ++i) {
                const int k = i / (Vectors * kWords), v = i % Vectors, w = i / Vectors % kWords;
                if (const int tap = Size - Stride + j - k * Stride; tap >= 0) {
                    Words& sum = sums[k * Vectors + v];
                    sum = Form::dot(words[j][v][w], taps[v * kTaps + tap * kWords + w], sum);
                }
            }
        }
    };
    // Each value is made an iteration before it is used, or the processor would mostly wait.
    load_columns();
    Byte* out = row.out + channel;
    Integers rounded[Vectors];
    for (Index x = -kSums; x < out_width - 1; ++x) {
        requantizer.round(sums, scales, rounded);
        add_columns();
        load_columns();
        if (LIKELY(x >= 0)) {
            store_bytes<Vectors>(out, rounded);
            out += out_pitch;
        }
    }
    requantizer.round(sums, scales, rounded);
    store_bytes<Vectors>(out, rounded);
}

// Filters an output row, several vectors at a time where the window is small enough for the
// registers.
template <class Form, int Size, int Stride, int Vectors = Size == 3 ? kIntegerVectors : 1>
void filter_row(const IntegerRow& row, Index channel) {
    for (; channel + Vectors * kLanes <= row.channels; channel += Vectors * kLanes) {
        slide_integers<Form, Size, Stride, Vectors>(row, channel);
    }
    if constexpr (Vectors > 1) {
        if (channel < row.channels) {
            filter_row<Form, Size, Stride, Vectors - 1>(row, channel);
        }
    }
}

template <class Form>
void filter_rows(const IntegerDepthwise& layer, const Piece& piece, const Memory& memory) {
    const Slide& s = layer.slide;
    const Index size = s.kernel_width, first = piece.first_column;
    const bool strided = s.stride_x == 2;
    const auto kernel = size == 3   ? (strided ? filter_row<Form, 3, 2> : filter_row<Form, 3, 1>)
                        : size == 5 ? (strided ? filter_row<Form, 5, 2> : filter_row<Form, 5, 1>)
                                    : filter_row<Form, kLargestWindow, 1>;
    const Index taps = size * ceil_div(size, Form::kDepth);
    IntegerRow row{s,
                   piece.last_column - first,
                   memory.at<Byte>(layer.padding),
                   memory.at<Words>(layer.weights) + first / kLanes * taps,
                   {layer.epilogue, memory, first},
                   layer.target.pitch};
    for (Index y = piece.begin; y < piece.end; ++y) {
        const WindowRow window(s, y);
        for (Index i = 0; i < size; ++i) {
            const bool seen = window.taps.begin <= i && i < window.taps.end;
            row.lines[i] =
                seen ? locate<Byte>(memory, layer.source, window.pixel(s, i), first) : row.padding;
            row.pitches[i] = seen ? layer.source.pitch : 0;
        }
        row.out = locate<Byte>(memory, layer.target, y * s.out_width, first);
        kernel(row, 0);
        add_residual(layer.epilogue, memory, layer.target, {y * s.out_width, (y + 1) * s.out_width},
                     {first, piece.last_column});
    }
}

// A piece's rows are output rows, and its columns are channels.
inline void run(const IntegerDepthwise& layer, const Piece& piece, const Memory& memory) {
    with_dot(layer.dot, [&](auto form) { filter_rows<decltype(form)>(layer, piece, memory); });
}
