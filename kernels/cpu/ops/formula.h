// Element-wise arithmetic and reductions: a short list of instructions, run on one tile at a time
// so that the values between them stay in the L1 cache.
#pragma once

constexpr int kFormulaArrays = 14;

enum class Operation : Index {
    kAdd,
    kSub,
    kMul,
    kDiv,
    kMax,
    kMin,
    kAnd,
    kOr,
    kExp,
    kLog,
    kSqrt,
    kAbs,
    kActivate,
    kAddAlong,  // each row to one value
    kMaxAlong,
    kAddDown,  // each column to one value
    kMaxDown,
    kToInt64,
};

// How many rows or columns an instruction works on: one, or as many as the tile has of either.
enum class Extent : Index { kOne, kRows, kColumns };

struct TileView {
    Index array, offset;
    Index pitch, step;  // to the next row, and along one, which is 0 or 1
};

struct Instruction {
    Operation operation;
    Activation activation;
    Extent rows, columns;
    TileView target, left, right;
};

struct Formula {
    RowAxes tiles;                   // how many along each axis
    Strided arrays[kFormulaArrays];  // with strides from tile to tile
    Index array_count;
    Index program, instructions;
    Index row_axis;
    Index rows, tile_rows, columns, tile_columns;
};

// An instruction's operands within one tile.
struct Operands {
    float* target;
    const float *left, *right;
    Index rows, columns;
};

template <bool LeftMoves, bool RightMoves, class Function>
void map_rows(const Instruction& in, Operands at, Function function) {
    const Index pitch = in.target.pitch, left_pitch = in.left.pitch, right_pitch = in.right.pitch;
    for (; at.rows--; at.target += pitch, at.left += left_pitch, at.right += right_pitch) {
        const Vec left = splat(*at.left), right = splat(*at.right);
        const auto compute = [&](Index i, Index count) __attribute__((always_inline)) {
            const Vec a = LeftMoves ? load(at.left + i, count) : left;
            const Vec b = RightMoves ? load(at.right + i, count) : right;
            store(at.target + i, function(a, b), count);
        };
        Index i = 0;
        for (; i + kLanes <= at.columns; i += kLanes) {
            compute(i, kLanes);
        }
        if (i < at.columns) {
            compute(i, at.columns - i);
        }
    }
}

// Sums short runs in order and the rest pairwise, so that the error grows slowly.
template <class Function>
Vec fold_long(const float* from, Index pitch, Index count, Index lanes, Function function);

template <class Function>
INLINE Vec fold(const float* from, Index pitch, Index count, Index lanes, Function function) {
    if (count > 16) {
        return fold_long(from, pitch, count, lanes, function);
    }
    Vec result = load(from, lanes);
    for (Index i = 1; i < count; ++i) {
        result = function(result, load(from + i * pitch, lanes));
    }
    return result;
}

template <class Function>
Vec fold_long(const float* from, Index pitch, Index count, Index lanes, Function function) {
    const Index half = count / 2;
    return function(fold(from, pitch, half, lanes, function),
                    fold(from + half * pitch, pitch, count - half, lanes, function));
}

template <std::size_t Distance = kLanes / 2, class Function, std::size_t... Lane>
INLINE float fold_lanes(Vec x, Function function, std::index_sequence<Lane...> lanes) {
    x = function(x, Vec(shuffle<(Lane ^ Distance)...>(Integers(x), Integers(x))));
    if constexpr (Distance > 1) {
        return fold_lanes<Distance / 2>(x, function, lanes);
    }
    return x[0];
}

template <class Function>
void fold_along(const Instruction& in, Operands at, float neutral, Function function) {
    const Index whole = at.columns / kLanes, rest = at.columns % kLanes;
    Integers in_rest;
    for (int i = 0; i < kLanes; ++i) {
        in_rest[i] = i < rest;
    }
    for (; at.rows--; at.target += in.target.pitch, at.left += in.left.pitch) {
        Vec x = in_rest ? load(at.left + whole * kLanes, rest) : splat(neutral);
        if (whole) {
            x = function(x, fold(at.left, kLanes, whole, kLanes, function));
        }
        *at.target = fold_lanes(x, function, std::make_index_sequence<kLanes>());
    }
}

