// Running sums of float32, and the keys that rank it.
#include "cpu/cpu.h"

using namespace ef;

// Along the middle of a contiguous (outer, size, inner), in double.
EF_KERNEL(cumsum, float* out, const float* in, i64 outer, i64 size, i64 inner, int backwards, int threads) {
  constexpr i64 STRIP = 256;
  const i64 strips = ceil_div(inner, STRIP), step = backwards ? -inner : inner;
  const i64 grain = ceil_div(GRAIN, size * lesser(inner, STRIP));
  parallel_for(outer * strips, grain, threads, [=](i64 begin, i64 end) {
    for (i64 task = begin; task < end; ++task) {
      const i64 column = task % strips * STRIP, width = lesser(STRIP, inner - column);
      i64 at = (task / strips * size + (backwards ? size - 1 : 0)) * inner + column;
      if (width == 1) {
        double sum = -0.0;  // adding to -0 is no operation
        for (i64 n = 0; n < size; ++n, at += step) out[at] = sum += in[at];
        continue;
      }
      double sums[STRIP];
      for (i64 i = 0; i < width; ++i) sums[i] = -0.0;
      for (i64 n = 0; n < size; ++n, at += step)
        for (i64 i = 0; i < width; ++i) out[at + i] = sums[i] += in[at + i];
    }
  });
}

// A key's high half orders the value, with NaN the largest and both zeros equal. Its low half is the
// position in the row. No two keys of a row are equal, so any sort of them is a stable one of the values.
EF_KERNEL(rank_keys, u64* keys, const float* in, i64 rows, i64 size, int descending, int threads) {
  const u32 flip = descending ? ~0u : 0u;
  parallel_for(rows, ceil_div(GRAIN, size), threads, [=](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row)
      for (i64 i = 0; i < size; ++i) {
        const u32 bits = to_bits(in[row * size + i]), magnitude = bits & 0x7fffffffu;
        const u32 number = bits >> 31 ? 0x80000000u - magnitude : 0x80000000u + magnitude;
        keys[row * size + i] = u64((magnitude > 0x7f800000u ? ~0u : number) ^ flip) << 32 | u64(i);
      }
  });
}
