// The right matrix, the bias and any scales, from GM to L1 by panels.
#pragma once

#include "items.h"
#include "tiles.h"

namespace im2cube {

template <typename Types>
class WeightLoader {
    using T = typename Types::Weight;
    using Bias = typename Types::Accumulator;

public:
    __aicore__ inline WeightLoader(TPipe& pipe, GM_ADDR arena, const ConvTiling& tiling)
        : tiling_(tiling),
          weights_(InArena<T>(arena, tiling.weights)),
          bias_(InArena<Bias>(arena, tiling.bias)),
          l1Weights_(pipe, PanelWidth() * tiling.panelDepth, tiling.buffers),
          l1Bias_(pipe, PanelWidth() * (1 + Types::SCALE_SIZE), tiling.buffers),
          flags_(tiling.buffers),
          scaleFlags_(Types::IS_QUANTIZED ? tiling.buffers : 1) {}

    __aicore__ inline void Close() {
        flags_.Close();
        scaleFlags_.Close();
    }

    // Loads an item's panel from depth `k` on into L1, unless it is there. A panel that is cut in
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
        DataCopy(l1Weights_.At(),
                 weights_[static_cast<uint64_t>(column) * tiling_.depth + k * width],
                 width * MinOf(tiling_.panelDepth, tiling_.depth - k));
        if (k == 0) {
            l1Bias_.Swap();
            DataCopy(l1Bias_.At(), bias_[column], width);
            FetchScales(column, width);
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

    __aicore__ inline LocalTensor<Bias> ScalesAt(uint32_t column) const {
        return l1Bias_.At(PanelWidth() + (column - column_) * Types::SCALE_SIZE);
    }

private:
    __aicore__ inline uint32_t PanelWidth() const {
        return tiling_.panelGroups * tiling_.panelColumns;
    }

    // The FIX pipe reads them, so they have flags of their own.
    __aicore__ inline void FetchScales(uint32_t column, uint32_t width) {
        if constexpr (Types::IS_QUANTIZED) {
            scaleFlags_.Next();
            DataCopy(ScalesAt(column),
                     bias_[tiling_.groups * tiling_.groupColumns + column * Types::SCALE_SIZE],
                     width * Types::SCALE_SIZE);
            scaleFlags_.Publish();
        }
    }

    const ConvTiling& tiling_;
    GlobalTensor<T> weights_;
    GlobalTensor<Bias> bias_;
    Buffers<TPosition::B1, T> l1Weights_;
    Buffers<TPosition::C1, Bias> l1Bias_;
    PingPong<HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2, 2> flags_;
    PingPong<HardEvent::MTE2_FIX, HardEvent::FIX_MTE2, 0> scaleFlags_;
    // Where the newest buffer starts.
    uint32_t column_ = NOTHING;
    uint32_t k_ = 0;
};

}  // namespace im2cube
