// The Cube's own memories and the instructions between them, for one tile at a time:
//
//   NextStep; NextSum; loads; Loaded; Multiply; any more steps; Summed; Store
//
// NextStep comes first, so that L0A and L0B are freed before the Cube waits for a store.
#pragma once

#include "../common/ping_pong.h"
#include "../common/window.h"
#include "types.h"

namespace im2cube {

constexpr uint32_t L0_OPERAND_BYTES = 65536;
constexpr uint32_t BIAS_TABLE_BYTES = 1024;
constexpr uint32_t FIXPIPE_BUFFER_SCALES = 256;

// What a loader holds before its first load.
constexpr uint32_t NOTHING = ~0U;

// Load3D's image and pad value are registers, which the kernels set only when they change.
constexpr IsResetLoad3dConfig KEEP_REGISTERS = {false, false};

__aicore__ inline void SetImage(uint32_t height, uint32_t width, uint8_t left = 0,
                                uint8_t right = 0, uint8_t top = 0, uint8_t bottom = 0) {
    const uint8_t pads[4] = {left, right, top, bottom};
    SetFmatrix(height, width, pads, FmatrixMode::FMATRIX_LEFT);
}

template <typename T>
__aicore__ inline LoadData3DParamsV2<T> WindowOf(const AxisTiling& y, const AxisTiling& x) {
    LoadData3DParamsV2<T> window;
    window.strideW = x.stride;
    window.strideH = y.stride;
    window.filterW = x.kernel;
    window.filterH = y.kernel;
    window.dilationFilterW = x.dilation;
    window.dilationFilterH = y.dilation;
    return window;
}

// A tile of sums in L0C. Its groups of 16 columns lie `pitch` rows apart.
struct SumShape {
    uint32_t rows;
    uint32_t columns;
    uint32_t pitch;
};

// L0A, L0B, L0C and the bias table. An operand's buffers swap only when its contents change, and
// need no flags of their own: with two, a step waits for the Mmad before last, and the last one did
// not use what it overwrites.
template <typename Types>
class CubeTiles {
    using Input = typename Types::Input;
    using Weight = typename Types::Weight;
    using Sum = typename Types::Accumulator;

public:
    // `sumSize` is in elements, for each buffer of L0C.
    __aicore__ inline CubeTiles(TPipe& pipe, uint32_t buffers, uint32_t biasBuffers,
                                uint32_t sumBuffers, uint32_t sumSize)
        : left_(pipe, L0_OPERAND_BYTES / sizeof(Input) >> (buffers - 1), buffers),
          right_(pipe, L0_OPERAND_BYTES / sizeof(Weight) >> (buffers - 1), buffers),
          bias_(pipe, BIAS_TABLE_BYTES / sizeof(Sum) >> (biasBuffers - 1), biasBuffers),
          sums_(pipe, sumSize, sumBuffers),
          stepFlags_(buffers),
          sumFlags_(sumBuffers) {
        if constexpr (Types::IS_QUANTIZED) {
            scales_ = Buffers<TPosition::C2PIPE2GM, uint64_t>(pipe, FIXPIPE_BUFFER_SCALES).At();
            SetFixPipeConfig(scales_);
        } else {
            SetLoadDataPaddingValue(static_cast<uint16_t>(0));
        }
    }

    // Sets Load3D's padding, which stands for 0: in a quantized tensor, that is the zero point.
    __aicore__ static inline void SetZeroPoint(int8_t zeroPoint) {
        if constexpr (Types::IS_QUANTIZED) {
            SetLoadDataPaddingValue(zeroPoint);
        }
    }

    __aicore__ inline void Close() {
        stepFlags_.Close();
        sumFlags_.Close();
    }

    __aicore__ inline LocalTensor<Sum> NextSum() {
        sumFlags_.Next();
        sums_.Swap();
        return sums_.At();
    }

    __aicore__ inline void NextStep() { stepFlags_.Next(); }

    // The buffer of L0A for this step to fill.
    __aicore__ inline LocalTensor<Input> NewLeft() {
        left_.Swap();
        return left_.At();
    }

    // Loads weights into L0B. They are packed in its order, so this is a plain copy.
    __aicore__ inline void LoadRight(const LocalTensor<Weight>& weights, uint32_t fractals) {
        LoadData2DParams params;
        params.repeatTimes = fractals;
        params.srcStride = 1;
        right_.Swap();
        LoadData(right_.At(), weights, params);
    }

    __aicore__ inline void LoadBias(const LocalTensor<Sum>& bias, uint32_t count) {
        constexpr uint32_t UNIT = 64 / sizeof(Sum);
        bias_.Swap();
        DataCopy(bias_.At(), bias, DataCopyParams(1, count / UNIT, 0, 0));
    }

