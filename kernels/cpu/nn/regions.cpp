// Pooling regions of images into bins, as eagerflow/_geometry/regions.py cuts them. A bin is a list of rows
// times a list of columns, each with a weight. Adjacent channels run side by side.
#include "cpu/nn/pack.h"

using namespace ef;

EF_ENUM(regions, Task, MEANS, SPREAD, PEAKS)

namespace {

struct Binning {
  EF_FIELDS(i64 rows, columns, whole, samples, margin, sensitive; Task task; i64 room;)
};

struct Tap {
  i64 pixel;
  double weight;
};

constexpr i64 BYTES_A_TAP = 2 * (sizeof(Tap) + sizeof(i64));

// The taps of bin b along one axis run from `starts[b]` to `starts[b + 1]`.
struct Axis {
  Tap* taps;
  i64 *starts, room, used = 0;

  EF_INLINE Axis(char* memory, i64 room) : taps((Tap*)memory), starts((i64*)(taps + room)), room(room) {}

  // Samples move one way, so a pixel that the bin already has is among its last three.
  EF_INLINE void add(i64 bin, i64 pixel, double weight) {
    for (i64 n = greater(used - 3, starts[bin]); n < used; ++n)
      if (taps[n].pixel == pixel) return void(taps[n].weight += weight);
    if (used < room) taps[used++] = {pixel, weight};
  }

  template <class Real>
  EF_INLINE void add_touched(i64 bin, double start, Real side, i64 size) {
    const auto inside = [=](double edge) { return edge < 0 ? 0 : edge < size ? i64(edge) : size; };
    const i64 first = inside(start + __builtin_floor(Real(bin) * side));
    const i64 stop = inside(start + __builtin_ceil(Real(bin + 1) * side));
    for (i64 pixel = first; pixel < stop; ++pixel) add(bin, pixel, 1.0 / (stop - first));
  }

  EF_INLINE void add_sampled(i64 bin, double start, double side, i64 samples, i64 size) {
    const double count = samples ? samples : __builtin_ceil(side);
    const double skipped = samples ? 0 : __builtin_floor((-1 - start) * count / side) - 1;
    double turn = skipped > 0 ? skipped : 0;
    for (i64 left = samples ? samples : 2 * size + 8; left && turn < count; --left, ++turn) {
      double place = start + (turn + 0.5) * side / count;
      if (!(place >= -1 && place <= size)) continue;
      place = place < 0 ? 0 : place > size - 1 ? size - 1 : place;
      const i64 before = i64(place);
      add(bin, before, (1 - (place - before)) / count);
      add(bin, lesser(before + 1, size - 1), (place - before) / count);
    }
  }

  template <class Real>
  void cut(const Binning& how, Real start, Real extent, i64 bins, i64 size) {
    const Real side = extent / Real(bins);
    used = 0;
    for (i64 bin = 0; bin < bins; ++bin) {
      starts[bin] = used;
      if (!__builtin_isfinite(start) || !__builtin_isfinite(side)) continue;
      if (how.whole) add_touched(bin, start, side, size - how.margin);
      else add_sampled(bin, start + bin * double(side), side, how.samples, size);
    }
    starts[bins] = used;
  }
};

struct Images {
  i64 count, channels, height, width, image, channel, row, column;  // the sizes, and then the strides

  EF_INLINE Images(const Spec* spec)
      : count(spec->size(0)), channels(spec->size(1)), height(spec->size(2)), width(spec->size(3)),
        image(spec->stride(0)), channel(spec->stride(1)), row(spec->stride(2)), column(spec->stride(3)) {}
};

template <class Real, Task TASK>
struct Pooler {
  using P = Pack<Real>;
  Binning how;
  Images planes, bins;
  void* out;
  const Real* in;
  Axis down, across;

  template <class Body>
  EF_INLINE void each_tap(i64 y, i64 x, Body body) const {
    for (i64 i = down.starts[y]; i < down.starts[y + 1]; ++i)
      for (i64 j = across.starts[x]; j < across.starts[x + 1]; ++j) {
        const Tap row = down.taps[i], column = across.taps[j];
        body(row.pixel * planes.row + column.pixel * planes.column, Real(row.weight * column.weight),
             row.pixel * planes.width + column.pixel);
      }
  }

