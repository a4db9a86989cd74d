// Im2col on planes, for any element type.
#pragma once

struct Im2col {
    Index source, target;
    Slide slide;
    Index element_size;
};

// Consecutive output pixels of one image, starting at (y, x).
struct PixelRun {
    Index y, x, count;

    PixelRun(const Slide& s, Index first, Index pixels)
        : y(first / s.out_width % s.out_height), x(first % s.out_width), count(pixels) {}
};

// The source pixels that one column of the kernel reads along an output row.
struct TapColumn {
    Index left;  // its source column for the first output
    Range seen;  // the outputs for which it is on the image

    TapColumn(const Slide& s, Index j)
        : left(j * s.dilation_x - s.left), seen(inside(left, s.stride_x, s.out_width, s.width)) {}

    // Writes the elements of a plane that the tap in kernel row `i` reads, with zeros for padding.
    template <class T>
    INLINE void unfold(const T* plane, const Slide& s, Index i, PixelRun outputs, T* to) const {
        Index row = outputs.y * s.stride_y + i * s.dilation_y - s.top;
        for (Index x = outputs.x, count = outputs.count; count; row += s.stride_y, x = 0) {
            const Index end = std::min(s.out_width, x + count);
            const Index first = 0 <= row && row < s.height ? std::clamp(seen.begin, x, end) : end;
            const Index last = std::clamp(seen.end, first, end);
            clear(to, first - x);
            if (first < last) {
                copy_every(s.stride_x, plane + (row * s.width + left + first * s.stride_x),
                           to + (first - x), last - first);
            }
            clear(to + (last - x), end - last);
            to += end - x;
            count -= end - x;
        }
    }
};

// A piece's rows and columns are those of the column matrix, with the batch's matrices one below
// the other.
inline void run(const Im2col& layer, const Piece& piece, const Memory& memory) {
    const Slide s = layer.slide;
    const Index taps = s.kernel_height * s.kernel_width, first = piece.first_column;
    const PixelRun outputs(s, first, piece.last_column - first);
    with_element(layer.element_size, [&](auto zero) {
        using T = decltype(zero);
        for (Index row = piece.begin; row < piece.end; ++row) {
            const T* plane = memory.at<T>(layer.source) + row / taps * s.height * s.width;
            T* to = memory.at<T>(layer.target) + row * s.out_height * s.out_width + first;
            const TapColumn column(s, row % s.kernel_width);
            column.unfold(plane, s, row % taps / s.kernel_width, outputs, to);
        }
    });
}
