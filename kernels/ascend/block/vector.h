// The Vector cores' part of a mixed block. They apply the depthwise conv's activation to each
// chunk, in place, and may also sum each plane for a global average that comes next.
#pragma once

#include "../common/plane_sums.h"
#include "../conv/relay.h"
#include "output.h"

namespace im2cube {

// The means of a Vector core's planes, over one image at a time.
template <typename T>
class PlaneMeans {
    static constexpr uint32_t C0 = C0_OF<T>;

public:
    __aicore__ inline PlaneMeans(TPipe& pipe, uint32_t planes)
        : planes_(planes), sums_(pipe, MaxOf(planes, 1)) {
        pipe.InitBuffer(results_, 1, MaxOf(planes, 1) * DATABLOCK_BYTES);
        Clear();
    }

    // Says which of the core's planes is the first of the runs that come next.
    __aicore__ inline void StartAt(uint32_t plane) { first_ = plane; }

    // Adds results as they are stored. So an overflow shows in the mean, as it would if the average
    // were a stage of its own.
    __aicore__ inline void Observe(const LocalTensor<T>& result, const LocalTensor<float>& floats,
                                   uint32_t firstRun, const Runs& runs) const {
        if (planes_ > 0) {
            PipeBarrier<PIPE_V>();
            Convert(floats, result, runs.count * runs.length);
            PipeBarrier<PIPE_V>();
            sums_.Accumulate(floats, {first_ + firstRun, runs.count}, runs.length);
        }
    }

    // Ends an image. The core's planes lie `step` apart in `means`.
    __aicore__ inline void Store(const GlobalTensor<T>& means, uint32_t step,
                                 const LocalTensor<float>& floats, float scale) {
        if (planes_ == 0) {
            return;
        }
        sums_.Finish(floats, planes_);
        Muls(floats, floats, scale, planes_ * C0);
        PipeBarrier<PIPE_V>();
        LocalTensor<T> result = results_.template AllocTensor<T>();
        Convert(result, floats, planes_ * C0);
        results_.EnQue(result);
        result = results_.template DeQue<T>();
        StoreRuns(means, result, {planes_, C0, step * C0}, C0);
        results_.FreeTensor(result);
        Clear();
    }

private:
    __aicore__ inline void Clear() const {
        if (planes_ > 0) {
            sums_.Clear(planes_);
            PipeBarrier<PIPE_V>();
        }
    }

    uint32_t planes_;
    uint32_t first_ = 0;
    PlaneSums<C0> sums_;
    TQue<TPosition::VECOUT, 1> results_;
};

// Each Vector core takes one image of a pair, or else every other plane. Where that is uneven and
// no plane is summed, each takes half of the pixels.
template <typename T>
__aicore__ inline void BlockOnVector(TPipe& pipe, GM_ADDR arena, const FusedBlockTiling& tiling,
                                     const Interval& planes, const Interval& items,
                                     BarrierScope scope) {
    constexpr uint32_t C0 = C0_OF<T>;
    const AxisTiling& y = tiling.filter.y;
    const uint32_t paired = tiling.filter.paired;
    const uint32_t sharing = 1 - paired;  // of an image, with the other core
    const uint32_t side = GetSubBlockIdx() & sharing;
    const uint32_t width = tiling.filter.x.outSize;
    const uint64_t planeSize = static_cast<uint64_t>(y.outSize) * width * C0;
    PlaneMeans<T> means(pipe, tiling.averages ? (planes.count + sharing - side) >> sharing : 0);
    Epilogue<T, PlaneMeans<T>> epilogue(pipe, arena, tiling.vector);
    uint32_t image = items.first / BandCount(y);
    uint32_t row = (items.first - image * BandCount(y)) * y.band;
    image = (image << paired) + (GetSubBlockIdx() & paired);
    uint32_t left = items.count * DivUp(planes.count, tiling.chunkPlanes);
    Barrier(scope);
    while (left > 0) {
        const uint32_t pixels = MinOf(y.band, y.outSize - row) * width;
        const uint64_t corner =
            RowOffset<T>(tiling.filter, tiling.outputPitch, image, planes.first, row);
        for (uint32_t first = 0; first < planes.count; first += tiling.chunkPlanes, --left) {
            const uint32_t count = MinOf(tiling.chunkPlanes, planes.count - first);
            const uint32_t skipped = (first ^ side) & sharing;
            uint64_t offset = corner + (first + skipped) * planeSize;
            Runs runs{(count + sharing - skipped) >> sharing, pixels * C0, planeSize << sharing};
            if (!tiling.averages && (count & sharing)) {
                const Interval mine = Share(pixels, 2, side);
                offset = corner + first * planeSize + mine.first * C0;
                runs = {count, mine.count * C0, planeSize};
            }
            means.StartAt((first + skipped) >> sharing);
            TakeOver(left);
            if (runs.count > 0 && runs.length > 0) {
                epilogue.Apply(offset, 0, runs, means);
            }
        }
        row += y.band;
        if (row >= y.outSize) {
            const uint64_t plane = static_cast<uint64_t>(image) * tiling.planes + planes.first;
            means.Store(InArena<T>(arena, tiling.means)[(plane + side) * C0], 1 + sharing,
                        epilogue.Floats(), tiling.meanScale);
            row = 0;
            image += 1 + paired;
        }
    }
}

}  // namespace im2cube
