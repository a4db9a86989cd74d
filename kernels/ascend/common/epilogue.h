// output = activation(source + addend), streamed through UB: what Fixpipe cannot do for a conv.
#pragma once

#include "activation.h"
#include "quantize.h"
#include "runs.h"
#include "stream.h"

namespace im2cube {

// In int8: output = clip(round(source × factor + addend × addendFactor + offset) + zeroPoint).
// From fp16, or with an activation, the source is taken as real numbers, and then
// output = round(activation(source + addend × addendFactor + offset) × factor) + zeroPoint.
struct QuantizedSumTiling {
    float factor;
    float addendFactor;
    float offset;
    float sourceScale;  // of an int8 source that is activated
    float gateScale;    // if not 0, the activation is quantized to this, and multiplies its input
    int8_t sourceZeroPoint;
    int8_t gateZeroPoint;
    int8_t zeroPoint;
    int8_t low;
    int8_t high;
    uint8_t looksUp;  // the results for all bytes are found once, from those bytes at `factors`
};

struct EpilogueTiling {
    uint64_t source;
    uint64_t addend;
    uint64_t output;   // may be `source`
    uint64_t factors;  // one for each channel, in place of `quantized.factor`: two pixels' a plane
    uint32_t factorPlanes;  // 0 if there are none
    uint16_t hasAddend;
    uint16_t addsLast;    // in floats: output = activation(source) + addend
    uint32_t tile;        // elements
    uint32_t floatTiles;  // scratch in fp32; 0 where the tensor's own type serves
    uint32_t buffers;
    ActivationTiling activation;
    QuantizedSumTiling quantized;
};

// An epilogue's observer sees each tile of results in UB. This one does nothing with them.
struct NoObserver {
    template <typename T>
    __aicore__ inline void Observe(const LocalTensor<T>&, const LocalTensor<float>&, uint32_t,
                                   const Runs&) const {}
};

// The source may be fp16 where the output is int8. Its elements then lie in the output's order.
template <typename T, typename Observer = NoObserver, typename Source = T>
class Epilogue {
    static constexpr uint32_t SOURCE_TILES = sizeof(Source) / sizeof(T);
    static constexpr uint32_t BYTES = 256;

public:
    struct Tile {
        uint64_t offset;
        uint64_t addendOffset;
        uint32_t firstRun;
        Runs runs;
        const Observer& observer;
    };

    __aicore__ inline Epilogue(TPipe& pipe, GM_ADDR arena, const EpilogueTiling& tiling)
        : tiling_(tiling),
          source_(InArena<Source>(arena, tiling.source)),
          addend_(InArena<T>(arena, tiling.addend)),
          output_(InArena<T>(arena, tiling.output)),
          stream_(pipe, tiling.buffers, (SOURCE_TILES + tiling.hasAddend) * tiling.tile,
                  tiling.tile) {
        pipe.InitBuffer(floats_, MaxOf(tiling.floatTiles * tiling.tile * sizeof(float), 1));
        if (!SAME<Source, T> && tiling.factorPlanes > 0) {
            const uint32_t size = tiling.factorPlanes * REPEAT_FLOATS;
            factors_ = NewTile<float>(pipe, size);
            DataCopy(factors_, InArena<float>(arena, tiling.factors), size);
            Await<HardEvent::MTE2_V>();
        }
        if constexpr (SAME<Source, int8_t>) {
            if (tiling.quantized.looksUp) {
                const LocalTensor<int8_t> bytes = NewTile<int8_t>(pipe, BYTES);
                DataCopy(bytes, InArena<int8_t>(arena, tiling.factors), BYTES);
                Await<HardEvent::MTE2_V>();
                ComputeAndQuantize(bytes, bytes, Tile{0, 0, 0, {1, BYTES, 0}, Observer{}});
                table_ = NewTile<half>(pipe, BYTES);
                Convert(table_, bytes, BYTES);
            }
        }
    }

