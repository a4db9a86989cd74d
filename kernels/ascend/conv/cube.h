// The Cube core's work on one item: tiles of Mmad, each stored by Fixpipe.
#pragma once

#include "band.h"
#include "residual.h"
#include "weights.h"

namespace im2cube {

constexpr uint32_t L0C_BYTES = 128 * 1024;

// The variants that sum integers differ only in their store. They share all other code, so that a
// core which runs several fetches it once.
template <typename Types>
class ConvCube {
    using Input = typename Types::Input;
    using Sum = typename Types::Accumulator;
    using Output = typename Types::Output;
    using Tiles = CubeTiles<Types>;

public:
    __aicore__ inline ConvCube(TPipe& pipe, GM_ADDR arena, const ConvTiling& tiling)
        : tiling_(tiling),
          isBandCut_(tiling.bandPlanes < tiling.groupPlanes),
          isPanelCut_(tiling.panelDepth < tiling.depth),
          output_(InArena<Output>(arena, tiling.output)),
          halves_(InArena<half>(arena, tiling.output)),
          addresses_(tiling, tiling.outputPitch,
                     IsVariant(ConvVariant::INT8_INT8_INT32_FP16) ? C0_OF<half> : C0_OF<Output>),
          band_(pipe, arena, tiling),
          weights_(pipe, arena, tiling),
          residual_(pipe, arena, tiling),
          // A tile that fills the bias table has two steps or more, so one buffer is enough.
          tiles_(pipe, tiling.buffers,
                 2 * tiling.nTile * sizeof(Sum) > BIAS_TABLE_BYTES ? 1 : tiling.buffers,
                 tiling.l0cBuffers, L0C_BYTES / sizeof(Sum) >> (tiling.l0cBuffers - 1)) {
        Tiles::SetZeroPoint(tiling.zeroPoint);
    }

    __aicore__ inline void Prefetch(const ConvItem& item) { weights_.Fetch(item, 0); }

    // Puts a barrier off until the first band's load is ready to be issued.
    __aicore__ inline void AwaitBeforeInput(BarrierScope scope) { band_.AwaitBeforeLoad(scope); }

    __aicore__ inline void Compute(const ConvItem& item) {
        const Interval groups = item.Groups();
        const uint32_t firstPlane = groups.first * tiling_.groupPlanes;
        const uint32_t lastPlane = MinOf(groups.End() * tiling_.groupPlanes, tiling_.planes);
        if (!isBandCut_) {
            band_.Fetch(item, {firstPlane, lastPlane - firstPlane});
        }
        if (!isPanelCut_) {
            weights_.Fetch(item, 0);
        }
        const Interval pixels = item.Pixels();
        const uint64_t corner = addresses_.At(item.Image(), pixels.first, 0);
        Interval columns = item.Columns();
        uint32_t plane = firstPlane;
        do {
            const Interval planes{plane, MinOf(tiling_.groupPlanes, lastPlane - plane)};
            ComputeGroup(corner, item, planes, pixels.count, columns);
            plane += tiling_.groupPlanes;
            columns.first += tiling_.groupColumns;
        } while (plane < lastPlane);
    }

    __aicore__ inline void Close() {
        band_.Close();
        weights_.Close();
        residual_.Close();
        tiles_.Close();
    }

private:
    __aicore__ inline void ComputeGroup(uint64_t corner, const ConvItem& item,
                                        const Interval& planes, uint32_t pixels,
                                        const Interval& columns) {
        const uint32_t stop = MinOf(columns.End(), tiling_.columns);
        const bool isOneStep = planes.count * tiling_.planeDepth <= tiling_.kTile && !HasParts();
        if (item.Band() != leftBand_ || tiling_.groups > 1) {
            leftBand_ = item.Band();
            leftRow_ = NOTHING;
        }
        uint32_t n = columns.first;
        do {
            const Interval tile{n, MinOf(tiling_.nTile, columns.End() - n)};
            uint32_t m = 0;
            do {
                const Interval rows{m, MinOf(tiling_.mTile, pixels - m)};
                tiles_.NextStep();
                const LocalTensor<Sum> sum = tiles_.NextSum();
                if (isOneStep && !isBandCut_ && !isPanelCut_) {
                    SumAtOnce(sum, planes, rows, tile);
                } else {
                    uint32_t start = 0;
                    do {
                        SumInSteps(sum, item, planes, rows, tile, start);
                        start += tiling_.partDepth;
                    } while (HasParts() && start < tiling_.depth);
                }
                const SumShape shape{rows.count, MinOf(tile.count, stop - n),
                                     RoundUp(rows.count, FRACTAL_ROWS)};
                if constexpr (ResidualAdder<Types>::IS_POSSIBLE) {
                    if (residual_.IsOn()) {
                        residual_.Add(tiles_, sum, item.Image(), item.Pixels().first + m, n, shape);
                        column_ = leftRow_ = NOTHING;
                    }
                }
                tiles_.Summed();
                Store(corner + addresses_.At(0, m, n), sum, shape);
                m += tiling_.mTile;
            } while (m < pixels);
            n += tiling_.nTile;
        } while (n < stop);
    }

