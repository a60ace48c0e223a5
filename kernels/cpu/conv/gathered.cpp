// Any convolution or transposed convolution, as a gathered product with a packed weight. The pixels of a
// transposed one are split by the phase of the stride; each phase is then a convolution with some of the
// taps. No bit depends on the number of workers.
#include "cpu/conv/gathered_image.h"

using namespace ef;

namespace {

constexpr i64 BLOCK = 192;  // pixels that meet one chunk of the weight in turn
constexpr i64 MOST_PHASES = 1 << 12, RUN = 128;

struct Plan {
  Geometry geometry;
  bool transposed, taps_first;  // the last: the weight is channels-last
  Type weight_type, type;
  Words words;
  i64 channels, columns;  // that are read and written, in one group
  Image image;
  Steps written;            // in elements
  i64 grid[3], periods[3];  // the pixels of the first phase, and the phases
  i64 workers;

  EF_INLINE i64 phases() const { return periods[0] * periods[1] * periods[2]; }
  EF_INLINE i64 pixels() const { return geometry.batch * grid[0] * grid[1] * grid[2]; }
  EF_INLINE i64 panels() const { return geometry.groups * Panel::count(columns); }
  EF_INLINE i64 tap_words() const { return ceil_div(channels, 1 << words); }
  EF_INLINE i64 depth() const { return geometry.taps * tap_words(); }
  EF_INLINE i64 weight_words() const { return geometry.groups * whole(columns, LANES) * depth(); }
};

// The order of the depth: by phase, then by tap, then by channel.
struct Tables {
  i64 *starts, *offsets;  // of each phase in the depth, and of each word from its pixel
  i64* tap_starts;
  i32* places;  // in the depth, counting elements, of a column's weights in the order in which they lie

  Tables(const Plan& p, Room& room) {
    room.take(starts, p.phases() + 2), room.take(offsets, p.depth()), room.take(tap_starts, p.geometry.taps);
    room.take(places, p.geometry.taps * p.channels);
  }

