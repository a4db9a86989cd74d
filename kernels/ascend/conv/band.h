// The left matrix: a band of the input goes from GM to L1, and Load3D unfolds it into L0A.
#pragma once

#include "../common/ping_pong.h"
#include "tiling.h"

namespace im2cube {

template <typename T>
class BandLoader {
public:
    __aicore__ inline BandLoader(TPipe& pipe, GM_ADDR arena, const ConvTiling& tiling)
        : tiling_(tiling),
          c0_(tiling.source == ConvSource::FOUR_CHANNELS ? 4 : C0_OF<T>),
          planeDepth_(tiling.y.kernel * tiling.x.kernel * c0_),
          input_(InArena<T>(arena, tiling.input)),
          flags_(tiling.buffers) {
        pipe.InitBuffer(l1_, tiling.buffers * tiling.bandBytes);
        window_.strideW = tiling.x.stride;
        window_.strideH = tiling.y.stride;
        window_.filterW = tiling.x.kernel;
        window_.filterH = tiling.y.kernel;
        window_.dilationFilterW = tiling.x.dilation;
        window_.dilationFilterH = tiling.y.dilation;
    }

    __aicore__ inline void Close() { flags_.Close(); }

    __aicore__ inline uint32_t Depth(uint32_t group) const {
        return PlanesOf(group).count * planeDepth_;
    }

    // Loads depth `k` of a group into L1, unless it is there. Returns the depth in L1 from `k` on.
    __aicore__ inline uint32_t Fetch(const ConvItem& item, uint32_t group, uint32_t k) {
        const Interval planes = PlanesOf(group);
        const Interval chunk =
            Piece(k / planeDepth_ / tiling_.bandPlanes, tiling_.bandPlanes, planes.count);
        // A block of several groups is never cut in depth, and its planes come in one copy.
        const uint32_t first = item.groups.first * tiling_.groupPlanes + chunk.first;
        if (resident_.Replace(static_cast<uint64_t>(item.band) * tiling_.planes + first)) {
            const uint32_t wanted =
                tiling_.blockGroups > 1 ? item.groups.count * tiling_.groupPlanes : chunk.count;
            Load(item, {first, MinOf(wanted, tiling_.planes - first)});
        }
        const uint32_t skipped = planes.first + chunk.first - first;
        current_ = band_[skipped * window_.l1H * window_.l1W * c0_];
        window_.channelSize = chunk.count * c0_;
        window_.kStartPt = k - chunk.first * planeDepth_;
        return chunk.End() * planeDepth_ - k;
    }

    // im2col of the band's pixels `rows`, from the depth last fetched.
    __aicore__ inline void Unfold(const LocalTensor<T>& l0a, const Interval& rows, uint32_t depth) {
        const uint32_t end = MinOf(rows.first + RoundUp(rows.count, FRACTAL_ROWS), windows_);
        window_.kExtension = depth;
        for (uint32_t m = rows.first; m < end; m += tiling_.mUnfold) {
            window_.mStartPt = m;
            window_.mExtension = MinOf(tiling_.mUnfold, end - m);
            LoadData(l0a[(m - rows.first) * RoundUp(depth, C0_OF<T>)], current_, window_);
        }
    }

private:
    __aicore__ inline Interval PlanesOf(uint32_t group) const {
        return Piece(group, tiling_.groupPlanes, tiling_.planes);
    }

    // Load3D skips an empty image. So a band that lies wholly in the padding gets one row or
    // column of input, placed past its last window.
    __aicore__ static inline Reach NonEmptyReach(const AxisTiling& axis, const Interval& outputs) {
        Reach reach = ReachOf(axis, outputs);
        reach.inside.count = MaxOf(reach.inside.count, 1);
        return reach;
    }

    __aicore__ static inline uint32_t Windows(const AxisTiling& axis, const Reach& reach) {
        const uint32_t padded = reach.padBefore + reach.inside.count + reach.padAfter;
        return (padded - Extent(axis, 1)) / axis.stride + 1;
    }

    __aicore__ inline void Load(const ConvItem& item, const Interval& planes) {
        const AxisTiling& across = tiling_.x;
        const Reach y = NonEmptyReach(tiling_.y, item.y);
        // Whole rows include any last columns that no window reads, which makes them one copy.
        const Reach x = across.band == across.outSize
                            ? Reach{across.padBefore, {0, across.size}, across.padAfter}
                            : NonEmptyReach(across, item.x);
        window_.l1H = y.inside.count;
        window_.l1W = x.inside.count;
        window_.padList[0] = x.padBefore;
        window_.padList[1] = x.padAfter;
        window_.padList[2] = y.padBefore;
        window_.padList[3] = y.padAfter;
        windows_ = Windows(tiling_.y, y) * Windows(across, x);

        band_ = l1_.template Get<T>()[flags_.Acquire() * tiling_.bandBytes / sizeof(T)];
        if (tiling_.source == ConvSource::MATRIX) {
            CopyMatrix(planes, x.inside);
        } else {
            CopyPlanes(item.image, planes, y.inside, x.inside);
        }
        flags_.Publish();
    }

    __aicore__ inline void CopyPlanes(uint64_t image, const Interval& planes, const Interval& y,
                                      const Interval& x) {
        const uint64_t rowPitch = static_cast<uint64_t>(tiling_.x.size) * c0_;
        const uint64_t planePitch = tiling_.y.size * rowPitch;
        const uint64_t corner = (image * tiling_.inputPitch + planes.first) * planePitch +
                                y.first * rowPitch + x.first * c0_;
        const uint32_t length = y.count * x.count * c0_;
        if (x.count == tiling_.x.size || y.count == 1) {
            LoadRunsToL1(band_, input_[corner], {planes.count, length, planePitch});
            return;
        }
        for (uint32_t plane = 0; plane < planes.count; ++plane) {
            LoadRunsToL1(band_[plane * length], input_[corner + plane * planePitch],
                         {y.count, x.count * c0_, rowPitch});
        }
    }

    // ND to NZ gives [planes][rows][C0], which is an image of height 1.
    __aicore__ inline void CopyMatrix(const Interval& planes, const Interval& rows) {
        Nd2NzParams params;
        params.ndNum = 1;
        params.nValue = rows.count;
        params.dValue = planes.count * c0_;
        params.srcDValue = tiling_.inputPitch * c0_;
        params.dstNzC0Stride = rows.count;
        params.dstNzNStride = 1;
        const uint64_t firstBlock =
            static_cast<uint64_t>(rows.first) * tiling_.inputPitch + planes.first;
        DataCopy(band_, input_[firstBlock * c0_], params);
    }

    const ConvTiling& tiling_;
    uint32_t c0_;
    uint32_t planeDepth_;
    GlobalTensor<T> input_;
    TBuf<TPosition::A1> l1_;
    PingPong<HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2, 0> flags_;
    Resident resident_;
    LocalTensor<T> band_;
    LocalTensor<T> current_;
    LoadData3DParamsV2<T> window_;
    uint32_t windows_ = 0;
};

}  // namespace im2cube
