// A conv by Winograd's F(2×2, 3×3) or F(4×4, 3×3), which take 4 and 2.25 products an output instead
// of 9; or by F(1×4, 1×3), which takes 1.5 instead of 3, and may be dilated. With a stride of 2, a
// tile of 2×2 has 5×5 inputs, and takes 6.25.
// F(4, 3) mixes each input into the whole tile, where it must cancel in the outputs whose windows
// do not hold it. An outlier or a NaN does not cancel, so those outputs are computed again without
// it. Templates have the Height and Width of a tile's inputs.
#pragma once

#include "winograd_points.h"

// Scratch with the channels of each point of each tile.
struct Points {
    Index buffer;
    Index point_pitch, tile_pitch;
};

struct Winograd {
    Image source, target;
    Slide slide;
    Epilogue epilogue;
    Index tile;     // outputs along its width
    Index weights;  // [chunk][matrix][vector][input][lane]
    Index gains;    // for each input channel, the size of its weights, by which a pixel is measured
    Index inputs, chunk;
    Index prefetches;  // whether the images are too large to be in L2 already
    Points transformed, products;
    Index exceptions;  // scratch: those of each tile
};

using PixelBits = std::uint64_t;   // one for each input of a tile
using OutputBits = std::uint32_t;  // one for each of its outputs

// The outputs that one transform of a tile does not give.
struct Exceptions {
    OutputBits skipped;  // another transform gives them
    OutputBits blank;    // their windows hold only zeros, so they are the bias
};

// A pixel that is so many times larger than all in a window costs its output about 2e-5.
constexpr float kOutlier = 256;

// The outputs along an axis of a tile.
constexpr int side(int inputs) {
    return inputs == 1 ? 1 : inputs == 5 ? 2 : inputs - 2;
}

// The matrix of weights for a point along an axis. With a stride, the last two points share one.
constexpr Index matrix_of(int inputs, Index point) {
    return inputs == 5 ? std::min<Index>(point, 3) : point;
}

// The top left output of a tile. With a dilation, so many neighbouring tiles interleave.
template <int Height, int Width>
struct Corner {
    Index image, y, x, phase;

    Corner(const Slide& s, Index tile) {
        const Index dilation = s.dilation_x, group = side(Width) * dilation;
        const Index across =
            s.out_width / group * dilation + std::min(s.out_width % group, dilation);
        const Index down = ceil_div(s.out_height, side(Height));
        image = tile / across / down;
        y = tile / across % down * side(Height);
        phase = tile % across % dilation;
        x = tile % across / dilation * group + phase;
    }

    void advance(const Slide& s) {
        ++x;
        if (++phase == s.dilation_x) {
            phase = 0, x += (side(Width) - 1) * s.dilation_x;
        }
        if (x >= s.out_width) {
            phase = x = 0, y += side(Height);
        }
        if (y >= s.out_height) {
            y = 0, ++image;
        }
    }

    bool is_whole(const Slide& s) const {
        return y + side(Height) <= s.out_height &&
               x + (side(Width) - 1) * s.dilation_x < s.out_width;
    }
};

// The bits of a rectangle of a tile's inputs.
template <int Width>
INLINE PixelBits rectangle(Range rows, Range columns) {
    PixelBits bits = 0;
    for (Index y = rows.begin; y < rows.end; ++y) {
        bits |= ((PixelBits{1} << columns.size()) - 1) << (y * Width + columns.begin);
    }
    return bits;
}

template <class Function>
INLINE float fold_lanes(Vec x, Function function) {
    UNROLL for (int count = kLanes / 2; count; count /= 2) {
        x = fold_pairs(x, x, function);
    }
    return x[0];
}

// The inputs of a tile.
template <int Height, int Width>
struct TileInputs {
    static constexpr int kColumns = side(Width), kOutputs = side(Height) * kColumns;

    const Winograd& layer;
    const float *source, *gains;
    Index first;      // the offset of the top left one
    PixelBits image;  // those that are not padding
    bool is_whole;

    INLINE TileInputs(const Winograd& of, const Memory& memory, Corner<Height, Width> corner)
        : layer(of), source(memory.at(of.source.buffer)), gains(memory.at(of.gains)) {
        const Slide& s = layer.slide;
        const Index top = corner.y * s.stride_y - s.top, left = corner.x * s.stride_x - s.left;
        const Range rows = inside(top, 1, Height, s.height);
        const Range columns = inside(left, s.dilation_x, Width, s.width);
        first = ((corner.image * s.height + top) * s.width + left) * layer.source.pitch;
        is_whole = rows.size() == Height && columns.size() == Width;
        image = is_whole ? (PixelBits{1} << Height * Width) - 1 : rectangle<Width>(rows, columns);
    }

