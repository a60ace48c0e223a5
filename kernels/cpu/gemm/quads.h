// Lanes of a `Tile` that are four bytes which follow each other in depth: unsigned ones on the left, and on the right
// signed ones of seven bits. The sums are 32-bit integers.
#pragma once

#include "cpu/gemm/tile.h"

namespace ef {
namespace {

#if defined(__AVX2__) || defined(__aarch64__)
constexpr bool HAS_QUADS = true;
#else
constexpr bool HAS_QUADS = false;
#endif

// Only where `multiplies_quads()`.
struct Quads {
  using V = vfloat;
#ifdef __aarch64__
  // The left bytes are made signed, so sums fall short by what a row of zeros would get.
  static constexpr bool IS_OFFSET = true;
  static EF_INLINE void add(vfloat& sum, vfloat a, vfloat b) {
    sum = add_dots<SDOT>(sum, from_bits(to_bits(a) ^ 0x80808080u), b);
  }
#else
  static constexpr bool IS_OFFSET = false;
#ifdef __AVX2__
  static EF_INLINE void add(vfloat& sum, vfloat a, vfloat b) {
    vint products;
    asm("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));
    asm("vpmaddwd %1, %0, %0" : "+v"(products) : "v"(vint{} + 0x10001));
    sum = (vfloat)((vint)sum + products);
  }
#endif
#endif
};
EF_INLINE bool multiplies_quads() { return HAS_QUADS && (!Quads::IS_OFFSET || features().byte_dots); }

#if defined(__AVX512F__) || defined(__aarch64__)
// The same in one instruction. Only where `fuses_quads()`.
struct FusedQuads : Quads {
  static constexpr bool IS_OFFSET = false;
  static EF_INLINE void add(vfloat& sum, vfloat a, vfloat b) {
#ifdef __aarch64__
    sum = add_dots<USDOT>(sum, a, b);
#else
    vfloat own = sum;
    asm("vpdpbusd %2, %1, %0" : "+v"(own) : "v"(a), "v"(b));
    sum = own;
#endif
  }
};
#else
using FusedQuads = Quads;
#endif
EF_INLINE bool fuses_quads() { return features().mixed_byte_dots; }

template <class Lane>
constexpr bool holds_integers = __is_base_of(Quads, Lane);

}  // namespace
}  // namespace ef
