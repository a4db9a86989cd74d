// Products of pairs of row-major matrices, neither of which is known beforehand.
#pragma once

struct BatchedMatmul {
    RowAxes stack;
    Strided left, right;  // with strides from matrix to matrix
    Image target;
    Index panels;  // scratch for a piece's columns of one right matrix
    Index rows, depth, columns;
};

// A piece's rows are those of all products, and its columns are the products' columns.
inline void run(const BatchedMatmul& layer, const Piece& piece, const Memory& memory) {
    float* panels = memory.at(layer.panels);
    const Index first = piece.first_column, vectors = ceil_div(piece.last_column - first, kLanes);
    for (Index row = piece.begin; row < piece.end;) {
        const Index matrix = row / layer.rows, top = row % layer.rows;
        const Index rows = std::min(layer.rows - top, piece.end - row);
        const RowRun place(layer.stack, matrix, matrix + 1);
        const float* right = place.start<float>(memory, layer.right);
        for (Index k = 0; k < layer.depth; ++k, right += layer.columns) {
            for (Index v = 0, at = first; v < vectors; ++v, at += kLanes) {
                store(panels + (v * layer.depth + k) * kLanes,
                      load(right + at, layer.columns - at));
            }
        }
        const float* left = place.start<float>(memory, layer.left) + top * layer.depth;
        float* out = locate(memory, layer.target, row, first);
        multiply<Float32>({left, layer.depth, 1, panels, layer.depth, out, layer.target.pitch},
                          rows, vectors);
        row += rows;
    }
}