    // The pixels that an output reads.
    PixelBits window(int output) const {
        const PixelBits top_left = rectangle<Width>({0, std::min(Height, 3)}, {0, 3});
        return top_left << (output / kColumns * Width + output % kColumns) & image;
    }

    // Transforms them, with zeros for the pixels not `seen`. Returns whether it is plain that none
    // is an outlier: every input is in one of the corner points, and every window holds one of the
    // middle pixels, so it is enough to compare those.
    template <bool Whole>
    bool transform(PixelBits seen, float* to) const {
        const Index across = layer.slide.dilation_x * layer.source.pitch;
        const Index down = layer.slide.width * layer.source.pitch;
        const Index point_pitch = layer.transformed.point_pitch, inputs = layer.inputs;
        const float *const pixels = source, *const channel_gains = gains;
        Vec corners{}, middles[4]{};  // sums of squares
        for (Index c = 0; c < inputs; c += kLanes) {
            const Vec gain = load(channel_gains + c);
            const auto add_square = [&](Vec& sum, Vec x) LAMBDA_INLINE {
                x = keep_lanes(x * gain, inputs - c);
                sum = multiply_add(x, x, sum);
            };
            Vec columns[Width][Height], line[Width];
            Index row = first + c;
            UNROLL for (int y = 0; y < Height; ++y, step_by(row, down)) {
                Index at = row;
                UNROLL for (int x = 0; x < Width; ++x, step_by(at, across)) {
                    line[x] = Whole || seen >> (y * Width + x) & 1 ? load_once(pixels + at) : Vec{};
                }
                if (Width == 6 && (Height == 1 || y / 2 == 1)) {
                    add_square(middles[y % 2 * 2], line[2]);
                    add_square(middles[y % 2 * 2 + 1], line[3]);
                }
                to_points(line);
                UNROLL for (int x = 0; x < Width; ++x) {
                    columns[x][y] = line[x];
                }
            }
            float* out = to + c;
            UNROLL for (int x = 0; x < Width; ++x) {
                to_points(columns[x]);
                UNROLL for (int y = 0; y < Height; ++y, step_by(out, point_pitch)) {
                    store(out, columns[x][y]);
                    if (Width == 6 && x % 5 == 0 && y % 5 == 0) {
                        add_square(corners, columns[x][y]);
                    }
                }
            }
        }
        if (Width < 6) {
            return true;  // F(2, 3) forms each output from its own window alone
        }
        const auto add = [](Vec a, Vec b) { return a + b; };
        const Vec upper = fold_pairs(middles[0], middles[1], add);
        Vec sums =
            fold_pairs(upper, Height == 1 ? upper : fold_pairs(middles[2], middles[3], add), add);
        UNROLL for (int count = kLanes / 8; count; count /= 2) {
            sums = fold_pairs(sums, sums, add);
        }
        const float least = std::min(std::min(sums[0], sums[1]), std::min(sums[2], sums[3]));
        return fold_lanes(corners, add) / (kOutlier * kOutlier) < least && least < kInfinity;
    }

    // The largest magnitude in each output's window. A NaN counts as infinite.
    std::array<float, kOutputs> window_sizes() const {
        const auto max = [](Vec a, Vec b) { return maximum(a, b); };
        const Slide& s = layer.slide;
        float pixels[Height][Width]{};
        for (int y = 0; y < Height; ++y) {
            for (int x = 0; x < Width; ++x) {
                if (image >> (y * Width + x) & 1) {
                    const Index at = first + (y * s.width + x * s.dilation_x) * layer.source.pitch;
                    Vec most{};
                    for (Index c = 0; c < layer.inputs; c += kLanes) {
                        most = max(most,
                                   abs(load(source + at + c, layer.inputs - c) * load(gains + c)));
                    }
                    pixels[y][x] = std::min(kInfinity, fold_lanes(most, max));
                }
            }
        }
        std::array<float, kOutputs> sizes{};
        for (int i = 0; i < kOutputs; ++i) {
            for (int y = 0; y < std::min(Height, 3); ++y) {
                const float* row = &pixels[i / kColumns + y][i % kColumns];
                sizes[i] = std::max({sizes[i], row[0], row[1], row[2]});
            }
        }
        return sizes;
    }

    // Which of these outputs a transform of their windows together does not give.
    Exceptions exceptions_among(OutputBits wanted) const {
        const auto sizes = window_sizes();
        float largest = 0;
        for (int i = 0; i < kOutputs; ++i) {
            largest = wanted >> i & 1 ? std::max(largest, sizes[i]) : largest;
        }
        Exceptions found{};
        for (int i = 0; i < kOutputs; ++i) {
            found.blank |= OutputBits{sizes[i] == 0} << i;
            found.skipped |= OutputBits{sizes[i] > 0 && sizes[i] < largest / kOutlier} << i;
        }
        return {found.skipped & wanted, found.blank & wanted};
    }
};

