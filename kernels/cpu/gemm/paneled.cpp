// Products and convolutions whose weight is packed into panels of columns, once or as it is needed. The input is
// read a word at a time, at a table of offsets from each pixel, so one tile serves any window and layout. Only
// what has padding, or another dtype, is first copied, a block of pixels at a time. Sums are finished in
// registers, and no bit depends on the number of workers or on when the weight was packed.
#include "cpu/gemm/panels.h"
#include "cpu/gemm/product.h"

using namespace ef;
using namespace ef::tuning;

namespace {

constexpr i64 WIDEST = BLOCK_VECTORS * LANES, LINE = 64;
constexpr i64 FEW_PIXELS = 32 * BLOCK_ROWS, MOST_PIXELS = 128 * BLOCK_ROWS;  // in a block
constexpr double MOST_STAGED = 8 << 20;                                     // bytes
constexpr i64 LEAST_SHARE = 1 << 18;  // multiply-adds that repay waking a thread

// From one image, channel, row and pixel to the next, in bytes.
struct Steps {
  i64 image, channel, row, pixel;
};

struct Plan {
  Type type;
  bool paired, staged, planar;  // the last: a stage has a plane for each channel
  bool taps_first;              // the weight is channels-last
  i64 batch, groups, channels, columns;  // the last two in one group
  Slide down, across;
  Steps input, read;   // as it is given, and as tiles read it
  i64 words, chunk;    // of the depth: all, and those that are added with no intermediate total
  i64 lines, pixels;   // of the output in a block, which is whole lines or part of one
  i64 stage_bytes, workers;

  EF_INLINE i64 taps() const { return down.taps * across.taps; }
  EF_INLINE i64 vectors() const { return ceil_div(columns, LANES); }
  EF_INLINE i64 panels() const { return ceil_div(vectors(), BLOCK_VECTORS); }
  EF_INLINE i64 parts_of_line() const { return ceil_div(across.output, pixels); }
  EF_INLINE i64 blocks() const { return ceil_div(batch * down.output, lines) * parts_of_line(); }
  EF_INLINE Type read_type() const { return paired ? BFLOAT16 : FLOAT32; }
};

// The input positions that so many outputs read.
EF_INLINE i64 reach(const Slide& s, i64 outputs) {
  return (outputs - 1) * s.stride + (s.taps - 1) * s.dilation + 1;
}

// Some columns of one group. Packed, they are [word][width], from `start` floats into the whole weight's.
struct Panel {
  i64 group, column, columns, width, start;

