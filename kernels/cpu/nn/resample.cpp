// Weighted sums over boxes: interpolation, average pooling, and their transposes, which are other tables.
#include "cpu/array/copy.h"
#include "cpu/nn/separable.h"

using namespace ef;

namespace {

template <class T, class Real = RealOf<T>>
void add_rows(const void* in, Real start, Real* line, const RowTap<Real>* taps, i64 count, i64 width,
              bool is_first) {
  using P = Pack<Real>;
  // Reading pauses while a batch's columns are folded, so the processor's own prefetching falls behind.
  const u64 ahead = u64(in) + (count ? taps[count - 1].offset : 0) * sizeof(T) + 8192;
  const auto add = [&](auto& sums, i64 at, i64 lanes) {
    constexpr int VECTORS = sizeof sums / sizeof *sums;
    for (auto& sum : sums) sum = P::all(start);
    for (int v = 0; v < VECTORS; ++v) __builtin_prefetch((const void*)(ahead + (at + v * P::N) * sizeof(T)));
    for (i64 n = 0; n < count; ++n)
      for (int v = 0; v < VECTORS; ++v)
        sums[v] += P::get(static_cast<const T*>(in) + taps[n].offset + at + v * P::N, lanes) * taps[n].weight;
    for (int v = 0; v < VECTORS; ++v) {
      Real* to = line + at + v * P::N;
      P::put_whole(to, is_first ? sums[v] : sums[v] + P::whole(to));
    }
  };
  typename P::V four[4], one[1];
  i64 at = 0;
  for (; at + 4 * P::N <= width; at += 4 * P::N) add(four, at, P::N);
  for (; at < width; at += P::N) add(one, at, width - at);
}

template <class Real>
struct Columns {
  using P = Pack<Real>;
  using V = typename P::V;
  using I = typename P::I;
  using Index = typename P::Index;
  static constexpr int N = P::N;

  const Sweep& layout;
  void* out;
  Type type;
  const Index *firsts = layout.table<Index>(layout.wide.first),
              *counts = layout.table<Index>(layout.wide.count);
  const Real *weights = layout.table<Real>(layout.wide.weights),
             *scales = layout.table<Real>(layout.wide.scales);
  const Real* divisors = layout.table<Real>(layout.wide.divisors);

  // Each position is a run of channels. With FEW, no target has more than two taps.
  template <bool FEW>
  __attribute__((noinline)) void by_pixel(const Lines<Real>& batch) const {
    const Columns local = *this;
    const i64 depth = layout.depth, source = batch.strip->source, stop = batch.strip[1].target;
    const i64 widest = layout.wide.widest;
    const V start = P::all(layout.start);
    for (i64 r = 0; r < batch.count; ++r) {
      const Real *lines = batch.lines + r * batch.pitch, row_divisor = batch.divisors[r];
      for (i64 x = batch.strip->target, at = (batch.rows[r] * layout.wide.length + x) * depth; x < stop;
           ++x) {
        const i64 first = local.firsts[x], count = local.counts[x];
        const Real* line = lines + (first - source) * depth;
        const Real* own = local.weights  ? local.weights + x * widest
                          : local.scales ? local.scales + first
                                         : nullptr;
        const Real divisor = local.divisors ? row_divisor * local.divisors[x] : 1;
        const Real near = own && count ? own[0] : 1, far = own && count > 1 ? own[1] : 1;
        // Lanes beyond the channels read the next position's, or the lines' slack.
        const auto add = [&](i64 lanes) __attribute__((always_inline)) {
          V sum = count ? start + P::whole(line) * near : start, earlier = start;
          if (count > 1) sum += P::whole(line + depth) * far;
          for (i64 k = 2; !FEW && k < count; ++k) {
            sum += P::whole(line + k * depth) * (own ? own[k] : 1);
            if (__builtin_expect(k % MOST_TERMS == 0, 0)) earlier += sum, sum = start;
          }
          if (!FEW) sum += earlier;
          P::put(local.out, local.type, at, local.divisors ? sum / divisor : sum, lanes);
          at += lanes, line += lanes;
        };
        for (i64 left = depth / N; left > 0; --left) add(N);
        if (depth % N) add(depth & (N - 1));
      }
    }
  }

  EF_INLINE Real window_sum(const Real* line, i64 x) const {
    const Real* own = weights ? weights + x * layout.wide.widest : nullptr;
    const i64 count = counts[x];
    if (count < N / 2) {
      Real sum = layout.start;
      for (i64 k = 0; k < count; ++k) sum += own ? line[k] * own[k] : line[k];
      return sum;
    }
    double total = 0;
    for (i64 first = 0; first < count; first += MOST_TERMS * N) {
      V sum{};
      for (i64 k = first; k < lesser(first + MOST_TERMS * N, count); k += N)
        sum += own ? P::get(line + k, count - k) * P::get(own + k, count - k) : P::get(line + k, count - k);
      total += P::total(sum);
    }
    return total;
  }

