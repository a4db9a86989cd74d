// The layouts of images and strided arrays, and finding pixels, window taps and rows in them.
#pragma once

#include "simd.h"

namespace im2cube::INSTRUCTION_SET {

constexpr Index kNoBuffer = -1;
constexpr int kMaxRank = 8;

// An image of floats or bytes, with their channels last and padded to whole vectors. The padding is
// undefined. A band of a larger image keeps only `pixels` pixels of `channels` channels, and wraps
// around.
struct Image {
    Index buffer;
    Index pitch;
    Index pixels;
    Index channels;
};

// A window sliding over images of height × width.
struct Slide {
    Index height, width;
    Index out_height, out_width;
    Index kernel_height, kernel_width;
    Index stride_y, stride_x;
    Index dilation_y, dilation_x;
    Index top, bottom, left, right;
};

// The pixels of its target that a conv fills. That is all of them in order, except for a phase of a
// ConvTranspose, which fills every so many along both axes.
struct Placement {
    Index first;
    Index image, row, column;  // pixels from one to the next
};

// The pixel of the target for an output. Rows are numbered through the batch.
INLINE Index placed(const Placement& at, const Slide& s, Index row, Index column = 0) {
    return at.first + row / s.out_height * at.image + row % s.out_height * at.row +
           column * at.column;
}

// The address of a channel of a pixel, or null for an image that is absent.
template <class T = float>
INLINE T* locate(const Memory& memory, const Image& image, Index pixel, Index channel = 0) {
    if (image.buffer == kNoBuffer) {
        return nullptr;
    }
    return memory.at<T>(image.buffer) + pixel % image.pixels * image.pitch +
           channel % image.channels;
}

struct Range {
    Index begin, end;

    Index size() const { return end - begin; }
};

// The range of i in [0, count) for which start + i·step lies in [0, size).
INLINE Range inside(Index start, Index step, Index count, Index size) {
    const Index begin = start < 0 ? std::min(ceil_div(-start, step), count) : 0;
    const bool fits = start + (count - 1) * step < size;
    return {begin, fits ? count : std::max(begin, ceil_div(size - start, step))};
}

// The first multiple of `period` after `at`.
INLINE Index next_multiple(Index at, Index period) {
    return (at / period + 1) * period;
}

// Where the windows of one output row lie.
struct WindowRow {
    Index image, top;
    Range taps;  // the kernel rows that fall on the image

    WindowRow(const Slide& s, Index row)
        : image(row / s.out_height),
          top(row % s.out_height * s.stride_y - s.top),
          taps(inside(top, s.dilation_y, s.kernel_height, s.height)) {}

    // The first pixel of the image row under a kernel row.
    Index pixel(const Slide& s, Index tap) const {
        return (image * s.height + top + tap * s.dilation_y) * s.width;
    }
};

// Neighbouring outputs along one axis, for which the same taps fall on the image.
struct Zone {
    Range outputs, taps;
    Index first;  // the source position under the first of both

    Zone(Range from, Index stride, Index pad, Index dilation, Index kernel, Index size)
        : outputs(from), taps(inside(from.begin * stride - pad, dilation, kernel, size)) {
        const Index start = from.begin * stride - pad;
        first = taps.size() ? start + taps.begin * dilation : 0;
        // It ends when the last tap leaves the image, or the one before the first enters.
        Index room =
            taps.size() ? size - (start + (taps.end - 1) * dilation) : from.size() * stride;
        if (taps.begin) {
            room = std::min(room, -(start + (taps.begin - 1) * dilation));
        }
        outputs.end = std::min(from.end, from.begin + ceil_div(room, stride));
    }
};

// The axes that number the rows of a strided array: all but its last. The rank is at least 1.
struct RowAxes {
    Index rank;
    Index shape[kMaxRank];
};

struct Strided {
    Index buffer;
    Index step;  // along a row
    Index strides[kMaxRank];
};

// Consecutive rows that differ only along the last of their axes, and so are evenly spaced.
struct RowRun {
    const RowAxes& axes;
    Index first[kMaxRank];  // the index of the first row on each axis
    Index rows;

    // The longest run that begins at `row` and stops by `end`.
    RowRun(const RowAxes& of, Index row, Index end) : axes(of), rows(end - row) {
        Index axis = axes.rank;
        do {  // the compiler cannot know that there is an axis
            first[axis - 1] = row % axes.shape[axis - 1];
            row /= axes.shape[axis - 1];
        } while (--axis);
        rows = std::min(rows, axes.shape[axes.rank - 1] - first[axes.rank - 1]);
    }

    template <class T>
    T* start(const Memory& memory, const Strided& array) const {
        T* at = memory.at<T>(array.buffer);
        for (Index axis = 0; axis < axes.rank; ++axis) {
            at += first[axis] * array.strides[axis];
        }
        return at;
    }

    Index pitch(const Strided& array) const { return array.strides[axes.rank - 1]; }
};

}  // namespace im2cube::INSTRUCTION_SET