  EF_INLINE Panel(const Plan& p, i64 index) : group(index / p.panels()) {
    const i64 own = index % p.panels(), first = p.vectors() * own / p.panels() * LANES;
    width = p.vectors() * (own + 1) / p.panels() * LANES - first;
    column = group * p.columns + first, columns = lesser(width, p.columns - first);
    start = (group * p.vectors() * LANES + first) * p.words;
  }
};

// Some words of one filter: where they lie, or in the buffer.
const float* filter_words(const Plan& p, float* buffer, const char* filter, i64 word, i64 depth) {
  if (p.type != p.read_type()) return converter(FLOAT32, p.type)(buffer, 1, filter + 2 * word, 1, depth), buffer;
  if (!p.paired) return reinterpret_cast<const float*>(filter) + word;
  const i64 taps = p.taps_first ? 1 : p.taps();
  if (taps == 1) return static_cast<float*>(__builtin_memcpy(buffer, filter + 4 * word, 4 * depth));
  const u16* even = reinterpret_cast<const u16*>(filter) + word / taps * 2 * taps;
  for (i64 at = 0, tap = word % taps; at < depth; ++at) {
    buffer[at] = from_bits(u32(even[tap + taps]) << 16 | even[tap]);
    if (++tap == taps) tap = 0, even += 2 * taps;
  }
  return buffer;
}

void pack(const Plan& p, float* to, const char* weight, const Panel& panel, i64 word, i64 depth) {
  alignas(64) static const float NONE[LONGEST_SUM] = {};
  alignas(64) float buffers[LANES][LONGEST_SUM];
  const i64 pitch = p.channels * p.taps() * bytes_of(p.type);
  const float* runs[LANES];
  for (i64 first = 0; first < panel.width; first += LANES) {
    for (i64 each = 0; each < LANES; ++each)
      runs[each] = first + each < panel.columns
                       ? filter_words(p, buffers[each], weight + (panel.column + first + each) * pitch, word, depth)
                       : NONE;
    transpose_runs({to + first, panel.width}, runs, depth);
  }
}

// One chunk of one panel, on its way down a block.
struct Pass {
  const Ending& ending;
  const char* const* pixels;
  const i32* offsets;
  const float* strip;
  float* sums;         // where other chunks' wait, a tile every `sums_step`
  i64 sums_step;
  i64 depth, shift;    // the last: bytes from a pixel to its group
  const char* ahead;   // what is fetched meanwhile, `pace` bytes for each word
  i64 pace;
  bool later, last;
  i64 offset, pitch, column, columns;  // in the output
};

// Some tiles of `count` pixels each, from the block's pixel `row` on. T is the type that is read.
template <int ROWS, int VECTORS, class Lane, class T>
__attribute__((noinline)) void multiply_tiles(Pass& pass, i64 row, i64 count, i64 tiles) {
  typedef float word __attribute__((may_alias, aligned(2)));
  const Ending& ending = pass.ending;
  const bool finishes = pass.last && bytes_of(ending.type) == sizeof(T) && count == ROWS;
  for (; tiles > 0; --tiles, row += count, pass.sums += pass.sums_step) {
    const i64 offset = pass.offset + row * pass.pitch;
    const auto fetch = [&](const void* array, auto written) __attribute__((always_inline)) {
      const T* line = static_cast<const T*>(array) + offset;
#pragma GCC unroll 8
      for (int each = 0; each < ROWS; ++each, line += pass.pitch)
#pragma GCC unroll 4
        for (int at = 0; at < VECTORS * LANES; at += LINE / sizeof(T)) __builtin_prefetch(line + at, written.VALUE);
    };
    if (finishes) fetch(ending.out, Count<1>{});
    if (finishes && ending.other) fetch(ending.other, Count<0>{});
    const char* rows[ROWS];
#pragma GCC unroll 8
    for (int each = 0; each < ROWS; ++each) {
      const char* start = pass.pixels[row + each] + pass.shift;
      asm("" : "+r"(start));  // or GCC adds the shift at each step
      rows[each] = start;
    }
    Tile<ROWS, VECTORS, Lane> tile;
    const float* strip = pass.strip;
    const char* ahead = pass.ahead;
    const i64 pace = pass.pace;
    const i32 *at = pass.offsets, *const end = at + pass.depth;
    do {  // were it able to run no times, GCC would keep two copies of each sum
      __builtin_prefetch(ahead += pace, 0, 2);
      tile.add([&](int each) { return splat(*reinterpret_cast<const word*>(rows[each] + *at)); },
               [&](int v) { return load(strip + v * LANES); });
      strip += VECTORS * LANES;
    } while (++at < end);
    pass.ahead = ahead;
    Tile<ROWS, VECTORS> total;
    tile.each([&](int each, int v, vfloat sum) { keep_in_register(sum), total.sums[each][v] = sum; });
    float* const sums = pass.sums;
    if (pass.later)
      tile.each([&](int each, int v, vfloat) { total.sums[each][v] += load(sums + (each * VECTORS + v) * LANES); });
    if (finishes && !ending.loop) {
      const i64 lanes = pass.columns - (VECTORS - 1) * LANES;
      if (lanes == LANES) ending.finish<T>(total.sums, ROWS, offset, pass.pitch, pass.column);
      else ending.finish<T>(total.sums, ROWS, offset, pass.pitch, pass.column, lanes & (LANES - 1));
      continue;
    }
    total.put(sums, VECTORS * LANES, false);
    if (pass.last) ending.finish_rows(sums, VECTORS * LANES, count, pass.columns, offset, pass.pitch, pass.column);
  }
}

// Tiles of two heights make up all but the smallest blocks.
template <int ROWS>
void multiply(const Plan& p, i64 width, Pass& pass, i64 row, i64 count, i64 tiles) {
  with_count<BLOCK_VECTORS>(width / LANES, [&](auto vectors) {
    if constexpr (!__is_same(Pairs, Floats))
      if (p.paired) return multiply_tiles<ROWS, vectors.VALUE, Pairs, BFloat16>(pass, row, count, tiles);
    multiply_tiles<ROWS, vectors.VALUE, Floats, float>(pass, row, count, tiles);
  });
}

class Worker {
 public:
  i64 bytes = 0;  // of scratch memory. Given none, it only counts them.

