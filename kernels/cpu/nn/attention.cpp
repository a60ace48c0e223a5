// Scaled dot-product attention, one BLOCK x BLOCK tile of scores at a time.
// A tile has a row for each key and a column for each query, so that softmax never sums across lanes
// and heads of any size fill the vectors. Names ending in _t are transposed that way too.
#include "common/elementary.h"
#include "cpu/gemm/panels.h"

using namespace ef;

namespace {

constexpr i64 BLOCK = 64;
constexpr i64 PITCH = BLOCK + 16;  // not a power of two, which would crowd a few cache sets
constexpr i64 SPAN = 256 * BLOCK;  // terms that are summed apart, so that a long sum does not drift

// Rows of an operand, in any of the dtypes that are computed as floats.
struct Matrix {
  char* data;
  i64 pitch;  // in bytes
  Type type;

  template <class T = float>
  EF_INLINE Rows<T> as() const {
    return {reinterpret_cast<T*>(data), pitch / i64(sizeof(T))};
  }
  EF_INLINE Matrix from(i64 row, i64 column = 0) const {
    return {data + row * pitch + column * bytes_of(type), pitch, type};
  }

  // As `copy_rows`.
  void copy_to(Target to, i64 rows, i64 columns, i64 padded = 0, float factor = 1) const {
    with_element(type, [&](auto element) {
      copy_rows(to, as<const decltype(element)>(), rows, columns, padded, factor);
    });
  }
  void copy_from(Source from, i64 rows, i64 columns) const {
    with_element(type, [&](auto element) { copy_rows(as<decltype(element)>(), from, rows, columns, 0); });
  }

  // As floats: where they lie, or in `spare`.
  EF_INLINE Source floats(Target spare, i64 rows, i64 columns) const {
    if (type == FLOAT32) return as();
    return copy_to(spare, rows, columns), spare;
  }

  // Becomes the transpose of `from`, whose vectors are whole. They are multiplied by factor(their column).
  template <class Factor>
  void transpose_from(Source from, i64 rows, i64 columns, Factor factor) const {
    for (i64 row = 0; row < rows; row += LANES)
      for (i64 column = 0; column < columns; column += LANES) {
        vfloat square[LANES];
#pragma GCC unroll 16
        for (int each = 0; each < LANES; ++each)
          square[each] = load(from[lesser(column + each, columns - 1)] + row) * factor(row);
        transpose_square(square);
        with_element(type, [&](auto element) __attribute__((always_inline)) {
          const auto to = as<decltype(element)>().from(row, column);
#pragma GCC unroll 16
          for (int each = 0; each < LANES; ++each)
            if (row + each < rows) store(to[each], square[each], columns - column);
        });
      }
  }
};

// Of a (batch, heads, length, features) whose features are adjacent.
struct Strides {
  i64 batch, head, row;
  Type type;

  static Strides of(const Spec* spec) {
    return spec ? Strides{spec->stride(0), spec->stride(1), spec->stride(2), spec->type()} : Strides{};
  }

  EF_INLINE Matrix at(const void* data, i64 b, i64 h, i64 first = 0) const {
    const i64 size = bytes_of(type);
    return {const_cast<char*>(static_cast<const char*>(data)) + (b * batch + h * head + first * row) * size,
            row * size, type};
  }
};

struct Problem {
  i64 batch, heads, key_heads, queries, keys, features, value_features, causal;
  Strides query, key, value, bias, output, grad, grad_query, grad_key, grad_value;
  float scale, gain;
};

struct Operands {
  const void *query, *key, *value, *bias;
  const unsigned char* kept;
};

// Up to BLOCK queries of one head.
struct Block {
  i64 b, h, first, size;
};

// One thread's scratch memory. Given none, it only counts the floats.
struct Scratch {
  Target key, value, query_t, sum_t, carried_t, scores, spare;
  Target extra, grad_t, query, grad, grad_key, grad_value;  // backward only
  i64 size = 0;

