// Vector cores that wait for each other through a word of global memory. CANN polls it with copies
// through UB. Here the scalar unit does, which the simulator can follow.
#pragma once

#include "cache.h"
#include "sync.h"

namespace recorder {

// Waits until the word of a core and an event is `from`, and then turns it over.
inline void TurnOver(const AscendC::GlobalTensor<int32_t>& words, bool vectors_only, int32_t block,
                     int32_t event, int32_t from, Site site) {
    if ASCEND_IS_AIV {
        auto* word = words.GetPhyAddr(8 * (core.blocks * (vectors_only ? 1 : 2) * event + block));
        AscendC::PipeBarrier<PIPE_ALL>(site);
        while (AscendC::ReadGmByPassDCache(word, site) != from) {
        }
        AscendC::WriteGmByPassDCache(word, 1 - from, site);
    }
}

}  // namespace recorder

namespace AscendC {

template <bool isAIVOnly = true>
void IBSet(const GlobalTensor<int32_t>& gmWorkspace, const LocalTensor<int32_t>&, int32_t blockIdx,
           int32_t eventID, RECORDER_SITE) {
    recorder::TurnOver(gmWorkspace, isAIVOnly, blockIdx, eventID, 0, site);
}

template <bool isAIVOnly = true>
void IBWait(const GlobalTensor<int32_t>& gmWorkspace, const LocalTensor<int32_t>&, int32_t blockIdx,
            int32_t eventID, RECORDER_SITE) {
    recorder::TurnOver(gmWorkspace, isAIVOnly, blockIdx, eventID, 1, site);
}

// With these three, cores take turns in a ring. UB holds whether a core has a turn to wait for.
inline void InitDetermineComputeWorkspace(const GlobalTensor<int32_t>& gmWorkspace,
                                          const LocalTensor<int32_t>& ubWorkspace, RECORDER_SITE) {
    PipeBarrier<PIPE_ALL>(site);
    ubWorkspace.SetValue(0, GetBlockIdx() > 0, site);
    if (GetBlockIdx() == 0) {
        WriteGmByPassDCache(gmWorkspace.GetPhyAddr(8 * (GetBlockNum() - 1)), 0, site);
    }
}

inline void WaitPreBlock(const GlobalTensor<int32_t>& gmWorkspace,
                         const LocalTensor<int32_t>& ubWorkspace, RECORDER_SITE) {
    PipeBarrier<PIPE_ALL>(site);
    if (ubWorkspace.GetValue(0, site)) {
        IBWait(gmWorkspace, ubWorkspace, (GetBlockIdx() + GetBlockNum() - 1) % GetBlockNum(), 0,
               site);
    }
    ubWorkspace.SetValue(0, true, site);
}

inline void NotifyNextBlock(const GlobalTensor<int32_t>& gmWorkspace,
                            const LocalTensor<int32_t>& ubWorkspace, RECORDER_SITE) {
    IBSet(gmWorkspace, ubWorkspace, GetBlockIdx(), 0, site);
}

}  // namespace AscendC
