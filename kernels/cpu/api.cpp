#include "api.h"

#include <string_view>

#ifdef BUILT_avx2_dot
#include <cpuid.h>
#endif
#if defined(BUILT_neon_dot) && defined(__linux__)
#include <sys/auxv.h>
#endif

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
#ifdef BUILT_avx2
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (name == "avx2" && has_avx2) {
        return avx2::run_piece;
    }
#endif
#ifdef BUILT_avx2_dot
    unsigned eax = 0, unused;  // older compilers have no name for AVX-VNNI
    if (name == "avx2_dot" && has_avx2 &&
        __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) && eax & 1 << 4) {
        return avx2::run_piece;
    }
#endif
#ifdef BUILT_avx512
    const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512vl");
    if (name == "avx512" && has_avx512) {
        return avx512::run_piece;
    }
#endif
#ifdef BUILT_avx512_bf16
    if (name == "avx512_bf16" && has_avx512 && __builtin_cpu_supports("avx512bf16")) {
        return avx512::run_piece;
    }
#endif
#ifdef BUILT_avx512_dot
    if (name == "avx512_dot" && has_avx512 && __builtin_cpu_supports("avx512vnni")) {
        return avx512::run_piece;
    }
#endif
#if defined(BUILT_neon_dot) && defined(__linux__)
    if (name == "neon_dot" && getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
        return neon::run_piece;
    }
#endif
#ifdef BUILT_neon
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
                 Index last, double* stamps, double* durations) {
    const Job job{*program, buffers, first, last, stamps, durations};
    job.stamp(first);
    pool ? pool->run(job) : job.run_alone();
}
