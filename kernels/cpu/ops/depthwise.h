// Depthwise conv, directly: one vector of channels along one output row at a time. It also takes
// groups of channels that lie within a vector.
#pragma once

struct Depthwise {
    Image source, target;
    Slide slide;
    Placement placement;
    Epilogue epilogue;
    Index weights;     // [vector][turn][tap][lane]
    Index group;       // channels in a group, a power of two; a vector takes a turn for each
    Index chunk;       // channels that go down the rows together
    Index taps;        // scratch for a DepthwiseTap for each tap, and for kColumnRows more
    Index in_columns;  // whether tiles are upright, which needs no stride or dilation downwards
};

constexpr int kColumnRows = 7;  // the outputs of an upright tile

// Where a tap finds its source and its weight, for the first output of a row, in floats.
struct DepthwiseTap {
    Index source, weight;
};

// One output row of a piece. Pointers are to the piece's first channel.
struct DepthwiseRow {
    const Slide& slide;
    Index channels, group;
    const float* source;
    Index pitch;
    Index top, down, ring;  // the first source row, the step to the next, and where they wrap
    Index rows;             // how many kernel rows fall on the image
    const float* weights;   // starting at the first of those rows
    const float* bias;
    float* out;
    Index out_pitch;
    DepthwiseTap* taps;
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

// Adds the products of every `skip`-th tap to the sums of neighbouring outputs, whose sources are
// `step` apart. `seen` has a bit for each output for which the taps fall on the image.
template <bool AllSeen, int Count>
INLINE void add_taps(Vec (&sums)[Count], const DepthwiseTap* tap, Index count, Index skip,
                     const float* source, Index step, const float* weights, Index seen = 0) {
    constexpr int kShared = 4;  // outputs share a pointer, or x86's registers would run out
    for (; count--; tap += skip) {
        const Vec weight = load(weights + tap->weight);
        const float* at = source;
        step_by(at, tap->source);
        UNROLL for (int k = 0; k < Count; ++k) {
            if (k && k % kShared == 0) {
                step_by(at, kShared * step);
            }
            if (AllSeen || LIKELY(seen >> k & 1)) {
                sums[k] = multiply_add(load(at + k % kShared * step), weight, sums[k]);
            }
        }
    }
}

// Filters Count outputs of a row from `x` on. In a group, each lane keeps its input channel, and
// the sums change lanes between turns, by a Gray code, so that each meets every channel once.
template <int Count>
void filter_tile(const DepthwiseRow& row, Index x) {
    const Slide& s = row.slide;
    const Index left = x * s.stride_x - s.left, reach = (Count - 1) * s.stride_x;
    // The kernel's columns that fall on the image for any of the outputs, and for all of them.
    const Range any = inside(left + reach, s.dilation_x, s.kernel_width, s.width + reach);
    const Range all = inside(left, s.dilation_x, s.kernel_width, s.width - reach);
    const Index step = s.stride_x * row.pitch, across = s.kernel_width;
    const Index turn_step = s.kernel_height * across * kLanes;
    const Index rows = row.rows, group = row.group, out_pitch = row.out_pitch;
    const DepthwiseTap* taps = row.taps;
    const float* weights = row.weights;
    for (Index c = 0; c < row.channels; c += kLanes) {
        const float* source = row.source + x * step + c;
        Vec sums[Count];
        UNROLL for (int k = 0; k < Count; ++k) {
            sums[k] = load(row.bias + c);
        }
        for (Index turn = 1; turn <= group; ++turn, weights += turn_step) {
            if (all.size() == across) {
                add_taps<true>(sums, taps, rows * across, 1, source, step, weights);
            } else {
                for (Index i = 0; i < rows; ++i) {
                    add_taps<true>(sums, taps + i * across + all.begin, all.size(), 1, source, step,
                                   weights);
                }
                for (Index j = any.begin; j < any.end; ++j) {
                    if (j < all.begin || j >= all.end) {
                        const Range seen =
                            inside(left + j * s.dilation_x, s.stride_x, Count, s.width);
                        add_taps<false>(sums, taps + j, rows, across, source, step, weights,
                                        (1 << seen.end) - (1 << seen.begin));
                    }
                }
            }
            if (group > 1) {
                swap_lanes(sums, std::min(turn & -turn, group / 2));
            }
        }
        row.activator.in_registers(sums);
        float* out = row.out + x * out_pitch + c;
        UNROLL for (int k = 0; k < Count; ++k, step_by(out, out_pitch)) {
            store(out, sums[k]);
        }
    }
}

// Filters an output row with a window of any size, stride and dilation. A tile has enough sums to
// hide the latency of a multiply-add.
inline void filter_in_tiles(const DepthwiseRow& row) {
    static constexpr std::array kTiles{
        filter_tile<1>, filter_tile<2>, filter_tile<3>, filter_tile<4>, filter_tile<5>,
        filter_tile<6>, filter_tile<7>, filter_tile<8>, filter_tile<9>, filter_tile<10>};
    const Slide& s = row.slide;
    for (Index i = 0, at = row.top; i < row.rows; ++i, at = row.below(at)) {
        for (Index j = 0; j < s.kernel_width; ++j) {
            const Index column = j * s.dilation_x - s.left;
            row.taps[i * s.kernel_width + j] = {at + column * row.pitch,
                                                (i * s.kernel_width + j) * kLanes};
        }
    }
    const Index width = s.out_width, tiles = ceil_div(width, kTiles.size());
    const Index least = width / tiles, larger = width % tiles;
    for (Index tile = 0, x = 0; tile < tiles; ++tile) {
        const Index count = least + (tile < larger);
        kTiles[count - 1](row, x);
        x += count;
    }
}

// Filters Count rows, of which `row` is the first, a column at a time. Their inputs slide through
// registers, so each is loaded once for a column of the kernel. `row.taps` has the source of each
// row under the windows, which is negative in the padding.
template <int Count>
void filter_columns(const DepthwiseRow& row, Index out_down) {
    const Slide s = row.slide;
    const Index group = row.group, down = s.kernel_width * kLanes,
                turn_step = s.kernel_height * down;
    const DepthwiseTap* lines = row.taps;
    for (Index x = 0; x < s.out_width; ++x) {
        const Index left = x * s.stride_x - s.left;
        const Range seen = inside(left, s.dilation_x, s.kernel_width, s.width);
        const float* weights = row.weights;
        for (Index c = 0; c < row.channels; c += kLanes) {
            Vec sums[Count], inputs[Count];
            UNROLL for (int k = 0; k < Count; ++k) {
                sums[k] = load(row.bias + c);
            }
            for (Index turn = 1; turn <= group; ++turn, weights += turn_step) {
                for (Index j = seen.begin; j < seen.end; ++j) {
                    const float* source = row.source + (left + j * s.dilation_x) * row.pitch + c;
                    const auto input = [&](Index i) LAMBDA_INLINE {
                        return LIKELY(lines[i].source >= 0) ? load(source + lines[i].source)
                                                            : Vec{};
                    };
                    UNROLL for (int k = 1; k < Count; ++k) {
                        inputs[k] = input(k - 1);
                    }
                    const auto add_tap = [&](Index i) LAMBDA_INLINE {
                        const Vec weight = load(weights + i * down + j * kLanes);
                        UNROLL for (int k = 0; k < Count; ++k) {
                            inputs[k] = k + 1 < Count ? inputs[k + 1] : input(i + k);
                            sums[k] = multiply_add(inputs[k], weight, sums[k]);
                        }
                    };
                    if (s.kernel_height == 3) {  // unrolled, the inputs need not move
                        add_tap(0), add_tap(1), add_tap(2);
                        continue;
                    }
                    for (Index i = 0; i < s.kernel_height; ++i) {
                        add_tap(i);
                    }
                }
                if (group > 1) {
                    swap_lanes(sums, std::min(turn & -turn, group / 2));
                }
            }
            row.activator.in_registers(sums);
            float* out = row.out + x * row.out_pitch + c;
            UNROLL for (int k = 0; k < Count; ++k, step_by(out, out_down)) {
                store(out, sums[k]);
            }
        }
    }
}

// Filters some of the rows from `y` on in upright tiles. Returns how many.
inline Index filter_in_columns(const Depthwise& layer, const DepthwiseRow& row, Index y,
                               Index end) {
    static constexpr std::array kTiles{
        filter_columns<1>, filter_columns<2>, filter_columns<3>,          filter_columns<4>,
        filter_columns<5>, filter_columns<6>, filter_columns<kColumnRows>};
    const Slide& s = layer.slide;
    // A tile stops at the end of an image, and where a band wraps around.
    const Index pixel = placed(layer.placement, s, y) % layer.target.pixels;
    const Index rows = std::min({end - y, s.out_height - y % s.out_height,
                                 ceil_div(layer.target.pixels - pixel, layer.placement.row)});
    const Index count = ceil_div(rows, ceil_div(rows, kColumnRows));
    const WindowRow window(s, y);
    for (Index i = 0; i < s.kernel_height + count - 1; ++i) {
        const bool is_seen = 0 <= window.top + i && window.top + i < s.height;
        row.taps[i].source = is_seen ? window.pixel(s, i) % layer.source.pixels * row.pitch : -1;
    }
    kTiles[count - 1](row, layer.placement.row * layer.target.pitch);
    return count;
}

inline auto choose_depthwise(const Depthwise& layer) {
    const Slide& s = layer.slide;
    const auto is = [&](Index size, Index stride) {
        return s.kernel_height == size && s.kernel_width == size && s.stride_x == stride &&
               s.dilation_x == 1 && layer.group == 1;
    };
    return is(3, 1)   ? slide_along<3, 1>
           : is(3, 2) ? slide_along<3, 2>
           : is(5, 1) ? slide_along<5, 1>
           : is(5, 2) ? slide_along<5, 2>
           : is(7, 1) ? slide_along<7, 1>
                      : filter_in_tiles;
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
    const auto kernel = choose_depthwise(layer);
    const bool one_pass = epilogue.residual.buffer == kNoBuffer &&
                          Activator(epilogue.activation).stays_in_registers();
    const Index depth = layer.group * s.kernel_height * s.kernel_width;
    const float* weights = memory.at(layer.weights) + first * depth;
    for (Index y = piece.begin; y < piece.end;) {
        const WindowRow window(s, y);
        const Index skipped = window.taps.size() && !layer.in_columns ? window.taps.begin : 0;
        DepthwiseRow row{s,
                         piece.last_column - first,
                         layer.group,
                         locate(memory, source, 0, first),
                         source.pitch,
                         window.pixel(s, skipped) % source.pixels * source.pitch,
                         s.dilation_y * s.width * source.pitch,
                         source.pixels * source.pitch,
                         window.taps.size(),
                         weights + skipped * s.kernel_width * kLanes,
                         memory.at(epilogue.bias) + first,
                         locate(memory, layer.target, placed(layer.placement, s, y), first),
                         layer.placement.column * layer.target.pitch,
                         memory.at<DepthwiseTap>(layer.taps),
                         one_pass ? epilogue.activation : Activator{}};
        Index end = y + 1;
        if (layer.in_columns) {
            end = y + filter_in_columns(layer, row, y, piece.end);
        } else {
            kernel(row);
        }
        for (; !one_pass && y < end; ++y) {
            row.out = locate(memory, layer.target, placed(layer.placement, s, y), first);
            apply_epilogue(row, epilogue,
                           locate(memory, epilogue.residual, y * s.out_width, first));
        }
        y = end;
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
