// The left matrix: a band of the input goes from GM to L1, and Load3D unfolds it into L0A.
#pragma once

#include "../common/barrier.h"
#include "items.h"
#include "tiles.h"

namespace im2cube {

template <typename T>
class BandLoader {
public:
    __aicore__ inline BandLoader(TPipe& pipe, GM_ADDR arena, const ConvTiling& tiling)
        : tiling_(tiling),
          c0_(tiling.source == ConvSource::FOUR_CHANNELS ? 4 : C0_OF<T>),
          input_(InArena<T>(arena, tiling.input)),
          l1_(pipe, tiling.bandSize, tiling.buffers),
          flags_(tiling.buffers) {}

    __aicore__ inline void Close() { flags_.Close(); }

    __aicore__ inline void AwaitBeforeLoad(BarrierScope scope) { barrier_ = scope; }

    // Loads some planes of an item's band into L1, unless they are there.
    __aicore__ inline void Fetch(const ConvItem& item, const Interval& planes) {
        if (item.Band() != band_ || planes.first != firstPlane_) {
            band_ = item.Band();
            firstPlane_ = planes.first;
            Load(item, planes);
        }
    }

    // Unfolds the band's pixels `rows` into L0A (im2col). `depth` counts from the first of
    // `planes`.
    __aicore__ inline void Unfold(LocalTensor<T> l0a, const Interval& planes, const Interval& rows,
                                  const Interval& depth) {
        if (isArriving_) {  // the weights have gone to L0B meanwhile
            flags_.AwaitFilled();
            isArriving_ = false;
        }
        LoadData3DParamsV2<T> window = WindowOf<T>(tiling_.y, tiling_.x);
        window.channelSize = planes.count * c0_;
        window.kStartPt = depth.first;
        window.kExtension = depth.count;
        const LocalTensor<T> image = l1_.At((planes.first - firstPlane_) * planeSize_);
        const uint32_t end = (rows.End() + rounding_) & ~rounding_;
        const uint32_t pieceSize = tiling_.mUnfold * RoundUp(depth.count, C0_OF<T>);
        uint32_t m = rows.first;
        do {
            window.mStartPt = m;
            window.mExtension = MinOf(tiling_.mUnfold, end - m);
            LoadData<T, KEEP_REGISTERS>(l0a, image, window);
            l0a = l0a[pieceSize];
            m += tiling_.mUnfold;
        } while (m < end);
    }

private:
    static constexpr uint32_t MAX_PAD = 255;

    __aicore__ inline void Load(const ConvItem& item, const Interval& planes) {
        const AxisTiling& across = tiling_.x;
        Reach y = ReachOf(tiling_.y, item.Y());
        // Whole rows include any last columns that no window reads, which makes them one copy.
        Reach x = across.band == across.outSize
                      ? Reach{across.padBefore, {0, across.size}, across.padAfter}
                      : ReachOf(across, item.X());
        // Load3D skips an empty image. So a band that lies wholly in the padding gets one row or
        // column of input, past its last window. Its last fractal may then not be Load3D's last,
        // which alone may be ragged.
        rounding_ = 0;
        if (y.inside.count == 0 || x.inside.count == 0) {
            y.inside.count = MaxOf(y.inside.count, 1);
            x.inside.count = MaxOf(x.inside.count, 1);
            rounding_ = FRACTAL_ROWS - 1;
        }
        // Mmad reads two rows at least, so a last tile of one pixel gets a second, of padding.
        const uint32_t pixels = item.Pixels().count;
        if (pixels == 1 || (pixels % FRACTAL_ROWS == 1 && pixels % tiling_.mTile == 1)) {
            if (item.Y().count == 1) {  // Load3D is quickest within one row
                x.padAfter = MinOf(x.padAfter + across.stride, MAX_PAD);
                rounding_ |= 1;
            } else {
                y.padAfter = MinOf(y.padAfter + tiling_.y.stride, MAX_PAD);
                rounding_ |= item.X().count < FRACTAL_ROWS ? 1 : FRACTAL_ROWS - 1;
            }
        }
        planeSize_ = y.inside.count * x.inside.count * c0_;
        flags_.Next();
        l1_.Swap();
        if (barrier_ != BarrierScope::NONE) {
            Barrier(barrier_);
            barrier_ = BarrierScope::NONE;
        }
        if (tiling_.source == ConvSource::MATRIX) {
            CopyMatrix(planes, x.inside);
        } else {
            CopyPlanes(item.Image(), planes, y.inside, x.inside);
        }
        flags_.Announce();
        isArriving_ = true;
        SetImage(y.inside.count, x.inside.count, x.padBefore, x.padAfter, y.padBefore, y.padAfter);
    }

    __aicore__ inline void CopyPlanes(uint64_t image, const Interval& planes, const Interval& y,
                                      const Interval& x) {
        const uint64_t rowPitch = static_cast<uint64_t>(tiling_.x.size) * c0_;
        const uint64_t planePitch = tiling_.y.size * rowPitch;
        const uint64_t corner = (image * tiling_.inputPitch + planes.first) * planePitch +
                                y.first * rowPitch + x.first * c0_;
        if (x.count == tiling_.x.size || y.count == 1) {
            LoadRunsToL1(l1_.At(), input_[corner], {planes.count, planeSize_, planePitch});
            return;
        }
        for (uint32_t plane = 0; plane < planes.count; ++plane) {
            LoadRunsToL1(l1_.At(plane * planeSize_), input_[corner + plane * planePitch],
                         {y.count, x.count * c0_, rowPitch});
        }
    }

    // Copies rows of a matrix to L1. ND to NZ gives [planes][rows][C0], which is an image of height
    // 1.
    __aicore__ inline void CopyMatrix(const Interval& planes, const Interval& rows) {
        Nd2NzParams params;
        params.ndNum = 1;
        params.nValue = rows.count;
        params.dValue = planes.count * c0_;
        params.srcDValue = tiling_.inputPitch * c0_;
        params.dstNzC0Stride = rows.count;
        params.dstNzNStride = 1;
        const uint64_t firstDatablock =
            static_cast<uint64_t>(rows.first) * tiling_.inputPitch + planes.first;
        DataCopy(l1_.At(), input_[firstDatablock * c0_], params);
    }

    const ConvTiling& tiling_;
    uint32_t c0_;
    GlobalTensor<T> input_;
    Buffers<TPosition::A1, T> l1_;
    PingPong<HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2, 0> flags_;
    BarrierScope barrier_ = BarrierScope::NONE;  // that is still to be waited at
    // What the newest buffer holds.
    bool isArriving_ = false;
    uint32_t band_ = NOTHING;
    uint32_t firstPlane_ = 0;
    uint32_t planeSize_ = 0;
    uint32_t rounding_ = 0;
};

}  // namespace im2cube
