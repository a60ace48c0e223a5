// `load` and `store` of half precision, so that one loop on `vfloat` serves float, BFloat16 and Float16.
#pragma once

#include "cpu/half.h"
#include "cpu/spec.h"

namespace ef {
namespace {

using ef::load, ef::store;  // which these would hide

// The first min(count, LANES) elements. No memory beyond them is touched, and other lanes read as `rest`.
template <class Half, class = typename Half::Stored>
EF_INLINE vfloat load(const Half* from, i64 count = LANES, float rest = 0) {
  vhalf bits{};
  if (count >= LANES) return __builtin_memcpy(&bits, from, sizeof bits), Half::read(bits);
#if defined(__AVX512F__)
  show_sanitizer(&from->bits, count);
  bits = x86::load_first_halves(from, count);
#else
  for (int lane = 0; lane < LANES - 1; ++lane)
    if (lane < count) bits[lane] = from[lane].bits;
#endif
  return __builtin_constant_p(rest) && !to_bits(rest) ? Half::read(bits)
         : lane_index() < i32(count)                  ? Half::read(bits)
                                                      : splat(rest);
}

template <class Half, class = typename Half::Stored>
EF_INLINE void store(Half* to, vfloat x, i64 count = LANES) {
  const vhalf bits = Half::make(x);
  if (count >= LANES) return (void)__builtin_memcpy(to, &bits, sizeof bits);
#if defined(__AVX512F__)
  show_sanitizer(&to->bits, count);
  x86::store_first_halves(to, bits, count);
#else
  for (int lane = 0; lane < LANES - 1; ++lane)
    if (lane < count) to[lane].bits = bits[lane];
#endif
}

// One element.
EF_INLINE float read(float x) { return x; }
template <class Half, class = typename Half::Stored>
EF_INLINE float read(Half x) { return Half::read(x.bits); }

EF_INLINE void write(float& to, float x) { to = x; }
template <class Half, class = typename Half::Stored>
EF_INLINE void write(Half& to, float x) { to.bits = Half::make(x); }

EF_INLINE bool computes_in_float(Type type) { return type == FLOAT32 || is_half(type); }

// body(T{}), where T is the element of such a type.
template <class Body>
EF_INLINE auto with_element(Type type, Body body) {
  return type == BFLOAT16 ? body(BFloat16{}) : type == FLOAT16 ? body(Float16{}) : body(float{});
}

}  // namespace
}  // namespace ef
