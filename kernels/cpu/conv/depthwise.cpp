// Depthwise convolution of channels-last images: any kernel size, stride, padding and dilation.
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/panels.h"

using namespace ef;

namespace {

constexpr i64 MAX_TAPS = 1024;
constexpr int PIXELS = 4;  // that share each load of a filter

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
template <int GROUP, class Body>
EF_INLINE __attribute__((flatten)) void for_each_group(i64 channels, Body body) {
  i64 c = 0;
  for (; c + GROUP * LANES <= channels; c += GROUP * LANES) body(c, Count<GROUP>(), i64(LANES));
  if (GROUP > 2 && c + 2 * LANES <= channels) body(c, Count<2>(), i64(LANES)), c += 2 * LANES;
  for (; c < channels; c += LANES) body(c, Count<1>(), channels - c);
}

// Calls take(sums, channel, lanes) with the sums over `count` terms of left(term) * right(term), for a few
// vectors of channels at a time. That is done for COUNT pixels, whose left terms lie `step` apart.
template <int COUNT, class Left, class Right, class Take>
EF_INLINE void sum_products(i64 channels, i64 count, i64 step, Left left, Right right, Take take) {
  for_each_group<(COUNT > 1 ? 2 : 4)>(channels, [&](i64 c, auto vectors, i64 lanes) {
    vfloat sums[COUNT][vectors.VALUE] = {};
    for (i64 term = 0; term < count; ++term) {
      const auto* a = left(term) + c;
      const auto* b = right(term) + c;
#pragma GCC unroll 4
      for (i64 v = 0; v < vectors.VALUE; ++v) {
        const vfloat factor = load(b + v * LANES, lanes);
#pragma GCC unroll 4
        for (int x = 0; x < COUNT; ++x) sums[x][v] += load(a + x * step + v * LANES, lanes) * factor;
      }
    }
    take(sums, c, lanes);
  });
}

// As [tap][channel].
template <class T>
void pack(const Problem& p, float* packed, const T* weight) {
  if constexpr (__is_same(T, float))
    if (p.weight_offset(0, p.taps() - 1) == p.taps() - 1 && p.columns.weight_stride == 1)
      return transpose({packed, p.channels}, {weight, p.channel_stride}, p.channels, p.taps());
  for (i64 tap = 0; tap < p.taps(); ++tap)
    for (i64 c = 0, offset = p.weight_offset(0, tap); c < p.channels; ++c)
      packed[tap * p.channels + c] = read(weight[offset + c * p.channel_stride]);
}

template <class T>
void convolve(const Problem p, float* packed, const T* source, const T* weight, const Ending ending,
              bool transposed, int threads) {
  pack(p, packed, weight);
  // From one pixel whose taps all lie in the image to the next, if they have the same taps.
  const i64 advance = !transposed ? p.columns.stride : p.columns.stride == 1;
  const i64 height = transposed ? p.rows.input : p.rows.output,
            width = transposed ? p.columns.input : p.columns.output;
  const i64 source_height = transposed ? p.rows.output : p.rows.input;
  const i64 source_width = transposed ? p.columns.output : p.columns.input;
  parallel_for(
      p.batch * height, 8 * GRAIN / (width * p.channels * p.taps()), threads, [=](i64 begin, i64 end) {
        i32 row_taps[MAX_TAPS], column_taps[MAX_TAPS];
        i64 rows[MAX_TAPS], columns[MAX_TAPS];
        const T* pixels[MAX_TAPS];
        const float* filters[MAX_TAPS];
        for (i64 line = begin; line < end; ++line) {
          const i64 down = p.rows.taps(line % height, transposed, row_taps, rows);
          const T* image = source + line / height * source_height * source_width * p.channels;
          for (i64 x = 0; x < width;) {
            const i64 across = p.columns.taps(x, transposed, column_taps, columns);
            for (i64 i = 0; i < down; ++i)
              for (i64 j = 0; j < across; ++j) {
                pixels[i * across + j] = image + (rows[i] * source_width + columns[j]) * p.channels;
                filters[i * across + j] =
                    packed + (row_taps[i] * p.columns.kernel + column_taps[j]) * p.channels;
              }
            i64 end = x + 1, shift = 0;
            if (advance && across == p.columns.kernel)
              end = lesser(width,
                           end + (source_width - 1 - greater(columns[0], columns[across - 1])) / advance);
            const i64 step = advance * p.channels;
            const auto add = [&](auto count) __attribute__((always_inline)) {
              for (; x + count.VALUE <= end; x += count.VALUE, shift += count.VALUE * step)
                sum_products<count.VALUE>(
                    p.channels, down * across, step,
                    [&](i64 term) { return pixels[term] + shift; }, [&](i64 term) { return filters[term]; },
                    [&](auto& sums, i64 c, i64 lanes) {
                      ending.finish<T>(sums, (line * width + x) * p.channels + c, p.channels, c, lanes);
                    });
            };
            add(Count<PIXELS>{}), add(Count<1>{});
          }
        }
      });
}

template <class T>
void differentiate(const Problem p, float* sums, T* gradient, const T* input, const T* grad, int threads) {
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
            const T* pixels = input + ((first_row + rows[i]) * across.input + column) * p.channels;
            const T* slopes = grad + (line * across.output + firsts[k]) * p.channels;
            float* total = sums + part * size + (row_taps[i] * across.kernel + k) * p.channels;
            sum_products<1>(
                p.channels, counts[k], 0,
                [&](i64 x) { return pixels + x * across.stride * p.channels; },
                [&](i64 x) { return slopes + x * p.channels; },
                [&](auto& more, i64 c, i64 lanes) {
                  for (const vfloat sum : more[0]) store(total + c, sum + load(total + c, lanes), lanes), c += LANES;
                });
          }
      }
  });
  for (i64 part = 1; part < p.parts; ++part)
    for_each_vector(size, [=](i64 i, i64 lanes) {
      store(sums + i, load(sums + i, lanes) + load(sums + part * size + i, lanes), lanes);
    });
  for (i64 tap = 0; tap < p.taps(); ++tap)
    for (i64 c = 0, offset = p.weight_offset(0, tap); c < p.channels; ++c)
      write(gradient[offset + c * p.channel_stride], sums[tap * p.channels + c]);
}

}  // namespace

EF_RECORD(depthwise, Axis)
EF_RECORD(depthwise, Problem)
EF_CONSTANT(DEPTHWISE_TAPS, MAX_TAPS)

// Forward, or with `transposed` the input's gradient. `packed` has a float for each weight, and a cache line.
EF_KERNEL(depthwise, const Problem* problem, float* packed, void* source, void* weight, int transposed,
          EF_ENDING_PARAMETERS, int threads) {
  with_element(epilogue->type, [&](auto element) {
    using T = decltype(element);
    convolve<T>(*problem, packed + -u64(packed) % 64 / 4, (T*)source, (T*)weight, EF_ENDING, transposed, threads);
  });
}

// `sums` has a float for each weight, for each of the problem's parts.
EF_KERNEL(depthwise_backward_weight, const Problem* problem, const Spec* like, float* sums, void* gradient,
          void* input, void* grad, int threads) {
  with_element(like->type(), [&](auto element) {
    using T = decltype(element);
    differentiate<T>(*problem, sums, (T*)gradient, (T*)input, (T*)grad, threads);
  });
}