  // One bin, of COUNT values of V, each a vector of channels or one channel. `plane` numbers the first.
  template <class V, int COUNT>
  EF_INLINE void pool(i64 y, i64 x, i64 source, i64 target, i64 plane) const {
    constexpr i64 N = sizeof(V) / sizeof(Real);
    const auto get = [](const Real* from, int n) { return P::template whole<V>(from + n * N); };
    V values[COUNT] = {};
    if constexpr (TASK == MEANS) {
      each_tap(y, x, [&](i64 at, Real weight, i64) {
        for (int n = 0; n < COUNT; ++n) values[n] += get(in + source + at, n) * weight;
      });
      for (int n = 0; n < COUNT; ++n) P::put_whole((Real*)out + target + n * N, values[n]);
    } else if constexpr (TASK == SPREAD) {
      for (int n = 0; n < COUNT; ++n) values[n] = get(in + target, n);
      each_tap(y, x, [&, sums = (Real*)out + source](i64 at, Real weight, i64) {
        for (int n = 0; n < COUNT; ++n) P::put_whole(sums + at + n * N, get(sums + at, n) + values[n] * weight);
      });
    } else {
      using I = decltype((V{} < V{}) + 0);
      I places[COUNT];
      for (I& place : places) place = I{} - 1;
      each_tap(y, x, [&](i64 at, Real, i64 pixel) {
        for (int n = 0; n < COUNT; ++n) {
          const V value = get(in + source + at, n);
          const auto better = (places[n] < 0) | ((values[n] == values[n]) & ((value <= values[n]) == 0));
          values[n] = better ? value : values[n], places[n] = better ? I{} + i32(pixel) : places[n];
        }
      });
      for (i64 c = 0; c < COUNT * N; ++c) {
        i64 place;
        if constexpr (N == 1) place = places[c];
        else place = places[c / N][c % N];
        ((i64*)out)[target + c] = place < 0 ? -1 : (plane + c) * planes.height * planes.width + place;
      }
    }
  }

  // As many strips of channels as fit before `stop`. Returns where the rest begin.
  template <class V, int COUNT>
  i64 strips(i64 region, i64 image, i64 channel, i64 stop) const {
    constexpr i64 WIDTH = COUNT * sizeof(V) / sizeof(Real);
    for (; channel + WIDTH <= stop; channel += WIDTH)
      for (i64 y = 0; y < how.rows; ++y)
        for (i64 x = 0; x < how.columns; ++x) {
          const i64 read = how.sensitive ? (channel * how.rows + y) * how.columns + x : channel;
          pool<V, COUNT>(y, x, image * planes.image + read * planes.channel,
                         region * bins.image + channel * bins.channel + y * bins.row + x * bins.column,
                         image * planes.channels + read);
        }
    return channel;
  }

  void run(i64 region, i64 image, const Real* frame, i64 channel, i64 stop) {
    down.cut(how, frame[0], frame[2], how.rows, planes.height);
    across.cut(how, frame[1], frame[3], how.columns, planes.width);
    if (planes.channel == 1 && bins.channel == 1 && !how.sensitive) {
      channel = strips<typename P::V, 4>(region, image, channel, stop);
      channel = strips<typename P::V, 1>(region, image, channel, stop);
    }
    strips<Real, 1>(region, image, channel, stop);
  }
};

// Workers share out the regions, or the channels where regions add to the same pixels.
template <class Real, Task TASK>
void pool_all(Binning how, Images planes, Images bins, void* out, const Real* in, const i64* images,
              const Real* frames, char* scratch, int threads) {
  constexpr i64 STRIP = Pack<Real>::N;
  const i64 work = 16 * how.rows * how.columns;
  const auto pooler_of = [=](i64 worker) {
    char* memory = scratch + worker * how.room * BYTES_A_TAP;
    return Pooler<Real, TASK>{
        how, planes, bins, out, in, {memory, how.room}, {memory + how.room * BYTES_A_TAP / 2, how.room}};
  };
  if constexpr (TASK == SPREAD) {
    parallel_for(planes.count * planes.channels * planes.height * planes.width, 8 * GRAIN, threads,
                 [=](i64 at, i64 end) { __builtin_memset((Real*)out + at, 0, (end - at) * sizeof(Real)); });
    const i64 grain = ceil_div(GRAIN, work * bins.count * STRIP);
    share_out(ceil_div(bins.channels, STRIP), grain, threads, [=](i64 worker, i64 first, i64 stop) {
      auto pooler = pooler_of(worker);
      for (i64 k = 0; k < bins.count; ++k)
        pooler.run(k, images[k], frames + 4 * k, first * STRIP, lesser(stop * STRIP, bins.channels));
    });
  } else {
    share_out(bins.count, ceil_div(GRAIN, work * bins.channels), threads, [=](i64 worker, i64 k, i64 stop) {
      for (auto pooler = pooler_of(worker); k < stop; ++k)
        pooler.run(k, images[k], frames + 4 * k, 0, bins.channels);
    });
  }
}

}  // namespace

EF_RECORD(regions, Binning)
EF_CONSTANT(REGION_BYTES_A_TAP, BYTES_A_TAP)

// SPREAD goes from the bins to the planes, which are then dense.
EF_KERNEL(pool_regions, const Binning* how, const Spec* planes, const Spec* bins, void* out, const void* in,
          const i64* images, const void* frames, char* scratch, int threads) {
  with_real(planes->type(), [&](auto real) {
    using Real = decltype(real);
    const auto run = how->task == MEANS    ? pool_all<Real, MEANS>
                     : how->task == SPREAD ? pool_all<Real, SPREAD>
                                           : pool_all<Real, PEAKS>;
    run(*how, planes, bins, out, (const Real*)in, images, (const Real*)frames, scratch, threads);
  });
}
