// Every kernel, compiled once for each instruction set. A kernel is a header in ops/ with a struct
// of arguments, whose fields are all 8 bytes wide, and an `inline void run` that takes the struct.
#include <array>
#include <numeric>

#include "activation.h"
#include "copies.h"
#include "gemm.h"
#include "gemm_pairs.h"
#include "geometry.h"
#include "integer_gemm.h"

namespace im2cube::INSTRUCTION_SET {

// Included here, so that each kernel is in the namespace and sees the headers above.
#include "kernel_list.h"

template <class Layer>
void kernel(const void* arguments, const Piece& piece, const Memory& memory) {
    run(*static_cast<const Layer*>(arguments), piece, memory);
}

void run_piece(const Index* layer, const Piece& piece, const Memory& memory) {
#define ENTRY(Layer) kernel<Layer>,
    static constexpr std::array kKernels{FOR_EACH_KERNEL(ENTRY)};
    kKernels.at (*layer)(layer + 1, piece, memory);
}

}  // namespace im2cube::INSTRUCTION_SET
