// The one tile of every matrix product: sums that stay in registers. Products differ in how they load its
// operands. One that splats the left ones adds outer products; one that loads both along the depth, dot
// products. No `asm` here is given an array's element, which GCC would then also store at each step.
#pragma once

#include "cpu/features.h"
#include "cpu/tuning/tuning.h"

namespace ef {
namespace {

// A lane is a number.
template <class Vector>
struct Numbers {
  using V = Vector;
  static EF_INLINE void add(V& sum, V a, V b) {
#if defined(__clang__) && defined(__AVX2__)  // which would let a sum wander through the registers, and spill it
    if constexpr (__is_same(V, vfloat)) asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    else sum += a * b;
#else
    sum += a * b;
#endif
  }
};
using Floats = Numbers<vfloat>;

#if defined(__AVX512F__) || defined(__aarch64__)
// A lane is two bfloat16 that follow each other in depth. Only where `multiplies_pairs()`.
struct Pairs {
  using V = vfloat;
  static EF_INLINE void add(vfloat& sum, vfloat a, vfloat b) {
#ifdef __aarch64__
    sum = add_dots<BFDOT>(sum, a, b);
#else
    vfloat own = sum;
    asm("vdpbf16ps %2, %1, %0" : "+v"(own) : "v"(a), "v"(b));
    sum = own;
#endif
  }
};
#else
using Pairs = Floats;
#endif
EF_INLINE bool multiplies_pairs() { return !__is_same(Pairs, Floats) && features().bfloat16_dots; }
EF_INLINE bool has_matrix_unit() { return features().matrix_unit; }

template <int ROWS, int VECTORS, class Lane = Floats>
struct Tile {
  using V = typename Lane::V;
  V sums[ROWS][VECTORS] = {};

  // One step in depth: sums[row][v] += left(row) * right(v).
  template <class Left, class Right>
  EF_INLINE __attribute__((flatten)) void add(Left left, Right right) {
    V held[VECTORS];
#pragma GCC unroll 16
    for (int v = 0; v < VECTORS; ++v) {
      V value = right(v);
      if constexpr (ROWS > 1 && __is_same(V, vfloat)) keep_in_register(value);
      held[v] = value;
    }
#pragma GCC unroll 16
    for (int row = 0; row < ROWS; ++row) {
      V factor = left(row);
      if constexpr (VECTORS > 1 && __is_same(V, vfloat)) keep_in_register(factor);
#pragma GCC unroll 16
      for (int v = 0; v < VECTORS; ++v) Lane::add(sums[row][v], factor, held[v]);
    }
  }

  // Calls visit(row, v, sum).
  template <class Visit>
  EF_INLINE __attribute__((flatten)) void each(Visit visit) const {
#pragma GCC unroll 32
    for (int at = 0; at < ROWS * VECTORS; ++at)
      visit(at / VECTORS, at % VECTORS, sums[at / VECTORS][at % VECTORS]);
  }

  // Stores the sums in rows `pitch` apart or, if they are a `later` part, adds them.
  EF_INLINE void put(float* to, i64 pitch, bool later) const {
    if (later)
      each([=](int row, int v, vfloat sum) {
        store(to + row * pitch + v * LANES, sum + load(to + row * pitch + v * LANES));
      });
    else
      each([=](int row, int v, vfloat sum) { store(to + row * pitch + v * LANES, sum); });
  }

  // For dot products: the totals of the lanes of LANES sums, counted row by row from `first` on.
  EF_INLINE vfloat totals(int first = 0) const {
    vfloat some[LANES];
#pragma GCC unroll 16
    for (int at = first; at < first + LANES; ++at)
      some[at - first] = at < ROWS * VECTORS ? sums[at / VECTORS][at % VECTORS] : vfloat{};
    return fold_each(some, [](vfloat a, vfloat b) { return a + b; });
  }
};

template <int N>
struct Count {
  static constexpr int VALUE = N;
};

// body(Count<count>{}), for a count from 1 to MOST.
template <int MOST, class Body>
EF_INLINE void with_count(i64 count, Body body) {
  if constexpr (MOST > 1)
    if (count < MOST) return with_count<MOST - 1>(count, body);
  body(Count<MOST>{});
}

// Calls body(first, Count<n>{}) for groups of n rows, at most MOST each and as even as can be.
template <int MOST, class Body>
EF_INLINE void for_each_group(i64 rows, Body body) {
  for (i64 first = 0, left = ceil_div(rows, MOST); left > 0; --left) {
    i64 count = lesser(MOST, rows - first);
    while (left > 1 && (count - 1) * left >= rows - first) --count;
    with_count<MOST>(count, [&](auto group) __attribute__((always_inline)) { body(first, group); });
    first += count;
  }
}

}  // namespace
}  // namespace ef
