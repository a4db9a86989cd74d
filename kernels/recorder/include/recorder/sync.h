// Flags and barriers, within a core and between cores.
#pragma once

#include "record.h"

namespace AscendC {

#define RECORDER_EVENT(from, to) from##_##to = PIPE_##from * 8 + PIPE_##to
#define RECORDER_EVENTS(a, b) RECORDER_EVENT(a, b), RECORDER_EVENT(b, a)
enum class HardEvent : uint8_t {
    RECORDER_EVENTS(MTE2, MTE1),
    RECORDER_EVENTS(MTE1, M),
    RECORDER_EVENTS(MTE2, V),
    RECORDER_EVENTS(MTE3, V),
    RECORDER_EVENTS(MTE3, MTE1),
    RECORDER_EVENTS(MTE2, M),
    RECORDER_EVENTS(M, FIX),
    RECORDER_EVENTS(MTE3, MTE2),
    RECORDER_EVENTS(S, V),
    RECORDER_EVENTS(S, MTE2),
    RECORDER_EVENTS(S, MTE3),
    RECORDER_EVENTS(MTE2, FIX),
    RECORDER_EVENTS(MTE1, FIX),
    RECORDER_EVENT(FIX, MTE3),
    RECORDER_EVENT(FIX, S),
    RECORDER_EVENT(M, S),
};
#undef RECORDER_EVENTS
#undef RECORDER_EVENT

using TEventID = int8_t;

}  // namespace AscendC

namespace recorder {

void Flag(const char* name, int32_t pair, int32_t id, Site site);

inline void Flag(const char* name, AscendC::HardEvent event, int32_t id, Site site) {
    Flag(name, static_cast<int32_t>(event), id, site);
}

}  // namespace recorder

namespace AscendC {

template <HardEvent event>
void SetFlag(int32_t eventID, RECORDER_SITE) {
    recorder::Flag("SetFlag", event, eventID, site);
}

template <HardEvent event>
void WaitFlag(int32_t eventID, RECORDER_SITE) {
    recorder::Flag("WaitFlag", event, eventID, site);
}

template <pipe_t pipe>
void PipeBarrier(RECORDER_SITE) {
    recorder::Emit("PipeBarrier", site, {}, {pipe});
}

template <uint8_t modeId, pipe_t pipe>
void CrossCoreSetFlag(uint16_t flagId, RECORDER_SITE) {
    recorder::Emit("CrossCoreSetFlag", site, {}, {flagId, modeId, pipe});
}

template <uint8_t modeId = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(uint16_t flagId, RECORDER_SITE) {
    recorder::Emit("CrossCoreWaitFlag", site, {}, {flagId});
}

// SyncAll, as the flags and ids that CANN builds it from.
template <bool isAIVOnly = true>
void SyncAll(RECORDER_SITE) {
    enum { kAllCubes = 11, kVectorsArrived, kVectorsReleased, kAllVectors };
    PipeBarrier<PIPE_ALL>(site);
    if (isAIVOnly) {
        CrossCoreSetFlag<0, PIPE_MTE3>(kAllVectors, site);
        CrossCoreWaitFlag(kAllVectors, site);
    } else if ASCEND_IS_AIC {
        CrossCoreWaitFlag(kVectorsArrived, site);
        CrossCoreSetFlag<0, PIPE_FIX>(kAllCubes, site);
        CrossCoreWaitFlag(kAllCubes, site);
        CrossCoreSetFlag<2, PIPE_MTE3>(kVectorsReleased, site);
    } else {
        CrossCoreSetFlag<2, PIPE_MTE3>(kVectorsArrived, site);
        CrossCoreWaitFlag(kVectorsReleased, site);
    }
}

}  // namespace AscendC
