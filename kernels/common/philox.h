// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the stream of words that a seed names.
//
// The stream is a sequence of blocks of 64 words, and a generator's offset counts blocks. Word
// 16 * k + column of a block is output k for the counter (column, 0, low half of the block's number,
// high half), keyed by the seed. So a vector of any width yields adjacent words with no shuffling.
//
// A word near either end of its range says too little about a tail, so it gets 32 more bits: the word in
// its place when the counter has 1 for the 0. That spends nothing of the stream.
#pragma once

#include "common/elementary.h"

namespace ef {

constexpr int RANDOM_COLUMNS = 16, RANDOM_BLOCK = 4 * RANDOM_COLUMNS;
constexpr u32 RANDOM_EDGE = 1u << 16, ONE_HALF = 1u << 31;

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
EF_INLINE void random_column(U (&words)[4], u64 seed, u64 block, U column, u32 layer = 0) {
  words[0] = column;
  words[1] = U{} + layer;
  words[2] = U{} + u32(block);
  words[3] = U{} + u32(block >> 32);
  philox(words, seed);
}

template <class U>
EF_INLINE auto near_edge(U word) { return word + RANDOM_EDGE < 2 * RANDOM_EDGE; }

// A word and its further bits, which are ONE_HALF unless it is near an edge.
template <class U>
struct Draw {
  U word, fraction;

  // As a share of the whole range. The word must be below ONE_HALF.
  EF_INLINE auto share() const { return to_float(word) * 0x1p-32f + to_float(fraction >> 1 | 1u) * 0x1p-63f; }
};

template <class U>
EF_INLINE void draw_column(Draw<U> (&draws)[4], u64 seed, u64 block, U column) {
  U words[4], further[4] = {};
  random_column(words, seed, block, column);
  if (any(near_edge(words[0]) | near_edge(words[1]) | near_edge(words[2]) | near_edge(words[3])))
    random_column(further, seed, block, column, 1);
  for (int k = 0; k < 4; ++k) draws[k] = {words[k], near_edge(words[k]) ? further[k] : U{} + ONE_HALF};
}

// Whether a draw's 64 bits are at least `threshold`.
template <class U>
EF_INLINE auto reaches(Draw<U> draw, u64 threshold) {
  const u32 word = u32(threshold >> 32);
  return (draw.word > word) | ((draw.word == word) & (draw.fraction >= u32(threshold)));
}

// Uniform on [0, 1), in steps of 2^-24.
template <class U>
EF_INLINE auto unit_uniform(U word) { return to_float(word >> 8) * 0x1p-24f; }

// These turn two draws, 16 apart in the stream, into the values at the same two places.
struct RandomWords {
  template <class U, class T>
  EF_INLINE void operator()(Draw<U> a, Draw<U> b, T& first, T& second) const {
    first = from_bits(a.word);
    second = from_bits(b.word);
  }
};

struct RandomUniform {
  float low, span, top;  // `top` is the greatest value allowed: rounding could reach low + span

  template <class U, class T>
  EF_INLINE void operator()(Draw<U> a, Draw<U> b, T& first, T& second) const {
    first = at_most(unit_uniform(a.word) * span + low, top);
    second = at_most(unit_uniform(b.word) * span + low, top);
  }
};

// -log(1 - u), with u measured from its nearer end so that both tails keep their precision.
struct RandomExponential {
  float mean, least;

  template <class T, class U>
  EF_INLINE T value(Draw<U> draw) const {
    const auto early = draw.word < ONE_HALF;
    const U flip = early ? U{} : ~U{};
    const T distance = Draw<U>{draw.word ^ flip, draw.fraction ^ flip}.share();
    return at_least(log_of_sum(early ? constant<T>(1.f) : T{}, early ? -distance : distance) * -mean, least);
  }

  template <class U, class T>
  EF_INLINE void operator()(Draw<U> a, Draw<U> b, T& first, T& second) const {
    first = value<T>(a);
    second = value<T>(b);
  }
};

// Box and Muller's transform. A factor that rounds to 0 stands for a small interval, and takes a value in it.
struct RandomNormal {
  float mean, deviation;

  template <class U, class T>
  EF_INLINE void operator()(Draw<U> a, Draw<U> b, T& first, T& second) const {
    constexpr float SMALL = 0x1p-25f;
    const T beyond = a.word < 64u ? a.share() : to_float((a.word >> 1) | 1u) * 0x1p-31f;
    const T radius = sqrt(at_least(-2.f * log(beyond), SMALL)) * deviation;
    const T turn = unit_uniform(b.word) * 2.f - 1.f;  // the angle over pi
    const T complement = 0.5f - abs(turn);
    first = radius * sin_pi(complement == 0.f ? turn * SMALL : complement) + mean;
    second = radius * with_sign(sin_pi(at_least(0.5f - abs(complement), SMALL)), turn) + mean;
  }
};

// The values in one column of a block.
template <class Distribution, class U, class T>
EF_INLINE void sample_column(T (&values)[4], Distribution distribution, u64 seed, u64 block, U column) {
  Draw<U> draws[4];
  draw_column(draws, seed, block, column);
  distribution(draws[0], draws[1], values[0], values[1]);
  distribution(draws[2], draws[3], values[2], values[3]);
}

}  // namespace ef
