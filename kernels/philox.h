// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the stream of words that a seed names.
//
// The stream is a sequence of blocks of 64 words, and a generator's offset counts blocks. Word
// 16 * k + column of a block is output k for the counter (column, 0, low half of the block's number,
// high half), keyed by the seed. So a vector of any width yields adjacent words with no shuffling.
#pragma once

#include "elementary.h"

namespace ef {

constexpr int RANDOM_COLUMNS = 16, RANDOM_BLOCK = 4 * RANDOM_COLUMNS;

// U is u32, or vuint for several counters at once. Replaces the counter by its output.
template <class U>
EF_INLINE void philox(U (&words)[4], u64 key) {
  u32 key_low = u32(key), key_high = u32(key >> 32);
  for (int round = 0; round < 10; ++round, key_low += 0x9E3779B9u, key_high += 0xBB67AE85u) {
    U high0, low0, high2, low2;
    multiply_wide(words[0], 0xD2511F53u, high0, low0);
    multiply_wide(words[2], 0xCD9E8D57u, high2, low2);
    words[0] = high2 ^ words[1] ^ key_low;
    words[1] = low2;
    words[2] = high0 ^ words[3] ^ key_high;
    words[3] = low0;
  }
}

// The four words in one column of a block.
template <class U>
EF_INLINE void random_column(U (&words)[4], u64 seed, u64 block, U column) {
  words[0] = column;
  words[1] = U{};
  words[2] = U{} + u32(block);
  words[3] = U{} + u32(block >> 32);
  philox(words, seed);
}

#ifndef __CUDACC_RTC__
// A whole block, in order.
EF_INLINE void random_block(vuint (&words)[RANDOM_BLOCK / LANES], u64 seed, u64 block) {
  constexpr int VECTORS = RANDOM_COLUMNS / LANES;
  for (int v = 0; v < VECTORS; ++v) {
    vuint column[4];
    random_column(column, seed, block, (vuint)(lane_index() + v * LANES));
    for (int k = 0; k < 4; ++k) words[k * VECTORS + v] = column[k];
  }
}
#endif

// Uniform on [0, 1), in steps of 2^-24.
template <class U>
EF_INLINE auto unit_uniform(U word) { return to_float(word >> 8) * 0x1p-24f; }

// These turn two words, 16 apart in the stream, into the values at the same two places.
struct RandomWords {
  template <class U, class T>
  EF_INLINE void operator()(U a, U b, T& first, T& second) const {
    first = from_bits(a);
    second = from_bits(b);
  }
};

struct RandomUniform {
  float low, span, top;  // `top` is the greatest value allowed: rounding could reach low + span

  template <class U, class T>
  EF_INLINE void operator()(U a, U b, T& first, T& second) const {
    first = at_most(unit_uniform(a) * span + low, top);
    second = at_most(unit_uniform(b) * span + low, top);
  }
};

// Box and Muller's transform.
struct RandomNormal {
  float mean, deviation;

  template <class U, class T>
  EF_INLINE void operator()(U a, U b, T& first, T& second) const {
    const T radius = sqrt(-2.f * log(to_float((a >> 1) | 1u) * 0x1p-31f)) * deviation;
    const T turn = unit_uniform(b) * 2.f - 1.f;  // the angle over pi
    const T complement = 0.5f - abs(turn);
    first = radius * sin_pi(complement) + mean;
    second = radius * with_sign(sin_pi(0.5f - abs(complement)), turn) + mean;
  }
};

}  // namespace ef
