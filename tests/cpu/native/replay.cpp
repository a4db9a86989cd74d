// Runs a program that machines.py wrote to standard input, where Python cannot: under an
// emulator or a sanitizer. Prints the bytes of its outputs.
//
// Each buffer is an allocation of its exact size, so AddressSanitizer sees any overrun. Two
// callers share one pool, so ThreadSanitizer sees the pool both with and without contention.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "api.h"

using namespace im2cube;
using Bytes = std::vector<char>;

template <class T>
std::vector<T> read_array() {
    Index size = 0;
    if (std::fread(&size, sizeof size, 1, stdin) != 1) {
        std::abort();
    }
    std::vector<T> array(size / sizeof(T));
    if (size && std::fread(array.data(), size, 1, stdin) != 1) {
        std::abort();
    }
    return array;
}

struct BufferInfo {
    Index size, per_thread, is_output;
    Index owner, offset;  // the buffer whose memory it uses, which may be itself
    Index origins;
};

int main(int, char** arguments) {
    const Index threads = std::atoi(arguments[2]);
    const auto layers = read_array<Index>();
    const auto pieces = read_array<Piece>();
    const auto tasks = read_array<Index>();
    const auto stages = read_array<Index>();
    const auto infos = read_array<BufferInfo>();
    std::vector<Bytes> initial;
    for (const BufferInfo& info : infos) {
        initial.push_back(read_array<char>());
        initial.back().resize(info.size * (info.per_thread ? threads : 1), char(0xff));  // NaNs
    }
    const Program program{im2cube_kernels(arguments[1]), layers.data(), pieces.data(), tasks.data(),
                          stages.data()};
    ThreadPool* pool = im2cube_start_pool(threads);

    const auto run = [&] {
        std::vector<Bytes> memory = initial;
        std::vector<Buffer> buffers;
        for (std::size_t i = 0; i < infos.size(); ++i) {
            buffers.push_back({Index(memory[infos[i].owner].data()) + infos[i].offset,
                               infos[i].per_thread ? infos[infos[i].owner].size : 0,
                               infos[i].origins});
        }
        std::vector<double> stamps(stages.size()), durations(pieces.size());
        im2cube_run(pool, &program, buffers.data(), 0, stages.size() - 1, stamps.data(),
                    durations.data());
        Bytes outputs;
        for (std::size_t i = 0; i < infos.size(); ++i) {
            if (infos[i].is_output) {
                outputs.insert(outputs.end(), memory[i].begin(), memory[i].end());
            }
        }
        return outputs;
    };
    Bytes rival_outputs;
    std::thread rival([&] { rival_outputs = run(); });
    const Bytes outputs = run();
    rival.join();
    im2cube_stop_pool(pool);
    std::fwrite(outputs.data(), 1, outputs.size(), stdout);
    return outputs == rival_outputs ? EXIT_SUCCESS : EXIT_FAILURE;
}
