// What the launch stubs use of ACL, and what the stand-in bisheng turns `<<<>>>` into.
#pragma once
#include <cstddef>
#include <cstdint>
#include <type_traits>

using aclError = int;
constexpr aclError ACL_ERROR_INVALID_PARAM = 100000;
using aclrtStream = void*;
enum aclrtLastErrLevel { ACL_RT_THREAD_LEVEL = 0 };

extern "C" aclError aclrtGetLastError(aclrtLastErrLevel level);
extern "C" void stand_in_launch(const char* kernel, void* code, uint32_t blocks, aclrtStream stream,
                                uint8_t* arena, const void* tiling, size_t size);

template <typename Entry>
struct StandInLaunch;

// CANN 9.0 documents only nullptr as the second value, so a literal 0 is refused.
struct OnlyNull {
    template <typename T>
    OnlyNull(T) {
        static_assert(std::is_null_pointer_v<T>, "the second value of <<<>>> must be nullptr");
    }
};

// A user's kernel. The card gets its arguments as they arrive here, each pointer as an offset.
template <typename... P>
struct StandInLaunch<void(uint8_t*, uint8_t*, P...)> {
    const char* kernel;
    void (*code)(uint8_t*, uint8_t*, P...);
    uint32_t blocks;
    OnlyNull reserved;
    aclrtStream stream;

    void operator()(uint8_t* first, uint8_t* second, P... rest) const {
        uint8_t* arena = first - reinterpret_cast<uint64_t>(first) % (uint64_t{1} << 36);
        uint8_t packed[1024] = {};
        size_t size = 0;
        const auto pack = [&](auto value) {
            if constexpr (std::is_pointer_v<decltype(value)>) {
                const uint64_t offset = reinterpret_cast<const uint8_t*>(value) - arena;
                __builtin_memcpy(packed + size, &offset, sizeof offset);
            } else {
                __builtin_memcpy(packed + size, &value, sizeof value);
            }
            size += (sizeof value + 7) / 8 * 8;
        };
        pack(first), pack(second), (pack(rest), ...);
        stand_in_launch(kernel, nullptr, blocks, stream, arena, packed, size);
    }
};

template <typename Tiling>
struct StandInLaunch<void(uint8_t*, Tiling)> {
    const char* kernel;
    void (*code)(uint8_t*, Tiling);
    uint32_t blocks;
    OnlyNull reserved;
    aclrtStream stream;

    void operator()(uint8_t* arena, Tiling tiling) const {
        stand_in_launch(kernel, reinterpret_cast<void*>(code), blocks, stream, arena, &tiling,
                        sizeof tiling);
    }
};
