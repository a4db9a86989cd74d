// What the kernels here share. They include nothing of the product's, so that tuning the product
// cannot move the calibration.
#pragma once

#include "kernel_operator.h"

using namespace AscendC;

__aicore__ inline uint32_t Least(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

template <typename T>
__aicore__ inline GlobalTensor<T> At(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
    return tensor;
}

// The flags of one or two buffers that one pipe fills and another reads.
template <HardEvent FILLED, HardEvent FREED, uint32_t FIRST_ID = 0>
class Slots {
public:
    __aicore__ inline explicit Slots(uint32_t buffers) : toggle_(buffers - 1), slot_(toggle_) {
        for (uint32_t slot = 0; slot <= toggle_; ++slot) {
            SetFlag<FREED>(FIRST_ID + slot);
        }
    }

    __aicore__ inline void Close() {
        for (uint32_t slot = 0; slot <= toggle_; ++slot) {
            WaitFlag<FREED>(FIRST_ID + slot);
        }
    }

    __aicore__ inline uint32_t Acquire() {
        slot_ ^= toggle_;
        WaitFlag<FREED>(FIRST_ID + slot_);
        return slot_;
    }

    __aicore__ inline void Publish() {
        SetFlag<FILLED>(FIRST_ID + slot_);
        WaitFlag<FILLED>(FIRST_ID + slot_);
    }

    __aicore__ inline void Release() { SetFlag<FREED>(FIRST_ID + slot_); }

private:
    uint32_t toggle_;
    uint32_t slot_;
};

using L0Slots = Slots<HardEvent::MTE1_M, HardEvent::M_MTE1>;
using SumSlots = Slots<HardEvent::M_FIX, HardEvent::FIX_M>;
template <uint32_t FIRST_ID>
using L1Slots = Slots<HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2, FIRST_ID>;

constexpr uint32_t C0 = 16;
constexpr uint32_t L0_HALF_BYTES = 32 * 1024;
constexpr uint32_t L1_QUARTER_BYTES = 128 * 1024;
