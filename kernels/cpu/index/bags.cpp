// The sum, mean or maximum of the rows of a table that each bag of indices names. Operands are contiguous.
#include "cpu/index/numbers.h"

using namespace ef;

EF_ENUM(bags, Pooling, SUM, MEAN, MAX)

namespace {

// Bag b runs from offsets[b], or with no offsets from b * length, to the next one or to the last index.
struct Bags {
  EF_FIELDS(Pooling pooling; i64 count, offset_count, length, indices, rows, width, padding;)
};

enum { BAD_OFFSETS = 1, BAD_INDEX };
constexpr i64 STRIP = 256;

// Scales are float64 for a table of that, and else float32.
template <class T>
using Real = decltype(number(T{}));

struct Members {
  const i64 *indices, *offsets;
  const void* scales;

  EF_INLINE i64 start(const Bags& bags, i64 bag) const {
    return !offsets ? bag * bags.length : bag < bags.offset_count ? offsets[bag] : bags.indices;
  }

  int fault(const Bags& bags) const {
    bool bad = offsets && offsets[0];
    for (i64 bag = 0; offsets && bag < bags.offset_count; ++bag) bad |= offsets[bag] > start(bags, bag + 1);
    if (bad) return BAD_OFFSETS;
    for (i64 n = 0; n < bags.indices; ++n) bad |= u64(indices[n]) >= u64(bags.rows);
    return bad ? BAD_INDEX : 0;
  }
};

// One bag. Its indices are tested again, since another thread may have written them after they were checked.
template <class T>
struct Bag {
  const i64* indices;
  const Real<T>* scales;
  i64 length, rows, width, padding;

  Bag(const Bags& bags, const Members& members, i64 bag) : rows(bags.rows), width(bags.width), padding(bags.padding) {
    const i64 first = lesser(greater(members.start(bags, bag), 0), bags.indices);
    length = lesser(greater(members.start(bags, bag + 1), first), bags.indices) - first;
    indices = members.indices + first;
    scales = members.scales ? static_cast<const Real<T>*>(members.scales) + first : nullptr;
  }

  template <class Body>
  EF_INLINE void for_each(Body body) const {
    for (i64 n = 0; n < length; ++n)
      if (const i64 row = indices[n]; u64(row) < u64(rows) && row != padding) body(row, scales ? scales[n] : 1);
  }

  i64 divisor(Pooling pooling) const {
    i64 used = 0;
    if (pooling == MEAN) for_each([&](i64, Real<T>) { ++used; });
    return greater(used, 1);
  }

  template <int VECTORS>
  EF_INLINE void add_vectors(T* out, const T* table, i64 count, float divisor) const {
    vfloat sums[VECTORS] = {};
    for_each([&](i64 row, float scale) __attribute__((always_inline)) {
      for (int k = 0; k < VECTORS; ++k) sums[k] += load(table + row * width + k * LANES, count) * scale;
    });
    if (divisor != 1)
      for (int k = 0; k < VECTORS; ++k) sums[k] /= divisor;
    for (int k = 0; k < VECTORS; ++k) store(out + k * LANES, sums[k], count);
  }

  void add(T* __restrict out, const T* table, i64 divisor, i64 most_in_float) const {
    i64 at = 0;
    if constexpr (sizeof(T) < 8)
      if (length <= most_in_float) {
        for (; at + 4 * LANES <= width; at += 4 * LANES) add_vectors<4>(out + at, table + at, LANES, divisor);
        for (; at < width; at += LANES) add_vectors<1>(out + at, table + at, width - at, divisor);
      }
    for (; at < width; at += STRIP) {
      const i64 count = lesser(STRIP, width - at);
      double sums[STRIP];
      for (i64 i = 0; i < count; ++i) sums[i] = 0;
      for_each([&](i64 row, double scale) {
        for (i64 i = 0; i < count; ++i) sums[i] += number(table[row * width + at + i]) * scale;
      });
      if (divisor > 1)
        for (i64 i = 0; i < count; ++i) sums[i] /= divisor;
      for (i64 i = 0; i < count; ++i) out[at + i] = stored<T>(sums[i]);
    }
  }

