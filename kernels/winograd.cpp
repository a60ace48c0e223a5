// 3x3 stride-1 convolution of channels-last images by Winograd's method. Tiles of the image and the
// filters are transformed, and each of the (M + 2)^2 points is then a matrix product over channels.
//
// A worker takes a range of tiles and a range of panels of output channels, and shares nothing. It
// transforms a block of tiles, and finishes one panel at a time, so products never leave the cache.
// The weight gradient adds one partial sum for each range of tiles, so its rounding follows the split.
#include "winograd_transforms.h"

using namespace ef;

namespace {

constexpr i64 PANEL = 2 * LANES;  // output channels
constexpr i64 CHUNK = 64;         // input channels
constexpr i64 ROWS = 6;           // of a product, held in registers
constexpr i64 SKEW = 16;          // floats between planes, which keeps them in different cache sets

struct Problem {
  i64 tile;  // M
  i64 batch, height, width, channels, out_height, out_width, out_channels, top, left;
  i64 out_stride, in_stride, row_stride, column_stride, first_tap;  // of the weight
  i64 block, tile_parts, panel_parts;

  EF_INLINE i64 points() const { return (tile + 2) * (tile + 2); }
  EF_INLINE i64 tiles() const { return batch * ceil_div(out_height, tile) * ceil_div(out_width, tile); }
  EF_INLINE i64 panels() const { return ceil_div(out_channels, PANEL); }
  EF_INLINE i64 chunks() const { return ceil_div(channels, CHUNK); }
  EF_INLINE i64 depth(i64 chunk) const { return lesser(CHUNK, channels - chunk * CHUNK); }
  EF_INLINE i64 tap(i64 index) const {
    return first_tap + index / 3 * row_stride + index % 3 * column_stride;
  }

  // Sizes in floats. A plane holds one point: of a block's chunk, or of a panel with that many rows.
  EF_INLINE i64 data_plane() const { return block * CHUNK + SKEW; }
  EF_INLINE static i64 panel_plane(i64 rows) { return rows * PANEL + SKEW; }
  EF_INLINE i64 panel_filters() const { return points() * (channels * PANEL + chunks() * SKEW); }
  EF_INLINE i64 chunk_filters(i64 panel, i64 chunk) const {
    return panel * panel_filters() + chunk * points() * panel_plane(CHUNK);
  }
  EF_INLINE i64 worker_scratch() const {
    return points() * (chunks() * data_plane() + panel_plane(block) + panel_plane(CHUNK)) + CHUNK;
  }
};

struct Worker {
  i64 first_tile, end_tile, first_panel, end_panel;
  float *data, *by_tile, *by_channel, *zeros;

  EF_INLINE Worker(const Problem& p, i64 index, float* scratch) {
    const i64 tile_part = index / p.panel_parts, panel_part = index % p.panel_parts;
    first_tile = p.tiles() * tile_part / p.tile_parts, end_tile = p.tiles() * (tile_part + 1) / p.tile_parts;
    first_panel = p.panels() * panel_part / p.panel_parts;
    end_panel = p.panels() * (panel_part + 1) / p.panel_parts;
    data = scratch + index * p.worker_scratch();
    by_tile = data + p.points() * p.chunks() * p.data_plane();
    by_channel = by_tile + p.points() * p.panel_plane(p.block);
    zeros = by_channel + p.points() * p.panel_plane(CHUNK);
    __builtin_memset(zeros, 0, CHUNK * sizeof(float));
  }
};

// A tile's first output pixel.
struct Corner {
  i64 image, row, column;

