// Layer normalisation of contiguous float32 rows, a block each. `weight` and `bias` may be null.
#pragma once

#include "cuda/device.cuh"

namespace ef {

// A row's statistics, in units in which no square overflows or vanishes.
struct Standardised {
  const float* x;
  float per_unit, mean, rest, variance, scale;
  double inverse;  // of the deviation, in the units of the input

  EF_INLINE Standardised(const float* row, i64 width, double eps) : x(row) {
    const float peak = over_row<Amax>(width, [&](i64 i) { return abs(x[i]); });
    per_unit = 4.f / from_bits(to_bits(at_least(peak, 0x1p-100f)) >> 23 << 23);
    mean = over_row<Sum>(width, [&](i64 i) { return x[i] * per_unit; }) / width;
    // What rounding the mean left over. It matters where the mean dwarfs the deviation.
    rest = over_row<Sum>(width, [&](i64 i) { return x[i] * per_unit - mean; }) / width;
    variance = over_row<Sum>(width, [&](i64 i) { return centred(i) * centred(i); }) / width;
    inverse = 1 / sqrt(variance / (double(per_unit) * per_unit) + eps);
    scale = variance ? inverse / per_unit : inverse;  // a constant row's zeros must meet no overflow
  }
  EF_INLINE float centred(i64 i) const { return x[i] * per_unit - mean - rest; }
  EF_INLINE float operator()(i64 i) const { return centred(i) * scale; }
};

struct LayerNorm {
  float *out, *means, *variances;
  const float *in, *weight, *bias;
  i64 width;
  double eps;

  EF_INLINE void run() const {
    const i64 row = blockIdx.x;
    const Standardised normal(in + row * width, width, eps);
    for (i64 i = threadIdx.x; i < width; i += blockDim.x)
      out[row * width + i] = normal(i) * (weight ? weight[i] : 1.f) + (bias ? bias[i] : 0.f);
    if (threadIdx.x != 0) return;
    means[row] = normal.mean / normal.per_unit;
    variances[row] = normal.variance / normal.per_unit / normal.per_unit;
  }
};

// `out` may be null too. `products`, if not, gets the terms of the weight's gradient.
struct LayerNormBackward {
  float *out, *products;
  const float *grad, *in, *weight;
  i64 width;
  double eps;

  EF_INLINE void run() const {
    const i64 row = blockIdx.x;
    const float* g = grad + row * width;
    const Standardised normal(in + row * width, width, eps);
    const auto scaled = [&](i64 i) { return weight ? g[i] * weight[i] : g[i]; };
    const float shift = over_row<Sum>(width, scaled) / width;
    const float slope = over_row<Sum>(width, [&](i64 i) { return scaled(i) * normal(i); }) / width;
    for (i64 i = threadIdx.x; i < width; i += blockDim.x) {
      if (products) products[row * width + i] = g[i] * normal(i);
      if (out) out[row * width + i] = (scaled(i) - shift - normal(i) * slope) * normal.inverse;
    }
  }
};

}  // namespace ef
