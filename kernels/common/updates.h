// One step of each optimizer on one element, for the CPU and the GPU alike.
//
// A functor's `prepare` runs once for each parameter: it takes the options, in the order of the formula in
// eagerflow/_ops/nn/optimizer.py, and advances the parameter's COUNTERS (the step first). `apply<N>` then
// updates one element, of which `state` has the N buffers' values, N being from FEWEST to MOST.
//
// The buffers in the bit mask SQUARES hold sums of squares, which float32 may lack the range for. Such a
// value is stored as minus its root. `step` finds the rare elements that have or need one, and `wide_step`
// updates them in double.
#pragma once

#include "common/elementary.h"

namespace ef {

#ifdef __CUDACC_RTC__
EF_INLINE double power(double base, double exponent) { return ::pow(base, exponent); }
#else
EF_INLINE double power(double base, double exponent) { return __builtin_pow(base, exponent); }
#endif

EF_INLINE double abs(double x) { return x < 0 ? -x : x; }

template <int Counters, int Fewest, int Most = Fewest, int Squares = 0>
struct Keeps {
  static constexpr int COUNTERS = Counters, FEWEST = Fewest, MOST = Most, SQUARES = Squares;
};

// State with no gradient decays into the subnormals and, through rounding, never leaves them. Arithmetic on
// those is many times slower, so it then becomes 0 below a `floor` at which no step would show it.
template <class T>
EF_INLINE T faded(T state, T size, T given, float floor) {
  return size < (given == 0.f ? constant<T>(floor) : T{}) ? T{} : state;
}

template <class T>
EF_INLINE T faded(T state, T given, float floor) { return faded(state, abs(state), given, floor); }

EF_INLINE float floor_below(double limit) { return limit < SMALLEST_NORMAL ? limit : SMALLEST_NORMAL; }

// The gradient to descend along.
struct Direction {
  float sign, weight_decay;

  EF_INLINE void prepare(double decay, double maximize) { sign = maximize ? -1 : 1, weight_decay = decay; }

  template <class T>
  EF_INLINE T operator()(T param, T grad) const {
    return weight_decay != 0 ? grad * sign + param * weight_decay : grad * sign;
  }
};

// What keeps a divisor from 0, and what it hides.
struct Eps {
  float value;

  EF_INLINE void prepare(double eps) { value = eps > 0 && eps < 0x1p-149 ? 0x1p-149 : eps; }
  EF_INLINE float mean_floor() const { return floor_below(value * 0x1p-64); }
  // For a square whose root is multiplied by `gain`.
  EF_INLINE float square_floor(double gain = 1) const {
    return floor_below(value / gain * (value / gain) * 0x1p-40);
  }
  EF_INLINE bool hides_underflow() const { return value >= 1e-16f; }
};

// An exponential moving average. `given` is the gradient before any weight decay.
struct Decay {
  float kept, taken, floor;

  EF_INLINE void prepare(double rate, float least) { kept = rate, taken = 1 - rate, floor = least; }

  template <class T>
  EF_INLINE T mean(T& state, T x, T given) const {
    return state = faded(state * kept + x * taken, given, floor);
  }

  template <class T>
  EF_INLINE T mean_square(T& state, T x, T given) const {
    state = state * kept + x * taken * x;
    return state = faded(state, state, given, floor);
  }
};

struct SgdUpdate : Keeps<0, 0, 1> {
  struct Options { double lr, momentum, dampening, weight_decay, nesterov, maximize; };
  Direction direction;
  float lr, momentum, undampened;
  bool nesterov;

  EF_INLINE void prepare(const Options& o, float* const*) {
    direction.prepare(o.weight_decay, o.maximize);
    lr = o.lr, momentum = o.momentum, undampened = 1 - o.dampening, nesterov = o.nesterov;
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T given, T* state) const {
    T grad = direction(param, given);
    if (N == 1) {
      state[0] = faded(state[0] * momentum + grad * undampened, given, SMALLEST_NORMAL);
      grad = nesterov ? grad + state[0] * momentum : state[0];
    }
    param -= grad * lr;
  }
};

// What Adam, NAdam and RAdam share: weight decay of either kind, and the two moments.
struct Moments {
  struct Options { double lr, beta1, beta2, eps, weight_decay, decoupled, maximize; };
  Direction direction;
  Decay first, second;
  Eps eps;
  float shrink, root_scale;  // the second corrects the bias of the mean square

  EF_INLINE void prepare(const Options& o, double step) {
    direction.prepare(o.decoupled ? 0 : o.weight_decay, o.maximize);
    shrink = o.decoupled ? 1 - o.lr * o.weight_decay : 1, root_scale = 1 / sqrt(1 - power(o.beta2, step));
    eps.prepare(o.eps);
    first.prepare(o.beta1, eps.mean_floor()), second.prepare(o.beta2, eps.square_floor(root_scale));
  }

