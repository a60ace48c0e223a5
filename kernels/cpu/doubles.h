// Vectors of float64 and of int64, with the functions that simd.h gives `vfloat`. Include elementary.h.
#pragma once

#include "common/scalar.h"

namespace ef {

constexpr int DOUBLE_LANES = LANES / 2;

typedef double vdouble __attribute__((vector_size(4 * LANES)));
typedef i64 vlong __attribute__((vector_size(4 * LANES)));
typedef u64 vulong __attribute__((vector_size(4 * LANES)));
using vlong_mask = decltype(vdouble{} < vdouble{});

EF_INLINE vulong to_bits(vdouble x) { return (vulong)x; }
EF_INLINE vdouble from_bits(vulong bits) { return (vdouble)bits; }

// Of bits below 2^52.
EF_INLINE vdouble to_float(vulong x) { return from_bits(x | 0x4330000000000000ull) - 0x1p52; }

EF_INLINE bool any(vlong_mask holds) { return any((vint)holds); }

EF_INLINE vdouble load(const double* from) { return (vdouble)load(reinterpret_cast<const float*>(from)); }
EF_INLINE void store(double* to, vdouble x) { store(reinterpret_cast<float*>(to), (vfloat)x); }

// The first min(count, DOUBLE_LANES) lanes. No memory beyond them is touched, and other lanes read as `rest`.
EF_INLINE vdouble load(const double* from, i64 count, double rest = 0) {
  if (count >= DOUBLE_LANES) return load(from);
  const vuint bits = to_bits(load(reinterpret_cast<const float*>(from), 2 * count));
  return (vdouble)(lane_index() < i32(2 * count) ? bits : (vuint)(rest - vdouble{}));
}

EF_INLINE void store(double* to, vdouble x, i64 count) {
  if (count >= DOUBLE_LANES) return store(to, x);
  store(reinterpret_cast<float*>(to), (vfloat)x, 2 * count);
}

#ifdef EF_X86
EF_INLINE vdouble at_most(vdouble x, double limit) { return EF_X86(min, pd, limit - vdouble{}, x); }
EF_INLINE vdouble at_least(vdouble x, double limit) { return EF_X86(max, pd, limit - vdouble{}, x); }
EF_INLINE vdouble sqrt(vdouble x) { return EF_X86(sqrt, pd, x); }
#else
EF_INLINE vdouble at_most(vdouble x, double limit) { return limit < x ? limit - vdouble{} : x; }
EF_INLINE vdouble at_least(vdouble x, double limit) { return limit > x ? limit - vdouble{} : x; }
EF_INLINE vdouble sqrt(vdouble x) {
#ifdef __aarch64__
  return (vdouble)vsqrtq_f64((float64x2_t)x);
#else
  for (int lane = 0; lane < DOUBLE_LANES; ++lane) x[lane] = sqrt(x[lane]);
  return x;
#endif
}
#endif

#if defined(__AVX512F__)
#define EF_SCALES
// x 2^n for a whole n, rounded once.
EF_INLINE vfloat scaled(vfloat x, vfloat n) { return EF_X86(scalef, ps, x, n); }
EF_INLINE vdouble scaled(vdouble x, vdouble n) { return EF_X86(scalef, pd, x, n); }

// x is 2^exponent_of(x) mantissa_of(x), the latter in [1, 2). That is 1 for 0 and infinity, and NaN below 0.
EF_INLINE vfloat exponent_of(vfloat x) { return EF_X86(getexp, ps, x); }
EF_INLINE vdouble exponent_of(vdouble x) { return EF_X86(getexp, pd, x); }
EF_INLINE vfloat mantissa_of(vfloat x) { return x86::mantissa(x); }
EF_INLINE vdouble mantissa_of(vdouble x) { return x86::mantissa(x); }
#endif

}  // namespace ef
