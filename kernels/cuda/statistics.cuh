// The arithmetic on a batch norm's vectors that cuDNN leaves over. A thread for each channel.
#pragma once

#include "cuda/device.cuh"

namespace ef {

template <class Running, class Measured>
struct UpdateRunning {
  Running* running[2];  // the mean and the variance
  const Measured* measured[2];
  double kept, shares[2];
  i64 size, strides[2];

  EF_INLINE void run() const {
    const i64 i = thread_index();
    if (i >= size) return;
    for (int k = 0; k < 2; ++k) {
      Running& place = running[k][i * strides[k]];
      store(place, widen(place) * Measured(kept) + measured[k][i] * Measured(shares[k]));
    }
  }
};

template <class T>
struct InverseDeviation {
  T* out;
  const T* variance;
  i64 size;
  double eps;

  EF_INLINE void run() const {
    if (thread_index() < size) out[thread_index()] = 1 / sqrt(variance[thread_index()] + eps);
  }
};

}  // namespace ef
