// The two ways that softmax walks memory, and the statistics that it shares with cross entropy.
// Either walk calls body(i, count) for one vector at a time, and a statistic is a vector: the same in
// every lane for a row, and one value a lane for columns.
#pragma once

#include "cpu/cpu.h"
#include "common/elementary.h"

namespace ef {
namespace {

// `size` adjacent elements.
struct Row {
  i64 size;

  template <class Body>
  EF_INLINE void each(i64 begin, i64 end, Body body) const {
    for_each_vector(end - begin, [&](i64 i, i64 count) { body(begin + i, count); });
  }
  template <class Combine>
  static EF_INLINE vfloat fold(vfloat x, Combine combine) { return splat(fold_lanes(x, combine)); }
};

// `width` adjacent columns, each of `size` elements that lie `stride` apart.
struct Columns {
  i64 size, stride, width;

  template <class Body>
  EF_INLINE __attribute__((flatten)) void each(i64 begin, i64 end, Body body) const {
    if (width >= LANES) for (i64 i = begin; i < end; ++i) body(i * stride, i64(LANES));
    else for (i64 i = begin; i < end; ++i) body(i * stride, width);
  }
  template <class Combine>
  static EF_INLINE vfloat fold(vfloat x, Combine) { return x; }
};

// The sum of term(i, count), in runs and in groups of runs, so that rounding errors stay small.
template <class Line, class Term>
EF_INLINE vfloat total(Line line, Term term) {
  constexpr i64 RUN = 512, GROUP = 256 * RUN;
  vfloat sum{}, group{};
  for (i64 begin = 0; begin < line.size; begin += RUN) {
    vfloat run{};
    line.each(begin, lesser(begin + RUN, line.size), [&](i64 i, i64 count) { run += term(i, count); });
    group += run;
    if ((begin + RUN) % GROUP == 0) sum += group, group = vfloat{};
  }
  return Line::fold(sum + group, [](vfloat a, vfloat b) { return a + b; });
}

// Lanes beyond `count` read as -inf, which never wins and whose exponential adds nothing.
EF_INLINE vfloat load_scores(const float* from, i64 count) { return load(from, count, -infinity<float>()); }

// NaN is passed over here: it reaches the whole line through the sum of the exponentials.
template <class Line>
EF_INLINE vfloat largest(Line line, const float* in) {
  const auto larger = [](auto a, auto b) { return b > a ? b : a; };
  vfloat peak = -infinity<vfloat>();
  line.each(0, line.size, [&](i64 i, i64 count) { peak = larger(peak, load_scores(in + i, count)); });
  return Line::fold(peak, larger);
}

template <class Line>
EF_INLINE vfloat sum_exp(Line line, const float* in, vfloat peak) {
  return total(line, [=](i64 i, i64 count) { return exp(load_scores(in + i, count) - peak); });
}

}  // namespace
}  // namespace ef