  template <class T>
  EF_INLINE T accumulate(T& param, T given, T* state) const {
    const T grad = direction(param, given);
    param *= shrink;
    first.mean(state[0], grad, given), second.mean_square(state[1], grad, given);
    return grad;
  }
};

// A third buffer is AMSGrad's peak.
struct AdamUpdate : Keeps<1, 2, 3, 0b110>, Moments {
  float step_size;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    const double step = ++*counters[0];
    Moments::prepare(o, step);
    step_size = o.lr / (1 - power(o.beta1, step));
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    accumulate(param, grad, state);
    if (N == 3) state[2] = maximum(state[2], state[1]);
    param -= state[0] / (sqrt(state[N - 1]) * root_scale + eps.value) * step_size;
  }
};

struct NadamUpdate : Keeps<2, 2, 2, 0b10>, Moments {
  struct Options : Moments::Options { double momentum_decay; };
  float of_grad, of_average;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    const double step = ++*counters[0];
    const double mu = o.beta1 * (1 - power(0.96, step * o.momentum_decay) / 2);
    const double next = o.beta1 * (1 - power(0.96, (step + 1) * o.momentum_decay) / 2);
    const double product = *counters[1] *= float(mu);
    Moments::prepare(o, step);
    of_grad = o.lr * (1 - mu) / (1 - product), of_average = o.lr * next / (1 - product * next);
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad = accumulate(param, grad, state);
    param -= (grad * of_grad + state[0] * of_average) / (sqrt(state[1]) * root_scale + eps.value);
  }
};

struct RadamUpdate : Keeps<1, 2, 2, 0b10>, Moments {
  float step_size;
  bool adaptive;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    const double step = ++*counters[0], left = power(o.beta2, step);
    const double limit = 2 / (1 - o.beta2) - 1, length = limit - 2 * step * left / (1 - left);
    const double ratio = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length);
    Moments::prepare(o, step);
    adaptive = length > 5;
    step_size = o.lr / (1 - power(o.beta1, step)) * (adaptive ? power(ratio * (1 - left), 0.5) : 1);
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    accumulate(param, grad, state);
    param -= (adaptive ? state[0] / (sqrt(state[1]) + eps.value) : state[0]) * step_size;
  }
};

struct AdamaxUpdate : Keeps<1, 2> {
  struct Options { double lr, beta1, beta2, eps, weight_decay, maximize; };
  Direction direction;
  Decay first;
  Eps eps;
  float beta2, step_size;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    direction.prepare(o.weight_decay, o.maximize), eps.prepare(o.eps);
    first.prepare(o.beta1, eps.mean_floor());
    beta2 = o.beta2, step_size = o.lr / (1 - power(o.beta1, ++*counters[0]));
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T given, T* state) const {
    const T grad = direction(param, given);
    state[1] = maximum(state[1] * beta2, abs(grad) + eps.value);
    param -= first.mean(state[0], grad, given) / state[1] * step_size;
  }
};

// After the mean square come the momentum buffer, if any, and the mean, if centered.
struct RmspropUpdate : Keeps<1, 1, 3, 0b1> {
  struct Options { double lr, alpha, eps, weight_decay, momentum, centered, maximize; };
  Direction direction;
  Decay first, second;
  Eps eps;
  float lr, momentum;
  bool centered;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    ++*counters[0];
    direction.prepare(o.weight_decay, o.maximize), eps.prepare(o.eps);
    first.prepare(o.alpha, eps.mean_floor()), second.prepare(o.alpha, eps.square_floor());
    lr = o.lr, momentum = o.momentum, centered = o.centered;
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T given, T* state) const {
    T grad = direction(param, given), variance = second.mean_square(state[0], grad, given);
    if (N > 1 && centered) {
      const T mean = first.mean(state[N - 1], grad, given);
      variance = maximum(variance - mean * mean, variance * 0x1p-23f);  // rounding may make it negative
    }
    grad /= sqrt(variance) + eps.value;
    if (N > 1 + centered) grad = state[1] = faded(state[1] * momentum + grad, given, SMALLEST_NORMAL);
    param -= grad * lr;
  }
};

struct AdagradUpdate : Keeps<1, 1, 1, 0b1> {
  struct Options { double lr, lr_decay, eps, weight_decay, maximize; };
  Direction direction;
  Eps eps;
  float step_size;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    direction.prepare(o.weight_decay, o.maximize);
    eps.prepare(o.eps), step_size = o.lr / (1 + (*counters[0])++ * o.lr_decay);
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad = direction(param, grad);
    state[0] += grad * grad;
    param -= grad / (sqrt(state[0]) + eps.value) * step_size;
  }
};

