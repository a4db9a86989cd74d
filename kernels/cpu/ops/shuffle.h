// Rearranges the channels of each pixel, a vector at a time, where a Gather's runs would be short.
#pragma once

constexpr int kShuffleImages = 5;
constexpr int kMostLanes = 16;

struct Shuffle {
    Image images[kShuffleImages];  // the target, and then the sources
    Index permutes;                // a buffer of Permute
    Index permute_count;
};

// Fills the vector at a channel of the target with lanes of two vectors. If it draws on more, the
// next Permute has the target itself on the left.
struct Permute {
    Index channel;
    Index left_image, left_channel, right_image, right_channel;
    Index lanes[kMostLanes];  // from the number of lanes on, of the right vector
};

INLINE Vec permute_lanes(Vec left, Vec right, Integers lanes) {
#ifdef __clang__
    Vec result;
    for (int i = 0; i < kLanes; ++i) {
        result[i] = (lanes[i] < kLanes ? left : right)[lanes[i] % kLanes];
    }
    return result;
#else
    return __builtin_shuffle(left, right, lanes);
#endif
}

// A piece's rows are pixels.
inline void run(const Shuffle& layer, const Piece& piece, const Memory& memory) {
    const Permute* permutes = memory.at<Permute>(layer.permutes);
    const Image& target = layer.images[0];
    const Index strip = std::max<Index>(2048 / target.channels, 16);  // its pixels stay in L1
    for (Index pixel = piece.begin; pixel < piece.end; pixel += strip) {
        const Index count = std::min(strip, piece.end - pixel);
        for (const Permute* permute = permutes; permute != permutes + layer.permute_count;
             ++permute) {
            const Image &a = layer.images[permute->left_image],
                        &b = layer.images[permute->right_image];
            const Index pitch = target.pitch, left_pitch = a.pitch, right_pitch = b.pitch;
            const float* left = memory.at(a.buffer) + pixel * left_pitch + permute->left_channel;
            const float* right = memory.at(b.buffer) + pixel * right_pitch + permute->right_channel;
            float* out = memory.at(target.buffer) + pixel * pitch + permute->channel;
            Integers lanes{};
            UNROLL for (int i = 0; i < kLanes; ++i) {
                lanes[i] = permute->lanes[i];
            }
            for (Index i = 0; i < count; ++i) {
                store(out + i * pitch, permute_lanes(load(left + i * left_pitch),
                                                     load(right + i * right_pitch), lanes));
            }
        }
    }
}