    // Loads the scales for the stores that follow. Issued ahead of their Mmad, this runs beside it.
    __aicore__ inline void LoadScales(const LocalTensor<Sum>& scales, uint32_t count) const {
        if constexpr (Types::IS_QUANTIZED) {
            constexpr uint32_t UNIT = 128 / sizeof(uint64_t);
            DataCopy(scales_, scales.template ReinterpretCast<uint64_t>(),
                     DataCopyParams(1, count / UNIT, 0, 0));
            PipeBarrier<PIPE_FIX>();
        }
    }

    __aicore__ inline void Loaded() { stepFlags_.Publish(); }

    // The parameters of an Mmad. Callers pass two rows or more: one would switch to GEMV, which
    // reads another layout.
    __aicore__ static inline MmadParams Product(uint32_t m, uint32_t n, uint32_t k) {
        MmadParams params;
        params.m = m;
        params.n = n;
        params.k = k;
        params.cmatrixInitVal = false;
        return params;
    }

    // Whether a tile may still be in flight when the next Mmad wants to add to it.
    __aicore__ static inline bool IsSmall(uint32_t m, uint32_t n) {
        return (m / FRACTAL_ROWS) * (n / FRACTAL_ROWS) < 10;
    }

    // The operands last loaded.
    __aicore__ inline LocalTensor<Input> Left() const { return left_.At(); }
    __aicore__ inline LocalTensor<Weight> Right() const { return right_.At(); }
    __aicore__ inline LocalTensor<Sum> Bias() const { return bias_.At(); }

    // sum = bias + left × right.
    __aicore__ inline void Multiply(const LocalTensor<Sum>& sum, const MmadParams& params) const {
        Mmad(sum, Left(), Right(), Bias(), params);
    }

    // sum += left × right, or starts from zero if `params` says so.
    __aicore__ inline void MultiplyAdd(const LocalTensor<Sum>& sum,
                                       const MmadParams& params) const {
        Mmad(sum, Left(), Right(), params);
    }

    __aicore__ inline void Summed() { sumFlags_.Publish(); }

    // Stores sums to planes that lie `planePitch` pixels apart, in GM or L1. This is the same
    // instruction as Fixpipe, whose call would first wait for the store before it.
    template <typename Tensor>
    __aicore__ static inline void Store(const Tensor& dst, uint32_t planePitch,
                                        const LocalTensor<Sum>& sum, const SumShape& shape,
                                        bool relu) {
        DataCopyCO12DstParams params = Storing(shape, planePitch, relu);
        params.channelSplit = SAME<typename Types::Output, float>;  // its planes are 8 wide
        DataCopy(dst, sum, params);
    }

    // Stores sums to the rows of a matrix, which lie `rowPitch` elements apart.
    __aicore__ static inline void StoreMatrix(const GlobalTensor<typename Types::Output>& dst,
                                              uint32_t rowPitch, const LocalTensor<Sum>& sum,
                                              const SumShape& shape, bool relu) {
        DataCopyCO12DstParams params = Storing(shape, rowPitch, relu);
        params.nz2ndEn = true;
        SetFixpipeNz2ndFlag(1, 1, 1);
        DataCopy(dst, sum, params);
    }

    // Stores sums to planes that are as wide as the output's, and so wider than a datablock. Each
    // is a matrix, and a store always starts from the first of the scales that it is shown.
    __aicore__ inline void StoreWidePlanes(const GlobalTensor<half>& dst, uint64_t planePitch,
                                           const LocalTensor<Sum>& sum,
                                           const SumShape& shape) const {
        constexpr uint32_t C0 = C0_OF<typename Types::Output>;
        for (uint32_t column = 0; column < shape.columns; column += C0) {
            SetFixPipeConfig(scales_[column]);
            CubeTiles<Int8ToHalfTypes>::StoreMatrix(dst[column * planePitch], C0,
                                                    sum[column * shape.pitch],
                                                    {shape.rows, C0, shape.pitch}, false);
        }
    }

private:
    __aicore__ static inline DataCopyCO12DstParams Storing(const SumShape& shape, uint32_t pitch,
                                                           bool relu) {
        DataCopyCO12DstParams params;
        params.nSize = shape.columns;
        params.mSize = shape.rows;
        params.srcStride = shape.pitch;
        params.dstStride = pitch;
        params.quantPre = Types::NARROWING;
        params.reluPre = relu;
        return params;
    }

    Buffers<TPosition::A2, Input> left_;
    Buffers<TPosition::B2, Weight> right_;
    Buffers<TPosition::C2, Sum> bias_;
    Buffers<TPosition::CO1, Sum> sums_;
    LocalTensor<uint64_t> scales_;
    PingPong<HardEvent::MTE1_M, HardEvent::M_MTE1, 4> stepFlags_;  // TPipe holds M_MTE1's 0 to 2
    PingPong<HardEvent::M_FIX, HardEvent::FIX_M, 0> sumFlags_;
};

}  // namespace im2cube