  EF_INLINE Corner(const Problem& p, i64 tile) {
    const i64 across = ceil_div(p.out_width, p.tile), down = ceil_div(p.out_height, p.tile);
    image = tile / (across * down), row = tile / across % down * p.tile, column = tile % across * p.tile;
  }
  EF_INLINE void advance(const Problem& p) {
    if ((column += p.tile) < p.out_width) return;
    column = 0;
    if ((row += p.tile) >= p.out_height) row = 0, ++image;
  }
  EF_INLINE i64 output_offset(const Problem& p) const {
    return ((image * p.out_height + row) * p.out_width + column) * p.out_channels;
  }
};

template <int COUNT, i64 ROW_STEP, i64 DEPTH_STEP>
EF_INLINE void multiply_rows(float* out, const float* left, const float* right, i64 depth, bool add,
                             i64 ahead) {
  vfloat sums[COUNT][2] = {};
#pragma GCC unroll 2
  for (i64 k = 0; k < depth; ++k, left += DEPTH_STEP, right += PANEL) {
    const vfloat low = load(right), high = load(right + LANES);
    __builtin_prefetch(right + ahead, 0, 2);
#pragma GCC unroll 6
    for (int row = 0; row < COUNT; ++row) {
      const vfloat factor = splat(left[row * ROW_STEP]);
      sums[row][0] += factor * low, sums[row][1] += factor * high;
    }
  }
#pragma GCC unroll 12
  for (int each = 0; each < 2 * COUNT; ++each)
    store(out + each * LANES,
          add ? sums[each / 2][each % 2] + load(out + each * LANES) : sums[each / 2][each % 2]);
}

// out[rows][PANEL] (+)= left[rows][depth] * right[depth][PANEL], while the next plane of `right` is fetched.
template <i64 ROW_STEP, i64 DEPTH_STEP>
__attribute__((noinline)) void multiply(float* out, const float* left, const float* right, i64 rows,
                                        i64 depth, bool add) {
  const i64 ahead = Problem::panel_plane(depth);
  while (rows > 0) {
    // Fewer than four rows cannot keep the multipliers busy, so eight go as four and four.
    const i64 count = rows == 7 || rows == 8 || rows == 14 ? 4 : lesser(rows, ROWS);
    switch (count) {
#define EF_CASE(N)                                                               \
  case N:                                                                        \
    multiply_rows<N, ROW_STEP, DEPTH_STEP>(out, left, right, depth, add, ahead); \
    break;
      EF_CASE(1) EF_CASE(2) EF_CASE(3) EF_CASE(4) EF_CASE(5) EF_CASE(6)
#undef EF_CASE
    }
    rows -= count, out += count * PANEL, left += count * ROW_STEP;
  }
}

// Fills worker.data, as [chunk][point][tile][CHUNK].
template <int M>
__attribute__((noinline)) void transform_data(const Problem p, const Worker worker, const float* image,
                                              i64 first, i64 count) {
  constexpr int SIDE = M + 2;
  const i64 plane = p.data_plane();
  Corner corner(p, first);
  for (i64 tile = 0; tile < count; ++tile, corner.advance(p))
    for (i64 chunk = 0; chunk < p.chunks(); ++chunk) {
      const float* pixels[SIDE][SIDE];
      for (i64 i = 0, row = corner.row - p.top; i < SIDE; ++i, ++row)
        for (i64 j = 0, column = corner.column - p.left; j < SIDE; ++j, ++column) {
          const bool inside = u64(row) < u64(p.height) && u64(column) < u64(p.width);
          const i64 offset =
              ((corner.image * p.height + row) * p.width + column) * p.channels + chunk * CHUNK;
          pixels[i][j] = inside ? image + offset : worker.zeros;
        }
      float* out = worker.data + chunk * SIDE * SIDE * plane + tile * CHUNK;
      for_each_vector(p.depth(chunk), [&](i64 c, i64 lanes) {
        transform_square<SIDE, SIDE, Winograd<M>::data>(
            [&](int i, int j) { return load(pixels[i][j] + c, lanes); },
            [&](int i, int j, vfloat value) { store(out + (i * SIDE + j) * plane + c, value); });
      });
    }
}

// One chunk of one panel of the filters, as [point][input channel][PANEL].
template <int M>
__attribute__((noinline)) void transform_filters(const Problem p, float* out, const float* weight, i64 panel,
                                                 i64 chunk) {
  const i64 depth = p.depth(chunk), plane = p.panel_plane(depth);
  const i64 lanes = lesser(PANEL, p.out_channels - panel * PANEL);
  alignas(64) float taps[CHUNK][9][PANEL];
  if (lanes < PANEL) __builtin_memset(taps, 0, sizeof taps);
  weight += panel * PANEL * p.out_stride + chunk * CHUNK * p.in_stride;
  i64 offsets[9];
  for (int tap = 0; tap < 9; ++tap) offsets[tap] = p.tap(tap);
  for (i64 c = 0; c < depth; ++c)
    for (i64 lane = 0; lane < lanes; ++lane) {
      const float* filter = weight + lane * p.out_stride + c * p.in_stride;
      __builtin_prefetch(filter + 8 * p.in_stride);
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) taps[c][tap][lane] = filter[offsets[tap]];
    }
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
EF_INLINE void for_each_output(const Problem& p, i64 panel, i64 first, i64 count, Visit visit) {
  Corner corner(p, first);
  for (i64 tile = 0; tile < count; ++tile, corner.advance(p))
    for (i64 half = 0; half < PANEL; half += LANES) {
      const i64 channel = panel * PANEL + half, lanes = greater(p.out_channels - channel, 0);
      const i64 rows = p.out_height - corner.row, columns = p.out_width - corner.column;
      const i64 offset = corner.output_offset(p) + channel, slot = tile * PANEL + half;
      if (rows >= M && columns >= M && lanes >= LANES)
        visit(offset, slot, channel, M, M, LANES);
      else
        visit(offset, slot, channel, rows, columns, lanes);
    }
}

template <int M>
__attribute__((noinline, flatten)) void write_outputs(const Problem p, float* out, const float* products,
                                                      const float* bias, i64 panel, i64 first, i64 count) {
  const i64 plane = p.panel_plane(p.block);
  for_each_output<M>(
      p, panel, first, count, [&](i64 offset, i64 slot, i64 channel, i64 rows, i64 columns, i64 lanes) {
        const vfloat shift = bias && lanes ? load(bias + channel, lanes) : vfloat{};
        transform_square<M + 2, M, Winograd<M>::gather>(
            [&](int i, int j) { return load(products + (i * (M + 2) + j) * plane + slot); },
            [&](int i, int j, vfloat value) {
              if (i < rows && j < columns && lanes)
                store(out + offset + (i * p.out_width + j) * p.out_channels, value + shift, lanes);
            });
      });
}

template <int M>
__attribute__((noinline, flatten)) void spread_outputs(const Problem p, float* spread, const float* grad,
                                                       i64 panel, i64 first, i64 count) {
  const i64 plane = p.panel_plane(p.block);
  for_each_output<M>(
      p, panel, first, count, [&](i64 offset, i64 slot, i64, i64 rows, i64 columns, i64 lanes) {
        transform_square<M, M + 2, Winograd<M>::spread>(
            [&](int i, int j) {
              const bool inside = i < rows && j < columns && lanes;
              return inside ? load(grad + offset + (i * p.out_width + j) * p.out_channels, lanes) : vfloat{};
            },
            [&](int i, int j, vfloat value) { store(spread + (i * (M + 2) + j) * plane + slot, value); });
      });
}

template <int M>
void convolve(const Problem& p, const Worker& worker, float* out, const float* image, const float* weight,
              const float* filters, const float* bias) {
  for (i64 first = worker.first_tile; first < worker.end_tile; first += p.block) {
    const i64 count = lesser(p.block, worker.end_tile - first);
    transform_data<M>(p, worker, image, first, count);
    for (i64 panel = worker.first_panel; panel < worker.end_panel; ++panel) {
      for (i64 chunk = 0; chunk < p.chunks(); ++chunk) {
        if (!filters) transform_filters<M>(p, worker.by_channel, weight, panel, chunk);
        const float* right = filters ? filters + p.chunk_filters(panel, chunk) : worker.by_channel;
        for (i64 point = 0; point < p.points(); ++point)
          multiply<CHUNK, 1>(worker.by_tile + point * p.panel_plane(p.block),
                             worker.data + (chunk * p.points() + point) * p.data_plane(),
                             right + point * p.panel_plane(p.depth(chunk)), count, p.depth(chunk), chunk > 0);
      }
      write_outputs<M>(p, out, worker.by_tile, bias, panel, first, count);
    }
  }
}

// Turns a chunk's products into 3x3 gradients. They add up in `sums`; the last block writes `gradient`.
template <int M>
__attribute__((noinline)) void gather_filters(const Problem p, float* gradient, float* sums,
                                              const float* products, i64 panel, i64 chunk, bool first,
                                              bool last) {
  const i64 depth = p.depth(chunk), plane = p.panel_plane(CHUNK);
  alignas(64) float taps[CHUNK][9][PANEL];
  const i64 start = (panel * p.channels + chunk * CHUNK) * 9 * PANEL;
  float* totals = last ? &taps[0][0][0] : sums + start;
  for (i64 c = 0; c < depth; ++c)
    for (i64 half = 0; half < PANEL; half += LANES)
      transform_square<M + 2, 3, Winograd<M>::gather_filter>(
          [&](int i, int j) { return load(products + (i * (M + 2) + j) * plane + c * PANEL + half); },
          [&](int i, int j, vfloat value) {
            const i64 slot = (c * 9 + 3 * i + j) * PANEL + half;
            store(totals + slot, first ? value : value + load(sums + start + slot));
          });
  if (!last) return;
  i64 offsets[9];
  for (int tap = 0; tap < 9; ++tap) offsets[tap] = p.tap(tap);
  for (i64 lane = 0; lane < lesser(PANEL, p.out_channels - panel * PANEL); ++lane)
    for (i64 c = 0; c < depth; ++c) {
      float* filter = gradient + (panel * PANEL + lane) * p.out_stride + (chunk * CHUNK + c) * p.in_stride;
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) filter[offsets[tap]] = taps[c][tap][lane];
    }
}

