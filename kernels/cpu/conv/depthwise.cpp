// Depthwise convolution of channels-last images: any kernel size, stride, padding and dilation.
#include "cpu/cpu.h"

using namespace ef;

namespace {

constexpr i64 MAX_TAPS = 1024;
constexpr i64 GROUP = 4;  // vectors summed at once, which hides the latency of a multiply-add

struct Axis {
  EF_FIELDS(i64 input, output, kernel, stride, dilation, padding, weight_stride;)

  // Lists the taps that join one position of the output (if `transposed`, of the input) to the other side.
  EF_INLINE i64 taps(i64 position, bool transposed, i32* tap, i64* other) const {
    i64 count = 0;
    for (i64 k = 0; k < kernel; ++k) {
      i64 found = transposed ? position + padding - k * dilation : position * stride - padding + k * dilation;
      if (transposed && stride > 1) {
        const i64 steps = stride == 2 ? found >> 1 : found / stride;
        found = steps * stride == found ? steps : -1;
      }
      if (u64(found) < u64(transposed ? output : input)) tap[count] = k, other[count++] = found;
    }
    return count;
  }
};

struct Problem {
  EF_FIELDS(i64 batch, channels, channel_stride, parts; Axis rows, columns;)

  EF_INLINE i64 taps() const { return rows.kernel * columns.kernel; }
  EF_INLINE i64 weight_offset(i64 channel, i64 tap) const {
    return channel * channel_stride + tap / columns.kernel * rows.weight_stride +
           tap % columns.kernel * columns.weight_stride;
  }
};

// Calls body(channel, vectors, lanes) over all channels; `vectors` is an integral constant.
template <i64 N>
struct Count {
  static constexpr i64 value = N;
};

template <class Body>
EF_INLINE __attribute__((flatten)) void for_each_group(i64 channels, Body body) {
  i64 c = 0;
  for (; c + GROUP * LANES <= channels; c += GROUP * LANES) body(c, Count<GROUP>(), i64(LANES));
  if (c + 2 * LANES <= channels) body(c, Count<2>(), i64(LANES)), c += 2 * LANES;
  for (; c < channels; c += LANES) body(c, Count<1>(), channels - c);
}

// out = start + the sum over `count` terms of left(term) * right(term), for each channel.
template <class Left, class Right>
EF_INLINE void sum_products(float* out, const float* start, i64 channels, i64 count, Left left, Right right) {
  for_each_group(channels, [&](i64 c, auto vectors, i64 lanes) {
    vfloat sums[vectors.value] = {};
    for (i64 term = 0; term < count; ++term) {
      const float *a = left(term) + c, *b = right(term) + c;
#pragma GCC unroll 4
      for (i64 v = 0; v < vectors.value; ++v)
        sums[v] += load(a + v * LANES, lanes) * load(b + v * LANES, lanes);
    }
#pragma GCC unroll 4
    for (i64 v = 0; v < vectors.value; ++v)
      store(out + c + v * LANES, start ? sums[v] + load(start + c + v * LANES, lanes) : sums[v], lanes);
  });
}

}  // namespace

EF_RECORD(depthwise, Axis)
EF_RECORD(depthwise, Problem)
EF_CONSTANT(DEPTHWISE_TAPS, MAX_TAPS)

