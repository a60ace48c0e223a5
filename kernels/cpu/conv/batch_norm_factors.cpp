// Batch norm with running statistics, as a scale and a shift for the end of a convolution.
#include "cpu/nn/elements.h"

using namespace ef;

// `types` are those of the five inputs, of which the last three may be null.
EF_KERNEL(batch_norm_factors, const Types* types, float* scale, float* shift, const void* mean,
          const void* variance, const void* weight, const void* bias, const void* conv_bias, i64 size,
          double eps) {
  for_each_vector(size, [=](i64 i, i64 count) {
    const auto of = [=](const void* data, int which, float absent) {
      return data ? get(pointer<Mixed>(data, (*types)[which]) + i, count) : splat(absent);
    };
    const vfloat factor = of(weight, 2, 1) / sqrt(of(variance, 1, 1) + float(eps));
    store(scale + i, factor, count);
    store(shift + i, (of(conv_bias, 4, 0) - of(mean, 0, 0)) * factor + of(bias, 3, 0), count);
  });
}