  Worker(const Plan& p, char* scratch, bool packs) : p(p) {
    const auto take = [&](auto*& field, i64 count) {
      field = scratch ? static_cast<decltype(+field)>(static_cast<void*>(scratch + bytes)) : nullptr;
      bytes += ceil_div(count * sizeof *field, LINE) * LINE;
    };
    const i64 most = p.lines * p.pixels + BLOCK_ROWS;
    take(offsets, p.words), take(pixels, most), take(sums, (p.chunk < p.words ? most : BLOCK_ROWS) * WIDEST);
    take(strip, packs ? p.chunk * WIDEST : 0), take(stage, p.stage_bytes);
  }

  // Does one of some equal parts of the work, which goes by blocks, then panels, then tiles.
  void run(const Ending& ending, const char* input, const char* weight, bool packed, i64 part, i64 parts) {
    const i64 panels = p.groups * p.panels(), vectors = p.groups * p.vectors();
    const i64 work = p.batch * p.down.output * p.across.output * vectors;
    const i64 begin = work / parts * part, end = part + 1 < parts ? begin + work / parts : work;
    list_offsets();
    for (i64 block = 0; block < p.blocks(); ++block) {
      place(block);
      if ((first + count) * vectors <= begin || first * vectors >= end) continue;
      list_pixels(input);
      for (i64 index = 0, done = first * vectors; index < panels; ++index) {
        const Panel panel(p, index);
        const i64 cost = count * panel.width / LANES;
        const auto tile_at = [&](i64 at) { return lesser(greater(at - done, 0), cost) * tiles / cost; };
        if (const i64 from = tile_at(begin), to = tile_at(end); from < to)
          multiply_panel(ending, weight, packed, panel, from, to);
        done += cost;
      }
    }
  }

 private:
  const Plan& p;
  i32* offsets;
  const char** pixels;
  float *sums, *strip;
  char* stage;
  i64 line, lines, left, width, first, count;  // of the block; the last two are pixels
  i64 tiles, least, taller;                    // the last: how many have a pixel more than the least

  void list_offsets() const {
    const i64 channels = p.channels >> p.paired, apart = p.taps_first ? 1 : p.taps();
    const i32 step = p.read.channel << p.paired;
    for (i64 tap = 0; tap < p.taps(); ++tap) {
      i32* const to = offsets + (p.taps_first ? tap * channels : tap);
      const i32 start = tap / p.across.taps * p.down.dilation * p.read.row +
                        tap % p.across.taps * p.across.dilation * p.read.pixel;
      for (i32 channel = 0; channel < channels; ++channel) to[channel * apart] = start + channel * step;
    }
  }

  EF_INLINE void place(i64 block) {
    line = block / p.parts_of_line() * p.lines, lines = lesser(p.lines, p.batch * p.down.output - line);
    left = block % p.parts_of_line() * p.pixels, width = lesser(p.pixels, p.across.output - left);
    first = line * p.across.output + left, count = lines * width, tiles = ceil_div(count, BLOCK_ROWS);
    least = count / tiles, taller = count % tiles;
  }

  // One row of the stage, from a row of an image or, if that is null, of its padding.
  void stage_row(char* to, const char* from) const {
    const i64 size = bytes_of(p.type), all = reach(p.across, width), channels = p.groups * p.channels;
    const i64 start = left * p.across.stride - p.across.padding;
    const i64 begin = from ? lesser(greater(-start, 0), all) : all;
    const i64 end = greater(lesser(p.across.input - start, all), begin);
    for (i64 plane = 0; plane < (p.planar ? channels : 1); ++plane) {
      __builtin_memset(to + plane * p.read.channel, 0, begin * p.read.pixel);
      __builtin_memset(to + plane * p.read.channel + end * p.read.pixel, 0, (all - end) * p.read.pixel);
    }
    if (begin == end) return;
    const Convert convert = converter(p.read_type(), p.type);
    to += begin * p.read.pixel, from += (start + begin) * p.input.pixel;
    if (p.planar)
      for (i64 c = 0; c < channels; ++c)
        convert(to + c * p.read.channel, 1, from + c * p.input.channel, p.input.pixel / size, end - begin);
    else
      for (i64 x = 0; x < end - begin; ++x)
        convert(to + x * p.read.pixel, 1, from + x * p.input.pixel, p.input.channel / size, channels);
  }

