// Products that are bound by arithmetic. One factor is packed into strips of vectors, a block of its lines at
// a time. The other is read where it lies, a word at a time, so a weight is never copied or kept in another
// form. Workers split the result and share nothing, so its bits do not depend on their number.
#include "cpu/gemm/factor.h"

using namespace ef;
using namespace ef::tuning;

namespace {

constexpr i64 STRIP_LINES = BLOCK_VECTORS * LANES, MOST_PACKED = 256;
constexpr i64 BAND = 48;    // lines of the unpacked factor that are delivered together
constexpr i64 SKEW = 16;    // floats, which keep rows in different cache sets
constexpr i64 SUMS_PITCH = MOST_PACKED + SKEW, STAGE_PITCH = LONGEST_SUM + SKEW;
constexpr i64 MOST_REST = LANES * 5 / 8;
constexpr i64 LEAST_SHARE = 1 << 18;  // multiply-adds that repay waking a thread
constexpr i64 MOST_WIDENED = 1 << 20;  // and that a convolution in bfloat16 does in float32
// What moving a vector costs, in multiply-adds of vectors.
constexpr double PACKING = 16, STAGING = 8, TURNING = 8;

EF_INLINE i64 whole(i64 size, i64 unit) { return ceil_div(size, unit) * unit; }

// Where a tile goes: it is added to what is there if it is a `later` part of the sums, and then to any bias.
struct Destination {
  Target sums;
  bool later;
  Source bias;
};

// lines * strip, while the lines that come next are fetched.
template <int VECTORS, class Lane>
__attribute__((noinline)) void multiply_tile(const Destination& to, Source lines, const float* strip,
                                             i64 depth, Factor::Place next) {
  typedef float word __attribute__((may_alias));
  Tile<BLOCK_ROWS, VECTORS, Lane> tile;
  const word *near = lines[0], *far = lines[BLOCK_ROWS / 2];
  const auto add = [&](i64 steps) __attribute__((always_inline)) {
#pragma GCC unroll 2
    for (i64 step = 0; step < steps; ++step, ++near, ++far, strip += VECTORS * LANES)
      tile.add(
          [&](int row) {
            const word* half =
                row < BLOCK_ROWS / 2 ? near : far;  // GCC 12's UBSan miscompiles (a ? b : c)[d]
            return splat(half[row % (BLOCK_ROWS / 2) * lines.pitch]);
          },
          [&](int v) { return load(strip + v * LANES); });
  };
  for (; depth >= 16; depth -= 16, next.address += next.pace * (16 / LANES)) {
#pragma GCC unroll 8
    for (int row = 0; row < BLOCK_ROWS; ++row) __builtin_prefetch(next.address + row * next.pitch);
    add(16);
  }
  add(depth);
  const Destination own = to;
  if (!own.bias.data) return tile.put(own.sums.data, own.sums.pitch, own.later);
  tile.each([&](int row, int v, vfloat sum) {
    float* const place = own.sums[row] + v * LANES;
    store(place, (own.later ? sum + load(place) : sum) + load(own.bias[row] + v * LANES));
  });
}

// The same for a few lines that would leave most of a vector empty. They lie along the depth.
template <class Lane>
__attribute__((noinline)) void multiply_rest(const Destination& to, Source lines, Source rest, i64 count,
                                             i64 depth) {
  for_each_group<BLOCK_VECTORS>(count, [&](i64 first, auto group) __attribute__((always_inline)) {
    constexpr int COUNT = group.VALUE;
    Tile<BLOCK_ROWS, COUNT, Lane> tile;
    for_each_vector(depth, [&](i64 k, i64 lanes) {
      tile.add([&](int row) { return load(lines[row] + k, lanes); },
               [&](int line) { return load(rest[first + line] + k, lanes); });
    });
    float totals[BLOCK_ROWS * COUNT + LANES];
#pragma GCC unroll 8
    for (int at = 0; at < BLOCK_ROWS * COUNT; at += LANES) store(totals + at, tile.totals(at));
    for (int row = 0; row < BLOCK_ROWS; ++row)
      for (int line = 0; line < COUNT; ++line) {
        float& sum = to.sums[row][first + line];
        sum = totals[row * COUNT + line] + (to.later ? sum : 0);
      }
  });
}

struct Range {
  i64 begin, end;
};

// Part of `size`, in whole units.
EF_INLINE Range share(i64 size, i64 unit, i64 part, i64 parts) {
  const i64 units = ceil_div(size, unit);
  return {lesser(units * part / parts * unit, size), lesser(units * (part + 1) / parts * unit, size)};
}

EF_INLINE const Dim& lines_of(const Product& p, int side) { return side == LEFT ? p.rows : p.columns; }
EF_INLINE int opposite(int side) { return LEFT + RIGHT - side; }

// The most lines of this side that are packed at once. The other is read, or converted, again for each block.
EF_INLINE i64 block_lines(const Product& p, int side) {
  const i64 fitting = BLOCK_BYTES / (4 * p.words() * STRIP_LINES) * STRIP_LINES;
  return lesser(greater(fitting, p.is_ready(opposite(side)) ? 64 : 192), MOST_PACKED);
}

// How many of the packed factor's last lines are multiplied as dot products.
EF_INLINE i64 rest_of(const Product& p, i64 lines) {
  if (p.in_order) return 0;
  return lines > LANES && lines % LANES <= MOST_REST && p.words() >= 8 * LANES ? lines % LANES : 0;
}

// If `swapped`, the left factor is the packed one, and the sums are the result's transpose.
class Worker {
 public:
  Worker(const Product& p, const Operands& at, float* scratch)
      : p(p),
        at(at),
        packed(p, at, p.swapped ? LEFT : RIGHT),
        other(p, at, p.swapped ? RIGHT : LEFT),
        sums(scratch),
        stage(sums + BAND * SUMS_PITCH),
        block(stage + BAND * STAGE_PITCH) {}

