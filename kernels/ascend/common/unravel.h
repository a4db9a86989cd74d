// Turns one flat index into the indices of several nested loops.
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

// Moves a loop's position on, with no division. False if it has wrapped round to the start.
__aicore__ inline bool Step(uint32_t& position, uint32_t size, uint32_t total) {
    position += size;
    if (position < total) {
        return true;
    }
    position = 0;
    return false;
}

}  // namespace im2cube
