// Cross entropy of contiguous float32 (samples, classes) scores against class labels. `weight` may be null.
#pragma once

#include "cuda/device.cuh"

namespace ef {

struct Summary {
  float peak, log_sum, loss;
};

struct Labelled {
  const i64* labels;
  const float* weight;
  i64 samples, classes, ignore_index;
  double smoothing;

  EF_INLINE bool counts(i64 label) const { return label != ignore_index && u64(label) < u64(classes); }
  EF_INLINE float weight_of(i64 label) const { return weight ? weight[label] : 1.f; }
  EF_INLINE float own_share() const { return float(1 - smoothing); }
  EF_INLINE float even_share() const { return float(smoothing / classes); }
};

// A block for each sample. `losses` may be null.
struct CrossEntropy : Labelled {
  float* losses;
  Summary* summary;
  const float* scores;
  Fault* fault;

  EF_INLINE void run() const {
    const i64 n = blockIdx.x, label = labels[n];
    const float* x = scores + n * classes;
    const float peak = over_row<Amax>(classes, [&](i64 i) { return x[i]; });
    const float log_sum = log(over_row<Sum>(classes, [&](i64 i) { return exp(x[i] - peak); }));
    const auto term = [&](i64 i) { return (log_sum - (x[i] - peak)) * weight_of(i); };
    const auto share = [&](i64 i) { return term(i) * even_share(); };
    const float even = smoothing != 0 ? over_row<Sum>(classes, share) : 0.f;
    if (threadIdx.x) return;
    float loss = 0;
    if (counts(label)) loss = term(label) * own_share() + even;
    else if (label != ignore_index) loss = not_a_number(), fault->report(label, classes);
    summary[n] = {peak, log_sum, loss};
    if (losses) losses[n] = loss;
  }
};

// One block. Divides the sum of `count` values by the labels' weight for a mean, and by 1 otherwise.
struct CrossEntropyTotal : Labelled {
  float* out;
  const float* values;
  i64 count, first, stride, mean;

  EF_INLINE void run() const {
    float total = over_row<Sum>(count, [&](i64 n) { return values[first + n * stride]; });
    if (mean)
      total /= over_row<Sum>(samples, [&](i64 n) { return counts(labels[n]) ? weight_of(labels[n]) : 0.f; });
    if (threadIdx.x == 0) *out = total;
  }
};

// A block for each sample. `step` is 0 where they share one gradient.
struct CrossEntropyBackward : Labelled {
  float* out;
  const float *grad, *scores;
  const Summary* summary;
  i64 step;

  EF_INLINE void run() const {
    const i64 n = blockIdx.x, label = labels[n];
    const float scale = counts(label) ? grad[n * step] : 0.f;
    const float own = counts(label) ? scale * own_share() * weight_of(label) : 0.f;
    float even = 0, all = own;
    if (smoothing != 0) {
      even = scale * even_share();
      all += even * over_row<Sum>(classes, [&](i64 i) { return weight_of(i); });
    }
    const Summary s = summary[n];
    for (i64 i = threadIdx.x; i < classes; i += blockDim.x) {
      const float probability = exp(scores[n * classes + i] - s.peak - s.log_sum);
      const float spread = smoothing != 0 ? weight_of(i) * even : 0.f;
      out[n * classes + i] = probability * all - spread - (i == label ? own : 0.f);
    }
  }
};

}  // namespace ef
