// The rest of <math.h> for `float` on a GPU, and for `vfloat` and `vdouble`, to a few units in the last
// place. What needs a fused multiply-add that the processor lacks, and the rare lane that is out of range,
// goes to the C library.
#pragma once

#include "common/functors.h"

#ifdef __CUDACC_RTC__
#define EF_LIBM(name) ::name
#else
#define EF_LIBM(name) __builtin_##name
#endif

namespace ef {

#if defined(__CUDACC_RTC__) || defined(__FMA__) || defined(__aarch64__)
constexpr bool FUSES = true;
#else
constexpr bool FUSES = false;
#endif

constexpr double PI = 3.141592653589793, LN2 = 0.6931471805599453, LN10 = 2.302585092994046;

// a b + c, rounded once.
template <class T>
EF_INLINE T fused(T a, T b, T c) {
#ifdef __CUDACC_RTC__
  return ::fmaf(a, b, c);
#elif defined(__AVX2__)
  return x86::fused(a, b, c);
#elif defined(__aarch64__)
  if constexpr (HAS_DOUBLES<T>) return (T)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
  else return (T)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
  for (u32 lane = 0; lane < sizeof(T) / sizeof(LaneOf<T>); ++lane)
    c[lane] =
        HAS_DOUBLES<T> ? __builtin_fma(a[lane], b[lane], c[lane]) : __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
#endif
}

// A product that the compiler may not fuse into a later sum, since its rounding error is accounted for.
template <class T>
EF_INLINE T rounded_product(T a, T b) { return fused(a, b, -T{}); }

// `result`, with function(a, b) in the lanes where `wanted` holds.
#ifdef __CUDACC_RTC__
template <class Function>
EF_INLINE float by_lane(float result, bool wanted, float a, float b, Function function) {
  return wanted ? function(a, b) : result;
}
#else
template <class T, class Mask, class Function>
static __attribute__((noinline)) T by_lane(T result, Mask wanted, T a, T b, Function function) {
#pragma GCC unroll 1
  for (u32 lane = 0; lane < sizeof(T) / sizeof(LaneOf<T>); ++lane)
    if (wanted[lane]) result[lane] = function(a[lane], b[lane]);
  return result;
}
#endif

template <class T>
EF_INLINE T with_sign_flipped(T x, decltype(to_bits(x)) bits) {
  return from_bits(to_bits(x) ^ (bits & SIGN_OF<T>));
}

template <class T>
EF_INLINE auto has_sign_bit(T x) { return (to_bits(x) & SIGN_OF<T>) != 0; }

// Rounds as the instruction does: 0 to the nearest, 1 down, 2 up and 3 towards zero.
template <int MODE, class T>
EF_INLINE T whole(T x) {
#if defined(EF_X86) && defined(__AVX2__)
  return x86::rounded<MODE>(x);
#elif defined(__aarch64__) && !defined(__CUDACC_RTC__)
  if constexpr (HAS_DOUBLES<T>) {
    const float64x2_t v = (float64x2_t)x;
    return T(MODE == 0 ? vrndnq_f64(v) : MODE == 1 ? vrndmq_f64(v) : MODE == 2 ? vrndpq_f64(v) : vrndq_f64(v));
  } else {
    const float32x4_t v = (float32x4_t)x;
    return T(MODE == 0 ? vrndnq_f32(v) : MODE == 1 ? vrndmq_f32(v) : MODE == 2 ? vrndpq_f32(v) : vrndq_f32(v));
  }
#else
  return MODE == 0   ? Round::apply(x)
         : MODE == 1 ? Floor::apply(x)
         : MODE == 2 ? Ceil::apply(x)
                     : Trunc::apply(x);
#endif
}
template <class T> EF_INLINE T nearest(T x) { return whole<0>(x); }
template <class T> EF_INLINE T floor(T x) { return whole<1>(x); }
template <class T> EF_INLINE T ceil(T x) { return whole<2>(x); }
template <class T> EF_INLINE T trunc(T x) { return whole<3>(x); }

template <class T>
EF_INLINE T exp2(T x) {
  constexpr float REACH = Encoding<T>::BIAS + Encoding<T>::FRACTION + 2;
  const auto vanishes = x < -REACH;
  return vanishes ? T{} : SplitExp<T>(vanishes ? T{} : at_most(x, REACH), 2).value();
}

template <class T>
EF_INLINE T expm1(T x) {
  const SplitExp<T> e(at_least(at_most(x, EXP_MOST<T>), -40.f));
  return x > 40.f ? e.value() : (x == 0.f ? x : e.fraction * e.power() + (e.power() - 1.f));
}

// n `per_octave` + log(1 + f) `per_unit`. The leading products are exact, so a power of the base gives a
// whole number.
template <class T>
EF_INLINE T log_in_base(T x, double octave_high, double octave_low, double unit_high, double unit_low) {
  const SplitLog<T> split(x);
  const T high = from_bits(to_bits(split.f) & (~BitsOf<T>(0) << (HAS_DOUBLES<T> ? 32 : 12)));
  const T low = (split.f - high) - split.shortfall();
  const T octaves = split.n * LaneOf<T>(octave_high), units = high * LaneOf<T>(unit_high),
          sum = octaves + units;
  const T rest =
      low * LaneOf<T>(unit_high + unit_low) + (high * LaneOf<T>(unit_low) + split.n * LaneOf<T>(octave_low));
  return logarithm_of(x, sum + (((octaves - sum) + units) + rest));
}

template <class T>
EF_INLINE T log2(T x) {
  if constexpr (HAS_DOUBLES<T>) return log_in_base(x, 1, 0, 0x1.71547652p+0, 1.6751713164886512e-10);
  else return log_in_base(x, 1, 0, 0x1.714p+0, 0.00031222838896340733);
}

template <class T>
EF_INLINE T log10(T x) {
  if constexpr (HAS_DOUBLES<T>)
    return log_in_base(x, 0x1.34413508p-2, 1.1451100898021838e-10, 0x1.bcb7b152p-2, 2.5082946711645275e-11);
  else return log_in_base(x, 0x1.344p-2, 4.605038981195214e-06, 0x1.bc8p-2, 0.00021245065325182765);
}

// An angle as some quarter turns, which are the low bits of `turns`, and a rest of at most pi / 4.
template <class T>
struct Angle {
  static constexpr float REACH = HAS_DOUBLES<T> ? 0x1p30f : 0x1p17f;
  decltype(to_bits(T{})) turns;
  T sine, cosine;  // of the rest

