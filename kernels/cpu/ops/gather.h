// Copies the same runs of elements from each row of one array to that of another.
#pragma once

struct Gather {
    Index source, target;  // with no source, the runs get the fill value
    Index source_pitch, target_pitch;
    Index runs;  // a buffer of GatherRun
    Index run_count;
    Index element_size;
    Index fill;  // an element's bits, repeated
};

struct GatherRun {
    int32_t source, target;
    int32_t first;  // the elements in the runs before it
    int32_t length;
};

template <class T>
void gather_rows(const Gather& layer, const Piece& piece, const Memory& memory) {
    const GatherRun* runs = memory.at<GatherRun>(layer.runs);
    const auto first_from = [&](Index column) {
        return std::partition_point(runs, runs + layer.run_count,
                                    [&](const GatherRun& run) { return run.first < column; });
    };
    const GatherRun* begin = first_from(piece.first_column + 1) - 1;
    const GatherRun* end = first_from(piece.last_column);
    const bool fills = layer.source == kNoBuffer;
    for (Index row = piece.begin; row < piece.end; ++row) {
        const T* in = fills ? nullptr : memory.at<T>(layer.source) + row * layer.source_pitch;
        T* out = memory.at<T>(layer.target) + row * layer.target_pitch;
        for (const GatherRun* run = begin; run != end; ++run) {
            if (run->length == 1 && in) {
                out[run->target] = in[run->source];
                continue;
            }
            const Index skipped = std::max<Index>(piece.first_column - run->first, 0);
            const Index count =
                std::min<Index>(piece.last_column - run->first, run->length) - skipped;
            if (in) {
                copy(in + run->source + skipped, out + run->target + skipped, count);
            } else {
                std::fill_n(out + run->target + skipped, count, static_cast<T>(layer.fill));
            }
        }
    }
}

// A piece's rows are those of the arrays, and its columns are the elements of the runs, laid end to
// end.
inline void run(const Gather& layer, const Piece& piece, const Memory& memory) {
    with_element(layer.element_size,
                 [&](auto zero) { gather_rows<decltype(zero)>(layer, piece, memory); });
}