    // Says which plane is the first of the runs that come next, for its factors.
    __aicore__ inline void StartAt(uint32_t plane) { firstPlane_ = plane; }

    // Applies the epilogue to runs that start at element `offset` of the source and the output. If
    // there are several, they must be whole datablocks.
    __aicore__ inline void Apply(uint64_t offset, uint64_t addendOffset, const Runs& runs,
                                 const Observer& observer = {}) {
        const uint32_t length = MinOf(runs.length, tiling_.tile);
        const uint32_t atOnce =
            runs.count * length <= tiling_.tile ? runs.count : tiling_.tile / length;
        for (uint32_t run = 0; run < runs.count; run += atOnce) {
            for (uint32_t at = 0; at < runs.length; at += length) {
                const Runs part{MinOf(atOnce, runs.count - run), MinOf(length, runs.length - at),
                                runs.pitch};
                const uint64_t done = run * runs.pitch + at;
                stream_.Push(*this, Tile{offset + done, addendOffset + done, run, part, observer});
            }
        }
    }

    // The scratch in fp32, which is free between two tiles.
    __aicore__ inline LocalTensor<float> Floats() { return floats_.template Get<float>(); }

    __aicore__ inline void CopyIn(const LocalTensor<T>& input, const Tile& tile) {
        LoadRuns(input.template ReinterpretCast<Source>(), source_[tile.offset], tile.runs,
                 tile.runs.length);
        if (tiling_.hasAddend) {
            LoadRuns(input[SOURCE_TILES * tiling_.tile], addend_[tile.addendOffset], tile.runs,
                     tile.runs.length);
        }
    }

    __aicore__ inline void Compute(const LocalTensor<T>& result, const LocalTensor<T>& input,
                                   const Tile& tile) {
        const uint32_t count = tile.runs.count * tile.runs.length;
        if constexpr (!SAME<Source, T>) {
            ComputeAndQuantize(result, input, tile);
        } else if constexpr (SAME<T, int8_t>) {
            if (tiling_.activation.kind == ActivationKind::None) {
                ComputeQuantized(result, input, count);
            } else if (tiling_.quantized.looksUp) {
                LookUp(result, input, count);
            } else {
                ComputeAndQuantize(result, input, tile);
            }
        } else {
            ComputeFloats(result, input, count);
        }
        tile.observer.Observe(result, Floats(), tile.firstRun, tile.runs);
    }

    __aicore__ inline void CopyOut(const LocalTensor<T>& result, const Tile& tile) {
        StoreRuns(output_[tile.offset], result, tile.runs, tile.runs.length);
    }

private:
    __aicore__ inline void ComputeFloats(const LocalTensor<T>& result, const LocalTensor<T>& input,
                                         uint32_t count) {
        if constexpr (!SAME<T, bfloat16_t>) {
            if (OnlyClamps(tiling_.activation)) {
                AddAndClamp(result, input, count);
                return;
            }
        }
        const LocalTensor<float> sum = Floats();
        const LocalTensor<float> scratch = sum[tiling_.tile];
        Convert(sum, input, count);
        if (tiling_.hasAddend && !tiling_.addsLast) {
            AddAddend(sum, scratch, input, count);
        }
        PipeBarrier<PIPE_V>();
        Activate(sum, scratch, tiling_.activation, count);
        if (tiling_.addsLast) {
            AddAddend(sum, scratch, input, count);
            PipeBarrier<PIPE_V>();
        }
        Convert(result, sum, count);
        PipeBarrier<PIPE_V>();  // the next tile writes `sum` again
    }

    __aicore__ inline void AddAddend(const LocalTensor<float>& sum,
                                     const LocalTensor<float>& scratch, const LocalTensor<T>& input,
                                     uint32_t count) const {
        Convert(scratch, input[tiling_.tile], count);
        PipeBarrier<PIPE_V>();
        Add(sum, sum, scratch, count);
    }

