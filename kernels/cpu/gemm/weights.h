// One row of a weight, read as floats: STEP elements at a time, in vectors called parts.
#pragma once

#include "cpu/gemm/product.h"
#include "cpu/lanes.h"

namespace ef {
namespace {

constexpr i64 GROUP = 32;  // weights with one scale; eagerflow/_geometry/weight_formats.py has the layouts

template <class T>
struct PlainRow {
  static constexpr i64 STEP = LANES, BITS = 8 * sizeof(T);
  const T* data;

  static EF_INLINE PlainRow at(const Operands& of, i64 offset) {
    return {reinterpret_cast<const T*>(of.right) + offset};
  }
  EF_INLINE vfloat part(i64 k, int, i64 count) const { return load(data + k, count); }
};

template <bool SIGNED>
EF_INLINE vint load_bytes(const u8* from) {
#if defined(__AVX2__)
  i64 words[2] = {};
  __builtin_memcpy(words, from, LANES);
  const auto bytes = (x86::Bytes)x86::Of<i64, 16>{words[0], words[1]};
  return SIGNED ? x86::signed_bytes(bytes) : x86::unsigned_bytes(bytes);
#elif defined(__aarch64__)
  u32 word;
  __builtin_memcpy(&word, from, sizeof word);
  const uint32x2_t bytes = vdup_n_u32(word);
  return SIGNED ? (vint)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)bytes)))
                : (vint)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)bytes)));
#else
  vint result{};
  for (int lane = 0; lane < LANES; ++lane) result[lane] = SIGNED ? (signed char)from[lane] : from[lane];
  return result;
#endif
}

// Whole groups are stored, so the last step reads one too.
template <int CODE_BITS>
struct CodedRow {
  static constexpr i64 STEP = GROUP, BITS = CODE_BITS;
  const u8* data;
  const u16* scales;

  static EF_INLINE CodedRow at(const Operands& of, i64 offset) {
    return {reinterpret_cast<const u8*>(of.right) + offset * BITS / 8, of.scales + offset / GROUP};
  }
  EF_INLINE vfloat part(i64 k, int part, i64) const {
    typedef u16 vwords __attribute__((vector_size(4 * LANES)));
    const vfloat scale = from_bits((vuint)(vwords{} + scales[u64(k) / GROUP]) << 16);
    if constexpr (BITS == 8) return to_float((vuint)load_bytes<true>(data + k + part * LANES)) * scale;
    const vint bytes = load_bytes<false>(data + u64(k) / 2 + part * LANES % 16);
    const vint nibbles = part * LANES < 16 ? bytes : bytes >> 4;
#if defined(__AVX512F__)
    return x86::permuted(to_float((vuint)lane_index() - 8) * scale, nibbles);  // which takes the low 4 bits
#else
    return to_float((vuint)(nibbles & 15) - 8) * scale;
#endif
  }
};

// body(Row{}), for the kind of row that the product's right factor has.
template <class Body>
EF_INLINE void with_row(const Product& p, Body body) {
  if (p.bits) return p.bits == 8 ? body(CodedRow<8>{}) : body(CodedRow<4>{});
  with_element(p.type, [&](auto element) { body(PlainRow<decltype(element)>{}); });
}

}  // namespace
}  // namespace ef