  void run(Range own, Range others) {
    const i64 all = own.end - own.begin, last = own.end == packed.lines && all ? rest_of(p, packed.lines) : 0;
    const i64 blocks = greater(ceil_div(all - last, block_lines(p, p.swapped ? LEFT : RIGHT)), last > 0);
    for (i64 each = 0; each < blocks && others.begin < others.end; ++each) {
      const Range range = share(all - last, STRIP_LINES, each, blocks);
      pack(own.begin + range.begin, range.end - range.begin, each + 1 == blocks ? last : 0);
      for (i64 band = others.begin; band < others.end; band += BAND) {
        const i64 rows = lesser(BAND, others.end - band);
        const bool direct = p.type == FLOAT32 && !p.swapped && lines % LANES == 0 && rows % BLOCK_ROWS == 0 &&
                            (!at.bias || p.columns.stride[BIAS]);
        multiply_band(band, rows, direct);
        if (p.swapped)
          deliver_turned(band, rows);
        else if (!direct)
          deliver(p, at, sums, SUMS_PITCH, band, rows, first, lines);
        else if (at.ending)
          deliver(p, at, reinterpret_cast<float*>(at.out) + band * p.rows.stride[OUT] + first,
                  p.rows.stride[OUT], band, rows, first, lines);
      }
    }
  }

 private:
  const Product& p;
  const Operands& at;
  const Factor packed, other;
  float *const sums, *const stage, *const block;
  i64 first, lines, rest, strips, starts[MOST_PACKED / STRIP_LINES + 1];  // of the block

  EF_INLINE Target rest_lines() const {
    return {block + (lines - rest) * packed.words, whole(packed.words, LANES)};
  }

  // `count` lines as strips, and `more` as they run along the depth.
  void pack(i64 from, i64 count, i64 more) {
    first = from, lines = count + more, rest = more, strips = ceil_div(count, STRIP_LINES);
    for (i64 each = 0; each < strips; ++each) {
      const Range strip = share(count, LANES, each, strips);
      starts[each] = strip.begin, starts[each + 1] = whole(strip.end, LANES);
      packed.pack({block + strip.begin * packed.words, starts[each + 1] - strip.begin}, first + strip.begin,
                  strip.end - strip.begin);
    }
    if (!rest) return;
    const Target strip{rest_lines()[rest], LANES};
    packed.pack(strip, first + count, rest);
    const float* runs[LANES];
    for (i64 word = 0; word < packed.words; word += LANES) {
      for (i64 each = 0; each < LANES; ++each) runs[each] = strip[lesser(word + each, packed.words - 1)];
      transpose_runs(rest_lines().from(0, word), runs, rest);
    }
  }

