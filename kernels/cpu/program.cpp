// Runs many kernels in one call, from a table that eagerflow/_graph/tables.py writes.
#include <chrono>

#include "cpu/cpu.h"

EF_BASELINE_ONLY

using namespace ef;

namespace {

enum Base : i64 { TEAM = -3, OWN_WORDS = -2, PRIVATE = -1, ARENA = 0 };
constexpr int ROOM = 256;  // for a call's words, and its list of arrays
constexpr std::chrono::milliseconds TURN(100);  // after which Python may handle Ctrl-C

// Adds a base, and `stride` for each tile before this one, to a word.
struct Patch {
  i64 word, base, stride;
};

// Its words follow, and then its patches. A guard of n asks that base n be set, and -n that it be 0.
struct Call {
  i64 (*function)(const Word*);
  i64 words, patches, guard, refuses;
};

// So many words of calls follow, and then those of the last tile, if that is thinner. With no tiles, the calls
// run once, on the whole team. Each thread has `room` bytes of the arena to itself, from `start`.
struct Block {
  i64 length, last_length, tiles, start, room;
};

bool run_calls(const i64* at, i64 length, const List<i64>& bases, i64 tile, i64 own, int threads) {
  for (const i64* end = at + length; at < end;) {
    const Call& call = *reinterpret_cast<const Call*>(at);
    const i64* fixed = reinterpret_cast<const i64*>(&call + 1);
    const Patch* patches = reinterpret_cast<const Patch*>(fixed + call.words);
    at = reinterpret_cast<const i64*>(patches + call.patches);
    if (call.guard > 0 ? !bases[call.guard] : call.guard < 0 && bases[-call.guard]) continue;
    Word words[ROOM];
    __builtin_memcpy(words, fixed, call.words * sizeof(Word));
    const i64 known[] = {threads, reinterpret_cast<i64>(words), own};
    for (const Patch* patch = patches; patch < patches + call.patches; ++patch)
      words[patch->word].integer +=
          (patch->base < 0 ? known[patch->base - TEAM] : bases[patch->base]) + tile * patch->stride;
    if (call.function(words) && call.refuses) return false;
  }
  return true;
}

bool run_block(const Block& block, const List<i64>& bases, int threads) {
  const i64* calls = reinterpret_cast<const i64*>(&block + 1);
  if (!block.tiles) return run_calls(calls, block.length, bases, 0, 0, threads);
  const i64 workers = lesser(threads, block.tiles);
  bool refused = false;
  parallel_for(workers, 1, threads, [&](i64 first, i64 last) {
    const i64 own = bases[ARENA] + block.start + first * block.room;
    for (i64 tile = block.tiles * first / workers; tile < block.tiles * last / workers; ++tile) {
      const bool is_thin = block.last_length && tile + 1 == block.tiles;
      if (!run_calls(calls + is_thin * block.length, is_thin ? block.last_length : block.length, bases, tile, own, 1))
        __atomic_store_n(&refused, true, __ATOMIC_RELAXED);
    }
  });
  return !refused;
}

}  // namespace

// Gives the position from which to go on, or -1 if a kernel refused.
EF_EXPORT(i64, run_program, const i64* table, i64 position, i64 end, const List<i64>* bases, int threads) {
  const auto limit = std::chrono::steady_clock::now() + TURN;
  do {
    const Block& block = *reinterpret_cast<const Block*>(table + position);
    if (!run_block(block, *bases, threads)) return -1;
    position += sizeof(Block) / sizeof(i64) + block.length + block.last_length;
  } while (position < end && std::chrono::steady_clock::now() < limit);
  return position;
}
