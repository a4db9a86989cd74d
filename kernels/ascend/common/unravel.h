// Walks over nested loops: by turning a flat index into theirs, or by counting.
#pragma once

#include "basics.h"

namespace im2cube {

// Each `Next` takes a loop's size and gives its index, from the innermost loop outwards.
class Unravel {
public:
    __aicore__ inline explicit Unravel(uint32_t flat) : rest_(flat) {}

    __aicore__ inline uint32_t Next(uint32_t size) {
        const uint32_t index = rest_ % size;
        rest_ /= size;
        return index;
    }

    __aicore__ inline uint32_t Rest() const { return rest_; }

private:
    uint32_t rest_;
};

// Moves a loop's position on, with no division. False if it has wrapped round to the start.
__aicore__ inline bool Step(uint32_t& position, uint32_t size, uint32_t total) {
    position += size;
    if (position < total) {
        return true;
    }
    position = 0;
    return false;
}

// An axis of `total` positions that is cut into tiles of `size`. The last tile may be short.
struct TiledAxis {
    uint32_t size;
    uint32_t total;

    __aicore__ inline uint32_t Tiles() const { return DivUp(total, size); }
    __aicore__ inline Interval From(uint32_t first) const {
        return {first, MinOf(size, total - first)};
    }
};

// A core's way through the tiles of two or three axes. It divides only to find its first tile.
class TileWalker {
public:
    __aicore__ inline TileWalker(TiledAxis outer, TiledAxis middle, TiledAxis inner)
        : outer_(outer), middle_(middle), inner_(inner) {}
    __aicore__ inline TileWalker(TiledAxis outer, TiledAxis inner)
        : TileWalker(outer, {1, 1}, inner) {}

    __aicore__ inline uint32_t Tiles() const {
        return outer_.Tiles() * middle_.Tiles() * inner_.Tiles();
    }

    // Goes to the first of the tiles `mine`, which are numbered with the inner axis fastest.
    __aicore__ inline void Start(const Interval& mine) {
        Unravel first(mine.first);
        innerAt_ = first.Next(inner_.Tiles()) * inner_.size;
        middleAt_ = first.Next(middle_.Tiles()) * middle_.size;
        outerAt_ = first.Rest() * outer_.size;
        left_ = mine.count;
    }

    __aicore__ inline bool HasTile() const { return left_ > 0; }

    __aicore__ inline void Advance() {
        --left_;
        if (!Step(innerAt_, inner_.size, inner_.total) &&
            !Step(middleAt_, middle_.size, middle_.total)) {
            outerAt_ += outer_.size;
        }
    }

    __aicore__ inline Interval Outer() const { return outer_.From(outerAt_); }
    __aicore__ inline Interval Middle() const { return middle_.From(middleAt_); }
    __aicore__ inline Interval Inner() const { return inner_.From(innerAt_); }

private:
    TiledAxis outer_;
    TiledAxis middle_;
    TiledAxis inner_;
    uint32_t outerAt_ = 0;
    uint32_t middleAt_ = 0;
    uint32_t innerAt_ = 0;
    uint32_t left_ = 0;
};

}  // namespace im2cube