// Forward, or with `transposed` the input's gradient. `packed` has room for the weights.
EF_KERNEL(depthwise, const Problem* problem, float* packed, float* out, const float* source,
          const float* weight, const float* bias, int transposed, int threads) {
  const Problem p = *problem;
  for (i64 tap = 0; tap < p.taps(); ++tap)
    for (i64 c = 0, offset = p.weight_offset(0, tap); c < p.channels; ++c)
      packed[tap * p.channels + c] = weight[offset + c * p.channel_stride];
  const i64 height = transposed ? p.rows.input : p.rows.output,
            width = transposed ? p.columns.input : p.columns.output;
  const i64 source_height = transposed ? p.rows.output : p.rows.input;
  const i64 source_width = transposed ? p.columns.output : p.columns.input;
  parallel_for(p.batch * height, GRAIN / (width * p.channels), threads, [=](i64 begin, i64 end) {
    i32 row_taps[MAX_TAPS], column_taps[MAX_TAPS];
    i64 rows[MAX_TAPS], columns[MAX_TAPS];
    const float *pixels[MAX_TAPS], *filters[MAX_TAPS];
    for (i64 line = begin; line < end; ++line) {
      const i64 down = p.rows.taps(line % height, transposed, row_taps, rows);
      const float* image = source + line / height * source_height * source_width * p.channels;
      for (i64 x = 0; x < width; ++x) {
        const i64 across = p.columns.taps(x, transposed, column_taps, columns);
        for (i64 i = 0; i < down; ++i)
          for (i64 j = 0; j < across; ++j) {
            pixels[i * across + j] = image + (rows[i] * source_width + columns[j]) * p.channels;
            filters[i * across + j] = packed + (row_taps[i] * p.columns.kernel + column_taps[j]) * p.channels;
          }
        sum_products(
            out + (line * width + x) * p.channels, bias, p.channels, down * across,
            [&](i64 term) { return pixels[term]; }, [&](i64 term) { return filters[term]; });
      }
    }
  });
}

// `sums` has room for one gradient for each of the problem's parts.
EF_KERNEL(depthwise_backward_weight, const Problem* problem, float* sums, float* gradient, const float* input,
          const float* grad, int threads) {
  const Problem p = *problem;
  const i64 size = p.taps() * p.channels, lines = p.batch * p.rows.output;
  const Axis across = p.columns;
  parallel_for(p.parts, 1, threads, [=](i64 begin, i64 end) {
    i32 row_taps[MAX_TAPS];
    i64 rows[MAX_TAPS], firsts[MAX_TAPS], counts[MAX_TAPS];
    for (i64 k = 0; k < across.kernel; ++k) {
      const i64 shift = across.padding - k * across.dilation;
      firsts[k] = ceil_div(greater(shift, 0), across.stride);
      counts[k] =
          lesser(ceil_div(greater(across.input + shift, 0), across.stride), across.output) - firsts[k];
    }
    __builtin_memset(sums + begin * size, 0, (end - begin) * size * sizeof(float));
    for (i64 part = begin; part < end; ++part)
      for (i64 line = lines * part / p.parts; line < lines * (part + 1) / p.parts; ++line) {
        const i64 down = p.rows.taps(line % p.rows.output, false, row_taps, rows);
        const i64 first_row = line / p.rows.output * p.rows.input;
        for (i64 i = 0; i < down; ++i)
          for (i64 k = 0; k < across.kernel; ++k) {
            if (counts[k] <= 0) continue;
            const i64 column = firsts[k] * across.stride - across.padding + k * across.dilation;
            const float* pixels = input + ((first_row + rows[i]) * across.input + column) * p.channels;
            const float* slopes = grad + (line * across.output + firsts[k]) * p.channels;
            float* total = sums + part * size + (row_taps[i] * across.kernel + k) * p.channels;
            sum_products(
                total, total, p.channels, counts[k],
                [&](i64 x) { return pixels + x * across.stride * p.channels; },
                [&](i64 x) { return slopes + x * p.channels; });
          }
      }
  });
  for (i64 part = 1; part < p.parts; ++part)
    for_each_vector(size, [=](i64 i, i64 lanes) {
      store(sums + i, load(sums + i, lanes) + load(sums + part * size + i, lanes), lanes);
    });
  for (i64 tap = 0; tap < p.taps(); ++tap)
    for (i64 c = 0, offset = p.weight_offset(0, tap); c < p.channels; ++c)
      gradient[offset + c * p.channel_stride] = sums[tap * p.channels + c];
}
