// The three convs of a block, each on a chunk of planes, from L1 to L1 or to the output.
#pragma once

#include "output.h"

namespace im2cube {

template <typename Types, bool HAS_RESTS>
class BlockConvs {
    using T = typename Types::Input;
    using Sum = typename Types::Accumulator;
    using Tiles = CubeTiles<Types>;
    static constexpr uint32_t C0 = C0_OF<T>;
    static constexpr uint32_t PLANE_FRACTALS = C0 / FRACTAL_ROWS;  // of a C0 × C0 matrix

public:
    __aicore__ inline BlockConvs(const FusedBlockTiling& tiling, Tiles& tiles,
                                 const BlockConstants<Types>& constants,
                                 const BlockOutput<Types>& output)
        : tiling_(tiling),
          expand_(tiling.expand),
          filter_(tiling.filter),
          project_(tiling.project),
          tiles_(tiles),
          constants_(constants),
          output_(output) {}

    // The expanding conv. The planes of `dst` are packed, as Load3D needs them.
    __aicore__ inline void Expand(const LocalTensor<T>& dst, const LocalTensor<T>& input,
                                  const BlockBand& band, const Interval& planes) {
        const uint32_t pixels = band.inner.inside.count * filter_.rowPixels;
        // Mmad reads two rows at least, so a last tile of one pixel gets another of padding.
        const uint32_t spare = pixels % FRACTAL_ROWS == 1;
        if (expand_.isPointwise) {
            SetImage(1, pixels, 0, spare);  // Load3D is quickest within one row
        } else {
            SetImage(band.input.inside.count, expand_.x.size, expand_.x.padBefore,
                     expand_.x.padAfter, band.input.padBefore,
                     band.input.padAfter + spare * expand_.y.stride);
        }
        Tiles::SetZeroPoint(expand_.zeroPoint);
        LoadData3DParamsV2<T> window = WindowOf<T>(expand_.y, expand_.x);
        window.channelSize = expand_.channels;
        window.kExtension = expand_.channels * expand_.y.kernel * expand_.x.kernel;
        const uint32_t columns = planes.count * C0;
        const uint32_t depth = DivUp(expand_.usedDepth, C0);
        bool hasRest = false;
        for (uint32_t first = 0; first < pixels; first += expand_.tilePixels) {
            const uint32_t count = MinOf(expand_.tilePixels, pixels - first);
            const uint32_t rows = RoundUp(count, FRACTAL_ROWS);
            tiles_.NextStep();
            const LocalTensor<Sum> sum = tiles_.NextSum();
            if (first == 0 || (HAS_RESTS && hasRest)) {
                tiles_.LoadRight(constants_.weights[planes.first * depth * C0 * C0],
                                 planes.count * depth * PLANE_FRACTALS);
            }
            if (first == 0) {
                tiles_.LoadBias(constants_.bias[planes.first * C0], columns);
                tiles_.LoadScales(constants_.Scales(planes.first * C0), columns);
            }
            window.mStartPt = first;
            window.mExtension = spare ? rows : count;
            LoadData<T, KEEP_REGISTERS>(tiles_.NewLeft(), input, window);
            tiles_.Loaded();
            const MmadParams product = Tiles::Product(MaxOf(count, 2), columns, expand_.usedDepth);
            tiles_.Multiply(sum, product);
            for (uint32_t i = 0; i < expand_.repeats; ++i) {
                if (Tiles::IsSmall(count, columns)) {
                    PipeBarrier<PIPE_M>();
                }
                tiles_.MultiplyAdd(sum, product);
            }
            for (uint32_t i = 0; i < RestCount(tiling_.expandRest); ++i) {
                if (const uint32_t at = PlaceOf(tiling_.expandRest, i, planes.first);
                    at < planes.count) {
                    tiles_.NextStep();
                    tiles_.LoadRight(
                        constants_.weights[tiling_.expandRest.weights + i * depth * C0 * C0],
                        depth * PLANE_FRACTALS);
                    LoadData<T, KEEP_REGISTERS>(tiles_.NewLeft(), input, window);
                    AddRest(sum[at * rows * C0], Tiles::Product(product.m, C0, product.k));
                    hasRest = true;
                }
            }
            tiles_.Summed();
            Tiles::Store(dst[first * C0], pixels, sum, {count, columns, rows}, expand_.relu);
        }
    }