  EF_INLINE explicit Angle(T x) {
    const T n = count(x * LaneOf<T>(2 / PI));
    x = fused(n, precise<T>(EF_BY_PRECISION(T, -0x1.921fb6p+0, -0x1.921fb54442d18p+0)), x);
    x = fused(n, precise<T>(EF_BY_PRECISION(T, 0x1.777a5cp-25, -0x1.1a62633145c07p-54)), x);
    expand(fused(n, precise<T>(EF_BY_PRECISION(T, 0x1.ee59dap-50, 0x1.f1976b7ed8fbcp-110)), x));
  }

  // Of x half turns, which are reduced exactly.
  EF_INLINE Angle(T x, int /* half turns */) {
    x -= 2.f * trunc(x * 0.5f);
    expand((x - 0.5f * count(x + x)) * LaneOf<T>(PI));
  }

  EF_INLINE T count(T quarters) {
    const T shifted = quarters + SplitExp<T>::ROUNDER;
    turns = to_bits(shifted);
    return shifted - SplitExp<T>::ROUNDER;
  }

  EF_INLINE void expand(T r) {
    const T z = r * r;
    if constexpr (HAS_DOUBLES<T>) {
      sine = polynomial(z, -0.16666666666666666, 0.008333333333333331, -0.0001984126984126402,
                        2.7557319218542833e-06, -2.5052105961377e-08, 1.605848950955874e-10,
                        -7.584263996034166e-13);
      cosine = polynomial(z, 1, -0.5, 0.041666666666666664, -0.001388888888888707, 2.4801587298282115e-05,
                          -2.755731702592346e-07, 2.0876096058995368e-09, -1.1379086634729478e-11);
    } else {
      sine = polynomial(z, -0.166666667f, 0.00833333169f, -0.000198399896f, 2.72375772e-06f);
      cosine = polynomial(z, 1, -0.5f, 0.0416666644f, -0.00138882549f, 2.45377508e-05f);
    }
    sine = sine * z * r + r;
  }

