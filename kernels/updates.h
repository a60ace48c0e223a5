// One step of each optimizer on one element, for the CPU and the GPU alike.
//
// A functor's `prepare` runs once for each parameter: it takes the options, in the order of the formula in
// eagerflow/_ops/optimizer.py, and advances the parameter's COUNTERS (the step first). `apply<N>` then
// updates one element, of which `state` has the N buffers' values, N being from FEWEST to MOST.
#pragma once

#include "elementary.h"

namespace ef {

#ifdef __CUDACC_RTC__
EF_INLINE double power(double base, double exponent) { return ::pow(base, exponent); }
#else
EF_INLINE double power(double base, double exponent) { return __builtin_pow(base, exponent); }
#endif

// State whose gradient stays 0 decays into the subnormals and, through rounding, never leaves them.
// Arithmetic on those is many times slower, so they become 0.
template <class T>
EF_INLINE T flush_subnormal(T x) { return abs(x) < SMALLEST_NORMAL ? T{} : x; }

template <int Counters, int Fewest, int Most = Fewest>
struct Keeps {
  static constexpr int COUNTERS = Counters, FEWEST = Fewest, MOST = Most;
};

// The gradient to descend along.
struct Direction {
  float sign, weight_decay;

  EF_INLINE void prepare(double decay, double maximize) { sign = maximize ? -1 : 1, weight_decay = decay; }

  template <class T>
  EF_INLINE T operator()(T param, T grad) const {
    return weight_decay != 0 ? grad * sign + param * weight_decay : grad * sign;
  }
};

// An exponential moving average.
struct Decay {
  float kept, taken;

  EF_INLINE void prepare(double rate) { kept = rate, taken = 1 - rate; }

  template <class T>
  EF_INLINE T mean(T& state, T x) const { return state = flush_subnormal(state * kept + x * taken); }

  template <class T>
  EF_INLINE T mean_square(T& state, T x) const {
    return state = flush_subnormal(state * kept + x * taken * x);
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
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad = direction(param, grad);
    if (N == 1) {
      state[0] = flush_subnormal(state[0] * momentum + grad * undampened);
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
  float shrink, eps;

  EF_INLINE void prepare(const Options& o) {
    direction.prepare(o.decoupled ? 0 : o.weight_decay, o.maximize);
    first.prepare(o.beta1), second.prepare(o.beta2);
    shrink = o.decoupled ? 1 - o.lr * o.weight_decay : 1, eps = o.eps;
  }

  template <class T>
  EF_INLINE T accumulate(T& param, T grad, T* state) const {
    grad = direction(param, grad);
    param *= shrink;
    first.mean(state[0], grad), second.mean_square(state[1], grad);
    return grad;
  }
};

// A third buffer is AMSGrad's peak.
struct AdamUpdate : Keeps<1, 2, 3>, Moments {
  float step_size, root_scale;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    const double step = ++*counters[0];
    Moments::prepare(o);
    step_size = o.lr / (1 - power(o.beta1, step)), root_scale = power(1 - power(o.beta2, step), -0.5);
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    accumulate(param, grad, state);
    if (N == 3) state[2] = maximum(state[2], state[1]);
    param -= state[0] / (sqrt(state[N - 1]) * root_scale + eps) * step_size;
  }
};

struct NadamUpdate : Keeps<2, 2>, Moments {
  struct Options : Moments::Options { double momentum_decay; };
  float of_grad, of_average, root_scale;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    const double step = ++*counters[0];
    const double mu = o.beta1 * (1 - power(0.96, step * o.momentum_decay) / 2);
    const double next = o.beta1 * (1 - power(0.96, (step + 1) * o.momentum_decay) / 2);
    const double product = *counters[1] = flush_subnormal(*counters[1] * float(mu));
    Moments::prepare(o);
    of_grad = o.lr * (1 - mu) / (1 - product), of_average = o.lr * next / (1 - product * next);
    root_scale = power(1 - power(o.beta2, step), -0.5);
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad = accumulate(param, grad, state);
    param -= (grad * of_grad + state[0] * of_average) / (sqrt(state[1]) * root_scale + eps);
  }
};

struct RadamUpdate : Keeps<1, 2>, Moments {
  float step_size;
  bool adaptive;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    const double step = ++*counters[0], left = power(o.beta2, step);
    const double limit = 2 / (1 - o.beta2) - 1, length = limit - 2 * step * left / (1 - left);
    const double ratio = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length);
    Moments::prepare(o);
    adaptive = length > 5;
    step_size = o.lr / (1 - power(o.beta1, step)) * (adaptive ? power(ratio * (1 - left), 0.5) : 1);
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    accumulate(param, grad, state);
    param -= (adaptive ? state[0] / (sqrt(state[1]) + eps) : state[0]) * step_size;
  }
};

