// TPipe and its queues, recorded as the flags that they stand for on the A2.
#pragma once

#include "sync.h"
#include "tensor.h"

namespace recorder {

constexpr int kMaxBuffers = 64;
constexpr AscendC::TEventID kNoEvent = -1;

struct Buffer {
    Place place;
    bool taken;
    AscendC::HardEvent freed;
    AscendC::TEventID freed_id;
    AscendC::TEventID filled_id;
};

constexpr int64_t WholeDatablocks(int64_t bytes) {
    return (bytes + AscendC::ONE_BLK_SIZE - 1) / AscendC::ONE_BLK_SIZE * AscendC::ONE_BLK_SIZE;
}

// What a TQue holds. It lives in the TPipe, so that the recorder needs no address of the TQue.
class Queue {
public:
    void Open(Memory from, Memory to, int32_t depth, Buffer* buffers, int count);
    void FreeAllEvent(Site site);
    bool HasTensorInQue() const { return queued_ > 0; }
    bool VacantInQue() const { return queued_ < depth_; }

    Buffer* Take(Site site);
    bool Push(Buffer* buffer, Site site);
    Buffer* Pop(Site site);
    void Free(Buffer* buffer, Site site);

private:
    friend class AscendC::TPipe;

    bool Holds(const Buffer* buffer, Site site) const;

    AscendC::HardEvent filled_;
    AscendC::HardEvent freed_;
    int32_t depth_;
    Buffer* buffers_;
    int count_;
    int cursor_;
    uint8_t waiting_[kMaxBuffers];  // indices into `buffers_`
    int head_;
    int queued_;
};

class Pool;

// One of a pool's places for a buffer.
struct Slot {
    Buffer* Buffers(int64_t count, Site site) const;
    Queue* NewQueue(Memory from, Memory to, int32_t depth, int64_t count, Site site) const;
    void Assign(Memory memory, int64_t start, uint32_t bytes, Site site) const;

    Pool* pool;
    int index;
};

// Stand-ins for a buffer and a queue before InitBuffer, and after a call that failed.
RECORDER_STATE Buffer no_buffer;
RECORDER_STATE Queue no_queue;

template <typename T>
AscendC::LocalTensor<T> TensorOf(Memory memory, Buffer* buffer) {
    return AscendC::LocalTensor<T>(
        Place{memory, buffer->place.address, buffer->place.limit, buffer});
}

// Where a TQue's data come from, or GM for the queues that data leave the core through.
constexpr AscendC::TPosition Producer(AscendC::TPosition position) {
    const Memory memory = MemoryOf(position);
    const bool from_l1 = memory == L0A || memory == L0B || memory == BT || memory == FB;
    return from_l1 ? AscendC::TPosition::A1 : AscendC::TPosition::GM;
}

constexpr bool Outgoing(AscendC::TPosition position) {
    return position == AscendC::TPosition::VECOUT || position == AscendC::TPosition::CO1;
}

}  // namespace recorder

namespace AscendC {

using TBufHandle = recorder::Slot;

template <TPosition src, TPosition dst, int32_t depth>
class TQueBind {
    static_assert(depth > 0, "the recorder has no in-place queues");

public:
    void FreeAllEvent(RECORDER_SITE) { queue_->FreeAllEvent(site); }
    bool HasTensorInQue() const { return queue_->HasTensorInQue(); }
    bool VacantInQue() const { return queue_->VacantInQue(); }

    template <typename T>
    LocalTensor<T> AllocTensor(RECORDER_SITE) {
        return recorder::TensorOf<T>(kMemory, queue_->Take(site));
    }
    template <typename T>
    bool EnQue(const LocalTensor<T>& tensor, RECORDER_SITE) {
        return queue_->Push(tensor.place.buffer, site);
    }
    template <typename T>
    LocalTensor<T> DeQue(RECORDER_SITE) {
        return recorder::TensorOf<T>(kMemory, queue_->Pop(site));
    }
    template <typename T>
    void FreeTensor(LocalTensor<T>& tensor, RECORDER_SITE) {
        queue_->Free(tensor.place.buffer, site);
    }

