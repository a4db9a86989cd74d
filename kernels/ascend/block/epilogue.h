// One more Mmad on a block's way out, which undoes any scale that its tensors carry and adds the
// residual. So no Vector core is needed.
#pragma once

#include "output.h"

namespace im2cube {

template <typename Types>
class BlockEpilogue {
    using T = typename Types::Output;
    using Sum = typename Types::Accumulator;
    using Tiles = CubeTiles<Types>;
    static constexpr uint32_t C0 = C0_OF<T>;

public:
    __aicore__ inline BlockEpilogue(TPipe& pipe, GM_ADDR arena, const FusedBlockTiling& tiling,
                                    Tiles& tiles, const BlockConstants<Types>& constants,
                                    const BlockOutput<Types>& output)
        : tiling_(tiling),
          epilogue_(tiling.epilogue),
          tiles_(tiles),
          constants_(constants),
          output_(output),
          addend_(InArena<T>(arena, tiling.addend)),
          addendBand_(pipe, tiling.epilogue.hasAddend ? tiling.filter.y.band * tiling.filter.pitch *
                                                            tiling.project.columns
                                                      : C0) {}

    // Clears the pixels that pad the residual's rows, which no load writes. Old bytes there might
    // be a NaN, and Mmad may raise an exception for one while it saturates.
    __aicore__ inline void ClearPadding() {
        const FilterTiling& filter = tiling_.filter;
        const uint32_t width = filter.x.outSize;
        const uint32_t pitch = filter.pitch >> filter.paired;
        if (!Types::IS_QUANTIZED && epilogue_.hasAddend && width < pitch) {
            const uint32_t rows = filter.y.band * (tiling_.project.columns / C0) << filter.paired;
            InitConstValue(addendBand_.At(width * C0).template ReinterpretCast<uint16_t>(),
                           InitConstValueParams<uint16_t>(rows, pitch - width, width, 0));
        }
    }

    // Loads the band's residual, with its rows padded as the result's are.
    __aicore__ inline void LoadAddend(const BlockBand& band) {
        if (!epilogue_.hasAddend) {
            return;
        }
        SetFlag<HardEvent::MTE1_MTE2>(ADDEND);
        WaitFlag<HardEvent::MTE1_MTE2>(ADDEND);
        const FilterTiling& filter = tiling_.filter;
        const uint32_t width = filter.x.outSize;
        const uint64_t planePixels = filter.y.outSize * width;
        const DataCopyParams rows(band.output.count, width, 0, filter.pitch - width);
        uint32_t side = 0;
        do {
            const LocalTensor<T> dst = addendBand_.At(side * PAIR_PITCH * C0);
            const uint64_t corner =
                RowOffset<T>(filter, tiling_.addendPitch, band.image + side, 0, band.output.first);
            for (uint32_t channel = 0; channel < tiling_.project.columns; channel += C0) {
                DataCopy(dst[channel * band.output.count * filter.pitch],
                         addend_[corner + channel * planePixels], rows);
            }
        } while (side++ < filter.paired);
        SetFlag<HardEvent::MTE2_MTE1>(ADDEND);
    }

    __aicore__ inline void Store(const LocalTensor<T>& src, const BlockBand& band,
                                 const Interval& planes) {
        const uint32_t pixels = band.output.count * tiling_.filter.pitch;
        const uint32_t terms = 1 + epilogue_.hasAddend;
        if (epilogue_.hasAddend) {
            WaitFlag<HardEvent::MTE2_MTE1>(ADDEND);
        }
        for (uint32_t done = 0; done < planes.count; done += epilogue_.tilePlanes) {
            const uint32_t count = MinOf(epilogue_.tilePlanes, planes.count - done);
            tiles_.NextStep();
            const LocalTensor<Sum> sums = tiles_.NextSum();
            if (done == 0) {
                tiles_.LoadRight(constants_.weights[epilogue_.weights],
                                 epilogue_.parts * terms * (C0 / FRACTAL_ROWS));
                tiles_.LoadBias(constants_.bias[epilogue_.bias], C0);
                tiles_.LoadScales(constants_.Scales(epilogue_.bias), count * C0);
            }
            LoadData2DParams fractals;
            fractals.repeatTimes = count * pixels / FRACTAL_ROWS;
            fractals.srcStride = 1;
            fractals.dstGap = terms - 1;
            const LocalTensor<T> left = tiles_.NewLeft();
            LoadData(left, src[done * pixels * C0], fractals);
            if (epilogue_.hasAddend) {
                LoadData(left[FRACTAL_ROWS * C0], addendBand_.At(done * pixels * C0), fractals);
            }
            tiles_.Loaded();
            SumTerms(sums, count, pixels, terms * C0);
            tiles_.Summed();
            output_.Store(sums, band.image, {planes.first + done, count}, band.output,
                          epilogue_.relu);
        }
    }

private:
    __aicore__ inline void SumTerms(const LocalTensor<Sum>& sums, uint32_t planes, uint32_t pixels,
                                    uint32_t depth) const {
        const MmadParams product = Tiles::Product(pixels, C0, depth);
        for (uint32_t first = 0; first < planes * pixels; first += pixels) {
            Mmad(sums[first * C0], tiles_.Left()[first * depth], tiles_.Right(), tiles_.Bias(),
                 product);
        }
        for (uint32_t part = 1; Types::IS_QUANTIZED && part < epilogue_.parts; ++part) {
            if (Tiles::IsSmall(pixels, C0)) {
                PipeBarrier<PIPE_M>();
            }
            for (uint32_t first = 0; first < planes * pixels; first += pixels) {
                Mmad(sums[first * C0], tiles_.Left()[first * depth],
                     tiles_.Right()[part * depth * C0], product);
            }
        }
    }

    static constexpr event_t ADDEND = EVENT_ID2;  // the kernel has 0 and 1

    const FusedBlockTiling& tiling_;
    const BlockEpilogueTiling& epilogue_;
    Tiles& tiles_;
    const BlockConstants<Types>& constants_;
    const BlockOutput<Types>& output_;
    GlobalTensor<T> addend_;
    Buffers<TPosition::A1, T> addendBand_;
};

}  // namespace im2cube
