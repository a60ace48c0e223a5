// 3x3 stride-1 convolution of channels-last images by Winograd's method. Tiles of the image and the
// filters are transformed, and each of the (M + 2)^2 points is then a matrix product over channels.
//
// A worker takes a range of tiles and a range of panels of output channels, and shares nothing. It
// transforms a block of tiles, and finishes one panel at a time, so products never leave the cache.
// The weight gradient adds one partial sum for each range of tiles, so its rounding follows the split.
#include "cpu/conv/winograd_guard.h"
#include "cpu/conv/winograd_transforms.h"
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/panels.h"

using namespace ef;

namespace {

// Set by any worker that finds the direct method to be needed, or quicker. The others then stop too.
struct Retreat {
  int called = 0;

  EF_INLINE void call() { __atomic_store_n(&called, 1, __ATOMIC_RELAXED); }
  EF_INLINE bool is_called() const { return __atomic_load_n(&called, __ATOMIC_RELAXED); }
};

// out[rows][PANEL] (+)= left[rows][depth] * right[depth][PANEL], while the next plane of `right` is fetched.
template <i64 ROW_STEP, i64 DEPTH_STEP>
__attribute__((noinline)) void multiply(float* out, const float* left, const float* right, i64 rows,
                                        i64 depth, bool add) {
  const i64 ahead = Problem::panel_plane(depth);
  for_each_group<tuning::PANEL_ROWS>(rows, [&](i64 first, auto group) __attribute__((always_inline)) {
    Tile<group.VALUE, 2> tile;
    const float *factors = left + first * ROW_STEP, *line = right;
#pragma GCC unroll 2
    for (i64 k = 0; k < depth; ++k, factors += DEPTH_STEP, line += PANEL) {
      __builtin_prefetch(line + ahead, 0, 2);
      tile.add([&](int row) { return splat(factors[row * ROW_STEP]); },
               [&](int v) { return load(line + v * LANES); });
    }
    tile.put(out + first * PANEL, PANEL, add);
  });
}

// Fills worker.data, as [chunk][point][tile][CHUNK], and the worker's corners, peaks and active inputs.
template <int M, bool OF_WEIGHT>
__attribute__((noinline)) void transform_data(const Problem p, const Worker worker, const float* image,
                                              i64 first, i64 count) {
  constexpr int SIDE = M + 2;
  const i64 plane = p.data_plane();
  Pixel corner = Pixel::corner(p, first);
  for (i64 tile = 0; tile < count; ++tile, corner.next_tile(p)) {
    worker.corners[tile] = corner;
    const float* pixels[SIDE][SIDE];
    for (i64 i = 0; i < SIDE; ++i)
      for (i64 j = 0; j < SIDE; ++j) pixels[i][j] = corner.moved(i, j).input(p, image, worker.zeros);
    for (i64 chunk = 0; chunk < p.chunks(); ++chunk) {
      float* out = worker.data + chunk * SIDE * SIDE * plane + tile * CHUNK;
      for_each_vector(p.depth(chunk), [&](i64 c, i64 lanes) {
        vfloat largest[2] = {};
        vuint active[2] = {};
        transform_square<SIDE, SIDE, Winograd<M>::data>(
            [&](int i, int j) {
              const vfloat value = load(pixels[i][j] + chunk * CHUNK + c, lanes);
              largest[i % 2] = peak(largest[i % 2], abs(value));
              if (OF_WEIGHT)
                active[i / 4] = value != 0 ? active[i / 4] | 1u << (i % 4 * 8 + j) : active[i / 4];
              return value;
            },
            [&](int i, int j, vfloat value) { store(out + (i * SIDE + j) * plane + c, value); });
        store(worker.peaks + (tile * p.chunks() + chunk) * CHUNK + c, peak(largest[0], largest[1]));
        if (!OF_WEIGHT) return;
        const i64 vector = (chunk * CHUNK + c) / LANES, own = first - worker.first_tile + tile;
        __builtin_memcpy(worker.active + vector * p.active_plane() + own * 2 * LANES, active, sizeof active);
      });
    }
  }
}

// taps[c][tap][lane], from the filters of `lanes` output channels.
EF_INLINE void gather_taps(const Problem& p, float (*taps)[9][PANEL], const float* weight, i64 lanes,
                           i64 depth) {
  static const float NONE[9 * CHUNK] = {};
  const bool by_channel = p.in_stride == 9 && p.row_stride == 3 && p.column_stride == 1;
  if (by_channel || p.in_stride == 1) {
    for (i64 half = 0; half < PANEL; half += LANES)
      for (i64 tap = 0; tap < (by_channel ? 1 : 9); ++tap) {
        const float* runs[LANES];
        for (i64 lane = 0; lane < LANES; ++lane)
          runs[lane] = half + lane < lanes ? weight + (half + lane) * p.out_stride + p.tap(tap) : NONE;
        transpose_runs({taps[0][tap] + half, by_channel ? PANEL : 9 * PANEL}, runs,
                       by_channel ? 9 * depth : depth);
      }
    return;
  }
  if (lanes < PANEL) __builtin_memset(taps, 0, CHUNK * sizeof *taps);
  i64 offsets[9];
  for (int tap = 0; tap < 9; ++tap) offsets[tap] = p.tap(tap);
  for (i64 c = 0; c < depth; ++c)
    for (i64 lane = 0; lane < lanes; ++lane) {
      const float* filter = weight + lane * p.out_stride + c * p.in_stride;
      __builtin_prefetch(filter + 8 * p.in_stride);
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) taps[c][tap][lane] = filter[offsets[tap]];
    }
}

