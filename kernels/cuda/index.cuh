// Reading, writing and folding by tensors of indices. An index out of range touches nothing.
#pragma once

#include "cuda/device.cuh"

namespace ef {

// What a loop's dimensions have a stride in, before the K tensors of indices. A *turn* is a position in
// those tensors, and a *place* is what one turn names. SLOT is the rest of a total's position.
enum { TABLE, VALUES, PLACE, TURN, SLOT, INDICES };

// A thread for each value. `last` has the turn that stands for each place, and is otherwise never set.
template <class Step, class T, class Wide, class Index, int RANK, int K>
struct Indexed {
  T *table, *values;
  Index* last;
  Wide* totals;
  Fault* fault;  // null if the indices have been checked
  const i64* indices[K];
  i64 size, wraps, width;  // a turn has `width` values
  struct { i64 size, stride, place; } axes[K];
  Dims<Index, RANK, INDICES + K> dims;

  EF_INLINE void run() const {
    if (thread_index() >= size) return;
    i64 at[INDICES + K];
    dims.locate(Index(thread_index()), at);
#pragma unroll
    for (int k = 0; k < K; ++k) {
      const i64 given = indices[k][at[INDICES + k]], i = given < 0 && wraps ? given + axes[k].size : given;
      if (u64(i) >= u64(axes[k].size)) {
        if (fault) fault->report(given, axes[k].size);
        if (Step::READS) values[at[VALUES]] = T{};
        return;
      }
      at[TABLE] += i * axes[k].stride, at[PLACE] += i * axes[k].place;
    }
    Step::apply(*this, at);
  }

  EF_INLINE bool is_last(const i64* at) const { return last[at[PLACE]] == Index(at[TURN]); }
  EF_INLINE Wide& total(i64 turn, const i64* at) const { return totals[turn * width + at[SLOT]]; }
};

#define EF_STEP(Name, reads, ...)                                               \
  struct Name {                                                                 \
    static constexpr bool READS = reads;                                        \
    template <class Loop>                                                       \
    static EF_INLINE void apply(const Loop& loop, const i64* at) { __VA_ARGS__; } \
  }

EF_STEP(Take, true, loop.values[at[VALUES]] = loop.table[at[TABLE]]);
EF_STEP(Put, false, loop.table[at[TABLE]] = loop.values[at[VALUES]]);

// Where turns may name one place with other values, three launches let the last win.
EF_STEP(Nominate, false, if (at[SLOT] == 0) loop.last[at[PLACE]] = at[TURN]);
template <class Index>
EF_INLINE void raise_to(Index& last, i64 turn) {
  if (last < Index(turn)) atomicMax(&last, Index(turn));
}
EF_STEP(Elect, false, if (at[SLOT] == 0) raise_to(loop.last[at[PLACE]], at[TURN]));
EF_STEP(PutLast, false, if (loop.is_last(at)) Put::apply(loop, at));

// A fold takes three too. Any one turn of a place collects the others in 64 bits, so it is rounded once.
struct Plus {
  template <class W>
  static EF_INLINE W apply(W a, W b) { return a + b; }
};
struct Times {
  template <class W>
  static EF_INLINE W apply(W a, W b) { return a * b; }
};

template <class Fold, class Wide>
EF_INLINE void fold_into(Fold, Wide& total, Wide x) {
  union Word { u64 bits; Wide value; } seen, next;
  u64 expected;
  seen.value = total;
  do {
    expected = seen.bits, next.value = Fold::apply(seen.value, x);
  } while (next.bits != expected && (seen.bits = atomicCAS((u64*)&total, expected, next.bits)) != expected);
}
EF_INLINE void fold_into(Plus, double& total, double x) { atomicAdd(&total, x); }
EF_INLINE void fold_into(Plus, i64& total, i64 x) { atomicAdd((u64*)&total, u64(x)); }

EF_STEP(Open, false, Nominate::apply(loop, at); loop.total(at[TURN], at) = widen(loop.values[at[VALUES]]));

template <class Fold>
EF_STEP(Collect, false,
        if (!loop.is_last(at))
          fold_into(Fold{}, loop.total(loop.last[at[PLACE]], at), loop.total(at[TURN], at)));

template <class Fold>
EF_STEP(Close, false,
        if (!loop.is_last(at)) return;
        auto before = loop.total(at[TURN], at);
        before = widen(loop.table[at[TABLE]]);
        store(loop.table[at[TABLE]], Fold::apply(before, loop.total(at[TURN], at))));

// Contiguous indices, which must be at least `lowest` and under `limit`.
struct CheckBounds {
  const i64* indices;
  Fault* fault;
  i64 size, lowest, limit;

  EF_INLINE void run() const {
    if (thread_index() >= size) return;
    const i64 i = indices[thread_index()];
    if (i < lowest || i >= limit) fault->report(i, limit);
  }
};

}  // namespace ef
