// Add, Sub and Mul of 8-bit images.
#pragma once

// The arguments of an 8-bit Add, Sub or Mul. A source has the target's pixels, or else one for each
// plane, which is broadcast.
struct IntegerBinary {
    Image left, right, target;
    Index plane;  // pixels
    Combination combination;
};

// A piece's rows are pixels, and its columns are channels.
inline void run(const IntegerBinary& layer, const Piece& piece, const Memory& memory) {
    for (Index pixel = piece.begin, end; pixel < piece.end; pixel = end) {
        end = std::min(piece.end, next_multiple(pixel, layer.plane));
        const auto rows = [&](const Image& image) {
            const bool whole = image.pixels == layer.target.pixels;
            const Index first = whole ? pixel : pixel / layer.plane;
            return ByteRows{locate<Byte>(memory, image, first, piece.first_column),
                            whole ? image.pitch : 0};
        };
        combine(layer.combination, rows(layer.left), rows(layer.right), rows(layer.target),
                end - pixel, piece.last_column - piece.first_column);
    }
}
