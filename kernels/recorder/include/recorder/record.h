// The trace that calls append to, and the state of the core being recorded.
#pragma once

#include <utility>

#include "scalar.h"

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
enum Memory { GM, UB, L1, L0A, L0B, L0C, BT, FB, SPR, kMemories };

// A type's kind, as NumPy's letter, 'b' for bfloat16 or 'n' for int4, and its size.
template <typename T>
constexpr int64_t TypeCode() {
    static_assert(sizeof(T) <= 8);
    constexpr char kind = std::is_same_v<T, bfloat16_t>         ? 'b'
                          : std::is_same_v<T, AscendC::int4b_t> ? 'n'
                          : !std::is_integral_v<T>              ? 'f'
                          : std::is_signed_v<T>                 ? 'i'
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
    int64_t atomic_type = 0;  // above its type's code, 1 for a maximum and 2 for a minimum
    bool mask_counts = false;
    int64_t mask_low = -1;
    int64_t mask_high = -1;
    bool has_copy_pad = false;
    int64_t copy_pad_bits = 0;
    int64_t pad_bits = 0;
    Field height = 0;
    Field width = 0;
    Field pads[4] = {};
    Field boundary = 0;
    int64_t quant_pre = -1;  // its scale is a NaN, which the rules refuse
    int64_t table = -1;      // in the Fixpipe buffer
    Field matrices = 0;
    Field src_matrix_stride = 0;
    Field dst_matrix_stride = 0;
};

// The bits of CTRL that are simulated. Python's `Control` has the same.
constexpr uint64_t kRoundsToHf32 = 1ULL << 46;
constexpr uint64_t kKeepsInfinities = 1ULL << 48;
constexpr uint64_t kWrapsIntegers = 1ULL << 59;

struct Core {
    bool cube;
    int64_t block;
    int64_t blocks;
    int64_t sub_block;
    int64_t sub_blocks;
    int64_t serial = 0;  // no two cores of any launches have the same
    const Segment* last_mark = nullptr;
    Registers registers = {};
    // InitSocState leaves these two alone.
    uint64_t control = kKeepsInfinities;
    Field load3d_repeats = 1;
    AscendC::TPipe* pipe = nullptr;
    uint8_t events_from_tpipe[64] = {};  // for each HardEvent, a bit an id
};

#ifndef RECORDER_STATE
#define RECORDER_STATE extern
#endif
RECORDER_STATE Core core;

// Counted code hands the recorder numbers, never the address of a kernel's variable. That would
// keep the variable out of registers, which the chip's instructions do not.
extern "C" {
// Five int64_t follow for each operand, and then one for each value.
void recorder_emit(const char* name, Site site, int64_t operands, int64_t values, ...);
__attribute__((const)) int64_t recorder_is_cube();
__attribute__((const)) int64_t recorder_window();
// Carries out a scalar read or write. `kind` is a packed ScalarKind.
int64_t recorder_scalar(const char* file, int64_t line, int64_t kind, int64_t address,
                        int64_t limit, int64_t bits);
}

struct ScalarKind {
    Memory memory;
    int64_t type;
    bool writes;
    bool cached;

    constexpr int64_t Packed() const { return type << 8 | memory << 2 | writes << 1 | cached; }
    static ScalarKind Of(int64_t packed) {
        return {Memory(packed >> 2 & 15), packed >> 8, bool(packed & 2), bool(packed & 1)};
    }
};

template <typename T>
T Read(Memory memory, int64_t address, int64_t limit, bool cached, Site site) {
    const ScalarKind kind{memory, TypeCode<T>(), false, cached};
    const int64_t bits = recorder_scalar(site.file, site.line, kind.Packed(), address, limit, 0);
    std::remove_cv_t<T> value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename T>
void Write(Memory memory, int64_t address, int64_t limit, bool cached, T value, Site site) {
    const ScalarKind kind{memory, TypeCode<T>(), true, cached};
    recorder_scalar(site.file, site.line, kind.Packed(), address, limit, Bits(value));
}

constexpr size_t kOperandFields = 5;

inline int64_t FieldOf(const Operand& operand, size_t field) {
    const int64_t fields[] = {operand.memory, operand.type, operand.address, operand.limit,
                              operand.bypass_l2};
    return fields[field];
}

template <size_t... F, size_t... V>
void Spread(const char* name, Site site, [[maybe_unused]] const Operand* operands,
            [[maybe_unused]] const int64_t* values, std::index_sequence<F...>,
            std::index_sequence<V...>) {
    recorder_emit(name, site, sizeof...(F) / kOperandFields, sizeof...(V),
                  FieldOf(operands[F / kOperandFields], F % kOperandFields)..., values[V]...);
}

// Python's class for `name` lists the operands and then the values as its fields, in this order.
template <size_t N, size_t M>
void Emit(const char* name, Site site, const Operand (&operands)[N], const int64_t (&values)[M]) {
    Spread(name, site, operands, values, std::make_index_sequence<N * kOperandFields>(),
           std::make_index_sequence<M>());
}
template <size_t N>
void Emit(const char* name, Site site, const Operand (&operands)[N]) {
    Spread(name, site, operands, nullptr, std::make_index_sequence<N * kOperandFields>(),
           std::index_sequence<>());
}
template <size_t M>
void Emit(const char* name, Site site, std::nullptr_t, const int64_t (&values)[M]) {
    Spread(name, site, nullptr, values, std::index_sequence<>(), std::make_index_sequence<M>());
}
inline void Emit(const char* name, Site site) {
    recorder_emit(name, site, 0, 0);
}

}  // namespace recorder

#define ASCEND_IS_AIC (::recorder::recorder_is_cube())
#define ASCEND_IS_AIV (!::recorder::recorder_is_cube())
#define RECORDER_SITE ::recorder::Site site = ::recorder::Site::Here()

// The compiler's own calls for CTRL.
inline int64_t get_ctrl() {
    return recorder::core.control;
}
inline void set_ctrl(uint64_t value, RECORDER_SITE) {
    recorder::core.control = value;
    recorder::Emit("set_ctrl", site, nullptr, {static_cast<int64_t>(value)});
}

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
inline int64_t GetTaskRatio() {
    return GetTaskRation();
}
inline int64_t GetSubBlockNum() {
    return GetTaskRation();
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
