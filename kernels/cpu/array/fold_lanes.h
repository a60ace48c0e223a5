// The two vector loops under every reduction, `along` a run and `down` the columns of some rows.
//
// They combine terms with an `Op`: first in lanes of its type `Part`, and then into a `Total`, which may be
// wider. No lane takes more than 64 terms, so the error of a sum does not grow with its length.
#pragma once

#include "cpu/lanes.h"

namespace ef::folds {
namespace {

constexpr i64 STRIP = 1024;  // most results that are worked on at once
constexpr i64 STRETCH = 64;  // most terms that meet in one lane

template <class T, int BYTES>
struct PackOf {
  typedef T type __attribute__((vector_size(BYTES)));
};
template <class T, int BYTES = sizeof(vfloat)>
using Pack = typename PackOf<T, BYTES>::type;
template <class T>
constexpr i64 WIDTH = sizeof(vfloat) / sizeof(T);

template <class T>
constexpr bool IS_REAL = T(0.5) != 0;
template <class T>
constexpr Type TYPE_OF = __is_same(T, float)      ? FLOAT32
                         : __is_same(T, double)   ? FLOAT64
                         : __is_same(T, BFloat16) ? BFLOAT16
                         : __is_same(T, Float16)  ? FLOAT16
                         : sizeof(T) == 8         ? INT64
                         : sizeof(T) == 4         ? INT32
                                                  : UINT8;

template <class T>
EF_INLINE Pack<T> repeated(T value) { return value - Pack<T>{}; }

// `x` in the first `count` lanes, and `rest` in the others.
template <class T>
EF_INLINE Pack<T> padded(Pack<T> x, i64 count, T rest) {
  if (count >= WIDTH<T>) return x;
  if constexpr (sizeof(T) == 1) {
    const vint first = lane_index() * 0x04040404 + 0x03020100;
    return (Pack<signed char>)first < static_cast<signed char>(count) ? x : repeated(rest);
  } else {
    return (Pack<T>)(lane_index() < i32(count * (sizeof(T) / 4)) ? (vint)x : (vint)repeated(rest));
  }
}

EF_INLINE Pack<double> doubled(Pack<float, sizeof(vfloat) / 2> x) {
#if defined(__AVX2__)
  return x86::to_doubles(x);  // GCC would convert it in halves
#elif defined(__aarch64__)
  return (Pack<double>)vcvt_f64_f32((float32x2_t)x);
#else
  return __builtin_convertvector(x, Pack<double>);
#endif
}

// The first `count` elements as T, and zeros.
template <class T, class In>
EF_INLINE Pack<T> fetch(const In* from, i64 count = WIDTH<T>) {
  if constexpr (__is_same(T, float)) {
    return load(from, count);
  } else if constexpr (__is_same(In, float)) {
    Pack<float, sizeof(vfloat) / 2> narrow;
    if (count >= WIDTH<T>) return __builtin_memcpy(&narrow, from, sizeof narrow), doubled(narrow);
    const vfloat some = load(from, count);
    return __builtin_memcpy(&narrow, &some, sizeof narrow), doubled(narrow);
  } else if constexpr (sizeof(T) == 1) {
    Pack<char> bytes{};
    if (count >= WIDTH<T>) return __builtin_memcpy(&bytes, from, sizeof bytes), (Pack<T>)bytes;
#if defined(__AVX512F__)
    show_sanitizer(from, count);
    bytes = (Pack<char>)x86::load_many_bytes(from, count);
#else
    __builtin_memcpy(&bytes, from, count);
#endif
    return (Pack<T>)bytes;
  } else {
    return (Pack<T>)load(reinterpret_cast<const float*>(from), count * (sizeof(T) / 4));
  }
}

template <class T>
EF_INLINE void put(T* to, Pack<T> x) { __builtin_memcpy(to, &x, sizeof x); }

// Combines the lanes pairwise, in the order of `fold_lanes`.
template <class Op, class T, int BYTES = sizeof(vfloat)>
EF_INLINE T in_halves(Pack<T, BYTES> x) {
  if constexpr (BYTES == 2 * sizeof(T)) {
    return Op::join(T(x[0]), T(x[1]));
  } else {
    Pack<T, BYTES / 2> halves[2];
    __builtin_memcpy(halves, &x, BYTES);
    return in_halves<Op, T, BYTES / 2>(Op::join(halves[0], halves[1]));
  }
}

template <class PartType, class TotalType = PartType>
struct Adding {
  using Part = PartType;
  using Total = TotalType;
  static constexpr Part IDENTITY = 0;

  template <class T>
  static EF_INLINE T join(T a, T b) { return a + b; }

  static EF_INLINE Total of_lanes(Pack<Part> x) {
    if constexpr (sizeof(Part) == 1) {  // the sum of the lanes needs 16 bits
      constexpr u64 EVEN = 0x00ff00ff00ff00ff;
      const Pack<u64> pairs = ((Pack<u64>)x & EVEN) + ((Pack<u64>)x >> 8 & EVEN);
      return in_halves<Adding, u64>(pairs) * 0x0001000100010001 >> 48;
    } else {
      return in_halves<Adding, Part>(x);
    }
  }
};

template <class Number>
struct Multiplying {
  using Part = Number;
  using Total = Number;
  static constexpr Part IDENTITY = 1;

