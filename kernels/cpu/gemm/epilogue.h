// What a product or a convolution does to its sums on their way out, in float32:
//
//   activation((sums * scale + shift + bias) <add or multiply> other)
//
// `scale`, `shift` and `bias` have a number for each column, and `other` lies as the output does.
#pragma once

#include "cpu/lanes.h"

namespace ef {

enum Bounds : i64 { UNBOUNDED, FROM_ZERO, BETWEEN_NUMBERS };

// What planning decides.
struct Epilogue {
  Type type;       // of the output, `bias` and `other`
  void (*loop)();  // the activation's `RunLoop`, if there is one
  Bounds bounds;   // if that is all that it does
  i64 multiplies;
};

// A kernel's parameters for an epilogue, and the `Ending` that they make. Any of the arrays may be null.
#define EF_ENDING_PARAMETERS                                                                          \
  const Epilogue *epilogue, void *out, const float *scale, const float *shift, const void *bias, \
      const void *other, double first, double second
#define EF_ENDING Ending(*epilogue, out, scale, shift, bias, other, first, second)

inline namespace EF_ISA {

// An epilogue with the operands of one call.
struct Ending {
  Type type;
  void (*loop)();
  bool clamps, multiplies;
  void* out;
  const float *scale, *shift;
  const void *bias, *other;
  float first, second;

  EF_INLINE Ending(const Epilogue& plan, void* out, const float* scale, const float* shift, const void* bias,
                   const void* other, float first, float second)
      : type(plan.type),
        loop(plan.loop),
        clamps(plan.bounds == FROM_ZERO || (plan.bounds && first == first && second == second)),
        multiplies(plan.multiplies),
        out(out),
        scale(scale),
        shift(shift),
        bias(bias),
        other(other),
        first(plan.bounds == FROM_ZERO ? 0 : first),
        second(plan.bounds == FROM_ZERO ? infinity<float>() : second) {
    if (clamps) loop = nullptr;
  }

  // All but the `loop`, on the first COUNT rows of sums in registers. They belong `offset` elements into the
  // output, in rows `pitch` apart, from this `column` on. The last vector of each has so many `lanes`.
  template <class T, int COUNT, int ROWS, int VECTORS>
  EF_INLINE __attribute__((flatten)) void apply(vfloat (&sums)[ROWS][VECTORS], i64 offset, i64 pitch,
                                                i64 column, i64 lanes) const {
    const auto of_column = [&](const auto* numbers, int v) {
      return load(numbers + column + v * LANES, v + 1 < VECTORS ? LANES : lanes);
    };
    const auto by_column = [&](auto factor, auto term) {
#pragma GCC unroll 4
      for (int v = 0; v < VECTORS; ++v) {
        const auto times = factor(v);
        const vfloat plus = term(v);
#pragma GCC unroll 16
        for (int row = 0; row < COUNT; ++row) sums[row][v] = sums[row][v] * times + plus;
      }
    };
    const auto one = [](int) { return 1.f; };
    const auto shifts = [&](int v) { return shift ? of_column(shift, v) : splat(-0.f); };
    const auto all = [&](auto visit) { each<COUNT>(sums, pitch, lanes, visit); };
    const auto given = [&](i64 at, i64 count) { return load(static_cast<const T*>(other) + offset + at, count); };
    if (scale) by_column([&](int v) { return of_column(scale, v); }, shifts);
    else if (shift) by_column(one, shifts);
    if (bias) by_column(one, [&](int v) { return of_column(static_cast<const T*>(bias), v); });
    if (other && multiplies) all([&](vfloat& sum, i64 at, i64 count) { sum *= given(at, count); });
    else if (other) all([&](vfloat& sum, i64 at, i64 count) { sum += given(at, count); });
    if (clamps) all([&](vfloat& sum, i64, i64) { sum = at_most(at_least(sum, first), second); });
  }

  // All of it, into the output, for `count` rows. It is quick if they are all, or all but one.
  template <class T, int ROWS, int VECTORS>
  EF_INLINE __attribute__((flatten)) void finish(vfloat (&sums)[ROWS][VECTORS], i64 count, i64 offset,
                                                 i64 pitch, i64 column, i64 lanes = LANES) const {
    T* const to = static_cast<T*>(out) + offset;
    const auto put = [&](vfloat& sum, i64 at, i64 some) { store(to + at, sum, some); };
    if (!loop && count == ROWS)
      return apply<T, ROWS>(sums, offset, pitch, column, lanes), each<ROWS>(sums, pitch, lanes, put);
    if (!loop && ROWS > 1 && count == ROWS - 1)
      return apply<T, ROWS - 1>(sums, offset, pitch, column, lanes), each<ROWS - 1>(sums, pitch, lanes, put);
    alignas(64) float spilled[ROWS * VECTORS * LANES];
    each<ROWS>(sums, VECTORS * LANES, LANES, [&](vfloat& sum, i64 at, i64) { store(spilled + at, sum); });
    const i64 columns = (VECTORS - 1) * LANES + lesser(lanes, LANES);
    finish_rows(spilled, VECTORS * LANES, count, columns, offset, pitch, column);
  }

  // All of it, on sums in memory, which it may overwrite. In float32 they may already lie in the output.
  void finish_rows(float* sums, i64 sums_pitch, i64 rows, i64 columns, i64 offset, i64 pitch,
                   i64 column) const;

  // A `loop` is quickest on long runs, and a float32 output can wait for it without rounding. So a kernel
  // finishes its tiles with `at_once()`, and then calls `catch_up` on many of them.
  EF_INLINE Ending at_once() const {
    Ending part = *this;
    if (type == FLOAT32) part.loop = nullptr;
    return part;
  }

  EF_INLINE void catch_up(i64 offset, i64 pitch, i64 rows, i64 columns) const {
    if (loop && type == FLOAT32) activate(static_cast<float*>(out) + offset, pitch, rows, columns);
  }

 private:
  void activate(float* sums, i64 pitch, i64 rows, i64 columns) const;

  // Calls visit(sum, its place, its lanes).
  template <int COUNT, int ROWS, int VECTORS, class Visit>
  static EF_INLINE void each(vfloat (&sums)[ROWS][VECTORS], i64 pitch, i64 lanes, Visit visit) {
#pragma GCC unroll 32
    for (int at = 0; at < COUNT * VECTORS; ++at)
      visit(sums[at / VECTORS][at % VECTORS], at / VECTORS * pitch + at % VECTORS * LANES,
            (at + 1) % VECTORS ? LANES : lanes);
  }
};

}  // namespace EF_ISA
}  // namespace ef
