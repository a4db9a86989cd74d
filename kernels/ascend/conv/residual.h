// A residual that the Cube adds to a tile of sums: each of its planes times the identity matrix.
#pragma once

#include "../common/runs.h"
#include "tiles.h"
#include "tiling.h"

namespace im2cube {

template <typename Types>
class ResidualAdder {
    using T = typename Types::Input;
    using Sum = typename Types::Accumulator;
    static constexpr uint32_t C0 = C0_OF<T>;
    static constexpr uint32_t FRACTAL_SIZE = FRACTAL_ROWS * C0;

public:
    // Only 16-bit floats have fractals that are square, and sums with no scale.
    static constexpr bool IS_POSSIBLE = sizeof(T) == 2;

    // This starts to load the identity, which arrives during the barrier.
    __aicore__ inline ResidualAdder(TPipe& pipe, GM_ADDR arena, const ConvTiling& tiling)
        : tiling_(tiling), arena_(arena), flags_(IsOn() ? tiling.buffers : 1) {
        if (IsOn()) {
            const uint32_t size = FRACTAL_SIZE + tiling.buffers * tiling.addendSize;
            l1_ = Buffers<TPosition::A1, T>(pipe, size).At();
            DataCopy(l1_, InArena<T>(arena, tiling.identity), FRACTAL_SIZE);
        }
    }

    __aicore__ inline bool IsOn() const { return IS_POSSIBLE && tiling_.addendSize > 0; }
    __aicore__ inline void Close() { flags_.Close(); }

    // Adds the tile at `pixel` and `channel` of an image. In L1 each plane is whole fractals.
    __aicore__ inline void Add(CubeTiles<Types>& tiles, const LocalTensor<Sum>& sum, uint64_t image,
                               uint32_t pixel, uint32_t channel, const SumShape& shape) {
        const uint32_t planes = shape.columns / C0;
        const uint32_t pixels = tiling_.y.outSize * tiling_.x.outSize;
        const GlobalTensor<T> src = InArena<T>(
            arena_,
            tiling_.addend)[((image * tiling_.addendPitch + channel / C0) * pixels + pixel) * C0];
        LocalTensor<T> tile = l1_[FRACTAL_SIZE + flags_.Next() * tiling_.addendSize];
        const DataCopyParams runs(planes, shape.rows, pixels - shape.rows,
                                  shape.pitch - shape.rows);
        DataCopy(tile, src, runs);
        if (shape.rows == 1) {
            DataCopy(tile[C0], src, runs);  // Mmad reads two rows at least
        }
        flags_.Publish();

        const MmadParams product = CubeTiles<Types>::Product(MaxOf(shape.rows, 2), C0, C0);
        const uint32_t planeSize = shape.pitch * C0;
        for (uint32_t first = 0; first < planes; first += tiling_.addendPlanes) {
            const uint32_t count = MinOf(tiling_.addendPlanes, planes - first);
            tiles.NextStep();
            LoadData2DParams fractals;
            fractals.repeatTimes = count * shape.pitch / FRACTAL_ROWS;
            fractals.srcStride = 1;
            LoadData(tiles.NewLeft(), tile[first * planeSize], fractals);
            if (first == 0) {
                tiles.LoadRight(l1_, 1);
            }
            tiles.Loaded();
            if (first == 0) {
                PipeBarrier<PIPE_M>();
            }
            for (uint32_t at = 0; at < count * planeSize; at += planeSize) {
                Mmad(sum[first * planeSize + at], tiles.Left()[at], tiles.Right(), product);
            }
        }
    }

private:
    const ConvTiling& tiling_;
    GM_ADDR arena_;
    LocalTensor<T> l1_;  // the identity, and then the tiles
    PingPong<HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2, 4> flags_;
};

}  // namespace im2cube
