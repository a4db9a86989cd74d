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

constexpr uint8_t AMONG_ALL_ALIKE = 0;  // all Cube cores, or all Vector cores
constexpr uint8_t WITHIN_PAIR = 1;      // a group's two Vector cores
constexpr uint8_t WITHIN_GROUP = 2;     // a Cube core and its two Vector cores

// The cores that must have ended their earlier stages before a stage may start. SIGNALLED is what
// `Arrive` leaves of a barrier: the wait for its release. After CUBES_SIGNALLED, no Vector core
// needs to be told of that.
enum class BarrierScope : uint8_t { NONE, GROUP, ALL_CORES, SIGNALLED, CUBES_SIGNALLED };

__aicore__ inline bool NeedsArrival(BarrierScope scope) {
    return scope == BarrierScope::GROUP || scope == BarrierScope::ALL_CORES;
}

// Says that this core has ended its stage. A Cube core speaks for its group, so it first waits for
// its Vector cores. Returns what is left to wait for.
__aicore__ inline BarrierScope Arrive(BarrierScope scope) {
    if (!NeedsArrival(scope)) {
        Trap();
        return BarrierScope::NONE;
    }
    if ASCEND_IS_AIC {
        CrossCoreWaitFlag(FLAG_ARRIVED);
        if (scope == BarrierScope::GROUP) {
            CrossCoreSetFlag<WITHIN_GROUP, PIPE_FIX>(FLAG_RELEASED);
            return BarrierScope::NONE;
        }
        CrossCoreSetFlag<AMONG_ALL_ALIKE, PIPE_FIX>(FLAG_CUBES_ARRIVED);
    }
    if ASCEND_IS_AIV {
        CrossCoreSetFlag<WITHIN_GROUP, PIPE_MTE3>(FLAG_ARRIVED);
    }
    return BarrierScope::SIGNALLED;
}

// Arrives now if other groups wait for that, for a core that has more to set up before `Barrier`.
__aicore__ inline BarrierScope ArriveEarly(BarrierScope scope) {
    return scope == BarrierScope::ALL_CORES ? Arrive(scope) : scope;
}

// `Arrive`, between two stages that both run only on the Cube cores, or only on the Vector cores.
// Those signal one another. The other kind goes on to its own next stage, and loads its weights.
// A flag may serve in another mode once its last wait is over, as FLAG_RELEASED's is here.
__aicore__ inline BarrierScope ArriveAmongAlike(BarrierScope scope, bool areCubes) {
    if (!NeedsArrival(scope)) {
        Trap();
        return BarrierScope::NONE;
    }
    if ASCEND_IS_AIC {
        if (areCubes && scope == BarrierScope::ALL_CORES) {
            CrossCoreSetFlag<AMONG_ALL_ALIKE, PIPE_FIX>(FLAG_CUBES_ARRIVED);
            return BarrierScope::CUBES_SIGNALLED;
        }
    }
    if ASCEND_IS_AIV {
        if (!areCubes) {
            if (scope == BarrierScope::GROUP) {
                CrossCoreSetFlag<WITHIN_PAIR, PIPE_MTE3>(FLAG_RELEASED);
            } else {
                CrossCoreSetFlag<AMONG_ALL_ALIKE, PIPE_MTE3>(FLAG_RELEASED);
            }
            return BarrierScope::SIGNALLED;
        }
    }
    return BarrierScope::NONE;
}

// Waits for the earlier stages. Every core calls this once a stage, before it touches a tensor.
// Unlike SyncAll it drains no pipe, so a load of weights that was issued just before overlaps the
// wait.
__aicore__ inline void Barrier(BarrierScope scope) {
    if (NeedsArrival(scope)) {
        scope = Arrive(scope);
    }
    if (scope == BarrierScope::NONE) {
        return;
    }
    if ASCEND_IS_AIC {
        CrossCoreWaitFlag(FLAG_CUBES_ARRIVED);
        if (scope == BarrierScope::SIGNALLED) {
            CrossCoreSetFlag<WITHIN_GROUP, PIPE_FIX>(FLAG_RELEASED);
        }
    }
    if ASCEND_IS_AIV {
        CrossCoreWaitFlag(FLAG_RELEASED);
    }
}

}  // namespace im2cube
