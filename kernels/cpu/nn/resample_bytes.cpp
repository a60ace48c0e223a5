// Resampling of uint8 planes in fixed point: along the rows, rounded to bytes, and then down the columns.
#include "cpu/cpu.h"

using namespace ef;

namespace {

struct Windows {
  EF_FIELDS(i64 size, length;  // how many sources and targets there are
            i64 span;          // how many adjacent sources each target weighs
            i64 places;)       // the weights' binary places
};

constexpr i64 GROUP = 16;   // taps in one multiply-add
constexpr i64 STRIP = 256;  // columns whose sums stay in cache

EF_INLINE u8 rounded(i32 sum, i32 places) {
  const i32 level = (sum + (1 << places >> 1)) >> places;
  return level < 0 ? 0 : level > 255 ? 255 : level;
}

// SPAN is 0 where only `map` knows it.
template <i64 SPAN>
EF_INLINE void along(u8* __restrict out, const u8* __restrict in, Windows map, const i32* firsts,
                     const short* weights) {
  const i64 span = SPAN ? SPAN : map.span;
  for (i64 target = 0; target < map.length; ++target, weights += span) {
    const u8* window = in + firsts[target];
    i32 sum = 0;
#pragma GCC unroll 1  // unrolled, it is not vectorised
    for (i64 n = 0; n < span; ++n) sum += short(window[n]) * weights[n];
    out[target] = rounded(sum, map.places);
  }
}

EF_INLINE void down(u8* __restrict out, i64 step, const u8* __restrict in, i64 width, Windows map,
                    const short* weights) {
  for (i64 start = 0; start < width; start += STRIP) {
    const i64 count = lesser(STRIP, width - start);
    i32 sums[STRIP] = {};
    for (i64 n = 0; n < map.span; ++n)
      if (const short weight = weights[n])
        for (i64 i = 0; i < count; ++i) sums[i] += short(in[n * width + start + i]) * weight;
    if (step == 1)
      for (i64 i = 0; i < count; ++i) out[start + i] = rounded(sums[i], map.places);
    else
      for (i64 i = 0; i < count; ++i) out[(start + i) * step] = rounded(sums[i], map.places);
  }
}

}  // namespace

EF_RECORD(resample_bytes, Windows)
EF_CONSTANT(RESAMPLE_BYTES_GROUP, GROUP)

// `between` has room for the planes at their new width. In `out`, each `depth` planes are interleaved.
EF_KERNEL(resample_bytes, u8* out, const u8* in, u8* between, const Windows* row_windows,
          const i32* first_rows, const short* row_weights, const Windows* column_windows,
          const i32* first_columns, const short* column_weights, i64 planes, i64 depth, int threads) {
  const Windows rows = *row_windows, columns = *column_windows;
  const i64 width = columns.length, grain = ceil_div(GRAIN, width);
  parallel_for(planes * rows.size, grain, threads, [=](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
      u8* result = between + row * width;
      const u8* line = in + row * columns.size;
      if (columns.span == GROUP) along<GROUP>(result, line, columns, first_columns, column_weights);
      else along<0>(result, line, columns, first_columns, column_weights);
    }
  });
  parallel_for(planes * rows.length, grain, threads, [=](i64 begin, i64 end) {
    for (i64 at = begin; at < end; ++at) {
      const i64 plane = at / rows.length, row = at % rows.length;
      down(out + (plane / depth * rows.length + row) * width * depth + plane % depth, depth,
           between + (plane * rows.size + first_rows[row]) * width, width, rows, row_weights + row * rows.span);
    }
  });
}
