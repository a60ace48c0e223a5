// The x86 instructions that a compiler does not find by itself. Include cpu.h, not this file.
//
// <immintrin.h> adds most of a second to each of GCC's objects, so GCC is given its builtins. Clang's builtins
// change between releases, so it is given the intrinsics.
#pragma once

#ifdef __clang__
#include <immintrin.h>
#define EF_EITHER(builtin, intrinsic) intrinsic
#else
#define EF_EITHER(builtin, intrinsic) builtin
#endif

// One instruction on each lane, of `ps` or `pd`. AVX-512 also takes what masked lanes keep, a mask and a rounding.
#if defined(__AVX512F__)
#define EF_X86(name, type, ...)                                                        \
  EF_EITHER(__builtin_ia32_##name##type##512_mask(__VA_ARGS__, ef::x86::type{}, -1, 4), \
            _mm512_##name##_##type(__VA_ARGS__))
#elif defined(__AVX2__)
#define EF_X86(name, type, ...) \
  EF_EITHER(__builtin_ia32_##name##type##256(__VA_ARGS__), _mm256_##name##_##type(__VA_ARGS__))
#else
#define EF_X86(name, type, ...) EF_EITHER(__builtin_ia32_##name##type(__VA_ARGS__), _mm_##name##_##type(__VA_ARGS__))
#endif

namespace ef::x86 {

template <class T, int BYTES>
struct VectorOf {
  typedef T Type __attribute__((vector_size(BYTES)));
};
template <class T, int BYTES = sizeof(vfloat)>
using Of = typename VectorOf<T, BYTES>::Type;

using ps = vfloat;
using pd = Of<double>;
using Bytes = Of<char, 16>;
using Halves = Of<short, sizeof(vfloat) / 2>;

#if defined(__AVX512F__)

// The mask of the first lanes, which are not all 64.
EF_INLINE u64 first(i64 count) { return (u64(1) << count) - 1; }

// The first `count` elements. Other lanes read as `rest` or zero, and their memory is not touched.
EF_INLINE vfloat load_first(const float* from, i64 count, vfloat rest) {
  return EF_EITHER(__builtin_ia32_loadups512_mask(from, rest, (1u << count) - 1),
                   _mm512_mask_loadu_ps(rest, first(count), from));
}
EF_INLINE Halves load_first_halves(const void* from, i64 count) {
  return EF_EITHER(__builtin_ia32_loaddquhi256_mask((const short*)from, Halves{}, (1u << count) - 1),
                   (Halves)_mm256_maskz_loadu_epi16(first(count), from));
}
EF_INLINE Bytes load_first_bytes(const void* from, i64 count) {
  return EF_EITHER(__builtin_ia32_loaddquqi128_mask((const char*)from, Bytes{}, (1u << count) - 1),
                   (Bytes)_mm_maskz_loadu_epi8(first(count), from));
}
// The same for as many as a whole register holds.
EF_INLINE vuint load_many_halves(const void* from, i64 count) {
  return (vuint)EF_EITHER(__builtin_ia32_loaddquhi512_mask((const short*)from, Of<short>{}, (1u << count) - 1),
                          _mm512_maskz_loadu_epi16(first(count), from));
}
EF_INLINE vuint load_many_bytes(const void* from, i64 count) {
  return (vuint)EF_EITHER(__builtin_ia32_loaddquqi512_mask((const char*)from, Of<char>{}, first(count)),
                          _mm512_maskz_loadu_epi8(first(count), from));
}

EF_INLINE void store_first(float* to, vfloat x, i64 count) {
  EF_EITHER(__builtin_ia32_storeups512_mask(to, x, (1u << count) - 1), _mm512_mask_storeu_ps(to, first(count), x));
}
EF_INLINE void store_first_halves(void* to, Halves x, i64 count) {
  EF_EITHER(__builtin_ia32_storedquhi256_mask((short*)to, x, (1u << count) - 1),
            _mm256_mask_storeu_epi16(to, first(count), (__m256i)x));
}
EF_INLINE void store_many_halves(void* to, vuint x, i64 count) {
  EF_EITHER(__builtin_ia32_storedquhi512_mask((short*)to, (Of<short>)x, (1u << count) - 1),
            _mm512_mask_storeu_epi16(to, first(count), (__m512i)x));
}
EF_INLINE void store_low_bytes(void* to, vint x, i64 count) {
  EF_EITHER(__builtin_ia32_pmovdb512mem_mask((Bytes*)to, x, (1u << count) - 1),
            _mm512_mask_cvtepi32_storeu_epi8(to, first(count), (__m512i)x));
}

EF_INLINE vfloat gather(const void* base, vint at) {
  return EF_EITHER(__builtin_ia32_gathersiv16sf(ps{}, base, at, -1, 4), _mm512_i32gather_ps((__m512i)at, base, 4));
}
// The floats at eight places, each with the one after it.
EF_INLINE vfloat gather_pairs(const void* base, Of<i32, 32> at) {
  return (vfloat)EF_EITHER(__builtin_ia32_gathersiv8df(pd{}, base, at, -1, 4),
                           _mm512_i32gather_pd((__m256i)at, base, 4));
}

EF_INLINE vint signed_bytes(Bytes x) {
  return (vint)EF_EITHER(__builtin_ia32_pmovsxbd512_mask(x, vint{}, -1), _mm512_cvtepi8_epi32((__m128i)x));
}
EF_INLINE vint unsigned_bytes(Bytes x) {
  return (vint)EF_EITHER(__builtin_ia32_pmovzxbd512_mask(x, vint{}, -1), _mm512_cvtepu8_epi32((__m128i)x));
}
EF_INLINE vuint unsigned_halves(Halves x) {
  return (vuint)EF_EITHER(__builtin_ia32_pmovzxwd512_mask(x, vint{}, -1), _mm512_cvtepu16_epi32((__m256i)x));
}
EF_INLINE vfloat from_float16(Halves x) {
  return EF_EITHER(__builtin_ia32_vcvtph2ps512_mask(x, ps{}, -1, 4), _mm512_cvtph_ps((__m256i)x));
}
EF_INLINE Halves to_float16(vfloat x) {  // 0: to the nearest
  return (Halves)EF_EITHER(__builtin_ia32_vcvtps2ph512_mask(x, 0, Halves{}, -1), _mm512_cvtps_ph(x, 0));
}
EF_INLINE pd to_doubles(Of<float, 32> x) {
  return EF_EITHER(__builtin_ia32_cvtps2pd512_mask(x, pd{}, -1, 4), _mm512_cvtps_pd(x));
}

EF_INLINE u32 sign_bits(vint x) {
  return EF_EITHER(__builtin_ia32_cvtd2mask512(x), _mm512_movepi32_mask((__m512i)x));
}
EF_INLINE Of<u64> even_products(vint a, vint b) {
  return (Of<u64>)EF_EITHER(__builtin_ia32_pmuludq512_mask(a, b, Of<i64>{}, -1),
                            _mm512_mul_epu32((__m512i)a, (__m512i)b));
}

EF_INLINE ps fused(ps a, ps b, ps c) {
  return EF_EITHER(__builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4), _mm512_fmadd_ps(a, b, c));
}
EF_INLINE pd fused(pd a, pd b, pd c) {
  return EF_EITHER(__builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4), _mm512_fmadd_pd(a, b, c));
}
template <int MODE>
EF_INLINE ps rounded(ps x) {
  return EF_EITHER(__builtin_ia32_rndscaleps_mask(x, MODE | 8, x, -1, 4), _mm512_roundscale_ps(x, MODE | 8));
}
template <int MODE>
EF_INLINE pd rounded(pd x) {
  return EF_EITHER(__builtin_ia32_rndscalepd_mask(x, MODE | 8, x, -1, 4), _mm512_roundscale_pd(x, MODE | 8));
}

EF_INLINE ps mantissa(ps x) {
  return EF_EITHER(__builtin_ia32_getmantps512_mask(x, 12, ps{}, -1, 4), _mm512_getmant_ps(x, 0, 3));
}
EF_INLINE pd mantissa(pd x) {
  return EF_EITHER(__builtin_ia32_getmantpd512_mask(x, 12, pd{}, -1, 4), _mm512_getmant_pd(x, 0, 3));
}
// x - floor(x)
EF_INLINE vfloat above_floor(vfloat x) {
  return EF_EITHER(__builtin_ia32_reduceps512_mask(x, 9, ps{}, -1), _mm512_reduce_ps(x, 9));
}
// x 2^floor(n), or zero where a < b.
EF_INLINE vfloat scaled_unless_less(vfloat x, vfloat n, vfloat a, vfloat b) {
  constexpr int NOT_LESS = 21;
  return EF_EITHER(
      __builtin_ia32_scalefps512_mask(x, n, ps{}, __builtin_ia32_cmpps512_mask(a, b, NOT_LESS, -1, 4), 4),
      _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(a, b, NOT_LESS), x, n));
}

