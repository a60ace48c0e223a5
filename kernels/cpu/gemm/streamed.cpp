// A few rows times a large weight, whose bytes are the cost. It is read once from where it lies, in either
// orientation, and widened as it is loaded. No bit of the result depends on the number of workers.
#include "cpu/gemm/tile.h"
#include "cpu/gemm/weights.h"

using namespace ef;
using namespace ef::tuning;

namespace {

constexpr i64 PANEL = 1536;       // columns that a worker finishes at a time
constexpr i64 LONGEST_RUN = 256;  // terms that one lane of a dot product adds with no intermediate total
constexpr i64 LINES = 6;          // of a weight whose columns are adjacent, that are read side by side
constexpr i64 AHEAD = 1024, LINE = 64;  // bytes: of a prefetch's distance, and of a cache line
constexpr i64 LEAST_SHARE = 1 << 15;    // of the weight's elements, that repays waking a thread
constexpr i64 TINY = 1 << 14;           // multiply-adds, which are done before a blocked product has started
constexpr i64 THINNEST = 16;            // of the weight

// Some columns of the product. `input` is float32, each row padded with zeros to whole groups.
struct Panel {
  float* sums;
  const float* input;
  Operands weight;
  i64 first, rows, columns, depth, input_pitch, weight_pitch, sums_pitch;
};

// The weight is adjacent along the depth. Its rows are read as several streams, far apart, since one does not
// fill the memory's queue. While the groups of input rows take turns, the next rows are fetched.
template <class Row, int MOST_ROWS>
__attribute__((noinline)) void by_dots(const Panel& p) {
  // Decoding takes registers. With next to no arithmetic, a few streams that look far ahead read fastest.
  constexpr bool BARE = MOST_ROWS < STREAMED_ROWS;
  constexpr int COUNT = Row::STEP != LANES ? STREAMS * 2 / 3 : !BARE ? STREAMS : Row::BITS == 32 ? 3 : 4;
  const i64 length = ceil_div(p.columns, COUNT), groups = ceil_div(p.rows, STREAMED_ROWS);
  const i64 pace = ceil_div(Row::STEP * Row::BITS / 8, groups);
  for (i64 step = 0; step < length; ++step) {
    i64 columns[COUNT], ahead = groups > 1 ? p.weight_pitch * Row::BITS / 8 : AHEAD << BARE;
    Row weights[COUNT];
    for (int s = 0; s < COUNT; ++s) {
      columns[s] = lesser(s * length + step, p.columns - 1);
      weights[s] = Row::at(p.weight, (p.first + columns[s]) * p.weight_pitch);
    }
    for_each_group<MOST_ROWS>(p.rows, [&](i64 first, auto group) __attribute__((always_inline)) {
      constexpr int ROWS = group.VALUE, VECTORS = (COUNT * ROWS + LANES - 1) / LANES;
      const float* const input = p.input + first * p.input_pitch;
      const i64 pitch = p.input_pitch;
      vfloat totals[VECTORS] = {};
      for (i64 k = 0; k < p.depth;) {
        Tile<COUNT, ROWS> tile;
        const auto add = [&](i64 count) __attribute__((always_inline)) {
#pragma GCC unroll 6
          for (int s = 0; s < COUNT; ++s)
            __builtin_prefetch(reinterpret_cast<const char*>(weights[s].data) + ahead);
#pragma GCC unroll 8
          for (int part = 0; part < Row::STEP / LANES; ++part)
            tile.add([&](int s) { return weights[s].part(k, part, count); },
                     [&](int row) { return load(input + row * pitch + k + part * LANES); });
          k += Row::STEP, ahead += pace;
        };
        const i64 end = lesser(k + LONGEST_RUN * LANES, p.depth);
        if constexpr (Row::STEP == LANES) {
          while (k + LANES <= end) add(LANES);
          if (k < end) add((end - k) & (LANES - 1));
        } else {
          while (k < end) add(LANES);
        }
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; ++v) totals[v] += tile.totals(v * LANES);
      }
      float results[VECTORS * LANES];
      __builtin_memcpy(results, totals, sizeof totals);
      for (int s = 0; s < COUNT; ++s)
        for (int row = 0; row < ROWS; ++row)
          p.sums[(first + row) * p.sums_pitch + columns[s]] = results[s * ROWS + row];
    });
  }
}

