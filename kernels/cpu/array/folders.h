// What reductions fold, and into what. A `Fold` has the types In, Total and Out, and these functions:
//
//   identity(), join(a, b, how)                              of totals
//   run(total, in, length, position, how)                    a total and a run of adjacent elements
//   rows(totals, width, in, stride, rows, position, how)     the same for the columns of at most STRETCH rows
//   result(total, how)
//   doubtful(total)                                          whether a step may have left its type's range
//
// `position` is that of the first element among all that make the result.
#pragma once

#include <type_traits>

#include "cpu/array/fold_lanes.h"

namespace ef::folds {
namespace {

constexpr i64 BLOCK = 2048;  // elements that stay in the cache from one pass to the next

struct How {
  double divisor, addend;  // a sum of squares gives total / divisor + addend,
  bool root;               // or the root of that
  double order;            // of a norm; or how many a count must reach to give 1, not itself

  template <class Real>
  EF_INLINE Real in_full(Real total) const {
    const Real mean = total / divisor + addend;
    if constexpr (sizeof(Real) > sizeof(double)) return root ? __builtin_sqrtl(mean) : mean;
    else return root ? sqrt(mean) : mean;
  }
};

template <class T>
EF_INLINE bool is_finite(T x) { return x - x == 0; }

template <class T>
EF_INLINE Pack<T> magnitude(Pack<T> x) { return (Pack<T>)((vuint)x & ~(vuint)repeated(-T(0))); }

struct Itself {
  template <class T>
  static EF_INLINE Pack<T> of(Pack<T> x) { return x; }
};
struct Magnitude {
  template <class T>
  static EF_INLINE Pack<T> of(Pack<T> x) { return magnitude<T>(x); }
};
struct UnlessNan {
  template <class T>
  static EF_INLINE Pack<T> of(Pack<T> x) { return x == x ? x : Pack<T>{}; }
};
struct IsNumber {
  template <class T>
  static EF_INLINE Pack<T> of(Pack<T> x) { return x == x ? repeated(T(1)) : Pack<T>{}; }
};
struct IsNonzero {
  template <class T>
  static EF_INLINE Pack<T> of(Pack<T> x) { return x != 0 ? repeated(T(1)) : Pack<T>{}; }
};
struct Square {
  template <class T>
  static EF_INLINE Pack<T> of(Pack<T> x) { return x * x; }
  template <class T>
  static EF_INLINE bool doubtful(double) { return false; }
};

// For a square that may leave T's range. One that would vanish leaves a trace, by which a sum shows it.
struct WatchedSquare {
  template <class T>
  static constexpr T TRACE = sizeof(T) == 4 ? 1e-37 : 1e-300;

  template <class T>
  static EF_INLINE Pack<T> of(Pack<T> x) {
    const Pack<T> size = magnitude<T>(x);
    return x * x + (size < TRACE<T> ? size : repeated(TRACE<T>));
  }
  template <class T>
  static EF_INLINE bool doubtful(double sum) {
    return (sum - sum != 0) | ((sum > 0) & (sum < (sizeof(T) == 4 ? 1e-20 : 1e-260)));
  }
};

struct Fold {
  static constexpr i64 SHORT_RUN = 0;  // the longest that `short_runs` takes
  static constexpr bool LOCATES = false;

  template <class Total>
  static EF_INLINE bool doubtful(const Total&) { return false; }
};

// One `Op` on a `Term` of each element.
template <class InType, class Op, class Term = Itself>
struct Simple : Fold {
  using In = InType;
  using Part = typename Op::Part;
  using Total = typename Op::Total;
  using Out = Part;

  static EF_INLINE Total identity() { return Op::IDENTITY; }
  static EF_INLINE Total join(Total a, Total b, const How&) { return Op::join(a, b); }
  static EF_INLINE Out result(Total total, const How&) { return total; }

  static EF_INLINE Total run(Total total, const In* in, i64 length, i64, const How&) {
    return along<Op>(total, in, length, [](Pack<Part> x) { return Term::template of<Part>(x); });
  }

