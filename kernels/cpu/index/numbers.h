// Elements of any real dtype as numbers to compute with, and back.
#pragma once

#include "cpu/lanes.h"

namespace ef {
namespace {

template <class T>
EF_INLINE auto number(T x) {
  if constexpr (__is_class(T)) return T::read(x.bits);
  else return x;
}

template <class T, class Number>
EF_INLINE T stored(Number x) {
  if constexpr (__is_class(T)) return {T::make(x)};
  else return T(x);
}

template <class Body>
EF_INLINE void with_real(Type type, Body body) {
  type == FLOAT64 ? body(double{}) : with_element(type, body);
}

}  // namespace
}  // namespace ef
