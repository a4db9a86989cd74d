// Roll, on elements of any type.
#pragma once

struct Roll {
    RowAxes axes;
    Strided source;  // its strides count bytes
    Index target;
    Index length;  // of a row, in bytes
    // A buffer with a shift for each axis after the first, and then for the rows. It may be fed.
    Index shifts;
    Index units[kMaxRank], row_unit;  // what a shift of 1 moves by; 0 for no shift
};

// A shift of any size or sign, as a distance from 0 to below `size`.
inline Index distance(const Index* shift, Index unit, Index size) {
    const Index steps = unit ? size / unit : 0;
    return steps ? (*shift % steps + steps) % steps * unit : 0;
}

// A piece's rows are those of the strided source, and its columns are bytes of a row.
inline void run(const Roll& layer, const Piece& piece, const Memory& memory) {
    const RowAxes& axes = layer.axes;
    const Index length = layer.length, last_axis = axes.rank - 1;
    const Index* given = memory.at<Index>(layer.shifts);
    const Index shift = distance(given + last_axis, layer.row_unit, length);
    Index shifts[kMaxRank] = {};
    for (Index axis = 1; axis < axes.rank; ++axis)
        shifts[axis] = distance(given + axis - 1, layer.units[axis], axes.shape[axis]);
    const Index first = piece.first_column, last = piece.last_column;
    const Index seam = std::clamp(shift, first, last);
    const Index wrapped = (first + length - shift) % length,
                straight = std::max<Index>(seam - shift, 0);
    for (Index row = piece.begin; row < piece.end;) {
        RowRun origin(axes, row, piece.end);
        for (Index axis = 0; axis < axes.rank; ++axis) {
            origin.first[axis] += axes.shape[axis] - shifts[axis];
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
