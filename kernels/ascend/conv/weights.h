// The right matrix and the bias, from GM to L1 by blocks.
#pragma once

#include "items.h"
#include "tiles.h"

namespace im2cube {

template <typename T, typename Bias>
class WeightLoader {
public:
    __aicore__ inline WeightLoader(TPipe& pipe, GM_ADDR arena, const ConvTiling& tiling)
        : tiling_(tiling),
          weights_(InArena<T>(arena, tiling.weights)),
          bias_(InArena<Bias>(arena, tiling.bias)),
          l1Weights_(pipe, tiling.blockGroups * tiling.blockColumns * tiling.blockDepth,
                     tiling.buffers),
          l1Bias_(pipe, tiling.blockGroups * tiling.blockColumns, tiling.buffers),
          flags_(tiling.buffers) {}

    __aicore__ inline void Close() { flags_.Close(); }

    // Loads an item's block from depth `k` on into L1, unless it is there. A block that is cut in
    // depth is one tile wide.
    __aicore__ inline void Fetch(const ConvItem& item, uint32_t k) {
        const uint32_t column = item.Columns().first;
        if (column == column_ && k == k_) {
            return;
        }
        column_ = column;
        k_ = k;
        const uint32_t width = item.Groups().count * item.Columns().count;
        flags_.Next();
        l1Weights_.Swap();
        l1Bias_.Swap();
        DataCopy(l1Weights_.At(),
                 weights_[static_cast<uint64_t>(column) * tiling_.depth + k * width],
                 width * MinOf(tiling_.blockDepth, tiling_.depth - k));
        if (k == 0) {
            DataCopy(l1Bias_.At(), bias_[column], width);
        }
        flags_.Publish();
    }

    // A tile's weights from depth `k` on. Columns count over all groups.
    __aicore__ inline LocalTensor<T> WeightsAt(const Interval& columns, uint32_t k) const {
        return l1Weights_.At((columns.first - column_) * tiling_.depth + (k - k_) * columns.count);
    }

    __aicore__ inline LocalTensor<Bias> BiasAt(uint32_t column) const {
        return l1Bias_.At(column - column_);
    }

private:
    const ConvTiling& tiling_;
    GlobalTensor<T> weights_;
    GlobalTensor<Bias> bias_;
    Buffers<TPosition::B1, T> l1Weights_;
    Buffers<TPosition::C1, Bias> l1Bias_;
    PingPong<HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2, 2> flags_;
    // Where the newest buffer starts.
    uint32_t column_ = NOTHING;
    uint32_t k_ = 0;
};

}  // namespace im2cube
