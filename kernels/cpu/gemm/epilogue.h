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

  // All but the `loop`, on sums in registers. They belong `offset` elements into the output, in rows `pitch`
  // apart, from this `column` on. Each vector has so many `lanes`.
  template <class T, int ROWS, int VECTORS>
  EF_INLINE __attribute__((flatten)) void apply(vfloat (&sums)[ROWS][VECTORS], i64 offset, i64 pitch,
                                                i64 column, i64 lanes = LANES) const {
    const auto by_column = [&](const auto* numbers, auto combine) {
#pragma GCC unroll 4
      for (int v = 0; v < VECTORS; ++v) {
        const vfloat number = load(numbers + column + v * LANES, lanes);
#pragma GCC unroll 16
        for (int row = 0; row < ROWS; ++row) sums[row][v] = combine(sums[row][v], number);
      }
    };
    const auto given = [&](i64 at) { return load(static_cast<const T*>(other) + offset + at, lanes); };
    if (scale) by_column(scale, [](vfloat a, vfloat b) { return unfused(a * b); });
    if (shift) by_column(shift, [](vfloat a, vfloat b) { return a + b; });
    if (bias) by_column(static_cast<const T*>(bias), [](vfloat a, vfloat b) { return a + b; });
    if (other && multiplies) each(sums, pitch, [&](vfloat& sum, i64 at) { sum *= given(at); });
    else if (other) each(sums, pitch, [&](vfloat& sum, i64 at) { sum += given(at); });
    if (clamps) each(sums, pitch, [&](vfloat& sum, i64) { sum = at_most(at_least(sum, first), second); });
  }

  // All of it, into the output.
  template <class T, int ROWS, int VECTORS>
  EF_INLINE __attribute__((flatten)) void finish(vfloat (&sums)[ROWS][VECTORS], i64 offset, i64 pitch,
                                                 i64 column, i64 lanes = LANES) const {
    if (__builtin_expect(loop != nullptr, 0)) {
      alignas(64) float spilled[ROWS * VECTORS * LANES];
      each(sums, VECTORS * LANES, [&](vfloat& sum, i64 at) { store(spilled + at, sum); });
      return finish_rows(spilled, VECTORS * LANES, ROWS, VECTORS * lesser(lanes, LANES), offset, pitch, column);
    }
    T* const to = static_cast<T*>(out) + offset;
    apply<T>(sums, offset, pitch, column, lanes);
    each(sums, pitch, [&](vfloat& sum, i64 at) { store(to + at, sum, lanes); });
  }

  // All of it, on sums in memory, which it may overwrite. In float32 they may already lie in the output.
  void finish_rows(float* sums, i64 sums_pitch, i64 rows, i64 columns, i64 offset, i64 pitch,
                   i64 column) const;

 private:
  // So that no result depends on whether the compiler joined a product to the next sum.
  static EF_INLINE vfloat unfused(vfloat x) { return keep_in_register(x), x; }

  template <int ROWS, int VECTORS, class Visit>
  static EF_INLINE void each(vfloat (&sums)[ROWS][VECTORS], i64 pitch, Visit visit) {
#pragma GCC unroll 32
    for (int at = 0; at < ROWS * VECTORS; ++at)
      visit(sums[at / VECTORS][at % VECTORS], at / VECTORS * pitch + at % VECTORS * LANES);
  }
};

}  // namespace EF_ISA
}  // namespace ef