template <int Height, int Width>
Exceptions transform_tile(const TileInputs<Height, Width>& inputs, float* to) {
    const bool is_even = inputs.is_whole ? inputs.template transform<true>(0, to)
                                         : inputs.template transform<false>(inputs.image, to);
    return is_even ? Exceptions{} : inputs.exceptions_among(~OutputBits{});
}

// Turns a tile's products into its outputs. Unless `Whole`, some may be absent or exceptions.
template <int Height, int Width, bool Whole>
void transform_products(const Winograd& layer, const Memory& memory, Corner<Height, Width> corner,
                        Exceptions except, const float* from, Range channels) {
    constexpr int kRows = side(Height), kColumns = side(Width);
    const Slide& s = layer.slide;
    const Index pixel = (corner.image * s.out_height + corner.y) * s.out_width + corner.x;
    const Index rows = s.out_height - corner.y, columns = s.out_width - corner.x;
    const Index point_pitch = layer.products.point_pitch;
    const Index width = s.out_width, dilation = s.dilation_x;
    const Image &target = layer.target, &residual = layer.epilogue.residual;
    const Activator activator = layer.epilogue.activation;
    const float* biases = memory.at(layer.epilogue.bias);
    float *out = locate(memory, target, 0), *added = locate(memory, residual, 0);
    const auto each_output = [&](float* first, Index pitch, auto body) LAMBDA_INLINE {
        Index row = pixel * pitch;
        UNROLL for (int y = 0; y < kRows; ++y, step_by(row, width * pitch)) {
            UNROLL for (int x = 0; x < kColumns; ++x) {
                const bool is_skipped = except.skipped >> (y * kColumns + x) & 1;
                if (Whole || (y < rows && x * dilation < columns && !is_skipped)) {
                    body(y * kColumns + x, first + row + x * dilation * pitch);
                }
            }
        }
    };
    for (Index c = channels.begin; c < channels.end; c += kLanes, from += kLanes) {
        const Vec bias = load(biases + c);
        Vec lines[kRows][Width], line[Height], sums[kRows * kColumns];
        const float* point = from;
        UNROLL for (int x = 0; x < Width; ++x) {
            UNROLL for (int y = 0; y < Height; ++y, step_by(point, point_pitch)) {
                line[y] = load_once(point);
            }
            to_outputs(line);
            UNROLL for (int y = 0; y < kRows; ++y) {
                lines[y][x] = line[y];
            }
        }
        UNROLL for (int y = 0; y < kRows; ++y) {
            to_outputs(lines[y]);
            UNROLL for (int x = 0; x < kColumns; ++x) {
                const bool is_blank = !Whole && except.blank >> (y * kColumns + x) & 1;
                sums[y * kColumns + x] = is_blank ? bias : lines[y][x] + bias;
            }
        }
        if (added) {
            each_output(added + c, residual.pitch,
                        [&](int i, float* at) LAMBDA_INLINE { sums[i] += load(at); });
        }
        activator.apply(sums);
        each_output(out + c, target.pitch,
                    [&](int i, float* at) LAMBDA_INLINE { store(at, sums[i]); });
    }
}

// Fetches the pixels of consecutive tiles into L2, a few at a time while products are computed.
template <int Height, int Width>
struct TilePrefetch {
    const Image& image;
    Index height, width;
    Index down, right;  // from a tile's corner to the pixels
    Index stride;
    Range channels;
    Corner<Height, Width> next;
    Index done = 0;

    void until(Index count, const Memory& memory, const Slide& s) {
        const auto start = reinterpret_cast<std::uintptr_t>(memory.at(image.buffer));
        const Index pitch = image.pitch * sizeof(float), bytes = channels.size() * sizeof(float);
        for (; done < count && !memory.is_line_buffer(image.buffer); ++done, next.advance(s)) {
            const Index top = next.image * height + next.y * stride + down;
            const Index pixel = top * width + next.x * stride + right;
            auto row = start + pixel * pitch + channels.begin * sizeof(float);
            for (Index y = 0; y < side(Height) * stride; ++y, row += width * pitch) {
                for (Index x = 0; x < side(Width) * stride; ++x) {
                    prefetch(row + x * s.dilation_x * pitch, bytes);
                }
            }
        }
    }
};