// One point's share of the filters that follow a chunk's.
EF_INLINE void fetch_filters(const Problem& p, const float* weight, i64 panel, i64 chunk, i64 point) {
  if (p.in_stride != 9) return;
  if (++chunk == p.chunks()) chunk = 0, ++panel;
  for (i64 lane = PANEL * point / p.points(); lane < PANEL * (point + 1) / p.points(); ++lane)
    for (i64 at = 0; at < 9 * CHUNK; at += 16)
      __builtin_prefetch(weight + (panel * PANEL + lane) * p.out_stride + 9 * chunk * CHUNK + at, 0, 2);
}

// One chunk of one panel of the filters, as [point][input channel][PANEL].
template <int M>
__attribute__((noinline)) void transform_filters(const Problem p, float* out, float* survey,
                                                 const float* weight, i64 panel, i64 chunk) {
  const i64 depth = p.depth(chunk), plane = p.panel_plane(depth);
  alignas(64) float taps[CHUNK][9][PANEL];
  gather_taps(p, taps, weight + panel * PANEL * p.out_stride + chunk * CHUNK * p.in_stride, p.lanes(panel),
              depth);
  survey_filters(survey, taps, chunk, depth);
  for (i64 c = 0; c < depth; ++c)
    for (i64 half = 0; half < PANEL; half += LANES)
      transform_square<3, M + 2, Winograd<M>::filter>(
          [&](int i, int j) { return load(taps[c][3 * i + j] + half); },
          [&](int i, int j, vfloat value) {
            store(out + (i * (M + 2) + j) * plane + c * PANEL + half, value);
          });
}

// Calls visit(offset in the output, offset in a plane, channel, rows, columns, lanes) for each vector of a
// panel of each tile. The sizes are constants wherever the tile and the vector are whole.
template <int M, class Visit>
EF_INLINE void for_each_output(const Problem& p, const Worker& worker, i64 panel, i64 count, Visit visit) {
  for (i64 tile = 0; tile < count; ++tile)
    for (i64 half = 0; half < PANEL; half += LANES) {
      const Pixel corner = worker.corners[tile];
      const i64 channel = panel * PANEL + half, lanes = greater(p.out_channels - channel, 0);
      const i64 rows = p.out_height - corner.row, columns = p.out_width - corner.column;
      const i64 offset = corner.output_offset(p) + channel, slot = tile * PANEL + half;
      if (rows >= M && columns >= M && lanes >= LANES)
        visit(offset, slot, channel, M, M, LANES);
      else
        visit(offset, slot, channel, rows, columns, lanes);
    }
}

