// Planning in C++. A planner turns specs into a struct that only its kernel reads:
//
//   EF_PLANNER(scale, Plan* plan, const Spec* input) { ...; return sizeof *plan; }
//
// It has PLAN_ROOM bytes to write, and returns how many it used, or 0 to decline.
// `library.planner("scale")(input)` gives those bytes.
#pragma once

#include "cpu/cpu.h"

#define EF_PLANNER(name, ...) EF_EXPORT(i64, plan_##name, __VA_ARGS__)

namespace ef {

constexpr i64 PLAN_ROOM = 4608;

// DLPack's code for the kind of element, then the bytes that one takes. Other dtypes have other values.
enum Type : i64 {
  BOOL = 0x601, UINT8 = 0x101, INT32 = 0x004, INT64 = 0x008,
  BFLOAT16 = 0x402, FLOAT16 = 0x202, FLOAT32 = 0x204, FLOAT64 = 0x208,
};

EF_INLINE i64 bytes_of(Type type) { return type & 0xff; }
EF_INLINE bool is_half(Type type) { return type == BFLOAT16 || type == FLOAT16; }
EF_INLINE bool is_floating(Type type) { return is_half(type) || type == FLOAT32 || type == FLOAT64; }

// A `Spec` of Python's, as `Native` passes it. Strides count elements.
struct Spec : private List<i64> {
  EF_INLINE bool is_number() const { return begin()[0]; }
  EF_INLINE Type type() const { return Type(begin()[1]); }
  EF_INLINE i64 rank() const { return List::size / 2 - 1; }
  EF_INLINE i64 size(i64 dim) const { return begin()[2 + dim]; }
  EF_INLINE i64 stride(i64 dim) const { return begin()[2 + rank() + dim]; }

  // Counting from the last dimension, which is 1, as broadcasting does.
  EF_INLINE i64 size_from_end(i64 back) const { return back <= rank() ? size(rank() - back) : 1; }
  EF_INLINE i64 stride_from_end(i64 back) const {
    return size_from_end(back) > 1 ? stride(rank() - back) : 0;
  }

  EF_INLINE i64 count() const {
    i64 product = 1;
    for (i64 dim = 0; dim < rank(); ++dim) product *= size(dim);
    return product;
  }
};

using Specs = List<const Spec*>;

}  // namespace ef
