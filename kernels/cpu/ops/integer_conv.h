// An 8-bit conv as a matrix product, whose left matrix is read through tables of offsets.
#pragma once

constexpr int kIntegerStrip = 448;  // the most pixels that are multiplied at a time
constexpr int kPlanesPitch = 4;     // channels in a staged pixel, when the source is planes

struct IntegerConv {
    Image source, target;
    Slide slide;
    IntegerEpilogue epilogue;
    Dot dot;
    Index weights;  // [vector of outputs][depth][lane], in words
    Index offsets;  // [group][depth]: of each word of a window, from its first pixel, in bytes
    Index depth;
    Index group_outputs;
    Index strip;  // pixels multiplied at a time
    // Scratch for the pixels that a strip reads, with their padding and as `dot` takes them.
    // kNoBuffer if the source will do as it is.
    Index staged;
    Index staged_channels;
    Index planes;   // how many the source has, if it is in ONNX's layout
    Index flip;     // the bits that make their bytes unsigned
    Index padding;  // a pixel of zero points
};

// Numbers a conv's source pixels as if the images had their padding.
struct PaddedImages {
    const Slide& s;
    Index height = s.top + s.height + s.bottom, width = s.left + s.width + s.right;

    // The first pixel of an output's window.
    Index origin(Index output) const {
        const Index row = output / s.out_width;
        return (row / s.out_height * height + row % s.out_height * s.stride_y) * width +
               output % s.out_width * s.stride_x;
    }

    // The pixels that some outputs read.
    Range under(Range outputs) const {
        return {origin(outputs.begin), origin(outputs.end - 1) + 1 +
                                           (s.kernel_height - 1) * s.dilation_y * width +
                                           (s.kernel_width - 1) * s.dilation_x};
    }
};

// Writes pixels in order, as a form of the dot product takes them. It may overrun by 4 vectors.
template <class Form>
struct Stager {
    static constexpr Index kSize = 4 / Form::kDepth;  // bytes in a value
    Byte* to;
    Index channels;

    INLINE void pixels(const Byte* from, Index pitch, Index count) {
        Byte* at = to;
        const Index length = channels;
        for (Index i = 0; i < count; ++i, at += length * kSize) {
            for (Index c = 0; c < length; c += kLanes) {
                Form::convert(from + i * pitch + c, at + c * kSize);
            }
        }
        to = at;
    }

    INLINE void planes(const Byte* from, Index plane, Index planes, Index flip, Index count) {
        Byte* at = to;
        for (Index x = 0; x < count; x += kLanes, at += sizeof(Words) * kSize) {
            Words quads{};
            for (Index c = 0; c < planes; ++c) {
                quads |= load_bytes(from + c * plane + x, count - x) << 8 * int(c);
            }
            quads ^= std::uint32_t(flip * 0x01010101);
            UNROLL for (int i = 0; i < kPlanesPitch * kLanes; i += kLanes) {
                Form::convert(reinterpret_cast<const Byte*>(&quads) + i, at + i * kSize);
            }
        }
        to += count * kPlanesPitch * kSize;
    }
};

template <class Form>
void stage(const IntegerConv& layer, const Memory& memory, Range pixels) {
    const Slide& s = layer.slide;
    const PaddedImages padded{s};
    const Byte* padding = memory.at<Byte>(layer.padding);
    Stager<Form> stager{memory.at<Byte>(layer.staged), layer.staged_channels};
    for (Index at = pixels.begin, count; at < pixels.end; at += count) {
        const Index row = at / padded.width, left = at % padded.width - s.left;
        const Index image = row / padded.height, y = row % padded.height - s.top;
        count = std::min(s.width + s.right - left, pixels.end - at);
        const Range seen = 0 <= y && y < s.height ? inside(left, 1, count, s.width) : Range{};
        const Index plane = s.height * s.width, first = y * s.width + left + seen.begin;
        stager.pixels(padding, 0, seen.begin);
        if (seen.size() && layer.planes) {
            const Byte* planes =
                memory.at<Byte>(layer.source.buffer) + image * layer.planes * plane;
            stager.planes(planes + first, plane, layer.planes, layer.flip, seen.size());
        } else if (seen.size()) {
            stager.pixels(locate<Byte>(memory, layer.source, image * plane + first),
                          layer.source.pitch, seen.size());
        }
        stager.pixels(padding, 0, count - seen.end);
    }
}

// Finds where the window of each output begins.
template <class Form>
void find_windows(const IntegerConv& layer, const Memory& memory, Range outputs,
                  const Byte** windows) {
    const Slide& s = layer.slide;
    const PaddedImages padded{s};
    const Range pixels = padded.under(outputs);
    const Byte* first = locate<Byte>(memory, layer.source, pixels.begin);
    Index pitch = layer.source.pitch;
    if (layer.staged != kNoBuffer) {
        stage<Form>(layer, memory, pixels);
        first = memory.at<Byte>(layer.staged);
        pitch = layer.staged_channels * Stager<Form>::kSize;
    }
    const Index step = s.stride_x * pitch;
    for (Index output = outputs.begin; output < outputs.end;) {
        const Index end = std::min(outputs.end, next_multiple(output, s.out_width));
        for (Index at = (padded.origin(output) - pixels.begin) * pitch; output < end; ++output) {
            *windows++ = first + at;
            at += step;
        }
    }
    std::fill_n(windows, kIntegerRows, windows[-1]);
}

template <class Form>
void convolve_integers(const IntegerConv& layer, const Memory& memory, Range pixels,
                       Range channels) {
    const Byte* windows[kIntegerStrip + kIntegerRows];
    find_windows<Form>(layer, memory, pixels, windows);
    const bool writes_floats = layer.epilogue.writes_floats;
    for (Index first = channels.begin, last; first < channels.end; first = last) {
        last = std::min(channels.end, next_multiple(first, layer.group_outputs));
        const Index group = first / layer.group_outputs;
        Byte* out =
            writes_floats
                ? reinterpret_cast<Byte*>(locate<float>(memory, layer.target, pixels.begin, first))
                : locate<Byte>(memory, layer.target, pixels.begin, first);
        const IntegerProduct p{windows,
                               memory.at<Index>(layer.offsets) + group * layer.depth,
                               memory.at<Words>(layer.weights) + first / kLanes * layer.depth,
                               layer.depth,
                               out,
                               layer.target.pitch,
                               {layer.epilogue, memory, first}};
        multiply_integers<Form>(p, pixels.size(), (last - first) / kLanes);
    }
    (writes_floats ? finish_floats : add_residual)(layer.epilogue, memory, layer.target, pixels,
                                                   channels);
}

// A piece's rows are output pixels, and its columns are output channels.
inline void run(const IntegerConv& layer, const Piece& piece, const Memory& memory) {
    const Slide& s = layer.slide;
    // A strip stops where a band wraps around. Only a pointwise conv reads one.
    const Index period = s.height == 1 && !layer.planes ? layer.source.pixels : piece.end;
    for (Index pixel = piece.begin, end; pixel < piece.end; pixel = end) {
        end = std::min({piece.end, pixel + layer.strip, next_multiple(pixel, period),
                        next_multiple(pixel, layer.target.pixels)});
        with_dot(layer.dot, [&](auto form) {
            convolve_integers<decltype(form)>(layer, memory, {pixel, end},
                                              {piece.first_column, piece.last_column});
        });
    }
}
