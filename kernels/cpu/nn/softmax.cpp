// Softmax along the middle of a contiguous (outer, size, inner). `out` may be the first input.
#include "cpu/nn/softmax.h"

using namespace ef;

namespace {

// For each row, or each vector of columns, calls body(line, start, first(line, start)). Short rows each have
// the first done before any has the second, so that none waits for its own sums.
template <class First, class Body>
void for_each_line(i64 outer, i64 size, i64 inner, int threads, First first, Body body) {
  if (inner == 1) {
    constexpr i64 MOST_ROWS = 8;
    const i64 batch = size <= 256 ? MOST_ROWS : 1;
    return parallel_for(outer, GRAIN / 2 / (size + 4 * LANES), threads,
                        [=](i64 begin, i64 end) __attribute__((flatten)) {
                          for (; begin < end; begin += batch) {
                            const i64 count = lesser(batch, end - begin);
                            decltype(first(Row{}, 0)) found[MOST_ROWS];
                            for (i64 r = 0; r < count; ++r) found[r] = first(Row{size}, (begin + r) * size);
                            for (i64 r = 0; r < count; ++r) body(Row{size}, (begin + r) * size, found[r]);
                          }
                        });
  }
  const i64 groups = ceil_div(inner, LANES);
  parallel_for(outer * groups, GRAIN / 2 / (size * LANES), threads,
               [=](i64 begin, i64 end) __attribute__((flatten)) {
                 for (i64 at = begin; at < end; ++at) {
                   const i64 column = at % groups * LANES, start = at / groups * size * inner + column;
                   const Columns line{size, inner, inner - column};
                   body(line, start, first(line, start));
                 }
               });
}

struct Powers {
  vfloat peak, sum;
};

}  // namespace

EF_KERNEL(softmax, float* out, const float* in, i64 outer, i64 size, i64 inner, int threads) {
  const auto peak_of = [=](auto line, i64 start) { return largest(line, in + start); };
  for_each_line(outer, size, inner, threads, peak_of, [=](auto line, i64 start, vfloat peak) {
    const float* x = in + start;
    float* y = out + start;
    const vfloat scale = 1.f / total(line, [=](i64 i, i64 count) {
      const vfloat power = exp(load_scores(x + i, count) - peak);
      store(y + i, power, count);
      return power;
    });
    line.each(0, line.size, [=](i64 i, i64 count) { store(y + i, load(y + i, count) * scale, count); });
  });
}

EF_KERNEL(log_softmax, float* out, const float* in, i64 outer, i64 size, i64 inner, int threads) {
  const auto powers_of = [=](auto line, i64 start) {
    const vfloat peak = largest(line, in + start);
    return Powers{peak, sum_exp(line, in + start, peak)};
  };
  for_each_line(outer, size, inner, threads, powers_of, [=](auto line, i64 start, Powers powers) {
    const float* x = in + start;
    float* y = out + start;
    const vfloat peak = powers.peak, log_sum = log(powers.sum);
    line.each(0, line.size,
              [=](i64 i, i64 count) { store(y + i, load(x + i, count) - peak - log_sum, count); });
  });
}

EF_KERNEL(softmax_backward, float* out, const float* grad, const float* result, i64 outer, i64 size,
          i64 inner, int threads) {
  const auto mean_of = [=](auto line, i64 start) {
    const float *g = grad + start, *y = result + start;
    return total(line, [=](i64 i, i64 count) { return load(g + i, count) * load(y + i, count); });
  };
  for_each_line(outer, size, inner, threads, mean_of, [=](auto line, i64 start, vfloat mean) {
    const float *g = grad + start, *y = result + start;
    float* dx = out + start;
    line.each(0, line.size, [=](i64 i, i64 count) {
      store(dx + i, (load(g + i, count) - mean) * load(y + i, count), count);
    });
  });
}

EF_KERNEL(log_softmax_backward, float* out, const float* grad, const float* result, i64 outer, i64 size,
          i64 inner, int threads) {
  const auto sum_of = [=](auto line, i64 start) {
    return total(line, [=](i64 i, i64 count) { return load(grad + start + i, count); });
  };
  for_each_line(outer, size, inner, threads, sum_of, [=](auto line, i64 start, vfloat sum) {
    const float *g = grad + start, *y = result + start;
    float* dx = out + start;
    line.each(0, line.size, [=](i64 i, i64 count) {
      store(dx + i, load(g + i, count) - exp(load(y + i, count)) * sum, count);
    });
  });
}
