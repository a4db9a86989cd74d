// A conv of stride 1 by Winograd's F(2×2, 3×3) or F(4×4, 3×3), which take 4 and 2.25 products an
// output instead of 9; or by F(1×4, 1×3), which takes 1.5 instead of 3, and may be dilated.
// Templates have the Height and Width of a tile's inputs.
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
    Index weights;  // [chunk][point][vector][input][lane]
    Index inputs, chunk;
    Index prefetches;  // whether the images are too large to be in L2 already
    Points transformed, products;
    Index left_out;  // scratch: for each tile, a bit for each pixel that is not finite
};

using PixelBits = std::uint64_t;

// The outputs along an axis of a tile.
constexpr int side(int inputs) {
    return inputs == 1 ? 1 : inputs - 2;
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

// Transforms the inputs of a tile, with zeros for the pixels not `seen`. `first` is the offset of
// its top left one. Returns whether all are finite.
template <int Height, int Width, bool Whole>
bool transform_inputs(const Winograd& layer, const float* source, Index first, PixelBits seen,
                      float* to) {
    const Index across = layer.slide.dilation_x * layer.source.pitch;
    const Index down = layer.slide.width * layer.source.pitch;
    const Index point_pitch = layer.transformed.point_pitch, inputs = layer.inputs;
    Vec zeros{};
    for (Index c = 0; c < inputs; c += kLanes) {
        Vec columns[Width][Height], line[Width], corners{};
        Index row = first + c;
        UNROLL for (int y = 0; y < Height; ++y, step_by(row, down)) {
            Index at = row;
            UNROLL for (int x = 0; x < Width; ++x, step_by(at, across)) {
                line[x] = Whole || seen >> (y * Width + x) & 1 ? load_once(source + at) : Vec{};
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
            }
            if (x == 0 || x == Width - 1) {  // every input is in one of the four corner points
                corners += columns[x][0] + columns[x][Height - 1];
            }
        }
        zeros += keep_lanes(corners - corners, inputs - c);
    }
    return Width == 4 || !has_nan(zeros);
}

// Transforms a tile's inputs, and returns the pixels that it left out. F(4, 3) mixes each input
// into the whole tile. So that a NaN or an infinity spoils only the outputs whose windows hold it,
// its pixel is left out here, and those outputs become NaN later.
template <int Height, int Width>
PixelBits transform_tile(const Winograd& layer, const float* source, Corner<Height, Width> corner,
                         float* to) {
    const Slide& s = layer.slide;
    const Index top = corner.y - s.top, left = corner.x - s.left, pitch = layer.source.pitch;
    const Index first = ((corner.image * s.height + top) * s.width + left) * pitch;
    const Range rows = inside(top, 1, Height, s.height);
    const Range columns = inside(left, s.dilation_x, Width, s.width);
    const bool whole = rows.size() == Height && columns.size() == Width;
    if (whole && transform_inputs<Height, Width, true>(layer, source, first, 0, to)) {
        return 0;
    }
    const PixelBits seen = rectangle<Width>(rows, columns);
    if (transform_inputs<Height, Width, false>(layer, source, first, seen, to)) {
        return 0;
    }
    PixelBits left_out = 0;
    for (int i = 0; i < Height * Width; ++i) {
        const Index at = first + (i / Width * s.width + i % Width * s.dilation_x) * pitch;
        for (Index c = 0; seen >> i & 1 && c < layer.inputs; c += kLanes) {
            const Vec x = load(source + at + c, layer.inputs - c);
            left_out |= PixelBits{has_nan(x - x)} << i;
        }
    }
    transform_inputs<Height, Width, false>(layer, source, first, seen & ~left_out, to);
    return left_out;
}

// Turns a tile's products into its outputs. Unless `Whole`, some may be absent or spoilt.
template <int Height, int Width, bool Whole>
void transform_products(const Winograd& layer, const Memory& memory, Corner<Height, Width> corner,
                        PixelBits left_out, const float* from, Range channels) {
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
                if (Whole || (y < rows && x * dilation < columns)) {
                    body(y * kColumns + x, first + row + x * dilation * pitch);
                }
            }
        }
    };
    const PixelBits window = rectangle<Width>({0, std::min(Height, 3)}, {0, 3});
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
                const bool spoilt = !Whole && left_out >> (y * Width + x) & window;
                sums[y * kColumns + x] = spoilt ? splat(kNan) : lines[y][x] + bias;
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
    Range channels;
    Corner<Height, Width> next;
    Index done = 0;

    void until(Index count, const Memory& memory, const Slide& s) {
        const auto start = reinterpret_cast<std::uintptr_t>(memory.at(image.buffer));
        const Index pitch = image.pitch * sizeof(float), bytes = channels.size() * sizeof(float);
        for (; done < count && !memory.is_line_buffer(image.buffer); ++done, next.advance(s)) {
            const Index pixel = (next.image * height + next.y + down) * width + next.x + right;
            auto row = start + pixel * pitch + channels.begin * sizeof(float);
            for (Index y = 0; y < side(Height); ++y, row += width * pitch) {
                for (Index x = 0; x < side(Width); ++x) {
                    prefetch(row + x * s.dilation_x * pitch, bytes);
                }
            }
        }
    }
};

