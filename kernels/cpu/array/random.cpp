// Fills of adjacent 4-byte elements from the Philox stream, starting at block `offset`.
#include "cpu/cpu.h"
#include "common/philox.h"

using namespace ef;

namespace {

template <class Distribution>
void fill(float* out, i64 size, u64 seed, u64 offset, Distribution distribution, int threads) {
  constexpr int VECTORS = RANDOM_COLUMNS / LANES;
  parallel_for(ceil_div(size, RANDOM_BLOCK), GRAIN / 4 / RANDOM_BLOCK, threads, [=](i64 begin, i64 end) {
    for (i64 block = begin; block < end; ++block) {
      vfloat values[4][VECTORS];
      for (int v = 0; v < VECTORS; ++v) {
        vfloat column[4];
        sample_column(column, distribution, seed, offset + block, (vuint)(lane_index() + v * LANES));
        for (int k = 0; k < 4; ++k) values[k][v] = column[k];
      }
      const i64 first = block * RANDOM_BLOCK;
      if (size - first >= RANDOM_BLOCK) __builtin_memcpy(out + first, values, sizeof values);
      else __builtin_memcpy(out + first, values, (size - first) * sizeof(float));
    }
  });
}

}  // namespace

EF_KERNEL(random_words, float* out, i64 size, u64 seed, u64 offset, int threads) {
  fill(out, size, seed, offset, RandomWords{}, threads);
}

EF_KERNEL(random_uniform, float* out, i64 size, u64 seed, u64 offset, float low, float high, int threads) {
  fill(out, size, seed, offset, RandomUniform{low, high - low, __builtin_nextafterf(high, low)}, threads);
}

EF_KERNEL(random_normal, float* out, i64 size, u64 seed, u64 offset, float mean, float deviation,
          int threads) {
  fill(out, size, seed, offset, RandomNormal{mean, deviation}, threads);
}

EF_KERNEL(random_exponential, float* out, i64 size, u64 seed, u64 offset, float mean, float least,
          int threads) {
  fill(out, size, seed, offset, RandomExponential{mean, least}, threads);
}

// Words of 64 bits as integers in [low, high). Both are modulo 2^64, and equal for the whole range.
EF_KERNEL(into_range, u64* out, const u64* bits, i64 size, u64 low, u64 high, int threads) {
  const u64 span = high - low, inverse = span ? ~u64(0) / span : 0;
  parallel_for(size, GRAIN, threads, [=](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      const u64 rest =
          bits[i] - u64((unsigned __int128)bits[i] * inverse >> 64) * span;  // at most one span over
      out[i] = low + (rest >= span ? rest - span : rest);
    }
  });
}
