// Copies runs of channels from one image to another.
#pragma once

struct Gather {
    Image source, target;  // with no source, the runs are zeroed
    Index runs;            // a buffer of ChannelRun
    Index run_count;
};

struct ChannelRun {
    int32_t source, target, length;
};

// Rows: pixels.
inline void run(const Gather& layer, const Piece& piece, const Memory& memory) {
    const ChannelRun* runs = memory.at<ChannelRun>(layer.runs);
    for (Index pixel = piece.begin; pixel < piece.end; ++pixel) {
        const float* in = locate(memory, layer.source, pixel);
        float* out = locate(memory, layer.target, pixel);
        for (const ChannelRun* run = runs; run != runs + layer.run_count; ++run) {
            if (!in) {
                std::fill_n(out + run->target, run->length, 0.f);
            } else if (run->length == 1) {
                out[run->target] = in[run->source];
            } else {
                std::copy_n(in + run->source, run->length, out + run->target);
            }
        }
    }
}
