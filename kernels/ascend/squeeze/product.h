// What `squeeze` and `excite` share: a core's part of one fp16 image, and a vector times a matrix.
#pragma once

#include "../common/barrier.h"
#include "../common/convert.h"
#include "../common/plane_sums.h"
#include "../common/runs.h"

namespace im2cube {

constexpr uint32_t PLANE_LANES = 16;

// Each group of cores takes some planes, or some pixels of every plane. Its Vector cores halve
// those pixels if `corePixels` says so, and otherwise the planes.
struct ImageShares {
    uint16_t planes;
    uint16_t groupPlanes;
    uint32_t pixels;
    uint16_t groupPixels;
    uint16_t corePlanes;
    uint16_t corePixels;
    uint16_t cores;
};

// A Vector core's part of the image.
struct ImagePart {
    __aicore__ inline explicit ImagePart(const ImageShares& shares)
        : pitch(shares.pixels * PLANE_LANES) {
        const uint32_t group = GetBlockIdx() / 2;
        const bool byPixels = shares.groupPixels < shares.pixels;
        planes = Piece(byPixels ? 0 : group, shares.groupPlanes, shares.planes);
        pixels = Piece(byPixels ? group : 0, shares.groupPixels, shares.pixels);
        if (shares.corePixels < shares.groupPixels) {
            pixels = HalfOfGroup(pixels);
        } else {
            const Interval mine = Piece(GetBlockIdx() % 2, shares.corePlanes, planes.count);
            planes = {planes.first + mine.first, mine.count};
        }
        start = planes.first * pitch + pixels.first * PLANE_LANES;
        length = pixels.count * PLANE_LANES;
    }

    __aicore__ inline Runs AsRuns() const { return {planes.count, length, pitch}; }

    Interval planes;
    Interval pixels;
    uint32_t pitch;  // in elements, as are the rest
    uint32_t start;
    uint32_t length;  // in each plane
};

// A vector times a matrix. The weights lie as [planes of the result][rows][PLANE_LANES], so each
// plane of the result is a sum down its rows, once every row is multiplied by its element of the
// vector.
class Product {
public:
    // `chunk` planes are in fp32 at a time.
    __aicore__ inline Product(TPipe& pipe, uint32_t planes, uint32_t rows, uint32_t chunk)
        : planes_(planes),
          rows_(rows),
          chunk_(chunk),
          weights_(NewTile<half>(pipe, planes * Length())),
          terms_(NewTile<float>(pipe, chunk * Length())),
          factors_(NewTile<float>(pipe, RoundUp(rows, REPEAT_DATABLOCKS) * PLANE_LANES)),
          sums_(pipe, planes) {}

    // Loads the weights, whose planes start `pitch` elements apart. It reads no activations, so it
    // may come before the barrier.
    __aicore__ inline void Prepare(const GlobalTensor<half>& weights, uint32_t pitch) const {
        LoadRuns(weights_, weights, {planes_, Length(), pitch}, Length());
        sums_.Clear(planes_);
        Await<HardEvent::MTE2_V>();
        Widen(0);
    }

    __aicore__ inline void Apply(const LocalTensor<float>& result,
                                 const LocalTensor<float>& vector) const {
        const BrcbRepeatParams everyOther(2, 2 * REPEAT_DATABLOCKS);
        Brcb(factors_, vector, DivUp(rows_, REPEAT_DATABLOCKS), everyOther);
        Brcb(factors_[C0_OF<float>], vector, DivUp(rows_, REPEAT_DATABLOCKS), everyOther);
        for (uint32_t first = 0; first < planes_; first += chunk_) {
            if (first > 0) {
                Widen(first);
            }
            PipeBarrier<PIPE_V>();
            const uint32_t count = MinOf(chunk_, planes_ - first);
            for (uint32_t at = 0; at < count * Length(); at += Length()) {
                Mul(terms_[at], terms_[at], factors_, Length());
            }
            PipeBarrier<PIPE_V>();
            sums_.Accumulate(terms_, {first, count}, Length());
        }
        sums_.Finish(result, planes_);
    }

private:
    __aicore__ inline uint32_t Length() const { return rows_ * PLANE_LANES; }

    __aicore__ inline void Widen(uint32_t first) const {
        Convert(terms_, weights_[first * Length()], MinOf(chunk_, planes_ - first) * Length());
    }

    uint32_t planes_;
    uint32_t rows_;
    uint32_t chunk_;
    LocalTensor<half> weights_;
    LocalTensor<float> terms_;
    LocalTensor<float> factors_;
    PlaneSums<PLANE_LANES> sums_;
};

}  // namespace im2cube
