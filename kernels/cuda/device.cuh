// What the GPU's loops share. NVRTC builds them on first use, with no standard headers.
//
// A kernel is a struct of 8-byte fields, which are its arguments, with a method `run`. Grids and blocks
// have one dimension, and a block is a whole number of warps, at most THREADS threads.
#pragma once

#include "common/functors.h"

namespace ef {

constexpr int THREADS = 256, WARP = 32;

struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };

#ifdef __CUDA_ARCH__  // the tests run these loops on a CPU, and bring their own pair
EF_INLINE float from_half_bits(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
EF_INLINE unsigned short to_half_bits(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

// An element as a number to compute with, and the way back.
template <class T>
EF_INLINE T widen(T x) { return x; }
EF_INLINE float widen(float16 x) { return from_half_bits(x.bits); }
EF_INLINE float widen(bfloat16 x) { return from_bits(u32(x.bits) << 16); }

template <class T, class V>
EF_INLINE void store(T& place, V x) { place = T(x); }
template <class V>
EF_INLINE void store(unsigned char& place, V x) { place = (unsigned char)i64(x); }  // negative floats wrap
template <class V>
EF_INLINE void store(float16& place, V x) { place.bits = to_half_bits(float(x)); }
template <class V>
EF_INLINE void store(bfloat16& place, V x) {
  const u32 bits = to_bits(float(x));
  place.bits = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// An array whose type is known only at run time, by its place in FLOATS of the launcher.
struct Floats {
  void* data;
  int type;

  EF_INLINE float get(i64 i) const {
    return type == 0 ? ((float*)data)[i] : type == 1 ? widen(((float16*)data)[i]) : widen(((bfloat16*)data)[i]);
  }
  EF_INLINE void set(i64 i, float x) const {
    if (type == 0) ((float*)data)[i] = x;
    else if (type == 1) store(((float16*)data)[i], x);
    else store(((bfloat16*)data)[i], x);
  }
};

EF_INLINE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Merged dimensions, innermost first, with the strides of N arrays. Division is far quicker in 32 bits.
template <class Index, int RANK, int N>
struct Dims {
  struct { i64 size, stride[N]; } dims[RANK];

  EF_INLINE void locate(Index position, i64 (&offsets)[N]) const {
#pragma unroll
    for (int k = 0; k < N; ++k) offsets[k] = 0;
#pragma unroll
    for (int d = 0; d < RANK; ++d) {
      const Index size = Index(dims[d].size), outer = d + 1 < RANK ? position / size : 0;
#pragma unroll
      for (int k = 0; k < N; ++k) offsets[k] += i64(position - outer * size) * dims[d].stride[k];
      position = outer;
    }
  }
};

// Combines a value from each thread of the block, and gives all of them the same result.
template <class Reduction>
EF_INLINE float across_block(float x) {
  for (int mask = WARP / 2; mask; mask /= 2) x = Reduction::apply(x, __shfl_xor_sync(0xffffffffu, x, mask));
  if (blockDim.x == WARP) return x;
  __shared__ float of_warp[THREADS / WARP];
  __syncthreads();  // the previous call's readers are done
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = x;
  __syncthreads();
  x = of_warp[0];
  for (u32 warp = 1; warp < blockDim.x / WARP; ++warp) x = Reduction::apply(x, of_warp[warp]);
  return x;
}

// Reduces term(0), ..., term(size - 1), which the threads of the block share out.
template <class Reduction, class Term>
EF_INLINE float over_row(i64 size, Term term) {
  float x = Reduction::identity();
  for (i64 i = threadIdx.x; i < size; i += blockDim.x) x = Reduction::apply(x, term(i));
  return across_block<Reduction>(x);
}

// An index out of range, for the host to raise when it next waits. It lies in the host's memory.
struct Fault {
  i64 limit, index;

  EF_INLINE void report(i64 found, i64 size) { index = found, limit = size; }
};

EF_INLINE float not_a_number() { return from_bits(0x7fc00000u); }

}  // namespace ef