  // The sine of the whole angle, after some more quarter turns.
  EF_INLINE T sin(u32 more = 0) const {
    const auto quadrant = turns + more;
    return with_sign_flipped((quadrant & 1) != 0 ? cosine : sine, quadrant << (8 * sizeof(BitsOf<T>) - 2));
  }
  EF_INLINE T cos() const { return sin(1); }
  EF_INLINE T tan() const { return ((turns & 1) != 0 ? -cosine : sine) / ((turns & 1) != 0 ? sine : cosine); }
};

#define EF_CIRCULAR(name, keeps_zero)                                                   \
  template <class T>                                                                    \
  EF_INLINE T name(T x) {                                                               \
    const auto exactly = [](double x, double) { return EF_LIBM(name)(x); };            \
    if constexpr (!FUSES) return by_lane(x, x == x, x, x, exactly);                     \
    const T result = keeps_zero ? (x == 0.f ? x : Angle<T>(x).name()) : Angle<T>(x).name(); \
    const auto far = abs(x) > Angle<T>::REACH;                                          \
    return __builtin_expect(any(far), 0) ? by_lane(result, far, x, x, exactly) : result; \
  }
EF_CIRCULAR(sin, true)
EF_CIRCULAR(cos, false)
EF_CIRCULAR(tan, true)
#undef EF_CIRCULAR

// So many quarters of pi, plus a small x.
template <class T>
EF_INLINE T eighths_plus(T eighths, T x) {
  constexpr double HIGH =
      HAS_DOUBLES<T> ? 0x1.921fb54442d18p-1 : 0x1.921fbp-1;  // short enough for exact products
  constexpr double LOW = HAS_DOUBLES<T> ? 0x1.1a62633145c07p-55 : PI / 4 - HIGH;
  return eighths * LaneOf<T>(HIGH) + (eighths * LaneOf<T>(LOW) + x);
}

// The angle of a point with no negative coordinate, as some eighths of a turn and a rest.
template <class T>
struct Direction {
  T eighths, rest;

