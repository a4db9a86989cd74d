// Activations, and the epilogue of a conv.
#pragma once

#include <cstdint>

#include "activation_kinds.h"
#include "geometry.h"

namespace im2cube::INSTRUCTION_SET {

template <int N>
INLINE Vec polynomial(Vec x, const float (&highest_first)[N]) {
    Vec sum = splat(highest_first[0]);
    UNROLL for (int i = 1; i < N; ++i) {
        sum = multiply_add(sum, x, splat(highest_first[i]));
    }
    return sum;
}

// The exponential: exp(x) = 2^n · exp(r), with |r| at most ln(2) / 2.
INLINE Vec exp(Vec x) {
    constexpr float kRounder = 0x1.8p23f;  // adding it leaves a whole number in the low bits
    constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
    x = clamp(x, splat(-105), splat(89));
    const Vec rounded = multiply_add(x, splat(1.44269504f), splat(kRounder));
    const Vec n = rounded - kRounder;
    const Vec r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), x));
    const Vec series =
        polynomial(r, {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, .5f, 1.f, 1.f});
#ifdef AVX512
    return _mm512_maskz_scalef_ps(0xffff, series, n);
#else
    // 2^n is split into two factors, so that extreme results become 0 or infinity with no test.
    const Integers power = x == x ? Integers(rounded) - Integers(splat(kRounder)) : Integers{};
    const Integers half = power >> 1;
    return series * Vec((half + 127) << 23) * Vec((power - half + 127) << 23);
#endif
}

constexpr float kLog2E = 1.44269504f;

// 2^x within 2e-7, in half the time of exp. A result below 2^-126 may be 0.
INLINE Vec exp2(Vec x) {
    const auto near_zero = [](Vec r) LAMBDA_INLINE {
        return polynomial(
            r, {0.00132647426f, 0.00967151802f, 0.0555073376f, 0.24022242f, 0.693146978f, 1.f});
    };
#ifdef AVX512
    const Vec r = _mm512_maskz_reduce_ps(0xffff, x, _MM_FROUND_NO_EXC);  // 0 for an infinity
    return _mm512_maskz_scalef_ps(0xffff, near_zero(r), x - r);
#else
    constexpr float kRounder = 0x1.8p23f + 127;  // leaves the biased exponent in the low bits
    using Bits = std::uint32_t __attribute__((vector_size(sizeof(Vec))));
    x = clamp(x, splat(-127), splat(128));
    const Vec rounded = x + kRounder;
    return near_zero(x - (rounded - kRounder)) * Vec(Bits(rounded) << 23);
#endif
}

// log(1 + x) = 2 · atanh(x / (2 + x)), for x from -1/2 to 1.
INLINE Vec log1p(Vec x) {
    const Vec s = x / (2.f + x);
    return s * polynomial(s * s, {2.f / 13, 2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f});
}

// log(x) = n · log(2) + log(m), with m from sqrt(1/2) to sqrt(2).
INLINE Vec log(Vec x) {
    const Integers subnormal = x < std::numeric_limits<float>::min();
    const Integers bits = Integers(subnormal ? abs(x) * 0x1p23f : abs(x));
    const Integers power = (bits - Integers(splat(0.707106781f))) >> 23;
    const Vec n = __builtin_convertvector(power - (subnormal & 23), Vec);
    const Vec y = multiply_add(n, splat(0.693147181f), log1p(Vec(bits - power * 0x800000) - 1.f));
    // The square root is NaN below 0, and keeps NaN and infinity.
    return (x > 0) & (x < kInfinity) ? y : x == 0 ? splat(-kInfinity) : sqrt(x);
}

// Each header in activations/ defines one `INLINE Vec kind(Vec x, float alpha, float beta)`, which
// gives NaN for NaN. They are included here, inside the namespace.
#include "activation_list.h"

struct Activation {
    ActivationKind kind;
    double alpha, beta;
    double scale, shift;  // of its result; only an Activator applies them
};