  Scratch(const Problem& p, bool backward, float* memory) {
    const auto take = [&](i64 rows, i64 pitch) {
      const Target taken{memory ? memory + size : nullptr, pitch};
      size += ceil_div(rows * pitch, 16) * 16;
      return taken;
    };
    key = take(p.keys, p.features), value = take(p.keys, p.value_features);
    const i64 summed = backward ? p.features : p.value_features;
    query_t = take(p.features, PITCH), sum_t = take(summed, PITCH);
    carried_t = take(p.keys > SPAN ? summed : 0, PITCH);
    scores = take(lesser(p.keys, BLOCK), PITCH);
    spare = take(lesser(p.queries, BLOCK), greater(greater(p.features, p.value_features), BLOCK));
    if (!backward) return;
    extra = take(lesser(p.keys, BLOCK), PITCH);
    const i64 wide = whole_strips(p.features), value_wide = whole_strips(p.value_features);
    grad_t = take(p.value_features, PITCH);
    query = take(BLOCK, wide), grad = take(BLOCK, value_wide);
    grad_key = take(p.keys, wide), grad_value = take(p.keys, value_wide);
  }
};

// e^x for x <= 0. A weight too small to count becomes zero, since subnormal products are slow.
EF_INLINE vfloat weight(vfloat x) {
#if defined(__AVX512F__)
  const vfloat exponent = x * 1.44269504f;
  const vfloat part = x86::above_floor(exponent);
  const vfloat power = polynomial(part, 1, 0.693151295f, 0.240164444f, 0.055799935f, 0.009017f, 0.00186714449f);
  return x86::scaled_unless_less(power, exponent, x, splat(-60.f));
#else
  const SplitExp<vfloat> e(at_least(x, -60.f));
  const vfloat power = from_bits((e.biased - 127u) << 23);
  return x < -60.f ? vfloat{} : e.fraction * power + power;
#endif
}

// NaN is passed over here: it reaches the output through the sum of the weights.
template <class T>
EF_INLINE T larger(T a, T b) {
  return b > a ? b : a;
}

// In each lane, of some rows and `least`.
EF_INLINE vfloat peak_of(Source from, i64 rows, vfloat least) {
  vfloat peaks[4] = {least, least, least, least};
  for (; rows >= 4; rows -= 4, from = from.from(4))
    for (int row = 0; row < 4; ++row) peaks[row] = larger(peaks[row], load(from[row]));
  for (i64 row = 0; row < rows; ++row) peaks[0] = larger(peaks[0], load(from[row]));
  return larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
}

// What is subtracted from the scores, and what the weights are multiplied by: 0 where no key is seen.
EF_INLINE vfloat shift_for(vfloat peak) { return peak == -infinity<float>() ? vfloat{} : peak; }
EF_INLINE vfloat reciprocal(vfloat total) { return total == 0.f ? vfloat{} : 1.f / total; }

// Dropout's factors for one key and LANES queries.
EF_INLINE vfloat kept_gain(const Problem& p, const unsigned char* kept, Block block, i64 key, i64 column) {
  const i64 bit = ((block.b * p.heads + block.h) * p.keys + key) * p.queries + block.first + column;
  u32 bits;
  __builtin_memcpy(&bits, kept + (bit >> 3), sizeof bits);
  return (((vuint{} + 1u) << (vuint)lane_index()) & (bits >> (bit & 7))) != 0u ? splat(p.gain) : vfloat{};
}

// Transposes a block's rows into columns, and fills their last strip with zeros.
void to_columns(Target to, Source from, i64 rows, i64 columns, float factor = 1) {
  for (i64 row = 0; row < whole_strips(rows); row += LANES)
    for_each_vector(columns, [&](i64 column, i64 count) {
      vfloat square[LANES];
#pragma GCC unroll 16
      for (int each = 0; each < LANES; ++each)
        square[each] = row + each < rows ? load(from[row + each] + column, count) * factor : vfloat{};
      if (row < rows) transpose_square(square);
#pragma GCC unroll 16
      for (int each = 0; each < LANES; ++each)
        if (each < count) store(to[column + each] + row, square[each]);
    });
}

// How many keys the queries before `end` see between them.
EF_INLINE i64 keys_seen(const Problem& p, i64 end) { return p.causal ? lesser(p.keys, end) : p.keys; }

// Rows a few thousand bytes apart evict each other, so a head's keys and values are packed once.
void pack_head(const Problem& p, const Operands& in, const Scratch& s, i64 b, i64 key_head) {
  const i64 keys = keys_seen(p, p.queries);
  p.key.at(in.key, b, key_head).copy_to(s.key, keys, p.features);
  p.value.at(in.value, b, key_head).copy_to(s.value, keys, p.value_features);
}

// Whether test(vector) holds in every lane of some rows. Lanes beyond them read as `rest`.
template <class Test>
EF_INLINE bool all_of(Source from, i64 rows, i64 columns, float rest, Test test) {
  vint failed{};
  for (i64 row = 0; row < rows && !any(failed); ++row)
    for_each_vector(columns, [&](i64 i, i64 count) { failed |= ~test(load(from[row] + i, count, rest)); });
  return !any(failed);
}

// Whether keys that a mask hides may be passed over: an infinity or a NaN would show through it.
bool may_skip(const Problem& p, const Operands& in, const Scratch& s) {
  const i64 keys = keys_seen(p, p.queries);
  const auto finite = [](vfloat x) { return x - x == 0.f; };
  return in.bias && keys > BLOCK && all_of(s.key, keys, p.features, 0, finite) &&
         all_of(s.value, keys, p.value_features, 0, finite);
}

// As `multiply`, but only the first vector of a `narrow` strip.
template <bool TRANSPOSED>
EF_INLINE void multiply_strip(bool narrow, Target c, Source a, Source b, i64 rows, i64 depth, bool add) {
  (narrow ? multiply<TRANSPOSED, 1> : multiply<TRANSPOSED, 2>)(c, a, b, rows, depth, add);
}

// Fills a strip of the tile with masked scores, for the keys from `key` on. Returns their number, or 0 if it
// `skips` those that are all hidden, as padding is.
i64 score_strip(const Problem& p, const Operands& in, const Scratch& s, Block block, i64 key, i64 strip,
                bool skips = false, bool narrow = false) {
  const i64 query = block.first + strip, width = lesser(STRIP, block.size - strip);
  const i64 rows = lesser(BLOCK, keys_seen(p, query + width) - key);
  const Target scores = s.scores.from(0, strip);
  if (in.bias) {
    const Source bias = p.bias.at(in.bias, block.b, block.h, query).from(0, key).floats(s.spare, width, rows);
    const float hidden = -infinity<float>();
    if (skips && all_of(bias, width, rows, hidden, [=](vfloat x) { return x == hidden; })) return 0;
    to_columns(scores, bias, width, rows);
  }
  multiply_strip<false>(narrow, scores, s.key.from(key), s.query_t.from(0, strip), rows, p.features, in.bias);
  if (p.causal)
    for (i64 row = greater(0, query + 1 - key); row < rows; ++row)
      for (i64 lane = 0; lane < (narrow ? LANES : STRIP); lane += LANES) {
        const vint future = lane_index() < i32(key + row - query - lane);
        store(scores[row] + lane, future ? -infinity<vfloat>() : load(scores[row] + lane));
      }
  return rows;
}

// Whether the tile at `key` ends one of several spans.
EF_INLINE bool ends_span(i64 key, i64 keys) {
  return keys > SPAN && (key + BLOCK >= keys || (key + BLOCK) % SPAN == 0);
}

// Joins one vector of columns of a span's sums to the carried ones. Both then hold the total.
void carry(const Scratch& s, i64 rows, i64 column, i64 key, vfloat decay) {
  for (i64 row = 0; row < rows; ++row) {
    float *sum = s.sum_t[row] + column, *carried = s.carried_t[row] + column;
    const vfloat total = key < SPAN ? load(sum) : load(sum) + load(carried) * decay;
    store(sum, total), store(carried, total);
  }
}

// What a block fetches while it takes exponentials, since rows far apart are more than the processor foresees:
// its output, the next block's queries, and its share of the next head's keys and values.
struct Errands {
  Matrix output, query, key, value;
  i64 first_key, done = 0;

