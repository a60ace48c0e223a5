// Max pooling names the element that it chose by its place in the window.
#pragma once

#include "cpu/nn/bytes.h"

namespace ef {
namespace {

// Choices are bytes or, if `wide`, 32-bit integers.
struct Choices {
  void* choices;
  bool wide;

  EF_INLINE vint load_choices(i64 at, i64 count) const {
    if (__builtin_expect(wide, 0)) return (vint)load((const float*)choices + at, count);
    return load_bytes((const u8*)choices + at, count);
  }

  EF_INLINE void store_choices(i64 at, vint places, i64 count) const {
    if (__builtin_expect(wide, 0)) return store((float*)choices + at, (vfloat)places, count);
    store_bytes((u8*)choices + at, places, count);
  }
};

}  // namespace
}  // namespace ef
