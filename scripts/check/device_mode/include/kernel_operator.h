// The recorder's headers under clang's CUDA mode, which tells device functions from host functions
// and one address space from another, as bisheng does.
#pragma once

// Outside the pragma, so that the standard library stays host code.
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#pragma clang force_cuda_host_device begin
#include "recorder/types.h"

#undef __global__
#undef __aicore__
#undef __gm__
#undef GM_ADDR
#define __global__ __attribute__((device))
#define __aicore__ __attribute__((device))
#define __gm__ __attribute__((address_space(1)))
#define GM_ADDR __gm__ uint8_t*

// The recorder's own state.
#define RECORDER_STATE extern __attribute__((device))

#include_next <kernel_operator.h>

// The scalar unit converts 16-bit floats, and does no arithmetic on them.
template <typename T>
constexpr bool kIsShortFloat = std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t>;
#define NO_ARITHMETIC(op)                                                     \
    template <typename A, typename B,                                         \
              class = std::enable_if_t<kIsShortFloat<A> || kIsShortFloat<B>>> \
    void operator op(A, B) = delete;
NO_ARITHMETIC(+)
NO_ARITHMETIC(-)
NO_ARITHMETIC(*)
NO_ARITHMETIC(/)
NO_ARITHMETIC(+=)
NO_ARITHMETIC(-=)
NO_ARITHMETIC(*=)
NO_ARITHMETIC(/=)
NO_ARITHMETIC(<)
NO_ARITHMETIC(>)
NO_ARITHMETIC(<=)
NO_ARITHMETIC(>=)
NO_ARITHMETIC(==)
NO_ARITHMETIC(!=)
#undef NO_ARITHMETIC
template <typename T, class = std::enable_if_t<kIsShortFloat<T>>>
void operator-(T) = delete;
#pragma clang force_cuda_host_device end

// Both sides of a mixed kernel are checked at once.
#undef ASCEND_IS_AIC
#undef ASCEND_IS_AIV
#define ASCEND_IS_AIC constexpr(true)
#define ASCEND_IS_AIV constexpr(true)
