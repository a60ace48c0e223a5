// Vectors of float or double alike, each as wide as a register.
#pragma once

#include "cpu/cpu.h"

#define EF_OUTLINED __attribute__((noinline))
#define EF_UNROLLED _Pragma("GCC unroll 16")

namespace ef {
inline namespace EF_ISA {

// The same element of several matrices, one in each lane. Code that takes an element `E` takes this too.
typedef double Lanes __attribute__((vector_size(4 * LANES)));
typedef i64 LaneBits __attribute__((vector_size(4 * LANES)));

template <class E>
struct Vectors {
  using Type = Lanes;
  using Bits = LaneBits;
};
template <>
struct Vectors<float> {
  using Type = vfloat;
  using Bits = vint;
};
template <class E>
using Vector = typename Vectors<E>::Type;
template <class E>
using Bits = typename Vectors<E>::Bits;

// The elements in a vector.
template <class E>
constexpr i64 WIDTH = sizeof(Lanes) / sizeof(E);
template <class E>
constexpr bool IN_LANES = WIDTH<E> == 1;

template <class E>
EF_INLINE i64 whole_vectors(i64 count) {
  return ceil_div(count, WIDTH<E>) * WIDTH<E>;
}

template <class E>
EF_INLINE Vector<E> get(const E* from) {
  Vector<E> x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}
template <class E>
EF_INLINE void put(E* to, Vector<E> x) {
  typedef Vector<E> Unaligned __attribute__((aligned(4), may_alias));
  *reinterpret_cast<Unaligned*>(to) = x;
}

// The first min(count, WIDTH) elements, and zeros.
template <class T>
EF_INLINE Vector<T> get(const T* from, i64 count) {
  return (Vector<T>)load(reinterpret_cast<const float*>(from), count * i64(sizeof(T) / 4));
}
template <class T>
EF_INLINE void put(T* to, Vector<T> x, i64 count) {
  if (count >= WIDTH<T>) return put(to, x);
  if constexpr (MASKS_MOVES) return store(reinterpret_cast<float*>(to), (vfloat)x, count * i64(sizeof(T) / 4));
  for (int lane = 0; lane < WIDTH<T> - 1; ++lane)
    if (lane < count) to[lane] = x[lane];
}

template <class T>
EF_INLINE Vector<T> spread(T value) {
  return value - Vector<T>{};
}

// 0, 1, 2, ...
template <class T>
EF_INLINE Vector<T> positions() {
  Vector<T> x;
  EF_UNROLLED
  for (int lane = 0; lane < WIDTH<T>; ++lane) x[lane] = lane;
  return x;
}

EF_INLINE vfloat magnitude(vfloat x) { return (vfloat)((vint)x & 0x7fffffff); }
EF_INLINE Lanes magnitude(Lanes x) { return (Lanes)((LaneBits)x & 0x7fffffffffffffff); }
EF_INLINE float magnitude(float x) { return __builtin_fabsf(x); }
EF_INLINE double magnitude(double x) { return __builtin_fabs(x); }

template <class E>
EF_INLINE E larger(E a, E b) {
  return a > b ? a : b;
}

EF_INLINE vfloat root(vfloat x) { return sqrt(x); }
EF_INLINE float root(float x) { return sqrt(x); }
EF_INLINE double root(double x) { return sqrt(x); }
EF_INLINE Lanes root(Lanes x) {
#ifdef EF_X86
  return EF_X86(sqrt, pd, x);
#else
  for (int lane = 0; lane < WIDTH<double>; ++lane) x[lane] = sqrt(x[lane]);
  return x;
#endif
}

EF_INLINE bool in_any_lane(LaneBits holds) { return any((vint)holds); }

// The greatest normal power of two that is at most |x|, or else the least. Dividing by it rounds nothing.
EF_INLINE Lanes power_below(Lanes x) {
  return larger((Lanes)((LaneBits)x & 0x7ff0000000000000), spread(0x1p-1022));
}
EF_INLINE vfloat power_below(vfloat x) { return larger((vfloat)((vint)x & 0x7f800000), spread(0x1p-126f)); }

template <class T>
EF_INLINE T total(Vector<T> x) {
  constexpr int FLOATS = sizeof(T) / 4;
  EF_UNROLLED
  for (int step = LANES / 2; step >= FLOATS; step /= 2)
    x += (Vector<T>)shuffled((vfloat)x, (vfloat)x, lane_index() ^ step);
  return x[0];
}

template <class T>
EF_INLINE Vector<T> spread_lane(Vector<T> x, i64 lane) {
  constexpr int FLOATS = sizeof(T) / 4;
  return (Vector<T>)shuffled((vfloat)x, (vfloat)x, lane_index() % FLOATS + i32(lane % WIDTH<T> * FLOATS));
}

// The elements of the first or the second halves of two vectors, by turns.
template <class T>
EF_INLINE Vector<T> zipped(Vector<T> a, Vector<T> b, int half) {
  constexpr int FLOATS = sizeof(T) / 4;
  const vint element = lane_index() / FLOATS;
  const vint order = (element >> 1) * FLOATS + (element & 1) * LANES + lane_index() % FLOATS;
  return (Vector<T>)shuffled((vfloat)a, (vfloat)b, order + half * (LANES / 2));
}

// The even or the odd elements of two vectors.
template <class T>
EF_INLINE Vector<T> unzipped(Vector<T> a, Vector<T> b, int odd) {
  constexpr int FLOATS = sizeof(T) / 4;
  const vint order = (lane_index() / FLOATS * 2 + odd) * FLOATS + lane_index() % FLOATS;
  return (Vector<T>)shuffled((vfloat)a, (vfloat)b, order);
}

template <class T>
EF_INLINE void transpose_square(Vector<T> (&rows)[WIDTH<T>]) {
  constexpr int HALF = WIDTH<T> / 2;
  EF_UNROLLED
  for (int round = 1; round <= HALF; round *= 2) {
    Vector<T> next[2 * HALF];
    EF_UNROLLED
    for (int k = 0; k < 2 * HALF; ++k) next[k] = zipped<T>(rows[k / 2], rows[k / 2 + HALF], k % 2);
    EF_UNROLLED
    for (int k = 0; k < 2 * HALF; ++k) rows[k] = next[k];
  }
}

// In the body of a short or rare loop, which is not worth the compiler's time to vectorize.
EF_INLINE void stay_scalar() { asm(""); }

template <class E>
EF_INLINE void exchange(E& a, E& b) {
  const E first = a;
  a = b, b = first;
}

template <class E>
EF_INLINE E* aligned(char* memory) {
  return reinterpret_cast<E*>((u64(memory) + 63) & ~u64(63));
}

}  // namespace EF_ISA
}  // namespace ef
