// The one strided elementwise loop, which also fills, copies and casts. The output may be exactly an input.
#pragma once

#include "common/real_functors.h"
#include "cuda/device.cuh"

namespace ef {

// In place of an element type: the operand is a number, or the bits of an element.
struct Number;
struct Bits;

union Operand {
  void* data;
  double number;
  u64 bits;
};

template <int K, class T>
struct Input {
  static EF_INLINE auto read(const Operand* in, const i64* offsets) {
    return widen(((const T*)in[K].data)[offsets[K]]);
  }
};
template <int K>
struct Input<K, Number> {
  static EF_INLINE float read(const Operand* in, const i64*) { return float(in[K].number); }
};
template <int K>
struct Input<K, Bits> {
  static EF_INLINE u64 read(const Operand* in, const i64*) { return in[K].bits; }
};

// A thread reads this many elements before it writes one, so that the reads overlap.
constexpr int PER_THREAD = 4;

template <class Functor, class Index, int RANK, class Out, class... Inputs>
struct Map {
  static constexpr int N = sizeof...(Inputs) + 1;
  Operand operands[N];  // the output is last
  i64 size;
  Dims<Index, RANK, N> dims;

  EF_INLINE void run() const {
    const i64 first = i64(blockIdx.x) * THREADS * PER_THREAD + threadIdx.x;
    Out results[PER_THREAD];
    i64 offsets[PER_THREAD][N];
#pragma unroll
    for (int j = 0; j < PER_THREAD; ++j) {
      if (first + j * THREADS >= size) continue;
      dims.locate(Index(first + j * THREADS), offsets[j]);
      store(results[j], Functor::apply(Inputs::read(operands, offsets[j])...));
    }
#pragma unroll
    for (int j = 0; j < PER_THREAD; ++j)
      if (first + j * THREADS < size) ((Out*)operands[N - 1].data)[offsets[j][N - 1]] = results[j];
  }
};

// Dense values, which must be from 0 to 1. A fault has the bits of one that is not.
template <class T>
struct CheckProbabilities {
  const T* values;
  Fault* fault;
  i64 size;

  EF_INLINE void run() const {
    if (thread_index() >= size) return;
    const float x = widen(values[thread_index()]);
    if (!(x >= 0.f && x <= 1.f)) fault->report(to_bits(x), 1);
  }
};

// Rows of a contiguous table, by contiguous indices.
template <class T>
struct Embedding {
  T* out;
  const T* table;
  const i64* indices;
  Fault* fault;
  i64 rows, width, size;

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= size) return;
    const i64 row = indices[i / width];
    if (u64(row) < u64(rows)) out[i] = table[row * width + i % width];
    else store(out[i], not_a_number()), fault->report(row, rows);
  }
};

}  // namespace ef