    // The epilogue in floats, before a quantizer. Its last float tile holds values as fp16.
    __aicore__ inline void ComputeAndQuantize(const LocalTensor<T>& result,
                                              const LocalTensor<T>& input, const Tile& tile) {
        const QuantizedSumTiling& terms = tiling_.quantized;
        const uint32_t count = tile.runs.count * tile.runs.length;
        const LocalTensor<float> sum = Floats();
        const LocalTensor<float> scratch = sum[tiling_.tile];
        const LocalTensor<half> halves =
            sum[(tiling_.floatTiles - 1) * tiling_.tile].template ReinterpretCast<half>();
        if constexpr (SAME<Source, int8_t>) {
            Convert(halves, input, count);
            PipeBarrier<PIPE_V>();
            AddWhole(halves, halves, -terms.sourceZeroPoint, count);
            Convert(sum, halves, count);
            PipeBarrier<PIPE_V>();
            Muls(sum, sum, terms.sourceScale, count);
        } else {
            Convert(sum, input.template ReinterpretCast<Source>(), count);
        }
        if (tiling_.hasAddend) {
            Convert(halves, input[SOURCE_TILES * tiling_.tile], count);
            PipeBarrier<PIPE_V>();
            Convert(scratch, halves, count);
            Adds(sum, sum, terms.offset, count);
            PipeBarrier<PIPE_V>();
            Axpy(sum, scratch, terms.addendFactor, count);
        }
        PipeBarrier<PIPE_V>();
        if (SAME<Source, int8_t> && terms.gateScale != 0.0f) {
            GateItself(sum, scratch, halves.template ReinterpretCast<float>(), count);
        } else {
            Activate(sum, scratch, tiling_.activation, count);
        }
        if (tiling_.factorPlanes > 0) {
            ScalePlanes(sum, tile);
        } else {
            Muls(sum, sum, terms.factor, count);
        }
        PipeBarrier<PIPE_V>();
        RoundToHalves(halves, sum, terms.zeroPoint, count);
        Convert(result, halves, count);
        PipeBarrier<PIPE_V>();
    }

    // Gather moves no bytes, so the table is in fp16, and its offsets count two for each.
    __aicore__ inline void LookUp(const LocalTensor<T>& result, const LocalTensor<T>& input,
                                  uint32_t count) {
        const LocalTensor<int32_t> offsets = Floats().template ReinterpretCast<int32_t>();
        const LocalTensor<half> halves = Floats()[tiling_.tile].template ReinterpretCast<half>();
        Convert(halves, input.template ReinterpretCast<uint8_t>(), count);
        PipeBarrier<PIPE_V>();
        Muls(halves, halves, static_cast<half>(2.0f), count);
        PipeBarrier<PIPE_V>();
        Cast(offsets, halves, RoundMode::CAST_RINT, count);
        PipeBarrier<PIPE_V>();
        Gather(halves, table_, offsets.template ReinterpretCast<uint32_t>(), 0, count);
        PipeBarrier<PIPE_V>();
        Convert(result, halves, count);
        PipeBarrier<PIPE_V>();
    }

    // x = x × the steps of activation(x), as in a SiLU whose Sigmoid has a quantizer of its own. It
    // divides, as ONNX does, since a sigmoid of 0 often lies on a tie.
    __aicore__ inline void GateItself(const LocalTensor<float>& x,
                                      const LocalTensor<float>& scratch,
                                      const LocalTensor<float>& gate, uint32_t count) const {
        const QuantizedSumTiling& terms = tiling_.quantized;
        Convert(gate, x, count);
        PipeBarrier<PIPE_V>();
        Activate(gate, scratch, tiling_.activation, count);
        Duplicate(scratch, terms.gateScale, count);
        PipeBarrier<PIPE_V>();
        Div(gate, gate, scratch, count);
        PipeBarrier<PIPE_V>();
        Cast(gate, gate, RoundMode::CAST_RINT, count);
        PipeBarrier<PIPE_V>();
        ClampTo(gate, gate, static_cast<float>(-128 - terms.gateZeroPoint),
                static_cast<float>(127 - terms.gateZeroPoint), count);
        Mul(x, x, gate, count);
        PipeBarrier<PIPE_V>();
    }

