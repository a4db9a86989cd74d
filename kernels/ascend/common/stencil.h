// The stencil template: a function on one tile of a plane, which sees a halo around that tile.
// The template owns the split over cores, the halo loads, clipped tail tiles and the queues.
#pragma once

#include "grid.h"
#include "runs.h"
#include "stream.h"
#include "unravel.h"
#include "window.h"

namespace im2cube {

// An axis's pads are its halo, and its band is the tile's size. Along x, both are whole datablocks.
struct StencilTiling {
    uint64_t input;
    uint64_t output;
    ElementType type;
    uint32_t planes;
    uint32_t cell;  // elements at each position: 1 in a plain tensor, C0 in a planar one
    WindowTiling y;
    WindowTiling x;
    uint32_t inPitch;  // of rows in UB, in elements
    uint32_t outPitch;
    uint32_t inRows;
    uint32_t outRows;
    uint32_t workBytes[2];
    uint32_t outside;  // what the halo holds beyond the plane, repeated to fill a word
    uint32_t cores;
    uint32_t buffers;
};

// One tile, as the function sees it. Row 0 and column 0 of `input` are the corner of the halo. A
// window too large for UB comes as several tiles with some taps each; only the last one's result is
// stored.
template <typename T>
struct StencilBlock {
    LocalTensor<T> result;
    LocalTensor<T> input;
    Bytes work[2];  // scratch, which keeps its contents from one tile to the next
    WindowTile y;
    WindowTile x;
    bool isFirst;
    bool isLast;
};

// Applies a `Function` to every tile. The function is built from the kernel's tiling, whose field
// `stencil` is a StencilTiling, and has `Apply(const StencilBlock<T>&)`.
template <typename T, typename Function>
class Stencil {
public:
    struct Tile {
        uint64_t plane;
        WindowTile y;
        WindowTile x;
    };

    template <typename Tiling>
    __aicore__ inline Stencil(TPipe& pipe, GM_ADDR arena, const Tiling& tiling)
        : tiling_(tiling.stencil),
          function_(tiling),
          input_(InArena<Bits>(arena, tiling_.input)),
          output_(InArena<Bits>(arena, tiling_.output)),
          stream_(pipe, tiling_.buffers, tiling_.inRows * tiling_.inPitch,
                  tiling_.outRows * tiling_.outPitch) {
        pipe.InitBuffer(work_, MaxOf(tiling_.workBytes[0] + tiling_.workBytes[1], 1));
    }

    __aicore__ inline void Process() {
        const uint32_t down = BandCount(tiling_.y.axis);
        const uint32_t across = BandCount(tiling_.x.axis);
        const Interval mine = Share(tiling_.planes * down * across, tiling_.cores);
        for (uint32_t i = mine.first; i < mine.End(); ++i) {
            Unravel unravel(i);
            const uint32_t column = unravel.Next(across);
            const uint32_t row = unravel.Next(down);
            for (uint32_t yTaps = 0; yTaps < TapGroups(tiling_.y); ++yTaps) {
                for (uint32_t xTaps = 0; xTaps < TapGroups(tiling_.x); ++xTaps) {
                    stream_.Push(*this, Tile{unravel.Rest(), WindowTileOf(tiling_.y, row, yTaps),
                                             WindowTileOf(tiling_.x, column, xTaps)});
                }
            }
        }
    }

    using Bits = typename TypeIf<sizeof(T) == 1, uint8_t,
                                 typename TypeIf<sizeof(T) == 2, uint16_t, uint32_t>::Type>::Type;

