// One vector type for float and for double, so that a loop serves all four floating dtypes.
#pragma once

#include "cpu/lanes.h"

namespace ef {
namespace {

using ef::load;
using ef::store;

template <class Real>
struct Pack {
  static constexpr bool IS_FLOAT = sizeof(Real) == 4;
  static constexpr int N = 4 * LANES / sizeof(Real);
  typedef Real V __attribute__((vector_size(4 * LANES)));
  using I = decltype(V{} < V{});
  using Index = decltype(+I{}[0]);  // an integer as wide as a Real

  static EF_INLINE V all(Real x) { return x - V{}; }
  static EF_INLINE I lanes() {
    I numbers{};
    for (int lane = 0; lane < N; ++lane) numbers[lane] = lane;
    return numbers;
  }

  template <class Vector = V, class T>
  static EF_INLINE Vector whole(const T* from) {
    Vector x;
    return __builtin_memcpy(&x, from, sizeof x), x;
  }
  template <class T, class Vector>
  static EF_INLINE void put_whole(T* to, Vector x) { __builtin_memcpy(to, &x, sizeof x); }

  // The first min(count, N) elements, as `load` and `store` move them.
  template <class T>
  static EF_INLINE V get(const T* from, i64 count = N) {
    if constexpr (IS_FLOAT) return load(from, count);
    else if (count >= N) return whole(from);
    else if (MASKS_MOVES) return (V)load((const float*)from, 2 * count);
    V x{};
    if constexpr (!IS_FLOAT)
      for (int lane = 0; lane < N - 1; ++lane)
        if (lane < count) x[lane] = from[lane];
    return x;
  }

  template <class T>
  static EF_INLINE void put(T* to, V x, i64 count = N) {
    if constexpr (IS_FLOAT) store(to, x, count);
    else if (count >= N) put_whole(to, x);
    else if (MASKS_MOVES) store((float*)to, (vfloat)x, 2 * count);
    else
      for (int lane = 0; lane < N - 1; ++lane)
        if (lane < count) to[lane] = x[lane];
  }

  // The same for an array of any type that computes in Real.
  static EF_INLINE V get(const void* array, Type type, i64 at, i64 count) {
    if constexpr (IS_FLOAT)
      if (type != FLOAT32)
        return type == BFLOAT16 ? get((const BFloat16*)array + at, count)
                                : get((const Float16*)array + at, count);
    return get((const Real*)array + at, count);
  }

  static EF_INLINE void put(void* array, Type type, i64 at, V x, i64 count) {
    if constexpr (IS_FLOAT)
      if (type != FLOAT32)
        return type == BFLOAT16 ? put((BFloat16*)array + at, x, count) : put((Float16*)array + at, x, count);
    put((Real*)array + at, x, count);
  }

  // Lane i gets lane `order[i] % (2 * N)` of the two vectors side by side.
  template <class Vector>
  static EF_INLINE Vector shuffle(Vector low, Vector high, I order) {
#ifdef __clang__
    const vint halves = (vint)((order & (2 * N - 1)) * Index(0x200000002) + Index(0x100000000));
    return (Vector)shuffled((vfloat)low, (vfloat)high, IS_FLOAT ? (vint)order : halves);
#else
    return __builtin_shuffle(low, high, order);
#endif
  }

  // Lane i gets from[order[i]], which lies within `pairs` pairs of vectors. All of those are read.
  template <class Vector = V, class T>
  static EF_INLINE Vector pick(const T* from, I order, i64 pairs) {
    Vector x;
    if constexpr (!SHUFFLES_BY_REGISTER) {
      for (int lane = 0; lane < N; ++lane) x[lane] = from[order[lane]];
      return x;
    }
    x = shuffle(whole<Vector>(from), whole<Vector>(from + N), order);
    for (i64 at = 2 * N; at < 2 * N * pairs; at += 2 * N)
      x = order >= Index(at) ? shuffle(whole<Vector>(from + at), whole<Vector>(from + at + N), order) : x;
    return x;
  }

  template <class T>
  static EF_INLINE V gathered(const T* plane, const I& offset) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return x86::gather(plane, offset);
#endif
    T values[N];
    for (int lane = 0; lane < N; ++lane) values[lane] = plane[offset[lane]];
    return get(values);
  }

#if defined(__AVX512F__)
  static constexpr bool GATHERS_PAIRS = IS_FLOAT;
#else
  static constexpr bool GATHERS_PAIRS = false;
#endif

  // The elements at the offsets, and those after them. With GATHERS_PAIRS that costs as much as one gather.
  template <class T>
  static EF_INLINE void gather_pairs(const T* plane, const I& offset, V& low, V& high) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) {
      typedef i32 Eight __attribute__((vector_size(32)));
      Eight halves[2];
      __builtin_memcpy(halves, &offset, sizeof halves);
      const V first = x86::gather_pairs(plane, halves[0]), second = x86::gather_pairs(plane, halves[1]);
      low = shuffle(first, second, lanes() * 2), high = shuffle(first, second, lanes() * 2 + 1);
      return;
    }
#endif
    low = gathered(plane, offset), high = gathered(plane + 1, offset);
  }

  static EF_INLINE Real total(V x) {
#pragma GCC unroll 4
    for (int width = N / 2; width > 0; width /= 2) x += shuffle(x, x, lanes() ^ width);
    return x[0];
  }

  // body(T{}), where T is the element of a type that computes in Real.
  template <class Body>
  static EF_INLINE auto with(Type type, Body body) {
    if constexpr (IS_FLOAT) return with_element(type, body);
    else return body(Real{});
  }
};

// One element of any floating type, as the float or double that it computes in.
template <class T>
EF_INLINE auto value_of(T x) {
  if constexpr (sizeof(T) == 8) return x;
  else return read(x);
}

template <class T>
using RealOf = decltype(value_of(T{}));

// body(Real{}) for the Real that a floating type computes in.
template <class Body>
EF_INLINE auto with_real(Type type, Body body) {
  return type == FLOAT64 ? body(double{}) : body(float{});
}

// body(T{}) for the element of any floating type.
template <class Body>
EF_INLINE auto with_floating(Type type, Body body) {
  return type == FLOAT64 ? body(double{}) : with_element(type, body);
}

// Calls body(worker, begin, end) on parts of [0, size), with workers numbered from 0, to find their scratch.
template <class Body>
EF_INLINE void share_out(i64 size, i64 grain, int threads, Body body) {
  const i64 parts = greater(lesser(threads, size / greater(grain, 1)), 1);
  parallel_for(parts, 1, threads,
               [=](i64 part, i64 end) { body(part, size * part / parts, size * end / parts); });
}

}  // namespace
}  // namespace ef
