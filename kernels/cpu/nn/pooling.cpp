// Pooling of channels-last float32. Every kernel gathers: a pixel of the result is written once, from its
// taps, which are the input pixels of a window or, going backward, the windows that hold an input pixel.
#include "cpu/cpu.h"

using namespace ef;

namespace {

struct Span {
  EF_FIELDS(i64 first, count, divisor;)
};

// A window's taps are numbered by their place in it: the sum over the axes of offset * unit.
struct Axis {
  EF_FIELDS(i64 size, windows, dilation, unit;
            i64 spans,
            readers;)  // where in the table are the spans of windows over positions, and the reverse
};

// Three spatial axes, of which the first may be trivial, and then the table.
struct Layout {
  EF_FIELDS(i64 batch, channels, taps;  // about as many taps as a window has
            Axis deep, high, wide;)

  EF_INLINE const Span* table() const { return (const Span*)(this + 1); }
};

struct Tap {
  i64 position, place;
  float divisor;
};

constexpr int MAX_LINES = 1024;  // taps over the first two axes; the planner declines more

template <bool BACKWARD, class Visit>
EF_INLINE void for_each_tap(const Axis& axis, const Span* table, i64 at, Visit visit) {
  const Span span = table[(BACKWARD ? axis.readers : axis.spans) + at];
  for (i64 k = 0; k < span.count; ++k) {
    if (!BACKWARD) {
      visit(Tap{span.first + k * axis.dilation, k * axis.unit, float(span.divisor)});
      continue;
    }
    const Span& window = table[axis.spans + span.first + k];
    i64 offset = at - window.first;
    if (__builtin_expect(axis.dilation > 1, 0)) {
      if (offset % axis.dilation) continue;
      offset /= axis.dilation;
    }
    visit(Tap{span.first + k, offset * axis.unit, float(window.divisor)});
  }
}

// Runs a Reducer<VECTORS> over the taps of each pixel of the result, for VECTORS vectors of channels at once.
template <bool BACKWARD, template <int> class Reducer, class Arrays>
void gather(const Layout* layout, Arrays arrays, int threads) {
  const Axis deep = layout->deep, high = layout->high, wide = layout->wide;
  const auto results = [](const Axis& axis) { return BACKWARD ? axis.size : axis.windows; };
  const auto sources = [](const Axis& axis) { return BACKWARD ? axis.windows : axis.size; };
  const i64 channels = layout->channels, width = results(wide), height = results(high), depth = results(deep);
  const Span* table = layout->table();
  const i64 grain = ceil_div(GRAIN, greater(channels, LANES) * (BACKWARD ? 1 : layout->taps));
  const i64 pixels = layout->batch * depth * height * width;
  parallel_for(pixels, grain, threads, [=](i64 pixel, i64 end) __attribute__((flatten)) {
    Tap lines[MAX_LINES];
    for (i64 row = pixel / width, x = pixel % width; pixel < end; ++row, x = 0) {
      Tap* last = lines;
      for_each_tap<BACKWARD>(deep, table, row / height % depth, [&](Tap z) {
        for_each_tap<BACKWARD>(high, table, row % height, [&](Tap y) {
          const i64 line = (row / height / depth * sources(deep) + z.position) * sources(high) + y.position;
          *last++ = {line * sources(wide), z.place + y.place, z.divisor * y.divisor};
        });
      });
      for (; x < width && pixel < end; ++x, ++pixel) {
        const auto reduce = [&](auto reducer, i64 c, i64 count) {
          for (const Tap* line = lines; line < last; ++line)
            for_each_tap<BACKWARD>(wide, table, x, [&](Tap tap) {
              const i64 at = (line->position + tap.position) * channels + c;
              reducer.add(arrays, at, count, i32(line->place + tap.place), line->divisor * tap.divisor);
            });
          reducer.finish(arrays, pixel * channels + c, count);
        };
        if (channels < LANES) {
          reduce(Reducer<1>(), 0, channels & (LANES - 1));
          continue;
        }
        i64 c = 0;
        for (; c + 4 * LANES <= channels; c += 4 * LANES) reduce(Reducer<4>(), c, LANES);
        for (; c < channels; c += LANES)  // the last may overlap
          reduce(Reducer<1>(), lesser(c, channels - LANES), LANES);
      }
    }
  });
}

typedef u8 vbyte __attribute__((vector_size(LANES)));
typedef char vchar __attribute__((vector_size(16)));

// Choices are bytes or, if `wide`, 32-bit integers. GCC would convert bytes lane by lane.
struct Arrays {
  float* out;
  const float* in;
  void* choices;
  bool wide;

  EF_INLINE vint load_choices(i64 at, i64 count) const {
    if (__builtin_expect(wide, 0)) return (vint)load((const float*)choices + at, count);
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
    const char* from = (const char*)choices + at;
    show_sanitizer(from, count);
    const vchar bytes = __builtin_ia32_loaddquqi128_mask(from, vchar{}, (1u << count) - 1);
    return __builtin_ia32_pmovzxbd512_mask(bytes, vint{}, -1);
#else
    vbyte bytes{};
    if (count == LANES) __builtin_memcpy(&bytes, (const u8*)choices + at, LANES);
    else for (int lane = 0; lane < count; ++lane) bytes[lane] = ((const u8*)choices)[at + lane];
#if defined(EF_X86_BUILTINS) && defined(__AVX2__)
    typedef i64 vlong __attribute__((vector_size(16)));
    return __builtin_ia32_pmovzxbd256((vchar)vlong{(i64)bytes, 0});
#else
    return __builtin_convertvector(bytes, vint);
#endif
#endif
  }

