// Conversions between float32 and bytes, and from bytes to bytes through a table.
#pragma once

// The arguments of a conversion to bytes. A row is a pixel of an image, or all of an array. Only
// the `flip` bits of a byte differ from what its Quantization describes, so that an int8 array
// needs no pass of its own.
struct Quantize {
    Image source, target;
    Quantization quantization;
    Index flip;
};

struct Dequantize {
    Image source, target;
    Quantization quantization;
    Index flip;
};

struct Lookup {
    Image source, target;
    Index table;  // 256 bytes
};

// Calls `body` with each row of a piece, in the source and in the target, and its length.
template <class From, class To, class Layer, class Body>
INLINE void for_each_row(const Layer& layer, const Piece& piece, const Memory& memory, Body body) {
    const Index from_pitch = layer.source.pitch, to_pitch = layer.target.pitch;
    const From* from = memory.at<From>(layer.source.buffer) + piece.first_column;
    To* to = memory.at<To>(layer.target.buffer) + piece.first_column;
    const Index length = piece.last_column - piece.first_column;
    for (Index row = piece.begin, end = piece.end; row < end; ++row) {
        body(from + row * from_pitch, to + row * to_pitch, length);
    }
}

// A piece's rows and columns are those of the images. NaN becomes the lowest value.
inline void run(const Quantize& layer, const Piece& piece, const Memory& memory) {
    const Quantizer quantizer = layer.quantization;
    const std::int32_t flip = layer.flip;
    for_each_row<float, Byte>(layer, piece, memory, [=](const float* from, Byte* to, Index length) {
        for (Index i = 0; i < length; i += kLanes) {
            const Vec x = load(from + i, length - i);
            store_bytes(to + i, quantizer.quantize(x == x ? x : -kInfinity) ^ flip, length - i);
        }
    });
}

inline void run(const Dequantize& layer, const Piece& piece, const Memory& memory) {
    const Quantizer quantizer = layer.quantization;
    const std::uint32_t flip = layer.flip;
    for_each_row<Byte, float>(layer, piece, memory, [=](const Byte* from, float* to, Index length) {
        for (Index i = 0; i < length; i += kLanes) {
            store(to + i, quantizer.dequantize(load_bytes(from + i, length - i) ^ flip),
                  length - i);
        }
    });
}

inline void run(const Lookup& layer, const Piece& piece, const Memory& memory) {
    const Byte* table = memory.at<Byte>(layer.table);
    for_each_row<Byte, Byte>(layer, piece, memory, [=](const Byte* from, Byte* to, Index length) {
        Index i = 0;
#if defined(AVX512)
        // The table is four registers of 16-bit words, each with two entries.
        const auto part = [&](int k) { return read<__m512i>(table + 64 * k); };
        for (; i < length; i += 32) {
            const __mmask32 mask = length - i < 32 ? (1u << (length - i)) - 1 : ~0u;
            const __m256i bytes = _mm256_maskz_loadu_epi8(mask, from + i);
            const __m512i x = _mm512_cvtepu8_epi16(bytes), word = _mm512_srli_epi16(x, 1);
            const __m512i pair = _mm512_mask_blend_epi16(
                _mm256_movepi8_mask(bytes), _mm512_permutex2var_epi16(part(0), word, part(1)),
                _mm512_permutex2var_epi16(part(2), word, part(3)));
            const __mmask32 odd = _mm512_test_epi16_mask(x, _mm512_set1_epi16(1));
            const __m512i entry = _mm512_mask_srli_epi16(pair, odd, pair, 8);
            _mm256_mask_storeu_epi8(to + i, mask, _mm512_maskz_cvtepi16_epi8(mask, entry));
        }
#elif defined(NEON)
        for (; i + 16 <= length; i += 16) {
            uint8x16_t x = vld1q_u8(from + i), entry = x;
            UNROLL for (int k = 0; k < 4; ++k, x -= 64) {
                entry = vqtbx4q_u8(entry, read<uint8x16x4_t>(table + 64 * k), x);
            }
            vst1q_u8(to + i, entry);
        }
#endif
        for (; i < length; ++i) {
            to[i] = table[from[i]];
        }
    });
}