  // Some lines as whole tiles of adjacent words.
  EF_INLINE Source staged(i64 line, i64 count, i64 word, i64 depth) const {
    other.stage({stage, STAGE_PITCH}, line, count, word, depth);
    for (i64 row = count; row % BLOCK_ROWS; ++row) __builtin_memset(stage + row * STAGE_PITCH, 0, 4 * depth);
    return {stage, STAGE_PITCH};
  }

  void multiply_band(i64 band, i64 rows, bool direct) const {
    const Target out{reinterpret_cast<float*>(at.out), p.rows.stride[OUT]};
    const Target to = direct ? out.from(band, first) : Target{sums, SUMS_PITCH};
    const Source bias{reinterpret_cast<const float*>(at.bias), p.rows.stride[BIAS]};
    const i64 step = even_sum_length(other.words);
    const bool across = other.runs_across(), ready = other.is_ready();
    for (i64 word = 0; word < other.words; word += step) {
      const i64 depth = lesser(step, other.words - word);
      const bool deepest = word + depth == other.words;
      if (across) staged(band, rows, word, depth);
      for (i64 row = 0; row < rows; row += BLOCK_ROWS) {
        const i64 count = lesser(BLOCK_ROWS, rows - row);
        const Factor::Place here = other.place(band + row, word);
        const Source tile = across ? Source{stage + row * STAGE_PITCH, STAGE_PITCH}
                            : ready && count == BLOCK_ROWS
                                ? Source{reinterpret_cast<const float*>(here.address), here.pitch / 4}
                                : staged(band + row, count, word, depth);
        const Factor::Place next = across ? Factor::Place{reinterpret_cast<const char*>(stage), 0, 0}
                                   : row + count < rows ? other.place(band + row + count, word)
                                   : deepest            ? other.place(band + rows, 0)
                                                        : other.place(band, word + depth);
        if (deepest && !direct) fetch_output(band, rows, row);
        const bool biased = deepest && direct && at.bias;
        for (i64 strip = 0; strip < strips; ++strip) {
          const i64 start = starts[strip], width = starts[strip + 1] - start;
          with_count<BLOCK_VECTORS>(width / LANES, [&](auto vectors) {
            (p.paired ? multiply_tile<vectors.VALUE, Pairs>
                      : multiply_tile<vectors.VALUE, Floats>)({to.from(row, start), word > 0,
                                                               biased ? bias.from(band + row, first + start)
                                                                      : Source{}},
                                                              tile,
                                                              block + start * packed.words + word * width,
                                                              depth, next);
          });
        }
        if (rest)
          (p.paired ? multiply_rest<Pairs>
                    : multiply_rest<Floats>)({to.from(row, lines - rest), word > 0, {}}, tile,
                                             rest_lines().from(0, word), rest, depth);
      }
    }
  }

  // One tile's share of what the band will be delivered to.
  EF_INLINE void fetch_output(i64 band, i64 rows, i64 row) const {
    const i64 size = bytes_of(p.type), end = lesser(row + BLOCK_ROWS, rows);
    const Range down = p.swapped ? Range{first + lines * row / rows, first + lines * end / rows}
                                 : Range{band + row, band + end};
    const i64 column = p.swapped ? band : first, bytes = (p.swapped ? rows : lines) * size;
    for (i64 each = down.begin; each < down.end; ++each)
      for (i64 byte = 0; byte < bytes; byte += 64)
        __builtin_prefetch(at.out + (each * p.rows.stride[OUT] + column) * size + byte, 1, 2);
  }