  static EF_INLINE void rows(Total* totals, i64 width, const In* in, i64 stride, i64 rows, i64, const How&) {
    alignas(64) Part parts[STRIP];
    down<Op>(parts, width, in, stride, rows, [](Pack<Part> x, i64) { return Term::template of<Part>(x); });
    for (i64 c = 0; c < width; ++c) totals[c] = Op::join(totals[c], Total(parts[c]));
  }

  // LANES runs of floats. A sum of less than four vectors has the bits that `run` gives.
  static EF_INLINE void short_runs(Total* totals, const In* in, i64 step, i64 length) {
    vfloat parts[LANES];
    for (vfloat& part : parts) part = splat(Op::IDENTITY);
#pragma GCC unroll 1
    for (i64 i = 0; i < length; i += LANES) {
      const i64 count = length - i;
#pragma GCC unroll 16
      for (int k = 0; k < LANES; ++k) parts[k] = Op::join(parts[k], load(in + k * step + i, count, Op::IDENTITY));
    }
    alignas(64) float all[LANES];
    put(all, fold_each(parts, [](vfloat a, vfloat b) { return Op::join(a, b); }));
    EF_AS_VECTORS
    for (int k = 0; k < LANES; ++k) totals[k] = Op::join(totals[k], Total(all[k]));
  }
};

template <class In, class Real, class Term = Itself>
struct RealSum : Simple<In, Adding<Real, double>, Term> {
  static constexpr i64 SHORT_RUN = __is_same(In, float) && __is_same(Term, Itself) ? 4 * LANES - 1 : 0;

  static EF_INLINE Real result(double total, const How& how) {
    return how.divisor == 1 ? total : total / how.divisor;
  }
  static EF_INLINE bool doubtful(double total) { return !is_finite(total); }
};

template <class Real>
struct NanMean : Fold {
  using In = Real;
  using Out = Real;
  using Sum = Simple<Real, Adding<Real, double>, UnlessNan>;
  using Count = Simple<Real, Adding<Real, double>, IsNumber>;

  struct Total {
    double sum, count;
  };

  static EF_INLINE Total identity() { return {}; }
  static EF_INLINE Total join(Total a, Total b, const How&) { return {a.sum + b.sum, a.count + b.count}; }
  static EF_INLINE Out result(Total total, const How&) { return total.sum / total.count; }
  static EF_INLINE bool doubtful(Total total) { return !is_finite(total.sum); }

  static EF_INLINE Total run(Total total, const In* in, i64 length, i64, const How& how) {
    for (; length > 0; length -= BLOCK, in += BLOCK) {
      const i64 size = lesser(BLOCK, length);
      total = {Sum::run(total.sum, in, size, 0, how), Count::run(total.count, in, size, 0, how)};
    }
    return total;
  }

  static EF_INLINE void rows(Total* totals, i64 width, const In* in, i64 stride, i64 rows, i64, const How& how) {
    double sums[STRIP], counts[STRIP];
    for (i64 c = 0; c < width; ++c) sums[c] = counts[c] = 0;
    Sum::rows(sums, width, in, stride, rows, 0, how), Count::rows(counts, width, in, stride, rows, 0, how);
    for (i64 c = 0; c < width; ++c) totals[c] = join(totals[c], {sums[c], counts[c]}, how);
  }
};

template <class In, class Real, class Term>
struct SquareSum : Simple<In, Adding<Real, double>, Term> {
  using Out = std::conditional_t<__is_same(In, double), double, float>;

  static EF_INLINE Out result(double total, const How& how) { return how.in_full(total); }
  static EF_INLINE bool doubtful(double total) { return Term::template doubtful<Real>(total); }
};

template <class In>
struct Product : Simple<In, Multiplying<double>> {
  using Out = In;

  static EF_INLINE bool doubtful(double total) { return total != total; }  // a zero may have met an overflow
};

template <class In>
struct Count : Simple<In, Adding<In, i64>, IsNonzero> {
  using Out = i64;

