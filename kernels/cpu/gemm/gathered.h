// A product whose left factor is read through tables: its word (row, k) lies at rows[row] + offsets[k]. With
// pixels for rows and a window for offsets that is a convolution, and the other way round the gradient of its
// weight.
#pragma once

#include "cpu/gemm/panels.h"
#include "cpu/gemm/quads.h"

namespace ef {
namespace {

constexpr i64 WIDEST = tuning::BLOCK_VECTORS * LANES, LINE = 64;
// A tile of one vector needs more rows to hide the time that a multiply-add takes.
constexpr int tile_rows(int vectors) { return vectors == 1 ? 8 : tuning::BLOCK_ROWS; }

// What a word holds.
enum Words : i64 { FLOAT, PAIR, QUAD };

// Some columns of one group. Packed, they are [word][width]; `start` counts the padded columns before them.
struct Panel {
  i64 group, column, columns, width, start;

  static EF_INLINE i64 count(i64 columns) { return ceil_div(columns, WIDEST); }

  EF_INLINE Panel(i64 all, i64 index) : group(index / count(all)) {
    const i64 vectors = ceil_div(all, LANES), own = index % count(all),
              first = vectors * own / count(all) * LANES;
    width = vectors * (own + 1) / count(all) * LANES - first;
    column = group * all + first, columns = lesser(width, all - first),
    start = group * vectors * LANES + first;
  }
};

// to[row] = left[row] * strip * scale + (what is there, if it is a `later` part of the sums, or else `bias`).
struct Gathered {
  const char* left;
  const i64 *rows, *offsets;  // in bytes
  i64 count, depth;
  const float* strip;
  float* to;
  const i64* places;  // of the rows, from `to`
  i64 columns;
  bool later;
  const float *scale, *bias;  // for each column, or null. Only sums of quads are scaled.
};

template <int ROWS, int VECTORS, class Lane>
__attribute__((noinline)) void multiply_tiles(const Gathered& g) {
  typedef float word __attribute__((may_alias, aligned(1)));
  [[maybe_unused]] Tile<1, VECTORS, Lane> of_zeros;
  if constexpr (holds_integers<Lane>)
    for (i64 k = 0; Lane::IS_OFFSET && k < g.depth; ++k)
      of_zeros.add([](int) { return vfloat{}; },
                   [&](int v) { return load(g.strip + (k * VECTORS + v) * LANES); });
  for (i64 first = 0; first < g.count; first += ROWS) {
    const i64 count = lesser(ROWS, g.count - first);
    const char* rows[ROWS];
#pragma GCC unroll 16
    for (int row = 0; row < ROWS; ++row) {
      const i64 own = first + lesser(row, count - 1);
      rows[row] = g.left + g.rows[own];
#pragma GCC unroll 4
      for (int at = 0; at < VECTORS * LANES; at += LINE / 4) __builtin_prefetch(g.to + g.places[own] + at, 1);
    }
    Tile<ROWS, VECTORS, Lane> tile;
    const float* strip = g.strip;
    const i64 *at = g.offsets, *const end = at + g.depth;
    do {  // were the loop unrolled, or able to run no times, GCC would keep two copies of each sum
      tile.add([&](int row) { return splat(*reinterpret_cast<const word*>(rows[row] + *at)); },
               [&](int v) { return load(strip + v * LANES); });
      strip += VECTORS * LANES;
    } while (++at < end);
    vfloat sums[ROWS][VECTORS];
    tile.each([&](int row, int v, vfloat sum) { keep_in_register(sum), sums[row][v] = sum; });
    const Gathered own = g;
    const auto put = [&](i64 rows, i64 last_lanes) __attribute__((always_inline)) {
#pragma GCC unroll 16
      for (int row = 0; row < ROWS; ++row) {
        if (row >= rows) break;
        float* const to = own.to + own.places[first + row];
        const float* const before = own.later ? to : own.bias;
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; ++v) {
          const i64 lanes = v + 1 < VECTORS ? LANES : last_lanes;
          vfloat sum = sums[row][v];
          if constexpr (holds_integers<Lane>)
            sum = to_float(to_bits(sum) - to_bits(of_zeros.sums[0][v])) * load(own.scale + v * LANES, lanes);
          store(to + v * LANES, before ? sum + load(before + v * LANES, lanes) : sum, lanes);
        }
      }
    };
    put(count, own.columns - (VECTORS - 1) * LANES);
  }
}

// One or two rows, as in decoding a token, would leave most of a tile idle.
template <int VECTORS, class Lane>
EF_INLINE void multiply_gathered(const Gathered& g) {
  g.count <= 2 ? multiply_tiles<2, VECTORS, Lane>(g) : multiply_tiles<tile_rows(VECTORS), VECTORS, Lane>(g);
}

inline void multiply(const Gathered& g, Words words) {
  with_count<tuning::BLOCK_VECTORS>(ceil_div(g.columns, LANES), [&](auto vectors) {
    if constexpr (HAS_QUADS)
      if (words == QUAD)
        return fuses_quads() ? multiply_gathered<vectors.VALUE, FusedQuads>(g)
                             : multiply_gathered<vectors.VALUE, Quads>(g);
    words == PAIR ? multiply_gathered<vectors.VALUE, Pairs>(g) : multiply_gathered<vectors.VALUE, Floats>(g);
  });
}

}  // namespace
}  // namespace ef