// Returns how many doubts it has listed.
template <int M>
__attribute__((noinline, flatten)) i64 write_outputs(const Problem p, const Worker worker, float* out,
                                                     const float* bias, const float* sizes, i64 panel,
                                                     i64 count) {
  const i64 plane = p.panel_plane(p.block);
  i64 doubts = 0;
  for_each_output<M>(
      p, worker, panel, count, [&](i64 offset, i64 slot, i64 channel, i64 rows, i64 columns, i64 lanes) {
        if (!lanes) return;
        const vfloat shift = bias ? load(bias + channel, lanes) : vfloat{};
        vfloat magnitudes[M][M], largest{};
        transform_square<M + 2, M, Winograd<M>::gather>(
            [&](int i, int j) { return load(worker.by_tile + (i * (M + 2) + j) * plane + slot); },
            [&](int i, int j, vfloat value) {
              largest = peak(largest, magnitudes[i][j] = abs(value));
              if (i < rows && j < columns)
                store(out + offset + (i * p.out_width + j) * p.out_channels, value + shift, lanes);
            });
        const vfloat limit =
            limit_for(worker.tile_sizes[slot / PANEL] * load(sizes + slot % PANEL), largest, OUTPUT_SHARE);
        store(worker.limits + slot, limit);
        const u32 present = (1u << lesser(lanes, LANES)) - 1;
#pragma GCC unroll 16
        for (int each = 0; each < M * M; ++each) {
          const int i = each / M, j = each % M;
          const u32 doubted = ~lanes_of(magnitudes[i][j] >= limit) & present;
          worker.doubts[doubts] = doubt(slot, i, j, doubted);  // a branch here could not be predicted
          doubts += (doubted != 0) & (i < rows) & (j < columns);
        }
      });
  return doubts;
}

template <int M>
__attribute__((noinline, flatten)) void spread_outputs(const Problem p, const Worker worker,
                                                       const float* grad, i64 panel, i64 count) {
  const i64 plane = p.panel_plane(p.block);
  for_each_output<M>(
      p, worker, panel, count, [&](i64 offset, i64 slot, i64, i64 rows, i64 columns, i64 lanes) {
        vfloat largest{};
        transform_square<M, M + 2, Winograd<M>::spread>(
            [&](int i, int j) {
              if (i >= rows || j >= columns || !lanes) return vfloat{};
              const vfloat value = load(grad + offset + (i * p.out_width + j) * p.out_channels, lanes);
              largest = peak(largest, abs(value));
              return value;
            },
            [&](int i, int j, vfloat value) {
              store(worker.by_tile + (i * (M + 2) + j) * plane + slot, value);
            });
        store(worker.grad_peaks + slot, largest);
      });
}

// A panel of a block's outputs, once the guard has settled them.
void finish_outputs(const Problem& p, const Worker& worker, const Ending& ending, i64 panel, i64 count) {
  for (i64 tile = 0, run; tile < count; tile += run) {
    const Pixel corner = worker.corners[tile];
    run = lesser(count - tile, ceil_div(p.out_width - corner.column, p.tile));
    for (i64 row = 0; row < lesser(p.tile, p.out_height - corner.row); ++row) {
      const i64 offset = corner.moved(row, 0).output_offset(p) + panel * PANEL;
      ending.finish_rows(static_cast<float*>(ending.out) + offset, p.out_channels,
                         lesser(run * p.tile, p.out_width - corner.column), p.lanes(panel), offset,
                         p.out_channels, panel * PANEL);
    }
  }
}

template <int M>
void convolve(const Problem& p, const Worker& worker, Retreat& retreat, float* out, const float* image,
              const float* weight, const float* filters, const float* bias, const Ending* ending) {
  for (i64 first = worker.first_tile; first < worker.end_tile && !retreat.is_called(); first += p.block) {
    const i64 count = lesser(p.block, worker.end_tile - first);
    transform_data<M, false>(p, worker, image, first, count);
    size_tiles(p, worker, count);
    for (i64 panel = worker.first_panel; panel < worker.end_panel; ++panel) {
      for (i64 chunk = 0; chunk < p.chunks(); ++chunk) {
        if (!filters) transform_filters<M>(p, worker.by_channel, worker.survey, weight, panel, chunk);
        const float* right = filters ? filters + p.chunk_filters(panel, chunk) : worker.by_channel;
        for (i64 point = 0; point < p.points(); ++point) {
          if (!filters) fetch_filters(p, weight, panel, chunk, point);
          multiply<CHUNK, 1>(worker.by_tile + point * p.panel_plane(p.block),
                             worker.data + (chunk * p.points() + point) * p.data_plane(),
                             right + point * p.panel_plane(p.depth(chunk)), count, p.depth(chunk), chunk > 0);
        }
      }
      const float* survey = filters ? filters + p.survey(panel) : worker.survey;
      float sizes[PANEL];
      if (!size_filters(p, sizes, survey, panel)) return retreat.call();
      const i64 doubts = write_outputs<M>(p, worker, out, bias, sizes, panel, count);
      OutputGuard{p, worker, out, image, weight, bias, survey, panel}.settle(doubts);
      if (ending) finish_outputs(p, worker, *ending, panel, count);
    }
  }
}