    // The depthwise conv. The rows of `dst` are padded to the pitch, with pixels of no use.
    __aicore__ inline void Filter(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                  const BlockBand& band, const Interval& planes, bool isOutput) {
        Tiles::SetZeroPoint(filter_.zeroPoint);
        const uint32_t paired = filter_.paired;
        SetImage(band.inner.inside.count << paired, filter_.x.size, filter_.x.padBefore,
                 filter_.x.padAfter, band.inner.padBefore << paired, band.inner.padAfter << paired);
        const uint32_t srcPitch = band.inner.inside.count * filter_.rowPixels * C0;
        const uint32_t pixels = band.output.count * filter_.pitch;
        for (uint32_t done = 0; done < planes.count; done += filter_.tilePlanes) {
            const uint32_t plane = planes.first + done;
            const uint32_t count = MinOf(filter_.tilePlanes, planes.count - done);
            bool hasRest = false;
            for (uint32_t row = 0; row < band.output.count; row += filter_.tileRows) {
                const uint32_t rows = MinOf(filter_.tileRows, band.output.count - row);
                tiles_.NextStep();
                const LocalTensor<Sum> sums = tiles_.NextSum();
                const uint32_t m = rows * filter_.pitch;
                if (row == 0) {
                    tiles_.LoadScales(constants_.Scales(filter_.bias + plane * FILTER_BIAS_PITCH),
                                      count * C0);
                }
                // A tile of several steps' planes has all of the band's rows.
                for (uint32_t part = 0, k = 0;; tiles_.NextStep()) {
                    const uint32_t some = MinOf(filter_.stepPlanes, count - part);
                    if (row == 0 || (HAS_RESTS && hasRest) || filter_.stepDepth < PassDepth()) {
                        LoadTaps({plane + part, some}, k);
                    }
                    if (row + k == 0) {
                        const uint32_t bias = filter_.bias + (plane + part) * FILTER_BIAS_PITCH;
                        tiles_.LoadBias(constants_.bias[bias], some * FILTER_BIAS_PITCH);
                    }
                    UnfoldRows(src[(done + part) * srcPitch], srcPitch, some, {row, rows}, k);
                    tiles_.Loaded();
                    SumTaps(sums[part * m * C0], some, rows, k == 0);
                    k += filter_.stepDepth;
                    if (k == PassDepth()) {
                        k = 0;
                        part += some;
                        if (part == count) {
                            break;
                        }
                    }
                }
                for (uint32_t i = 0; i < RestCount(tiling_.filterRest); ++i) {
                    if (const uint32_t at = PlaceOf(tiling_.filterRest, i, plane); at < count) {
                        FilterRest(sums[at * m * C0], src[(done + at) * srcPitch], {row, rows}, i);
                        hasRest = true;
                    }
                }
                tiles_.Summed();
                if (isOutput) {
                    output_.Store(sums, band.image, {plane, count}, {band.output.first + row, rows},
                                  filter_.relu);
                } else {
                    Tiles::Store(dst[(done * pixels + row * filter_.pitch) * C0], pixels, sums,
                                 {m, count * C0, m}, filter_.relu);
                }
            }
        }
    }

