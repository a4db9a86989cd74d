// TBufPool: a part of UB or L1 whose buffers a kernel gives up together, to use it for others.
#pragma once

#include "pipe.h"

namespace recorder {

// What a TBufPool holds, or a user's own class with EXTERN_IMPL_BUFPOOL.
class Pool {
public:
    Pool(AscendC::TPosition position, int slots, RECORDER_SITE);
    Pool(const Pool&) = delete;
    ~Pool() { Reset(created_); }

    void Open(int64_t start, uint32_t bytes);
    void OpenInside(Pool& outer, uint32_t bytes, Site site);
    void OpenOver(const Pool& shared, uint32_t bytes, Site site);
    void Reset(Site site);

    const Memory memory;
    int64_t next = 0;  // the first free byte
    int count = 0;     // of the slots in use

private:
    friend struct Slot;

    bool Holds(Memory other, int64_t start, int64_t end, Site site) const;

    int slots_;
    int64_t start_ = 0;
    int64_t end_ = 0;
    Buffer buffers_[kMaxBuffers];
    Queue queues_[kMaxBuffers];  // each at the index of its first buffer
    Site created_;
};

}  // namespace recorder

#define EXTERN_IMPL_BUFPOOL(Name, position, slots)                      \
public:                                                                 \
    void Init() {}                                                      \
    void Reset(RECORDER_SITE) {                                         \
        recorder_pool.Reset(site);                                      \
    }                                                                   \
    ::AscendC::TBufHandle GetBufHandle(uint8_t offset) {                \
        return {&recorder_pool, offset};                                \
    }                                                                   \
    void SetCurAddr(uint32_t curAddr) {                                 \
        recorder_pool.next = curAddr;                                   \
    }                                                                   \
    uint32_t GetCurAddr() {                                             \
        return recorder_pool.next;                                      \
    }                                                                   \
    void SetCurBufSize(uint8_t curBufSize) {                            \
        recorder_pool.count = curBufSize;                               \
    }                                                                   \
    uint8_t GetCurBufSize() {                                           \
        return recorder_pool.count;                                     \
    }                                                                   \
    static_assert(::recorder::MemoryOf(position) == ::recorder::UB ||   \
                      ::recorder::MemoryOf(position) == ::recorder::L1, \
                  "a pool lies in UB or L1");                           \
    ::recorder::Pool recorder_pool {                                    \
        position, slots                                                 \
    }

namespace AscendC {

template <TPosition pos, uint32_t bufIDSize = 4>
class TBufPool {
    static_assert(bufIDSize <= 16, "a TBufPool has at most 16 buffers");
    EXTERN_IMPL_BUFPOOL(TBufPool, pos, bufIDSize);

    template <typename T>
    bool InitBuffer(T& que, recorder::Field num, uint32_t len, RECORDER_SITE) {
        que.InitStartBufHandle(GetBufHandle(GetCurBufSize()), num, len, site);
        for (uint32_t i = 0; i < num; ++i) {
            que.InitBufHandle(this, i, GetBufHandle(recorder_pool.count++), GetCurAddr(), len,
                              site);
            recorder_pool.next += recorder::WholeDatablocks(len);
        }
        return true;
    }
    template <TPosition bufPos>
    bool InitBuffer(TBuf<bufPos>& buf, uint32_t len, RECORDER_SITE) {
        return InitBuffer(buf, 1, len, site);
    }

    template <typename T>
    bool InitBufPool(T& bufPool, uint32_t len, RECORDER_SITE) {
        bufPool.recorder_pool.OpenInside(recorder_pool, len, site);
        return true;
    }
    template <typename T, typename U, typename = decltype(U::recorder_pool)>
    bool InitBufPool(T& bufPool, uint32_t len, U& shareBuf, RECORDER_SITE) {
        bufPool.recorder_pool.OpenOver(shareBuf.recorder_pool, len, site);
        return true;
    }
};

}  // namespace AscendC
