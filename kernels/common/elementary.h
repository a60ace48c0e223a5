// Elementary functions of float32, without branches, to a few units in the last place.
// The polynomials are minimax fits on the ranges named beside them.
#pragma once

#include "common/scalar.h"

namespace ef {

constexpr u32 SIGN_BIT = 0x80000000u;
constexpr float SMALLEST_NORMAL = 1.17549435e-38f;
constexpr float LN2_HIGH = 0.693359375f;  // short enough that its product with an exponent is exact
constexpr float LN2_LOW = -2.12194440e-4f;

template <class T>
EF_INLINE T abs(T x) { return from_bits(to_bits(x) & ~SIGN_BIT); }

// `magnitude`, which is not negative, with the sign of `sign`.
template <class T>
EF_INLINE T with_sign(T magnitude, T sign) {
  return from_bits(to_bits(magnitude) | (to_bits(sign) & SIGN_BIT));
}

// NaN in either argument passes through.
template <class T>
EF_INLINE T maximum(T a, T b) { return b != b ? b : (b > a ? b : a); }
template <class T>
EF_INLINE T minimum(T a, T b) { return b != b ? b : (b < a ? b : a); }

// c0 + c1 x + c2 x^2 + ...
template <class T, class... Rest>
EF_INLINE T polynomial([[maybe_unused]] T x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return constant<T>(c0);
  else return polynomial(x, rest...) * x + c0;
}

// Writes e^x as 2^n (1 + fraction), for |x| < 170.
template <class T>
struct SplitExp {
  T fraction;
  decltype(to_bits(T{})) biased;  // n + 254: the sum of the exponent fields of two halves of 2^n

  EF_INLINE explicit SplitExp(T x) {
    constexpr float ROUNDER = 12582912.f;  // 1.5 * 2^23: adding it leaves the nearest integer in the low bits
    const T shifted = x * 1.44269504f + ROUNDER;
    const T n = shifted - ROUNDER;
    const T r = x - n * LN2_HIGH - n * LN2_LOW;  // |r| <= ln(2) / 2
    fraction = r * (r * polynomial(r, 0.5f, 0.166665435f, 0.0416662805f, 0.00836660154f, 0.0013946481f)) + r;
    biased = to_bits(shifted) - (to_bits(ROUNDER) - 254u);
  }
};

template <class T>
EF_INLINE T exp(T x) {
  // A product that underflows is slow on many processors, and masked scores are full of -inf.
  const auto vanishes = x < -104.f;
  const SplitExp<T> e(vanishes ? T{} : at_most(x, 89.f));
  // Scaling in two halves reaches both the subnormals and infinity.
  const auto half = e.biased >> 1;
  const T result = (e.fraction + 1.f) * from_bits(half << 23) * from_bits((e.biased - half) << 23);
  return vanishes ? T{} : result;
}

template <class T>
EF_INLINE T log(T x) {
  constexpr u32 SQRT_HALF = 0x3f3504f3u, MANTISSA = 0x007fffffu;
  const auto subnormal = x < SMALLEST_NORMAL;
  const auto bits = to_bits(subnormal ? x * 8388608.f : x) + (to_bits(1.f) - SQRT_HALF);
  const T n = to_float(bits >> 23) - (subnormal ? constant<T>(150.f) : constant<T>(127.f));
  const T f = from_bits((bits & MANTISSA) + SQRT_HALF) - 1.f;  // x = 2^n (1 + f), 1 + f within sqrt(2) of 1
  const T s = f / (f + 2.f), z = s * s;                        // log(1 + f) = 2 atanh(s), and 2s = f - sf
  const T series = z * polynomial(z, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  const T result = n * LN2_HIGH + (f - (s * (f - series) - n * LN2_LOW));
  const T not_positive = x == 0.f ? -infinity<T>() : constant<T>(from_bits(0x7fc00000u));
  return x > 0.f ? (x < infinity<T>() ? result : x) : not_positive;
}

// log(base + x), with what the sum rounds off restored.
template <class T>
EF_INLINE T log_of_sum(T base, T x) {
  const T sum = base + x;
  return log(sum) + (abs(x) < base ? (x - (sum - base)) / sum : T{});
}

template <class T>
EF_INLINE T log1p(T x) { return log_of_sum(constant<T>(1.f), x); }

template <class T>
EF_INLINE T tanh(T x) {
  const SplitExp<T> e(at_most(abs(x), 10.f) * 2.f);
  const T scale = from_bits((e.biased - 127u) << 23);
  const T expm1 = e.fraction * scale + (scale - 1.f);
  return with_sign(expm1 / (expm1 + 2.f), x);
}

template <class T>
EF_INLINE T sigmoid(T x) {
  const T e = exp(-abs(x));
  return (x < 0.f ? e : constant<T>(1.f)) / (e + 1.f);
}

// P(Z > x) / e^(-x^2 / 2) for a standard normal Z and 0 <= x <= 14.5.
template <class T>
EF_INLINE T scaled_normal_tail(T x) {
  const T t = 1.f / (x * 0.3f + 1.f);
  return t * polynomial(t, 0.119632006f, 0.120712139f, 0.100175954f, 0.127691746f, -0.0520339459f,
                        0.204556704f, -0.156158388f, 0.0354237221f);
}

// The standard normal distribution at x. `cdf` keeps its relative accuracy far into the left tail.
template <class T>
struct Gaussian {
  static constexpr float REACH = 13.f;
  T distance, cdf, pdf;  // `distance` is at most REACH

  EF_INLINE explicit Gaussian(T x) {
    // Beyond REACH both would be subnormal, and would slow every product that they enter.
    distance = at_most(abs(x), REACH);
    const T bell = distance >= REACH ? T{} : exp(distance * distance * -0.5f);
    const T tail = bell * scaled_normal_tail(distance);
    cdf = x < 0.f ? tail : 1.f - tail;
    pdf = bell * 0.398942280f;
  }
};

template <class T>
EF_INLINE T erf(T x) {
  const T distance = at_most(abs(x), 4.f), z = distance * distance;
  const T below_one = distance * polynomial(z, 1.12837911f, -0.37612626f, 0.112835854f, -0.0268538129f,
                                            0.00518832775f, -0.000801019371f, 7.85386073e-05f);
  const T above_one = 1.f - 2.f * exp(-z) * scaled_normal_tail(distance * 1.41421356f);
  return with_sign(distance < 1.f ? below_one : above_one, x);
}

// A smooth function of w = -log(1 - x^2) times x, as in Giles, "Approximating the erfinv function".
template <class T>
EF_INLINE T erfinv(T x) {
  const T w = -log((1.f - x) * (1.f + x));
  const T middle = polynomial(w - 2.5f, 1.50140942f, 0.246640745f, -0.00417767933f, -0.00125373142f,
                              0.000218577745f, -4.38902261e-06f, -3.5222987e-06f, 3.43007749e-07f, 2.79920219e-08f);
  const T tail = polynomial(sqrt(at_least(w, 5.f)) - 3.f, 2.83297692f, 1.0016741f, 0.00943881154f, -0.00762246167f,
                            0.00573990298f, -0.00367338374f, 0.00134851319f, 0.000100887493f, -0.000199680697f);
  return x * (w < 5.f ? middle : (w < infinity<T>() ? tail : w));
}

// sin(pi x) for |x| <= 1/2.
template <class T>
EF_INLINE T sin_pi(T x) {
  return x * polynomial(x * x, 3.14159274f, -5.16770983f, 2.55006981f, -0.598242104f, 0.0775603876f);
}

}  // namespace ef