template <class Function>
void fold_down(const Instruction& in, const Operands& at, Function function) {
    for (Index i = 0; i < at.columns; i += kLanes) {
        const Index lanes = at.columns - i;
        store(at.target + i, fold(at.left + i, in.left.pitch, at.rows, lanes, function), lanes);
    }
}

// The target's pitch counts floats. NaN becomes 0, as it does on the A2.
inline void to_int64(const Instruction& in, Operands at) {
    for (; at.rows--; at.target += in.target.pitch, at.left += in.left.pitch) {
        for (Index i = 0; i < at.columns; ++i) {
            const Index value = at.left[i] == at.left[i] ? at.left[i] : 0;
            std::memcpy(at.target + 2 * i, &value, sizeof value);
        }
    }
}

inline void execute(const Instruction& in, const Operands& at) {
    const auto add = [](Vec a, Vec b) { return a + b; };
    const auto max = [](Vec a, Vec b) { return maximum(a, b); };
    const auto binary = [&](auto function) {
        if (in.left.step && in.right.step) {
            return map_rows<true, true>(in, at, function);
        }
        return in.right.step ? map_rows<false, true>(in, at, function)
                             : map_rows<true, false>(in, at, function);
    };
    const float alpha = in.activation.alpha, beta = in.activation.beta;
#define UNARY(result) \
    map_rows<true, false>(in, at, [=](Vec x, Vec) __attribute__((always_inline)) { return result; })
#define ACTIVATE(function)         \
    case ActivationKind::function: \
        return UNARY(function(x, alpha, beta));
    switch (in.operation) {
        case Operation::kAdd:
            return binary(add);
        case Operation::kSub:
            return binary([](Vec a, Vec b) { return a - b; });
        case Operation::kMul:
            return binary([](Vec a, Vec b) { return a * b; });
        case Operation::kDiv:
            return binary([](Vec a, Vec b) { return a / b; });
        case Operation::kMax:
            return binary(max);
        case Operation::kMin:
            return binary([](Vec a, Vec b) { return minimum(a, b); });
        case Operation::kAnd:
            return binary([](Vec a, Vec b) { return Vec(Integers(a) & Integers(b)); });
        case Operation::kOr:
            return binary([](Vec a, Vec b) { return Vec(Integers(a) | Integers(b)); });
        case Operation::kExp:
            return UNARY(exp(x));
        case Operation::kLog:
            return UNARY(log(x));
        case Operation::kSqrt:
            return UNARY(sqrt(x));
        case Operation::kAbs:
            return UNARY(abs(x));
        case Operation::kActivate:
            switch (in.activation.kind) { FOR_EACH_ACTIVATION(ACTIVATE) }
            unknown_code("activation", Index(in.activation.kind));
        case Operation::kAddAlong:
            return fold_along(in, at, 0, add);
        case Operation::kMaxAlong:
            return fold_along(in, at, -kInfinity, max);
        case Operation::kAddDown:
            return fold_down(in, at, add);
        case Operation::kMaxDown:
            return fold_down(in, at, max);
        case Operation::kToInt64:
            return to_int64(in, at);
    }
#undef ACTIVATE
#undef UNARY
    unknown_code("operation", Index(in.operation));
}

// Rows: tiles.
inline void run(const Formula& layer, const Piece& piece, const Memory& memory) {
    const Instruction* program = memory.at<Instruction>(layer.program);
    for (Index tile = piece.begin; tile < piece.end; ++tile) {
        const RowRun place(layer.tiles, tile, piece.end);
        float* starts[kFormulaArrays];
        for (Index i = 0; i < layer.array_count; ++i) {
            starts[i] = place.start<float>(memory, layer.arrays[i]);
        }
        const Index row = place.first[layer.row_axis] * layer.tile_rows;
        const Index column = place.first[layer.tiles.rank - 1] * layer.tile_columns;
        const Index extents[] = {1, std::min(layer.tile_rows, layer.rows - row),
                                 std::min(layer.tile_columns, layer.columns - column)};
        const auto start = [&](const TileView& view) { return starts[view.array] + view.offset; };
        for (const Instruction* in = program; in != program + layer.instructions; ++in) {
            execute(*in, {start(in->target), start(in->left), start(in->right),
                          extents[Index(in->rows)], extents[Index(in->columns)]});
        }
    }
}
