// A 3×3 conv of stride 1 by Winograd's F(2×2, 3×3) or F(4×4, 3×3), which take 4 and 2.25
// multiplications an output instead of 9. graph/winograd.py has the transforms as matrices.
#pragma once

// Scratch with the channels of each point of each tile.
struct Points {
    Index buffer;
    Index point_pitch, tile_pitch;
};

struct Winograd {
    Image source, target;
    Slide slide;
    Epilogue epilogue;
    Index tile;     // outputs along its side
    Index weights;  // [chunk][point][vector][input][lane]
    Index inputs, chunk;
    Index prefetches;  // whether the images are too large to be in L2 already
    Points transformed, products;
    Index left_out;  // scratch: for each tile, a bit for each pixel that is not finite
};

using PixelBits = std::uint64_t;

// The top left output of a tile.
struct Corner {
    Index image, y, x;

    Corner(const Slide& s, Index side, Index tile) {
        const Index across = ceil_div(s.out_width, side), down = ceil_div(s.out_height, side);
        image = tile / across / down;
        y = tile / across % down * side;
        x = tile % across * side;
    }

    void advance(const Slide& s, Index side) {
        if ((x += side) >= s.out_width && (x = 0, y += side) >= s.out_height) {
            y = 0, ++image;
        }
    }
};

// F(4, 3) interpolates at 0, ±kNear, ±kFar and infinity, which round less than ±1 and ±2.
constexpr float kNear = .625f, kFar = 1.5f;

INLINE Vec scaled_add(float scale, Vec x, Vec sum) {
    return multiply_add(splat(scale), x, sum);
}

INLINE void to_points(Vec (&d)[4]) {
    const Vec first = d[2] - d[0], second = d[2] + d[1], third = d[2] - d[1], fourth = d[3] - d[1];
    d[0] = first, d[1] = second, d[2] = third, d[3] = fourth;
}

INLINE void to_points(Vec (&d)[6]) {
    constexpr float a = kNear * kNear, b = kFar * kFar;
    const Vec near_even = scaled_add(-b, d[2], d[4]), near_odd = scaled_add(-b, d[1], d[3]);
    const Vec far_even = scaled_add(-a, d[2], d[4]), far_odd = scaled_add(-a, d[1], d[3]);
    d[0] = scaled_add(a * b, d[0], scaled_add(-a - b, d[2], d[4]));
    d[5] = scaled_add(a * b, d[1], scaled_add(-a - b, d[3], d[5]));
    d[1] = scaled_add(kNear, near_odd, near_even), d[2] = scaled_add(-kNear, near_odd, near_even);
    d[3] = scaled_add(kFar, far_odd, far_even), d[4] = scaled_add(-kFar, far_odd, far_even);
}

// The outputs replace the first points.
INLINE void to_outputs(Vec (&m)[4]) {
    m[0] = m[0] + m[1] + m[2];
    m[1] = m[1] - m[2] + m[3];
}

INLINE void to_outputs(Vec (&m)[6]) {
    const Vec near_even = m[1] + m[2], near_odd = m[1] - m[2];
    const Vec far_even = m[3] + m[4], far_odd = m[3] - m[4];
    constexpr float a = kNear * kNear, b = kFar * kFar;
    m[0] = m[0] + near_even + far_even;
    m[1] = scaled_add(kNear, near_odd, kFar * far_odd);
    m[2] = scaled_add(a, near_even, b * far_even);
    m[3] = scaled_add(a * kNear, near_odd, scaled_add(b * kFar, far_odd, m[5]));
}

// The bits of a rectangle of a tile's Size × Size inputs.
template <int Size>
INLINE PixelBits rectangle(Range rows, Range columns) {
    PixelBits bits = 0;
    for (Index y = rows.begin; y < rows.end; ++y) {
        bits |= ((PixelBits{1} << columns.size()) - 1) << (y * Size + columns.begin);
    }
    return bits;
}

