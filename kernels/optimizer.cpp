// Optimizer steps: all the float32 parameters of a group in one call and one pass.
#include "cpu.h"
#include "updates.h"

using namespace ef;

namespace {

// One parameter. Its arrays hold `size` adjacent elements in the same order.
struct Slot {
  i64 size;
  float* param;
  const float* grad;
  float* state[3];  // as many as the update takes
  float* step;      // Adam's count, a single element
};

template <int... K, class Update>
EF_INLINE void update_range(const Update update, const Slot slot, i64 begin, i64 end) {
  for_each_vector(end - begin, [&](i64 i, i64 count) {
    i += begin;
    vfloat param = load(slot.param + i, count);
    [[maybe_unused]] vfloat state[3] = {load(slot.state[K] + i, count)...};
    update(param, load(slot.grad + i, count), state[K]...);
    store(slot.param + i, param, count);
    (store(slot.state[K] + i, state[K], count), ...);
  });
}

// Shares out the elements of all the slots as one range, and calls body(slot, begin, end). The shares
// start on whole cache lines, so an element is in the same lane of the same loop for any thread count.
template <class Body>
void for_each_share(const Slot* slots, i64 count, int threads, Body body) {
  constexpr i64 LINE = 16;
  i64 lines = 0;
  for (i64 s = 0; s < count; ++s) lines += ceil_div(slots[s].size, LINE);
  parallel_for(lines, GRAIN / 2 / LINE, threads, [=](i64 begin, i64 end) {
    for (const Slot* slot = slots; end > 0; ++slot) {
      const i64 length = ceil_div(slot->size, LINE);
      if (begin < length) body(*slot, greater(begin, 0) * LINE, lesser(end * LINE, slot->size));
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

EF_KERNEL(sgd_update)(const Slot* slots, i64 count, const SgdOptions* options, int threads) {
  const SgdOptions o = *options;
  const SgdUpdate update{float(o.lr), float(o.momentum), float(1 - o.dampening), float(o.weight_decay),
                         o.maximize ? -1.f : 1.f, o.nesterov != 0, o.first != 0};
  for_each_share(slots, count, threads, [=](const Slot& slot, i64 begin, i64 end) {
    if (slot.state[0]) update_range<0>(update, slot, begin, end);
    else update_range<>(update, slot, begin, end);
  });
}

// Adds 1 to each slot's step first.
EF_KERNEL(adam_update)(const Slot* slots, i64 count, const AdamOptions* options, int threads) {
  const AdamOptions o = *options;
  for (i64 s = 0; s < count; ++s) *slots[s].step += 1;
  for_each_share(slots, count, threads, [=](const Slot& slot, i64 begin, i64 end) {
    const AdamUpdate update{float(o.beta1),
                            float(o.beta2),
                            float(1 - o.beta1),
                            float(1 - o.beta2),
                            float(o.eps),
                            o.decoupled ? 0.f : float(o.weight_decay),
                            o.decoupled ? float(1 - o.lr * o.weight_decay) : 1.f,
                            o.maximize ? -1.f : 1.f,
                            float(o.lr / (1 - __builtin_pow(o.beta1, *slot.step))),
                            float(1 / __builtin_sqrt(1 - __builtin_pow(o.beta2, *slot.step)))};
    if (slot.state[2]) update_range<0, 1, 2>(update, slot, begin, end);
    else update_range<0, 1>(update, slot, begin, end);
  });
}
