// One launch on up to MEMBERS dense tensors, each of float32 or half precision.
#pragma once

#include "cuda/device.cuh"

namespace ef {

constexpr int MEMBERS = 120, PORTION = 32 * THREADS;

// A block has PORTION elements. A tensor has the blocks before its `end`.
struct Members {
  struct Member { void* data; i64 type, size, end; } members[MEMBERS];

  EF_INLINE i64 first_block(int m) const { return m ? members[m - 1].end : 0; }

  template <class Visit>
  EF_INLINE void each_element(Visit visit) const {
    int m = 0;
    while (blockIdx.x >= members[m].end) ++m;
    const Floats tensor{members[m].data, int(members[m].type)};
    const i64 begin = (blockIdx.x - first_block(m)) * PORTION;
    for (i64 i = begin + threadIdx.x; i < begin + PORTION && i < members[m].size; i += THREADS) visit(tensor, i);
  }
};

// The norms of order 1 and 2, and with 0 that of infinity. No square of a float overflows in double.
template <int ORDER>
struct Norm {
  static EF_INLINE double term(float x) { return ORDER == 2 ? double(x) * x : abs(x); }
  static EF_INLINE double fold(double a, double b) { return ORDER ? a + b : maximum(a, b); }

  static EF_INLINE double of_block(double x) {
    __shared__ double shares[THREADS];
    shares[threadIdx.x] = x;
    for (u32 half = THREADS / 2; half; half /= 2) {
      __syncthreads();
      if (threadIdx.x < half) shares[threadIdx.x] = fold(shares[threadIdx.x], shares[threadIdx.x + half]);
    }
    return shares[threadIdx.x];  // the first thread's is the whole
  }
};

template <int ORDER>
struct PartialNorms : Members {
  double* parts;
  float* norms;

  EF_INLINE void run() const {
    using N = Norm<ORDER>;
    double x = 0;
    each_element([&](Floats tensor, i64 i) { x = N::fold(x, N::term(tensor.get(i))); });
    x = N::of_block(x);
    if (threadIdx.x == 0) parts[blockIdx.x] = x;
  }
};

// A block for each tensor.
template <int ORDER>
struct WholeNorms : PartialNorms<ORDER> {
  EF_INLINE void run() const {
    using N = Norm<ORDER>;
    double x = 0;
    for (i64 i = this->first_block(blockIdx.x) + threadIdx.x; i < this->members[blockIdx.x].end; i += THREADS)
      x = N::fold(x, this->parts[i]);
    x = N::of_block(x);
    if (threadIdx.x == 0) this->norms[blockIdx.x] = ORDER == 2 ? sqrt(x) : x;
  }
};

// The scale is a number, unless `on_device` points to one.
struct Confine : Members {
  const float* on_device;
  double scale, low, high;

  EF_INLINE void run() const {
    const float factor = on_device ? *on_device : float(scale);
    each_element([&](Floats tensor, i64 i) {
      tensor.set(i, ClampBetween::apply(tensor.get(i) * factor, float(low), float(high)));
    });
  }
};

}  // namespace ef