  EF_INLINE void store_choices(i64 at, vint places, i64 count) const {
    if (__builtin_expect(wide, 0)) return store((float*)choices + at, (vfloat)places, count);
#if defined(EF_X86_BUILTINS) && defined(__AVX512F__)
    char* to = (char*)choices + at;
    show_sanitizer(to, count);
    __builtin_ia32_pmovdb512mem_mask((vchar*)to, places, (1u << count) - 1);
#else
#if defined(EF_X86_BUILTINS) && defined(__AVX2__)
    const auto halves = __builtin_ia32_packssdw256(places, places);
    const vint bytes = __builtin_shuffle((vint)__builtin_ia32_packuswb256(halves, halves), vint{0, 4});
#else
    const vbyte bytes = __builtin_convertvector(places, vbyte);
#endif
    if (count == LANES) __builtin_memcpy((u8*)choices + at, &bytes, LANES);
    else for (int lane = 0; lane < count; ++lane) ((u8*)choices)[at + lane] = places[lane];
#endif
  }
};

// The first of equal maxima wins, and NaN beats everything.
template <int VECTORS, bool CHOICES>
struct Maximum {
  vfloat best[VECTORS];
  vint places[VECTORS] = {};

  EF_INLINE Maximum() {
    for (vfloat& each : best) each = -infinity<vfloat>();
  }
  EF_INLINE void add(const Arrays& arrays, i64 at, i64 count, i32 place, float) {
    for (int v = 0; v < VECTORS; ++v) {
      const vfloat value = load(arrays.in + at + v * LANES, count);
      const vint better = (value > best[v]) | (value != value);
      best[v] = better ? value : best[v];
      if (CHOICES) places[v] = better ? vint{} + place : places[v];
    }
  }
  EF_INLINE void finish(const Arrays& arrays, i64 at, i64 count) const {
    for (int v = 0; v < VECTORS; ++v) {
      store(arrays.out + at + v * LANES, best[v], count);
      if (CHOICES) arrays.store_choices(at + v * LANES, places[v], count);
    }
  }
};

enum Terms { CHOSEN, SHARES, MEAN };

template <int VECTORS, Terms TERMS>
struct Total {
  vfloat sums[VECTORS] = {};
  float last_divisor = 1;

  EF_INLINE void add(const Arrays& arrays, i64 at, i64 count, i32 place, float divisor) {
    last_divisor = divisor;
    for (int v = 0; v < VECTORS; ++v) {
      const vfloat value = load(arrays.in + at + v * LANES, count);
      if (TERMS == CHOSEN)
        sums[v] += (vfloat)((vint)value & (arrays.load_choices(at + v * LANES, count) == place));
      else sums[v] += TERMS == SHARES ? value * (1 / divisor) : value;
    }
  }
  EF_INLINE void finish(const Arrays& arrays, i64 at, i64 count) const {
    for (int v = 0; v < VECTORS; ++v)
      store(arrays.out + at + v * LANES, TERMS == MEAN ? sums[v] / last_divisor : sums[v], count);
  }
};

template <int VECTORS> using Max = Maximum<VECTORS, false>;
template <int VECTORS> using MaxAndChoice = Maximum<VECTORS, true>;
template <int VECTORS> using MaxGradient = Total<VECTORS, CHOSEN>;
template <int VECTORS> using Mean = Total<VECTORS, MEAN>;
template <int VECTORS> using MeanGradient = Total<VECTORS, SHARES>;

}  // namespace

EF_RECORD(pooling, Span)
EF_RECORD(pooling, Axis)
EF_RECORD(pooling, Layout)
EF_CONSTANT(POOLING_LINES, MAX_LINES)

// `choices` may be null.
EF_KERNEL(max_pool, const Layout* layout, float* out, const float* in, void* choices, int wide, int threads) {
  const Arrays arrays{out, in, choices, wide != 0};
  if (choices) gather<false, MaxAndChoice>(layout, arrays, threads);
  else gather<false, Max>(layout, arrays, threads);
}

EF_KERNEL(max_pool_backward, const Layout* layout, float* out, const float* grad, void* choices, int wide,
          int threads) {
  gather<true, MaxGradient>(layout, Arrays{out, grad, choices, wide != 0}, threads);
}

EF_KERNEL(avg_pool, const Layout* layout, float* out, const float* in, int threads) {
  gather<false, Mean>(layout, Arrays{out, in, nullptr, false}, threads);
}

EF_KERNEL(avg_pool_backward, const Layout* layout, float* out, const float* grad, int threads) {
  gather<true, MeanGradient>(layout, Arrays{out, grad, nullptr, false}, threads);
}