  void deliver_turned(i64 band, i64 rows) const {
    alignas(64) float turned[LANES][BAND];
    const float* runs[LANES];
    for (i64 line = 0; line < lines; line += LANES) {
      for (i64 row = 0; row < rows; row += LANES) {
        for (i64 each = 0; each < LANES; ++each)
          runs[each] = row + each < rows ? sums + (row + each) * SUMS_PITCH + line : ZEROS;
        transpose_runs({turned[0] + row, BAND}, runs, LANES);
      }
      deliver(p, at, turned[0], BAND, first + line, lesser(LANES, lines - line), band, rows);
    }
  }
};

// Into how many parts the packed factor's lines are split, so that the slowest worker is done soonest.
i64 packed_parts(i64 packed, i64 others, i64 workers) {
  i64 best = 1;
  double least = infinity<float>();
  for (i64 parts = 1; parts <= workers; ++parts) {
    const i64 vectors = ceil_div(ceil_div(packed, LANES), parts);
    const i64 lines = ceil_div(ceil_div(others, BLOCK_ROWS), workers / parts) * BLOCK_ROWS;
    const double cost =
        vectors * (lines + PACKING) + lines * (2. / BLOCK_VECTORS);  // each worker reads its lines
    if (cost < least) least = cost, best = parts;
  }
  return best;
}

void run(const Product& p, const Operands& operands, float* scratch, int threads) {
  const i64 packed = (p.swapped ? p.rows : p.columns).size, others = (p.swapped ? p.columns : p.rows).size;
  const i64 rest = rest_of(p, packed);
  for_each_part(p, operands, scratch, threads, [&](const Operands& at, i64 part, i64 split, float* own) {
    const i64 parts = packed_parts(packed - rest, others, split);
    if (part >= split / parts * parts) return;
    Range lines = share(packed - rest, LANES, part % parts, parts);
    if (part % parts + 1 == parts) lines.end = packed;
    Worker(p, at, own).run(lines, share(others, BLOCK_ROWS, part / parts, split / parts));
  });
}

// Of one step in depth, with this side packed.
double cost(const Product& p, int side) {
  const i64 packed = lines_of(p, side).size, rest = rest_of(p, packed);
  const double vectors = ceil_div(packed - rest, LANES) + 1.25 * rest / LANES;
  const double lines = whole(lines_of(p, opposite(side)).size, BLOCK_ROWS);
  const double staging = p.is_ready(opposite(side))           ? 0
                         : p.depth.stride[opposite(side)] == 1 ? STAGING / 2
                                                               : STAGING;
  return vectors * (lines + PACKING) + staging * lines / LANES * ceil_div(packed, block_lines(p, side)) +
         (side == LEFT ? TURNING * vectors * lines / p.words() : 0);
}

// Whether oneDNN is there, and quicker.
bool is_outdone(const Product& p) {
  const double work = double(p.walk.count()) * p.rows.size * p.columns.size * p.depth.size;
  if (!p.rivalled) return false;
  if (p.convolves && p.type == BFLOAT16 && work > MOST_WIDENED) return true;  // it multiplies them as they are
  if (work < LEAST_SHARE && p.paired) return false;
  if (p.type == BFLOAT16 && p.paired && has_matrix_unit()) return true;
  if (p.bits || (p.paired ? p.type != BFLOAT16 : p.type != FLOAT32)) return false;
  if (p.convolves)
    return p.rows.size > greater(p.columns.size, p.depth.size);  // its own copy of the weight is small
  if (p.walk.count() > 1 || p.words() > DEEPEST / 4) return true;
  if (p.depth.stride[LEFT] != 1) return !BEATS_TRANSPOSED;
  return p.depth.stride[RIGHT] != 1 && p.rows.size < FEWEST_TURNED;
}

}  // namespace

bool ef::EF_ISA::plan_blocked(Product& p) {
  if (p.depth.size > DEEPEST || is_outdone(p)) return false;
  p.swapped = p.windows.channels || p.bits || cost(p, LEFT) < cost(p, RIGHT);
  const int side = p.swapped ? LEFT : RIGHT;
  const double work =
      double(p.walk.count()) * whole(p.rows.size, LANES) * p.columns.size * (p.depth.size + LANES);
  const i64 lines =
      lesser(whole(lines_of(p, side).size, LANES), block_lines(p, side)) + 2 * LANES;  // and the rest
  p.run = run, p.blocked = true, p.workers = workers_for(work, LEAST_SHARE);
  p.worker_floats = whole(BAND * (SUMS_PITCH + STAGE_PITCH) + lines * whole(p.words(), LANES), SLACK);
  return true;
}