  void fill(const Plan& p) const {
    const i64 taps = p.geometry.taps, words = p.tap_words(), step = p.image.read.channel << p.words;
    const auto each_tap = [&](auto body) {
      p.geometry.each_tap([&](i64 tap, const i64(&index)[3]) {
        i64 phase = 0, at[3];
        for (int d = 0; d < 3; ++d) {
          const Slide& s = p.geometry.slides[d];
          const i64 far = index[d] * s.dilation,
                    own = ((far - s.padding) % p.periods[d] + p.periods[d]) % p.periods[d];
          at[d] = p.transposed ? (own + s.padding - far) / s.stride + p.image.before[d] : far;
          phase = phase * p.periods[d] + own;
        }
        body(tap, phase, p.image.read.to(0, at));
      });
    };
    __builtin_memset(starts, 0, (p.phases() + 2) * sizeof *starts);
    each_tap([&](i64, i64 phase, i64) { starts[phase + 2] += words; });
    for (i64 phase = 0; phase < p.phases(); ++phase) starts[phase + 2] += starts[phase + 1];
    each_tap([&](i64 tap, i64 phase, i64 offset) {
      i64* const to = offsets + (tap_starts[tap] = starts[phase + 1]);
      starts[phase + 1] += words;
      for (i64 word = 0; word < words; ++word) to[word] = offset + word * step;
    });
    const i64 tap_step = p.taps_first && !p.transposed ? p.channels : 1,
              channel_step = tap_step == 1 ? taps : 1;
    for (i64 tap = 0; tap < taps; ++tap)
      for (i64 c = 0, first = tap_starts[tap] << p.words; c < p.channels; ++c)
        places[tap * tap_step + c * channel_step] = first + c;
  }
};

// A group's weight is [outer][column][inner], whichever way it is used and laid out.
void pack(const Plan& p, const i32* places, float* packed, const char* weight, const Panel& panel) {
  alignas(64) static const float NONE[RUN] = {};
  alignas(64) float buffers[LANES][RUN], turned[RUN][LANES];
  const i64 all = p.geometry.taps * p.channels, size = bytes_of(p.weight_type);
  const i64 inner = !p.transposed ? all : p.taps_first ? 1 : p.geometry.taps;
  const Convert widen = any_converter(FLOAT32, p.weight_type);
  weight += (panel.group * p.columns * (all - inner) + panel.column * inner) * size;
  packed += panel.start * p.depth();
  if (p.words != FLOAT) __builtin_memset(packed, 0, 4 * p.depth() * panel.width);
  const auto floats = [&](float* buffer, i64 offset, i64 count) -> const float* {
    if (p.weight_type == FLOAT32) return reinterpret_cast<const float*>(weight) + offset;
    return widen(buffer, 1, weight + offset * size, 1, count), buffer;
  };
  const auto put = [=, words = p.words, width = panel.width](i64 place, i64 column, vfloat x) {
    float* const to = packed + (place >> words) * width + column;
    if (words == FLOAT) return store(to, x);
    const vuint bits = words == PAIR ? to_bits(x) >> 16 << 16 * u32(place & 1)
                                     : ((vuint) __builtin_convertvector(x, vint) & 255) << 8 * u32(place & 3);
    store(to, from_bits(to_bits(load(to)) | bits));
  };
  for (i64 done = 0; done < all; done += inner) {
    if (inner == 1) {
      const float* const line = floats(buffers[0], done * p.columns, panel.columns);
      for (i64 at = 0; at < panel.width; at += LANES)
        put(places[done], at, load(line + at, panel.columns - at));
      continue;
    }
    for (i64 column = 0; column < panel.width; column += LANES)
      for (i64 at = 0; at < inner; at += RUN) {
        const i64 length = lesser(RUN, inner - at);
        const float* runs[LANES];
        for (i64 each = 0; each < LANES; ++each)
          runs[each] = column + each < panel.columns
                           ? floats(buffers[each], done * p.columns + (column + each) * inner + at, length)
                           : NONE;
        transpose_runs({turned[0], LANES}, runs, length);
        for (i64 i = 0; i < length; ++i) put(places[done + at + i], column, load(turned[i]));
      }
  }
}

struct Call {
  const Plan& p;
  const Tables& tables;
  char* out;
  const char* image;
  const float *packed, *scale;
  const char* bias;

  // Lists those of some pixels of the grid that a phase has, and counts them.
  i64 list(i64 phase, i64 first, i64 count, i64* rows, i64* places) const {
    const Pixel own(phase, p.periods);
    Steps read = p.image.read, written = p.written;
    i64 ends[3], found = 0;
    for (int d = 0; d < 3; ++d) {
      const Slide& s = p.geometry.slides[d];
      ends[d] = p.transposed ? ceil_div(s.input - own.at[d], s.stride) : s.output;
      (p.transposed ? written : read).along[d] *= s.stride;
    }
    const i64 start = p.written.to(0, own.at);
    for (Pixel pixel(first, p.grid); count > 0; pixel.advance(p.grid)) {
      const i64 x = pixel.at[2], some = lesser(count, p.grid[2] - x);
      const i64 width = pixel.at[0] < ends[0] && pixel.at[1] < ends[1] ? lesser(some, ends[2] - x) : 0;
      const i64 row = read.to(pixel.image, pixel.at), place = start + written.to(pixel.image, pixel.at);
      for (i64 i = 0; i < width; ++i)
        rows[found + i] = row + i * read.along[2], places[found + i] = place + i * written.along[2];
      found += greater(width, 0), count -= some, pixel.at[2] += some - 1;
    }
    return found;
  }