  // One cache line of each of BLOCK rows.
  EF_INLINE Rows<const char> next(const Problem& p) {
    const i64 turn = done % 4, byte = done / 4 * 64;
    const Matrix from = turn == 0 ? output : turn == 1 ? query : (turn == 2 ? key : value).from(first_key);
    const bool wanted = byte < p.features * bytes_of(from.type) && (turn < 2 || first_key < p.keys);
    return ++done, wanted ? Rows<const char>{from.data + byte, from.pitch} : Rows<const char>{output.data, 0};
  }
};

void forward_block(const Problem p, const Operands in, const Scratch s, Block block, Errands errands,
                   float* statistics, bool skips) {
  constexpr i64 VECTORS = BLOCK / LANES;
  vfloat peaks[VECTORS], totals[VECTORS] = {}, carried_peaks[VECTORS], carried_totals[VECTORS] = {};
  for (i64 each = 0; each < VECTORS; ++each) peaks[each] = carried_peaks[each] = -infinity<vfloat>();
  const Source query =
      p.query.at(in.query, block.b, block.h, block.first).floats(s.spare, block.size, p.features);
  to_columns(s.query_t, query, block.size, p.features, p.scale);
  const auto rescale = [&](i64 column, vfloat factor) {
    for (i64 row = 0; row < p.value_features; ++row)
      store(s.sum_t[row] + column, load(s.sum_t[row] + column) * factor);
  };
  const i64 keys = keys_seen(p, block.first + block.size);
  for (i64 key = 0; key < keys; key += BLOCK) {
    for (i64 strip = 0; strip < block.size; strip += STRIP) {
      const bool narrow = block.size - strip <= LANES;
      const i64 rows = score_strip(p, in, s, block, key, strip, skips && key % SPAN, narrow);
      if (!rows) continue;
      for (i64 column = strip; column < strip + (narrow ? LANES : STRIP); column += LANES) {
        const Target scores = s.scores.from(0, column);
        const vfloat before = peaks[column / LANES];
        const vfloat shift = shift_for(peaks[column / LANES] = peak_of(scores, rows, before));
        const Rows<const char> fetched = errands.next(p);
        vfloat total{};
#pragma GCC unroll 2
        for (i64 row = 0; row < rows; ++row) {
          __builtin_prefetch(fetched[row], 0, 2);
          const vfloat power = weight(load(scores[row]) - shift);
          total += power;
          store(scores[row], power);
        }
        for (i64 row = 0; in.kept && row < rows; ++row)
          store(scores[row], load(scores[row]) * kept_gain(p, in.kept, block, key + row, column));
        const vfloat decay = weight(before - shift);
        totals[column / LANES] = totals[column / LANES] * decay + total;
        if (key % SPAN) rescale(column, decay);
      }
      multiply_strip<true>(narrow, s.sum_t.from(0, strip), s.value.from(key), s.scores.from(0, strip),
                           p.value_features, rows, key % SPAN > 0);
    }
    if (!ends_span(key, keys)) continue;
    for (i64 each = 0; each * LANES < block.size; ++each) {
      const vfloat decay = weight(carried_peaks[each] - shift_for(peaks[each]));
      carry(s, p.value_features, each * LANES, key, decay);
      carried_totals[each] = carried_totals[each] * decay + totals[each];
      carried_peaks[each] = peaks[each], totals[each] = vfloat{};
    }
  }
  vfloat factors[VECTORS];
  for (i64 column = 0; column < block.size; column += LANES) {
    const vfloat factor = reciprocal(carried_totals[column / LANES] + totals[column / LANES]);
    factors[column / LANES] = factor;
    if (!statistics) continue;
    float* shifts = statistics + (block.b * p.heads + block.h) * 2 * p.queries + block.first + column;
    store(shifts, shift_for(peaks[column / LANES]), block.size - column);
    store(shifts + p.queries, factor, block.size - column);
  }
  errands.output.transpose_from(s.sum_t, block.size, p.value_features, [&](i64 at) { return factors[at / LANES]; });
}

// sum (keys, columns) += a tile (keys, queries) times `rows`, less the strips that causality skipped.
void add_for_keys(const Problem& p, Block block, i64 key, Target sum, Source tile, Source rows) {
  const i64 keys = lesser(BLOCK, keys_seen(p, block.first + block.size) - key);
  const i64 step = p.causal && key == block.first ? STRIP : BLOCK;
  for (i64 first = 0; first < keys; first += step)
    for (i64 column = 0; column < sum.pitch; column += STRIP)
      multiply<false>(sum.from(key + first, column), tile.from(first, first), rows.from(first, column),
                      lesser(step, keys - first), block.size - first, true);
}

struct Gradients {
  const float *grad, *output, *statistics;
  void *query, *key, *value;
};

void backward_block(const Problem p, const Operands in, const Scratch s, Block block, const Gradients& g) {
  const Source output = p.output.at(g.output, block.b, block.h, block.first).as();
  const float* shifts = g.statistics + (block.b * p.heads + block.h) * 2 * p.queries + block.first;
  p.query.at(in.query, block.b, block.h, block.first)
      .copy_to(s.query, block.size, p.features, s.query.pitch, p.scale);
  p.grad.at(g.grad, block.b, block.h, block.first)
      .copy_to(s.grad, block.size, p.value_features, s.grad.pitch);
  to_columns(s.query_t, s.query, block.size, p.features);
  to_columns(s.grad_t, s.grad, block.size, p.value_features);
  float means[BLOCK] = {};  // of each query's weight gradients, under its weights
  for (i64 row = 0; row < block.size; ++row) means[row] = dot(s.grad[row], output[row], p.value_features);
  const i64 keys = keys_seen(p, block.first + block.size);
  for (i64 key = 0; key < keys; key += BLOCK) {
    for (i64 strip = 0; strip < block.size; strip += STRIP) {
      const i64 rows = score_strip(p, in, s, block, key, strip);
      multiply<false>(s.extra.from(0, strip), s.value.from(key), s.grad_t.from(0, strip), rows,
                      p.value_features, false);
      for (i64 column = strip; column < strip + STRIP; column += LANES) {
        const i64 count = greater(0, block.size - column);
        const vfloat shift = load(shifts + column, count), factor = load(shifts + p.queries + column, count);
        const vfloat mean = load(means + column);
        for (i64 row = 0; row < rows; ++row) {
          float *score = s.scores[row] + column, *grad_score = s.extra[row] + column;
          const vfloat share = weight(load(score) - shift) * factor;
          const vfloat gain = in.kept ? kept_gain(p, in.kept, block, key + row, column) : splat(1);
          store(score, share * gain);
          store(grad_score, (load(grad_score) * gain - mean) * share);
        }
      }
      multiply<true>(s.sum_t.from(0, strip), s.key.from(key), s.extra.from(0, strip), p.features, rows,
                     key % SPAN > 0);
    }
    if (ends_span(key, keys))
      for (i64 column = 0; column < block.size; column += LANES) carry(s, p.features, column, key, splat(1));
    add_for_keys(p, block, key, s.grad_key, s.extra, s.query);
    add_for_keys(p, block, key, s.grad_value, s.scores, s.grad);
  }
  p.grad_query.at(g.query, block.b, block.h, block.first)
      .transpose_from(s.sum_t, block.size, p.features, [&](i64) { return p.scale; });
}

EF_INLINE i64 row_floats(const Problem& p) {
  return whole_strips(p.keys) + whole_strips(p.features) + 2 * whole_strips(p.value_features);
}

// One query, with the lanes along its features. Keys and values are read once, where they lie.
template <class T>
void forward_row(const Problem& p, const Operands& in, float* scores, i64 b, i64 h, i64 row, void* output) {
  constexpr i64 RUN = 16;  // values at a time: few enough to stay in the cache at any stride
  constexpr i64 ROW_SPAN = SPAN / BLOCK * RUN;
  constexpr int VECTORS = 4;
  const i64 key_head = h / (p.heads / p.key_heads), keys = keys_seen(p, row + 1), features = p.value_features;
  float *const query = scores + whole_strips(p.keys), *const recent = query + whole_strips(p.features);
  float* const sums = recent + whole_strips(features);
  p.query.at(in.query, b, h, row).copy_to({query, 0}, 1, p.features);
  const float* bias = in.bias ? p.bias.at(in.bias, b, h, row).floats({scores, 0}, 1, keys).data : nullptr;
  const auto key = p.key.at(in.key, b, key_head).as<const T>(),
             value = p.value.at(in.value, b, key_head).as<const T>();
  vfloat peaks = -infinity<vfloat>();
  for_each_vector(keys, [&](i64 k, i64 count) {
    const vfloat score =
        dots(query, key.from(k), count, p.features) * p.scale + (bias ? load(bias + k, count) : vfloat{});
    const vfloat seen = lane_index() < i32(count) ? score : -infinity<vfloat>();
    store(scores + k, seen);
    peaks = larger(peaks, seen);
  });
  const vfloat shift = shift_for(splat(fold_lanes(peaks, larger<vfloat>)));
  double total = 0;
  for (i64 start = 0; start < keys; start += ROW_SPAN) {
    vfloat powers{};
    for (i64 k = start; k < lesser(start + ROW_SPAN, keys); k += LANES) {
      const vfloat power = weight(load(scores + k) - shift);
      powers += power;
      store(scores + k, power);
    }
    total += sum_lanes(powers);
  }
  const vfloat factor = reciprocal(splat(total));
  for (i64 first = 0; first < keys; first += RUN) {
    const i64 end = lesser(first + RUN, keys);
    const auto add = [&](i64 i, auto vectors, i64 count) __attribute__((always_inline)) {
      Tile<1, vectors.VALUE> tile;
      for (i64 k = first; k < end; ++k)
        tile.add([&](int) { return splat(scores[k]); },
                 [&](int v) { return load(value[k] + i + v * LANES, count); });
      tile.each([&](int, int v, vfloat sum) {
        const i64 at = i + v * LANES;
        sum = first % ROW_SPAN ? load(recent + at) + sum * factor : sum * factor;
        if (end < keys && end % ROW_SPAN) return store(recent + at, sum);
        store(sums + at, first < ROW_SPAN ? sum : load(sums + at) + sum);
      });
    };
    i64 i = 0;
    for (; i + VECTORS * LANES <= features; i += VECTORS * LANES) add(i, Count<VECTORS>{}, LANES);
    for_each_vector(features - i, [&](i64 more, i64 count) { add(i + more, Count<1>{}, count); });
  }
  p.output.at(output, b, h, row).copy_from({sums, 0}, 1, features);
}

// Adds one span of queries' gradients for the keys or values to the result. Only float32 has several.
void deliver(Matrix result, Target sums, i64 rows, i64 columns, bool first) {
  for (i64 row = 0; row < rows && !first; ++row)
    for_each_vector(columns, [&](i64 i, i64 count) {
      store(sums[row] + i, load(sums[row] + i, count) + load(result.as()[row] + i, count), count);
    });
  result.copy_from(sums, rows, columns);
}

// Calls body(begin, end, memory) on ranges of `tasks`, each with its own `floats` of the scratch memory,
// which has a cache line to spare.
template <class Body>
void share_out(const Problem& p, i64 tasks, float* scratch, i64 floats, int threads, Body body) {
  const double work = double(p.batch * p.heads) * p.queries * p.keys * (p.features + p.value_features);
  const i64 parts = work < 8 * GRAIN ? 1 : lesser(threads, tasks);
  scratch += -u64(scratch) % 64 / sizeof(float);
  parallel_for(parts, 1, threads, [=](i64 first, i64 last) {
    body(tasks * first / parts, tasks * last / parts, scratch + first * floats);
  });
}

}  // namespace