// Transforms the inputs of a tile, with zeros for the pixels not `seen`. `first` is the offset of
// its top left one. Returns whether all are finite.
template <int Size, bool Whole>
bool transform_inputs(const Winograd& layer, const float* source, Index first, PixelBits seen,
                      float* to) {
    const Index pitch = layer.source.pitch, down = layer.slide.width * pitch;
    const Index point_pitch = layer.transformed.point_pitch, inputs = layer.inputs;
    Vec zeros{};
    for (Index c = 0; c < inputs; c += kLanes) {
        Vec columns[Size][Size], line[Size], corners{};
        Index row = first + c;
        UNROLL for (int y = 0; y < Size; ++y, step_by(row, down)) {
            Index at = row;
            UNROLL for (int x = 0; x < Size; ++x, step_by(at, pitch)) {
                line[x] = Whole || seen >> (y * Size + x) & 1 ? load_once(source + at) : Vec{};
            }
            to_points(line);
            UNROLL for (int x = 0; x < Size; ++x) {
                columns[x][y] = line[x];
            }
        }
        float* out = to + c;
        UNROLL for (int x = 0; x < Size; ++x) {
            to_points(columns[x]);
            UNROLL for (int y = 0; y < Size; ++y, step_by(out, point_pitch)) {
                store(out, columns[x][y]);
            }
            if (x == 0 || x == Size - 1) {  // every input is in one of the four corner points
                corners += columns[x][0] + columns[x][Size - 1];
            }
        }
        zeros += keep_lanes(corners - corners, inputs - c);
    }
    return Size == 4 || !has_nan(zeros);
}

// F(4×4) mixes each input into the whole tile. So that a NaN or an infinity spoils only the outputs
// whose windows hold it, its pixel is left out here, and those outputs are set to NaN afterwards.
template <int Size>
PixelBits transform_tile(const Winograd& layer, const float* source, Corner corner, float* to) {
    const Slide& s = layer.slide;
    const Index top = corner.y - s.top, left = corner.x - s.left, pitch = layer.source.pitch;
    const Index first = ((corner.image * s.height + top) * s.width + left) * pitch;
    const Range rows = inside(top, 1, Size, s.height), columns = inside(left, 1, Size, s.width);
    const bool whole = rows.size() == Size && columns.size() == Size;
    if (whole && transform_inputs<Size, true>(layer, source, first, 0, to)) {
        return 0;
    }
    const PixelBits seen = rectangle<Size>(rows, columns);
    if (transform_inputs<Size, false>(layer, source, first, seen, to)) {
        return 0;
    }
    PixelBits left_out = 0;
    for (int i = 0; i < Size * Size; ++i) {
        const Index at = first + (i / Size * s.width + i % Size) * pitch;
        for (Index c = 0; seen >> i & 1 && c < layer.inputs; c += kLanes) {
            const Vec x = load(source + at + c, layer.inputs - c);
            left_out |= PixelBits{has_nan(x - x)} << i;
        }
    }
    transform_inputs<Size, false>(layer, source, first, seen & ~left_out, to);
    return left_out;
}

// Turns a tile's products into its outputs. Unless `Whole`, some may be absent or spoilt.
template <int Size, bool Whole>
void transform_products(const Winograd& layer, const Memory& memory, Corner corner,
                        PixelBits left_out, const float* from, Range channels) {
    constexpr int kSide = Size - 2;
    const Slide& s = layer.slide;
    const Index pixel = (corner.image * s.out_height + corner.y) * s.out_width + corner.x;
    const Index rows = s.out_height - corner.y, columns = s.out_width - corner.x;
    const Index point_pitch = layer.products.point_pitch, width = s.out_width;
    const Image &target = layer.target, &residual = layer.epilogue.residual;
    const Activator activator = layer.epilogue.activation;
    const auto each_output = [&](const Image& image, Index c, auto body) LAMBDA_INLINE {
        float* first = memory.at(image.buffer);
        const Index pitch = image.pitch;
        Index row = pixel * pitch + c;
        UNROLL for (int y = 0; y < kSide; ++y, step_by(row, width * pitch)) {
            UNROLL for (int x = 0; x < kSide; ++x) {
                if (Whole || (y < rows && x < columns)) {
                    body(y * kSide + x, first + row + x * pitch);
                }
            }
        }
    };
    for (Index c = channels.begin; c < channels.end; c += kLanes, from += kLanes) {
        const Vec bias = load(memory.at(layer.epilogue.bias) + c);
        Vec lines[kSide][Size], line[Size], sums[kSide * kSide];
        const float* point = from;
        UNROLL for (int x = 0; x < Size; ++x) {
            UNROLL for (int y = 0; y < Size; ++y, step_by(point, point_pitch)) {
                line[y] = load_once(point);
            }
            to_outputs(line);
            UNROLL for (int y = 0; y < kSide; ++y) {
                lines[y][x] = line[y];
            }
        }
        UNROLL for (int y = 0; y < kSide; ++y) {
            to_outputs(lines[y]);
            UNROLL for (int x = 0; x < kSide; ++x) {
                const bool spoilt =
                    !Whole && left_out >> (y * Size + x) & rectangle<Size>({0, 3}, {0, 3});
                sums[y * kSide + x] = spoilt ? splat(kNan) : lines[y][x] + bias;
            }
        }
        if (residual.buffer != kNoBuffer) {
            each_output(residual, c, [&](int i, float* at) LAMBDA_INLINE { sums[i] += load(at); });
        }
        activator.apply(sums);
        each_output(target, c, [&](int i, float* at) LAMBDA_INLINE { store(at, sums[i]); });
    }
}