// Lane i gets lane `order[i] % LANES`.
EF_INLINE vfloat permuted(vfloat x, vint order) {
  return EF_EITHER(__builtin_shuffle(x, order), _mm512_permutexvar_ps((__m512i)order, x));
}
EF_INLINE vfloat permuted(vfloat low, vfloat high, vint order) {
  return EF_EITHER(__builtin_shuffle(low, high, order), _mm512_permutex2var_ps(low, (__m512i)order, high));
}

#elif defined(__AVX2__)

// Zero where the mask's sign bit is clear, and there memory is not touched.
EF_INLINE vfloat load_masked(const float* from, vint mask) {
  return EF_EITHER(__builtin_ia32_maskloadps256((const vfloat*)from, mask), _mm256_maskload_ps(from, (__m256i)mask));
}

EF_INLINE vint signed_bytes(Bytes x) {
  return (vint)EF_EITHER(__builtin_ia32_pmovsxbd256(x), _mm256_cvtepi8_epi32((__m128i)x));
}
EF_INLINE vint unsigned_bytes(Bytes x) {
  return (vint)EF_EITHER(__builtin_ia32_pmovzxbd256(x), _mm256_cvtepu8_epi32((__m128i)x));
}
EF_INLINE vuint unsigned_halves(Halves x) {
  return (vuint)EF_EITHER(__builtin_ia32_pmovzxwd256(x), _mm256_cvtepu16_epi32((__m128i)x));
}
EF_INLINE vfloat from_float16(Halves x) {
  return EF_EITHER(__builtin_ia32_vcvtph2ps256(x), _mm256_cvtph_ps((__m128i)x));
}
EF_INLINE Halves to_float16(vfloat x) {  // 0: to the nearest
  return (Halves)EF_EITHER(__builtin_ia32_vcvtps2ph256(x, 0), _mm256_cvtps_ph(x, 0));
}
EF_INLINE pd to_doubles(Of<float, 16> x) { return EF_EITHER(__builtin_ia32_cvtps2pd256(x), _mm256_cvtps_pd(x)); }

