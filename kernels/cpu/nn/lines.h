// The two ways to walk along one dimension of a dense array, and the statistics of softmax on them.
// Either walk calls body(i, count) for one vector at a time, and a statistic is a vector: the same in
// every lane for a row, and one value a lane for columns.
#pragma once

#include "cpu/nn/elements.h"

namespace ef {
namespace {

// `size` adjacent elements from `start` on. Lines are numbered as they lie, and this is the `first`.
template <class Pointer>
struct Row {
  using P = Pointer;
  using V = Vector<P>;
  i64 size, start, first;

  EF_INLINE i64 lines() const { return 1; }
  EF_INLINE i64 vector_at(i64 i) const { return u64(i) / WIDTH<P>; }
  EF_INLINE i64 place(i64 i, i64 /* line */ = 0) const { return start + i; }

  template <class Body>
  EF_INLINE void each(i64 begin, i64 end, Body body) const {
    constexpr bool PEELED = __is_same(P, float*) || (MASKS_MOVES && __is_same(P, Mixed));
    each_vector<P, PEELED>(end - begin, [&](i64 i, i64 count) { body(begin + i, count); });
  }
  template <class Combine>
  static EF_INLINE V fold(V x, Combine combine) { return across(x, combine); }

  // From a vector of `size` values, which all lines share.
  static EF_INLINE V shared(P values, i64 i, i64 count) { return get(values + i, count); }
  template <class Value>
  EF_INLINE V by_line(Value value) const { return all<P>(value(0)); }
};

// `width` adjacent lines, each of `size` elements that lie `stride` apart.
template <class Pointer>
struct Columns {
  using P = Pointer;
  using V = Vector<P>;
  i64 size, start, first, stride, width;

  EF_INLINE i64 lines() const { return width; }
  EF_INLINE i64 vector_at(i64 i) const { return i; }
  EF_INLINE i64 place(i64 i, i64 line = 0) const { return start + i * stride + line; }

  template <class Body>
  EF_INLINE __attribute__((flatten)) void each(i64 begin, i64 end, Body body) const {
    for (i64 i = begin; i < end; ++i) body(i, width);
  }
  template <class Combine>
  static EF_INLINE V fold(V x, Combine) { return x; }

  static EF_INLINE V shared(P values, i64 i, i64) { return all<P>(get_one(values + i)); }
  template <class Value>
  EF_INLINE V by_line(Value value) const {
    Real<P> values[WIDTH<P>] = {};
#pragma GCC unroll 1
    for (i64 line = 0; line < width; ++line) values[line] = value(line);
    return get(values, WIDTH<P>);
  }
};

template <class Line, class Body>
EF_INLINE void along(const Line& line, Body body) { line.each(0, line.size, body); }

// A contiguous (outer, size, inner), whose lines run along the middle. A task is a row, or a vector of
// columns.
struct Lines {
  EF_FIELDS(i64 outer, size, inner;)

  EF_INLINE i64 count() const { return outer * inner; }
  template <class P>
  EF_INLINE i64 tasks() const { return outer * ceil_div(inner, WIDTH<P>); }
  template <class P>
  EF_INLINE i64 grain() const { return ceil_div(GRAIN / 2, inner == 1 ? size + 4 * LANES : size * LANES); }

  template <class P>
  EF_INLINE Columns<P> columns(i64 task) const {
    const i64 groups = ceil_div(inner, WIDTH<P>), block = task / groups, column = task % groups * WIDTH<P>;
    return {size, block * size * inner + column, block * inner + column, inner,
            lesser(inner - column, WIDTH<P>)};
  }

  // Calls body(line, first(line)) for these tasks. Short rows each have the first done before any has the
  // second, so that none waits for its own sums.
  template <class P, class First, class Body>
  EF_INLINE __attribute__((flatten)) void walk(i64 begin, i64 end, First first, Body body) const {
    constexpr i64 MOST_ROWS = 8;
    for (; inner > 1 && begin < end; ++begin) {
      const Columns<P> line = columns<P>(begin);
      body(line, first(line));
    }
    for (const i64 batch = size <= 256 ? MOST_ROWS : 1; begin < end; begin += batch) {
      const i64 count = lesser(batch, end - begin);
      decltype(first(Row<P>{})) found[MOST_ROWS];
#pragma GCC unroll 1
      for (i64 r = 0; r < count; ++r) found[r] = first(Row<P>{size, (begin + r) * size, begin + r});
#pragma GCC unroll 1
      for (i64 r = 0; r < count; ++r) body(Row<P>{size, (begin + r) * size, begin + r}, found[r]);
    }
  }

