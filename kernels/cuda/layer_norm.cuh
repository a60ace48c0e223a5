// Layer normalisation of contiguous float32 rows, a block each. `weight` and `bias` may be null.
#pragma once

#include "cuda/device.cuh"

namespace ef {

// What rounding the mean left over. It matters where the mean dwarfs the deviation.
EF_INLINE float residue(const float* x, float mean, i64 width) {
  return over_row<Sum>(width, [&](i64 i) { return x[i] - mean; }) / width;
}

struct LayerNorm {
  float *out, *means, *variances;
  const float *in, *weight, *bias;
  i64 width;
  double eps;

  EF_INLINE void run() const {
    const i64 row = blockIdx.x;
    const float* x = in + row * width;
    const float mean = over_row<Sum>(width, [&](i64 i) { return x[i]; }) / width;
    const float rest = residue(x, mean, width);
    const float variance = over_row<Sum>(width, [&](i64 i) {
      const float centred = x[i] - mean - rest;
      return centred * centred;
    }) / width;
    const float scale = Rsqrt::apply(variance + float(eps));
    for (i64 i = threadIdx.x; i < width; i += blockDim.x)
      out[row * width + i] =
          (x[i] - mean - rest) * scale * (weight ? weight[i] : 1.f) + (bias ? bias[i] : 0.f);
    if (threadIdx.x == 0) means[row] = mean, variances[row] = variance;
  }
};

// `out` may be null too. `products`, if not, gets the terms of the weight's gradient.
struct LayerNormBackward {
  float *out, *products;
  const float *grad, *in, *weight, *means, *variances;
  i64 width;
  double eps;

  EF_INLINE void run() const {
    const i64 row = blockIdx.x;
    const float *x = in + row * width, *g = grad + row * width;
    const float mean = means[row], rest = residue(x, mean, width);
    const float scale = Rsqrt::apply(variances[row] + float(eps));
    const auto normal = [&](i64 i) { return (x[i] - mean - rest) * scale; };
    const auto scaled = [&](i64 i) { return weight ? g[i] * weight[i] : g[i]; };
    const float shift = over_row<Sum>(width, scaled) / width;
    const float slope = over_row<Sum>(width, [&](i64 i) { return scaled(i) * normal(i); }) / width;
    for (i64 i = threadIdx.x; i < width; i += blockDim.x) {
      if (products) products[row * width + i] = g[i] * normal(i);
      if (out) out[row * width + i] = (scaled(i) - shift - normal(i) * slope) * scale;
    }
  }
};

}  // namespace ef
