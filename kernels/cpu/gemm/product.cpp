// Products of float32 matrices with any strides, where each matrix is small or has one row.
// Nothing is prepared for a shape but its plan, so a new one costs little.
#include "cpu/gemm/panels.h"
#include "cpu/strided.h"

using namespace ef;

namespace {

constexpr i64 MOST_WORK = 3 << 17;    // multiply-adds, with those of idle lanes
constexpr i64 FEW_ROWS = 4;           // which take hardly longer than reading the right factor
constexpr i64 DELIVERY = 16;          // multiply-adds that take as long as storing their sum
constexpr i64 LONGEST_DOT = 1 << 13;  // terms that are added with no intermediate total
constexpr i64 DEPTH = 128, ROWS = 4 * TILE_ROWS;  // of what is packed or multiplied at once

enum { OUT, LEFT, RIGHT, BIAS };

struct Operands {
  float* out;
  const float *left, *right, *bias;
};

// The operands' strides along the three dimensions of one product. The output's columns are adjacent.
struct Plan {
  Dim rows, columns, depth;
  void (*multiply)(const Plan&, Operands);
  bool swapped;  // the factors have changed places
  Walk walk;  // over the batch
};

// Stores some adjacent results with their bias or, if they are a `later` part of the sums, adds them.
EF_INLINE void deliver(const Plan& p, const Operands& at, i64 row, i64 column, vfloat sums, i64 count,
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
void by_dots(const Plan& p, const Operands at) {
  const Source right{at.right, p.columns.stride[RIGHT]};
  for (i64 column = 0; column < p.columns.size; column += LANES) {
    const i64 count = lesser(LANES, p.columns.size - column);
    for (i64 row = 0; row < p.rows.size; ++row) {
      const vfloat sums = dots(at.left + row * p.rows.stride[LEFT], right.from(column), count, p.depth.size);
      deliver(p, at, row, column, sums, count, false);
    }
  }
}

// One row, times a factor whose columns are adjacent and are read where they lie.
void by_lines(const Plan& p, const Operands at) {
  constexpr int VECTORS = 4;  // hide the latency of a multiply-add
  const i64 step = p.depth.stride[LEFT], down = p.depth.stride[RIGHT];
  const auto add = [&](i64 k, i64 column, i64 width) __attribute__((always_inline)) {
    vfloat sums[VECTORS] = {};
    for (i64 line = k; line < lesser(k + DEPTH, p.depth.size); ++line)
      for (int v = 0; v < VECTORS && v * LANES < width; ++v)
        sums[v] +=
            at.left[line * step] * load(at.right + line * down + column + v * LANES, width - v * LANES);
    for (int v = 0; v < VECTORS && v * LANES < width; ++v)
      deliver(p, at, 0, column + v * LANES, sums[v], width - v * LANES, k > 0);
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
  if (across == 1) return copy_rows(to, {from, down}, rows, columns, 0);
  if (down == 1) return transpose(to, {from, across}, columns, rows);
  for (i64 row = 0; row < rows; ++row)
    for (i64 column = 0; column < columns; ++column) to[row][column] = from[row * down + column * across];
}

// The product of some rows of the left factor and one strip.
EF_INLINE void multiply_left(const Plan& p, Target tile, const float* left, Source strip, i64 rows,
                             i64 depth) {
  const i64 down = p.rows.stride[LEFT], across = p.depth.stride[LEFT];
  if (across == 1) return multiply<false>(tile, {left, down}, strip, rows, depth, false);
  if (down == 1 || rows == 1) return multiply<true>(tile, {left, across}, strip, rows, depth, false);
  float packed[ROWS * DEPTH];
  pack({packed, DEPTH}, left, down, across, rows, depth);
  multiply<false>(tile, {packed, DEPTH}, strip, rows, depth, false);
}

void by_strips(const Plan& p, const Operands at) {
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
            deliver(p, at, first + row, column + i, load(tile + row * STRIP + i), count, k > 0);
          });
      }
    }
}

void swap_factors(Dim& dim) {
  const i64 left = dim.stride[LEFT];
  dim.stride[LEFT] = dim.stride[RIGHT], dim.stride[RIGHT] = left;
}

