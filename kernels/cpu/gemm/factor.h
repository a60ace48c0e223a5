// One factor of a blocked product. Its lines run across the result. Its depth is counted in words: floats, or
// pairs of bfloat16.
#pragma once

#include "cpu/gemm/panels.h"
#include "cpu/gemm/weights.h"

namespace ef {
namespace {

constexpr i64 RUN = 256;  // the most words that are converted at once on their way to being transposed
alignas(64) const float ZEROS[RUN] = {};

class Factor {
 public:
  const i64 lines, words;

  Factor(const Product& p, const Operands& at, int side)
      : lines((side == LEFT ? p.rows : p.columns).size),
        words(p.words()),
        p(p),
        at(at),
        data(side == LEFT ? at.left : at.right),
        size(bytes_of(p.type)),
        line_step((side == LEFT ? p.rows : p.columns).stride[side]),
        depth_step(p.depth.stride[side]),
        bits(side == RIGHT ? p.bits : 0),
        adjacent(p.is_ready(side)),
        windowed(side == LEFT && p.windows.channels),
        widen(converter(FLOAT32, p.type)),
        narrow(converter(BFLOAT16, p.type)) {}

  // Whether it is adjacent from line to line, and not along the depth.
  EF_INLINE bool runs_across() const { return line_step == 1 && depth_step != 1; }

  // Whether each line lies as whole, adjacent words.
  EF_INLINE bool is_ready() const {
    return adjacent && (!p.paired || (u64(data) / 2 | line_step | p.depth.size) % 2 == 0);
  }

  // Where a word lies, and the bytes from there to the next line and to the word LANES further on.
  struct Place {
    const char* address;
    i64 pitch, pace;
  };
  EF_INLINE Place place(i64 line, i64 word) const {
    const i64 element_bits = bits ? bits : 8 * size, step = depth_step * (1 + p.paired) * element_bits;
    return {data + (line * line_step * element_bits + word * step) / 8, line_step * element_bits / 8,
            LANES * step / 8};
  }

  // to[line][word] for `count` lines and `depth` words. Each line has room for whole groups.
  void stage(Target to, i64 first, i64 count, i64 word, i64 depth) const {
    if (!runs_across()) {
      for (i64 line = 0; line < count; ++line) convert_line(to[line], first + line, word, depth);
      return;
    }
    alignas(64) float buffers[LANES][RUN];
    const float* runs[LANES];
    for (i64 k = 0; k < depth; k += LANES) {
      for (i64 each = 0; each < LANES; ++each) {
        fetch_across(word + k + each + LANES, first, count);
        runs[each] = k + each < depth ? across(buffers[each], word + k + each, first, count) : ZEROS;
      }
      transpose_runs(to.from(0, k), runs, count);
    }
  }

  // to[word][line] for the whole depth, with zeros for the lines from `count` up to the pitch.
  void pack(Target to, i64 first, i64 count) const {
    alignas(64) float buffers[LANES][RUN];
    if (runs_across()) {
      for (i64 word = 0; word < words; ++word) {
        fetch_across(word + LANES, first, count);
        const float* run = across(buffers[0], word, first, count);
        for (i64 i = 0; i < to.pitch; i += LANES) store(to[word] + i, load(run + i, count - i));
      }
      return;
    }
    const float* runs[LANES];
    for (i64 line = 0; line < count; line += LANES) {
      const i64 some = lesser(LANES, count - line);
      if (windowed) {
        pack_windows(to.from(0, line), buffers, first + line, some);
        continue;
      }
      for (i64 word = 0; word < words; word += RUN) {
        const i64 depth = lesser(RUN, words - word);
        for (i64 each = 0; each < LANES; ++each)
          runs[each] = each < some ? along(buffers[each], first + line + each, word, depth) : ZEROS;
        transpose_runs(to.from(word, line), runs, depth);
      }
    }
  }

 private:
  const Product& p;
  const Operands& at;
  const char* const data;
  const i64 size, line_step, depth_step, bits;
  const bool adjacent, windowed;
  const Convert widen, narrow;

  template <class Row>
  EF_INLINE void decode(float* to, i64 offset, i64 depth) const {
    const Row row = Row::at(at, offset);
    for (i64 k = 0; k < depth; k += GROUP)
#pragma GCC unroll 8
      for (int part = 0; part < GROUP / LANES; ++part) store(to + k + part * LANES, row.part(k, part, LANES));
  }