    // Multiplies each run by its plane's factors, which are one repeat, read again and again.
    __aicore__ inline void ScalePlanes(const LocalTensor<float>& values, const Tile& tile) const {
        const BinaryRepeatParams strides(1, 1, 1, REPEAT_DATABLOCKS, REPEAT_DATABLOCKS, 0);
        SetMaskCount();
        SetVectorMask<float, MaskMode::COUNTER>(0, tile.runs.length);
        for (uint32_t run = 0; run < tile.runs.count; ++run) {
            const LocalTensor<float> pixels = values[run * tile.runs.length];
            const uint32_t plane = firstPlane_ + tile.firstRun + run;
            Mul<float, false>(pixels, pixels, factors_[plane * REPEAT_FLOATS], MASK_PLACEHOLDER, 1,
                              strides);
        }
        SetMaskNorm();
        ResetMask();
    }

    // The epilogue in int8. It uses three float tiles, of which the last holds both inputs as fp16.
    __aicore__ inline void ComputeQuantized(const LocalTensor<T>& result,
                                            const LocalTensor<T>& input, uint32_t count) {
        const QuantizedSumTiling& terms = tiling_.quantized;
        const uint32_t tile = tiling_.tile;
        const LocalTensor<float> sum = Floats();
        const LocalTensor<half> halves = sum[2 * tile].template ReinterpretCast<half>();
        Convert(halves, input, count);
        if (tiling_.hasAddend) {
            Convert(halves[tile], input[tile], count);
            PipeBarrier<PIPE_V>();
            Convert(sum, halves, count);
            Convert(sum[tile], halves[tile], count);
            PipeBarrier<PIPE_V>();
            Muls(sum, sum, terms.factor, count);
            Muls(sum[tile], sum[tile], terms.addendFactor, count);
            PipeBarrier<PIPE_V>();
            Add(sum, sum, sum[tile], count);
            PipeBarrier<PIPE_V>();
            Adds(sum, sum, terms.offset, count);
            PipeBarrier<PIPE_V>();
            RoundToHalves(halves, sum, terms.zeroPoint, count);
        } else {
            PipeBarrier<PIPE_V>();
        }
        if (terms.high - terms.low < 255) {
            Maxs(halves, halves, static_cast<half>(static_cast<float>(terms.low)), count);
            PipeBarrier<PIPE_V>();
            Mins(halves, halves, static_cast<half>(static_cast<float>(terms.high)), count);
            PipeBarrier<PIPE_V>();
        }
        Convert(result, halves, count);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void AddAndClamp(const LocalTensor<T>& result, const LocalTensor<T>& input,
                                       uint32_t count) {
        const bool clamps = tiling_.activation.kind != ActivationKind::None;
        if (tiling_.addsLast) {
            Clamp(result, input, tiling_.activation, count);
            PipeBarrier<PIPE_V>();
            Add(result, result, input[tiling_.tile], count);
        } else if (tiling_.hasAddend) {
            Add(result, input, input[tiling_.tile], count);
            if (clamps) {
                PipeBarrier<PIPE_V>();
                Clamp(result, result, tiling_.activation, count);
            }
        } else if (clamps) {
            Clamp(result, input, tiling_.activation, count);
        } else {
            Convert(result, input, count);  // only the observer has work to do
        }
    }

    const EpilogueTiling& tiling_;
    GlobalTensor<Source> source_;
    GlobalTensor<T> addend_;
    GlobalTensor<T> output_;
    TileStream<T, T> stream_;
    TBuf<TPosition::VECCALC> floats_;
    LocalTensor<float> factors_;
    LocalTensor<half> table_;
    uint32_t firstPlane_ = 0;
};

}  // namespace im2cube