  static EF_INLINE i64 result(i64 total, const How& how) { return how.order ? total >= i64(how.order) : total; }
};

template <class In, class Number, bool LARGEST>
struct Extreme : Simple<In, Best<Number, LARGEST>> {
  static constexpr i64 SHORT_RUN = __is_same(In, float) ? 16 * LANES : 0;
};

// The first extreme, and its position.
template <class Number, bool LARGEST>
struct Locating : Fold {
  using In = Number;
  using Out = Number;
  using Op = Best<Number, LARGEST>;
  using Index = std::conditional_t<sizeof(Number) == 4, i32, i64>;
  static constexpr i64 SHORT_RUN = Extreme<In, In, LARGEST>::SHORT_RUN;
  static constexpr bool LOCATES = true;
  static constexpr i64 W = WIDTH<Number>;

  struct Total {
    Number value;
    i64 position;
  };

  static EF_INLINE Total identity() { return {Op::IDENTITY, 0}; }
  static EF_INLINE Total join(Total a, Total b, const How&) { return Op::beats(b.value, a.value) ? b : a; }
  static EF_INLINE Out result(Total total, const How&) { return total.value; }

  // The search ends within the run even if another thread has just changed it.
  static EF_INLINE Total find(Number value, const In* in, i64 length, i64 position) {
    u32 found = 0;
    i64 first = -W;
    while (!found && (first += W) < length) {
      const Pack<Number> x = fetch<Number>(in + first, length - first);
      found = lanes_of((vint)(value != value ? x != x : x == value));
    }
    first = lesser(first + __builtin_ctz(found | 1u << LANES) / (LANES / W), length - 1);
    return {in[first], position + first};
  }

  // It is quicker to find a block's extreme, and to look for it only if it is the best so far.
  static EF_INLINE Total run(Total total, const In* in, i64 length, i64 position, const How&) {
    for (i64 first = 0; first < length; first += BLOCK) {
      const i64 count = lesser(BLOCK, length - first);
      const Number best = along<Op>(Op::IDENTITY, in + first, count, [](Pack<Number> x) { return x; });
      if (Op::beats(best, total.value)) total = find(best, in + first, count, position + first);
    }
    return total;
  }

  static EF_INLINE void short_runs(Total* totals, const In* in, i64 step, i64 length, i64 position) {
    Number best[LANES];
    for (Number& each : best) each = Op::IDENTITY;
    Simple<In, Op>::short_runs(best, in, step, length);
#pragma GCC unroll 1
    for (int k = 0; k < LANES; ++k)
      if (Op::beats(best[k], totals[k].value)) totals[k] = find(best[k], in + k * step, length, position);
  }

  static EF_INLINE void rows(Total* totals, i64 width, const In* in, i64 stride, i64 rows, i64 position,
                             const How&) {
    alignas(64) Number values[STRIP];
    alignas(64) Index places[STRIP];
    for (i64 first = 0; first < rows; first += 8)
      for (i64 c = 0; c < width; c += W) {
        Pack<Number> best = first ? fetch<Number>(values + c) : repeated(Op::IDENTITY);
        Pack<Index> place = first ? fetch<Index>(places + c) : Pack<Index>{}, row = repeated(Index(first));
        const i64 stop = lesser(rows, first + 8);
#pragma GCC unroll 1
        for (i64 r = first; r < stop; ++r, row += 1) {
          const Pack<Number> x = fetch<Number>(in + r * stride + c, width - c);
          if constexpr (IS_REAL<Number>) place = best == best ? (x != x ? row : place) : place;
          place = Op::exceeds(x, best) ? row : place, best = Op::join(x, best);  // of two zeros, the first
        }
        put(values + c, best), put(places + c, place);
      }
    for (i64 c = 0; c < width; ++c) {
      const bool better = Op::beats(values[c], totals[c].value);
      totals[c] = {better ? values[c] : totals[c].value, better ? position + places[c] : totals[c].position};
    }
  }
};

// The mean is origin + offset, where `origin` is near it, and so a large mean costs no precision.
template <class Real>
struct Moments {
  Real count, origin, offset, squares;  // of the deviations

