// Chip facts, index arithmetic and type dispatch that every kernel shares.
#pragma once

#include "kernel_operator.h"
#include "variants.h"

namespace im2cube {

using namespace AscendC;

constexpr uint32_t DATABLOCK_BYTES = 32;
constexpr uint32_t REPEAT_BYTES = 256;
constexpr uint32_t REPEAT_DATABLOCKS = REPEAT_BYTES / DATABLOCK_BYTES;
constexpr uint32_t REPEAT_FLOATS = 64;
constexpr uint32_t MAX_REPEATS = 255;
constexpr uint32_t FRACTAL_ROWS = 16;

// C0: the number of elements in one datablock.
template <typename T>
constexpr uint32_t C0_OF = DATABLOCK_BYTES / sizeof(T);

template <typename T, typename U>
constexpr bool SAME = false;
template <typename T>
constexpr bool SAME<T, T> = true;

template <bool CONDITION, typename Then, typename Else>
struct TypeIf {
    using Type = Then;
};
template <typename Then, typename Else>
struct TypeIf<false, Then, Else> {
    using Type = Else;
};

__aicore__ inline uint32_t MinOf(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}
__aicore__ inline uint32_t MaxOf(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}
__aicore__ inline uint32_t DivUp(uint32_t a, uint32_t b) {
    return (a + b - 1) / b;
}
__aicore__ inline uint32_t RoundUp(uint32_t a, uint32_t b) {
    return DivUp(a, b) * b;
}

struct Interval {
    uint32_t first;
    uint32_t count;

    __aicore__ inline uint32_t End() const { return first + count; }
};

// Cuts [0, total) into pieces of `size`. The last may be short, and any after it is empty.
__aicore__ inline Interval Piece(uint32_t index, uint32_t size, uint32_t total) {
    const uint32_t first = MinOf(index * size, total);
    return {first, MinOf(size, total - first)};
}

// One core's even share of [0, total). A chain runs on all cores, so some may get nothing.
__aicore__ inline Interval Share(uint32_t total, uint32_t cores, uint32_t core = GetBlockIdx()) {
    if (core >= cores) {
        return {0, 0};
    }
    const uint32_t each = total / cores;
    const uint32_t spare = total % cores;
    return {core * each + MinOf(core, spare), each + (core < spare ? 1 : 0)};
}

// This Vector core's half of what its group has.
__aicore__ inline Interval HalfOfGroup(const Interval& shared) {
    const Interval mine = Share(shared.count, 2, GetBlockIdx() % 2);
    return {shared.first + mine.first, mine.count};
}

// This Vector core's tiles. Under a split each group has `groupTiles` of them; with 0, all share.
__aicore__ inline Interval TilesOfCore(uint32_t tiles, uint32_t groupTiles, uint32_t cores) {
    return groupTiles == 0 ? Share(tiles, cores)
                           : HalfOfGroup(Piece(GetBlockIdx() / 2, groupTiles, tiles));
}

template <typename T>
__aicore__ inline GlobalTensor<T> InArena(GM_ADDR arena, uint64_t offset) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(arena + offset));
    return tensor;
}

template <typename T>
__aicore__ inline LocalTensor<T> NewTile(TPipe& pipe, uint32_t size) {
    TBuf<TPosition::VECCALC> memory;
    pipe.InitBuffer(memory, size * sizeof(T));
    return memory.template Get<T>();
}

// Makes the event's second pipe wait for all that the first has been given.
template <HardEvent EVENT>
__aicore__ inline void Await() {
    SetFlag<EVENT>(EVENT_ID0);
    WaitFlag<EVENT>(EVENT_ID0);
}

// Sets the registers that the kernels rely on and TPipe leaves alone. They keep whatever the core's
// last kernel left in them, which may have been another library's. Every entry point calls this.
__aicore__ inline void SetRegisters() {
    // Bits of CTRL. CANN 9.0 has no call for the last, so all are set as its own calls do it.
    constexpr uint64_t ROUNDS_TO_HF32 = 1ULL << 46;
    constexpr uint64_t KEEPS_INFINITIES = 1ULL << 48;
    constexpr uint64_t WRAPS_INTEGERS = 1ULL << 59;
    set_ctrl((get_ctrl() | KEEPS_INFINITIES) & ~(ROUNDS_TO_HF32 | WRAPS_INTEGERS));
    if ASCEND_IS_AIC {
        SetLoadDataRepeat(LoadDataRepeatParam());  // once
    }
}

enum class ElementType : uint32_t { FP16, BF16, FP32, INT8, UINT8 };

// Builds Kernel<T> from the arguments and runs it. Every switch on a code traps on an unknown one.
template <template <typename> class Kernel, typename Tiling, typename... More>
__aicore__ inline void ForType(ElementType type, TPipe& pipe, GM_ADDR arena, const Tiling& tiling,
                               More... more) {
    IM2CUBE_VARIANT(Tiling, type, ElementType::FP16,
                    Kernel<half>(pipe, arena, tiling).Process(more...));
    IM2CUBE_VARIANT(Tiling, type, ElementType::BF16,
                    Kernel<bfloat16_t>(pipe, arena, tiling).Process(more...));
    IM2CUBE_VARIANT(Tiling, type, ElementType::FP32,
                    Kernel<float>(pipe, arena, tiling).Process(more...));
    Trap();
}

}  // namespace im2cube
