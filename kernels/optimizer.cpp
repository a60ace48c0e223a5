// Optimizer steps: all the float32 parameters of a group in one call and one pass.
#include "cpu.h"
#include "updates.h"

using namespace ef;

namespace {

// `count` rows of `width` arrays: a parameter, its state, then its gradient. Apart from Adam's step, the
// arrays of a row hold its size of adjacent elements, all in the same order.
struct Table {
  float* const* arrays;
  const i64* sizes;
  i64 count, width;
};

// Updates elements [begin, end) of a row whose state is in the columns K.
template <int... K, class Update>
EF_INLINE void update_range(const Update update, float* const* row, i64 width, i64 begin, i64 end) {
  float* const params = row[0];
  const float* const grads = row[width - 1];
  float* states[5] = {};
  ((states[K] = row[K]), ...);
  for_each_vector(end - begin, [&](i64 i, i64 count) {
    i += begin;
    vfloat param = load(params + i, count);
    [[maybe_unused]] vfloat state[5];
    ((state[K] = load(states[K] + i, count)), ...);
    update(param, load(grads + i, count), state[K]...);
    store(params + i, param, count);
    (store(states[K] + i, state[K], count), ...);
  });
}

// Shares out the elements of all the rows as one range, and calls body(row, begin, end). Shares start at
// multiples of the widest vector, so each element meets the same instructions however many threads run.
template <class Body>
void for_each_share(const Table table, int threads, Body body) {
  constexpr i64 LINE = 16;
  i64 lines = 0;
  for (i64 r = 0; r < table.count; ++r) lines += ceil_div(table.sizes[r], LINE);
  parallel_for(lines, GRAIN / 2 / LINE, threads, [=](i64 begin, i64 end) {
    for (i64 r = 0; end > 0; ++r) {
      const i64 size = table.sizes[r], length = ceil_div(size, LINE);
      if (begin < length)
        body(table.arrays + r * table.width, greater(begin, 0) * LINE, lesser(end * LINE, size));
      begin -= length;
      end -= length;
    }
  });
}

struct SgdOptions {
  double lr, momentum, dampening, weight_decay, nesterov, maximize, first;
};

struct AdamOptions {
  double lr, beta1, beta2, eps, weight_decay, decoupled, maximize;
};

}  // namespace

// A row is (param, grad) or (param, buffer, grad).
EF_KERNEL(sgd_update)(float* const* arrays, const i64* sizes, i64 count, i64 width, const SgdOptions* options,
                      int threads) {
  const SgdOptions o = *options;
  const SgdUpdate update{float(o.lr), float(o.momentum), float(1 - o.dampening), float(o.weight_decay),
                         o.maximize ? -1.f : 1.f, o.nesterov != 0, o.first != 0};
  for_each_share({arrays, sizes, count, width}, threads, [=](float* const* row, i64 begin, i64 end) {
    if (width == 3) update_range<1>(update, row, width, begin, end);
    else update_range<>(update, row, width, begin, end);
  });
}

// A row is (param, step, average, square, grad), with AMSGrad's peak before the gradient.
EF_KERNEL(adam_update)(float* const* arrays, const i64* sizes, i64 count, i64 width,
                       const AdamOptions* options, int threads) {
  const AdamOptions o = *options;
  for (i64 r = 0; r < count; ++r) *arrays[r * width + 1] += 1;
  for_each_share({arrays, sizes, count, width}, threads, [=](float* const* row, i64 begin, i64 end) {
    const double step = *row[1];
    const AdamUpdate update{float(o.beta1),
                            float(o.beta2),
                            float(1 - o.beta1),
                            float(1 - o.beta2),
                            float(o.eps),
                            o.decoupled ? 0.f : float(o.weight_decay),
                            o.decoupled ? float(1 - o.lr * o.weight_decay) : 1.f,
                            o.maximize ? -1.f : 1.f,
                            float(o.lr / (1 - __builtin_pow(o.beta1, step))),
                            float(1 / __builtin_sqrt(1 - __builtin_pow(o.beta2, step)))};
    if (width == 6) update_range<2, 3, 4>(update, row, width, begin, end);
    else update_range<2, 3>(update, row, width, begin, end);
  });
}
