// The one elementwise loop. The output may be exactly one of the inputs.
#pragma once

#include "cpu/array/cast.h"
#include "cpu/lanes.h"
#include "cpu/strided.h"

namespace ef {

constexpr int MAX_INPUTS = 4;
constexpr i64 STAGE = 256;  // elements of an operand that pass through a buffer at once

// The elements in one step of a loop: a whole vector of results.
constexpr i64 BLOCK = 16, BLOCK_OF_BYTES = 64;

// A run of one input. The block from element i on is at data[i & mask], so a mask of 0 repeats one block.
// A loop over half precision takes a float32 that repeats as a block of zeros, and adds its `bits` to them.
struct Source {
  const void* data;
  i64 mask;
  u32 bits;

  template <class T>
  EF_INLINE const T* at(i64 i) const { return static_cast<const T*>(data) + (i & mask); }
};

// All that is compiled for a functor and a dtype: its loop over a run of adjacent outputs.
using RunLoop = void (*)(void* out, const Source* in, i64 length);

// What a functor offers for one dtype. The loops for half precision may be null.
struct Loops {
  RunLoop usual, of_bfloat16, of_float16;
  Type computed, result;
  i64 grain;
  bool compares;  // numbers are first rounded to the dtype of the tensors

  EF_INLINE RunLoop over(Type element) const {
    return element == BFLOAT16 ? of_bfloat16 : element == FLOAT16 ? of_float16 : usual;
  }
};

// How one operand reaches the loop.
struct Port {
  Convert convert;  // null if it is read or written where it lies
  i64 itemsize;
  bool is_number;
  bool is_fixed;  // it is one element throughout
  bool is_splat;  // it is one float32 along each run, which is too common to call `convert` for
  bool is_bits;   // it is one element along each run, and comes as the `bits` of its source
  i64 within_row, between_rows;  // where short rows make one run: its stride, if it has only one of the two
};

struct MapPlan {
  Loops loops;
  RunLoop loop;
  i64 inputs, block, row_length;  // the last is 0 unless short rows make one run
  Type promoted, element;  // the dtype of the arithmetic as the op has it, and what the loop reads
  Convert round_number, widen_number;
  bool is_staged;  // some operand passes through a buffer
  Port ports[1 + MAX_INPUTS];
  Walk walk;
};

inline namespace EF_ISA {

// `specs` are the inputs and then the output.
// A number comes as a double if the loop computes in a floating type, and else as an int64.
i64 plan_map(MapPlan* plan, const Specs& specs, const Loops& loops, Type promoted);

// `operands` are the output and then the inputs.
void map(const MapPlan& plan, RunLoop loop, const Operand* operands, int threads);

}  // namespace EF_ISA

namespace {

using ef::load;
using ef::store;

// Idle lanes hold 1, which no functor is slow on.
template <class Element>
EF_INLINE auto vector_of(const Source& source, i64 i, i64 count) {
  const Element* from = source.at<Element>(i);
  if constexpr (__is_same(Element, i64))
    return (vlong)load(reinterpret_cast<const double*>(from), count, 5e-324);
  else if constexpr (sizeof(Element) == 2) return from_bits(to_bits(load(from, count)) | source.bits);
  else return load(from, count, 1.f);
}

EF_INLINE void store(i64* to, vlong x, i64 count) { store(reinterpret_cast<double*>(to), (vdouble)x, count); }

// A cheap functor is compiled twice, so that the whole vectors need no test of their length.
template <class Functor, class Element, bool CHEAP, int... K>
void vector_loop(void* out, const Source* in, i64 length) {
  constexpr i64 WIDTH = sizeof(Element) == 8 ? DOUBLE_LANES : LANES;
  const Source sources[] = {in[K]...};
  Element* results = static_cast<Element*>(out);
  i64 i = 0;
  if constexpr (CHEAP && MASKS_MOVES) {
    for (; i + WIDTH <= length; i += WIDTH)
      store(results + i, Functor::apply(vector_of<Element>(sources[K], i, WIDTH)...), WIDTH);
    const i64 count = (length - i) & (WIDTH - 1);
    if (count) store(results + i, Functor::apply(vector_of<Element>(sources[K], i, count)...), count);
  } else {
    for (; i < length; i += WIDTH) {
      i64 count = length - i;
      const auto result = Functor::apply(vector_of<Element>(sources[K], i, count)...);
      asm("" : "+r"(count));  // or the compiler would copy the functor, to spare the second test
      store(results + i, result, count);
    }
  }
}

// Fewer 16-bit elements than fill a vector.
#if defined(__AVX512F__)
EF_INLINE vuint load_halves(const u16* from, i64 count) {
  show_sanitizer(from, count);
  return x86::load_many_halves(from, count);
}

EF_INLINE void store_halves(u16* to, vuint bits, i64 count) {
  show_sanitizer(to, count);
  x86::store_many_halves(to, bits, count);
}
#else
[[maybe_unused]] __attribute__((noinline, cold)) vuint load_halves(const u16* from, i64 count) {
  vuint bits{};
  return __builtin_memcpy(&bits, from, 2 * count), bits;
}

[[maybe_unused]] __attribute__((noinline, cold)) void store_halves(u16* to, vuint bits, i64 count) {
  __builtin_memcpy(to, &bits, 2 * count);
}
#endif

// The even and the odd elements of bfloat16 become two vectors with no shuffle, and any order serves a
// functor.
EF_INLINE vuint pairs_of(const Source& source, i64 i, i64 count) {
  vuint pairs;
  if (count < 2 * LANES) return load_halves(source.at<u16>(i), count);
  return __builtin_memcpy(&pairs, source.at<u16>(i), sizeof pairs), pairs;
}

// No NaN that comes from bfloat16, or from arithmetic, has low bits that could carry it into another number.
EF_INLINE vuint rounded_to_upper_half(vfloat x) { return to_bits(x) + 0x7fffu + (to_bits(x) >> 16 & 1u); }

template <class Functor, int... K>
void bfloat16_loop(void* out, const Source* in, i64 length) {
  const Source sources[] = {in[K]...};
  for (i64 i = 0; i < length; i += 2 * LANES) {
    i64 count = length - i;
    const vuint pairs[] = {pairs_of(sources[K], i, count)...};
    const vfloat even = Functor::apply(from_bits(pairs[K] << 16 | sources[K].bits)...);
    const vfloat odd = Functor::apply(from_bits((pairs[K] & 0xffff0000u) | sources[K].bits)...);
    const vuint results = rounded_to_upper_half(even) >> 16 | (rounded_to_upper_half(odd) & 0xffff0000u);
    asm("" : "+r"(count));
    if (count >= 2 * LANES) __builtin_memcpy(static_cast<u16*>(out) + i, &results, sizeof results);
    else store_halves(static_cast<u16*>(out) + i, results, count);
  }
}

template <i64 SIZE, class Functor, class T, int... K, class Result>
EF_INLINE void plain_blocks(Result* results, const Source* sources, i64& i, i64 length) {
  for (; i + SIZE <= length; i += SIZE) {
    EF_AS_VECTORS
    for (i64 lane = 0; lane < SIZE; ++lane)
      results[i + lane] = Functor::apply(sources[K].template at<T>(i)[lane]...);
  }
}

// For a formula so simple that the compiler makes the vectors.
template <class Functor, class Result, class T, int... K>
void plain_loop(void* out, const Source* in, i64 length) {
  const Source sources[] = {in[K]...};
  Result* results = static_cast<Result*>(out);
  i64 i = 0;
  if constexpr (sizeof(Result) == 1 && LANES > 4)
    plain_blocks<BLOCK_OF_BYTES, Functor, T, K...>(results, sources, i, length);
  plain_blocks<BLOCK, Functor, T, K...>(results, sources, i, length);
#pragma GCC unroll 1
  for (; i < length; ++i) results[i] = Functor::apply(*sources[K].template at<T>(i)...);
}

}  // namespace
}  // namespace ef
