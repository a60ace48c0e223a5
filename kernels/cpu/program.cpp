// Runs many kernels in one call, from a table that eagerflow/_graph/tables.py writes.
#include <chrono>

#include "cpu/cpu.h"

EF_BASELINE_ONLY

using namespace ef;

namespace {

enum Base : i64 { TEAM = -3, OWN_WORDS = -2, PRIVATE = -1, ARENA = 0 };
constexpr int ROOM = 256;  // for a call's words, and its list of arrays
constexpr std::chrono::milliseconds TURN(100);  // after which Python may handle Ctrl-C

// Adds a base, and `stride` for each earlier round of tiles, to a word.
struct Patch {
  i64 word, base, stride;
};

// Its words follow, and then its patches. A guard of n asks that base n be set, and -n that it be 0.
struct Call {
  i64 (*function)(const Word*);
  i64 words, patches, guard, refuses;
};

// Lists of calls follow, after their bounds. With no tiles there is one, which runs on the whole team. Tiles take
// the lists in turn, but for the last list: that is the last tile's, if it is thinner, and else empty.
// Each thread has `room` bytes of the arena to itself, from `start`.
struct Block {
  i64 lists, tiles, start, room;

  const i64* bounds() const { return reinterpret_cast<const i64*>(this + 1); }
  const i64* list(i64 number) const { return bounds() + bounds()[number]; }
};

bool run_calls(const Block& block, i64 list, const List<i64>& bases, i64 round, i64 own, int threads) {
  for (const i64 *at = block.list(list), *end = block.list(list + 1); at < end;) {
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
          (patch->base < 0 ? known[patch->base - TEAM] : bases[patch->base]) + round * patch->stride;
    if (call.function(words) && call.refuses) return false;
  }
  return true;
}

bool run_block(const Block& block, const List<i64>& bases, int threads) {
  if (!block.tiles) return run_calls(block, 0, bases, 0, 0, threads);
  const i64 workers = lesser(threads, block.tiles), turns = block.lists - 1;
  bool refused = false;
  parallel_for(workers, 1, threads, [&](i64 first, i64 last) {
    const i64 own = bases[ARENA] + block.start + first * block.room;
    for (i64 tile = block.tiles * first / workers; tile < block.tiles * last / workers; ++tile) {
      const bool is_thin = tile + 1 == block.tiles && block.list(turns) < block.list(block.lists);
      if (!run_calls(block, is_thin ? turns : tile % turns, bases, tile / turns, own, 1))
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
    position = block.list(block.lists) - table;
  } while (position < end && std::chrono::steady_clock::now() < limit);
  return position;
}
