// Adding float32 by indices. The table is (outer, size, width) and the values are (outer, count, width), both
// contiguous. `places` holds `count` positions below `size`.
#include "cpu/cpu.h"

using namespace ef;

namespace {

struct Shape {
  EF_FIELDS(i64 outer, size, count, width;)

  // Whether the values are so many and so narrow that a sum for each element of a part is the cheapest.
  EF_INLINE bool crowded() const { return width < 16 && 2 * count >= size; }
  EF_INLINE i64 workers(int threads) const {
    return greater(lesser(lesser(threads, outer), outer * count * width / (2 * GRAIN)), 1);
  }
  // The slots in which to find a place's values: one for each place, or a hash table that is half empty.
  EF_INLINE int hash_bits() const { return 65 - __builtin_clzll(count); }
  EF_INLINE i64 slots() const { return lesser(size, i64(1) << hash_bits()); }
};

void add_crowded(const Shape s, double* sums, float* table, const float* values, const i64* places) {
  const i64 elements = s.size * s.width;
  for (i64 i = 0; i < elements; ++i) sums[i] = -0.0;  // adding -0 is no operation
  if (s.width == 1) {
    for (i64 n = 0; n < s.count; ++n)
      if (u64(places[n]) < u64(s.size)) sums[places[n]] += values[n];
  } else {
    for (i64 n = 0; n < s.count; ++n)
      if (u64(places[n]) < u64(s.size))
        for (i64 i = 0; i < s.width; ++i) sums[places[n] * s.width + i] += values[n * s.width + i];
  }
  // What has no sum is not written, since another thread may be writing it. A branch would be mispredicted.
  float nowhere, *const targets[2] = {&nowhere, table};
  for (i64 i = 0; i < elements; ++i) {
    u64 bits;
    __builtin_memcpy(&bits, sums + i, sizeof bits);
    const bool summed = bits != u64(1) << 63;
    targets[summed][i * summed] = table[i] + sums[i];
  }
}

// For each distinct place, a list of the positions that name it.
struct Chains {
  i64 *firsts, *next, *used, count = 0;  // `used` has the slots of `firsts` that start a list; -1 ends one

  Chains(const Shape s, i64* memory, const i64* places, i64 ignored)
      : firsts(memory), next(firsts + s.slots()), used(next + s.count) {
    const i64 slots = s.slots(), shift = 64 - s.hash_bits();
    for (i64 slot = 0; slot < slots; ++slot) firsts[slot] = -1;
    for (i64 n = s.count - 1; n >= 0; --n) {
      const i64 place = places[n];
      if (u64(place) >= u64(s.size) || place == ignored) continue;
      i64 slot = slots == s.size ? place : place * 0x9E3779B97F4A7C15ull >> shift;
      if (slots != s.size)
        while (firsts[slot] >= 0 && places[firsts[slot]] != place) slot = (slot + 1) & (slots - 1);
      if ((next[n] = firsts[slot]) < 0) used[count++] = slot;
      firsts[slot] = n;
    }
  }
};

EF_INLINE void add_chain(float* row, const float* values, i64 width, i64 first, const i64* next) {
  constexpr i64 STRIP = 4 * LANES;  // few enough sums for the registers
  if (next[first] < 0) {
    const float* only = values + first * width;
    for_each_vector(width, [=](i64 i, i64 n) { store(row + i, load(row + i, n) + load(only + i, n), n); });
    return;
  }
  const auto add = [=](i64 start, i64 length) __attribute__((always_inline)) {
    double sums[STRIP];
    for (i64 i = 0; i < length; ++i) sums[i] = row[start + i];
    for (i64 n = first; n >= 0; n = next[n])
      for (i64 i = 0; i < length; ++i) sums[i] += values[n * width + start + i];
    for (i64 i = 0; i < length; ++i) row[start + i] = sums[i];
  };
  i64 start = 0;
  for (; start + STRIP <= width; start += STRIP) add(start, STRIP);
  if (start < width) add(start, width - start);
}

}  // namespace

EF_RECORD(add_at, Shape)

// In units of 8 bytes.
EF_EXPORT(i64, add_at_scratch_size, const Shape* s, int threads) {
  return s->crowded() ? s->workers(threads) * s->size * s->width : s->slots() + 2 * s->count;
}

// The values of one place are added in double, in order and by one thread, and rounded once. Places out of
// range are left out, and so may be the one that is `ignored`.
EF_KERNEL(add_at, const Shape* shape, void* scratch, float* table, const float* values, const i64* places,
          i64 ignored, int threads) {
  const Shape s = *shape;
  const i64 part_size = s.size * s.width, values_size = s.count * s.width;
  if (s.crowded()) {
    const i64 workers = s.workers(threads);
    return parallel_for(workers, 1, threads, [=](i64 worker, i64 end) {
      double* sums = (double*)scratch + worker * part_size;
      for (i64 part = s.outer * worker / workers; part < s.outer * end / workers; ++part)
        add_crowded(s, sums, table + part * part_size, values + part * values_size, places);
    });
  }
  const Chains chains(s, (i64*)scratch, places, ignored);
  const i64 grain = ceil_div(2 * GRAIN * chains.count, values_size);
  parallel_for(s.outer * chains.count, grain, threads, [=](i64 begin, i64 end) {
    for (i64 part = begin / chains.count, chain = begin % chains.count; begin < end; ++begin) {
      const i64 first = chains.firsts[chains.used[chain]];
      float* row = table + part * part_size + places[first] * s.width;
      add_chain(row, values + part * values_size, s.width, first, chains.next);
      if (++chain == chains.count) chain = 0, ++part;
    }
  });
}
