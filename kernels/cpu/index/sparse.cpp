// Products of a sparse matrix, whose entries are grouped by row as eagerflow/_ops/linalg/sparse.py says.
// Operands are contiguous. One worker computes a whole row. An index that is out of range is passed over.
#include "cpu/index/numbers.h"

using namespace ef;

namespace {

// `height` counts the rows of the dense matrix that columns select from, and `width` their elements.
struct Sizes {
  EF_FIELDS(i64 rows, entries, height, width;)
};

constexpr i64 STRIP = 256, MOST_IN_FLOAT = 128, AHEAD = 24, LINE = 64, MOST_LINES = 4;

struct Groups : Sizes {
  const i64 *starts, *columns, *order;

  EF_INLINE i64 start(i64 row) const { return lesser(greater(starts[row], 0), entries); }

  // body(index into `values`, the dense row), for the entries from `begin` to `end`.
  template <class T, class Body>
  EF_INLINE void for_each(i64 begin, i64 end, const T* values, const T* dense, i64 fetched, Body body) const {
    for (i64 k = begin; k < end; ++k) {
      const i64 ahead = lesser(k + AHEAD, entries - 1);
      const u64 next = u64(dense) + u64(columns[ahead]) * width * sizeof(T);
      if (order) __builtin_prefetch(reinterpret_cast<const void*>(u64(values) + u64(order[ahead]) * sizeof(T)));
      for (i64 at = 0; at < lesser(fetched * sizeof(T), MOST_LINES * LINE); at += LINE)
        __builtin_prefetch(reinterpret_cast<const void*>(next + at));
      const i64 column = columns[k], entry = order ? order[k] : k;
      if (u64(column) < u64(height) && u64(entry) < u64(entries)) body(entry, dense + column * width);
    }
  }

  // The first row at or after a place on the scale on which each row and each entry counts one.
  i64 row_at(i64 place) const {
    i64 low = 0, high = rows;
    while (low < high)
      if (const i64 middle = (low + high) / 2; middle + start(middle) < place) low = middle + 1;
      else high = middle;
    return low;
  }

