// Reading and adding float32 by indices. The table is (outer, size, width) and the values are
// (outer, count, width), both contiguous. `places` holds `count` positions below `size`.
#include "strided.h"

using namespace ef;

namespace {

struct Shape {
  i64 outer, size, count, width;
};

}  // namespace

// places = places * size + index, with the index wrapped into [0, size). The `first` starts from zero.
EF_KERNEL(locate)(const ElementwiseLayout* layout, i64* places, const i64* index, i64 size, int first,
                  int threads) {
  const i64 out_step = layout->dims[0].stride[0], in_step = layout->dims[0].stride[1];
  parallel_for(element_count(layout->dims, layout->rank), 2 * GRAIN, threads, [=](i64 begin, i64 end) {
    for_each_run<2>(layout->dims, layout->rank, begin, end, [=](const i64* offsets, i64 length) {
      for (i64 i = 0; i < length; ++i) {
        i64 &place = places[offsets[0] + i * out_step], at = index[offsets[1] + i * in_step];
        if (at < 0) at += size;
        if (u64(at) >= u64(size)) at = (at % size + size) % size;
        place = first ? at : place * size + at;
      }
    });
  });
}

EF_KERNEL(take_at)(const Shape* shape, float* values, const float* table, const i64* places, int threads) {
  const Shape s = *shape;
  parallel_for(s.outer * s.count, ceil_div(GRAIN, s.width), threads, [=](i64 begin, i64 end) {
    for (i64 part = begin / s.count; part * s.count < end; ++part) {
      const float* from = table + part * s.size * s.width;
      float* to = values + part * s.count * s.width;
      const i64 first = greater(begin - part * s.count, 0), last = lesser(end - part * s.count, s.count);
      if (s.width == 1)
        for (i64 n = first; n < last; ++n) to[n] = from[places[n]];
      else
        for (i64 n = first; n < last; ++n)
          __builtin_memcpy(to + n * s.width, from + places[n] * s.width, s.width * sizeof(float));
    }
  });
}

// Each thread owns a range of the table's rows, so sums need no lock and keep one order. Sharing one
// part's places costs a test for each, which only wide rows repay.
EF_KERNEL(add_at)(const Shape* shape, float* table, const float* values, const i64* places, int threads) {
  const Shape s = *shape;
  const i64 unit = s.width < 4 * LANES ? s.size : 1, rows = s.outer * s.size / unit;
  const i64 grain = ceil_div(rows, greater(s.outer * s.count * s.width / (2 * GRAIN), 1));
  parallel_for(rows, grain, threads, [=](i64 begin, i64 end) {
    begin *= unit, end *= unit;
    for (i64 part = begin / s.size; part * s.size < end; ++part) {
      float* to = table + part * s.size * s.width;
      const float* from = values + part * s.count * s.width;
      const i64 first = begin - part * s.size, last = end - part * s.size;
      if (s.width == 1) {
        for (i64 n = 0; n < s.count; ++n) to[places[n]] += from[n];
        continue;
      }
      for (i64 n = 0; n < s.count; ++n) {
        if (places[n] < first || places[n] >= last) continue;
        float* sum = to + places[n] * s.width;
        const float* row = from + n * s.width;
        for_each_vector(s.width, [=](i64 i, i64 lanes) {
          store(sum + i, load(sum + i, lanes) + load(row + i, lanes), lanes);
        });
      }
    }
  });
}
