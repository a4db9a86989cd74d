// The trace that calls append to, and the state of the core being recorded.
#pragma once

#include <initializer_list>

#include "types.h"

namespace AscendC {
class TPipe;
}

namespace recorder {

struct Site {
    static Site Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
        return {file, line};
    }
    const char* file;
    int line;
};

// A parameter that CANN declares with 8 or 16 bits. There a larger value silently wraps; here it
// stays whole, for the rules to refuse.
using Field = uint32_t;

// Numbered as `Memory` is in Python.
enum Memory { GM, UB, L1, L0A, L0B, L0C, BT, kMemories };

// A type's kind, as NumPy's letter or 'b' for bfloat16, and its size.
template <typename T>
constexpr int64_t TypeCode() {
    static_assert(sizeof(T) <= 8);
    constexpr char kind = std::is_same_v<T, bfloat16_t> ? 'b'
                          : !std::is_integral_v<T>      ? 'f'
                          : std::is_signed_v<T>         ? 'i'
                                                        : 'u';
    return kind << 8 | sizeof(T);
}

template <typename T>
int64_t Bits(const T& value) {
    int64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    return bits;
}

struct Operand {
    Memory memory;
    int64_t type;
    int64_t address;
    int64_t limit;
    bool bypass_l2;
};

// Registers that one call sets and later ones depend on. Records carry their values.
struct Registers {
    int64_t atomic_type = 0;
    bool mask_counts = false;
    int64_t mask_low = -1;
    int64_t mask_high = -1;
    bool has_copy_pad = false;
    int64_t copy_pad_bits = 0;
    int64_t pad_bits = 0;
    Field height = 0;
    Field width = 0;
    Field pads[4] = {};
};

struct Core {
    bool cube;
    int64_t block;
    int64_t blocks;
    int64_t sub_block;
    int64_t sub_blocks;
    Registers registers = {};
    AscendC::TPipe* pipe = nullptr;
    uint8_t events_from_tpipe[64] = {};  // for each HardEvent, a bit an id
};

extern Core core;

// Python's class for `name` lists the operands and then the values as its fields, in this order.
void Emit(const char* name, Site site, std::initializer_list<Operand> operands = {},
          std::initializer_list<int64_t> values = {});
void Emit(const char* name, Site site, const Operand* operands, size_t operand_count,
          const int64_t* values, size_t value_count);

}  // namespace recorder

#define ASCEND_IS_AIC (::recorder::core.cube)
#define ASCEND_IS_AIV (!::recorder::core.cube)
#define RECORDER_SITE ::recorder::Site site = ::recorder::Site::Here()

namespace AscendC {

inline int64_t GetBlockNum() {
    return recorder::core.blocks;
}
inline int64_t GetSubBlockIdx() {
    return recorder::core.sub_block;
}
inline int64_t GetTaskRation() {
    return recorder::core.sub_blocks;
}
inline int64_t GetBlockIdx() {
    return recorder::core.block * GetTaskRation() + GetSubBlockIdx();
}
// A card stops the core here. The recording goes on, and the simulator refuses it.
inline void Trap(RECORDER_SITE) {
    recorder::Emit("the kernel calls Trap", site);
}
inline void InitSocState() {
    recorder::core.registers = {};
}

}  // namespace AscendC