// The specs from `grad` on are the backward pass's.
EF_PLANNER(attention, Problem* problem, int causal, float scale, float gain, const Spec* query,
           const Spec* key, const Spec* value, const Spec* bias, const Spec* output, const Spec* grad,
           const Spec* grad_query, const Spec* grad_key, const Spec* grad_value) {
  constexpr auto of = Strides::of;
  *problem = {query->size(0),
              query->size(1),
              value->size(1),
              query->size(2),
              value->size(2),
              query->size(3),
              value->size(3),
              causal,
              of(query),
              of(key),
              of(value),
              of(bias),
              of(output),
              of(grad),
              of(grad_query),
              of(grad_key),
              of(grad_value),
              scale,
              gain};
  // A gradient in half precision would be rounded after each span.
  const i64 turns = problem->heads / problem->key_heads * ceil_div(problem->queries, BLOCK);
  return grad && is_half(key->type()) && turns > SPAN / BLOCK ? 0 : sizeof *problem;
}

EF_EXPORT(i64, attention_by_rows_scratch, const Problem* p) { return row_floats(*p); }

// The floats that each thread of `attention` or `attention_backward` needs.
EF_EXPORT(i64, attention_scratch, const Problem* p, int backward) {
  return Scratch(*p, backward, nullptr).size;
}

