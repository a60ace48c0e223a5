// Batch and group normalisation, channels-last or row-major. Forward and backward each make one pass that
// sums and one that writes. Both subtract a centre first, so a large mean costs no precision.
// Measured statistics and the parameters' gradients have the type that is computed in.
#include "cpu/nn/normalization.h"

using namespace ef;

namespace {

// The data is `size` elements, in which each of the `channels` has `inner` neighbours, over and over.
// Long runs of one channel are planes, and `width` is `channels`. Otherwise the data is cut into rows of
// `width`, a multiple of channels * inner, so that any number of channels fills whole vectors.
struct Layout {
  EF_FIELDS(i64 size, channels, inner, planes, width;
            i64 chunks;)  // sums are taken in this many parts, whatever the thread count

  EF_INLINE i64 repeat() const { return planes ? 1 : inner; }  // neighbouring columns of one channel
  EF_INLINE i64 period() const { return channels * repeat(); }
};

constexpr i64 LINE = 64;
constexpr i64 STACK_DOUBLES = 6144;  // scratch memory up to this size need not be given

// Arrays of `width` columns in scratch memory.
template <class R>
struct Scratch {
  R *centre, *scale, *shift, *grad_scale;
  double* sums;  // three arrays for each chunk

  Scratch(void* memory, i64 width)
      : centre((R*)((u64(memory) + LINE - 1) & -LINE)), scale(centre + width), shift(scale + width),
        grad_scale(shift + width), sums((double*)(grad_scale + width)) {}
};

// Turns one value a channel into one value a column, in each of the arrays from `first` to `last`.
template <class R>
__attribute__((noinline)) void spread(const Layout& layout, R* first, R* last) {
  const i64 repeat = layout.repeat(), period = layout.period();
  for (R* values = first; values <= last; values += layout.width) {
    for (i64 c = layout.channels - 1; repeat > 1 && c >= 0; --c) {
      const Vector<R*> value = all<R*>(values[c]);
      each_vector<R*>(repeat, [=](i64 i, i64 count) { put(values + c * repeat + i, value, count); });
    }
    for (i64 done = period; done < layout.width; done *= 2)
      __builtin_memcpy(values + done, values, lesser(done, layout.width - done) * sizeof(R));
  }
}

// Adds ROWS rows to the sums of their columns. With d = x - centre those are of d, of d * d or d * grad, and
// of grad. The variance is a difference of the first two, which is why they are then formed in double.
template <class T, bool GRAD, int ROWS, class R>
__attribute__((noinline)) void add_columns(const R* const* xs, const R* const* gs, i64 length,
                                           const R* centre, double* sums, i64 width) {
  const R *x[ROWS], *grad[ROWS];
  for (int row = 0; row < ROWS; ++row) x[row] = xs[row], grad[row] = gs[row];
  EF_INDEPENDENT
  for (i64 column = 0; column < length; ++column) {
    T ds = -0.0, products = -0.0, grads = -0.0;  // adding to -0 is no operation
    for (int row = 0; row < ROWS; ++row) {
      const T d = T(x[row][column]) - T(centre[column]);
      ds += d, products += d * (GRAD ? T(grad[row][column]) : d);
      if (GRAD) grads += grad[row][column];
    }
    sums[column] += ds;
    sums[width + column] += products;
    if (GRAD) sums[2 * width + column] += grads;
  }
}

template <bool GRAD, int ROWS, class P, class R = Real<P>>
void add_rows(P x, P grad, i64 apart, i64 length, const R* centre, double* sums, i64 width) {
  constexpr i64 PIECE = 512;
  alignas(LINE) R room[2][ROWS][PIECE];
  for (i64 start = 0; start < length; start += PIECE) {
    const i64 count = lesser(PIECE, length - start);
    const R *xs[ROWS], *gs[ROWS] = {};
#pragma GCC unroll 1
    for (int row = 0; row < ROWS; ++row) {
      xs[row] = staged(x + row * apart + start, count, room[0][row]);
      if (GRAD) gs[row] = staged(grad + row * apart + start, count, room[1][row]);
    }
    if constexpr (GRAD) add_columns<R, true, ROWS>(xs, gs, count, centre + start, sums + start, width);
    else add_columns<double, false, ROWS>(xs, gs, count, centre + start, sums + start, width);
  }
}

template <bool GRAD, class P>
void sum_rows(const Layout layout, const Scratch<Real<P>> scratch, P x, P grad, i64 chunk) {
  const i64 width = layout.width, rows = ceil_div(layout.size, width);
  const i64 begin = rows * chunk / layout.chunks * width;
  const i64 end = lesser(rows * (chunk + 1) / layout.chunks * width, layout.size);
  double* sums = scratch.sums + chunk * 3 * width;
  __builtin_memset(sums, 0, (2 + GRAD) * width * sizeof(double));
  // A row from each quarter: four steady streams, and a quarter of the updates to the sums.
  const i64 quarter = (end - begin) / width / 4 * width;
  for (i64 at = begin; at < begin + quarter; at += width)
    add_rows<GRAD, 4>(x + at, grad + at, quarter, width, scratch.centre, sums, width);
  for (i64 at = begin + 4 * quarter; at < end; at += width)
    add_rows<GRAD, 1>(x + at, grad + at, 0, lesser(width, end - at), scratch.centre, sums, width);
}

// The same three sums. A stretch's squares are taken about its own mean, and moved to the centre in double.
template <bool GRAD, class P>
void sum_planes(const Layout layout, const Scratch<Real<P>> scratch, P x, P grad, i64 task) {
  constexpr i64 STRETCH = 2048;
  const i64 channels = layout.channels, chunk = task / channels, c = task % channels;
  const i64 images = layout.size / (channels * layout.inner);
  const Real<P> centre = scratch.centre[c];
  double totals[3] = {};
  for (i64 image = images * chunk / layout.chunks; image < images * (chunk + 1) / layout.chunks; ++image) {
    const i64 plane = (image * channels + c) * layout.inner, end = plane + layout.inner;
    for (i64 at = plane; at < end; at += STRETCH) {
      const i64 length = lesser(STRETCH, end - at);
      if constexpr (GRAD) {
        double parts[3];
        add_up<P>(parts, length, [=](Vector<P>* sums, i64 i, i64 count) {
          const Vector<P> d = get(x + at + i, count, centre) - centre, g = get(grad + at + i, count);
          sums[0] += d, sums[1] += d * g, sums[2] += g;
        });
        for (int k = 0; k < 3; ++k) totals[k] += parts[k];
      } else {
        const Real<P> own = sum_of(x + at, length) / length;
        const double apart = double(own) - centre;
        double parts[2];
        moments_about(parts, x + at, length, own);
        totals[0] += parts[0] + length * apart,
            totals[1] += parts[1] + (2 * parts[0] + length * apart) * apart;
      }
    }
  }
  for (int k = 0; k < 3; ++k) scratch.sums[(chunk * 3 + k) * channels + c] = totals[k];
}

__attribute__((noinline)) void gather_sums(const Layout layout, double* first, int count) {
  const i64 repeat = layout.repeat(), period = layout.period(), width = layout.width;
  for (double* sums = first; sums < first + count * width; sums += width) {
    for (i64 chunk = 1; chunk < layout.chunks; ++chunk)
      for (i64 i = 0; i < width; ++i) sums[i] += sums[chunk * 3 * width + i];
    for (i64 start = period; start < width; start += period)
      for (i64 i = 0; i < period; ++i) sums[i] += sums[start + i];
    for (i64 c = 0; repeat > 1 && c < layout.channels; ++c) sums[c] = sum_of(sums + c * repeat, repeat);
  }
}

// Leaves the k-th sum of channel c in sums[k * width + c]. The centres, given by channel, are spread.
template <bool GRAD, class P>
__attribute__((noinline)) void sum_channels(const Layout layout, const Scratch<Real<P>> scratch, P x, P grad,
                                            int threads) {
  const i64 tasks = layout.chunks * (layout.planes ? layout.channels : 1);
  spread(layout, scratch.centre, scratch.centre);
  parallel_for(tasks, ceil_div(GRAIN * tasks, layout.size), threads, [=](i64 begin, i64 end) {
    for (i64 task = begin; task < end; ++task)
      (layout.planes ? sum_planes<GRAD, P> : sum_rows<GRAD, P>)(layout, scratch, x, grad, task);
  });
  gather_sums(layout, scratch.sums, 2 + GRAD);
}

// out = (x - centre) * scale + shift [+ grad * grad_scale]. `out` may be an input. The coefficients are given
// by channel, but for the centres of a gradient, which its sums have spread.
template <bool GRAD, class P>
__attribute__((noinline)) void transform(const Layout layout, const Scratch<Real<P>> s, P out, P x, P grad,
                                         int threads) {
  using V = Vector<P>;
  spread(layout, GRAD ? s.scale : s.centre, GRAD ? s.grad_scale : s.shift);
  const i64 length = layout.planes ? layout.inner : layout.width;
  parallel_for(ceil_div(layout.size, length), ceil_div(GRAIN, length), threads, [=](i64 begin, i64 end) {
    const auto write = [&](i64 at, i64 count, V centre, V scale, V shift, V grad_scale) {
      const V y = (get(x + at, count) - centre) * scale + shift;
      put(out + at, GRAD ? get(grad + at, count) * grad_scale + y : y, count);
    };
    for (i64 run = begin, c = begin % layout.channels; run < end;
         ++run, c = c + 1 < layout.channels ? c + 1 : 0) {
      const i64 start = run * length;
      if (layout.planes) {
        const V centre = all<P>(s.centre[c]), scale = all<P>(s.scale[c]), shift = all<P>(s.shift[c]);
        const V grad_scale = all<P>(GRAD ? s.grad_scale[c] : 0);
        each_vector<P>(length,
                       [&](i64 i, i64 count) { write(start + i, count, centre, scale, shift, grad_scale); });
      } else {
        each_vector<P>(lesser(length, layout.size - start), [&](i64 i, i64 count) {
          write(start + i, count, get(s.centre + i, count), get(s.scale + i, count), get(s.shift + i, count),
                GRAD ? get(s.grad_scale + i, count) : V{});
        });
      }
    }
  });
}

// A value for each channel: the elements of `from`, or `otherwise` if that is null.
template <class P>
__attribute__((noinline)) void fetch(Real<P>* to, P from, i64 size, Real<P> otherwise = 0) {
  each_vector<P, false>(size,
                        [=](i64 i, i64 n) { put(to + i, from ? get(from + i, n) : all<P>(otherwise), n); });
}

// Starts the sums of the forward pass, about each channel's first value.
template <class P>
__attribute__((noinline)) void sum_about_first(const Layout& layout, const Scratch<Real<P>>& s, P x,
                                               int threads) {
  for (i64 c = 0; c < layout.channels; ++c) {
    const Real<P> first = get_one(x + c * layout.inner);
    s.centre[c] = first - first == 0 ? first : 0;  // an infinite centre would make an infinite mean NaN
  }
  sum_channels<false>(layout, s, x, x, threads);
}

template <class R>
__attribute__((noinline)) void divide_by_deviations(R* __restrict values, const R* __restrict variance,
                                                    i64 size, double eps) {
  if (all_moderate(variance, size, eps))
    for (i64 c = 0; c < size; ++c) values[c] /= sqrt(variance[c] + R(eps));
  else
    for (i64 c = 0; c < size; ++c) values[c] *= inverse_deviation(variance[c], eps);
}

// The operands of one call, which lacks some.
template <class P>
struct Operands {
  P out, x, grad, weight, bias, mean, variance;
  Real<P>*grad_weight, *grad_bias;
};

// `types` are those of x, grad, weight, bias, mean and variance. `out` has that of x.
template <class Body>
EF_INLINE bool with_operands(const Types& t, void* out, const void* x, const void* grad, const void* weight,
                             const void* bias, const void* mean, const void* variance, void* grad_weight,
                             void* grad_bias, Body body) {
  return with_pointers(t, [&](auto kind) {
    using P = decltype(kind);
    return body(Operands<P>{pointer<P>(out, t[0]), pointer<P>(x, t[0]), pointer<P>(grad, t[1]),
                            pointer<P>(weight, t[2]), pointer<P>(bias, t[3]), pointer<P>(mean, t[4]),
                            pointer<P>(variance, t[5]), (Real<P>*)grad_weight, (Real<P>*)grad_bias});
  });
}

// A measured statistic.
template <class P>
EF_INLINE Real<P>* measured(P values) {
  if constexpr (__is_same(P, Mixed)) return static_cast<float*>(values.data);
  else return values;
}

template <class P, class R = Real<P>>
bool normalise_batch(const Layout& layout, void* memory, const Operands<P>& o, double eps, bool training,
                     int threads) {
  const Scratch<R> s(memory, layout.width);
  const i64 channels = layout.channels;
  if (training) {
    const double count = layout.size / channels;
    R *mean = measured(o.mean), *variance = measured(o.variance);
    sum_about_first(layout, s, o.x, threads);
    for (i64 c = 0; c < channels; ++c) {
      const double centre = s.centre[c * layout.repeat()], offset = s.sums[c] / count;
      mean[c] = centre + offset;
      variance[c] = not_negative(s.sums[layout.width + c] / count - offset * offset);
      s.sums[c] = (centre - mean[c]) + offset;
    }
    if (!all_moderate(variance, channels, eps)) return true;
  }
  fetch(s.scale, o.weight, channels, 1);
  divide_by_deviations(s.scale, staged(o.variance, channels, s.shift), channels, eps);
  fetch(s.centre, o.mean, channels), fetch(s.shift, o.bias, channels);
  for (i64 c = 0; training && c < channels; ++c) s.shift[c] -= R(s.sums[c]) * s.scale[c];
  transform<false>(layout, s, o.out, o.x, o.x, threads);
  return false;
}

template <class P, class R = Real<P>>
bool differentiate_batch(const Layout& layout, void* memory, const Operands<P>& o, double eps, bool training,
                         int threads) {
  const i64 channels = layout.channels, width = layout.width;
  if (training && !all_moderate(measured(o.variance), channels, eps)) return true;
  const Scratch<R> s(memory, width);
  const double count = layout.size / channels;
  fetch(s.grad_scale, o.weight, channels, 1), fetch(s.shift, o.variance, channels);
  if (training || o.grad_weight || o.grad_bias) {
    fetch(s.centre, o.mean, channels);
    sum_channels<true>(layout, s, o.x, o.grad, threads);
    for (i64 c = 0; c < channels; ++c) {
      const double invstd = inverse_deviation(s.shift[c], eps), grads = s.sums[2 * width + c];
      const double rounding = training ? s.sums[c] / count : 0;  // of the saved mean
      const double products = (s.sums[width + c] - rounding * grads) * invstd;
      const double gain = s.grad_scale[c] * invstd, slope = -gain * invstd * products / count;
      if (o.grad_weight) o.grad_weight[c] = products;
      if (o.grad_bias) o.grad_bias[c] = grads;
      if (!training) continue;
      s.grad_scale[c] = gain, s.scale[c] = slope, s.shift[c] = -gain * grads / count - rounding * slope;
    }
  }
  if (o.out && training) {
    transform<true>(layout, s, o.out, o.x, o.grad, threads);
  } else if (o.out) {
    divide_by_deviations(s.grad_scale, s.shift, channels, eps);
    for (i64 c = 0; c < channels; ++c) s.scale[c] = s.grad_scale[c], s.centre[c] = s.shift[c] = 0;
    transform<false>(layout, s, o.out, o.grad, o.grad, threads);
  }
  return false;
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

template <class R, class Body>
void for_each_sample(const Layout& layout, const Samples samples, double* memory, int threads, Body body) {
  const i64 workers = samples.workers(layout.size, threads);
  parallel_for(workers, 1, threads, [&](i64 worker, i64 end) {
    const Scratch<R> s(memory + worker * samples.scratch_doubles, layout.width);
    for (i64 n = samples.count * worker / workers; n < samples.count * end / workers; ++n)
      body(s, n, workers > 1 ? 1 : threads);
  });
}

template <class P, class R = Real<P>>
bool normalise_groups(const Layout& layout, const Samples& samples, double* memory, const Operands<P>& o,
                      double eps, int threads) {
  const i64 groups = samples.groups, members = layout.channels / groups, size = layout.size;
  const double count = size / layout.channels;
  R *mean = measured(o.mean), *variance = measured(o.variance);
  for_each_sample<R>(layout, samples, memory, threads, [&](const Scratch<R>& s, i64 n, int team) {
    sum_about_first(layout, s, o.x + n * size, team);
    fetch(s.scale, o.weight, layout.channels, 1), fetch(s.shift, o.bias, layout.channels);
    for (i64 group = 0; group < groups; ++group) {
      const i64 first = group * members, end = first + members, slot = n * groups + group;
      const double base = s.centre[first * layout.repeat()];
      double above = 0, squares = 0;
      for (i64 c = first; c < end; ++c) {
        const double offset = s.sums[c] / count;
        squares += not_negative(s.sums[layout.width + c] / count - offset * offset);
        above += s.sums[c] = (s.centre[c * layout.repeat()] - base) + offset;
      }
      above /= members;
      for (i64 c = first; c < end; ++c) squares += (s.sums[c] - above) * (s.sums[c] - above);
      mean[slot] = base + above, variance[slot] = squares / members;
      const R rest = (base - mean[slot]) + above, invstd = inverse_deviation(variance[slot], eps);
      for (i64 c = first; c < end; ++c)
        s.centre[c] = mean[slot], s.scale[c] *= invstd, s.shift[c] -= rest * s.scale[c];
    }
    if (all_moderate(variance + n * groups, groups, eps))
      transform<false>(layout, s, o.out + n * size, o.x + n * size, o.x, team);
    else
      for (i64 group = 0; group < groups; ++group) variance[n * groups + group] = UNWRITTEN;
  });
  return any_unwritten(variance, samples.count * groups);
}

template <class P, class R = Real<P>>
bool differentiate_groups(const Layout& layout, const Samples& samples, double* memory, void* room,
                          const Operands<P>& o, double eps, int threads) {
  const R *mean = measured(o.mean), *variance = measured(o.variance);
  if (!all_moderate(variance, samples.count * samples.groups, eps)) return true;
  const i64 channels = layout.channels, width = layout.width, size = layout.size;
  const i64 groups = samples.groups, members = channels / groups;
  const double count = size / groups;
  R* parts = static_cast<R*>(room);
  for_each_sample<R>(layout, samples, memory, threads, [&](const Scratch<R>& s, i64 n, int team) {
    for (i64 group = 0; group < groups; ++group)
      for (i64 c = group * members; c < (group + 1) * members; ++c) s.centre[c] = mean[n * groups + group];
    sum_channels<true>(layout, s, o.x + n * size, o.grad + n * size, team);
    fetch(s.grad_scale, o.weight, channels, 1);
    for (i64 group = 0; group < groups; ++group) {
      const i64 first = group * members, end = first + members;
      const double invstd = inverse_deviation(variance[n * groups + group], eps);
      double rounding = 0, all_grads = 0, all_products = 0;
      for (i64 c = first; c < end; ++c) rounding += s.sums[c];
      rounding /= count;  // of the saved mean
      for (i64 c = first; c < end; ++c) {
        const double grads = s.sums[2 * width + c], gain = s.grad_scale[c] * invstd;
        const double products = (s.sums[width + c] - rounding * grads) * invstd;
        parts[2 * n * channels + c] = products, parts[(2 * n + 1) * channels + c] = grads;
        all_grads += gain * grads, all_products += gain * products, s.grad_scale[c] = gain;
      }
      const double slope = -invstd * all_products / count, shift = -all_grads / count - rounding * slope;
      for (i64 c = first; c < end; ++c) s.scale[c] = slope, s.shift[c] = shift;
    }
    if (o.out) transform<true>(layout, s, o.out + n * size, o.x + n * size, o.grad + n * size, team);
  });
  if (!o.grad_weight && !o.grad_bias) return false;
  double* totals = Scratch<R>(memory, width).sums;
  for (i64 i = 0; i < 2 * channels; ++i) totals[i] = 0;
  for (i64 n = 0; n < samples.count; ++n)
    for (i64 i = 0; i < 2 * channels; ++i) totals[i] += parts[2 * n * channels + i];
  for (i64 c = 0; c < channels; ++c) {
    if (o.grad_weight) o.grad_weight[c] = totals[c];
    if (o.grad_bias) o.grad_bias[c] = totals[channels + c];
  }
  return false;
}

}  // namespace

EF_RECORD(norm, Layout)
EF_RECORD(norm, Samples)
EF_CONSTANT(NORM_STACK_DOUBLES, STACK_DOUBLES)

// `bytes` is the size of the type that is computed in.
EF_EXPORT(i64, norm_scratch_doubles, const Layout* layout, i64 bytes, int with_sums) {
  return (bytes / 2 + (with_sums ? 3 * layout->chunks : 0)) * layout->width + LINE / sizeof(double);
}

// In training `mean` and the biased `variance` are written; otherwise they are read.
// Weight and bias may be null.
EF_EXPORT(int, batch_norm, const Types* types, const Layout* layout, void* memory, void* out, const void* x,
          const void* weight, const void* bias, void* mean, void* variance, double eps, int training,
          int threads) {
  double stack[STACK_DOUBLES];
  return with_operands(*types, out, x, nullptr, weight, bias, mean, variance, nullptr, nullptr, [&](auto o) {
    return normalise_batch(*layout, memory ? memory : stack, o, eps, training, threads);
  });
}

// The weight and each of the three gradients may be null.
EF_EXPORT(int, batch_norm_backward, const Types* types, const Layout* layout, void* memory, void* grad_x,
          void* grad_weight, void* grad_bias, const void* grad, const void* x, const void* weight,
          const void* mean, const void* variance, double eps, int training, int threads) {
  double stack[STACK_DOUBLES];
  return with_operands(
      *types, grad_x, x, grad, weight, nullptr, mean, variance, grad_weight, grad_bias, [&](auto o) {
        return differentiate_batch(*layout, memory ? memory : stack, o, eps, training, threads);
      });
}

// Moves a running mean and variance, of the first two `types`, towards measured ones.
EF_KERNEL(update_running, const Types* types, void* running_mean, void* running_var, const void* mean,
          const void* variance, i64 size, double kept, double mean_share, double variance_share) {
  const Types& t = *types;
  with_pointer(t[0], [&](auto kind) {
    using P = decltype(kind);
    using R = Real<P>;
    for (int k = 0; k < 2; ++k) {
      const P running = pointer<P>(k ? running_var : running_mean, t[k]);
      const R *given = (const R*)(k ? variance : mean), share = k ? variance_share : mean_share;
      each_vector<P, false>(size, [=](i64 i, i64 count) {
        put(running + i, get(running + i, count) * R(kept) + get(given + i, count) * share, count);
      });
    }
  });
}

// Weight and bias may be null. `mean` and the biased `variance` have a value for each sample and group.
EF_EXPORT(int, group_norm, const Types* types, const Layout* layout, const Samples* samples, double* memory,
          void* out, const void* x, const void* weight, const void* bias, void* mean, void* variance,
          double eps, int threads) {
  double stack[STACK_DOUBLES];
  return with_operands(*types, out, x, nullptr, weight, bias, mean, variance, nullptr, nullptr, [&](auto o) {
    return normalise_groups(*layout, *samples, memory ? memory : stack, o, eps, threads);
  });
}

// `parts` has room for each sample's share of the weight's and the bias's gradient. The weight and each of
// the three gradients may be null.
EF_EXPORT(int, group_norm_backward, const Types* types, const Layout* layout, const Samples* samples,
          double* memory, void* parts, void* grad_x, void* grad_weight, void* grad_bias, const void* grad,
          const void* x, const void* weight, const void* mean, const void* variance, double eps,
          int threads) {
  double stack[STACK_DOUBLES];
  return with_operands(
      *types, grad_x, x, grad, weight, nullptr, mean, variance, grad_weight, grad_bias, [&](auto o) {
        return differentiate_groups(*layout, *samples, memory ? memory : stack, parts, o, eps, threads);
      });
}
