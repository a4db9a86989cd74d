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