// For a plan whose walk has all of the output's dimensions but its columns.
i64 complete(Plan* plan, const Spec& out) {
  Plan& p = *plan;
  Walk& walk = p.walk;
  if (out.type() != FLOAT32) return 0;
  walk.merge();
  p.rows = {1, {}};
  if (!walk.dims[0].stride[RIGHT]) p.rows = walk.take_innermost();
  if ((p.swapped = p.columns.size == 1 && p.rows.size > 1)) {  // a column is the transpose of a row
    p.columns = p.rows, p.rows = {1, {}};
    swap_factors(p.columns), swap_factors(p.depth);
    for (i64 d = 0; d < walk.rank; ++d) swap_factors(walk.dims[d]);
  }
  if (p.columns.size == 1) p.columns.stride[BIAS] = 0;
  const bool adjacent = p.depth.stride[LEFT] == 1 && p.depth.stride[RIGHT] == 1;
  const bool dots = adjacent && (p.rows.size <= FEW_ROWS || p.columns.size <= LANES / 4);
  const bool lines = p.rows.size == 1 && p.columns.stride[RIGHT] == 1;
  p.multiply = dots ? by_dots : lines ? by_lines : by_strips;
  if (p.columns.stride[BIAS] > 1 || (p.depth.size > LONGEST_DOT && (dots || out.count() == 1))) return 0;
  const double work = double(walk.count()) * greater(p.rows.size, FEW_ROWS) * (p.depth.size + DELIVERY) *
                      (dots ? p.columns.size : whole_strips(p.columns.size));
  // Decoding has one row for each head, and a new length for each token.
  const bool few = p.rows.size == 1 && (dots || lines) && walk.count() > 1 && walk.dims[0].stride[RIGHT];
  return work <= MOST_WORK || few ? bytes_used(plan) : 0;
}

// A stride, counting from the last dimension. Where there is only one element, it counts as adjacent.
EF_INLINE i64 step(const Spec& factor, i64 back) {
  return factor.size_from_end(back) > 1 ? factor.stride_from_end(back) : 1;
}

}  // namespace

EF_PLANNER(matmul, Plan* plan, const Spec* out, const Spec* left, const Spec* right) {
  const i64 has_rows = left->rank() > 1, has_columns = right->rank() > 1;
  plan->depth = {left->size_from_end(1), {0, step(*left, 1), step(*right, 1 + has_columns)}};
  plan->columns = {has_columns ? right->size_from_end(1) : 1, {1, 0, step(*right, 1)}};
  plan->walk.rank = 0;
  if (has_rows) plan->walk.add({left->size_from_end(2), {plan->columns.size, left->stride_from_end(2)}});
  for (i64 back = 1 + has_rows + has_columns, own = 3; back <= out->rank(); ++back, ++own)
    plan->walk.add({out->size_from_end(back),
                    {out->stride_from_end(back), left->stride_from_end(own), right->stride_from_end(own)}});
  return complete(plan, *out);
}

// The weight is a matrix or a vector, and the bias may be null.
EF_PLANNER(linear, Plan* plan, const Spec* out, const Spec* in, const Spec* weight, const Spec* bias) {
  const auto bias_stride = [=](i64 back) { return bias ? bias->stride_from_end(back) : 0; };
  plan->depth = {in->size_from_end(1), {0, step(*in, 1), step(*weight, 1)}};
  plan->columns = {weight->size_from_end(2), {1, 0, step(*weight, 2), bias_stride(1)}};
  plan->walk.rank = 0;
  for (i64 back = weight->rank(), own = 2; back <= out->rank(); ++back, ++own)
    plan->walk.add({out->size_from_end(back),
                    {out->stride_from_end(back), in->stride_from_end(own), 0, bias_stride(back)}});
  return complete(plan, *out);
}

// The outer product of the last dimensions, summed over the others.
EF_PLANNER(summed_outer, Plan* plan, const Spec* out, const Spec* left, const Spec* right) {
  Walk& walk = plan->walk;
  walk.rank = 0;
  for (i64 back = 2; back <= greater(left->rank(), right->rank()); ++back) {
    if (left->size_from_end(back) != right->size_from_end(back)) return 0;
    walk.add({left->size_from_end(back), {0, left->stride_from_end(back), right->stride_from_end(back)}});
  }
  walk.merge();
  if (walk.rank > 1) return 0;
  plan->depth = walk.dims[0];
  plan->columns = {out->size(1), {1, 0, step(*right, 1)}};
  walk.rank = 0;
  walk.add({out->size(0), {out->size(1), left->stride_from_end(1)}});
  return complete(plan, *out);
}

EF_KERNEL(product, const Plan* plan, float* out, const float* left, const float* right, const float* bias,
          int threads) {
  const Plan& p = *plan;
  const float *first = p.swapped ? right : left, *second = p.swapped ? left : right;
  const i64 grain = ceil_div(2 * GRAIN, p.columns.size * p.depth.size);
  parallel_for(p.walk.count(), grain, threads, [&](i64 begin, i64 end) {
    for (Cursor<4> at(p.walk.dims, p.walk.rank, begin); begin < end; ++begin, at.advance())
      p.multiply(p, {out + at.offset[OUT], first + at.offset[LEFT], second + at.offset[RIGHT],
                     bias ? bias + at.offset[BIAS] : nullptr});
  });
}