struct AdamaxUpdate : Keeps<1, 2> {
  struct Options { double lr, beta1, beta2, eps, weight_decay, maximize; };
  Direction direction;
  Decay first;
  float beta2, eps, step_size;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    direction.prepare(o.weight_decay, o.maximize), first.prepare(o.beta1);
    beta2 = o.beta2, eps = o.eps, step_size = o.lr / (1 - power(o.beta1, ++*counters[0]));
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad = direction(param, grad);
    state[1] = maximum(state[1] * beta2, abs(grad) + eps);
    param -= first.mean(state[0], grad) / state[1] * step_size;
  }
};

// After the mean square come the momentum buffer, if any, and the mean, if centered.
struct RmspropUpdate : Keeps<1, 1, 3> {
  struct Options { double lr, alpha, eps, weight_decay, momentum, centered, maximize; };
  Direction direction;
  Decay decay;
  float lr, eps, momentum;
  bool centered;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    ++*counters[0];
    direction.prepare(o.weight_decay, o.maximize), decay.prepare(o.alpha);
    lr = o.lr, eps = o.eps, momentum = o.momentum, centered = o.centered;
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad = direction(param, grad);
    T variance = decay.mean_square(state[0], grad);
    if (N > 1 && centered) {
      const T mean = decay.mean(state[N - 1], grad);
      variance -= mean * mean;
    }
    grad /= sqrt(variance) + eps;
    if (N > 1 + centered) grad = state[1] = flush_subnormal(state[1] * momentum + grad);
    param -= grad * lr;
  }
};

struct AdagradUpdate : Keeps<1, 1> {
  struct Options { double lr, lr_decay, eps, weight_decay, maximize; };
  Direction direction;
  float eps, step_size;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    direction.prepare(o.weight_decay, o.maximize);
    eps = o.eps, step_size = o.lr / (1 + (*counters[0])++ * o.lr_decay);
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad = direction(param, grad);
    state[0] = flush_subnormal(state[0] + grad * grad);
    param -= grad / (sqrt(state[0]) + eps) * step_size;
  }
};

struct AdadeltaUpdate : Keeps<1, 2> {
  struct Options { double lr, rho, eps, weight_decay, maximize; };
  Direction direction;
  Decay decay;
  float lr, eps;

  EF_INLINE void prepare(const Options& o, float* const* counters) {
    ++*counters[0];
    direction.prepare(o.weight_decay, o.maximize), decay.prepare(o.rho);
    lr = o.lr, eps = o.eps;
  }

  template <int N, class T>
  EF_INLINE void apply(T& param, T grad, T* state) const {
    grad = direction(param, grad);
    const T delta = sqrt((state[1] + eps) / (decay.mean_square(state[0], grad) + eps)) * grad;
    decay.mean_square(state[1], delta);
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
    const T agreement = grad * state[0], size = state[1];
    const T scaled = agreement > 0 ? size * grow : (agreement < 0 ? size * shrink : size);
    state[1] = at_most(at_least(scaled, smallest), largest);
    state[0] = grad = agreement < 0 ? T{} : grad;
    param -= grad > 0 ? state[1] : (grad < 0 ? -state[1] : T{});
  }
};

}  // namespace ef
