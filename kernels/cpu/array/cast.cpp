// Casts between float32 and bfloat16, which is its upper half, over adjacent elements.
#include "common/functors.h"
#include "cpu/strided.h"

using namespace ef;

EF_KERNEL(from_bfloat16)(u32* __restrict out, const unsigned short* __restrict in, i64 size, int threads) {
  parallel_for(size, 2 * GRAIN, threads, [=](i64 begin, i64 end) {
#pragma omp simd
    for (i64 i = begin; i < end; ++i) out[i] = u32(in[i]) << 16;
  });
}

// Rounds to nearest, ties to even. Rounding could carry a NaN into infinity, so NaN is made quiet instead.
EF_KERNEL(to_bfloat16)(unsigned short* __restrict out, const u32* __restrict in, i64 size, int threads) {
  parallel_for(size, 2 * GRAIN, threads, [=](i64 begin, i64 end) {
#pragma omp simd
    for (i64 i = begin; i < end; ++i) {
      const u32 bits = in[i], rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
      out[i] = ((bits & 0x7fffffffu) > 0x7f800000u ? bits | 0x400000u : rounded) >> 16;
    }
  });
}