template <int M>
void differentiate(const Problem& p, const Worker& worker, float* gradient, float* sums, const float* image,
                   const float* grad) {
  for (i64 first = worker.first_tile; first < worker.end_tile; first += p.block) {
    const i64 count = lesser(p.block, worker.end_tile - first);
    transform_data<M>(p, worker, image, first, count);
    for (i64 panel = worker.first_panel; panel < worker.end_panel; ++panel) {
      spread_outputs<M>(p, worker.by_tile, grad, panel, first, count);
      for (i64 chunk = 0; chunk < p.chunks(); ++chunk) {
        for (i64 point = 0; point < p.points(); ++point)
          multiply<1, CHUNK>(worker.by_channel + point * p.panel_plane(CHUNK),
                             worker.data + (chunk * p.points() + point) * p.data_plane(),
                             worker.by_tile + point * p.panel_plane(p.block), p.depth(chunk), count, false);
        gather_filters<M>(p, gradient, sums, worker.by_channel, panel, chunk, first == worker.first_tile,
                          first + count == worker.end_tile);
      }
    }
  }
}

template <class Work>
void for_each_worker(const Problem& p, float* scratch, int threads, Work work) {
  parallel_for(p.tile_parts * p.panel_parts, 1, threads, [=](i64 begin, i64 end) {
    for (i64 index = begin; index < end; ++index) work(Worker(p, index, scratch), index / p.panel_parts);
  });
}

}  // namespace

