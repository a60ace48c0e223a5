// Fills and dropout from the Philox stream, word for word as on the CPU.
#pragma once

#include "cuda/device.cuh"
#include "common/philox.h"

namespace ef {

EF_INLINE RandomWords distribution(RandomWords*, float, float, float) { return {}; }
EF_INLINE RandomUniform distribution(RandomUniform*, float low, float high, float top) {
  return {low, high - low, top};
}
template <class Distribution>
EF_INLINE Distribution distribution(Distribution*, float first, float second, float) {
  return {first, second};
}

// A thread fills one column of a block.
template <class Distribution>
struct RandomFill {
  float* out;
  i64 size;
  u64 seed, offset;
  double parameters[3];

  EF_INLINE void run() const {
    const i64 block = thread_index() / RANDOM_COLUMNS, column = thread_index() % RANDOM_COLUMNS;
    const auto draw = distribution((Distribution*)nullptr, parameters[0], parameters[1], parameters[2]);
    float values[4];
    sample_column(values, draw, seed, offset + block, u32(column));
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const i64 i = block * RANDOM_BLOCK + k * RANDOM_COLUMNS + column;
      if (i < size) out[i] = values[k];
    }
  }
};

// A thread makes the 64 bits of one block.
struct DropoutMask {
  u64* mask;
  i64 blocks;
  u64 seed, offset, threshold;

  EF_INLINE void run() const {
    const i64 block = thread_index();
    if (block >= blocks) return;
    u64 bits = 0;
    for (u32 column = 0; column < RANDOM_COLUMNS; ++column) {
      Draw<u32> draws[4];
      draw_column(draws, seed, offset + block, column);
#pragma unroll
      for (int k = 0; k < 4; ++k) bits |= u64(reaches(draws[k], threshold)) << (k * RANDOM_COLUMNS + column);
    }
    mask[block] = bits;
  }
};

template <class T, class Index, int RANK>
struct Dropout {
  T* out;
  const T* in;
  const unsigned char* mask;
  double scale;
  i64 size;
  Dims<Index, RANK, 3> dims;  // of the input, the mask's bits and the output

  EF_INLINE void run() const {
    if (thread_index() >= size) return;
    i64 at[3];
    dims.locate(Index(thread_index()), at);
    // A product, not a choice, so that NaN survives being dropped.
    store(out[at[2]], widen(in[at[0]]) * (mask[at[1] >> 3] >> (at[1] & 7) & 1 ? float(scale) : 0.f));
  }
};

}  // namespace ef