    __aicore__ inline void CopyIn(const LocalTensor<Bits>& input, const Tile& tile) {
        const Reach& y = tile.y.reach;
        const Reach& x = tile.x.reach;
        if (y.inside.count == 0 || x.inside.count == 0) {
            return;
        }
        const uint32_t width = tiling_.x.axis.size * tiling_.cell;
        const uint32_t length = x.inside.count * tiling_.cell;
        const uint32_t whole = RoundUp(length, C0_OF<T>);
        const uint64_t row = tile.plane * tiling_.y.axis.size + y.inside.first;
        for (uint32_t done = 0; done < y.inside.count; done += MAX_BURSTS) {
            const DataCopyExtParams rows(MinOf(MAX_BURSTS, y.inside.count - done),
                                         length * sizeof(T), (width - length) * sizeof(T),
                                         (tiling_.inPitch - whole) / C0_OF<T>, 0);
            DataCopyPad(input[(y.padBefore + done) * tiling_.inPitch + x.padBefore * tiling_.cell],
                        input_[(row + done) * width + x.inside.first * tiling_.cell], rows,
                        DataCopyPadExtParams<Bits>(true, 0, whole - length, tiling_.outside));
        }
    }

    __aicore__ inline void Compute(const LocalTensor<Bits>& result, const LocalTensor<Bits>& input,
                                   const Tile& tile) {
        FillOutside(input, tile.y.reach, tile.x.reach);
        const Bytes work = work_.Get<uint8_t>();
        function_.Apply({result.template ReinterpretCast<T>(),
                         input.template ReinterpretCast<T>(),
                         {work, work[tiling_.workBytes[0]]},
                         tile.y,
                         tile.x,
                         tile.y.taps.first == 0 && tile.x.taps.first == 0,
                         IsLast(tile)});
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void CopyOut(const LocalTensor<Bits>& result, const Tile& tile) {
        if (IsLast(tile)) {
            const uint32_t width = tiling_.x.axis.outSize * tiling_.cell;
            const uint64_t row = tile.plane * tiling_.y.axis.outSize + tile.y.outputs.first;
            StoreRuns(output_[row * width + tile.x.outputs.first * tiling_.cell], result,
                      {tile.y.outputs.count, tile.x.outputs.count * tiling_.cell, width},
                      tiling_.outPitch);
        }
    }

private:
    __aicore__ inline bool IsLast(const Tile& tile) const {
        return tile.y.taps.End() == tiling_.y.axis.kernel &&
               tile.x.taps.End() == tiling_.x.axis.kernel;
    }

    __aicore__ inline uint32_t Datablocks(uint32_t positions) const {
        return DivUp(positions * tiling_.cell, C0_OF<T>);
    }

    __aicore__ inline void FillOutside(const LocalTensor<Bits>& input, const Reach& y,
                                       const Reach& x) const {
        const uint32_t right = Datablocks(x.padBefore + x.inside.count);
        const uint32_t width = Datablocks(x.padBefore + x.inside.count + x.padAfter);
        const Interval middle{y.padBefore, y.inside.count};
        const Interval rows[] = {{0, y.padBefore}, middle, middle, {middle.End(), y.padAfter}};
        const Interval columns[] = {
            {0, width}, {0, Datablocks(x.padBefore)}, {right, width - right}, {0, width}};
#pragma unroll 1  // a core must fetch each copy of the code
        for (uint32_t side = 0; side < 4; ++side) {
            Fill(input, rows[side], columns[side]);
        }
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void Fill(const LocalTensor<Bits>& input, const Interval& rows,
                                const Interval& datablocks) const {
        if (rows.count > 0 && datablocks.count > 0) {
            const uint32_t pitch = tiling_.inPitch / C0_OF<T>;
            ForGrid(FillDatablocks{WordsAt(input, rows.first * pitch + datablocks.first),
                                   tiling_.outside},
                    {rows.count, pitch, 0}, {datablocks.count, 1, 0});
        }
    }

    const StencilTiling& tiling_;
    Function function_;
    GlobalTensor<Bits> input_;
    GlobalTensor<Bits> output_;
    TileStream<Bits, Bits> stream_;
    TBuf<TPosition::VECCALC> work_;
};

}  // namespace im2cube
