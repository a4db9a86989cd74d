// Debugging calls, and the constants and small functions that kernels take from CANN's headers.
#pragma once

#include "sync.h"
#include "tensor.h"

// The launch's index of this core. Unlike GetBlockIdx(), it is the same on both Vector cores of a
// group.
inline const int64_t& block_idx = ::recorder::core.block;
inline const int64_t& block_num = ::recorder::core.blocks;
#define g_coreType (ASCEND_IS_AIC ? ::AscendC::AIC : ::AscendC::AIV)

// A failed assertion is recorded. As after a Trap, the recording goes on, and the simulator refuses
// it.
#define ascendc_assert(condition, ...) \
    ((condition)                       \
         ? void()                      \
         : ::recorder::Emit("ascendc_assert(" #condition ") fails", ::recorder::Site::Here()))
#if defined(RECORDER_LIVE) && !defined(assert)
#define assert ascendc_assert
#endif
// As on a card, these two check nothing.
#define ASCENDC_ASSERT(...)
#define ASSERT(...)

// dprintf has no buffer, unlike printf, so a line is out before any fault that follows it.
extern "C" int dprintf(int file, const char* format, ...);

namespace recorder {

template <typename T>
using Printed =
    std::conditional_t<std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t>, float, T>;

// As in CANN, a dump waits for all that came before it.
inline void Dump(const Operand& tensor, uint32_t label, uint32_t count, Site site) {
    AscendC::PipeBarrier<PIPE_ALL>(site);
    Emit("DumpTensor", site, {tensor}, {label, count});
    AscendC::PipeBarrier<PIPE_ALL>(site);
}

}  // namespace recorder

namespace AscendC {

constexpr int32_t MIX = 0;
constexpr int32_t AIC = 1;
constexpr int32_t AIV = 2;
constexpr int32_t DEFAULT_BLK_STRIDE = 1;
constexpr int32_t DEFAULT_REPEAT_STRIDE = 8;
constexpr int32_t DEFAULT_C0_SIZE = 32;
constexpr int32_t ONE_REPEAT_BYTE_SIZE = 256;
constexpr int32_t MAX_REPEAT_TIMES = 255;
constexpr int32_t PAD_SIZE = 4;

constexpr uint32_t DivCeil(uint32_t a, uint32_t b) {
    return (a + b - 1) / b;
}
constexpr int32_t CeilDivision(int32_t a, int32_t b) {
    return b == 0 ? 0 : (a + b - 1) / b;
}
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) {
    return DivCeil(a, b) * b;
}
constexpr int16_t GetDataBlockSizeInBytes() {
    return ONE_BLK_SIZE;
}

template <bool condition, typename T, typename U>
using Conditional = std::conditional<condition, T, U>;

template <typename... Values>
void printf(const char* format, Values... values) {
    dprintf(1, format, static_cast<recorder::Printed<Values>>(values)...);
}
template <typename... Values>
void PRINTF(const char* format, Values... values) {
    printf(format, values...);
}

template <typename T, template <typename> class Tensor>
void DumpTensor(const Tensor<T>& tensor, uint32_t desc, uint32_t dumpSize, RECORDER_SITE) {
    recorder::Dump(tensor, desc, dumpSize, site);
}

// A kernel is timed only after it has run, so it has no clock to read.
inline int64_t GetSystemCycle() {
    return 0;
}

// These act only where CANN joins several kernels into one.
inline void SetNextTaskStart() {}
inline void WaitPreTaskEnd() {}

}  // namespace AscendC
