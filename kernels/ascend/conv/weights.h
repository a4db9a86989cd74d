// The right matrix and the bias: from GM to L1 by blocks, then to L0B and the bias table by tiles.
#pragma once

#include "../common/ping_pong.h"
#include "tiling.h"

namespace im2cube {

template <typename T, typename Bias>
class WeightLoader {
public:
    __aicore__ inline WeightLoader(TPipe& pipe, GM_ADDR arena, const ConvTiling& tiling)
        : tiling_(tiling),
          weights_(InArena<T>(arena, tiling.weights)),
          bias_(InArena<Bias>(arena, tiling.bias)),
          flags_(tiling.buffers) {
        const bool fourChannels = tiling.source == ConvSource::FOUR_CHANNELS;
        const uint32_t channels = fourChannels ? 4 : tiling.groupPlanes * C0_OF<T>;
        depth_ = RoundUp(tiling.y.kernel * tiling.x.kernel * channels, C0_OF<T>);
        pipe.InitBuffer(l1Weights_, tiling.buffers * tiling.blockBytes);
        pipe.InitBuffer(l1Bias_, tiling.buffers * BlockWidth() * sizeof(Bias));
    }

    __aicore__ inline void Close() { flags_.Close(); }

    // Loads depth `k` of a block into L1, unless it is there. Returns the depth in L1 from `k` on.
    // A block that is cut in depth is one tile wide.
    __aicore__ inline uint32_t Fetch(const ConvItem& item, uint32_t k) {
        const Interval chunk = Piece(k / tiling_.blockDepth, tiling_.blockDepth, depth_);
        const uint32_t column = item.groups.first * tiling_.groupColumns + item.columns.first;
        const uint32_t width = item.groups.count * item.columns.count;
        const uint64_t start = Offset({column, width}, chunk.first);
        if (resident_.Replace(start)) {
            const uint32_t slot = flags_.Acquire();
            block_ = l1Weights_.template Get<T>()[slot * tiling_.blockBytes / sizeof(T)];
            blockBias_ = l1Bias_.template Get<Bias>()[slot * BlockWidth()];
            blockStart_ = start;
            blockColumn_ = column;
            DataCopy(block_, weights_[start], width * chunk.count);
            if (chunk.first == 0) {
                DataCopy(blockBias_, bias_[column], width);
            }
            flags_.Publish();
        }
        return chunk.End() - k;
    }

    // Where depth `k` of a tile starts among the packed weights. Columns count over all groups.
    __aicore__ inline uint64_t Offset(const Interval& columns, uint32_t k) const {
        return static_cast<uint64_t>(columns.first) * depth_ + k * columns.count;
    }

    // FRACTAL_Z is already L0B's order, so this is a plain copy.
    __aicore__ inline void ToL0(const LocalTensor<T>& l0b, const Interval& columns, uint32_t k,
                                uint32_t depth) const {
        LoadData2DParams params;
        params.repeatTimes = DivUp(depth, C0_OF<T>) * (columns.count / FRACTAL_ROWS);
        params.srcStride = 1;
        LoadData(l0b, block_[Offset(columns, k) - blockStart_], params);
    }

    __aicore__ inline void ToBiasTable(const LocalTensor<Bias>& table,
                                       const Interval& columns) const {
        constexpr uint32_t UNIT_BYTES = 64;
        DataCopy(table, blockBias_[columns.first - blockColumn_],
                 DataCopyParams(1, columns.count * sizeof(Bias) / UNIT_BYTES, 0, 0));
    }

private:
    __aicore__ inline uint32_t BlockWidth() const {
        return tiling_.blockGroups * tiling_.blockColumns;
    }

    const ConvTiling& tiling_;
    GlobalTensor<T> weights_;
    GlobalTensor<Bias> bias_;
    TBuf<TPosition::B1> l1Weights_;
    TBuf<TPosition::C1> l1Bias_;
    PingPong<HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2, 2> flags_;
    Resident resident_;
    uint32_t depth_;
    LocalTensor<T> block_;
    LocalTensor<Bias> blockBias_;
    uint64_t blockStart_ = 0;
    uint32_t blockColumn_ = 0;
};

}  // namespace im2cube
