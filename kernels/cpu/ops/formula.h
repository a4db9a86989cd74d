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
    kMisses,  // 0 if the left is the maximum on the right, or a NaN; otherwise infinity
    kNot,
    kLess,  // this and kEqual set all the bits, or none
    kEqual,
    kRint,
    kFloor,
    kSin,
    kCos,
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
    Index spans[kFormulaArrays];  // bytes of a tile that the next one follows, to prefetch; or 0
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

// Evenly spaced vectors of an instruction's operands.
struct VectorRun {
    float* target;
    const float *left, *right;
    Index step, left_step, right_step;
    Index count;
};

template <bool LeftMoves, bool RightMoves, class Function>
INLINE void map_run(const VectorRun run, Index lanes, Function function) {
    for (Index i = 0; i < run.count; ++i) {
        const float *left = run.left + i * run.left_step, *right = run.right + i * run.right_step;
        const Vec a = LeftMoves ? load(left, lanes) : splat(*left);
        const Vec b = RightMoves ? load(right, lanes) : splat(*right);
        store(run.target + i * run.step, function(a, b), lanes);
    }
}

// Applies a function to each element. It goes along rows that are long, and otherwise down the
// tile, a vector wide.
template <bool LeftMoves, bool RightMoves, class Function>
void map_rows(const Instruction& in, const Operands at, Function function) {
    const Index pitch = in.target.pitch, left_pitch = in.left.pitch, right_pitch = in.right.pitch;
    const auto down = [&](Index column) LAMBDA_INLINE {
        return VectorRun{at.target + column,
                         at.left + column * LeftMoves,
                         at.right + column * RightMoves,
                         pitch,
                         left_pitch,
                         right_pitch,
                         at.rows};
    };
    const Index whole = at.columns / kLanes;
    const bool goes_along = whole >= at.rows || whole >= 8;
    for (Index i = 0; i < (goes_along ? at.rows : whole); ++i) {
        const VectorRun run = goes_along ? VectorRun{at.target + i * pitch,
                                                     at.left + i * left_pitch,
                                                     at.right + i * right_pitch,
                                                     kLanes,
                                                     kLanes * LeftMoves,
                                                     kLanes * RightMoves,
                                                     whole}
                                         : down(i * kLanes);
        map_run<LeftMoves, RightMoves>(run, kLanes, function);
    }
    if (const Index rest = std::size_t(at.columns) % kLanes) {
        map_run<LeftMoves, RightMoves>(down(whole * kLanes), rest, function);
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

// Reduces each row to one value. Each row becomes a vector. Then kLanes of those are folded
// together, into one lane each.
template <class Function>
void fold_along(const Instruction& in, const Operands at, float neutral, Function function) {
    const Index whole = at.columns / kLanes, rest = std::size_t(at.columns) % kLanes;
    const Index pitch = in.left.pitch;
    for (Index row = 0; row < at.rows; row += kLanes) {
        const Index rows = std::min<Index>(at.rows - row, kLanes);
        Vec folded[kLanes];
        for (Index i = 0; i < rows; ++i) {
            const float* from = at.left + (row + i) * pitch;
            Vec x = whole ? fold(from, kLanes, whole, kLanes, function) : splat(neutral);
            if (rest) {
                x = function(x,
                             keep_lanes(load(from + whole * kLanes, rest), rest, splat(neutral)));
            }
            folded[i] = x;
        }
        std::fill(folded + rows, folded + kLanes, Vec{});
        UNROLL for (int count = kLanes / 2; count; count /= 2) {
            UNROLL for (int i = 0; i < count; ++i) {
                folded[i] = fold_pairs(folded[2 * i], folded[2 * i + 1], function);
            }
        }
        if (in.target.pitch == 1) {
            store(at.target + row, folded[0], rows);
        } else {
            for (Index i = 0; i < rows; ++i) {
                at.target[(row + i) * in.target.pitch] = folded[0][i];
            }
        }
    }
}

template <class Function>
void fold_down(const Instruction& in, const Operands& at, Function function) {
    for (Index i = 0; i < at.columns; i += kLanes) {
        const Index lanes = at.columns - i;
        store(at.target + i, fold(at.left + i, in.left.pitch, at.rows, lanes, function), lanes);
    }
}

// The nearest whole number, with ties to even.
INLINE Vec rint(Vec x) {
    const Vec size = abs(x), whole = size + 0x1p23f - 0x1p23f;
    return size < 0x1p23f ? Vec(Integers(whole) | (Integers(x) ^ Integers(size))) : x;
}

INLINE Vec floor(Vec x) {
    const Vec nearest = rint(x);
    return nearest > x ? nearest - 1.f : nearest;
}

// sin(x) = ±sin(x − nπ), and for a cosine n is half an odd number. π is in three parts, of which
// the first two times n are exact up to kLargest. Larger angles are left to the C library.
template <bool IsCosine>
INLINE Vec sine(Vec x) {
    constexpr float kLargest = 8192, kRounder = 0x1.8p23f, kPhase = IsCosine ? .5f : 0;
    if (has_nan(Vec(abs(x) > kLargest))) {
        for (int i = 0; i < kLanes; ++i) {
            x[i] = IsCosine ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
        }
        return x;
    }
    const Vec rounded = multiply_add(x, splat(0.318309886f), splat(kPhase)) + kRounder;
    const Vec n = rounded - kRounder - kPhase;
    Vec r = multiply_add(n, splat(-3.140625f), x);
    r = multiply_add(n, splat(-9.67502593994140625e-4f), r);
    r = multiply_add(n, splat(-1.509957990978376e-7f), r);
    const Vec square = r * r;
    const Vec series = polynomial(square, {1.f / 6227020800.f, -1.f / 39916800, 1.f / 362880,
                                           -1.f / 5040, 1.f / 120, -1.f / 6});
    const Vec y = multiply_add(r * square, series, r);
    return (Integers(rounded) & 1) != 0 ? -y : y;
}

// Converts floats to int64. The target's pitch counts floats. NaN becomes 0, as it does on the A2.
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
        case Operation::kMisses:
            return binary(
                [](Vec a, Vec b) { return (a == b) | (a != a) ? Vec{} : splat(kInfinity); });
        case Operation::kNot:
            return UNARY(Vec(~Integers(x)));
        case Operation::kLess:
            return binary([](Vec a, Vec b) { return Vec(a < b); });
        case Operation::kEqual:
            return binary([](Vec a, Vec b) { return Vec(a == b); });
        case Operation::kRint:
            return UNARY(rint(x));
        case Operation::kFloor:
            return UNARY(floor(x));
        case Operation::kSin:
            return UNARY(sine<false>(x));
        case Operation::kCos:
            return UNARY(sine<true>(x));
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

// A piece's rows are tiles.
inline void run(const Formula& layer, const Piece& piece, const Memory& memory) {
    const Instruction* program = memory.at<Instruction>(layer.program);
    Index shares[kFormulaArrays];
    for (Index i = 0; i < layer.array_count; ++i) {
        const Index span = memory.is_line_buffer(layer.arrays[i].buffer) ? 0 : layer.spans[i];
        shares[i] = ceil_div(span, layer.instructions * kCacheLine) * kCacheLine;
    }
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
            for (Index i = 0; i < layer.array_count; ++i) {
                prefetch(std::uintptr_t(starts[i]) + layer.spans[i] + (in - program) * shares[i],
                         shares[i]);
            }
            execute(*in, {start(in->target), start(in->left), start(in->right),
                          extents[Index(in->rows)], extents[Index(in->columns)]});
        }
    }
}