template <int Height, int Width>
void convolve_tiles(const Winograd& layer, const Piece& piece, const Memory& memory) {
    using Prefetch = TilePrefetch<Height, Width>;
    constexpr Index kPoints = Height * Width;
    const Slide& s = layer.slide;
    const Points &in = layer.transformed, &out = layer.products;
    const float* source = memory.at(layer.source.buffer);
    float *transformed = memory.at(in.buffer), *products = memory.at(out.buffer);
    PixelBits* left_out = memory.at<PixelBits>(layer.left_out);
    const Index tiles = piece.end - piece.begin, columns = piece.last_column - piece.first_column;
    const Corner<Height, Width> first(s, piece.begin);
    auto corner = first;
    for (Index t = 0; t < tiles; ++t, corner.advance(s)) {
        left_out[t] = transform_tile(layer, source, corner, transformed + t * in.tile_pitch);
    }
    const Index down = s.kernel_height - 1 - s.top, right = 2 * s.dilation_x - s.left;
    Prefetch inputs{layer.source, s.height, s.width, down, right, {0, layer.inputs}, corner};
    for (Index c = piece.first_column; c < piece.last_column; c += layer.chunk) {
        const Range channels{c, std::min(c + layer.chunk, piece.last_column)};
        const float* weights = memory.at(layer.weights) + c * kPoints * layer.inputs;
        Prefetch outputs{layer.target, s.out_height, s.out_width, 0, 0, channels, first};
        for (Index point = 0; point < kPoints; ++point) {
            if (layer.prefetches) {
                const Index share = (point + 1) * tiles / kPoints;
                const Index done = (c - piece.first_column) * tiles + channels.size() * share;
                inputs.until(done / columns, memory, s);
                outputs.until(share, memory, s);
            }
            const Product p{transformed + point * in.point_pitch,
                            in.tile_pitch,
                            1,
                            weights + point * layer.chunk * layer.inputs,
                            layer.inputs,
                            products + point * out.point_pitch,
                            out.tile_pitch};
            multiply<Float32>(p, tiles, channels.size() / kLanes);
        }
        corner = first;
        for (Index t = 0; t < tiles; ++t, corner.advance(s)) {
            const auto transform = corner.is_whole(s) && !left_out[t]
                                       ? transform_products<Height, Width, true>
                                       : transform_products<Height, Width, false>;
            transform(layer, memory, corner, left_out[t], products + t * out.tile_pitch, channels);
        }
    }
}

// A piece's rows are tiles, no more than the scratch holds, and its columns are output channels.
inline void run(const Winograd& layer, const Piece& piece, const Memory& memory) {
    const auto kernel = layer.slide.kernel_height == 1 ? convolve_tiles<1, 6>
                        : layer.tile == 4              ? convolve_tiles<6, 6>
                                                       : convolve_tiles<4, 4>;
    kernel(layer, piece, memory);
}