  EF_INLINE Moments with(const Moments& b) const {
    if (!count) return b;
    const Real both = count + b.count, gap = (b.origin - origin) + (b.offset - offset);
    const Real shift = gap * (b.count / both);
    return {both, origin, offset + shift, squares + b.squares + gap * shift * count};
  }
};

// Each block is centred on its own mean while it is in the cache. Equal elements give exactly 0.
template <class Real, class Squaring>
struct Variance : Fold {
  using In = Real;
  using Out = Real;
  using Total = Moments<double>;
  using Sum = Adding<double>;
  using Lanes = Pack<double>;

  static EF_INLINE Total identity() { return {}; }
  static EF_INLINE Total join(const Total& a, const Total& b, const How&) { return a.with(b); }
  static EF_INLINE Out result(const Total& total, const How& how) { return how.in_full(total.squares); }
  static EF_INLINE bool doubtful(const Total& total) { return Squaring::template doubtful<double>(total.squares); }

  // From the sum of the differences from one element, and that of the squared differences from `centre`.
  static EF_INLINE Total of_block(double count, double first, double offset, double centre, double squares) {
    const double rest = offset - (centre - first), own = squares - rest * rest * count;
    return {count, centre, rest, own < 0 ? 0 : own};
  }

  static EF_INLINE Total run(Total total, const In* in, i64 length, i64, const How&) {
    for (; length > 0; length -= BLOCK, in += BLOCK) {
      const i64 count = lesser(BLOCK, length);
      const double first = *in, offset = along<Sum>(0, in, count, [=](Lanes x) { return x - first; }) / count;
      const double centre = first + offset;
      const auto square = [=](Lanes x) { return Squaring::template of<double>(x - centre); };
      total = total.with(of_block(count, first, offset, centre, along<Sum>(0, in, count, square)));
    }
    return total;
  }

  static EF_INLINE void rows(Total* totals, i64 width, const In* in, i64 stride, i64 rows, i64, const How&) {
    alignas(64) double offsets[STRIP], centres[STRIP], squares[STRIP];
    for (i64 c = 0; c < width; c += WIDTH<double>) put(centres + c, fetch<double>(in + c, width - c));
    down<Sum>(offsets, width, in, stride, rows, [&](Lanes x, i64 c) { return x - fetch<double>(centres + c); });
    for (i64 c = 0; c < width; c += WIDTH<double>) {
      put(offsets + c, fetch<double>(offsets + c) / double(rows));
      put(centres + c, fetch<double>(centres + c) + fetch<double>(offsets + c));
    }
    down<Sum>(squares, width, in, stride, rows,
              [&](Lanes x, i64 c) { return Squaring::template of<double>(x - fetch<double>(centres + c)); });
    for (i64 c = 0; c < width; ++c)
      totals[c] = totals[c].with(of_block(rows, in[c], offsets[c], centres[c], squares[c]));
  }
};

// A sum of `Scale::share(x, peak)`, which is 1 for the peak, so that no term overflows and not all vanish.
template <class Real, class Scale>
struct Scaled : Fold {
  using In = Real;
  using Out = Real;
  using Peak = Best<Real, true>;
  using Sum = Adding<Real, double>;
  using Lanes = Pack<Real>;

  // The sum means nothing unless the peak is `Scale::ordinary`.
  struct Total {
    Real peak;
    double sum;

    EF_INLINE void raise(Real to, const How& how) {
      if (!Peak::beats(to, peak)) return;
      sum = Scale::ordinary(peak) ? sum * Scale::share(double(peak), double(to), how) : 0;
      peak = to;
    }
  };

  static EF_INLINE Total identity() { return {Peak::IDENTITY, 0}; }
  static EF_INLINE Total join(Total a, Total b, const How& how) {
    a.raise(b.peak, how), b.raise(a.peak, how);
    return {a.peak, a.sum + b.sum};
  }
  static EF_INLINE Out result(Total total, const How& how) { return Scale::result(total.peak, total.sum, how); }

  static EF_INLINE Total run(Total total, const In* in, i64 length, i64, const How& how) {
    for (; length > 0; length -= BLOCK, in += BLOCK) {
      const i64 count = lesser(BLOCK, length);
      total.raise(along<Peak>(total.peak, in, count, [&](Lanes x) { return Scale::height(x, how); }), how);
      const Lanes peak = repeated(total.peak);
      total.sum = along<Sum>(total.sum, in, count,
                             [&](Lanes x) { return Scale::share(Scale::height(x, how), peak, how); });
    }
    return total;
  }

