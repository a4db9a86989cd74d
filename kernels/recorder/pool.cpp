#include "recorder/pool.h"

#include <algorithm>

namespace recorder {

Pool::Pool(AscendC::TPosition position, int slots, Site site)
    : memory(MemoryOf(position)), slots_(std::min(slots, kMaxBuffers)), created_(site) {
    std::fill(buffers_, buffers_ + kMaxBuffers, Buffer{{}, false, {}, kNoEvent, kNoEvent});
}

void Pool::Open(int64_t start, uint32_t bytes) {
    next = start_ = start;
    end_ = start + WholeDatablocks(bytes);
}

void Pool::OpenInside(Pool& outer, uint32_t bytes, Site site) {
    Open(outer.next, bytes);
    outer.Holds(memory, start_, end_, site);
    outer.next = end_;
}

// As in CANN, it gets the whole length of the other pool.
void Pool::OpenOver(const Pool& shared, uint32_t bytes, Site site) {
    shared.Holds(memory, shared.start_, shared.start_ + WholeDatablocks(bytes), site);
    Open(shared.start_, shared.end_ - shared.start_);
}

// As in CANN, its queues still work afterwards, but it has no room for new ones.
void Pool::Reset(Site site) {
    if (core.pipe) {
        core.pipe->WaitForFreed(buffers_, std::min(count, slots_), site);
    }
    next = start_ = end_ = count = 0;
}

bool Pool::Holds(Memory other, int64_t start, int64_t end, Site site) const {
    const char* why = start_ == end_    ? "the pool needs InitBufPool first, and again after Reset"
                      : other != memory ? "the pool lies in another memory"
                      : start == end    ? "a buffer cannot be empty"
                      : start < start_ || end > end_ ? "it does not fit in the pool"
                                                     : nullptr;
    if (why) {
        Emit(why, site);
    }
    return !why;
}

Buffer* Slot::Buffers(int64_t count, Site site) const {
    if (index + count > pool->slots_) {
        Emit("the pool has more buffers than its bufIDSize", site);
        return &no_buffer;
    }
    return pool->buffers_ + index;
}

Queue* Slot::NewQueue(Memory from, Memory to, int32_t depth, int64_t count, Site site) const {
    Buffer* buffers = Buffers(std::max<int64_t>(count, 1), site);
    if (buffers == &no_buffer || pool->start_ == pool->end_) {  // which Assign reports
        return &no_queue;
    }
    pool->queues_[index].Open(from, to, depth, buffers, count);
    return &pool->queues_[index];
}

void Slot::Assign(Memory memory, int64_t start, uint32_t bytes, Site site) const {
    ChargeInitBuffer();
    const int64_t end = start + WholeDatablocks(bytes);
    Buffer* buffer = Buffers(1, site);
    if (buffer != &no_buffer && pool->Holds(memory, start, end, site)) {
        *buffer = {{memory, start, end, buffer}, false, {}, kNoEvent, kNoEvent};
    }
}

}  // namespace recorder
