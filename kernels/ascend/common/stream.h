// The queues that a Vector kernel's tiles pass through.
#pragma once

#include "basics.h"

namespace im2cube {

// The two queues of a kernel that computes. With two buffers each, one tile loads and another is
// stored while a third is computed.
template <typename In, typename Out>
class TileStream {
public:
    // Sizes are in elements.
    __aicore__ inline TileStream(TPipe& pipe, uint32_t buffers, uint32_t inSize, uint32_t outSize) {
        pipe.InitBuffer(inputs_, buffers, inSize * sizeof(In));
        pipe.InitBuffer(results_, buffers, outSize * sizeof(Out));
    }

    // Takes one tile through the kernel's CopyIn, Compute and CopyOut. `tile` says where it lies.
    template <typename Kernel, typename Tile>
    __aicore__ inline void Push(Kernel& kernel, const Tile& tile) {
        LocalTensor<In> input = inputs_.template AllocTensor<In>();
        kernel.CopyIn(input, tile);
        inputs_.EnQue(input);

        input = inputs_.template DeQue<In>();
        LocalTensor<Out> result = results_.template AllocTensor<Out>();
        kernel.Compute(result, input, tile);
        results_.EnQue(result);
        inputs_.FreeTensor(input);

        result = results_.template DeQue<Out>();
        kernel.CopyOut(result, tile);
        results_.FreeTensor(result);
    }

private:
    TQue<TPosition::VECIN, 1> inputs_;
    TQue<TPosition::VECOUT, 1> results_;
};

// The queue of a kernel that only copies: each tile is stored from the buffer it was loaded into.
class CopyThroughQueue {
public:
    __aicore__ inline CopyThroughQueue(TPipe& pipe, uint32_t buffers, uint32_t bytes) {
        pipe.InitBuffer(tiles_, buffers, bytes);
    }

    // Takes one tile through the kernel's CopyIn and CopyOut.
    template <typename Kernel, typename Tile>
    __aicore__ inline void Push(Kernel& kernel, const Tile& tile) {
        LocalTensor<uint8_t> bytes = tiles_.AllocTensor<uint8_t>();
        kernel.CopyIn(bytes, tile);
        tiles_.EnQue(bytes);

        bytes = tiles_.DeQue<uint8_t>();
        kernel.CopyOut(bytes, tile);
        tiles_.FreeTensor(bytes);
    }

private:
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> tiles_;
};

}  // namespace im2cube
