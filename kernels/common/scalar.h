// What a functor may use. A functor is a template over its number type: `float` on a GPU, where
// NVRTC has no standard headers, and `vfloat` on a CPU, where simd.h overloads the same names.
#pragma once

#ifdef __CUDACC_RTC__
#define EF_INLINE __device__ __forceinline__
#else
#define EF_INLINE inline __attribute__((always_inline))
#endif

namespace ef {

using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

#ifdef __CUDACC_RTC__
EF_INLINE u32 to_bits(float x) { return __float_as_uint(x); }
EF_INLINE float from_bits(u32 bits) { return __uint_as_float(bits); }
EF_INLINE float sqrt(float x) { return ::sqrtf(x); }
EF_INLINE double sqrt(double x) { return ::sqrt(x); }
#else
EF_INLINE u32 to_bits(float x) {
  u32 bits;
  __builtin_memcpy(&bits, &x, sizeof bits);
  return bits;
}
EF_INLINE float from_bits(u32 bits) {
  float x;
  __builtin_memcpy(&x, &bits, sizeof x);
  return x;
}
EF_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
EF_INLINE double sqrt(double x) { return __builtin_sqrt(x); }
#endif

// NaN in `x` passes through.
EF_INLINE float at_most(float x, float limit) { return limit < x ? limit : x; }
EF_INLINE float at_least(float x, float limit) { return limit > x ? limit : x; }

// Whether a comparison holds in any lane.
EF_INLINE bool any(bool holds) { return holds; }

// The value of the bits read as a signed integer.
EF_INLINE float to_float(u32 x) { return float(i32(x)); }

// The high and low halves of a 64-bit product.
EF_INLINE void multiply_wide(u32 a, u32 b, u32& high, u32& low) {
  const u64 product = u64(a) * b;
  high = u32(product >> 32);
  low = u32(product);
}

// `value` in every lane of T. Subtracting zero keeps the sign of -0, and costs nothing.
template <class T>
EF_INLINE T constant(float value) { return value - T{}; }

template <class T>
EF_INLINE T infinity() { return constant<T>(from_bits(0x7f800000u)); }

}  // namespace ef

#ifndef __CUDACC_RTC__
#include "cpu/simd.h"
#endif
