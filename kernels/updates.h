// One step of each optimizer on one element, for the CPU and the GPU alike.
#pragma once

#include "elementary.h"

namespace ef {

// State whose gradient stays 0 decays into the subnormals and, through rounding, never leaves them.
// Arithmetic on those is many times slower, so they become 0.
template <class T>
EF_INLINE T flush_subnormal(T x) { return abs(x) < SMALLEST_NORMAL ? T{} : x; }

struct SgdUpdate {
  float lr, momentum, undampened, weight_decay;
  float sign;  // -1 to maximize
  bool nesterov;
  bool first;  // the buffer holds nothing yet

  template <class T>
  EF_INLINE T direction(T param, T grad) const {
    return weight_decay != 0 ? grad * sign + param * weight_decay : grad * sign;
  }

  template <class T>
  EF_INLINE void operator()(T& param, T grad) const { param -= direction(param, grad) * lr; }

  template <class T>
  EF_INLINE void operator()(T& param, T grad, T& buffer) const {
    grad = direction(param, grad);
    buffer = flush_subnormal(first ? grad : buffer * momentum + grad * undampened);
    param -= (nesterov ? grad + buffer * momentum : buffer) * lr;
  }
};

struct AdamUpdate {
  float beta1, beta2, one_minus_beta1, one_minus_beta2, eps;
  float weight_decay;  // Adam's: added to the gradient
  float shrink;        // AdamW's: 1 - lr * weight_decay
  float sign;          // -1 to maximize
  float step_size;     // lr / (1 - beta1^step)
  float root_scale;    // 1 / sqrt(1 - beta2^step)

  template <class T>
  EF_INLINE void accumulate(T param, T grad, T& average, T& square) const {
    grad = weight_decay != 0 ? grad * sign + param * weight_decay : grad * sign;
    average = flush_subnormal(average * beta1 + grad * one_minus_beta1);
    square = flush_subnormal(square * beta2 + grad * one_minus_beta2 * grad);
  }

  template <class T>
  EF_INLINE void descend(T& param, T average, T square) const {
    param = param * shrink - average / (sqrt(square) * root_scale + eps) * step_size;
  }

  template <class T>
  EF_INLINE void operator()(T& param, T grad, T& average, T& square) const {
    accumulate(param, grad, average, square);
    descend(param, average, square);
  }

  // AMSGrad
  template <class T>
  EF_INLINE void operator()(T& param, T grad, T& average, T& square, T& peak) const {
    accumulate(param, grad, average, square);
    peak = maximum(peak, square);
    descend(param, average, peak);
  }
};

}  // namespace ef