EF_EXPORT(i64, winograd_panel)() { return PANEL; }
EF_EXPORT(i64, winograd_filters_size)(const Problem* p) { return p->panels() * p->panel_filters(); }
EF_EXPORT(i64, winograd_scratch_size)(const Problem* p) {
  return p->tile_parts * p->panel_parts * p->worker_scratch();
}

EF_KERNEL(winograd_filters)(const Problem* problem, float* filters, const float* weight, int threads) {
  const Problem p = *problem;
  parallel_for(p.panels() * p.chunks(), 2, threads, [=](i64 begin, i64 end) {
    for (i64 each = begin; each < end; ++each) {
      const i64 panel = each / p.chunks(), chunk = each % p.chunks();
      (p.tile == 4 ? transform_filters<4> : transform_filters<2>)(p, filters + p.chunk_filters(panel, chunk),
                                                                  weight, panel, chunk);
    }
  });
}

// Without `filters`, each worker transforms the weights as it needs them.
EF_KERNEL(winograd)(const Problem* problem, float* scratch, float* out, const float* image,
                    const float* weight, const float* filters, const float* bias, int threads) {
  const Problem p = *problem;
  for_each_worker(p, scratch, threads, [=](const Worker& worker, i64) {
    (p.tile == 4 ? convolve<4> : convolve<2>)(p, worker, out, image, weight, filters, bias);
  });
}

// `partials` has room for the gradients of all tile parts but the first. `sums` has room for every part's,
// in whole panels, if a part has more than one block.
EF_KERNEL(winograd_backward_weight)(const Problem* problem, float* scratch, float* partials, float* sums,
                                    float* gradient, const float* image, const float* grad, int threads) {
  const Problem p = *problem;
  const i64 size = 9 * p.channels * p.out_channels, padded = 9 * p.channels * p.panels() * PANEL;
  for_each_worker(p, scratch, threads, [=](const Worker& worker, i64 part) {
    float* own = part ? partials + (part - 1) * size : gradient;
    (p.tile == 4 ? differentiate<4> : differentiate<2>)(p, worker, own, sums + part * padded, image, grad);
  });
  if (p.tile_parts == 1) return;
  parallel_for(size, GRAIN, threads, [=](i64 begin, i64 end) {
    for (i64 part = 1; part < p.tile_parts; ++part)
      for_each_vector(end - begin, [=](i64 i, i64 lanes) {
        float* total = gradient + begin + i;
        store(total, load(total, lanes) + load(partials + (part - 1) * size + begin + i, lanes), lanes);
      });
  });
}
