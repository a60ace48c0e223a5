// Batch and group normalisation of float32, channels-last or row-major. Forward and backward each make one
// pass that sums and one that writes. Both subtract a centre first, so a large mean costs no precision.
#include "cpu/nn/normalization.h"

using namespace ef;

namespace {

// The data is `size` floats, in which each of the `channels` has `inner` neighbours, over and over.
// Long runs of one channel are planes, and `width` is `channels`. Otherwise the data is cut into rows of
// `width`, a multiple of channels * inner, so that any number of channels fills whole vectors.
struct Layout {
  EF_FIELDS(i64 size, channels, inner, planes, width;
            i64 chunks;)  // sums are taken in this many parts, whatever the thread count

  EF_INLINE i64 repeat() const { return planes ? 1 : inner; }  // neighbouring columns of one channel
  EF_INLINE i64 period() const { return channels * repeat(); }
};

// Arrays of `width` columns in the caller's scratch memory.
struct Scratch {
  float *centre, *scale, *shift, *grad_scale;
  double* sums;  // three arrays for each chunk

  Scratch(void* memory, i64 width)
      : centre((float*)memory), scale(centre + width), shift(scale + width), grad_scale(shift + width),
        sums((double*)(grad_scale + width)) {}
};

// Turns one value a channel into one value a column.
void spread(const Layout& layout, float* values) {
  const i64 repeat = layout.repeat(), period = layout.period();
  for (i64 c = layout.channels - 1; repeat > 1 && c >= 0; --c)
    for (i64 i = repeat - 1; i >= 0; --i) values[c * repeat + i] = values[c];
  for (i64 start = period; start < layout.width; start += period)
    for (i64 i = 0; i < period; ++i) values[start + i] = values[i];
}

// With d = x - centre: the sums of d, of d * d or d * grad, and of grad. The variance is a difference of
// the first two, which is why they are then formed in double.
template <class T, bool GRAD>
EF_INLINE void add_terms(const float* x, const float* grad, i64 at, float centre, T& ds, T& products,
                         T& grads) {
  const T d = T(x[at]) - T(centre);
  ds += d;
  products += d * (GRAD ? T(grad[at]) : d);
  if (GRAD) grads += grad[at];
}

// Adds ROWS rows, `apart` floats apart and `length` long, to the sums of their columns.
template <class T, bool GRAD, int ROWS>
EF_INLINE void add_rows(const float* x, const float* grad, i64 start, i64 apart, i64 length,
                        const float* centre, double* sums, i64 width) {
#pragma GCC ivdep
  for (i64 column = 0; column < length; ++column) {
    T ds = -0.0, products = -0.0, grads = -0.0;  // adding to -0 is no operation
    for (int row = 0; row < ROWS; ++row)
      add_terms<T, GRAD>(x, grad, start + row * apart + column, centre[column], ds, products, grads);
    sums[column] += ds;
    sums[width + column] += products;
    if (GRAD) sums[2 * width + column] += grads;
  }
}

template <class T, bool GRAD>
void sum_rows(const Layout layout, const Scratch scratch, const float* x, const float* grad, i64 chunk) {
  const i64 width = layout.width, rows = ceil_div(layout.size, width);
  const i64 begin = rows * chunk / layout.chunks * width;
  const i64 end = lesser(rows * (chunk + 1) / layout.chunks * width, layout.size);
  double* sums = scratch.sums + chunk * 3 * width;
  for (i64 i = 0; i < 3 * width; ++i) sums[i] = 0;
  // A row from each quarter: four steady streams, and a quarter of the updates to the sums.
  const i64 quarter = (end - begin) / width / 4 * width;
  for (i64 start = begin; start < begin + quarter; start += width)
    add_rows<T, GRAD, 4>(x, grad, start, quarter, width, scratch.centre, sums, width);
  for (i64 start = begin + 4 * quarter; start < end; start += width)
    add_rows<T, GRAD, 1>(x, grad, start, 0, lesser(width, end - start), scratch.centre, sums, width);
}

template <class T, bool GRAD>
void sum_planes(const Layout layout, const Scratch scratch, const float* x, const float* grad, i64 task) {
  constexpr i64 STRETCH = 512;
  const i64 channels = layout.channels, chunk = task / channels, c = task % channels;
  const i64 images = layout.size / (channels * layout.inner);
  const float centre = scratch.centre[c];
  double totals[3] = {};
  for (i64 image = images * chunk / layout.chunks; image < images * (chunk + 1) / layout.chunks; ++image) {
    const i64 plane = (image * channels + c) * layout.inner, end = plane + layout.inner;
    for (i64 start = plane; start < end; start += STRETCH) {
      const i64 stop = lesser(start + STRETCH, end);
      T ds = 0, products = 0, grads = 0;
#pragma omp simd reduction(+ : ds, products, grads)
      for (i64 at = start; at < stop; ++at) add_terms<T, GRAD>(x, grad, at, centre, ds, products, grads);
      totals[0] += ds, totals[1] += products, totals[2] += grads;
    }
  }
  for (int k = 0; k < 3; ++k) scratch.sums[(chunk * 3 + k) * channels + c] = totals[k];
}

// Leaves the k-th sum of channel c in sums[k * width + c]. The centres are given by column.
template <class T, bool GRAD>
void sum_channels(const Layout layout, const Scratch scratch, const float* x, const float* grad,
                  int threads) {
  const i64 tasks = layout.chunks * (layout.planes ? layout.channels : 1), width = layout.width;
  parallel_for(tasks, ceil_div(GRAIN * tasks, layout.size), threads, [=](i64 begin, i64 end) {
    for (i64 task = begin; task < end; ++task)
      (layout.planes ? sum_planes<T, GRAD> : sum_rows<T, GRAD>)(layout, scratch, x, grad, task);
  });
  const i64 repeat = layout.repeat(), period = layout.period();
  for (double* sums = scratch.sums; sums < scratch.sums + (2 + GRAD) * width; sums += width) {
    for (i64 chunk = 1; chunk < layout.chunks; ++chunk)
      for (i64 i = 0; i < width; ++i) sums[i] += sums[chunk * 3 * width + i];
    for (i64 start = period; start < width; start += period)
      for (i64 i = 0; i < period; ++i) sums[i] += sums[start + i];
    for (i64 c = 0; repeat > 1 && c < layout.channels; ++c) {
      sums[c] = sums[c * repeat];
      for (i64 i = 1; i < repeat; ++i) sums[c] += sums[c * repeat + i];
    }
  }
}

// out = (x - centre) * scale + shift [+ grad * grad_scale], with coefficients by column.
// `out` may be an input.
template <bool GRAD>
void transform(const Layout layout, const Scratch s, float* out, const float* x, const float* grad,
               int threads) {
  const i64 length = layout.planes ? layout.inner : layout.width;
  parallel_for(ceil_div(layout.size, length), ceil_div(GRAIN, length), threads, [=](i64 begin, i64 end) {
    const auto write = [&](i64 at, i64 count, vfloat centre, vfloat scale, vfloat shift, vfloat grad_scale) {
      const vfloat y = (load(x + at, count) - centre) * scale + shift;
      store(out + at, GRAD ? load(grad + at, count) * grad_scale + y : y, count);
    };
    for (i64 run = begin, c = begin % layout.channels; run < end;
         ++run, c = c + 1 < layout.channels ? c + 1 : 0) {
      const i64 start = run * length;
      if (layout.planes) {
        const vfloat centre = splat(s.centre[c]), scale = splat(s.scale[c]), shift = splat(s.shift[c]);
        const vfloat grad_scale = splat(GRAD ? s.grad_scale[c] : 0);
        for_each_vector(length,
                        [&](i64 i, i64 count) { write(start + i, count, centre, scale, shift, grad_scale); });
      } else {
        for_each_vector(lesser(length, layout.size - start), [&](i64 i, i64 count) {
          const vfloat grad_scale = GRAD ? load(s.grad_scale + i, count) : vfloat{};
          write(start + i, count, load(s.centre + i, count), load(s.scale + i, count),
                load(s.shift + i, count), grad_scale);
        });
      }
    }
  });
}

// Starts the sums of the forward pass, about each channel's first value.
void sum_about_first(const Layout& layout, const Scratch& s, const float* x, int threads) {
  for (i64 c = 0; c < layout.channels; ++c) {
    const float first = x[c * layout.inner];
    s.centre[c] = first - first == 0 ? first : 0;  // an infinite centre would make an infinite mean NaN
  }
  spread(layout, s.centre);
  sum_channels<double, false>(layout, s, x, nullptr, threads);
}

// In group normalisation a `Layout` is one sample's. Each worker has its own scratch memory, and takes
// whole samples, which stay in its cache between the passes. A lone worker has the whole team.
struct Samples {
  EF_FIELDS(i64 count, groups, most_workers, scratch_doubles;)

