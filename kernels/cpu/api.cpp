#include "api.h"

#include <string_view>

namespace im2cube {
// clang-format off
namespace portable { Kernels run_piece; }
namespace avx2 { Kernels run_piece; }
namespace avx512 { Kernels run_piece; }
namespace neon { Kernels run_piece; }
// clang-format on
}  // namespace im2cube

using namespace im2cube;

Kernels* im2cube_kernels(const char* instruction_set) {
    const std::string_view name = instruction_set;
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512vl");
    if (name == "avx2" && has_avx2) {
        return avx2::run_piece;
    }
    if (has_avx512 &&
        (name == "avx512" || (name == "avx512_bf16" && __builtin_cpu_supports("avx512bf16")))) {
        return avx512::run_piece;
    }
#elif defined(__aarch64__)
    if (name == "neon") {
        return neon::run_piece;
    }
#endif
    return name == "portable" ? portable::run_piece : nullptr;
}

ThreadPool* im2cube_start_pool(Index threads) {
    try {
        return new ThreadPool(threads);
    } catch (const std::exception&) {
        return nullptr;
    }
}

void im2cube_stop_pool(ThreadPool* pool) {
    delete pool;
}

void im2cube_run(ThreadPool* pool, const Program* program, const Buffer* buffers, Index first,
                 Index last, double* stamps) {
    const Job job{*program, buffers, first, last, stamps};
    job.stamp(first);
    pool ? pool->run(job) : job.run_alone();
}