    // The projecting conv. It adds the chunk's share to `sum`, which stays in L0C for the whole
    // item.
    __aicore__ inline void Project(const LocalTensor<Sum>& sum, const LocalTensor<T>& src,
                                   const BlockBand& band, const Interval& planes) {
        const uint32_t pixels = band.output.count * filter_.pitch;
        const uint32_t columns = project_.columns;
        SetImage(1, pixels);
        LoadData3DParamsV2<T> window;
        window.mExtension = pixels;
        for (uint32_t done = 0; done < planes.count; done += project_.tilePlanes) {
            const uint32_t plane = planes.first + done;
            const uint32_t count = MinOf(project_.tilePlanes, planes.count - done);
            tiles_.NextStep();
            tiles_.LoadRight(constants_.weights[project_.weights + plane * C0 * columns],
                             count * (columns / FRACTAL_ROWS));
            window.channelSize = window.kExtension = count * C0;
            LoadData<T, KEEP_REGISTERS>(tiles_.NewLeft(), src[done * pixels * C0], window);
            const MmadParams product = Tiles::Product(pixels, columns, count * C0);
            if (plane == 0) {
                tiles_.LoadBias(constants_.bias[project_.bias], columns);
                tiles_.Loaded();
                tiles_.Multiply(sum, product);
                continue;
            }
            tiles_.Loaded();
            if (Tiles::IsSmall(pixels, columns)) {
                PipeBarrier<PIPE_M>();
            }
            tiles_.MultiplyAdd(sum, product);
        }
        for (uint32_t i = 0; i < RestCount(tiling_.projectRest); ++i) {
            if (const uint32_t at = PlaceOf(tiling_.projectRest, i, planes.first);
                at < planes.count) {
                tiles_.NextStep();
                tiles_.LoadRight(constants_.weights[tiling_.projectRest.weights + i * C0 * columns],
                                 columns / FRACTAL_ROWS);
                window.channelSize = window.kExtension = C0;
                LoadData<T, KEEP_REGISTERS>(tiles_.NewLeft(), src[at * pixels * C0], window);
                AddRest(sum, Tiles::Product(pixels, columns, C0));
            }
        }
    }

private:
    __aicore__ static inline uint32_t RestCount(const RestTiling& rest) {
        return HAS_RESTS ? rest.count : 0;
    }

    // How far a rest's plane lies after one of the slice's. One before it wraps to a large number.
    __aicore__ inline uint32_t PlaceOf(const RestTiling& rest, uint32_t index,
                                       uint32_t plane) const {
        return static_cast<uint16_t>(rest.planes >> index * REST_PLANE_BITS) -
               output_.FirstPlane() - plane;
    }

    __aicore__ inline void AddRest(const LocalTensor<Sum>& sum, const MmadParams& product) {
        tiles_.Loaded();
        PipeBarrier<PIPE_M>();
        tiles_.MultiplyAdd(sum, product);
    }

    // The depthwise conv's second pass over one plane.
    __aicore__ inline void FilterRest(const LocalTensor<Sum>& sums, const LocalTensor<T>& image,
                                      const Interval& rows, uint32_t index) {
        uint32_t first =
            tiling_.filterRest.weights + index * filter_.y.kernel * filter_.x.kernel * C0 * C0;
        for (uint32_t k = 0; k < PassDepth(); k += filter_.stepDepth, first += filter_.stepSize) {
            tiles_.NextStep();
            tiles_.LoadRight(constants_.weights[first], filter_.stepSize / (FRACTAL_ROWS * C0));
            UnfoldRows(image, 0, 1, rows, k);
            tiles_.Loaded();
            SumTaps(sums, 1, rows.count, false);
        }
    }

    // The depth of the taps that one pass multiplies by.
    __aicore__ inline uint32_t PassDepth() const {
        return filter_.loadTaps * filter_.x.kernel * C0;
    }

    // Loads some planes' diagonal matrices, for the taps of the step at depth `k`.
    __aicore__ inline void LoadTaps(const Interval& planes, uint32_t k) {
        const uint32_t first = filter_.weights + k * filter_.depthPitch;
        tiles_.LoadRight(constants_.weights[first + planes.first * filter_.stepSize],
                         planes.count * filter_.stepSize / (FRACTAL_ROWS * C0));
    }

    // The input rows that L0A must hold for `passes` Mmads over `rows` output rows.
    __aicore__ static inline uint32_t HeldRows(uint32_t rows, uint32_t passes) {
        return passes > 0 ? rows + passes - 1 : 0;
    }