    // Sums a tile with one Mmad. An operand that the tile before also used is still in L0.
    __aicore__ inline void SumAtOnce(const LocalTensor<Sum>& sum, const Interval& planes,
                                     const Interval& rows, const Interval& columns) {
        const uint32_t depth = planes.count * tiling_.planeDepth;
        if (columns.first != column_) {
            LoadWeights(columns, {0, depth});
            LoadColumns(columns);
        }
        if (rows.first != leftRow_) {
            leftRow_ = rows.first;
            band_.Unfold(tiles_.NewLeft(), planes, rows, {0, depth});
        }
        tiles_.Loaded();
        tiles_.Multiply(sum, Tiles::Product(MaxOf(rows.count, 2), columns.count,
                                            MinOf(depth, tiling_.usedDepth)));
    }

    // Adds the part of the weights that begins at depth `start`. A step ends early where what L1
    // holds of the band, or of the panel, does.
    __aicore__ inline void SumInSteps(const LocalTensor<Sum>& sum, const ConvItem& item,
                                      const Interval& planes, const Interval& rows,
                                      const Interval& columns, uint32_t start) {
        const uint32_t depth = planes.count * tiling_.planeDepth;
        const bool isSmall = Tiles::IsSmall(rows.count, columns.count);
        Interval held{planes.first, isBandCut_ ? 0 : planes.count};
        uint32_t bandStart = 0;
        uint32_t bandEnd = isBandCut_ ? 0 : depth;
        uint32_t panelEnd = isPanelCut_ ? 0 : depth;
        uint32_t k = 0;
        do {
            if (k == bandEnd) {
                held = {held.End(), MinOf(tiling_.bandPlanes, planes.End() - held.End())};
                band_.Fetch(item, held);
                bandStart = k;
                bandEnd += held.count * tiling_.planeDepth;
            }
            if (k == panelEnd) {
                weights_.Fetch(item, start + k);
                panelEnd += tiling_.panelDepth;
            }
            const uint32_t end = MinOf(bandEnd, panelEnd);
            do {
                const uint32_t step = MinOf(tiling_.kTile, end - k);
                const MmadParams product = Tiles::Product(MaxOf(rows.count, 2), columns.count,
                                                          MinOf(step, tiling_.usedDepth - k));
                if (start + k > 0) {
                    tiles_.NextStep();
                }
                LoadWeights(columns, {start + k, step});
                band_.Unfold(tiles_.NewLeft(), held, rows, {k - bandStart, step});
                if (start + k == 0) {
                    if (columns.first != column_) {
                        LoadColumns(columns);
                    }
                    tiles_.Loaded();
                    tiles_.Multiply(sum, product);
                } else {
                    tiles_.Loaded();
                    if (isSmall) {
                        PipeBarrier<PIPE_M>();
                    }
                    tiles_.MultiplyAdd(sum, product);
                }
                k += step;
            } while (k < end);
        } while (k < depth);
    }

    __aicore__ inline bool HasParts() const {
        return Types::IS_QUANTIZED && tiling_.partDepth < tiling_.depth;
    }

    __aicore__ inline void LoadColumns(const Interval& columns) {
        column_ = columns.first;
        tiles_.LoadBias(weights_.BiasAt(columns.first), columns.count);
        tiles_.LoadScales(weights_.ScalesAt(columns.first), columns.count);
    }

    __aicore__ inline void LoadWeights(const Interval& columns, const Interval& depth) {
        tiles_.LoadRight(weights_.WeightsAt(columns, depth.first),
                         DivUp(depth.count, C0_OF<Input>) * (columns.count / FRACTAL_ROWS));
    }

    __aicore__ inline bool IsVariant(ConvVariant integers) const {
        return Types::IS_QUANTIZED && tiling_.variant == integers;
    }

    __aicore__ inline void Store(uint64_t offset, const LocalTensor<Sum>& sum,
                                 const SumShape& shape) const {
        if constexpr (Types::IS_QUANTIZED) {
            if (!IsVariant(ConvVariant::INT8_INT8_INT32_INT8)) {
                if (IsVariant(ConvVariant::INT8_INT8_INT32_FP16) ||
                    tiling_.source == ConvSource::MATRIX) {
                    return StoreAs<CubeTiles<Int8ToHalfTypes>>(halves_[offset], sum, shape);
                }
                return tiles_.StoreWidePlanes(halves_[offset], addresses_.ChannelPitch(), sum,
                                              shape);
            }
        }
        StoreAs<Tiles>(output_[offset], sum, shape);
    }

    template <typename Storer, typename T>
    __aicore__ inline void StoreAs(const GlobalTensor<T>& dst, const LocalTensor<Sum>& sum,
                                   const SumShape& shape) const {
        if (tiling_.source == ConvSource::MATRIX) {
            Storer::StoreMatrix(dst, addresses_.PixelPitch(), sum, shape, tiling_.relu);
        } else {
            Storer::Store(dst, addresses_.ChannelPitch(), sum, shape, tiling_.relu);
        }
    }

    const ConvTiling& tiling_;
    bool isBandCut_;  // in depth
    bool isPanelCut_;
    GlobalTensor<Output> output_;
    GlobalTensor<half> halves_;  // the same, where integer sums become fp16
    ConvAddresses addresses_;
    BandLoader<Input> band_;
    WeightLoader<Types> weights_;
    ResidualAdder<Types> residual_;
    Tiles tiles_;
    // The last tile's first column, band and first row.
    uint32_t column_ = NOTHING;
    uint32_t leftBand_ = NOTHING;
    uint32_t leftRow_ = NOTHING;
};

}  // namespace im2cube