  // A vector of targets at a time. With TAPS, they have at most so many, within one pair of vectors.
  template <int TAPS>
  __attribute__((noinline)) void by_vector(const Lines<Real>& batch) const {
    const Columns local = *this;
    const Strip strip = *batch.strip;
    const i64 pitch = batch.pitch, length = layout.wide.length, rows = batch.count;
    const i64 widest = TAPS ? TAPS : layout.wide.widest, pairs = TAPS ? 1 : layout.pairs;
    const V start = P::all(layout.start);
    for (i64 x = strip.target; x < batch.strip[1].target; x += N) {
      const i64 base = pairs ? layout.table<Index>(layout.bases)[x / N] : 0, lanes = lesser(length - x, N);
      const I order = P::template whole<I>(firsts + x) - Index(base),
              count = P::template whole<I>(counts + x);
      const auto weight = [&](i64 k) {
        return local.weights ? P::whole(local.weights + k * length + x) : P::all(1);
      };
      V kept[TAPS ? TAPS : 1];
      for (int k = 0; k < TAPS; ++k) kept[k] = weight(k);
      const V divisor = divisors ? P::whole(divisors + x) : V{};
      for (i64 r = 0; r < rows; ++r) {
        const Real* line = batch.lines + r * pitch;
        V sum = start;
        if (pairs) {
          for (i64 k = 0; k < widest; ++k) {
            const V value = P::pick(line + (lesser(base + k, strip.stop) - strip.source), order, pairs);
            sum += (count > Index(k) ? value : V{}) * (TAPS ? kept[k] : weight(k));
          }
        } else {
          for (i64 lane = 0; lane < lanes; ++lane)
            sum = P::lanes() == Index(lane)
                      ? P::all(window_sum(line + (firsts[x + lane] - strip.source), x + lane))
                      : sum;
        }
        if (local.divisors) sum /= divisor * batch.divisors[r];
        P::put(local.out, local.type, batch.rows[r] * length + x, sum, lanes);
      }
    }
  }

  void fold(const Lines<Real>& batch) const {
    if (layout.depth > 1) return layout.wide.widest <= 2 ? by_pixel<true>(batch) : by_pixel<false>(batch);
    const i64 width = batch.strip->stop - batch.strip->source;
    for (i64 r = 0; scales && r < batch.count; ++r)
      for (i64 at = 0; at < width; at += N) {
        Real* line = batch.lines + r * batch.pitch + at;
        P::put_whole(line, P::whole(line) * P::get(scales + batch.strip->source + at, width - at));
      }
    const i64 taps = layout.pairs == 1 ? layout.wide.widest : 0;
    if (taps == 1) by_vector<1>(batch);
    else if (taps == 2) by_vector<2>(batch);
    else if (taps == 3) by_vector<3>(batch);
    else by_vector<0>(batch);
  }

  void operator()(const Lines<Real>& batch) const {
    const i64 itemsize = bytes_of(type), pitch = layout.wide.length * layout.depth;
    const i64 left = batch.strip->target * layout.depth, width = batch.strip[1].target * layout.depth - left;
    // `by_vector` writes down the rows, which the processor's own prefetching does not follow.
    for (i64 row = batch.rows[0]; layout.depth == 1 && width > N && row < batch.rows[batch.count]; ++row)
      for (i64 at = 0; at < width * itemsize; at += 64)
        __builtin_prefetch(static_cast<char*>(out) + (row * pitch + left) * itemsize + at, 1);
    fold(batch);
    const BlockCopy copy = block_copier(itemsize);
    for (i64 r = 0; layout.repeats && r < batch.count; ++r) {
      char* row = static_cast<char*>(out) + (batch.rows[r] * pitch + left) * itemsize;
      if (const i64 more = batch.rows[r + 1] - batch.rows[r] - 1)
        copy(row + pitch * itemsize, pitch, row, 0, 1, more, width);
    }
  }
};

}  // namespace

EF_RECORD(separable, Reach)
EF_RECORD(separable, Sweep)
EF_CONSTANT(SEPARABLE_BATCH, MOST_BATCH)

EF_KERNEL(resample, const Sweep* layout, const Spec* spec, void* out, const void* in, char* scratch,
          int threads) {
  with_real(spec->type(), [&](auto real) {
    using Real = decltype(real);
    const auto add =
        Pack<Real>::with(spec->type(), [](auto element) { return &add_rows<decltype(element)>; });
    const Real start = layout->start;
    sweep<Real>(*layout, in, scratch, threads, [=](auto... rest) { add(in, start, rest...); },
                Columns<Real>{*layout, out, spec->type()});
  });
}
