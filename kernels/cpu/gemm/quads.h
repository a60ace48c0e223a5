// Lanes of a `Tile` that are four bytes which follow each other in depth: unsigned ones on the left, and on the right
// signed ones of seven bits. The sums are 32-bit integers.
#pragma once

#include "cpu/gemm/tile.h"

namespace ef {
namespace {

#ifdef __AVX2__
constexpr bool MULTIPLIES_QUADS = true;

struct Quads {
  using V = vfloat;
  static EF_INLINE void add(vfloat& sum, vfloat a, vfloat b) {
    vint products;
    asm("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));
    asm("vpmaddwd %1, %0, %0" : "+v"(products) : "v"(vint{} + 0x10001));
    sum = (vfloat)((vint)sum + products);
  }
};
#else
constexpr bool MULTIPLIES_QUADS = false;
struct Quads : Floats {};
#endif

#ifdef __AVX512F__
// The same in one instruction. Only where `fuses_quads()`.
struct FusedQuads : Quads {
  static EF_INLINE void add(vfloat& sum, vfloat a, vfloat b) {
    vfloat own = sum;
    asm("vpdpbusd %2, %1, %0" : "+v"(own) : "v"(a), "v"(b));
    sum = own;
  }
};
EF_INLINE bool fuses_quads() { return __builtin_cpu_supports("avx512vnni"); }
#else
using FusedQuads = Quads;
EF_INLINE bool fuses_quads() { return false; }
#endif

template <class Lane>
constexpr bool holds_integers = __is_base_of(Quads, Lane);

}  // namespace
}  // namespace ef
