// Conv as a matrix product, whose left matrix is a view of the input or a strip of written im2col.
#pragma once

// Where a conv finds the rows of its left matrix. In ONNX's layout, the source is planes.
enum class Columns : Index { kInPlace, kUnfolded, kWindowsOfPixels, kWindowsOfPlanes };

struct Conv {
    Image source, target;
    Slide slide;
    Placement placement;  // out of order only with windows, and with no residual
    Epilogue epilogue;
    Index weights;  // [vector of outputs][depth][lane]
    Index group_inputs, group_outputs;
    Columns columns;
    Index halves;       // half vectors of outputs, if the weights are packed in pairs; or 0
    Index strip;        // pixels multiplied at a time
    Index stream_step;  // bytes of the next strip's source to prefetch at each step of a tile
    Index unfolded;     // scratch for a strip of im2col rows
    Index narrowed;     // scratch for the strip in bfloat16; kNoBuffer with fp32 weights
};

// Writes im2col rows, [pixel][tap][channel], for one group.
inline void unfold_pixels(const Conv& layer, const Memory& memory, Range pixels, Index group) {
    const Slide& s = layer.slide;
    const Index channels = layer.group_inputs;
    const float* source = memory.at(layer.source.buffer) + group * channels;
    float* to = memory.at(layer.unfolded);
    for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel) {
        const WindowRow row(s, pixel / s.out_width);
        const Index left = pixel % s.out_width * s.stride_x - s.left;
        for (Index i = 0; i < s.kernel_height; ++i) {
            for (Index j = 0, x = left; j < s.kernel_width; ++j, x += s.dilation_x) {
                const bool seen = row.taps.begin <= i && i < row.taps.end && 0 <= x && x < s.width;
                const Index from = (row.pixel(s, i) + x) * layer.source.pitch;
                for (Index c = 0; c < channels; c += kLanes) {
                    store(to + c, seen ? load(source + from + c, channels - c) : Vec{});
                }
                to += channels;
            }
        }
    }
}

// Multiplies the windows of a rectangle of outputs, and skips their taps in the padding.
// `p` has the image's first pixel on the left, and the rectangle's targets.
inline void multiply_zone(const Conv& layer, Product p, const Zone& y, const Zone& x,
                          Range vectors) {
    const Slide& s = layer.slide;
    const Index channels = layer.group_inputs;
    const bool planar = layer.columns == Columns::kWindowsOfPlanes;
    const Index pitch = planar ? 1 : layer.source.pitch, tap = (planar ? 1 : channels) * kLanes;
    const Loop down{y.taps.size(), s.dilation_y * s.width * pitch, s.kernel_width * tap};
    const Loop across{x.taps.size(), s.dilation_x * pitch, tap};
    p.left += (y.first * s.width + x.first) * pitch;
    p.right += y.taps.begin * down.right + x.taps.begin * across.right;
    if (planar) {
        p.outer = {channels, s.height * s.width, s.kernel_height * down.right};
        p.inner = down, p.length = across.count, p.left_step = across.left;
    } else if (across.left == channels) {  // a row of taps is one run
        p.inner = down, p.length = across.count * channels;
    } else {
        p.outer = down, p.inner = across, p.length = channels;
    }
    // Tiles lie along the rectangle's longer side.
    struct Side {
        Index count, source, target;
    } along{x.outputs.size(), s.stride_x * pitch, layer.placement.column},
        lines{y.outputs.size(), s.stride_y * s.width * pitch, layer.placement.row};
    if (along.count * along.source == lines.source && along.count * along.target == lines.target) {
        along.count *= std::exchange(lines.count, 1);  // each line continues the one before
    } else if (along.count < std::min<Index>(lines.count, kTileRows)) {
        std::swap(along, lines);
    }
    const Index out_step = lines.target * p.out_pitch;
    const Index residual_step = lines.target * p.residual_pitch;
    p.left_pitch = along.source, p.out_pitch *= along.target, p.residual_pitch *= along.target;
    for (;; p.left += lines.source, p.out += out_step, p.residual += residual_step) {
        multiply<Float32>(p, along.count, vectors.end, vectors.begin);
        if (!--lines.count) {
            break;
        }
    }
}

// Multiplies the windows of `pixels` where they lie. These are whole rows of one image, or a part
// of one row. `p` has their targets.
inline void multiply_windows(const Conv& layer, const Product& p, Range pixels, Index vectors) {
    const Slide& s = layer.slide;
    const Index top = pixels.begin / s.out_width % s.out_height, left = pixels.begin % s.out_width;
    const Index bottom = top + ceil_div(pixels.size(), s.out_width);
    const Index right = left + std::min(pixels.size(), s.out_width);
    for (Index vector = 0, end; vector < vectors; vector = end) {
        end = vector + panel_vectors(vectors - vector);
        for (Index row = top; row < bottom;) {
            const Zone y({row, bottom}, s.stride_y, s.top, s.dilation_y, s.kernel_height, s.height);
            for (Index column = left; column < right;) {
                const Zone x({column, right}, s.stride_x, s.left, s.dilation_x, s.kernel_width,
                             s.width);
                const Index skipped =
                    (row - top) * layer.placement.row + (column - left) * layer.placement.column;
                Product zone = p;
                zone.out += skipped * p.out_pitch;
                zone.residual += skipped * p.residual_pitch;
                multiply_zone(layer, zone, y, x, {vector, end});
                column = x.outputs.end;
            }
            row = y.outputs.end;
        }
    }
}