EF_KERNEL(attention, const Problem* problem, void* output, float* statistics, const void* query,
          const void* key, const void* value, const void* bias, const unsigned char* kept, float* scratch,
          int threads) {
  const Problem& p = *problem;
  const Operands in{query, key, value, bias, kept};
  const i64 blocks = ceil_div(p.queries, BLOCK), group = p.heads / p.key_heads;
  const i64 floats = Scratch(p, false, nullptr).size;
  share_out(p, p.batch * p.heads * blocks, scratch, floats, threads, [&](i64 begin, i64 end, float* memory) {
    const Scratch s(p, false, memory);
    bool skips = false;
    const auto block_of = [&](i64 task) {
      // From both ends in turn, so that threads get equal shares of a causal triangle.
      const i64 turn = task % blocks, first = (turn % 2 ? blocks - 1 - turn / 2 : turn / 2) * BLOCK;
      return Block{task / blocks / p.heads, task / blocks % p.heads, first, lesser(BLOCK, p.queries - first)};
    };
    for (i64 task = begin; task < end; ++task) {
      const Block own = block_of(task), next = block_of(lesser(task + 1, end - 1));
      const Block later = block_of(lesser(task + blocks * group, p.batch * p.heads * blocks - 1));
      const i64 turn = task % (blocks * group);
      if (task == begin || !turn) pack_head(p, in, s, own.b, own.h / group), skips = may_skip(p, in, s);
      const Errands errands{p.output.at(output, own.b, own.h, own.first),
                            p.query.at(query, next.b, next.h, next.first), p.key.at(key, later.b, later.h / group),
                            p.value.at(value, later.b, later.h / group), turn * BLOCK};
      forward_block(p, in, s, own, errands, statistics, skips);
    }
  });
}

