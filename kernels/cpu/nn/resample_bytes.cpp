// Resampling of uint8 planes in fixed point: along the rows, rounded to bytes, and then down the columns.
#include "cpu/nn/bytes.h"

using namespace ef;

namespace {

struct Windows {
  EF_FIELDS(i64 size, length;  // how many sources and targets there are
            i64 span;          // how many adjacent sources each target weighs
            i64 places;)       // the weights' binary places
};

constexpr i64 GROUP = 16;  // taps in one multiply-add
constexpr i64 FEW = 8;     // taps, up to which targets run side by side
constexpr i64 BAND = 96;   // rows that share the vectors of those taps

template <class Sum>
EF_INLINE Sum rounded(Sum sum, i32 places) {
  const Sum level = (sum + (1 << places >> 1)) >> places, above = level < 0 ? 0 : level;
  return above > 255 ? 255 : above;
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

// A vector of targets with short windows, which pick each tap from the pixels near them.
struct Block {
  i64 count, base, pairs;  // the windows lie within so many pairs of vectors from the pixel `base`
  vint order{}, factors[FEW] = {};

  EF_INLINE Block(Windows map, i64 count, const i32* firsts, const short* weights) : count(count) {
    base = firsts[0], pairs = ceil_div(firsts[count - 1] + map.span - base, 2 * LANES);
    for (i64 lane = 0; lane < count; ++lane) {
      order[lane] = firsts[lane] - base;
      for (i64 n = 0; n < map.span; ++n) factors[n][lane] = weights[lane * map.span + n];
    }
  }

  template <int PAIRS, int SPAN>
  void run(u8* out, const u8* in, i64 rows, Windows map) const {
    const Block own = *this;  // which no store of bytes can change
    for (in += base; rows > 0; --rows, in += map.size, out += map.length) {
      vfloat near[2 * PAIRS];
      for (int n = 0; n < 2 * PAIRS; ++n) near[n] = (vfloat)load_bytes(in + n * LANES);
      vint sums{};
      for (int n = 0; n < SPAN; ++n) {
        const vint order = own.order + n;
        vfloat picked = shuffled(near[0], near[1], order);
        for (int at = 2; at < 2 * PAIRS; at += 2)
          picked = order >= at * LANES ? shuffled(near[at], near[at + 1], order) : picked;
        sums += (vint)picked * own.factors[n];
      }
      store_bytes(out, rounded(sums, map.places), own.count);
    }
  }
};

// `along` for rows of at most FEW taps. `room` bytes from `in` on may be read.
void along_rows(u8* out, const u8* in, i64 room, i64 rows, Windows map, const i32* firsts,
                const short* weights) {
  for (i64 target = 0; target < map.length; target += LANES, firsts += LANES, weights += LANES * map.span) {
    const Block block(map, lesser(LANES, map.length - target), firsts, weights);
    const bool close = block.pairs == 1 && map.span <= 4;
    const i64 reach = block.base + (close ? 2 : 6) * LANES;
    const bool suits = SHUFFLES_BY_REGISTER && block.pairs <= 3 && room >= reach;
    const i64 quick = suits ? lesser(rows, (room - reach) / map.size + 1) : 0;
    if (!close) block.run<3, FEW>(out + target, in, quick, map);
    else if (map.span > 2) block.run<1, 4>(out + target, in, quick, map);
    else block.run<1, 2>(out + target, in, quick, map);
    for (i64 row = quick; row < rows; ++row)
      along<0>(out + row * map.length + target, in + row * map.size,
               {map.size, block.count, map.span, map.places}, firsts, weights);
  }
}

template <int VECTORS>
EF_INLINE void down_strip(u8* out, i64 step, const u8* in, i64 width, i64 count, Windows map,
                          const short* weights) {
  vint sums[VECTORS] = {};
  for (i64 n = 0; n < map.span; ++n, in += width)
    if (const i32 weight = weights[n])
      for (int v = 0; v < VECTORS; ++v) sums[v] += load_bytes(in + v * LANES, count) * weight;
  for (int v = 0; v < VECTORS; ++v, out += LANES * step) {
    const vint levels = rounded(sums[v], map.places);
    if (step == 1) store_bytes(out, levels, count);
    else for (i64 lane = 0; lane < count; ++lane) out[lane * step] = levels[lane];
  }
}

EF_INLINE void down(u8* out, i64 step, const u8* in, i64 width, Windows map, const short* weights) {
  i64 at = 0;
  for (; at + 4 * LANES <= width; at += 4 * LANES)
    down_strip<4>(out + at * step, step, in + at, width, LANES, map, weights);
  for_each_vector(width - at, [=](i64 i, i64 count) {
    down_strip<1>(out + (at + i) * step, step, in + at + i, width, count, map, weights);
  });
}

}  // namespace

EF_RECORD(resample_bytes, Windows)
EF_CONSTANT(RESAMPLE_BYTES_GROUP, GROUP)
EF_CONSTANT(RESAMPLE_BYTES_FEW, FEW)

// `between` has room for the planes at their new width. In `out`, each `depth` planes are interleaved.
EF_KERNEL(resample_bytes, u8* out, const u8* in, u8* between, const Windows* row_windows,
          const i32* first_rows, const short* row_weights, const Windows* column_windows,
          const i32* first_columns, const short* column_weights, i64 planes, i64 depth, int threads) {
  const Windows rows = *row_windows, columns = *column_windows;
  const i64 width = columns.length, grain = ceil_div(GRAIN, width);
  parallel_for(planes * rows.size, grain, threads, [=](i64 begin, i64 end) {
    for (; columns.span <= FEW && begin < end; begin += BAND)
      along_rows(between + begin * width, in + begin * columns.size, (planes * rows.size - begin) * columns.size,
                 lesser(BAND, end - begin), columns, first_columns, column_weights);
    for (i64 row = begin; row < end; ++row) {
      u8* result = between + row * width;
      const u8* line = in + row * columns.size;
      if (columns.span == GROUP) along<GROUP>(result, line, columns, first_columns, column_weights);
      else along<0>(result, line, columns, first_columns, column_weights);
    }
  });
  parallel_for(planes * rows.length, grain, threads, [=](i64 begin, i64 end) {
    for (i64 plane = begin / rows.length, row = begin % rows.length; begin < end; ++plane, row = 0) {
      u8* result = out + plane / depth * rows.length * width * depth + plane % depth;
      for (; row < rows.length && begin < end; ++row, ++begin)
        down(result + row * width * depth, depth, between + (plane * rows.size + first_rows[row]) * width,
             width, rows, row_weights + row * rows.span);
    }
  });
}
