// The negative log-likelihood of (samples, classes, positions) scores, against contiguous labels.
#pragma once

#include "cuda/device.cuh"

namespace ef {

template <class T>
struct Weighed {
  const i64* labels;
  const T* weight;  // may be null
  i64 size, classes, ignore_index;

  EF_INLINE bool counts(i64 label) const { return label != ignore_index && u64(label) < u64(classes); }
  EF_INLINE T weight_of(i64 label) const { return weight ? weight[label] : T(1); }
};

// A thread for each label. Either output may be null, and without `losses` so may the scores.
template <class T, class Index, int RANK>
struct NllLoss : Weighed<T> {
  T *losses, *weights;
  const T* scores;
  Fault* fault;
  i64 class_stride;
  Dims<Index, RANK, 2> dims;  // of the scores and the labels

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= this->size) return;
    const i64 label = this->labels[i];
    if (weights) weights[i] = this->counts(label) ? this->weight_of(label) : T(0);
    if (!losses) return;
    i64 at[2];
    dims.locate(Index(i), at);
    if (this->counts(label)) losses[i] = -this->weight_of(label) * scores[at[0] + label * class_stride];
    else if (label == this->ignore_index) losses[i] = 0;
    else losses[i] = not_a_number(), fault->report(label, this->classes);
  }
};

// A thread for each score. `step` is 0 where the labels share one gradient. `total` may be null.
template <class T, class Index>
struct NllLossBackward : Weighed<T> {
  T* out;
  const T *grad, *total;
  i64 positions, step;

  EF_INLINE void run() const {
    if (thread_index() >= this->size) return;
    const Index i = thread_index(), line = i / Index(positions), sample = line / Index(this->classes);
    const i64 n = sample * positions + (i - line * positions), label = this->labels[n];
    const bool picked = label == i64(line - sample * this->classes) && this->counts(label);
    out[i] = picked ? -this->weight_of(label) * grad[n * step] / (total ? *total : T(1)) : T(0);
  }
};

}  // namespace ef
