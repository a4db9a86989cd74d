// Edge: the magnitude of a 3×3 horizontal gradient, with a border of zeros.
#pragma once

struct Edge {
    Index source, target;
    Index height, width;
};

// A piece's rows are the rows of every plane, one plane after another.
inline void run(const Edge& layer, const Piece& piece, const Memory& memory) {
    const Index width = layer.width;
    for (Index row = piece.begin; row < piece.end; ++row) {
        const float* in = memory.at(layer.source) + row * width;
        float* out = memory.at(layer.target) + row * width;
        if (const Index y = row % layer.height; y == 0 || y == layer.height - 1) {
            std::fill_n(out, width, 0.f);
            continue;
        }
        out[0] = out[width - 1] = 0;
        for (Index x = 1; x < width - 1; x += kLanes) {
            const Index count = width - 1 - x;
            const auto column = [&](const float* at) {
                return load(at - width, count) + load(at, count) + load(at + width, count);
            };
            const Vec difference = column(in + x + 1) - column(in + x - 1);
            const Vec magnitude = Vec(Integers(difference) & 0x7fffffff);
            store(out + x, at_most(magnitude / 3.f, splat(255)), count);
        }
    }
}
