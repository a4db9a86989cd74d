// Vector cores that wait for each other through a word of global memory. CANN polls it with copies
// through UB. Here the scalar unit does, which the simulator can follow.
#pragma once

#include "cache.h"
#include "copy.h"
#include "pipe.h"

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

enum class PipeMode : uint8_t { SCALAR_MODE, MTE3_MODE };

// One group of cores waits for another, round after round. CANN counts with atomic copies. Here
// each core writes the number of its round to a word of its own.
template <PipeMode pipeMode>
class GroupBarrier {
    static_assert(pipeMode == PipeMode::MTE3_MODE);

public:
    GroupBarrier(GM_ADDR groupWorkspace, uint32_t arriveSizeIn, uint32_t waitSizeIn, RECORDER_SITE)
        : arriving_{groupWorkspace, arriveSizeIn}, waiting_{groupWorkspace + 64, waitSizeIn} {
        const uint32_t most = GetBlockNum() * GetTaskRation();
        if (ASCEND_IS_AIV && (arriveSizeIn - 1 >= most || waitSizeIn - 1 >= most)) {
            recorder::Emit("a group must have from one to all of the Vector cores", site);
        }
    }
    void Arrive(uint32_t arriveIndex, RECORDER_SITE) {
        Pass(waiting_, arrivals_, arriving_, arriveIndex, arrivals_ + 1, site);
        ++arrivals_;
    }
    void Wait(uint32_t waitIndex, RECORDER_SITE) {
        ++waits_;
        Pass(arriving_, waits_, waiting_, waitIndex, waits_, site);
    }
    uint64_t GetWorkspaceLen() {
        return kPitch * (arriving_.size > waiting_.size ? arriving_.size : waiting_.size);
    }

private:
    static constexpr uint32_t kPitch = 512;

    struct Group {
        __gm__ int32_t* Word(uint32_t index) const {
            return reinterpret_cast<__gm__ int32_t*>(words + index * kPitch);
        }
        GM_ADDR words;
        uint32_t size;
    };

    // Waits until all `others` have reached a round, and then announces this core's own.
    static void Pass(Group others, int32_t awaited, Group own, uint32_t index, int32_t reached,
                     recorder::Site site) {
        if ASCEND_IS_AIC {
            return;
        }
        if (index >= own.size) {
            return recorder::Emit("the group has no core of this index", site);
        }
        for (uint32_t other = 0; awaited > 0 && other < others.size; ++other) {
            while (ReadGmByPassDCache(others.Word(other), site) < awaited) {
            }
        }
        // CANN's message follows the stores of MTE3, and no other pipe's work.
        const TEventID id = GetTPipePtr() ? GetTPipePtr()->FetchEventID(HardEvent::MTE3_S) : 0;
        SetFlag<HardEvent::MTE3_S>(id, site);
        WaitFlag<HardEvent::MTE3_S>(id, site);
        WriteGmByPassDCache(own.Word(index), reached, site);
        SetAtomicNone(site);  // as CANN leaves it
    }

    Group arriving_;
    Group waiting_;
    int32_t arrivals_ = 0;
    int32_t waits_ = 0;
};

}  // namespace AscendC
