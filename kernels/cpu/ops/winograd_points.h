// Winograd's transforms along one axis. graph/winograd.py has them as matrices.
#pragma once

// F(4, 3) interpolates at 0, ±kNear, ±kFar and infinity, which round less than ±1 and ±2.
constexpr float kNear = .625f, kFar = 1.5f;

INLINE Vec scaled_add(float scale, Vec x, Vec sum) {
    return multiply_add(splat(scale), x, sum);
}

// Transforms a tile's inputs to points. Along an axis on which the kernel has one tap, a tile is
// one pixel.
INLINE void to_points(Vec (&)[1]) {}
INLINE void to_outputs(Vec (&)[1]) {}

INLINE void to_points(Vec (&d)[4]) {
    const Vec first = d[2] - d[0], second = d[2] + d[1], third = d[2] - d[1], fourth = d[3] - d[1];
    d[0] = first, d[1] = second, d[2] = third, d[3] = fourth;
}

// With a stride of 2, the even inputs meet the outer taps, by F(2, 2), and the odd ones the middle.
INLINE void to_points(Vec (&d)[5]) {
    const Vec first = d[0] - d[2], second = d[2], third = d[4] - d[2];
    d[4] = d[3], d[3] = d[1], d[0] = first, d[1] = second, d[2] = third;
}

INLINE void to_points(Vec (&d)[6]) {
    constexpr float a = kNear * kNear, b = kFar * kFar;
    const Vec near_even = scaled_add(-b, d[2], d[4]), near_odd = scaled_add(-b, d[1], d[3]);
    const Vec far_even = scaled_add(-a, d[2], d[4]), far_odd = scaled_add(-a, d[1], d[3]);
    d[0] = scaled_add(a * b, d[0], scaled_add(-a - b, d[2], d[4]));
    d[5] = scaled_add(a * b, d[1], scaled_add(-a - b, d[3], d[5]));
    d[1] = scaled_add(kNear, near_odd, near_even), d[2] = scaled_add(-kNear, near_odd, near_even);
    d[3] = scaled_add(kFar, far_odd, far_even), d[4] = scaled_add(-kFar, far_odd, far_even);
}

// Transforms points to outputs, which replace the first points.
INLINE void to_outputs(Vec (&m)[4]) {
    m[0] = m[0] + m[1] + m[2];
    m[1] = m[1] - m[2] + m[3];
}

INLINE void to_outputs(Vec (&m)[5]) {
    m[0] = m[0] + m[1] + m[3];
    m[1] = m[1] + m[2] + m[4];
}

INLINE void to_outputs(Vec (&m)[6]) {
    const Vec near_even = m[1] + m[2], near_odd = m[1] - m[2];
    const Vec far_even = m[3] + m[4], far_odd = m[3] - m[4];
    constexpr float a = kNear * kNear, b = kFar * kFar;
    m[0] = m[0] + near_even + far_even;
    m[1] = scaled_add(kNear, near_odd, kFar * far_odd);
    m[2] = scaled_add(a, near_even, b * far_even);
    m[3] = scaled_add(a * kNear, near_odd, scaled_add(b * kFar, far_odd, m[5]));
}
