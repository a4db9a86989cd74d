// The scalar unit's data cache, and the ways around it.
#pragma once

#include "tensor.h"

namespace AscendC {

enum class CacheLine : uint64_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst : uint64_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT };
enum class MemDsbT { ALL, DDR, UB, SEQ };

template <typename T, CacheLine lines, DcciDst memory = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& dst, RECORDER_SITE) {
    if (memory != DcciDst::CACHELINE_UB) {
        recorder::Emit("DataCacheCleanAndInvalid", site, {dst},
                       {lines == CacheLine::ENTIRE_DATA_CACHE});
    }
}

template <typename T>
T ReadGmByPassDCache(const __gm__ T* addr, RECORDER_SITE) {
    static_assert(std::is_integral_v<T>);
    return recorder::Read<T>(recorder::GM, reinterpret_cast<int64_t>(addr), 0, false, site);
}

template <typename T>
void WriteGmByPassDCache(__gm__ T* addr, T value, RECORDER_SITE) {
    static_assert(std::is_integral_v<T>);
    recorder::Write(recorder::GM, reinterpret_cast<int64_t>(addr), 0, false, value, site);
}

// Here the scalar unit's own accesses always finish in order.
template <MemDsbT>
void DataSyncBarrier(RECORDER_SITE) {
    recorder::Emit("DataSyncBarrier", site);
}

}  // namespace AscendC
