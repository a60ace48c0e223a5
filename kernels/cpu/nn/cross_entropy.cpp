// Losses of contiguous (samples, classes) scores against class labels. `weight` may be null.
#include "cpu/nn/softmax.h"

using namespace ef;

EF_ENUM(loss, Reduction, NONE, SUM, MEAN)

namespace {

struct Problem {
  EF_FIELDS(i64 samples, classes, ignore_index; Reduction reduction; double smoothing;)

  i64 grain() const { return GRAIN / 2 / (classes + 4 * LANES); }
  bool in_range(i64 label) const { return u64(label) < u64(classes); }
  bool counts(i64 label) const { return label != ignore_index && in_range(label); }

  // One more than the first sample whose label is out of range, or else 0.
  i64 stray(const i64* labels) const {
    for (i64 n = 0; n < samples; ++n)
      if (labels[n] != ignore_index && !in_range(labels[n])) return n + 1;
    return 0;
  }

  // Smoothing gives the labelled class this share of the probability, and every class the other.
  float own_share() const { return 1 - smoothing; }
  float even_share() const { return smoothing / classes; }

  double divisor(const i64* labels, const float* weight) const {
    if (reduction != MEAN) return 1;
    double sum = 0;
    for (i64 n = 0; n < samples; ++n)
      if (counts(labels[n])) sum += weight ? weight[labels[n]] : 1.f;
    return sum;
  }
};

struct Summary {
  float peak, log_sum, loss;
};

EF_INLINE vfloat load_weights(const float* weight, i64 i, i64 count) {
  return weight ? load(weight + i, count) : splat(1.f);
}

}  // namespace

EF_RECORD(loss, Problem)

// Returns `stray`, and writes nothing unless that is 0.
EF_EXPORT(i64, cross_entropy, const Problem* problem, float* out, Summary* summary, const float* scores,
          const i64* labels, const float* weight, int threads) {
  const Problem p = *problem;
  if (const i64 stray = p.stray(labels)) return stray;

  parallel_for(p.samples, p.grain(), threads, [=](i64 begin, i64 end) __attribute__((flatten)) {
    const Row row{p.classes};
    for (i64 n = begin; n < end; ++n) {
      const float* x = scores + n * p.classes;
      const vfloat peak = largest(row, x), log_sum = log(sum_exp(row, x, peak));
      const i64 label = labels[n];
      float loss = 0;
      if (p.counts(label)) {
        loss = (log_sum[0] - (x[label] - peak[0])) * (weight ? weight[label] : 1.f) * p.own_share();
        if (p.smoothing) {
          const float share = p.even_share();
          loss += total(row, [=](i64 i, i64 count) {
            const vfloat surprise = log_sum - (load(x + i, count) - peak);
            const vfloat term = surprise * share * load_weights(weight, i, count);
            return count == LANES ? term : lane_index() < i32(count) ? term : vfloat{};
          })[0];
        }
      }
      summary[n] = {peak[0], log_sum[0], loss};
    }
  });

  double sum = 0;
  for (i64 n = 0; n < p.samples; ++n) {
    if (p.reduction == NONE) out[n] = summary[n].loss;
    sum += summary[n].loss;
  }
  if (p.reduction != NONE) *out = sum / p.divisor(labels, weight);
  return 0;
}

EF_KERNEL(cross_entropy_backward, const Problem* problem, float* out, const float* grad, const float* scores,
          const Summary* summary, const i64* labels, const float* weight, int threads) {
  const Problem p = *problem;
  const float shared = *grad / p.divisor(labels, weight);
  const Row row{p.classes};
  // Only smoothing reads other classes' weights. One over the count of an absent class is infinite.
  const float* spread = p.smoothing ? weight : nullptr;
  const float all_weights = spread ? total(row, [=](i64 i, i64 count) { return load(spread + i, count); })[0]
                                   : float(p.classes);
  parallel_for(p.samples, p.grain(), threads, [=](i64 begin, i64 end) __attribute__((flatten)) {
    for (i64 n = begin; n < end; ++n) {
      const float* x = scores + n * p.classes;
      float* dx = out + n * p.classes;
      const i64 label = labels[n];
      const bool counts = p.counts(label);
      const float scale = !counts ? 0.f : p.reduction == NONE ? grad[n] : shared;
      const float own = scale * p.own_share() * (counts && weight ? weight[label] : 1.f);
      const float even = p.smoothing ? scale * p.even_share() : 0.f, all = own + even * all_weights;
      const Summary s = summary[n];
      row.each(0, row.size, [=](i64 i, i64 count) {
        const vfloat probability = exp(load(x + i, count, s.peak) - s.peak - s.log_sum);
        store(dx + i, probability * all - load_weights(spread, i, count) * even, count);
      });
      if (counts) dx[label] -= own;
    }
  });
}

// Returns `stray`, and writes nothing unless that is 0.
EF_EXPORT(i64, nll_loss, const Problem* problem, float* out, const float* scores, const i64* labels,
          const float* weight) {
  const Problem p = *problem;
  if (const i64 stray = p.stray(labels)) return stray;
  double sum = 0;
  for (i64 n = 0; n < p.samples; ++n) {
    const i64 label = labels[n];
    const double loss = p.counts(label) ? -(weight ? weight[label] : 1.) * scores[n * p.classes + label] : 0;
    if (p.reduction == NONE) out[n] = loss;
    sum += loss;
  }
  if (p.reduction != NONE) *out = sum / p.divisor(labels, weight);
  return 0;
}

EF_KERNEL(nll_loss_backward, const Problem* problem, float* out, const float* grad, const i64* labels,
          const float* weight, int threads) {
  const Problem p = *problem;
  const double divisor = p.divisor(labels, weight);
  parallel_for(p.samples, 4 * p.grain(), threads, [=](i64 begin, i64 end) {
    __builtin_memset(out + begin * p.classes, 0, (end - begin) * p.classes * sizeof(float));
    for (i64 n = begin; n < end; ++n)
      if (const i64 label = labels[n]; p.counts(label))
        out[n * p.classes + label] =
            -(weight ? weight[label] : 1.) * grad[p.reduction == NONE ? n : 0] / divisor;
  });
}