  EF_INLINE void convert_line(float* to, i64 line, i64 word, i64 depth) const {
    const i64 k = word << p.paired, offset = line * line_step + k * depth_step;
    if (bits)
      return bits == 8 ? decode<CodedRow<8>>(to, offset, depth) : decode<CodedRow<4>>(to, offset, depth);
    if (!p.paired) return widen(to, 1, data + offset * size, depth_step, depth);
    to[depth - 1] = 0;  // the other half of an odd depth's last pair
    narrow(to, 1, data + offset * size, depth_step, lesser(2 * depth, p.depth.size - k));
  }

  // Some words of one line: where they lie, or in the buffer.
  EF_INLINE const float* along(float* buffer, i64 line, i64 word, i64 depth) const {
    if (is_ready()) return reinterpret_cast<const float*>(place(line, word).address);
    return convert_line(buffer, line, word, depth), buffer;
  }

  EF_INLINE const float* floats(float* buffer, i64 offset, i64 count) const {
    if (p.type == FLOAT32) return reinterpret_cast<const float*>(data) + offset;
    return widen(buffer, 1, data + offset * size, 1, count), buffer;
  }

  // One word of some lines.
  EF_INLINE const float* across(float* buffer, i64 word, i64 line, i64 count) const {
    if (!p.paired) return floats(buffer, line + word * depth_step, count);
    const bool whole = 2 * word + 1 < p.depth.size;
    const auto pair_up = [&](auto* even, auto round) {
      for_each_vector(count, [&](i64 i, i64 lanes) {
        const vuint high = whole ? round(load(even + depth_step + i, lanes)) & 0xffff0000u : vuint{};
        store(buffer + i, from_bits(round(load(even + i, lanes)) >> 16 | high));
      });
    };
    const i64 offset = line + 2 * word * depth_step;
    if (p.type == FLOAT32)
      pair_up(reinterpret_cast<const float*>(data) + offset,
              [](vfloat x) { return to_bits(BFloat16::read(BFloat16::make(x))); });
    else
      pair_up(reinterpret_cast<const BFloat16*>(data) + offset, [](vfloat x) { return to_bits(x); });
    return buffer;
  }

  // Short runs far apart are more than the processor foresees.
  EF_INLINE void fetch_across(i64 word, i64 line, i64 count) const {
    for (i64 k = word << p.paired; k < (word + 1) << p.paired; ++k)
      for (i64 byte = 0; byte < count * size + 63; byte += 64)
        __builtin_prefetch(data + (line + k * depth_step) * size + byte, 0, 2);
  }

  // Up to LANES pixels of the output: a tap at a time, the channels of the input pixels that they read.
  void pack_windows(Target to, float (*buffers)[RUN], i64 first, i64 count) const {
    const Windows& w = p.windows;
    i64 images[LANES], tops[LANES], lefts[LANES];
    for (i64 each = 0; each < count; ++each) {
      const i64 pixel = first + each, row = pixel / w.across.output;
      images[each] = row / w.down.output * w.down.input;
      tops[each] = row % w.down.output * w.down.stride - w.down.padding;
      lefts[each] = pixel % w.across.output * w.across.stride - w.across.padding;
    }
    const float* runs[LANES];
    for (i64 channel = 0; channel < w.channels; channel += RUN)
      for (i64 tap = 0; tap < w.down.taps * w.across.taps; ++tap) {
        const i64 depth = lesser(RUN, w.channels - channel);
        const i64 down = tap / w.across.taps * w.down.dilation,
                  across = tap % w.across.taps * w.across.dilation;
        for (i64 each = 0; each < LANES; ++each) {
          runs[each] = ZEROS;
          if (each >= count) continue;
          const i64 row = tops[each] + down, column = lefts[each] + across;
          if (u64(row) >= u64(w.down.input) || u64(column) >= u64(w.across.input)) continue;
          const i64 pixel = (images[each] + row) * w.across.input + column;
          runs[each] = floats(buffers[each], pixel * w.channels + channel, depth);
        }
        transpose_runs({to[channel * w.channel_step + tap * w.tap_step], w.channel_step * to.pitch}, runs,
                       depth);
      }
  }
};

}  // namespace
}  // namespace ef