struct AdadeltaUpdate : Keeps<1, 2, 2, 0b11> {
  struct Options { double lr, rho, eps, weight_decay, maximize; };
  Direction direction;
  Decay decay;
  Eps eps;
  float lr;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    ++*counters[0];
    direction.prepare(o.weight_decay, o.maximize), eps.prepare(o.eps);
    decay.prepare(o.rho, floor_below(eps.value * 0x1p-24)), lr = o.lr;
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T given, T* state) const {
    const T grad = direction(param, given), square = decay.mean_square(state[0], grad, given);
    const T delta = grad / sqrt(square + eps.value) * sqrt(state[1] + eps.value);
    decay.mean_square(state[1], delta, given);
    param -= delta * lr;
  }
};

struct AsgdUpdate : Keeps<3, 1> {
  struct Options { double lr, lambd, alpha, t0, weight_decay, maximize; };
  Direction direction;
  float eta, mu, shrink;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    const double step = ++*counters[0];
    direction.prepare(o.weight_decay, o.maximize);
    eta = *counters[1], mu = *counters[2], shrink = 1 - o.lambd * eta;
    *counters[1] = o.lr / power(1 + o.lambd * o.lr * step, o.alpha);
    *counters[2] = step - o.t0 > 1 ? 1 / (step - o.t0) : 1;
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    param = param * shrink - direction(param, grad) * eta;
    state[0] = mu == 1 ? param : state[0] + (param - state[0]) * mu;
  }
};

struct RpropUpdate : Keeps<1, 2> {
  struct Options { double shrink, grow, smallest, largest, maximize; };
  float sign, shrink, grow, smallest, largest;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    ++*counters[0];
    sign = o.maximize ? -1 : 1, shrink = o.shrink, grow = o.grow, smallest = o.smallest, largest = o.largest;
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad *= sign;
    // By signs, since a product of small gradients would vanish.
    const T agreement = state[0] > 0 ? grad : (state[0] < 0 ? -grad : T{}), size = state[1];
    const T scaled = agreement > 0 ? size * grow : (agreement < 0 ? size * shrink : size);
    state[1] = at_most(at_least(scaled, smallest), largest);
    state[0] = grad = agreement < 0 ? T{} : grad;
    param -= grad > 0 ? state[1] : (grad < 0 ? -state[1] : T{});
  }
};

template <class Update>
EF_INLINE bool shows_underflow(const Update& update) {
  if constexpr (Update::SQUARES != 0) return !update.eps.hides_underflow();
  return false;
}

// Updates an element in float32. If the sign bit of the result is set, `wide_step` must be taken instead.
template <int N, bool UNDERFLOW_SHOWS, class Update, class T>
EF_INLINE auto step(const Update& update, T& param, T grad, T* state) {
  const T first_param = param, before[3] = {state[0], state[1], state[2]};
  update.template apply<N>(param, grad, state);
  auto strain = to_bits(T{});
  if constexpr (Update::SQUARES != 0) {
    for (int k = 0; k < N; ++k) {
      if (!(Update::SQUARES >> k & 1)) continue;
      strain |= to_bits(before[k]) | (to_bits(state[k]) + (SIGN_BIT - to_bits(infinity<float>())));
      if (!UNDERFLOW_SHOWS) continue;
      const auto alive = (before[k] > 0.f) | (update.direction(first_param, grad) != 0.f);
      strain |= to_bits(alive ? state[k] - SMALLEST_NORMAL : T{});
    }
  }
  return strain;
}

template <int N, class Update>
EF_INLINE void wide_step(const Update& update, float& param, float grad, float* state) {
  double wide_param = param, wide[3] = {}, before[3];
  for (int k = 0; k < N; ++k)
    before[k] = wide[k] = Update::SQUARES >> k & 1 && state[k] < 0 ? double(state[k]) * state[k] : state[k];
  update.template apply<N>(wide_param, double(grad), wide);
  param = wide_param;
  for (int k = 0; k < N; ++k) {
    state[k] = wide[k];
    // A subnormal serves while it has 12 bits for itself and for its change.
    const bool coarse = wide[k] < SMALLEST_NORMAL && minimum(wide[k], abs(wide[k] - before[k])) < 0x1p-137;
    const bool lost = state[k] == infinity<float>() || (coarse && shows_underflow(update));
    if (Update::SQUARES >> k & 1 && lost && wide[k] > 0) state[k] = -sqrt(wide[k]);
  }
}

}  // namespace ef
