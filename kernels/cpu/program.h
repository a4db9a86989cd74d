// A program as Python hands it over. Stages run in order, the tasks of a stage run on any
// threads, and the pieces of a task run in order on one.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace im2cube {

using Index = std::int64_t;

[[noreturn]] inline void unknown_code(const char* what, long long code) {
    std::fprintf(stderr, "im2cube: unknown %s %lld\n", what, code);
    std::abort();
}

// A rectangle of one layer's work. Each kernel says what its rows and columns are.
struct Piece {
    Index layer;  // where in Program::layers its kernel number and arguments begin
    Index begin, end;
    Index first_column, last_column;
    Index band;  // its number, in a stage that has line buffers
};

struct Buffer {
    Index address;
    Index thread_stride;  // non-zero for scratch, of which each thread has its own
    // A line buffer holds only a part of its tensor. This buffer says, for each band, at which
    // byte that part begins. It is negative for any other.
    Index origins;
};

// The buffers of a run as one thread sees them.
struct Memory {
    const Buffer* buffers;
    Index thread, band;

    bool is_line_buffer(Index buffer) const { return buffers[buffer].origins >= 0; }

    template <class T = float>
    T* at(Index buffer) const {
        const Buffer& found = buffers[buffer];
        Index address = found.address + thread * found.thread_stride;
        if (found.origins >= 0) {
            address -= reinterpret_cast<const Index*>(buffers[found.origins].address)[band];
        }
        return reinterpret_cast<T*>(address);
    }
};

// Runs a piece on one instruction set. `layer` points at a KernelKind, and then its arguments.
using Kernels = void(const Index* layer, const Piece&, const Memory&);

struct Program {
    Kernels* kernels;
    const Index* layers;
    const Piece* pieces;
    const Index* tasks;   // the first piece of each task, and then the number of pieces
    const Index* stages;  // the first task of each stage, and then the number of tasks
};

}  // namespace im2cube
