// Pooling over the windows of eagerflow/_geometry/pooling.py. A gradient gathers, so it needs no atomics.
#pragma once

#include "cuda/device.cuh"

namespace ef {

struct Span { i64 first, count; };

struct Axis {
  i64 size, windows, kernel, stride, padding, dilation, counts_padding, divisor, widest;

  // The window's positions inside the input.
  EF_INLINE Span span(i64 window) const {
    if (!kernel) {
      const i64 first = window * size / windows;
      return {first, ((window + 1) * size + windows - 1) / windows - first};
    }
    const i64 start = window * stride - padding, room = size - start;
    const i64 skipped = start < 0 ? (dilation - 1 - start) / dilation : 0;
    const i64 reached = room > (kernel - 1) * dilation ? kernel : (room + dilation - 1) / dilation;
    return {start + skipped * dilation, reached > skipped ? reached - skipped : 0};
  }

  // The windows that reach over a position.
  EF_INLINE Span readers(i64 position) const {
    if (!kernel) {
      const i64 first = position * windows / size;
      return {first, ((position + 1) * windows - 1) / size + 1 - first};
    }
    const i64 lowest = position + padding - (kernel - 1) * dilation, last = (position + padding) / stride;
    const i64 first = lowest > 0 ? (lowest + stride - 1) / stride : 0;
    return {first, (last < windows ? last + 1 : windows) - first};
  }

  EF_INLINE i64 share(i64 window) const {
    const i64 room = size + 2 * padding - window * stride;
    return divisor ? divisor : !counts_padding ? span(window).count : room < kernel ? room : kernel;
  }
};

// Dense images as (outer, depth, height, width, inner): the channels are in `outer` or are `inner`.
template <class Index>
struct Images {
  i64 count, inner;
  Axis z, y, x;

  struct Place { i64 outer, z, y, x, inner; };

  EF_INLINE Place place(i64 i, bool pooled) const {
    Index rest = Index(i);
    const auto next = [&](i64 size) {
      const Index whole = rest;
      rest /= Index(size);
      return i64(whole - rest * Index(size));
    };
    const i64 c = next(inner), w = next(pooled ? x.windows : x.size), h = next(pooled ? y.windows : y.size);
    const i64 d = next(pooled ? z.windows : z.size);
    return {i64(rest), d, h, w, c};
  }

  // visit(offset of the element, its place in the window), over the window at `at`.
  template <class Visit>
  EF_INLINE void elements(const Place& at, Visit visit) const {
    const Span deep = z.span(at.z), high = y.span(at.y), wide = x.span(at.x);
    for (i64 d = 0; d < deep.count; ++d)
      for (i64 h = 0; h < high.count; ++h) {
        const i64 row =
            (at.outer * z.size + deep.first + d * z.dilation) * y.size + high.first + h * y.dilation;
        for (i64 w = 0; w < wide.count; ++w)
          visit((row * x.size + wide.first + w * x.dilation) * inner + at.inner,
                (d * y.widest + h) * x.widest + w);
      }
  }

  // visit(offset of the window, its coordinates), over the windows that reach over the element at `at`.
  template <class Visit>
  EF_INLINE void readers(const Place& at, Visit visit) const {
    const Span deep = z.readers(at.z), high = y.readers(at.y), wide = x.readers(at.x);
    for (i64 d = deep.first; d < deep.first + deep.count; ++d)
      for (i64 h = high.first; h < high.first + high.count; ++h)
        for (i64 w = wide.first; w < wide.first + wide.count; ++w)
          visit((((at.outer * z.windows + d) * y.windows + h) * x.windows + w) * inner + at.inner, d, h, w);
  }

  // Where a window's choice is in the flattened image, or -1 if the window holds only padding.
  EF_INLINE i64 chosen(i64 d, i64 h, i64 w, Index choice) const {
    const Span deep = z.span(d), high = y.span(h), wide = x.span(w);
    if (!deep.count || !high.count || !wide.count) return -1;
    const Index row = choice / Index(x.widest), plane = row / Index(y.widest);
    const i64 down = high.first + (row - plane * y.widest) * y.dilation;
    const i64 across = wide.first + (choice - row * x.widest) * x.dilation;
    return ((deep.first + plane * z.dilation) * y.size + down) * x.size + across;
  }

  EF_INLINE i64 divisor(i64 d, i64 h, i64 w) const { return z.share(d) * y.share(h) * x.share(w); }
};

template <class V>
EF_INLINE V lowest() {
  if constexpr (V(0.5) > V(0)) return from_bits(0xff800000u);
  else return V(-1) < V(0) ? V(u64(1) << (8 * sizeof(V) - 1)) : V(0);
}

// Ties go to the first element, and NaN beats everything.
template <class Index, class T, class Choice>
struct MaxPool {
  T* out;
  const T* input;
  Choice* choices;
  Images<Index> images;

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= images.count) return;
    auto best = lowest<decltype(widen(*input))>();
    i64 choice = 0;
    images.elements(images.place(i, true), [&](i64 offset, i64 place) {
      const auto value = widen(input[offset]);
      if (value > best || value != value) best = value, choice = place;
    });
    store(out[i], best);
    if (choices) choices[i] = Choice(choice);
  }
};

template <class Index, class T, class Choice>
struct MaxPoolBackward {
  T* out;
  const T* grad;
  const Choice* choices;
  Images<Index> images;

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= images.count) return;
    const auto at = images.place(i, false);
    const i64 position = (at.z * images.y.size + at.y) * images.x.size + at.x;
    decltype(widen(*grad)) total = 0;
    images.readers(at, [&](i64 offset, i64 d, i64 h, i64 w) {
      if (images.chosen(d, h, w, Index(choices[offset])) == position) total += widen(grad[offset]);
    });
    store(out[i], total);
  }
};

template <class Index, class T, class Choice>
struct MaxPoolSelect {
  T* out;
  const T* input;
  const Choice* choices;
  Images<Index> images;

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= images.count) return;
    decltype(widen(*input)) value = 0;
    images.elements(images.place(i, true), [&](i64 offset, i64 place) {
      if (place == i64(choices[i])) value = widen(input[offset]);
    });
    store(out[i], value);
  }
};

template <class Index, class T, class Choice>
struct MaxPoolIndices {
  T* out;
  const void* unused;
  const Choice* choices;
  Images<Index> images;

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= images.count) return;
    const auto at = images.place(i, true);
    const i64 position = images.chosen(at.z, at.y, at.x, Index(choices[i]));
    out[i] = position < 0 ? 0 : position;
  }
};

template <class Index, class T, class Choice>
struct AveragePool {
  T* out;
  const T* input;
  const Choice* unused;
  Images<Index> images;

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= images.count) return;
    const auto at = images.place(i, true);
    decltype(widen(*input)) total = 0;
    images.elements(at, [&](i64 offset, i64) { total += widen(input[offset]); });
    store(out[i], total / images.divisor(at.z, at.y, at.x));
  }
};

template <class Index, class T, class Choice>
struct AveragePoolBackward {
  T* out;
  const T* grad;
  const Choice* unused;
  Images<Index> images;

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= images.count) return;
    decltype(widen(*grad)) total = 0;
    images.readers(images.place(i, false), [&](i64 offset, i64 d, i64 h, i64 w) {
      total += widen(grad[offset]) / images.divisor(d, h, w);
    });
    store(out[i], total);
  }
};

}  // namespace ef