  template <class P, class First, class Body>
  void for_each(int threads, First first, Body body) const {
    parallel_for(tasks<P>(), grain<P>(), threads,
                 [=, lines = *this](i64 begin, i64 end) { lines.walk<P>(begin, end, first, body); });
  }
};

template <class V, int K>
struct Sums {
  V of[K];

  EF_INLINE void operator+=(const Sums& other) {
    for (int k = 0; k < K; ++k) of[k] += other.of[k];
  }
};

// The sums of the K terms that add(sums, i, count) adds, in runs and in groups of runs, so that rounding
// errors stay small.
template <int K, class Line, class Add, class V = typename Line::V>
EF_INLINE Sums<V, K> totals(const Line& line, Add add) {
  constexpr i64 RUN = 512, GROUP = 256 * RUN;
  Sums<V, K> sum{}, group{};
  for (i64 begin = 0; begin < line.size; begin += RUN) {
    Sums<V, K> run{};
    line.each(begin, lesser(begin + RUN, line.size), [&](i64 i, i64 count) { add(run.of, i, count); });
    group += run;
    if ((begin + RUN) % GROUP == 0) sum += group, group = {};
  }
  sum += group;
  for (V& each : sum.of) each = Line::fold(each, [](V a, V b) { return a + b; });
  return sum;
}

template <class Line, class Term, class V = typename Line::V>
EF_INLINE V total(const Line& line, Term term) {
  return totals<1>(line, [&](V* sums, i64 i, i64 count) { sums[0] += term(i, count); }).of[0];
}

// Of term(i, count). NaN is passed over.
template <class Line, class Term, class V = typename Line::V>
EF_INLINE V largest_of(const Line& line, Term term) {
  const auto larger = [](V a, V b) { return b > a ? b : a; };
  V peak = -infinity<V>();
  along(line, [&](i64 i, i64 count) { peak = larger(peak, term(i, count)); });
  return Line::fold(peak, larger);
}

// Lanes beyond `count` read as -inf, which never wins and whose exponential adds nothing.
template <class P>
EF_INLINE Vector<P> get_scores(P from, i64 count) { return get(from, count, -infinity<float>()); }

// NaN reaches the whole line later, through the sum of the exponentials.
template <class Line, class P>
EF_INLINE Vector<P> largest(const Line& line, P in) {
  return largest_of(line, [&](i64 i, i64 count) { return get_scores(in + line.place(i), count); });
}

// `exp`, for what is not above 0 by more than a rounding.
template <class V>
EF_INLINE V decay(V x) {
  const auto vanishes = x < EXP_LEAST<V>;
  return vanishes ? V{} : SplitExp<V>(vanishes ? V{} : x).value();
}

// The logarithm of softmax is (score - peak) - log_sum.
template <class V>
struct Shift {
  V peak, log_sum;

  EF_INLINE V operator()(V score) const { return score - peak - log_sum; }
};

template <class Line, class P, class V = Vector<P>>
EF_INLINE Shift<V> shift_of(const Line& line, P in) {
  const V peak = largest(line, in);
  return {peak,
          log(total(line, [&](i64 i, i64 n) { return decay(get_scores(in + line.place(i), n) - peak); }))};
}

// exp(score - peak) along a line, for two passes. The second computes again what there was no room to keep.
template <class Line, class P = typename Line::P, class V = Vector<P>>
struct Powers {
  static constexpr i64 ROOM = 32768 / sizeof(V);
  const Line line;
  const P in;
  const V peak;
  V* const kept;

  EF_INLINE V computed(i64 i, i64 count) const { return decay(get_scores(in + line.place(i), count) - peak); }
  EF_INLINE bool keeps(i64 i) const { return line.vector_at(i) < ROOM; }
  EF_INLINE V first(i64 i, i64 count) const {
    const V power = computed(i, count);
    if (keeps(i)) kept[line.vector_at(i)] = power;
    return power;
  }
  EF_INLINE V again(i64 i, i64 count) const {
    return keeps(i) ? kept[line.vector_at(i)] : computed(i, count);
  }
};

}  // namespace
}  // namespace ef
