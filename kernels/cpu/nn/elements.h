// One loop for every floating dtype. It is a template over a pointer P, which is `float*`, `double*`, or
// `Mixed`, and it computes on `Real<P>` and `Vector<P>`:
//
//   with_pointers(*types, [=](auto kind) {
//     using P = decltype(kind);
//     const P x = pointer<P>(in, (*types)[0]), y = pointer<P>(out, (*types)[1]);
//     each_vector<P>(size, [=](i64 i, i64 count) { put(y + i, get(x + i, count) * 2, count); });
//   });
#pragma once

#include "common/elementary.h"
#include "cpu/lanes.h"

namespace ef {
namespace {

using ef::load;
using ef::store;

// Points at float32, bfloat16 or float16. A branch that always goes one way costs less than a copy of
// each kernel for every mixture of these.
struct Mixed {
  void* data;
  Type type;
  i64 at;

  EF_INLINE Mixed operator+(i64 steps) const { return {data, type, at + steps}; }
  EF_INLINE explicit operator bool() const { return data; }

  template <class Body>
  EF_INLINE __attribute__((flatten)) auto visit(Body body) const {
    return with_element(type, [&](auto element) { return body(static_cast<decltype(element)*>(data) + at); });
  }
};

template <class P>
struct Computing {
  using Real = float;
  using Vector = vfloat;
};
template <>
struct Computing<double*> {
  using Real = double;
  using Vector = vdouble;
};

template <class P>
using Real = typename Computing<P>::Real;
template <class P>
using Vector = typename Computing<P>::Vector;
template <class P>
constexpr i64 WIDTH = sizeof(vfloat) / sizeof(Real<P>);

template <class P>
EF_INLINE P pointer(const void* data, [[maybe_unused]] Type type) {
  if constexpr (__is_same(P, Mixed)) return {const_cast<void*>(data), type, 0};
  else return static_cast<P>(const_cast<void*>(data));
}

// The types of a kernel's floating operands: all float64, or none.
using Types = List<Type>;

template <class Body>
EF_INLINE auto with_pointers(const Types& types, Body body) {
  if (types[0] == FLOAT64) return body(static_cast<double*>(nullptr));
  if constexpr (!KEPT_SMALL) {
    bool mixed = false;
    for (const Type type : types) mixed |= type != FLOAT32;
    if (!mixed) return body(static_cast<float*>(nullptr));
  }
  return body(Mixed{});
}

// The same with no copy for float32 alone, for a kernel in which the branches do not show.
template <class Body>
EF_INLINE auto with_pointer(Type type, Body body) {
  return type == FLOAT64 ? body(static_cast<double*>(nullptr)) : body(Mixed{});
}

template <class P>
EF_INLINE Vector<P> all(Real<P> value) { return value - Vector<P>{}; }

// As `for_each_vector`. Without `PEELED` the body is compiled once, and tests `count` each time.
template <class P, bool PEELED = true, class Body>
EF_INLINE __attribute__((flatten)) void each_vector(i64 size, Body body) {
  i64 i = 0;
  if constexpr (PEELED && !KEPT_SMALL) {
    for (; i + WIDTH<P> <= size; i += WIDTH<P>) body(i, WIDTH<P>);
    if (i < size) body(i, (size - i) & (WIDTH<P> - 1));
  } else {
    for (; i < size; i += WIDTH<P>) body(i, __builtin_expect(size - i < WIDTH<P>, 0) ? size - i : WIDTH<P>);
  }
}

// `x` in the first `count` lanes, and `rest` in the others.
template <class V>
EF_INLINE V only_first(i64 count, V x, V rest = V{}) {
  constexpr i64 PARTS = sizeof(x[0]) / sizeof(float);
  return count * PARTS >= LANES ? x : V(lane_index() < i32(count * PARTS) ? vfloat(x) : vfloat(rest));
}

// As `load` and `store`.
EF_INLINE vfloat get(const float* from, i64 count, float rest = 0) { return load(from, count, rest); }
EF_INLINE void put(float* to, vfloat x, i64 count) { store(to, x, count); }
EF_INLINE vdouble get(const double* from, i64 count, double rest = 0) { return load(from, count, rest); }
EF_INLINE void put(double* to, vdouble x, i64 count) { store(to, x, count); }

// What takes many instructions is compiled once: float16 with no hardware for it, and ends with no masks.
[[maybe_unused]] __attribute__((noinline)) vfloat get_slowly(void* data, Type type, i64 at, i64 count,
                                                             float rest) {
  return Mixed{data, type, at}.visit([=](auto* from) { return load(from, count, rest); });
}
[[maybe_unused]] __attribute__((noinline)) void put_slowly(void* data, Type type, i64 at, vfloat x,
                                                           i64 count) {
  Mixed{data, type, at}.visit([=](auto* to) { store(to, x, count); });
}

EF_INLINE bool is_slow(Type type, i64 count) {
  return !MASKS_MOVES &&
         (count < LANES || (!CONVERTS_FLOAT16 && type == FLOAT16) || (KEPT_SMALL && type != FLOAT32));
}

EF_INLINE vfloat get(Mixed from, i64 count, float rest = 0) {
  if (is_slow(from.type, count)) return get_slowly(from.data, from.type, from.at, count, rest);
  if (!KEPT_SMALL && from.type == BFLOAT16)
    return load(static_cast<BFloat16*>(from.data) + from.at, count, rest);
  if (CONVERTS_FLOAT16 && from.type == FLOAT16)
    return load(static_cast<Float16*>(from.data) + from.at, count, rest);
  return load(static_cast<float*>(from.data) + from.at, count, rest);
}

EF_INLINE void put(Mixed to, vfloat x, i64 count) {
  if (is_slow(to.type, count)) put_slowly(to.data, to.type, to.at, x, count);
  else if (!KEPT_SMALL && to.type == BFLOAT16) store(static_cast<BFloat16*>(to.data) + to.at, x, count);
  else if (CONVERTS_FLOAT16 && to.type == FLOAT16) store(static_cast<Float16*>(to.data) + to.at, x, count);
  else store(static_cast<float*>(to.data) + to.at, x, count);
}

// One element.
EF_INLINE float get_one(const float* from) { return *from; }
EF_INLINE double get_one(const double* from) { return *from; }
[[maybe_unused]] __attribute__((noinline)) float get_float16(const void* data, i64 at) {
  return read(static_cast<const Float16*>(data)[at]);
}
EF_INLINE float get_one(Mixed from) {
  if (from.type == FLOAT32) return static_cast<float*>(from.data)[from.at];
  if (from.type == BFLOAT16) return read(static_cast<BFloat16*>(from.data)[from.at]);
  return get_float16(from.data, from.at);
}

EF_INLINE void put_one(float* to, float x) { *to = x; }
EF_INLINE void put_one(double* to, double x) { *to = x; }
[[maybe_unused]] __attribute__((noinline)) void put_half(void* data, Type type, i64 at, double x) {
  if (type == BFLOAT16) static_cast<BFloat16*>(data)[at].bits = BFloat16::make(x);
  else static_cast<Float16*>(data)[at].bits = Float16::make(x);
}
EF_INLINE void put_one(Mixed to, double x) {
  if (to.type == FLOAT32) static_cast<float*>(to.data)[to.at] = x;
  else put_half(to.data, to.type, to.at, x);
}

// One element of a type that is only known at run time.
inline double value_at(const void* data, Type type, i64 at) {
  return type == FLOAT64 ? static_cast<const double*>(data)[at] : get_one(pointer<Mixed>(data, type) + at);
}

inline void set_value(void* data, Type type, i64 at, double x) {
  if (type == FLOAT64) static_cast<double*>(data)[at] = x;
  else put_one(pointer<Mixed>(data, type) + at, x);
}

// `size` elements as plain numbers: where they lie, or else in `room`.
template <class P>
EF_INLINE const Real<P>* staged(P from, i64 size, Real<P>* room) {
  if constexpr (__is_same(P, Mixed)) {
    each_vector<P>(size, [=](i64 i, i64 count) { put(room + i, get(from + i, count), count); });
    return room;
  } else {
    return from;
  }
}

// Every lane gets all the lanes, folded pairwise.
template <class V, class Combine>
EF_INLINE V across(V x, Combine combine) {
#pragma GCC unroll 4
  for (int width = LANES / 2; width * sizeof(float) >= sizeof(x[0]); width /= 2)
    x = combine(x, V(shuffled(vfloat(x), vfloat(x), lane_index() ^ width)));
  return x;
}

template <class V>
EF_INLINE V sum_across(V x) {
  return across(x, [](V a, V b) { return a + b; });
}

// The sums over `size` elements of the K terms that add(sums, i, count) adds. Only stretches of them are
// summed in vectors, so the error does not grow with the size.
template <class P, int K, class Add>
EF_INLINE __attribute__((flatten)) void add_up(double (&totals)[K], i64 size, Add add) {
  // Independent sums hide the latency of an addition.
  constexpr int WAYS = KEPT_SMALL ? 1 : __is_same(P, float*) ? (K < 3 ? 4 : 2) : K < 3 ? 2 : 1;
  constexpr i64 STEP = WAYS * WIDTH<P>, LONGEST = 64 * STEP;
  for (int k = 0; k < K; ++k) totals[k] = -0.0;
  for (i64 i = 0; i < size;) {
    const i64 stop = lesser(i + LONGEST, size);
    Vector<P> sums[WAYS][K] = {};
    if (WAYS > 1 && stop - i >= 2 * STEP) {
      for (; i + STEP <= stop; i += STEP)
        for (int way = 0; way < WAYS; ++way) add(sums[way], i + way * WIDTH<P>, WIDTH<P>);
      for (int way = 1; way < WAYS; ++way)
        for (int k = 0; k < K; ++k) sums[0][k] += sums[way][k];
    }
    each_vector<P>(stop - i, [&](i64 j, i64 count) { add(sums[0], i + j, count); });
    for (int k = 0; k < K; ++k) totals[k] += sum_across(sums[0][k])[0];
    i = stop;
  }
}

}  // namespace
}  // namespace ef