// What is applied to a sum before it is stored: activation(sum + bias + residual).
struct Epilogue {
    Index bias;
    Image residual;
    Activation activation;
};

// Applies an Activation. Clip and hard-swish, which MobileNets use, are inlined and work on values
// in registers. Any other kind, or any that is scaled, costs a call, and works on values in memory.
class Activator {
public:
    Activator() = default;
    Activator(const Activation& from)
        : kind_(from.kind),
          alpha_(from.alpha),
          beta_(from.beta),
          scale_(from.scale),
          shift_(from.shift) {
        const bool is_inlined = kind_ == Kind::clip || kind_ == Kind::hard_swish;
        inlined_ = is_inlined && !is_scaled() ? kind_ : Kind::identity;
        stays_ = inlined_ == kind_ && !is_scaled();
    }

    bool stays_in_registers() const { return stays_; }

    INLINE Vec in_registers(Vec x) const {
        if (LIKELY(inlined_ == Kind::clip)) {
            return clip(x, alpha_, beta_);
        }
        return inlined_ == Kind::hard_swish ? hard_swish(x, alpha_, beta_) : x;
    }

    // Applies the activation to the channels of pixels that are `pitch` apart, in whole vectors.
    __attribute__((noinline)) void in_memory(float* values, Index channels, Index pixels = 1,
                                             Index pitch = 0) const {
        const float alpha = alpha_, beta = beta_;
        const Vec scale = splat(scale_), shift = splat(shift_);
        const bool scales = is_scaled();
        if (pitch == channels) {
            channels *= pixels, pixels = 1;
        }
#define APPLY(function)                                                        \
    case Kind::function:                                                       \
        for (; pixels--; values += pitch) {                                    \
            for (Index i = 0; i < channels; i += kLanes) {                     \
                const Vec y = function(load(values + i), alpha, beta);         \
                store(values + i, scales ? multiply_add(y, scale, shift) : y); \
            }                                                                  \
        }                                                                      \
        return;
        switch (kind_) { FOR_EACH_ACTIVATION(APPLY) }
#undef APPLY
        unknown_code("activation", Index(kind_));
    }

    // Applies a kind that stays in registers, and leaves the values alone for any other.
    template <int N>
    INLINE void in_registers(Vec (&values)[N]) const {
        if (N > 1 && inlined_ == Kind::clip && beta_ == kInfinity) {
            UNROLL for (int i = 0; i < N; ++i) {
                values[i] = at_least(values[i], splat(alpha_));
            }
        } else if (inlined_ == Kind::clip) {
            UNROLL for (int i = 0; i < N; ++i) {
                values[i] = clip(values[i], alpha_, beta_);
            }
        } else if (inlined_ == Kind::hard_swish) {
            UNROLL for (int i = 0; i < N; ++i) {
                values[i] = hard_swish(values[i], alpha_, beta_);
            }
        }
    }

    template <int N>
    INLINE void apply(Vec (&values)[N]) const {
        if (stays_in_registers()) {
            in_registers(values);
        } else {
            alignas(Vec) float spilled[N * kLanes];
            UNROLL for (int i = 0; i < N; ++i) {
                store(spilled + i * kLanes, values[i]);
            }
            in_memory(spilled, N * kLanes);
            UNROLL for (int i = 0; i < N; ++i) {
                values[i] = load(spilled + i * kLanes);
            }
        }
    }

    INLINE Vec operator()(Vec x) const {
        Vec values[] = {x};
        apply(values);
        return values[0];
    }

private:
    using Kind = ActivationKind;
    Kind kind_ = Kind::identity, inlined_ = Kind::identity;
    float alpha_ = 0, beta_ = 0, scale_ = 1, shift_ = 0;
    bool stays_ = true;

    bool is_scaled() const { return scale_ != 1 || shift_ != 0; }
};

}  // namespace im2cube::INSTRUCTION_SET