// The weight's columns are adjacent. A few lines are read side by side.
template <class T>
__attribute__((noinline)) void by_lines(const Panel& p) {
  constexpr i64 WIDTH = STREAMS * LANES;
  const i64 pitch = p.weight_pitch, groups = ceil_div(p.rows, STREAMED_ROWS);
  const i64 block = groups > 1 ? 2 * LINES : LINES, distance = AHEAD / sizeof(T);
  for (i64 k = 0; k < p.depth; k += block) {
    const i64 lines = lesser(block, p.depth - k);
    const auto strip = [&](i64 column, i64 width) __attribute__((always_inline)) {
      i64 turn = 0;
      const i64 ahead = distance + (column + distance < p.columns ? 0 : block * pitch - p.columns);
      for_each_group<STREAMED_ROWS>(p.rows, [&](i64 first, auto group) __attribute__((always_inline)) {
        const T* weights = PlainRow<T>::at(p.weight, p.first + k * pitch + column).data;
        const float* input = p.input + first * p.input_pitch + k;
        i64 due = turn++;  // the groups share the prefetches out
        Tile<STREAMS, group.VALUE> tile;
        for (i64 line = 0; line < lines; ++line, weights += pitch, ++input) {
          if (line == due) {
            for (i64 at = 0; at < i64(WIDTH * sizeof(T)); at += LINE)
              __builtin_prefetch(reinterpret_cast<const char*>(weights + ahead) + at);
            due += groups;
          }
          tile.add(
              [&](int v) {
                return v * LANES < width ? load(weights + v * LANES, width - v * LANES) : vfloat{};
              },
              [&](int row) { return splat(input[row * p.input_pitch]); });
        }
        tile.each([&](int v, int row, vfloat sum) {
          float* total = p.sums + (first + row) * p.sums_pitch + column + v * LANES;
          store(total, k ? load(total) + sum : sum);
        });
      });
    };
    i64 column = 0;
    for (; column + WIDTH <= p.columns; column += WIDTH) strip(column, WIDTH);
    if (column < p.columns) strip(column, p.columns - column);
  }
}

EF_INLINE bool has_dots(const Product& p) { return p.depth.stride[RIGHT] == 1; }
EF_INLINE i64 input_pitch(const Product& p) { return ceil_div(p.depth.size, GROUP) * GROUP; }
EF_INLINE i64 unit(const Product& p) { return has_dots(p) ? LANES : STREAMS * LANES; }

EF_INLINE i64 sums_pitch(const Product& p) {
  return lesser(ceil_div(p.columns.size, unit(p)) * unit(p), PANEL);
}

void multiply_part(const Product& p, const Operands& at, i64 part, i64 parts, float* input) {
  const i64 rows = p.rows.size, pitch = input_pitch(p), units = ceil_div(p.columns.size, unit(p));
  for (i64 row = 0; row < rows; ++row) {
    __builtin_memset(input + (row + 1) * pitch - GROUP, 0, GROUP * sizeof(float));
    converter(FLOAT32, p.type)(input + row * pitch, 1, at.left + row * p.rows.stride[LEFT] * bytes_of(p.type),
                               p.depth.stride[LEFT], p.depth.size);
  }
  float* const sums = input + rows * pitch;
  const i64 end = lesser(units * (part + 1) / parts * unit(p), p.columns.size);
  for (i64 column = units * part / parts * unit(p); column < end; column += PANEL) {
    const Panel panel{sums,         input, at,
                      column,       rows,  lesser(PANEL, end - column),
                      p.depth.size, pitch, (has_dots(p) ? p.columns : p.depth).stride[RIGHT],
                      sums_pitch(p)};
    if (has_dots(p))
      with_row(p, [&](auto row) {
        (rows <= 2 ? by_dots<decltype(row), 2> : by_dots<decltype(row), STREAMED_ROWS>)(panel);
      });
    else
      with_element(p.type, [&](auto element) { by_lines<decltype(element)>(panel); });
    deliver(p, at, sums, panel.sums_pitch, 0, rows, column, panel.columns);
  }
}

void run(const Product& p, const Operands& operands, float* scratch, int threads) {
  for_each_part(p, operands, scratch, threads, [&](auto... share) { multiply_part(p, share...); });
}

}  // namespace

bool ef::EF_ISA::plan_streamed(Product& p) {
  if (!has_dots(p) && p.columns.stride[RIGHT] != 1) return false;
  const bool few = p.rows.size <= (has_dots(p) ? MOST_DOTS : MOST_LINES);
  const bool thin = (has_dots(p) ? p.depth : p.columns).size < THINNEST;
  if ((!few || thin) &&
      double(p.rows.size) * greater(p.columns.size, LANES) * greater(p.depth.size, LANES) > TINY)
    return false;
  const i64 shares = ceil_div(p.columns.size, unit(p)) * p.walk.count();
  const double work =
      double(p.walk.count()) * p.columns.size * p.depth.size * ceil_div(p.rows.size, STREAMED_ROWS);
  p.run = run, p.workers = work < LEAST_SHARE            ? 1
                           : work / LEAST_SHARE < shares ? i64(work / LEAST_SHARE)
                                                         : shares;
  p.worker_floats = p.rows.size * (input_pitch(p) + sums_pitch(p));
  return true;
}
