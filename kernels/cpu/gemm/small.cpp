// Products of float32 matrices with any strides, where each matrix is small or has one row.
#include "cpu/gemm/panels.h"
#include "cpu/gemm/product.h"

using namespace ef;

namespace {

constexpr i64 MOST_WORK = 3 << 17;                // multiply-adds, with those of idle lanes
constexpr i64 FEW_ROWS = 4;                       // which take hardly longer than reading the right factor
constexpr i64 DELIVERY = 16;                      // multiply-adds that take as long as storing their sum
constexpr i64 LONGEST_DOT = 1 << 13;              // terms that are added with no intermediate total
constexpr i64 DEPTH = 128, ROWS = 4 * TILE_ROWS;  // of what is packed or multiplied at once

struct Matrices {
  float* out;
  const float *left, *right, *bias;
};

// Stores some adjacent results with their bias or, if they are a `later` part of the sums, adds them.
EF_INLINE void put(const Product& p, const Matrices& at, i64 row, i64 column, vfloat sums, i64 count,
                   bool later) {
  float* out = at.out + row * p.rows.stride[OUT] + column;
  if (later) {
    sums += load(out, count);
  } else if (at.bias) {
    const float* bias = at.bias + row * p.rows.stride[BIAS];
    sums += p.columns.stride[BIAS] ? load(bias + column, count) : splat(*bias);
  }
  store(out, sums, count);
}

// Both factors are adjacent along the depth, and are read where they lie.
void by_dots(const Product& p, const Matrices at) {
  const Source right{at.right, p.columns.stride[RIGHT]};
  for (i64 column = 0; column < p.columns.size; column += LANES) {
    const i64 count = lesser(LANES, p.columns.size - column);
    for (i64 row = 0; row < p.rows.size; ++row) {
      const vfloat sums = dots(at.left + row * p.rows.stride[LEFT], right.from(column), count, p.depth.size);
      put(p, at, row, column, sums, count, false);
    }
  }
}

// One row, times a factor whose columns are adjacent and are read where they lie.
void by_lines(const Product& p, const Matrices at) {
  constexpr int VECTORS = 4;  // hide the latency of a multiply-add
  const i64 step = p.depth.stride[LEFT], down = p.depth.stride[RIGHT];
  const auto add = [&](i64 k, i64 column, i64 width) __attribute__((always_inline)) {
    Tile<1, VECTORS> tile;
    for (i64 line = k; line < lesser(k + DEPTH, p.depth.size); ++line)
      tile.add([&](int) { return splat(at.left[line * step]); },
               [&](int v) {
                 return v * LANES < width
                            ? load(at.right + line * down + column + v * LANES, width - v * LANES)
                            : vfloat{};
               });
    tile.each([&](int, int v, vfloat sum) {
      if (v * LANES < width) put(p, at, 0, column + v * LANES, sum, width - v * LANES, k > 0);
    });
  };
  for (i64 k = 0; k < p.depth.size; k += DEPTH) {
    i64 column = 0;
    for (; column + VECTORS * LANES <= p.columns.size; column += VECTORS * LANES)
      add(k, column, VECTORS * LANES);
    if (column < p.columns.size) add(k, column, p.columns.size - column);
  }
}

// to[row][column] = from[row * down + column * across]
void pack(Target to, const float* from, i64 down, i64 across, i64 rows, i64 columns) {
  if (across == 1) return copy_rows(to, Source{from, down}, rows, columns, 0);
  if (down == 1) return transpose(to, {from, across}, columns, rows);
  for (i64 row = 0; row < rows; ++row)
    for (i64 column = 0; column < columns; ++column) to[row][column] = from[row * down + column * across];
}

// The product of some rows of the left factor and one strip.
EF_INLINE void multiply_left(const Product& p, Target tile, const float* left, Source strip, i64 rows,
                             i64 depth) {
  const i64 down = p.rows.stride[LEFT], across = p.depth.stride[LEFT];
  if (across == 1) return multiply<false>(tile, {left, down}, strip, rows, depth, false);
  if (down == 1 || rows == 1) return multiply<true>(tile, {left, across}, strip, rows, depth, false);
  float packed[ROWS * DEPTH];
  pack({packed, DEPTH}, left, down, across, rows, depth);
  multiply<false>(tile, {packed, DEPTH}, strip, rows, depth, false);
}

void by_strips(const Product& p, const Matrices at) {
  alignas(64) float packed[DEPTH * STRIP], tile[ROWS * STRIP];
  const i64 down = p.depth.stride[RIGHT], across = p.columns.stride[RIGHT];
  for (i64 k = 0; k < p.depth.size; k += DEPTH)
    for (i64 column = 0; column < p.columns.size; column += STRIP) {
      const i64 depth = lesser(DEPTH, p.depth.size - k), width = lesser(STRIP, p.columns.size - column);
      Source strip{at.right + k * down + column * across, down};
      if (across != 1 || width < STRIP) {
        if (width < STRIP) __builtin_memset(packed, 0, depth * STRIP * sizeof(float));
        pack({packed, STRIP}, strip.data, down, across, depth, width);
        strip = {packed, STRIP};
      }
      for (i64 first = 0; first < p.rows.size; first += ROWS) {
        const i64 rows = lesser(ROWS, p.rows.size - first);
        multiply_left(p, {tile, STRIP}, at.left + first * p.rows.stride[LEFT] + k * p.depth.stride[LEFT],
                      strip, rows, depth);
        for (i64 row = 0; row < rows; ++row)
          for_each_vector(width, [&](i64 i, i64 count) {
            put(p, at, first + row, column + i, load(tile + row * STRIP + i), count, k > 0);
          });
      }
    }
}

template <void (*multiply)(const Product&, Matrices)>
void run(const Product& p, const Operands& first, float*, int threads) {
  const i64 grain = ceil_div(2 * GRAIN, p.columns.size * p.depth.size);
  parallel_for(p.walk.count(), grain, threads, [&](i64 begin, i64 end) {
    for (Cursor<4> cursor(p.walk.dims, p.walk.rank, begin); begin < end; ++begin, cursor.advance()) {
      const Operands at = p.at(first, cursor.offset);
      const auto floats = [](const char* data) { return reinterpret_cast<const float*>(data); };
      multiply(p, {reinterpret_cast<float*>(at.out), floats(at.left), floats(at.right), floats(at.bias)});
      if (at.ending)
        deliver(p, at, reinterpret_cast<float*>(at.out), p.rows.stride[OUT], 0, p.rows.size, 0, p.columns.size);
    }
  });
}

}  // namespace

bool ef::EF_ISA::plan_small(Product& p) {
  if (p.type != FLOAT32 || p.bits) return false;
  const Walk& walk = p.walk;
  const bool adjacent = p.depth.stride[LEFT] == 1 && p.depth.stride[RIGHT] == 1;
  const bool dots = adjacent && (p.rows.size <= FEW_ROWS || p.columns.size <= LANES / 4);
  const bool lines = p.rows.size == 1 && p.columns.stride[RIGHT] == 1;
  p.run = dots ? run<by_dots> : lines ? run<by_lines> : run<by_strips>;
  const bool scalar = p.rows.size * p.columns.size * walk.count() == 1;
  if (p.depth.size > LONGEST_DOT && (dots || scalar)) return false;
  const double work = double(walk.count()) * greater(p.rows.size, FEW_ROWS) * (p.depth.size + DELIVERY) *
                      (dots ? p.columns.size : whole_strips(p.columns.size));
  // Decoding has one row for each head, and a new length for each token.
  const bool few = p.rows.size == 1 && (dots || lines) && walk.count() > 1 && walk.dims[0].stride[RIGHT];
  return work <= MOST_WORK || few;
}