// For too few queries to fill the lanes.
EF_KERNEL(attention_by_rows, const Problem* problem, void* output, const void* query, const void* key,
          const void* value, const void* bias, float* scratch, int threads) {
  const Problem& p = *problem;
  const Operands in{query, key, value, bias, nullptr};
  const auto attend = with_element(p.key.type, [](auto element) { return forward_row<decltype(element)>; });
  share_out(p, p.batch * p.heads * p.queries, scratch, row_floats(p), threads,
            [&](i64 begin, i64 end, float* memory) {
              for (i64 row = begin; row < end; ++row) {
                const i64 head = row / p.queries;
                attend(p, in, memory, head / p.heads, head % p.heads, row % p.queries, output);
              }
            });
}

EF_KERNEL(attention_backward, const Problem* problem, void* grad_query, void* grad_key, void* grad_value,
          const float* grad, const void* query, const void* key, const void* value, const void* bias,
          const unsigned char* kept, const float* output, const float* statistics, float* scratch,
          int threads) {
  const Problem& p = *problem;
  const Operands in{query, key, value, bias, kept};
  const Gradients g{grad, output, statistics, grad_query, grad_key, grad_value};
  const i64 group = p.heads / p.key_heads, floats = Scratch(p, true, nullptr).size;
  const i64 blocks = ceil_div(p.queries, BLOCK), turns = group * blocks;
  share_out(p, p.batch * p.key_heads, scratch, floats, threads, [&](i64 begin, i64 end, float* memory) {
    const Scratch s(p, true, memory);
    for (i64 task = begin; task < end; ++task) {
      const i64 b = task / p.key_heads, key_head = task % p.key_heads;
      pack_head(p, in, s, b, key_head);
      for (i64 start = 0; start < greater(turns, 1); start += SPAN / BLOCK) {
        __builtin_memset(s.grad_key.data, 0, p.keys * s.grad_key.pitch * sizeof(float));
        __builtin_memset(s.grad_value.data, 0, p.keys * s.grad_value.pitch * sizeof(float));
        for (i64 turn = start; turn < lesser(start + SPAN / BLOCK, turns); ++turn) {
          const i64 h = key_head * group + turn / blocks, first = turn % blocks * BLOCK;
          backward_block(p, in, s, {b, h, first, lesser(BLOCK, p.queries - first)}, g);
        }
        deliver(p.grad_key.at(g.key, b, key_head), s.grad_key, p.keys, p.features, !start);
        deliver(p.grad_value.at(g.value, b, key_head), s.grad_value, p.keys, p.value_features, !start);
      }
    }
  });
}
