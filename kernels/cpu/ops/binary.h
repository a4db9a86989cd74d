// Element-wise arithmetic on two arrays that broadcast, followed by an activation.
#pragma once

enum class Arithmetic : Index { kFirst, kAdd, kSub, kMul, kDiv, kPRelu };

struct Binary {
    RowAxes axes;
    Strided left, right, target;  // steps are 0 or 1
    Arithmetic arithmetic;
    Activation activation;
};

template <class Combine>
void combine_rows(const Binary& layer, const Piece& piece, const Memory& memory, Combine combine) {
    const Activator activate = layer.activation;
    const bool left_moves = layer.left.step, right_moves = layer.right.step;
    const Index first = piece.first_column, last = piece.last_column;
    for (Index row = piece.begin; row < piece.end;) {
        const RowRun row_run(layer.axes, row, piece.end);
        const float* left = row_run.start<float>(memory, layer.left);
        const float* right = row_run.start<float>(memory, layer.right);
        float* out = row_run.start<float>(memory, layer.target);
        const auto compute = [&](Index i, Index count) __attribute__((always_inline)) {
            const Vec a = left_moves ? load(left + i, count) : splat(*left);
            const Vec b = right_moves ? load(right + i, count) : splat(*right);
            store(out + i, activate(combine(a, b)), count);
        };
        for (const Index end = row + row_run.rows; row < end; ++row) {
            Index i = first;
            for (; i + kLanes <= last; i += kLanes) {
                compute(i, kLanes);
            }
            if (i < last) {
                compute(i, last - i);
            }
            left += row_run.pitch(layer.left);
            right += row_run.pitch(layer.right);
            out += row_run.pitch(layer.target);
        }
    }
}

// Rows and columns: those of the strided arrays.
inline void run(const Binary& layer, const Piece& piece, const Memory& memory) {
    const auto with = [&](auto combine) { combine_rows(layer, piece, memory, combine); };
    switch (layer.arithmetic) {
        case Arithmetic::kFirst:
            return with([](Vec a, Vec) { return a; });
        case Arithmetic::kAdd:
            return with([](Vec a, Vec b) { return a + b; });
        case Arithmetic::kSub:
            return with([](Vec a, Vec b) { return a - b; });
        case Arithmetic::kMul:
            return with([](Vec a, Vec b) { return a * b; });
        case Arithmetic::kDiv:
            return with([](Vec a, Vec b) { return a / b; });
        case Arithmetic::kPRelu:
            return with([](Vec a, Vec b) { return a < 0 ? a * b : a; });
    }
    unknown_code("arithmetic", Index(layer.arithmetic));
}