  EF_INLINE Direction(T y, T x) {
    const auto steep = y > x;
    const T less = steep ? x : y, more = steep ? y : x;
    const auto diagonal = less > more * 0.41421356f;
    const T t = (diagonal ? less - more : less) / (diagonal ? less + more : more), z = t * t;
    if constexpr (HAS_DOUBLES<T>)
      rest = polynomial(z, -0.3333333333333333, 0.19999999999995513, -0.1428571428466518, 0.11111111015146714,
                        -0.0909090457366906, 0.07692183087342026, -0.06664509989818045, 0.058581362519061465,
                        -0.05085383488842831, 0.03922974453661223, -0.019174543572021332);
    else rest = polynomial(z, -0.333333318f, 0.199995402f, -0.142639464f, 0.107436316f, -0.0645159726f);
    rest = rest * z * t + t;
    rest = steep ? -rest : rest;
    eighths = diagonal ? constant<T>(1) : (steep ? constant<T>(2) : T{});
  }
};

template <class T>
EF_INLINE T atan(T x) {
  const Direction<T> direction(abs(x), constant<T>(1));
  return with_sign(eighths_plus(direction.eighths, direction.rest), x);
}

template <class T>
EF_INLINE T atan2(T y, T x) {
  T rise = abs(y), run = abs(x);
  const T sum = rise + run;
  if (__builtin_expect(any((sum == infinity<T>()) | (sum < SMALLEST_NORMAL)), 0)) {
    const auto endless = (rise == infinity<T>()) & (run == infinity<T>());
    const T scale = sum == infinity<T>() ? constant<T>(0.25f) : constant<T>(1);
    rise = endless ? constant<T>(1) : rise * scale,
    run = endless | (sum == 0.f) ? constant<T>(1) : run * scale;
  }
  const Direction<T> direction(rise, run);
  const auto behind = has_sign_bit(x);
  return with_sign(eighths_plus(behind ? 4.f - direction.eighths : direction.eighths,
                                behind ? -direction.rest : direction.rest), y);
}

// asin(|x|) up to one half, and beyond it acos(|x|) / 2.
template <class T>
EF_INLINE T reduced_asin(T x) {
  const auto near = abs(x) <= 0.5f;
  const T z = near ? x * x : 0.5f - 0.5f * abs(x), s = near ? abs(x) : sqrt(z);
  T series;
  if constexpr (HAS_DOUBLES<T>)
    series = polynomial(z, 0.16666666666666669, 0.07499999999998433, 0.04464285714635543,
                        0.030381944138531247, 0.02237217294214989, 0.017352392720869973, 0.013971212973552933,
                        0.011479177415184906, 0.01032281435018578, 0.005457506718640358, 0.01740087944269402,
                        -0.014851887071247204, 0.028757851367421566);
  else
    series = polynomial(z, 0.166666663f, 0.0750009454f, 0.0445994015f, 0.0311006627f, 0.0171492384f,
                        0.0336908472f);
  return series * z * s + s;
}

template <class T>
EF_INLINE T asin(T x) {
  const T reduced = reduced_asin(x);
  return with_sign(abs(x) <= 0.5f ? reduced : eighths_plus(constant<T>(2), -2.f * reduced), x);
}

template <class T>
EF_INLINE T acos(T x) {
  const T reduced = with_sign(reduced_asin(x), x);
  const auto near = abs(x) <= 0.5f;
  return eighths_plus(near ? constant<T>(2) : (x < 0.f ? constant<T>(4) : T{}),
                      near ? -reduced : reduced + reduced);
}

template <class T>
EF_INLINE T sinh(T x) {
  const SplitExp<T> e(at_most(abs(x), EXP_MOST<T> + 1));
  const T half = e.times_power(e.fraction * 0.5f + 0.5f), expm1 = e.fraction * e.power() + (e.power() - 1.f);
  return with_sign(abs(x) > 20.f ? half : 0.5f * expm1 + 0.25f * expm1 / half, x);
}

template <class T>
EF_INLINE T cosh(T x) {
  const SplitExp<T> e(at_most(abs(x), EXP_MOST<T> + 1));
  const T half = e.times_power(e.fraction * 0.5f + 0.5f);
  return half + 0.25f / at_most(half, 1e30f);
}

// log(1 + `moderate`), unless `x` is so large that it is log(2x).
template <class T>
EF_INLINE T log_of_double(T x, T moderate) {
  const auto large = x > 0x1p53f;
  return log1p(large ? x : moderate) + (large ? precise<T>(LN2) : T{});
}

template <class T>
EF_INLINE T asinh(T x) {
  const T size = abs(x), square = size * size;
  return with_sign(log_of_double(size, size + square / (1.f + sqrt(square + 1.f))), x);
}

template <class T>
EF_INLINE T acosh(T x) {
  const T excess = x - 1.f;
  return x < 1.f ? undefined<T>() : log_of_double(x, excess + sqrt(excess * excess + 2.f * excess));
}

template <class T>
EF_INLINE T atanh(T x) { return with_sign(0.5f * log1p(2.f * abs(x) / (1.f - abs(x))), x); }

template <class T>
EF_INLINE T hypot(T a, T b) {
  constexpr auto LARGE = EF_BY_PRECISION(T, 0x1p50, 0x1p500), SHRINK = EF_BY_PRECISION(T, 0x1p-90, 0x1p-700);
  const T size = abs(a) + abs(b);
  const auto usual = (size < LARGE) & ((size > 1 / LARGE) | (size == 0.f));
  const T plain = sqrt(a * a + b * b);
  if (__builtin_expect(!any(!usual), 1)) return plain;
  const T scale = precise<T>(SHRINK), factor = size > 1.f ? scale : 1.f / scale, x = a * factor,
          y = b * factor;
  const auto endless = (abs(a) == infinity<T>()) | (abs(b) == infinity<T>());
  return usual ? plain : (endless ? infinity<T>() : sqrt(x * x + y * y) / factor);
}

// x^y for a positive finite x. The logarithm is carried as the sum of two numbers, since y magnifies its
// error.
template <class T>
EF_INLINE T positive_pow(T x, T y) {
  const SplitLog<T> split(x);
  const T f = split.f, divisor = f + 2.f, inverse = 1.f / divisor, s = rounded_product(f, inverse);
  const T s_low = fused(-s, f, fused(s, constant<T>(-2), f)) * inverse, z = rounded_product(s, s);
  const T octaves = split.n * LN2_HIGH<T>, cube = rounded_product(s, z);
  T high = octaves + 2.f * s, low = ((octaves - high) + 2.f * s) + split.n * LN2_LOW<T>, series;
  low += s_low * polynomial(z, 2, 2, 2);
  if constexpr (HAS_DOUBLES<T>) {
    const T third = precise<T>(2. / 3), term = rounded_product(cube, third), sum = high + term;
    const T cube_low = fused(s, z, -cube) + s * fused(s, s, -z);
    low +=
        ((high - sum) + term) + (fused(cube, third, -term) + cube_low * third + cube * 3.700743415417188e-17);
    high = sum;
    series = z * polynomial(z, 0.4, 0.28571428571429364, 0.22222222221655885, 0.18181818335392802,
                            0.1538459496251843, 0.1333480469384731, 0.11706236339491202, 0.1172317862387656);
  } else {
    series = polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11);
  }
  low += cube * series;
  const T logarithm = high + low, power = rounded_product(y, logarithm);
  const T power_low = fused(y, logarithm, -power) + y * ((high - logarithm) + low);
  const auto vanishes = power < EXP_LEAST<T>;
  const SplitExp<T> e(vanishes ? T{} : at_most(power, EXP_MOST<T>));
  const T correction = abs(power) < -EXP_LEAST<T> ? power_low : T{};
  return vanishes ? T{} : e.times_power((correction * e.fraction + correction + e.fraction) + 1.f);
}

