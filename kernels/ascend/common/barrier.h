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

// The cores that must have ended their earlier stages before a stage may start. SIGNALLED is what
// `Arrive` leaves of a barrier: the wait for its release.
enum class BarrierScope : uint8_t { NONE, GROUP, ALL_CORES, SIGNALLED };

// Says that this core has ended its stage. A Cube core speaks for its group, so it first waits for
// its Vector cores. Returns what is left to wait for.
__aicore__ inline BarrierScope Arrive(BarrierScope scope) {
    if (scope != BarrierScope::GROUP && scope != BarrierScope::ALL_CORES) {
        Trap();
        return BarrierScope::NONE;
    }
    if ASCEND_IS_AIC {
        CrossCoreWaitFlag(FLAG_ARRIVED);
        if (scope == BarrierScope::GROUP) {
            CrossCoreSetFlag<WITHIN_GROUP, PIPE_FIX>(FLAG_RELEASED);
            return BarrierScope::NONE;
        }
        CrossCoreSetFlag<AMONG_CUBE_CORES, PIPE_FIX>(FLAG_CUBES_ARRIVED);
    }
    if ASCEND_IS_AIV {
        CrossCoreSetFlag<WITHIN_GROUP, PIPE_MTE3>(FLAG_ARRIVED);
    }
    return BarrierScope::SIGNALLED;
}

// Waits for the earlier stages. Every core calls this once a stage, before it touches a tensor.
// Unlike SyncAll it drains no pipe, so a load of weights that was issued just before overlaps the
// wait.
__aicore__ inline void Barrier(BarrierScope scope) {
    if (scope != BarrierScope::NONE && scope != BarrierScope::SIGNALLED) {
        scope = Arrive(scope);
    }
    if (scope == BarrierScope::NONE) {
        return;
    }
    if ASCEND_IS_AIC {
        CrossCoreWaitFlag(FLAG_CUBES_ARRIVED);
        CrossCoreSetFlag<WITHIN_GROUP, PIPE_FIX>(FLAG_RELEASED);
    }
    if ASCEND_IS_AIV {
        CrossCoreWaitFlag(FLAG_RELEASED);
    }
}

}  // namespace im2cube
