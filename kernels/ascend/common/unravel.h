// One flat index into the indices of several nested loops.
#pragma once

#include "basics.h"

namespace im2cube {

// Each `Next` takes a loop's size and gives its index, from the innermost loop outwards.
class Unravel {
public:
    __aicore__ inline explicit Unravel(uint32_t flat) : rest_(flat) {}

    __aicore__ inline uint32_t Next(uint32_t size) {
        const uint32_t index = rest_ % size;
        rest_ /= size;
        return index;
    }

    __aicore__ inline uint32_t Rest() const { return rest_; }

private:
    uint32_t rest_;
};

}  // namespace im2cube