  EF_INLINE i64 workers(i64 size, int threads) const {
    const bool uneven = count % threads && count < 4 * threads;
    return uneven && size >= threads * GRAIN ? 1 : lesser(threads, most_workers);
  }
};

template <class Body>
void for_each_sample(const Layout& layout, const Samples samples, double* memory, int threads, Body body) {
  const i64 workers = samples.workers(layout.size, threads);
  parallel_for(workers, 1, threads, [&](i64 worker, i64 end) {
    const Scratch s(memory + worker * samples.scratch_doubles, layout.width);
    for (i64 n = samples.count * worker / workers; n < samples.count * end / workers; ++n)
      body(s, n, workers > 1 ? 1 : threads);
  });
}

}  // namespace

EF_RECORD(norm, Layout)
EF_RECORD(norm, Samples)
EF_EXPORT(i64, norm_scratch_doubles, const Layout* layout) {
  return (2 + 3 * layout->chunks) * layout->width;
}

// In training `mean` and the biased `variance` are written; otherwise they are read.
// Weight and bias may be null.
EF_EXPORT(int, batch_norm, const Layout* layout, void* memory, float* out, const float* x,
          const float* weight, const float* bias, float* mean, float* variance, double eps, int training,
          int threads) {
  const Scratch s(memory, layout->width);
  const i64 channels = layout->channels;
  const double count = layout->size / channels;
  if (training) {
    sum_about_first(*layout, s, x, threads);
    for (i64 c = 0; c < channels; ++c) {
      const double offset = s.sums[c] / count, exact = s.centre[c * layout->repeat()] + offset;
      mean[c] = exact;
      variance[c] = at_least(s.sums[layout->width + c] / count - offset * offset, 0);
      s.sums[c] = exact - mean[c];
    }
    if (!all_moderate(variance, channels, eps)) return true;
  }
  for (i64 c = 0; c < channels; ++c) {
    s.centre[c] = mean[c];
    s.scale[c] = (weight ? weight[c] : 1) * inverse_deviation(variance[c], eps);
    s.shift[c] = (bias ? bias[c] : 0) - (training ? float(s.sums[c]) * s.scale[c] : 0);
  }
  for (float* values = s.centre; values <= s.shift; values += layout->width) spread(*layout, values);
  transform<false>(*layout, s, out, x, nullptr, threads);
  return false;
}

