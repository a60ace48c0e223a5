// Large matrix products, in the usual three levels: a strip of the right factor stays in L1, a block of the
// left one in L2. Workers split the result and share nothing, so its bits do not depend on their number.
#include "cpu/gemm/panels.h"

using namespace ef;

namespace {

constexpr i64 DEPTH = 256, BLOCK_ROWS = 24 * TILE_ROWS, BLOCK_COLUMNS = 1024;
constexpr i64 WORKER_SCRATCH = (BLOCK_ROWS + BLOCK_COLUMNS) * DEPTH + 64;

// A factor's `lines` run across the result, and its `depth` is summed over. One of its steps is 1.
struct Factor {
  EF_FIELDS(i64 line_step, depth_step;)
};

struct Problem {
  EF_FIELDS(i64 rows, columns, depth; Factor left, right; i64 row_parts, column_parts;)
};

// Writes groups of WIDTH lines as [group][depth][WIDTH], the last one padded with zeros.
template <i64 WIDTH>
void pack(float* out, const float* from, Factor factor, i64 lines, i64 depth) {
  if (lines % WIDTH) __builtin_memset(out + lines / WIDTH * WIDTH * depth, 0, WIDTH * depth * sizeof(float));
  if (factor.line_step != 1) {
    for (i64 line = 0; line < lines; line += WIDTH)
      transpose({out + line * depth, WIDTH}, {from + line * factor.line_step, factor.line_step},
                lesser(WIDTH, lines - line), depth);
    return;
  }
  for (i64 first = 0; first < depth; first += 8) {  // a few rows at a time, which the prefetcher can follow
    const i64 last = lesser(first + 8, depth);
    i64 line = 0;
    for (; line + WIDTH <= lines; line += WIDTH)
      for (i64 k = first; k < last; ++k)
        __builtin_memcpy(out + line * depth + k * WIDTH, from + k * factor.depth_step + line,
                         WIDTH * sizeof(float));
    for (i64 k = first; k < last; ++k)
      for (i64 rest = line; rest < lines; ++rest)
        out[line * depth + k * WIDTH + rest - line] = from[k * factor.depth_step + rest];
  }
}

// One tile of the result: the product, plus the rows of `start`, which may be the tile itself.
EF_INLINE void multiply_tile(Target out, Source start, const float* left, const float* right, i64 depth,
                             i64 rows, i64 columns) {
  vfloat sums[TILE_ROWS][2] = {};
  for (int row = 0; row < TILE_ROWS; ++row)
    __builtin_prefetch(out[row], 1), __builtin_prefetch(out[row] + STRIP - 1, 1);
#pragma GCC unroll 4
  for (i64 k = 0; k < depth; ++k, left += TILE_ROWS, right += STRIP) {
    const vfloat low = load(right), high = load(right + LANES);
#pragma GCC unroll 8
    for (int row = 0; row < TILE_ROWS; ++row) {
      const vfloat factor = splat(left[row]);
      sums[row][0] += factor * low, sums[row][1] += factor * high;
    }
  }
#pragma GCC unroll 16
  for (int each = 0; each < 2 * TILE_ROWS; ++each) {
    const i64 row = each / 2, column = each % 2 * LANES;
    if (row >= rows || column >= columns) continue;
    const vfloat sum = sums[row][each % 2];
    store(out[row] + column, start.data ? sum + load(start[row] + column, columns - column) : sum,
          columns - column);
  }
}

__attribute__((noinline)) void multiply_block(Target out, Source start, const float* left, const float* right,
                                              i64 rows, i64 columns, i64 depth) {
  for (i64 column = 0; column < columns; column += STRIP)
    for (i64 row = 0; row < rows; row += TILE_ROWS) {
      const Source addend = start.data ? start.from(row, column) : start;
      const float *a = left + row * depth, *b = right + column * depth;
      if (row + TILE_ROWS <= rows && column + STRIP <= columns)
        multiply_tile(out.from(row, column), addend, a, b, depth, TILE_ROWS, STRIP);
      else
        multiply_tile(out.from(row, column), addend, a, b, depth, rows - row, columns - column);
    }
}

EF_INLINE i64 boundary(i64 size, i64 unit, i64 part, i64 parts) {
  return lesser(ceil_div(size, unit) * part / parts * unit, size);
}

void work(const Problem& p, i64 worker, float* scratch, float* result, const float* left, const float* right,
          const float* bias) {
  const i64 down = worker / p.column_parts, across = worker % p.column_parts;
  const i64 first_row = boundary(p.rows, TILE_ROWS, down, p.row_parts);
  const i64 end_row = boundary(p.rows, TILE_ROWS, down + 1, p.row_parts);
  const i64 end_column = boundary(p.columns, STRIP, across + 1, p.column_parts);
  const i64 step = ceil_div(p.depth, ceil_div(p.depth, DEPTH));
  float* packed_left = scratch + -u64(scratch) % 64 / sizeof(float);
  float* packed_right = packed_left + BLOCK_ROWS * DEPTH;
  for (i64 column = boundary(p.columns, STRIP, across, p.column_parts); column < end_column;
       column += BLOCK_COLUMNS)
    for (i64 k = 0; k < p.depth; k += step) {
      const i64 columns = lesser(BLOCK_COLUMNS, end_column - column), depth = lesser(step, p.depth - k);
      pack<STRIP>(packed_right, right + column * p.right.line_step + k * p.right.depth_step, p.right, columns,
                  depth);
      for (i64 row = first_row; row < end_row; row += BLOCK_ROWS) {
        const i64 rows = lesser(BLOCK_ROWS, end_row - row);
        pack<TILE_ROWS>(packed_left, left + row * p.left.line_step + k * p.left.depth_step, p.left, rows,
                        depth);
        const Target out{result + row * p.columns + column, p.columns};
        const Source start = k ? Source(out) : Source{bias ? bias + column : nullptr, 0};
        multiply_block(out, start, packed_left, packed_right, rows, columns, depth);
      }
    }
}

}  // namespace

EF_RECORD(gemm, Factor)
EF_RECORD(gemm, Problem)
EF_CONSTANT(GEMM_WORKER_FLOATS, WORKER_SCRATCH)

// result = left * right + bias, with `scratch` for each of the problem's parts.
EF_KERNEL(gemm, const Problem* problem, float* scratch, float* result, const float* left, const float* right,
          const float* bias, int threads) {
  const Problem p = *problem;
  parallel_for(p.row_parts * p.column_parts, 1, threads, [=](i64 begin, i64 end) {
    for (i64 worker = begin; worker < end; ++worker)
      work(p, worker, scratch + worker * WORKER_SCRATCH, result, left, right, bias);
  });
}
