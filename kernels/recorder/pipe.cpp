#include "recorder/pipe.h"

using AscendC::HardEvent;
using AscendC::TEventID;
using AscendC::TPosition;

namespace recorder {
namespace {

// On a Cube core, a TPipe keeps this many M_MTE1 flags raised for the Matmul library.
constexpr int kMatmulFlags = 3;

HardEvent Reverse(HardEvent event) {
    const int pair = static_cast<int>(event);
    return static_cast<HardEvent>(pair % 8 * 8 + pair / 8);
}

HardEvent FilledEvent(Memory from, Memory to) {
    switch (from) {
        case GM:
            return to == UB   ? HardEvent::MTE2_V
                   : to == L1 ? HardEvent::MTE2_MTE1
                              : HardEvent::MTE2_M;
        case UB:
            return to == UB ? HardEvent::MTE2_MTE3 : HardEvent::V_MTE3;
        case L0C:
            return HardEvent::M_FIX;
        default:
            return to == FB ? HardEvent::MTE1_FIX : HardEvent::MTE1_M;
    }
}

}  // namespace

void Flag(const char* name, int32_t pair, int32_t id, Site site) {
    const bool from_tpipe = id >= 0 && id < 8 && (core.events_from_tpipe[pair] >> id & 1);
    Emit(name, site, {}, {pair / 8, pair % 8, id, from_tpipe});
}

Buffer no_buffer;
Queue no_queue;

void Queue::Open(Memory from, Memory to, int32_t depth, Buffer* buffers, int count) {
    ChargeInitQueue();
    *this = {};
    filled_ = FilledEvent(from, to);
    freed_ = Reverse(filled_);
    depth_ = depth;
    buffers_ = buffers;
    count_ = count;
}

Buffer* Queue::Take(Site site) {
    ChargeAllocTensor();
    for (int tries = 0; tries < count_; ++tries) {
        Buffer& buffer = buffers_[cursor_];
        cursor_ = (cursor_ + 1) % count_;
        if (!buffer.taken) {
            buffer.taken = true;
            core.pipe->Consume(freed_, buffer.freed_id, site);
            return &buffer;
        }
    }
    Emit("AllocTensor finds no free buffer", site);
    return &no_buffer;
}

bool Queue::Holds(const Buffer* buffer, Site site) const {
    const bool held = buffer >= buffers_ && buffer < buffers_ + count_ && buffer->taken;
    if (!held) {
        Emit("the tensor is not allocated from this queue", site);
    }
    return held;
}

bool Queue::Push(Buffer* buffer, Site site) {
    ChargeEnQue();
    if (!Holds(buffer, site)) {
        return false;
    }
    if (!VacantInQue()) {
        Emit("EnQue finds the queue full", site);
        return false;
    }
    waiting_[(head_ + queued_++) % kMaxBuffers] = buffer - buffers_;
    buffer->filled_id = core.pipe->Raise(filled_, site);
    return true;
}

Buffer* Queue::Pop(Site site) {
    ChargeDeQue();
    if (!HasTensorInQue()) {
        Emit("DeQue finds the queue empty", site);
        return &no_buffer;
    }
    Buffer& buffer = buffers_[waiting_[head_]];
    head_ = (head_ + 1) % kMaxBuffers;
    --queued_;
    core.pipe->Consume(filled_, buffer.filled_id, site);
    return &buffer;
}

void Queue::Free(Buffer* buffer, Site site) {
    ChargeFreeTensor();
    if (Holds(buffer, site)) {
        buffer->taken = false;
        buffer->freed = freed_;
        buffer->freed_id = core.pipe->Raise(freed_, site);
    }
}

void Queue::FreeAllEvent(Site site) {
    for (int i = 0; i < count_; ++i) {
        ChargeFreedBuffer();
        core.pipe->Consume(freed_, buffers_[i].freed_id, site);
    }
}

}  // namespace recorder