// The weight and each of the three gradients may be null.
EF_EXPORT(int, batch_norm_backward, const Layout* layout, void* memory, float* grad_x, float* grad_weight,
          float* grad_bias, const float* grad, const float* x, const float* weight, const float* mean,
          const float* variance, double eps, int training, int threads) {
  if (training && !all_moderate(variance, layout->channels, eps)) return true;
  const Scratch s(memory, layout->width);
  const i64 channels = layout->channels, width = layout->width;
  const double count = layout->size / channels;
  if (training || grad_weight || grad_bias) {
    for (i64 c = 0; c < channels; ++c) s.centre[c] = mean[c];
    spread(*layout, s.centre);
    sum_channels<float, true>(*layout, s, x, grad, threads);
    for (i64 c = 0; c < channels; ++c) {
      const double invstd = inverse_deviation(variance[c], eps), grads = s.sums[2 * width + c];
      const double rounding = training ? s.sums[c] / count : 0;  // of the saved mean
      const double products = (s.sums[width + c] - rounding * grads) * invstd;
      const double gain = (weight ? weight[c] : 1) * invstd, slope = -gain * invstd * products / count;
      if (grad_weight) grad_weight[c] = products;
      if (grad_bias) grad_bias[c] = grads;
      s.grad_scale[c] = gain, s.scale[c] = slope, s.shift[c] = -gain * grads / count - rounding * slope;
    }
  }
  if (!grad_x) return false;
  if (training) {
    for (float* values = s.scale; values <= s.grad_scale; values += width) spread(*layout, values);
    transform<true>(*layout, s, grad_x, x, grad, threads);
    return false;
  }
  for (i64 c = 0; c < channels; ++c)
    s.scale[c] = (weight ? weight[c] : 1) * inverse_deviation(variance[c], eps);
  spread(*layout, s.scale);
  for (i64 i = 0; i < width; ++i) s.centre[i] = s.shift[i] = 0;
  transform<false>(*layout, s, grad_x, grad, nullptr, threads);
  return false;
}

