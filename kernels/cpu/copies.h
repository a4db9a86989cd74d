// Copying runs of elements of any type.
#pragma once

#include <type_traits>
#include <utility>

#include "simd.h"

namespace im2cube::INSTRUCTION_SET {

constexpr Index kShortBytes = 64;

// Copies a few bytes as two overlapping runs of a fixed size, which avoids a call to memcpy.
template <Index Size = kShortBytes / 2>
INLINE void copy_short(const char* from, char* to, Index bytes) {
    if (bytes >= Size) {
        std::memcpy(to, from, Size);
        std::memcpy(to + bytes - Size, from + bytes - Size, Size);
    } else if constexpr (Size > 1) {
        copy_short<Size / 2>(from, to, bytes);
    }
}

template <class T>
INLINE void copy(const T* from, T* to, Index count) {
    if (const Index bytes = count * sizeof(T); bytes > kShortBytes) {
        std::memcpy(to, from, bytes);
    } else {
        copy_short(reinterpret_cast<const char*>(from), reinterpret_cast<char*>(to), bytes);
    }
}

template <class T>
INLINE void clear(T* to, Index count) {
    if (count == 1) {
        *to = 0;
    } else if (count) {
        std::memset(to, 0, count * sizeof(T));
    }
}

// Selects lanes of two integer vectors laid end to end.
template <std::size_t... Lane, class Elements>
INLINE Elements shuffle(Elements low, Elements high) {
#ifdef __clang__
    return __builtin_shufflevector(low, high, Lane...);
#else
    return __builtin_shuffle(low, high, Elements{Lane...});
#endif
}

// Halves the lanes of two vectors, and lays the results side by side.
template <class Function, std::size_t... Lane>
INLINE Vec fold_pairs(Vec a, Vec b, Function function, std::index_sequence<Lane...>) {
    return function(Vec(shuffle<2 * Lane...>(Integers(a), Integers(b))),
                    Vec(shuffle<2 * Lane + 1 ...>(Integers(a), Integers(b))));
}

template <class Function>
INLINE Vec fold_pairs(Vec a, Vec b, Function function) {
    return fold_pairs(a, b, function, std::make_index_sequence<kLanes>());
}

template <int Distance, std::size_t... Lane>
INLINE Vec swap_lanes(Vec x, std::index_sequence<Lane...>) {
    return Vec(shuffle<(Lane ^ Distance)...>(Integers(x), Integers(x)));
}

// Swaps the lanes of each vector in pairs that are `distance` apart, which is a power of two.
template <int Count, int Distance = kLanes / 2>
INLINE void swap_lanes(Vec (&values)[Count], Index distance) {
    if (distance == Distance) {
        UNROLL for (int i = 0; i < Count; ++i) {
            values[i] = swap_lanes<Distance>(values[i], std::make_index_sequence<kLanes>());
        }
    } else if constexpr (Distance > 1) {
        swap_lanes<Count, Distance / 2>(values, distance);
    }
}

template <class T, std::size_t... Lane>
INLINE void take_even(const T* from, T* to, std::index_sequence<Lane...>) {
    using Word = std::conditional_t<std::is_same_v<T, float>, std::uint32_t, T>;
    using Elements [[gnu::vector_size(sizeof(Vec))]] = Word;
    Elements low, high;
    std::memcpy(&low, from, sizeof low);
    std::memcpy(&high, from + sizeof...(Lane), sizeof high);
    const Elements even = shuffle<2 * Lane...>(low, high);
    std::memcpy(to, &even, sizeof even);
}

template <class T>
INLINE void copy_every(Index stride, const T* from, T* to, Index count) {
    if (stride == 1) {
        return copy(from, to, count);
    }
    // take_even reads past the last element that it keeps, so the very last is copied alone.
    constexpr Index kChunk = sizeof(Vec) / sizeof(T);
    Index done = 0;
    if (stride == 2 && count > kChunk) {
        for (; done < count - 1; done += kChunk) {
            const Index at = std::min(done, count - 1 - kChunk);
            take_even(from + 2 * at, to + at, std::make_index_sequence<kChunk>());
        }
        done = count - 1;
    }
    for (; done < count; ++done) {
        to[done] = from[done * stride];
    }
}

// Transposes a square of at most kLanes × kLanes floats, by interleaving the first half of its
// lines with the second half, log2(kLanes) times.
template <std::size_t... Lane>
INLINE void transpose_square(const float* from, Index from_pitch, Index lines, Index length,
                             float* to, Index to_pitch, std::index_sequence<Lane...>) {
    Integers v[kLanes];
    UNROLL for (int i = 0; i < kLanes; ++i) {
        v[i] = i < lines ? Integers(load(from + i * from_pitch, length)) : Integers{};
    }
    UNROLL for (int round = 1; round < kLanes; round *= 2) {
        const Integers old[] = {v[Lane]...};
        UNROLL for (int i = 0; i < kLanes / 2; ++i) {
            const Integers a = old[i], b = old[i + kLanes / 2];
            v[2 * i] = shuffle<(Lane / 2 + Lane % 2 * kLanes)...>(a, b);
            v[2 * i + 1] = shuffle<((kLanes + Lane) / 2 + Lane % 2 * kLanes)...>(a, b);
        }
    }
    UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < length) {
            store(to + i * to_pitch, Vec(v[i]), lines);
        }
    }
}

// Transposes a matrix that has `lines` of `length` floats. The last squares overlap those before
// them where they can, since partial vectors are slow to store.
inline void transpose(const float* from, Index from_pitch, Index lines, Index length, float* to,
                      Index to_pitch) {
    const auto in_squares = [&](Index height, Index width) LAMBDA_INLINE {
        for (Index column = 0; column < length; column += kLanes) {
            for (Index line = 0; line < lines; line += kLanes) {
                const Index x = std::min(column, length - width),
                            y = std::min(line, lines - height);
                transpose_square(from + y * from_pitch + x, from_pitch, height, width,
                                 to + x * to_pitch + y, to_pitch,
                                 std::make_index_sequence<kLanes>());
            }
        }
    };
    if (lines >= kLanes && length >= kLanes) {
        in_squares(kLanes, kLanes);
    } else {
        in_squares(std::min<Index>(lines, kLanes), std::min<Index>(length, kLanes));
    }
}

// Calls `body` with a zero of the unsigned type that is `size` bytes wide.
template <class Body>
INLINE void with_element(Index size, Body body) {
    switch (size) {
        case 1:
            return body(std::uint8_t{});
        case 2:
            return body(std::uint16_t{});
        case 4:
            return body(std::uint32_t{});
        case 8:
            return body(std::uint64_t{});
    }
    unknown_code("element size", size);
}

}  // namespace im2cube::INSTRUCTION_SET
