// A row of the table of elementwise ops, in any file:
//
//   ELEMENTWISE(relu, Relu, 1, CHEAP, vfloat, vdouble, By<WholeRelu, i64>)
//
// It names the op, its functor, how many inputs it has, the fewest elements that repay a thread, and the
// types that it is compiled for: vectors, or scalars for a loop that the compiler vectorises. A dtype runs
// the narrowest of them that holds it. The op's name also goes to `register` in native/elementwise.py.
#pragma once

#include "cpu/array/map.h"

namespace ef {
namespace {

constexpr i64 CHEAP = GRAIN, COSTLY = GRAIN / 4;

// In place of a type: that type, by another functor.
template <class Functor, class T> struct By {};
// In place of a functor: in half precision its numbers are rounded as its tensors were.
template <class Functor> struct Comparing {};

template <class T> struct Pair { T real, imaginary; };

// Sums and products of integers wrap, as only unsigned ones may in C++, so u32 and u64 serve signed dtypes.
template <class T> constexpr Type TYPE_OF = FLOAT32;
template <> constexpr Type TYPE_OF<double> = FLOAT64;
template <> constexpr Type TYPE_OF<vdouble> = FLOAT64;
template <> constexpr Type TYPE_OF<i64> = INT64;
template <> constexpr Type TYPE_OF<u64> = INT64;
template <> constexpr Type TYPE_OF<vlong> = INT64;
template <> constexpr Type TYPE_OF<i32> = INT32;
template <> constexpr Type TYPE_OF<u32> = INT32;
template <> constexpr Type TYPE_OF<u8> = UINT8;
template <> constexpr Type TYPE_OF<bool> = BOOL;
template <class T> constexpr Type TYPE_OF<Pair<T>> = Type(0x500 | sizeof(Pair<T>));

template <class T> struct Stored { using type = T; };
template <> struct Stored<bool> { using type = u8; };
template <> struct Stored<vfloat> { using type = float; };
template <> struct Stored<vdouble> { using type = double; };
template <> struct Stored<vlong> { using type = i64; };
template <int, class T> using Each = T;

template <class Functor, class T, i64 GRAIN_OF, int... K>
struct Row {
  static constexpr Loops loops(bool compares = false) {
    using Element = typename Stored<T>::type;
    constexpr bool IS_CHEAP = GRAIN_OF >= CHEAP;
    Loops loops{nullptr, nullptr, nullptr, TYPE_OF<T>, TYPE_OF<T>, GRAIN_OF, compares};
    if constexpr (sizeof(T) == sizeof(vfloat)) {
      loops.usual = vector_loop<Functor, Element, IS_CHEAP, K...>;
      // Beside a very costly functor, or on narrow vectors, the way through a buffer costs little.
      if constexpr (TYPE_OF<T> == FLOAT32 && !KEPT_SMALL && GRAIN_OF >= (LANES == 16 ? COSTLY : CHEAP))
        loops.of_bfloat16 = bfloat16_loop<Functor, K...>;
      if constexpr (TYPE_OF<T> == FLOAT32 && CONVERTS_FLOAT16 && IS_CHEAP)
        loops.of_float16 = vector_loop<Functor, Float16, true, K...>;
    } else {
      using Result = decltype(Functor::apply(Each<K, Element>{}...));
      loops.usual = plain_loop<Functor, typename Stored<Result>::type, Element, K...>;
      if (!__is_same(Result, Element)) loops.result = TYPE_OF<Result>;
    }
    return loops;
  }
};

template <class Functor, class Other, class T, i64 GRAIN_OF, int... K>
struct Row<Functor, By<Other, T>, GRAIN_OF, K...> : Row<Other, T, GRAIN_OF, K...> {};

template <class Functor, i64 GRAIN_OF, int... K>
struct Formula {
  template <class... T>
  static constexpr Loops LOOPS[] = {Row<Functor, T, GRAIN_OF, K...>::loops()...};
};

template <class Functor, i64 GRAIN_OF, int... K>
struct Formula<Comparing<Functor>, GRAIN_OF, K...> {
  template <class... T>
  static constexpr Loops LOOPS[] = {Row<Functor, T, GRAIN_OF, K...>::loops(true)...};
};

}  // namespace

inline namespace EF_ISA {

// Plans with the narrowest of the loops that holds the operands' dtype, if any does.
i64 plan_narrowest(MapPlan* plan, const Specs& specs, const Loops* loops, i64 count);

}  // namespace EF_ISA
}  // namespace ef

#define INPUTS_1 0
#define INPUTS_2 0, 1
#define INPUTS_3 0, 1, 2
#define INPUTS_4 0, 1, 2, 3
#define ELEMENTWISE(name, Functor, inputs, grain, ...)                            \
  EF_PLANNER(name, MapPlan* plan, const Specs* specs) {                           \
    const auto& loops = Formula<Functor, grain, INPUTS_##inputs>::LOOPS<__VA_ARGS__>; \
    return plan_narrowest(plan, *specs, loops, sizeof loops / sizeof(Loops));     \
  }
#define REAL(name, Functor, inputs, grain) ELEMENTWISE(name, Functor, inputs, grain, vfloat, vdouble)