  void run(i64 first, i64 count, i64 first_panel, i64 end_panel) const {
    alignas(64) float sums[BLOCK * WIDEST], shift[WIDEST];
    i64 rows[BLOCK], places[BLOCK], own_places[BLOCK];
    // Other sums wait for their last step in `sums`.
    const bool scaled_later = scale && p.words != QUAD, direct = p.type == FLOAT32 && !scaled_later;
    for (i64 row = 0; row < count && !direct; ++row) own_places[row] = row * WIDEST;
    for (i64 phase = 0; phase < p.phases(); ++phase) {
      const i64 found = list(phase, first, count, rows, places);
      const i64 begin = tables.starts[phase], end = tables.starts[phase + 1];
      for (i64 index = first_panel; found && index < end_panel; ++index) {
        const Panel panel(p.columns, index);
        const i64 size = bytes_of(p.type);
        char* const to = out + panel.column * size;
        if (begin == end) {
          for (i64 row = 0; row < found; ++row)
            __builtin_memset(to + places[row] * size, 0, panel.columns * size);
          continue;
        }
        if (bias) converter(FLOAT32, p.type)(shift, 1, bias + panel.column * size, 1, panel.columns);
        const i64 chunk = even_sum_length(end - begin);
        for (i64 word = begin; word < end; word += chunk)
          multiply(
              {image + panel.group * p.channels * p.image.read.channel, rows, tables.offsets + word, found,
               lesser(chunk, end - word), packed + panel.start * p.depth() + word * panel.width,
               direct ? reinterpret_cast<float*>(to) : sums, direct ? places : own_places, panel.columns,
               word > begin, scale ? scale + panel.column : nullptr, bias && !scaled_later ? shift : nullptr},
              p.words);
        for (i64 row = 0; row < found && !direct; ++row)
          for_each_vector(panel.columns, [&](i64 i, i64 lanes) {
            const vfloat sum = load(sums + row * WIDEST + i, lanes);
            if (!scaled_later) return store(reinterpret_cast<BFloat16*>(to) + places[row] + i, sum, lanes);
            store(reinterpret_cast<float*>(to) + places[row] + i,
                  sum * load(scale + panel.column + i, lanes) + (bias ? load(shift + i, lanes) : vfloat{}),
                  lanes);
          });
      }
    }
  }

  // Workers split the panels, the pixels or both, so that the slowest is done soonest.
  void share(i64 worker, i64 workers) const {
    const i64 unit = tile_rows(ceil_div(lesser(p.columns, WIDEST), LANES)),
              tiles = ceil_div(p.pixels(), unit);
    const auto cost = [&](i64 parts) {
      return ceil_div(p.panels(), parts) * (ceil_div(tiles, workers / parts) + 2);
    };
    i64 across = 1;
    for (i64 parts = 2; parts <= workers; ++parts)
      if (cost(parts) < cost(across) && tiles < 2 * BLOCK) across = parts;
    const i64 down = workers / across, part = worker / across, side = worker % across;
    if (part >= down) return;
    const i64 begin = tiles * part / down, own = tiles * (part + 1) / down - begin,
              blocks = ceil_div(own, BLOCK / unit);
    for (i64 block = 0; block < blocks; ++block) {
      const i64 first = (begin + own * block / blocks) * unit;
      const i64 end = lesser((begin + own * (block + 1) / blocks) * unit, p.pixels());
      run(first, end - first, p.panels() * side / across, p.panels() * (side + 1) / across);
    }
  }
};

struct Memory : Room {
  Tables tables;
  char* stage;
  float* packed;

  Memory(const Plan& p, char* scratch, bool packs) : Room{scratch}, tables(p, *this) {
    take(stage, p.image.stage_bytes), take(packed, packs ? p.weight_words() : 0);
  }
};

void prepare(const Plan& p, const Memory& memory, const char* image, const char* weight, i32 zero,
             int threads) {
  const i64 lines = image ? p.image.lines() : 0, panels = weight ? p.panels() : 0;
  const i64 work = (lines ? p.image.stage_bytes / 4 : 0) + (panels ? p.weight_words() : 0);
  memory.tables.fill(p);
  for_each_worker(lesser(ceil_div(work, GRAIN), p.workers), threads, [&](i64 worker, i64 workers) {
    for (i64 index = panels * worker / workers; index < panels * (worker + 1) / workers; ++index)
      pack(p, memory.tables.places, memory.packed, weight, Panel(p.columns, index));
    for (i64 line = lines * worker / workers; line < lines * (worker + 1) / workers; ++line)
      p.image.stage(memory.stage + line * p.image.read.along[1], image, line, zero);
  });
}

}  // namespace