  void list_pixels(const char* input) const {
    const Slide& down = p.down;
    const char** next = pixels;
    char* free = stage;
    for (i64 done = 0; done < lines;) {
      const i64 top = (line + done) % down.output, rows = lesser(lines - done, down.output - top);
      const char* const image = input + (line + done) / down.output * p.input.image;
      const char* const corner =
          p.staged ? free : image + top * down.stride * p.read.row + left * p.across.stride * p.read.pixel;
      for (i64 row = 0; p.staged && row < reach(down, rows); ++row, free += p.read.row) {
        const i64 y = top * down.stride - down.padding + row;
        stage_row(free, u64(y) < u64(down.input) ? image + y * p.input.row : nullptr);
      }
      const i64 row_step = down.stride * p.read.row, step = p.across.stride * p.read.pixel, across = width;
      for (i64 row = 0; row < rows; ++row)
        for (i64 x = 0; x < across; ++x) *next++ = corner + row * row_step + x * step;
      done += rows;
    }
    for (int spare = 0; spare < BLOCK_ROWS; ++spare) next[spare] = next[-1];
  }

  void multiply_panel(const Ending& ending, const char* weight, bool packed, const Panel& panel, i64 from,
                      i64 to) const {
    const i64 pitch = p.groups * p.columns, step = p.chunk < p.words ? BLOCK_ROWS * panel.width : 0;
    const Ending at_once = ending.at_once();
    const auto row_of = [&](i64 tile) { return tile * least + lesser(tile, taller); };
    for (i64 word = 0; word < p.words; word += p.chunk) {
      const i64 depth = lesser(p.chunk, p.words - word);
      const float* const own =
          packed ? reinterpret_cast<const float*>(weight) + panel.start + word * panel.width : strip;
      if (!packed) pack(p, strip, weight, panel, word, depth);
      const char* const next = reinterpret_cast<const char*>(packed ? own + depth * panel.width : own);
      const i64 pace = packed ? lesser(ceil_div(4 * panel.width, to - from), LINE) : 0;
      Pass pass{at_once, pixels, offsets + word, own, sums, step, depth,
                panel.group * p.channels * p.read.channel, next, pace, word > 0, word + depth == p.words,
                first * pitch + panel.column, pitch, panel.column, panel.columns};
      for (i64 tile = from, end; tile < to; tile = end) {
        const i64 rows = least + (tile < taller);
        end = tile < taller ? lesser(taller, to) : to;
        (rows == BLOCK_ROWS ? multiply<BLOCK_ROWS> : multiply<BLOCK_ROWS - 1>)(
            p, panel.width, pass, row_of(tile), rows, end - tile);
      }
    }
    ending.catch_up((first + row_of(from)) * pitch + panel.column, pitch, row_of(to) - row_of(from), panel.columns);
  }
};

// Blocks stay in the cache while a large weight passes. Beside a small one, short blocks keep writes in order.
void choose_blocks(Plan& p) {
  const i64 all_lines = p.batch * p.down.output, width = p.across.output;
  const i64 pixel_bytes = p.groups * p.channels * bytes_of(p.read_type()) *
                          lesser(p.down.stride, p.down.taps) * lesser(p.across.stride, p.across.taps);
  const bool small = p.groups * p.columns * p.words * 4 <= BLOCK_BYTES && !(p.staged && p.taps() > 1);
  const i64 wanted = small ? FEW_PIXELS : lesser(greater(BLOCK_BYTES / pixel_bytes, FEW_PIXELS / 2), MOST_PIXELS);
  const auto even = [](i64 size, i64 most) { return ceil_div(size, ceil_div(size, most)); };
  p.lines = even(all_lines, greater(wanted / width, 1));
  p.pixels = width <= wanted ? width : lesser(ceil_div(even(width, wanted), BLOCK_ROWS) * BLOCK_ROWS, width);
}

// False if the stage would be too large.
bool lay_out_stage(Plan& p) {
  const i64 size = bytes_of(p.read_type()), channels = p.groups * p.channels;
  const i64 images = p.batch == 1 ? 1 : lesser(ceil_div(p.lines - 1, p.down.output) + 1, p.batch);
  const i64 rows = p.lines * p.down.stride + images * greater(reach(p.down, 1) - p.down.stride, 0);
  const i64 width = reach(p.across, p.pixels);
  if (double(rows) * width * channels * size > MOST_STAGED) return false;
  const i64 skew = channels * size % (4 * LINE) ? 0 : LINE;  // which keeps pixels in different cache sets
  const i64 pixel = p.planar ? size : channels * size + skew;
  p.read = {0, p.planar ? rows * width * size : size, width * pixel, pixel};
  p.stage_bytes = p.planar ? channels * p.read.channel : rows * p.read.row;
  return true;
}

}  // namespace