#ifdef AVX512_BF16
// Rounds the left matrix to bfloat16, with a zero after a row of odd length.
inline void narrow(Product& p, Index rows, float* to) {
    const Index depth = p.depth, pitch = ceil_div(depth, 2 * kLanes) * kLanes;
    const Index whole = depth / (2 * kLanes) * (2 * kLanes), rest = depth - whole;
    for (Index row = 0, from_pitch = p.left_pitch; row < rows; ++row) {
        const float* from = p.left + row * from_pitch;
        const auto write = [&](Index k, Vec low, Vec high) {
            store(to + row * pitch + k / 2, Vec(_mm512_cvtne2ps_pbh(high, low)));
        };
        for (Index k = 0; k < whole; k += 2 * kLanes) {
            write(k, load(from + k), load(from + k + kLanes));
        }
        if (rest) {
            const Vec high = rest > kLanes ? load(from + whole + kLanes, rest - kLanes) : Vec{};
            write(whole, load(from + whole, rest), high);
        }
    }
    p.left = to;
    p.left_pitch = pitch;
    p.length = p.depth = ceil_div(depth, 2);
}
#endif

// The address of the first source pixel that no output before `pixel` reads.
inline std::uintptr_t next_source(const Conv& layer, const Memory& memory, Index pixel) {
    const Slide& s = layer.slide;
    const Index row = pixel / s.out_width, reach = (s.kernel_height - 1) * s.dilation_y + 1;
    const Index y =
        row % s.out_height * s.stride_y - s.top + std::max<Index>(reach - s.stride_y, 0);
    const Index first =
        (row / s.out_height * s.height + y) * s.width + pixel % s.out_width * s.stride_x;
    return reinterpret_cast<std::uintptr_t>(memory.at(layer.source.buffer)) +
           first * layer.source.pitch * sizeof(float);
}

// Computes a strip of pixels, for output channels that all belong to one group.
inline void convolve_strip(const Conv& layer, const Memory& memory, Range pixels, Range channels) {
    const Index group = channels.begin / layer.group_outputs;
    const Slide& s = layer.slide;
    const Index depth = layer.group_inputs * s.kernel_height * s.kernel_width;
    const Index first =
        placed(layer.placement, s, pixels.begin / s.out_width, pixels.begin % s.out_width);
    const Epilogue& epilogue = layer.epilogue;
    Product p{nullptr,
              depth,
              1,
              memory.at(layer.weights),
              depth,
              locate(memory, layer.target, first, channels.begin),
              layer.target.pitch,
              memory.at(epilogue.bias) + channels.begin,
              locate(memory, epilogue.residual, pixels.begin, channels.begin),
              epilogue.residual.pitch,
              epilogue.activation};
    const Index above = pixels.begin / (s.out_height * s.out_width) * s.height * s.width;
    Lookahead stream{next_source(layer, memory, pixels.end), layer.stream_step};
    p.stream = stream.step && !memory.is_line_buffer(layer.source.buffer) ? &stream : nullptr;
    switch (layer.columns) {
        case Columns::kInPlace:
            p.left = locate(memory, layer.source, pixels.begin, group * depth);
            p.left_pitch = layer.source.pitch;
            break;
        case Columns::kUnfolded:
            unfold_pixels(layer, memory, pixels, group);
            p.left = memory.at(layer.unfolded);
            break;
        case Columns::kWindowsOfPixels:
        case Columns::kWindowsOfPlanes:
            p.left = memory.at(layer.source.buffer) + above * layer.source.pitch +
                     group * layer.group_inputs;
            p.right += channels.begin * depth;
            return multiply_windows(layer, p, pixels, channels.size() / kLanes);
        default:
            unknown_code("source of columns", Index(layer.columns));
    }
    if (layer.halves) {
        p.right += channels.begin * depth;
        const Index last = std::min(layer.halves, 2 * channels.end / kLanes);
        return multiply_pairs(p, pixels.size(), last - 2 * channels.begin / kLanes);
    }
    auto kernel = multiply<Float32>;
#ifdef AVX512_BF16
    if (layer.narrowed != kNoBuffer) {
        narrow(p, pixels.size(), memory.at(layer.narrowed));
        kernel = multiply<Bfloat16>;
    }
#endif
    p.right += channels.begin * p.depth;
    kernel(p, pixels.size(), channels.size() / kLanes, 0);
}

// A piece's rows are output pixels, and its columns are output channels, with each group padded to
// whole vectors.
inline void run(const Conv& layer, const Piece& piece, const Memory& memory) {
    const Index width = layer.slide.out_width, plane = layer.slide.out_height * width;
    for (Index pixel = piece.begin, end; pixel < piece.end; pixel = end) {
        // A strip stops where a band wraps around. A strip of windows is a rectangle.
        end = std::min({piece.end, pixel + layer.strip, next_multiple(pixel, layer.target.pixels)});
        if (layer.columns == Columns::kInPlace) {
            end = std::min(end, next_multiple(pixel, layer.source.pixels));
        } else if (layer.columns != Columns::kUnfolded) {
            end = std::min(end, next_multiple(pixel, pixel % width ? width : plane));
            end -= end - pixel > width ? end % width : 0;
        }
        for (Index channel = piece.first_column, last; channel < piece.last_column;
             channel = last) {
            last = std::min(piece.last_column, next_multiple(channel, layer.group_outputs));
            convolve_strip(layer, memory, {pixel, end}, {channel, last});
        }
    }
}
