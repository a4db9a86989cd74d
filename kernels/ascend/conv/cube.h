// The Cube core's work on one item: tiles of Mmad, each stored by Fixpipe.
#pragma once

#include "band.h"
#include "weights.h"

namespace im2cube {

constexpr uint32_t L0_OPERAND_BYTES = 64 * 1024;
constexpr uint32_t L0C_BYTES = 128 * 1024;
constexpr uint32_t BIAS_TABLE_BYTES = 1024;

// A memory that feeds Mmad, as one or two buffers that swap only when their contents change.
// It needs no flags of its own. With two buffers a step waits for the Mmad before last, and the
// buffer that it overwrites was not used by the last one.
template <TPosition POSITION, typename T>
class Operand {
public:
    __aicore__ inline Operand(TPipe& pipe, uint32_t bytes, uint32_t buffers)
        : size_(bytes / sizeof(T) / buffers), buffers_(buffers) {
        pipe.InitBuffer(memory_, bytes);
    }

    // Makes `Tile` the buffer for `key`. True if it must be loaded.
    __aicore__ inline bool Select(uint64_t key) {
        const bool isNew = resident_.Replace(key);
        slot_ = (slot_ + (isNew ? 1 : 0)) % buffers_;
        return isNew;
    }

    __aicore__ inline LocalTensor<T> Tile() { return memory_.template Get<T>()[slot_ * size_]; }

private:
    TBuf<POSITION> memory_;
    Resident resident_;
    uint32_t size_;
    uint32_t buffers_;
    uint32_t slot_ = 0;
};

template <typename Types>
class ConvCube {
    using Sum = typename Types::Accumulator;
    using Output = typename Types::Output;

public:
    __aicore__ inline ConvCube(TPipe& pipe, GM_ADDR arena, const ConvTiling& tiling,
                               const ConvItems& items)
        : tiling_(tiling),
          items_(items),
          output_(InArena<Output>(arena, tiling.output)),
          band_(pipe, arena, tiling),
          weights_(pipe, arena, tiling),
          l0a_(pipe, L0_OPERAND_BYTES, tiling.buffers),
          l0b_(pipe, L0_OPERAND_BYTES, tiling.buffers),
          // A tile that fills the table has two steps or more, so one buffer is enough.
          biasTable_(pipe, BIAS_TABLE_BYTES,
                     2 * tiling.nTile * sizeof(Sum) > BIAS_TABLE_BYTES ? 1 : tiling.buffers),
          steps_(tiling.buffers),
          sums_(tiling.l0cBuffers) {
        pipe.InitBuffer(l0c_, L0C_BYTES);
    }

    __aicore__ inline void Prefetch(const ConvItem& item) { weights_.Fetch(item, 0); }

    __aicore__ inline void Compute(const ConvItem& item) {
        const uint32_t pixels = items_.Pixels(item).count;
        for (uint32_t group = item.groups.first; group < item.groups.End(); ++group) {
            const uint32_t start = group * tiling_.groupColumns + item.columns.first;
            const uint32_t stop = start + item.columns.count;
            for (uint32_t n = start; n < MinOf(stop, tiling_.columns); n += tiling_.nTile) {
                for (uint32_t m = 0; m < pixels; m += tiling_.mTile) {
                    ComputeTile(item, group, {m, MinOf(tiling_.mTile, pixels - m)},
                                {n, MinOf(tiling_.nTile, stop - n)});
                }
            }
        }
    }