    void InitStartBufHandle(TBufHandle first, recorder::Field num, uint32_t, RECORDER_SITE) {
        queue_ = first.NewQueue(recorder::MemoryOf(src), recorder::MemoryOf(dst), depth, num, site);
    }
    void InitBufHandle(void*, uint32_t, TBufHandle slot, uint32_t curPoolAddr, uint32_t len,
                       RECORDER_SITE) {
        slot.Assign(kMemory, curPoolAddr, len, site);
    }

private:
    friend class TPipe;
    static constexpr recorder::Memory kMemory =
        recorder::MemoryOf(recorder::MemoryOf(dst) == recorder::GM ? src : dst);
    recorder::Queue* queue_ = &recorder::no_queue;
};

template <TPosition pos, int32_t depth>
class TQue : public TQueBind<recorder::Outgoing(pos) ? pos : recorder::Producer(pos),
                             recorder::Outgoing(pos) ? TPosition::GM : pos, depth> {
    static_assert(pos != TPosition::VECCALC, "VECCALC is for TBuf");
};

template <TPosition pos = TPosition::VECCALC>
class TBuf {
public:
    template <typename T>
    LocalTensor<T> Get() {
        return recorder::TensorOf<T>(recorder::MemoryOf(pos), buffer_);
    }
    template <typename T>
    LocalTensor<T> Get(uint32_t len) {
        return GetWithOffset<T>(len, 0);
    }
    template <typename T>
    LocalTensor<T> GetWithOffset(uint32_t size, uint32_t bufOffset) {
        const recorder::Place& whole = buffer_->place;
        LocalTensor<T> tensor(pos, whole.address + bufOffset, size);
        tensor.place.limit = tensor.place.limit < whole.limit ? tensor.place.limit : whole.limit;
        return tensor;
    }

    void InitStartBufHandle(TBufHandle first, recorder::Field, uint32_t, RECORDER_SITE) {
        buffer_ = first.Buffers(1, site);
    }
    void InitBufHandle(void*, uint32_t, TBufHandle slot, uint32_t curPoolAddr, uint32_t len,
                       RECORDER_SITE) {
        slot.Assign(recorder::MemoryOf(pos), curPoolAddr, len, site);
    }

private:
    friend class TPipe;
    recorder::Buffer* buffer_ = &recorder::no_buffer;
};

class TPipe {
public:
    TPipe(RECORDER_SITE);
    TPipe(const TPipe&) = delete;
    ~TPipe();

    void Init(RECORDER_SITE);
    void Reset(RECORDER_SITE);
    void Destroy(RECORDER_SITE);

    template <TPosition src, TPosition dst, int32_t depth>
    bool InitBuffer(TQueBind<src, dst, depth>& que, recorder::Field num, uint32_t len,
                    RECORDER_SITE) {
        que.queue_ = NewQueue(recorder::MemoryOf(src), recorder::MemoryOf(dst), depth, num, len,
                              site.file, site.line);
        return que.queue_->count_ == int64_t{num};
    }
    template <TPosition pos>
    bool InitBuffer(TBuf<pos>& buf, uint32_t len, RECORDER_SITE) {
        buf.buffer_ = Reserve(recorder::MemoryOf(pos), len, site);
        return buf.buffer_ != &recorder::no_buffer;
    }

    template <typename T>
    bool InitBufPool(T& bufPool, uint32_t len, RECORDER_SITE) {
        bufPool.recorder_pool.Open(Take(bufPool.recorder_pool.memory, len, site).address, len);
        return true;
    }
    template <typename T, typename U, typename = decltype(U::recorder_pool)>
    bool InitBufPool(T& bufPool, uint32_t len, U& shareBuf, RECORDER_SITE) {
        bufPool.recorder_pool.OpenOver(shareBuf.recorder_pool, len, site);
        return true;
    }

    TEventID FetchEventID(HardEvent evt) { return Fetch(static_cast<int>(evt)); }
    template <HardEvent evt>
    TEventID FetchEventID() {
        return FetchEventID(evt);
    }
    template <HardEvent evt>
    TEventID AllocEventID() {
        recorder::ChargeEventID();
        return Allocate(static_cast<int>(evt));
    }
    template <HardEvent evt>
    void ReleaseEventID(TEventID id) {
        recorder::ChargeEventID();
        Release(static_cast<int>(evt), id);
    }

private:
    friend class recorder::Pool;
    friend class recorder::Queue;

    recorder::Place Take(recorder::Memory memory, uint32_t bytes, recorder::Site site);
    recorder::Buffer* Reserve(recorder::Memory memory, uint32_t bytes, recorder::Site site);
    recorder::Queue* NewQueue(recorder::Memory from, recorder::Memory to, int32_t depth,
                              int32_t count, uint32_t bytes, const char* file, int line);
    TEventID Fetch(int pair);
    TEventID Allocate(int pair);
    void Release(int pair, int id);
    TEventID Raise(HardEvent event, recorder::Site site);
    void Consume(HardEvent event, TEventID& id, recorder::Site site);
    void WaitForFreed(recorder::Buffer* buffers, int count, recorder::Site site);

    struct Pools {
        uint32_t events[64];  // for each HardEvent, a bit an id
        int64_t used[recorder::kMemories];
        int buffer_count;
    } pools_ = {};
    recorder::Buffer buffers_[recorder::kMaxBuffers];
    recorder::Queue queues_[recorder::kMaxBuffers];  // each at the index of its first buffer
    recorder::Site created_;
    bool destroyed_ = false;
};

inline TPipe* GetTPipePtr() {
    return recorder::core.pipe;
}

}  // namespace AscendC

using AscendC::GetTPipePtr;  // CANN declares it outside its namespace