// A convolution in one or two dimensions. The output is channels-last, and the weight is that or contiguous.
EF_PLANNER(paneled, Plan* plan, int rivalled, const Spec* out, const Spec* in, const Spec* weight,
           const List<i64>* stride, const List<i64>* before, const List<i64>* dilation) {
  Plan& p = *plan = {out->type()};
  const i64 size = bytes_of(p.type);
  p.down = slide_of(*out, *in, *weight, *stride, *before, *dilation, 2);
  p.across = slide_of(*out, *in, *weight, *stride, *before, *dilation, 1);
  p.batch = in->size(0), p.channels = weight->size(1), p.groups = in->size(1) / p.channels;
  p.columns = out->size(1) / p.groups, p.taps_first = weight->stride(1) == 1;
  if (rivalled && ((p.type == BFLOAT16 && has_matrix_unit()) || (p.groups > 1 && p.columns < LANES))) return 0;
  p.read = p.input = {in->stride(0) * size, in->stride(1) * size,
                      in->rank() == 4 ? in->stride(2) * size : 0, in->stride(in->rank() - 1) * size};
  p.paired = p.type == BFLOAT16 && p.channels % 2 == 0 && multiplies_pairs();
  p.words = p.channels * p.taps() >> p.paired, p.chunk = even_sum_length(p.words);
  if (p.words > DEEPEST) return 0;
  const auto pads = [](const Slide& s) { return s.padding || reach(s, s.output) > s.input; };
  p.planar = !p.paired && (in->size(1) < LANES || (p.input.pixel == size && p.input.channel != size));
  p.staged = pads(p.down) || pads(p.across) || p.type != p.read_type() || (p.paired && p.input.channel != size);
  const bool dense = p.input.row == p.across.input * p.input.pixel || p.down.input == 1;
  if (p.taps() == 1 && !pads(p.down) && !pads(p.across) && p.down.stride * p.across.stride == 1 && dense) {
    const bool all = p.batch == 1 || p.input.image == p.down.input * p.across.input * p.input.pixel;
    p.across.input = p.across.output *= p.down.output * (all ? p.batch : 1);
    p.down.input = p.down.output = 1, p.batch = all ? 1 : p.batch;
  }
  choose_blocks(p);
  if (p.staged && !lay_out_stage(p)) return 0;
  const double farthest = double(p.channels) * p.read.channel + double(reach(p.down, 1) - 1) * p.read.row +
                          double(reach(p.across, 1) - 1) * p.read.pixel;
  if (farthest >= 0x1p31) return 0;
  p.workers = workers_for(double(out->count()) * (p.channels * p.taps() + LANES), LEAST_SHARE);
  return sizeof p;
}

EF_EXPORT(i64, paneled_blocks, const Plan* p) { return p->blocks(); }
EF_EXPORT(i64, paneled_workers, const Plan* p) { return p->workers; }
EF_EXPORT(i64, paneled_worker_bytes, const Plan* p, int packed) { return Worker(*p, nullptr, !packed).bytes; }
// The words of a packed weight, whose form follows from the weight's spec, the groups and this.
EF_EXPORT(i64, paneled_weight_words, const Plan* p) { return p->groups * p->vectors() * LANES * p->words; }

EF_KERNEL(pack_panels, const Plan* plan, float* packed, const char* weight, int threads) {
  const Plan& p = *plan;
  parallel_for(p.groups * p.panels(), ceil_div(GRAIN, p.words * WIDEST), threads, [&](i64 index, i64 end) {
    for (; index < end; ++index) {
      const Panel panel(p, index);
      for (i64 word = 0; word < p.words; word += p.chunk)
        pack(p, packed + panel.start + word * panel.width, weight, panel, word, lesser(p.chunk, p.words - word));
    }
  });
}

// A weight that is not `packed` is packed into `room` or, without that, again for each block. Both kinds of
// scratch memory have a cache line to spare.
EF_KERNEL(paneled, const Plan* plan, char* scratch, char* room, const char* input, const char* weight,
          int packed, EF_ENDING_PARAMETERS, int threads) {
  if (room) {
    room += -u64(room) % LINE;
    kernel_pack_panels(plan, reinterpret_cast<float*>(room), weight, threads);
    weight = room, packed = true;
  }
  const Ending ending = EF_ENDING;
  const i64 workers = lesser(plan->workers, threads), each = Worker(*plan, nullptr, !packed).bytes;
  scratch += -u64(scratch) % LINE;
  parallel_for(workers, 1, threads, [&](i64 worker, i64 end) {
    for (; worker < end; ++worker)
      Worker(*plan, scratch + worker * each, !packed).run(ending, input, weight, packed, worker, workers);
  });
}