    // Unfolds rows into L0A with a Load3D for each, since one that crosses rows is several times
    // slower.
    __aicore__ inline void UnfoldRows(LocalTensor<T> image, uint32_t srcPitch, uint32_t planes,
                                      const Interval& rows, uint32_t k) {
        LoadData3DParamsV2<T> window = WindowOf<T>(filter_.y, filter_.x);
        window.filterH = filter_.loadTaps;
        window.strideH = filter_.loadStride;
        window.channelSize = C0;
        window.kStartPt = k;
        window.kExtension = filter_.stepDepth;
        window.mExtension = filter_.pitch;
        const uint32_t step = filter_.rowStep * filter_.pitch;
        const uint32_t evenFirst = rows.first * step;
        const uint32_t evenEnd = evenFirst + HeldRows(rows.count, filter_.evenPasses) * step;
        const uint32_t oddFirst = evenFirst + filter_.pitch;
        const uint32_t oddEnd = oddFirst + HeldRows(rows.count, filter_.oddPasses) * step;
        const uint32_t rowSize = filter_.pitch * filter_.stepDepth;
        LocalTensor<T> left = tiles_.NewLeft();
        for (uint32_t plane = 0; plane < planes; ++plane, image = image[srcPitch]) {
            for (uint32_t m = evenFirst; m < evenEnd; m += step, left = left[rowSize]) {
                window.mStartPt = m;
                LoadData<T, KEEP_REGISTERS>(left, image, window);
            }
            for (uint32_t m = oddFirst; m < oddEnd; m += step, left = left[rowSize]) {
                window.mStartPt = m;
                LoadData<T, KEEP_REGISTERS>(left, image, window);
            }
        }
    }

    // Multiplies the unfolded rows by their taps. The planes take turns within each pass, so that
    // they share its wait for the pass before.
    __aicore__ inline void SumTaps(const LocalTensor<Sum>& sums, uint32_t planes, uint32_t rows,
                                   bool isFirst) {
        const uint32_t m = rows * filter_.pitch;
        const MmadParams product = Tiles::Product(m, C0, filter_.stepDepth);
        const uint32_t passes = filter_.evenPasses + filter_.oddPasses;
        const uint32_t rowSize = filter_.pitch * filter_.stepDepth;
        const uint32_t passSize = filter_.stepDepth * C0;
        const uint32_t leftPitch =
            (HeldRows(rows, filter_.evenPasses) + HeldRows(rows, filter_.oddPasses)) * rowSize;
        uint32_t pass = 0;
        if (isFirst) {
            LocalTensor<Sum> sum = sums, bias = tiles_.Bias();
            LocalTensor<T> left = tiles_.Left();
            auto right = tiles_.Right();
            uint32_t remaining = planes;
            do {
                Mmad(sum, left, right, bias, product);
                sum = sum[m * C0];
                left = left[leftPitch];
                right = right[filter_.stepSize];
                bias = bias[FILTER_BIAS_PITCH];
            } while (--remaining > 0);
            pass = 1;
        }
        const bool isSmall = Tiles::IsSmall(m, C0);
        for (; pass < passes; ++pass) {
            const uint32_t row = pass < filter_.evenPasses ? pass : pass + rows - 1;
            if (isSmall) {
                PipeBarrier<PIPE_M>();
            }
            LocalTensor<Sum> sum = sums;
            LocalTensor<T> left = tiles_.Left()[row * rowSize];
            auto right = tiles_.Right()[pass * passSize];
            uint32_t remaining = planes;
            do {
                Mmad(sum, left, right, product);
                sum = sum[m * C0];
                left = left[leftPitch];
                right = right[filter_.stepSize];
            } while (--remaining > 0);
        }
    }

    const FusedBlockTiling& tiling_;
    const ExpandTiling& expand_;
    const FilterTiling& filter_;
    const ProjectTiling& project_;
    Tiles& tiles_;
    const BlockConstants<Types>& constants_;
    const BlockOutput<Types>& output_;
};

}  // namespace im2cube
