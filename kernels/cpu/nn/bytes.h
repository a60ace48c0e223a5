// Up to LANES bytes as a vector of integers, and back. GCC would convert them lane by lane.
#pragma once

#include "cpu/cpu.h"

namespace ef {
namespace {

typedef u8 vbyte __attribute__((vector_size(LANES)));
typedef char vchar __attribute__((vector_size(16)));

EF_INLINE vint load_bytes(const u8* from, i64 count = LANES) {
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
  show_sanitizer((const char*)from, count);
  const vchar bytes = __builtin_ia32_loaddquqi128_mask((const char*)from, vchar{}, (1u << count) - 1);
  return __builtin_ia32_pmovzxbd512_mask(bytes, vint{}, -1);
#else
  vbyte bytes{};
  if (count == LANES) __builtin_memcpy(&bytes, from, LANES);
  else for (int lane = 0; lane < count; ++lane) bytes[lane] = from[lane];
#if defined(EF_X86_BUILTINS) && defined(__AVX2__)
  typedef i64 vlong __attribute__((vector_size(16)));
  return __builtin_ia32_pmovzxbd256((vchar)vlong{(i64)bytes, 0});
#else
  return __builtin_convertvector(bytes, vint);
#endif
#endif
}

// Each of the values lies between 0 and 255.
EF_INLINE void store_bytes(u8* to, vint values, i64 count) {
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
  show_sanitizer((char*)to, count);
  __builtin_ia32_pmovdb512mem_mask((vchar*)to, values, (1u << count) - 1);
#else
#if defined(EF_X86_BUILTINS) && defined(__AVX2__)
  const auto halves = __builtin_ia32_packssdw256(values, values);
  const vint bytes = __builtin_shuffle((vint)__builtin_ia32_packuswb256(halves, halves), vint{0, 4});
#else
  const vbyte bytes = __builtin_convertvector(values, vbyte);
#endif
  if (count == LANES) __builtin_memcpy(to, &bytes, LANES);
  else for (int lane = 0; lane < count; ++lane) to[lane] = values[lane];
#endif
}

}  // namespace
}  // namespace ef
