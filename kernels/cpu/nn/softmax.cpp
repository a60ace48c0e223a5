// Softmax along the middle of a contiguous (outer, size, inner). `out` may be the first input.
#include "cpu/nn/softmax.h"

using namespace ef;

namespace {

// Calls body(line, start) for each row, or for each vector of columns.
template <class Body>
void for_each_line(i64 outer, i64 size, i64 inner, int threads, Body body) {
  if (inner == 1) {
    return parallel_for(outer, GRAIN / 2 / (size + 4 * LANES), threads, [=](i64 begin, i64 end) {
      for (i64 row = begin; row < end; ++row) body(Row{size}, row * size);
    });
  }
  const i64 groups = ceil_div(inner, LANES);
  parallel_for(outer * groups, GRAIN / 2 / (size * LANES), threads, [=](i64 begin, i64 end) {
    for (i64 at = begin; at < end; ++at) {
      const i64 column = at % groups * LANES;
      body(Columns{size, inner, inner - column}, at / groups * size * inner + column);
    }
  });
}

}  // namespace

EF_KERNEL(softmax, float* out, const float* in, i64 outer, i64 size, i64 inner, int threads) {
  for_each_line(outer, size, inner, threads, [=](auto line, i64 start) __attribute__((flatten)) {
    const float* x = in + start;
    float* y = out + start;
    const vfloat peak = largest(line, x);
    const vfloat scale = 1.f / total(line, [=](i64 i, i64 count) {
      const vfloat power = exp(load_scores(x + i, count) - peak);
      store(y + i, power, count);
      return power;
    });
    line.each(0, line.size, [=](i64 i, i64 count) { store(y + i, load(y + i, count) * scale, count); });
  });
}

EF_KERNEL(log_softmax, float* out, const float* in, i64 outer, i64 size, i64 inner, int threads) {
  for_each_line(outer, size, inner, threads, [=](auto line, i64 start) __attribute__((flatten)) {
    const float* x = in + start;
    float* y = out + start;
    const vfloat peak = largest(line, x), log_sum = log_sum_exp(line, x, peak);
    line.each(0, line.size,
              [=](i64 i, i64 count) { store(y + i, load(x + i, count) - peak - log_sum, count); });
  });
}

EF_KERNEL(softmax_backward, float* out, const float* grad, const float* result, i64 outer, i64 size,
          i64 inner, int threads) {
  for_each_line(outer, size, inner, threads, [=](auto line, i64 start) __attribute__((flatten)) {
    const float *g = grad + start, *y = result + start;
    float* dx = out + start;
    const vfloat mean =
        total(line, [=](i64 i, i64 count) { return load(g + i, count) * load(y + i, count); });
    line.each(0, line.size, [=](i64 i, i64 count) {
      store(dx + i, (load(g + i, count) - mean) * load(y + i, count), count);
    });
  });
}

EF_KERNEL(log_softmax_backward, float* out, const float* grad, const float* result, i64 outer, i64 size,
          i64 inner, int threads) {
  for_each_line(outer, size, inner, threads, [=](auto line, i64 start) __attribute__((flatten)) {
    const float *g = grad + start, *y = result + start;
    float* dx = out + start;
    const vfloat sum = total(line, [=](i64 i, i64 count) { return load(g + i, count); });
    line.each(0, line.size, [=](i64 i, i64 count) {
      store(dx + i, load(g + i, count) - exp(load(y + i, count)) * sum, count);
    });
  });
}
