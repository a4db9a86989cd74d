find_package(Threads REQUIRED)
set(OPTIMIZE -O2 CACHE STRING "Sanitized builds compile sooner at a lower level")
#Only explicit multiply - adds fuse, so an element rounds alike in every tile shape.
add_compile_options(${OPTIMIZE} -ffp-contract=off -fvisibility=hidden -Wall -Wextra)
add_library(im2cube_cpu SHARED api.cpp threads.cpp)
target_link_libraries(im2cube_cpu PRIVATE Threads::Threads)
set_target_properties(im2cube_cpu PROPERTIES SUFFIX .so)

include(../registry.cmake)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
register(Kernel int64_t "^inline void run[(]const ([A-Za-z0-9]+)&" ${here} ops/*.h)
register(Activation int64_t "^INLINE Vec ([a-z0-9_]+)[(]Vec x, float" ${here} activations/*.h)
include_directories(${here} ${generated})

include(CheckCXXSourceCompiles)

# Sets HAS_<name> and defines BUILT_<name>, if the compiler and its assembler take the statement.
function(probe name statement)
    list(JOIN ARGN " " CMAKE_REQUIRED_FLAGS)
    check_cxx_source_compiles("${preamble}\n int main() { ${statement}; }" HAS_${name})
    if(HAS_${name})
        add_compile_definitions(BUILT_${name})
    else()
        message(WARNING "This compiler lacks ${name}, so the cpu device is built without it.")
    endif()
endfunction()

# Builds every kernel once more, with the given compiler flags.
function(add_instruction_set name)
    add_library(cpu_${name} OBJECT kernels.cpp)
    set_target_properties(cpu_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_definitions(cpu_${name} PRIVATE INSTRUCTION_SET=${name})
    target_compile_options(cpu_${name} PRIVATE ${ARGN})
    target_link_libraries(im2cube_cpu PRIVATE cpu_${name})
endfunction()

# Portable goes first: the linker keeps the first copy of an inline function that they all use.
add_instruction_set(portable -DPORTABLE)
if(PORTABLE_ONLY)  # for ThreadSanitizer, to which all are alike
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(preamble "#include <immintrin.h>\n __m256 y; __m512 z; __m512i i;")
    set(avx2 -mavx2 -mfma)
    set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
    probe(avx2 "y = _mm256_fmadd_ps(y, y, y)" ${avx2})
    probe(avx512 "i = _mm512_add_epi16(i, i)" ${avx512})
    probe(avx2_dot "asm(\"{vex} vpdpbusd %ymm0, %ymm0, %ymm0\")" ${avx2})
    if(HAS_avx2)
        add_instruction_set(avx2 ${avx2})
    endif()
    if(HAS_avx512)
        probe(avx512_bf16 "z = _mm512_dpbf16_ps(z, __m512bh(i), __m512bh(i));
            return __builtin_cpu_supports(\"avx512bf16\")" ${avx512} -mavx512bf16)
        probe(avx512_dot "asm(\"vpdpbusd %zmm0, %zmm0, %zmm0\");
            return __builtin_cpu_supports(\"avx512vnni\")" ${avx512})
        add_instruction_set(avx512 ${avx512} $<$<BOOL:${HAS_avx512_bf16}>:-mavx512bf16>)
    endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    add_instruction_set(neon)  # every 64-bit Arm compiler has it
    target_compile_definitions(im2cube_cpu PRIVATE BUILT_neon)
    probe(neon_dot "asm(\".arch armv8.2-a+dotprod; sdot v0.4s, v0.16b, v0.16b\")")
endif()

install(TARGETS im2cube_cpu LIBRARY DESTINATION ${BUNDLE})
# Python reads the structs, enums and constants from the headers.
install(DIRECTORY ./ ${generated} DESTINATION ${BUNDLE}/cpu FILES_MATCHING PATTERN *.h)
