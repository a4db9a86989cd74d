// Tables in the arena that the scalar unit reads. Each line that it has not cached stalls it.
#pragma once

#include "basics.h"

namespace im2cube {

// How far preloads run ahead, in bytes: three lines, since the vendor advises at most four preloads
// at a time. The host leaves this much after a table.
constexpr uint32_t TABLE_LOOKAHEAD = 192;

// Asks for the line that lies ahead of an entry. Entries must be at most a line, and read in order.
template <typename Entry>
__aicore__ inline void PreloadAhead(GM_ADDR arena, __gm__ Entry* entry) {
    const int64_t offset = reinterpret_cast<GM_ADDR>(entry) - arena;
    DataCachePreload(InArena<uint64_t>(arena, 0), offset + TABLE_LOOKAHEAD);
}

// Asks for a table's first lines, which `PreloadAhead` never reaches.
__aicore__ inline void PreloadStart(GM_ADDR arena, uint64_t table) {
    for (int64_t bytes = 0; bytes < TABLE_LOOKAHEAD; bytes += 64) {
        DataCachePreload(InArena<uint64_t>(arena, table), bytes);
    }
}

}  // namespace im2cube