// Turns a chunk's products into 3x3 gradients. They add up in `sums`; the last block, which alone has a
// `guard`, writes `gradient`. False if the guard gives up.
template <int M>
__attribute__((noinline)) bool gather_filters(const Problem p, float* gradient, float* sums,
                                              const float* products, i64 panel, i64 chunk, bool first,
                                              GradientGuard* guard) {
  const i64 depth = p.depth(chunk), plane = p.panel_plane(CHUNK);
  alignas(64) float taps[CHUNK][9][PANEL];
  const i64 start = (panel * p.channels + chunk * CHUNK) * 9 * PANEL;
  float* totals = guard ? &taps[0][0][0] : sums + start;
  for (i64 c = 0; c < depth; ++c)
    for (i64 half = 0; half < PANEL; half += LANES)
      transform_square<M + 2, 3, Winograd<M>::gather_filter>(
          [&](int i, int j) { return load(products + (i * (M + 2) + j) * plane + c * PANEL + half); },
          [&](int i, int j, vfloat value) {
            const i64 slot = (c * 9 + 3 * i + j) * PANEL + half;
            store(totals + slot, first ? value : value + load(sums + start + slot));
          });
  if (!guard) return true;
  for (i64 c = 0; c < depth; ++c)
    if (!guard->check(taps[c], chunk * CHUNK + c)) return false;
  i64 offsets[9];
  for (int tap = 0; tap < 9; ++tap) offsets[tap] = p.tap(tap);
  for (i64 lane = 0; lane < p.lanes(panel); ++lane)
    for (i64 c = 0; c < depth; ++c) {
      float* filter = gradient + (panel * PANEL + lane) * p.out_stride + (chunk * CHUNK + c) * p.in_stride;
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) filter[offsets[tap]] = taps[c][tap][lane];
    }
  return true;
}

template <int M>
void differentiate(const Problem& p, const Worker& worker, Retreat& retreat, float* gradient, float* sums,
                   const float* image, const float* grad) {
  GradientGuard guard(p, worker, image, grad);
  for (i64 start = worker.first_tile; start < worker.end_tile && !retreat.is_called(); start += p.block) {
    const i64 count = lesser(p.block, worker.end_tile - start);
    const bool first = start == worker.first_tile, last = start + count == worker.end_tile;
    transform_data<M, true>(p, worker, image, start, count);
    size_channels(worker.channel_sizes, worker.peaks, p.channels, p.chunks() * CHUNK, count, first);
    for (i64 panel = worker.first_panel; panel < worker.end_panel; ++panel) {
      spread_outputs<M>(p, worker, grad, panel, count);
      size_channels(worker.grad_sizes + panel * PANEL, worker.grad_peaks, PANEL, PANEL, count, first);
      if (last && !guard.begin(panel)) return retreat.call();
      for (i64 chunk = 0; chunk < p.chunks(); ++chunk) {
        for (i64 point = 0; point < p.points(); ++point)
          multiply<1, CHUNK>(worker.by_channel + point * p.panel_plane(CHUNK),
                             worker.data + (chunk * p.points() + point) * p.data_plane(),
                             worker.by_tile + point * p.panel_plane(p.block), p.depth(chunk), count, false);
        if (!gather_filters<M>(p, gradient, sums, worker.by_channel, panel, chunk, first,
                               last ? &guard : nullptr))
          return retreat.call();
      }
    }
  }
}

// False after a retreat.
template <class Work>
bool for_each_worker(const Problem& p, float* scratch, int threads, Work work) {
  const i64 share = Worker(p, 0, nullptr).floats;
  Retreat retreat;
  scratch += -u64(scratch) % 64 / sizeof(float);
  parallel_for(p.tile_parts * p.panel_parts, 1, threads, [=, &retreat](i64 begin, i64 end) {
    for (i64 index = begin; index < end; ++index) work(Worker(p, index, scratch + index * share), retreat);
  });
  return !retreat.is_called();
}

// Without `filters`, each worker transforms the weights as it needs them.
bool convolve(const Problem p, float* scratch, float* out, const float* image, const float* weight,
              const float* filters, const float* bias, const Ending* ending, int threads) {
  return for_each_worker(p, scratch, threads, [=](const Worker& worker, Retreat& retreat) {
    (p.tile == 4 ? convolve<4> : convolve<2>)(p, worker, retreat, out, image, weight, filters, bias, ending);
  });
}

}  // namespace

