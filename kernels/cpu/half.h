// The two kinds of half precision: reading them as floats, one or a vector at a time, and rounding to them.
#pragma once

#include "common/functors.h"
#include "cpu/cpu.h"

namespace ef {
namespace {

typedef short vhalf __attribute__((vector_size(2 * LANES)));

// Clears some low bits, and sets the next if any was set. A later, coarser rounding is then the only one.
EF_INLINE u64 to_odd(u64 bits, int cleared) {
  const u64 lost = (u64(1) << cleared) - 1;
  return (bits | ((bits & lost) + lost)) & ~lost;
}

// A number as a float on its way to half precision.
template <class T>
inline float nearly(T x) {
  if constexpr (__is_same(T, i64)) return nearly<double>(u64(x >> 53) + 1 > 1 ? i64(to_odd(x, 11)) : x);
  if constexpr (__is_same(T, i32)) return nearly<double>(x);
  if constexpr (__is_same(T, double)) {
    u64 bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    bits = to_odd(bits, 29);
    __builtin_memcpy(&x, &bits, sizeof bits);
  }
  return x;
}

// The upper half of a float. Rounding could carry a NaN into infinity, so NaN is made quiet instead.
struct BFloat16 {
  using Stored = u16;
  Stored bits;

  static EF_INLINE float read(u16 x) { return from_bits(u32(x) << 16); }
  static EF_INLINE vfloat read(vhalf x) {
#if defined(__AVX2__)
    return from_bits(x86::unsigned_halves(x) << 16);
#elif defined(__aarch64__)
    return (vfloat)vshll_n_u16((uint16x4_t)x, 16);
#else
    return from_bits((vuint)__builtin_convertvector(x, vint) << 16);
#endif
  }
  template <class From>
  static EF_INLINE u16 make(From x) {
    const u32 bits = to_bits(nearly(x)), rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
    return ((bits & ~SIGN_BIT) > 0x7f800000u ? bits | 0x400000u : rounded) >> 16;
  }
  static EF_INLINE vhalf make(vfloat x) {
    const vuint bits = to_bits(x), rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
    return __builtin_convertvector((vint)(x != x ? bits | 0x400000u : rounded) >> 16, vhalf);
  }
};

struct Float16 {
  using Stored = u16;
  Stored bits;

  static constexpr u32 REBIAS = (127 - 15) << 23, INFINITE = 0x7c00;

  static EF_INLINE u32 pick(bool first, u32 a, u32 b) {
    return b ^ ((a ^ b) & -u32(first));
  }  // never a branch

  static EF_INLINE float read(u16 x) {
    const u32 size = x & 0x7fffu, normal = (size << 13) + (size >= INFINITE ? 2 * REBIAS : REBIAS);
    return from_bits(pick(size < 0x400, to_bits(to_float(size) * 0x1p-24f), normal) | u32(x & 0x8000u) << 16);
  }

  static EF_INLINE vfloat read(vhalf x) {
#if defined(__AVX2__)
    return x86::from_float16(x);
#elif defined(__aarch64__)
    return (vfloat)vcvt_f32_f16((float16x4_t)x);
#else
    vfloat result;
    for (int lane = 0; lane < LANES; ++lane) result[lane] = read(u16(x[lane]));
    return result;
#endif
  }

  template <class From>
  static EF_INLINE u16 make(From number) {
    const float x = nearly(number);
    const u32 size = to_bits(x) & ~SIGN_BIT, normal = (size - REBIAS + 0xfffu + (size >> 13 & 1u)) >> 13;
    const u32 subnormal = to_bits(from_bits(size) + 0.5f) - to_bits(0.5f);  // whose last place is 2^-24
    const u32 finite = pick(size < to_bits(0x1p-14f), subnormal, normal < INFINITE ? normal : INFINITE);
    return pick(size > 0x7f800000u, INFINITE | 0x200u | (size >> 13 & 0x3ffu), finite) |
           (to_bits(x) >> 16 & 0x8000u);
  }

  static EF_INLINE vhalf make(vfloat x) {
#if defined(__AVX2__)
    return x86::to_float16(x);
#elif defined(__aarch64__)
    return (vhalf)vcvt_f16_f32((float32x4_t)x);
#else
    vhalf result;
    for (int lane = 0; lane < LANES; ++lane) result[lane] = make(x[lane]);
    return result;
#endif
  }
};

}  // namespace
}  // namespace ef
