// Depthwise convolution of channels-last images: any kernel size, stride, padding and dilation.
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/panels.h"

using namespace ef;

namespace {

constexpr i64 MAX_TAPS = 1024;
constexpr int PIXELS = 4;  // that share each load of a filter
constexpr i64 AHEAD = 512;  // elements, at least, from a run to what is fetched
constexpr int RUN = 8;     // and of their inputs, under a sliding window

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

// Up to RUN neighbours in a line of the output. Their windows begin at `corner`, which may lie in the padding.
struct Run {
  i64 corner, offset, count;  // the second is in the output
  i64 rows, row_step;         // of the window, that lie in the image
  const float* filters;       // of the first of those
  u32 inside;                 // a bit for each pixel of a row that is read
  bool fetches;               // the images are far larger than the cache
};

// One vector's share of what a later run will be the first to touch. It is fetched in the order of memory.
template <int STRIDE, class T>
EF_INLINE void fetch(const Run& run, i64 ahead, const T* source, T* out) {
  const T* const newest = source + run.corner + (run.rows - 1) * run.row_step + ahead * STRIDE;
#pragma GCC unroll 8
  for (int at = 0; at < RUN * LANES; at += 64 / sizeof(T)) {
    __builtin_prefetch(out + run.offset + ahead + at, 1);
#pragma GCC unroll 4
    for (int each = 0; each < STRIDE * STRIDE; ++each)
      __builtin_prefetch(newest - each / STRIDE * run.row_step + each % STRIDE * RUN * LANES + at);
  }
}

// Each input is loaded once for all the taps that read it.
template <class T, int WIDTH, int STRIDE>
__attribute__((noinline)) void slide(const Run& run, i64 channels, const T* source, const Ending& ending) {
  const u32 inside = run.inside;
  for (i64 next = 0; next < channels; next += LANES) {
    const i64 c = lesser(next, channels - LANES);  // the last vector may overlap
    const float* filter = run.filters + c;
    vfloat sums[RUN][1] = {};
    if (run.fetches) fetch<STRIDE>(run, next * RUN + greater(RUN * channels, AHEAD), source, (T*)ending.out);
    for (i64 row = 0, start = run.corner + c; row < run.rows; ++row, start += run.row_step) {
      vfloat taps[WIDTH];
#pragma GCC unroll 8
      for (int tap = 0; tap < WIDTH; ++tap, filter += channels) taps[tap] = load(filter);
      i64 at = start;
#pragma GCC unroll 32
      for (int pixel = 0; pixel < (RUN - 1) * STRIDE + WIDTH; ++pixel, at += channels) {
        asm("" : "+r"(at));  // or GCC keeps a pointer for each pixel, on the stack
        if (__builtin_expect(!(inside >> pixel & 1), 0)) continue;
        vfloat value = load(source + at);
        keep_in_register(value);
#pragma GCC unroll 8
        for (int x = 0; x < RUN; ++x)
          if (const int tap = pixel - x * STRIDE; tap >= 0 && tap < WIDTH) sums[x][0] += value * taps[tap];
      }
    }
    ending.finish<T>(sums, run.count, run.offset + c, channels, c);
  }
}

template <class T>
auto slider(const Problem& p) {
  const i64 width = p.columns.kernel, stride = p.columns.stride;
  decltype(&slide<T, 3, 1>) found = nullptr;
  if (p.channels < LANES || p.columns.dilation > 1 || p.columns.output < RUN / 2) return found;
  if (stride == 1) found = width == 3 ? slide<T, 3, 1> : width == 5 ? slide<T, 5, 1> : width == 7 ? slide<T, 7, 1> : found;
  if (stride == 2) found = width == 3 ? slide<T, 3, 2> : width == 5 ? slide<T, 5, 2> : found;
  return found;
}

template <class T>
void slide_line(const Problem& p, i64 line, const float* packed, const T* source, const Ending& ending) {
  const Axis &down = p.rows, &across = p.columns;
  const i64 top = line % down.output * down.stride - down.padding;
  const i64 first = top < 0 ? ceil_div(-top, down.dilation) : 0;
  i64 end = down.kernel;
  while (end > first && top + (end - 1) * down.dilation >= down.input) --end;
  const i64 start = (line / down.output * down.input + top + first * down.dilation) * across.input;
  const i64 runs = ceil_div(across.output, RUN), least = across.output / runs, longer = across.output % runs;
  const bool large = p.batch * down.input * across.input * p.channels * i64(sizeof(T)) > 5 * tuning::BLOCK_BYTES;
  const auto add = slider<T>(p);
  for (i64 run = 0, x = 0; run < runs; ++run) {
    const i64 count = least + (run < longer), left = x * across.stride - across.padding;
    const i64 reach = (count - 1) * across.stride + across.kernel;
    const auto below = [=](i64 pixel) { return (1u << lesser(greater(pixel, 0), reach)) - 1; };
    add({(start + left) * p.channels, (line * across.output + x) * p.channels, count, end - first,
         down.dilation * across.input * p.channels, packed + first * across.kernel * p.channels,
         below(across.input - left) & ~below(-left), large},
        p.channels, source, ending);
    x += count;
  }
}

template <class T>
void convolve(const Problem p, const float* packed, const T* source, const Ending whole, bool transposed,
              int threads) {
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
        const Ending ending = whole.at_once();
        const i64 length = width * p.channels;
        for (i64 line = begin; line < end; whole.catch_up(line++ * length, length, 1, length)) {
          if (!transposed && slider<T>(p)) {
            slide_line(p, line, packed, source, ending);
            continue;
          }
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
                      const i64 offset = (line * width + x) * p.channels + c;
                      ending.finish<T>(sums, count.VALUE, offset, p.channels, c, lanes);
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

EF_EXPORT(int, depthwise_slides, const Problem* p) { return slider<float>(*p) != nullptr; }

// `packed` has a float for each weight.
EF_KERNEL(pack_depthwise, const Problem* problem, const Spec* like, float* packed, void* weight) {
  with_element(like->type(), [&](auto element) { pack(*problem, packed, (decltype(element)*)weight); });
}

// Forward, or with `transposed` the input's gradient. With no `scratch` the weight is packed. Otherwise that has
// room for it, and a cache line.
EF_KERNEL(depthwise, const Problem* problem, float* scratch, void* source, void* weight, int transposed,
          EF_ENDING_PARAMETERS, int threads) {
  with_element(epilogue->type, [&](auto element) {
    using T = decltype(element);
    float* const packed = scratch ? scratch + -u64(scratch) % 64 / 4 : (float*)weight;
    if (scratch) pack(*problem, packed, (T*)weight);
    convolve<T>(*problem, packed, (T*)source, EF_ENDING, transposed, threads);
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