  static EF_INLINE void rows(Total* totals, i64 width, const In* in, i64 stride, i64 rows, i64, const How& how) {
    alignas(64) Real peaks[STRIP], sums[STRIP];
    down<Peak>(peaks, width, in, stride, rows, [&](Lanes x, i64) { return Scale::height(x, how); });
    for (i64 c = 0; c < width; ++c) totals[c].raise(peaks[c], how), peaks[c] = totals[c].peak;
    down<Sum>(sums, width, in, stride, rows,
              [&](Lanes x, i64 c) { return Scale::share(Scale::height(x, how), fetch<Real>(peaks + c), how); });
    for (i64 c = 0; c < width; ++c) totals[c].sum += sums[c];
  }
};

struct Exponentials {
  static EF_INLINE bool ordinary(double peak) { return is_finite(peak); }
  template <class Lanes>
  static EF_INLINE Lanes height(Lanes x, const How&) { return x; }
  template <class Lanes>
  static EF_INLINE Lanes share(Lanes x, Lanes peak, const How&) { return exp(x - peak); }
  static EF_INLINE double share(double x, double peak, const How&) { return __builtin_exp(x - peak); }
  static EF_INLINE double result(double peak, double sum, const How&) {
    return ordinary(peak) ? peak + __builtin_log(sum) : peak;
  }
};

// Of doubles. With a negative order the smallest magnitude counts most, so the heights are negated.
struct Powers {
  using Lanes = Pack<double>;

  static EF_INLINE bool ordinary(double peak) { return is_finite(peak) && peak != 0; }
  static EF_INLINE Lanes height(Lanes x, const How& how) { return magnitude<double>(x) * (how.order < 0 ? -1. : 1.); }
  template <class T>
  static EF_INLINE T share(T x, T peak, const How& how) {
    if constexpr (__is_same(T, double)) return __builtin_pow(x / peak, how.order);
    else return exp(log(x / peak) * how.order);
  }
  static EF_INLINE double result(double peak, double sum, const How& how) {
    return __builtin_fabs(peak) * (ordinary(peak) ? __builtin_pow(sum, 1 / how.order) : 1);
  }
};

// One element after another in long double, for the rare total that was doubtful in double.
template <class Terms>
struct Slowly : Fold, Terms {
  using In = double;
  using Out = double;
  using typename Terms::Total;

  static EF_INLINE Total run(Total total, const In* in, i64 length, i64, const How& how) {
    for (i64 i = 0; i < length; ++i) total = Terms::join(total, Terms::term(in[i]), how);
    return total;
  }

  static EF_INLINE void rows(Total* totals, i64 width, const In* in, i64 stride, i64 rows, i64, const How& how) {
    for (i64 r = 0; r < rows; ++r)
      for (i64 c = 0; c < width; ++c) totals[c] = Terms::join(totals[c], Terms::term(in[r * stride + c]), how);
  }
};

struct LongSquares {
  using Total = long double;

  static EF_INLINE Total identity() { return 0; }
  static EF_INLINE Total term(Total x) { return x * x; }
  static EF_INLINE Total join(Total a, Total b, const How&) { return a + b; }
  static EF_INLINE double result(Total total, const How& how) { return how.in_full(total); }
};

struct LongProduct {
  using Total = long double;

  static EF_INLINE Total identity() { return 1; }
  static EF_INLINE Total term(Total x) { return x; }
  static EF_INLINE Total join(Total a, Total b, const How&) { return a * b; }
  static EF_INLINE double result(Total total, const How&) { return total; }
};

struct LongVariance {
  using Total = Moments<long double>;

  static EF_INLINE Total identity() { return {}; }
  static EF_INLINE Total term(double x) { return {1, x, 0, x - x}; }
  static EF_INLINE Total join(const Total& a, const Total& b, const How&) { return a.with(b); }
  static EF_INLINE double result(const Total& total, const How& how) { return how.in_full(total.squares); }
};

}  // namespace
}  // namespace ef::folds