  // Of equal elements the first wins, as NaN does. An empty bag gives zeros, from row -1.
  void keep_largest(T* __restrict out, i64* __restrict winners, const T* table) const {
    for (i64 at = 0; at < width; at += STRIP) {
      const i64 count = lesser(STRIP, width - at);
      Real<T> best[STRIP];
      i64 from[STRIP];
      for (i64 i = 0; i < count; ++i) best[i] = 0, from[i] = -1;
      bool first = true;
      for_each([&](i64 row, Real<T>) {
        for (i64 i = 0; i < count; ++i) {
          const Real<T> x = number(table[row * width + at + i]), old = best[i];
          const bool wins = first | (!(x <= old) & (old == old));
          best[i] = wins ? x : old, from[i] += (row - from[i]) & -i64(wins);
        }
        first = false;
      });
      for (i64 i = 0; i < count; ++i) out[at + i] = stored<T>(best[i]);
      if (winners) __builtin_memcpy(winners + at, from, count * sizeof *from);
    }
  }
};

// A bag of more than `most_in_float` rows is added in double.
template <class T>
void pool(const Bags bags, const Members members, void* out, i64* winners, const void* table,
          i64 most_in_float, int threads) {
  const i64 work = bags.width * (1 + bags.indices / bags.count);
  parallel_for(bags.count, ceil_div(2 * GRAIN, work), threads, [=](i64 begin, i64 end) {
    for (; begin < end; ++begin) {
      const Bag<T> bag(bags, members, begin);
      T* const row = static_cast<T*>(out) + begin * bags.width;
      if (bags.pooling != MAX) bag.add(row, static_cast<const T*>(table), bag.divisor(bags.pooling), most_in_float);
      else bag.keep_largest(row, winners ? winners + begin * bags.width : nullptr, static_cast<const T*>(table));
    }
  });
}

}  // namespace

EF_RECORD(bags, Bags)

EF_EXPORT(int, embedding_bag, const Bags* bags, const Spec* spec, void* out, i64* winners, const void* table,
          const i64* indices, const i64* offsets, const void* scales, int threads) {
  const Members members{indices, offsets, scales};
  if (const int fault = members.fault(*bags)) return fault;
  with_real(spec->type(), [&](auto real) { pool<decltype(real)>(*bags, members, out, winners, table, 256, threads); });
  return 0;
}

// The gradient of a sum or mean is a sum of bags too: each row's holds the bags that named it.
// `scratch` has a word for each row, two more, and two for each index.
EF_KERNEL(embedding_bag_backward, const Bags* bags, const Spec* spec, i64* scratch, void* out, const void* grad,
          const i64* indices, const i64* offsets, const void* scales, int threads) {
  with_real(spec->type(), [=](auto real) {
    using T = decltype(real);
    const i64 rows = bags->rows, total = bags->indices;
    i64 *const starts = scratch, *const owners = starts + rows + 2;
    Real<T>* const shares = reinterpret_cast<Real<T>*>(owners + total);
    const auto bag_at = [&](i64 bag) { return Bag<T>(*bags, {indices, offsets, scales}, bag); };
    __builtin_memset(starts, 0, (rows + 2) * sizeof *starts);
    for (i64 bag = 0; bag < bags->count; ++bag) bag_at(bag).for_each([=](i64 row, Real<T>) { ++starts[row + 2]; });
    for (i64 row = 2; row < rows + 2; ++row) starts[row] += starts[row - 1];
    for (i64 bag = 0; bag < bags->count; ++bag) {
      const Real<T> divisor = bag_at(bag).divisor(bags->pooling);
      bag_at(bag).for_each([=](i64 row, Real<T> scale) {
        if (const i64 at = starts[row + 1]++; at < total) owners[at] = bag, shares[at] = scale / divisor;
      });
    }
    const Bags transposed{SUM, rows, rows + 1, 0, total, bags->count, bags->width, -1};
    pool<T>(transposed, {owners, starts, shares}, out, nullptr, grad, 2, threads);  // two terms round once
  });
}