// Computes the outputs of the tiles from `first` up to `corner`, whose inputs have been
// transformed.
template <int Height, int Width>
void multiply_tiles(const Winograd& layer, const Piece& piece, const Memory& memory,
                    const Corner<Height, Width> first, Corner<Height, Width> corner,
                    const Exceptions* exceptions) {
    using Prefetch = TilePrefetch<Height, Width>;
    constexpr Index kPoints = Height * Width, kDown = matrix_of(Height, Height - 1) + 1;
    constexpr Index kMatrices = kDown * (matrix_of(Width, Width - 1) + 1);
    const Slide& s = layer.slide;
    const Points &in = layer.transformed, &out = layer.products;
    float *transformed = memory.at(in.buffer), *products = memory.at(out.buffer);
    const Index tiles = piece.end - piece.begin, columns = piece.last_column - piece.first_column;
    const Index stride = s.stride_x;
    const Index down = s.kernel_height - stride - s.top,
                right = (3 - stride) * s.dilation_x - s.left;
    Prefetch inputs{layer.source, s.height, s.width,           down,
                    right,        stride,   {0, layer.inputs}, corner};
    for (Index c = piece.first_column; c < piece.last_column; c += layer.chunk) {
        const Range channels{c, std::min(c + layer.chunk, piece.last_column)};
        const float* weights = memory.at(layer.weights) + c * kMatrices * layer.inputs;
        Prefetch outputs{layer.target, s.out_height, s.out_width, 0, 0, 1, channels, first};
        for (Index point = 0; point < kPoints; ++point) {
            if (layer.prefetches) {
                const Index share = (point + 1) * tiles / kPoints;
                const Index done = (c - piece.first_column) * tiles + channels.size() * share;
                inputs.until(done / columns, memory, s);
                outputs.until(share, memory, s);
            }
            const Index matrix =
                matrix_of(Width, point / Height) * kDown + matrix_of(Height, point % Height);
            const Product p{transformed + point * in.point_pitch,
                            in.tile_pitch,
                            1,
                            weights + matrix * layer.chunk * layer.inputs,
                            layer.inputs,
                            products + point * out.point_pitch,
                            out.tile_pitch};
            multiply<Float32>(p, tiles, channels.size() / kLanes);
        }
        corner = first;
        for (Index t = 0; t < tiles; ++t, corner.advance(s)) {
            const Exceptions except = exceptions[t];
            const auto transform = corner.is_whole(s) && !(except.skipped | except.blank)
                                       ? transform_products<Height, Width, true>
                                       : transform_products<Height, Width, false>;
            transform(layer, memory, corner, except, products + t * out.tile_pitch, channels);
        }
    }
}

// Computes the outputs that a tile skipped, from their windows alone. There may be lesser outliers
// among those, but each round gives at least the output with the largest.
template <int Height, int Width>
void redo_tile(const Winograd& layer, const Piece& tile, const Memory& memory, OutputBits wanted) {
    const Corner<Height, Width> corner(layer.slide, tile.begin);
    const TileInputs<Height, Width> inputs(layer, memory, corner);
    while (wanted) {
        PixelBits seen = 0;
        for (int i = 0; i < inputs.kOutputs; ++i) {
            seen |= wanted >> i & 1 ? inputs.window(i) : 0;
        }
        inputs.template transform<false>(seen, memory.at(layer.transformed.buffer));
        const OutputBits later = inputs.exceptions_among(wanted).skipped;
        const Exceptions except{~wanted | later, 0};
        multiply_tiles(layer, tile, memory, corner, corner, &except);
        wanted = later;
    }
}

template <int Height, int Width>
void convolve_tiles(const Winograd& layer, const Piece& piece, const Memory& memory) {
    float* transformed = memory.at(layer.transformed.buffer);
    Exceptions* exceptions = memory.at<Exceptions>(layer.exceptions);
    const Index tiles = piece.end - piece.begin;
    const Corner<Height, Width> first(layer.slide, piece.begin);
    auto corner = first;
    for (Index t = 0; t < tiles; ++t, corner.advance(layer.slide)) {
        exceptions[t] = transform_tile<Height, Width>(
            {layer, memory, corner}, transformed + t * layer.transformed.tile_pitch);
    }
    multiply_tiles(layer, piece, memory, first, corner, exceptions);
    for (Index t = 0; Width == 6 && t < tiles; ++t) {
        if (exceptions[t].skipped) {
            Piece tile = piece;
            tile.begin += t, tile.end = tile.begin + 1;
            redo_tile<Height, Width>(layer, tile, memory, exceptions[t].skipped);
        }
    }
}

// A piece's rows are tiles, no more than the scratch holds, and its columns are output channels.
inline void run(const Winograd& layer, const Piece& piece, const Memory& memory) {
    const auto kernel = layer.slide.kernel_height == 1 ? convolve_tiles<1, 6>
                        : layer.slide.stride_x == 2    ? convolve_tiles<5, 5>
                        : layer.tile == 4              ? convolve_tiles<6, 6>
                                                       : convolve_tiles<4, 4>;
    kernel(layer, piece, memory);
}