// A kernel returns true if it declines; the direct method must then do its job. Scratch memory has a cache
// line to spare.

EF_RECORD(winograd, Problem)
EF_CONSTANT(WINOGRAD_PANEL, PANEL)
EF_EXPORT(i64, winograd_filters_size, const Problem* p) { return p->survey(p->panels()); }
EF_EXPORT(i64, winograd_workers, const Problem* p) { return p->most_workers(); }
EF_EXPORT(i64, winograd_tile_parts, const Problem* p, int threads) { return p->shared_by(threads).tile_parts; }
// Whether a worker has more than one block.
EF_EXPORT(int, winograd_has_blocks, const Problem* problem, int threads) {
  const Problem p = problem->shared_by(threads);
  return p.block < p.most_tiles();
}
// With 0 `threads`, enough for any number.
EF_EXPORT(i64, winograd_worker_bytes, const Problem* problem, int threads) {
  Problem p = problem->shared_by(greater(threads, 1));
  if (!threads) p.block = p.longest_block();
  return Worker(p, 0, nullptr).floats * sizeof(float);
}

EF_EXPORT(int, winograd_filters, const Problem* problem, float* filters, const float* weight, int threads) {
  const Problem p = *problem;
  parallel_for(p.panels() * p.chunks(), 2, threads, [=](i64 begin, i64 end) {
    for (i64 each = begin; each < end; ++each) {
      const i64 panel = each / p.chunks(), chunk = each % p.chunks();
      (p.tile == 4 ? transform_filters<4> : transform_filters<2>)(p, filters + p.chunk_filters(panel, chunk),
                                                                  filters + p.survey(panel), weight, panel,
                                                                  chunk);
    }
  });
  float sizes[PANEL];
  for (i64 panel = 0; panel < p.panels(); ++panel)
    if (!size_filters(p, sizes, filters + p.survey(panel), panel)) return true;
  return false;
}

// `filters` may be null.
EF_EXPORT(int, winograd, const Problem* problem, float* scratch, float* out, const float* image,
          const float* weight, const float* filters, const float* bias, int threads) {
  return !convolve(problem->shared_by(threads), scratch, out, image, weight, filters, bias, nullptr, threads);
}

// A weight that is `transformed` has its filters first, and then itself. Otherwise they are made in `room`, if
// there is any.
EF_EXPORT(int, finished_winograd, const Problem* problem, float* scratch, float* room, const float* image,
          const float* weight, int transformed, EF_ENDING_PARAMETERS, int threads) {
  const Ending ending = EF_ENDING;
  const float* const plain = transformed ? weight + problem->survey(problem->panels()) : weight;
  room += -u64(room) % 64 / sizeof(float);
  if (room && kernel_winograd_filters(problem, room, weight, threads)) return true;
  const bool only_shifts = !scale && !other && !ending.clamps && !ending.loop;
  return !convolve(problem->shared_by(threads), scratch, static_cast<float*>(out), image, plain,
                   transformed ? weight : room, only_shifts ? shift : nullptr, only_shifts ? nullptr : &ending,
                   threads);
}

// `partials` has room for the gradients of all tile parts but the first. `sums` has room for every part's,
// in whole panels, if a part has more than one block.
EF_EXPORT(int, winograd_backward_weight, const Problem* problem, float* scratch, float* partials, float* sums,
          float* gradient, const float* image, const float* grad, int threads) {
  const Problem p = problem->shared_by(threads);
  const i64 size = 9 * p.channels * p.out_channels, padded = 9 * p.channels * p.panels() * PANEL;
  const bool done = for_each_worker(p, scratch, threads, [=](const Worker& worker, Retreat& retreat) {
    float* own = worker.part ? partials + (worker.part - 1) * size : gradient;
    (p.tile == 4 ? differentiate<4> : differentiate<2>)(p, worker, retreat, own, sums + worker.part * padded,
                                                        image, grad);
  });
  if (!done || p.tile_parts == 1) return !done;
  parallel_for(size, GRAIN, threads, [=](i64 begin, i64 end) {
    for (i64 part = 1; part < p.tile_parts; ++part)
      for_each_vector(end - begin, [=](i64 i, i64 lanes) {
        float* total = gradient + begin + i;
        store(total, load(total, lanes) + load(partials + (part - 1) * size + begin + i, lanes), lanes);
      });
  });
  return false;
}
