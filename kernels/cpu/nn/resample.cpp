// A separable sparse map of (planes, rows, columns, depth): input rows are blended into a line that stays
// in cache, and the line's columns into one output row. The transpose is the same loop with other taps.
#include "cpu/cpu.h"

using namespace ef;

namespace {

struct Extent {
  EF_FIELDS(i64 size, length;  // how many sources and targets there are
            i64 uniform;)      // how many taps each target has, or 0 if that varies
};

// Target t is the sum of weights[n] * source sources[n], for n from starts[t] to starts[t + 1].
struct Map : Extent {
  const i32 *starts, *sources;
  const float* weights;
};

constexpr i64 LINE_SLACK = 32;        // floats that keep threads out of each other's cache lines
constexpr i64 MOST_FLOAT_TAPS = 256;  // beyond these a sum in float would drift

void blend_long(float* out, const float* in, const Map& map, i64 target, i64 width) {
  constexpr i64 STRIP = 256;
  for (i64 start = 0; start < width; start += STRIP) {
    const i64 length = lesser(STRIP, width - start);
    double sums[STRIP] = {};
    for (i32 n = map.starts[target]; n < map.starts[target + 1]; ++n)
      for (i64 i = 0; i < length; ++i) sums[i] += in[map.sources[n] * width + start + i] * map.weights[n];
    for (i64 i = 0; i < length; ++i) out[start + i] = sums[i];
  }
}

// One target, where each position is a run of `width` floats.
EF_INLINE void blend(float* out, const float* in, const Map& map, i64 target, i64 width) {
  const i32 *sources = map.sources, first = map.starts[target], stop = map.starts[target + 1];
  const float* weights = map.weights;
  if (stop - first > MOST_FLOAT_TAPS) return blend_long(out, in, map, target, width);
  for_each_vector(width, [=](i64 i, i64 count) {
    vfloat sum{};
    for (i32 n = first; n < stop; ++n) sum += load(in + sources[n] * width + i, count) * weights[n];
    store(out + i, sum, count);
  });
}

// Every target, where each position is one float.
template <int TAPS>
EF_INLINE void blend_scalars(float* __restrict out, const float* __restrict in, const Map& map) {
  const i32 *starts = map.starts, *sources = map.sources;
  const float* weights = map.weights;
  for (i64 target = 0, length = map.length; target < length; ++target) {
    const i64 first = TAPS ? target * TAPS : starts[target], count = TAPS ? TAPS : starts[target + 1] - first;
    if (count > MOST_FLOAT_TAPS) {
      blend_long(out + target, in, map, target, 1);
      continue;
    }
    float sum = TAPS ? in[sources[first]] * weights[first] : 0.f;
    for (i64 n = TAPS ? 1 : 0; n < count; ++n) sum += in[sources[first + n]] * weights[first + n];
    out[target] = sum;
  }
}

EF_INLINE bool repeats_previous(const Map& map, i64 target) {
  return target && map.uniform == 1 && map.sources[target] == map.sources[target - 1] &&
         map.weights[target] == map.weights[target - 1];
}

}  // namespace

EF_RECORD(resample, Extent)
EF_CONSTANT(RESAMPLE_SLACK, LINE_SLACK)

// `lines` has a row of the input, and its slack, for each thread.
EF_KERNEL(resample, float* out, const float* in, float* lines, const Extent* row_extent,
          const i32* row_starts, const i32* row_sources, const float* row_weights,
          const Extent* column_extent, const i32* column_starts, const i32* column_sources,
          const float* column_weights, i64 planes, i64 depth, int threads) {
  const Map rows{*row_extent, row_starts, row_sources, row_weights};
  const Map columns{*column_extent, column_starts, column_sources, column_weights};
  const i64 in_width = columns.size * depth, out_width = columns.length * depth, total = planes * rows.length;
  const i64 parts = greater(lesser(threads, total * (in_width + out_width) / GRAIN), 1);
  parallel_for(parts, 1, threads, [=](i64 part, i64 end_part) {
    float* line = lines + part * (in_width + LINE_SLACK);
    const i64 begin = total * part / parts, end = total * end_part / parts;
    i64 plane = begin / rows.length, row = begin % rows.length;
    for (i64 at = begin; at < end; ++at) {
      float* result = out + at * out_width;
      if (at > begin && repeats_previous(rows, row)) {
        __builtin_memcpy(result, result - out_width, out_width * sizeof(float));
      } else {
        blend(line, in + plane * rows.size * in_width, rows, row, in_width);
        if (depth > 1)
          for (i64 column = 0; column < columns.length; ++column)
            blend(result + column * depth, line, columns, column, depth);
        else if (columns.uniform == 1) blend_scalars<1>(result, line, columns);
        else if (columns.uniform == 2) blend_scalars<2>(result, line, columns);
        else if (columns.uniform == 4) blend_scalars<4>(result, line, columns);
        else blend_scalars<0>(result, line, columns);
      }
      if (++row == rows.length) row = 0, ++plane;
    }
  });
}
