// Vectors as wide as the instruction set being compiled for. Arithmetic, comparisons, `mask ? a : b`
// and `v[lane]` are the compiler's own, and mix with scalars. Include cpu.h, not this file.
#pragma once

#include "common/scalar.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

// Before a loop whose turns do not touch each other's memory. The second is for one of a few turns, which Clang
// would unroll before it looks for vectors.
#ifdef __clang__
#define EF_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define EF_AS_VECTORS _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#else
#define EF_INDEPENDENT _Pragma("GCC ivdep")
#define EF_AS_VECTORS _Pragma("omp simd")
#endif

namespace ef {

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

// What the instruction set can do. Loops are chosen by these, and by features.h.
#if defined(__AVX512F__)
constexpr bool MASKS_MOVES = true;  // part of a vector is loaded or stored as cheaply as all of it
#else
constexpr bool MASKS_MOVES = false;
#endif
#if defined(__AVX2__) || defined(__aarch64__)
constexpr bool SHUFFLES_BY_REGISTER = true, CONVERTS_FLOAT16 = true;
constexpr bool KEPT_SMALL = false;
#else
constexpr bool SHUFFLES_BY_REGISTER = false, CONVERTS_FLOAT16 = false;
constexpr bool KEPT_SMALL = true;  // few processors run this copy, so it has fewer loops, which shortens the build
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef i32 vint __attribute__((vector_size(4 * LANES)));  // also what a comparison gives: -1 or 0
typedef u32 vuint __attribute__((vector_size(4 * LANES)));
typedef float vfloat_unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

}  // namespace ef

#ifdef __x86_64__
#include "cpu/x86.h"
#endif

namespace ef {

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
#if defined(__AVX512F__)
  return x86::load_first(from, count, splat(rest));
#elif defined(__AVX2__)
  const vint mask = lane_index() < i32(count);
  return mask ? x86::load_masked(from, mask) : splat(rest);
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
#if defined(__AVX512F__)
  x86::store_first(to, x, count);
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

// Lane i gets lane `order[i] % (2 * LANES)` of the two vectors side by side.
EF_INLINE vfloat shuffled(vfloat low, vfloat high, vint order) {
#if defined(__AVX2__)
  return x86::permuted(low, high, order);
#elif defined(__clang__)
#ifdef __aarch64__
  if (!__builtin_constant_p(order[0] + order[1] + order[2] + order[3])) {
    const vuint bytes = ((vuint)order & 7) * 0x04040404 + 0x03020100;
    return (vfloat)vqtbl2q_u8(uint8x16x2_t{{(uint8x16_t)low, (uint8x16_t)high}}, (uint8x16_t)bytes);
  }
#endif
  const auto both = __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
  return vfloat{both[order[0] & 7], both[order[1] & 7], both[order[2] & 7], both[order[3] & 7]};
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

#ifdef EF_X86
EF_INLINE vfloat at_most(vfloat x, float limit) { return EF_X86(min, ps, splat(limit), x); }
EF_INLINE vfloat at_least(vfloat x, float limit) { return EF_X86(max, ps, splat(limit), x); }
EF_INLINE vfloat sqrt(vfloat x) { return EF_X86(sqrt, ps, x); }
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
#if defined(__x86_64__)
  return x86::sign_bits(holds);
#elif defined(__aarch64__)
  return vaddvq_u32((uint32x4_t)((holds >> 31) & vint{1, 2, 4, 8}));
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
#if defined(__x86_64__)
    return x86::even_products((vint)x, vint{} + i32(b));
#elif defined(__aarch64__)
    return (vwide)vmull_n_u32(vmovn_u64((uint64x2_t)x), b);
#else
    return (x & 0xffffffffull) * u64(b);
#endif
  };
  const vwide even = even_lanes_times_b((vwide)a), odd = even_lanes_times_b((vwide)a >> 32);
  high = (vuint)((even >> 32) | (odd & 0xffffffff00000000ull));
  low = (vuint)((even & 0xffffffffull) | (odd << 32));
}

}  // namespace ef
