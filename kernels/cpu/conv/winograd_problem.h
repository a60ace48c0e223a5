// The shapes of one Winograd convolution, and each worker's share of it.
#pragma once

#include "cpu/cpu.h"

namespace ef {
namespace {

constexpr i64 PANEL = 2 * LANES;  // output channels
constexpr i64 CHUNK = 64;         // input channels
constexpr i64 FEW_TILES = 144;  // up to here one block holds all tiles, and workers split the output channels
constexpr i64 TILE_BYTES = 256 << 10;  // of a block's transformed tiles, to stay in L2
constexpr i64 LEAST_SHARE = 1 << 18;  // multiply-adds that repay a thread
constexpr i64 SKEW = 16;          // floats between planes, which keeps them in different cache sets

struct Problem {
  EF_FIELDS(i64 tile;  // M
            i64 batch, height, width, channels, out_height, out_width, out_channels, top, left;
            i64 out_stride, in_stride, row_stride, column_stride, first_tap;  // of the weight
            i64 of_weight;  // whether the result is the weight's gradient
            i64 block, tile_parts, panel_parts;)  // which `shared_by` sets

  EF_INLINE i64 points() const { return (tile + 2) * (tile + 2); }
  EF_INLINE i64 tiles() const { return batch * ceil_div(out_height, tile) * ceil_div(out_width, tile); }
  EF_INLINE i64 panels() const { return ceil_div(out_channels, PANEL); }
  EF_INLINE i64 chunks() const { return ceil_div(channels, CHUNK); }
  EF_INLINE i64 depth(i64 chunk) const { return lesser(CHUNK, channels - chunk * CHUNK); }
  EF_INLINE i64 lanes(i64 panel) const { return lesser(PANEL, out_channels - panel * PANEL); }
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
  // What the guard knows of a panel's filters. These lie behind the transformed filters of all panels.
  EF_INLINE i64 survey_size() const { return PANEL * (CHUNK + chunks()); }
  EF_INLINE i64 survey(i64 panel) const { return panels() * panel_filters() + panel * survey_size(); }
  EF_INLINE i64 most_tiles() const { return ceil_div(tiles(), tile_parts); }  // of a worker
  EF_INLINE i64 active_plane() const { return most_tiles() * 2 * LANES + SKEW; }

  EF_INLINE i64 most_workers() const { return greater(points() * tiles() * channels * out_channels / LEAST_SHARE, 1); }
  EF_INLINE bool has_few_tiles() const { return tiles() <= lesser(FEW_TILES, channels); }
  EF_INLINE i64 usual_block() const {
    return greater(TILE_BYTES / (4 * points() * greater(channels, 64)), of_weight ? 48 : 24);
  }
  // For any number of threads.
  EF_INLINE i64 longest_block() const {
    return has_few_tiles() ? tiles() : lesser(usual_block() * 3 / 2 + 6, tiles());
  }

  Problem shared_by(i64 threads) const {
    Problem p = *this;
    threads = lesser(threads, most_workers());
    if (has_few_tiles()) {
      p.panel_parts = lesser(threads, panels());
      p.tile_parts = greater(lesser(threads / p.panel_parts, tiles() / 12), 1);
      p.block = p.most_tiles();
      return p;
    }
    p.tile_parts = greater(lesser(threads, tiles() / 24), 1);
    p.panel_parts = lesser(threads / p.tile_parts, panels());
    const i64 share = p.most_tiles(), blocks = greater((2 * share + usual_block()) / (2 * usual_block()), 1);
    p.block = lesser(6 * ceil_div(ceil_div(share, blocks), 6), share);
    return p;
  }
};

// A pixel of the output, such as a tile's first.
struct Pixel {
  i64 image, row, column;

  EF_INLINE static Pixel corner(const Problem& p, i64 tile) {
    const i64 across = ceil_div(p.out_width, p.tile), down = ceil_div(p.out_height, p.tile);
    return {tile / (across * down), tile / across % down * p.tile, tile % across * p.tile};
  }
  EF_INLINE void next_tile(const Problem& p) {
    if ((column += p.tile) < p.out_width) return;
    column = 0;
    if ((row += p.tile) >= p.out_height) row = 0, ++image;
  }
  EF_INLINE Pixel moved(i64 down, i64 across) const { return {image, row + down, column + across}; }
  EF_INLINE i64 output_offset(const Problem& p) const {
    return ((image * p.out_height + row) * p.out_width + column) * p.out_channels;
  }
  // Of the input pixel that its filter's first tap reads, which may lie in the padding.
  EF_INLINE i64 input_offset(const Problem& p) const {
    return ((image * p.height + row - p.top) * p.width + column - p.left) * p.channels;
  }
  // That pixel's channels, or `zeros` in the padding.
  EF_INLINE const float* input(const Problem& p, const float* pixels, const float* zeros) const {
    const bool inside = u64(row - p.top) < u64(p.height) && u64(column - p.left) < u64(p.width);
    return inside ? pixels + input_offset(p) : zeros;
  }
};

// A set of pixels near a tile's corner is a byte for each row, with a bit for each column.
struct Place {
  i64 input, output;  // the corner's offsets
  u64 outputs;        // those of the tile that exist
};

struct Worker {
  i64 part, first_tile, end_tile, first_panel, end_panel;
  float *data, *by_tile, *by_channel, *zeros;
  Pixel* corners;             // of a block's tiles
  float *peaks, *grad_peaks;  // each channel's greatest magnitude in each tile: of the input, of a panel
  // The guard's, for outputs and for the weight's gradient.
  float *tile_sizes = nullptr, *limits = nullptr, *survey = nullptr, *filters = nullptr;
  u64* doubts = nullptr;
  double *channel_sizes = nullptr, *grad_sizes = nullptr;
  Place* places = nullptr;
  u32* active = nullptr;  // the sets of inputs that are not zero, as [vector][tile][low, high][lane]
  i64 floats = 0;         // of scratch memory

  // With no `scratch`, it only counts.
  EF_INLINE Worker(const Problem& p, i64 index, float* scratch) : part(index / p.panel_parts) {
    const i64 panel_part = index % p.panel_parts, padded = p.chunks() * CHUNK;
    first_tile = p.tiles() * part / p.tile_parts, end_tile = p.tiles() * (part + 1) / p.tile_parts;
    first_panel = p.panels() * panel_part / p.panel_parts;
    end_panel = p.panels() * (panel_part + 1) / p.panel_parts;
    const auto take = [&](auto*& field, i64 count) {
      field = scratch ? static_cast<decltype(+field)>(static_cast<void*>(scratch + floats)) : nullptr;
      floats += ceil_div(count * sizeof *field, 64) * 16;
    };
    take(data, p.points() * p.chunks() * p.data_plane());
    take(by_tile, p.points() * p.panel_plane(p.block));
    take(by_channel, p.points() * p.panel_plane(CHUNK));
    take(zeros, padded), take(corners, p.block);
    take(peaks, p.block * padded), take(grad_peaks, p.block * PANEL);
    if (p.of_weight) {
      take(channel_sizes, padded), take(grad_sizes, p.panels() * PANEL);
      take(places, p.most_tiles()), take(active, ceil_div(p.channels, LANES) * p.active_plane());
    } else {
      take(tile_sizes, p.block), take(limits, p.block * PANEL), take(survey, p.survey_size());
      take(doubts, 2 * p.block * p.tile * p.tile + 1), take(filters, PANEL * 9 * p.channels);
    }
    if (scratch) __builtin_memset(zeros, 0, padded * sizeof(float));
  }
};

}  // namespace
}  // namespace ef
