// What reductions fold, and into what. A `Fold` has the types In, Total and Out, and these functions:
//
//   identity(), join(a, b)                                  of totals
//   run(total, in, stride, length, position)                a total and a run of the input
//   rows(totals, width, in, step, stride, rows, position)   the same for `width` runs that start `step` apart
//   result(total, finish)
//   short_runs(totals, in, step, length)                    if HAS_SHORT_RUNS: of LANES whole runs at once
//
// `position` is that of a run's first element among all that make the result.
#pragma once

#include "common/functors.h"
#include "cpu/cpu.h"

namespace ef {
namespace {

constexpr i64 STRIP = 512;   // most results that are worked on at once
constexpr i64 STRETCH = 16;  // most additions into one float accumulator
constexpr i64 SHORT_RUN = 4 * LANES - 1;

// A result is total / divisor + addend, or the root of that.
struct Finish {
  double divisor, addend;
  bool root;

  EF_INLINE double divided(double total) const { return divisor == 1 ? total : total / divisor; }
  EF_INLINE double in_full(double total) const {
    return root ? sqrt(divided(total) + addend) : divided(total) + addend;
  }
};

// Orders floats that are not NaN, with both zeros equal.
template <class T>
EF_INLINE auto ordered(T value) {
  const auto bits = to_bits(value), magnitude = bits & ~SIGN_BIT;
  return bits != magnitude ? SIGN_BIT - magnitude : SIGN_BIT + magnitude;
}

// A fold from a `term` for each element, in loops that the compiler makes vectors of.
template <class Terms>
struct Plain : Terms {
  using typename Terms::In, typename Terms::Total;
  static constexpr bool MAY_OVERFLOW = false, HAS_SHORT_RUNS = false;

  // Folds as much of the run as `WAYS` separate totals can share.
  template <int WAYS, class Term>
  static EF_INLINE Total in_ways(Total total, i64& done, i64 length, Term term) {
    if (length - done < WAYS) return total;
    Total parts[WAYS];
#pragma omp simd
    for (int k = 0; k < WAYS; ++k) parts[k] = term(done + k);
    for (done += WAYS; done + WAYS <= length; done += WAYS) {
#pragma omp simd
      for (int k = 0; k < WAYS; ++k) parts[k] = Terms::join(parts[k], term(done + k));
    }
#pragma GCC unroll 8
    for (int width = WAYS / 2; width; width /= 2)
      for (int k = 0; k < width; ++k) parts[k] = Terms::join(parts[k], parts[k + width]);
    return Terms::join(total, parts[0]);
  }

  // Of term(i) for each i below `length`.
  template <class Term>
  static EF_INLINE Total over(Total total, i64 length, Term term) {
    i64 done = 0;
    if (length >= 4 * LANES) total = in_ways<2 * LANES>(total, done, length, term);
    total = in_ways<8>(total, done, length, term);
#pragma GCC unroll 1
    for (; done < length; ++done) total = Terms::join(total, term(done));
    return total;
  }

  static EF_INLINE Total run(Total total, const In* in, i64 stride, i64 length, i64 position) {
    if (stride == 1) return over(total, length, [=](i64 i) { return Terms::term(in[i], position + i); });
    for (i64 i = 0; i < length; ++i) total = Terms::join(total, Terms::term(in[i * stride], position + i));
    return total;
  }

  static void rows(Total* __restrict totals, i64 width, const In* __restrict in, i64 step, i64 stride,
                   i64 rows, i64 position) {
    for (i64 r = 0; r < rows; ++r)
      for (i64 c = 0; c < width; ++c)
        totals[c] = Terms::join(totals[c], Terms::term(in[r * stride + c * step], position + r));
  }
};

template <class InType, class OutType, class TotalType>
struct Adding {
  using In = InType;
  using Out = OutType;
  using Total = TotalType;

