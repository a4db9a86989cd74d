// The second half of ConvTranspose: each output pixel sums the products that land on it.
#pragma once

struct Col2im {
    Image source, target;  // the source's channels are [group][tap][output]
    Slide slide;
    Epilogue epilogue;
    Index groups, group_outputs;
};

// Rows: output rows.
inline void run(const Col2im& layer, const Piece& piece, const Memory& memory) {
    const Slide& s = layer.slide;
    const Index outputs = layer.group_outputs, taps = s.kernel_height * s.kernel_width;
    const Activator activator = layer.epilogue.activation;
    const auto origin = [](Index at, Index stride, Index size) {
        return at >= 0 && at % stride == 0 && at / stride < size ? at / stride : -1;
    };
    for (Index pixel = piece.begin * s.out_width; pixel < piece.end * s.out_width; ++pixel) {
        const Index row = pixel / s.out_width, image = row / s.out_height;
        float* out = locate(memory, layer.target, pixel);
        std::copy_n(memory.at(layer.epilogue.bias), layer.target.channels, out);
        for (Index i = 0; i < s.kernel_height; ++i) {
            const Index y =
                origin(row % s.out_height + s.top - i * s.dilation_y, s.stride_y, s.height);
            for (Index j = 0; y >= 0 && j < s.kernel_width; ++j) {
                const Index x =
                    origin(pixel % s.out_width + s.left - j * s.dilation_x, s.stride_x, s.width);
                if (x < 0) {
                    continue;
                }
                const float* from =
                    locate(memory, layer.source, (image * s.height + y) * s.width + x,
                           (i * s.kernel_width + j) * outputs);
                for (Index group = 0; group < layer.groups; ++group) {
                    for (Index c = 0; c < outputs; c += kLanes) {
                        float* sum = out + group * outputs + c;
                        const Vec term = load(from + group * taps * outputs + c, outputs - c);
                        store(sum, load(sum, outputs - c) + term, outputs - c);
                    }
                }
            }
        }
        activator.in_memory(out, layer.target.channels);
    }
}
