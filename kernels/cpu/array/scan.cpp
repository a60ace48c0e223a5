// Running sums, and the order of float32.
#include "cpu/array/folds.h"
#include "cpu/spec.h"

using namespace ef;

namespace {

// Along the middle of a contiguous (outer, size, inner).
template <class Terms>
void add_along(void* results, const void* terms, i64 outer, i64 size, i64 inner, bool backwards, int threads) {
  using Total = typename Terms::Total;
  constexpr i64 WIDTH = 256;
  constexpr Total NOTHING = -Total(0);  // adding to -0 is no operation
  auto* out = static_cast<typename Terms::Out*>(results);
  const auto* in = static_cast<const typename Terms::In*>(terms);
  const i64 strips = ceil_div(inner, WIDTH), step = backwards ? -inner : inner;
  const i64 grain = ceil_div(GRAIN, size * lesser(inner, WIDTH));
  parallel_for(outer * strips, grain, threads, [=](i64 begin, i64 end) {
    for (i64 part = begin / strips, strip = begin % strips; begin < end; ++begin) {
      const i64 column = strip * WIDTH, width = lesser(WIDTH, inner - column);
      i64 at = (part * size + (backwards ? size - 1 : 0)) * inner + column;
      if (++strip == strips) strip = 0, ++part;
      if (width == 1) {
        Total sum = NOTHING;
        for (i64 n = 0; n < size; ++n, at += step) out[at] = sum += Terms::term(in[at], 0);
        continue;
      }
      Total sums[WIDTH];
      for (i64 i = 0; i < width; ++i) sums[i] = NOTHING;
      for (i64 n = 0; n < size; ++n, at += step)
        for (i64 i = 0; i < width; ++i) out[at + i] = sums[i] += Terms::term(in[at + i], 0);
    }
  });
}

auto adder(Type type) {
  return type == FLOAT32   ? add_along<Adding<float, float, double>>
         : type == FLOAT64 ? add_along<Adding<double, double, double>>
         : type == INT64   ? add_along<Adding<u64, u64, u64>>
         : type == BOOL    ? add_along<Counting>
                           : nullptr;
}

struct Scan {
  decltype(adder(BOOL)) run;
  i64 outer, size, inner;
};

// Of a row, where the smallest key comes first. NaN is the largest value.
EF_INLINE u32 rank_of(float value, bool descending) { return (value != value ? ~0u : ordered(value)) ^ -u32(descending); }

constexpr i64 MOST_COUNTED = 64;  // in a row whose elements are each compared with all the others
constexpr i64 MOST_KEPT = 16;     // of a longer row

// The place of each element is the number of those that come before it.
void rank_by_counting(i64* out, i64 out_step, const float* in, i64 step, i64 size, i64 kept, bool descending) {
  alignas(64) i32 keys[MOST_COUNTED], order[MOST_COUNTED] = {};
  for (i64 i = 0; i < size; ++i) keys[i] = rank_of(in[i * step], descending) ^ SIGN_BIT;
  for (i32 first = 0; first < size; first += LANES) {
    const i32 end = lesser(first + LANES, size);
    const vint own = (vint)load(reinterpret_cast<float*>(keys + first), end - first);
    vint places{};
    for (i32 i = 0; i < first; ++i) places -= keys[i] <= own;
    for (i32 i = first; i < end; ++i) places -= (keys[i] < own) | ((keys[i] == own) & (i - first < lane_index()));
    for (i32 i = end; i < size; ++i) places -= keys[i] < own;
    for (i32 i = first; i < end; ++i) order[places[i - first]] = i;
  }
  for (i64 i = 0; i < kept; ++i) out[i * out_step] = order[i];
}

// Once the best few are known, hardly an element is better.
void rank_by_inserting(i64* out, i64 out_step, const float* in, i64 step, i64 size, i64 kept, bool descending) {
  u64 best[MOST_KEPT];
  for (i64 i = 0; i < kept; ++i) best[i] = ~u64(0);
  const auto offer = [&](i64 i) {
    const u64 key = u64(rank_of(in[i * step], descending)) << 32 | i;
    if (key >= best[kept - 1]) return;
    i64 place = kept - 1;
    for (; place && key < best[place - 1]; --place) best[place] = best[place - 1];
    best[place] = key;
  };
  for (i64 first = 0; first < size; first += LANES) {
    const i64 count = lesser(LANES, size - first);
    u32 hopeful = ~0u >> (32 - count);
    if (step == 1 && first >= kept) {
      const vfloat values = load(in + first, count), last = splat(in[u32(best[kept - 1])]);
      hopeful &= ~lanes_of(descending ? values <= last : values >= last);
    }
    for (; hopeful; hopeful &= hopeful - 1) offer(first + __builtin_ctz(hopeful));
  }
  for (i64 i = 0; i < kept; ++i) out[i * out_step] = u32(best[i]);
}

}  // namespace

EF_PLANNER(cumsum, Scan* scan, const Spec* input, i64 outer, i64 size, i64 inner) {
  *scan = {adder(input->type()), outer, size, inner};
  return scan->run ? sizeof *scan : 0;
}

EF_KERNEL(cumsum, const Scan* scan, void* out, const void* in, int backwards, int threads) {
  scan->run(out, in, scan->outer, scan->size, scan->inner, backwards, threads);
}

EF_CONSTANT(RANK_MOST_COUNTED, MOST_COUNTED)
EF_CONSTANT(RANK_MOST_KEPT, MOST_KEPT)

// The first `kept` positions of the stable order along the middle of a contiguous (outer, size, inner).
// Either `size` or `kept` is within its limit.
EF_KERNEL(rank, i64* out, const float* in, i64 outer, i64 size, i64 inner, i64 kept, int descending, int threads) {
  const auto rank = size <= MOST_COUNTED && 8 * kept > size ? rank_by_counting : rank_by_inserting;
  parallel_for(outer * inner, ceil_div(GRAIN / 4, size), threads, [=](i64 begin, i64 end) {
    for (i64 part = begin / inner, column = begin % inner; begin < end; ++begin) {
      rank(out + part * kept * inner + column, inner, in + part * size * inner + column, inner, size, kept, descending);
      if (++column == inner) column = 0, ++part;
    }
  });
}

// A key's low half is the position in the row. No two keys of a row are equal, so any sort of them is a stable
// one of the values.
EF_KERNEL(rank_keys, u64* keys, const float* in, i64 rows, i64 size, int descending, int threads) {
  parallel_for(rows, ceil_div(GRAIN, size), threads, [=](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row)
      for (i64 i = 0; i < size; ++i) keys[row * size + i] = u64(rank_of(in[row * size + i], descending)) << 32 | u64(i);
  });
}
