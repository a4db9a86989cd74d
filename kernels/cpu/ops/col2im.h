// The second half of ConvTranspose: each output pixel sums the products that land on it.
#pragma once

struct Col2im {
    Image source, target;  // the source's channels are [group][tap][output]
    Slide slide;
    Epilogue epilogue;
    Index groups, group_outputs;
};

// Adds `channels` values from each of `count` pixels to another's.
INLINE void add_pixels(const float* from, Index from_pitch, float* to, Index to_pitch, Index count,
                       Index channels, bool spares_rest) {
    for (Index c = 0; c < channels; c += kLanes) {
        const Index lanes = channels - c, kept = spares_rest ? lanes : kLanes;
        for (Index i = 0; i < count; ++i) {
            float* sum = to + i * to_pitch + c;
            store(sum, load(sum, kept) + load(from + i * from_pitch + c, lanes), kept);
        }
    }
}

// Computes some neighbouring pixels of an output row.
inline void sum_products(const Col2im& layer, const Memory& memory, Index row, Range columns) {
    const Slide& s = layer.slide;
    const Index outputs = layer.group_outputs, taps = s.kernel_height * s.kernel_width;
    const Index pitch = layer.target.pitch, channels = layer.target.channels;
    const Index pixel = row * s.out_width + columns.begin, count = columns.size();
    const float* bias = memory.at(layer.epilogue.bias);
    float* out = locate(memory, layer.target, pixel);
    for (Index x = 0; x < count; ++x) {
        for (Index c = 0; c < channels; c += kLanes) {
            store(out + x * pitch + c, load(bias + c));
        }
    }
    if (const float* residual = locate(memory, layer.epilogue.residual, pixel)) {
        add_pixels(residual, layer.epilogue.residual.pitch, out, pitch, count, channels, false);
    }
    for (Index i = 0; i < s.kernel_height; ++i) {
        const Index at = row % s.out_height + s.top - i * s.dilation_y, y = at / s.stride_y;
        if (at < 0 || at % s.stride_y || y >= s.height) {
            continue;
        }
        const float* line =
            locate(memory, layer.source, (row / s.out_height * s.height + y) * s.width);
        for (Index j = 0; j < s.kernel_width; ++j) {
            const Index first = j * s.dilation_x - s.left - columns.begin;
            const Range xs = inside(first, s.stride_x, s.width, count);
            for (Index group = 0; xs.size() && group < layer.groups; ++group) {
                const Index channel = (group * taps + i * s.kernel_width + j) * outputs;
                add_pixels(line + xs.begin * layer.source.pitch + channel, layer.source.pitch,
                           out + (first + xs.begin * s.stride_x) * pitch + group * outputs,
                           s.stride_x * pitch, xs.size(), outputs, layer.groups > 1);
            }
        }
    }
    if (layer.epilogue.activation.kind != ActivationKind::identity) {
        Activator(layer.epilogue.activation).in_memory(out, channels, count, pitch);
    }
}

// A piece's rows and columns are those of the output.
inline void run(const Col2im& layer, const Piece& piece, const Memory& memory) {
    const Index most = ceil_div(4096, layer.target.pitch);  // so that the sums stay in L1
    for (Index row = piece.begin; row < piece.end; ++row) {
        for (Index x = piece.first_column; x < piece.last_column; x += most) {
            sum_products(layer, memory, row, {x, std::min(x + most, piece.last_column)});
        }
    }
}