// Weight and bias may be null. `mean` and the biased `variance` have a value for each sample and group.
EF_EXPORT(int, group_norm, const Layout* layout, const Samples* samples, double* memory, float* out,
          const float* x, const float* weight, const float* bias, float* mean, float* variance, double eps,
          int threads) {
  const i64 groups = samples->groups, members = layout->channels / groups, size = layout->size;
  const double count = size / layout->channels;
  for_each_sample(*layout, *samples, memory, threads, [&](const Scratch& s, i64 n, int team) {
    sum_about_first(*layout, s, x + n * size, team);
    for (i64 group = 0; group < groups; ++group) {
      const i64 first = group * members, end = first + members, slot = n * groups + group;
      double exact = 0, squares = 0;
      for (i64 c = first; c < end; ++c) {
        const double offset = s.sums[c] / count;
        squares += at_least(s.sums[layout->width + c] / count - offset * offset, 0);
        exact += s.sums[c] = s.centre[c * layout->repeat()] + offset;
      }
      exact /= members;
      for (i64 c = first; c < end; ++c) squares += (s.sums[c] - exact) * (s.sums[c] - exact);
      mean[slot] = exact, variance[slot] = squares / members;
      for (i64 c = first; c < end; ++c) {
        s.centre[c] = mean[slot];
        s.scale[c] = (weight ? weight[c] : 1) * inverse_deviation(variance[slot], eps);
        s.shift[c] = (bias ? bias[c] : 0) - float(exact - mean[slot]) * s.scale[c];
      }
    }
    if (!all_moderate(variance + n * groups, groups, eps)) {
      for (i64 group = 0; group < groups; ++group) variance[n * groups + group] = UNWRITTEN;
      return;
    }
    for (float* values = s.centre; values <= s.shift; values += layout->width) spread(*layout, values);
    transform<false>(*layout, s, out + n * size, x + n * size, nullptr, team);
  });
  return any_unwritten(variance, samples->count * groups);
}

// `parts` has room for each sample's share of the weight's and the bias's gradient. The weight and each of
// the three gradients may be null.
EF_EXPORT(int, group_norm_backward, const Layout* layout, const Samples* samples, double* memory,
          float* parts, float* grad_x, float* grad_weight, float* grad_bias, const float* grad,
          const float* x, const float* weight, const float* mean, const float* variance, double eps,
          int threads) {
  if (!all_moderate(variance, samples->count * samples->groups, eps)) return true;
  const i64 channels = layout->channels, width = layout->width, size = layout->size;
  const i64 groups = samples->groups, members = channels / groups;
  const double count = size / groups;
  for_each_sample(*layout, *samples, memory, threads, [&](const Scratch& s, i64 n, int team) {
    for (i64 group = 0; group < groups; ++group)
      for (i64 c = group * members; c < (group + 1) * members; ++c) s.centre[c] = mean[n * groups + group];
    spread(*layout, s.centre);
    sum_channels<float, true>(*layout, s, x + n * size, grad + n * size, team);
    for (i64 group = 0; group < groups; ++group) {
      const i64 first = group * members, end = first + members;
      const double invstd = inverse_deviation(variance[n * groups + group], eps);
      double rounding = 0, all_grads = 0, all_products = 0;
      for (i64 c = first; c < end; ++c) rounding += s.sums[c];
      rounding /= count;  // of the saved mean
      for (i64 c = first; c < end; ++c) {
        const double grads = s.sums[2 * width + c];
        const double products = (s.sums[width + c] - rounding * grads) * invstd;
        const double gain = (weight ? weight[c] : 1) * invstd;
        parts[2 * n * channels + c] = products, parts[(2 * n + 1) * channels + c] = grads;
        all_grads += gain * grads, all_products += gain * products, s.grad_scale[c] = gain;
      }
      const double slope = -invstd * all_products / count, shift = -all_grads / count - rounding * slope;
      for (i64 c = first; c < end; ++c) s.scale[c] = slope, s.shift[c] = shift;
    }
    if (!grad_x) return;
    for (float* values = s.scale; values <= s.grad_scale; values += width) spread(*layout, values);
    transform<true>(*layout, s, grad_x + n * size, x + n * size, grad + n * size, team);
  });
  if (!grad_weight && !grad_bias) return false;
  double* totals = Scratch(memory, width).sums;
  for (i64 i = 0; i < 2 * channels; ++i) totals[i] = 0;
  for (i64 n = 0; n < samples->count; ++n)
    for (i64 i = 0; i < 2 * channels; ++i) totals[i] += parts[2 * n * channels + i];
  for (i64 c = 0; c < channels; ++c) {
    if (grad_weight) grad_weight[c] = totals[c];
    if (grad_bias) grad_bias[c] = totals[channels + c];
  }
  return false;
}
