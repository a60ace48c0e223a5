// The gradient of any convolution's weight, as a gathered product whose depth is the pixels. A small one is
// summed in parts that the plan fixes, so no bit depends on the number of workers. In bfloat16 a word pairs
// an image of the batch's first half with one of its second.
#include "cpu/conv/gathered_image.h"

using namespace ef;

namespace {

constexpr i64 CHUNK = 128;  // pixels, whose strip and whose lines of the image stay in the cache
constexpr i64 LEAST_PART = 8 * CHUNK, MOST_PARTS = 64,
              MOST_SPLIT = 1 << 17;  // the last: floats of all parts' sums

struct Plan {
  Geometry geometry;
  bool taps_first;
  Words words;
  i64 channels, columns;  // in one group
  Image image;
  i64 grid[3], parts, workers;

  EF_INLINE i64 images() const { return ceil_div(geometry.batch, 1 << words); }
  EF_INLINE i64 pixels() const { return images() * grid[0] * grid[1] * grid[2]; }
  EF_INLINE i64 lines() const { return image.lines() / geometry.batch * images(); }
  EF_INLINE i64 stagers() const { return lesser(ceil_div(image.stage_bytes, 4 * GRAIN), lines()); }
  EF_INLINE i64 panels() const { return geometry.groups * Panel::count(columns); }
  EF_INLINE i64 rows() const { return geometry.taps * channels; }
  EF_INLINE i64 part_floats() const { return geometry.groups * whole(columns, LANES) * rows(); }
};

EF_INLINE vfloat paired(vfloat low, vfloat high) { return from_bits(to_bits(low) >> 16 | to_bits(high)); }

// A row is a channel of a tap. A panel's sums are [row][width].
struct Call : Room {
  const Plan& p;
  i64 *rows, *places[tuning::BLOCK_VECTORS];  // of the rows in the image, and among sums of each width
  char *stage, *spare;                        // the last: a line for each worker
  float* sums;

  Call(const Plan& p, char* scratch) : Room{scratch}, p(p) {
    take(rows, p.rows()), take(stage, p.lines() * p.image.read.along[1]),
        take(sums, p.parts * p.part_floats());
    for (i64*& each : places) take(each, p.rows());
    take(spare, 0);
  }

  void stage_lines(const char* image, i64 worker, i64 workers) const {
    const i64 lines = p.lines(), bytes = p.image.read.along[1];
    for (i64 line = lines * worker / workers; line < lines * (worker + 1) / workers; ++line) {
      p.image.stage(stage + line * bytes, image, line, 0);
      if (p.words != PAIR) continue;
      float *const low = reinterpret_cast<float*>(stage + line * bytes), *const high =
                                                                             reinterpret_cast<float*>(
                                                                                 spare + worker * bytes);
      const bool has_partner = lines + line < p.image.lines();
      if (has_partner) p.image.stage(spare + worker * bytes, image, lines + line, 0);
      for_each_vector(bytes / 4, [=](i64 i, i64 count) {
        store(low + i, paired(load(low + i, count), has_partner ? load(high + i, count) : vfloat{}), count);
      });
    }
  }

  // A panel of the output's gradient, for `depth` pixels.
  template <class T>
  void pack(float* strip, const T* grad, const Panel panel, i64 pixel, i64 depth) const {
    const i64 pitch = p.geometry.groups * p.columns, half = p.pixels();
    const i64 partnered = p.geometry.batch * (half / p.images()) - half - pixel;
    grad += pixel * pitch + panel.column;
    for (i64 k = 0; k < depth; ++k, grad += pitch)
      for (i64 at = 0; at < panel.width; at += LANES, strip += LANES) {
        const vfloat own = load(grad + at, panel.columns - at);
        if constexpr (sizeof(T) == 4) store(strip, own);
        else
          store(strip,
                paired(own, k < partnered ? load(grad + half * pitch + at, panel.columns - at) : vfloat{}));
      }
  }

  void list_rows() const {
    const Slide(&s)[3] = p.geometry.slides;
    const i64 channels = p.channels, step = p.image.read.channel, all = p.rows();
    p.geometry.each_tap([&](i64 tap, const i64(&at)[3]) {
      const i64 first =
          p.image.read.to(0, {at[0] * s[0].dilation, at[1] * s[1].dilation, at[2] * s[2].dilation});
      for (i64 c = 0; c < channels; ++c) rows[tap * channels + c] = first + c * step;
    });
    for (int v = 0; v < tuning::BLOCK_VECTORS; ++v)
      for (i64 row = 0; row < all; ++row) places[v][row] = row * (v + 1) * LANES;
  }

