// The way out of a block: from L1 through one more Mmad to GM. That Mmad undoes the scale that the
// block's tensors carry and adds the residual, so no Vector core is needed.
#pragma once

#include "../conv/tiles.h"
#include "tiling.h"

namespace im2cube {

template <typename Types>
class BlockEpilogue {
    using T = typename Types::Output;
    using Tiles = CubeTiles<Types>;
    static constexpr uint32_t C0 = C0_OF<T>;

public:
    __aicore__ inline BlockEpilogue(TPipe& pipe, GM_ADDR arena, const FusedBlockTiling& tiling,
                                    Tiles& tiles, const BlockConstants<Types>& constants)
        : tiling_(tiling),
          pitch_(tiling.filter.pitch),
          width_(tiling.filter.x.outSize),
          planePixels_(tiling.filter.y.outSize * width_),
          tiles_(tiles),
          constants_(constants),
          addend_(InArena<T>(arena, tiling.addend)),
          output_(InArena<T>(arena, tiling.output)),
          addendBand_(pipe, tiling.epilogue.hasAddend
                                ? tiling.filter.y.band * pitch_ * tiling.project.columns
                                : C0) {}

    // Loads the band's residual, with its rows padded as the result's are.
    __aicore__ inline void LoadAddend(const BlockBand& band) {
        if (!tiling_.epilogue.hasAddend) {
            return;
        }
        const uint64_t corner = Corner(tiling_.addendPitch, band, 0);
        const DataCopyParams rows(band.output.count, width_, 0, pitch_ - width_);
        for (uint32_t channel = 0; channel < tiling_.project.columns; channel += C0) {
            DataCopy(addendBand_.At(channel * band.output.count * pitch_),
                     addend_[corner + static_cast<uint64_t>(channel) * planePixels_], rows);
        }
    }

    // `planes` count among the output's. A tile's planes are one tall matrix, C0 columns wide.
    __aicore__ inline void Store(const LocalTensor<T>& src, const BlockBand& band,
                                 const Interval& planes) {
        const uint32_t pixels = band.output.count * pitch_;
        const uint32_t terms = 1 + tiling_.epilogue.hasAddend;
        for (uint32_t done = 0; done < planes.count; done += tiling_.epilogue.tilePlanes) {
            const uint32_t count = MinOf(tiling_.epilogue.tilePlanes, planes.count - done);
            const auto sums = tiles_.NextSum();
            tiles_.NextStep();
            if (done == 0) {
                tiles_.LoadRight(constants_.weights[tiling_.epilogue.weights],
                                 terms * (C0 / FRACTAL_ROWS));
            }
            LoadData2DParams fractals;
            fractals.repeatTimes = count * pixels / FRACTAL_ROWS;
            fractals.srcStride = 1;
            fractals.dstGap = terms - 1;
            const LocalTensor<T> left = tiles_.NewLeft();
            LoadData(left, src[done * pixels * C0], fractals);
            if (tiling_.epilogue.hasAddend) {
                LoadData(left[FRACTAL_ROWS * C0], addendBand_.At(done * pixels * C0), fractals);
            }
            tiles_.Loaded();
            MmadParams product = Tiles::Product(count * pixels, C0, terms * C0);
            product.cmatrixInitVal = true;
            tiles_.MultiplyAdd(sums, product);
            tiles_.Summed();
            StoreRows(output_[Corner(tiling_.outputPitch, band, planes.first + done)], sums,
                      {pixels, count * C0, pixels});
        }
    }

private:
    __aicore__ inline uint64_t Corner(uint32_t imagePitch, const BlockBand& band,
                                      uint32_t plane) const {
        const uint64_t planesBefore = static_cast<uint64_t>(band.image) * imagePitch + plane;
        return (planesBefore * planePixels_ + band.output.first * width_) * C0;
    }

    // Leaves out the pixels that pad each row.
    __aicore__ inline void StoreRows(GlobalTensor<T> dst,
                                     const LocalTensor<typename Types::Accumulator>& sums,
                                     const SumShape& shape) const {
        const uint32_t run = width_ == pitch_ ? shape.rows : width_;
        const uint32_t step = width_ == pitch_ ? shape.rows : pitch_;
        for (uint32_t first = 0; first < shape.rows; first += step, dst = dst[run * C0]) {
            Tiles::Store(dst, planePixels_, sums[first * FRACTAL_ROWS],
                         {run, shape.columns, shape.pitch}, tiling_.epilogue.relu);
        }
    }

    const FusedBlockTiling& tiling_;
    uint32_t pitch_;
    uint32_t width_;
    uint32_t planePixels_;
    Tiles& tiles_;
    const BlockConstants<Types>& constants_;
    GlobalTensor<T> addend_;
    GlobalTensor<T> output_;
    Buffers<TPosition::A1, T> addendBand_;
};

}  // namespace im2cube