namespace AscendC {

using recorder::Buffer;
using recorder::core;
using recorder::Emit;
using recorder::kNoEvent;
using recorder::Site;

TPipe::TPipe(Site site) : created_(site) {
    InitSocState();
    Init(site);
}

TPipe::~TPipe() {
    if (!destroyed_) {
        Destroy(created_);
    }
}

void TPipe::Init(Site site) {
    recorder::ChargeTPipe();
    pools_ = {};
    core.pipe = this;
    destroyed_ = false;
    for (int i = 0; core.cube && i < recorder::kMatmulFlags; ++i) {
        Raise(HardEvent::M_MTE1, site);
    }
}

void TPipe::Reset(Site site) {
    recorder::ChargeReset();
    WaitForFreed(buffers_, pools_.buffer_count, site);
    InitSocState();
    pools_ = {};
    Emit("Reset", site);
}

void TPipe::Destroy(Site site) {
    recorder::ChargeDestroy();
    destroyed_ = true;
    WaitForFreed(buffers_, pools_.buffer_count, site);
    for (TEventID i = 0; core.cube && i < recorder::kMatmulFlags; ++i) {
        TEventID id = i;
        Consume(HardEvent::M_MTE1, id, site);
    }
    PipeBarrier<PIPE_ALL>(site);
}

void TPipe::WaitForFreed(Buffer* buffers, int count, Site site) {
    for (int i = 0; i < count; ++i) {
        recorder::ChargeResetBuffer();
        if (buffers[i].freed_id != kNoEvent) {
            recorder::ChargeFreedBuffer();
        }
        Consume(buffers[i].freed, buffers[i].freed_id, site);
    }
}

recorder::Place TPipe::Take(recorder::Memory memory, uint32_t bytes, Site site) {
    recorder::ChargeInitBuffer();
    if (bytes == 0) {
        Emit("a buffer cannot be empty", site);
    }
    const int64_t start = pools_.used[memory];
    const recorder::Place place{memory, start, start + recorder::WholeDatablocks(bytes)};
    pools_.used[memory] = place.limit;
    Emit("InitBuffer", site, {LocalTensor<uint8_t>(place)});
    return place;
}

Buffer* TPipe::Reserve(recorder::Memory memory, uint32_t bytes, Site site) {
    if (pools_.buffer_count == recorder::kMaxBuffers) {
        Emit("a TPipe has at most 64 buffers", site);
        return &recorder::no_buffer;
    }
    Buffer* buffer = &buffers_[pools_.buffer_count++];
    *buffer = {Take(memory, bytes, site), false, {}, kNoEvent, kNoEvent};
    buffer->place.buffer = buffer;
    return buffer;
}

recorder::Queue* TPipe::NewQueue(recorder::Memory from, recorder::Memory to, int32_t depth,
                                 int32_t count, uint32_t bytes, const char* file, int line) {
    recorder::Queue& queue = queues_[pools_.buffer_count % recorder::kMaxBuffers];
    queue.Open(from, to, depth, buffers_ + pools_.buffer_count, 0);
    const recorder::Memory memory = to == recorder::GM ? from : to;
    while (queue.count_ < count && Reserve(memory, bytes, {file, line}) != &recorder::no_buffer) {
        ++queue.count_;
    }
    return &queue;
}

// Past the eighth id, the rules refuse the flag that uses it.
TEventID TPipe::Fetch(int pair) {
    const int id = __builtin_ctz(~(pools_.events[pair] & 0xff));
    core.events_from_tpipe[pair] |= 1 << id;
    return id;
}

TEventID TPipe::Allocate(int pair) {
    const TEventID id = Fetch(pair);
    pools_.events[pair] |= 1u << id;
    return id;
}

void TPipe::Release(int pair, int id) {
    pools_.events[pair] &= ~(1u << id);
}

TEventID TPipe::Raise(HardEvent event, Site site) {
    const TEventID id = Allocate(static_cast<int>(event));
    recorder::Flag("SetFlag", event, id, site);
    return id;
}

void TPipe::Consume(HardEvent event, TEventID& id, Site site) {
    if (id != kNoEvent) {
        recorder::Flag("WaitFlag", event, id, site);
        Release(static_cast<int>(event), id);
        id = kNoEvent;
    }
}

}  // namespace AscendC
