// A 64-bit hash of memory at the speed of reading it. It tells a change from none, and resists no attack.
#include "cpu/cpu.h"

using namespace ef;

namespace {

constexpr int CHAINS = 4;  // hide the multiplication's latency
constexpr i64 STEP = CHAINS * sizeof(vuint);
constexpr i64 PIECE = 128 << 10;  // bytes that are hashed in order

// Each lane's 64 bits go through a bijection at each word, so a change to one word always shows.
struct Lanes {
  vuint high{}, low{};

  EF_INLINE void take(vuint words) {
    const vuint before = low;
    multiply_wide(high ^ words, 0x9E3779B1u, high, low);
    high += before + 0x7F4A7C15u;
  }
};

EF_INLINE u64 scrambled(u64 x) {
  x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ull;
  x = (x ^ x >> 32) * 0xD6E8FEB86659FD93ull;
  return x ^ x >> 32;
}

u64 hash_piece(const char* bytes, i64 size, u64 seed) {
  Lanes chains[CHAINS];
  const auto step = [&](const char* from) {
#pragma GCC unroll 4
    for (int chain = 0; chain < CHAINS; ++chain) {
      vuint words;
      __builtin_memcpy(&words, from + chain * sizeof words, sizeof words);
      chains[chain].take(words);
    }
  };
  i64 at = 0;
  for (; at + STEP <= size; at += STEP) step(bytes + at);
  char rest[STEP] = {};
  __builtin_memcpy(rest, bytes + at, size - at);
  step(rest);
  for (const Lanes& each : chains)
    for (int lane = 0; lane < LANES; ++lane)
      seed = scrambled(seed + (u64(each.high[lane]) << 32 | each.low[lane]));
  return seed;
}

}  // namespace

EF_EXPORT(u64, fingerprint, const char* bytes, i64 size, int threads) {
  u64 total = 0;
  parallel_for(ceil_div(size, PIECE), 2, threads, [=, &total](i64 begin, i64 end) {
    u64 sum = 0;
    for (i64 piece = begin; piece < end; ++piece)
      sum += hash_piece(bytes + piece * PIECE, lesser(PIECE, size - piece * PIECE), scrambled(piece + 1));
    __atomic_fetch_add(&total, sum, __ATOMIC_RELAXED);
  });
  return total;
}