// The specs are those of the convolution; if it is `transposed`, its input is found from its output. What is
// found is channels-last, and the weight is that or contiguous. It multiplies float32, bfloat16, or uint8
// with int8.
EF_PLANNER(gathered, Plan* plan, int transposed, const Spec* in, const Spec* weight, const Spec* out,
           const List<i64>* stride, const List<i64>* before, const List<i64>* dilation) {
  const Spec &source = transposed ? *out : *in, &target = transposed ? *in : *out;
  Plan& p = *plan = {Geometry(*in, *weight, *out, *stride, *before, *dilation), bool(transposed),
                     weight->size(1) > 1 && weight->stride(1) == 1, weight->type(), target.type()};
  p.channels = source.size(1) / p.geometry.groups, p.columns = target.size(1) / p.geometry.groups;
  const auto fills = [&](Words words) { return p.geometry.groups == 1 || p.channels % (1 << words) == 0; };
  if (p.weight_type == BFLOAT16 && !(multiplies_pairs() && fills(PAIR))) return 0;
  p.words = p.weight_type == BFLOAT16                                    ? PAIR
            : p.weight_type == INT8 && multiplies_quads() && fills(QUAD) ? QUAD
                                                                         : FLOAT;
  p.written = Steps::of(target, 1);
  p.image.cover(p.geometry);
  double phases = 1;
  for (int d = 0; d < 3; ++d) {
    const Slide& s = p.geometry.slides[d];
    phases *= p.periods[d] = transposed ? s.stride : 1;
    p.grid[d] = transposed ? ceil_div(s.input, s.stride) : s.output;
    if (!transposed) continue;
    p.image.before[d] = greater((s.taps - 1) * s.dilation - s.padding, 0) / s.stride;
    p.image.reach[d] = p.image.before[d] + (s.input - 1 + s.padding) / s.stride + 1;
  }
  if (phases > MOST_PHASES || p.depth() >= 1 << 28) return 0;
  if (!p.image.describe(source, target, p.words == FLOAT ? FLOAT32 : source.type())) return 0;
  p.workers =
      workers_for(double(greater(p.pixels(), LANES)) * (p.weight_words() + p.phases() * WIDEST), LEAST_SHARE);
  return sizeof p;
}

EF_EXPORT(i64, gathered_bytes, const Plan* p, int packs) { return Memory(*p, nullptr, packs).bytes + LINE; }
EF_EXPORT(i64, gathered_weight_words, const Plan* p) { return p->weight_words(); }

EF_KERNEL(pack_gathered, const Plan* plan, char* scratch, float* packed, const char* weight, int threads) {
  Memory memory(*plan, scratch, false);
  memory.packed = packed;
  prepare(*plan, memory, nullptr, weight, 0, threads);
}

// out = sums * scale + bias, of which either may be null. Only uint8 is scaled, and padded with its `zero`.
EF_KERNEL(gathered, const Plan* plan, char* scratch, char* out, const char* image, const char* weight,
          int packs, const float* scale, const char* bias, int zero, int threads) {
  const Plan& p = *plan;
  const Memory memory(p, scratch, packs);
  prepare(p, memory, image, packs ? weight : nullptr, zero, threads);
  const Call call{p,
                  memory.tables,
                  out,
                  p.image.stage_bytes ? memory.stage : image,
                  packs ? memory.packed : reinterpret_cast<const float*>(weight),
                  scale,
                  bias};
  for_each_worker(p.workers, threads, [&](i64 worker, i64 workers) { call.share(worker, workers); });
}
