// A 3×3 conv of stride 1 by Winograd's F(2×2, 3×3): 16 multiplications a tile instead of 36.
#pragma once

struct Winograd {
    Image source, target;
    Slide slide;
    Epilogue epilogue;
    Index weights;  // [chunk of products.channels outputs][point][vector][input][lane]
    Index inputs;
    Image transformed, products;  // scratch: [point][tile]
};

constexpr int kPoints = 16;  // values in a transformed tile

// The top left output of a tile of 2×2.
struct Corner {
    Index image, y, x;

    Corner(const Slide& s, Index tile) {
        const Index across = ceil_div(s.out_width, 2), down = ceil_div(s.out_height, 2);
        image = tile / across / down;
        y = tile / across % down * 2;
        x = tile % across * 2;
    }
};

INLINE void transform_line(Vec& a, Vec& b, Vec& c, Vec& d) {
    const Vec first = a - c, second = b + c, third = c - b, fourth = b - d;
    a = first, b = second, c = third, d = fourth;
}

// Transforms a tile's 4×4 inputs. `to` is where the first of the 16 results goes.
inline void transform_inputs(const Winograd& layer, const Memory& memory, Corner corner,
                             float* to) {
    const Slide& s = layer.slide;
    const Index point_stride = layer.transformed.pixels / kPoints * layer.transformed.pitch;
    const float* source = memory.at(layer.source.buffer);
    const float* from[kPoints];
    UNROLL for (int i = 0; i < kPoints; ++i) {
        const Index y = corner.y - s.top + i / 4, x = corner.x - s.left + i % 4;
        const Index pixel = (corner.image * s.height + y) * s.width + x;
        const bool seen = 0 <= y && y < s.height && 0 <= x && x < s.width;
        from[i] = seen ? source + pixel * layer.source.pitch : nullptr;
    }
    for (Index c = 0; c < layer.inputs; c += kLanes) {
        Vec v[kPoints];
        UNROLL for (int i = 0; i < kPoints; ++i) {
            v[i] = from[i] ? load(from[i] + c) : Vec{};
        }
        UNROLL for (int i = 0; i < 4; ++i) {
            transform_line(v[i], v[i + 4], v[i + 8], v[i + 12]);
        }
        UNROLL for (int i = 0; i < kPoints; i += 4) {
            transform_line(v[i], v[i + 1], v[i + 2], v[i + 3]);
        }
        UNROLL for (int i = 0; i < kPoints; ++i) {
            store(to + i * point_stride + c, v[i]);
        }
    }
}

// Turns a tile's 16 products into its outputs.
inline void transform_products(const Winograd& layer, const Memory& memory, Corner corner,
                               const float* from, Range channels) {
    const Slide& s = layer.slide;
    const Index point_stride = layer.products.pixels / kPoints * layer.products.pitch;
    const Index pixel = (corner.image * s.out_height + corner.y) * s.out_width + corner.x;
    const Index offsets[] = {0, 1, s.out_width, s.out_width + 1};
    const bool wide = corner.x + 1 < s.out_width, tall = corner.y + 1 < s.out_height;
    const bool kept[] = {true, wide, tall, wide && tall};
    const float* bias = memory.at(layer.epilogue.bias);
    const float* residual = locate(memory, layer.epilogue.residual, pixel);
    float* out = locate(memory, layer.target, pixel);
    const Activator activator = layer.epilogue.activation;
    for (Index c = channels.begin; c < channels.end; c += kLanes, from += kLanes) {
        Vec lines[2][4], sums[4];
        UNROLL for (int j = 0; j < 4; ++j) {
            const auto m = [&](int i) { return load(from + (4 * i + j) * point_stride); };
            lines[0][j] = m(0) + m(1) + m(2);
            lines[1][j] = m(1) - m(2) - m(3);
        }
        UNROLL for (int i = 0; i < 4; ++i) {
            const Vec* m = lines[i / 2];
            sums[i] = (i % 2 ? m[1] - m[2] - m[3] : m[0] + m[1] + m[2]) + load(bias + c);
            if (residual && kept[i]) {
                sums[i] += load(residual + offsets[i] * layer.epilogue.residual.pitch + c);
            }
        }
        activator.apply(sums);
        UNROLL for (int i = 0; i < 4; ++i) {
            if (kept[i]) {
                store(out + offsets[i] * layer.target.pitch + c, sums[i]);
            }
        }
    }
}

// Rows: tiles, no more than the scratch holds. Columns: output channels.
inline void run(const Winograd& layer, const Piece& piece, const Memory& memory) {
    const Image &transformed = layer.transformed, &products = layer.products;
    const Index tiles = piece.end - piece.begin, room = transformed.pixels / kPoints;
    for (Index t = 0; t < tiles; ++t) {
        transform_inputs(layer, memory, {layer.slide, piece.begin + t},
                         locate(memory, transformed, t));
    }
    for (Index c = piece.first_column; c < piece.last_column; c += products.channels) {
        const Range channels{c, std::min(c + products.channels, piece.last_column)};
        const float* weights = memory.at(layer.weights) + c * kPoints * layer.inputs;
        for (Index point = 0; point < kPoints; ++point) {
            const Product p{locate(memory, transformed, point * room),
                            transformed.pitch,
                            1,
                            weights + point * products.channels * layer.inputs,
                            layer.inputs,
                            locate(memory, products, point * room),
                            products.pitch};
            multiply<Float32>(p, tiles, channels.size() / kLanes);
        }
        for (Index t = 0; t < tiles; ++t) {
            transform_products(layer, memory, {layer.slide, piece.begin + t},
                               locate(memory, products, t), channels);
        }
    }
}
