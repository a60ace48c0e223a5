// What Python asks of the library as a whole.
#include "common/transcendental.h"
#include "cpu/gemm/tile.h"
#include "cpu/spec.h"

using namespace ef;

EF_CONSTANT(PLAN_ROOM, ef::PLAN_ROOM)
EF_CONSTANT(VECTOR_BYTES, sizeof(vfloat))

// For `library.can("name")`.
EF_CONSTANT(can_fuse_multiply_add, FUSES)
EF_CONSTANT(can_multiply_bfloat16, multiplies_pairs())

// The best instruction set that this processor runs: 0 the baseline, 1 AVX2, 2 AVX-512.
EF_EXPORT(int, best_isa, void) {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;  // F16C is older than both
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return avx512 ? 2 : 1;
#else
  return 0;
#endif
}
