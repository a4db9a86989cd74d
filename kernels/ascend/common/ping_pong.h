// The flags of one or two buffers that one pipe fills and another reads.
#pragma once

#include "basics.h"

namespace im2cube {

// FILLED runs from the filling pipe to the reading one, and FREED back. The flags' ids are FIRST_ID
// and the one after it. One buffer is always held, so no call has to ask whether one is.
template <HardEvent FILLED, HardEvent FREED, uint32_t FIRST_ID>
class PingPong {
    static_assert(FIRST_ID % 2 == 0, "the two ids differ in their last bit");

public:
    __aicore__ inline explicit PingPong(uint32_t buffers) : toggle_(buffers - 1) {
        if (toggle_) {
            SetFlag<FREED>(static_cast<event_t>(id_ ^ 1));
        }
    }

    // Lowers the last flag, which would otherwise upset the next kernel.
    __aicore__ inline void Close() {
        if (toggle_) {
            WaitFlag<FREED>(static_cast<event_t>(id_ ^ 1));
        }
    }

    // Moves on to the next buffer, once every read of this one has been issued, and returns its
    // index. The filling pipe waits for that buffer's reads.
    __aicore__ inline uint32_t Next() {
        SetFlag<FREED>(static_cast<event_t>(id_));
        id_ ^= toggle_;
        WaitFlag<FREED>(static_cast<event_t>(id_));
        return id_ - FIRST_ID;
    }

    // Makes the reading pipe wait for everything that was issued to fill the buffer.
    __aicore__ inline void Publish() {
        Announce();
        AwaitFilled();
    }

    // The two halves of `Publish`, for a reading pipe that has other work in between.
    __aicore__ inline void Announce() { SetFlag<FILLED>(static_cast<event_t>(id_)); }
    __aicore__ inline void AwaitFilled() { WaitFlag<FILLED>(static_cast<event_t>(id_)); }

private:
    uint32_t toggle_;
    uint32_t id_ = FIRST_ID;
};

// One or two buffers of `size` elements, side by side in an on-chip memory.
template <TPosition POSITION, typename T>
class Buffers {
public:
    __aicore__ inline Buffers(TPipe& pipe, uint32_t size, uint32_t count = 1) {
        TBuf<POSITION> memory;
        pipe.InitBuffer(memory, count * size * sizeof(T));
        current_ = memory.template Get<T>();
        other_ = current_[(count - 1) * size];
    }

    __aicore__ inline void Swap() {
        const LocalTensor<T> next = other_;
        other_ = current_;
        current_ = next;
    }

    __aicore__ inline LocalTensor<T> At(uint32_t offset = 0) const { return current_[offset]; }
    __aicore__ inline LocalTensor<T> AfterSwap() const { return other_; }

private:
    LocalTensor<T> current_;
    LocalTensor<T> other_;
};

}  // namespace im2cube
