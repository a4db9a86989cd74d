// What surrounds a kernel's entry: its kind, its tiling, and how the simulator calls it.
#pragma once

#include "record.h"

// CANN compiles a kernel twice, with one of these set. Here one build serves both kinds of core,
// so only ASCEND_IS_AIC and ASCEND_IS_AIV can tell them apart.
#pragma GCC poison __DAV_C220_CUBE__ __DAV_C220_VEC__ __DAV_CUBE__ __DAV_VEC__

// The simulator finds the kind in the preprocessed text.
enum KernelMetaType {
    KERNEL_TYPE_AIV_ONLY,
    KERNEL_TYPE_AIC_ONLY,
    KERNEL_TYPE_MIX_AIV_1_0,
    KERNEL_TYPE_MIX_AIC_1_0,
    KERNEL_TYPE_MIX_AIC_1_1,
    KERNEL_TYPE_MIX_AIC_1_2,
};
#define KERNEL_TASK_TYPE_DEFAULT(type) static_assert(sizeof(type), "KERNEL_TASK_TYPE_DEFAULT")

// The alias is named for the compiler's message, where a kernel has not registered its struct.
#define REGISTER_TILING_DEFAULT(Struct) using the_struct_given_to_REGISTER_TILING_DEFAULT = Struct
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
    Struct name = *reinterpret_cast<const Struct*>(address)
#define GET_TILING_DATA(name, address) \
    GET_TILING_DATA_WITH_STRUCT(the_struct_given_to_REGISTER_TILING_DEFAULT, name, address)
#define GET_TILING_DATA_MEMBER(Struct, member, name, address) \
    auto name = reinterpret_cast<const Struct*>(address)->member

namespace recorder {

// A kernel, called with the address of each argument.
struct Entry {
    void (*call)(void* const* arguments);
    int64_t count;
    const int64_t* parameters;  // for each, its size times 256, plus a letter for its kind
};

template <typename T>
constexpr int64_t kParameter = sizeof(T) << 8 | (std::is_pointer_v<T>          ? 'p'
                                                 : std::is_floating_point_v<T> ? 'f'
                                                 : std::is_scalar_v<T>         ? 'i'
                                                                               : 's');

template <auto kernel, typename = decltype(kernel)>
struct EntryOf;

template <auto kernel, typename... P>
struct EntryOf<kernel, void (*)(P...)> {
    template <size_t... I>
    static void Spread([[maybe_unused]] void* const* arguments, std::index_sequence<I...>) {
        kernel(*static_cast<P*>(arguments[I])...);
    }
    static void Call(void* const* arguments) { Spread(arguments, std::index_sequence_for<P...>()); }
    static constexpr int64_t parameters[] = {kParameter<P>..., 0};
    static constexpr Entry entry = {Call, sizeof...(P), parameters};
};

}  // namespace recorder
