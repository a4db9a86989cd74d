// The cross-core sync between two stages of one launch.
#pragma once

#include "basics.h"

namespace im2cube {

// Cross-core flags. SyncAll keeps 11 to 14.
constexpr uint16_t FLAG_ARRIVED = 0;
constexpr uint16_t FLAG_CUBES_ARRIVED = 1;
constexpr uint16_t FLAG_RELEASED = 2;
constexpr uint16_t FLAG_TILE_WRITTEN = 3;
constexpr uint16_t FLAG_TILE_TAKEN = 4;

constexpr uint8_t AMONG_CUBE_CORES = 0;
constexpr uint8_t WITHIN_GROUP = 2;  // a Cube core and its two Vector cores

// The cores that must have ended their earlier stages before a stage may start.
enum class BarrierScope : uint32_t { NONE, GROUP, ALL_CORES };

// Every core calls this once a stage, before it touches a tensor. Unlike SyncAll it drains
// no pipe, so a load of weights that was issued just before overlaps the wait.
__aicore__ inline void Barrier(BarrierScope scope) {
    if (scope == BarrierScope::NONE) {
        return;
    }
    if (scope != BarrierScope::GROUP && scope != BarrierScope::ALL_CORES) {
        return Trap();
    }
    if ASCEND_IS_AIC {
        CrossCoreWaitFlag(FLAG_ARRIVED);
        if (scope == BarrierScope::ALL_CORES) {
            CrossCoreSetFlag<AMONG_CUBE_CORES, PIPE_FIX>(FLAG_CUBES_ARRIVED);
            CrossCoreWaitFlag(FLAG_CUBES_ARRIVED);
        }
        CrossCoreSetFlag<WITHIN_GROUP, PIPE_FIX>(FLAG_RELEASED);
    }
    if ASCEND_IS_AIV {
        CrossCoreSetFlag<WITHIN_GROUP, PIPE_MTE3>(FLAG_ARRIVED);
        CrossCoreWaitFlag(FLAG_RELEASED);
    }
}

}  // namespace im2cube
