// Optimizer steps on parameters of float32 or half precision, ROWS of them in a pair of launches.
#pragma once

#include "cuda/device.cuh"
#include "common/updates.h"

namespace ef {

constexpr int ROWS = 48, FUNCTOR_BYTES = 64, SHARE = 8 * THREADS;

// A row is a parameter, its counters, its buffers, then its gradient. A thread prepares each row's functor.
template <class Update, int WIDTH>
struct PrepareUpdates {
  static_assert(sizeof(Update) <= FUNCTOR_BYTES, "the workspace is too small");
  Update* functors;
  i64 count;
  float* rows[ROWS][WIDTH];
  typename Update::Options options;

  EF_INLINE void run() const {
    if (thread_index() < count) functors[thread_index()].prepare(options, rows[thread_index()] + 1);
  }
};

// A block updates SHARE elements. Row r has the blocks before ends[r], and two bits a column in types[r].
template <class Update, int WIDTH>
struct ApplyUpdates {
  const Update* functors;
  float* rows[ROWS][WIDTH];
  i64 sizes[ROWS], ends[ROWS], types[ROWS];

  EF_INLINE void run() const {
    constexpr int FIRST = 1 + Update::COUNTERS, N = WIDTH - FIRST - 1;
    int r = 0;
    while (blockIdx.x >= ends[r]) ++r;
    const Update update = functors[r];
    const auto column = [&](int k) { return Floats{rows[r][k], int(types[r] >> 2 * k & 3)}; };
    const i64 begin = (blockIdx.x - (r ? ends[r - 1] : 0)) * SHARE;
    for (i64 i = begin + threadIdx.x; i < begin + SHARE && i < sizes[r]; i += THREADS) {
      float param, state[3] = {};
      const auto read = [&] {
        param = column(0).get(i);
        for (int k = 0; k < N; ++k) state[k] = column(FIRST + k).get(i);
      };
      read();
      const float grad = column(WIDTH - 1).get(i);
      const u32 strain = shows_underflow(update) ? step<N, true>(update, param, grad, state)
                                                 : step<N, false>(update, param, grad, state);
      if (strain & SIGN_BIT) read(), wide_step<N>(update, param, grad, state);
      column(0).set(i, param);
      for (int k = 0; k < N; ++k) column(FIRST + k).set(i, state[k]);
    }
  }
};

}  // namespace ef
