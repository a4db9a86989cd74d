// TransDataTo5HD: sixteen datablocks in and sixteen out, each at an address of its own.
#pragma once

#include "basics.h"

namespace im2cube {

// With 16-bit data, target j gets lane j of every source. With 32-bit data, target 2j gets lane j
// of sources 0 to 7, and target 2j + 1 that of sources 8 to 15. With bytes, only one half of
// each datablock takes part.
template <typename T>
class Transposer {
public:
    static constexpr uint32_t DATABLOCKS = 16;

    __aicore__ inline void Source(uint32_t index, const LocalTensor<T>& datablock) {
        sources_[index] = (uint64_t)datablock.GetPhyAddr();
    }

    __aicore__ inline void Target(uint32_t index, const LocalTensor<T>& datablock) {
        targets_[index] = (uint64_t)datablock.GetPhyAddr();
    }

    // Sets all sixteen addresses of a list, `pitch` elements apart.
    __aicore__ inline void Sources(const LocalTensor<T>& first, uint32_t pitch) {
        List(sources_, first, pitch);
    }

    __aicore__ inline void Targets(const LocalTensor<T>& first, uint32_t pitch) {
        List(targets_, first, pitch);
    }

    // Transposes. After each repeat every address moves on by its stride, in datablocks.
    __aicore__ inline void Run(uint32_t repeats, uint32_t targetStride, uint32_t sourceStride,
                               bool targetHigh = false, bool sourceHigh = false) {
        TransDataTo5HDParams params;
        params.dstHighHalf = targetHigh;
        params.srcHighHalf = sourceHigh;
        params.repeatTimes = repeats;
        // A single repeat would add the strides before it starts.
        params.dstRepStride = repeats > 1 ? targetStride : 0;
        params.srcRepStride = repeats > 1 ? sourceStride : 0;
        if constexpr (sizeof(T) == 1) {
            TransDataTo5HD<uint8_t>(targets_, sources_, params);
        } else if constexpr (sizeof(T) == sizeof(half)) {
            TransDataTo5HD<half>(targets_, sources_, params);
        } else {
            TransDataTo5HD<float>(targets_, sources_, params);
        }
    }

private:
    __aicore__ static inline void List(uint64_t* list, const LocalTensor<T>& first,
                                       uint32_t pitch) {
        uint64_t address = (uint64_t)first.GetPhyAddr();
        for (uint32_t i = 0; i < DATABLOCKS; ++i, address += pitch * sizeof(T)) {
            list[i] = address;
        }
    }

    uint64_t sources_[DATABLOCKS];
    uint64_t targets_[DATABLOCKS];
};

}  // namespace im2cube