EF_INLINE u32 sign_bits(vint x) { return EF_EITHER(__builtin_ia32_movmskps256, _mm256_movemask_ps)((vfloat)x); }
EF_INLINE Of<u64> even_products(vint a, vint b) {
  return (Of<u64>)EF_EITHER(__builtin_ia32_pmuludq256(a, b), _mm256_mul_epu32((__m256i)a, (__m256i)b));
}

EF_INLINE ps fused(ps a, ps b, ps c) { return EF_EITHER(__builtin_ia32_vfmaddps256, _mm256_fmadd_ps)(a, b, c); }
EF_INLINE pd fused(pd a, pd b, pd c) { return EF_EITHER(__builtin_ia32_vfmaddpd256, _mm256_fmadd_pd)(a, b, c); }
template <int MODE>
EF_INLINE ps rounded(ps x) {
  return EF_EITHER(__builtin_ia32_roundps256(x, MODE | 8), _mm256_round_ps(x, MODE | 8));
}
template <int MODE>
EF_INLINE pd rounded(pd x) {
  return EF_EITHER(__builtin_ia32_roundpd256(x, MODE | 8), _mm256_round_pd(x, MODE | 8));
}

// Lane i gets lane `order[i] % LANES`.
EF_INLINE vfloat permuted(vfloat x, vint order) {
  return EF_EITHER(__builtin_shuffle(x, order), _mm256_permutevar8x32_ps(x, (__m256i)order));
}
EF_INLINE vfloat permuted(vfloat low, vfloat high, vint order) {
  return EF_EITHER(__builtin_shuffle(low, high, order),
                   ((vint)((vuint)order << 28) < 0 ? permuted(high, order) : permuted(low, order)));
}

// Values between 0 and 255, as the first eight bytes.
EF_INLINE vint packed_bytes(vint x) {
  const auto halves = EF_EITHER(__builtin_ia32_packssdw256(x, x), _mm256_packs_epi32((__m256i)x, (__m256i)x));
  const auto bytes = EF_EITHER(__builtin_ia32_packuswb256, _mm256_packus_epi16)(halves, halves);
  return (vint)permuted((vfloat)bytes, vint{0, 4});
}

#else

EF_INLINE u32 sign_bits(vint x) { return EF_EITHER(__builtin_ia32_movmskps, _mm_movemask_ps)((vfloat)x); }
EF_INLINE Of<u64> even_products(vint a, vint b) {
  return (Of<u64>)EF_EITHER(__builtin_ia32_pmuludq128(a, b), _mm_mul_epu32((__m128i)a, (__m128i)b));
}

#endif

}  // namespace ef::x86
