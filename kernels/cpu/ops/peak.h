// Multiply-adds that never touch memory, to measure the processor's peak rate.
#pragma once

struct Peak {
    Index target;
    Index bfloat;
};

struct IntegerPeak {
    Index target;
    Dot dot;
};

constexpr int kPeakSums = 12;  // independent of each other, so that none waits for a result

template <class Type, class Vector = Vec>
void saturate(float* target, Index rounds) {
    store(target, Vec{});
    asm volatile("" ::: "memory");
    Vector sums[kPeakSums];
    UNROLL for (int i = 0; i < kPeakSums; ++i) {
        sums[i] = Vector(splat(i + 1));
    }
    Vector zero = Vector(load(target));  // unknown to the compiler
    for (Index round = 0; round < rounds; ++round) {
        UNROLL for (int i = 0; i < kPeakSums; ++i) {
            hide(zero);  // or one product would do for all
            sums[i] = Type::dot(zero, zero, sums[i]);
        }
    }
    UNROLL for (int i = 0; i < kPeakSums; ++i) {
        store(target + (i + 1) * kLanes, Vec(sums[i]));
    }
}

// A piece's rows are rounds, each of one multiply-add on every sum.
inline void run(const Peak& layer, const Piece& piece, const Memory& memory) {
    auto kernel = saturate<Float32>;
#ifdef AVX512_BF16
    kernel = layer.bfloat ? saturate<Bfloat16> : kernel;
#endif
    kernel(memory.at(layer.target), piece.end - piece.begin);
}

inline void run(const IntegerPeak& layer, const Piece& piece, const Memory& memory) {
    with_dot(layer.dot, [&](auto form) {
        saturate<decltype(form), Words>(memory.at(layer.target), piece.end - piece.begin);
    });
}