// Fetches the pixels of consecutive tiles into L2, a few at a time while products are computed.
struct TilePrefetch {
    const Image& image;
    Index height, width;
    Index down, right;  // from a tile's corner to the pixels
    Range channels;
    Corner next;
    Index done = 0;

    void until(Index count, const Memory& memory, const Slide& s, Index side) {
        const auto start = reinterpret_cast<std::uintptr_t>(memory.at(image.buffer));
        const Index pitch = image.pitch * sizeof(float), bytes = channels.size() * sizeof(float);
        for (; done < count && !memory.is_line_buffer(image.buffer);
             ++done, next.advance(s, side)) {
            const Index pixel = (next.image * height + next.y + down) * width + next.x + right;
            auto row = start + pixel * pitch + channels.begin * sizeof(float);
            for (Index y = 0; y < side; ++y, row += width * pitch) {
                for (Index x = 0; x < side; ++x) {
                    prefetch(row + x * pitch, bytes);
                }
            }
        }
    }
};

template <int Size>
void convolve_tiles(const Winograd& layer, const Piece& piece, const Memory& memory) {
    constexpr int kSide = Size - 2;
    const Slide& s = layer.slide;
    const Points &in = layer.transformed, &out = layer.products;
    const float* source = memory.at(layer.source.buffer);
    float *transformed = memory.at(in.buffer), *products = memory.at(out.buffer);
    PixelBits* left_out = memory.at<PixelBits>(layer.left_out);
    const Index tiles = piece.end - piece.begin;
    const Corner first(s, kSide, piece.begin);
    Corner corner = first;
    for (Index t = 0; t < tiles; ++t, corner.advance(s, kSide)) {
        left_out[t] = transform_tile<Size>(layer, source, corner, transformed + t * in.tile_pitch);
    }
    TilePrefetch inputs{layer.source, s.height,          s.width, 2 - s.top,
                        2 - s.left,   {0, layer.inputs}, corner};
    const Index columns = piece.last_column - piece.first_column;
    for (Index c = piece.first_column; c < piece.last_column; c += layer.chunk) {
        const Range channels{c, std::min(c + layer.chunk, piece.last_column)};
        const float* weights = memory.at(layer.weights) + c * Size * Size * layer.inputs;
        TilePrefetch outputs{layer.target, s.out_height, s.out_width, 0, 0, channels, first};
        for (Index point = 0; point < Size * Size; ++point) {
            if (layer.prefetches) {
                const Index share = (point + 1) * tiles / (Size * Size);
                const Index done = (c - piece.first_column) * tiles + channels.size() * share;
                inputs.until(done / columns, memory, s, kSide);
                outputs.until(share, memory, s, kSide);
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
        for (Index t = 0; t < tiles; ++t, corner.advance(s, kSide)) {
            const bool whole =
                corner.y + kSide <= s.out_height && corner.x + kSide <= s.out_width && !left_out[t];
            (whole ? transform_products<Size, true>
                   : transform_products<Size, false>)(layer, memory, corner, left_out[t],
                                                      products + t * out.tile_pitch, channels);
        }
    }
}

// Rows: tiles, no more than the scratch holds. Columns: output channels.
inline void run(const Winograd& layer, const Piece& piece, const Memory& memory) {
    (layer.tile == 4 ? convolve_tiles<6> : convolve_tiles<4>)(layer, piece, memory);
}
