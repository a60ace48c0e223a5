// Up to LANES bytes as a vector of integers, and back. GCC would convert them lane by lane.
#pragma once

#include "cpu/cpu.h"

namespace ef {
namespace {

typedef u8 vbyte __attribute__((vector_size(LANES)));

EF_INLINE vint load_bytes(const u8* from, i64 count = LANES) {
#if defined(__AVX512F__)
  show_sanitizer((const char*)from, count);
  return x86::unsigned_bytes(x86::load_first_bytes(from, count));
#else
  vbyte bytes{};
  if (count == LANES) __builtin_memcpy(&bytes, from, LANES);
  else for (int lane = 0; lane < count; ++lane) bytes[lane] = from[lane];
#if defined(__AVX2__)
  return x86::unsigned_bytes((x86::Bytes)x86::Of<i64, 16>{(i64)bytes, 0});
#elif defined(__aarch64__)
  return (vint)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32((u32)bytes))));
#else
  return __builtin_convertvector(bytes, vint);
#endif
#endif
}

// Each of the values lies between 0 and 255.
EF_INLINE void store_bytes(u8* to, vint values, i64 count) {
#if defined(__AVX512F__)
  show_sanitizer((char*)to, count);
  x86::store_low_bytes(to, values, count);
#else
#if defined(__AVX2__)
  const vint bytes = x86::packed_bytes(values);
#elif defined(__aarch64__)
  const uint8x16_t bytes = vqtbl1q_u8((uint8x16_t)values, uint8x16_t{0, 4, 8, 12});
#else
  const vbyte bytes = __builtin_convertvector(values, vbyte);
#endif
  if (count == LANES) __builtin_memcpy(to, &bytes, LANES);
  else for (int lane = 0; lane < count; ++lane) to[lane] = values[lane];
#endif
}

}  // namespace
}  // namespace ef
