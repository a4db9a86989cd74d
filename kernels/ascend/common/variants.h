// Which values of a tiling's enums have code. All do, except in the library that is built for one
// model: before it includes a kernel, that specialises `Variants` with a bit for each value in use.
#pragma once

#include "kernel_operator.h"

namespace im2cube {

template <typename Tiling, typename Enum>
struct Variants {
    static constexpr uint64_t BITS = ~0ULL;
};

// Whether the build has code for a VALUE of one of the tiling's fields, or of a struct inside it.
template <typename Tiling, auto VALUE>
constexpr bool BUILT =
    (Variants<Tiling, decltype(VALUE)>::BITS >> static_cast<uint32_t>(VALUE)) & 1;

}  // namespace im2cube

// Returns the result of the call, if the field has that value and the build has code for it.
#define IM2CUBE_VARIANT(Tiling, field, VALUE, ...) \
    if constexpr (BUILT<Tiling, VALUE>) {          \
        if ((field) == (VALUE)) {                  \
            return __VA_ARGS__;                    \
        }                                          \
    }
