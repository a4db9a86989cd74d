// The Vector unit's mask register, and the record that every masked instruction makes.
#pragma once

#include "tensor.h"

namespace AscendC {

enum class MaskMode : uint8_t { NORMAL, COUNTER };
constexpr uint64_t MASK_PLACEHOLDER = 0;
constexpr uint64_t MASK_PLACEHOLDER_LIST[2] = {};

}  // namespace AscendC

namespace recorder {

// Either form of mask argument: a number of lanes, or a bit for each.
class Mask {
public:
    template <typename Lanes, typename = std::enable_if_t<std::is_convertible_v<Lanes, uint64_t>>>
    Mask(Lanes lanes) : low_(static_cast<int64_t>(lanes)), high_(0), is_number_(true) {}
    Mask(const uint64_t* bits) : low_(bits[0]), high_(bits[1]), is_number_(false) {}

    void Set(size_t element_bytes, Site site) const {
#ifdef __clang__  // any compiler may record, but only clang's counts are used
        if (is_number_ && !__builtin_constant_p(low_)) {
            ChargeMask();
        }
#endif
        Write(low_, high_, is_number_, element_bytes, site);
    }

private:
    static void Write(int64_t low, int64_t high, int64_t is_number, size_t element_bytes,
                      Site site);

    int64_t low_;
    int64_t high_;
    bool is_number_;
};

inline int64_t WidestBytes(const Operand* operands, size_t count) {
    int64_t bytes = 0;
    for (size_t i = 0; i < count; ++i) {
        bytes = (operands[i].type & 0xff) > bytes ? operands[i].type & 0xff : bytes;
    }
    return bytes;
}

// More int64_t follow: five for each operand, the repeats or the count, the scalar, the
// option, and in the repeat form two strides for each operand.
extern "C" void recorder_vector(const char* name, Site site, int64_t operands, int64_t counts, ...);

// One Vector call. Strides are in datablocks: within a repeat and between repeats, for each
// operand.
template <size_t N>
class VectorCall {
public:
    VectorCall(const char* name, const Operand (&operands)[N], int64_t scalar = 0,
               int64_t option = 0)
        : name_(name), operands_(operands), scalar_(scalar), option_(option) {}

    void Repeat(const Mask& mask, bool set_mask, int64_t repeats, const int64_t (&strides)[2 * N],
                Site site) const {
        if (set_mask) {
            mask.Set(WidestBytes(operands_, N), site);
        }
        Record(false, repeats, strides, Fields(), std::make_index_sequence<2 * N>(), site);
    }

    // The count form, which leaves the mask full and in normal mode.
    void Count(int64_t count, Site site) const {
        Record(true, count, nullptr, Fields(), std::index_sequence<>(), site);
    }

private:
    using Fields = std::make_index_sequence<N * kOperandFields>;

    template <size_t... F, size_t... S>
    void Record(bool counts, int64_t size, [[maybe_unused]] const int64_t* strides,
                std::index_sequence<F...>, std::index_sequence<S...>, Site site) const {
        recorder_vector(name_, site, N, counts,
                        FieldOf(operands_[F / kOperandFields], F % kOperandFields)..., size,
                        scalar_, option_, strides[S]...);
    }

    const char* name_;
    const Operand* operands_;  // a temporary of the same expression
    int64_t scalar_;
    int64_t option_;
};

}  // namespace recorder

namespace AscendC {

inline void SetMaskCount(RECORDER_SITE) {
    recorder::core.registers.mask_counts = true;
    recorder::Emit("SetMaskCount", site);
}

inline void SetMaskNorm(RECORDER_SITE) {
    recorder::core.registers.mask_counts = false;
    recorder::Emit("SetMaskNorm", site);
}

template <typename T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(uint64_t maskHigh, uint64_t maskLow, RECORDER_SITE) {
    const uint64_t bits[] = {maskLow, maskHigh};
    recorder::Mask(bits).Set(sizeof(T), site);
    recorder::Emit("SetVectorMask", site);
}

template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(int32_t len, RECORDER_SITE) {
    if (mode == MaskMode::COUNTER) {
        return SetVectorMask<T>(0, len, site);
    }
    recorder::Mask(len).Set(sizeof(T), site);
    recorder::Emit("SetVectorMask", site);
}

inline void ResetMask(RECORDER_SITE) {
    SetVectorMask<half>(UINT64_MAX, UINT64_MAX, site);
}

}  // namespace AscendC
