// Rows of `width` floats, out of a contiguous table of `count` of them.
#include "cpu/cpu.h"

using namespace ef;

// Returns the position of the first index that is out of range, having written nothing, or else -1.
EF_EXPORT(i64, embedding, float* out, const float* table, const i64* indices, i64 size, i64 count, i64 width,
          int threads) {
  for (i64 n = 0; n < size; ++n)
    if (u64(indices[n]) >= u64(count)) return n;
  parallel_for(size, 2 * GRAIN / width, threads, [=](i64 begin, i64 end) {
    for (i64 n = begin; n < end; ++n)
      __builtin_memcpy(out + n * width, table + indices[n] * width, width * sizeof(float));
  });
  return -1;
}
