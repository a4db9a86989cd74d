// What an activation is built from. Each is a `struct NameActivation : ActivationBase` in a file of
// activations/, where the build finds it. It defines these, and the tilers read the constants:
//
//   Apply()        computes it on `x`, in place, and leaves the Vector pipe drained
//   SCRATCH_TILES  how many tiles of `scratch` it uses, each rounded up to whole datablocks
//   PASSES         about how many cycles it takes for a repeat of floats
#pragma once

#include "basics.h"
#include "generated/activation_kinds.h"

namespace im2cube {

struct ActivationTiling {
    ActivationKind kind;
    float alpha;
    float beta;
};

template <typename T>
__aicore__ inline void ClampTo(const LocalTensor<T>& dst, const LocalTensor<T>& src, float low,
                               float high, uint32_t count) {
    Maxs(dst, src, static_cast<T>(low), count);
    PipeBarrier<PIPE_V>();
    Mins(dst, dst, static_cast<T>(high), count);
    PipeBarrier<PIPE_V>();
}

// The operands, and arithmetic on tiles of their length. Each call waits for its result.
struct ActivationBase {
    using Tile = LocalTensor<float>;
    static constexpr bool ONLY_CLAMPS = false;

    const Tile& x;
    const Tile& scratch;
    float alpha;
    float beta;
    uint32_t count;

    __aicore__ inline void Linear(const Tile& dst, const Tile& v, float scale, float shift) const {
        Muls(dst, v, scale, count);
        PipeBarrier<PIPE_V>();
        Shift(dst, shift);
    }

    __aicore__ inline void Shift(const Tile& v, float shift) const {
        if (shift != 0.0f) {
            Adds(v, v, shift, count);
            PipeBarrier<PIPE_V>();
        }
    }

    __aicore__ inline void Product(const Tile& dst, const Tile& a, const Tile& b) const {
        Mul(dst, a, b, count);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void Quotient(const Tile& dst, const Tile& a, const Tile& b) const {
        Div(dst, a, b, count);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void Exponential(const Tile& v) const {
        Exp(v, v, count);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void Magnitude(const Tile& dst, const Tile& v) const {
        Abs(dst, v, count);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void Set(const Tile& dst, float value) const {
        Duplicate(dst, value, count);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void AtMost(const Tile& dst, const Tile& v, float high) const {
        Mins(dst, v, high, count);
        PipeBarrier<PIPE_V>();
    }

    // dst = a polynomial of v, by Horner's rule. The highest coefficient comes first.
    template <uint32_t N>
    __aicore__ inline void Polynomial(const Tile& dst, const Tile& v,
                                      const float (&terms)[N]) const {
        Linear(dst, v, terms[0], terms[1]);
        for (uint32_t i = 2; i < N; ++i) {
            Product(dst, dst, v);
            Shift(dst, terms[i]);
        }
    }

    // x = relu(x) + scale v
    __aicore__ inline void RectifyAndAdd(const Tile& v, float scale) const {
        Relu(x, x, count);
        PipeBarrier<PIPE_V>();
        Axpy(x, v, scale, count);
        PipeBarrier<PIPE_V>();
    }

    // v = v / (1 + exp(t)). It overwrites t.
    __aicore__ inline void Logistic(const Tile& v, const Tile& t) const {
        Exponential(t);
        Shift(t, 1.0f);
        Quotient(v, v, t);
    }
};

}  // namespace im2cube