  template <class T>
  static EF_INLINE T join(T a, T b) { return a * b; }
  static EF_INLINE Total of_lanes(Pack<Part> x) { return in_halves<Multiplying, Part>(x); }
};

// The largest or the smallest. NaN is both.
template <class Number, bool LARGEST>
struct Best {
  using Part = Number;
  using Total = Number;

  static constexpr Part worst() {
    if constexpr (IS_REAL<Part>) return LARGEST ? -__builtin_inf() : __builtin_inf();
    else if constexpr (sizeof(Part) == 1) return LARGEST ? 0 : 255;
    else return Part((u64(1) << (8 * sizeof(Part) - 1)) - !LARGEST);
  }
  static constexpr Part IDENTITY = worst();

  template <class T>
  static EF_INLINE auto exceeds(T a, T b) {
    if constexpr (LARGEST) return a > b;
    else return a < b;
  }
  // Whether `a` is better than `b`, and not merely as good.
  template <class T>
  static EF_INLINE auto beats(T a, T b) {
    if constexpr (IS_REAL<Part>) return exceeds(a, b) | ((a != a) & (b == b));
    else return exceeds(a, b);
  }
  template <class T>
  static EF_INLINE T join(T a, T b) {
#ifdef EF_X86  // GCC would compare twice and blend. These instructions give `b` if it is NaN
    if constexpr (__is_same(T, vfloat)) return a != a ? a : LARGEST ? EF_X86(max, ps, a, b) : EF_X86(min, ps, a, b);
    if constexpr (__is_same(T, vdouble))
      return a != a ? a : LARGEST ? EF_X86(max, pd, a, b) : EF_X86(min, pd, a, b);
#endif
    const T better = exceeds(b, a) ? b : a;
    if constexpr (IS_REAL<Part>) return b != b ? b : better;
    else return better;
  }
  static EF_INLINE Total of_lanes(Pack<Part> x) { return in_halves<Best, Part>(x); }
};

// `total` and term(x) of each element of a run.
template <class Op, class In, class Term>
EF_INLINE typename Op::Total along(typename Op::Total total, const In* in, i64 length, Term term) {
  using Part = typename Op::Part;
  constexpr i64 W = WIDTH<Part>;
  for (i64 i = 0; i < length;) {
    const i64 stop = lesser(length, i + STRETCH * W);
    Pack<Part> all = repeated(Op::IDENTITY);
    if (i + 4 * W <= stop) {
      Pack<Part> a = all, b = all, c = all, d = all;
#pragma GCC unroll 1
      for (; i + 4 * W <= stop; i += 4 * W) {
        a = Op::join(a, term(fetch<Part>(in + i))), b = Op::join(b, term(fetch<Part>(in + i + W)));
        c = Op::join(c, term(fetch<Part>(in + i + 2 * W))), d = Op::join(d, term(fetch<Part>(in + i + 3 * W)));
      }
      all = Op::join(Op::join(a, b), Op::join(c, d));
    }
#pragma GCC unroll 1
    for (; i < stop; i += W)
      all = Op::join(all, padded(term(fetch<Part>(in + i, stop - i)), stop - i, Op::IDENTITY));
    total = Op::join(total, Op::of_lanes(all));
  }
  return total;
}

// parts[c] = term(x, c) over at most STRETCH rows, for each column. `parts` has room for whole vectors.
template <class Op, class In, class Term>
EF_INLINE void down(typename Op::Part* parts, i64 width, const In* in, i64 stride, i64 rows, Term term) {
  using Part = typename Op::Part;
  constexpr i64 W = WIDTH<Part>;
  const i64 whole = width / W * W, first = (rows - 1) % 4 + 1;
  const auto row = [&](i64 r, i64 c, i64 count = WIDTH<Part>) __attribute__((always_inline)) {
    return term(fetch<Part>(in + r * stride + c, count), c);
  };
  // The first one to four rows start the parts, and the others come in fours.
  for (i64 c = 0; c < whole; c += W) {
    Pack<Part> part = Op::join(repeated(Op::IDENTITY), row(0, c));
#pragma GCC unroll 1
    for (i64 r = 1; r < first; ++r) part = Op::join(part, row(r, c));
    put(parts + c, part);
  }
  for (i64 r = first; r < rows; r += 4)
    for (i64 c = 0; c < whole; c += W) {
      const Pack<Part> four = Op::join(Op::join(row(r, c), row(r + 1, c)), Op::join(row(r + 2, c), row(r + 3, c)));
      put(parts + c, Op::join(fetch<Part>(parts + c), four));
    }
  if (whole == width) return;
  Pack<Part> part = repeated(Op::IDENTITY);
#pragma GCC unroll 1
  for (i64 r = 0; r < rows; ++r) part = Op::join(part, row(r, whole, (width - whole) & (W - 1)));
  put(parts + whole, part);
}

}  // namespace
}  // namespace ef::folds
