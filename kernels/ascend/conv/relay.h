// The flags by which a Cube core passes stored tiles on to its two Vector cores.
#pragma once

#include "../common/barrier.h"

namespace im2cube {

// A cross-core flag counts up to 15, so the Cube core may not run further ahead than that.
constexpr uint32_t MAX_TILES_AHEAD = 12;

// Says that the Cube core has issued the stores of a tile. `done` tiles came before it.
__aicore__ inline void PassOn(uint32_t done) {
    if (done >= MAX_TILES_AHEAD) {
        CrossCoreWaitFlag(FLAG_TILE_TAKEN);
    }
    CrossCoreSetFlag<WITHIN_GROUP, PIPE_FIX>(FLAG_TILE_WRITTEN);
}

// Makes a Vector core wait for the next tile. `left` counts that one and all after it.
__aicore__ inline void TakeOver(uint32_t left) {
    CrossCoreWaitFlag(FLAG_TILE_WRITTEN);
    if (left > MAX_TILES_AHEAD) {
        CrossCoreSetFlag<WITHIN_GROUP, PIPE_MTE2>(FLAG_TILE_TAKEN);
    }
}

}  // namespace im2cube
