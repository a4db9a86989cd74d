// Depthwise conv, directly: one vector of channels along one output row at a time.
#pragma once

struct Depthwise {
    Image source, target;
    Slide slide;
    Epilogue epilogue;
    Index weights;  // [vector][tap][lane]
    Index chunk;    // channels that go down the rows together
};

// One output row of a piece. Pointers are to the piece's first channel.
struct DepthwiseRow {
    const Slide& slide;
    Index channels;
    const float* source;
    Index pitch;
    Index top, down, ring;  // the first source row, the step to the next, and where they wrap
    Index rows;             // how many kernel rows fall on the image
    const float* weights;   // starting at the first of those rows
    const float* bias;
    float* out;
    Index out_pitch;
    Activator activator;  // one that stays in registers

    Index below(Index at) const { return at + down < ring ? at + down : at + down - ring; }
};

// Filters an output row with the weights in registers. Each input is loaded once, and added to
// every sum in progress.
template <int Size, int Stride>
INLINE void slide_rows(const DepthwiseRow& row, Index rows) {
    constexpr int kSums = (Size + Stride - 1) / Stride;
    const Slide s = row.slide;
    const Activator activator = row.activator;
    const Index pitch = row.pitch, out_pitch = row.out_pitch;
    const float* lines[Size];
    Index at = row.top;
    UNROLL for (int i = 0; i < Size; ++i, at = row.below(at)) {
        lines[i] = i < rows ? row.source + at : nullptr;
    }
    for (Index c = 0; c < row.channels; c += kLanes) {
        const Vec bias = load(row.bias + c);
        Vec taps[Size * Size], sums[kSums];
        UNROLL for (int i = 0; i < Size * Size; ++i) {
            taps[i] = load(row.weights + c * Size * Size + (i / Size < rows ? i * kLanes : 0));
        }
        UNROLL for (int i = 0; i < kSums; ++i) {
            sums[i] = bias;
        }
        // Each iteration loads the last Stride columns of the window of output x.
        Index column = Size - kSums * Stride - s.left, from = column * pitch + c;
        float* out = row.out + c;
        for (Index x = 1 - kSums; x < s.out_width; ++x) {
            UNROLL for (int j = Size - Stride; j < Size; ++j, ++column, step_by(from, pitch)) {
                UNROLL for (int i = 0; i < Size; ++i) {
                    if (!LIKELY(std::size_t(column) < std::size_t(s.width) && i < rows)) {
                        break;
                    }
                    const Vec value = load_once(lines[i] + from);
                    const int last = j / Stride;
                    UNROLL for (int k = 0; k <= last; ++k) {
                        sums[k] = multiply_add(value, taps[i * Size + j - k * Stride], sums[k]);
                    }
                }
            }
            if (LIKELY(x >= 0)) {
                store(out, activator.in_registers(sums[0]));
                step_by(out, out_pitch);
            }
            UNROLL for (int k = 0; k < kSums; ++k) {
                sums[k] = k + 1 < kSums ? sums[k + 1] : bias;
            }
        }
    }
}

template <int Size, int Stride>
void slide_along(const DepthwiseRow& row) {
    if (row.rows == Size) {  // a constant count removes the row checks from the loop
        slide_rows<Size, Stride>(row, Size);
    } else {
        slide_rows<Size, Stride>(row, row.rows);
    }
}

// Filters an output row by the slower path, for a window of any size, stride and dilation.
inline void sum_each_window(const DepthwiseRow& row) {
    const Slide& s = row.slide;
    for (Index x = 0; x < s.out_width; ++x) {
        const Index left = x * s.stride_x - s.left;
        const Range taps = inside(left, s.dilation_x, s.kernel_width, s.width);
        for (Index c = 0; c < row.channels; c += kLanes) {
            const float* weights = row.weights + c * s.kernel_height * s.kernel_width;
            Vec sum = load(row.bias + c);
            for (Index i = 0, at = row.top; i < row.rows; ++i, at = row.below(at)) {
                for (Index j = taps.begin; j < taps.end; ++j) {
                    const Index from = at + (left + j * s.dilation_x) * row.pitch + c;
                    const Vec tap = load(weights + (i * s.kernel_width + j) * kLanes);
                    sum = multiply_add(load(row.source + from), tap, sum);
                }
            }
            store(row.out + x * row.out_pitch + c, row.activator.in_registers(sum));
        }
    }
}

inline auto choose_depthwise(const Slide& s) {
    const auto is = [&](Index size, Index stride) {
        return s.kernel_height == size && s.kernel_width == size && s.stride_x == stride &&
               s.dilation_x == 1;
    };
    return is(3, 1)   ? slide_along<3, 1>
           : is(3, 2) ? slide_along<3, 2>
           : is(5, 1) ? slide_along<5, 1>
           : is(5, 2) ? slide_along<5, 2>
           : is(7, 1) ? slide_along<7, 1>
                      : sum_each_window;
}

// Applies, in a second pass over a row, a residual or an activation that does not stay in
// registers.
inline void apply_epilogue(const DepthwiseRow& row, const Epilogue& epilogue,
                           const float* residual) {
    for (Index x = 0; residual && x < row.slide.out_width; ++x) {
        float* out = row.out + x * row.out_pitch;
        for (Index c = 0; c < row.channels; c += kLanes) {
            store(out + c, load(out + c) + load(residual + x * epilogue.residual.pitch + c));
        }
    }
    Activator(epilogue.activation)
        .in_memory(row.out, row.channels, row.slide.out_width, row.out_pitch);
}

inline void filter_chunk(const Depthwise& layer, const Piece& piece, const Memory& memory) {
    const Slide& s = layer.slide;
    const Image& source = layer.source;
    const Epilogue& epilogue = layer.epilogue;
    const Index first = piece.first_column;
    const auto kernel = choose_depthwise(s);
    const bool one_pass = epilogue.residual.buffer == kNoBuffer &&
                          Activator(epilogue.activation).stays_in_registers();
    const float* weights = memory.at(layer.weights) + first * s.kernel_height * s.kernel_width;
    for (Index y = piece.begin; y < piece.end; ++y) {
        const WindowRow window(s, y);
        const Index skipped = window.taps.size() ? window.taps.begin : 0;
        const DepthwiseRow row{s,
                               piece.last_column - first,
                               locate(memory, source, 0, first),
                               source.pitch,
                               window.pixel(s, skipped) % source.pixels * source.pitch,
                               s.dilation_y * s.width * source.pitch,
                               source.pixels * source.pitch,
                               window.taps.size(),
                               weights + skipped * s.kernel_width * kLanes,
                               memory.at(epilogue.bias) + first,
                               locate(memory, layer.target, y * s.out_width, first),
                               layer.target.pitch,
                               one_pass ? epilogue.activation : Activator{}};
        kernel(row);
        if (!one_pass) {
            apply_epilogue(row, epilogue,
                           locate(memory, epilogue.residual, y * s.out_width, first));
        }
    }
}

// A piece's rows are output rows, and its columns are channels.
inline void run(const Depthwise& layer, const Piece& piece, const Memory& memory) {
    for (Piece part = piece; part.first_column < piece.last_column;
         part.first_column += layer.chunk) {
        part.last_column = std::min(part.first_column + layer.chunk, piece.last_column);
        filter_chunk(layer, part, memory);
    }
}