  static EF_INLINE Total identity() { return 0; }
  static EF_INLINE Total term(In x, i64) { return x; }
  static EF_INLINE Total join(Total a, Total b) { return a + b; }
  static EF_INLINE double result(double total, Finish finish) { return finish.divided(total); }
  template <class Whole>
  static EF_INLINE Whole result(Whole total, Finish) { return total; }
};

struct Counting : Adding<u8, i64, i64> {
  static EF_INLINE i64 term(u8 x, i64) { return x != 0; }
};

struct Squares : Adding<float, float, double> {
  static EF_INLINE double term(double x, i64) { return x * x; }
  static EF_INLINE double result(double total, Finish finish) { return finish.in_full(total); }
};

struct Multiplying : Adding<float, float, double> {
  static EF_INLINE double identity() { return 1; }
  static EF_INLINE double join(double a, double b) { return a * b; }
};

template <bool LARGEST>
struct WholeExtreme : Adding<i64, i64, i64> {
  static EF_INLINE i64 identity() { return LARGEST ? -__LONG_LONG_MAX__ - 1 : __LONG_LONG_MAX__; }
  static EF_INLINE i64 join(i64 a, i64 b) { return LARGEST ? greater(a, b) : lesser(a, b); }
};

// `any` looks for a true element, and `all` for a false one.
template <bool WANTED>
struct Finding : Adding<u8, u8, u8> {
  static EF_INLINE u8 term(u8 x, i64) { return (x != 0) == WANTED; }
  static EF_INLINE u8 join(u8 a, u8 b) { return a | b; }
  static EF_INLINE u8 result(u8 found, Finish) { return found == WANTED; }
};

// Of float32. Short stretches accumulate in vectors of float, and those in double, so the error of a sum does
// not grow with its length.
template <class Op>
struct InVectors {
  struct Terms : Adding<float, float, double> {
    static EF_INLINE double identity() { return Op::identity(); }
    static EF_INLINE double join(double a, double b) { return Op::apply(a, b); }
  };
  using In = float;
  using Out = float;
  using Total = double;
  static constexpr bool MAY_OVERFLOW = __is_same(Op, Sum), HAS_SHORT_RUNS = true;

  static EF_INLINE double identity() { return Terms::identity(); }
  static EF_INLINE double join(double a, double b) { return Terms::join(a, b); }
  static EF_INLINE double result(double total, Finish finish) { return finish.divided(total); }

  static EF_INLINE double run(double total, const float* in, i64 stride, i64 length, i64) {
    if (stride != 1) {
      for (i64 i = 0; i < length; ++i) total = join(total, in[i * stride]);
      return total;
    }
    for (i64 i = 0; i < length;) {
      const i64 stop = lesser(length, i + STRETCH * 4 * LANES);
      vfloat all = splat(Op::identity());
      if (i + 4 * LANES <= stop) {
        vfloat parts[4];
        for (int k = 0; k < 4; ++k) parts[k] = load(in + i + k * LANES);
        for (i += 4 * LANES; i + 4 * LANES <= stop; i += 4 * LANES)
          for (int k = 0; k < 4; ++k) parts[k] = Op::apply(parts[k], load(in + i + k * LANES));
        all = Op::apply(Op::apply(parts[0], parts[1]), Op::apply(parts[2], parts[3]));
      }
      for (; i < stop; i += LANES) all = Op::apply(all, load(in + i, stop - i, Op::identity()));
      total = join(total, fold_lanes(all, [](auto a, auto b) { return Op::apply(a, b); }));
    }
    return total;
  }

  // Each total has the bits that `run` gives.
  static EF_INLINE void short_runs(double* totals, const float* in, i64 step, i64 length) {
    vfloat parts[LANES];
    for (vfloat& part : parts) part = splat(Op::identity());
    for_each_vector(length, [&](i64 i, i64 count) {
#pragma GCC unroll 16
      for (int k = 0; k < LANES; ++k)
        parts[k] = Op::apply(parts[k], load(in + k * step + i, count, Op::identity()));
    });
    const vfloat all = fold_each(parts, [](vfloat a, vfloat b) { return Op::apply(a, b); });
    for (int k = 0; k < LANES; ++k) totals[k] = all[k];
  }

  static void rows(double* totals, i64 width, const float* in, i64 step, i64 stride, i64 rows, i64) {
    if (step != 1) return Plain<Terms>::rows(totals, width, in, step, stride, rows, 0);
    alignas(64) float parts[STRIP];
    for (i64 r = 0; r < rows;) {
      const i64 stop = lesser(rows, r + STRETCH * 4);
      for (i64 c = 0; c < width; c += LANES) store(parts + c, splat(Op::identity()));
      for (; r + 4 <= stop; r += 4)
        for_each_vector(width, [&](i64 c, i64 count) {
          const auto row = [&](i64 k) { return load(in + (r + k) * stride + c, count); };
          const vfloat four = Op::apply(Op::apply(row(0), row(1)), Op::apply(row(2), row(3)));
          store(parts + c, Op::apply(load(parts + c), four));
        });
      for (; r < stop; ++r)
        for (i64 c = 0; c < width; c += LANES)
          store(parts + c, Op::apply(load(parts + c), load(in + r * stride + c, width - c)));
      for (i64 c = 0; c < width; ++c) totals[c] = join(totals[c], parts[c]);
    }
  }
};

// The position of the first extreme, which NaN is. A key has the value, then the position inverted.
template <bool LARGEST>
struct Keys : WholeExtreme<true> {
  using In = float;

