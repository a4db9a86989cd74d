// The C interface, which cpu/run/native.py calls.
#pragma once

#include "threads.h"

#pragma GCC visibility push(default)
extern "C" {

// The kernels of an instruction set, or null if this build or this processor lacks it.
// "avx512_bf16" names the AVX-512 kernels on a processor that can run their bfloat16 code, and
// a name that ends in "_dot" likewise needs a dot product of bytes.
im2cube::Kernels* im2cube_kernels(const char* instruction_set);

// Starts a pool of threads. Returns null if they cannot be started.
im2cube::ThreadPool* im2cube_start_pool(im2cube::Index threads);
void im2cube_stop_pool(im2cube::ThreadPool* pool);

// Runs stages [first, last). Without a pool, they run on the calling thread.
void im2cube_run(im2cube::ThreadPool* pool, const im2cube::Program* program,
                 const im2cube::Buffer* buffers, im2cube::Index first, im2cube::Index last,
                 double* stamps, double* durations);
}
#pragma GCC visibility pop
