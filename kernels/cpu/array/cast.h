// The loops of cast.cpp, for kernels that read or write a dtype other than the one that they compute in.
#pragma once

#include "cpu/spec.h"

namespace ef {

// Strides count elements. With an `in_stride` of 0 it is a fill.
using Convert = void (*)(void* out, i64 out_stride, const void* in, i64 in_stride, i64 length);

inline namespace EF_ISA {

// Null unless `Type` names both.
Convert converter(Type to, Type from);

}  // namespace EF_ISA
}  // namespace ef
