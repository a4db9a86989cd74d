// Multiply-adds that never touch memory, to measure the processor's peak rate.
#pragma once

struct Peak {
    Index target;
    Index bfloat;
};

constexpr int kPeakSums = 12;  // independent of each other, so that none waits for a result

template <class Type>
void saturate(float* target, Index rounds) {
    Vec sums[kPeakSums];
    UNROLL for (int i = 0; i < kPeakSums; ++i) {
        sums[i] = splat(i + 1);
    }
    const Vec zero = load(target);  // unknown to the compiler
    for (Index round = 0; round < rounds; ++round) {
        UNROLL for (int i = 0; i < kPeakSums; ++i) {
            sums[i] = Type::dot(zero, zero, sums[i]);
        }
    }
    UNROLL for (int i = 0; i < kPeakSums; ++i) {
        store(target + (i + 1) * kLanes, sums[i]);
    }
}

// Rows: rounds, each of one multiply-add on every sum.
inline void run(const Peak& layer, const Piece& piece, const Memory& memory) {
    float* target = memory.at(layer.target);
    store(target, Vec{});
    auto kernel = saturate<Float32>;
#ifdef AVX512_BF16
    kernel = layer.bfloat ? saturate<Bfloat16> : kernel;
#endif
    asm volatile("" ::: "memory");
    kernel(target, piece.end - piece.begin);
}
