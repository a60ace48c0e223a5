// Vectors as wide as the instruction set being compiled for. Arithmetic, comparisons, `mask ? a : b`
// and `v[lane]` are the compiler's own, and mix with scalars. Include cpu.h, not this file.
#pragma once

#include "common/scalar.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

// <immintrin.h> adds most of a second to every object, and GCC has the few builtins needed without it.
#if defined(__x86_64__) && !defined(__clang__)
#define EF_X86_BUILTINS
#endif

namespace ef {

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef i32 vint __attribute__((vector_size(4 * LANES)));  // also what a comparison gives: -1 or 0
typedef u32 vuint __attribute__((vector_size(4 * LANES)));
typedef float vfloat_unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

EF_INLINE vfloat splat(float value) { return constant<vfloat>(value); }
EF_INLINE vuint to_bits(vfloat x) { return (vuint)x; }
EF_INLINE vfloat from_bits(vuint bits) { return (vfloat)bits; }
EF_INLINE vfloat to_float(vuint x) { return __builtin_convertvector((vint)x, vfloat); }

// 0, 1, 2, ...
EF_INLINE vint lane_index() {
#if defined(__AVX512F__)
  return vint{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#elif defined(__AVX2__)
  return vint{0, 1, 2, 3, 4, 5, 6, 7};
#else
  return vint{0, 1, 2, 3};
#endif
}

EF_INLINE vfloat load(const float* from) { return *(const vfloat_unaligned*)from; }
EF_INLINE void store(float* to, vfloat x) { *(vfloat_unaligned*)to = x; }

// Stops the compiler from loading a vector again for each of its uses.
EF_INLINE void keep_in_register([[maybe_unused]] vfloat& x) {
#ifdef __x86_64__
  asm("" : "+v"(x));
#endif
}

// AddressSanitizer does not see masked moves, so it is shown their first and last lane.
template <class T>
EF_INLINE void show_sanitizer([[maybe_unused]] const volatile T* lanes, [[maybe_unused]] i64 count) {
#ifdef __SANITIZE_ADDRESS__
  if (count > 0) (void)lanes[0], (void)lanes[count - 1];
#endif
}

// The first min(count, LANES) lanes. No memory beyond them is touched, and other lanes read as `rest`.
EF_INLINE vfloat load(const float* from, i64 count, float rest = 0) {
  if (count >= LANES) return load(from);
  show_sanitizer(from, count);
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
  return __builtin_ia32_loadups512_mask(from, splat(rest), (1u << count) - 1);
#elif defined(EF_X86_BUILTINS) && defined(__AVX2__)
  const vint mask = lane_index() < i32(count);
  return mask ? __builtin_ia32_maskloadps256((const vfloat*)from, mask) : splat(rest);
#else
  vfloat x = splat(rest);
  for (int lane = 0; lane < LANES - 1; ++lane)
    if (lane < count) x[lane] = from[lane];
  return x;
#endif
}

EF_INLINE void store(float* to, vfloat x, i64 count) {
  if (count >= LANES) return store(to, x);
  show_sanitizer(to, count);
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
  __builtin_ia32_storeups512_mask(to, x, (1u << count) - 1);
#else
  for (int lane = 0; lane < LANES - 1; ++lane)  // AVX2's masked store is slower than this on AMD
    if (lane < count) to[lane] = x[lane];
#endif
}

// Calls body(i, count) for i = 0, LANES, ... below `size`. `count` is the constant LANES but for the
// last call, so `load(p + i, count)` and `store(p + i, x, count)` cost nothing extra in the main loop.
template <class Body>
EF_INLINE __attribute__((flatten)) void for_each_vector(i64 size, Body body) {
  i64 i = 0;
  for (; i + LANES <= size; i += LANES) body(i, i64(LANES));
  if (i < size) body(i, (size - i) & (LANES - 1));
}

// Lane i gets lane `order[i]` of the two vectors side by side.
EF_INLINE vfloat shuffled(vfloat low, vfloat high, vint order) {
#ifdef __clang__
  vfloat result;
  for (int lane = 0; lane < LANES; ++lane)
    result[lane] = (order[lane] < LANES ? low : high)[order[lane] % LANES];
  return result;
#else
  return __builtin_shuffle(low, high, order);
#endif
}

// Folds the lanes into one, pairwise, with `combine(vfloat, vfloat)`.
template <class Combine>
EF_INLINE float fold_lanes(vfloat x, Combine combine) {
#pragma GCC unroll 4
  for (int width = LANES / 2; width > 0; width /= 2) x = combine(x, shuffled(x, x, lane_index() ^ width));
  return x[0];
}

EF_INLINE float sum_lanes(vfloat x) {
  return fold_lanes(x, [](vfloat a, vfloat b) { return a + b; });
}

// Lane i gets `fold_lanes` of vectors[i], which are overwritten.
template <class Combine>
EF_INLINE vfloat fold_each(vfloat (&vectors)[LANES], Combine combine) {
#pragma GCC unroll 4
  for (int width = LANES / 2; width > 0; width /= 2) {
    const vint lanes = lane_index(), near = (lanes & width) != 0 ? (lanes ^ width) + LANES : lanes;
#pragma GCC unroll 8
    for (int k = 0; k < width; ++k) {
      const vfloat low = vectors[k], high = vectors[k + width];
      vectors[k] = combine(shuffled(low, high, near), shuffled(low, high, near + width));
    }
  }
  return vectors[0];
}

// One x86 instruction on every lane. AVX-512 also takes what masked lanes keep, a mask and a rounding mode.
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
#define EF_X86(instruction, ...) __builtin_ia32_##instruction##512_mask(__VA_ARGS__, vfloat{}, -1, 4)
#elif defined(EF_X86_BUILTINS) && defined(__AVX2__)
#define EF_X86(instruction, ...) __builtin_ia32_##instruction##256(__VA_ARGS__)
#elif defined(EF_X86_BUILTINS)
#define EF_X86(instruction, ...) __builtin_ia32_##instruction(__VA_ARGS__)
#endif

#ifdef EF_X86
EF_INLINE vfloat at_most(vfloat x, float limit) { return EF_X86(minps, splat(limit), x); }
EF_INLINE vfloat at_least(vfloat x, float limit) { return EF_X86(maxps, splat(limit), x); }
EF_INLINE vfloat sqrt(vfloat x) { return EF_X86(sqrtps, x); }
#else
EF_INLINE vfloat at_most(vfloat x, float limit) { return limit < x ? splat(limit) : x; }
EF_INLINE vfloat at_least(vfloat x, float limit) { return limit > x ? splat(limit) : x; }
EF_INLINE vfloat sqrt(vfloat x) {
#ifdef __aarch64__
  return (vfloat)vsqrtq_f32((float32x4_t)x);
#else
  for (int lane = 0; lane < LANES; ++lane) x[lane] = sqrt(x[lane]);
  return x;
#endif
}
#endif

// A bit for each lane whose sign bit is set, as it is where a comparison holds.
EF_INLINE u32 lanes_of(vint holds) {
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
  return __builtin_ia32_cvtd2mask512(holds);
#elif defined(EF_X86)
  return EF_X86(movmskps, (vfloat)holds);
#else
  u32 bits = 0;
  for (int lane = 0; lane < LANES; ++lane) bits |= u32(holds[lane] < 0) << lane;
  return bits;
#endif
}

EF_INLINE bool any(vint holds) { return lanes_of(holds); }

EF_INLINE void multiply_wide(vuint a, u32 b, vuint& high, vuint& low) {
  typedef u64 vwide __attribute__((vector_size(4 * LANES)));
  const auto even_lanes_times_b = [b](vwide x) {
    [[maybe_unused]] const vint factor = vint{} + i32(b);
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
    typedef i64 vlong __attribute__((vector_size(64)));
    return (vwide)__builtin_ia32_pmuludq512_mask((vint)x, factor, vlong{}, -1);
#elif defined(EF_X86_BUILTINS) && defined(__AVX2__)
    return (vwide)__builtin_ia32_pmuludq256((vint)x, factor);
#elif defined(EF_X86_BUILTINS)
    return (vwide)__builtin_ia32_pmuludq128((vint)x, factor);
#else
    return (x & 0xffffffffull) * u64(b);
#endif
  };
  const vwide even = even_lanes_times_b((vwide)a), odd = even_lanes_times_b((vwide)a >> 32);
  high = (vuint)((even >> 32) | (odd & 0xffffffff00000000ull));
  low = (vuint)((even & 0xffffffffull) | (odd << 32));
}

}  // namespace ef