  // Of one part, the rows from `begin` to `end`, which are counted through all panels.
  void sum(const char* image, const void* grad, i64 part, i64 begin, i64 end) const {
    alignas(64) float strip[CHUNK * WIDEST];
    i64 offsets[CHUNK];
    Steps steps = p.image.read;
    for (int d = 0; d < 3; ++d) steps.along[d] *= p.geometry.slides[d].stride;
    const i64 first = p.pixels() * part / p.parts, count = p.pixels() * (part + 1) / p.parts - first;
    const i64 chunks = ceil_div(count, CHUNK), all = p.rows();
    Pixel pixel(first, p.grid);
    for (i64 chunk = 0; chunk < chunks; ++chunk) {
      const i64 start = count * chunk / chunks, depth = count * (chunk + 1) / chunks - start;
      for (i64 k = 0; k < depth; ++k, pixel.advance(p.grid)) offsets[k] = steps.to(pixel.image, pixel.at);
      for (i64 index = begin / all; index * all < end; ++index) {
        const Panel panel(p.columns, index);
        if (p.words == PAIR) pack(strip, static_cast<const BFloat16*>(grad), panel, first + start, depth);
        else pack(strip, static_cast<const float*>(grad), panel, first + start, depth);
        const i64 row = greater(begin - index * all, 0);
        multiply({image + panel.group * p.channels * steps.channel, rows + row, offsets,
                  lesser(end - index * all, all) - row, depth, strip,
                  sums + part * p.part_floats() + panel.start * all, places[panel.width / LANES - 1] + row,
                  panel.width, chunk > 0},
                 p.words);
      }
    }
  }

  // Adds up the parts of LANES weights of each of a panel's filters, and turns them into place.
  template <class T>
  void deliver(T* weight, const Panel& panel, i64 first) const {
    const i64 all = p.rows(), taps = p.taps_first ? 1 : p.geometry.taps, count = lesser(LANES, all - first);
    const float* lines[LANES];
    for (i64 each = 0, channel = first / taps, tap = first % taps; each < LANES; ++each) {
      lines[each] =
          sums + panel.start * all + (each < count ? (tap * p.channels + channel) * panel.width : 0);
      if (++tap == taps) tap = 0, ++channel;
    }
    for (i64 column = 0; column < panel.columns; column += LANES) {
      vfloat square[LANES];
#pragma GCC unroll 16
      for (int each = 0; each < LANES; ++each) square[each] = load(lines[each] + column);
      for (i64 part = 1, step = p.part_floats(); part < p.parts; ++part)
#pragma GCC unroll 16
        for (int each = 0; each < LANES; ++each) square[each] += load(lines[each] + part * step + column);
      transpose_square(square);
#pragma GCC unroll 16
      for (int each = 0; each < LANES; ++each)
        if (column + each < panel.columns)
          store(weight + (panel.column + column + each) * all + first, square[each], count);
    }
  }
};

}  // namespace

// In float32 or bfloat16. The output's gradient is channels-last, and the weight's is that or contiguous.
EF_PLANNER(gathered_gradient, Plan* plan, const Spec* in, const Spec* weight, const Spec* out,
           const List<i64>* stride, const List<i64>* before, const List<i64>* dilation) {
  Plan& p = *plan = {Geometry(*in, *weight, *out, *stride, *before, *dilation), weight->stride(1) == 1,
                     in->type() == BFLOAT16 ? PAIR : FLOAT};
  if (p.words == PAIR && (!multiplies_pairs() || p.geometry.batch == 1)) return 0;
  p.channels = weight->size(1), p.columns = out->size(1) / p.geometry.groups;
  p.image.cover(p.geometry);
  if (!p.image.describe(*in, *out, FLOAT32)) return 0;
  for (int d = 0; d < 3; ++d) p.grid[d] = p.geometry.slides[d].output;
  for (p.parts = 1; p.parts < MOST_PARTS && p.pixels() >= 2 * p.parts * LEAST_PART; p.parts *= 2)
    if (2 * p.parts * p.part_floats() > MOST_SPLIT) break;
  p.workers = workers_for(double(p.pixels() + LANES) * p.part_floats(), LEAST_SHARE);
  return sizeof p;
}

EF_EXPORT(i64, gathered_gradient_bytes, const Plan* p) { return Call(*p, nullptr).bytes + LINE; }
EF_EXPORT(i64, gathered_gradient_worker_bytes, const Plan* p) {
  return p->words == PAIR ? p->image.read.along[1] : 0;
}
EF_EXPORT(i64, gathered_gradient_stagers, const Plan* p) { return p->stagers(); }

EF_KERNEL(gathered_gradient, const Plan* plan, char* scratch, void* weight, const char* image,
          const void* grad, int threads) {
  const Plan& p = *plan;
  const Call call(p, scratch);
  call.list_rows();
  if (p.lines()) {
    for_each_worker(p.stagers(), threads,
                    [&](i64 worker, i64 workers) { call.stage_lines(image, worker, workers); });
    image = call.stage;
  }
  const i64 rows = p.panels() * p.rows(), work = p.parts * rows, blocks = ceil_div(p.rows(), LANES);
  for_each_worker(p.workers, threads, [&](i64 worker, i64 workers) {
    const i64 begin = work * worker / workers, end = work * (worker + 1) / workers;
    for (i64 part = begin / rows; part * rows < end && begin < end; ++part)
      call.sum(image, grad, part, greater(begin - part * rows, 0), lesser(end - part * rows, rows));
  });
  parallel_for(p.panels() * blocks, ceil_div(GRAIN, p.parts * LANES * WIDEST), threads,
               [&](i64 task, i64 end) {
                 for (; task < end; ++task) {
                   const Panel panel(p.columns, task / blocks);
                   if (p.words == PAIR)
                     call.deliver(static_cast<BFloat16*>(weight), panel, task % blocks * LANES);
                   else call.deliver(static_cast<float*>(weight), panel, task % blocks * LANES);
                 }
               });
}
