// Products and copies of small matrices that stay in the cache. A pitch is the distance between rows.
#pragma once

#include "cpu/gemm/tile.h"
#include "cpu/lanes.h"

namespace ef {
namespace {

// A product is made in strips of this many columns, TILE_ROWS rows at a time, all in registers.
constexpr i64 STRIP = 2 * LANES;
constexpr int TILE_ROWS = tuning::PANEL_ROWS;

EF_INLINE i64 whole_strips(i64 columns) { return ceil_div(columns, STRIP) * STRIP; }

template <class T>
struct Rows {
  T* data;
  i64 pitch;

  EF_INLINE T* operator[](i64 row) const { return data + row * pitch; }
  EF_INLINE Rows from(i64 row, i64 column = 0) const { return {data + row * pitch + column, pitch}; }
  EF_INLINE operator Rows<const T>() const { return {data, pitch}; }
};
using Source = Rows<const float>;
using Target = Rows<float>;

// The last rows of `multiply`, or all of them when ROWS is TILE_ROWS.
template <bool TRANSPOSED, int ROWS, int VECTORS>
EF_INLINE void multiply_rows(Target c, Source a, Source b, i64 rows, i64 depth, bool add) {
  const i64 across = TRANSPOSED ? 1 : a.pitch, along = TRANSPOSED ? a.pitch : 1;
  for (; rows >= ROWS; rows -= ROWS, a.data += ROWS * across, c = c.from(ROWS)) {
    Tile<ROWS, VECTORS> tile;
    const float *factors = a.data, *line = b.data;
#pragma GCC unroll 2
    for (i64 k = 0; k < depth; ++k, factors += along, line += b.pitch)
      tile.add([&](int row) { return splat(factors[row * across]); },
               [&](int v) { return load(line + v * LANES); });
    tile.put(c.data, c.pitch, add);
  }
  if constexpr (ROWS > 1)
    multiply_rows<TRANSPOSED, (ROWS > 4 ? 4 : ROWS / 2), VECTORS>(c, a, b, rows, depth, add);
}

// c (rows, STRIP) = a (rows, depth) times b (depth, STRIP), plus c if `add`. TRANSPOSED: a is (depth, rows).
template <bool TRANSPOSED, int VECTORS = STRIP / LANES>
__attribute__((noinline)) void multiply(Target c, Source a, Source b, i64 rows, i64 depth, bool add) {
  multiply_rows<TRANSPOSED, TILE_ROWS, VECTORS>(c, a, b, rows, depth, add);
}

template <class T>
EF_INLINE float dot(const float* a, const T* b, i64 size) {
  vfloat sums[4] = {};
  i64 i = 0;
  for (; i + 4 * LANES <= size; i += 4 * LANES)
    for (int k = 0; k < 4; ++k) sums[k] += load(a + i + k * LANES) * load(b + i + k * LANES);
  for (; i < size; i += LANES) sums[0] += load(a + i, size - i) * load(b + i, size - i);
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// A lane for each of up to LANES rows: its inner product with `a`.
template <class T>
EF_INLINE vfloat dots(const float* a, Rows<const T> b, i64 rows, i64 size) {
  if (rows <= LANES / 4) {
    vfloat result{};
    for (i32 row = 0; row < rows; ++row) result = lane_index() == row ? splat(dot(a, b[row], size)) : result;
    return result;
  }
  Tile<LANES, 1> tile;
  for_each_vector(size, [&](i64 i, i64 count) {
    const T* line = b.data + i - b.pitch;
    tile.add([&](int row) { return load(line += row < rows ? b.pitch : 0, count); },
             [&](int) { return load(a + i, count); });
  });
  return tile.totals();
}

EF_INLINE void transpose_square(vfloat (&vectors)[LANES]) {
#pragma GCC unroll 4
  for (int width = LANES / 2; width > 0; width /= 2) {
    const vint lanes = lane_index(), near = (lanes & width) != 0 ? (lanes ^ width) + LANES : lanes;
#pragma GCC unroll 16
    for (int k = 0; k < LANES; ++k) {
      if (k & width) continue;
      const vfloat low = vectors[k], high = vectors[k + width];
      vectors[k] = shuffled(low, high, near), vectors[k + width] = shuffled(low, high, near + width);
    }
  }
}

// to[i][lane] = runs[lane][i], for i below `length`.
inline __attribute__((noinline)) void transpose_runs(Target to, const float* const (&runs)[LANES],
                                                     i64 length) {
  for_each_vector(length, [&](i64 i, i64 count) {
    vfloat square[LANES];
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; ++lane) square[lane] = load(runs[lane] + i, count);
    transpose_square(square);
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; ++lane)
      if (lane < count) store(to[i + lane], square[lane]);
  });
}

// to[column][row] = from[row][column] * factor.
inline void transpose(Target to, Source from, i64 rows, i64 columns, float factor = 1) {
  typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
  const i64 whole_rows = rows & ~3, whole_columns = columns & ~3;
  for (i64 row = 0; row < whole_rows; row += 4) {
    for (i64 column = 0; column < whole_columns; column += 4) {
      const auto read = [&](i64 line) -> quad { return *(const quad*)(from[row + line] + column) * factor; };
      const quad a = read(0), b = read(1), c = read(2), d = read(3);
      const quad ab_low{a[0], b[0], a[1], b[1]}, ab_high{a[2], b[2], a[3], b[3]};
      const quad cd_low{c[0], d[0], c[1], d[1]}, cd_high{c[2], d[2], c[3], d[3]};
      *(quad*)(to[column] + row) = quad{ab_low[0], ab_low[1], cd_low[0], cd_low[1]};
      *(quad*)(to[column + 1] + row) = quad{ab_low[2], ab_low[3], cd_low[2], cd_low[3]};
      *(quad*)(to[column + 2] + row) = quad{ab_high[0], ab_high[1], cd_high[0], cd_high[1]};
      *(quad*)(to[column + 3] + row) = quad{ab_high[2], ab_high[3], cd_high[2], cd_high[3]};
    }
  }
  for (i64 row = whole_columns < columns ? 0 : whole_rows; row < rows; ++row)
    for (i64 column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
      to[column][row] = from[row][column] * factor;
}

// to = from * factor, and zeros from there up to column `padded`.
template <class To, class From>
void copy_rows(Rows<To> to, Rows<From> from, i64 rows, i64 columns, i64 padded, float factor = 1) {
  for (i64 row = 0; row < rows; ++row) {
    for_each_vector(
        columns, [=](i64 i, i64 count) { store(to[row] + i, load(from[row] + i, count) * factor, count); });
    for (i64 column = columns; column < padded; ++column) to[row][column] = {};
  }
}

}  // namespace
}  // namespace ef
