// Casts over adjacent elements: between float32 and bfloat16, which is its upper half, and of float8.
#include "common/functors.h"
#include "cpu/strided.h"

using namespace ef;

EF_KERNEL(from_bfloat16, u32* __restrict out, const unsigned short* __restrict in, i64 size, int threads) {
  parallel_for(size, 2 * GRAIN, threads, [=](i64 begin, i64 end) {
#pragma omp simd
    for (i64 i = begin; i < end; ++i) out[i] = u32(in[i]) << 16;
  });
}

// Rounds to nearest, ties to even. Rounding could carry a NaN into infinity, so NaN is made quiet instead.
EF_KERNEL(to_bfloat16, unsigned short* __restrict out, const u32* __restrict in, i64 size, int threads) {
  parallel_for(size, 2 * GRAIN, threads, [=](i64 begin, i64 end) {
#pragma omp simd
    for (i64 i = begin; i < end; ++i) {
      const u32 bits = in[i], rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
      out[i] = ((bits & 0x7fffffffu) > 0x7f800000u ? bits | 0x400000u : rounded) >> 16;
    }
  });
}

namespace {

template <class Out, class In>
void look_up_all(void* results, const void* sources, const void* entries, i64 size, int threads) {
  parallel_for(size, GRAIN, threads, [=](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      In bits;
      __builtin_memcpy(&bits, static_cast<const char*>(sources) + i * sizeof(In), sizeof(In));
      const u32 place = sizeof(In) == 4 ? u32(bits) >> 16 | ((bits & 0xffffu) != 0) : bits;
      __builtin_memcpy(static_cast<char*>(results) + i * sizeof(Out), static_cast<const Out*>(entries) + place,
                       sizeof(Out));
    }
  });
}

}  // namespace

// By a table of eagerflow/_backends/float8.py. One side has one byte, and the other at most four.
EF_KERNEL(look_up, void* out, const void* in, const void* table, i64 size, int out_bytes, int in_bytes,
          int threads) {
  using u8 = unsigned char;
  using u16 = unsigned short;
  const auto loop = in_bytes == 4    ? look_up_all<u8, u32>
                    : in_bytes == 2  ? look_up_all<u8, u16>
                    : out_bytes == 4 ? look_up_all<u32, u8>
                    : out_bytes == 2 ? look_up_all<u16, u8>
                                     : look_up_all<u8, u8>;
  loop(out, in, table, size, threads);
}
