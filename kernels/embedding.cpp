// Rows of `width` floats, out of and into a contiguous table of `count` of them.
#include "cpu.h"

using namespace ef;

// Returns the position of the first index that is out of range, having written nothing, or else -1.
EF_EXPORT(i64, embedding)(float* out, const float* table, const i64* indices, i64 size, i64 count, i64 width,
                          int threads) {
  for (i64 n = 0; n < size; ++n)
    if (u64(indices[n]) >= u64(count)) return n;
  parallel_for(size, 2 * GRAIN / width, threads, [=](i64 begin, i64 end) {
    for (i64 n = begin; n < end; ++n)
      __builtin_memcpy(out + n * width, table + indices[n] * width, width * sizeof(float));
  });
  return -1;
}

// Each thread owns a range of the table and reads all the indices, so sums need no lock and keep one order.
EF_KERNEL(embedding_backward)(float* table, const float* rows, const i64* indices, i64 size, i64 count,
                              i64 width, i64 padding, int threads) {
  parallel_for(count, (size + count) * width < 4 * GRAIN ? count : 1, threads, [=](i64 begin, i64 end) {
    __builtin_memset(table + begin * width, 0, (end - begin) * width * sizeof(float));
    for (i64 n = 0; n < size; ++n) {
      const i64 index = indices[n];
      if (index < begin || index >= end || index == padding) continue;
      float* sum = table + index * width;
      const float* row = rows + n * width;
      for_each_vector(width, [=](i64 i, i64 lanes) {
        store(sum + i, load(sum + i, lanes) + load(row + i, lanes), lanes);
      });
    }
  });
}