template <class T>
EF_INLINE T pow(T x, T y) {
  if constexpr (!FUSES)
    return by_lane(x, T{} == T{}, x, y, [](double x, double y) { return EF_LIBM(pow)(x, y); });
  const T size = abs(x), one = constant<T>(1);
  T result = positive_pow(size, y);
  if (!any(!((x > 0.f) & (x + abs(y) < infinity<T>())))) return result;
  const auto extreme = (size == 0.f) | (size == infinity<T>()) | (abs(y) == infinity<T>());
  result = extreme ? ((size > 1.f) == (y > 0.f) ? infinity<T>() : T{}) : result;
  result = size == 1.f ? one : result;
  const auto is_whole = trunc(y) == y;
  result = is_whole & (trunc(y * 0.5f) != y * 0.5f) ? with_sign(result, x) : result;
  const auto invalid = (x != x) | (y != y) | ((x < 0.f) & (size < infinity<T>()) & !is_whole);
  return (y == 0.f) | (x == 1.f) ? one : (invalid ? undefined<T>() : result);
}

// Exact. A quotient that was rounded up to a whole number leaves a negative rest.
template <class T>
EF_INLINE T fmod(T a, T b) {
  const auto exactly = [](double a, double b) { return EF_LIBM(fmod)(a, b); };
  if constexpr (!FUSES) return by_lane(a, T{} == T{}, a, b, exactly);
  const T quotient = trunc(abs(a) / abs(b)), rest = fused(-quotient, abs(b), abs(a));
  const T result = with_sign(rest < 0.f ? rest + abs(b) : rest, a);
  const auto hard = (quotient >= NO_FRACTION<T>) | (abs(b) == infinity<T>());
  return __builtin_expect(any(hard), 0) ? by_lane(result, hard, a, b, exactly) : result;
}

}  // namespace ef
