// Copies between strided arrays, which covers Transpose and changes of layout.
#pragma once

struct Copy {
    RowAxes axes;
    Strided source, target;
    Index element_size;
};

template <class T>
void copy_rows(const Copy& layer, const RowRun& row_run, const Memory& memory, Range columns) {
    const Index step = layer.source.step;
    const Index from_pitch = row_run.pitch(layer.source), to_pitch = row_run.pitch(layer.target);
    const T* from = row_run.start<T>(memory, layer.source) + columns.begin * step;
    T* to = row_run.start<T>(memory, layer.target) + columns.begin;
    if (sizeof(T) == sizeof(float) && from_pitch == 1) {
        return transpose(reinterpret_cast<const float*>(from), step, columns.size(), row_run.rows,
                         reinterpret_cast<float*>(to), to_pitch);
    }
    if (kLanes == 16 && sizeof(T) == sizeof(float) && step == 1 && columns.size() <= kLanes) {
        for (Index i = 0, count = columns.size(), rows = row_run.rows; i < rows; ++i) {
            store(reinterpret_cast<float*>(to + i * to_pitch),
                  load(reinterpret_cast<const float*>(from + i * from_pitch), count), count);
        }
        return;
    }
    for (Index i = 0; i < row_run.rows; ++i) {
        copy_every(step, from + i * from_pitch, to + i * to_pitch, columns.size());
    }
}

// A piece's rows and columns are those of the strided arrays. The target's rows are contiguous.
inline void run(const Copy& layer, const Piece& piece, const Memory& memory) {
    for (Index row = piece.begin; row < piece.end;) {
        const RowRun row_run(layer.axes, row, piece.end);
        with_element(layer.element_size, [&](auto zero) {
            copy_rows<decltype(zero)>(layer, row_run, memory,
                                      {piece.first_column, piece.last_column});
        });
        row += row_run.rows;
    }
}
