// The one-dimensional transforms of Winograd's F(M, 3), which makes M outputs of a 3-tap filter with
// M + 2 products. `spread` and `gather_filter` are the transposes of `gather` and `filter`.
#pragma once

#include "cpu/cpu.h"

namespace ef {

template <int M>
struct Winograd;

// Interpolates at 0, 1, -1 and infinity.
template <>
struct Winograd<2> {
  static EF_INLINE void data(const vfloat* d, vfloat* r) {
    r[0] = d[0] - d[2], r[1] = d[2] + d[1], r[2] = d[2] - d[1], r[3] = d[3] - d[1];
  }
  static EF_INLINE void filter(const vfloat* g, vfloat* r) {
    const vfloat even = (g[0] + g[2]) * 0.5f, odd = g[1] * 0.5f;
    r[0] = g[0], r[1] = even + odd, r[2] = even - odd, r[3] = g[2];
  }
  static EF_INLINE void gather(const vfloat* m, vfloat* y) {
    y[0] = m[0] + m[1] + m[2], y[1] = m[1] - m[2] + m[3];
  }
  static EF_INLINE void spread(const vfloat* y, vfloat* m) {
    m[0] = y[0], m[1] = y[0] + y[1], m[2] = y[0] - y[1], m[3] = y[1];
  }
  static EF_INLINE void gather_filter(const vfloat* m, vfloat* g) {
    const vfloat sum = (m[1] + m[2]) * 0.5f;
    g[0] = m[0] + sum, g[1] = (m[1] - m[2]) * 0.5f, g[2] = m[3] + sum;
  }
};

// Interpolates at 0, A, -A, B, -B and infinity. With A * B near 1 it rounds far less than at 1 and 2.
template <>
struct Winograd<4> {
  static constexpr float A = 0.625f, B = 1.5f, AA = A * A, BB = B * B;
  static constexpr float AT_ZERO = 1 / (AA * BB), AT_A = 0.5f / (AA * (AA - BB)),
                         AT_B = 0.5f / (BB * (BB - AA));

  static EF_INLINE void data(const vfloat* d, vfloat* r) {
    const vfloat even_a = d[4] - BB * d[2], odd_a = d[3] - BB * d[1];
    const vfloat even_b = d[4] - AA * d[2], odd_b = d[3] - AA * d[1];
    r[0] = d[4] - (AA + BB) * d[2] + AA * BB * d[0];
    r[1] = even_a + A * odd_a, r[2] = even_a - A * odd_a;
    r[3] = even_b + B * odd_b, r[4] = even_b - B * odd_b;
    r[5] = d[5] - (AA + BB) * d[3] + AA * BB * d[1];
  }
  static EF_INLINE void filter(const vfloat* g, vfloat* r) {
    const vfloat even_a = AT_A * g[0] + AT_A * AA * g[2], even_b = AT_B * g[0] + AT_B * BB * g[2];
    r[0] = AT_ZERO * g[0];
    r[1] = even_a + AT_A * A * g[1], r[2] = even_a - AT_A * A * g[1];
    r[3] = even_b + AT_B * B * g[1], r[4] = even_b - AT_B * B * g[1];
    r[5] = g[2];
  }
  static EF_INLINE void gather(const vfloat* m, vfloat* y) {
    const vfloat even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = A * odd_a + B * odd_b;
    y[2] = AA * even_a + BB * even_b;
    y[3] = m[5] + A * AA * odd_a + B * BB * odd_b;
  }
  static EF_INLINE void spread(const vfloat* y, vfloat* m) {
    const vfloat even_a = y[0] + AA * y[2], odd_a = y[1] + AA * y[3];
    const vfloat even_b = y[0] + BB * y[2], odd_b = y[1] + BB * y[3];
    m[0] = y[0];
    m[1] = even_a + A * odd_a, m[2] = even_a - A * odd_a;
    m[3] = even_b + B * odd_b, m[4] = even_b - B * odd_b;
    m[5] = y[3];
  }
  static EF_INLINE void gather_filter(const vfloat* m, vfloat* g) {
    const vfloat even_a = m[1] + m[2], even_b = m[3] + m[4];
    g[0] = AT_ZERO * m[0] + AT_A * even_a + AT_B * even_b;
    g[1] = AT_A * A * (m[1] - m[2]) + AT_B * B * (m[3] - m[4]);
    g[2] = m[5] + AT_A * AA * even_a + AT_B * BB * even_b;
  }
};

// Applies a transform of IN values into OUT along both axes of a square, from read(row, column) to
// write(row, column, value).
template <int IN, int OUT, void (*transform)(const vfloat*, vfloat*), class Read, class Write>
EF_INLINE void transform_square(Read read, Write write) {
  vfloat half[IN][OUT], line[IN], result[OUT];
#pragma GCC unroll 6
  for (int column = 0; column < IN; ++column) {
#pragma GCC unroll 6
    for (int row = 0; row < IN; ++row) line[row] = read(row, column);
    transform(line, half[column]);
  }
#pragma GCC unroll 6
  for (int row = 0; row < OUT; ++row) {
#pragma GCC unroll 6
    for (int column = 0; column < IN; ++column) line[column] = half[column][row];
    transform(line, result);
#pragma GCC unroll 6
    for (int column = 0; column < OUT; ++column) write(row, column, result[column]);
  }
}

}  // namespace ef