    __aicore__ inline void Close() {
        band_.Close();
        weights_.Close();
        steps_.Close();
        sums_.Close();
    }

private:
    __aicore__ inline void ComputeTile(const ConvItem& item, uint32_t group, const Interval& rows,
                                       const Interval& columns) {
        const uint32_t slotSize = L0C_BYTES / sizeof(Sum) / tiling_.l0cBuffers;
        const LocalTensor<Sum> sum = l0c_.template Get<Sum>()[sums_.Acquire() * slotSize];
        const uint32_t depth = band_.Depth(group);
        const uint64_t rowsKey =
            (static_cast<uint64_t>(item.band) * tiling_.groups + group) * MAX_BAND + rows.first;
        for (uint32_t k = 0; k < depth;) {
            // Both may load, and compilers differ in the order of a call's arguments.
            const uint32_t inBand = band_.Fetch(item, group, k);
            const uint32_t inL1 = MinOf(inBand, weights_.Fetch(item, k));
            const uint32_t step = MinOf(tiling_.kTile, inL1);
            steps_.Acquire();
            if (l0b_.Select(weights_.Offset(columns, k))) {
                weights_.ToL0(l0b_.Tile(), columns, k, step);
            }
            if (k == 0 && biasTable_.Select(columns.first)) {
                weights_.ToBiasTable(biasTable_.Tile(), columns);
            }
            if (l0a_.Select(rowsKey * band_.Depth(0) + k)) {
                band_.Unfold(l0a_.Tile(), rows, step);
            }
            steps_.Publish();
            Multiply(sum, rows.count, columns.count, MinOf(step, tiling_.usedDepth - k), k == 0);
            steps_.Release();
            k += step;
        }
        sums_.Publish();
        Store(sum, item, rows, columns);
        sums_.Release();
    }

    __aicore__ inline void Multiply(const LocalTensor<Sum>& sum, uint32_t m, uint32_t n, uint32_t k,
                                    bool isFirst) {
        MmadParams params;
        params.m = MaxOf(m, 2);  // one row would switch to GEMV, which reads another layout
        params.n = n;
        params.k = k;
        params.cmatrixInitVal = false;
        if (isFirst) {
            Mmad(sum, l0a_.Tile(), l0b_.Tile(), biasTable_.Tile(), params);
            return;
        }
        // A small tile may still be in flight when the next Mmad wants to add to it.
        if ((m / FRACTAL_ROWS) * (n / FRACTAL_ROWS) < 10) {
            PipeBarrier<PIPE_M>();
        }
        Mmad(sum, l0a_.Tile(), l0b_.Tile(), params);
    }

    __aicore__ inline void Store(const LocalTensor<Sum>& sum, const ConvItem& item,
                                 const Interval& rows, const Interval& columns) {
        constexpr QuantMode_t NARROWING = SAME<Output, half>         ? QuantMode_t::F322F16
                                          : SAME<Output, bfloat16_t> ? QuantMode_t::F322BF16
                                                                     : QuantMode_t::NoQuant;
        const uint32_t width = MinOf(columns.count, tiling_.columns - columns.first);
        const uint32_t pitch = RoundUp(rows.count, FRACTAL_ROWS);
        const uint32_t pixel = items_.Pixels(item).first + rows.first;
        const GlobalTensor<Output> dst =
            output_[items_.Offset<Output>(tiling_.outputPitch, item.image, pixel, columns.first)];
        if (tiling_.source == ConvSource::MATRIX) {
            FixpipeParamsV220 params(width, rows.count, pitch, tiling_.outputPitch * C0_OF<Output>,
                                     tiling_.relu != 0);
            params.quantPre = NARROWING;
            Fixpipe<Output, Sum, CFG_ROW_MAJOR>(dst, sum, params);
            return;
        }
        // The same instruction as Fixpipe, whose call would first wait for the store before it.
        DataCopyCO12DstParams params;
        params.nSize = width;
        params.mSize = rows.count;
        params.srcStride = pitch;
        params.dstStride = tiling_.y.outSize * tiling_.x.outSize;
        params.quantPre = NARROWING;
        params.reluPre = tiling_.relu != 0;
        params.channelSplit = SAME<Output, float>;  // fp32 planes are 8 channels wide
        DataCopy(dst, sum, params);
    }

    static constexpr uint32_t MAX_BAND = 32768;  // pixels: the range of Load3D's mStartPt

    const ConvTiling& tiling_;
    const ConvItems& items_;
    GlobalTensor<Output> output_;
    BandLoader<typename Types::Input> band_;
    WeightLoader<typename Types::Weight, Sum> weights_;
    Operand<TPosition::A2, typename Types::Input> l0a_;
    Operand<TPosition::B2, typename Types::Weight> l0b_;
    Operand<TPosition::C2, Sum> biasTable_;
    TBuf<TPosition::CO1> l0c_;
    PingPong<HardEvent::MTE1_M, HardEvent::M_MTE1, 3> steps_;  // TPipe holds M_MTE1's 0 to 2
    PingPong<HardEvent::M_FIX, HardEvent::FIX_M, 0> sums_;
};

}  // namespace im2cube
