// The queue of a kernel that only copies: each tile is stored from the buffer it was loaded into.
#pragma once

#include "basics.h"

namespace im2cube {

class CopyThroughQueue {
public:
    __aicore__ inline CopyThroughQueue(TPipe& pipe, uint32_t buffers, uint32_t bytes) {
        pipe.InitBuffer(tiles_, buffers, bytes);
    }

    // The kernel supplies CopyIn and CopyOut.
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
