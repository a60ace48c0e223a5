// One time step of each recurrent cell, for one hidden unit. Gates are in PyTorch's order.
//
// `forward` takes each gate's input term and recurrent term, advances the state, and fills `saved`.
// `backward` turns the new state's gradient into that of both terms, and leaves in `dh` and `dc` what
// reaches the old state directly. The two terms have one gradient unless DISTINCT_TERMS.
#pragma once

#include "common/functors.h"

namespace ef {

template <class Activation, class ActivationBackward>
struct ElmanCell {
  static constexpr int GATES = 1, SAVED = 0;
  static constexpr bool HAS_MEMORY = false, DISTINCT_TERMS = false;

  template <class T>
  static EF_INLINE void forward(const T* input, const T* recurrent, T& h, T&, T*) {
    h = Activation::apply(input[0] + recurrent[0]);
  }
  template <class T>
  static EF_INLINE void backward(const T*, T, T h, T& dh, T&, T* dinput, T*) {
    dinput[0] = ActivationBackward::apply(dh, h);
    dh = T{};
  }
};

using TanhCell = ElmanCell<Tanh, TanhBackward>;
using ReluCell = ElmanCell<Relu, ReluBackward>;

struct GruCell {
  static constexpr int GATES = 3, SAVED = 4;
  static constexpr bool HAS_MEMORY = false, DISTINCT_TERMS = true;

  template <class T>
  static EF_INLINE void forward(const T* input, const T* recurrent, T& h, T&, T* saved) {
    const T reset = saved[0] = sigmoid(input[0] + recurrent[0]);
    const T update = saved[1] = sigmoid(input[1] + recurrent[1]);
    const T candidate = saved[2] = tanh(input[2] + reset * recurrent[2]);
    saved[3] = recurrent[2];
    h = candidate + update * (h - candidate);
  }
  template <class T>
  static EF_INLINE void backward(const T* saved, T old_h, T, T& dh, T&, T* dinput, T* drecurrent) {
    const T reset = saved[0], update = saved[1], candidate = saved[2];
    dinput[2] = TanhBackward::apply(dh * (1.f - update), candidate);
    drecurrent[2] = dinput[2] * reset;
    drecurrent[1] = dinput[1] = SigmoidBackward::apply(dh * (old_h - candidate), update);
    drecurrent[0] = dinput[0] = SigmoidBackward::apply(dinput[2] * saved[3], reset);
    dh = dh * update;
  }
};

struct LstmCell {
  static constexpr int GATES = 4, SAVED = 5;
  static constexpr bool HAS_MEMORY = true, DISTINCT_TERMS = false;

  template <class T>
  static EF_INLINE void forward(const T* input, const T* recurrent, T& h, T& c, T* saved) {
    const T admit = saved[0] = sigmoid(input[0] + recurrent[0]);
    const T forget = saved[1] = sigmoid(input[1] + recurrent[1]);
    const T candidate = saved[2] = tanh(input[2] + recurrent[2]);
    const T emit = saved[3] = sigmoid(input[3] + recurrent[3]);
    saved[4] = c;
    c = forget * c + admit * candidate;
    h = emit * tanh(c);
  }
  template <class T>
  static EF_INLINE void backward(const T* saved, T, T, T& dh, T& dc, T* dinput, T*) {
    const T admit = saved[0], forget = saved[1], candidate = saved[2], emit = saved[3], old_c = saved[4];
    const T squashed = tanh(forget * old_c + admit * candidate);
    dc = dc + TanhBackward::apply(dh * emit, squashed);
    dinput[0] = SigmoidBackward::apply(dc * candidate, admit);
    dinput[1] = SigmoidBackward::apply(dc * old_c, forget);
    dinput[2] = TanhBackward::apply(dc * admit, candidate);
    dinput[3] = SigmoidBackward::apply(dh * squashed, emit);
    dc = dc * forget;
    dh = T{};
  }
};

}  // namespace ef
