// Copies of evenly spaced runs of elements, which hide the limits of one instruction.
#pragma once

#include "basics.h"

namespace im2cube {

constexpr uint32_t MAX_BURSTS = 4095;
constexpr uint32_t MAX_GAP_DATABLOCKS = 65535;

// `count` runs of `length` elements, which start `pitch` elements apart in global memory.
struct Runs {
    uint32_t count;
    uint32_t length;
    uint64_t pitch;
};

__aicore__ inline bool IsOneBurst(const Runs& runs, uint32_t localPitch) {
    return runs.count == 1 || (runs.pitch == runs.length && localPitch == runs.length);
}

// Copies runs from GM to UB, where they start `localPitch` elements apart: whole datablocks. What
// lies between the runs in UB is undefined.
template <typename T>
__aicore__ inline void LoadRuns(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                                const Runs& runs, uint32_t localPitch) {
    const uint32_t bytes = runs.length * sizeof(T);
    const DataCopyPadExtParams<T> noPadding;
    if (IsOneBurst(runs, localPitch)) {
        DataCopyPad(dst, src, DataCopyExtParams(1, runs.count * bytes, 0, 0, 0), noPadding);
        return;
    }
    const uint32_t srcGap = (runs.pitch - runs.length) * sizeof(T);
    const uint32_t dstGap = localPitch / C0_OF<T> - DivUp(bytes, DATABLOCK_BYTES);
    for (uint32_t run = 0; run < runs.count; run += MAX_BURSTS) {
        const DataCopyExtParams params(MinOf(MAX_BURSTS, runs.count - run), bytes, srcGap, dstGap,
                                       0);
        DataCopyPad(dst[run * localPitch], src[run * runs.pitch], params, noPadding);
    }
}

// Copies runs from UB to GM. Exactly the runs' bytes are written.
template <typename T>
__aicore__ inline void StoreRuns(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                                 const Runs& runs, uint32_t localPitch) {
    const uint32_t bytes = runs.length * sizeof(T);
    if (IsOneBurst(runs, localPitch)) {
        DataCopyPad(dst, src, DataCopyExtParams(1, runs.count * bytes, 0, 0, 0));
        return;
    }
    const uint32_t srcGap = localPitch / C0_OF<T> - DivUp(bytes, DATABLOCK_BYTES);
    const uint32_t dstGap = (runs.pitch - runs.length) * sizeof(T);
    for (uint32_t run = 0; run < runs.count; run += MAX_BURSTS) {
        const DataCopyExtParams params(MinOf(MAX_BURSTS, runs.count - run), bytes, srcGap, dstGap,
                                       0);
        DataCopyPad(dst[run * runs.pitch], src[run * localPitch], params);
    }
}

// Copies runs from GM to L1, packed. Length and pitch are whole datablocks, except that a single
// run is rounded up.
template <typename T>
__aicore__ inline void LoadRunsToL1(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                                    const Runs& runs) {
    if (runs.count == 1 || runs.pitch == runs.length) {
        DataCopy(dst, src, DataCopyParams(1, DivUp(runs.count * runs.length, C0_OF<T>), 0, 0));
        return;
    }
    const uint64_t gap = (runs.pitch - runs.length) / C0_OF<T>;
    const uint32_t atOnce = gap > MAX_GAP_DATABLOCKS ? 1 : MAX_BURSTS;
    for (uint32_t run = 0; run < runs.count; run += atOnce) {
        const DataCopyParams params(MinOf(atOnce, runs.count - run), runs.length / C0_OF<T>,
                                    atOnce == 1 ? 0 : gap, 0);
        DataCopy(dst[run * runs.length], src[run * runs.pitch], params);
    }
}

}  // namespace im2cube