  static EF_INLINE i64 term(float x, i64 position) {
    const u32 rank = (x != x ? ~0u : LARGEST ? ordered(x) : ~ordered(x)) ^ SIGN_BIT;
    return u64(rank) << 32 | ~u32(position);
  }
  static EF_INLINE i64 result(i64 key, Finish) { return ~u32(key); }
};

// Along a run it is quicker to find the extreme, and then to look for it.
template <class Op, bool LARGEST>
struct Locating : Plain<Keys<LARGEST>> {
  static constexpr bool HAS_SHORT_RUNS = true;

  static EF_INLINE i64 key_of(float extreme, const float* in, i64 length, i64 position) {
    u32 found = 0;
    i64 first = -LANES;
    while (!found && (first += LANES) < length) {
      const vfloat x = load(in + first, length - first, Op::identity());
      found = lanes_of(extreme != extreme ? x != x : x == extreme);
    }
    return Keys<LARGEST>::term(extreme,
                               position + lesser(first + __builtin_ctz(found | 1u << LANES), length - 1));
  }

  static EF_INLINE i64 run(i64 total, const float* in, i64 stride, i64 length, i64 position) {
    if (stride != 1) return Plain<Keys<LARGEST>>::run(total, in, stride, length, position);
    return greater(total, key_of(InVectors<Op>::run(Op::identity(), in, 1, length, 0), in, length, position));
  }

  static EF_INLINE void short_runs(i64* totals, const float* in, i64 step, i64 length) {
    double extremes[LANES];
    InVectors<Op>::short_runs(extremes, in, step, length);
    for (int k = 0; k < LANES; ++k) totals[k] = key_of(extremes[k], in + k * step, length, 0);
  }
};

// Of float32, in double. Each block is centred on its own mean while it is in the cache, and so a large mean
// costs no precision, and equal elements give exactly 0.
struct Variance {
  using In = float;
  using Out = float;
  using Sums = Plain<Adding<float, float, double>>;
  static constexpr bool MAY_OVERFLOW = false, HAS_SHORT_RUNS = false;
  static constexpr i64 BLOCK = 2048, BLOCK_ROWS = 32;

  struct Total {
    double count, mean, squares;  // of the deviations
  };

  static EF_INLINE Total identity() { return {}; }
  static EF_INLINE double result(Total total, Finish finish) { return finish.in_full(total.squares); }
  static EF_INLINE Total join(Total a, Total b) {
    if (!a.count) return b;
    const double count = a.count + b.count, gap = b.mean - a.mean, shift = gap * (b.count / count);
    return {count, a.mean + shift, a.squares + b.squares + gap * shift * a.count};
  }

  static EF_INLINE Total run(Total total, const float* in, i64 stride, i64 length, i64) {
    const auto of_block = [](i64 count, auto read) __attribute__((always_inline)) {
      const double mean = Sums::over(0, count, read) / count;
      return Total{double(count), mean,
                   Sums::over(0, count, [=](i64 i) { return Squares::term(read(i) - mean, i); })};
    };
    for (i64 first = 0; first < length; first += BLOCK) {
      const i64 count = lesser(BLOCK, length - first);
      const float* block = in + first * stride;
      total = join(total, stride == 1 ? of_block(count, [=](i64 i) -> double { return block[i]; })
                                      : of_block(count, [=](i64 i) -> double { return block[i * stride]; }));
    }
    return total;
  }

  static void rows(Total* totals, i64 width, const float* in, i64 step, i64 stride, i64 rows, i64) {
    double means[STRIP], squares[STRIP];
    for (i64 first = 0; first < rows; first += BLOCK_ROWS) {
      const i64 count = lesser(BLOCK_ROWS, rows - first);
      const float* block = in + first * stride;
      for (i64 c = 0; c < width; ++c) means[c] = squares[c] = 0;
      Sums::rows(means, width, block, step, stride, count, 0);
      for (i64 c = 0; c < width; ++c) means[c] /= count;
      for (i64 r = 0; r < count; ++r)
        for (i64 c = 0; c < width; ++c)
          squares[c] += Squares::term(block[r * stride + c * step] - means[c], r);
      for (i64 c = 0; c < width; ++c) totals[c] = join(totals[c], {double(count), means[c], squares[c]});
    }
  }
};

}  // namespace
}  // namespace ef