  // body(row, its first entry, its end), with about as many entries for each worker.
  template <class Body>
  EF_INLINE void for_each_row(int threads, Body body) const {
    parallel_for(rows + entries, ceil_div(2 * GRAIN, width + LANES), threads, [*this, body](i64 begin, i64 end) {
      for (i64 row = row_at(begin), last = row_at(end); row < last; ++row) body(row, start(row), start(row + 1));
    });
  }
};

// `VECTORS` vectors of one row of the product, of which the last has `count` lanes. A long row is added in
// stretches, and their sums in double.
template <int VECTORS, class T>
EF_INLINE void add_vectors(const Groups& groups, i64 begin, i64 end, T* out, const T* values, const T* dense,
                           i64 count) {
  vfloat sums[VECTORS];
  const auto lanes = [=](int k) { return k == VECTORS - 1 ? count : LANES; };
  const auto add = [&](i64 from, i64 to) __attribute__((always_inline)) {
    for (int k = 0; k < VECTORS; ++k) sums[k] = vfloat{};
    groups.for_each(from, to, values, dense, VECTORS * LANES, [&](i64 entry, const T* row) __attribute__((always_inline)) {
      const float value = number(values[entry]);
#pragma GCC unroll 8
      for (int k = 0; k < VECTORS; ++k) sums[k] += load(row + k * LANES, lanes(k)) * value;
    });
  };
  if (end - begin <= MOST_IN_FLOAT) {
    add(begin, end);
  } else {
    typedef double vdouble __attribute__((vector_size(8 * LANES)));
    vdouble totals[VECTORS] = {};
    for (; begin < end; begin += MOST_IN_FLOAT) {
      add(begin, lesser(begin + MOST_IN_FLOAT, end));
      for (int k = 0; k < VECTORS; ++k) totals[k] += __builtin_convertvector(sums[k], vdouble);
    }
    for (int k = 0; k < VECTORS; ++k) sums[k] = __builtin_convertvector(totals[k], vfloat);
  }
#pragma GCC unroll 8
  for (int k = 0; k < VECTORS; ++k) store(out + k * LANES, sums[k], lanes(k));
}

template <class T>
void multiply(const Groups groups, T* out, const T* values, const T* dense, int threads) {
  const i64 width = groups.width;
  if (width == 1)
    return groups.for_each_row(threads, [=](i64 row, i64 begin, i64 end) {
      double sum = 0;
      groups.for_each(begin, end, values, dense, 0, [&](i64 entry, const T* x) { sum += double(number(values[entry])) * number(*x); });
      out[row] = stored<T>(sum);
    });
  groups.for_each_row(threads, [=](i64 row, i64 begin, i64 end) {
    T* __restrict const sums = out + row * width;
    if constexpr (sizeof(T) == 8) {
      for (i64 i = 0; i < width; ++i) sums[i] = 0;
      groups.for_each(begin, end, values, dense, width, [=](i64 entry, const T* x) {
        const T value = values[entry];
        for (i64 i = 0; i < width; ++i) sums[i] += value * x[i];
      });
    } else {
      i64 at = 0;
      for (; at + 4 * LANES <= width; at += 4 * LANES)
        add_vectors<4>(groups, begin, end, sums + at, values, dense + at, LANES);
      for (; at + LANES < width; at += 2 * LANES)
        add_vectors<2>(groups, begin, end, sums + at, values, dense + at, width - at - LANES);
      if (at < width) add_vectors<1>(groups, begin, end, sums + at, values, dense + at, width - at);
    }
  });
}

template <class T>
EF_INLINE double dot(const T* left, const T* right, i64 width) {
  double total = 0;
  if constexpr (sizeof(T) == 8) {
    double sums[8] = {};
    i64 at = 0;
    for (; at + 8 <= width; at += 8)
      for (int k = 0; k < 8; ++k) sums[k] += left[at + k] * right[at + k];
    for (; at < width; ++at) total += left[at] * right[at];
    for (int k = 0; k < 8; ++k) total += sums[k];
  } else {
    for (i64 at = 0; at < width; at += MOST_IN_FLOAT * LANES) {
      vfloat sums{};
      for_each_vector(lesser(MOST_IN_FLOAT * LANES, width - at), [&](i64 i, i64 count) {
        sums += load(left + at + i, count) * load(right + at + i, count);
      });
      total += sum_lanes(sums);
    }
  }
  return total;
}

template <class T>
void sample(const Groups groups, T* out, const T* left, const T* right, int threads) {
  const i64 width = groups.width;
  groups.for_each_row(threads, [=](i64 row, i64 begin, i64 end) {
    groups.for_each(begin, end, out, right, width, [=](i64 entry, const T* x) {
      out[entry] = stored<T>(dot(left + row * width, x, width));
    });
  });
}

template <class T>
void find_extremes(const Groups groups, i64* out, const T* values, const T* dense, bool largest, int threads) {
  using Real = decltype(number(T{}));
  const i64 width = groups.width;
  groups.for_each_row(threads, [=](i64 row, i64 begin, i64 end) {
    for (i64 at = 0; at < width; at += STRIP) {
      const i64 count = lesser(STRIP, width - at);
      Real best[STRIP];
      i64* __restrict const winners = out + row * width + at;
      for (i64 i = 0; i < count; ++i) best[i] = 0, winners[i] = -1;
      bool first = true;
      groups.for_each(begin, end, values, dense + at, count, [&](i64 entry, const T* x) {
        const Real value = largest ? number(values[entry]) : -number(values[entry]);
        for (i64 i = 0; i < count; ++i) {
          const Real term = value * number(x[i]), old = best[i];
          const bool wins = first | (!(term <= old) & (old == old));
          best[i] = wins ? term : old, winners[i] += (entry - winners[i]) & -i64(wins);
        }
        first = false;
      });
    }
  });
}

}  // namespace

EF_RECORD(sparse, Sizes)

EF_KERNEL(sparse_product, const Sizes* sizes, const Spec* spec, void* out, const void* values, const void* dense,
          const i64* starts, const i64* columns, const i64* order, int threads) {
  with_real(spec->type(), [=](auto real) {
    using T = decltype(real);
    multiply({*sizes, starts, columns, order}, (T*)out, (const T*)values, (const T*)dense, threads);
  });
}

EF_KERNEL(sampled_product, const Sizes* sizes, const Spec* spec, void* out, const void* left, const void* right,
          const i64* starts, const i64* columns, const i64* order, int threads) {
  with_real(spec->type(), [=](auto real) {
    using T = decltype(real);
    sample({*sizes, starts, columns, order}, (T*)out, (const T*)left, (const T*)right, threads);
  });
}

EF_KERNEL(extreme_terms, const Sizes* sizes, const Spec* spec, i64* out, const void* values, const void* dense,
          const i64* starts, const i64* columns, const i64* order, int largest, int threads) {
  with_real(spec->type(), [=](auto real) {
    using T = decltype(real);
    find_extremes({*sizes, starts, columns, order}, out, (const T*)values, (const T*)dense, largest, threads);
  });
}

// A counting sort.
EF_KERNEL(group_entries, i64* starts, i64* grouped, i64* order, const i64* rows, const i64* columns, i64 entries,
          i64 count) {
  const auto row_of = [=](i64 entry) { return lesser(greater(rows[entry], 0), count - 1); };
  __builtin_memset(starts, 0, (count + 1) * sizeof *starts);
  for (i64 entry = 0; entry < entries; ++entry) ++starts[row_of(entry)];
  for (i64 row = 0; row < count; ++row) starts[row + 1] += starts[row];
  for (i64 entry = entries - 1; entry >= 0; --entry) order[greater(--starts[row_of(entry)], 0)] = entry;
  for (i64 k = 0; k < entries; ++k) grouped[k] = columns[lesser(greater(order[k], 0), entries - 1)];
}
