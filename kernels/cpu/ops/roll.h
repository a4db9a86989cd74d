// Roll, on elements of any type.
#pragma once

struct Roll {
    RowAxes axes;
    Strided source;  // its strides count bytes
    Index target;
    Index length, shift;  // of a row, in bytes
    Index shifts[kMaxRank];
};

// A piece's rows are those of the strided source, and its columns are bytes of a row.
inline void run(const Roll& layer, const Piece& piece, const Memory& memory) {
    const RowAxes& axes = layer.axes;
    const Index length = layer.length, shift = layer.shift, last_axis = axes.rank - 1;
    const Index first = piece.first_column, last = piece.last_column;
    const Index seam = std::clamp(shift, first, last);
    const Index wrapped = (first + length - shift) % length,
                straight = std::max<Index>(seam - shift, 0);
    for (Index row = piece.begin; row < piece.end;) {
        RowRun origin(axes, row, piece.end);
        for (Index axis = 0; axis < axes.rank; ++axis) {
            origin.first[axis] += axes.shape[axis] - layer.shifts[axis];
            origin.first[axis] %= axes.shape[axis];
        }
        // The source may wrap around sooner than the target.
        const Index rows = std::min(origin.rows, axes.shape[last_axis] - origin.first[last_axis]);
        const char* from = origin.start<char>(memory, layer.source);
        char* to = memory.at<char>(layer.target) + row * length;
        for (const Index end = row + rows; row < end; ++row) {
            copy(from + wrapped, to + first, seam - first);
            copy(from + straight, to + seam, last - seam);
            from += length;
            to += length;
        }
    }
}
